//! The only writer of placement's state.
//!
//! A round changes the state only by [`Writer::apply`], one [`Step`] at a time. A live round chooses
//! its steps, and a replay reads them from a journal, so both come to the same state. Both work out
//! what follows from the clock alone, as they begin and end a round. The calls between rounds are in `calls`.

mod calls;
mod policy;
mod record;

use std::collections::VecDeque;
use std::sync::Arc;

use super::bookings::{Booking, BookingId, Bookings, Kept, Scene};
use super::model::{Model, Plan, Stop, WayName, World};
use crate::api::{Beneficiary, Decision, Rank, Start};
use crate::cluster::{Bits, Cluster};
use crate::fairness::Fairness;
use crate::id::{NodeId, RequestId, TaskId};
use crate::time::Time;
use crate::{Config, Eviction, EvictionCause, Limits, PastEviction, PlacementRound};

/// All of placement that a snapshot stores.
#[derive(Clone)]
pub struct State {
    model: Model,
    bookings: Bookings,
    is_cut_short: bool,
    /// The latest victims, oldest first.
    evictions: VecDeque<PastEviction>,
}

impl State {
    pub fn new(config: &Config) -> Self {
        let (bookings, evictions) = Default::default();
        Self { model: Model::new(config), bookings, is_cut_short: false, evictions }
    }

    #[inline]
    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn evictions(&self) -> &VecDeque<PastEviction> {
        &self.evictions
    }

    /// Whether the last round may have left work to the next.
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    #[inline]
    pub fn scene<'a>(&'a self, cluster: &'a Cluster, fairness: &'a Fairness) -> Scene<'a> {
        Scene { model: &self.model, bookings: &self.bookings, cluster, fairness }
    }

    #[inline]
    pub fn writer<'a>(
        &'a mut self,
        cluster: &'a mut Cluster,
        fairness: &'a mut Fairness,
    ) -> Writer<'a> {
        Writer { state: self, world: World { cluster, fairness } }
    }
}

/// One thing that a round decides. It is stored as a [`Decision`], which has names for ids.
pub enum Step {
    /// The next batch of a request starts. A guest may be evicted by the bookings on its agents.
    Start {
        request: RequestId,
        plan: Plan,
        is_guest: bool,
    },
    /// Tasks are told to stop for a request.
    Evict {
        request: RequestId,
        victims: Vec<(TaskId, EvictionCause)>,
    },
    /// A booking is made, or keeps something else from now on.
    Keep {
        booking: BookingId,
        request: RequestId,
        rank: Rank,
        kept: Kept,
        way: WayName,
    },
    Reorder {
        booking: BookingId,
        rank: Rank,
    },
    Release(BookingId),
    /// A repair cannot be made, and its gang is listed as broken.
    ListBroken(RequestId),
    CutShort,
}

impl Step {
    /// The members whose tasks or bookings the step is about to change.
    pub fn members(&self, scene: Scene<'_>) -> impl Iterator<Item = NodeId> {
        let (one, victims) = match self {
            Self::Start { request, .. } | Self::Keep { request, .. } => {
                (Some(scene.request(*request).progress().member), &[][..])
            }
            Self::Release(booking) | Self::Reorder { booking, .. } => {
                (scene.bookings.get(*booking).map(|booking| booking.member), &[][..])
            }
            Self::Evict { victims, .. } => (None, &victims[..]),
            Self::ListBroken(_) | Self::CutShort => (None, &[][..]),
        };
        victims.iter().map(move |victim| scene.task(victim.0).member).chain(one)
    }
}

/// What a round has come to so far.
pub struct Outcome {
    pub round: PlacementRound,
    /// Its steps, if it is being recorded.
    pub decisions: Option<Vec<Decision>>,
}

