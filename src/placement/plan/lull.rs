//! How long the clock alone cannot change what a round's searches have found.
//!
//! As the clock moves, a batch that starts now runs into more bookings and more maintenance. So a failure that
//! counting has shown stays one. A greedy search may come out otherwise with less room, though, and history
//! fades. Whatever rests on those says here how long it holds.

use std::cell::Cell;

use super::Context;
use crate::placement::bookings::Scene;
use crate::time::{RunTime, Time};

pub struct Lull {
    until: Cell<Time>,
    /// The least difference between two shares with history that has decided anything.
    closest_call: Cell<f64>,
}

impl Default for Lull {
    fn default() -> Self {
        Self { until: Cell::new(Time::NEVER), closest_call: Cell::new(f64::INFINITY) }
    }
}

impl Lull {
    /// Notes a result that holds until a batch of this `duration` comes to run into something else.
    pub fn rests_on_window(&self, duration: RunTime, scene: Scene<'_>) {
        if self.until.get() > scene.now() {
            let next = scene.next_obstacle(scene.now() + duration);
            let last = next.and_then(|next| duration.latest_start_for(next));
            self.until.update(|until| last.map_or(until, |last| until.min(Time(last.0 + 1))));
        }
    }

    /// Notes a result that may differ at any later moment.
    pub fn rests_on_clock(&self) {
        self.until.set(Time::default());
    }

    /// Notes a result that holds while two shares with history have not made up their `difference`.
    #[inline]
    pub fn rests_on_history(&self, difference: f64) {
        self.closest_call.update(|closest| closest.min(difference.abs()));
    }

    /// Until when all that was noted holds.
    pub fn end(&self, scene: Scene<'_>) -> Time {
        let closest = self.closest_call.get();
        let by_history = closest.is_finite().then(|| scene.fairness.tree.steady_until(closest));
        self.until.get().min(by_history.unwrap_or(Time::NEVER))
    }
}

impl Context<'_> {
    /// As [`Lull::rests_on_window`], if this is in a round.
    pub fn rests_on_window(self, duration: RunTime) {
        self.caches
            .into_iter()
            .for_each(|caches| caches.lull.rests_on_window(duration, self.scene));
    }

    /// As [`Lull::rests_on_clock`], if this is in a round.
    pub fn rests_on_clock(self) {
        self.caches.into_iter().for_each(|caches| caches.lull.rests_on_clock());
    }
}
