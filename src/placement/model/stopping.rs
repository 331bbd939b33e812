//! Tasks on their way out: victims, tasks that stop for reasons of their own, and sparing either.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::brakes::Occasion;
use super::tasks::Standing;
use super::{Model, Waiting, World};
use crate::EvictionCause;
use crate::fairness::Sign;
use crate::id::{GangId, RequestId, TaskId};
use crate::time::Time;

/// Why a task is stopping.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// The caller has said so.
    Own,
    /// A round has named it, for a request of a framework.
    Evicted { cause: EvictionCause, framework: Arc<str>, request: Arc<str> },
    /// A round of a release that did not store why has named it.
    EvictedEarlier,
}

impl Model {
    /// Tells a preemptible task to stop, in a `round`.
    pub fn evict(&mut self, id: TaskId, stop: Stop, round: u64, world: &mut World<'_>) {
        let occasion = Occasion {
            round,
            time: world.cluster.now(),
            newest_task: self.tasks.table.serial(),
            requests: self.requests.table.len(),
        };
        self.brakes.count_victim(self.tasks[id].agent, id, occasion);
        self.tasks_preempted += 1;
        self.stop(id, stop, world);
    }

    /// Counts a task's room as coming. One that is stopping already keeps its reason.
    pub fn stop(&mut self, id: TaskId, stop: Stop, world: &mut World<'_>) {
        if self.tasks[id].standing == Standing::Leaving {
            return;
        }
        self.tasks.set_standing(id, Standing::Leaving, world.fairness);
        self.tasks.stops.insert(id, stop);
        let task = &self.tasks[id];
        // The room that is coming counts for the bookings there, which then leave more to others.
        task.note_gain(world.cluster);
        if let Some(gang) = task.gang() {
            self.follow_loss(gang, world);
        }
    }

    /// Lets a task run on, with the victims in its gang, and protects them `until` then.
    pub fn spare(&mut self, id: TaskId, until: Time, world: &mut World<'_>) {
        self.protect(id, until);
        let Some(gang) = self.tasks[id].gang() else { return self.run_on(id, world) };
        let is_spared = |task: &TaskId| *task == id || self.tasks.stops[task] != Stop::Own;
        let spared =
            Vec::from_iter(self.tasks.gang(gang).stopping.iter().copied().filter(is_spared));
        spared.into_iter().for_each(|task| self.run_on(task, world));
        self.tasks.fit_core(gang);
        self.reopen(gang, self.tasks[id].request, world);
        self.follow_repair(gang, world);
    }

    /// Keeps a task and its gang from being named `until` then.
    pub(super) fn protect(&mut self, id: TaskId, until: Time) {
        if let Some(gang) = self.tasks[id].gang() {
            return self.tasks.change_gang(gang, |gang| gang.spared_until = until);
        }
        self.tasks.count(id, Sign::Minus);
        self.tasks.evictable.spared.insert(id, until);
        self.tasks.count(id, Sign::Plus);
    }

    fn run_on(&mut self, id: TaskId, world: &mut World<'_>) {
        if self.tasks.stops.remove(&id).is_none() {
            return;
        }
        let standing = self.standing_of(self.tasks[id].is_preemptible);
        self.tasks.set_standing(id, standing, world.fairness);
        self.tasks[id].note_gain(world.cluster);
    }

    /// Follows a gang's loss of a task. With its last, the tasks that waited to join it are withdrawn,
    /// and a request that was sent afresh meanwhile starts a gang of its own.
    pub(super) fn follow_loss(&mut self, gang: GangId, world: &mut World<'_>) {
        self.tasks.fit_core(gang);
        let request = &mut self.requests[self.tasks.gang(gang).request];
        let is_closed = !self.tasks.gang(gang).runs()
            && request.open_gang.take_if(|open| *open == gang).is_some();
        if request.waiting.as_ref().is_some_and(|waiting| waiting.repair.is_some()) {
            return self.follow_repair(gang, world);
        }
        if is_closed {
            let (id, waiting) =
                (request.id, request.waiting.as_ref().filter(|w| w.traits.is_elastic));
            let extras =
                waiting.filter(|w| w.is_remainder || w.spec.check_minimum(&w.wanted).is_err());
            self.tasks.gangs[gang].withdrawn =
                Some(extras.map(|w| w.wanted.clone()).unwrap_or_default());
            match extras {
                Some(_) => self.withdraw(id, world),
                None => self.reclassify(id, world),
            }
        }
    }

    /// Lets tasks join a gang again that was spared, unless its request has been sent anew since.
    fn reopen(&mut self, gang: GangId, id: RequestId, world: &mut World<'_>) {
        let (request, withdrawn) =
            (&mut self.requests[id], self.tasks.gangs[gang].withdrawn.take());
        let waiting = request.waiting.as_ref();
        if waiting.is_some_and(|w| w.traits.is_elastic && w.repair.is_some_and(|r| r.gang == gang))
        {
            request.open_gang.get_or_insert(gang);
        }
        let is_untouched = waiting.is_none() && request.open_gang.is_none();
        let Some(wanted) = withdrawn.filter(|_| is_untouched) else { return };
        request.open_gang = Some(gang);
        let member = self.tasks.gang(gang).tasks().next().map(|task| self.tasks[task].member);
        let waiting = member.and_then(|m| request.sent.as_ref()?.again(m, wanted, world.fairness));
        if let Some(waiting) = waiting.filter(|w| w.traits.is_elastic && w.wanted() > 0) {
            self.set_waiting(id, Some(Waiting { is_remainder: true, ..waiting }), world);
        }
    }
}
