//! The moments at which agents' capacities change, in order. An agent is looked at only once its turn may
//! have come.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Search;
use crate::cluster::{ChangeMark, Position, ones};
use crate::placement::bookings::Timetable;
use crate::time::Time;

/// A moment at which an agent's capacity may fall, or else may rise. Falls come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Event {
    pub time: Time,
    pub is_rise: bool,
    pub position: Position,
}

impl Event {
    fn rise(time: Time, position: Position) -> Self {
        Self { time, is_rise: true, position }
    }
}

/// Some agents of one word of a bitset. None has an event before the `first`, which lies in that word.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Unseen {
    first: Event,
    agents: u64,
}

pub(super) struct Agenda {
    /// The next event of each agent that has been looked at.
    events: BinaryHeap<Reverse<Event>>,
    unseen: BinaryHeap<Reverse<Unseen>>,
    /// Events from this time on are left out.
    limit: Time,
}

impl<'a> Search<'a> {
    /// One word of the agents that a task of the followed demands may use.
    #[inline]
    fn admitted_in(&self, word: usize) -> u64 {
        let masks = self.batch.job.masks[self.batch.followed.clone()].iter();
        self.batch.job.agents.word(word) & masks.fold(0, |any, mask| any | mask.word(word))
    }

    /// The timetable speaks only for the main demand.
    fn followed_timetable(&self) -> Option<&'a Timetable> {
        self.timetable.filter(|_| self.batch.followed.len() == 1)
    }

    /// No task that the `timetable` is for can start on the agent before this.
    #[inline]
    pub(super) fn bound_on(&self, position: Position, timetable: Option<&Timetable>) -> Time {
        let (from, duration) = (self.batch.from, self.batch.job.key.duration);
        let timetable = timetable.filter(|_| !self.viewer.passed.get(position));
        timetable.map_or(from, |timetable| timetable.bound_on(position, from, duration))
    }

    /// Each word of the agents in which some may have room before `limit`, with the earliest that any can.
    fn words_before(&self, limit: Time) -> impl Iterator<Item = (usize, Time)> {
        let (timetable, from, duration) =
            (self.followed_timetable(), self.batch.from, self.batch.job.key.duration);
        let bound = move |word| {
            let timetable = timetable.filter(|_| self.viewer.passed.word(word) == 0);
            (word, timetable.map_or(from, |timetable| timetable.bound_in(word, from, duration)))
        };
        (0..self.context.scene.cluster.pages.len().div_ceil(64))
            .map(bound)
            .filter(move |word| word.1 < limit)
    }

    /// The agents that have gained room since `mark`, and may have some for a task before `limit`. It is `None`
    /// if they are not known.
    pub fn gained_since(
        &self,
        mark: ChangeMark,
        limit: Time,
    ) -> Option<impl Iterator<Item = Position>> {
        let timetable = self.followed_timetable()?;
        let gained = self.words_before(limit).flat_map(move |(word, _)| {
            ones(word, self.admitted_in(word) & timetable.gained_in(word, mark))
        });
        Some(gained.filter(move |&position| self.bound_on(position, Some(timetable)) < limit))
    }

    /// The agenda of the domains that some agents lie in, or else that of all agents.
    pub(super) fn agenda_around(&mut self, agents: Option<&[Position]>, limit: Time) -> Agenda {
        let Some((agents, (groups, depth))) = agents.zip(self.domains.clone()) else {
            let mut unseen =
                Vec::with_capacity(self.context.scene.cluster.pages.len().div_ceil(64));
            self.words_before(limit).for_each(|(word, time)| {
                unseen
                    .push(Reverse(Unseen { first: Event::rise(time, 64 * word), agents: u64::MAX }))
            });
            return Agenda { events: BinaryHeap::new(), unseen: unseen.into(), limit };
        };
        let mut domains = Vec::from_iter(agents.iter().map(|&at| groups.ancestor(at, depth)));
        domains.sort_unstable();
        domains.dedup();
        self.agenda_of(
            domains.into_iter().flat_map(|domain| groups.get(domain).agents.iter()),
            limit,
        )
    }

    pub(super) fn agenda_of(
        &mut self,
        agents: impl Iterator<Item = Position>,
        limit: Time,
    ) -> Agenda {
        let events = agents.filter_map(|position| self.first_event(position, limit));
        Agenda { events: events.map(Reverse).collect(), unseen: BinaryHeap::new(), limit }
    }

    /// No task of the batch can start on the agent before this. It is as late as outlines can tell.
    fn first_event(&mut self, position: Position, limit: Time) -> Option<Event> {
        let is_admitted = self.admitted_in(position / 64) >> (position % 64) & 1 == 1;
        if !is_admitted || self.bound_on(position, self.followed_timetable()) >= limit {
            return None;
        }
        let (batch, outline) = (&self.batch, self.outlines.of(position, &self.viewer));
        let admitted = batch.followed.clone().filter(|&index| batch.job.masks[index].get(position));
        let firsts = admitted.filter_map(|index| {
            outline.earliest(&batch.asks[index], batch.from..limit, batch.job.key.duration)
        });
        firsts.min().map(|time| Event::rise(time, position))
    }

    /// The next event. It stays on the agenda until it is [passed](Self::pass).
    pub(super) fn next_on(&mut self, agenda: &mut Agenda) -> Option<Event> {
        let Agenda { events, unseen, limit } = agenda;
        while let Some(&Reverse(Unseen { first, mut agents })) = unseen.peek()
            && events.peek().is_none_or(|next| first < next.0)
        {
            unseen.pop();
            agents &= self.admitted_in(first.position / 64);
            let Some((position, next)) = self.nearest_among(first, agents, *limit) else {
                continue;
            };
            events.extend(self.first_event(position, *limit).map(Reverse));
            agents &= !(1 << (position % 64));
            unseen.extend(next.map(|first| Reverse(Unseen { first, agents })));
        }
        events.peek().map(|next| next.0)
    }

    /// Of some `agents` in the word of the `first` event that they could have: the one that may be ready soonest
    /// before `limit`, and the first event that the others could have.
    fn nearest_among(
        &self,
        first: Event,
        agents: u64,
        limit: Time,
    ) -> Option<(Position, Option<Event>)> {
        let (word, from, timetable) =
            (first.position / 64, self.batch.from, self.followed_timetable());
        let mut in_order = ones(word, agents);
        let lowest = in_order.next()?;
        // If the lowest may be ready as soon as any, the others need no look.
        let Some(timetable) = timetable.filter(|_| self.bound_on(lowest, timetable) > first.time)
        else {
            return Some((lowest, in_order.next().map(|next| Event::rise(first.time, next))));
        };
        let mut bounds = timetable.bounds_in(word, from, self.batch.job.key.duration);
        ones(0, self.viewer.passed.word(word)).for_each(|bit| bounds[bit] = from);
        ones(0, !agents).for_each(|bit| bounds[bit] = Time::NEVER);
        let mut take_nearest = || {
            let time = bounds.into_iter().fold(limit, Time::min);
            let bit = bounds.iter().position(|&bound| bound == time).filter(|_| time < limit)?;
            bounds[bit] = Time::NEVER;
            Some(Event::rise(time, 64 * word + bit))
        };
        Some((take_nearest()?.position, take_nearest()))
    }

    /// Replaces the next event on the agenda, the `last`, by the following one of its agent.
    pub(super) fn pass(&mut self, last: Event, agenda: &mut Agenda) {
        let (scene, position, now) = (self.context.scene, last.position, self.context.scene.now());
        let outline = self.outlines.of(position, &self.viewer);
        let booked = scene.bookings.on(position).filter(|(b, _)| self.precedence.is_bound_by(b));
        let maintenance = scene.cluster.maintenance_at(position);
        // From these times on, a task would run into a booking or into maintenance.
        let duration = self.batch.job.key.duration;
        let runs_into = |time: Time| duration.latest_start_for(time).map(|start| Time(start.0 + 1));
        let closes = maintenance.iter().map(|span| runs_into(span.start).unwrap_or(span.start));
        let falls =
            booked.filter_map(|(b, _)| runs_into(b.binds_from(now).time(now))).chain(closes);
        let rises = outline.changes().chain(maintenance.iter().map(|span| span.end));
        let events = falls.map(|time| (time, false)).chain(rises.map(|time| (time, true)));
        let later = events
            .map(|(time, is_rise)| Event { time, is_rise, position })
            .filter(|&event| event > last && event.time <= Time::END && event.time < agenda.limit);
        let following = later.min();
        agenda.events.pop();
        agenda.events.extend(following.map(Reverse));
    }
}
