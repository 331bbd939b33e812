//! Quota at any depth: guarantees, limits, and what is owed.
//!
//! For each name, a role *consumes* what is reserved to it or beneath it, in use or not, and the
//! plain resources held there. It is *owed* `max(0, guarantee - consumed, its children's owed)`.
//! Its *slack* is the part of that which is owed to none of its children, and which any member in or
//! beneath it may therefore claim.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Sign;
use crate::cluster::Cluster;
use crate::error::{Error, Result, check_limit};
use crate::resources::{Amount, Name, Quantities, Quantity, Resource, Resources, Role};
use crate::{Limits, Quota};

/// One role's figures for one name.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C)]
pub(super) struct Line {
    // What every limit reads comes first.
    pub limit: Option<Amount>,
    pub consumed: Amount,
    pub booked: Amount,
    pub claimed: Amount,
    pub leaving: Amount,
    guarantee: Amount,
    pub children_guarantee: Amount,
    pub children_owed: Amount,
    /// The part of `claimed` which yields to the owed.
    pub yielding: Amount,
    /// The part of that which waits for durations to end.
    pub awaiting: Amount,
    /// What must be added to `consumed` to get the firm use.
    pub firm_change: Amount,
    pub children_firmly_owed: Amount,
    /// What bookings that keep quota alone have kept beside the guarantees of others.
    pub kept: Amount,
    /// What tasks have borrowed, whether they are stopping or not.
    pub lent: Amount,
    pub children_owed_if_spared: Amount,
}

impl Line {
    pub fn has_terms(&self) -> bool {
        self.guarantee > 0 || self.limit.is_some()
    }

    pub fn owed(&self) -> Amount {
        (self.guarantee - self.consumed).max(self.children_owed)
    }

    pub fn firm(&self) -> Amount {
        self.consumed + self.firm_change
    }

    pub fn firmly_owed(&self) -> Amount {
        (self.guarantee - self.firm()).max(self.children_firmly_owed)
    }

    /// What it would be firmly owed if every stopping task were spared, and no booked batch started.
    pub fn owed_if_spared(&self) -> Amount {
        (self.guarantee - self.consumed + self.lent).max(self.children_owed_if_spared)
    }

    /// A role that sets no guarantee has the sum of its children's.
    pub fn promised(&self) -> Amount {
        if self.guarantee > 0 { self.guarantee } else { self.children_guarantee }
    }
}

/// A role with a quota, or above one.
#[derive(Clone, Default)]
struct Account {
    quota: Quota,
    lines: Vec<Line>,
    /// The roles in or beneath it that have a quota.
    users: usize,
}

/// A name that some quota mentions, with the cluster's figures for it.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Metered {
    pub name: Name,
    users: usize,
    /// Its plain total, and how much of that is held.
    total: Amount,
    held: Amount,
    owed: Amount,
    pub firm_change: Amount,
    pub firmly_owed: Amount,
    pub lent: Amount,
    pub owed_if_spared: Amount,
    /// What stopping tasks hold that would be firm if they were spared.
    pub firm_leaving: Amount,
    /// What preemptible tasks hold that counts as firm.
    pub firm_preemptible: Amount,
    pub kept: Amount,
    /// The sum of all guarantees.
    pub promised: Amount,
}

#[derive(Clone, Default)]
pub(crate) struct Quotas {
    pub(super) names: Vec<Metered>,
    accounts: FxHashMap<Role, Account>,
    /// Cluster totals, kept whether or not there is quota: what is plain, and what is reserved.
    plain: FxHashMap<Name, Amount>,
    reserved: BTreeMap<Role, FxHashMap<Name, Amount>>,
    reservations_version: u64,
    /// Something has changed that may change a cut.
    pub changed: bool,
    /// Whether preemptible tasks may borrow idle guarantees, since they can be evicted for them.
    pub lends: bool,
}

