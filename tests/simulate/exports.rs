//! Small exports as real clusters write them, each with its right value.

use super::*;

const ONE_NODE: &str = "count,cpus,mem,gpus\n1,8,64G,2\n";

fn file(name: &str) -> String {
    let path = format!("{}/tests/data/exports/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).unwrap()
}

fn on_one_node(jobs: &str) -> Trace {
    read(&file(jobs), ONE_NODE)
}

fn on_nodes(jobs: &str, nodes: &str) -> Trace {
    read(&file(jobs), &file(nodes))
}

fn fifo_starts(trace: &Trace, policy: Policy) -> Vec<f64> {
    let run = trace.run(&policy.ordering(Ordering::Fifo)).unwrap();
    run.jobs().map(|job| job.start_seconds.unwrap()).collect()
}

#[test]
fn a_wait_counts_from_when_the_job_was_eligible() {
    assert_eq!(waits(&on_one_node("sacct-eligible.txt")), [Some(0.0); 3]);
    assert_noted(&on_one_node("sacct-het.txt"), "add Eligible");
}

#[test]
fn a_heterogeneous_job_is_one_gang_with_any_delimiter() {
    for name in ["sacct-het.txt", "sacct-delimiter.txt"] {
        let trace = on_one_node(name);
        assert_eq!(starts(&trace, ""), [0.0, 3600.0]);
        let run = trace.run(&Policy::default()).unwrap();
        let gang = run.jobs().last().unwrap();
        assert_eq!((gang.id, gang.tasks, run.figures().hours.used), (Some("10"), 2, 3.0));
    }
}

#[test]
fn the_final_row_of_a_job_replaces_the_running_one() {
    for name in ["sacct-overlap.txt", "sacct-two-headers.txt"] {
        let trace = on_one_node(name);
        assert_eq!(described(&trace), ["u1 at 0 for 172800: 1 x cpus:1;gpus:1;mem:1024"]);
        assert!(trace.notes().iter().all(|note| !note.contains("still ran")));
    }
}

#[test]
fn shards_mps_and_mig_are_no_whole_gpus() {
    let trace = on_one_node("sacct-shard.txt");
    let run = trace.run(&Policy::default()).unwrap();
    let gpus: Vec<_> = run.jobs().map(|job| job.size("gpus")).collect();
    assert_eq!(gpus, [0.0, 0.5, 0.142, 2.0]);
    ["GPU shards", "MPS shares", "MIG slices"].iter().for_each(|part| assert_noted(&trace, part));
}

#[test]
fn slurms_priority_counts_only_if_it_is_mapped() {
    let reader = || reader(&file("sacct-priority.txt"), ONE_NODE);
    let starts = |reader: TraceReader| fifo_starts(&reader.read().unwrap(), Policy::default());
    assert_eq!(starts(reader()), [0.0, 3600.0, 7200.0]);
    assert_eq!(starts(reader().column("Priority", "priority")), [0.0, 7200.0, 3600.0]);
}

#[test]
fn a_heading_that_was_cut_short_is_read() {
    let once = file("sacct-timelimitraw.txt");
    for jobs in [once.repeat(2), once] {
        let starts = fifo_starts(&read(&jobs, ONE_NODE), Policy::default().backfill(1));
        assert_eq!(starts, [0.0, 3600.0, 7200.0]);
    }
}

#[test]
fn the_nodes_that_a_job_asked_for_are_the_fewest() {
    let trace = read(&file("sacct-min-nodes.txt"), "count,cpus,mem\n2,64,64G\n");
    assert_eq!(described(&trace), ["u1 at 0 for 3600: 2 x cpus:64;mem:4096"]);
    assert_eq!(waits(&trace), [Some(0.0)]);
}

#[test]
fn constraints_may_hold_a_bar() {
    let jobs = described(&on_one_node("sacct-constraints.txt"));
    assert_eq!(jobs, ["u1 at 0 for 3600: 1 x cpus:1;mem:1024"]);
}

#[test]
fn a_node_that_is_not_ready_is_no_room() {
    let trace = on_nodes("two-gpu-jobs.csv", "k8s-not-ready.json");
    let used = trace.run(&Policy::default()).unwrap().figures().utilization;
    assert_eq!((trace.capacities()[0].total, used), (8.0, 1.0));
    assert_noted(&trace, "not ready are left out: 1 of 2");
}

#[test]
fn a_time_sliced_gpu_counts_once() {
    let plain = file("k8s-time-sliced.json");
    for nodes in [plain.replace("nvidia.com/gpu\"", "nvidia.com/gpu.shared\""), plain] {
        let trace = read(&file("two-gpu-jobs.csv"), &nodes);
        assert_eq!(trace.capacities()[0].total, 2.0);
        assert_noted(&trace, "Time-sliced");
    }
}

#[test]
fn a_toleration_must_match_the_value_and_the_effect() {
    for (toleration, wait) in [
        ("team=web:NoSchedule", None),
        ("team=ml:NoExecute", None),
        ("team=ml:NoSchedule", Some(0.0)),
        ("team=ml", Some(0.0)),
        ("team:NoSchedule", Some(0.0)),
    ] {
        let jobs = file("taint-value-jobs.csv").replace("team=web:NoSchedule", toleration);
        assert_eq!(waits(&read(&jobs, &file("k8s-taint-value.json"))), [wait], "{toleration}");
    }
}

#[test]
fn only_asking_for_an_extended_resource_tolerates_its_taint() {
    let jobs = file("tpu-jobs.csv") + "2,0,3600,a,1,0\n";
    assert_eq!(waits(&read(&jobs, &file("k8s-tpu.json"))), [Some(0.0), None]);
}

#[test]
fn pods_and_nodes_mean_the_same_by_a_unit() {
    assert_eq!(waits(&on_nodes("decimal-pods.csv", "k8s-decimal.json")), [Some(0.0)]);
    let pods = format!("creationTimestamp,duration,memory\n{}", "0,9,2G\n".repeat(33));
    for nodes in [&*file("k8s-decimal.json"), "mem\n64G\n"] {
        assert_eq!(waits(&read(&pods, nodes))[31..], [Some(0.0), Some(9.0)]);
    }
    let slurm = "JobID|Submit|ElapsedRaw|AllocTRES\n1|0|9|mem=60G\n";
    assert_eq!(waits(&read(slurm, &file("k8s-decimal.json"))), [None]);
}

#[test]
fn nodes_may_be_in_yaml() {
    let trace = on_nodes("two-gpu-jobs.csv", "k8s-nodes.yaml");
    let totals: Vec<_> = trace.capacities().iter().map(|capacity| capacity.total).collect();
    assert_eq!(totals, [8.0, 8.0, 65_536.0]);

    let node = |name| {
        format!(
            "kind: Node\nmetadata: {{name: {name}, labels: {{rack: 7}}}}\nstatus:\n  \
             allocatable: {{nvidia.com/gpu: 8}}\n  conditions: [{{type: Ready, status: True}}]\n"
        )
    };
    let documents = format!("{}---\n{}", node("a"), node("b"));
    assert_eq!(waits(&read(&file("two-gpu-jobs.csv"), &documents)), [Some(0.0); 2]);
}

#[test]
fn dates_may_be_all_digits_or_name_their_zone() {
    let second_submit = |trace: Trace| starts(&trace, "")[1];
    assert_eq!(second_submit(on_one_node("compact-dates.csv")), 86_400.0);
    assert_eq!(second_submit(on_one_node("zone-names.csv")), 7200.0);
    let seconds = reader(&file("compact-dates.csv"), ONE_NODE).column("submit", "submit_seconds");
    assert_eq!(second_submit(seconds.read().unwrap()), 1.0);
    let skipped_hour = file("zone-names.csv").replace("T01:00", "T02:30");
    assert_refused(reader(&skipped_hour, ONE_NODE), "is no certain moment");
}

#[test]
fn phillys_doubtful_attempts_are_pointed_out() {
    let trace = on_one_node("philly-still-running.json");
    assert_noted(&trace, "1 job had an attempt that has not ended");
    assert_noted(&trace, "1 job had an attempt that ends before it starts");
}

#[test]
fn alibabas_spot_trace_counts_workers() {
    let trace = on_nodes("alibaba-spot-jobs.csv", "alibaba-spot-nodes.csv");
    assert_eq!(described(&trace), ["7 at 0 for 3600: 16 x cpus:4;gpus:1;mem:4096"]);
    assert_eq!(waits(&trace), [Some(0.0)]);
}

#[test]
fn the_tasks_of_an_array_may_share_an_id() {
    let trace = read(&file("array-ids.csv"), "count,cpus\n2,2\n");
    let nodes: Vec<_> = trace.run(&Policy::default()).unwrap().jobs().map(|j| j.nodes).collect();
    assert_eq!(nodes, [2, 2]);
    assert_noted(&trace, "1 job had the id of an earlier row");
}

#[test]
fn a_job_from_before_the_trace_is_skipped() {
    let trace = read(&file("began-before-the-trace.csv"), "cpus\n4\n");
    assert_eq!(waits(&trace), [Some(0.0), Some(60.0)]);
    assert_noted(&trace, "1 job skipped: unknown submit time");
}

#[test]
fn an_export_that_is_not_read_is_named_with_a_remedy() {
    for (jobs, name) in [
        (&*file("sacct.json"), "Slurm's JSON, which is not read; export with `sacct"),
        ("7|ann|2024-03-01T08:00:00|00:01:00|cpu=1\n", "without its header"),
        ("03/01/2024 08:00:00;E;7.head;user=ann group=lab queue=work\n", "PBS"),
        ("Job Id: 7.head\n    Job_Name = train\n", "PBS"),
        ("\"JOB_FINISH\" \"10.1\" 1709280060 7 1001 33554450 1\n", "LSF"),
        ("all.q:n1:lab:ann:train:7:sge:0:1709280000:1709280001:1709280060:0:0\n", "Grid Engine"),
        (&format!("{}\nqname        all.q\n", "=".repeat(62)), "Grid Engine"),
    ] {
        assert_refused(reader(jobs, ONE_NODE), name);
        assert_refused(TraceReader::new(Input::text("jobs", jobs).unwrap()), name);
    }
    let nodes = "NAME   STATUS   ROLES    AGE\nn1     Ready    <none>   9d\n";
    assert_refused(reader(&file("two-gpu-jobs.csv"), nodes), "kubectl get nodes -o json");
}

#[test]
fn an_export_reads_the_same_under_a_remark_or_in_a_fence() {
    let philly = include_str!("../data/exports/philly-still-running.json");
    let nodes = include_str!("../data/exports/k8s-not-ready.json");
    let clean = described(&read(philly, nodes));
    for (above, below) in [
        ("# Exported on Monday\n", ""),
        ("// all of it\n\n", ""),
        ("```json\n", "\n```\n"),
        ("$ kubectl get nodes -o json\n", ""),
        ("Here it is:\n\n```\n", "\n```"),
    ] {
        let wrapped = |text: &str| format!("{above}{text}{below}");
        assert_eq!(described(&read(&wrapped(philly), &wrapped(nodes))), clean, "{above}");
        assert_refused(reader(&wrapped("{\"jobs\": []}"), nodes), "Slurm's JSON");
    }
    let fenced = |text: &str| format!("```csv\n{text}```\n");
    assert_eq!(described(&read(&fenced(JOBS), &fenced(NODES))), described(&read(JOBS, NODES)));
    assert_refused(reader(philly, "# Nodes\n{\"items\": [,]}"), "line 2");
}
