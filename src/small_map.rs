//! A sorted map for a few entries. Each of thousands of members has several, and a tree's first node
//! alone has room for eleven.

/// So many keys are tested for equality before any is ordered.
const COMPARED_FIRST: usize = 8;

#[derive(Clone, PartialEq)]
pub(crate) struct SmallMap<K, V>(Vec<(K, V)>);

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Ord + Clone, V: Default> SmallMap<K, V> {
    fn find(&self, key: &K) -> Result<usize, usize> {
        // Names are equal by pointer, and are ordered by their text, which takes far longer.
        let among_first = self.0.iter().take(COMPARED_FIRST).position(|entry| entry.0 == *key);
        among_first.map_or_else(|| self.0.binary_search_by(|entry| entry.0.cmp(key)), Ok)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.find(key).ok().map(|at| &self.0[at].1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.find(key).ok().map(|at| &mut self.0[at].1)
    }

    /// The key's value, which is the default if it had none.
    pub fn entry(&mut self, key: &K) -> &mut V {
        let at = self.find(key).unwrap_or_else(|at| {
            self.0.reserve_exact(1);
            self.0.insert(at, (key.clone(), V::default()));
            at
        });
        &mut self.0[at].1
    }

    pub fn remove(&mut self, key: &K) {
        if let Ok(at) = self.find(key) {
            self.0.remove(at);
        }
    }

    /// The entries, in the order of their keys.
    pub fn iter(&self) -> std::slice::Iter<'_, (K, V)> {
        self.0.iter()
    }
}
