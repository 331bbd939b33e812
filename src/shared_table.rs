//! Values that many users share, found by key and then known by a small number.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

/// The number of an entry of a [`SharedTable`]. It is used again once the entry is gone.
pub(crate) type Slot = u32;

#[derive(Clone)]
struct Entry<K, V> {
    key: K,
    value: V,
    users: usize,
}

/// An entry goes with its last user, unless the table keeps some unused entries.
#[derive(Clone)]
pub(crate) struct SharedTable<K, V> {
    entries: Vec<Option<Entry<K, V>>>,
    by_key: HashMap<K, Slot>,
    free: Vec<Slot>,
    /// The entries that have no user, the longest unused first.
    unused: VecDeque<Slot>,
    most_unused: usize,
}

impl<K: Clone + Eq + Hash, V> SharedTable<K, V> {
    /// A table for values that are costly to make and are soon wanted again.
    pub fn keeping_unused(most_unused: usize) -> Self {
        Self { most_unused, ..Self::default() }
    }

    pub fn acquire(&mut self, key: K, make: impl FnOnce(&K) -> V) -> Slot {
        let slot = *self.by_key.entry(key).or_insert_with_key(|key| {
            let slot = self.free.pop().unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() as Slot - 1
            });
            self.entries[slot as usize] =
                Some(Entry { key: key.clone(), value: make(key), users: 0 });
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
        self.by_key.remove(&entry.key);
        self.free.push(oldest);
        Some((entry.key, entry.value))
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
        self.by_key.get(key).map(|&slot| self.get(slot).1)
    }

    #[inline(always)]
    pub fn prefetch(&self, slot: Slot) {
        self.entries.get(slot as usize).into_iter().for_each(crate::prefetch::all);
    }

    pub fn value_mut(&mut self, slot: Slot) -> &mut V {
        &mut self.entry_mut(slot).value
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    /// Every slot that has been used, whether or not it is now.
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
        let (entries, by_key, free, unused) = Default::default();
        Self { entries, by_key, free, unused, most_unused: 0 }
    }
}
