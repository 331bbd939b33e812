//! A small overlay on the cluster, in which a planner takes room and gives it back.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::State;
use super::domains::DomainCache;
use super::waste::WasteCache;
use crate::cluster::{Allotment, Bits, ChangeMark, FreeIndex, Position, Room};

/// The cluster that a trial starts from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Basis {
    /// The cluster as it is, less what is kept for claims.
    Now,
    /// The cluster once all victims have stopped and all claims have started.
    AfterVictims,
    /// The agents with nothing on them.
    Empty,
}

/// What searches keep from round to round. All of it follows from the cluster, so a copy of the
/// allocator starts without it.
#[derive(Default)]
pub(super) struct Caches {
    pub domains: DomainCache,
    pub waste: WasteCache,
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
    /// With the index, a search skips agents that lack room. Without it, each is looked at.
    pub index: Option<&'a FreeIndex>,
    /// These are at hand whenever the index is.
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
        Self { state, basis, index: None, caches: None, changed, touched, taken: 0 }
    }

    #[inline]
    pub fn is_unchanged(&self) -> bool {
        self.changed.is_empty()
    }

    #[inline]
    pub fn room(&self, position: Position) -> Room {
        let State { placer, cluster, .. } = self.state;
        match (self.changed.get(&position), self.basis) {
            (Some(changed), _) => changed.room.clone(),
            (None, Basis::Now) => cluster.room(position),
            (None, Basis::AfterVictims) => placer.room_after_victims(position, cluster),
            (None, Basis::Empty) => cluster.at(position).total.clone().into(),
        }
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
