//! Priority, evictions, the grace period and restarts.

use super::*;

const NODE: &str = "gpus\n8\n";
const LOW_THEN_HIGH: &str = "\
submit,duration,tenant,tasks,gpus,priority,preemptible
0,3600,a,2,4,0,true
900,1800,a,1,8,5,false
";
const PREEMPTION: &str = "{\"op\":\"configure\",\"preemption\":true}\n";

fn with_grace(seconds: u32) -> String {
    format!("{PREEMPTION}{}", json!({ "op": "simulate", "grace_seconds": seconds }))
}

#[test]
fn the_highest_priority_starts_first_under_every_ordering() {
    let trace =
        read("submit,duration,tenant,gpus,priority\n0,9,a,8,0\n1,9,a,8,0\n2,9,a,8,1\n", NODE);
    for ordering in ORDERINGS {
        let run = trace.run(&Policy::default().ordering(ordering)).unwrap();
        assert_eq!(run.jobs().last().unwrap().start_seconds, Some(9.0), "{ordering}");
    }
    assert_eq!(starts(&trace, r#"{"op":"set_jobs","priority":0}"#), [0.0, 9.0, 18.0]);
}

#[test]
fn a_victim_runs_through_its_grace_period_and_then_starts_over() {
    let trace = read(LOW_THEN_HIGH, NODE);
    for ordering in [Ordering::Drf, Ordering::Fifo] {
        let run = trace.run(&policy(&with_grace(450)).ordering(ordering)).unwrap();
        let jobs = run.jobs().map(|job| (job.end_seconds, job.evictions, job.lost_seconds));
        assert_eq!(Vec::from_iter(jobs), [(Some(6750.0), 1, 1350.0), (Some(3150.0), 0, 0.0)]);
        let figures = run.figures();
        assert_eq!((figures.evictions, figures.tenants["a"].evictions), (1, 1));
        assert_eq!((figures.hours.used, figures.hours.lost), (12.0, 3.0));
        assert_eq!(figures.utilization, 0.8);
    }
}

#[test]
fn without_a_grace_period_the_room_changes_hands_at_once() {
    assert_eq!(starts(&read(LOW_THEN_HIGH, NODE), PREEMPTION), [2700.0, 900.0]);
}

#[test]
fn a_victim_that_ends_within_its_grace_period_loses_nothing() {
    let trace = read(LOW_THEN_HIGH, NODE);
    assert_eq!(starts(&trace, &with_grace(2700)), [0.0, 3600.0]);
    assert_eq!(trace.run(&policy(&with_grace(2700))).unwrap().figures().evictions, 0);
}

#[test]
fn a_job_is_evicted_as_soon_as_it_has_had_its_minimum_run_time() {
    let policy = r#"{"op":"configure","preemption":true,"min_runtime":1000}"#;
    assert_eq!(starts(&read(LOW_THEN_HIGH, NODE), policy), [2800.0, 1000.0]);
}

#[test]
fn nothing_is_evicted_unless_the_policy_has_preemption() {
    assert_eq!(starts(&read(LOW_THEN_HIGH, NODE), ""), [0.0, 3600.0]);
}

#[test]
fn the_nearest_role_of_the_policy_says_who_is_preemptible_before_the_trace_does() {
    let jobs = "submit,duration,tenant,gpus,preemptible\n0,100,lab/x,8,false\n10,20,prod,8,false\n";
    let trace = read(jobs, NODE);
    let mut policy = format!(
        "{PREEMPTION}{}\n",
        json!({ "op": "set_quota", "role": "prod", "guarantees": "gpus:8" })
    );
    for (role, preemptible, expected) in [
        (None, true, [30.0, 10.0]),
        (Some("lab"), false, [-1.0, 10.0]),
        (Some("lab/x"), true, [30.0, 10.0]),
    ] {
        policy +=
            &format!("{}\n", json!({ "op": "set_jobs", "role": role, "preemptible": preemptible }));
        assert_eq!(starts(&trace, &policy), expected, "{policy}");
    }
}

#[test]
fn the_summary_the_rows_and_the_report_show_evictions() {
    let folder = Folder::with("jobs.csv", LOW_THEN_HIGH.replace(",a,", ",<b>,"))
        .and("nodes.csv", NODE)
        .and("<i>", with_grace(450))
        .and("plain", "");
    let args = format!("{CSV} --policy <i> --policy plain");
    let expected = "
GPU-hours  used  no demand  fragmentation  booking  guarantee  limit  lost  evictions
<i>          12          0              0        0          0      0     3          1
plain        12          0              0        0          0      0     0          0
";
    let text = folder.text(&format!("{args} --jobs out.csv"));
    assert!(text.contains(expected), "{text}");
    let rows = std::fs::read_to_string(folder.0.path().join("out.csv")).unwrap();
    assert!(rows.contains(",3150,6750,3150,3600,,1,2,,1,1350,0,4\n"), "{rows}");
    let page = folder.report(&args);
    assert!(page.contains("evictions, of the tenants with the most"));
    assert!(!page.contains("<b>") && !page.contains("<i>"));
}
