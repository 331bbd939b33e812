//! The output of `sacct`.

use super::*;

const HEADER: &str = "JobID|User|Account|Submit|Elapsed|NNodes|NCPUS|ReqMem|State|AllocTRES\n";

#[test]
fn steps_are_left_out_and_totals_are_split_over_the_nodes() {
    let rows = "\
101|ann|physics|2024-03-01T08:00:00|01:00:00|2|32|64Gn|COMPLETED|cpu=32,gres/gpu=16,mem=128G,node=2
101.batch||physics|2024-03-01T08:00:00|01:00:00|1|16|64Gn|COMPLETED|cpu=16,gres/gpu=8,mem=64G,node=1
102|bob|biology|2024-03-01T08:10:00|1-00:00:00|1|4|8G|TIMEOUT|cpu=4,mem=8G,node=1
";
    let trace = read(&format!("{HEADER}{rows}"), GPU_NODES);
    let jobs = [
        "physics at 0 for 3600: 2 x cpus:16;gpus:8;mem:65536",
        "biology at 600 for 86400: 1 x cpus:4;mem:8192",
    ];
    assert_eq!(described(&trace), jobs);
    assert_eq!(waits(&trace), [Some(0.0), Some(3000.0)]);
}

#[test]
fn memory_is_for_each_node_for_each_cpu_or_in_total() {
    for (memory, each) in [("4Gn", 4096), ("1000Mc", 4000), ("4G", 2048), ("2048000K", 1000)] {
        let jobs = format!("{HEADER}1|u|a|2024-03-01T08:00:00|05:30|2|8|{memory}|FAILED|\n");
        let expected = format!("a at 0 for 330: 2 x cpus:4;mem:{each}");
        assert_eq!(described(&read(&jobs, GPU_NODES)), [expected]);
    }
}

#[test]
fn arrays_run_and_jobs_that_never_did_are_counted() {
    let jobs = "\
State|End|Start|Submit|JobName|AllocCPUS|User|JobID|Timelimit|
COMPLETED|2024-03-01T08:02:00|2024-03-01T08:01:00|2024-03-01T08:00:00|\"a|2|ann|7_1|2-00:00:00|
FAILED|2024-03-01T08:03:00|2024-03-01T08:01:00|2024-03-01T08:00:00|b\"|2|ann|7_2|UNLIMITED|
FAILED|2024-03-01T08:03:00|2024-03-01T08:01:00|2024-03-01T08:00:00|b\"|2|ann|7_2|UNLIMITED|
PENDING|Unknown|Unknown|2024-03-01T08:00:00|c|0|ann|7_[3-9%2]|Partition_Limit|
CANCELLED by 5|2024-03-01T09:00:00|None|2024-03-01T08:00:00|d|0|bob|8|30:00|
RUNNING|Unknown|2024-03-01T08:01:00|2024-03-01T08:00:00|e|1|bob|9|30:00|
";
    let trace = read(jobs, GPU_NODES);
    let run = trace.run(&Policy::default()).unwrap();
    let rows: Vec<_> =
        run.jobs().map(|j| (j.id, j.duration_seconds, j.time_limit_seconds)).collect();
    assert_eq!(rows, [(Some("7_1"), 60.0, Some(172_800.0)), (Some("7_2"), 120.0, None)]);
    let causes = json!({ "never ran": 2, "listed twice": 1, "unknown run time": 1 });
    assert_eq!(json!(run.figures().skipped_by_cause), causes);
}

#[test]
fn gpus_are_read_from_every_kind_of_list() {
    for (heading, cell) in [
        ("AllocTRES", "billing=9,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=80G"),
        ("AllocTRES", "gres/gpu:a100=3,gres/gpu:v100=1"),
        ("ReqTRES", "gres/gpu=4"),
        ("AllocGRES", "gpu:4"),
        ("ReqGRES", "gpu:v100:2"),
    ] {
        let jobs = format!("JobID|Submit|ElapsedRaw|NNodes|{heading}\n1|1700000000|9|2|{cell}\n");
        assert_eq!(
            described(&read(&jobs, GPU_NODES)),
            ["default at 0 for 9: 2 x gpus:2"],
            "{cell}"
        );
    }
}

#[test]
fn only_a_model_that_was_asked_for_is_a_constraint() {
    let nodes = "gpus,model\n1,a100\n1,v100\n";
    for (heading, wait) in [("ReqTRES", 9.0), ("AllocTRES", 0.0)] {
        let rows = "1|0|9|gres/gpu:a100=1\n2|0|9|gres/gpu:a100=1\n";
        let trace = read(&format!("JobID|Submit|ElapsedRaw|{heading}\n{rows}"), nodes);
        assert_eq!(waits(&trace), [Some(0.0), Some(wait)]);
    }
}

#[test]
fn aligned_output_is_read_unless_a_cell_was_cut_short() {
    let jobs = "\
JobID           JobName    Account              Submit    Elapsed  AllocCPUS      State
------------ ---------- ---------- ------------------- ---------- ---------- ----------
11           my long n+    physics 2024-03-01T08:00:00   00:01:00          4 CANCELLED+
11.batch          batch    physics 2024-03-01T08:00:00   00:01:00          4  COMPLETED
";
    assert_eq!(described(&read(jobs, GPU_NODES)), ["physics at 0 for 60: 1 x cpus:4;mem:4096"]);
    assert_refused(reader(&jobs.replace("physics", "physic+"), GPU_NODES), "sacct -P");
}

