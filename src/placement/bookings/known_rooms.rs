//! The exact rooms that booked agents have been found to leave to batches that do not start at a set time.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{Doubts, Moment, RoomOverTime, Scene, Window};
use crate::cluster::{ChangeMark, Position, Room};

/// So many are kept for one agent.
const MOST: usize = 16;

/// Which tasks a room supposes gone, besides those that are stopping.
#[derive(Clone, Copy, PartialEq)]
pub enum Evicted {
    None,
    AllPreemptible,
}

/// All that sets apart the rooms of one agent.
#[derive(PartialEq)]
struct Key {
    start: Moment,
    /// A bit for each booked task that binds the batch.
    booked: u128,
    /// How many of those would start while it runs.
    met: usize,
    doubts: Doubts,
    evicted: Evicted,
}

#[derive(Default)]
pub struct KnownRooms {
    by_agent: FxHashMap<Position, Vec<(Key, Room)>>,
    read: ChangeMark,
}

impl KnownRooms {
    /// What a booked agent has free throughout a `window` that does not start at a time.
    pub fn of(
        &mut self,
        position: Position,
        window: &Window<'_>,
        evicted: Evicted,
        scene: Scene<'_>,
    ) -> Cow<'_, Room> {
        let changes = &scene.cluster.changes;
        match changes.since(std::mem::replace(&mut self.read, changes.mark())) {
            Some(changed) => changed.for_each(|position| _ = self.by_agent.remove(&position)),
            None => self.by_agent.clear(),
        }
        let afresh = || {
            let mut room = RoomOverTime::new(scene, position, window);
            let tasks = scene.tasks_on(position).filter(|_| evicted == Evicted::AllPreemptible);
            tasks
                .filter(|(_, task)| task.standing.is_preemptible())
                .for_each(|(_, task)| room.suppose_gone(task));
            room.least().into_owned()
        };
        let there = Window { precedence: window.precedence.on(position, scene), ..*window };
        let Some(booked) = there.precedence.binding_on(position, scene) else {
            return Cow::Owned(afresh());
        };
        let met =
            scene.bookings.on(position).filter(|(b, _)| there.runs_into(b, scene.now())).count();
        let key =
            Key { start: window.start, booked, met, doubts: there.precedence.doubts, evicted };
        let known = self.by_agent.entry(position).or_insert_with(|| Vec::with_capacity(1));
        if known.len() > MOST {
            known.clear();
        }
        let at = known.iter().position(|known| known.0 == key).unwrap_or_else(|| {
            known.push((key, afresh()));
            known.len() - 1
        });
        Cow::Borrowed(&known[at].1)
    }
}
