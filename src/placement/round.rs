//! A placement round: one batch at a time, for the first member in order that can take one.
//!
//! A round first serves the requests that room was kept for. It then makes one pass for requests
//! that are owed what they ask for, and one for all. At its turn a request is placed if it fits;
//! otherwise it claims room by naming victims; otherwise it may hold agents.
//!
//! For H-DRF, a member counts as able to place until it is *set aside*, which happens when its turn
//! comes and none of its requests can do any of those. So that a request which cannot fit does not
//! shrink the share of the roles above it, each pass starts, and starts again when agents are held,
//! by setting members aside from the front of each nested role until one can act.

use std::cell::RefCell;

use super::budget::{Budget, Corrections};
use super::classes::ClassId;
use super::plan::{Job, Rejection, count_room, fits, is_decided_by_counting, plan};
use super::preempt::VictimCache;
use super::priorities::Priorities;
use super::queue::Entry;
use super::saturation::Saturation;
use super::trial::{Caches, Trial};
use super::{Placer, State, World};
use crate::cluster::{Bits, Position};
use crate::fairness::{Pass, Seed, View};
use crate::id::NodeId;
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
    /// The usable agents that are not held.
    pub agents: Bits,
    pub corrections: Corrections,
    pub victims: VictimCache,
    pub caches: RefCell<Caches>,
    saturation: Saturation,
    priorities: Priorities,
    set_aside: Vec<NodeId>,
    /// The classes that may still have room, and how many tasks had been placed when the last of
    /// them was seen to have some.
    hopeful: Vec<ClassId>,
    hopeful_at: Option<usize>,
}

/// What a member's turn comes to.
#[derive(Clone, Copy)]
enum Turn {
    /// It has taken room, by a placement or a claim. If that is on one agent, this is the agent.
    Took(Option<Position>),
    /// It has taken agents to hold, or has let go of them.
    ChangedHolds,
    /// Its next request must wait for those of a higher priority in its role.
    Deferred,
    Nothing,
}

