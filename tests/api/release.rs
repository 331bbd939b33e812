//! Logs and snapshots that the first release wrote. The files stand for what users have stored, so
//! they are never regenerated.

use fairshard::log::Replay;
use fairshard::{Allocator, Config, TaskId};

use crate::{data, read, run};

const SAVED_HERE: &str = "# The snapshot was saved here.";

fn restore(name: &str) -> Allocator {
    let bytes = std::fs::read(data(&format!("release/{name}.snapshot"))).unwrap();
    let allocator = Allocator::restore(&bytes[..], 2).unwrap();
    allocator.check_invariants().unwrap();
    allocator
}

#[test]
fn a_log_replays_to_the_rounds_that_the_release_printed() {
    let printed = run(&mut Replay::new(Config::default()), read("release/gangs.jsonl").lines());
    let rounds = printed.iter().filter(|line| line.starts_with(r#"{"round""#));
    assert_eq!(Vec::from_iter(rounds), Vec::from_iter(read("release/gangs.expected").lines()));
}

#[test]
fn a_snapshot_goes_on_as_the_run_that_saved_it() {
    let log = read("release/gangs.jsonl");
    let (before, after) = log.split_once(SAVED_HERE).unwrap();
    let (mut live, mut restored) = (Replay::new(Config::default()), restore("gangs").into());
    run(&mut live, before.lines());
    assert_eq!(run(&mut restored, after.lines()), run(&mut live, after.lines()));
    assert_eq!(restored.allocator().status(), live.allocator().status());
}

#[test]
fn a_snapshot_with_a_hold_opens_with_every_task_and_a_booking() {
    let file = std::fs::read(data("release/holds.snapshot")).unwrap();
    let body: serde_json::Value = serde_json::from_slice(&file[24..]).unwrap();
    let allocator = restore("holds");
    let tasks = allocator.frameworks().flat_map(|(id, _)| allocator.tasks(id).unwrap());
    assert_eq!(tasks.count(), body["tasks"].as_array().unwrap().len());
    assert_eq!(allocator.booked_agents(), [allocator.agent_id("n5").unwrap()]);
}

#[test]
fn a_snapshot_with_unfinished_victims_keeps_their_room_for_the_claims() {
    let file = std::fs::read(data("release/victims.snapshot")).unwrap();
    let body: serde_json::Value = serde_json::from_slice(&file[24..]).unwrap();
    let doomed = body["tasks"].as_array().unwrap().iter().filter(|task| task["doomed"] == true);
    let victims = Vec::from_iter(doomed.map(|task| TaskId::from(task["id"].as_u64().unwrap())));
    assert_eq!(victims.len(), 3);

    let mut allocator = restore("victims");
    let claimer = allocator.framework_id("f1").unwrap();
    let hosts = Vec::from_iter(allocator.victims().iter().map(|victim| victim.agent));
    assert!(hosts.iter().all(|host| allocator.booked_agents().contains(host)));
    victims.into_iter().for_each(|victim| allocator.finish(victim).unwrap());
    let mut placed = allocator.place().placements;
    placed.retain(|task| (task.framework, &*task.request) == (claimer, "j5"));
    assert!(hosts.iter().all(|&host| placed.iter().any(|task| task.agent == host)));
    allocator.check_invariants().unwrap();
}
