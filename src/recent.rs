//! A cache of the few values that were used last.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// It keeps at `MOST` so many values.
pub(crate) struct Recent<K, V, const MOST: usize> {
    /// Each value with the number of its last use.
    kept: FxHashMap<K, (V, u64)>,
    uses: u64,
}

impl<K, V, const MOST: usize> Default for Recent<K, V, MOST> {
    fn default() -> Self {
        Self { kept: FxHashMap::default(), uses: 0 }
    }
}

impl<K: Eq + Hash, V: Default, const MOST: usize> Recent<K, V, MOST> {
    /// The key's value, which is the default if it has none or has lost it.
    pub fn entry(&mut self, key: K) -> &mut V {
        if self.kept.len() == MOST && !self.kept.contains_key(&key) {
            let oldest = self.kept.values().map(|kept| kept.1).min();
            self.kept.retain(|_, kept| Some(kept.1) != oldest);
        }
        self.uses += 1;
        let (value, last_used) = self.kept.entry(key).or_default();
        *last_used = self.uses;
        value
    }
}
