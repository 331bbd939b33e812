//! The moments at which agents' capacities change, in order. An agent is looked at only once its turn may
//! have come.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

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

/// Some agents of one word of a bitset. None has an event before the [first](Self::first), which lies in that word.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Unseen {
    /// The time and the position of that event. As one number they are quicker to keep in a heap.
    first: u128,
    agents: u64,
}

impl Unseen {
    #[inline]
    fn new(first: Event, agents: u64) -> Reverse<Self> {
        Reverse(Self { first: u128::from(first.time.0) << 64 | first.position as u128, agents })
    }

    #[inline]
    fn first(self) -> Event {
        Event::rise(Time((self.first >> 64) as u64), self.first as Position)
    }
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

    /// No task of the followed demands can start on any agent of a word before this.
    #[inline]
    fn bound_in(&self, word: usize) -> Time {
        let (from, duration) = (self.batch.from, self.batch.job.key.duration);
        let timetable = self.followed_timetable().filter(|_| self.viewer.passed.word(word) == 0);
        timetable.map_or(from, |timetable| timetable.bound_in(word, from, duration))
    }

    fn all_words(&self) -> Range<usize> {
        0..self.context.scene.cluster.pages.len().div_ceil(64)
    }

    /// The agents that have gained room since `mark`, and may have some for a task before `limit`. It is `None`
    /// if they are not known.
    pub fn gained_since(
        &self,
        mark: ChangeMark,
        limit: Time,
    ) -> Option<impl Iterator<Item = Position>> {
        let timetable = self.followed_timetable()?;
        let gained = self.all_words().filter(move |&word| self.bound_in(word) < limit).flat_map(
            move |word| ones(word, self.admitted_in(word) & timetable.gained_in(word, mark)),
        );
        Some(gained.filter(move |&position| self.bound_on(position, Some(timetable)) < limit))
    }

    /// The agenda of the domains that some agents lie in, or else that of all agents.
    pub(super) fn agenda_around(&self, agents: Option<&[Position]>, limit: Time) -> Agenda {
        let Some((agents, (groups, depth))) = agents.zip(self.domains.as_ref()) else {
            return self.agenda_of(self.all_words().map(|word| (word, u64::MAX)), limit);
        };
        let mut domains = Vec::from_iter(agents.iter().map(|&at| groups.ancestor(at, *depth)));
        domains.sort_unstable();
        domains.dedup();
        self.agenda_of(
            domains.into_iter().flat_map(|domain| groups.get(domain).agents.words()).copied(),
            limit,
        )
    }

    /// The agenda of the agents in some `words` of a bitset, each with its index.
    pub(super) fn agenda_of(
        &self,
        words: impl Iterator<Item = (usize, u64)>,
        limit: Time,
    ) -> Agenda {
        let mut unseen = Vec::with_capacity(words.size_hint().0);
        unseen.extend(words.filter_map(|(word, agents)| {
            let first = Event::rise(self.bound_in(word), 64 * word);
            (first.time < limit).then(|| Unseen::new(first, agents))
        }));
        Agenda { events: BinaryHeap::new(), unseen: unseen.into(), limit }
    }

    /// No task of the batch can start on the agent before this. It is as late as outlines can tell.
    fn first_event(&mut self, position: Position, limit: Time) -> Option<Event> {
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
        while let Some((first, mut agents)) =
            unseen.peek().map(|next| (next.0.first(), next.0.agents))
            && events.peek().is_none_or(|next| first < next.0)
        {
            unseen.pop();
            agents &= self.admitted_in(first.position / 64);
            let Some((position, next)) = self.nearest_among(first, &mut agents, *limit) else {
                continue;
            };
            events.extend(self.first_event(position, *limit).map(Reverse));
            unseen.extend(next.map(|first| Unseen::new(first, agents)));
        }
        events.peek().map(|next| next.0)
    }

    /// Of some `agents` in the word of the `first` event that they could have: the one that may be ready soonest
    /// before `limit`, and the first event that the others could have. It leaves only those others.
    fn nearest_among(
        &self,
        first: Event,
        agents: &mut u64,
        limit: Time,
    ) -> Option<(Position, Option<Event>)> {
        let (word, from) = (first.position / 64, self.batch.from);
        let timetable = self.followed_timetable().filter(|_| *agents != 0);
        let duration = self.batch.job.key.duration;
        let bound_on = timetable.map(|timetable| timetable.bounds_in(word, from, duration));
        let passed = self.viewer.passed.word(word);
        let [mut nearest, mut next] = [Event::rise(limit, 0); 2];
        for position in ones(word, *agents) {
            let time = match &bound_on {
                Some(bound_on) if passed >> (position % 64) & 1 == 0 => bound_on(position % 64),
                _ => from,
            };
            if time < next.time {
                next = Event::rise(time, position);
                if time < nearest.time {
                    std::mem::swap(&mut nearest, &mut next);
                }
                // None of the rest can be ready sooner.
                if next.time <= first.time {
                    break;
                }
            }
        }
        *agents &= !(1 << (nearest.position % 64));
        (nearest.time < limit)
            .then_some((nearest.position, Some(next).filter(|next| next.time < limit)))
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
