//! Values that many users share, found by key and then known by a small number.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, RandomState};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The number of an entry of a [`SharedTable`]. It is used again once the entry is gone.
pub(crate) type Slot = u32;

#[derive(Clone)]
struct Entry<K, V> {
    key: K,
    hash: u64,
    value: V,
    users: usize,
}

/// An entry goes with its last user, unless the table keeps some unused entries.
#[derive(Clone)]
pub(crate) struct SharedTable<K, V> {
    entries: Vec<Option<Entry<K, V>>>,
    /// Users choose the keys, so their hashes are seeded. That is slow, and so each is worked out only once.
    by_hash: FxHashMap<u64, SmallVec<[Slot; 2]>>,
    hasher: RandomState,
    free: Vec<Slot>,
    /// The entries that have no user, the longest unused first.
    unused: VecDeque<Slot>,
    most_unused: usize,
}

impl<K: Eq + Hash, V> SharedTable<K, V> {
    /// A table for values that are costly to make and are soon wanted again.
    pub fn keeping_unused(most_unused: usize) -> Self {
        Self { most_unused, ..Self::default() }
    }

    pub fn acquire(&mut self, key: K, make: impl FnOnce(&K) -> V) -> Slot {
        let hash = self.hasher.hash_one(&key);
        let slot = self.slot_of(&key, hash).unwrap_or_else(|| {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() as Slot - 1
            });
            self.entries[slot as usize] = Some(Entry { value: make(&key), key, hash, users: 0 });
            self.by_hash.entry(hash).or_default().push(slot);
            slot
        });
        self.entry_mut(slot).users += 1;
        if self.entry_mut(slot).users == 1 {
            self.unused.retain(|&other| other != slot);
        }
        slot
    }

    /// Returns the entry that this has removed, if any.
    pub fn release(&mut self, slot: Slot) -> Option<(K, V)> {
        self.entry_mut(slot).users -= 1;
        if self.entry_mut(slot).users == 0 {
            self.unused.push_back(slot);
        }
        let is_over = self.unused.len() > self.most_unused;
        let oldest = self.unused.pop_front_if(|_| is_over)?;
        let entry = self.entries[oldest as usize].take()?;
        if let Some(mut alike) = self.by_hash.remove(&entry.hash).filter(|alike| alike.len() > 1) {
            alike.retain(|slot| *slot != oldest);
            self.by_hash.insert(entry.hash, alike);
        }
        self.free.push(oldest);
        Some((entry.key, entry.value))
    }

    fn slot_of(&self, key: &K, hash: u64) -> Option<Slot> {
        self.by_hash.get(&hash)?.iter().copied().find(|&slot| self.get(slot).0 == key)
    }

    fn entry_mut(&mut self, slot: Slot) -> &mut Entry<K, V> {
        self.entries[slot as usize].as_mut().expect("the slot has a user")
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> (&K, &V) {
        let entry = self.entries[slot as usize].as_ref().expect("the slot has a user");
        (&entry.key, &entry.value)
    }

    pub fn find(&self, key: &K) -> Option<&V> {
        self.slot_of(key, self.hasher.hash_one(key)).map(|slot| self.get(slot).1)
    }

    #[inline(always)]
    pub fn prefetch(&self, slot: Slot) {
        self.entries.get(slot as usize).into_iter().for_each(crate::prefetch::all);
    }

    pub fn value_mut(&mut self, slot: Slot) -> &mut V {
        &mut self.entry_mut(slot).value
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    pub fn is_used(&self, slot: Slot) -> bool {
        self.entries.get(slot as usize).is_some_and(Option::is_some)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &K, &V)> {
        let entries = (0..).zip(&self.entries);
        entries.filter_map(|(slot, entry)| entry.as_ref().map(|e| (slot, &e.key, &e.value)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Slot, &K, &mut V)> {
        let entries = (0..).zip(&mut self.entries);
        entries.filter_map(|(slot, entry)| entry.as_mut().map(|e| (slot, &e.key, &mut e.value)))
    }
}

impl<K, V> Default for SharedTable<K, V> {
    fn default() -> Self {
        let (entries, by_hash, hasher, free, unused) = Default::default();
        Self { entries, by_hash, hasher, free, unused, most_unused: 0 }
    }
}
