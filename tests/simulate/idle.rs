//! What idle hours were due to.

use super::*;

/// The hours of no demand, fragmentation, a booking, a guarantee and a limit. Jobs are the submit
/// time and the duration in hours, the tenant and the GPUs.
fn idle_hours(jobs: &str, nodes: &str, text: &str) -> [f64; 5] {
    let trace = read(&format!("submit_hours,duration_hours,tenant,gpus\n{jobs}"), nodes);
    let hours = trace.run(&policy(text)).unwrap().figures().hours.clone();
    let idle = [hours.no_demand, hours.fragmentation, hours.booking, hours.guarantee, hours.limit];
    let sum = hours.used + hours.lost + idle.iter().sum::<f64>();
    assert!((sum - hours.total).abs() < 1e-6, "{hours:?}");
    idle.map(|hours| (hours * 1000.0).round() / 1000.0)
}

#[test]
fn gpus_beyond_what_waiting_jobs_ask_for_have_no_demand() {
    // Six GPUs lie on two nodes for an hour, while a job waits for four on one.
    let hours = idle_hours("0,1,a,5\n0,1,a,5\n0,1,a,4\n", GPU_NODES, "");
    assert_eq!(hours, [2.0 + 12.0, 4.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_job_that_can_never_run_is_no_demand() {
    assert_eq!(idle_hours("0,1,a,24\n0,1,a,1\n", GPU_NODES, ""), [15.0, 0.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_booking_is_the_cause_only_of_what_another_job_could_have_used() {
    let jobs = "0,1,a,4\n0,1,a,8\n0,2,a,3\n";
    for policy in [r#""hold_after":0"#, r#""hold_after":0,"bookings":1"#] {
        let hours = idle_hours(jobs, "gpus\n8\n", &format!(r#"{{"op":"configure",{policy}}}"#));
        assert_eq!(hours, [10.0, 1.0, 3.0, 0.0, 0.0], "{policy}");
    }
}

#[test]
fn a_guarantee_and_a_limit_are_told_apart() {
    let jobs = "0,1,a,4\n0,1,a,3\n";
    let guarantee = r#"{"op":"set_quota","role":"b","guarantees":"gpus:4"}"#;
    assert_eq!(idle_hours(jobs, "gpus\n8\n", guarantee), [6.0, 0.0, 0.0, 3.0, 0.0]);
    let limit = r#"{"op":"set_quota","role":"a","limits":"gpus:4"}"#;
    assert_eq!(idle_hours(jobs, "gpus\n8\n", limit), [6.0, 0.0, 0.0, 0.0, 3.0]);
}

#[test]
fn time_after_the_last_end_is_not_counted() {
    let guarantee = r#"{"op":"set_quota","role":"b","guarantees":"gpus:4"}"#;
    let hours = idle_hours("0,1,a,4\n0,1,a,5\n1,1,a,5\n", "gpus\n8\n", guarantee);
    assert_eq!(hours.iter().sum::<f64>(), 4.0);
}

#[test]
fn the_estimate_for_a_long_run_is_near_the_true_figures() {
    // In turn, a limit keeps three GPUs idle for an hour, and fragmentation keeps two.
    let turn = |n| format!("{n},1,a,4\n{n},1,a,3\n{0},1,b,6\n{0},1,b,6\n", n + 2);
    let jobs: String = (0..1500).map(|n| turn(4 * n)).collect();
    let limit = r#"{"op":"set_quota","role":"a","limits":"gpus:4"}"#;
    let [_, fragmentation, _, _, limit] = idle_hours(&jobs, "gpus\n8\n", limit);
    // The two hours of the last turn come after the last arrival.
    assert_eq!((fragmentation + limit).round(), 7498.0);
    assert!((limit - 4500.0).abs() < 375.0, "{limit}");
}

#[test]
fn a_trace_without_gpus_counts_the_hours_of_its_cpus() {
    let folder = Folder::with("t.swf", swf(4, &[[0, 3600, 3, 1]]));
    assert_eq!(folder.figures("t.swf")["hours"]["no_demand"], 1.0);
    assert!(folder.text("t.swf").contains("\nCPU-hours  used"));
    let trace = read("submit,duration,tenant,cpus,gpus\n0,9,a,1,0\n", GPU_NODES);
    assert_eq!(trace.run(&Policy::default()).unwrap().figures().hours.resource, "cpus");
}
