//! GPU jobs and bookings in a closed loop, on small seeded clusters.
//!
//! The test keeps its own account of what runs where, and works out by brute force what could start
//! and when. It asks the allocator for nothing but rounds, start times and verdicts.
//! `FAIRSHARD_SEEDS=5000 cargo test --test schedule` tries more seeds.

mod job;
mod node;
mod rules;
mod world;

use fairshard::Ordering;

use crate::world::{Theme, World};

fn run(theme: Theme) -> World {
    let seeds = std::env::var("FAIRSHARD_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let mut worlds = (0..seeds).map(|seed| {
        let mut world = World::new(theme, seed);
        world.run();
        world
    });
    let first = worlds.next().unwrap();
    worlds.fold(first, |mut sum, world| {
        sum.seen.extend(world.seen.iter().copied());
        sum
    })
}

fn assert_seen(world: &World, events: &[&str]) {
    for event in events {
        assert!(world.seen.contains(event), "no seed came to: {event}");
    }
}

#[test]
fn whatever_has_room_starts_and_gets_what_it_asked_for() {
    let world = run(Theme { elastic: true, mishaps: true, ..Theme::default() });
    assert_seen(&world, &["a fraction", "a gang in one rack", "parts", "an extra", "fewest racks"]);
}

#[test]
fn with_true_durations_each_booking_starts_by_its_time() {
    let theme =
        Theme { ordering: Ordering::Fifo, bookings: 4, all_timed: true, ..Theme::default() };
    assert_seen(&run(theme), &["a promise kept", "backfill", "the earliest time"]);
}

#[test]
fn a_forecast_comes_true() {
    let theme = Theme { bookings: 2, all_timed: true, history: true, ..Theme::default() };
    assert_seen(&run(theme), &["a forecast"]);
}

#[test]
fn bookings_work_with_holds_early_ends_and_lost_agents() {
    let theme =
        Theme { bookings: 3, elastic: true, mishaps: true, history: true, ..Theme::default() };
    assert_seen(&run(theme), &["backfill", "overdue", "an adoption"]);
}

#[test]
fn all_of_it_works_with_quota_and_preemption() {
    let theme =
        Theme { bookings: 3, elastic: true, mishaps: true, contested: true, ..Theme::default() };
    assert_seen(&run(theme), &["a victim", "a guest evicted"]);
    assert_seen(&run(Theme { bookings: 0, ..theme }), &["a victim", "victims in one rack"]);
}
