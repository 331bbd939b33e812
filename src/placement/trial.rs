//! A small overlay on the cluster, in which a planner takes room and gives it back.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::State;
use super::booking::{Gaps, Outlines, Window};
use super::domains::DomainCache;
use super::requests::RequestState;
use super::waste::WasteCache;
use crate::cluster::{Allotment, Bits, ChangeMark, FreeIndex, Position, Room};

/// The cluster that a trial starts from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    /// The cluster as it is, less what is kept for claims.
    Now,
    /// The cluster once all victims have stopped and all claims have started.
    AfterVictims,
    /// The cluster as it will be throughout the trial's window, if each task ends at its duration.
    Booked,
    /// The agents with nothing on them.
    Empty,
}

/// What searches keep from round to round. All of it follows from the cluster, so a copy of the
/// allocator starts without it.
#[derive(Default)]
pub(super) struct Caches {
    pub domains: DomainCache,
    pub waste: WasteCache,
    pub outlines: Outlines,
    pub gaps: Gaps,
}

impl Clone for Caches {
    fn clone(&self) -> Self {
        Self::default()
    }
}

struct Changed {
    room: Room,
    /// How many tasks of each part the trial has put there.
    tasks: SmallVec<[u64; 2]>,
}

pub(super) struct Trial<'a> {
    pub state: State<'a>,
    pub basis: Basis,
    /// When the batch would run. With this, it keeps out of the way of bookings and maintenance.
    pub window: Option<Window>,
    /// With the index, a search skips agents that lack room. Without it, each is looked at.
    pub index: Option<&'a FreeIndex>,
    /// These are at hand during a round, when the cluster's index is up to date.
    pub caches: Option<&'a RefCell<Caches>>,
    changed: FxHashMap<Position, Changed>,
    /// The agents in `changed`. The index may show more room for these than they have.
    pub touched: Bits,
    taken: usize,
}

impl<'a> Trial<'a> {
    /// A trial on the cluster as it is, during a round, when its index is up to date.
    #[inline]
    pub fn indexed(state: State<'a>, caches: &'a RefCell<Caches>) -> Self {
        Self {
            index: Some(state.cluster.index()),
            caches: Some(caches),
            ..Self::new(state, Basis::Now)
        }
    }

    #[inline]
    pub fn new(state: State<'a>, basis: Basis) -> Self {
        let (changed, touched) = Default::default();
        Self { state, basis, window: None, index: None, caches: None, changed, touched, taken: 0 }
    }

    pub fn booked(state: State<'a>, window: Window) -> Self {
        Self { window: Some(window), ..Self::new(state, Basis::Booked) }
    }

    /// The trial for a batch of the request that would start now.
    pub fn for_request(self, request: &RequestState) -> Self {
        let has_times = self.state.placer.bookings.has_seen_durations;
        Self { window: has_times.then(|| self.state.window_of(request)), ..self }
    }

    /// Whether the index may show more room on the agent than the trial has.
    #[inline]
    pub fn differs_on(&self, position: Position) -> bool {
        (!self.is_unchanged() && self.touched.get(position))
            || self.window.is_some_and(|window| {
                window.meets_a_booking(position, &self.state.placer.bookings.calendar)
            })
    }

    #[inline]
    pub fn is_unchanged(&self) -> bool {
        self.changed.is_empty()
    }

    #[inline]
    pub fn room(&self, position: Position) -> Room {
        let State { placer, cluster, .. } = self.state;
        match (self.changed.get(&position), self.basis, &self.window) {
            (Some(changed), ..) => changed.room.clone(),
            (None, Basis::Now | Basis::Booked, None) => cluster.room(position),
            (None, Basis::Now, Some(window)) => {
                self.state.room_throughout(position, cluster.room(position), window)
            }
            (None, Basis::Booked, Some(window)) => self.state.room_throughout(
                position,
                self.state.room_at(position, window.start, window),
                window,
            ),
            (None, Basis::AfterVictims, _) => placer.room_after_victims(position, cluster),
            (None, Basis::Empty, _) => cluster.at(position).total.clone().into(),
        }
    }

    /// Works out an agent's room once, for a trial that will read it often.
    pub fn load(&mut self, position: Position) {
        self.change(position);
    }

    pub fn loaded(&self) -> usize {
        self.changed.len()
    }

    pub fn suppose_room(&mut self, position: Position, room: Room) {
        self.change(position).room = room;
    }

    fn change(&mut self, position: Position) -> &mut Changed {
        if !self.touched.get(position) {
            let changed = Changed { room: self.room(position), tasks: SmallVec::new() };
            self.changed.insert(position, changed);
            self.touched.insert(position);
        }
        self.changed.get_mut(&position).expect("a touched agent has an entry")
    }

    /// Supposes that one more task of `part` runs on the agent.
    pub fn place(&mut self, position: Position, part: usize, allotment: &Allotment) {
        let changed = self.change(position);
        changed.room.take(allotment);
        changed.tasks.resize(changed.tasks.len().max(part + 1), 0);
        changed.tasks[part] += 1;
        self.taken += 1;
    }

    /// Supposes that a running task has stopped.
    pub fn give_back(&mut self, position: Position, allotment: &Allotment) {
        debug_assert!(self.index.is_none(), "the index would hide this room");
        self.change(position).room.give_back(allotment);
    }

    /// The inverse of [`give_back`](Self::give_back).
    pub fn take_again(&mut self, position: Position, allotment: &Allotment) {
        self.change(position).room.take(allotment);
    }

    /// A trial of its own that starts where this one stands, with the same tasks given back.
    pub fn branch(&self) -> Self {
        let copy = |(&position, old): (&Position, &Changed)| {
            (position, Changed { room: old.room.clone(), tasks: old.tasks.clone() })
        };
        let (changed, touched) = (self.changed.iter().map(copy).collect(), self.touched.clone());
        Self { changed, touched, ..*self }
    }

    /// How many tasks the trial has put on an agent, of one part or of all.
    #[inline]
    pub fn placed_on(&self, position: Position, part: Option<usize>) -> u64 {
        self.changed.get(&position).map_or(0, |changed| match part {
            Some(part) => changed.tasks.get(part).copied().unwrap_or(0),
            None => changed.tasks.iter().sum(),
        })
    }

    /// Moves on with each task that anyone is given, in the trial or in the cluster.
    #[inline]
    pub fn mark(&self) -> ChangeMark {
        self.state.cluster.changes.mark().after(self.taken)
    }
}
