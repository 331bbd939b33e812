//! The exact rooms that agents with bookings or stopping tasks have been found to leave to batches that do not
//! start at a set time.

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

pub struct KnownRoom {
    pub over_time: RoomOverTime,
    /// What is free throughout.
    pub least: Room,
}

#[derive(Default)]
pub struct KnownRooms {
    /// A room has no key if its agent has too many bookings to tell which of them bind.
    by_agent: Vec<Vec<(Option<Key>, KnownRoom)>>,
    read: ChangeMark,
}

impl KnownRooms {
    /// Whether an agent's room in a `window` takes some working out, and other batches may find the same.
    #[inline]
    pub fn is_worth_keeping(position: Position, window: &Window<'_>, scene: Scene<'_>) -> bool {
        match window.start {
            Moment::At(_) => false,
            Moment::AfterVictims if scene.has_stopping_on(position) => true,
            _ => scene.bookings.agents().get(position),
        }
    }

    /// An agent's room in a `window` that does not start at a time.
    pub fn of(
        &mut self,
        position: Position,
        window: &Window<'_>,
        evicted: Evicted,
        scene: Scene<'_>,
    ) -> &KnownRoom {
        let changes = &scene.cluster.changes;
        self.by_agent.resize_with(scene.cluster.pages.len(), Vec::new);
        match changes.since(std::mem::replace(&mut self.read, changes.mark())) {
            Some(changed) => changed.for_each(|position| self.by_agent[position] = Vec::new()),
            None => self.by_agent.fill_with(Vec::new),
        }
        let there = Window { precedence: window.precedence.on(position, scene), ..*window };
        let key = there.precedence.binding_on(position, scene).map(|booked| {
            let met = scene
                .bookings
                .timed_on(position)
                .filter(|b| there.runs_into(b, scene.now()))
                .count();
            Key { start: window.start, booked, met, doubts: there.precedence.doubts, evicted }
        });
        let known = &mut self.by_agent[position];
        if known.len() > MOST {
            known.clear();
        }
        let at =
            known.iter().position(|known| key.is_some() && known.0 == key).unwrap_or_else(|| {
                let mut over_time = RoomOverTime::new(scene, position, window);
                if evicted == Evicted::AllPreemptible {
                    let tasks =
                        scene.tasks_on(position).filter(|(_, task)| task.standing.is_preemptible());
                    tasks.for_each(|(_, task)| over_time.suppose_gone(task));
                }
                known.reserve_exact(1);
                known.push((key, KnownRoom { least: over_time.least().into_owned(), over_time }));
                known.len() - 1
            });
        &known[at].1
    }
}
