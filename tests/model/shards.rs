//! The work that placement shares among shards, against the same calls on one shard.

use std::time::Duration;

use fairshard::{
    AgentSpec, Allocator, Config, FrameworkSpec, PlacementRound, Quota, Request, Strategy,
};

use crate::choices::Choices;
use crate::seeds;

/// The rounds of a cluster that is kept full by a long queue of requests, which `shape` finishes.
fn rounds(
    config: Config,
    seed: u64,
    shape: fn(Request, &mut Choices<'_>) -> Request,
) -> Vec<PlacementRound> {
    let (mut allocator, c) = (Allocator::new(config), &mut Choices::Seed(seed));
    for number in 0..70 {
        let total = format!("cpus:{};gpu:{{a,b,c,d}}", c.of(&[8, 12, 16])).parse().unwrap();
        allocator.add_agent(AgentSpec::new(format!("n{number}"), total)).unwrap();
    }
    allocator.set_quota("o0/t0", Quota::default().guarantees("gpu:20".parse().unwrap())).unwrap();
    let team = |number| {
        FrameworkSpec::new(format!("f{number}")).role(format!("o{}/t{}", number % 2, number % 10))
    };
    let teams =
        Vec::from_iter((0..20).map(|number| allocator.add_framework(team(number)).unwrap()));
    let (mut rounds, mut running) = (Vec::new(), Vec::new());
    for round in 0..6 {
        for number in 0..100 {
            let asked =
                format!("cpus:{};gpu:{}", c.between(1, 6), c.of(&["0.25", "0.5", "1", "2"]));
            let request = Request::new(format!("j{round}-{number}"), asked.parse().unwrap());
            let team = teams[c.below(10 + 2 * round)];
            allocator.request(team, shape(request.count(c.between(1, 3)), c)).unwrap();
        }
        let outcome = allocator.place();
        allocator.check_invariants().unwrap();
        running.extend(outcome.placements.iter().map(|placement| placement.task));
        let is_over = |task: &mut _| {
            outcome.evictions.iter().any(|victim| victim.task.task == *task) || c.below(20) == 0
        };
        running.extract_if(.., is_over).for_each(|task| allocator.finish(task).unwrap());
        allocator.advance(Duration::from_secs(10)).unwrap();
        rounds.push(outcome);
    }
    rounds
}

/// Returns the rounds of all seeds.
fn compare(config: Config, shape: fn(Request, &mut Choices<'_>) -> Request) -> Vec<PlacementRound> {
    let on_any_shards = |seed| {
        let alone = rounds(config.clone(), seed, shape);
        for (shards, threshold) in [(2, 1), (5, 8)] {
            let shared =
                rounds(config.clone().shards(shards).parallel_threshold(threshold), seed, shape);
            assert!(shared == alone, "seed {seed} differs on {shards} shards");
        }
        alone
    };
    seeds(3).flat_map(on_any_shards).collect()
}

#[test]
fn a_deep_backlog_names_the_same_victims() {
    let rounds = compare(Config::default().preemption(true), |request, c| {
        request.preemptible().priority(c.of(&[0, 0, 0, 1]))
    });
    assert!(rounds.iter().any(|round| !round.evictions.is_empty()));
}

#[test]
fn bookings_start_the_same_tasks() {
    let config = Config::default().bookings(8).hold_after(Duration::ZERO);
    let rounds =
        compare(config, |request, c| request.duration(Duration::from_secs(c.between(5, 50))));
    assert!(rounds.iter().any(|round| !round.overdue.is_empty()));
}

#[test]
fn least_waste_picks_the_same_devices() {
    let rounds = compare(Config::default(), |request, _| request.strategy(Strategy::LeastWaste));
    assert!(
        rounds.iter().flat_map(|round| &round.placements).any(|task| !task.fractions().is_empty())
    );
}
