//! The index of what could be evicted, now or once its protection ends.
//!
//! A [unit](super::candidates)'s rank follows from its tasks, its gang and the fields here. So whatever
//! changes one of those first takes the unit out of the index, and then enters it again.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::candidates::{Candidates, VictimRank};
use super::tasks::{Standing, Task, Tasks};
use crate::fairness::Sign;
use crate::id::{GangId, Id, NodeId, TaskId};
use crate::resources::Resources;
use crate::time::Time;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Evictable {
    /// The `min_runtime` in force for each member, indexed by node.
    pub min_runtimes: Vec<Duration>,
    /// Until when the caller cannot stop these tasks. A gang keeps its own time.
    pub spared: BTreeMap<TaskId, Time>,
    /// Protections up to this time have ended, for the tasks up to this serial number.
    matured_at: Time,
    matured_serial: u64,
    /// The protected units, by when that ends.
    young: BTreeSet<(Time, TaskId)>,
    by_member: FxHashMap<NodeId, Box<Candidates>>,
    units: usize,
    latest: u64,
}

impl Evictable {
    fn without_versions(mut self) -> Self {
        self.by_member.values_mut().for_each(|candidates| candidates.forget_version_and_summary());
        Self { latest: 0, ..self }
    }
}

impl Tasks {
    /// The preemptible tasks of each member that has any.
    #[inline]
    pub fn candidates(&self) -> &FxHashMap<NodeId, Box<Candidates>> {
        &self.evictable.by_member
    }

    pub fn units(&self) -> usize {
        self.evictable.units
    }

    /// Whether the protection of some unit has ended.
    pub fn is_any_unprotected(&self) -> bool {
        self.evictable.units > self.evictable.young.len()
    }

    /// When the next protection ends.
    pub fn next_maturity(&self) -> Option<Time> {
        self.evictable.young.first().map(|first| first.0)
    }

    /// Until when the caller cannot stop a task or its gang.
    pub fn spared_until(&self, id: TaskId) -> Time {
        let own = || self.evictable.spared.get(&id).copied().unwrap_or_default();
        self[id].gang().map_or_else(own, |gang| self.gangs[gang].spared_until)
    }

    /// The rank of the unit that a task which is not stopping belongs to. Its `amount` is 0.
    pub fn victim_rank(&self, id: TaskId) -> VictimRank {
        let gang = self[id].gang().map(|gang| &self.gangs[gang]);
        let id = gang.filter(|_| !self[id].is_extra).and_then(|g| g.newest_in_core()).unwrap_or(id);
        let (task, index) = (&self[id], &self.evictable);
        let started = gang.map_or(task.started, |gang| gang.started);
        let until = started.after(index.min_runtimes[task.member]).max(self.spared_until(id));
        let is_protected = until > index.matured_at || id.serial() > index.matured_serial;
        VictimRank {
            protected_until: is_protected.then_some(until),
            grade: task.grade(),
            amount: 0,
            age: Reverse((if task.is_extra { task.started } else { started }, id)),
        }
    }

    /// What the unit that a preemptible task belongs to holds.
    pub fn held_by_unit(&self, id: TaskId) -> Cow<'_, Resources> {
        held_by_unit(&self[id], &self.gangs)
    }

    fn count_unit(&mut self, id: TaskId, sign: Sign) {
        let (rank, task) = (self.victim_rank(id), &self.table[id]);
        let Evictable { young, by_member, units, latest, .. } = &mut self.evictable;
        sign.step(units);
        let candidates = by_member.entry(task.member).or_default();
        *latest += 1;
        candidates.version = *latest;
        candidates.count(rank, &held_by_unit(task, &self.gangs), sign);
        if candidates.is_empty() {
            by_member.remove(&task.member);
        }
        if let Some(until) = rank.protected_until {
            sign.list(young, (until, rank.task()));
        }
    }

    /// Enters a task that is a unit by itself, or takes it out.
    #[inline]
    pub(super) fn count_single(&mut self, id: TaskId, sign: Sign) {
        if self[id].standing == Standing::Preemptible {
            self.count_unit(id, sign);
        }
    }

    /// Enters a gang's minimum, or takes it out, if there is a gang.
    #[inline]
    pub(super) fn count_core(&mut self, id: impl Into<Option<GangId>>, sign: Sign) {
        let Some(gang) = id.into().map(|id| &self.gangs[id]) else { return };
        if let Some(task) = gang.newest_in_core().filter(|_| !gang.held.is_empty()) {
            self.count_unit(task, sign);
        }
    }

    /// Takes all units of some members out of the index, makes a change, and enters them again.
    pub(super) fn rerank(&mut self, members: &[NodeId], change: impl FnOnce(&mut Evictable)) {
        let lists = members.iter().flat_map(|m| self.candidates().get(m)).flat_map(|c| c.lists());
        let units = lists.filter_map(|(_, lists)| lists.first()).flatten().map(|rank| rank.task());
        let units = Vec::from_iter(units);
        units.iter().for_each(|&id| self.count_unit(id, Sign::Minus));
        change(&mut self.evictable);
        units.iter().for_each(|&id| self.count_unit(id, Sign::Plus));
    }

    /// Ends the protections that are over. It is never called within a round, so no round can name a
    /// task that it has placed. Returns whether there were any.
    pub(super) fn mature(&mut self, now: Time) -> bool {
        let (before, newest) = (self.evictable.young.len(), self.table.serial());
        while let Some(&(_, id)) = self.evictable.young.first().filter(|first| first.0 <= now) {
            let (rank, task) = (self.victim_rank(id), &self.table[id]);
            self.evictable.young.pop_first();
            let candidates = self.evictable.by_member.entry(task.member).or_default();
            self.evictable.latest += 1;
            candidates.version = self.evictable.latest;
            candidates.unprotect(rank, &held_by_unit(task, &self.gangs));
        }
        (self.evictable.matured_at, self.evictable.matured_serial) = (now, newest);
        self.evictable.young.len() < before
    }

    /// Whether the index is what the tasks and gangs come to.
    pub(super) fn is_index_right(&self) -> bool {
        let mut afresh = self.clone();
        afresh.evictable.young.clear();
        afresh.evictable.by_member.clear();
        afresh.evictable.units = 0;
        for (id, _) in self.table.iter().filter(|(_, task)| task.whole_gang().is_none()) {
            afresh.count_single(id, Sign::Plus);
        }
        self.gangs.iter().for_each(|(id, _)| afresh.count_core(id, Sign::Plus));
        afresh.evictable.without_versions() == self.evictable.clone().without_versions()
    }
}

fn held_by_unit<'a>(task: &'a Task, gangs: &'a super::gangs::Gangs) -> Cow<'a, Resources> {
    match task.whole_gang() {
        Some(gang) => Cow::Borrowed(&gangs[gang].held),
        None => task.allotment.charged(),
    }
}
