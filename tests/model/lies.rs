//! Proof that the checker's checks can fail. Each script keeps every promise, until the engine is
//! told something other than the checker's books are.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32};

use fairshard::Config;
use fairshard::log::Replay;
use serde_json::{Value, json};

use crate::promises::Step::{Call, Flood, Pass, Rest, Settle, StopVictims};
use crate::promises::{self, Engine, Options, Promise, Script, Step};

fn agent(name: &str) -> Step {
    let attributes = "block:b;rack:r;model:m";
    Call(json!({"op": "add_agent", "agent": name, "resources": "gpu:4", "attributes": attributes}))
}

/// A request for all of an agent, unless `fields` say otherwise.
fn ask(framework: &str, number: u32, fields: Value) -> Step {
    let name = format!("j{number}");
    let mut line =
        json!({"op": "request", "framework": framework, "request": name, "resources": "gpu:4"});
    line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    Call(line)
}

fn borrower() -> Step {
    ask("a", 0, json!({"preemptible": true}))
}

fn guarantee() -> Step {
    Call(json!({"op": "set_quota", "role": "b", "guarantees": "gpu:4"}))
}

/// Plays the steps on one agent, with a framework in each of the roles `a` and `b`. Returns the
/// report that the lie leads to.
fn check(promise: Promise, steps: &[Step], lie: fn(Engine, &mut Value)) -> String {
    let framework = |name| Call(json!({"op": "add_framework", "framework": name, "roles": [name]}));
    let configure = Call(json!({"op": "configure", "preemption": true, "hold_after": 0}));
    let script = Script {
        origin: "by hand".into(),
        steps: [&[configure, agent("n0"), framework("a"), framework("b")], steps].concat(),
        shards: 1,
        twins: Engine::TWINS.into(),
        no_ops: Vec::new(),
        restores_after_rounds: false,
    };
    promises::check(script.clone(), Options::default()).unwrap_or_else(|log| panic!("{log}"));
    let options = Options { only: Some(promise), tamper: Some(lie), ..Options::default() };
    let report = promises::check(script, options).expect_err("the lie is not noticed");
    assert!(report.starts_with(&format!("# {promise:?}:")), "{report}");
    report
}

fn set(line: &mut Value, op: &str, key: &str, value: Value) {
    if line["op"] == op {
        line[key] = value;
    }
}

fn drop_call(line: &mut Value, op: &str) {
    if line["op"] == op {
        *line = json!({"op": "status"});
    }
}

#[test]
fn a_cap_that_is_passed_is_reported_as_a_shrunk_log_that_replays() {
    let capped = ask("a", 0, json!({"resources": "gpu:1", "count": 2, "max_per_agent": 1}));
    let log = check(Promise::Safety, &[Rest, capped, Rest], |_, line| {
        set(line, "request", "max_per_agent", Value::Null)
    });
    assert_eq!(log.lines().count(), 6, "{log}");
    let mut replay = Replay::new(Config::default());
    for line in log.lines() {
        replay.apply(line).unwrap();
    }
    assert_eq!(replay.allocator().counters().tasks_placed, 1);
}

#[test]
fn a_twin_that_differs_is_seen() {
    let steps = [ask("a", 0, json!({"count": 2, "duration": 30})), Rest];
    let lie = |engine, line: &mut Value| {
        if matches!(engine, Engine::Padded | Engine::Restored) {
            set(line, "configure", "bookings", 0.into());
        }
    };
    check(Promise::NothingChangesNothing, &steps, lie);
    check(Promise::MemoryDecidesNothing, &steps, lie);
}

#[test]
fn a_round_that_leaves_work_is_seen() {
    check(Promise::NothingIsLeftUndone, &[borrower(), Rest], |_, line| drop_call(line, "place"));
}

#[test]
fn a_victim_that_stops_for_nobody_is_seen() {
    let high = ask("a", 1, json!({"priority": 1}));
    let steps = [borrower(), Rest, high, Rest, StopVictims { stride: 1 }, Rest];
    check(Promise::VictimsStopForSomebody, &steps, |_, line| drop_call(line, "finish"));
}

#[test]
fn a_request_that_starves_is_seen() {
    let steps = [ask("a", 0, json!({"count": 2})), Rest, Flood(Vec::new())];
    check(Promise::NobodyStarves, &steps, |_, line| drop_call(line, "finish"));
}

