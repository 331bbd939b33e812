//! Siblings in order: a sorted list in short chunks.
//!
//! A round reads from the front and moves one entry a little way back, which an array does faster
//! than any tree. Chunks bound the cost of a long move.

use std::collections::VecDeque;

use crate::id::NodeId;

/// Where a node stands among its siblings, least first. The node is the last tie-break.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Key([u64; 3]);

const NODE_BITS: u32 = 24;

impl Key {
    /// Not in the ranking.
    pub const ABSENT: Self = Self([u64::MAX; 3]);

    #[inline]
    pub fn new(first: u64, second: u64, third: u64, node: NodeId) -> Self {
        Self([first, second, third << NODE_BITS | u64::from(node.0)])
    }

    #[inline]
    pub fn node(self) -> NodeId {
        NodeId(self.0[2] as u32 & ((1 << NODE_BITS) - 1))
    }

    #[inline]
    pub fn is_absent(self) -> bool {
        self.0[2] == u64::MAX
    }

    /// Branches let the next turn start before this one's divisions are over, which measures
    /// faster than a comparison without them.
    #[inline(always)]
    pub fn precedes(&self, other: &Self) -> bool {
        let ([a, b, c], [x, y, z]) = (&self.0, &other.0);
        if a != x {
            a < x
        } else if b != y {
            b < y
        } else {
            c < z
        }
    }

    pub fn words(self) -> [u64; 3] {
        self.0
    }
}

/// A chunk splits in two when it passes this length.
const CHUNK: usize = 32;

/// Removing an entry moves those before it, and leaves a gap at the front.
#[derive(Debug, Clone, Default)]
struct Chunk {
    keys: Vec<Key>,
    gap: usize,
}

impl Chunk {
    #[inline(always)]
    fn live(&self) -> &[Key] {
        &self.keys[self.gap..]
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.gap == self.keys.len()
    }

    #[inline]
    fn ends_before(&self, key: &Key) -> bool {
        self.keys.last().is_some_and(|last| last.precedes(key))
    }

    /// What a grant does to a node with few siblings.
    #[inline(always)]
    fn move_back(&mut self, old: Key, new: Key) {
        let mut keys = self.keys[self.gap..].iter_mut();
        let mut hole = keys.find(|key| key.0[2] == old.0[2]).expect("the key is ranked");
        for next in keys {
            if !next.precedes(&new) {
                break;
            }
            *hole = *next;
            hole = next;
        }
        *hole = new;
    }

    #[inline(always)]
    fn remove(&mut self, key: Key) {
        let mut keys = self.keys[self.gap..].iter_mut();
        let mut carried = *keys.next().expect("the key is ranked");
        while carried.0[2] != key.0[2] {
            std::mem::swap(&mut carried, keys.next().expect("the key is ranked"));
        }
        self.gap += 1;
    }

    /// Returns the later half if the chunk has grown too long.
    #[inline(always)]
    fn insert(&mut self, key: Key) -> Option<Self> {
        if self.keys.len() == self.keys.capacity() {
            self.make_room();
        }
        self.keys.push(key);
        let mut keys = self.keys[self.gap..].iter_mut().rev();
        let mut hole = keys.next().expect("a key has just been pushed");
        for earlier in keys {
            if !key.precedes(earlier) {
                break;
            }
            *hole = *earlier;
            hole = earlier;
        }
        *hole = key;
        (self.keys.len() - self.gap > CHUNK).then(|| self.split())
    }

    /// Leaves as much room as there are keys, so that closing the gap again is paid for.
    #[inline(never)]
    fn make_room(&mut self) {
        self.keys.drain(..std::mem::take(&mut self.gap));
        self.keys.reserve(self.keys.len());
    }

    #[cold]
    fn split(&mut self) -> Self {
        let mut keys = Vec::with_capacity(CHUNK + 1);
        keys.extend(self.keys.drain(self.gap + CHUNK / 2..));
        Self { keys, gap: 0 }
    }
}

/// No chunk is empty, unless the whole ranking is.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ranking {
    front: Chunk,
    rest: VecDeque<Chunk>,
}

