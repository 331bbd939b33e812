//! Requests beginning to wait, changing, and ceasing to wait.

use std::sync::Arc;

use super::classes::ClassKey;
use super::evictable::count_in;
use super::requests::{RequestState, Waiting};
use super::tasks::Standing;
use super::{Model, Spec, World};
use crate::error::{Error, Result};
use crate::fairness::{Fairness, OrderInputs, View};
use crate::id::{FrameworkId, NodeId, RequestId};
use crate::resources::{Amount, Role};
use crate::time::Time;

impl Model {
    /// Fails unless an elastic request can start a gang, or can join the one that it runs.
    pub fn check_elastic(&self, member: NodeId, spec: &Spec, fairness: &Fairness) -> Result<()> {
        if !spec.is_elastic() {
            return Ok(());
        }
        let request = self.requests.named(fairness.members[member].framework, &spec.request.name);
        let gang = request.and_then(|id| self.requests[id].open_gang);
        let Some(peer) = gang.and_then(|gang| self.tasks.gang(gang).tasks().next()) else {
            return spec.check_minimum();
        };
        let (peer, is_preemptible) =
            (&self.tasks[peer], self.config.preemption && spec.request.preemptible);
        match peer.member == member && (peer.standing != Standing::Firm) == is_preemptible {
            true => Ok(()),
            false => Err(Error::invalid(
                "its tasks would join a gang that runs, so `role` and `preemptible` cannot change",
            )),
        }
    }

    /// Makes `spec`, which wants some tasks, what `member` waits for under its name. A request that
    /// was waiting keeps its age.
    pub fn request(&mut self, member: NodeId, spec: Spec, world: &mut World<'_>) -> RequestId {
        let id = self.requests.open(world.fairness.members[member].framework, &spec.request.name);
        if let Some(gang) = self.requests[id].open_gang.filter(|_| spec.is_elastic()) {
            self.set_running_priority(id, spec.request.priority);
            if let Some(minimum @ 1..) = spec.request.min_count {
                self.tasks.gangs[gang].minimum = minimum;
                self.tasks.fit_core(gang);
            }
        }
        let old = self.requests[id].waiting.as_ref();
        for part in spec.parts.iter().filter(|part| old.is_none() && part.count > 0) {
            self.mix.learn(part, world.cluster.table().len(), world.fairness);
        }
        if !spec.request.spread_over.is_empty() {
            world.cluster.keep_groups(&spec.request.spread_over);
        }
        let mut new = Waiting::new(spec, member, self.requests.latest_age + 1, world.cluster.now());
        if let Some(old) = old {
            (new.place.age, new.since) = (old.place.age, old.since);
            new.cooldown_until = old.cooldown_until;
            new.is_remainder =
                new.traits.is_elastic && old.is_remainder && old.wanted == new.wanted;
        }
        self.set_waiting(id, Some(new), world);
        id
    }

    /// Wants no more tasks of a request.
    pub fn withdraw(&mut self, id: RequestId, world: &mut World<'_>) {
        self.set_waiting(id, None, world);
        self.requests.close_if_over(id);
    }

    pub fn forget_framework(&mut self, framework: FrameworkId) {
        self.requests.forget_framework(framework);
    }

    /// Puts a request in the class that fits it now, or in none if its framework is inactive.
    pub fn requeue(&mut self, id: RequestId, world: &mut World<'_>) {
        self.set_waiting(id, self.requests[id].waiting.clone(), world);
    }

    /// Keeps a waiting request from booking for its wait, `until` then.
    pub fn cool_down(&mut self, id: RequestId, until: Time, world: &mut World<'_>) {
        let waiting = Waiting { cooldown_until: until, ..self.requests[id].progress().clone() };
        self.set_waiting(id, Some(waiting), world);
    }

    /// A class says whose reservations its tasks may use, so a new reservation may change classes.
    /// Returns the requests whose classes have changed.
    pub fn follow_reservations(&mut self, world: &mut World<'_>) -> Vec<RequestId> {
        let (quotas, tree) = (&world.fairness.quotas, &world.fairness.tree);
        let version = quotas.reservations_version();
        if std::mem::replace(&mut self.reservations_version, version) == version {
            return Vec::new();
        }
        let stale = self.requests.table.iter().filter_map(|(id, request)| {
            let waiting = request.waiting.as_ref()?;
            let assumed = self.classes.key(waiting.class?).reserved_to.as_ref();
            (assumed != quotas.nearest_reserved(tree.role(waiting.member))).then_some(id)
        });
        let stale: Vec<_> = stale.collect();
        stale.iter().for_each(|&id| self.requeue(id, world));
        stale
    }

