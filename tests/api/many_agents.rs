//! Answers that the shortcuts for large clusters, or for many roles, could get wrong.

use std::time::Duration;

use fairshard::Config;
use fairshard::log::{Command, Replay};
use serde_json::{Value, json};

fn run(replay: &mut Replay, line: Value) -> Value {
    let command = Command::parse(&line.to_string()).unwrap().unwrap();
    serde_json::from_str(&replay.reply(command).unwrap().to_string()).unwrap()
}

fn with_a_team(config: Config) -> Replay {
    let mut replay = Replay::new(config);
    run(&mut replay, json!({"op": "add_framework", "framework": "f"}));
    replay
}

#[test]
fn a_gang_is_booked_for_its_scarce_part_however_many_agents_suit_the_other() {
    let replay = &mut with_a_team(Config::default().hold_after(Duration::ZERO));
    for number in 0..=400 {
        let (agent, resources) =
            (format!("n{number}"), if number % 400 == 0 { "gpu:8" } else { "cpus:1" });
        run(replay, json!({"op": "add_agent", "agent": agent, "resources": resources}));
        let task = json!({"op": "adopt", "framework": "f", "task": format!("old{number}.1"), "agent": agent,
            "resources": resources, "duration": 10 + number});
        run(replay, task);
    }
    let parts = json!([{"part": "leader", "resources": "cpus:1"}, {"part": "worker", "resources": "gpu:8", "count": 2}]);
    run(
        replay,
        json!({"op": "request", "framework": "f", "request": "train", "gang": true, "parts": parts}),
    );
    run(replay, json!({"op": "place"}));
    let told = run(replay, json!({"op": "explain", "framework": "f", "request": "train"}));
    assert_eq!(told["starts_at"], 410, "{told}");
}

#[test]
fn requests_that_name_hosts_get_the_agents_with_those_hostnames() {
    let replay = &mut with_a_team(Config::default());
    for (agent, hostname, rack) in
        [("a", "a", "r1"), ("b", "a", "r1"), ("c", "b", "r1"), ("d", "d", "r2")]
    {
        let line = json!({"op": "add_agent", "agent": agent, "hostname": hostname, "resources": "cpus:9",
            "attributes": format!("rack:{rack}")});
        run(replay, line);
    }
    let host = |test: &str, name: &str| json!({"field": "hostname", test: name});
    let rack = |name: &str| json!({"attribute": "rack", "equals": name});
    let cases = [
        (json!([[host("equals", "a")]]), "ab"),
        (json!([[host("equals", "b")]]), "c"),
        (json!([[host("not_equals", "a")]]), "cd"),
        (json!([[host("not_equals", "b"), rack("r1")]]), "ab"),
        (json!([[host("equals", "b")], [rack("r2")]]), "cd"),
        (json!([[host("equals", "d"), rack("r1")]]), ""),
    ];
    for (number, (constraints, expected)) in cases.into_iter().enumerate() {
        let line = json!({"op": "request", "framework": "f", "request": format!("j{number}"), "resources": "cpus:1",
            "count": 4, "max_per_agent": 1, "strategy": "first_fit", "constraints": constraints});
        run(replay, line);
        let round = run(replay, json!({"op": "place"}));
        let agents = round["placements"]
            .as_array()
            .unwrap()
            .iter()
            .map(|task| task["agent"].as_str().unwrap());
        assert_eq!(String::from_iter(agents), expected, "{constraints}");
    }
}

fn add_agents(replay: &mut Replay, count: usize, resources: &str) {
    for number in 0..count {
        run(
            replay,
            json!({"op": "add_agent", "agent": format!("n{number}"), "resources": resources}),
        );
    }
}

/// Runs rounds until none is due. Returns the tasks that they have placed, and how many rounds that took.
fn settle(replay: &mut Replay) -> (Vec<String>, usize) {
    let mut placed = Vec::new();
    for rounds in 1..10 {
        let round = run(replay, json!({"op": "place"}));
        let tasks = round["placements"].as_array().unwrap().iter();
        placed.extend(tasks.map(|task| task["task"].as_str().unwrap().to_owned()));
        replay.allocator().check_invariants().unwrap();
        if replay.allocator().next_deadline() != Some(replay.allocator().now()) {
            return (placed, rounds);
        }
    }
    panic!("the rounds do not settle");
}

