//! Commands and replies, and `replay` with a state directory.

use fairshard::Config;
use fairshard::log::{Command, Replay, Reply};
use fairshard::store::Store;
use serde_json::{Value, json};

use crate::command::fairshard;
use crate::read;

const START: &str = r#"{"op":"configure","preemption":true,"offer_timeout":1e10}
{"op":"add_agent","agent":"a","resources":"cpus:4;gpu:{g0}"}
{"op":"add_agent","agent":"b","resources":"cpus:4;gpu:{g1}"}
{"op":"add_framework","framework":"f","requests_only":true}
{"op":"request","framework":"f","request":"j","resources":"gpu:1","count":2,"gang":true}
{"op":"place"}
"#;

fn replies(options: &[&str], log: &str) -> Vec<Value> {
    let (status, out, err) =
        fairshard(&[&["replay", "-", "--replies"], options].concat(), log.as_bytes());
    assert_eq!((status, &*err), (0, ""));
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The reply to a line that follows [`START`].
fn reply_to(line: &str) -> Value {
    replies(&[], &format!("{START}{line}")).pop().unwrap()
}

fn task(number: u32, agent: &str, gpu: &str) -> Value {
    let (task, resources) = (format!("j.{number}"), format!("gpu:{{{gpu}}}"));
    json!({"framework": "f", "role": "*", "request": "j", "task": task, "agent": agent, "resources": resources})
}

/// Whether `value` is `known`, apart from further fields in its objects.
fn has_all_of(value: &Value, known: &Value) -> bool {
    match (value, known) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, old)| has_all_of(&value[key], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| has_all_of(new, old))
        }
        _ => value == known,
    }
}

#[test]
fn every_line_gets_exactly_one_reply_and_an_error_says_its_kind() {
    let bad = "\n# a comment\nnonsense\n{\"op\":\"remove_agent\",\"agent\":\"x\"}\n{\"op\":\"add_framework\",\"framework\":\"f\"}\n";
    let all = replies(&[], &format!("{START}{bad}{{\"op\":\"allocate\"}}"));
    assert!(
        all[..5].iter().chain(&all[6..8]).all(|reply| *reply == json!({"ok": true})),
        "{all:?}"
    );
    assert_eq!(all[5], json!({"round": 1, "placements": [task(1, "a", "g0"), task(2, "b", "g1")]}));
    let errors =
        Vec::from_iter(all[8..11].iter().map(|reply| json!([reply["line"], reply["kind"]])));
    assert_eq!(
        errors,
        [json!([9, "invalid"]), json!([10, "not_found"]), json!([11, "already_exists"])]
    );
    assert_eq!(all[11..], [json!({"round": 2, "offers": []})]);
}

