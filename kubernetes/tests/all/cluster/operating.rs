//! What an operator does: trying it out, changing the policy, and reading metrics.

use serde_json::{Value, json};

use super::process::Copy;
use super::{Cluster, eventually};
use crate::objects::{Edit, GPU, object, pod, pods, policy, policy_text};

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn shadow_says_what_it_would_do_and_changes_nothing() {
    let cluster = Cluster::with_nodes(&["a1", "a2"]).await;
    let api = &cluster.api;
    api.create(policy(json!({"teams": {"speech": {"guarantee": {GPU: 16}}}}))).await;
    api.create(pod("vision/borrower", 8).spec(json!({"nodeName": "a1"}))).await;
    api.create_all(pods("speech/owed", 2, 8).into_iter().chain([pod("vision/huge", 9)])).await;
    let is_up = |pod: &Value| pod["status"]["phase"] == "Running";
    cluster.until("the borrower runs", |pods| pods.of("borrower").any(is_up)).await;
    let everything = async || {
        let mut all = api.list(&object("coordination.k8s.io/v1", "Lease", "fairshard/")).await;
        for kind in ["Pod", "Event", "Node"] {
            let objects = api.list(&object("v1", kind, "")).await.into_iter();
            all.extend(
                objects.filter(|it| kind != "Event" || it["reportingComponent"] == "fairshard"),
            );
        }
        all
    };
    let before = everything().await;

    let shadow = Copy::leading("--shadow").await;
    shadow.until_said("bind speech/owed-").await;
    shadow.until_said("evict vision/borrower for Pod speech/owed-").await;
    shadow.until_said("tell vision/huge: never fits").await;
    shadow.signal("TERM");
    shadow.until_said("nodes in the pool: 2").await;
    shadow.until_said("nvidia.com/gpu=8").await;
    assert_eq!(everything().await, before);
}

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn a_policy_is_applied_live_and_a_bad_one_is_reported() {
    let cluster = Cluster::with_nodes(&["a1"]).await;
    let api = &cluster.api;
    let scheduler = Copy::leading(Copy::STEADY).await;
    api.create(pod("vision/first", 2)).await;
    cluster.until_running("first", 1).await;

    let limited = |gpus: u64| policy(json!({"teams": {"vision": {"limit": {GPU: gpus}}}}));
    api.create(policy_text("teams: {vision: {limits: {}}}")).await;
    scheduler.until_metric("policy_rejected", 1.0).await;
    eventually("an Event names the slip", async || {
        let events = api.list(&object("v1", "Event", "fairshard/")).await;
        events
            .iter()
            .find(|it| it["message"].to_string().contains("unknown field `limits`"))
            .cloned()
    })
    .await;
    api.replace(limited(2)).await;
    let is_accepted = async || (scheduler.metric("policy_rejected") == 0.0).then_some(());
    eventually("the policy is accepted", is_accepted).await;

    api.create(pod("vision/second", 2)).await;
    cluster.until_told("second", "team vision is limited to 2 nvidia.com/gpu").await;
    api.replace(limited(4)).await;
    cluster.until_running("second", 1).await;
    scheduler.until_metric(r#"usage{team="vision",resource="nvidia.com/gpu"}"#, 4.0).await;
    for path in ["/healthz", "/readyz"] {
        assert!(scheduler.get(path).starts_with("HTTP/1.0 200"));
    }
    assert!(!scheduler.output().contains("forbidden"), "{}", scheduler.output());
}