    /// Replaces what a request waits for. Only this puts a request in a queue, or takes it out.
    pub(super) fn set_waiting(
        &mut self,
        id: RequestId,
        new: Option<Waiting>,
        world: &mut World<'_>,
    ) {
        let old_class = self.requests[id].waiting.as_ref().and_then(|old| old.class);
        self.count_request(id, false, world.fairness);
        let is_queued = new.as_ref().is_some_and(|w| world.fairness.framework_of(w.member).active);
        self.requests[id].waiting = new;
        let key = is_queued.then(|| self.class_key(id, world.fairness));
        if let Some(waiting) = &mut self.requests.table[id].waiting {
            waiting.class = key.map(|key| self.classes.acquire(key, world.cluster));
            self.uses_topology |= waiting.spec.topology.is_some();
            self.requests.latest_age = self.requests.latest_age.max(waiting.place.age);
        }
        self.count_request(id, true, world.fairness);
        // The old class goes last, so that a request that has not changed keeps what is known of it.
        if let Some(class) = old_class {
            self.classes.release(class, world.cluster);
        }
    }

    /// Enters a waiting request into the queues and sums, or takes it out.
    fn count_request(&mut self, id: RequestId, is_added: bool, fairness: &mut Fairness) {
        let request = &self.requests[id];
        let Some(waiting) = &request.waiting else { return };
        let (member, sign) = (waiting.member, if is_added { 1 } else { -1 });
        for (part, &tasks) in waiting.spec.parts.iter().zip(&waiting.wanted) {
            let (mem, tasks) = (part.shape.need(&fairness.mem), sign * Amount::from(tasks));
            count_wanted(&mut self.queues[member].wanted, member, mem, tasks, fairness);
        }
        let Some(entry) = request.entry() else { return };
        match is_added {
            true => self.queues[member].insert(entry, &self.classes.key(entry.class).totals),
            false => self.queues[member].remove(entry),
        }
        if let Some(time) = self.bookable_at(request) {
            count_in(&mut self.bookable_from, time, is_added);
        }
        if waiting.priority() != 0 {
            self.prioritised = self.prioritised.strict_add_signed(sign as isize);
        }
        if self.allows_bookings() {
            let role = fairness.tree.role(member);
            let of_role = self.by_role.entry(role.clone()).or_default();
            if is_added {
                of_role.insert((entry.place, id));
            } else if of_role.remove(&(entry.place, id)) && of_role.is_empty() {
                self.by_role.remove(role);
            }
        }
        self.list_member(member, fairness);
    }

    /// Puts a member in the order of placement if it has a request in its queue.
    pub fn list_member(&self, member: NodeId, fairness: &mut Fairness) {
        fairness.tree.set_wanted(member, View::Placement, !self.queues[member].is_empty());
    }

    /// The class that a waiting request would be in.
    pub fn class_key(&self, id: RequestId, fairness: &Fairness) -> Arc<ClassKey> {
        let request = &self.requests[id];
        let role = fairness.tree.role(request.progress().member);
        let reserved_to = fairness.quotas.nearest_reserved(role).cloned();
        Arc::new(ClassKey::of(request, reserved_to, &self.config))
    }

    /// Whether the queued requests may differ in priority.
    #[inline]
    pub fn has_priorities(&self) -> bool {
        self.prioritised > 0
    }

    /// The queued requests of `role` whose priority is higher than this one.
    pub fn above(&self, role: &Role, priority: i32) -> impl Iterator<Item = &RequestState> {
        let queued = self.by_role.get(role).into_iter().flatten();
        queued
            .take_while(move |(place, _)| place.priority.0 > priority)
            .map(|e| &self.requests[e.1])
    }

    /// When a waiting request will have waited long enough for a booking, if that can be had at all.
    pub fn bookable_at(&self, request: &RequestState) -> Option<Time> {
        let wait = self.config.hold_after.filter(|_| self.config.most_bookings() > 0)?;
        Some(request.progress().since.after(wait).max(request.progress().cooldown_until))
    }

    /// The moments from `time` on at which some queued request will have waited long enough.
    #[inline]
    pub fn bookable_times(&self, time: Time) -> impl Iterator<Item = Time> {
        self.bookable_from.range(time..).map(|entry| *entry.0)
    }
}

/// Follows a change in how many `tasks` a member wants, each of which asks for `mem`.
#[inline]
pub(super) fn count_wanted(
    wanted: &mut Amount,
    member: NodeId,
    mem: Option<Amount>,
    tasks: Amount,
    fairness: &mut Fairness,
) {
    let inputs = fairness.tree.order_inputs(member);
    *wanted += tasks;
    // The ask is capped, so that the sum over all requests cannot overflow.
    let pending_mem = inputs.pending_mem + mem.unwrap_or(0).min(1 << 40) * tasks;
    let inputs = OrderInputs { has_demand: *wanted > 0, pending_mem, ..inputs };
    fairness.tree.set_order_inputs(member, inputs);
}