impl Placer {
    /// Runs round `number`. `revision` must move on whenever anything but the clock has changed.
    pub fn place(&mut self, number: u64, revision: u64, world: &mut World<'_>) -> PlacementRound {
        let outcome = PlacementRound { number, ..PlacementRound::default() };
        self.yield_hold(world);
        let may_hold = self.holds.is_open(world.cluster.now(), &self.config);
        if self.classes.is_empty() || (self.idle_at == Some(revision) && !may_hold) {
            return outcome;
        }
        self.keep_domains(world);
        self.follow_reservations(world);
        let corrections = self.state(world).corrections();
        let (agents, victims, saturation, priorities, set_aside, hopeful) = Default::default();
        let caches = RefCell::new(std::mem::take(&mut self.caches));
        let mut round = Round {
            placer: self,
            caches,
            world,
            outcome,
            agents,
            corrections,
            victims,
            saturation,
            priorities,
            set_aside,
            hopeful,
            hopeful_at: None,
        };
        let claims = round.placer.claims.version;
        round.run();
        let Round { mut outcome, caches, .. } = round;
        self.caches = caches.into_inner();
        world.cluster.end_placing();
        for eviction in &outcome.evictions {
            self.follow_gang_end(self.tasks[eviction.task.task].request, world);
        }
        self.mature(world.cluster.now(), world.fairness);
        outcome.placements.shrink_to(4 * outcome.placements.len());
        let is_idle = outcome.placements.is_empty() && claims == self.claims.version;
        self.idle_at = is_idle.then_some(revision);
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

    fn run(&mut self) {
        self.catch_up();
        self.redeem_claims();
        self.serve_holder();
        if self.world.fairness.quotas.is_anything_owed() {
            self.run_pass(Pass::Guarantees);
        }
        self.run_pass(Pass::Everyone);
    }

    /// Brings the index up to date, and lets the classes try again where room has been gained.
    pub fn catch_up(&mut self) {
        let (placer, cluster) = (&mut *self.placer, &mut *self.world.cluster);
        let mut gained = cluster.refresh_index(&placer.classes.asked(cluster));
        gained.append(&mut placer.holds.released);
        self.agents.clone_from(&cluster.masks.usable);
        self.agents.remove_all(&placer.holds.agents);
        gained.retain(|&position| self.agents.get(position));
        placer.classes.note_gains(&gained, cluster);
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
                Turn::ChangedHolds => self.start_pass(pass),
                Turn::Took(only) => {
                    let state = self.placer.state(self.world);
                    let is_changed = self.saturation.update(state, &self.agents, only);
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
        (self.hopeful, self.hopeful_at) = (self.placer.classes.unblocked(), None);
        if !self.may_anyone_act() {
            return false;
        }
        self.saturation = Saturation::new(self.state(), &self.agents);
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

    fn restart_hierarchy(&mut self) {
        let fairness = &mut *self.world.fairness;
        fairness.tree.refresh(View::Placement);
        let saturated = self.saturation.names().filter_map(|name| fairness.dimensions.get(name));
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
        if self.may_anyone_hold() || self.state().may_anyone_evict() {
            return true;
        }
        let placed = Some(self.outcome.placements.len());
        while let Some(&class) = self.hopeful.last() {
            let is_known = self.hopeful_at == placed;
            if !self.placer.classes.is_blocked(class) && (is_known || self.has_room(class)) {
                self.hopeful_at = placed;
                return true;
            }
            (_, self.hopeful_at) = (self.hopeful.pop(), None);
        }
        false
    }

    /// Whether the class has room, quota aside. A failure is remembered.
    pub fn has_room(&mut self, class: ClassId) -> bool {
        let (state, budget, only_on) = (self.state(), Budget::default(), self.only_on(class));
        let job =
            Job { only_on: only_on.as_ref(), ..state.job(class, None, &budget, &self.agents) };
        // A class has no strategy, and the tasks of several parts may fit under one but not another.
        let has_room = count_room(&self.trial(), &job).is_ok();
        drop(job);
        if !has_room {
            self.placer.classes.block(class);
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
        let wants_blocked_too = may_evict || self.may_anyone_hold();
        let has_quota = self.world.fairness.quotas.are_set();
        loop {
            let Placer { queues, classes, passes, .. } = &mut *self.placer;
            let is_worth_a_turn = |class| wants_blocked_too || !classes.is_blocked(class);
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
                let budget = state.budget(member, key, &self.corrections);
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
            let is_blocked = self.placer.classes.is_blocked(entry.class);
            if !is_blocked && !budget.forbids() && self.has_room(entry.class) {
                let (state, request) = (self.state(), &self.placer.requests[entry.request]);
                let job = state.job(entry.class, Some(request), &budget, &self.agents);
                if is_decided_by_counting(&job) || fits(&self.trial(), &job).is_ok() {
                    return None;
                }
            }
            if may_evict || self.may_hold(member, entry, &budget) {
                return None;
            }
            self.placer.queues[member].pass_over(entry);
        }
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
            if let Some(only) = self.try_to_place(member, entry, &budget) {
                return Turn::Took(only);
            }
            if may_evict && self.try_to_claim(entry, &budget) {
                self.world.fairness.tree.refresh(View::Placement);
                let was_holder = self.placer.holds.holder == Some(entry.request);
                self.placer.holds.end(entry.request);
                return if was_holder { Turn::ChangedHolds } else { Turn::Took(None) };
            }
            let may_hold = self.may_hold(member, entry, &budget);
            self.placer.queues[member].pass_over(entry);
            if may_hold {
                self.placer.hold(entry.request, self.world);
                return Turn::ChangedHolds;
            }
        }
    }

    /// Places the request's next batch if it fits. If that is one task, this gives its agent.
    #[inline]
    fn try_to_place(
        &mut self,
        member: NodeId,
        entry: Entry,
        budget: &Budget,
    ) -> Option<Option<Position>> {
        if self.placer.classes.is_blocked(entry.class) || budget.forbids() {
            return None;
        }
        let mut cache = self.placer.queues[member].cursor.take_cache(self.placer.holds.version);
        let planned = {
            let (state, only_on) = (self.state(), self.only_on(entry.class));
            let request = Some(&self.placer.requests[entry.request]);
            let mut job = state.job(entry.class, request, budget, &self.agents);
            job.only_on = only_on.as_ref();
            plan(&mut self.trial(), &job, &mut cache)
        };
        match planned {
            Ok(plan) => {
                self.placer.queues[member].cursor.keep_cache(cache);
                let only = (plan.len() == 1).then(|| plan[0].position);
                self.reserve_placements();
                self.placer.commit(entry.request, plan, self.world, &mut self.outcome.placements);
                Some(only)
            }
            Err(rejection) => {
                // The next request of this class may fit, if this one's own claims were in its way.
                let is_certain = rejection != Rejection::Quota
                    && self.placer.classes.key(entry.class).demands.len() == 1
                    && self.placer.claims.tasks_of(entry.request) == 0;
                if is_certain {
                    self.placer.classes.block(entry.class);
                } else if self.has_room(entry.class) {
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
            placer.tasks.table.reserve(more);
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
