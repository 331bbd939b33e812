//! The role tree: its shape, and each node's usage and grants.
//!
//! A branch has either members or branches beneath it. A role with both keeps its members under an
//! extra branch, its *dot*.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Sign;
use super::history::{History, Past};
use super::notes::Noted;
use super::order::{OrderInputs, View};
use super::ranking::{Key, Ranking};
use super::usage::{Divisors, Usage};
use crate::cluster::ResourceVector;
use crate::id::NodeId;
use crate::resources::{Amount, Role};
use crate::{Config, Ordering, RoleOrdering};

pub(crate) const ROOT: NodeId = NodeId(0);
const DOT: &str = ".";

/// What a grant reads and writes at each level.
#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct Node {
    pub parent: NodeId,
    /// Its place among its siblings by name.
    pub rank: u32,
    /// How it is ordered among its siblings.
    pub ordering: Ordering,
    /// For each view, a bit that says that its key there is out of date.
    pub stale: u8,
    /// For each view, a bit that says that this member takes part.
    pub wanted: u8,
    pub is_member: bool,
    pub has_members: bool,
    /// It has no siblings, so its key does not matter and is not worked out.
    pub is_only_child: bool,
    pub weight: f64,
    pub grants: u64,
    pub usage: Usage,
    /// Its weighted share, from the first half of a [grant](Tree::grant) to the second.
    pub share: f64,
    pub keys: [Key; View::COUNT],
}

/// What only changes of shape, and the rarer orderings, read.
#[derive(Clone, Default)]
pub(super) struct Label {
    /// The root has none; a dot and a member have the role that they belong to.
    pub role: Option<Role>,
    pub name: Arc<str>,
    pub children: BTreeMap<Arc<str>, NodeId>,
    pub ranks_stale: bool,
    /// Changes whenever the children or their weights do.
    pub version: u64,
    pub order_inputs: OrderInputs,
    pub noted: Option<Box<Noted>>,
    pub past: Option<Box<Past>>,
}

#[derive(Clone)]
pub(crate) struct Tree {
    pub(super) nodes: Vec<Node>,
    pub(super) labels: Vec<Label>,
    pub(super) rankings: [Vec<Ranking>; View::COUNT],
    pub(super) stale: [Vec<NodeId>; View::COUNT],
    pub(super) all_stale: u8,
    /// The nodes that the order of placement has followed since a [`Hierarchy`](super::Hierarchy) last caught up.
    pub(super) relisted: Vec<NodeId>,
    pub(super) unranked: Vec<NodeId>,
    /// What usage is divided by, for offers and for placements.
    pub(super) divisors: [Divisors; 2],
    pub(super) mem: Option<usize>,
    pub(super) has_random_order: bool,
    /// Some label has had notes. Until then, ordering need not read the labels.
    pub(super) has_notes: bool,
    pub(super) history: Option<History>,
    /// The nodes whose usage may have changed since the clock last moved.
    pub(super) unsettled: Vec<NodeId>,
    /// The roles that have lost their nodes since then.
    pub(super) emptied: FxHashSet<Role>,
    total: Usage,
    excluded: Vec<usize>,
    free: Vec<NodeId>,
    /// Changes whenever the children of any node or their weights do.
    pub(super) version: u64,
    by_role: Arc<FxHashMap<Role, NodeId>>,
    weights: FxHashMap<Role, f64>,
    orderings: FxHashMap<Role, Ordering>,
    default_ordering: Ordering,
    role_ordering: Ordering,
}

impl Tree {
    pub fn new(config: &Config) -> Self {
        let mut tree = Self {
            nodes: Vec::new(),
            labels: Vec::new(),
            rankings: Default::default(),
            stale: Default::default(),
            all_stale: 0,
            relisted: Vec::new(),
            unranked: Vec::new(),
            divisors: [false, true].map(Divisors::new),
            mem: None,
            has_random_order: false,
            has_notes: false,
            history: config.usage_half_life.map(History::new),
            unsettled: Vec::new(),
            emptied: FxHashSet::default(),
            total: Usage::default(),
            excluded: Vec::new(),
            free: Vec::new(),
            version: 0,
            by_role: Arc::default(),
            weights: FxHashMap::default(),
            orderings: FxHashMap::default(),
            default_ordering: Ordering::Drf,
            role_ordering: Ordering::Drf,
        };
        tree.create(None, "".into());
        tree.configure(config);
        tree
    }

