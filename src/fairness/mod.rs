//! Who is in which role, who uses how much, in what order they stand, and quota.

mod allowance;
mod check;
mod cut;
mod draw;
mod frameworks;
mod hierarchy;
pub(crate) mod history;
mod load;
mod meters;
mod notes;
mod order;
mod outlook;
mod policy;
mod quota;
mod ranking;
mod reasons;
mod tree;
mod usage;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(crate) use allowance::{Allowance, Grant, Reach};
pub(crate) use cut::Cut;
pub(crate) use draw::{Draws, Seed};
pub(crate) use frameworks::{Framework, Member};
pub(crate) use hierarchy::Hierarchy;
pub(crate) use load::Load;
pub(crate) use meters::Meters;
#[cfg(feature = "snapshot")]
pub(crate) use meters::Readings;
pub(crate) use notes::{Note, Stops};
pub(crate) use order::{OrderInputs, View, Visitor};
pub(crate) use outlook::{Guarantee, Outlook, QuotaOutlook, Suppositions, Totals};
pub(crate) use quota::{Quotas, plain_amount};
pub(crate) use ranking::{Key, Ranking};
pub(crate) use tree::{ROOT, Tree};
pub(crate) use usage::Usage;

use crate::cluster::{Agent, Dimensions};
use crate::error::{Error, ErrorKind, Result, check_limit};
use crate::id::{AgentId, FrameworkId, NodeId, Slab};
use crate::resources::{Amount, Name, Quantities, Resource, Resources, Role, THOUSANDTH, Type};
use crate::{Config, Limits};

/// Whether something is added or taken away.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sign {
    Plus = 1,
    Minus = -1,
}

impl Sign {
    /// Puts a value into a set, or takes it out.
    pub fn list<T: Ord>(self, set: &mut BTreeSet<T>, value: T) {
        match self {
            Self::Plus => set.insert(value),
            Self::Minus => set.remove(&value),
        };
    }

    /// Adds one to a count, or takes one away. Returns the new count.
    pub fn step(self, count: &mut usize) -> usize {
        *count = count.strict_add_signed(self as isize);
        *count
    }

    /// The same for a key's count. No key stays with a count of 0.
    pub fn count<K: Ord + Clone>(self, counts: &mut BTreeMap<K, usize>, key: K) {
        if self.step(counts.entry(key.clone()).or_default()) == 0 {
            counts.remove(&key);
        }
    }
}

/// A set of holders within which a shared volume counts once.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Scope {
    Member(NodeId),
    MembersOf(Role),
    Beneath(Role),
    Cluster,
}

/// A round first serves those who are owed something, and then everyone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    Guarantees,
    Everyone,
}

#[derive(Clone)]
pub(crate) struct Fairness {
    pub frameworks: Slab<FrameworkId, Framework>,
    framework_names: HashMap<Arc<str>, FrameworkId>,
    /// Indexed by node. The entries of branches are not read.
    pub members: Vec<Member>,
    pub tree: Tree,
    pub quotas: Quotas,
    pub dimensions: Arc<Dimensions>,
    shared: FxHashMap<(Scope, AgentId, Resource), u32>,
    excluded: Vec<Name>,
    /// The names whose models are dimensions too. Those count toward no share.
    by_model: Vec<String>,
    pub meters: Meters,
    pub mem: Name,
}

/// Totals stay below this, so that no sum of them overflows.
const MAX_TOTAL: Amount = THOUSANDTH << 61;

impl Fairness {
    pub fn new(config: &Config) -> Self {
        Self {
            frameworks: Slab::default(),
            framework_names: HashMap::new(),
            members: Vec::new(),
            tree: Tree::new(config),
            quotas: Quotas::new(config.takes_back_guarantees()),
            dimensions: Arc::default(),
            shared: FxHashMap::default(),
            excluded: config.fairness_exclude.iter().map(|name| Name::known(name)).collect(),
            by_model: config.quota_by.keys().cloned().collect(),
            meters: Meters::default(),
            mem: Name::known("mem"),
        }
    }

    /// Makes sure that `resources` can join the cluster's totals, and gives their names dimensions.
    pub fn add_names(&mut self, resources: &Resources) -> Result<()> {
        self.add_names_below(MAX_TOTAL, resources)
    }

    /// The same for a holding that is restored, which may have outlived the total that it came from.
    #[cfg(feature = "snapshot")]
    pub fn add_names_of_holding(&mut self, resources: &Resources) -> Result<()> {
        self.add_names_below(2 * MAX_TOTAL, resources)
    }

    fn add_names_below(&mut self, ceiling: Amount, resources: &Resources) -> Result<()> {
        let mut new: Vec<&Name> = Vec::new();
        for resource in resources.iter().filter(|r| r.value.type_of() != Type::Ranges) {
            let name = &resource.kind.name;
            match self.dimensions.get(name) {
                Some(dimension) if self.tree.exposure(dimension) + resource.amount() > ceiling => {
                    let message = format_args!("the cluster's total of {name} would overflow");
                    return Err(Error::new(ErrorKind::LimitExceeded, message));
                }
                None if new.last() != Some(&name) => new.push(name),
                _ => {}
            }
        }
        if new.is_empty() {
            return Ok(());
        }
        let dimensions = Arc::make_mut(&mut self.dimensions);
        let named: Vec<_> = resources.iter().filter_map(|r| dimensions.get(&r.kind.name)).collect();
        let is_unused =
            |dimension: &usize| self.tree.exposure(*dimension) == 0 && !named.contains(dimension);
        let unused: Vec<_> =
            dimensions.iter().map(|(dimension, _)| dimension).filter(is_unused).collect();
        dimensions.retain(|dimension| !unused.contains(&dimension));
        unused.into_iter().for_each(|dimension| self.tree.forget_past_of(dimension));
        let fits =
            check_limit("resource names", dimensions.len() + new.len(), Limits::RESOURCE_NAMES);
        if fits.is_ok() {
            new.into_iter().for_each(|name| dimensions.insert(name.clone()));
        }
        self.name_dimensions();
        fits
    }

