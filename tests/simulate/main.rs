//! `fairshard simulate`, through the binary and through the library.
#![cfg(feature = "cli")]

mod backfill;
mod columns;
mod exports;
mod gpu_traces;
mod idle;
mod kubernetes;
mod long_queues;
mod outages;
mod policies;
mod preemption;
mod runs;
mod slurm;
mod topology;

use std::io::Write;
use std::process::{Command, Output};

use fairshard::Ordering;
use fairshard::simulate::{Input, Policy, Trace, TraceReader};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::TempDir;

const NODES: &str = "node,cpus,mem\na,4,4096\n";
/// The second job needs the whole node, and the third would fit beside the first.
const JOBS: &str = "\
id,submit,duration,tenant,tasks,cpus,mem
j1,0,100,eng/web,2,1,512
j2,10,50.5,eng/ml,4,1,512
j3,20,30,ops,1,1,512
";
const CSV: &str = "jobs.csv --nodes nodes.csv";

const ORDERINGS: [Ordering; 5] =
    [Ordering::Drf, Ordering::Fifo, Ordering::Fair, Ordering::SizeBasedFair, Ordering::Random];

/// A folder of input files to run in.
struct Folder(TempDir);

impl Folder {
    fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        Self(TempDir::new().unwrap()).and(name, content)
    }

    fn with_jobs(jobs: impl AsRef<[u8]>) -> Self {
        Self::with("nodes.csv", NODES).and("jobs.csv", jobs)
    }

    fn and(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn run(&self, args: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fairshard"));
        command.current_dir(&self.0).arg("simulate").args(args.split(' ')).output().unwrap()
    }

    fn text(&self, args: &str) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The figures of the first ordering.
    fn figures(&self, args: &str) -> Value {
        serde_json::from_str::<Value>(&self.text(&format!("{args} --json"))).unwrap()[0].take()
    }

    fn wait_of(&self, tenant: &str, args: &str) -> f64 {
        self.figures(args)["tenants"][tenant]["mean_wait_seconds"].as_f64().unwrap()
    }

    fn report(&self, args: &str) -> String {
        self.text(&format!("{args} --report out.html"));
        std::fs::read_to_string(self.0.path().join("out.html")).unwrap()
    }

    #[track_caller]
    fn refuses(&self, args: &str, cause: &str) {
        let output = self.run(args);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{message}");
        assert!(message.contains(cause) && output.stdout.is_empty(), "{message}");
    }
}

/// Two nodes of 8 GPUs.
const GPU_NODES: &str = "count,cpus,mem,gpus\n2,16,65536,8\n";

fn reader(jobs: &str, nodes: &str) -> TraceReader {
    TraceReader::new(Input::text("jobs", jobs).unwrap()).nodes(Input::text("nodes", nodes).unwrap())
}

#[track_caller]
fn read(jobs: &str, nodes: &str) -> Trace {
    reader(jobs, nodes).read().unwrap()
}

#[track_caller]
fn assert_refused(reader: TraceReader, cause: &str) {
    let message = reader.read().unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[track_caller]
fn assert_noted(trace: &Trace, part: &str) {
    assert!(trace.notes().iter().any(|note| note.contains(part)), "{:?}", trace.notes());
}

/// Each job as its tenant, submit time, duration, tasks and shape.
fn described(trace: &Trace) -> Vec<String> {
    let run = trace.run(&Policy::default()).unwrap();
    let describe = |job: fairshard::simulate::JobRow<'_>| {
        let (submit, duration) = (job.submit_seconds, job.duration_seconds);
        format!("{} at {submit} for {duration}: {} x {}", job.tenant, job.tasks, job.resources)
    };
    run.jobs().map(describe).collect()
}

fn waits(trace: &Trace) -> Vec<Option<f64>> {
    trace.run(&Policy::default()).unwrap().jobs().map(|job| job.wait_seconds).collect()
}

#[track_caller]
fn policy(text: &str) -> Policy {
    Policy::read(&Input::text("policy", text).unwrap()).unwrap()
}

/// When each job started for the last time under a policy, or -1 if it was never placed.
fn starts(trace: &Trace, text: &str) -> Vec<f64> {
    trace.run(&policy(text)).unwrap().jobs().map(|job| job.start_seconds.unwrap_or(-1.0)).collect()
}

