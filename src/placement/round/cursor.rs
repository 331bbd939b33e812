//! How far a pass has come through one member's queue.

use crate::placement::model::{Entry, Place, Queue};
use crate::placement::plan::SearchCache;

#[derive(Default)]
pub struct Cursor {
    /// The rest is valid only in the pass with this number.
    pass: u64,
    /// How many steps the round had taken at the member's first turn in that pass.
    pub began_at: u64,
    /// The requests up to this one have had their turn.
    passed: Option<Place>,
    /// The request whose turn it is, if that is known, as of a version of the queue.
    current: Option<Entry>,
    queue_version: u64,
    /// Requests that are no heads, and get a turn since one like them has failed for a reason of its own.
    followers: Vec<Entry>,
    /// How far the searches for the current request have come, as of a version of the bookings.
    cache: Option<Box<SearchCache>>,
    bookings_version: u64,
}

impl Cursor {
    /// Goes back to the front of the queue, unless the cursor has been used in this pass.
    #[inline]
    pub fn enter(&mut self, pass: u64, steps: u64, queue: &Queue) {
        if self.pass != pass {
            *self = Self { pass, began_at: steps, ..Self::default() };
        }
        self.follow(queue);
    }

    /// Forgets the current request and its search, if the queue has changed.
    #[inline]
    pub fn follow(&mut self, queue: &Queue) {
        if std::mem::replace(&mut self.queue_version, queue.version()) != queue.version() {
            (self.current, self.cache) = (None, None);
        }
    }

    #[inline]
    pub fn current(&self) -> Option<Entry> {
        self.current
    }

    /// Finds the first request that has not had its turn, and is `worth` one.
    pub fn advance(
        &mut self,
        queue: &Queue,
        mut worth: impl FnMut(Entry) -> bool,
    ) -> Option<Entry> {
        // A follower that has left the queue hands its turn on.
        self.followers.retain_mut(|entry| {
            let next = if queue.contains(*entry) { Some(*entry) } else { queue.follower(*entry) };
            next.inspect(|next| *entry = *next).is_some_and(|next| Some(next.place) > self.passed)
        });
        let follower = self.followers.iter().copied().filter(|&entry| worth(entry)).min();
        let (start, passed) = (self.passed, &mut self.passed);
        let is_next = |head: Entry| {
            let is_next = follower.is_some_and(|follower| follower < head) || worth(head);
            // One that is skipped has had its turn, as it would have if nothing were remembered.
            *passed = if is_next { *passed } else { Some(head.place) };
            is_next
        };
        self.current = queue.find_head(start, is_next).into_iter().chain(follower).min();
        self.current
    }

    /// Ends the turn of the current request.
    pub fn pass_over(&mut self, entry: Entry) {
        (self.passed, self.current, self.cache) = (Some(entry.place), None, None);
    }

    /// Gives a turn to the next request like `entry`.
    pub fn promote_follower(&mut self, entry: Entry, queue: &Queue) {
        self.followers.extend(queue.follower(entry));
    }

    #[inline]
    pub fn take_cache(&mut self, bookings_version: u64) -> Box<SearchCache> {
        let is_valid =
            std::mem::replace(&mut self.bookings_version, bookings_version) == bookings_version;
        self.cache.take().filter(|_| is_valid).unwrap_or_default()
    }

    /// The current request with its search, if that can resume in this pass, queue and version of the bookings.
    #[inline]
    pub fn resumable(
        &mut self,
        pass: u64,
        queue: &Queue,
        bookings_version: u64,
    ) -> Option<(Entry, &mut SearchCache)> {
        let is_valid = (self.pass, self.queue_version, self.bookings_version)
            == (pass, queue.version(), bookings_version);
        self.current.zip(self.cache.as_deref_mut().filter(|cache| is_valid && cache.can_resume()))
    }

    #[inline]
    pub fn keep_cache(&mut self, cache: Box<SearchCache>) {
        self.cache = Some(cache);
    }

    #[inline(always)]
    pub fn cache(&self) -> Option<&SearchCache> {
        self.cache.as_deref()
    }
}