#[test]
fn a_reply_carries_what_the_call_returns() {
    let broken =
        json!([{"framework": "f", "request": "j", "minimum": 2, "tasks": [task(2, "b", "g1")]}]);
    let hit = json!({"tasks": [task(1, "a", "g0")], "broken_gangs": broken});
    assert_eq!(reply_to(r#"{"op":"remove_agent","agent":"a"}"#), json!({"ok": true, "lost": hit}));
    assert_eq!(
        reply_to(r#"{"op":"update_agent","agent":"a","resources":"cpus:4"}"#),
        json!({"ok": true, "disrupted": hit})
    );
    let gone = reply_to(r#"{"op":"remove_framework","framework":"f"}"#);
    assert_eq!(gone["lost"], json!({"tasks": [task(1, "a", "g0"), task(2, "b", "g1")]}));

    let wait = r#"{"op":"request","framework":"f","request":"j","resources":"gpu:1"}"#;
    let waiting = json!([{"request": "j", "role": "*", "priority": 0, "wanted": 1, "running": 2, "since": 0, "count": 1, "resources": "gpu:1"}]);
    let after = |line: &str| reply_to(&format!("{wait}\n{line}"));
    assert_eq!(after(r#"{"op":"requests","framework":"f"}"#)["requests"], waiting);
    assert_eq!(
        after(r#"{"op":"update_framework","framework":"f","roles":["x"]}"#)["withdrawn"],
        waiting
    );
    assert_eq!(reply_to(r#"{"op":"agents","agent":"b"}"#)["agents"][0]["free"], "cpus:4");
    assert!(
        reply_to(r#"{"op":"add_agent","agent":"c","resources":"cpu:4"}"#)["warning"].is_string()
    );
}

#[test]
fn commands_and_replies_go_through_serde_and_back() {
    let (mut direct, mut indirect) =
        (Replay::new(Config::default()), Replay::new(Config::default()));
    for command in read("state.jsonl").lines().filter_map(|line| Command::parse(line).unwrap()) {
        let copy: Command = serde_json::from_value(json!(command)).unwrap();
        assert_eq!(copy.to_string(), command.to_string());
        let reply = direct.reply(command).unwrap();
        assert_eq!(indirect.reply(copy).unwrap(), reply);
        assert_eq!(json!(serde_json::from_str::<Reply>(&reply.to_string()).unwrap()), json!(reply));
    }
}

#[test]
fn save_writes_a_snapshot_but_only_where_that_is_allowed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("saved");
    let line = json!({"op": "save", "file": file}).to_string();
    assert!(Replay::new(Config::default()).apply(&line).is_err() && !file.exists());
    assert_eq!(reply_to(&line), json!({"ok": true}));
    let tasks = replies(&["--restore", file.to_str().unwrap()], r#"{"op":"tasks"}"#);
    assert!(has_all_of(&tasks[0]["tasks"][1], &task(2, "b", "g1")), "{tasks:?}");
    assert_eq!(reply_to(&json!({"op": "save", "file": file.join("x")}).to_string())["kind"], "io");
}

#[test]
fn a_state_directory_numbers_changes_and_goes_on_where_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let state = ["--state", folder.path().to_str().unwrap()];
    let first = replies(&state, &format!("{{\"op\":\"status\"}}\n{START}"));
    assert_eq!(
        Vec::from_iter(first.iter().map(|reply| reply["sequence"].as_u64().unwrap())),
        [0, 1, 2, 3, 4, 5, 6]
    );

    let again = replies(
        &state,
        r#"{"op":"status"}
        {"op":"configure","hold_after":60}
        {"op":"finish","framework":"f","task":"j.2"}"#,
    );
    assert_eq!(again[0]["status"]["sequence"], 6);
    assert_eq!(again[1..], [7, 8].map(|number| json!({"ok": true, "sequence": number})));

    let _open = Store::open(&folder, Config::default()).unwrap();
    let (status, _, err) = fairshard(&["replay", "-", state[0], state[1]], b"");
    assert!(status == 1 && err.contains("is in use by another allocator"), "{err}");
}

#[test]
fn a_state_directory_of_format_1_opens() {
    let folder = tempfile::tempdir().unwrap();
    crate::stored::copy_directory("state-directory-1", folder.path());
    let (_, allocator) = Store::open_with_stored_settings(&folder, 1).unwrap();
    allocator.check_invariants().unwrap();
    let mut replay = Replay::from(allocator);
    let found =
        crate::run(&mut replay, [r#"{"op":"tasks"}"#, r#"{"op":"agents"}"#, r#"{"op":"status"}"#]);
    let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
    let expected = Value::from_iter(read("state-directory-1.expected").lines().map(parse));
    assert!(has_all_of(&found.iter().map(|line| parse(line)).collect(), &expected), "{found:?}");
}

#[test]
fn the_example_for_other_languages_gives_what_it_shows() {
    let (folder, page) = (tempfile::tempdir().unwrap(), include_str!("../../docs/python.md"));
    let between = |start, end| page.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let command = ["replay", "-", "--replies", "--state", folder.path().to_str().unwrap()];
    assert_eq!(
        fairshard(&command, between("<<'END'\n", "END").as_bytes()).1,
        between("```json\n", "```")
    );
}