    /// Takes on the orderings of `config`, and the names that have been excluded from shares.
    pub(super) fn configure(&mut self, config: &Config) {
        self.default_ordering = config.ordering;
        self.role_ordering = match config.role_ordering {
            RoleOrdering::Drf => Ordering::Drf,
            RoleOrdering::Random => Ordering::Random,
        };
        self.has_random_order |=
            [self.default_ordering, self.role_ordering].contains(&Ordering::Random);
        for node in (0..self.nodes.len() as u32).map(NodeId) {
            self.nodes[node].ordering = match self.nodes[node].is_member {
                true => *self.orderings.get(self.role(node)).unwrap_or(&self.default_ordering),
                false => self.role_ordering,
            };
            self.note_children(node);
        }
        let dimensions = 0..self.total.dimensions();
        self.divisors
            .iter_mut()
            .for_each(|d| d.set(&self.total, dimensions.clone(), &self.excluded));
        self.all_stale = View::ALL;
    }

    pub fn len(&self) -> usize {
        self.nodes.len() - self.free.len()
    }

    /// The role of any node but the root.
    #[inline]
    pub fn role(&self, node: NodeId) -> &Role {
        self.labels[node].role.as_ref().expect("only the root has no role")
    }

    /// What tells a node from its siblings, in a restored tree too.
    pub fn name(&self, node: NodeId) -> &Arc<str> {
        &self.labels[node].name
    }

    pub fn is_member(&self, node: NodeId) -> bool {
        self.nodes[node].is_member
    }

    pub fn node_of(&self, role: &Role) -> Option<NodeId> {
        self.by_role.get(role).copied()
    }

    /// The node of each role, for shards to read while a round changes the order.
    pub fn nodes_by_role(&self) -> Arc<FxHashMap<Role, NodeId>> {
        self.by_role.clone()
    }

    pub fn dot_of(&self, role: &Role) -> Option<NodeId> {
        self.dot(self.node_of(role)?)
    }

    fn dot(&self, node: NodeId) -> Option<NodeId> {
        self.labels[node].children.get(DOT).copied().filter(|_| !self.nodes[node].has_members)
    }

    pub fn roles(&self) -> impl Iterator<Item = (&Role, NodeId)> {
        self.by_role.iter().map(|(role, &node)| (role, node))
    }

    #[inline]
    pub fn parent(&self, node: NodeId) -> NodeId {
        self.nodes[node].parent
    }

    /// Whether the node stands for a role, and not for a member or for a role's dot.
    pub fn is_role(&self, node: NodeId) -> bool {
        !self.nodes[node].is_member && &*self.labels[node].name != DOT
    }

    /// The same for any id, which may be the root's or a free one.
    pub(super) fn is_live_role(&self, node: NodeId) -> bool {
        self.labels[node].role.is_some() && self.is_role(node)
    }

    pub fn is_only_child(&self, node: NodeId) -> bool {
        self.nodes[node].is_only_child
    }

    /// Whether the members beneath a node are in more than one role.
    pub fn has_several_roles(&self, mut node: NodeId) -> bool {
        while !self.nodes[node].has_members
            && let Some(child) = self.children(node).next()
        {
            if !self.is_only_child(child) {
                return true;
            }
            node = child;
        }
        false
    }

