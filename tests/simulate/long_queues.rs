//! What keeps a long trace cheap changes no start.

use std::time::Duration;

use fairshard::Ordering;

use super::*;

fn starts(trace: &Trace, policy: &Policy) -> Vec<Option<f64>> {
    trace.run(policy).unwrap().jobs().map(|job| job.start_seconds).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn jobs_kept_from_the_allocator_start_as_if_it_knew_them(
        jobs in prop::collection::vec([0..50_u32, 0..30, 0..3, 1..6], 400),
    ) {
        let rows = jobs.iter().map(|[submit, duration, user, cpus]| {
            format!("{submit},{duration},t{},u{user},{cpus}\n", user % 2)
        });
        let jobs = format!("submit,duration,tenant,user,cpus\n{}", rows.collect::<String>());
        let trace = read(&jobs, "cpus\n4\n3\n");
        for ordering in [Ordering::Drf, Ordering::Fifo, Ordering::Fair, Ordering::Random] {
            let policy = Policy::default().ordering(ordering);
            // Nothing is kept back under holds, and nobody waits long enough for this one.
            let with_all_known = policy.clone().hold_after(Duration::from_secs(1 << 30));
            prop_assert_eq!(starts(&trace, &policy), starts(&trace, &with_all_known));
        }
    }
}

#[test]
fn users_who_come_back_after_many_others_still_run_at_random() {
    let rows: String = (0..1200).map(|n| format!("{n},1,t{},1\n", n % 600)).collect();
    let trace = read(&format!("submit,duration,tenant,cpus\n{rows}"), "cpus\n1\n");
    let run = trace.run(&Policy::default().ordering(Ordering::Random)).unwrap();
    assert_eq!((run.figures().jobs, run.figures().mean_wait_seconds), (1200, Some(0.0)));
}