pub struct Writer<'a> {
    state: &'a mut State,
    world: World<'a>,
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn scene(&self) -> Scene<'_> {
        self.state.scene(self.world.cluster, self.world.fairness)
    }

    /// The model to read, and the layers below for a round to keep its order and indexes in.
    #[inline]
    pub fn parts(&mut self) -> (&Model, &Bookings, &mut World<'a>) {
        (&self.state.model, &self.state.bookings, &mut self.world)
    }

    /// Begins round `number`, with all that follows from the clock alone.
    pub fn begin_round(&mut self, number: u64) -> PlacementRound {
        let (now, limit) = (self.world.cluster.now(), self.state.model.config().hold_limit);
        let mut round = PlacementRound { number, ..PlacementRound::default() };
        self.state.is_cut_short = false;
        if let Some(limit) = limit {
            let has_lapsed = |booking: &&Booking| matches!(booking.kept.start, Start::Unknown { since } if since.after(limit) <= now);
            for id in Vec::from_iter(self.state.bookings.iter().filter(has_lapsed).map(|b| b.id)) {
                if self.state.bookings.get(id).is_none() {
                    continue;
                }
                let request = self.state.bookings.remove(id, &mut self.world).request;
                self.state.model.cool_down(request, now.after(limit), &mut self.world);
                self.follow_request(request);
                self.list_broken(request, &mut round);
            }
        }
        round.overdue = self.state.model.take_overdue(&mut self.world);
        round
    }

    /// Lists the gang that a waiting request repairs, if it repairs one and that was not listed before.
    fn list_broken(&mut self, request: RequestId, round: &mut PlacementRound) {
        let model = &mut self.state.model;
        if let Some(repair) = model.requests()[request].progress().repair.filter(|r| !r.is_listed) {
            let tasks = model.tasks().gang(repair.gang).tasks().collect();
            round
                .broken_gangs
                .push(model.report(self.world.fairness).broken_gang(repair.gang, tasks));
            model.list_as_broken(request);
        }
    }

    /// Brings the classes and the tree of domains up to date, before any step.
    pub fn prepare(&mut self) {
        self.state.model.keep_domains(self.world.cluster);
        for request in self.state.model.follow_agents(&mut self.world) {
            self.follow_request(request);
        }
    }

    /// Follows the last step of a round.
    pub fn end_round(&mut self) {
        self.world.cluster.end_placing();
        self.state.model.mature(self.world.cluster.now());
    }

    /// Whether the round may start so many more tasks.
    #[inline]
    pub fn has_capacity_for(&self, tasks: u64, outcome: &Outcome) -> bool {
        let in_round = Limits::PLACEMENTS - outcome.round.placements.len();
        tasks <= in_round.min(Limits::TASKS - self.state.model.tasks().table().len()) as u64
    }

    /// Makes room in the tables for so many more tasks.
    pub fn reserve(&mut self, tasks: usize, outcome: &mut Outcome) {
        outcome.round.placements.reserve(tasks);
        // A little to spare keeps the next small round from having to move the whole table.
        self.state.model.reserve_tasks(tasks + tasks / 4);
    }

    /// Takes a step that is possible. The cluster's index must be up to date.
    #[inline(always)]
    pub fn apply(&mut self, step: Step, outcome: &mut Outcome) {
        if let Some(decisions) = &mut outcome.decisions {
            decisions.push(record::decision(self.scene(), &step));
        }
        match step {
            Step::Start { request, mut plan, is_guest } => {
                self.start(request, &mut plan, is_guest, &mut outcome.round)
            }
            Step::Evict { request, victims } => self.evict(request, victims, &mut outcome.round),
            Step::Keep { booking, request, rank, kept, way } => {
                self.keep(booking, request, rank, kept, &way)
            }
            Step::Reorder { booking, rank } => {
                let booking = self.state.bookings.remove(booking, &mut self.world);
                self.state.bookings.insert(booking.with_rank(rank), &mut self.world);
            }
            Step::Release(booking) => drop(self.state.bookings.remove(booking, &mut self.world)),
            Step::ListBroken(request) => self.list_broken(request, &mut outcome.round),
            Step::CutShort => self.state.is_cut_short = true,
        }
    }

    #[inline]
    fn start(
        &mut self,
        request: RequestId,
        plan: &mut Plan,
        is_guest: bool,
        round: &mut PlacementRound,
    ) {
        let (State { model, bookings, .. }, first) = (&mut *self.state, round.placements.len());
        model.start_batch(request, plan, &mut self.world, &mut round.placements);
        if is_guest {
            for (placement, task) in round.placements[first..].iter().zip(&*plan) {
                bookings.add_guest(placement.task, task.position, model);
            }
        }
        if !bookings.is_empty() {
            self.follow_request(request);
        }
    }

    fn evict(
        &mut self,
        request: RequestId,
        victims: Vec<(TaskId, EvictionCause)>,
        round: &mut PlacementRound,
    ) {
        let request = &self.state.model.requests()[request];
        let (for_framework, for_request) = (request.framework, request.name.clone());
        let framework = self.world.fairness.frameworks[for_framework].name.clone();
        let beneficiary = Arc::new(Beneficiary {
            framework: framework.to_string(),
            request: for_request.to_string(),
        });
        for (id, cause) in victims {
            let (task, for_request) =
                (self.state.model.report(self.world.fairness).placement(id), for_request.clone());
            let (framework, request) = (framework.clone(), for_request.clone());
            self.remember(PastEviction {
                at: self.world.cluster.now().elapsed(),
                framework: self.world.fairness.frameworks[task.framework].name.clone(),
                role: task.role.clone(),
                task: task.name().into(),
                agent: self.world.cluster[task.agent].name.clone(),
                cause,
                beneficiary: beneficiary.clone(),
            });
            round.evictions.push(Eviction { task, cause, for_framework, for_request });
            let stop = Stop::Evicted { cause, framework, request };
            self.state.model.evict(id, stop, round.number, &mut self.world);
            self.follow_request(self.state.model.tasks()[id].request);
        }
    }

    pub fn remember(&mut self, eviction: PastEviction) {
        if self.state.evictions.len() == Limits::EVICTIONS {
            self.state.evictions.pop_front();
        }
        self.state.evictions.push_back(eviction);
    }

    fn keep(&mut self, id: BookingId, request: RequestId, rank: Rank, kept: Kept, way: &WayName) {
        let mut booking = Booking::new(id, request, rank, kept, way, self.scene());
        let State { model, bookings, .. } = &mut *self.state;
        if bookings.get(id).is_some() {
            booking.guests = bookings.remove(id, &mut self.world).guests;
        }
        if !booking.guests.is_empty() {
            let agents: Bits = booking.kept.tasks.iter().map(|task| task.position).collect();
            let host = |guest| Some(self.world.cluster[model.tasks().get(guest)?.agent].position);
            booking
                .guests
                .retain(|&guest| host(guest).is_some_and(|position| agents.get(position)));
        }
        bookings.insert(booking, &mut self.world);
    }

    /// Follows any change of a request. Its bookings keep their places, as far as it still wants their
    /// batches in the same role. They keep their tasks too, unless it asks for other ones.
    fn follow_request(&mut self, id: RequestId) {
        let State { model, bookings, .. } = &mut *self.state;
        let Some(oldest) = bookings.of(id).next() else { return };
        let request = model.requests().queued(id);
        let waiting =
            request.map(|request| request.progress()).filter(|w| w.member == oldest.member);
        let key = request.map(|request| model.classes().key(request.class()));
        // A gang that starts over has no claim to the place that its repair had.
        let key = key.filter(|key| key.is_repair == oldest.key.is_repair);
        let batches = waiting.zip(key).map_or(0, |(waiting, key)| waiting.bookable_batches(key));
        let is_changed =
            key != Some(&oldest.class) || waiting.is_none_or(|w| w.grade() != oldest.grade);
        let keeps_tasks = key.is_some_and(|key| key.has_tasks_of(&oldest.key));
        while bookings.count_of(id) as u64 > batches {
            let newest = bookings.waiting_for_room(id).or_else(|| bookings.of(id).next_back());
            bookings.remove(newest.expect("the request has bookings").id, &mut self.world);
        }
        if is_changed {
            for Booking { id: booking, rank, mut kept, key, .. } in
                Vec::from_iter(bookings.of(id).cloned())
            {
                kept.tasks.retain(|_| keeps_tasks);
                self.keep(booking, id, rank, kept, &key.models);
            }
        }
    }

    /// Follows a move of the clock. Returns whether some task has become evictable.
    pub fn follow_clock(&mut self, now: Time) -> bool {
        self.state.model.mature(now)
    }
}
