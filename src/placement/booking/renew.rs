//! Going down the line of bookings: each starts if it can, and otherwise follows what has changed.
//!
//! A timed booking keeps its agents unless it can be earlier or is no longer possible. Only the agents
//! that have changed can bring either about, so the others are not looked at.

use super::earliest::Search;
use super::hold::HoldCandidates;
use super::{Kept, Rank};
use crate::cluster::{Bits, Cluster, Position};
use crate::fairness::Pass;
use crate::id::RequestId;
use crate::placement::budget::{Budget, Spent};
use crate::placement::claims::PlannedTask;
use crate::placement::plan::{Assignment, Plan, SearchCache, plan};
use crate::placement::round::Round;
use crate::placement::trial::{Basis, Trial};
use crate::placement::{Placer, State, World};
use crate::time::Time;

fn plan_of(tasks: &[PlannedTask], cluster: &Cluster) -> Plan {
    let assignment = |task: &PlannedTask| Assignment {
        position: cluster[task.agent].position,
        part: task.part,
        allotment: task.allotment.clone(),
    };
    tasks.iter().map(assignment).collect()
}

impl Placer {
    /// The agents on which bookings keep room.
    pub fn booked_agents(&self) -> Bits {
        let mut agents = self.bookings.held.clone();
        agents.insert_all(&self.bookings.calendar.agents);
        agents
    }

    /// The agents on which room is kept for some request, so that nothing may be offered there.
    /// Without time, the hold's agents are chosen afresh first.
    pub fn kept_agents(&mut self, world: &mut World<'_>) -> Bits {
        if let Some((&rank, booking)) =
            self.bookings.line.first_key_value().filter(|_| !self.uses_time())
        {
            let id = booking.request;
            self.follow_reservations(world);
            self.keep_domains(world);
            let (state, request, budget) =
                (self.state(world), &self.requests[id], Budget::default());
            let class = request
                .progress()
                .class
                .filter(|_| state.is_worth_booking(request, &state.corrections()));
            let chosen = class.and_then(|class| {
                let job = state.job(class, Some(request), &budget, &state.cluster.masks.usable);
                state.choose_hold(
                    Trial::new(state, Basis::Now),
                    (&job, class),
                    &self.bookings.line[&rank],
                    &mut HoldCandidates::default(),
                )
            });
            self.bookings.at(rank).farthest = None;
            match chosen {
                Some((kept, _)) => self.keep_for(rank, kept, world),
                None => self.end_booking(id, world),
            }
        }
        let mut kept = self.booked_agents();
        kept.extend(self.claims.agents().map(|id| world.cluster[id].position));
        kept
    }
}

impl State<'_> {
    /// Whether the request's next batch could be evicted for another role's guarantee.
    fn would_borrow(self, id: RequestId) -> bool {
        let waiting = self.placer.requests[id].progress();
        waiting.class.map(|class| self.placer.classes.key(class)).is_some_and(|key| {
            let mut roles = self.fairness.tree.role(waiting.member).lineage();
            key.preemptible && !roles.any(|role| self.would_cover(role, key))
        })
    }

    /// The booked tasks of a request, if their time has come and their room is free.
    pub(in crate::placement) fn due_plan(self, id: RequestId, budget: &Budget) -> Option<Plan> {
        let Kept::Timed { start, tasks, .. } = &self.placer.bookings.of(id)?.kept else {
            return None;
        };
        let plan = (*start <= self.cluster.now() && !budget.forbids())
            .then(|| plan_of(tasks, self.cluster))?;
        let (mut trial, mut spent) = (Trial::new(self, Basis::Now), Spent::new());
        let window = self.window_of(&self.placer.requests[id]);
        let is_free = |Assignment { position, part, allotment }: &Assignment| {
            let is_free = self.cluster.masks.usable.get(*position)
                && !window.meets_maintenance(*position, self.cluster)
                && trial.room(*position).contains(allotment)
                && budget.allows(&spent, allotment);
            trial.place(*position, *part, allotment);
            budget.spend(&mut spent, allotment);
            is_free
        };
        plan.iter().all(is_free).then_some(plan)
    }
}

impl Round<'_, '_> {
    /// Before the pass for guarantees, a batch that would borrow its room does not start, since an
    /// owed request may take that room back at once. Returns whether one has had to wait for that.
    pub fn renew_bookings(&mut self, newcomers: Vec<RequestId>, next_pass: Pass) -> bool {
        let mut has_borrower_waited = false;
        if !self.placer.bookings.is_empty() {
            self.catch_up();
            has_borrower_waited = self.go_down_the_line(newcomers, next_pass);
            self.hold_candidates = HoldCandidates::default();
        }
        self.stop_lending();
        self.placer.bookings.changed = Some(Vec::new());
        self.placer.bookings.read = self.world.cluster.changes.mark();
        has_borrower_waited
    }