impl Ranking {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.front.is_empty()
    }

    /// Empties it, and keeps the memory of its first chunk.
    pub fn clear(&mut self) {
        self.front.keys.clear();
        self.front.gap = 0;
        self.rest.clear();
    }

    #[inline]
    pub fn first(&self) -> Option<NodeId> {
        self.front.keys.get(self.front.gap).map(|key| key.node())
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        crate::prefetch::line(self.front.keys.as_ptr());
    }

    /// The node, if there is exactly one.
    pub fn only(&self) -> Option<NodeId> {
        self.first().filter(|_| self.rest.is_empty() && self.front.live().len() == 1)
    }

    #[inline(always)]
    pub fn chunks(&self) -> impl Iterator<Item = &[Key]> {
        let chunk = |index: usize| match index.checked_sub(1) {
            None => self.front.live(),
            Some(later) => self.rest[later].live(),
        };
        (0..self.rest.len() + 1).map(chunk)
    }

    pub fn iter(&self) -> impl Iterator<Item = Key> {
        self.chunks().flatten().copied()
    }

    #[inline]
    pub fn copy_nodes_to(&self, list: &mut Vec<NodeId>) {
        self.chunks().for_each(|keys| keys.iter().for_each(|key| list.push(key.node())));
    }

    /// Whether it has more than a few nodes.
    #[inline]
    pub fn is_long(&self) -> bool {
        !self.rest.is_empty()
    }

    /// The first result that `try_node` gives. It is mostly among the first few nodes.
    #[inline(always)]
    pub fn find_map<T>(&self, mut try_node: impl FnMut(NodeId) -> Option<T>) -> Option<T> {
        let (mut keys, mut next_chunk) = (self.front.live(), 0);
        loop {
            for key in keys {
                if let Some(found) = try_node(key.node()) {
                    return Some(found);
                }
            }
            keys = self.rest.get(next_chunk)?.live();
            next_chunk += 1;
        }
    }

    /// The first node that `accept` takes, of those from number `start` on.
    #[inline(always)]
    pub fn find_from(
        &self,
        mut start: usize,
        mut accept: impl FnMut(&Key) -> bool,
    ) -> Option<NodeId> {
        for keys in self.chunks() {
            if let Some(key) = keys.get(start..).unwrap_or_default().iter().find(|key| accept(key))
            {
                return Some(key.node());
            }
            start = start.saturating_sub(keys.len());
        }
        None
    }

    /// Replaces `key` by a `later` one of the same node, both here and in itself.
    #[inline(always)]
    pub fn demote(&mut self, key: &mut Key, later: Key) {
        if self.rest.is_empty() {
            self.front.move_back(*key, later);
        } else {
            self.remove(*key);
            self.insert(later);
        }
        *key = later;
    }

    /// Moves a node, or adds or removes it if one of the keys is absent.
    #[inline(always)]
    pub fn replace(&mut self, old: Key, new: Key) {
        // Where nodes take turns, each goes from the front to the back, past all the others.
        let stays_among = || !self.front.ends_before(&new);
        match self.rest.is_empty() && old.precedes(&new) && !new.is_absent() && stays_among() {
            true => self.front.move_back(old, new),
            false => self.move_anywhere(old, new),
        }
    }

    #[inline(never)]
    fn move_anywhere(&mut self, old: Key, new: Key) {
        if !old.is_absent() {
            self.remove(old);
        }
        if !new.is_absent() {
            self.insert(new);
        }
    }

    #[inline(always)]
    fn remove(&mut self, key: Key) {
        if self.front.ends_before(&key) {
            // Members that refuse most agents stay in front, and leave the first chunk short.
            let index = match self.rest[0].ends_before(&key) {
                true => self.first_reaching(key.0[0], key.0[1], key.0[2]),
                false => 0,
            };
            self.rest[index].remove(key);
            if self.rest[index].is_empty() {
                self.rest.remove(index);
            }
        } else {
            self.front.remove(key);
            if self.front.is_empty()
                && let Some(next) = self.rest.pop_front()
            {
                self.front = next;
            }
        }
    }

    /// The first of the later chunks that does not end before a key. The key comes word by word, so
    /// that the caller can keep it in registers.
    #[inline(never)]
    fn first_reaching(&self, first: u64, second: u64, third: u64) -> usize {
        self.rest.partition_point(|chunk| chunk.ends_before(&Key([first, second, third])))
    }

    #[inline(always)]
    fn insert(&mut self, key: Key) {
        let place = match self.rest.back() {
            None => 0,
            Some(last) if last.live()[0].precedes(&key) => self.rest.len(),
            // A grant mostly sends its member to near the end.
            Some(_)
                if self.rest.len() > 1
                    && self.rest[self.rest.len() - 2].live()[0].precedes(&key) =>
            {
                self.rest.len() - 1
            }
            Some(_) if !self.front.ends_before(&key) => 0,
            Some(_) => 1 + self.first_reaching(key.0[0], key.0[1], key.0[2]),
        };
        let chunk = if place == 0 { &mut self.front } else { &mut self.rest[place - 1] };
        if let Some(later) = chunk.insert(key) {
            self.rest.insert(place, later);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fairness::Seed;

    #[test]
    fn stays_sorted_through_moves_insertions_and_removals() {
        let mut keys = vec![Key::ABSENT; 400];
        let mut ranking = Ranking::default();
        for step in 0..20_000 {
            let roll = |salt, sides| Seed::new(step, salt).value() % sides;
            let node = NodeId(roll(0, 400) as u32);
            let new = match roll(1, 5) {
                0 => Key::ABSENT,
                _ => Key::new(roll(2, 4), roll(3, 4), roll(4, 50), node),
            };
            ranking.replace(std::mem::replace(&mut keys[node], new), new);
        }
        keys.retain(|key| !key.is_absent());
        keys.sort_by_key(|key| key.words());
        assert_eq!(ranking.iter().collect::<Vec<_>>(), keys);
    }
}
