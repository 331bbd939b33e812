//! Requests beginning to wait, changing, and ceasing to wait.

use std::sync::Arc;

use super::classes::ClassKey;
use super::queue::Entry;
use super::requests::Waiting;
use super::{Placer, Spec, World};
use crate::error::{Result, check_limit};
use crate::fairness::{Fairness, OrderInputs, Sign, View};
use crate::id::{FrameworkId, NodeId, RequestId};
use crate::resources::Amount;
use crate::time::RunTime;
use crate::{Limits, Request, RequestStatus};

impl Placer {
    /// Fails if the name is new and there are too many requests.
    pub fn check_room_for(&self, framework: FrameworkId, name: &str) -> Result<()> {
        let is_new = self.requests.named(framework, name).is_none();
        check_limit("requests", self.requests.table.len() + usize::from(is_new), Limits::REQUESTS)
    }

    /// Makes `spec`, which wants some tasks, what `member` waits for under its name. A request that
    /// was waiting keeps its age, and its claims if it still wants the same.
    pub fn request(&mut self, member: NodeId, spec: Spec, world: &mut World<'_>) {
        let framework = world.fairness.members[member].framework;
        let id = self.requests.open(framework, &spec.request.name);
        let old_key =
            self.requests[id].waiting.as_ref().map(|_| self.class_key(id, world.fairness));
        // The old class is kept alive meanwhile, so that what is known of it is not lost.
        let kept = old_key.clone().map(|key| self.classes.acquire(key, world.cluster));
        let old = self.stop_waiting(id, world);
        self.follow_elastic_request(id, &spec);
        for part in spec.parts.iter().filter(|part| old.is_none() && part.count > 0) {
            self.mix.learn(part, world.cluster.table().len(), world.fairness);
        }
        self.requests.latest_age += 1;
        let fresh = (self.requests.latest_age, world.cluster.now());
        let (age, since) = old.as_ref().map_or(fresh, |old| (old.place.age, old.since));
        if !spec.request.spread_over.is_empty() {
            world.cluster.keep_groups(&spec.request.spread_over);
        }
        let mut waiting = Waiting::new(spec, member, age, since);
        waiting.is_remainder = waiting.spec.is_elastic()
            && old.as_ref().is_some_and(|old| old.is_remainder && old.wanted == waiting.wanted);
        if let Some(old) = &old {
            // A request that gains priority is compared with the bookings again.
            waiting.is_newcomer = old.is_newcomer || waiting.place < old.place;
            waiting.cooldown_until = old.cooldown_until;
        }
        let (wanted, duration) = (waiting.wanted(), waiting.duration);
        self.start_waiting(id, waiting, world);
        if let (Some(old), Some(old_key), Some(kept)) = (old, old_key, kept) {
            let is_same = (old.member, old.duration) == (member, duration)
                && old_key == self.class_key(id, world.fairness);
            self.trim_claims(id, if is_same { wanted } else { 0 }, world);
            if !is_same {
                self.replan_booking(id, world);
            }
            self.classes.release(kept, world.cluster);
        }
    }

    pub fn withdraw_named(&mut self, framework: FrameworkId, name: &str, world: &mut World<'_>) {
        if let Some(id) = self.requests.named(framework, name) {
            self.withdraw(id, world);
        }
    }

    /// Wants no more tasks of a request, and lets go of the room that was kept for it.
    pub(super) fn withdraw(&mut self, id: RequestId, world: &mut World<'_>) {
        self.stop_waiting(id, world);
        self.trim_claims(id, 0, world);
        self.end_booking(id, world);
        self.requests.close_if_over(id);
    }

    /// Withdraws the requests of a member that has left its role, and says what they were.
    pub fn withdraw_all(&mut self, member: NodeId, world: &mut World<'_>) -> Vec<RequestStatus> {
        if self.queues[member].wanted == 0 {
            return Vec::new();
        }
        let mut ids = self.waiting_of(world.fairness.members[member].framework);
        ids.retain(|&id| self.requests[id].progress().member == member);
        let withdrawn = ids.iter().map(|&id| self.request_status(id, world.fairness)).collect();
        ids.into_iter().for_each(|id| self.withdraw(id, world));
        withdrawn
    }

    /// Follows a framework's becoming active or inactive. Nothing is kept for an inactive one.
    pub fn update_activity(&mut self, framework: FrameworkId, world: &mut World<'_>) {
        for id in self.waiting_of(framework) {
            self.start_over(id, world);
        }
    }

    /// Lets go of the room that is kept for a waiting request, and puts it in the class that fits it.
    pub(super) fn start_over(&mut self, id: RequestId, world: &mut World<'_>) {
        self.trim_claims(id, 0, world);
        self.end_booking(id, world);
        self.requeue(id, world);
    }

    /// Puts a waiting request in the class that fits it now.
    pub(super) fn requeue(&mut self, id: RequestId, world: &mut World<'_>) {
        if let Some(waiting) = self.stop_waiting(id, world) {
            self.start_waiting(id, waiting, world);
        }
    }

