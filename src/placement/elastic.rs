//! Elastic gangs, which start with their minimum and grow one task at a time.
//!
//! The running gang is its request's *open* gang. While there is one, the request's next batch is
//! one task that joins it.

use super::gangs::Gang;
use super::tasks::Standing;
use super::{Placer, Spec, State, World};
use crate::error::{Error, Result};
use crate::id::{GangId, NodeId, RequestId, TaskId};

impl State<'_> {
    /// Fails unless an elastic request can start a gang, or can join the one that it runs.
    pub fn check_elastic(self, member: NodeId, spec: &Spec) -> Result<()> {
        let State { placer, fairness, .. } = self;
        if !spec.is_elastic() {
            return Ok(());
        }
        let request = placer.requests.named(fairness.members[member].framework, &spec.request.name);
        let gang = request.and_then(|id| placer.requests[id].open_gang);
        let Some(peer) = gang.and_then(|gang| placer.gangs[gang].tasks().next()) else {
            return spec.check_minimum();
        };
        let (peer, is_preemptible) =
            (&placer.tasks[peer], placer.config.preemption && spec.request.preemptible);
        match peer.member == member && (peer.standing != Standing::Firm) == is_preemptible {
            true => Ok(()),
            false => Err(Error::invalid(
                "its tasks would join a gang that runs, so `role` and `preemptible` cannot change",
            )),
        }
    }
}

impl Placer {
    /// The request's open gang, which is made with this `minimum` if there is none.
    pub(super) fn open_gang(&mut self, id: RequestId, minimum: u64) -> GangId {
        *self.requests[id]
            .open_gang
            .get_or_insert_with(|| self.gangs.insert(Gang::new(id, minimum)))
    }

    /// Gives a running gang the priority and the minimum of the request that is to join it.
    pub(super) fn follow_elastic_request(&mut self, id: RequestId, spec: &Spec) {
        let Some(gang) = self.requests[id].open_gang.filter(|_| spec.is_elastic()) else { return };
        self.set_running_priority(
            self.requests[id].framework,
            &spec.request.name,
            spec.request.priority,
        );
        if let Some(minimum @ 1..) = spec.request.min_count {
            self.gangs[gang].minimum = minimum;
            while let Some(&newest) = self.gangs[gang]
                .core
                .last()
                .filter(|_| self.gangs[gang].core.len() as u64 > minimum)
            {
                self.set_extra(newest, gang, true);
            }
            self.refill_core(gang);
        }
    }

    /// Lets the oldest extras take the place of tasks that have left the gang's minimum.
    pub(super) fn refill_core(&mut self, id: GangId) {
        let is_short = |gang: &&Gang| (gang.core.len() as u64) < gang.minimum;
        while let Some(&oldest) =
            self.gangs.get(id).filter(is_short).and_then(|gang| gang.extras.first())
        {
            self.set_extra(oldest, id, false);
        }
    }

    fn set_extra(&mut self, id: TaskId, gang: GangId, is_extra: bool) {
        self.change_task(id, |task| task.is_extra = is_extra);
        let Gang { core, extras, .. } = &mut self.gangs[gang];
        let (from, to) = if is_extra { (core, extras) } else { (extras, core) };
        from.remove(&id);
        to.insert(id);
    }

    /// Follows what may have been the end of a request's open gang. The tasks that waited to join it
    /// are withdrawn. A request that was sent afresh meanwhile starts a gang of its own.
    pub(super) fn follow_gang_end(&mut self, id: RequestId, world: &mut World<'_>) {
        let request = &self.requests[id];
        let Some(waiting) = request.waiting.as_ref().filter(|_| request.open_gang.is_none()) else {
            return;
        };
        if !waiting.spec.is_elastic() {
            return;
        }
        if waiting.is_remainder || waiting.spec.check_minimum().is_err() {
            self.withdraw(id, world);
        } else if waiting.class.is_some_and(|class| self.classes.key(class).joins_gang) {
            self.start_over(id, world);
        }
    }
}
