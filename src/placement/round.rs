//! A placement round: one batch at a time, for the first member in order that can take one.
//!
//! A round first serves the requests that room was kept for. It then makes one pass for requests
//! that are owed what they ask for, and one for all. At its turn a request is placed if it fits;
//! otherwise it claims room by naming victims; otherwise it may book room.
//!
//! For H-DRF, a member counts as able to place until it is *set aside*, which happens when its turn
//! comes and none of its requests can do any of those. So that a request which cannot fit does not
//! shrink the share of the roles above it, each pass starts, and starts again when the
//! [one hold](Placer::uses_time) is taken,
//! by setting members aside from the front of each nested role until one can act.

use std::cell::RefCell;

use rustc_hash::FxHashSet;

use super::booking::{Gaps, HoldCandidates};
use super::budget::{Budget, Corrections};
use super::classes::ClassId;
use super::plan::{
    Job, Plan, Rejection, SearchCache, count_room, fits, is_decided_by_counting, plan,
};
use super::preempt::VictimCache;
use super::priorities::Priorities;
use super::queue::{Entry, QueueKind};
use super::saturation::Saturation;
use super::trial::{Caches, Trial};
use super::{Placer, State, World};
use crate::cluster::{Bits, ChangeMark, Position};
use crate::fairness::{Pass, Seed, View};
use crate::id::{NodeId, RequestId};
use crate::time::RunTime;
use crate::{Limits, PlacementRound, prefetch};

/// From this many placements on, it pays to count how many more are wanted.
const LARGE_ROUND: usize = 2048;

/// Room for so many placements is only a few megabytes, which stay untouched if fewer fit.
const FIRST_RESERVE: usize = 1 << 17;

/// A round in progress.
pub(super) struct Round<'a, 'w> {
    pub placer: &'a mut Placer,
    pub world: &'a mut World<'w>,
    pub outcome: PlacementRound,
    /// The usable agents that are not held, and those that are restricted in any way.
    unheld: Bits,
    restricted: Bits,
    pub hold_candidates: HoldCandidates,
    /// The kinds of request for which the holds have left too few agents.
    pub unbookable: FxHashSet<QueueKind>,
    pub corrections: Corrections,
    pub victims: VictimCache,
    pub caches: RefCell<Caches>,
    saturation: Saturation,
    counts_saturated_names: bool,
    priorities: Priorities,
    set_aside: Vec<NodeId>,
    /// The classes that may still have room.
    hopeful: Vec<ClassId>,
    /// The same for the gaps. It is made when it is first needed.
    hopeful_in_gaps: Option<Vec<ClassId>>,
    /// The classes that have been seen to have room since the cluster last changed.
    with_room: (ChangeMark, Bits),
}

/// What a member's turn comes to.
#[derive(Clone, Copy)]
enum Turn {
    /// It has taken room, by a placement or a claim. If that is on one agent, this is the agent.
    Took(Option<Position>),
    /// It has got a booking, or has let go of one.
    ChangedBookings,
    /// Its next request must wait for those of a higher priority in its role.
    Deferred,
    Nothing,
}

impl Placer {
    /// Runs round `number`. `revision` must move on whenever anything but the clock has changed.
    pub fn place(&mut self, number: u64, revision: u64, world: &mut World<'_>) -> PlacementRound {
        let now = world.cluster.now();
        let overdue = self.take_overdue(now, world.fairness);
        let outcome = PlacementRound { number, overdue, ..PlacementRound::default() };
        let (newcomers, bookings) = (self.take_newcomers(now), self.bookings.version);
        self.yield_hold(world);
        self.lapse_holds(world);
        let is_timeless = !self.uses_time() || self.bookings.is_empty();
        let is_idle =
            self.idle_at.is_some_and(|idle| idle.0 == revision && (idle.1 == now || is_timeless));
        let may_book =
            self.bookings.is_open(now, &self.config) || bookings != self.bookings.version;
        if self.classes.is_empty() || (is_idle && !may_book) {
            return outcome;
        }
        self.keep_domains(world);
        self.follow_reservations(world);
        let corrections = self.state(world).corrections();
        let (
            unheld,
            restricted,
            hold_candidates,
            unbookable,
            victims,
            saturation,
            priorities,
            set_aside,
            hopeful,
        ) = Default::default();
        let caches = RefCell::new(std::mem::take(&mut self.caches));
        let mut round = Round {
            placer: self,
            caches,
            world,
            outcome,
            unheld,
            restricted,
            hold_candidates,
            unbookable,
            corrections,
            victims,
            saturation,
            priorities,
            set_aside,
            hopeful,
            with_room: Default::default(),
            counts_saturated_names: false,
            hopeful_in_gaps: None,
        };
        let claims = round.placer.claims.version;
        round.run(newcomers);
        let Round { mut outcome, caches, .. } = round;
        self.caches = caches.into_inner();
        world.cluster.end_placing();
        for eviction in &outcome.evictions {
            self.follow_gang_end(self.tasks[eviction.task.task].request, world);
        }
        self.mature(world.cluster.now(), world.fairness);
        outcome.placements.shrink_to(4 * outcome.placements.len());
        let is_idle = outcome.placements.is_empty() && claims == self.claims.version;
        self.idle_at = is_idle.then_some((revision, now));
        outcome
    }

