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

fn as_json(name: &str, flags: &[&str]) -> Value {
    let text = printed(&[&[name, "--runs", "1", "--json"], flags].concat());
    serde_json::from_str::<Value>(&text).unwrap()["scenarios"][0].take()
}

fn play_with(name: &str, flags: &[&str]) -> Outcome {
    let scenario = as_json(name, flags);
    let steps = scenario["steps"].as_array().unwrap();
    let column = |key| steps.iter().map(|step| step[key].as_u64().unwrap()).collect();
    Outcome {
        grants: column("grants"),
        victims: column("victims"),
        figures: scenario["figures"].clone(),
    }
}

fn play(name: &str) -> Outcome {
    play_with(name, &["--agents", "100"])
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
fn a_lab_keeps_its_gpus_busy_through_evictions_and_faults() {
    let Outcome { grants, victims, figures } = play("lab-week");
    let figure = |name: &str| figures[name].as_f64().unwrap();
    assert_eq!(grants.len(), 3 * 24 * 12);
    // The teams ask for 87% of the GPUs, and not all of the models that are free.
    assert!((70.0..90.0).contains(&figure("useful_percent")), "{figures}");
    // A gang is one eviction and many victims.
    let evictions = figure("evictions");
    assert!((1.0..victims.iter().sum::<u64>() as f64).contains(&evictions), "{figures}");
    // A preemptible gang has at most 24 GPUs here, and loses at most 33 minutes.
    let most_lost = evictions * 24.0 * 0.55;
    assert!((1.0..most_lost).contains(&figure("gpu_hours_lost_to_evictions")), "{figures}");
    assert!(figure("gpu_hours_lost_to_faults") > 0.0 && figure("repairs") > 0.0, "{figures}");
    assert!((0.1..72.0).contains(&figure("longest_wait_hours_largest_gangs")), "{figures}");
}

#[test]
fn a_burst_evicts_and_books_and_the_cluster_then_comes_to_rest() {
    let Outcome { grants, victims, figures } = play("combined");
    assert!(grants[0] >= 90 && victims[0] == 0, "{grants:?} {victims:?}");
    assert!(victims[1..4].iter().sum::<u64>() > 0, "{victims:?}");
    assert!(grants[4..11].iter().sum::<u64>() > 0, "{grants:?}");
    assert!(grants.ends_with(&[0; 4]) && victims.ends_with(&[0; 4]), "{grants:?} {victims:?}");
    assert!(figures["booked_agents"].as_f64().unwrap() > 0.0, "{figures}");
}

#[test]
fn each_phase_has_the_median_and_the_slowest_of_its_own_steps() {
    let scenario = as_json("combined", &["--agents", "10"]);
    let [phases, steps] = ["phases", "steps"].map(|key| scenario[key].as_array().unwrap());
    let names = Vec::from_iter(phases.iter().map(|phase| &phase["name"]));
    assert_eq!(names, ["fill", "burst", "churn", "settle", "tick"]);
    for summary in phases.iter().chain([&scenario]) {
        let own = steps.iter().filter(|s| *summary == scenario || s["phase"] == summary["name"]);
        let mut nanos = Vec::from_iter(own.map(|step| step["nanos"].as_u64().unwrap()));
        nanos.sort();
        assert_eq!(summary["median_nanos"], nanos[(nanos.len() - 1) / 2]);
        assert_eq!(summary["slowest_nanos"], nanos[nanos.len() - 1]);
    }
}

#[test]
fn the_seed_changes_a_scenario_and_the_shards_do_not() {
    for name in ["combined", "lab-week"] {
        let first = play_with(name, &["--agents", "20"]);
        assert_eq!(first, play_with(name, &["--agents", "20", "--shards", "2"]), "{name}");
        assert_ne!(first, play_with(name, &["--agents", "20", "--seed", "2"]), "{name}");
    }
}

#[test]
fn one_table_holds_every_scenario_even_for_a_single_agent() {
    let table = printed(&["scenarios", "--agents", "1", "--runs", "2"]);
    assert!(table.starts_with("scenarios: best of 2 runs, 1 shard\n"), "{table}");
    for part in ["A fill", "median", "\n  gang-fill ", "\n    burst ", "\n  lab-week: jobs"] {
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
