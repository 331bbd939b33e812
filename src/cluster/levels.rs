//! Agents sorted by a count, such as how many tasks they run, as one bitset for each count.

use super::{Bits, Position};

/// The agents that have one count. There is at least one.
#[derive(Clone, Default)]
pub(crate) struct Level {
    pub count: usize,
    pub agents: Bits,
    /// No agent comes earlier. A level empties from the front, so searches gain by starting here.
    pub first: Position,
    size: usize,
}

/// The least count comes first. It takes about n² / 2 tasks to make n levels, so the list is short.
#[derive(Clone, Default)]
pub(crate) struct Levels(Vec<Level>);

impl Levels {
    /// The levels from the count `least` up.
    #[inline]
    pub fn from(&self, least: usize) -> &[Level] {
        &self.0[self.find(least).unwrap_or_else(|next| next)..]
    }

    /// Where the level of a count is, or would be. Counts mostly have no gaps.
    #[inline(always)]
    fn find(&self, count: usize) -> Result<usize, usize> {
        let Some(guess) = self.0.first().and_then(|first| count.checked_sub(first.count)) else {
            return Err(0);
        };
        match self.0.get(guess) {
            Some(level) if level.count == count => Ok(guess),
            _ => self.0.binary_search_by_key(&count, |level| level.count),
        }
    }

    /// Moves one agent from one count to another. `None` is no level at all.
    #[inline]
    pub fn shift(&mut self, position: Position, from: Option<usize>, to: Option<usize>) {
        self.shift_words(&[(position / 64, 1 << (position % 64))], 1, from, to);
    }

    /// Moves `size` agents, which are given as the words of a bitset, in order.
    #[inline(always)]
    pub fn shift_words(
        &mut self,
        words: &[(usize, u64)],
        size: usize,
        from: Option<usize>,
        to: Option<usize>,
    ) {
        let (mut emptied, old) = (None, from.and_then(|count| self.find(count).ok()));
        if let Some(index) = old {
            let level = &mut self.0[index];
            words.iter().for_each(|&(at, word)| level.agents.remove_word(at, word));
            level.size -= size;
            if level.size == 0 {
                emptied = Some(self.0.remove(index));
            } else {
                level.first = level.agents.skip_clear(level.first);
            }
        }
        let (Some(count), Some(&(at, word))) = (to, words.first()) else { return };
        let first = at * 64 + word.trailing_zeros() as usize;
        let index = self.find(count).unwrap_or_else(|index| {
            self.0.insert(index, Level { count, first, ..emptied.unwrap_or_default() });
            index
        });
        let level = &mut self.0[index];
        // Starting from the last word lets the bitset grow once.
        words.iter().rev().for_each(|&(at, word)| level.agents.insert_word(at, word));
        level.first = level.first.min(first);
        level.size += size;
    }

    /// Whether the agent can be found at `count`, and at no other level.
    pub fn agrees(&self, position: Position, count: usize) -> bool {
        let listed = self.0.iter().filter(|level| level.agents.get(position));
        listed.map(|level| (level.count, level.first <= position)).eq([(count, true)])
    }
}
