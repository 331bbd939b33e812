//! `--backfill`, beside a plain model of EASY backfilling.

use std::collections::VecDeque;

use super::*;

#[derive(Debug, Clone, Copy)]
struct Job {
    submit: i64,
    run_time: i64,
    /// It is -1 if the job has none.
    limit: i64,
    size: i64,
}

impl Job {
    fn estimate(&self) -> i64 {
        self.limit.max(self.run_time)
    }
}

/// When each job starts. The first job that does not fit is promised the earliest start that the
/// estimates allow, and a later one starts if it ends by then or uses processors that are spare then.
fn easy_starts(processors: i64, jobs: &[Job]) -> Vec<i64> {
    let (mut starts, mut arrived) = (vec![0; jobs.len()], 0);
    let (mut queue, mut running) = (VecDeque::new(), Vec::<usize>::new());
    loop {
        let ends = running.iter().map(|&at| starts[at] + jobs[at].run_time);
        let Some(now) = ends.chain(jobs.get(arrived).map(|job| job.submit)).min() else {
            return starts;
        };
        running.retain(|&at| starts[at] + jobs[at].run_time > now);
        while jobs.get(arrived).is_some_and(|job| job.submit == now) {
            queue.push_back(arrived);
            arrived += 1;
        }
        let mut free = processors - running.iter().map(|&at| jobs[at].size).sum::<i64>();
        while let Some(at) = queue.pop_front_if(|at| jobs[*at].size <= free) {
            (starts[at], free) = (now, free - jobs[at].size);
            running.push(at);
        }
        let Some(first) = queue.front().map(|&at| jobs[at]) else { continue };
        let expected_end = |&at: &usize| starts[at] + jobs[at].estimate();
        let spare_at = |time| {
            let busy = running.iter().filter(|at| expected_end(at) > time);
            processors - busy.map(|&at| jobs[at].size).sum::<i64>() - first.size
        };
        let promised =
            running.iter().map(expected_end).filter(|&t| spare_at(t) >= 0).min().unwrap();
        let mut spare = spare_at(promised);
        queue.retain(|&at| {
            let (size, ends_in_time) = (jobs[at].size, now + jobs[at].estimate() <= promised);
            if size > free || !ends_in_time && size > spare {
                return true;
            }
            spare -= if ends_in_time { 0 } else { size };
            (starts[at], free) = (now, free - size);
            running.push(at);
            false
        });
    }
}

fn log(processors: i64, jobs: &[Job]) -> String {
    let lines = jobs.iter().enumerate().map(|(id, Job { submit, run_time, limit, size })| {
        format!("{id} {submit} -1 {run_time} {size} -1 -1 -1 {limit} -1 1 {id} 1 -1 -1 -1 -1 -1\n")
    });
    format!("; MaxProcs: {processors}\n{}", lines.collect::<String>())
}

fn any_job() -> impl Strategy<Value = Job> {
    let limit = prop_oneof![1 => Just(-1_i64), 4 => 1..90_i64];
    (0..600_i64, 1..40_i64, limit, 1..=12_i64).prop_map(|(submit, run_time, limit, size)| Job {
        submit,
        run_time,
        limit,
        size,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn fifo_with_one_booking_starts_each_job_when_easy_does(
        mut jobs in prop::collection::vec(any_job(), 1..80),
    ) {
        jobs.sort_by_key(|job| job.submit);
        let trace = TraceReader::new(Input::text("t.swf", log(12, &jobs)).unwrap()).read().unwrap();
        let run = trace.run(&Policy::default().ordering(Ordering::Fifo).backfill(1)).unwrap();
        let starts = easy_starts(12, &jobs).into_iter();
        let expected = starts.map(|start| Some((start - jobs[0].submit) as f64));
        prop_assert_eq!(
            Vec::from_iter(run.jobs().map(|job| job.start_seconds)),
            Vec::from_iter(expected)
        );
    }
}

/// The last job would delay the third, but not the second.
fn four_jobs() -> Folder {
    let jobs = [[0, 100, 100, 3], [1, 100, 100, 2], [2, 100, 100, 4], [3, 10, 300, 1]];
    let jobs = jobs.map(|[submit, run_time, limit, size]| Job { submit, run_time, limit, size });
    Folder::with("t.swf", log(4, &jobs))
}

#[test]
fn each_booking_protects_one_more_job_by_the_limits_and_not_the_run_times() {
    let folder = four_jobs().and("p", r#"{"op":"configure","hold_after":0,"bookings":2}"#);
    let wait = |flags| folder.wait_of("user3", &format!("t.swf --ordering fifo {flags}"));
    assert_eq!(wait("--backfill 1"), 0.0);
    assert_eq!(wait("--backfill 2"), 297.0);
    assert_eq!(wait("--policy p"), 297.0);
    assert_eq!(wait("--backfill 2 --hold-after 50"), 0.0);
    assert!(folder.text("t.swf --backfill 2").contains("with backfill around 2 bookings."));
}

#[test]
fn a_number_of_bookings_out_of_range_is_refused() {
    for number in ["0", "65537", "x"] {
        assert_eq!(four_jobs().run(&format!("t.swf --backfill {number}")).status.code(), Some(2));
    }
}

#[test]
fn jobs_without_a_limit_are_pointed_out_and_may_take_no_time() {
    let folder = Folder::with("t.swf", swf(1, &[[0, 0, 1, 1], [0, 5, 1, 1], [1, 0, 1, 1]]));
    assert_eq!(folder.figures("t.swf --backfill 1")["longest_wait_seconds"], 4.0);
    assert!(folder.text("t.swf --backfill 1").contains("3 jobs had no time limit"));
}

#[test]
fn a_hold_lapses_at_its_limit_though_nothing_else_happens() {
    let policy = r#"{"op":"configure","hold_after":5,"hold_limit":25}"#;
    let folder = Folder::with_jobs(JOBS).and("p", policy);
    assert_eq!(folder.wait_of("ops", &format!("{CSV} --policy p --ordering fifo")), 20.0);
}

#[test]
fn history_puts_the_tenant_who_has_just_run_behind() {
    // Both use nothing when the first job ends, and `b` has been granted more tasks.
    let jobs =
        "submit,duration,tenant,tasks,gpus\n0,1,b,2,1\n1,100,a,1,8\n2,10,a,1,8\n2,10,b,1,8\n";
    let trace = read(jobs, "gpus\n8\n");
    assert_eq!(starts(&trace, "")[2..], [101.0, 111.0]);
    let history = r#"{"op":"configure","usage_half_life":100}"#;
    assert_eq!(starts(&trace, history)[2..], [111.0, 101.0]);
}