/// A change in what is consumed of one name, on its way up the tree.
struct Change {
    index: usize,
    amount: Amount,
    /// How much more the role below is owed for it.
    owed: Amount,
    firmly_owed: Amount,
    owed_if_spared: Amount,
}

fn add_sum(sums: &mut FxHashMap<Name, Amount>, name: &Name, amount: Amount) {
    match sums.get_mut(name) {
        Some(sum) if *sum + amount == 0 => drop(sums.remove(name)),
        Some(sum) => *sum += amount,
        None => drop(sums.insert(name.clone(), amount)),
    }
}

pub(crate) fn plain_amount(resources: &Resources, name: &Name) -> Amount {
    let plain = resources.iter().filter(|r| r.kind.name == *name && r.kind.is_plain());
    plain.map(Resource::amount).sum()
}

impl Quotas {
    pub fn new(lends: bool) -> Self {
        Self { lends, ..Self::default() }
    }

    /// A ledger of the same cluster with other `settings`, in which nothing is held yet.
    pub fn with_nothing_held(&self, lends: bool, settings: BTreeMap<Role, Quota>) -> Self {
        let (plain, reserved) = (self.plain.clone(), self.reserved.clone());
        let reservations_version = self.reservations_version;
        let mut new =
            Self { plain, reserved, reservations_version, changed: true, ..Self::new(lends) };
        settings.into_iter().for_each(|(role, quota)| new.set(&role, quota, |_| Vec::new()));
        new
    }

    /// The roles that something is reserved to.
    pub fn reservers(&self) -> impl Iterator<Item = &Role> {
        self.reserved.keys()
    }

    /// Each name with the sum of all guarantees of it.
    pub fn promised(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.names.iter().map(|metered| (&metered.name, metered.promised))
    }

    #[inline]
    pub fn are_set(&self) -> bool {
        !self.accounts.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Role, &Quota)> {
        let all = self.accounts.iter().map(|(role, account)| (role, &account.quota));
        all.filter(|(_, quota)| **quota != Quota::default())
    }

    pub fn get(&self, role: &Role) -> Option<&Quota> {
        self.accounts.get(role).map(|account| &account.quota)
    }

