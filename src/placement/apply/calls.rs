//! The calls between rounds. They take from a booking only what can no longer be named, such as an
//! agent that is gone. The next round checks whether it still holds.

use std::collections::BTreeSet;

use super::Writer;
use crate::cluster::Position;
use crate::id::{AgentId, FrameworkId, NodeId, RequestId, TaskId};
#[cfg(feature = "snapshot")]
use crate::placement::bookings::Bookings;
use crate::placement::model::{Assignment, RunningChange, Spec, Stop, adopt};
#[cfg(feature = "snapshot")]
use crate::placement::model::{Model, Restoring, World};
use crate::time::Time;
use crate::{Adoption, RequestStatus, Resources};

impl<'a> Writer<'a> {
    /// Takes on a member that `fairness` has just made.
    pub fn add_member(&mut self, member: NodeId) {
        self.state.model.add_member(member, self.world.fairness);
    }

    pub fn add_agent(&mut self, id: AgentId) {
        self.state.model.add_agent(self.world.cluster[id].position);
    }

    /// Makes `spec`, which wants some tasks, what `member` waits for under its name.
    pub fn request(&mut self, member: NodeId, spec: Spec) {
        let id = self.state.model.request(member, spec, &mut self.world);
        self.follow_request(id);
    }

    fn withdraw(&mut self, id: RequestId) {
        self.state.model.withdraw(id, &mut self.world);
        self.follow_request(id);
    }

    pub fn withdraw_named(&mut self, framework: FrameworkId, name: &str) {
        if let Some(id) = self.state.model.requests().named(framework, name) {
            self.withdraw(id);
        }
    }

    /// Withdraws the requests of a member that has left its role, and says what they were.
    pub fn withdraw_all(&mut self, member: NodeId) -> Vec<RequestStatus> {
        let (model, fairness) = (&self.state.model, &*self.world.fairness);
        if model.queues()[member].wanted() == 0 {
            return Vec::new();
        }
        let mut ids = model.waiting_of(fairness.members[member].framework);
        ids.retain(|&id| model.requests()[id].progress().member == member);
        let withdrawn = ids.iter().map(|&id| model.report(fairness).request_status(id)).collect();
        ids.into_iter().for_each(|id| self.withdraw(id));
        withdrawn
    }

    /// Withdraws the request of `spec`, which wants no tasks. If that asks for anything, it is what the
    /// tasks that run are requeued as.
    pub fn want_none(&mut self, framework: FrameworkId, spec: Spec) {
        self.withdraw_named(framework, &spec.request.name);
        let asks = spec.parts.iter().any(|part| !part.shape.needs.is_empty());
        if let Some(id) =
            self.state.model.requests().named(framework, &spec.request.name).filter(|_| asks)
        {
            self.state.model.describe_as(id, spec, &self.world);
        }
    }

    pub fn change_running(&mut self, id: RequestId, change: RunningChange) {
        self.state.model.change_running(id, change, &mut self.world);
    }

    /// Follows a framework's becoming active or inactive. Nothing is kept for an inactive one.
    pub fn update_activity(&mut self, framework: FrameworkId) {
        for id in self.state.model.waiting_of(framework) {
            self.state.model.reclassify(id, &mut self.world);
            self.follow_request(id);
        }
    }

    /// Enters a task that has passed [`check_adoption`](crate::placement::check_adoption).
    pub fn adopt(&mut self, member: NodeId, task: &Adoption) -> TaskId {
        let id = adopt(&mut self.state.model, member, task, &mut self.world);
        self.follow_request(self.state.model.tasks()[id].request);
        id
    }

    /// Ends a task, and frees what it ran on. Returns its member, which may now hold nothing.
    pub fn finish(&mut self, id: TaskId, is_requeued: bool) -> NodeId {
        if is_requeued && self.state.model.check_requeue(id, self.world.fairness).is_ok() {
            self.state.model.want_again(id, &mut self.world);
        }
        let task = self.state.model.finish(id, &mut self.world);
        self.follow_request(task.request);
        task.member
    }

    /// Counts a task's room as coming, since it stops for a reason of its own.
    pub fn stop(&mut self, id: TaskId) {
        self.state.model.stop(id, Stop::Own, &mut self.world);
        self.follow_request(self.state.model.tasks()[id].request);
    }

    /// Lets a task run on, with the victims in its gang, and protects them `until` then.
    pub fn spare(&mut self, id: TaskId, until: Time) {
        self.state.model.spare(id, until, &mut self.world);
        self.follow_request(self.state.model.tasks()[id].request);
    }

    /// Withdraws a framework's requests, ends its tasks, and forgets it.
    pub fn clear_framework(&mut self, id: FrameworkId) {
        self.state.model.waiting_of(id).into_iter().for_each(|request| self.withdraw(request));
        for task in self.state.model.tasks_of(id) {
            self.finish(task, false);
        }
        self.state.model.forget_framework(id);
    }

    /// Takes the booked tasks off an agent that would not fit in its new `total`.
    pub fn shrink_agent(&mut self, id: AgentId, total: &Resources) {
        let is_lost = |task: &Assignment| !total.contains(&task.allotment.occupied());
        self.unbook_tasks(self.world.cluster[id].position, is_lost);
    }

    /// Ends the tasks on an agent that is about to go. Returns their members.
    pub fn clear_agent(&mut self, id: AgentId, is_requeued: bool) -> Vec<NodeId> {
        let position = self.world.cluster[id].position;
        self.unbook_tasks(position, |_| true);
        let tasks = BTreeSet::from_iter(self.state.model.tasks().on(position).iter());
        let members = tasks.into_iter().map(|task| self.finish(task, is_requeued)).collect();
        self.state.model.remove_agent(id, position);
        members
    }

    fn unbook_tasks(&mut self, position: Position, is_lost: impl Fn(&Assignment) -> bool) {
        let hit = self.state.bookings.on(position).filter(|(_, task)| is_lost(task));
        for id in BTreeSet::from_iter(hit.map(|(booking, _)| booking.id)) {
            let mut booking = self.state.bookings.get(id).expect("the booking stands").clone();
            booking.kept.tasks.retain(|task| task.position != position || !is_lost(task));
            self.keep(id, booking.request, booking.rank, booking.kept, &booking.key.models);
        }
    }

    /// Follows a compaction of the cluster, in which the agents came from the `old` positions.
    pub fn compact(&mut self, old: &[Position]) {
        self.state.model.compact(old);
        self.state.bookings.compact(old);
    }

    #[cfg(feature = "snapshot")]
    pub fn restore_ended_requests(
        &mut self,
        id: FrameworkId,
        ended: Vec<(std::sync::Arc<str>, u64)>,
    ) {
        Restoring(&mut self.state.model).ended_requests(id, ended);
    }

    /// The state of a new allocator, for a snapshot to be entered into.
    #[cfg(feature = "snapshot")]
    pub fn for_restoring(&mut self) -> (&mut Model, &mut Bookings, &mut World<'a>) {
        (&mut self.state.model, &mut self.state.bookings, &mut self.world)
    }
}
