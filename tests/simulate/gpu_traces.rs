//! Made-up jobs in the formats of the published GPU traces.

use super::*;

#[test]
fn helios_totals_are_split_and_its_queue_is_no_resource() {
    let jobs = "\
job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue
1,ann,vcA,16,8,2,COMPLETED,2024-03-01 08:00:00,2024-03-01 08:00:00,2024-03-01 09:00:00,3600,0
2,bob,vcB,1,1,1,FAILED,2024-03-01 08:10:00,2024-03-01 09:00:00,2024-03-01 09:01:00,60,3000
";
    let trace = read(jobs, GPU_NODES);
    assert_eq!(described(&trace)[0], "vcA at 0 for 3600: 2 x cpus:4;gpus:8;mem:4096");
    assert_eq!(waits(&trace), [Some(0.0), Some(3000.0)]);
    assert_noted(&trace, "\"queue\"");
}

#[test]
fn acme_has_zones_memory_for_each_pod_and_users_for_tenants() {
    let jobs = "\
job_id,user,node_num,gpu_num,mem_per_pod_GB,shared_mem_per_pod,submit_time,start_time,end_time,duration
a,u1,2,16,10,1.0,2023-05-17 11:00:00+00:00,2023-05-17 11:00:10+00:00,2023-05-17 11:00:18+00:00,18
b,u2,1,1,1,1.0,2023-05-17 19:01:00+08:00,2023-05-17 19:01:05+08:00,2023-05-17 19:01:35+08:00,30
c,u2,1,1,1,1.0,2023-05-17 11:02:00+00:00,,,0
";
    let trace = read(jobs, GPU_NODES);
    let jobs = ["u1 at 0 for 8: 2 x gpus:8;mem:10240", "u2 at 60 for 30: 1 x gpus:1;mem:1024"];
    assert_eq!(described(&trace), jobs);
    assert_noted(&trace, "1 job skipped: never ran");
}

#[test]
fn a_total_without_a_node_count_takes_the_fewest_nodes_that_share_it_evenly() {
    let jobs = "timestamp,duration,num_gpus,gpu_time,cluster\n\
                2017-10-09 07:00:00,6.0,8,48.0,c1\n2017-10-09 07:00:01,6.0,12,72.0,c1\n\
                2017-10-09 07:00:02,6.0,20,120.0,c2\n";
    let jobs = described(&read(jobs, "count,gpus\n9,8\n"));
    let expected =
        ["c1 at 0 for 6: 1 x gpus:8", "c1 at 1 for 6: 2 x gpus:6", "c2 at 2 for 6: 4 x gpus:5"];
    assert_eq!(jobs, expected);
}

#[test]
fn the_tasks_of_a_job_that_counts_its_nodes_do_not_share_one() {
    let trace = read("submit,duration,user,nodes,gpus\n0,1,u,2,3\n", GPU_NODES);
    assert_eq!(trace.run(&Policy::default()).unwrap().jobs().next().unwrap().nodes, 2);
    assert_noted(&trace, "1 job rounded up");
}

#[test]
fn phillys_log_runs_each_job_for_all_its_attempts() {
    let attempt = |start: &str, end: Option<&str>| {
        let at = |time| format!("2017-10-07 {time}");
        let detail = [0, 1].map(|_| json!({ "ip": "m", "gpus": ["gpu0", "gpu1"] }));
        json!({ "start_time": at(start), "end_time": end.map(at), "detail": detail })
    };
    let job = |id: &str, attempts: &[Value]| {
        let time = "2017-10-07 01:00:00";
        json!({ "jobid": id, "vc": "v", "user": "u", "submitted_time": time, "attempts": attempts })
    };
    let twice = [attempt("01:00:00", Some("01:01:00")), attempt("02:00:00", Some("02:00:30"))];
    let log = json!([job("a", &twice), job("b", &[]), job("c", &[attempt("03:00:00", None)])]);
    let trace = read(&format!("{log:#}"), "machineId,number of GPUs,single GPU mem\nm1,8, 24GB\n");
    assert_eq!(described(&trace), ["v at 0 for 90: 2 x gpus:2"]);
    assert_noted(&trace, "2 jobs skipped: unknown run time");
    assert_refused(reader("[\n{\"jobid\":\"a\"}]", GPU_NODES), "jobs, line 2: missing field");
}

#[test]
fn alibaba_pods_have_thousandths_models_and_classes() {
    let nodes = "sn,cpu_milli,memory_mib,gpu,model\nn0,32000,9000,0,\nn1,8000,9000,2,T4\n";
    let jobs = "\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
p0,1500,1024,1,460,P100|T4,LS,Running,0,100,10
p1,1000,1024,2,1000,,BE,Failed,5,25,5
p2,1000,1024,0,0,,BE,Pending,6,30,
p3,1000,1024,1,1000,G2,LS,Running,7,8,7
";
    let trace = read(jobs, nodes);
    assert_eq!(described(&trace)[0], "default at 0 for 90: 1 x cpus:1.5;gpus:0.46;mem:1024");
    assert_eq!(waits(&trace), [Some(0.0), Some(85.0), None]);
    let run = trace.run(&Policy::default()).unwrap();
    let classes: Vec<_> = run.jobs().take(2).map(|job| (job.priority, job.preemptible)).collect();
    assert_eq!(classes, [(2, Some(false)), (0, Some(true))]);
}

#[test]
fn jobs_wait_for_their_model_however_it_is_spelt() {
    for (heading, wanted, model, other) in [
        ("model", "V100", "V100", "T4"),
        ("gpu_spec", "v100", "Tesla V100-SXM2", "T4"),
        ("gpu_type", "A10", "NVIDIA-A10", "NVIDIA-A100"),
        ("model", "3090", "3090", "4090"),
    ] {
        let jobs = format!(
            "submit,duration,tenant,gpus,{heading}\n0,100,a,1,{wanted}\n0,100,b,1,{wanted}\n"
        );
        let nodes = format!("node,gpus,model\nn1,1,{model}\nn2,1,{other}\n");
        assert_eq!(waits(&read(&jobs, &nodes)), [Some(0.0), Some(100.0)], "{wanted}");
    }
}

#[test]
fn two_devices_hold_two_tasks_that_each_need_over_half_of_one() {
    let jobs = format!("submit,duration,tenant,gpus\n{}", "0,100,a,0.6\n".repeat(3));
    assert_eq!(waits(&read(&jobs, "gpus\n2\n")), [Some(0.0), Some(0.0), Some(100.0)]);
}

#[test]
fn what_is_left_of_two_devices_does_not_add_up() {
    let jobs = "submit,duration,tenant,gpus\n0,100,a,0.7\n0,100,a,0.7\n0,100,a,0.5\n0,100,a,0.3\n";
    assert_eq!(waits(&read(jobs, "gpus\n2\n")), [0.0, 0.0, 100.0, 0.0].map(Some));
    let pool = read(jobs, "gpus\n2.5\n");
    assert_eq!(waits(&pool), [Some(0.0); 4]);
    assert_noted(&pool, "not a whole number");
}

#[test]
fn an_ask_of_one_gpu_and_a_part_takes_two() {
    let trace = read("submit,duration,tenant,gpus\n0,100,a,1.5\n0,100,a,0.5\n", "gpus\n0\n2\n");
    assert_eq!(waits(&trace), [Some(0.0), Some(100.0)]);
    assert_noted(&trace, "1 job rounded up to whole GPUs");
}
