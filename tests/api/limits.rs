use std::time::Duration;

use fairshard::log::Replay;
use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Limits, Refuse, Request};
use serde_json::json;

use crate::{run, snapshot};

fn list(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

#[test]
fn input_past_a_limit_is_refused() {
    let agent =
        |resources: String| json!({"op": "add_agent", "agent": "a", "resources": resources});
    let framework = |key: &str, value| json!({"op": "add_framework", "framework": "g", key: value});
    let pattern =
        |text: &str| framework("constraints", json!({"*": [[{"field": "zone", "matches": text}]]}));
    let mut replay = Replay::new(Config::default());
    run(&mut replay, [r#"{"op":"add_framework","framework":"f"}"#]);
    for line in [
        json!({"op": "status", "padding": " ".repeat(Limits::LINE_BYTES)}),
        json!({"op": "add_agent", "agent": "a".repeat(Limits::NAME_BYTES + 1), "resources": ""}),
        json!({"op": "set_weight", "role": list(Limits::DEPTH + 1, "/", |_| "r".into()), "weight": 2}),
        agent(list(Limits::ITEMS + 1, ";", |_| "cpus:1".into())),
        agent(format!("gpu:{{{}}}", list(Limits::ITEMS + 1, ",", |n| format!("u{n}")))),
        agent(list(Limits::RESOURCE_NAMES + 1, ";", |n| format!("r{n}:1"))),
        framework("roles", (0..=Limits::ROLES_PER_FRAMEWORK).map(|n| format!("r{n}")).collect()),
        framework(
            "min_allocatable",
            json!({"*": list(Limits::CLAUSES + 1, "|", |_| "cpus:1".into())}),
        ),
        pattern("((a{1000}){1000}){1000}"),
        json!({"op": "request", "framework": "f", "request": "r", "resources": "cpus:1", "gang": true, "count": 1_000_000_000}),
    ] {
        let error = replay.apply(&line.to_string()).unwrap_err().to_string();
        assert!(error.contains("limit") && error.len() < 400, "{error}");
    }
    replay.allocator().check_invariants().unwrap();
}

#[test]
fn a_billion_tasks_and_all_ports_are_just_numbers() -> fairshard::Result<()> {
    let mut allocator = Allocator::default();
    allocator.add_agent(AgentSpec::new("a", format!("cpus:2;ports:[0-{}]", u64::MAX).parse()?))?;
    let framework = allocator.add_framework(FrameworkSpec::new("f"))?;
    allocator.request(
        framework,
        Request::new("r", "cpus:1;ports:1000000".parse()?).count(1_000_000_000),
    )?;
    let placed = allocator.place().placements;
    assert_eq!(placed[1].resources.to_string(), "cpus:1;ports:[1000000-1999999]");
    assert_eq!(allocator.status().frameworks[0].waiting_tasks, 999_999_998);
    allocator.check_invariants()
}

#[test]
fn a_filter_past_the_limit_replaces_the_first_to_expire() -> fairshard::Result<()> {
    let mut allocator = Allocator::default();
    let agent = allocator.add_agent(AgentSpec::new("a", "cpus:1".parse()?))?;
    allocator.add_framework(FrameworkSpec::new("f"))?;
    for port in 0..=Limits::FILTERS_PER_AGENT {
        allocator.resize_agent(agent, format!("cpus:1;ports:[{port}-{port}]").parse()?)?;
        let offer = allocator.allocate().offers.remove(0);
        allocator.decline(offer.id, Refuse::MAX)?;
        allocator.advance(Duration::from_secs(1))?;
    }
    assert_eq!(allocator.counters().filters_live, Limits::FILTERS_PER_AGENT as u64);
    for (port, offers) in [(1, 0), (0, 1)] {
        allocator.resize_agent(agent, format!("cpus:1;ports:[{port}-{port}]").parse()?)?;
        assert_eq!(allocator.allocate().offers.len(), offers);
    }
    allocator.check_invariants()
}

#[test]
fn ports_fragmented_past_the_limit_on_input_survive_a_snapshot() {
    let used = |first: usize| {
        let ports = list(Limits::ITEMS, ",", |n| format!("{0}-{0}", first + 4 * n));
        json!({"framework": "f", "resources": format!("ports:[{ports}]")})
    };
    let agent = json!({"op": "add_agent", "agent": "a", "resources": "cpus:1;ports:[0-99999]", "used": [used(0), used(2)]});
    let mut replay = Replay::new(Config::default());
    run(
        &mut replay,
        [r#"{"op":"add_framework","framework":"f"}"#, &agent.to_string(), r#"{"op":"allocate"}"#],
    );
    let saved = snapshot(&replay);
    assert!(snapshot(&Allocator::restore(&saved[..], 1).unwrap().into()) == saved);
}
