//! Finding the few least of many values, on several shards.

use super::Shards;

/// Keeps the `count` least of the values that it is given, which must all differ.
#[repr(align(128))]
pub(crate) struct Least<T> {
    count: usize,
    /// Up to twice as many as are wanted, so that each trimming is paid for.
    pub values: Vec<T>,
    /// The least of the values that are not kept. Nothing from this on is of interest.
    pub bound: Option<T>,
}

impl<T: Ord + Copy> Least<T> {
    #[inline]
    pub fn push(&mut self, value: T) {
        if self.bound.is_none_or(|bound| value < bound) {
            self.values.push(value);
            if self.values.len() > self.count.saturating_mul(2) {
                self.trim();
            }
        }
    }

    fn trim(&mut self) {
        if self.values.len() > self.count {
            self.bound = Some(*self.values.select_nth_unstable(self.count).1);
            self.values.truncate(self.count);
        }
    }
}

impl Shards {
    /// The `count` least of the values that `find` pushes for the `items`, in no particular order.
    /// They and their bound are the same on any number of `shards`.
    pub fn least<T: Ord + Copy + Send, I>(
        &self,
        (shards, count): (usize, usize),
        items: impl Iterator<Item = I> + Send,
        find: impl Fn(&mut Least<T>, I) + Sync,
    ) -> Least<T> {
        let empty = |_| Least { count, values: Vec::new(), bound: None };
        let mut each: Vec<_> = (0..shards).map(empty).collect();
        self.share(&mut each, items, find);
        let mut all = each.pop().expect("there is a shard");
        let others = each.into_iter().flat_map(|other| other.values.into_iter().chain(other.bound));
        others.for_each(|value| all.push(value));
        all.trim();
        all
    }
}

#[cfg(all(test, not(fairshard_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_least_and_their_bound_do_not_depend_on_the_shards() {
        for (shards, count) in [(1, 1), (1, 70), (2, 1), (3, 70), (7, 1008), (7, 1009), (2, 5000)] {
            let shuffled = (0..1009).map(|number| number * 317 % 1009);
            let mut least = Shards::new(shards, 0).least((shards, count), shuffled, Least::push);
            least.values.sort_unstable();
            assert!(least.values.into_iter().eq(0..count.min(1009)));
            assert_eq!(least.bound, (count < 1009).then_some(count));
        }
    }
}
