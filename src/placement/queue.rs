//! One member's waiting requests, in the order that they are tried.
//!
//! If a request does not fit, neither does a later one of the same class and duration. So a round walks only the
//! *heads*, and any number of requests that are alike cost it no more than one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use super::classes::ClassId;
use super::plan::SearchCache;

use crate::id::RequestId;
use crate::resources::{Amount, Name};
use crate::time::RunTime;

/// A request's place in its queue: the highest priority first, and then the oldest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub priority: Reverse<i32>,
    pub age: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Entry {
    pub place: Place,
    pub request: RequestId,
    pub class: ClassId,
    pub duration: RunTime,
}

/// Requests of one kind fit, or do not fit, alike.
pub(super) type QueueKind = (ClassId, RunTime);

type Head = (RequestId, QueueKind);

impl Entry {
    #[inline]
    fn of_head((&place, &(request, (class, duration))): (&Place, &Head)) -> Self {
        Self { place, request, class, duration }
    }

    #[inline]
    pub fn kind(self) -> QueueKind {
        (self.class, self.duration)
    }
}

#[derive(Clone, Default)]
pub(super) struct Queue {
    /// Where the member is in the pass under way.
    pub cursor: Cursor,
    /// How many tasks its requests want, whether or not the framework is active.
    pub wanted: Amount,
    /// The first request of each kind and priority, and any other that follows one which failed for
    /// a reason of its own.
    heads: BTreeMap<Place, Head>,
    by_kind: BTreeMap<(QueueKind, Place), RequestId>,
    /// Every request in the queue needs at least this much. It only serves to refuse early.
    pub least: Vec<(Name, Amount)>,
}

#[derive(Clone, Default)]
pub(super) struct Cursor {
    /// The rest of the cursor is valid only in the pass with this number.
    pass: u64,
    /// The requests up to this one have had their turn.
    passed: Option<Place>,
    /// The request whose turn it is, if that is known.
    pub current: Option<Entry>,
    /// How far the searches for that request have come.
    cache: Option<Box<SearchCache>>,
    /// The cache holds only while the same room is kept. This is the version of the bookings.
    bookings: u64,
}

impl Cursor {
    #[inline]
    pub fn take_cache(&mut self, bookings: u64) -> Box<SearchCache> {
        let is_valid = std::mem::replace(&mut self.bookings, bookings) == bookings;
        self.cache.take().filter(|_| is_valid).unwrap_or_default()
    }

    #[inline]
    pub fn keep_cache(&mut self, cache: Box<SearchCache>) {
        self.cache = Some(cache);
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        self.cache.iter().for_each(|cache| crate::prefetch::all(&**cache));
    }
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn insert(&mut self, entry: Entry, needs: &[(Name, Amount)]) {
        if self.is_empty() {
            self.least = needs.to_vec();
        }
        self.least.retain_mut(|(name, least)| {
            let need = needs.iter().find(|need| need.0 == *name);
            need.inspect(|need| *least = need.1.min(*least)).is_some()
        });
        let before = self.by_kind.range(..(entry.kind(), entry.place)).next_back();
        if before
            .is_none_or(|(key, _)| (key.0, key.1.priority) != (entry.kind(), entry.place.priority))
        {
            self.heads.insert(entry.place, (entry.request, entry.kind()));
        }
        self.by_kind.insert((entry.kind(), entry.place), entry.request);
        self.forget_current();
    }

    pub fn remove(&mut self, entry: Entry) {
        self.by_kind.remove(&(entry.kind(), entry.place));
        if self.heads.remove(&entry.place).is_some() {
            self.promote_follower(entry);
        }
        self.forget_current();
    }

    /// Gives a turn to the next request of the same kind as `entry`.
    pub fn promote_follower(&mut self, entry: Entry) {
        let mut later = self.by_kind.range((Excluded((entry.kind(), entry.place)), Unbounded));
        if let Some((&(kind, place), &request)) =
            later.next().filter(|next| next.0.0 == entry.kind())
        {
            self.heads.insert(place, (request, kind));
        }
    }

    pub fn forget_current(&mut self) {
        (self.cursor.current, self.cursor.cache) = (None, None);
    }

    /// The first request that has not had its turn in `pass`, and whose kind is worth one.
    #[inline]
    pub fn next(
        &mut self,
        pass: u64,
        mut is_worth_a_turn: impl FnMut(QueueKind) -> bool,
    ) -> Option<Entry> {
        if self.cursor.pass != pass {
            self.cursor = Cursor { pass, ..Cursor::default() };
        }
        if self.cursor.current.is_none() {
            let is_due = |(_, head): &(_, &Head)| is_worth_a_turn(head.1);
            // A walk over the whole map takes a third of the time of one over a range of it.
            let found = match self.cursor.passed {
                None => self.heads.iter().find(is_due),
                Some(passed) => self.heads.range((Excluded(passed), Unbounded)).find(is_due),
            };
            self.cursor.current = found.map(Entry::of_head);
        }
        self.cursor.current
    }

    /// The heads that have not had their turn in `pass`.
    pub fn upcoming(&self, pass: u64) -> impl Iterator<Item = Entry> {
        let passed = self.cursor.passed.filter(|_| self.cursor.pass == pass);
        let later = self.heads.range((passed.map_or(Unbounded, Excluded), Unbounded));
        later.map(Entry::of_head)
    }

    /// Ends the turns in `pass` of all requests up to `last`.
    pub fn pass_over_up_to(&mut self, last: Place, pass: u64) {
        self.cursor = Cursor { pass, passed: Some(last), ..Cursor::default() };
    }

    /// Ends the turn of the request that [`next`](Self::next) gave.
    pub fn pass_over(&mut self, entry: Entry) {
        self.cursor.passed = Some(entry.place);
        self.forget_current();
    }

    pub fn highest_priority(&self) -> Option<i32> {
        self.heads.first_key_value().map(|(place, _)| place.priority.0)
    }

    /// Whether the queue has the entry, and a round would come to it or to an earlier one like it.
    pub fn reaches(&self, entry: Entry) -> bool {
        let before = self.by_kind.range(..(entry.kind(), entry.place)).next_back();
        self.by_kind.get(&(entry.kind(), entry.place)) == Some(&entry.request)
            && (self.heads.contains_key(&entry.place)
                || before.is_some_and(|b| b.0.0 == entry.kind()))
    }

    pub fn len(&self) -> usize {
        self.by_kind.len()
    }
}
