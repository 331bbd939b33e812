//! Real time, as the allocator's clock follows it and as readers are judged by it.

use std::time::{Duration, Instant};

use crate::{Allocator, sync};

/// Moving the clock looks for overdue offers and adds a line to a recording, so calls closer together
/// than this see the same time.
const STEP: Duration = Duration::from_millis(1);

pub(super) struct Clock {
    /// The moment that the allocator's clock shows.
    shown: Instant,
    /// Since when the service has been due to work without a break.
    busy_since: Instant,
    /// How much of one stretch of work counts against readers. They may be waiting for the service
    /// all that time, but one that is gone must time out even if the service never rests.
    counted: Duration,
    /// All that has not counted.
    stalls: Duration,
}

impl Clock {
    pub fn new(read_timeout: Duration) -> Self {
        let now = sync::now();
        Self { shown: now, busy_since: now, counted: read_timeout / 10, stalls: Duration::ZERO }
    }

    /// What the allocator's clock would show if it were moved now.
    pub fn now(&self, allocator: &Allocator) -> Duration {
        allocator.now() + (sync::now() - self.shown)
    }

    /// The same, less the time for which the service was held up.
    pub fn for_readers(&self, allocator: &Allocator) -> Duration {
        self.now(allocator).saturating_sub(self.stalls + self.stall_at(sync::now()))
    }

    fn stall_at(&self, moment: Instant) -> Duration {
        (moment - self.busy_since).saturating_sub(self.counted)
    }

    /// Waits between two stretches of work, for at most `timeout`. Waking late is a stall too.
    pub fn rest<T>(&mut self, timeout: Duration, wait: impl FnOnce(Duration) -> T) -> T {
        let start = sync::now();
        self.stalls += self.stall_at(start);
        let outcome = wait(timeout);
        self.busy_since = start + timeout.min(sync::now() - start);
        outcome
    }

    pub fn forget_stalls(&mut self) {
        (self.stalls, self.busy_since) = (Duration::ZERO, sync::now());
    }

    pub fn is_behind(&self, now: Instant) -> bool {
        now - self.shown >= STEP
    }

    pub fn move_to(&mut self, now: Instant, allocator: &mut Allocator) {
        // Whole microseconds, so that the allocator's rounding cannot add up to a drift.
        let step = Duration::from_micros((now - self.shown).as_micros() as u64);
        if step.is_zero() {
            return;
        }
        match allocator.advance(step) {
            Ok(()) => self.shown += step,
            // Time is kept by `now` alone from here on, so rounds stay on their interval.
            Err(error) => tracing::debug!(%error, "the allocator's clock has stopped"),
        }
    }
}
