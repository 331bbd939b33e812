//! Requests beginning to wait, changing, and ceasing to wait.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::classes::ClassKey;
use super::requests::{Repair, RequestState, Sent, Waiting};
use super::{Entry, Grade, Model, RunningChange, Spec, World};
use crate::EvictionCause;
use crate::api::BookingSize;
use crate::cluster::{Cluster, saturate};
use crate::error::{Error, Result};
use crate::fairness::{Fairness, OrderInputs, Sign, View};
use crate::id::{FrameworkId, GangId, NodeId, RequestId};
use crate::resources::{Amount, Role};
use crate::time::Time;

impl Model {
    /// Fails unless a request that would join a gang that runs can, and any other can start one.
    /// A repair is of the gang that is `given`, if one is.
    pub fn check_joining(
        &self,
        member: NodeId,
        spec: &Spec,
        given: Option<GangId>,
        fairness: &Fairness,
    ) -> Result<()> {
        let request = self.requests.named(fairness.members[member].framework, &spec.request.name);
        let gang = match spec.is_repair {
            true => Some(given.or_else(|| self.gang_to_repair(request?)).ok_or_else(|| {
                Error::invalid("it is a `repair`, but no gang runs under its name")
            })?),
            false => {
                request.and_then(|id| self.requests[id].open_gang).filter(|_| spec.is_elastic())
            }
        };
        let Some(gang) = gang else {
            return if spec.is_elastic() { spec.check_minimum(&spec.counts()) } else { Ok(()) };
        };
        let Some(peer) = self.tasks.gang(gang).tasks().next() else { return Ok(()) };
        let lacking: u64 = self.lacking(gang, spec, &spec.counts()).iter().sum();
        if spec.is_repair && lacking == 0 {
            return Err(Error::invalid("it is a `repair`, but its gang lacks none of its tasks"));
        }
        match self.tasks[peer].member == member {
            true => Ok(()),
            false => Err(Error::invalid(
                "its tasks would join a gang that runs, so `role` cannot change",
            )),
        }
    }

    /// The gang that a request repairs already, or else that of its newest task that has one.
    fn gang_to_repair(&self, id: RequestId) -> Option<GangId> {
        let repair = self.requests[id].waiting.as_ref().and_then(|waiting| waiting.repair);
        let newest = || self.tasks_of_request(id).filter(|&t| self.tasks[t].gang().is_some()).max();
        repair.map(|repair| repair.gang).or_else(|| self.tasks[newest()?].gang())
    }

    /// Makes `spec`, which wants some tasks, what `member` waits for under its name. A request that
    /// was waiting keeps its age.
    pub fn request(&mut self, member: NodeId, spec: Spec, world: &mut World<'_>) -> RequestId {
        let id = self.requests.open(world.fairness.members[member].framework, &spec.request.name);
        let repaired = spec.is_repair.then(|| self.gang_to_repair(id)).flatten();
        if let Some(gang) = repaired.or(self.requests[id].open_gang.filter(|_| spec.is_elastic())) {
            self.make_alike(id, gang, &spec, world);
        }
        let old = self.requests[id].waiting.as_ref();
        for part in spec.parts.iter().filter(|part| old.is_none() && part.count > 0) {
            self.mix.learn(part, world.cluster.table().len(), world.fairness);
        }
        let (age, now) = (self.requests.latest_age + 1, world.cluster.now());
        let mut new = Waiting::new(Arc::new(spec), member, age, now);
        new.repair = repaired.map(|gang| Repair { gang, is_listed: false });
        if let Some(old) = old {
            new.repair = new.repair.map(|repair| old.repair.unwrap_or(repair));
            (new.place.age, new.place.since, new.since) =
                (old.place.age, old.place.since, old.since);
            new.cooldown_until = old.cooldown_until;
            new.is_remainder =
                new.traits.is_elastic && old.is_remainder && old.wanted == new.wanted;
        }
        if let Some(since) = new.spec.since.filter(|&since| since != new.place.since) {
            (new.place.since, new.since) = (since, since);
        }
        // A new minimum may have left nothing to repair.
        new.repair.take_if(|repair| {
            let lacking = self.lacking(repair.gang, &new.spec, &new.wanted);
            self.tasks.gang(repair.gang).runs() && lacking.iter().all(|&tasks| tasks == 0)
        });
        self.set_waiting(id, Some(new), world);
        id
    }

