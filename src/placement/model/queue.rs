//! One member's waiting requests, in the order that they are tried.
//!
//! If a request does not fit, neither does a later one of the same class. So a round walks only the
//! *heads*, and any number of requests that are alike cost it no more than one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::Grade;
use super::classes::ClassId;
use crate::id::RequestId;
use crate::resources::{Amount, Name};
use crate::time::Time;

/// A request's place in its queue: the highest grade first, and then the oldest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub grade: Reverse<Grade>,
    /// When it began to wait. Requests of one moment keep the order in which they were sent.
    pub since: Time,
    pub age: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub place: Place,
    pub request: RequestId,
    pub class: ClassId,
}

#[derive(Clone, Default)]
pub struct Queue {
    /// Moves on whenever a request comes or goes.
    version: u64,
    /// How many tasks its requests want, whether or not the framework is active.
    pub(super) wanted: Amount,
    /// The first request of each class and grade.
    heads: BTreeMap<Place, (RequestId, ClassId)>,
    by_class: BTreeMap<(ClassId, Place), RequestId>,
    least: Vec<(Name, Amount)>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn len(&self) -> usize {
        self.by_class.len()
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn wanted(&self) -> Amount {
        self.wanted
    }

    /// Every request in the queue needs at least this much. It only serves to refuse early.
    pub fn least(&self) -> &[(Name, Amount)] {
        &self.least
    }

    pub fn highest_grade(&self) -> Grade {
        self.heads.first_key_value().map_or(Grade::LOWEST, |(place, _)| place.grade.0)
    }

    /// Fetches the front of the queue.
    #[inline]
    pub fn prefetch(&self) {
        if let Some((place, head)) = self.heads.first_key_value() {
            let (places, heads) = (std::ptr::from_ref(place), std::ptr::from_ref(head));
            for at in [0, 2, 4, 6] {
                crate::prefetch::line(places.wrapping_add(at));
                crate::prefetch::line(heads.wrapping_add(at));
            }
        }
    }

    /// All its requests, in no particular order.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.by_class.iter().map(|(&(class, place), &request)| Entry { place, request, class })
    }

    /// The first head after `passed` that is `wanted`.
    #[inline]
    pub fn find_head(
        &self,
        passed: Option<Place>,
        mut wanted: impl FnMut(Entry) -> bool,
    ) -> Option<Entry> {
        let find = |(&place, &(request, class)): (&Place, &(RequestId, ClassId))| {
            Some(Entry { place, request, class }).filter(|&entry| wanted(entry))
        };
        // A walk over the whole map takes a third of the time of one over a range of it.
        match passed {
            None => self.heads.iter().find_map(find),
            Some(passed) => self.heads.range((Excluded(passed), Unbounded)).find_map(find),
        }
    }

    /// Whether no other request has the class and grade of `entry`.
    #[inline]
    pub fn has_none_like(&self, entry: Entry) -> bool {
        self.heads.len() == self.by_class.len()
            || (self.would_be_head(entry) && self.follower(entry).is_none())
    }

    /// The next request of the same class and grade as `entry`.
    pub fn follower(&self, entry: Entry) -> Option<Entry> {
        let mut later = self.by_class.range((Excluded((entry.class, entry.place)), Unbounded));
        let (&(class, place), &request) = later.next()?;
        let is_alike = (class, place.grade) == (entry.class, entry.place.grade);
        is_alike.then_some(Entry { place, request, class })
    }

    fn would_be_head(&self, entry: Entry) -> bool {
        let before = self.by_class.range(..(entry.class, entry.place)).next_back();
        before.is_none_or(|(key, _)| (key.0, key.1.grade) != (entry.class, entry.place.grade))
    }

    pub(super) fn insert(&mut self, entry: Entry, needs: &[(Name, Amount)]) {
        if self.is_empty() {
            self.least = needs.to_vec();
        }
        self.least.retain_mut(|(name, least)| {
            super::amount_of(needs, name).inspect(|&need| *least = need.min(*least)).is_some()
        });
        if self.would_be_head(entry) {
            if let Some(follower) = self.follower(entry) {
                self.heads.remove(&follower.place);
            }
            self.heads.insert(entry.place, (entry.request, entry.class));
        }
        self.by_class.insert((entry.class, entry.place), entry.request);
        self.version += 1;
    }

    pub(super) fn remove(&mut self, entry: Entry) {
        self.by_class.remove(&(entry.class, entry.place));
        if self.heads.remove(&entry.place).is_some()
            && let Some(follower) = self.follower(entry)
        {
            self.heads.insert(follower.place, (follower.request, follower.class));
        }
        self.version += 1;
    }

    pub fn contains(&self, entry: Entry) -> bool {
        self.by_class.get(&(entry.class, entry.place)) == Some(&entry.request)
    }

    /// Whether the queue has the entry, as a head if it should be one.
    pub fn has(&self, entry: Entry) -> bool {
        self.contains(entry) && self.heads.contains_key(&entry.place) == self.would_be_head(entry)
    }
}