#[test]
fn a_long_queue_takes_one_more_round_and_starts_the_same_tasks() {
    let with_waiting = |waiting| {
        let replay = &mut with_a_team(Config::default().hold_after(Duration::ZERO));
        add_agents(replay, 1, "gpu:4");
        let request = |name: &str, gpus: u32, duration: u32| json!({"op": "request", "framework": "f", "request": name, "resources": format!("gpu:{gpus}"), "duration": duration});
        run(replay, request("old", 2, 100));
        run(replay, json!({"op": "place"}));
        run(replay, request("large", 4, 500));
        run(replay, request("short", 1, 50));
        (0..waiting)
            .for_each(|number| _ = run(replay, request(&format!("j{number}"), 2, 200 + number)));
        let first = settle(replay);
        run(replay, json!({"op": "finish", "framework": "f", "task": "short.1"}));
        run(replay, json!({"op": "finish", "framework": "f", "task": "old.1"}));
        (first, settle(replay).0)
    };
    let names = |name: &str| vec![name.to_owned()];
    assert_eq!(with_waiting(10), ((names("short.1"), 1), names("large.1")));
    assert_eq!(with_waiting(5000), ((names("short.1"), 2), names("large.1")));
}

#[test]
fn a_round_that_stops_early_tells_no_time_that_it_has_given_away() {
    let replay =
        &mut Replay::new(Config::default().hold_after(Duration::from_secs(20)).bookings(3));
    add_agents(replay, 2, "gpu:2");
    for team in ["a", "b"] {
        run(replay, json!({"op": "add_framework", "framework": team, "roles": [team]}));
    }
    run(replay, json!({"op": "set_quota", "role": "idle", "guarantees": "gpu:1"}));
    let ask = |replay: &mut Replay, team, name: &str, gpus, duration: Option<u32>, priority| {
        let line = json!({"op": "request", "framework": team, "request": name,
            "resources": format!("gpu:{gpus}"), "duration": duration, "priority": priority});
        run(replay, line);
    };
    let wait = |replay: &mut Replay| run(replay, json!({"op": "advance", "seconds": 10}));
    for (name, duration, priority) in [("b1", 40, 0), ("b2", 50, 0), ("old", 60, 1), ("b3", 30, 0)]
    {
        ask(replay, "b", name, 2, Some(duration), priority);
    }
    settle(replay);
    wait(replay);
    ask(replay, "a", "a1", 2, Some(40), 0);
    ask(replay, "a", "last", 2, None, 0);
    wait(replay);
    settle(replay);
    wait(replay);
    ask(replay, "a", "small", 1, None, 0);
    ask(replay, "b", "urgent", 2, Some(10), 1);
    settle(replay);
    (0..5000).for_each(|number| ask(replay, "a", &format!("large{number}"), 4, None, 0));
    run(replay, json!({"op": "finish", "framework": "b", "task": "old.1"}));

    assert_eq!(run(replay, json!({"op": "place"}))["placements"][0]["task"], "urgent.1");
    let told = run(replay, json!({"op": "explain", "framework": "a", "request": "last"}));
    assert_eq!(told["starts_at"], 30 + 10 + 40 + 50 + 30 + 40, "{told}");
}

#[test]
fn a_task_gets_the_one_booked_agent_whose_booking_starts_after_it_ends() {
    let replay = &mut with_a_team(Config::default().hold_after(Duration::ZERO).bookings(100));
    add_agents(replay, 100, "gpu:4");
    for number in 0..100 {
        let duration = if number == 70 { 1000 } else { 100 + number };
        run(
            replay,
            json!({"op": "adopt", "framework": "f", "task": format!("old{number}.1"),
            "agent": format!("n{number}"), "resources": "gpu:2", "duration": duration}),
        );
        run(
            replay,
            json!({"op": "request", "framework": "f", "request": format!("large{number}"), "resources": "gpu:4"}),
        );
    }
    assert!(settle(replay).0.is_empty());
    for (name, duration) in [("too-long", 1001), ("fits", 1000)] {
        run(
            replay,
            json!({"op": "request", "framework": "f", "request": name, "resources": "gpu:2", "duration": duration}),
        );
    }
    let round = run(replay, json!({"op": "place"}));
    assert_eq!(round["placements"].as_array().unwrap().len(), 1, "{round}");
    assert_eq!(round["placements"][0]["task"], "fits.1");
    assert_eq!(round["placements"][0]["agent"], "n70");
}

