//! Checkpoints, restarts, failures and maintenance.

use fairshard::simulate::Figures;

use super::*;

const ONE_NODE: &str = "gpus\n8\n";
const LOW_THEN_HIGH: &str = "\
submit,duration,tenant,gpus,priority,preemptible
0,3600,a,8,0,true
1500,1800,a,8,5,false
";

fn lines(ops: &[Value]) -> String {
    ops.iter().map(|op| format!("{op}\n")).collect()
}

fn maintenance(window: Value) -> Value {
    json!({ "op": "simulate", "maintenance": [window] })
}

/// Each job's end, wait and lost seconds.
fn outcomes(trace: &Trace, ops: &[Value]) -> Vec<[f64; 3]> {
    let run = trace.run(&policy(&lines(ops))).unwrap();
    let outcome = |job: fairshard::simulate::JobRow<'_>| {
        [job.end_seconds.unwrap(), job.wait_seconds.unwrap(), job.lost_seconds]
    };
    run.jobs().map(outcome).collect()
}

fn figures(trace: &Trace, ops: &[Value]) -> Figures {
    trace.run(&policy(&lines(ops))).unwrap().figures().clone()
}

#[test]
fn a_victim_goes_on_from_its_last_checkpoint_once_it_has_restarted() {
    let ops = [
        json!({ "op": "configure", "preemption": true }),
        json!({ "op": "set_jobs", "checkpoint_seconds": 600, "restart_seconds": 60 }),
    ];
    let expected = [[5760.0, 2160.0, 360.0], [3300.0, 0.0, 0.0]];
    assert_eq!(outcomes(&read(LOW_THEN_HIGH, ONE_NODE), &ops), expected);
}

#[test]
fn a_victim_keeps_its_place_in_the_queue() {
    let trace = read(&format!("{LOW_THEN_HIGH}10,100,a,8,0,true\n"), ONE_NODE);
    assert_eq!(starts(&trace, r#"{"op":"configure","preemption":true}"#), [3300.0, 6900.0, 1500.0]);
}

#[test]
fn backfill_is_told_what_is_left_of_a_job_after_its_checkpoint() {
    // The first job is back from 610 to 1,110, so the last would delay the booking of the second.
    let jobs = "submit,duration,tenant,gpus\n0,1000,a,4\n650,10,a,8\n660,600,a,4\n";
    let ops = [
        json!({ "op": "configure", "hold_after": 0, "bookings": 1 }),
        json!({ "op": "set_jobs", "checkpoint_seconds": 500 }),
        maintenance(json!({ "start_seconds": 600, "duration_seconds": 10, "notice_seconds": 0 })),
    ];
    assert_eq!(starts(&read(jobs, ONE_NODE), &lines(&ops)), [610.0, 1110.0, 1120.0]);
}

#[test]
fn maintenance_stops_a_job_unless_its_duration_has_kept_it_out() {
    let trace = read("submit_hours,duration_hours,tenant,gpus\n0,3,a,8\n", ONE_NODE);
    let window = maintenance(json!({ "start_seconds": 3600, "duration_seconds": 3600 }));
    let stopped = figures(&trace, std::slice::from_ref(&window));
    assert_eq!((stopped.interruptions, stopped.evictions), (1, 0));
    assert_eq!([stopped.hours.used, stopped.hours.lost, stopped.hours.down], [24.0, 8.0, 8.0]);
    let told =
        figures(&trace, &[window, json!({ "op": "configure", "hold_after": 0, "bookings": 1 })]);
    assert_eq!((told.interruptions, told.mean_wait_seconds), (0, Some(7200.0)));
}

#[test]
fn a_gang_that_loses_a_node_idles_until_it_is_repaired() {
    // The second job has the only spare node until second 300.
    let jobs = "submit,duration,tenant,tasks,gpus\n0,1000,a,2,8\n1,299,a,1,8\n";
    let ops = [
        json!({ "op": "set_jobs", "checkpoint_seconds": 80 }),
        maintenance(
            json!({ "start_seconds": 100, "duration_seconds": 5000, "notice_seconds": 0, "level": "hostname" }),
        ),
    ];
    let expected = [[1220.0, 220.0, 20.0 + 200.0 / 2.0], [300.0, 0.0, 0.0]];
    assert_eq!(outcomes(&read(jobs, "count,gpus\n3,8\n"), &ops), expected);
}

#[test]
fn maintenance_takes_the_racks_in_turn() {
    let trace =
        read("submit,duration,tenant,gpus\n0,250,a,8\n0,250,a,4\n", "gpus,rack\n8,a\n4,b\n");
    let ops = [
        json!({ "op": "configure", "topology": ["rack"] }),
        maintenance(json!({
            "start_seconds": 100, "duration_seconds": 10, "every_seconds": 100, "level": "rack",
        })),
    ];
    assert_eq!(starts(&trace, &lines(&ops)), [110.0, 210.0]);
}

#[test]
fn nodes_fail_as_often_as_is_said_and_alike_under_every_policy() {
    let trace = read("submit,duration,tenant,gpus\n0,1,a,8\n1000000,1,a,8\n", "count,gpus\n10,8\n");
    let down = |seed: u64, ordering| {
        let failures = json!({ "every_seconds": 9000, "repair_seconds": 1000, "seed": seed });
        let policy = policy(&json!({ "op": "simulate", "failures": failures }).to_string());
        let hours = trace.run(&policy.ordering(ordering)).unwrap().figures().hours.clone();
        hours.down / hours.total
    };
    assert!((down(0, Ordering::Drf) - 0.1).abs() < 0.01);
    assert_eq!(down(0, Ordering::Drf), down(0, Ordering::Random));
    assert_ne!(down(0, Ordering::Drf), down(1, Ordering::Drf));
}

#[test]
fn a_job_that_outlasts_every_node_still_ends() {
    let trace = read("submit,duration,tenant,tasks,gpus\n0,10000,a,2,8\n", GPU_NODES);
    let failures = json!({ "every_seconds": 100, "repair_seconds": 10 });
    let figures = figures(&trace, &[json!({ "op": "simulate", "failures": failures })]);
    assert!(figures.jobs == 1 && figures.interruptions > 100, "{figures:?}");
}

#[test]
fn every_job_ends_and_every_hour_is_counted_whatever_goes_wrong() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut jobs = "submit,duration,tenant,tasks,gpus,priority,preemptible\n".to_string();
        for _ in 0..30 {
            let [submit, duration, tenant, tasks, gpus, priority] =
                [0..3000, 0..600, 0..3, 1..5, 1..9, 0..2].map(|range| random.u32(range));
            jobs += &format!(
                "{submit},{duration},t{tenant},{tasks},{gpus},{priority},{}\n",
                random.bool()
            );
        }
        let level = ["required", "preferred"][random.usize(..2)];
        let ops = [
            json!({
                "op": "configure", "preemption": random.bool(), "min_runtime": random.u32(..100),
                "hold_after": random.bool().then_some(0), "bookings": random.bool().then_some(2),
                "hold_limit": random.bool().then_some(60),
            }),
            json!({
                "op": "simulate", "nodes_per": { "rack": 4 }, "grace_seconds": random.u32(..2) * 40,
                "failures": { "every_seconds": 1500, "repair_seconds": random.u32(..2) * 200, "seed": seed },
                "maintenance": [
                    { "start_seconds": 0, "duration_seconds": 150, "every_seconds": 700, "level": "rack" },
                    { "start_seconds": 1450, "duration_seconds": 50, "notice_seconds": 0 },
                ],
            }),
            json!({
                "op": "set_jobs", "checkpoint_seconds": random.u32(..2) * 50,
                "restart_seconds": random.u32(..20), "topology": { level: "rack" },
            }),
        ];
        let trace = read(&jobs, "count,gpus\n8,8\n");
        let run = trace.run(&policy(&lines(&ops))).unwrap();
        let Figures { jobs, interruptions, hours, .. } = run.figures();
        assert!(*jobs == 30 && *interruptions > 0, "seed {seed}: {:?}", run.notes());
        let idle = hours.no_demand + hours.fragmentation + hours.booking;
        assert!(
            (hours.used + hours.lost + hours.down + idle - hours.total).abs() < 1e-6,
            "seed {seed}"
        );
        for job in run.jobs() {
            let held = run.held().filter(|held| held.is_kept && held.job.line == job.line);
            let work: f64 = held.map(|held| held.seconds.end - held.seconds.start).sum();
            assert!((work - job.duration_seconds).abs() < 1e-6, "seed {seed}: {job:?}");
        }
    }
}

