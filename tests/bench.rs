//! The scenarios of `fairshard bench` do what they say, at a small size. No time is asserted.

use std::process::{Command, Output};

use serde_json::Value;

fn bench(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_fairshard")).arg("bench").args(args).output().unwrap()
}

fn printed(args: &[&str]) -> String {
    let output = bench(args);
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What a scenario did in each of its timed steps.
#[derive(Debug, PartialEq)]
struct Outcome {
    grants: Vec<u64>,
    victims: Vec<u64>,
    figures: Value,
}

fn play_with(name: &str, flags: &[&str]) -> Outcome {
    let text = printed(&[&[name, "--agents", "100", "--runs", "1", "--json"], flags].concat());
    let scenario = &serde_json::from_str::<Value>(&text).unwrap()["scenarios"][0];
    let steps = scenario["steps"].as_array().unwrap();
    let column = |key| steps.iter().map(|step| step[key].as_u64().unwrap()).collect();
    Outcome {
        grants: column("grants"),
        victims: column("victims"),
        figures: scenario["figures"].clone(),
    }
}

fn play(name: &str) -> Outcome {
    play_with(name, &[])
}

#[track_caller]
fn assert_grants_without_victims(name: &str, grants: &[u64]) {
    let outcome = play(name);
    assert_eq!(outcome.grants, grants, "{name}");
    assert_eq!(outcome.victims, vec![0; grants.len()], "{name}");
}

#[test]
fn gangs_take_every_gpu() {
    assert_grants_without_victims("gang-fill", &[800]);
}

#[test]
fn a_hold_keeps_small_tasks_out_until_its_gang_starts() {
    assert_grants_without_victims("gang-hold", &[0, 0, 0, 0, 0, 0, 0, 0, 16]);
}

#[test]
fn a_teardown_ends_every_task() {
    let figures = play("task-teardown").figures;
    assert_eq!([&figures["finished"], &figures["removed"]], [400.0, 400.0]);
}

#[test]
fn a_backlog_fills_the_room_of_each_task_that_ends() {
    for name in
        ["backlog", "backlog-quota", "backlog-random", "backlog-spread", "backlog-preemption"]
    {
        let grants = play(name).grants;
        assert_eq!(grants.len(), 5, "{name}");
        // At most eight cpus are free on the agent, and each task wants at least one.
        assert!(grants.iter().all(|count| (1..=8).contains(count)), "{name}: {grants:?}");
    }
}

#[test]
fn gangs_evict_whole_agents_up_to_an_equal_share() {
    assert_eq!(play("preempt-one-gang").victims, [16 * 8, 0]);
    // A fourth gang would leave the newcomer with more than half of the cluster.
    assert_eq!(play("preempt-200-gangs").victims, [3 * 16 * 8, 0]);
}

#[test]
fn requests_that_cannot_start_evict_nothing() {
    assert_grants_without_victims("preempt-at-limit", &[0, 1]);
    assert_grants_without_victims("preempt-too-large", &[0, 1]);
}

#[test]
fn of_the_hopeless_requests_only_one_for_a_freed_port_starts() {
    assert_grants_without_victims("hopeless-hold", &[0, 0]);
    assert_grants_without_victims("hopeless-names", &[0, 0]);
    assert_grants_without_victims("hopeless-port", &[0, 1]);
}

#[test]
fn every_service_starts_in_one_round() {
    assert_grants_without_victims("services-spread", &[50 * 3]);
    assert_grants_without_victims("services-ports", &[50 * 4]);
    assert_grants_without_victims("services-pattern", &[50 * 3]);
}

#[test]
fn every_task_that_shares_gpus_starts_in_its_round() {
    assert_grants_without_victims("shared-gpus", &[100; 5]);
}

#[test]
fn every_agent_is_offered_in_each_round_under_guarantees() {
    assert_grants_without_victims("offers-gpu-guarantees", &[100; 3]);
    assert_grants_without_victims("offers-cpu-guarantees", &[100; 3]);
}

#[test]
fn a_gang_starts_only_once_two_agents_of_one_rack_are_free() {
    assert_grants_without_victims("rack-gangs", &[0, 0, 0, 2]);
}

#[test]
fn tasks_start_around_bookings_when_others_end_early() {
    let Outcome { grants, victims, .. } = play("bookings");
    assert_eq!(victims, [0; 5]);
    // Each of the five tasks frees four cpus, and each waiting task wants at least one.
    assert!((1..=20).contains(&grants.iter().sum::<u64>()), "{grants:?}");
}

#[test]
fn one_round_books_agents_and_starts_nothing() {
    let Outcome { grants, figures, .. } = play("bookings-at-once");
    assert_eq!(grants, [0]);
    assert!(figures["booked_agents"].as_f64().unwrap() > 0.0, "{figures}");
}

#[test]
fn a_clone_has_every_running_task() {
    assert_eq!(play("clone").figures["tasks_copied"], 800.0);
}

#[test]
fn a_shared_day_keeps_the_gpus_busy_and_evicts_only_when_they_are_scarce() {
    let Outcome { grants, victims, figures } = play("shared-day");
    assert_eq!(grants.len(), 360);
    assert!(victims.iter().sum::<u64>() > 0);
    assert!((0.76..=1.0).contains(&figures["gpus_used"].as_f64().unwrap()), "{figures}");
    assert_eq!(figures["victims_with_a_tenth_empty"], 0.0);
    assert_eq!(figures["placed_and_preempted"], 0.0);
}

#[test]
fn the_seed_changes_a_scenario_and_the_shards_do_not() {
    let first = play("shared-day");
    assert_eq!(first, play_with("shared-day", &["--shards", "2"]));
    assert_ne!(first, play_with("shared-day", &["--seed", "2"]));
}

#[test]
fn one_table_holds_every_scenario_even_for_a_single_agent() {
    let table = printed(&["scenarios", "--agents", "1", "--runs", "2"]);
    assert!(table.starts_with("scenarios: best of 2 runs, 1 shard\n"), "{table}");
    for part in ["A fill", "in fills", "\n  gang-fill ", "\n  backlog ", "\n  shared-day: jobs"] {
        assert!(table.contains(part), "{part} is not in {table}");
    }
}

#[test]
fn a_report_has_a_dot_for_each_step_in_both_charts() {
    let page = tempfile::NamedTempFile::new().unwrap();
    printed(&["backlog", "--agents", "50", "--report", page.path().to_str().unwrap()]);
    assert_eq!(std::fs::read_to_string(page).unwrap().matches("<circle").count(), 10);
}

#[test]
fn a_flag_that_would_do_nothing_is_refused() {
    for args in [
        ["backlog", "--rounds", "3"],
        ["backlog", "--frameworks", "3"],
        ["backlog", "--answers", "list"],
        ["scenarios", "--report", "page.html"],
        ["swarm-fill", "--runs", "3"],
    ] {
        let output = bench(&args);
        assert!(!output.status.success(), "{args:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(args[1]), "{args:?}");
    }
}