    /// Guests that are too young to evict could otherwise follow each other for ever.
    fn stop_lending(&mut self) {
        let (state, budget, mut unlent) = (self.state(), Budget::default(), Bits::default());
        for booking in
            self.placer.bookings.iter().filter(|booking| state.guests(booking).next().is_some())
        {
            let request = &self.placer.requests[booking.request];
            let agents: Bits =
                booking.held().iter().map(|held| state.cluster[held.0].position).collect();
            let job = request
                .progress()
                .class
                .map(|class| state.job(class, Some(request), &budget, &agents));
            if job.is_some_and(|job| state.has_only_guests_in_the_way(&job, booking)) {
                unlent.insert_all(&agents);
            }
        }
        let before = std::mem::replace(&mut self.placer.bookings.unlent, unlent);
        let now = &self.placer.bookings.unlent;
        before
            .difference(now)
            .chain(now.difference(&before))
            .for_each(|position| self.world.cluster.changes.push(position));
    }

    fn go_down_the_line(&mut self, newcomers: Vec<RequestId>, next_pass: Pass) -> bool {
        self.end_futile_bookings();
        if self.placer.uses_time() && !newcomers.is_empty() {
            self.admit_newcomers(newcomers);
            self.end_futile_bookings();
        }
        let (mut held, mut has_borrower_waited) = (Bits::default(), false);
        for (rank, id) in
            self.placer.bookings.line.iter().map(|(&rank, b)| (rank, b.request)).collect::<Vec<_>>()
        {
            let booking = &self.placer.bookings.line[&rank];
            // The search for a time may miss a way in which the parts of a gang fit now.
            let has_parts = self.placer.requests[id].progress().wanted.len() > 1;
            let must_wait = next_pass == Pass::Guarantees && self.state().would_borrow(id);
            if (booking.start().is_none() || (has_parts && !must_wait))
                && self.start_booked(id, &held)
            {
                continue;
            }
            self.placer.bookings.read_changes(self.world.cluster);
            let changed = self.placer.bookings.changed.take();
            let keeps_something = self.plan_booking(rank, &held, changed.as_deref());
            self.placer.bookings.changed = changed;
            if !keeps_something {
                self.placer.end_booking(id, self.world);
                continue;
            }
            let is_due = self.placer.bookings.line[&rank].start() == Some(self.world.cluster.now());
            if must_wait && self.placer.bookings.line[&rank].start().is_some() {
                has_borrower_waited |= is_due || has_parts;
            } else if is_due && self.start_booked(id, &held) {
                continue;
            } else if is_due && self.is_stopped_by_quota_alone(id) {
                self.placer.end_booking(id, self.world);
            } else if !self.evict_guests(id, &held) {
                held.extend(
                    self.placer.bookings.line[&rank]
                        .held()
                        .iter()
                        .map(|agent| self.world.cluster[agent.0].position),
                );
            }
        }
        has_borrower_waited
    }

    /// Whether a booking's room is free, and would only stand idle until others' guarantees leave more.
    fn is_stopped_by_quota_alone(&self, id: RequestId) -> bool {
        let (state, request) = (self.state(), &self.placer.requests[id]);
        let budget =
            |class| state.budget_of(request, self.placer.classes.key(class), &self.corrections);
        request.progress().class.is_some_and(|class| budget(class).forbids())
            && state.due_plan(id, &Budget::default()).is_some()
    }

    /// Starts a booked batch where it is booked, or where its strategy says if that delays no other
    /// booking. It keeps off the agents that are `held` ahead of it.
    fn start_booked(&mut self, id: RequestId, held: &Bits) -> bool {
        let (state, request) = (self.state(), &self.placer.requests[id]);
        let planned = request.progress().class.and_then(|class| {
            let (key, mut agents) =
                (self.placer.classes.key(class), state.cluster.masks.usable.clone());
            agents.remove_all(held);
            let budget = state.budget_of(request, key, &self.corrections);
            let job = state.job(class, Some(request), &budget, &agents);
            let by_strategy = || {
                plan(&mut self.trial().for_request(request), &job, &mut SearchCache::default()).ok()
            };
            // Going elsewhere frees the booked room. The next booking could then move up, and take room
            // that the one after it was promised. That needs two bookings behind this one.
            let behind =
                self.placer.bookings.rank_of(id).map_or(0, |rank| {
                    self.placer.bookings.line.range(rank..).skip(1).take(2).count()
                });
            let planned = match behind {
                0 | 1 => by_strategy().or_else(|| state.due_plan(id, &budget)),
                _ => state.due_plan(id, &budget).or_else(by_strategy),
            };
            planned.filter(|_| self.has_capacity_for(key.tasks()))
        });
        planned
            .map(|mut plan| {
                self.placer.commit(id, &mut plan, self.world, &mut self.outcome.placements)
            })
            .is_some()
    }

