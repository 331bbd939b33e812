//! Sets of agents that mostly lie close together, such as a rack.

use smallvec::SmallVec;

use super::{Bits, Position, ones};

/// The words of a bitset that are not zero, in order, each with its index.
#[derive(Clone, Default)]
pub(crate) struct SparseBits(SmallVec<[(usize, u64); 1]>);

impl SparseBits {
    #[inline]
    pub fn words(&self) -> &[(usize, u64)] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// It is the greatest position if the set is empty.
    #[inline]
    pub fn first(&self) -> Position {
        self.0.first().map_or(Position::MAX, |&(at, word)| at * 64 + word.trailing_zeros() as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = Position> {
        self.0.iter().flat_map(|&(at, word)| ones(at, word))
    }

    /// Those that are in `others` too.
    #[inline]
    pub fn among(&self, others: &Bits) -> impl Iterator<Item = Position> {
        self.0.iter().flat_map(|&(at, word)| ones(at, word & others.word(at)))
    }

    #[inline]
    pub fn intersects(&self, others: &Bits) -> bool {
        self.0.iter().any(|&(at, word)| word & others.word(at) != 0)
    }

    pub fn add_to(&self, others: &mut Bits) {
        // The last word comes first, so that the bitset grows only once.
        self.0.iter().rev().for_each(|&(at, word)| others.insert_word(at, word));
    }

    pub fn remove_from(&self, others: &mut Bits) {
        self.0.iter().for_each(|&(at, word)| others.remove_word(at, word));
    }

    pub fn to_bits(&self) -> Bits {
        let mut bits = Bits::default();
        self.add_to(&mut bits);
        bits
    }

    pub fn insert(&mut self, position: Position) {
        let (at, bit) = (position / 64, 1 << (position % 64));
        match self.0.binary_search_by_key(&at, |word| word.0) {
            Ok(index) => self.0[index].1 |= bit,
            Err(index) => self.0.insert(index, (at, bit)),
        }
    }

    pub fn remove(&mut self, position: Position) {
        if let Ok(index) = self.0.binary_search_by_key(&(position / 64), |word| word.0) {
            self.0[index].1 &= !(1 << (position % 64));
            if self.0[index].1 == 0 {
                self.0.remove(index);
            }
        }
    }
}
