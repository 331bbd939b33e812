//! One shared copy of each distinct value, such as a name or a pattern, so that testing for
//! equality only compares pointers.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) struct Interned<T>(Arc<T>);

/// The lock is taken when a value is made, never when one is compared, cloned or dropped.
pub(crate) struct Table<T>(Mutex<Option<Entries<T>>>);

struct Entries<T> {
    live: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: Eq + Hash> Table<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Keeps other threads out for as long as the result lives.
    pub fn hold(&self) -> impl Sized {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn intern(&self, value: T) -> Interned<T> {
        let mut guard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entries = guard.get_or_insert_with(|| Entries { live: HashSet::new(), sweep_at: 0 });
        if let Some(found) = entries.live.get(&value) {
            return Interned(found.clone());
        }
        // Sweeping when the table has doubled frees unused values at constant amortised cost.
        if entries.live.len() >= entries.sweep_at {
            entries.live.retain(|entry| Arc::strong_count(entry) > 1);
            entries.sweep_at = 2 * entries.live.len() + 64;
            entries.live.shrink_to(entries.sweep_at);
        }
        let value = Arc::new(value);
        entries.live.insert(value.clone());
        Interned(value)
    }
}

impl<T> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Clone for Interned<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> PartialEq for Interned<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Interned<T> {}

impl<T> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<T: Ord> Ord for Interned<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl<T: Ord> PartialOrd for Interned<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: fmt::Debug> fmt::Debug for Interned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_values_are_freed_and_used_ones_stay_shared() {
        let table = Table::new();
        let kept = table.intern(0);
        (1..10_000).for_each(|value| drop(table.intern(value)));
        assert_eq!(kept, table.intern(0));
        assert!(table.0.lock().unwrap().as_ref().unwrap().live.len() < 100);
    }
}