    /// Brings a booking up to date with the `changed` agents, or with all. Returns whether it keeps
    /// anything.
    pub(super) fn plan_booking(
        &mut self,
        rank: Rank,
        held: &Bits,
        changed: Option<&[Position]>,
    ) -> bool {
        let booking = self.placer.bookings.at(rank);
        if changed.is_none() {
            (booking.shortlist, booking.farthest) = (None, None);
        }
        let changed = changed.unwrap_or_default();
        (self.placer.bookings.has_seen_durations && self.plan_time(rank, held, changed))
            || self.plan_hold(rank, held, changed)
    }

    /// Returns whether the booking has a time.
    fn plan_time(&mut self, rank: Rank, held: &Bits, changed: &[Position]) -> bool {
        let mut shortlist = self.placer.bookings.at(rank).shortlist.take();
        let (state, booking) = (self.placer.state(self.world), &self.placer.bookings.line[&rank]);
        let (request, now, unbounded) =
            (&self.placer.requests[booking.request], state.cluster.now(), Budget::default());
        let (Some(class), duration) = (request.progress().class, request.progress().duration)
        else {
            return false;
        };
        let (mut agents, mut caches) = (state.cluster.masks.open.clone(), self.caches.borrow_mut());
        agents.remove_all(held);
        let job = state.job(class, Some(request), &unbounded, &agents);
        let mut search = Search::new(state, job, (rank, duration), &mut caches.outlines);

        let (old_start, mut gained) = (booking.start().unwrap_or(Time::NEVER), Vec::new());
        if let Some(shortlist) = &mut shortlist {
            let cutoff = shortlist.cutoff().max(old_start);
            for first in changed.iter().filter_map(|&position| search.first_event(position, cutoff))
            {
                shortlist.note(first);
                gained.extend((first.time < old_start).then_some(first.position));
            }
        }
        let (start, mut moved) = (old_start.max(now), None);
        let is_sound = match &booking.kept {
            Kept::Nothing => false,
            Kept::Hold { .. } => true,
            Kept::Timed { tasks, .. } => {
                let is_booked_on = |&position: &Position| {
                    state.placer.bookings.calendar.on(position).iter().any(|e| e.rank == rank)
                };
                let is_unchanged =
                    shortlist.is_some() && start == old_start && !changed.iter().any(is_booked_on);
                is_unchanged || {
                    let plan = plan_of(tasks, state.cluster);
                    let is_possible = search.is_possible(start, &plan);
                    moved = (is_possible && start != old_start).then_some((start, plan));
                    is_possible
                }
            }
        };
        let found = match is_sound {
            false => search.run(Time::NEVER, None, &mut shortlist),
            true if start == now || (shortlist.is_some() && gained.is_empty()) => None,
            true => search.run(start, shortlist.is_some().then_some(&gained[..]), &mut shortlist),
        };
        drop(search);
        drop(caches);
        let is_timed = found.is_some() || (is_sound && old_start != Time::NEVER);
        if let Some((start, plan)) = found.or(moved) {
            let tasks =
                plan.into_iter().map(|task| PlannedTask::of(task, self.world.cluster)).collect();
            self.placer.keep_for(
                rank,
                Kept::Timed { start, end: start + duration, tasks },
                self.world,
            );
            self.placer.bookings.at(rank).farthest = None;
        }
        self.placer.bookings.at(rank).shortlist = shortlist;
        is_timed
    }

    /// Returns whether the booking has agents to hold.
    fn plan_hold(&mut self, rank: Rank, held: &Bits, changed: &[Position]) -> bool {
        let (state, booking) = (self.placer.state(self.world), &self.placer.bookings.line[&rank]);
        let (request, unbounded) = (&self.placer.requests[booking.request], Budget::default());
        let (Some(class), mut agents) =
            (request.progress().class, state.cluster.masks.usable.clone())
        else {
            return false;
        };
        agents.remove_all(held);
        state.closing_too_soon(request).for_each(|position| agents.remove(position));
        let (mut job, mut trial) =
            (state.job(class, Some(request), &unbounded, &agents), Trial::new(state, Basis::Now));
        trial.caches = Some(&self.caches);
        if !state.may_prefer(&trial, &job, booking, changed) {
            return true;
        }
        let few = state.domains_to_compare(&job, booking, changed);
        job.only_on = few.as_ref();
        let Some((kept, farthest)) =
            state.choose_hold(trial, (&job, class), booking, &mut self.hold_candidates)
        else {
            return false;
        };
        let is_same = matches!(&kept, Kept::Hold { agents, .. } if agents == booking.held());
        drop(job);
        if !is_same {
            let before = self.world.cluster.changes.mark();
            self.placer.keep_for(rank, kept, self.world);
            self.hold_candidates.follow_booking(before, self.world.cluster.changes.mark());
        }
        self.placer.bookings.at(rank).farthest = farthest;
        true
    }
}
