//! Answers that the shortcuts for large clusters could get wrong.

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