    /// Whether so much more can be held without overflowing the shares.
    pub fn has_room_for(&self, resources: &Resources) -> bool {
        let exposure = |name| self.dimensions.get(name).map_or(0, |at| self.tree.exposure(at));
        resources.iter().all(|item| exposure(&item.kind.name) + item.amount() <= MAX_TOTAL)
    }

    fn name_dimensions(&mut self) {
        let is_excluded = |name: &Name| {
            let mut models = self.by_model.iter().filter_map(|of| name.as_str().strip_prefix(of));
            self.excluded.contains(name) || models.any(|model| model.starts_with('/'))
        };
        let excluded = self.dimensions.iter().filter(|entry| is_excluded(entry.1));
        let excluded = excluded.map(|entry| entry.0).collect();
        self.tree.name_dimensions(excluded, self.dimensions.get(&self.mem));
    }

    /// Enters an agent's total, or takes it out.
    pub fn add_total(&mut self, total: &Resources, sign: Sign) {
        self.tree.add_total(&self.dimensions.vector(total), sign);
        self.quotas.add_total(total, sign);
    }

    /// Follows a change of an agent's total that it has yet to make.
    pub fn replace_total(&mut self, agent: &Agent, new: &Resources) {
        self.add_total(&agent.models.count_in(Cow::Borrowed(new)), Sign::Plus);
        self.add_total(&agent.counted_total(), Sign::Minus);
    }

    /// Enters what a member holds, or takes it out.
    pub fn charge(&mut self, member: NodeId, agent: AgentId, resources: &Resources, sign: Sign) {
        self.tree.add_sum(member, &Usage::of_exclusive(resources, sign, &self.dimensions));
        self.add_items(member, agent, resources, sign);
    }

    /// Enters what a task has just been given, and counts the grant.
    #[inline(always)]
    pub fn grant(&mut self, member: NodeId, resources: &Resources) {
        self.tree.count_grant(member, &Usage::of(resources, Sign::Plus, &self.dimensions));
        if self.quotas.are_set() {
            self.quotas.charge(self.tree.role(member), resources, Sign::Plus);
        }
    }

    /// The same for so many `tasks`, which have the `resources` between them.
    pub fn grant_tasks(&mut self, member: NodeId, resources: &Resources, tasks: u64) {
        self.grant(member, resources);
        self.tree.count_more_grants(member, tasks.saturating_sub(1));
    }

    /// Counts a grant of `resources` toward shares alone. [`add_items`](Self::add_items) does the rest.
    pub fn grant_in_shares(&mut self, member: NodeId, resources: &Resources) {
        let granted = Usage::of_exclusive(resources, Sign::Plus, &self.dimensions);
        self.tree.count_grant(member, &granted);
    }

    /// The part of [`charge`](Self::charge) that a vector leaves out: quota and shared volumes.
    pub fn add_items(&mut self, member: NodeId, agent: AgentId, held: &Resources, sign: Sign) {
        if self.quotas.are_set() {
            self.quotas.charge(self.tree.role(member), held, sign);
        }
        self.add_shared(member, agent, held, sign);
    }

    pub fn add_shared(&mut self, member: NodeId, agent: AgentId, held: &Resources, sign: Sign) {
        for volume in held.iter().filter(|resource| resource.is_shared()) {
            let role = self.tree.role(member).clone();
            let scopes = [Scope::Member(member), Scope::MembersOf(role.clone()), Scope::Cluster];
            for scope in role.lineage().cloned().map(Scope::Beneath).chain(scopes) {
                let node = match &scope {
                    Scope::Member(member) => Some(*member),
                    Scope::MembersOf(role) => self.tree.dot_of(role),
                    Scope::Beneath(role) => self.tree.node_of(role),
                    Scope::Cluster => Some(ROOT),
                };
                let key = (scope, agent, volume.clone());
                let before = self.shared.remove(&key).unwrap_or(0);
                let after = before.saturating_add_signed(sign as i32);
                if after > 0 {
                    self.shared.insert(key, after);
                }
                if let Some(node) = node.filter(|_| before == 0 || after == 0) {
                    self.tree.add_at(node, &self.dimensions.vector([volume]), sign);
                }
            }
        }
    }

    /// Whether some agent has `name` as a set.
    pub fn has_members_of(&self, name: &Name) -> bool {
        self.dimensions.get(name).is_some_and(|dimension| self.tree.total().members(dimension) > 0)
    }

    /// How many times a shared volume is held.
    pub fn holders(&self, agent: AgentId, volume: &Resource) -> u32 {
        self.shared.get(&(Scope::Cluster, agent, volume.clone())).copied().unwrap_or(0)
    }

    pub fn quantities(&self, usage: &Usage) -> Quantities {
        let amounts =
            self.dimensions.iter().map(|(dimension, name)| (name.clone(), usage.amount(dimension)));
        Quantities::sum(amounts.filter(|(_, amount)| *amount > 0))
    }
}