#[test]
fn common_lines_hold_for_every_policy() {
    let window = maintenance(json!({ "start_seconds": 3600, "duration_seconds": 3600 }));
    let folder = Folder::with("jobs.csv", "submit_hours,duration_hours,tenant,gpus\n0,3,a,8\n")
        .and("nodes.csv", ONE_NODE)
        .and("faults", window.to_string())
        .and("saving", r#"{"op":"set_jobs","checkpoint_seconds":1800}"#);
    let expected = "
GPU-hours  used  no demand  fragmentation  booking  guarantee  limit  lost  down  evictions  interruptions
plain        24          0              0        0          0      0     8     8          0              1
saving       24          0              0        0          0      0     0     8          0              1
";
    let text = folder.text(&format!("{CSV} --common faults --preset plain --policy saving"));
    assert!(text.contains(expected), "{text}");
}

#[test]
fn outages_that_make_no_sense_are_refused_with_the_cause() {
    for (fields, cause) in [
        (r#""failures":{"every_seconds":0,"repair_seconds":1}"#, "every_seconds: it must be more"),
        (r#""failures":{"every_seconds":9}"#, "missing field `repair_seconds`"),
        (r#""failures":{"every_seconds":1e-6,"repair_seconds":0}"#, "is every_seconds in seconds?"),
        (r#""maintenance":[{"start_seconds":-1,"duration_seconds":1}]"#, "is negative"),
        (
            r#""maintenance":[{"start_seconds":1,"duration_seconds":1,"level":"row"}]"#,
            "line 1: \"row\"",
        ),
    ] {
        let folder = Folder::with_jobs(JOBS).and("p", format!(r#"{{"op":"simulate",{fields}}}"#));
        folder.refuses(&format!("{CSV} --policy p"), cause);
    }
}