/// Jobs are submit time, run time, processors and user, all in one group.
fn swf(processors: i64, jobs: &[[i64; 4]]) -> String {
    let lines = jobs.iter().enumerate().map(|(id, [submit, run, size, user])| {
        format!("{id} {submit} -1 {run} {size} -1 -1 -1 -1 -1 1 {user} 1 -1 -1 -1 -1 -1\n")
    });
    format!("; MaxProcs: {processors}\n{}", lines.collect::<String>())
}

/// The total wait of jobs that are taken in order, worked out second by second.
fn queue_wait(processors: i64, jobs: &[[i64; 4]], may_overtake: bool) -> i64 {
    let (mut waiting, mut running, mut total) = (jobs.to_vec(), Vec::<(i64, i64)>::new(), 0);
    let mut now = 0;
    while !waiting.is_empty() {
        running.retain(|&(end, _)| end > now);
        let mut blocked = false;
        waiting.retain(|&[submit, run, size, _]| {
            let free = processors - running.iter().map(|(_, size)| size).sum::<i64>();
            if submit > now || size > free || blocked {
                blocked = !may_overtake;
                return true;
            }
            running.push((now + run, size));
            total += now - submit;
            false
        });
        now += i64::from(running.iter().all(|&(end, _)| end > now));
    }
    total
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn fifo_waits_equal_a_plain_queue(
        mut jobs in prop::collection::vec([0..60_i64, 0..20, 1..9, 1..4], 1..40),
        // At 50, some jobs are too wide to be asked for processor by processor.
        scale in prop::sample::select(&[1, 50][..]),
    ) {
        jobs.sort_by_key(|job| job[0]);
        jobs.iter_mut().for_each(|job| job[2] *= scale);
        let folder = Folder::with("t.swf", swf(8 * scale, &jobs));
        for (flags, may_overtake) in [("", true), (" --hold-after 0", false)] {
            let mean = queue_wait(8 * scale, &jobs, may_overtake) as f64 / jobs.len() as f64;
            let figures = folder.figures(&format!("t.swf --ordering fifo{flags}"));
            prop_assert_eq!(&figures["mean_wait_seconds"], mean);
        }
    }
}

#[test]
fn figures_are_those_worked_out_by_hand() {
    let figures = Folder::with_jobs(JOBS).figures(CSV);
    assert_eq!(figures["jobs"], 3);
    assert_eq!(figures["mean_wait_seconds"], 30.0);
    assert_eq!(figures["median_wait_seconds"], 0.0);
    assert_eq!(figures["p95_wait_seconds"], 90.0);
    assert_eq!(figures["utilization"], (200.0 + 202.0 + 30.0) / 4.0 / 150.5);
    assert_eq!(figures["mean_bounded_slowdown"], (1.0 + 1.0 + 140.5 / 50.5) / 3.0);
    assert_eq!(figures["worst_served_tenant"], "eng/ml");
}

