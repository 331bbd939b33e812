//! The engine against a slow reference, and against its promises, on seeded histories.
//!
//! `FAIRSHARD_SEEDS=500` runs seeds 0 to 499 in each test, and `FAIRSHARD_SEEDS=17..18` runs seed 17.
//! A failure prints its seed, and an event log that leads to it.

#![cfg(all(feature = "log", feature = "snapshot"))]

mod choices;
mod closed_loops;
mod contests;
mod crowd;
mod lab;
mod lies;
mod lottery;
mod preemption;
mod promises;
mod quota;
mod shards;
mod trial;

use std::ops::Range;

use choices::Choices;
use fairshard::Counters;
use trial::Theme;

fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("FAIRSHARD_SEEDS") else { return 0..usual };
    let number = |text: &str| text.parse().expect("FAIRSHARD_SEEDS is a count, or FIRST..END");
    text.split_once("..")
        .map_or_else(|| 0..number(&text), |(first, end)| number(first)..number(end))
}

/// `measure` counts what the theme is about, so that histories in which nothing happens cannot pass.
fn check(theme: Theme, usual: u64, measure: fn(Counters) -> u64) {
    let total: u64 = seeds(usual).map(|seed| measure(trial::run(theme, Choices::Seed(seed)))).sum();
    assert!(total >= usual || seeds(usual) != (0..usual), "only {total} in {usual} histories");
}

#[test]
fn offers_equal_the_reference() {
    check(Theme::Offers, 20, |counters| counters.offers_made);
}

#[test]
fn offers_under_nested_quota_equal_the_reference() {
    check(Theme::Quota, 14, |counters| counters.offers_made);
}

#[test]
fn offers_among_piles_of_filters_equal_the_reference() {
    check(Theme::Filters, 1, |counters| counters.filters_live / 24);
}

#[test]
fn rounds_equal_the_reference_while_hundreds_of_agents_come_and_go() {
    check(Theme::Churn, 1, |counters| counters.offers_made / 100);
}

#[test]
fn placements_equal_the_reference() {
    check(Theme::Placement, 10, |counters| counters.tasks_placed);
}

#[test]
fn placements_among_offer_rounds_equal_the_reference() {
    check(Theme::Mixed, 8, |counters| counters.tasks_placed.min(counters.offers_made));
}

#[test]
fn preemption_on_any_resources_keeps_limits_and_comes_to_rest() {
    check(Theme::Contention, 12, |counters| counters.tasks_preempted);
}

#[test]
fn bytes_drive_a_history_as_a_seed_does() {
    let mut source = Choices::Seed(1);
    let rounds = Theme::ALL.map(|theme| {
        let bytes = source.list(600, 600, |source| source.below(256) as u8);
        trial::run(theme, Choices::Bytes(&[]));
        trial::run(theme, Choices::Bytes(&bytes)).rounds
    });
    assert!(rounds.iter().sum::<u64>() > 0);
}