#[test]
fn the_earliest_room_may_lie_in_a_gap_before_another_booking() {
    let replay = &mut with_a_team(Config::default().hold_after(Duration::ZERO).bookings(10));
    add_agents(replay, 200, "gpu:4");
    for number in 0..200 {
        for (half, duration) in [
            ("a", if number == 150 { 100 } else { 2000 }),
            ("b", if number == 150 { 500 } else { 3000 }),
        ] {
            run(
                replay,
                json!({"op": "adopt", "framework": "f", "task": format!("old{number}{half}.1"),
                "agent": format!("n{number}"), "resources": "gpu:2", "duration": duration}),
            );
        }
    }
    for (name, gpus, duration, start) in
        [("whole", 4, 9000, 500), ("long", 2, 401, 2000), ("short", 2, 400, 100)]
    {
        run(
            replay,
            json!({"op": "request", "framework": "f", "request": name, "resources": format!("gpu:{gpus}"), "duration": duration}),
        );
        settle(replay);
        let told = run(replay, json!({"op": "explain", "framework": "f", "request": name}));
        assert_eq!(told["starts_at"], start, "{told}");
    }
}

/// Adds an agent with one GPU, on which a `framework` runs a task of the agent's name.
fn add_busy_agent(
    replay: &mut Replay,
    agent: &str,
    rack: &str,
    framework: &str,
    is_preemptible: bool,
) {
    run(
        replay,
        json!({"op": "add_agent", "agent": agent, "resources": "gpu:1", "attributes": {"rack": rack}}),
    );
    let task = json!({"op": "adopt", "framework": framework, "task": format!("{agent}.1"), "agent": agent,
        "resources": "gpu:1", "preemptible": is_preemptible});
    run(replay, task);
}

fn victims(replay: &mut Replay) -> Vec<String> {
    let round = run(replay, json!({"op": "place"}));
    let named = round["preemptions"].as_array().into_iter().flatten();
    let mut names = Vec::from_iter(named.map(|victim| victim["task"].as_str().unwrap().to_owned()));
    names.sort();
    names
}

#[test]
fn an_owed_gang_finds_the_one_rack_that_can_be_cleared() {
    let replay = &mut with_a_team(Config::default().preemption(true).topology(["rack"]));
    // The other racks come first, and their tasks are newer.
    for number in 0..140 {
        let rack = format!("r{number}");
        add_busy_agent(replay, &format!("{rack}a"), &rack, "f", true);
        add_busy_agent(replay, &format!("{rack}b"), &rack, "f", number == 70);
    }
    run(replay, json!({"op": "add_framework", "framework": "owner", "roles": ["owner"]}));
    run(replay, json!({"op": "set_quota", "role": "owner", "guarantees": "gpu:2"}));
    let gang = json!({"op": "request", "framework": "owner", "request": "gang", "resources": "gpu:1", "count": 2,
        "gang": true, "topology": {"preferred": "rack"}});
    run(replay, gang);
    assert_eq!(victims(replay), ["r70a.1", "r70b.1"]);
}

#[test]
fn rivals_with_nothing_for_one_task_still_lose_what_another_can_use() {
    let replay = &mut with_a_team(Config::default().preemption(true));
    // The twenty richest teams run only where the first request may not go.
    for team in 0..21 {
        let name = format!("t{team:02}");
        run(replay, json!({"op": "add_framework", "framework": name, "roles": [name]}));
        let (rack, tasks) = if team < 20 { ("far", 6) } else { ("near", 4) };
        for number in 0..tasks {
            add_busy_agent(replay, &format!("{name}n{number}"), rack, &name, number == 0);
        }
    }
    for number in 0..200 {
        run(
            replay,
            json!({"op": "add_agent", "agent": format!("idle{number}"), "resources": "cpus:1"}),
        );
    }
    let not_far = json!([[{"attribute": "rack", "not_equals": "far"}]]);
    run(
        replay,
        json!({"op": "request", "framework": "f", "request": "a", "resources": "gpu:1", "constraints": not_far}),
    );
    run(replay, json!({"op": "request", "framework": "f", "request": "b", "resources": "gpu:1"}));
    let victims = victims(replay);
    assert_eq!((victims.len(), victims[1].as_str()), (2, "t20n0.1"), "{victims:?}");
}

