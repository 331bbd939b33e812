//! GPU jobs and bookings in a closed loop, on small seeded clusters.
//!
//! The test keeps its own account of what runs where, and works out by brute force what could start
//! and when. It asks the allocator for nothing but rounds, start times and verdicts.
//! `FAIRSHARD_SEEDS=1000 cargo test --test schedule` tries more seeds.

mod guarantees;
mod job;
mod node;
mod rules;
mod world;

use std::collections::BTreeSet;

use fairshard::Ordering;

use crate::world::{Theme, World};

/// Runs the seeds, and up to five times as many until each of the `events` has come up.
fn run(theme: Theme, events: &[&str]) {
    let seeds = std::env::var("FAIRSHARD_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    let mut seen = BTreeSet::new();
    for seed in 0..5 * seeds {
        if seed >= seeds && events.iter().all(|event| seen.contains(event)) {
            break;
        }
        let mut world = World::new(theme, seed);
        world.run();
        seen.append(&mut world.seen);
    }
    for event in events {
        assert!(seen.contains(event), "no seed came to: {event}");
    }
}

#[test]
fn whatever_has_room_starts_and_gets_what_it_asked_for() {
    let theme = Theme { elastic: true, mishaps: true, ..Theme::default() };
    run(theme, &["a fraction", "a gang in one rack", "parts", "an extra", "fewest racks"]);
}

#[test]
fn with_true_durations_each_booking_starts_by_its_time() {
    let theme =
        Theme { ordering: Ordering::Fifo, bookings: 4, all_timed: true, ..Theme::default() };
    run(theme, &["a promise kept", "backfill", "the earliest time"]);
}

#[test]
fn a_forecast_comes_true() {
    let theme = Theme { bookings: 2, all_timed: true, history: true, ..Theme::default() };
    run(theme, &["a forecast"]);
}

#[test]
fn bookings_work_with_holds_early_ends_and_lost_agents() {
    let theme =
        Theme { bookings: 3, elastic: true, mishaps: true, history: true, ..Theme::default() };
    run(theme, &["backfill", "overdue", "an adoption"]);
}

#[test]
fn all_of_it_works_with_quota_and_preemption() {
    let theme =
        Theme { bookings: 3, elastic: true, mishaps: true, contested: true, ..Theme::default() };
    run(theme, &["a victim", "a guest evicted"]);
    run(Theme { bookings: 0, ..theme }, &["a victim"]);
}
