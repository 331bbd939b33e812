//! Each member's unanswered offers, and the figures of those that have ended.

use crate::id::OfferId;
use crate::time::Time;

/// How many offers have ended, and for how long they were open in all.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Closed {
    pub offers: u64,
    pub micros: u64,
}

impl Closed {
    #[inline]
    pub fn one(made: Time, ended: Time) -> Self {
        Self { offers: 1, micros: ended.0 - made.0 }
    }

    #[inline]
    pub fn add(&mut self, other: Self) {
        self.offers += other.offers;
        self.micros = self.micros.saturating_add(other.micros);
    }
}

#[derive(Clone, Default)]
pub(super) struct OfferList {
    /// Its unanswered offers, oldest round first, among answered ones that are weeded out in bulk.
    pub ids: Vec<OfferId>,
    pub open: usize,
    pub closed: Closed,
}

impl OfferList {
    #[inline(always)]
    pub fn push(&mut self, id: OfferId) {
        self.ids.push(id);
        self.open += 1;
    }

    #[inline]
    pub fn close(&mut self, closed: Closed) {
        self.open -= closed.offers as usize;
        self.closed.add(closed);
        if self.open == 0 {
            self.ids.clear();
        }
    }

    #[inline]
    pub fn needs_weeding(&self) -> bool {
        self.ids.len() > 8 * self.open + 256
    }
}
