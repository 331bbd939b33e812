//! What scheduling costs at 5,000 nodes. It prints figures, and asserts only that the work was done.

use std::fs;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::api::{Api, lease, sandbox};
use super::process::{Copy, KubeScheduler, control};
use crate::objects::{Edit, node, pod};

const NODES: usize = 5000;
const PODS: usize = 4000;
const BINDINGS: &str = r#"writes_total{kind="binding"}"#;

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn cpu_time_and_speed_at_5000_nodes() {
    let api = Api::connect("admin").await;
    control(&["stop", "kube-controller-manager"]);
    api.create_all((0..NODES).map(|index| node(&format!("n{index}")))).await;

    // Each scheduler has read the nodes, and then sees the pods arrive.
    let ours = Copy::leading(Copy::STEADY).await;
    let our_cpu = cpu_per_pod(&api, "fairshard", ours.id()).await;
    let status = fs::read_to_string(format!("/proc/{}/status", ours.id())).unwrap();
    println!("\n{}", status.lines().find(|line| line.starts_with("VmHWM")).unwrap());
    drop(ours);
    reset(&api).await;
    let theirs = KubeScheduler::start(&[]);
    let id = fs::read_to_string(sandbox("kube-scheduler.pid")).unwrap().trim().parse().unwrap();
    let their_cpu = cpu_per_pod(&api, "default-scheduler", id).await;
    drop(theirs);
    let ratio = our_cpu.div_duration_f64(their_cpu);
    println!("CPU time for a pod: {our_cpu:.2?}, and kube-scheduler {their_cpu:.2?}: {ratio:.3}");

    // The pods wait already. Both bind as the same user, and with as many calls at once.
    let binder = Api::connect("fairshard").await;
    let (mut bare_time, mut our_time) = (Duration::ZERO, Duration::ZERO);
    for _ in 0..3 {
        reset(&api).await;
        let (pods, began) = (api.create_all(workload("nobody")).await, Instant::now());
        let bind = async |(index, pod)| binder.bind(pod, &format!("n{index}"), "").await.unwrap();
        stream::iter(pods.iter().enumerate()).map(bind).buffer_unordered(32).count().await;
        let bare = began.elapsed();

        reset(&api).await;
        api.create_all(workload("fairshard")).await;
        let (ours, began) = (Copy::leading(Copy::STEADY).await, Instant::now());
        ours.until_metric(BINDINGS, PODS as f64).await;
        println!("{PODS} pods are bound in {:.2?}, and bare in {bare:.2?}", began.elapsed());
        (bare_time, our_time) = (bare_time + bare, our_time + began.elapsed());
    }
    println!("speed beside bare bindings: {:.2}", bare_time.div_duration_f64(our_time));
}

fn workload(scheduler: &str) -> impl Iterator<Item = Value> {
    (0..PODS).map(move |index| {
        let path = format!("{}/pod-{index}", ["vision", "speech"][index % 2]);
        pod(&path, [1, 1, 2, 4, 8][index % 5]).spec(json!({"schedulerName": scheduler}))
    })
}

async fn reset(api: &Api) {
    api.clear_pods().await;
    api.delete(&lease(), json!({})).await;
}

async fn cpu_per_pod(api: &Api, scheduler: &str, process: u32) -> Duration {
    api.create(pod("vision/first", 1).spec(json!({"schedulerName": scheduler}))).await;
    until_all_are_bound(api).await;
    let before = cpu_time(process);
    api.create_all(workload(scheduler)).await;
    until_all_are_bound(api).await;
    (cpu_time(process) - before) / PODS as u32
}

async fn until_all_are_bound(api: &Api) {
    super::eventually("all pods are bound", async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let unbound =
            api.call("GET", "/api/v1/pods?fieldSelector=spec.nodeName=&limit=1", &Value::Null);
        (unbound.await.unwrap()["items"] == json!([])).then_some(())
    })
    .await;
}

/// User and system time, which Linux gives in hundredths of a second.
fn cpu_time(process: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    Duration::from_millis(fields.map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum())
}
