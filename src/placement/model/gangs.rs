//! Gangs that run: tasks that started together, and are evicted together.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::tasks::{Standing, Task, Tasks};
use crate::api::Topology;
use crate::fairness::Sign;
use crate::id::{GangId, RequestId, Slab, TaskId};
use crate::resources::{Name, Resources};
use crate::time::Time;

pub(super) type Gangs = Slab<GangId, Gang>;

/// A gang, for as long as it has a task.
#[derive(Clone, PartialEq)]
pub struct Gang {
    pub request: RequestId,
    /// Its protection runs from this time, for the tasks that join later too.
    pub started: Time,
    /// Until when the caller cannot stop it.
    pub spared_until: Time,
    /// The levels that its request has named, to be printed with its tasks.
    pub topology: Topology,
    /// Its tasks that are not stopping. A gang without parts has one, with no name.
    pub parts: SmallVec<[GangPart; 1]>,
    pub stopping: BTreeSet<TaskId>,
    /// What its core holds, as amounts, if it is preemptible.
    pub held: Resources,
    /// If it was open when its last task began to stop: by part, the extras that then still waited.
    pub withdrawn: Option<SmallVec<[u64; 1]>>,
}

#[derive(Clone, Default, PartialEq)]
pub struct GangPart {
    pub name: Option<Name>,
    /// How many tasks of this part the gang needs to do its work.
    pub minimum: u64,
    /// The tasks that make up that minimum, and those beyond.
    pub core: BTreeSet<TaskId>,
    pub extras: BTreeSet<TaskId>,
}

impl GangPart {
    /// How many tasks it is short of its minimum.
    pub fn missing(&self) -> u64 {
        self.minimum.saturating_sub(self.core.len() as u64)
    }
}

impl Gang {
    pub fn new(request: RequestId, started: Time) -> Self {
        let (spared_until, topology, parts, stopping, held, withdrawn) = Default::default();
        Self { request, started, spared_until, topology, parts, stopping, held, withdrawn }
    }

    /// How many tasks it needs in all.
    pub fn minimum(&self) -> u64 {
        self.parts.iter().map(|part| part.minimum).sum()
    }

    pub fn core_len(&self) -> usize {
        self.parts.iter().map(|part| part.core.len()).sum()
    }

    pub fn core(&self) -> impl Iterator<Item = TaskId> {
        self.parts.iter().flat_map(|part| &part.core).copied()
    }

    pub fn extras(&self) -> impl Iterator<Item = TaskId> {
        self.parts.iter().flat_map(|part| &part.extras).copied()
    }

    /// Its tasks that are not stopping.
    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.core().chain(self.extras())
    }

    /// Whether it has a task that is not stopping.
    pub fn runs(&self) -> bool {
        self.tasks().next().is_some()
    }

    /// Whether it has no task at all.
    pub fn is_over(&self) -> bool {
        !self.runs() && self.stopping.is_empty()
    }

    pub fn newest(&self) -> Option<TaskId> {
        self.parts
            .iter()
            .flat_map(|part| [part.core.last(), part.extras.last()])
            .flatten()
            .max()
            .copied()
    }

    pub(super) fn newest_in_core(&self) -> Option<TaskId> {
        self.parts.iter().filter_map(|part| part.core.last()).max().copied()
    }

    pub fn part(&self, name: &Option<Name>) -> Option<&GangPart> {
        self.parts.iter().find(|part| part.name == *name)
    }

    /// The part of this name, which is made if there is none. Parts are kept in the order of names.
    pub fn part_mut(&mut self, name: &Option<Name>) -> &mut GangPart {
        let at = self.parts.binary_search_by(|part| part.name.cmp(name)).unwrap_or_else(|at| {
            self.parts.insert(at, GangPart { name: name.clone(), ..GangPart::default() });
            at
        });
        &mut self.parts[at]
    }

    /// Enters a task into the lists and the sum, or takes it out.
    pub(super) fn count(&mut self, id: TaskId, task: &Task, sign: Sign) {
        let list = match task.standing {
            Standing::Leaving => &mut self.stopping,
            _ if task.is_extra => &mut self.part_mut(&task.part).extras,
            _ => &mut self.part_mut(&task.part).core,
        };
        sign.list(list, id);
        match sign {
            _ if task.is_extra || task.standing != Standing::Preemptible => {}
            Sign::Plus => self.held.add(&task.allotment.amounts()),
            Sign::Minus => self.held.subtract(&task.allotment.amounts()),
        }
    }
}

impl Tasks {
    pub fn gang(&self, id: GangId) -> &Gang {
        &self.gangs[id]
    }

    /// A new task as one of `gang`, if there is one. It is an extra if its part has its minimum.
    #[inline(always)]
    pub(super) fn joined(&self, task: Task, gang: Option<GangId>) -> Task {
        let Some(gang) = gang else { return task };
        let is_extra = self.gangs[gang].part(&task.part).is_none_or(|part| part.missing() == 0);
        Task { gang, is_extra, ..task }
    }

    /// Enters a task into its gang and the index of candidates, or takes it out.
    #[inline]
    pub(super) fn count(&mut self, id: TaskId, sign: Sign) {
        let core = self[id].whole_gang();
        self.count_core(core, Sign::Minus);
        self.count_but_for_core(id, sign);
        self.count_core(core, Sign::Plus);
    }

    /// The same, while the minimum of its gang is out of the index if it is a part of that.
    #[inline]
    pub(super) fn count_but_for_core(&mut self, id: TaskId, sign: Sign) {
        if self[id].whole_gang().is_none() {
            self.count_single(id, sign);
        }
        if let Some(gang) = self[id].gang() {
            self.gangs[gang].count(id, &self.table[id], sign);
        }
    }

    /// Changes what a gang's protection follows from.
    pub(super) fn change_gang(&mut self, id: GangId, change: impl FnOnce(&mut Gang)) {
        let extras = Vec::from_iter(self.gangs[id].extras());
        let count = |this: &mut Self, sign| {
            this.count_core(id, sign);
            extras.iter().for_each(|&extra| this.count_single(extra, sign));
        };
        count(self, Sign::Minus);
        change(&mut self.gangs[id]);
        count(self, Sign::Plus);
    }

    /// Makes the oldest tasks of each part its core, as far as its minimum has room for them. A gang
    /// that is short of any part has no extras, since it can spare nothing more.
    pub(super) fn fit_core(&mut self, id: GangId) {
        let is_short = |part: &GangPart| (part.extras.len() as u64) < part.missing();
        let is_broken = self.gangs[id].parts.iter().any(is_short);
        for index in 0..self.gangs[id].parts.len() {
            loop {
                let part = &self.gangs[id].parts[index];
                let most = if is_broken { u64::MAX } else { part.minimum };
                let (moved, is_extra) = match (part.core.len() as u64).cmp(&most) {
                    Ordering::Less => (part.extras.first(), false),
                    Ordering::Equal => break,
                    Ordering::Greater => (part.core.last(), true),
                };
                let Some(&moved) = moved else { break };
                self.change(moved, |task| task.is_extra = is_extra);
            }
        }
    }
}