    /// Gives a running gang what it must have in common with the tasks that will join it.
    fn make_alike(&mut self, id: RequestId, gang: GangId, spec: &Spec, world: &mut World<'_>) {
        let (priority, is_preemptible) =
            (Some(spec.request.priority), Some(spec.request.preemptible));
        self.change_running(id, RunningChange { priority, is_preemptible, duration: None }, world);
        for part in &spec.parts {
            // An adopted gang knows nothing yet of a part whose tasks were all lost.
            let is_new = spec.is_repair && self.tasks.gang(gang).part(&part.name).is_none();
            if let Some(minimum @ 1..) = part.min_count.or(is_new.then_some(part.count)) {
                self.tasks.gangs[gang].part_mut(&part.name).minimum = minimum;
            }
        }
        self.tasks.gangs[gang].topology = spec.request.topology.clone();
        self.tasks.fit_core(gang);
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
    pub fn reclassify(&mut self, id: RequestId, world: &mut World<'_>) {
        self.set_waiting(id, self.requests[id].waiting.clone(), world);
    }

    /// Keeps a waiting request from booking for its wait, `until` then.
    pub fn cool_down(&mut self, id: RequestId, until: Time, world: &mut World<'_>) {
        let waiting = Waiting { cooldown_until: until, ..self.requests[id].progress().clone() };
        self.set_waiting(id, Some(waiting), world);
    }

    /// A class says whose reservations its tasks may use and which models they could get, so a change
    /// of the agents may change classes. Returns the requests whose classes have changed.
    pub fn follow_agents(&mut self, world: &mut World<'_>) -> Vec<RequestId> {
        let (cluster, fairness) = (&*world.cluster, &*world.fairness);
        let reservations = fairness.quotas.reservations_version();
        let version = cluster.has_quota_by_model().then(|| cluster.version());
        if (self.reservations_version, self.cluster_version) == (reservations, version) {
            return Vec::new();
        }
        (self.reservations_version, self.cluster_version) = (reservations, version);
        let mut is_stale = FxHashMap::default();
        let stale = self.requests.table.iter().filter(|(_, request)| {
            request.entry().is_some_and(|Entry { class, .. }| {
                *is_stale.entry((class, request.progress().member)).or_insert_with(|| {
                    self.class_key(request, cluster, fairness) != *self.classes.key(class)
                })
            })
        });
        let stale = Vec::from_iter(stale.map(|(id, _)| id));
        stale.iter().for_each(|&id| self.reclassify(id, world));
        stale
    }

    /// Replaces what a request waits for. Only this puts a request in a queue, or takes it out.
    pub(super) fn set_waiting(
        &mut self,
        id: RequestId,
        new: Option<Waiting>,
        world: &mut World<'_>,
    ) {
        let old_entry = self.requests[id].entry();
        self.count_request(id, Sign::Minus, world.fairness);
        let request = &mut self.requests[id];
        let old = std::mem::replace(&mut request.waiting, new);
        let sent =
            old.map(|old| Sent { spec: old.spec, age: old.place.age, since: old.place.since });
        request.sent = sent.or(request.sent.take()).filter(|_| request.waiting.is_none());
        self.enter_request(id, old_entry, world);
    }

    /// Gives a request that is in no queue or sum its class and its place there, if it waits.
    pub(super) fn enter_request(
        &mut self,
        id: RequestId,
        old: Option<Entry>,
        world: &mut World<'_>,
    ) {
        let request = &self.requests[id];
        let is_extra = |w: &Waiting| w.repair.is_none() && request.gang_to_join().is_some();
        let is_extra = request.waiting.as_ref().is_some_and(is_extra);
        let is_queued = request.waiting.as_ref().is_some_and(|w| self.is_queued(w, world.fairness));
        let key = is_queued.then(|| self.class_key(request, world.cluster, world.fairness));
        if world.cluster.has_quota_by_model() {
            self.cluster_version.get_or_insert(0);
        }
        if let Some(waiting) = &mut self.requests.table[id].waiting {
            waiting.place.grade.0.is_essential = !is_extra;
            waiting.class = key.map(|key| self.classes.acquire(key, world.cluster));
            self.uses_topology |= waiting.spec.topology.is_some();
            if waiting.traits.is_balanced {
                world.cluster.keep_groups(&waiting.spec.request.spread_over);
            }
            self.requests.latest_age = self.requests.latest_age.max(waiting.place.age);
        }
        self.count_request(id, Sign::Plus, world.fairness);
        // The old class goes last, so that a request that has not changed keeps what is known of it.
        if let Some(Entry { class, .. }) = old {
            self.classes.release(class, world.cluster);
        }
    }

    /// Whether a request that waits belongs in its member's queue.
    pub(super) fn is_queued(&self, waiting: &Waiting, fairness: &Fairness) -> bool {
        fairness.framework_of(waiting.member).active
            && waiting.repair.is_none_or(|repair| self.tasks.gang(repair.gang).runs())
    }

    /// Enters a waiting request into the queues and sums, or takes it out.
    pub(super) fn count_request(&mut self, id: RequestId, sign: Sign, fairness: &mut Fairness) {
        let request = &self.requests[id];
        let Some(waiting) = &request.waiting else { return };
        let member = waiting.member;
        for (part, &tasks) in waiting.spec.parts.iter().zip(&waiting.wanted) {
            let (mem, tasks) =
                (part.shape.need(&fairness.mem), sign as Amount * Amount::from(tasks));
            count_wanted(&mut self.queues[member].wanted, member, mem, tasks, fairness);
        }
        let Some(entry) = request.entry() else { return };
        match sign {
            Sign::Plus => self.queues[member].insert(entry, &self.classes.key(entry.class).totals),
            Sign::Minus => self.queues[member].remove(entry),
        }
        sign.step(&mut self.queued);
        if waiting.grade().priority != 0 || waiting.traits.is_elastic {
            sign.step(&mut self.prioritised);
        }
        if waiting.repair.is_some() {
            sign.list(&mut self.repairs, (entry.place, id));
        }
        let role = fairness.tree.role(member);
        let of_role = self.by_role.entry(role.clone()).or_default();
        sign.list(of_role, (entry.place, id));
        if of_role.is_empty() {
            self.by_role.remove(role);
        }
        self.count_waits(id, sign);
        self.list_member(member, fairness);
    }

    /// Enters the moments at which a queued request will have waited long enough, or takes them out.
    #[inline]
    pub(super) fn count_waits(&mut self, id: RequestId, sign: Sign) {
        let request = &self.requests[id];
        if let Some(time) = self.bookable_at(request) {
            let size = self.config.booking_size(self.classes.key(request.class()).tasks());
            sign.list(&mut self.bookable_from[size.0], (time, request.progress().place.age, id));
        }
        if let Some(time) = self.shares_at(request).filter(|_| !self.config.share_after.is_zero()) {
            sign.count(&mut self.evicting_from, time);
        }
        if let Some(time) =
            self.takes_back_at(request).filter(|_| !self.config.guarantee_after.is_zero())
        {
            sign.count(&mut self.evicting_from, time);
        }
    }

    /// Puts a member in the order of placement if it has a request in its queue.
    pub fn list_member(&self, member: NodeId, fairness: &mut Fairness) {
        fairness.tree.set_wanted(member, View::Placement, !self.queues[member].is_empty());
    }

    /// The class that a waiting request would be in.
    pub fn class_key(
        &self,
        request: &RequestState,
        cluster: &Cluster,
        fairness: &Fairness,
    ) -> Arc<ClassKey> {
        let role = fairness.tree.role(request.progress().member);
        let reserved_to = fairness.quotas.nearest_reserved(role).cloned();
        let Waiting { repair, spec, wanted, .. } = request.progress();
        let lacking = repair.map(|repair| self.lacking(repair.gang, spec, wanted));
        Arc::new(
            ClassKey::of(request, lacking.as_deref(), reserved_to, &self.config)
                .with_models(cluster),
        )
    }

    /// How many requests are in the queues.
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Whether the queued requests may differ in grade.
    #[inline]
    pub fn has_priorities(&self) -> bool {
        self.prioritised > 0
    }

    /// The queued requests of `role` whose grade is higher than this one.
    pub fn above(&self, role: &Role, grade: Grade) -> impl Iterator<Item = &RequestState> {
        let queued = self.by_role.get(role).into_iter().flatten();
        queued.take_while(move |(place, _)| place.grade.0 > grade).map(|e| &self.requests[e.1])
    }

    /// The queued requests of the roles in and beneath `role`.
    pub fn queued_beneath<'a>(
        &'a self,
        role: &Role,
        fairness: &'a Fairness,
    ) -> impl Iterator<Item = Entry> + use<'a> {
        let members = fairness.tree.node_of(role).map(|node| fairness.tree.members_beneath(node));
        members.into_iter().flatten().flat_map(|member| self.queues[member].entries())
    }

    /// When a waiting request will have waited long enough to evict by share, if it ever may.
    pub fn shares_at(&self, request: &RequestState) -> Option<Time> {
        let may_share = self.config.evicts_for(EvictionCause::Share);
        may_share.then(|| request.progress().since.after(self.config.share_after))
    }

    /// The same for evicting for a guarantee.
    #[inline]
    pub fn takes_back_at(&self, request: &RequestState) -> Option<Time> {
        let waiting = request.progress();
        let wait =
            if waiting.repair.is_some() { Duration::ZERO } else { self.config.guarantee_after };
        self.config.takes_back_guarantees().then(|| waiting.place.since.after(wait))
    }

    /// The next moment after `time` at which a wait or a brake will let some request evict more.
    pub fn next_right_to_evict(&self, time: Time) -> Option<Time> {
        let by_wait = self.evicting_from.range(Time(time.0 + 1)..).next().map(|next| *next.0);
        by_wait.into_iter().chain(self.brakes.next_release_after(time)).min()
    }

    /// When a waiting request will have waited long enough for a booking, if that can be had at all.
    pub fn bookable_at(&self, request: &RequestState) -> Option<Time> {
        let waiting = request.progress();
        let wait = self.config.hold_after.filter(|_| self.config.most_bookings() > 0);
        let wait = waiting.repair.map(|_| Duration::ZERO).or(wait)?;
        Some(waiting.since.after(wait).max(waiting.cooldown_until))
    }

    /// The sizes of which some queued request has waited long enough for a booking.
    #[inline]
    pub fn sizes_that_have_waited(&self, now: Time) -> impl Iterator<Item = BookingSize> {
        let has_waited = move |size: &BookingSize| {
            self.bookable_from[size.0].first().is_some_and(|first| first.0 <= now)
        };
        (0..BookingSize::COUNT).map(BookingSize).filter(has_waited)
    }

    /// The queued requests of a size that could book before `time`, the earliest first.
    pub fn bookable_before(
        &self,
        size: BookingSize,
        time: Time,
    ) -> impl Iterator<Item = &RequestState> {
        self.bookable_from[size.0]
            .iter()
            .take_while(move |entry| entry.0 < time)
            .map(|entry| &self.requests[entry.2])
    }

    /// The next moment after `time` at which one more will have.
    pub fn next_bookable_after(&self, time: Time) -> Option<Time> {
        let next = self
            .bookable_from
            .iter()
            .filter_map(|times| times.range((Time(time.0 + 1), 0, RequestId::default())..).next());
        next.map(|next| next.0).min()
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
    let pending_mem =
        inputs.pending_mem + Amount::from(saturate(mem.unwrap_or(0)).min(1 << 40)) * tasks;
    let inputs = OrderInputs { has_demand: *wanted > 0, pending_mem, ..inputs };
    fairness.tree.set_order_inputs(member, inputs);
}