    /// The metered names. Lists by name elsewhere follow this order.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.names.iter().map(|metered| &metered.name)
    }

    pub fn name(&self, index: usize) -> &Name {
        &self.names[index].name
    }

    pub fn index_of(&self, name: &Name) -> Option<usize> {
        self.names().position(|metered| metered == name)
    }

    /// The index of the resource's name, if it is plain and metered.
    pub fn meters(&self, resource: &Resource) -> Option<usize> {
        self.index_of(&resource.kind.name).filter(|_| resource.kind.is_plain())
    }

    pub fn owed(&self, index: usize) -> Amount {
        self.names[index].owed
    }

    pub fn is_any_reserved(&self, name: &Name) -> bool {
        self.reserved.values().any(|amounts| amounts.contains_key(name))
    }

    pub fn is_anything_owed(&self) -> bool {
        self.names.iter().any(|metered| metered.owed > 0)
    }

    /// The plain total less what is held of it.
    pub fn unheld(&self, index: usize) -> Amount {
        self.plain_total(index) - self.names[index].held
    }

    pub fn plain_total(&self, index: usize) -> Amount {
        self.names[index].total
    }

    /// How much of `name` is reserved that `role` can use, whether or not it is free.
    pub fn reserved_for(&self, role: &Role, name: &Name) -> Amount {
        role.lineage().filter_map(|role| self.reserved.get(role)?.get(name)).sum()
    }

    /// Whether anything is reserved that `role` can use.
    pub fn has_reservations(&self, role: &Role) -> bool {
        role.lineage().any(|role| self.reserved.contains_key(role))
    }

    /// The nearest role at or above `role` that something is reserved to. Two roles for which
    /// this is the same can use the same reservations.
    pub fn nearest_reserved<'a>(&self, role: &'a Role) -> Option<&'a Role> {
        role.lineage().find(|role| self.reserved.contains_key(role))
    }

    /// Moves on whenever a role gets its first reservation or loses its last.
    pub fn reservations_version(&self) -> u64 {
        self.reservations_version
    }

    /// By metered name, the free plain resources beyond those that are not held. An agent that has
    /// shrunk holds more than its total, and that excess takes nothing from other agents.
    pub fn excess(&self, cluster: &Cluster) -> Vec<Amount> {
        let sum = |name| cluster.excesses().map(|excess| plain_amount(&excess, name)).sum();
        self.names().map(sum).collect()
    }

    pub fn add_total(&mut self, total: &Resources, sign: Sign) {
        self.changed = true;
        for resource in total {
            let (name, amount) = (&resource.kind.name, resource.amount() * sign as Amount);
            if let Some(role) = resource.role() {
                let roles = self.reserved.len();
                let sums = self.reserved.entry(role.clone()).or_default();
                add_sum(sums, name, amount);
                if sums.is_empty() {
                    self.reserved.remove(role);
                }
                self.reservations_version += u64::from(roles != self.reserved.len());
                if let Some(index) = self.index_of(name) {
                    self.consume(role, index, amount);
                }
            } else if resource.kind.is_plain() {
                add_sum(&mut self.plain, name, amount);
                if let Some(index) = self.index_of(name) {
                    self.names[index].total += amount;
                }
            }
        }
    }

    pub fn charge(&mut self, role: &Role, held: &Resources, sign: Sign) {
        self.changed = true;
        let mut changes = SmallVec::<[Change; 4]>::new();
        for resource in held {
            if let Some(index) = self.meters(resource) {
                let amount = resource.amount() * sign as Amount;
                changes.push(Change { index, amount, owed: 0, firmly_owed: 0, owed_if_spared: 0 });
            }
        }
        for role in role.lineage() {
            let Some(account) = self.accounts.get_mut(role) else { continue };
            for change in &mut changes {
                let line = &mut account.lines[change.index];
                let before = (line.owed(), line.firmly_owed(), line.owed_if_spared());
                line.children_owed += change.owed;
                line.children_firmly_owed += change.firmly_owed;
                line.children_owed_if_spared += change.owed_if_spared;
                line.consumed += change.amount;
                change.owed = line.owed() - before.0;
                change.firmly_owed = line.firmly_owed() - before.1;
                change.owed_if_spared = line.owed_if_spared() - before.2;
            }
        }
        for change in &changes {
            let metered = &mut self.names[change.index];
            metered.held += change.amount;
            metered.owed += change.owed;
            metered.firmly_owed += change.firmly_owed;
            metered.owed_if_spared += change.owed_if_spared;
        }
    }

    fn consume(&mut self, role: &Role, index: usize, amount: Amount) {
        self.amend(role, index, |_, line| line.consumed += amount);
    }

    /// Changes the lines on a role's path, and carries the sums over children up it.
    pub(super) fn amend(&mut self, role: &Role, index: usize, change: impl Fn(&Role, &mut Line)) {
        let (mut more_owed, mut more_firmly_owed, mut more_promised) = (0, 0, 0);
        let mut more_if_spared = 0;
        for role in role.lineage() {
            if let Some(account) = self.accounts.get_mut(role) {
                let line = &mut account.lines[index];
                let before = *line;
                line.children_owed += more_owed;
                line.children_firmly_owed += more_firmly_owed;
                line.children_owed_if_spared += more_if_spared;
                line.children_guarantee += more_promised;
                change(role, line);
                more_firmly_owed = line.firmly_owed() - before.firmly_owed();
                more_if_spared = line.owed_if_spared() - before.owed_if_spared();
                more_owed = line.owed() - before.owed();
                more_promised = line.promised() - before.promised();
            }
        }
        self.names[index].owed += more_owed;
        self.names[index].firmly_owed += more_firmly_owed;
        self.names[index].owed_if_spared += more_if_spared;
        self.names[index].promised += more_promised;
    }

    /// A role's lines by metered name, or none if it has no account.
    #[inline]
    pub(super) fn lines(&self, role: &Role) -> &[Line] {
        self.accounts.get(role).map_or(&[], |account| &account.lines)
    }

    #[inline]
    pub fn prefetch(&self, role: &Role) {
        for line in role.lineage().flat_map(|role| self.lines(role)) {
            crate::prefetch::line(&line.limit);
            crate::prefetch::line(&line.booked);
            crate::prefetch::line(&line.guarantee);
        }
    }

    /// Refuses a quota that would leave the tree inconsistent.
    pub fn check(&self, role: &Role, quota: &Quota) -> Result<()> {
        let mut names: Vec<_> = mentioned(quota).collect();
        let new = names.iter().filter(|name| self.index_of(name).is_none()).count();
        check_limit("names in quotas", self.names.len() + new, Limits::RESOURCE_NAMES)?;
        let accounts = self.accounts.len() + usize::from(!self.accounts.contains_key(role));
        check_limit("roles with quota", accounts, Limits::MEMBERS)?;
        names.extend(self.get(role).into_iter().flat_map(mentioned));
        for name in names {
            let mut more_promised = 0;
            for above in role.lineage() {
                let before = self.line(above, name);
                let mut line = before;
                line.children_guarantee += more_promised;
                if above == role {
                    (line.guarantee, line.limit) = terms(quota, name);
                }
                more_promised = line.promised() - before.promised();
                self.check_line(role, above, name, &line)?;
            }
        }
        Ok(())
    }

    fn line(&self, role: &Role, name: &Name) -> Line {
        let found = self.accounts.get(role).zip(self.index_of(name));
        found.map(|(account, index)| account.lines[index]).unwrap_or_default()
    }

    fn check_line(&self, changed: &Role, role: &Role, name: &Name, line: &Line) -> Result<()> {
        let show = |amount| format!("{name}:{}", Quantity::saturating(amount));
        let (what, bound) = match line.limit {
            Some(limit) if line.guarantee > limit => {
                let (guarantee, limit) = (show(line.guarantee), show(limit));
                let message =
                    format_args!("{role} is guaranteed {guarantee} but limited to {limit}");
                return Err(Error::invalid(message));
            }
            _ if line.children_guarantee > line.promised() => ("guarantee", line.guarantee),
            Some(limit) if line.promised() > limit => ("limit", limit),
            _ => return Ok(()),
        };
        let is_beneath = |other: &&Role| *other != role && other.is_within(role);
        let guaranteed = self.accounts.keys().filter(|other| self.line(other, name).guarantee > 0);
        let culprit =
            Some(changed).filter(is_beneath).or_else(|| guaranteed.filter(is_beneath).min());
        Err(Error::invalid(format_args!(
            "with that of {}, the guarantees beneath {role} come to {}, but the {what} of {role} is {}",
            culprit.unwrap_or(changed),
            show(line.children_guarantee),
            show(bound),
        )))
    }

    /// Sets a quota that has passed [`check`](Self::check). Lines that are new start from
    /// `holdings`, which lists what is held in and beneath a role, or in the whole cluster.
    pub fn set(
        &mut self,
        role: &Role,
        quota: Quota,
        holdings: impl Fn(Option<&Role>) -> Vec<(Role, Resources)>,
    ) {
        self.changed = true;
        let old = self.get(role).cloned().unwrap_or_default();
        let known = self.names.len();
        for name in mentioned(&quota) {
            let index = self.index_of(name).unwrap_or_else(|| {
                let total = self.plain.get(name).copied().unwrap_or(0);
                self.names.push(Metered {
                    name: name.clone(),
                    users: 0,
                    total,
                    held: 0,
                    owed: 0,
                    firm_change: 0,
                    firmly_owed: 0,
                    lent: 0,
                    owed_if_spared: 0,
                    firm_leaving: 0,
                    firm_preemptible: 0,
                    kept: 0,
                    promised: 0,
                });
                self.accounts.values_mut().for_each(|account| account.lines.push(Line::default()));
                self.names.len() - 1
            });
            self.names[index].users += 1;
        }
        if self.names.len() > known {
            let reserved = self.reserved.clone();
            let held = holdings(None);
            for index in known..self.names.len() {
                let name = self.names[index].name.clone();
                for (holder, resources) in &held {
                    self.names[index].held += plain_amount(resources, &name);
                    self.consume(holder, index, plain_amount(resources, &name));
                }
                for (owner, sums) in &reserved {
                    self.consume(owner, index, *sums.get(&name).unwrap_or(&0));
                }
            }
        }
        for above in role.lineage().filter(|_| quota != Quota::default()) {
            if !self.accounts.contains_key(above) {
                let held = holdings(Some(above));
                let consumed = |name| self.consumed_afresh(above, name, &held);
                let lines = self.names().map(|n| Line { consumed: consumed(n), ..Line::default() });
                self.accounts.insert(
                    above.clone(),
                    Account { lines: lines.collect(), ..Account::default() },
                );
            }
            self.accounts.entry(above.clone()).and_modify(|account| account.users += 1);
        }
        for index in 0..self.names.len() {
            let terms = terms(&quota, &self.names[index].name);
            self.amend(role, index, |above, line| {
                if above == role {
                    (line.guarantee, line.limit) = terms;
                }
            });
        }
        self.accounts.entry(role.clone()).and_modify(|account| account.quota = quota);
        self.forget(role, &old);
    }

    /// Closes the accounts and names that only the replaced quota kept open.
    fn forget(&mut self, role: &Role, old: &Quota) {
        for above in role.lineage().filter(|_| *old != Quota::default()) {
            self.accounts.entry(above.clone()).and_modify(|account| account.users -= 1);
            if self.accounts[above].users == 0 {
                self.accounts.remove(above);
            }
        }
        for name in mentioned(old) {
            let index = self.index_of(name).expect("a quota's names are metered");
            self.names[index].users -= 1;
            if self.names[index].users == 0 {
                self.names.remove(index);
                self.accounts.values_mut().for_each(|account| _ = account.lines.remove(index));
            }
        }
    }

    fn consumed_afresh(&self, role: &Role, name: &Name, held: &[(Role, Resources)]) -> Amount {
        let near =
            self.reserved.range(role..).take_while(|r| r.0.as_str().starts_with(role.as_str()));
        let reserved =
            near.filter(|(owner, _)| owner.is_within(role)).filter_map(|r| r.1.get(name));
        reserved.sum::<Amount>() + held.iter().map(|(_, r)| plain_amount(r, name)).sum::<Amount>()
    }

    /// Whether two ledgers that have the same quotas hold the same figures.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agrees = |metered: &Metered| {
            let name = &metered.name;
            other.names.contains(metered)
                && self.accounts.keys().all(|role| self.line(role, name) == other.line(role, name))
        };
        (&self.plain, &self.reserved) == (&other.plain, &other.reserved)
            && (self.accounts.len(), self.names.len()) == (other.accounts.len(), other.names.len())
            && self.names.iter().all(agrees)
    }
}

/// Each name once.
fn mentioned(quota: &Quota) -> impl Iterator<Item = &Name> {
    fn names(quantities: &Quantities) -> impl Iterator<Item = &Name> {
        quantities.amounts().map(|(name, _)| name)
    }
    let only_limited = names(&quota.limits).filter(|n| quota.guarantees.get(n.as_str()).is_none());
    names(&quota.guarantees).chain(only_limited)
}

fn terms(quota: &Quota, name: &Name) -> (Amount, Option<Amount>) {
    let get = |quantities: &Quantities| quantities.get(name.as_str()).map(Quantity::amount);
    (get(&quota.guarantees).unwrap_or(0), get(&quota.limits))
}
