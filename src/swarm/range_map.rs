//! A value for each port of some ranges, at a cost that does not grow with a range's width.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// Holds ranges that do not overlap, each under its first number.
pub(super) struct RangeMap<T>(BTreeMap<u64, (RangeInclusive<u64>, T)>);

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> RangeMap<T> {
    /// One of the entries that share a number with `range`.
    pub fn overlap(&self, range: &RangeInclusive<u64>) -> Option<&(RangeInclusive<u64>, T)> {
        let (_, last) = self.0.range(..=*range.end()).next_back()?;
        (last.0.end() >= range.start()).then_some(last)
    }

    /// Gives the numbers of `range` this value. Returns each value that is replaced, with the first
    /// number that it lost.
    pub fn insert(&mut self, range: RangeInclusive<u64>, value: T) -> Vec<(u64, T)> {
        let (low, high, mut replaced) = (*range.start(), *range.end(), Vec::new());
        while let Some((old, value)) = self.overlap(&range).cloned() {
            let (start, end) = old.into_inner();
            self.0.remove(&start);
            if start < low {
                self.0.insert(start, (start..=low - 1, value.clone()));
            }
            if high < end {
                self.0.insert(high + 1, (high + 1..=end, value.clone()));
            }
            replaced.push((start.max(low), value));
        }
        self.0.insert(low, (range, value));
        replaced
    }

    pub fn into_entries(self) -> impl Iterator<Item = (RangeInclusive<u64>, T)> {
        self.0.into_values()
    }
}
