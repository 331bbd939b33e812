//! The entries of a [timeline](super::timeline) in the order of time, in short blocks.
//!
//! A step changes a few entries, and a batch looks for the few at which its budget changes. Both cost little more than
//! the blocks that have those, since a batch passes over any other by its [`Summary`].

use smallvec::SmallVec;

use super::branch::{CASES, Counted, Sums};
use super::corrections::Amounts;
use crate::fairness::{Sign, Totals};
use crate::resources::Amount;
use crate::time::Time;

/// A block is made so long, and is split at twice that. Tests have few entries, and must have several blocks too.
const BLOCK: usize = if cfg!(debug_assertions) { 1 } else { 24 };

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BranchId(pub usize);

/// An entry's place in the order of all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listed {
    pub time: Time,
    pub branch: BranchId,
    /// Its index among the entries of that branch.
    pub index: usize,
}

/// How far the entries of a block move the sums of one name in one case, from what they were before it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Extremes {
    /// The most that is taken or owed when a booking starts, less the correction of that time.
    pub most_claimed: Option<Amount>,
    /// The least that is taken or owed when anything ends.
    pub least_claimed: Option<Amount>,
    pub least_owed: Amount,
    pub most_owed: Amount,
}

#[derive(PartialEq)]
pub(super) struct Summary {
    pub change: Sums,
    pub counted: Counted,
    /// By metered name and case.
    pub extremes: SmallVec<[[Extremes; CASES]; 1]>,
    /// The version of the corrections that it rests on.
    pub version: u64,
}

impl Summary {
    /// That of no entries.
    pub fn new(zero: Sums, version: u64) -> Self {
        let none =
            Extremes { most_claimed: None, least_claimed: None, least_owed: 0, most_owed: 0 };
        let extremes = zero.0.iter().map(|_| [none; CASES]).collect();
        Self { change: zero, counted: Counted::default(), extremes, version }
    }

    /// Takes in all that happens at one more time, with the `corrections` of that time if a booking starts then.
    pub fn add<'e>(
        &mut self,
        entries: impl Iterator<Item = (&'e Sums, Counted)>,
        corrections: impl FnOnce() -> &'e Amounts,
    ) {
        let mut all = Counted::default();
        for (change, counted) in entries {
            self.change.count(change, Sign::Plus);
            all |= counted;
        }
        self.counted |= all;
        let corrections = all.start.then(corrections);
        for (index, (extremes, sums)) in self.extremes.iter_mut().zip(&self.change.0).enumerate() {
            for (so_far, &Totals { taken, firmly_owed }) in extremes.iter_mut().zip(sums) {
                let claimed = taken + firmly_owed;
                let at_start = corrections.map(|corrections| claimed - corrections[index]);
                so_far.most_claimed = so_far.most_claimed.max(at_start);
                if all.end && so_far.least_claimed.is_none_or(|least| claimed < least) {
                    so_far.least_claimed = Some(claimed);
                }
                so_far.least_owed = so_far.least_owed.min(firmly_owed);
                so_far.most_owed = so_far.most_owed.max(firmly_owed);
            }
        }
    }
}

/// All entries from one time until that of the next block. It may be empty.
#[derive(Default)]
pub(super) struct Block {
    from: Time,
    pub listed: Vec<Listed>,
    /// It is worked out when first needed after a change.
    pub summary: Option<Box<Summary>>,
}

/// There is always a block, and the first is from the earliest time on.
pub(super) struct EventOrder {
    pub blocks: Vec<Block>,
    len: usize,
}

impl Default for EventOrder {
    fn default() -> Self {
        Self { blocks: vec![Block::default()], len: 0 }
    }
}

impl EventOrder {
    pub fn of(mut all: Vec<Listed>) -> Self {
        all.sort_unstable();
        let mut this = Self { len: all.len(), ..Self::default() };
        for together in all.chunk_by(|a, b| a.time == b.time) {
            match this.blocks.last_mut().filter(|last| last.listed.len() < BLOCK) {
                Some(last) => last.listed.extend_from_slice(together),
                None => {
                    let mut listed = Vec::with_capacity(2 * BLOCK);
                    listed.extend_from_slice(together);
                    this.blocks.push(Block { from: together[0].time, listed, summary: None });
                }
            }
        }
        this
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl Iterator<Item = Listed> {
        self.blocks.iter().flat_map(|block| &block.listed).copied()
    }

    /// The index of the block for a time.
    pub fn block_at(&self, time: Time) -> usize {
        self.blocks.partition_point(|block| block.from <= time) - 1
    }

    /// Follows a change of some entry at a `time`. Returns the index of its block.
    pub fn note_change(&mut self, time: Time) -> usize {
        let at = self.block_at(time);
        self.blocks[at].summary = None;
        at
    }

    pub fn insert(&mut self, new: Listed) {
        let at = self.note_change(new.time);
        let listed = &mut self.blocks[at].listed;
        listed.insert(listed.partition_point(|&other| other < new), new);
        self.len += 1;
        // The entries of one time stay together.
        let from = listed[listed.len() / 2].time;
        if listed.len() > 2 * BLOCK && from > listed[0].time {
            let listed = listed.split_off(listed.partition_point(|other| other.time < from));
            self.blocks.insert(at + 1, Block { from, listed, summary: None });
        }
    }

    pub fn remove(&mut self, old: Listed) {
        let at = self.note_change(old.time);
        let listed = &mut self.blocks[at].listed;
        listed.remove(listed.binary_search(&old).expect("the entry is listed"));
        self.len -= 1;
    }

    /// Keeps only so many `blocks`, and tells of each entry that is `dropped`. Returns the time from which it now
    /// lacks entries, if it had more blocks.
    pub fn truncate(&mut self, blocks: usize, mut dropped: impl FnMut(Listed)) -> Option<Time> {
        let from = self.blocks.get(blocks)?.from;
        for listed in self.blocks.drain(blocks..).flat_map(|block| block.listed) {
            self.len -= 1;
            dropped(listed);
        }
        Some(from)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::fairness::Seed;

    #[test]
    fn entries_stay_in_order_and_those_of_one_time_in_one_block() {
        let entry = |step| {
            let roll = |salt, sides| Seed::new(step, salt).value() % sides;
            Listed { time: Time(roll(0, 60)), branch: BranchId(roll(1, 8) as usize), index: 0 }
        };
        let mut expected = BTreeSet::from_iter((0..100).map(entry));
        let mut order = EventOrder::of(expected.iter().rev().copied().collect());
        for listed in (100..5000).map(entry) {
            if expected.insert(listed) {
                order.insert(listed);
            } else {
                expected.remove(&listed);
                order.remove(listed);
            }
            for (at, block) in order.blocks.iter().enumerate() {
                assert!(block.listed.iter().all(|listed| order.block_at(listed.time) == at));
            }
        }
        assert!(order.iter().eq(expected.iter().copied()));

        let horizon = order.truncate(2, |dropped| assert!(expected.remove(&dropped))).unwrap();
        assert!(order.iter().all(|listed| listed.time < horizon));
        assert!(order.iter().eq(expected.iter().copied()));
        assert_eq!(order.len(), expected.len());
    }
}