#[test]
fn a_time_that_is_missed_is_seen() {
    let steps = [ask("a", 0, json!({"count": 2, "duration": 30})), Pass { ticks: 4 }];
    check(Promise::TimeIsKept, &steps, |_, line| set(line, "request", "duration", 10.into()));
}

#[test]
fn an_eviction_without_a_right_is_seen() {
    let steps = [borrower(), Rest, ask("a", 1, json!({})), Rest];
    check(Promise::OnlyTheTableEvicts, &steps, |_, line| {
        if line["request"] == "j1" {
            line["priority"] = 1.into();
        }
    });
}

#[test]
fn evictions_without_end_are_seen() {
    static PRIORITY: AtomicI32 = AtomicI32::new(1);
    static HAS_ASKED: AtomicBool = AtomicBool::new(false);
    let steps = [borrower(), Rest, ask("a", 1, json!({})), Settle { is_renamed: true }];
    // The waiting request and its victim outbid each other, and a new weight keeps the brake off.
    check(Promise::ItSettles, &steps, |_, line| {
        let next = PRIORITY.fetch_add(1, Relaxed);
        if line["op"] == "request" {
            line["priority"] = next.into();
            HAS_ASKED.store(true, Relaxed);
        } else if line["op"] == "advance" {
            *line = match HAS_ASKED.swap(false, Relaxed) {
                true => json!({"op": "set_weight", "role": "b", "weight": 1 + next % 1000}),
                false => {
                    json!({"op": "amend", "framework": "a", "request": "j1", "priority": next})
                }
            };
        }
    });
}

#[test]
fn a_repair_that_is_passed_is_seen() {
    let gang = ask("a", 0, json!({"resources": "gpu:2", "count": 2, "gang": true}));
    let other = ask("b", 1, json!({"resources": "gpu:2"}));
    let activate = Call(json!({"op": "activate_framework", "framework": "a"}));
    let steps = [gang, Rest, other, Step::Requeue { which: 0 }, activate, Rest];
    check(Promise::RepairsGoFirst, &steps, |_, line| {
        set(line, "activate_framework", "op", "deactivate_framework".into())
    });
}

#[test]
fn a_guarantee_that_does_not_come_back_is_seen() {
    let steps = [borrower(), Rest, guarantee(), ask("b", 1, json!({})), Rest];
    check(Promise::GuaranteeComesBack, &steps, |_, line| {
        set(line, "configure", "preemption", false.into())
    });
}

#[test]
fn a_needless_victim_is_seen() {
    let steps = [borrower(), Rest, agent("n1"), ask("a", 1, json!({"priority": 1})), Rest];
    check(Promise::NoVictimIsNeedless, &steps, |_, line| {
        if line["agent"] == "n1" {
            line["taints"] = json!(["t"]);
        }
    });
}

#[test]
fn an_idle_guarantee_that_is_given_away_is_seen() {
    let steps = [guarantee(), ask("a", 0, json!({})), Rest];
    check(Promise::IdleGuaranteesAreHeldBack, &steps, |_, line| drop_call(line, "set_quota"));
}

#[test]
fn a_priority_that_gets_no_victim_is_seen() {
    let steps = [borrower(), Rest, ask("a", 1, json!({"priority": 1})), Rest];
    check(Promise::PriorityGetsItsVictims, &steps, |_, line| {
        set(line, "request", "evicts", false.into())
    });
}

#[test]
fn a_victim_that_does_more_harm_than_needed_is_seen() {
    let low = |number, priority: i32| {
        ask("a", number, json!({"priority": priority, "preemptible": true}))
    };
    let steps =
        [agent("n1"), low(0, 0), low(1, 1), Rest, ask("a", 2, json!({"priority": 5})), Rest];
    check(Promise::TheLeastHarm, &steps, |_, line| {
        if line["request"] == "j0" {
            line["priority"] = 2.into();
        }
    });
}

#[test]
fn a_victim_for_room_that_is_coming_is_seen() {
    let high = ask("a", 2, json!({"priority": 1}));
    let steps = [
        ask("b", 1, json!({})),
        Rest,
        agent("n1"),
        borrower(),
        Rest,
        Step::Stop { which: 0 },
        high,
        Rest,
    ];
    check(Promise::NoVictimIsNeedless, &steps, |_, line| drop_call(line, "stopping"));
}