    /// Has the cluster keep the tree of domains up to date, once there is a use for it.
    pub(super) fn keep_domains(&self, world: &mut World<'_>) {
        if self.uses_topology {
            world.cluster.keep_groups(&self.levels);
        }
    }

    /// A class says whose reservations its tasks may use, so a new reservation may change classes.
    pub(super) fn follow_reservations(&mut self, world: &mut World<'_>) {
        let version = world.fairness.quotas.reservations_version();
        if std::mem::replace(&mut self.classes.reservations_version, version) != version {
            let stale = self.requests.table.iter().filter_map(|(id, request)| {
                let waiting = request.waiting.as_ref()?;
                let role = world.fairness.tree.role(waiting.member);
                let assumed = self.classes.key(waiting.class?).reserved_to.as_ref();
                (assumed != world.fairness.quotas.nearest_reserved(role)).then_some(id)
            });
            stale.collect::<Vec<_>>().into_iter().for_each(|id| self.requeue(id, world));
        }
    }
}

impl Round<'_, '_> {
    #[inline]
    pub fn state(&self) -> State<'_> {
        self.placer.state(self.world)
    }

    /// A trial on the cluster as it is.
    #[inline]
    pub fn trial(&self) -> Trial<'_> {
        Trial::indexed(self.state(), &self.caches)
    }

    fn run(&mut self, newcomers: Vec<RequestId>) {
        self.catch_up();
        self.redeem_claims();
        self.renew_bookings(newcomers);
        if self.world.fairness.quotas.is_anything_owed() {
            self.run_pass(Pass::Guarantees);
        }
        self.run_pass(Pass::Everyone);
    }

    /// Brings the index up to date, and lets the classes try again where room has been gained.
    pub fn catch_up(&mut self) {
        let (placer, cluster) = (&mut *self.placer, &mut *self.world.cluster);
        let gained = cluster.refresh_index(&placer.classes.asked(cluster));
        self.follow_restrictions(gained);
    }

    /// Follows a change in which agents are restricted, and a gain of room on the `gained` ones.
    fn follow_restrictions(&mut self, mut gained: Vec<Position>) {
        let unrestricted = self.state().unrestricted_agents();
        let (placer, cluster) = (&mut *self.placer, &*self.world.cluster);
        self.unheld.clone_from(&cluster.masks.usable);
        self.unheld.remove_all(&placer.bookings.held);
        self.restricted.clone_from(&cluster.masks.usable);
        self.restricted.remove_all(&unrestricted);
        let before = std::mem::replace(&mut placer.unrestricted, unrestricted);
        gained.retain(|&position| placer.unrestricted.get(position) && before.get(position));
        gained.extend(placer.unrestricted.difference(&before));
        placer.classes.note_gains(&gained, cluster);
        if placer.uses_time() {
            let (state, caches) = (self.placer.state(self.world), self.caches.get_mut());
            if caches.outlines.follow_names(state) {
                caches.gaps = Gaps::default();
            }
            caches.gaps.catch_up(&self.restricted, &mut caches.outlines, state);
            caches.gaps.renew();
            self.hopeful_in_gaps = None;
        }
    }

    fn run_pass(&mut self, pass: Pass) {
        self.placer.passes += 1;
        self.placer.draws.restart();
        self.world.fairness.tree.refresh(View::Placement);
        if self.placer.classes.have_priorities() {
            self.priorities = Priorities::new(&mut self.world.fairness.tree, &self.placer.queues);
        }
        let seed = Seed::new(self.placer.config.seed, self.outcome.number);
        let mut is_open = self.start_pass(pass);
        while is_open && self.has_capacity_for(1) {
            let (tree, placer) = (&self.world.fairness.tree, &mut *self.placer);
            let seed = seed.with(self.outcome.placements.len() as u64);
            let Some(member) = placer.hierarchy.first(tree, &mut placer.draws, seed) else { break };
            let turn = self.take_turn(member, pass);
            self.follow_turn(member, turn);
            is_open = match turn {
                Turn::ChangedBookings if !self.placer.uses_time() => self.start_pass(pass),
                Turn::ChangedBookings => {
                    self.follow_restrictions(Vec::new());
                    self.hopeful = self.placer.classes.unblocked();
                    let is_open = self.may_anyone_act();
                    if is_open && self.counts_saturated_names != self.can_book_saturated_names() {
                        self.restart_hierarchy();
                    }
                    is_open
                }
                Turn::Took(only) => {
                    let state = self.placer.state(self.world);
                    let is_changed = self.saturation.update(state, &self.unheld, only);
                    let is_open = !is_changed || self.may_anyone_act();
                    if is_changed && is_open {
                        self.restart_hierarchy();
                    }
                    is_open
                }
                Turn::Deferred => true,
                Turn::Nothing => self.may_anyone_act(),
            };
        }
        let deferred = std::mem::take(&mut self.priorities).into_deferred();
        for member in deferred.chain(self.set_aside.drain(..)) {
            self.placer.list_member(member, self.world.fairness);
        }
    }

    /// Returns whether anyone may be able to act.
    fn start_pass(&mut self, pass: Pass) -> bool {
        self.catch_up();
        self.hopeful = self.placer.classes.unblocked();
        if !self.may_anyone_act() {
            return false;
        }
        self.saturation = Saturation::new(self.state(), &self.unheld);
        self.world.fairness.tree.refresh(View::Placement);
        let branches = self.world.fairness.tree.waiting_branches();
        for (branch, _) in branches.into_iter().filter(|(_, is_nested)| *is_nested) {
            while let Some(member) = self.world.fairness.tree.first_waiting(branch) {
                let Some(turn) = self.would_not_act(member, pass) else { break };
                self.reorder(member, turn);
            }
        }
        self.restart_hierarchy();
        true
    }

    /// A name that can still be booked does not count as saturated, so that what a role has booked of
    /// it counts in the order.
    fn can_book_saturated_names(&self) -> bool {
        self.placer.uses_time() && self.may_anyone_book()
    }

    fn restart_hierarchy(&mut self) {
        self.counts_saturated_names = self.can_book_saturated_names();
        let fairness = &mut *self.world.fairness;
        fairness.tree.refresh(View::Placement);
        let saturated = self
            .saturation
            .names()
            .filter(|_| !self.counts_saturated_names)
            .filter_map(|name| fairness.dimensions.get(name));
        self.placer.hierarchy.start(&fairness.tree, saturated);
    }

    /// Moves a member to where its turn has put it.
    #[inline]
    fn follow_turn(&mut self, member: NodeId, turn: Turn) {
        self.reorder(member, turn);
        self.prefetch_after(member);
        self.placer.hierarchy.update(&self.world.fairness.tree, member);
    }

    #[inline]
    fn reorder(&mut self, member: NodeId, turn: Turn) {
        let tree = &mut self.world.fairness.tree;
        if matches!(turn, Turn::Nothing) {
            tree.suspend(member, View::Placement);
            self.set_aside.push(member);
        }
        tree.relist(member, View::Placement);
        if self.priorities.advance(tree.parent(member), tree) {
            self.placer.draws.restart();
        }
    }

    /// Whether the pass is worth going on with. Once no class has room, the members that have not
    /// had their turn need none, however long their queues are.
    fn may_anyone_act(&mut self) -> bool {
        if self.may_anyone_book() || self.state().may_anyone_evict() {
            return true;
        }
        while let Some(&class) = self.hopeful.last() {
            if !self.placer.classes.is_blocked(class) && self.has_room(class) {
                return true;
            }
            self.hopeful.pop();
        }
        !self.caches.get_mut().gaps.is_empty() && self.may_anyone_fit_a_gap()
    }

    fn may_anyone_fit_a_gap(&mut self) -> bool {
        let (state, Caches { gaps, outlines, .. }) =
            (self.placer.state(self.world), self.caches.get_mut());
        let (classes, now) = (&state.placer.classes, state.cluster.now());
        gaps.catch_up(&self.restricted, outlines, state);
        gaps.renew_if_filled();
        let hopeful = self.hopeful_in_gaps.get_or_insert_with(|| classes.all().collect());
        while hopeful
            .pop_if(|&mut class| !gaps.may_suit_any_of(class, now, classes, outlines))
            .is_some()
        {}
        !hopeful.is_empty()
    }

    /// Whether the class has room on the agents that are not restricted, quota aside. A failure is remembered.
    pub fn has_room(&mut self, class: ClassId) -> bool {
        let mark = self.world.cluster.changes.mark();
        if std::mem::replace(&mut self.with_room.0, mark) != mark {
            self.with_room.1.clear();
        }
        if self.with_room.1.get(class.index()) {
            return true;
        }
        let (state, budget, only_on) = (self.state(), Budget::default(), self.only_on(class));
        let job = Job {
            only_on: only_on.as_ref(),
            ..state.job(class, None, &budget, &self.placer.unrestricted)
        };
        // A class has no strategy, and the tasks of several parts may fit under one but not another.
        let has_room = count_room(&self.trial(), &job).is_ok();
        drop(job);
        match has_room {
            true => self.with_room.1.insert(class.index()),
            false => self.placer.classes.block(class),
        }
        has_room
    }

    #[inline]
    fn only_on(&self, class: ClassId) -> Option<Bits> {
        self.placer
            .classes
            .get(class)
            .only_on
            .as_ref()
            .map(|agents| agents.iter().copied().collect())
    }

    pub fn has_capacity_for(&self, tasks: u64) -> bool {
        let in_round = Limits::PLACEMENTS - self.outcome.placements.len();
        tasks <= in_round.min(Limits::TASKS - self.placer.tasks.table.len()) as u64
    }

    /// The member's next request that takes part in `pass`, with its budget.
    #[inline(always)]
    fn next_request(
        &mut self,
        member: NodeId,
        pass: Pass,
        may_evict: bool,
    ) -> Result<(Entry, Budget), Turn> {
        let wants_blocked_too = may_evict || self.may_anyone_book();
        let has_quota = self.world.fairness.quotas.are_set();
        loop {
            let Placer { queues, classes, passes, .. } = &mut *self.placer;
            let (Caches { gaps, outlines, .. }, now) =
                (self.caches.get_mut(), self.world.cluster.now());
            let is_worth_a_turn = |kind: QueueKind| {
                wants_blocked_too
                    || !classes.is_blocked(kind.0)
                    || gaps.may_suit(kind, now, classes, outlines)
            };
            let entry = queues[member].next(*passes, is_worth_a_turn).ok_or(Turn::Nothing)?;
            let (priority, tree) = (entry.place.priority.0, &mut self.world.fairness.tree);
            if self.priorities.defer_if_below(member, priority, tree) {
                return Err(Turn::Deferred);
            }
            let (state, key) = (self.state(), self.placer.classes.key(entry.class));
            let has_lost_its_gang =
                key.joins_gang && self.placer.requests[entry.request].open_gang.is_none();
            if has_lost_its_gang || self.placer.is_fully_claimed(entry.request) {
                self.placer.queues[member].promote_follower(entry);
            } else if pass == Pass::Everyone || state.goes_first(member, key) {
                let budget = match has_quota {
                    true => state.budget_of(
                        &self.placer.requests[entry.request],
                        key,
                        &self.corrections,
                    ),
                    false => Budget::default(),
                };
                if has_quota && !may_evict && budget.forbids() && state.is_at_limit(member) {
                    return Err(Turn::Nothing);
                }
                return Ok((entry, budget));
            } else if !state.is_owed_anything(member) {
                return Err(Turn::Nothing);
            }
            self.placer.queues[member].pass_over(entry);
        }
    }

    /// What the member's turn would come to, if it is plain that it would do nothing.
    fn would_not_act(&mut self, member: NodeId, pass: Pass) -> Option<Turn> {
        let may_evict = self.may_evict(member);
        loop {
            let (entry, budget) = match self.next_request(member, pass, may_evict) {
                Ok(next) => next,
                Err(turn) => return Some(turn),
            };
            if self.fits(entry, &budget) || may_evict || self.may_book(member, entry, &budget) {
                return None;
            }
            self.placer.queues[member].pass_over(entry);
        }
    }

    /// Whether the request's next batch could start now.
    fn fits(&mut self, entry: Entry, budget: &Budget) -> bool {
        if budget.forbids() {
            return false;
        }
        if let Some(planned) = self.plan_in_gaps(entry, budget, &mut SearchCache::default()) {
            return planned.is_ok();
        }
        !self.placer.classes.is_blocked(entry.class) && self.has_room(entry.class) && {
            let request = Some(&self.placer.requests[entry.request]);
            let job = self.state().job(entry.class, request, budget, &self.placer.unrestricted);
            is_decided_by_counting(&job) || fits(&self.trial(), &job).is_ok()
        }
    }

    pub fn fits_now(&mut self, id: RequestId) -> bool {
        let request = &self.placer.requests[id];
        request.entry().is_some_and(|entry| {
            let budget = self.state().budget_of(
                &self.placer.requests[id],
                self.placer.classes.key(entry.class),
                &self.corrections,
            );
            self.fits(entry, &budget)
        })
    }

    /// Plans a batch on the restricted agents as well as the others. It is `None` if none of them suits it.
    ///
    /// A task with a duration takes booked room first, which leaves the rest to longer ones. A
    /// preemptible task takes held room last, since it may be evicted there.
    #[inline]
    fn plan_in_gaps(
        &mut self,
        entry: Entry,
        budget: &Budget,
        cache: &mut SearchCache,
    ) -> Option<Result<Plan, Rejection>> {
        let (state, Caches { gaps, outlines, .. }) =
            (self.placer.state(self.world), self.caches.get_mut());
        let (classes, bookings, now) =
            (&state.placer.classes, &state.placer.bookings, state.cluster.now());
        if !gaps.may_suit(entry.kind(), now, classes, outlines) {
            return None;
        }
        gaps.catch_up(&self.restricted, outlines, state);
        let (key, request) = (classes.key(entry.class), &state.placer.requests[entry.request]);
        let mut agents = gaps.agents_for(key, entry.duration, now, outlines);
        let planned = (!agents.is_empty()).then(|| {
            agents.insert_all(&state.placer.unrestricted);
            let first = match key.preemptible && !bookings.held.is_empty() {
                true => Some(&self.unheld),
                false => (entry.duration != RunTime::UNKNOWN).then_some(&bookings.calendar.agents),
            };
            let job = Job { first, ..state.job(entry.class, Some(request), budget, &agents) };
            plan(&mut Trial::indexed(state, &self.caches).for_request(request), &job, cache)
        });
        // Others of its class may fit where this one's own claims make a difference.
        let is_like_others = state.placer.claims.tasks_of(request.id) == 0
            && key.demands.len() == 1
            && !budget.depends_on_agent;
        if planned.as_ref().is_none_or(
            |planned| matches!(planned, Err(why) if *why != Rejection::Quota && is_like_others),
        ) {
            let Caches { gaps, outlines, .. } = self.caches.get_mut();
            gaps.note_failure(entry.kind(), now, classes, outlines);
        }
        planned
    }

    #[inline]
    fn take_turn(&mut self, member: NodeId, pass: Pass) -> Turn {
        let may_evict = self.may_evict(member);
        loop {
            let (entry, budget) = match self.next_request(member, pass, may_evict) {
                Ok(next) => next,
                Err(turn) => return turn,
            };
            if !self.has_capacity_for(self.placer.classes.key(entry.class).tasks()) {
                self.placer.queues[member].pass_over(entry);
                continue;
            }
            let bookings = self.placer.bookings.version;
            if let Some(turn) = self.try_to_place(member, entry, &budget) {
                return if bookings == self.placer.bookings.version {
                    turn
                } else {
                    Turn::ChangedBookings
                };
            }
            if may_evict && self.try_to_claim(entry, &budget) {
                self.world.fairness.tree.refresh(View::Placement);
                return if bookings == self.placer.bookings.version {
                    Turn::Took(None)
                } else {
                    Turn::ChangedBookings
                };
            }
            let may_book = self.may_book(member, entry, &budget);
            self.placer.queues[member].pass_over(entry);
            if may_book && self.book(member, entry) {
                return Turn::ChangedBookings;
            }
        }
    }

    /// Places the request's next batch if it fits.
    #[inline]
    fn try_to_place(&mut self, member: NodeId, entry: Entry, budget: &Budget) -> Option<Turn> {
        // Parts that fit no empty cluster together would be searched for in every round.
        let has_parts = self.placer.classes.key(entry.class).demands.len() > 1;
        if budget.forbids() || (has_parts && !self.could_ever_fit(entry.request)) {
            return None;
        }
        let mut cache = self.placer.queues[member].cursor.take_cache(self.placer.bookings.version);
        let planned = match self.plan_in_gaps(entry, budget, &mut cache) {
            Some(planned) => planned,
            None if self.placer.classes.is_blocked(entry.class) => return None,
            None => {
                let (request, only_on) =
                    (Some(&self.placer.requests[entry.request]), self.only_on(entry.class));
                let mut job =
                    self.state().job(entry.class, request, budget, &self.placer.unrestricted);
                job.only_on = only_on.as_ref();
                plan(&mut self.trial(), &job, &mut cache)
            }
        };
        match planned {
            Ok(plan) => {
                self.placer.queues[member].cursor.keep_cache(cache);
                let only = (plan.len() == 1).then(|| plan[0].position);
                self.reserve_placements();
                self.placer.commit(entry.request, plan, self.world, &mut self.outcome.placements);
                Some(Turn::Took(only))
            }
            Err(rejection) => {
                // The next request of this class may fit, if this one's own claims were in its way.
                let is_certain = !budget.depends_on_agent
                    && rejection != Rejection::Quota
                    && self.placer.classes.key(entry.class).demands.len() == 1
                    && self.placer.claims.tasks_of(entry.request) == 0;
                if is_certain {
                    self.placer.classes.block(entry.class);
                } else if self.has_room(entry.class) || !self.caches.get_mut().gaps.is_empty() {
                    self.placer.queues[member].promote_follower(entry);
                }
                None
            }
        }
    }

    /// Doubling would copy a large round's lists once over, into pages that must be zeroed first.
    #[inline]
    fn reserve_placements(&mut self) {
        let (placements, placer) = (&mut self.outcome.placements, &mut *self.placer);
        let placed = placements.len();
        // The count visits every member, so the round must have paid for that.
        if placed == placements.capacity() && placed >= LARGE_ROUND.max(placer.queues.len() / 8) {
            let wanted: i128 = placer.queues.iter().map(|queue| queue.wanted).sum();
            let most = (8 * placed).max(FIRST_RESERVE).min(Limits::PLACEMENTS - placed);
            let more = wanted.min(most as i128) as usize;
            placements.reserve(more);
            // A little to spare keeps the next small round from having to move the whole table.
            placer.tasks.table.reserve(more + more / 4);
        }
    }

    /// A turn follows a chain of pointers from its member. This fetches one link for each of the
    /// next few members, so that a link has arrived before it is followed.
    #[inline]
    fn prefetch_after(&self, member: NodeId) {
        let (tree, placer) = (&self.world.fairness.tree, &*self.placer);
        let [first, second, third, ..] = tree.waiting_beside(member) else { return };
        tree.prefetch(third.node());
        prefetch::all(&placer.queues[third.node()]);
        if let Some(entry) = placer.queues[second.node()].cursor.current {
            placer.requests.table.prefetch(entry.request);
        }
        let next = placer.queues[first.node()].cursor.current;
        if let Some(request) = next.and_then(|entry| placer.requests.table.get(entry.request)) {
            prefetch::counts(&*request.name);
            prefetch::end(&request.tasks.in_order);
        }
    }
}
