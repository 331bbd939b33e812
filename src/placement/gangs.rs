//! Gangs that run: tasks that started together, and are evicted together.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Placer;
use super::tasks::Standing;
use crate::BrokenGang;
use crate::fairness::Fairness;
use crate::id::{GangId, RequestId, Slab, TaskId};
use crate::resources::Resources;

/// A gang, for as long as it has a task that is not a victim.
#[derive(Clone)]
pub(super) struct Gang {
    pub request: RequestId,
    /// How many tasks it needs to do its work.
    pub minimum: u64,
    /// The tasks that make up its minimum, and those beyond.
    pub core: BTreeSet<TaskId>,
    pub extras: BTreeSet<TaskId>,
    /// What the evictable tasks of the core hold, as amounts.
    pub held: Resources,
    /// How many of its tasks are evictable. The gang is only if all are.
    pub evictable: usize,
}

pub(super) type Gangs = Slab<GangId, Gang>;

impl Gang {
    pub fn new(request: RequestId, minimum: u64) -> Self {
        let (core, extras, held) = Default::default();
        Self { request, minimum, core, extras, held, evictable: 0 }
    }

    pub fn len(&self) -> usize {
        self.core.len() + self.extras.len()
    }

    pub fn tasks(&self) -> impl Iterator<Item = TaskId> {
        self.core.iter().chain(&self.extras).copied()
    }
}

impl Placer {
    /// Adds a task that is not yet evictable to a gang, as an extra if the gang has its minimum.
    pub(super) fn join_gang(&mut self, id: TaskId, gang_id: GangId) {
        let (task, gang) = (&mut self.tasks[id], &mut self.gangs[gang_id]);
        debug_assert_ne!(task.standing, Standing::Evictable);
        (task.gang, task.is_extra) = (gang_id, gang.core.len() as u64 >= gang.minimum);
        if task.is_extra { &mut gang.extras } else { &mut gang.core }.insert(id);
    }

    /// Takes a task that is no longer evictable out of its gang. The gang goes with its last task.
    pub(super) fn leave_gang(&mut self, id: TaskId) {
        let Some(gang_id) = self.tasks[id].gang() else { return };
        let (task, gang) = (&mut self.tasks[id], &mut self.gangs[gang_id]);
        if task.is_extra { &mut gang.extras } else { &mut gang.core }.remove(&id);
        (task.gang, task.is_extra) = (GangId::default(), false);
        if gang.len() == 0 {
            let request = self.gangs.remove(gang_id).request;
            self.requests[request].open_gang.take_if(|open| *open == gang_id);
        }
    }

    /// The gangs that would go on running with fewer than their minimum if they lost `hit`.
    pub fn gangs_broken_by(&self, hit: &[TaskId], fairness: &Fairness) -> Vec<BrokenGang> {
        let mut losses = FxHashMap::<GangId, BTreeSet<TaskId>>::default();
        for &task in hit {
            if let Some(gang) = self.tasks[task].gang() {
                losses.entry(gang).or_default().insert(task);
            }
        }
        let broken = losses.into_iter().filter_map(|(id, lost)| {
            let (gang, request) = (&self.gangs[id], &self.requests[self.gangs[id].request]);
            (1..gang.minimum).contains(&((gang.len() - lost.len()) as u64)).then(|| {
                let left = gang.tasks().filter(|task| !lost.contains(task)).collect();
                BrokenGang {
                    framework: request.framework,
                    request: request.name.clone(),
                    minimum: gang.minimum,
                    tasks: self.placements(left, fairness),
                }
            })
        });
        let mut broken: Vec<_> = broken.collect();
        broken.sort_unstable_by_key(|gang| gang.tasks[0].task);
        broken
    }
}