#[test]
fn a_hold_keeps_later_jobs_out_once_the_wait_has_passed() {
    let folder = Folder::with_jobs(JOBS).and("p.jsonl", r#"{"op":"configure","hold_after":5}"#);
    let wait = |flags| folder.wait_of("ops", &format!("{CSV} {flags}"));
    assert_eq!(wait("--hold-after 5"), 130.5);
    assert_eq!(wait("--hold-after 15"), 0.0);
    assert_eq!(wait("--policy p.jsonl"), 130.5);
    assert_eq!(wait("--policy p.jsonl --hold-after 15"), 0.0);
}

#[test]
fn fair_orderings_weigh_a_trace_without_memory() {
    // When the second job ends, user 1 still runs one and user 2 has nothing.
    let jobs = [[0, 100, 1, 1], [0, 10, 1, 1], [1, 10, 1, 1], [2, 10, 1, 2]];
    let folder = Folder::with("t.swf", swf(2, &jobs));
    let wait = |ordering| folder.wait_of("user2", &format!("t.swf --ordering {ordering}"));
    assert_eq!(["fifo", "drf", "fair", "size_based_fair"].map(wait), [18.0, 8.0, 8.0, 8.0]);

    let jobs =
        "submit,duration,tenant,user,cpus\n0,100,t,a,2\n0,10,t,a,2\n1,10,t,a,2\n2,30,t,b,2\n";
    let figures = Folder::with_jobs(jobs).figures(&format!("{CSV} --ordering fair"));
    assert_eq!(figures["mean_wait_seconds"], (8.0 + 39.0) / 4.0);
}

#[test]
fn weights_shift_the_waits_even_after_a_configure_line() {
    let jobs = format!("submit,duration,tenant,cpus\n{}", "0,10,a,1\n0,10,b,1\n".repeat(4));
    let policy = "{\"op\":\"configure\"}\n{\"op\":\"set_weight\",\"role\":\"b\",\"weight\":3}\n";
    let folder = Folder::with_jobs(jobs).and("p.jsonl", policy);
    assert_eq!(folder.wait_of("b", CSV), 5.0);
    assert_eq!(folder.wait_of("b", &format!("{CSV} --policy p.jsonl")), 2.5);
    assert_eq!(folder.wait_of("b", &format!("{CSV} --policy p.jsonl --ordering fifo")), 5.0);
}

#[test]
fn jobs_that_never_start_are_counted_with_the_cause() {
    let folder = Folder::with_jobs(format!("{JOBS}j4,0,1,ops,1,5,1\n"))
        .and("p.jsonl", r#"{"op":"set_quota","role":"eng","limits":"cpus:3"}"#);
    let args = format!("{CSV} --policy p.jsonl --hold-after 0");
    let figures = folder.figures(&args);
    assert_eq!((&figures["jobs"], &figures["mean_wait_seconds"]), (&json!(2), &json!(0.0)));
    let causes = json!({ "over a quota limit": 1, "too large for the nodes": 1 });
    assert_eq!(figures["never_placed_by_cause"], causes);
    assert!(folder.text(&args).contains("role eng is limited to 3 cpus"));
}

#[test]
fn a_run_in_which_nothing_starts_has_no_mean_wait() {
    let folder = Folder::with_jobs("submit,duration,tenant,cpus\n0,1,a,9\n");
    assert_eq!(folder.figures(CSV)["mean_wait_seconds"], Value::Null);
    assert!(!folder.report(CSV).contains("NaN"));
}

#[test]
fn a_slip_in_the_policy_is_pointed_out() {
    let folder = Folder::with_jobs(JOBS)
        .and("p.jsonl", r#"{"op":"set_quota","role":"emg","limits":"cpu:3"}"#);
    let text = folder.text(&format!("{CSV} --policy p.jsonl"));
    assert!(text.contains("no jobs: \"emg\"") && text.contains("not simulated: \"cpu\""), "{text}");
    folder
        .and("p.jsonl", "\n{\"op\":\"weigh\"}")
        .refuses(&format!("{CSV} --policy p.jsonl"), "p.jsonl, line 2");
}

#[test]
fn swf_jobs_that_cannot_run_are_skipped_and_counted() {
    let trace = swf(4, &[[0, 0, 4, 1], [0, -1, 1, 1], [0, 5, -1, 1], [0, 5, 6, 1]]);
    let folder = Folder::with("t.swf", trace + "9 0 -1 5 -1 -1 -1 2 -1 -1 1 1 1 -1 -1 -1 -1 -1\n");
    let figures = folder.figures("t.swf");
    assert_eq!((&figures["jobs"], &figures["skipped"]), (&json!(2), &json!(3)));
    let causes = json!({ "unknown size": 1, "unknown run time": 1, "larger than the machine": 1 });
    assert_eq!(figures["skipped_by_cause"], causes);
    assert_eq!(folder.figures("t.swf --processors 6")["skipped"], 2);
}

#[test]
fn an_swf_job_cancelled_before_it_had_processors_blocks_nobody() {
    let trace = swf(4, &[[0, 1000, 2, 1], [10, 100, 2, 3]])
        + "7 1 5 0 -1 -1 -1 4 -1 -1 5 2 1 -1 -1 -1 -1 -1\n";
    let figures = Folder::with("t.swf", trace).figures("t.swf --ordering fifo --hold-after 0");
    assert_eq!(figures["mean_wait_seconds"], 0.0);
    assert_eq!(figures["skipped_by_cause"], json!({ "cancelled before it started": 1 }));
}

#[test]
fn the_parts_of_a_preempted_swf_job_are_one_job() {
    let parts = "1 0 0 60 4 -1 -1 4 -1 -1 2 1 1 -1 -1 -1 -1 -1\n\
                 1 -1 10 40 4 -1 -1 4 -1 -1 3 1 1 -1 -1 -1 -1 -1\n";
    for summary in ["", "1 0 0 100 4 -1 -1 4 -1 -1 1 1 1 -1 -1 -1 -1 -1\n"] {
        let figures = Folder::with("t.swf", swf(4, &[]) + summary + parts).figures("t.swf");
        let counts = [&figures["jobs"], &figures["skipped"], &figures["makespan_seconds"]];
        assert_eq!(counts, [&json!(1), &json!(0), &json!(100.0)]);
    }
}

#[test]
fn a_gzipped_trace_reads_like_a_plain_one_unless_cut_short() {
    let trace = swf(2, &[[0, 10, 2, 1], [1, 10, 2, 2]]);
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(trace.as_bytes()).unwrap();
    let packed = encoder.finish().unwrap();
    let folder = Folder::with("t.swf.gz", &packed).and("cut.gz", &packed[..packed.len() - 9]);
    assert_eq!(folder.figures("t.swf.gz")["mean_wait_seconds"], 4.5);
    folder.refuses("cut.gz", "cannot read cut.gz");
}

#[test]
fn a_bad_swf_trace_is_refused_with_the_cause() {
    let refuses = |trace: &str, cause| Folder::with("t.swf", trace).refuses("t.swf", cause);
    let good = swf(4, &[[0, 77, 1, 1]]);
    refuses(&format!("{good}\n1 2 3\n"), "t.swf, line 4: expected 18 fields and found 3");
    refuses(&good.replace("77", "NaN"), "line 2: field 4: \"NaN\" is not a number");
    refuses(&good.replace("77", "1e300"), "line 2: run time");
    refuses(&"7".repeat(fairshard::Limits::LINE_BYTES + 1), "line 1: it is over the limit");
    refuses(&good.replace("MaxProcs", "Note"), "--processors");
    refuses(&swf(4, &[[0, 1, 5, 1]]), "no job to run; 1 skipped: larger than the machine");
}

#[test]
fn csv_files_read_the_same_however_they_were_saved() {
    let clean = Folder::with_jobs(JOBS).figures(CSV);
    let ways: [fn(&str) -> Vec<u8>; 9] = [
        |text| text.replace(',', ";").into(),
        |text| text.replace(',', ";").replace('.', ",").into(),
        |text| text.replace(',', "\t").into(),
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| text.replace("cpus", " CPUs").replace("submit", "Submit Time").into(),
        |text| text.replace('\n', "\n\n,,\n").into(),
        |text| format!("Our \"cluster, March\n\n{text}").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for (way, save) in ways.iter().enumerate() {
        let folder = Folder::with("jobs.csv", save(JOBS)).and("nodes.csv", save(NODES));
        assert_eq!(folder.figures(CSV), clean, "way {way}");
    }
}

#[test]
fn a_column_of_remarks_is_ignored_unless_it_names_a_resource() {
    let jobs = "submit,duration,tenant,cpus,remark\n0,10,a,4,2nd try\n0,10,a,4,\n";
    assert_eq!(Folder::with_jobs(jobs).figures(CSV)["mean_wait_seconds"], 5.0);
    Folder::with_jobs(jobs.replace("remark", "mem")).refuses(CSV, "line 2: column \"mem\"");
}

#[test]
fn a_point_between_semicolons_may_separate_thousands() {
    let jobs = "submit;duration;tenant;cpus\n0;3.600;a;1\n";
    Folder::with_jobs(jobs).refuses(CSV, "\"3.600\" is ambiguous; write 3600 or 3.6000");
}

#[test]
fn a_bad_row_is_named_by_file_and_line() {
    for (row, cause) in [
        ("j4,soon,1,ops,1,1,1", "column \"submit\": \"soon\" is not a number"),
        ("j4,0,-1,ops,1,1,1", "column \"duration\": -1.0 seconds is negative"),
        ("j4,0,1,ops,1.5,1,1", "column \"tasks\": \"1.5\" is not a whole number"),
        ("j4,0,1,ops,1,1,\"1,024\"", "column \"mem\": \"1,024\" is ambiguous"),
        ("j4,0,1,my team,1,1,1", "tenant: role \"my team\" holds white space"),
        ("j4,0,1,ops,1,0,", "the job asks for no resources"),
        ("j1,0,1,ops,1,1,1", "job \"j1\" is also on line 3"),
        ("j4,0,1", "expected 7 cells"),
        ("j4,0,1,ops,1,1,1,5", "cell 8, \"5\", is under no heading"),
    ] {
        let jobs = format!("Title\n{JOBS}\n\n{row}\n").replace('\n', "\r\n");
        Folder::with_jobs(jobs).refuses(CSV, &format!("jobs.csv, line 8: {cause}"));
    }
    let with_node = |row| Folder::with_jobs(JOBS).and("nodes.csv", format!("{NODES}{row}\n"));
    with_node("b,four,1").refuses(CSV, "nodes.csv, line 3: column \"cpus\"");
    with_node("Total,4,4096").refuses(CSV, "nodes.csv, line 3: \"Total\" looks like a sum");
}

#[test]
fn a_bad_header_is_refused_with_the_column() {
    Folder::with_jobs(JOBS.replace("submit", "when"))
        .refuses(CSV, "line 1: the header has no column \"submit\"");
    Folder::with_jobs(JOBS.replace("mem", "CPUS")).refuses(CSV, "two columns are named \"cpus\"");
    Folder::with_jobs(JOBS).refuses("jobs.csv", "needs --nodes");
}

#[test]
fn a_tenant_named_like_a_tag_stays_text() {
    let page = Folder::with_jobs(JOBS.replace("eng/ml", "<script>")).report(CSV);
    assert!(!page.contains("<script"));
    assert!(page.contains("&lt;script&gt; (1 job)"));
}

#[test]
fn a_report_does_not_grow_with_the_trace() {
    let size = |count: i64| {
        let jobs: Vec<_> = (0..count).map(|n| [n * 10, n % 37, 1 + n % 2, n % 50]).collect();
        Folder::with("t.swf", swf(4, &jobs)).report("t.swf --ordering drf,fifo").len()
    };
    let (short, long) = (size(500), size(5000));
    assert!(long < short * 5 / 4 && long < 2_000_000, "{short} and {long} bytes");
}

#[test]
fn the_example_runs_every_job_under_every_ordering() {
    let folder = Folder::with("jobs.csv", include_str!("../../examples/data/jobs.csv"))
        .and("nodes.csv", include_str!("../../examples/data/nodes.csv"))
        .and("weights.jsonl", include_str!("../../examples/data/weights.jsonl"));
    let args = format!(
        "{CSV} --policy weights.jsonl --ordering drf,fifo,fair,size_based_fair,random --json"
    );
    let text = folder.text(&args);
    let runs: Vec<Value> = serde_json::from_str(&text).unwrap();
    assert_eq!(runs.iter().map(|run| &run["jobs"]).collect::<Vec<_>>(), [250; 5]);
    assert_eq!(folder.text(&args), text, "a second run differs");
}

#[test]
fn the_example_policies_run_every_job_and_differ() {
    let folder = Folder::with("jobs.csv", include_str!("../../examples/data/jobs.csv"))
        .and("nodes.csv", include_str!("../../examples/data/nodes.csv"))
        .and("reserve", include_str!("../../examples/data/reserve.jsonl"))
        .and("lend", include_str!("../../examples/data/lend.jsonl"));
    let text = folder.text(&format!("{CSV} --policy reserve --policy lend --json"));
    let [reserve, lend]: [Value; 2] = serde_json::from_str(&text).unwrap();
    assert_eq!([&reserve["jobs"], &lend["jobs"]], [250; 2]);
    assert!(reserve["hours"]["guarantee"].as_f64() > lend["hours"]["guarantee"].as_f64());
    assert!(reserve["evictions"] == 0 && lend["evictions"] != 0);
}