#[test]
fn only_a_department_of_several_teams_keeps_a_lead_of_a_twentieth() {
    // The seventeenth victim leaves 97 against the 104 that there were. One more would leave 98 against 103.
    // A gang's victims all count against the 120 at first.
    let several = &["lab/a", "lab/b"][..];
    for (roles, is_gang, expected) in [
        (several, false, 17),
        (several, true, 20),
        (&["lab/a"], false, 20),
        (&["lab", "lab"], false, 20),
    ] {
        let replay = &mut with_a_team(Config::default().preemption(true));
        add_agents(replay, 25, "gpu:8");
        for (number, role) in roles.iter().enumerate() {
            run(
                replay,
                json!({"op": "add_framework", "framework": format!("t{number}"), "roles": [role]}),
            );
        }
        run(
            replay,
            json!({"op": "request", "framework": "t0", "request": "sweep", "resources": "gpu:1", "count": 120,
            "preemptible": true}),
        );
        run(replay, json!({"op": "place"}));
        run(
            replay,
            json!({"op": "request", "framework": "f", "request": "train", "resources": "gpu:1", "count": 80}),
        );
        run(replay, json!({"op": "place"}));
        let more = json!({"op": "request", "framework": "f", "request": "more", "resources": "gpu:1", "count": 20, "gang": is_gang});
        run(replay, more);
        assert_eq!(victims(replay).len(), expected, "{roles:?}, {is_gang}");
    }
}

#[test]
fn victims_that_are_of_no_use_to_a_long_task_still_go_for_a_short_one() {
    let replay = &mut with_a_team(Config::default().preemption(true));
    add_agents(replay, 20, "gpu:8");
    for number in 0..20 {
        let team = format!("t{number}");
        run(replay, json!({"op": "add_framework", "framework": team, "roles": [team]}));
        let sweep = json!({"op": "request", "framework": team, "request": "sweep", "resources": "gpu:1", "count": 8,
            "preemptible": true});
        run(replay, sweep);
        run(
            replay,
            json!({"op": "set_maintenance", "agent": format!("n{number}"), "start": 100, "duration": 900}),
        );
    }
    run(replay, json!({"op": "place"}));
    for (request, duration) in [("long", 200), ("short", 50)] {
        run(
            replay,
            json!({"op": "request", "framework": "f", "request": request, "resources": "gpu:1", "duration": duration}),
        );
    }
    let round = run(replay, json!({"op": "place"}));
    let served = Vec::from_iter(
        round["preemptions"].as_array().unwrap().iter().map(|victim| &victim["for"]["request"]),
    );
    assert_eq!(served, ["short"]);
}

#[test]
fn a_department_keeps_its_share_when_several_of_its_teams_change_among_many_roles() {
    let replay = &mut Replay::new(Config::default());
    let resources = "cpus:1000;mem:100000000;slot:3";
    run(replay, json!({"op": "add_agent", "agent": "n", "resources": resources}));
    let mut add = |role: &str, held: &[&str], waits: bool| {
        run(replay, json!({"op": "add_framework", "framework": role, "roles": [role]}));
        for (number, resources) in (1..).zip(held) {
            let task = format!("old.{number}");
            run(
                replay,
                json!({"op": "adopt", "framework": role, "task": task, "agent": "n", "resources": resources}),
            );
        }
        if waits {
            run(
                replay,
                json!({"op": "request", "framework": role, "request": "r", "resources": "slot:1"}),
            );
        }
    };
    add("d/p/a", &["mem:1"], true);
    add("d/p/b", &["cpus:500"], true);
    add("d/p/c", &[], true);
    add("d/p/e", &["mem:2"], false);
    add("d/q", &["cpus:300"], false);
    add("z", &["slot:1"; 3], false);
    (0..60).for_each(|team| add(&format!("t{team}"), &["mem:1000000"], true));
    let mut next_role = |ending: &[(&str, &str)]| {
        for (framework, task) in ending {
            run(replay, json!({"op": "finish", "framework": framework, "task": task}));
        }
        run(replay, json!({"op": "place"}))["placements"][0]["role"].clone()
    };
    assert_eq!(next_role(&[("z", "old.1")]), "t0");
    // The department still has 30% of the cpus, and each other team 1% of the memory.
    assert_eq!(next_role(&[("d/p/a", "old.1"), ("d/p/b", "old.1"), ("z", "old.2")]), "t1");
}
