//! Guarantees, limits and what is owed, straight from their definitions.

use std::collections::{BTreeMap, BTreeSet};

use super::super::bag::{Amounts, Bag, Kind, Name, Role, amount, is_within, lineage, parent};
use super::super::call::Quota;
use super::{Agent, Reference, Refused, is_role, require};

/// The quotas, with what is consumed under them and what is spare.
#[derive(Debug, Clone)]
pub struct Ledger {
    quotas: BTreeMap<Role, Quota>,
    /// The roles with a quota and their ancestors, the root included.
    consumed: BTreeMap<Role, Amounts>,
    spare: Amounts,
    /// The names in any quota.
    pub names: BTreeSet<Name>,
}

impl Reference {
    pub(super) fn set_quota(&mut self, role: Role, quota: Quota) -> Result<(), Refused> {
        require(is_role(role))?;
        let mut quotas = self.quotas.clone();
        quotas.insert(role, quota);
        let ledger = Ledger::new(quotas.clone());
        for (role, quota) in &quotas {
            for name in &ledger.names {
                let beneath: u64 =
                    ledger.children(role).map(|child| ledger.guarantee(child, name)).sum();
                require(quota.guarantees.get(name).is_none_or(|own| beneath <= *own))?;
                require(
                    quota.limits.get(name).is_none_or(|most| ledger.guarantee(role, name) <= *most),
                )?;
            }
        }
        self.quotas = quotas;
        Ok(())
    }

    pub fn ledger(&self) -> Ledger {
        self.ledger_with_room_on(|_| true)
    }

    /// For tasks, only what is free on usable agents can meet a guarantee.
    pub fn task_ledger(&self) -> Ledger {
        self.ledger_with_room_on(|agent| self.is_usable(agent))
    }

    fn ledger_with_room_on(&self, is_room: impl Fn(&Agent) -> bool) -> Ledger {
        let mut ledger = Ledger::new(self.quotas.clone());
        for agent in self.agents.values() {
            for (kind, amount) in agent.machine.total.iter() {
                if let Some(owner) = kind.owner() {
                    ledger.consume(owner, kind.name, amount);
                }
            }
            for (member, bag) in agent.holdings() {
                ledger
                    .plain(bag)
                    .iter()
                    .for_each(|(kind, n)| ledger.consume(member.1, kind.name, n));
            }
            for (kind, amount) in ledger.plain(&agent.free()).iter().filter(|_| is_room(agent)) {
                *ledger.spare.entry(kind.name).or_default() += amount;
            }
        }
        ledger
    }
}

impl Ledger {
    fn new(quotas: BTreeMap<Role, Quota>) -> Self {
        let roles = quotas.keys().flat_map(|role| lineage(role)).chain([""]);
        let names =
            quotas.values().flat_map(|quota| quota.guarantees.keys().chain(quota.limits.keys()));
        let consumed = roles.map(|role| (role, Amounts::new())).collect();
        Self { consumed, spare: Amounts::new(), names: names.copied().collect(), quotas }
    }

    /// Sets and ranges count as scalars do where a quota names them.
    pub fn is_plain(&self, kind: &Kind) -> bool {
        kind.stack.is_empty()
            && !kind.revocable
            && (kind.is_scalar() || self.names.contains(kind.name))
    }

    pub fn plain(&self, bag: &Bag) -> Bag {
        bag.only(|kind| self.is_plain(kind))
    }

    fn consume(&mut self, role: Role, name: Name, amount: u64) {
        for (_, consumed) in self.consumed.iter_mut().filter(|(above, _)| is_within(role, above)) {
            *consumed.entry(name).or_default() += amount;
        }
    }

    /// Books a grant of free resources.
    pub fn charge(&mut self, role: Role, bag: &Bag) {
        for (kind, amount) in self.plain(bag).iter() {
            self.consume(role, kind.name, amount);
            *self.spare.get_mut(kind.name).expect("it was free") -= amount;
        }
    }

    pub fn spare(&self, name: Name) -> u64 {
        amount(&self.spare, name)
    }

    pub fn consumed(&self, role: Role, name: Name) -> u64 {
        self.consumed.get(role).map_or(0, |consumed| amount(consumed, name))
    }

    fn children(&self, role: Role) -> impl Iterator<Item = Role> {
        self.consumed
            .keys()
            .copied()
            .filter(move |child| !child.is_empty() && parent(child) == role)
    }

    pub fn guarantee(&self, role: Role, name: Name) -> u64 {
        let own = self.quotas.get(role).and_then(|quota| quota.guarantees.get(name)).copied();
        own.unwrap_or_else(|| self.children(role).map(|child| self.guarantee(child, name)).sum())
    }

    pub fn owed(&self, role: Role, name: Name) -> u64 {
        let short = self.guarantee(role, name).saturating_sub(self.consumed(role, name));
        short.max(self.owed_to_children(role, name))
    }

    fn owed_to_children(&self, role: Role, name: Name) -> u64 {
        self.children(role).map(|child| self.owed(child, name)).sum()
    }

    /// What a member of `role` may claim of the guarantees on its path.
    pub fn claim(&self, role: Role, name: Name) -> u64 {
        if !self.names.contains(name) {
            return 0;
        }
        lineage(role).map(|above| self.owed(above, name) - self.owed_to_children(above, name)).sum()
    }

    /// What the limits on its path leave to a member of `role`.
    pub fn room(&self, role: Role, name: Name) -> u64 {
        self.least_under_limits(role, name, |limited| {
            let on_path = lineage(role).filter(|step| is_within(step, limited));
            let off_path =
                on_path.flat_map(|step| self.children(step)).filter(|c| !is_within(role, c));
            off_path.map(|branch| self.owed(branch, name)).sum()
        })
    }

    /// As [`room`](Self::room), with nothing held back for guarantees.
    pub fn room_if_lent(&self, role: Role, name: Name) -> u64 {
        self.least_under_limits(role, name, |_| 0)
    }

    fn least_under_limits(&self, role: Role, name: Name, held_back: impl Fn(Role) -> u64) -> u64 {
        let rooms = lineage(role).filter_map(|limited| {
            let limit = self.quotas.get(limited)?.limits.get(name)?;
            Some(limit.saturating_sub(self.consumed(limited, name) + held_back(limited)))
        });
        rooms.min().unwrap_or(u64::MAX)
    }
}
