//! Exactly what room an agent has from one time to another, as tasks end and bookings begin.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Rank;
use crate::cluster::{Allotment, Bits, Cluster, Position, Room};
use crate::placement::State;
use crate::placement::requests::RequestState;
use crate::time::{RunTime, Time};

/// One task of a timed booking.
#[derive(Clone)]
pub(super) struct Entry {
    pub rank: Rank,
    pub span: Range<Time>,
    pub allotment: Allotment,
}

#[derive(Clone, Default)]
pub(in crate::placement) struct Calendar {
    /// Each agent's entries, by rank.
    entries: FxHashMap<Position, Vec<Entry>>,
    /// The agents that have any.
    pub agents: Bits,
}

impl Calendar {
    #[inline]
    pub(super) fn on(&self, position: Position) -> &[Entry] {
        if self.agents.get(position) { &self.entries[&position] } else { &[] }
    }

    pub(super) fn insert(
        &mut self,
        position: Position,
        rank: Rank,
        span: Range<Time>,
        allotment: &Allotment,
    ) {
        let entries = self.entries.entry(position).or_default();
        let at = entries.partition_point(|entry| entry.rank <= rank);
        entries.insert(at, Entry { rank, span, allotment: allotment.clone() });
        self.agents.insert(position);
    }

    pub(super) fn remove(&mut self, position: Position, rank: Rank) {
        let entries = self.entries.entry(position).or_default();
        entries.retain(|entry| entry.rank != rank);
        if entries.is_empty() {
            self.entries.remove(&position);
            self.agents.remove(position);
        }
    }

    pub(super) fn ranks_mut(&mut self) -> impl Iterator<Item = &mut Rank> {
        self.entries.values_mut().flatten().map(|entry| &mut entry.rank)
    }
}

/// When a batch would run, and which bookings it must not delay.
#[derive(Clone, Copy)]
pub(in crate::placement) struct Window {
    pub start: Time,
    pub end: Time,
    /// It respects the bookings ahead of `before`, apart from its `own`.
    before: Rank,
    own: Option<Rank>,
}

impl Window {
    /// The window of the booking at `rank`, which respects only those ahead of it.
    pub(super) fn of_booking(rank: Rank, start: Time, duration: RunTime) -> Self {
        Self { start, end: start + duration, before: rank, own: None }
    }

    fn respects(&self, entry: &Entry) -> bool {
        entry.rank < self.before && Some(entry.rank) != self.own
    }

    /// Whether some booking on the agent begins before the window ends.
    #[inline]
    pub fn meets_a_booking(&self, position: Position, calendar: &Calendar) -> bool {
        calendar
            .on(position)
            .iter()
            .any(|entry| entry.span.start < self.end && self.respects(entry))
    }

    /// A task that does not say how long it runs only has to start outside maintenance.
    #[inline]
    pub fn meets_maintenance(&self, position: Position, cluster: &Cluster) -> bool {
        cluster.maintenance_at(position).is_some_and(|span| {
            let last = if self.end == Time::NEVER { self.start } else { Time(self.end.0 - 1) };
            span.start <= last && self.start < span.end && !span.is_empty()
        })
    }
}

impl State<'_> {
    /// The window of a batch that would start now, and delay no other booking.
    pub(in crate::placement) fn window_of(self, request: &RequestState) -> Window {
        let own = self.placer.bookings.rank_of(request.id);
        Window {
            own,
            ..Window::of_booking(Rank::LAST, self.cluster.now(), request.progress().duration)
        }
    }

    /// The agent's room at `time`, with all tasks gone that are due to end by then, overdue ones too.
    pub(in crate::placement) fn room_at(
        self,
        position: Position,
        time: Time,
        window: &Window,
    ) -> Room {
        let State { placer, cluster, .. } = self;
        let mut room = cluster.whole_room(position);
        let tasks = placer.tasks.on(position).iter().map(|id| &placer.tasks[id]);
        tasks.filter(|task| task.ends <= time).for_each(|task| room.give_back(&task.allotment));
        placer.claims.allotments_on(cluster.id_at(position)).for_each(|claimed| room.take(claimed));
        let entries = placer.bookings.calendar.on(position).iter();
        let booked = entries.filter(|entry| window.respects(entry) && entry.span.contains(&time));
        booked.for_each(|entry| room.take(&entry.allotment));
        room
    }

    /// Narrows the `room` at the start of a window to what the bookings within it leave.
    pub(in crate::placement) fn room_throughout(
        self,
        position: Position,
        mut room: Room,
        window: &Window,
    ) -> Room {
        let entries = self.placer.bookings.calendar.on(position).iter();
        let overlaps =
            |entry: &&Entry| entry.span.start < window.end && entry.span.end > window.start;
        let mut last = None;
        for entry in entries.filter(overlaps).filter(|entry| window.respects(entry)) {
            let time = entry.span.start.max(window.start);
            if last.replace(time) != Some(time) {
                room.narrow_to(&self.room_at(position, time, window));
            }
        }
        room
    }

    /// The usable agents, less those that are held for requests other than `request`. A request
    /// that has a booking gives way only to the holds ahead of it.
    pub(in crate::placement) fn agents_for(self, request: &RequestState) -> Bits {
        let (bookings, mut agents) = (&self.placer.bookings, self.cluster.masks.usable.clone());
        agents.remove_all(
            &bookings
                .held_ahead_of(bookings.rank_of(request.id).unwrap_or(Rank::LAST), self.cluster),
        );
        agents
    }

    /// The usable agents that are not booked or held, and await no maintenance that a duration could meet.
    pub(in crate::placement) fn unrestricted_agents(self) -> Bits {
        let (State { placer, cluster, .. }, mut agents) = (self, self.cluster.masks.usable.clone());
        agents.remove_all(&placer.bookings.held);
        agents.remove_all(&placer.bookings.calendar.agents);
        if placer.bookings.has_seen_durations {
            agents.remove_all(&cluster.masks.closing);
        }
        agents
    }

    /// The agents whose maintenance would open before a batch that starts now has ended.
    pub(super) fn closing_too_soon(self, request: &RequestState) -> impl Iterator<Item = Position> {
        let window = self.window_of(request);
        let closing = (window.end != Time::NEVER).then(|| self.cluster.masks.closing.iter());
        closing.into_iter().flatten().filter(move |&at| window.meets_maintenance(at, self.cluster))
    }

    /// The agents where a request may name victims. It leaves alone those that are booked ahead of
    /// it before it would end, unless it `is_owed`, since a guarantee must come back.
    pub(in crate::placement) fn agents_to_clear(
        self,
        request: &RequestState,
        is_owed: bool,
    ) -> Bits {
        let (placer, mut agents) = (self.placer, self.agents_for(request));
        if !placer.bookings.has_seen_durations {
            return agents;
        }
        let window = self.window_of(request);
        let window = Window { before: window.own.unwrap_or(Rank::LAST), ..window };
        let calendar = &placer.bookings.calendar;
        let booked =
            calendar.agents.iter().filter(|&at| !is_owed && window.meets_a_booking(at, calendar));
        booked.chain(self.closing_too_soon(request)).for_each(|position| agents.remove(position));
        agents
    }
}