    pub(super) fn start_waiting(&mut self, id: RequestId, waiting: Waiting, world: &mut World<'_>) {
        let (member, place) = (waiting.member, waiting.place);
        for (part, &tasks) in waiting.spec.parts.iter().zip(&waiting.wanted) {
            let mem = part.shape.need(&world.fairness.mem);
            self.count_wanted(member, mem, tasks.into(), world.fairness);
        }
        let duration = waiting.duration;
        self.bookings.has_seen_durations |= duration != RunTime::UNKNOWN;
        self.uses_topology |= waiting.spec.topology.is_some();
        self.requests[id].waiting = Some(Waiting { class: None, ..waiting });
        if world.fairness.framework_of(member).active {
            let class = self.classes.acquire(self.class_key(id, world.fairness), world.cluster);
            let needs = &self.classes.key(class).totals;
            let entry = Entry { place, request: id, class, duration };
            self.queues[member].insert(entry, needs);
            self.classes.count_queued(entry, true);
            let waiting = self.requests[id].progress_mut();
            waiting.class = Some(class);
            self.bookings.count_waiting(id, waiting, Sign::Plus, &self.config);
        }
        self.list_member(member, world.fairness);
    }

    pub(super) fn stop_waiting(&mut self, id: RequestId, world: &mut World<'_>) -> Option<Waiting> {
        let waiting = self.requests[id].waiting.take()?;
        let Waiting { member, place, duration, .. } = waiting;
        for (part, &tasks) in waiting.spec.parts.iter().zip(&waiting.wanted) {
            let mem = part.shape.need(&world.fairness.mem);
            self.count_wanted(member, mem, -Amount::from(tasks), world.fairness);
        }
        if let Some(class) = waiting.class {
            let entry = Entry { place, request: id, class, duration };
            self.queues[member].remove(entry);
            self.classes.count_queued(entry, false);
            self.classes.release(class, world.cluster);

            self.bookings.count_waiting(id, &waiting, Sign::Minus, &self.config);
        }
        self.list_member(member, world.fairness);
        Some(waiting)
    }

    /// Follows a change in how many tasks a member wants, each of which asks for `mem`.
    #[inline]
    pub(super) fn count_wanted(
        &mut self,
        member: NodeId,
        mem: Option<Amount>,
        tasks: Amount,
        fairness: &mut Fairness,
    ) {
        let (queue, inputs) = (&mut self.queues[member], fairness.tree.order_inputs(member));
        queue.wanted += tasks;
        // The ask is capped, so that the sum over all requests cannot overflow.
        let pending_mem = inputs.pending_mem + mem.unwrap_or(0).min(1 << 40) * tasks;
        let inputs = OrderInputs { has_demand: queue.wanted > 0, pending_mem, ..inputs };
        fairness.tree.set_order_inputs(member, inputs);
    }

    /// Puts a member in the order of placement if it has a request in its queue.
    pub(super) fn list_member(&self, member: NodeId, fairness: &mut Fairness) {
        fairness.tree.set_wanted(member, View::Placement, !self.queues[member].is_empty());
    }

    pub(super) fn class_key(&self, id: RequestId, fairness: &Fairness) -> Arc<ClassKey> {
        let request = &self.requests[id];
        let role = fairness.tree.role(request.progress().member);
        let reserved_to = fairness.quotas.nearest_reserved(role).cloned();
        Arc::new(ClassKey::of(request, reserved_to, &self.config))
    }

    /// A framework's waiting requests, in the order of its queues.
    pub(super) fn waiting_of(&self, framework: FrameworkId) -> Vec<RequestId> {
        let mut ids = self.requests.of(framework);
        ids.retain(|&id| self.requests[id].waiting.is_some());
        ids.sort_unstable_by_key(|&id| self.requests[id].progress().place);
        ids
    }

    pub fn waiting_names(&self, framework: FrameworkId) -> impl Iterator<Item = Arc<str>> {
        self.waiting_of(framework).into_iter().map(|id| self.requests[id].name.clone())
    }

    /// How many tasks a member's requests still want.
    pub fn wanted_by(&self, member: NodeId) -> u64 {
        u64::try_from(self.queues[member].wanted).unwrap_or(u64::MAX)
    }

    pub fn waiting_requests(&self, id: FrameworkId, fairness: &Fairness) -> Vec<RequestStatus> {
        self.waiting_of(id).into_iter().map(|id| self.request_status(id, fairness)).collect()
    }

    fn request_status(&self, id: RequestId, fairness: &Fairness) -> RequestStatus {
        let (request, waiting) = (&self.requests[id], self.requests[id].progress());
        RequestStatus {
            name: request.name.clone(),
            role: fairness.tree.role(waiting.member).clone(),
            priority: waiting.place.priority.0,
            wanted: waiting.wanted(),
            running: request.running,
            since: waiting.since.elapsed(),
            request: waiting.remainder(),
        }
    }

    /// A request as it would have to be sent to change nothing. If it only runs, that is its name
    /// and the priority of its newest task.
    pub fn current_request(&self, framework: FrameworkId, name: &str) -> Option<Request> {
        let request = &self.requests[self.requests.named(framework, name)?];
        Some(request.waiting.as_ref().map(Waiting::remainder).unwrap_or_else(|| {
            let running = request.tasks.iter().filter(|&task| self.tasks.table.get(task).is_some());
            let priority = running.max().map_or(0, |task| self.tasks[task].priority);
            Request::new(name, Default::default()).count(0).priority(priority)
        }))
    }
}

impl Waiting {
    /// The request with the count that is still wanted.
    pub(super) fn remainder(&self) -> Request {
        let mut request = self.spec.request.clone();
        request.parts.iter_mut().zip(&self.wanted).for_each(|(part, &wanted)| part.count = wanted);
        if request.parts.is_empty() { request.count(self.wanted()) } else { request }
    }
}
