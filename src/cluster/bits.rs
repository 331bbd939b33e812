//! Growable bitsets, and searches through the intersection of several.

use bitvec::array::BitArray;
use smallvec::SmallVec;

/// A cache line of bits, which the compiler turns into a few vector operations.
type Block = BitArray<[u64; 8]>;
const BLOCK_BITS: usize = 512;

/// Bits past the end read as clear. All work is on the raw words, since the operators of bit
/// slices are far slower.
#[derive(Debug, Clone, Default)]
pub(crate) struct Bits(Vec<Block>);

impl Bits {
    fn words(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|block| block.data)
    }

    #[inline]
    fn word(&self, index: usize) -> u64 {
        self.0.get(index / 8).map_or(0, |block| block.data[index % 8])
    }

    #[inline]
    pub fn get(&self, index: usize) -> bool {
        self.word(index / 64) >> (index % 64) & 1 == 1
    }

    #[inline]
    pub fn insert(&mut self, index: usize) {
        self.insert_word(index / 64, 1 << (index % 64));
    }

    /// Sets the bits of `word` in the word at `index`.
    #[inline]
    pub fn insert_word(&mut self, index: usize, word: u64) {
        if index / 8 >= self.0.len() {
            self.grow(index / 8 + 1);
        }
        self.0[index / 8].data[index % 8] |= word;
    }

    #[inline]
    pub fn remove(&mut self, index: usize) {
        self.remove_word(index / 64, 1 << (index % 64));
    }

    #[inline]
    pub fn remove_word(&mut self, index: usize, word: u64) {
        if let Some(block) = self.0.get_mut(index / 8) {
            block.data[index % 8] &= !word;
        }
    }

    #[inline]
    pub fn set(&mut self, index: usize, value: bool) {
        if value { self.insert(index) } else { self.remove(index) }
    }

    #[cold]
    fn grow(&mut self, blocks: usize) {
        self.0.reserve_exact(blocks + blocks / 4 - self.0.len());
        self.0.resize(blocks, Block::ZERO);
    }

    /// Prefetches the first thousand bits.
    #[inline(always)]
    pub fn prefetch(&self) {
        (0..3).for_each(|block| crate::prefetch::line(self.0.as_ptr().wrapping_add(block)));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.words().all(|word| word == 0)
    }

    pub fn count(&self) -> usize {
        self.words().map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.words().enumerate().flat_map(|(index, word)| ones(index, word))
    }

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

    /// Whether `accept` takes each of the [`difference`](Self::difference). Quick if that is small.
    #[inline(always)]
    pub fn all_outside(&self, other: &Self, mut accept: impl FnMut(usize) -> bool) -> bool {
        self.0.iter().copied().enumerate().all(|(index, mut block)| {
            combine(&mut block, other.0.get(index).unwrap_or(&Block::ZERO), |a, b| a & !b);
            is_clear(&block)
                || (0..8).all(|at| ones(index * 8 + at, block.data[at]).all(&mut accept))
        })
    }

    pub fn insert_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), Block::ZERO);
        self.0
            .iter_mut()
            .zip(&other.0)
            .for_each(|(ours, theirs)| combine(ours, theirs, |a, b| a | b));
    }

    pub fn retain_all(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        self.0
            .iter_mut()
            .zip(&other.0)
            .for_each(|(ours, theirs)| combine(ours, theirs, |a, b| a & b));
    }

    pub fn remove_all(&mut self, other: &Self) {
        self.0
            .iter_mut()
            .zip(&other.0)
            .for_each(|(ours, theirs)| combine(ours, theirs, |a, b| a & !b));
    }
}

#[inline]
fn is_clear(block: &Block) -> bool {
    block.data.iter().fold(0, |any, word| any | word) == 0
}

#[inline]
fn combine(ours: &mut Block, theirs: &Block, operation: impl Fn(u64, u64) -> u64) {
    ours.data = std::array::from_fn(|index| operation(ours.data[index], theirs.data[index]));
}

impl FromIterator<usize> for Bits {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        let mut bits = Self::default();
        indices.into_iter().for_each(|index| bits.insert(index));
        bits
    }
}

/// The positions of the set bits of the word at `index`.
#[inline]
pub(crate) fn ones(index: usize, mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(index * 64 + bit)
    })
}

/// The bits that are set in all of some bitsets.
pub(crate) struct Intersection<'a>(SmallVec<[&'a Bits; 8]>);

/// Narrows one search through a [`Intersection`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Narrowing<'a> {
    /// More that are required.
    pub all_of: &'a [&'a Bits],
    /// The bits in any of these are ruled out.
    pub none_of: &'a [&'a Bits],
    /// So are the bits in all of these, if there are any.
    pub not_all_of: &'a [&'a Bits],
}

impl<'a> Narrowing<'a> {
    pub fn within(all_of: &'a [&'a Bits]) -> Self {
        Self { all_of, ..Self::default() }
    }
}

impl<'a> Intersection<'a> {
    pub fn new(bits: &'a Bits) -> Self {
        Self(SmallVec::from_buf_and_len([bits; 8], 1))
    }

    #[inline]
    pub fn require(&mut self, bits: &'a Bits) {
        self.0.push(bits);
    }

    pub fn passes(&self, index: usize) -> bool {
        self.0.iter().all(|bits| bits.get(index))
    }

    /// The first passing bit from `start` on that `accept` takes.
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
        let (rows, full) = (&self.0[..], Block::new([u64::MAX; 8]));
        // A search that resumes mostly ends in the word where it starts.
        if narrowing.none_of.is_empty() && narrowing.not_all_of.is_empty() && start > 0 {
            let mut word = u64::MAX << (start % 64);
            for row in narrowing.all_of {
                word &= row.word(start / 64);
            }
            for row in rows {
                word &= row.word(start / 64);
            }
            if let Some(found) = ones(start / 64, word).find_map(&mut accept) {
                return Some(found);
            }
            start = (start / 64 + 1) * 64;
        }
        for index in start / BLOCK_BITS.. {
            let mut block = full;
            for row in narrowing.all_of {
                combine(&mut block, row.0.get(index)?, |a, b| a & b);
            }
            for row in rows {
                combine(&mut block, row.0.get(index)?, |a, b| a & b);
            }
            for theirs in narrowing.none_of.iter().filter_map(|row| row.0.get(index)) {
                combine(&mut block, theirs, |a, b| a & !b);
            }
            if is_clear(&block) {
                continue;
            }
            if !narrowing.not_all_of.is_empty() {
                let mut common = full;
                for row in narrowing.not_all_of {
                    combine(&mut common, row.0.get(index).unwrap_or(&Block::ZERO), |a, b| a & b);
                }
                combine(&mut block, &common, |a, b| a & !b);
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
