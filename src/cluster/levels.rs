//! Bitsets of agents by how many tasks they run, for the `spread` strategy.

use super::{Bits, Position};

/// The agents that run one number of tasks. There is at least one.
#[derive(Default)]
pub(crate) struct Level {
    pub load: usize,
    pub agents: Bits,
    /// None comes earlier. A level empties from the front, so searches gain by starting here.
    pub first: Position,
    count: usize,
}

/// Least load first. It takes about n² / 2 tasks to make n levels, so the list stays short.
#[derive(Default)]
pub(crate) struct Loads(Vec<Level>);

impl Loads {
    /// The levels from `least` up.
    #[inline]
    pub fn from(&self, least: usize) -> &[Level] {
        &self.0[self.0.partition_point(|level| level.load < least)..]
    }

    #[inline]
    pub fn shift(&mut self, position: Position, from: Option<usize>, to: Option<usize>) {
        let find = |levels: &[Level], load| levels.binary_search_by_key(&load, |level| level.load);
        let mut emptied = None;
        if let Some(index) = from.and_then(|load| find(&self.0, load).ok()) {
            let level = &mut self.0[index];
            level.agents.remove(position);
            level.count -= 1;
            if level.count == 0 {
                emptied = Some(self.0.remove(index));
            } else {
                level.first = level.agents.skip_clear(level.first);
            }
        }
        let Some(load) = to else { return };
        let index = find(&self.0, load).unwrap_or_else(|index| {
            self.0.insert(index, Level { load, first: position, ..emptied.unwrap_or_default() });
            index
        });
        let level = &mut self.0[index];
        level.agents.insert(position);
        level.first = level.first.min(position);
        level.count += 1;
    }

    /// Whether the agent can be found at `load`, and at no other level.
    pub fn agrees(&self, position: Position, load: usize) -> bool {
        let listed = self.0.iter().filter(|level| level.agents.get(position));
        listed.map(|level| (level.load, level.first <= position)).eq([(load, true)])
    }
}
