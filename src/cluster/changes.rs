//! A log of the agents whose room, or what is kept of it, has changed. With it a cache can catch up
//! instead of starting over.

use super::Position;

/// How far into the log a cache has read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChangeMark(u64);

impl ChangeMark {
    pub const FIRST: Self = Self(0);

    /// The mark after so many more changes.
    pub fn after(self, changes: usize) -> Self {
        Self(self.0 + changes as u64)
    }
}

/// Set beside a position whose agent has only lost room.
const LOSS: u32 = 1 << 31;

#[derive(Clone, Default)]
pub(crate) struct ChangeLog {
    /// How many changes came before the first that is kept.
    dropped: u64,
    positions: Vec<u32>,
}

impl ChangeLog {
    #[inline]
    pub fn mark(&self) -> ChangeMark {
        ChangeMark(self.dropped).after(self.positions.len())
    }

    /// The agents that have changed since `mark`, some of them often. It is `None` if the log does
    /// not reach back so far.
    pub fn since(&self, mark: ChangeMark) -> Option<impl ExactSizeIterator<Item = Position>> {
        Some(self.entries_since(mark)?.iter().map(|&entry| (entry & !LOSS) as Position))
    }

    /// The same, apart from the changes that only took room.
    pub fn gains_since(&self, mark: ChangeMark) -> Option<impl Iterator<Item = Position>> {
        let gains = self.entries_since(mark)?.iter().filter(|&&entry| entry & LOSS == 0);
        Some(gains.map(|&entry| entry as Position))
    }

    fn entries_since(&self, mark: ChangeMark) -> Option<&[u32]> {
        self.positions.get(mark.0.checked_sub(self.dropped)? as usize..)
    }

    #[inline]
    pub fn push(&mut self, position: Position) {
        self.positions.push(position as u32);
    }

    /// Logs a change that leaves the agent no more room at any time.
    #[inline]
    pub fn push_loss(&mut self, position: Position) {
        self.positions.push(position as u32 | LOSS);
    }

    /// Forgets changes once reading them would take longer than a visit to each of the `agents`.
    pub(super) fn limit_to(&mut self, agents: usize) {
        let kept = agents + 1024;
        if self.positions.len() > 2 * kept {
            self.dropped += self.positions.drain(..self.positions.len() - kept).len() as u64;
            self.positions.shrink_to(2 * kept);
        }
    }

    /// Makes every reader start over.
    pub(super) fn reset(&mut self) {
        *self = Self { dropped: self.mark().0 + 1, positions: Vec::new() };
    }
}

/// When each agent last changed, for readers that each have a mark of their own and care about few agents.
#[derive(Default)]
pub(crate) struct LastChanges {
    /// The mark just after that change.
    by_agent: Vec<ChangeMark>,
    read: ChangeMark,
}

impl LastChanges {
    pub fn catch_up(&mut self, log: &ChangeLog) {
        self.read = self.read.max(ChangeMark(log.dropped));
        for position in log.since(self.read).into_iter().flatten() {
            self.read = self.read.after(1);
            self.by_agent.resize(self.by_agent.len().max(position + 1), ChangeMark::default());
            self.by_agent[position] = self.read;
        }
    }

    /// Whether the agent has changed since `mark`, to which the log must reach back.
    pub fn has_changed(&self, position: Position, mark: ChangeMark) -> bool {
        self.by_agent.get(position).is_some_and(|&last| last > mark)
    }
}
