//! A placement round: one batch at a time, for the first member in order that can take one.
//!
//! A round first serves the requests that room was kept for. It then makes one pass for requests
//! that are owed what they ask for, and one for all. At its turn a request is placed if it fits;
//! otherwise it claims room by naming victims; otherwise it may book room.
//!
//! For H-DRF, a member counts as able to place until it is *set aside*, which happens when its turn
//! comes and none of its requests can do any of those. So that a request which cannot fit does not
//! shrink the share of the roles above it, each pass starts by setting members aside from the front
//! of each nested role until one can act. It starts again when the [one hold](Placer::uses_time) is
//! taken.

mod refusals;
mod room;
mod turn;

use std::cell::RefCell;

use rustc_hash::FxHashSet;

use self::refusals::Refusals;
use self::turn::Turn;
use super::booking::HoldCandidates;
use super::budget::Corrections;
use super::classes::ClassId;
use super::preempt::VictimCache;
use super::priorities::Priorities;
use super::queue::QueueKind;
use super::saturation::Saturation;
use super::trial::{Caches, Trial};
use super::{Placer, State, World};
use crate::cluster::{Bits, ChangeMark};
use crate::fairness::{Pass, Seed, View};
use crate::id::{NodeId, RequestId};
use crate::{Limits, PlacementRound};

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
    refusals: Refusals,
    set_aside: Vec<NodeId>,
    /// The classes that may still have room.
    hopeful: Vec<ClassId>,
    /// The same for the gaps. It is made when it is first needed.
    hopeful_in_gaps: Option<Vec<ClassId>>,
    /// The classes that have been seen to have room since the cluster last changed.
    with_room: (ChangeMark, Bits),
}

/// What the clock alone has brought about since the last round.
pub(crate) struct RoundStart {
    pub outcome: PlacementRound,
    newcomers: Vec<RequestId>,
    /// The version of the bookings before any hold lapsed.
    bookings: u64,
}

impl Placer {
    /// Begins round `number`, with all that takes no decision.
    pub fn begin_round(&mut self, number: u64, world: &mut World<'_>) -> RoundStart {
        let now = world.cluster.now();
        let overdue = self.take_overdue(now, world.fairness);
        let outcome = PlacementRound { number, overdue, ..PlacementRound::default() };
        let (newcomers, bookings) = (self.take_newcomers(now), self.bookings.version);
        self.lapse_holds(world);
        RoundStart { outcome, newcomers, bookings }
    }

    /// Runs the rest of a round. `revision` must move on whenever anything but the clock has changed.
    pub fn place(
        &mut self,
        start: RoundStart,
        revision: u64,
        world: &mut World<'_>,
    ) -> PlacementRound {
        let (RoundStart { outcome, newcomers, bookings }, now) = (start, world.cluster.now());
        self.yield_hold(world);
        let is_timeless = !self.uses_time() || self.bookings.is_empty();
        let is_idle =
            self.idle_at.is_some_and(|idle| idle.0 == revision && (idle.1 == now || is_timeless));
        let may_book =
            self.bookings.is_open(now, &self.config) || bookings != self.bookings.version;
        if self.classes.is_empty() || (is_idle && !may_book) {
            return outcome;
        }
        let claims = self.claims.version;
        let mut round = Round::new(self, world, outcome);
        round.run(newcomers);
        let outcome = round.end();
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

impl<'a, 'w> Round<'a, 'w> {
    pub fn new(placer: &'a mut Placer, world: &'a mut World<'w>, outcome: PlacementRound) -> Self {
        placer.keep_domains(world);
        placer.follow_reservations(world);
        Self {
            corrections: placer.state(world).corrections(),
            caches: RefCell::new(std::mem::take(&mut placer.caches)),
            placer,
            world,
            outcome,
            unheld: Bits::default(),
            restricted: Bits::default(),
            hold_candidates: HoldCandidates::default(),
            unbookable: FxHashSet::default(),
            victims: VictimCache::default(),
            saturation: Saturation::default(),
            counts_saturated_names: false,
            priorities: Priorities::default(),
            refusals: Refusals::default(),
            set_aside: Vec::new(),

            hopeful: Vec::new(),
            hopeful_in_gaps: None,
            with_room: Default::default(),
        }
    }

    pub fn end(self) -> PlacementRound {
        let Self { placer, world, mut outcome, caches, .. } = self;
        placer.caches = caches.into_inner();
        world.cluster.end_placing();
        for eviction in &outcome.evictions {
            placer.follow_gang_end(placer.tasks[eviction.task.task].request, world);
        }
        placer.mature(world.cluster.now(), world.fairness);
        outcome.placements.shrink_to(4 * outcome.placements.len());
        outcome
    }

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
        // A role whose victims have yet to stop is owed what they hold of its guarantee.
        let quotas = &self.world.fairness.quotas;
        if quotas.is_anything_owed() || (quotas.are_set() && !self.placer.claims.is_settled()) {
            let has_borrower_waited = self.renew_bookings(newcomers, Pass::Guarantees);
            self.run_pass(Pass::Guarantees);
            if has_borrower_waited {
                // An owed request takes booked room by a claim, which may need no victim.
                self.redeem_claims();
                self.renew_bookings(Vec::new(), Pass::Everyone);
            }
        } else {
            self.renew_bookings(newcomers, Pass::Everyone);
        }
        self.run_pass(Pass::Everyone);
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
        self.placer.hierarchy.update(&self.world.fairness.tree, member);
        self.prefetch_upcoming();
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

    pub fn has_capacity_for(&self, tasks: u64) -> bool {
        let in_round = Limits::PLACEMENTS - self.outcome.placements.len();
        tasks <= in_round.min(Limits::TASKS - self.placer.tasks.table.len()) as u64
    }
}
