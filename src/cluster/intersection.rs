//! Searches through several bitsets at once.
//!
//! These work on raw words: they combine many rows a block at a time and stop at the first hit,
//! without building the combined set.

use super::Row;
use super::bits::{BLOCK_BITS, Bits, Block, is_clear};
use crate::short_list::ShortList;

/// The positions of the set bits of the word at `index`.
#[inline]
pub(crate) fn ones(index: usize, mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(index * 64 + bit)
    })
}

#[inline]
fn combine(ours: &mut Block, theirs: &Block, operation: impl Fn(u64, u64) -> u64) {
    ours.data = std::array::from_fn(|index| operation(ours.data[index], theirs.data[index]));
}

impl Bits {
    /// The first set bit from `start` on, or else a clear one about a block further.
    #[inline]
    pub fn skip_clear(&self, start: usize) -> usize {
        let (mut index, mut word) = (start / 64, self.word(start / 64) & u64::MAX << (start % 64));
        while word == 0 && index < start / 64 + 8 {
            index += 1;
            word = self.word(index);
        }
        index * 64 + word.trailing_zeros() as usize
    }

    /// The set bits that are clear in `other`.
    pub fn difference<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> {
        (0..self.0.len() * 8).flat_map(|index| ones(index, self.word(index) & !other.word(index)))
    }

    /// Whether `accept` takes each set bit that is clear in `other`.
    #[inline(always)]
    pub fn all_outside(&self, other: Row<'_>, mut accept: impl FnMut(usize) -> bool) -> bool {
        self.0.iter().copied().enumerate().all(|(index, mut block)| {
            combine(&mut block, other.0.get(index).unwrap_or(&Block::ZERO), |a, b| a & !b);
            is_clear(&block)
                || (0..8).all(|at| ones(index * 8 + at, block.data[at]).all(&mut accept))
        })
    }
}

/// The bits that are set in all of some bitsets, and in none of some others.
#[derive(Clone)]
pub(crate) struct Intersection<'a> {
    /// The last is mostly the sparsest, so it is read first.
    required: ShortList<&'a Bits, 10>,
    excluded: ShortList<&'a Bits, 6>,
}

/// Further conditions on one search through an [`Intersection`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Narrowing<'a> {
    /// A bit must be set in each of these.
    pub all_of: &'a [&'a Bits],
    /// A bit that is set in any of these is ruled out.
    pub none_of: &'a [&'a Bits],
    /// A bit that is set in all of any one of these lists is ruled out.
    pub not_all_of: &'a [ShortList<&'a Bits, 4>],
}

impl<'a> Narrowing<'a> {
    pub fn within(all_of: &'a [&'a Bits]) -> Self {
        Self { all_of, ..Self::default() }
    }
}

impl<'a> Intersection<'a> {
    #[inline]
    pub fn new(bits: &'a Bits) -> Self {
        Self { required: ShortList::Inline(1, [bits; _]), excluded: ShortList::Empty }
    }

    #[inline]
    pub fn require(&mut self, bits: &'a Bits) {
        self.required.push(bits);
    }

    #[inline]
    pub fn exclude(&mut self, bits: &'a Bits) {
        if bits.has_words() {
            self.excluded.push(bits);
        }
    }

    pub fn with(&self, bits: &'a Bits) -> Self {
        let mut narrower = self.clone();
        narrower.require(bits);
        narrower
    }

    pub fn without(&self, bits: &'a Bits) -> Self {
        let mut narrower = self.clone();
        narrower.exclude(bits);
        narrower
    }

    pub fn contains(&self, index: usize) -> bool {
        self.required.iter().all(|bits| bits.get(index))
            && !self.excluded.iter().any(|bits| bits.get(index))
    }

    #[inline]
    pub fn word(&self, index: usize) -> u64 {
        let word = self.required.iter().fold(u64::MAX, |word, bits| word & bits.word(index));
        self.excluded.iter().fold(word, |word, bits| word & !bits.word(index))
    }

    pub fn is_empty(&self) -> bool {
        self.find_map(0, Some).is_none()
    }

    /// The bits as a set of their own.
    pub fn to_bits(&self) -> Bits {
        let (required, excluded) = (&self.required[..], &self.excluded[..]);
        let Some((sparsest, others)) = required.split_last() else { return Bits::default() };
        let length = others.iter().map(|bits| bits.0.len()).fold(sparsest.0.len(), usize::min);
        let mut blocks = sparsest.0[..length].to_vec();
        'blocks: for (index, block) in blocks.iter_mut().enumerate() {
            for row in others.iter().rev() {
                if is_clear(block) {
                    continue 'blocks;
                }
                combine(block, &row.0[index], |a, b| a & b);
            }
            excluded.iter().for_each(|row| combine(block, row.block(index), |a, b| a & !b));
        }
        Bits(blocks)
    }

    pub fn for_each(&self, mut visit: impl FnMut(usize)) {
        self.find_map(0, |index| {
            visit(index);
            None::<()>
        });
    }

    /// The first bit from `start` on that `accept` takes.
    #[inline]
    pub fn find_map<T>(&self, start: usize, accept: impl FnMut(usize) -> Option<T>) -> Option<T> {
        self.find_through(Narrowing::default(), start, accept)
    }

    #[inline]
    pub fn find_through<T>(
        &self,
        narrowing: Narrowing<'_>,
        mut start: usize,
        mut accept: impl FnMut(usize) -> Option<T>,
    ) -> Option<T> {
        let (required, excluded) = (&self.required[..], &self.excluded[..]);
        // A search that resumes mostly ends in the word where it starts.
        if narrowing.none_of.is_empty() && narrowing.not_all_of.is_empty() && start > 0 {
            let mut word = u64::MAX << (start % 64);
            for row in narrowing.all_of {
                word &= row.word(start / 64);
            }
            for row in required {
                word &= row.word(start / 64);
            }
            for row in excluded {
                word &= !row.word(start / 64);
            }
            if let Some(found) = ones(start / 64, word).find_map(&mut accept) {
                return Some(found);
            }
            start = (start / 64 + 1) * 64;
        }
        let full = Block::new([u64::MAX; 8]);
        let (sparsest, others) = required.split_last()?;
        'blocks: for index in start / BLOCK_BITS.. {
            let mut block = *sparsest.0.get(index)?;
            if is_clear(&block) {
                continue;
            }
            for row in narrowing.all_of {
                combine(&mut block, row.0.get(index)?, |a, b| a & b);
            }
            for row in others.iter().rev() {
                combine(&mut block, row.0.get(index)?, |a, b| a & b);
                if is_clear(&block) {
                    continue 'blocks;
                }
            }
            for rows in [excluded, narrowing.none_of] {
                for theirs in rows.iter().filter_map(|row| row.0.get(index)) {
                    combine(&mut block, theirs, |a, b| a & !b);
                }
            }
            for rows in narrowing.not_all_of {
                if is_clear(&block) {
                    break;
                }
                let mut common = full;
                for row in rows.iter() {
                    combine(&mut common, row.block(index), |a, b| a & b);
                }
                combine(&mut block, &common, |a, b| a & !b);
            }
            if is_clear(&block) {
                continue;
            }
            for at in (start / 64).max(index * 8)..index * 8 + 8 {
                let passed = if at == start / 64 { (1 << (start % 64)) - 1 } else { 0 };
                if let Some(found) = ones(at, block.data[at % 8] & !passed).find_map(&mut accept) {
                    return Some(found);
                }
            }
        }
        None
    }
}
