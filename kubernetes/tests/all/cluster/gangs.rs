//! Gangs start whole, and do start.

use serde_json::json;

use super::process::Copy;
use super::{Cluster, eventually, job};
use crate::objects::{Edit, conventions, gang, in_one_rack, node_of, pod, policy};

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn a_gang_of_each_convention_starts_whole_or_not_at_all() {
    let cluster = Cluster::with_nodes(&["a1", "a2", "a3"]).await;
    let api = &cluster.api;
    api.create(policy(json!({"settings": {"preemption": false}}))).await;
    let _scheduler = Copy::leading(Copy::STEADY).await;

    let of_job = ("job", Some(job(in_one_rack(pod("vision/job", 8)), 3)), Vec::new());
    for (name, group, mut members) in conventions().into_iter().chain([of_job]) {
        api.create(pod("speech/blocker", 1)).await;
        cluster.until_running("blocker", 1).await;
        let last = members.pop();
        api.create_all(members.into_iter().chain(group)).await;
        if let Some(last) = last {
            cluster.until_told(name, "its gang needs 3 pods, and 2 can start").await;
            api.create(last).await;
        }
        let pods = cluster.until_told(name, "2 of the gang's 3 pods").await;
        assert_eq!(pods.running(name), 0, "{name}");

        cluster.delete("blocker").await;
        cluster.until_running(name, 3).await;
        if name != "job" {
            cluster.delete(name).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn a_large_gang_starts_in_an_endless_stream_of_small_pods() {
    let cluster = Cluster::with_nodes(&["a1", "a2"]).await;
    let api = &cluster.api;
    // Nothing is evicted and no pod says how long it runs, so only a booking can help.
    api.create(policy(json!({"settings": {"preemption": false, "hold_after": 2}}))).await;
    let _scheduler = Copy::leading(Copy::STEADY).await;

    let mut sent = 0;
    let mut keep_the_queue_full = async || {
        let pods = cluster.pods();
        let placed = pods.of("small").filter_map(node_of).count();
        while sent < placed + 8 {
            api.create(pod(&format!("vision/small-{sent}"), 2).labels(json!({"brief": "true"})))
                .await;
            sent += 1;
        }
        (placed, pods.running("large"))
    };
    eventually("the stream flows", async || (keep_the_queue_full().await.0 > 16).then_some(()))
        .await;
    api.create_all(gang("speech/large", 2, 8)).await;
    eventually("the gang starts", async || (keep_the_queue_full().await.1 == 2).then_some(()))
        .await;
    cluster.until_told("small", "too little nvidia.com/gpu").await;
}