    /// `node` and its ancestors, without the root.
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&n| Some(self.nodes[n].parent))
            .take_while(|&n| n != ROOT)
    }

    pub fn children(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.labels[node].children.values().copied()
    }

    /// The members in and beneath `node`.
    pub fn members_beneath(&self, node: NodeId) -> Vec<NodeId> {
        let (mut members, mut pending) = (Vec::new(), vec![node]);
        while let Some(node) = pending.pop() {
            let into = if self.nodes[node].has_members { &mut members } else { &mut pending };
            into.extend(self.labels[node].children.values());
        }
        members
    }

    pub fn usage(&self, node: NodeId) -> &Usage {
        &self.nodes[node].usage
    }

    /// The usage that orders a node for placement: what it holds and has booked,
    /// blended with its past.
    #[inline(always)]
    pub(super) fn placement_usage<T>(&self, node: NodeId, read: impl FnOnce(&Usage) -> T) -> T {
        let adjusted;
        read(match self.has_notes || self.history.is_some() {
            true => {
                adjusted = self.adjusted_usage(node);
                &adjusted
            }
            false => self.usage(node),
        })
    }

    #[inline(never)]
    fn adjusted_usage(&self, node: NodeId) -> Usage {
        let mut usage = self.usage(node).clone();
        if let Some(noted) = &self.labels[node].noted {
            usage.add(&noted.claimed);
            usage.add(&noted.booked);
        }
        self.blend_history(node, &mut usage);
        usage
    }

    pub fn total(&self) -> &Usage {
        &self.total
    }

    /// The total and the usage of a dimension together. The dimension is in use unless this is zero.
    pub fn exposure(&self, dimension: usize) -> Amount {
        self.total.amount(dimension) + self.usage(ROOT).amount(dimension)
    }

    #[cfg(feature = "snapshot")]
    pub fn grants(&self, node: NodeId) -> u64 {
        self.nodes[node].grants
    }

    #[cfg(feature = "snapshot")]
    pub fn restore_grants(&mut self, node: NodeId, grants: u64) {
        self.nodes[node].grants = grants;
        self.touch(node);
    }

    pub fn weights(&self) -> &FxHashMap<Role, f64> {
        &self.weights
    }

    pub fn orderings(&self) -> &FxHashMap<Role, Ordering> {
        &self.orderings
    }

    pub fn set_weight(&mut self, role: Role, weight: f64) {
        if let Some(node) = self.node_of(&role) {
            self.nodes[node].weight = weight;
            self.touch(node);
            self.note_children(self.nodes[node].parent);
        }
        match weight == 1.0 {
            true => self.weights.remove(&role),
            false => self.weights.insert(role, weight),
        };
    }

    pub fn set_ordering(&mut self, role: Role, ordering: Ordering) {
        self.has_random_order |= ordering == Ordering::Random;
        let own = self.node_of(&role).filter(|&node| self.nodes[node].has_members);
        if let Some(branch) = own.or(self.dot_of(&role)) {
            for member in self.members_beneath(branch) {
                self.nodes[member].ordering = ordering;
                self.touch(member);
            }
            self.note_children(branch);
        }
        self.orderings.insert(role, ordering);
    }

    pub(super) fn name_dimensions(&mut self, excluded: Vec<usize>, mem: Option<usize>) {
        (self.excluded, self.mem) = (excluded, mem);
    }

    pub(super) fn add_total(&mut self, vector: &ResourceVector, sign: Sign) {
        self.total.charge(vector, sign);
        self.divisors
            .iter_mut()
            .for_each(|divisors| divisors.follow(&self.total, vector, &self.excluded));
        self.all_stale = View::ALL;
    }

    #[inline]
    pub fn charge(&mut self, member: NodeId, vector: &ResourceVector, sign: Sign) {
        let mut node = member;
        while node != ROOT {
            self.add_at(node, vector, sign);
            node = self.nodes[node].parent;
        }
        self.nodes[ROOT].usage.charge(vector, sign);
    }

    #[inline]
    pub(super) fn add_at(&mut self, node: NodeId, vector: &ResourceVector, sign: Sign) {
        self.nodes[node].usage.charge(vector, sign);
        self.touch(node);
    }

    /// As [`charge`](Self::charge), for a change that has its sign.
    pub fn add_sum(&mut self, member: NodeId, change: &Usage) {
        let mut node = member;
        while node != ROOT {
            self.nodes[node].usage.add(change);
            self.touch(node);
            node = self.nodes[node].parent;
        }
        self.nodes[ROOT].usage.add(change);
    }

    /// The same for a grant.
    #[inline]
    pub fn count_grant(&mut self, member: NodeId, granted: &Usage) {
        let mut node = member;
        self.nodes[ROOT].usage.add(granted);
        while node != ROOT {
            self.nodes[node].grants += 1;
            self.nodes[node].usage.add(granted);
            self.touch(node);
            node = self.nodes[node].parent;
        }
    }

    /// Adds `more` to the number of grants, which breaks ties of shares, on the member's path. Usage stays.
    pub fn count_more_grants(&mut self, member: NodeId, more: u64) {
        let mut node = member;
        while node != ROOT {
            self.nodes[node].grants = self.nodes[node].grants.saturating_add(more);
            node = self.nodes[node].parent;
        }
    }

    pub fn add_member(&mut self, role: &Role, name: Arc<str>, order_inputs: OrderInputs) -> NodeId {
        let mut branch = self.branch_for(role);
        if !self.nodes[branch].has_members && !self.labels[branch].children.is_empty() {
            branch = self.dot(branch).unwrap_or_else(|| self.add_child(branch, role, DOT.into()));
        }
        self.nodes[branch].has_members = true;
        let member = self.add_child(branch, role, name);
        self.nodes[member].is_member = true;
        self.nodes[member].ordering = *self.orderings.get(role).unwrap_or(&self.default_ordering);
        self.labels[member].order_inputs = order_inputs;
        member
    }

    fn branch_for(&mut self, role: &Role) -> NodeId {
        if let Some(node) = self.node_of(role) {
            return node;
        }
        let parent = self.parent_for(role);
        let node = self.add_child(parent, role, last_component(role));
        self.nodes[node].weight = self.weights.get(role).copied().unwrap_or(1.0);
        Arc::make_mut(&mut self.by_role).insert(role.clone(), node);
        self.resume_past(node, role);
        node
    }

    /// The branch that `role` belongs beneath, made ready to have roles beneath it.
    fn parent_for(&mut self, role: &Role) -> NodeId {
        let parent = role.parent().map_or(ROOT, |parent| self.branch_for(parent));
        if self.nodes[parent].has_members {
            let dot = self.create(self.labels[parent].role.clone(), DOT.into());
            self.nodes[dot].usage = self.nodes[parent].usage.clone();
            self.nodes[dot].grants = self.nodes[parent].grants;
            self.labels[dot].noted = self.labels[parent].noted.clone();
            self.labels[dot].past = self.labels[parent].past.clone();
            self.move_members(parent, dot);
            self.attach(dot, parent);
        }
        parent
    }

    /// Moves a role and all beneath it to a name that is not in use.
    pub(super) fn move_role(&mut self, from: &Role, to: &Role) {
        self.weights = self.weights.drain().map(|(role, w)| (role.moved(from, to), w)).collect();
        self.orderings =
            self.orderings.drain().map(|(role, o)| (role.moved(from, to), o)).collect();
        self.move_departed(from, to);
        let Some(node) = self.node_of(from) else { return };
        let (old_parent, new_parent) = (self.parent(node), self.parent_for(to));
        self.count_above(node, Sign::Minus);
        self.unlist(node);
        let name = std::mem::replace(&mut self.labels[node].name, last_component(to));
        self.labels[old_parent].children.remove(&name);
        self.note_children(old_parent);
        self.attach(node, new_parent);
        self.nodes[node].is_only_child = self.labels[new_parent].children.len() == 1;
        self.count_above(node, Sign::Plus);
        for role in self.labels.iter_mut().filter_map(|label| label.role.as_mut()) {
            *role = role.moved(from, to);
        }
        let by_role = self.by_role.iter().map(|(role, &node)| (role.moved(from, to), node));
        self.by_role = Arc::new(by_role.collect());
        (0..self.nodes.len() as u32).for_each(|node| self.touch(NodeId(node)));
        self.prune(old_parent);
    }

    /// Enters what is held and noted beneath a node into its ancestors, or takes it out.
    fn count_above(&mut self, node: NodeId, sign: Sign) {
        let (usage, noted) = (self.nodes[node].usage.clone(), self.labels[node].noted.clone());
        let count = if sign == Sign::Plus { Usage::add } else { Usage::subtract };
        for above in Vec::from_iter(self.path(self.parent(node))) {
            count(&mut self.nodes[above].usage, &usage);
            if let Some(noted) = &noted {
                let sum = self.labels[above].noted.get_or_insert_default();
                count(&mut sum.claimed, &noted.claimed);
                count(&mut sum.yielding, &noted.yielding);
                count(&mut sum.leaving, &noted.leaving);
                count(&mut sum.booked, &noted.booked);
            }
            self.touch(above);
        }
    }

    /// Removes a member that holds nothing, and the branches that it leaves empty.
    pub fn remove_member(&mut self, member: NodeId) {
        self.prune(member);
    }

    /// Removes a node if it has no children, and so on upward.
    fn prune(&mut self, mut node: NodeId) {
        while node != ROOT && self.labels[node].children.is_empty() {
            let parent = self.nodes[node].parent;
            self.destroy(node);
            node = parent;
        }
        if let Some(dot) = self.dot(node).filter(|_| self.labels[node].children.len() == 1) {
            self.labels[node].children.clear();
            self.move_members(dot, node);
            self.free_node(dot);
        }
    }

    fn move_members(&mut self, from: NodeId, to: NodeId) {
        let members = std::mem::take(&mut self.labels[from].children);
        members.values().for_each(|&member| self.unlist(member));
        for &member in members.values() {
            self.nodes[member].parent = to;
            self.touch(member);
        }
        self.labels[to].children = members;
        (self.nodes[from].has_members, self.nodes[to].has_members) = (false, true);
        self.note_children(to);
    }

    fn add_child(&mut self, parent: NodeId, role: &Role, name: Arc<str>) -> NodeId {
        let child = self.create(Some(role.clone()), name);
        self.attach(child, parent);
        child
    }

    fn attach(&mut self, child: NodeId, parent: NodeId) {
        self.nodes[child].parent = parent;
        let name = self.labels[child].name.clone();
        self.labels[parent].children.insert(name, child);
        self.note_children(parent);
    }

    fn note_children(&mut self, branch: NodeId) {
        // A child gains or loses its last sibling only while there are two at most.
        let children = &self.labels[branch].children;
        if let count @ ..=2 = children.len() {
            for child in children.values().copied().collect::<Vec<_>>() {
                self.nodes[child].is_only_child = count == 1;
                self.touch(child);
            }
        }
        self.version += 1;
        self.labels[branch].version = self.version;
        if !std::mem::replace(&mut self.labels[branch].ranks_stale, true) {
            self.unranked.push(branch);
        }
    }

    fn create(&mut self, role: Option<Role>, name: Arc<str>) -> NodeId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(self.blank(0));
            self.labels.push(Label::default());
            self.rankings.iter_mut().for_each(|view| view.push(Ranking::default()));
            NodeId(self.nodes.len() as u32 - 1)
        });
        (self.labels[id].role, self.labels[id].name) = (role, name);
        // A member that had this id may have kept its mark, without being listed.
        if self.history.is_none() {
            self.nodes[id].stale &= !View::HISTORY;
        }
        id
    }

    fn blank(&self, stale: u8) -> Node {
        Node {
            parent: ROOT,
            rank: 0,
            ordering: self.role_ordering,
            stale,
            wanted: 0,
            is_member: false,
            has_members: false,
            is_only_child: false,
            weight: 1.0,
            grants: 0,
            usage: Usage::default(),
            share: 0.0,
            keys: [Key::ABSENT; View::COUNT],
        }
    }

    fn destroy(&mut self, node: NodeId) {
        self.unlist(node);
        let (parent, name) = (self.nodes[node].parent, self.labels[node].name.clone());
        self.labels[parent].children.remove(&name);
        self.note_children(parent);
        if self.is_role(node) {
            let role = self.role(node).clone();
            Arc::make_mut(&mut self.by_role).remove(&role);
            self.keep_past(node);
            self.emptied.insert(role);
        }
        self.free_node(node);
    }

    /// The flags outlive the node, since the lists that they guard still name its id.
    fn free_node(&mut self, node: NodeId) {
        self.nodes[node] = self.blank(self.nodes[node].stale);
        self.labels[node] =
            Label { ranks_stale: self.labels[node].ranks_stale, ..Label::default() };
        self.free.push(node);
    }
}

fn last_component(role: &Role) -> Arc<str> {
    role.as_str().rsplit('/').next().unwrap_or_default().into()
}
