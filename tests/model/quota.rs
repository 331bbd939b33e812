//! What nested quota promises, checked on the engine's own offers and without the reference.

use std::collections::BTreeMap;

use fairshard::{
    AgentSpec, Allocator, Config, FrameworkSpec, Quota, Refuse, Request, Resources, Role,
};

use crate::choices::Choices;
use crate::seeds;

const ROLES: [&str; 8] = ["eng", "eng/a", "eng/a/x", "eng/a/y", "eng/b", "web", "web/a", "db"];
const NAMES: [&str; 2] = ["cpus", "gpu"];

/// Whole units, by role and name.
type Table = BTreeMap<(&'static str, &'static str), u64>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Rounds {
    Offers,
    Placements,
}

fn quota(guarantees: &str, limits: &str) -> Quota {
    Quota::default().guarantees(guarantees.parse().unwrap()).limits(limits.parse().unwrap())
}

fn usage(allocator: &Allocator, role: &str, name: &str) -> u64 {
    let status = allocator.status().roles.into_iter().find(|listed| listed.role.as_str() == role);
    status.and_then(|listed| listed.usage.get(name)).unwrap_or_default().thousandths() / 1000
}

fn add_greedy(allocator: &mut Allocator, role: &str) {
    let id = allocator.add_framework(FrameworkSpec::new(role).role(role)).unwrap();
    for name in NAMES {
        allocator
            .request(id, Request::new(name, format!("{name}:1").parse().unwrap()).count(1000))
            .unwrap();
    }
}

/// Runs a round in which all is taken, and returns whether there was anything.
fn take_all(allocator: &mut Allocator, rounds: Rounds) -> bool {
    if rounds == Rounds::Placements {
        return !allocator.place().placements.is_empty();
    }
    let offers = allocator.allocate().offers;
    offers
        .iter()
        .for_each(|offer| allocator.accept(offer.id, &offer.resources, Refuse::NONE).unwrap());
    !offers.is_empty()
}

/// Sets quotas at random, and returns the guarantees and limits of those that were consistent.
fn set_quotas(allocator: &mut Allocator, choices: &mut Choices<'_>) -> [Table; 2] {
    let mut tables = [Table::new(), Table::new()];
    for role in ROLES {
        let drawn = [(1, 8), (0, 14)].map(|(least, most)| {
            NAMES
                .map(|name| choices.maybe(3, |c| (name, c.between(least, most))))
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
        });
        let [guarantees, limits] = drawn
            .each_ref()
            .map(|list| String::from_iter(list.iter().map(|(name, n)| format!("{name}:{n};"))));
        if allocator.set_quota(role, quota(&guarantees, &limits)).is_ok() {
            for (table, list) in tables.iter_mut().zip(drawn) {
                table.extend(list.into_iter().map(|(name, n)| ((role, name), n)));
            }
        }
    }
    tables
}

fn check_promises(seed: u64, rounds: Rounds) -> usize {
    let mut choices = Choices::Seed(seed);
    let config =
        Config::default().min_allocatable("".parse().unwrap()).shuffle_agents(choices.one_in(2));
    let mut allocator =
        Allocator::new(config.seed(seed).shards(choices.of(&[1, 2, 7])).parallel_threshold(1));
    allocator.start_recording();
    let [guarantees, limits] = set_quotas(&mut allocator, &mut choices);

    // The cluster has room for all guarantees, and little more.
    let promised =
        |name| guarantees.iter().filter(|(key, _)| key.1 == name).map(|(_, n)| n).sum::<u64>();
    let mut missing = NAMES.map(promised).into_iter().max().unwrap() + choices.between(1, 6);
    while missing > 0 {
        let size = choices.between(1, 9).min(missing);
        let devices = Vec::from_iter((0..size).map(|device| format!("u{device}"))).join(",");
        let total: Resources = format!("cpus:{size};gpu:{{{devices}}}").parse().unwrap();
        allocator.add_agent(AgentSpec::new(format!("a{missing}"), total)).unwrap();
        missing -= size;
    }

    // Frameworks come one by one, so that early ones get the chance to take too much.
    let mut present: Vec<Role> = Vec::new();
    for role in choices.list(2, 8, |c| c.of(&ROLES)) {
        if allocator.framework_id(role).is_none() {
            add_greedy(&mut allocator, role);
            present.push(role.parse().unwrap());
        }
        while choices.one_in(2) && take_all(&mut allocator, rounds) {}
    }
    while take_all(&mut allocator, rounds) {}
    allocator.check_invariants().unwrap();
    let log = allocator.take_recording();

    // Nothing is given back, so usage is at its peak.
    for ((role, name), limit) in &limits {
        assert!(
            usage(&allocator, role, name) <= *limit,
            "seed {seed}: {role} passed its {name}\n{log}"
        );
    }
    // What is held back for an idle branch, or stopped by a limit further down, cannot be reached.
    let is_limited_beneath = |role: &str, name| {
        limits.keys().any(|key| key.1 == name && key.0.starts_with(&format!("{role}/")))
    };
    let mut reached = 0;
    for ((role, name), guarantee) in &guarantees {
        let has_idle_branch = guarantees.keys().any(|key| {
            key.0.starts_with(&format!("{role}/")) && !present.iter().any(|p| p.as_str() == key.0)
        });
        let is_willing = present.iter().any(|p| {
            p.as_str() == *role
                || (p.is_within(&role.parse().unwrap()) && !is_limited_beneath(role, *name))
        });
        if is_willing && !has_idle_branch {
            assert!(
                usage(&allocator, role, name) >= *guarantee,
                "seed {seed}: {role} is short of {name}\n{log}"
            );
            reached += 1;
        }
    }
    reached
}

#[test]
fn limits_are_never_passed_and_guarantees_are_reached() {
    for rounds in [Rounds::Offers, Rounds::Placements] {
        let reached: usize = seeds(100).map(|seed| check_promises(seed, rounds)).sum();
        assert!(
            reached >= seeds(100).count() / 4,
            "only {reached} guarantees were put to the test"
        );
    }
}

/// The cpus of `eng/a` and `eng/b` on 24 cpus, with `eng` limited to 10 and `eng/a` guaranteed 6.
fn shares_of_ten(rounds: Rounds, agent_size: usize, present: &[&str]) -> [u64; 2] {
    let mut allocator = Allocator::new(Config::default());
    allocator.set_quota("eng", quota("", "cpus:10")).unwrap();
    allocator.set_quota("eng/a", quota("cpus:6", "")).unwrap();
    for number in 0..24 / agent_size {
        let total = format!("cpus:{agent_size}").parse().unwrap();
        allocator.add_agent(AgentSpec::new(format!("a{number}"), total)).unwrap();
    }
    present.iter().for_each(|role| add_greedy(&mut allocator, role));
    while take_all(&mut allocator, rounds) {}
    ["eng/a", "eng/b"].map(|role| usage(&allocator, role, "cpus"))
}

#[test]
fn a_guarantee_of_six_under_a_limit_of_ten_leaves_four_to_the_sibling() {
    for rounds in [Rounds::Offers, Rounds::Placements] {
        assert_eq!(shares_of_ten(rounds, 1, &["eng/a", "eng/b"]), [6, 4], "{rounds:?}");
        for agent_size in [1, 3, 8, 24] {
            assert_eq!(shares_of_ten(rounds, agent_size, &["eng/b"]), [0, 4], "{rounds:?}");
        }
    }
}
