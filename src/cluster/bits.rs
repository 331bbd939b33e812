//! Growable bitsets.

use bitvec::array::BitArray;

/// A cache line of bits, which the compiler turns into a few vector operations.
pub(super) type Block = BitArray<[u64; 8]>;
pub(super) const BLOCK_BITS: usize = 512;

/// A set of small numbers. Bits past the end read as clear.
#[derive(Debug, Clone, Default)]
pub(crate) struct Bits(pub(super) Vec<Block>);

impl Bits {
    /// An empty set that need not grow for numbers below `end`.
    pub fn with_room_for(end: usize) -> Self {
        Self(vec![Block::ZERO; end.div_ceil(BLOCK_BITS)])
    }

    /// The set of some `numbers` below `end`. Collecting them would grow it again and again.
    pub fn below(end: usize, numbers: impl Iterator<Item = usize>) -> Self {
        let mut bits = Self::with_room_for(end);
        bits.extend(numbers);
        bits
    }

    #[inline]
    pub fn word(&self, index: usize) -> u64 {
        self.0.get(index / 8).map_or(0, |block| block.data[index % 8])
    }

    #[inline]
    pub(super) fn block(&self, index: usize) -> &Block {
        self.0.get(index).unwrap_or(&Block::ZERO)
    }

    #[inline]
    pub fn get(&self, index: usize) -> bool {
        self.word(index / 64) >> (index % 64) & 1 == 1
    }

    #[inline]
    pub fn insert(&mut self, index: usize) {
        self.insert_word(index / 64, 1 << (index % 64));
    }

    #[inline]
    pub fn remove(&mut self, index: usize) {
        self.remove_word(index / 64, 1 << (index % 64));
    }

    #[inline]
    pub fn set(&mut self, index: usize, value: bool) {
        if value { self.insert(index) } else { self.remove(index) }
    }

    /// Sets the bits of `word` in the word at `index`.
    #[inline]
    pub fn insert_word(&mut self, index: usize, word: u64) {
        self.block_mut(index / 8).data[index % 8] |= word;
    }

    #[inline]
    pub fn remove_word(&mut self, index: usize, word: u64) {
        if let Some(block) = self.0.get_mut(index / 8) {
            block.data[index % 8] &= !word;
        }
    }

    #[inline]
    fn block_mut(&mut self, block: usize) -> &mut Block {
        if block >= self.0.len() {
            self.grow(block + 1);
        }
        &mut self.0[block]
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

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(is_clear)
    }

    /// Whether it has any storage. That is quicker to ask than whether it is empty.
    #[inline]
    pub fn has_words(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn count(&self) -> usize {
        let words = self.0.iter().filter(|block| !is_clear(block)).flat_map(|block| block.data);
        words.map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let blocks = self.0.iter().enumerate().filter(|(_, block)| !is_clear(block));
        let words = blocks.flat_map(|(index, block)| (8 * index..).zip(block.data));
        words.flat_map(|(index, word)| super::ones(index, word))
    }

    /// Its greatest number below `end`.
    pub fn last_below(&self, end: usize) -> Option<usize> {
        let last = end.min(self.0.len() * BLOCK_BITS).checked_sub(1)?;
        let (mut index, mut word) =
            (last / 64, self.word(last / 64) & u64::MAX >> (63 - last % 64));
        while word == 0 {
            index = index.checked_sub(1)?;
            if index % 8 == 7 {
                index = 8 * self.0[..=index / 8].iter().rposition(|block| !is_clear(block))? + 7;
            }
            word = self.word(index);
        }
        Some(index * 64 + word.ilog2() as usize)
    }

    /// Becomes the numbers of `all` that it does not have.
    pub fn complement_in(&mut self, all: &Self) {
        self.0.resize(all.0.len(), Block::ZERO);
        for (ours, theirs) in self.0.iter_mut().zip(&all.0) {
            ours.data = std::array::from_fn(|word| theirs.data[word] & !ours.data[word]);
        }
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0
            .iter()
            .zip(&other.0)
            .any(|(ours, theirs)| ours.data.iter().zip(theirs.data).any(|(a, b)| a & b != 0))
    }

    pub fn is_within(&self, other: &Self) -> bool {
        let is_within = |(at, ours): (usize, &Block)| {
            ours.data.iter().zip(other.block(at).data).all(|(a, b)| a & !b == 0)
        };
        std::ptr::eq(self, other) || self.0.iter().enumerate().all(is_within)
    }

    pub fn insert_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), Block::ZERO);
        self.combine(other, |ours, theirs| ours | theirs);
    }

    pub fn retain_all(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        self.combine(other, |ours, theirs| ours & theirs);
    }

    pub fn remove_all(&mut self, other: &Self) {
        self.combine(other, |ours, theirs| ours & !theirs);
    }

    /// The operators of a block take one that is borrowed as a slice of bits, which is many times slower.
    fn combine(&mut self, other: &Self, combined: impl Fn(u64, u64) -> u64) {
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            ours.data = std::array::from_fn(|at| combined(ours.data[at], theirs.data[at]));
        }
    }
}

#[inline]
pub(super) fn is_clear(block: &Block) -> bool {
    block.data.iter().fold(0, |any, word| any | word) == 0
}

impl Extend<usize> for Bits {
    fn extend<I: IntoIterator<Item = usize>>(&mut self, indices: I) {
        indices.into_iter().for_each(|index| self.insert(index));
    }
}

impl FromIterator<usize> for Bits {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        let mut bits = Self::default();
        bits.extend(indices);
        bits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_number_below_an_end_is_found_across_words_and_blocks() {
        let numbers = [3, 63, 64, 511, 512, 2100];
        let bits = Bits::from_iter(numbers);
        for end in (0..2700).chain([usize::MAX]) {
            assert_eq!(bits.last_below(end), numbers.into_iter().rfind(|&number| number < end));
        }
    }
}
