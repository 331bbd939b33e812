//! What keeps a long trace cheap changes no start.

use super::*;

#[test]
fn a_long_queue_of_like_jobs_is_served_in_order() {
    let trace =
        read(&format!("submit,duration,tenant,cpus\n{}", "0,1,t,2\n".repeat(3000)), "cpus\n3\n");
    for ordering in ORDERINGS {
        let run = trace.run(&Policy::default().ordering(ordering)).unwrap();
        let mut starts = (0..).zip(run.jobs());
        assert!(starts.all(|(n, job)| job.start_seconds == Some(n.into())), "{ordering}");
    }
}

#[test]
fn users_who_come_back_after_many_others_still_run_at_random() {
    let rows: String = (0..1200).map(|n| format!("{n},1,t{},1\n", n % 600)).collect();
    let trace = read(&format!("submit,duration,tenant,cpus\n{rows}"), "cpus\n1\n");
    let run = trace.run(&Policy::default().ordering(Ordering::Random)).unwrap();
    assert_eq!((run.figures().jobs, run.figures().mean_wait_seconds), (1200, Some(0.0)));
}