#[test]
fn an_export_that_lacks_a_field_says_which_to_add() {
    let refused = |jobs, cause| assert_refused(reader(jobs, GPU_NODES), cause);
    refused("JobID|Elapsed|AllocCPUS\n1|00:01:00|1\n", "add Submit to sacct's --format");
    refused("Submit|Elapsed|AllocCPUS\n0|00:01:00|1\n", "add JobID");
    refused("JobID|Submit|Elapsed|AllocCPUS\n1.0|0|00:01:00|1\n", "1 skipped: a step");
}

#[test]
fn another_table_with_a_job_id_keeps_its_dotted_ids_and_its_tasks() {
    let jobs = "JobID,Submit,Duration,User,Tasks,GPUs\n7.server,0,9,u,2,1\n";
    assert_eq!(described(&read(jobs, GPU_NODES)), ["u at 0 for 9: 2 x gpus:1"]);
}

#[test]
fn what_a_user_typed_may_hold_bars_and_line_breaks() {
    let header = "JobID|JobName|User|Submit|ElapsedRaw|Constraints|AllocTRES|SubmitLine\n";
    for [name, constraints, line] in [
        ["a|b", "", "sbatch x"],
        ["a\nb", "[v100|a100]", "sbatch x"],
        ["|", "a|b|c", "sbatch --wrap 'ls | wc\n\n5 | sort\n'"],
    ] {
        let row = |id| format!("{id}|{name}|u|0|9|{constraints}|gres/gpu=1|{line}\n");
        let trace = read(&format!("{header}{}\n{}", row(1), row(2)), GPU_NODES);
        assert_eq!(described(&trace), ["u at 0 for 9: 1 x gpus:1"; 2], "{}", row(1));
        let last = trace.run(&Policy::default()).unwrap().jobs().last().unwrap().line;
        assert_eq!(last, 3 + row(1).lines().count());
    }
}

#[test]
fn a_bar_that_could_be_in_either_of_two_cells_is_refused() {
    let jobs = "JobID|Submit|ElapsedRaw|NCPUS|JobName|User|Constraints\n1|0|9|1|a|b|c|d\n";
    assert_refused(reader(jobs, GPU_NODES), "unclear which one is \"User\"");
}

#[test]
fn any_delimiter_is_read() {
    for delimiter in [",", ";", "\t", ";|;", "@"] {
        let jobs = "JobID|Submit|AllocTRES|ElapsedRaw\n1|0|gres/gpu=4,node=2|9\n";
        let jobs = described(&read(&jobs.replace('|', delimiter), GPU_NODES));
        assert_eq!(jobs, ["default at 0 for 9: 2 x gpus:2"], "{delimiter}");
    }
}

#[test]
fn overlapping_exports_give_each_run_once_in_either_order() {
    let header = "JobID|Submit|Start|ElapsedRaw|State|AllocTRES\n";
    let early = format!("{header}1|0|0|5|RUNNING|gres/gpu=1\n2|1|Unknown|0|PENDING|\n");
    let late = format!(
        "{header}1|0|0|9|REQUEUED|gres/gpu=1\n1|9|9|3|COMPLETED|gres/gpu=1\n\
         2|1|8|4|FAILED|gres/gpu=1\n"
    );
    for jobs in [format!("{early}{late}"), format!("{late}{early}")] {
        let trace = read(&jobs, GPU_NODES);
        let run = trace.run(&Policy::default()).unwrap();
        assert_eq!(Vec::from_iter(run.jobs().map(|job| job.duration_seconds)), [9.0, 4.0, 3.0]);
        assert_eq!(json!(run.figures().skipped_by_cause), json!({ "listed twice": 2 }));
    }
    let other = late.replace("Submit|Start", "Start|Submit");
    assert_refused(reader(&format!("{early}{other}"), GPU_NODES), "line 4: this header differs");
}

#[test]
fn each_component_keeps_its_model_and_each_requeued_run_is_a_gang() {
    let jobs = "JobID|Submit|ElapsedRaw|ReqTRES\n\
                5+0|0|9|gres/gpu:t4=1\n5+0|2|9|gres/gpu:t4=1\n\
                5+1|0|9|gres/gpu:a100=4,node=2\n5+1|2|9|gres/gpu:a100=4,node=2\n";
    let trace = read(jobs, "count,gpus,model\n1,8,t4\n2,2,a100\n");
    let run = trace.run(&Policy::default()).unwrap();
    let rows: Vec<_> = run.jobs().map(|job| (job.start_seconds, job.nodes)).collect();
    assert_eq!(rows, [(Some(0.0), 3), (Some(9.0), 3)]);
}

#[test]
fn parts_of_gpus_stay_whole_where_the_nodes_count_them() {
    let job = |tres, nodes| {
        described(&read(&format!("JobID|Submit|ElapsedRaw|ReqTRES\n1|0|9|{tres}\n"), nodes))
    };
    let slices = "gres/gpu:1g.10gb=2";
    assert_eq!(job(slices, "gpus,model\n7,1g.10gb\n"), ["default at 0 for 9: 1 x gpus:2"]);
    assert_eq!(job(slices, "gpus,model\n1,a100\n"), ["default at 0 for 9: 1 x gpus:0.284"]);
    assert_eq!(job("gres/shard=4", "gpus,shard\n1,8\n"), ["default at 0 for 9: 1 x shard:4"]);
}
