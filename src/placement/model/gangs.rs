//! Gangs that run: tasks that started together, and are evicted together.

use std::collections::BTreeSet;

use super::tasks::{Standing, Task, Tasks};
use crate::id::{GangId, RequestId, TaskId};
use crate::resources::Resources;

/// A gang, for as long as it has a task that is not a victim.
#[derive(Clone, PartialEq)]
pub struct Gang {
    pub request: RequestId,
    /// How many tasks it needs to do its work.
    pub minimum: u64,
    /// The tasks that make up its minimum, and those beyond.
    pub core: BTreeSet<TaskId>,
    pub extras: BTreeSet<TaskId>,
    /// What the core holds, as amounts, if the gang is preemptible.
    pub held: Resources,
    /// How many of its tasks are young. The gang can be evicted only once none is.
    pub young: usize,
}

impl Gang {
    pub(super) fn new(request: RequestId, minimum: u64) -> Self {
        let (core, extras, held) = Default::default();
        Self { request, minimum, core, extras, held, young: 0 }
    }

    pub fn len(&self) -> usize {
        self.core.len() + self.extras.len()
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.core.iter().chain(&self.extras).copied()
    }

    fn list_of(&mut self, is_extra: bool) -> &mut BTreeSet<TaskId> {
        if is_extra { &mut self.extras } else { &mut self.core }
    }

    /// Enters a preemptible task into the sums, or takes it out.
    pub(super) fn count(&mut self, task: &Task, is_added: bool) {
        let young = usize::from(task.standing == Standing::Young);
        self.young = if is_added { self.young + young } else { self.young - young };
        match (task.is_extra, is_added) {
            (true, _) => {}
            (false, true) => self.held.add(&task.allotment.amounts()),
            (false, false) => self.held.subtract(&task.allotment.amounts()),
        }
    }
}

impl Tasks {
    pub fn gang(&self, id: GangId) -> &Gang {
        &self.gangs[id]
    }

    /// Adds a task that is still firm to a gang.
    pub(super) fn join_gang(&mut self, id: TaskId, gang: GangId, is_extra: bool) {
        (self.table[id].gang, self.table[id].is_extra) = (gang, is_extra);
        self.gangs[gang].list_of(is_extra).insert(id);
    }

    pub(super) fn has_its_minimum(&self, gang: GangId) -> bool {
        self.gangs[gang].core.len() as u64 >= self.gangs[gang].minimum
    }

    /// Takes a task that is no longer preemptible out of its gang. The gang goes with its last task,
    /// and is then returned.
    pub(super) fn leave_gang(&mut self, id: TaskId) -> Option<GangId> {
        let task = &mut self.table[id];
        let gang = task.gang()?;
        self.gangs[gang].list_of(task.is_extra).remove(&id);
        (task.gang, task.is_extra) = (GangId::default(), false);
        (self.gangs[gang].len() == 0).then(|| self.gangs.remove(gang)).map(|_| gang)
    }

    /// Makes the oldest of a gang's tasks its core, as far as its minimum has room for them.
    pub(super) fn fit_core(&mut self, id: GangId) {
        while let Some(gang) = self.gangs.get(id) {
            let (moved, is_extra) = match (gang.core.len() as u64).cmp(&gang.minimum) {
                std::cmp::Ordering::Less => (gang.extras.first(), false),
                std::cmp::Ordering::Equal => return,
                std::cmp::Ordering::Greater => (gang.core.last(), true),
            };
            let Some(&moved) = moved else { return };
            self.change(moved, |task| task.is_extra = is_extra);
            self.gangs[id].list_of(!is_extra).remove(&moved);
            self.gangs[id].list_of(is_extra).insert(moved);
        }
    }
}
