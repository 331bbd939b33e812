//! Recordings carry their rounds' decisions.

use fairshard::log::Replay;
use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Limits, Request};

use crate::command::fairshard;
use crate::{data, run, snapshot};

fn record(log: &str) -> (Vec<String>, Replay, String) {
    let mut allocator = Allocator::default();
    allocator.start_recording();
    let mut live = Replay::from(allocator);
    let rounds = run(&mut live, log.lines())
        .into_iter()
        .filter(|line| line.starts_with(r#"{"round""#))
        .collect();
    let recording = live.allocator_mut().take_recording();
    (rounds, live, recording)
}

const LOG: &str = r#"{"op":"add_agent","agent":"a","resources":"cpus:4"}
{"op":"add_agent","agent":"b","resources":"cpus:4"}
{"op":"add_framework","framework":"f"}
{"op":"request","framework":"f","request":"web","resources":"cpus:3"}
{"op":"place"}
{"op":"tasks"}"#;

/// A recording from a release that chooses the other agent.
fn from_another_release() -> String {
    record(LOG).2.replace(r#""tasks":[{"agent":"a""#, r#""tasks":[{"agent":"b""#)
}

#[test]
fn a_round_is_replayed_as_recorded_with_a_word_on_where_it_would_differ() {
    let (status, out, err) = fairshard(&["replay", "-"], from_another_release().as_bytes());
    assert!(status == 0 && out.contains(r#""task":"web.1","agent":"b""#), "{out}");
    assert!(err.contains("line 6: round 1 is replayed as it was recorded, but at step 1"), "{err}");
    let (_, out, err) =
        fairshard(&["replay", "-", "--recompute"], from_another_release().as_bytes());
    assert!(out.contains(r#""task":"web.1","agent":"a""#) && err.is_empty(), "{out}{err}");
}

#[test]
fn decisions_that_do_not_suit_the_state_are_refused_and_change_nothing() {
    let start = |agent, cpus| {
        format!(
            r#"{{"start":{{"request":["f","web"],"tasks":[{{"agent":"{agent}","resources":["cpus:{cpus}"]}}]}}}}"#
        )
    };
    let offer = r#"{"offer":{"framework":"f","role":"*","agent":"a","resources":["cpus:5"]}}"#;
    for (op, decisions, cause) in [
        ("place", start("c", 3), "there is no agent \"c\""),
        ("place", start("a", 5), "agent \"a\" has no room for cpus:5"),
        ("place", start("a", 2), "a task of a batch"),
        ("place", format!("{},{}", start("a", 3), start("b", 3)), "has no place in a queue"),
        ("place", r#"{"release":{"booking":7}}"#.into(), "there is no booking 7"),
        ("place", offer.into(), "makes no offers"),
        ("allocate", offer.into(), "agent \"a\""),
    ] {
        let mut replay = Replay::new(Config::default());
        run(&mut replay, LOG.lines().take(4));
        let before = snapshot(&replay);
        let error =
            replay.apply(&format!(r#"{{"op":"{op}","decisions":[{decisions}]}}"#)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(snapshot(&replay) == before);
    }
}

#[test]
fn the_recordings_of_the_stored_logs_repeat_their_rounds() {
    let folders = ["mesos", "release", "cases/preemption", "cases/jobs", "cases/time"];
    let files = folders
        .iter()
        .flat_map(|folder| data(folder).read_dir().unwrap())
        .map(|entry| entry.unwrap().path());
    let mut rounds = 0;
    for log in files.filter_map(|path| std::fs::read_to_string(path).ok()) {
        let mut trial = Replay::new(Config::default());
        let valid = Vec::from_iter(log.lines().filter(|line| trial.apply(line).is_ok()));
        let (printed, live, recording) = record(&valid.join("\n"));
        let mut again = Replay::new(Config::default());
        let mut repeated = Vec::new();
        for line in recording.lines() {
            repeated.extend(
                run(&mut again, [line]).into_iter().filter(|line| line.starts_with(r#"{"round""#)),
            );
            assert_eq!(again.take_difference(), None);
        }
        assert_eq!((&repeated, again.allocator().status()), (&printed, live.allocator().status()));
        again.allocator().check_invariants().unwrap();
        rounds += printed.len();
    }
    assert!(rounds > 200, "{rounds}");
}

#[test]
fn a_round_too_large_for_a_line_is_recorded_in_pieces() {
    let mut allocator = Allocator::default();
    allocator.start_recording();
    allocator.add_agent(AgentSpec::new("\"".repeat(1000), "cpus:5000".parse().unwrap())).unwrap();
    let framework = allocator.add_framework(FrameworkSpec::new("f")).unwrap();
    allocator
        .request(framework, Request::new("r", "cpus:1".parse().unwrap()).count(5000).gang())
        .unwrap();
    assert_eq!(allocator.place().placements.len(), 5000);
    let (recording, mut replay) = (allocator.take_recording(), Replay::new(Config::default()));
    assert!(recording.len() > Limits::LINE_BYTES);
    recording.lines().for_each(|line| _ = replay.apply(line).unwrap());
    assert_eq!(replay.allocator().status(), allocator.status());
}
