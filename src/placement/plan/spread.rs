//! The `spread` strategy: the agent with the fewest tasks of the request, and then the fewest tasks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::finder::{Choice, Finder};
use crate::cluster::{Intersection, Level, Narrowing, Position};
use crate::placement::bookings::Scene;

/// The request's tasks on an agent, all tasks on it, and its position. It only rises in a pass.
type Rank = (u64, u64, Position);

#[derive(Clone, Default)]
pub(super) struct SpreadCursor {
    /// No agent without a task of the request ranks before this number of tasks and this position.
    load: usize,
    position: Position,
    /// Once no such agent fits: the request's own agents, by ranks that may have risen since.
    hosts: Option<BinaryHeap<Reverse<Rank>>>,
}

impl SpreadCursor {
    /// Whether agents without a task of the request may still have room.
    pub fn is_in_index(&self) -> bool {
        self.hosts.is_none()
    }

    /// The first level that is left, and the agent at which to go on in it.
    #[inline]
    pub fn next_level<'a>(&self, scene: Scene<'a>) -> Option<(&'a Level, Position)> {
        let level = scene.model.tasks().loads(scene.cluster).from(self.load).first()?;
        Some((level, self.start_in(level)))
    }

    #[inline]
    fn start_in(&self, level: &Level) -> Position {
        if level.count == self.load { self.position.max(level.first) } else { level.first }
    }

    #[inline]
    pub fn move_to(&mut self, level: &Level, position: Position) -> Position {
        (self.load, self.position) = (level.count, position);
        position
    }
}

impl Finder<'_> {
    fn rank(&self, position: Position) -> Rank {
        let running = self.trial.scene.model.tasks().on(position).len() as u64;
        (self.own_tasks(position), running + self.trial.placed_on(position, None), position)
    }

    #[inline]
    pub(super) fn spread(
        &self,
        agents: &Intersection<'_>,
        cursor: &mut SpreadCursor,
    ) -> Option<Choice> {
        if cursor.hosts.is_none()
            && let Some(found) =
                self.least_loaded_in_index(agents, cursor, |at| self.own_tasks(at) == 0)
        {
            return Some(found);
        }
        let hosts = cursor.hosts.get_or_insert_with(|| {
            let mut hosts: Vec<_> = self.hosts().filter(|&at| agents.contains(at)).collect();
            hosts.sort_unstable();
            hosts.dedup();
            hosts.into_iter().map(|position| Reverse(self.rank(position))).collect()
        });
        loop {
            let mut first = hosts.peek_mut()?;
            let rank = self.rank(first.0.2);
            if rank != first.0 {
                first.0 = rank;
            } else if let Some(found) = self.try_agent(rank.2) {
                return Some(found);
            } else {
                PeekMut::pop(first);
            }
        }
    }

    /// The agent with the fewest tasks, where all have equally many of the request's.
    pub(super) fn least_loaded(&self, agents: &Intersection<'_>) -> Option<Choice> {
        let (touched, mut cursor) = (self.trial.touched(), SpreadCursor::default());
        let mut best = self.least_loaded_in_index(&agents.without(touched), &mut cursor, |_| true);
        agents.with(touched).for_each(|position| {
            if best.as_ref().is_none_or(|best| self.rank(position) < self.rank(best.0)) {
                best = self.try_agent(position).or(best.take());
            }
        });
        best
    }

    /// The index of loads knows nothing of the trial, so `accept` must refuse the touched agents.
    #[inline]
    fn least_loaded_in_index(
        &self,
        agents: &Intersection<'_>,
        cursor: &mut SpreadCursor,
        accept: impl Fn(Position) -> bool,
    ) -> Option<Choice> {
        least_loaded_from(self.trial.scene, agents, cursor, |position| {
            accept(position).then(|| self.try_agent(position))?
        })
    }
}

/// The first of the `agents` from the cursor on that `choose` takes, by their tasks and then in order.
#[inline(always)]
pub(super) fn least_loaded_from<T>(
    scene: Scene<'_>,
    agents: &Intersection<'_>,
    cursor: &mut SpreadCursor,
    choose: impl Fn(Position) -> Option<(Position, T)>,
) -> Option<(Position, T)> {
    for level in scene.model.tasks().loads(scene.cluster).from(cursor.load) {
        let found = agents.find_through(
            Narrowing::within(&[&level.agents]),
            cursor.start_in(level),
            &choose,
        );
        if let Some((position, _)) = found {
            cursor.move_to(level, position);
            return found;
        }
    }
    None
}
