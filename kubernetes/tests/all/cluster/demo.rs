//! The demonstration, which is a test too.

use serde_json::json;

use super::process::Copy;
use super::{Cluster, eventually, job};
use crate::objects::{Edit, GPU, Pods, RACK, in_one_rack, object, pod, policy};

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn two_teams_borrow_reclaim_and_backfill() {
    let cluster = Cluster::with_nodes(&["a1", "a2", "b1", "b2"]).await;
    let api = &cluster.api;
    api.create(policy(json!({"teams": {"speech": {"guarantee": {GPU: 16}}}}))).await;
    let _scheduler = Copy::leading(Copy::STEADY).await;
    let lasting =
        |path, minutes: u64| pod(path, 8).spec(json!({"activeDeadlineSeconds": minutes * 60}));
    println!("\n\nRacks a and b have two nodes of 8 GPUs each. Team speech is guaranteed 16 GPUs.");

    println!("\nTeam vision starts a sweep, which borrows them all.");
    let sweep = api.create(job(pod("vision/sweep", 8), 4)).await;
    show(&cluster.until_running("sweep", 4).await, &["sweep"]);

    println!("\nSpeech wants two nodes in one rack for an hour, and takes its guarantee back.");
    api.create(job(in_one_rack(lasting("speech/train", 60)), 2)).await;
    let pods = cluster.until_running("train", 2).await;
    show(&pods, &["train", "sweep"]);
    assert!(pods.is_in_one_rack("train"));
    assert_eq!(pods.running("sweep"), 2);

    println!("\nVision drops the sweep for a gang that needs all four nodes. It books them.");
    api.delete(&sweep, json!({"propagationPolicy": "Background"})).await;
    cluster.until("the sweep is gone", |pods| pods.of("sweep").next().is_none()).await;
    let near = json!({"kueue.x-k8s.io/podset-preferred-topology": RACK});
    api.create(job(lasting("vision/large", 600).annotations(near), 4)).await;
    let pods = cluster.until_told("large", "it is expected to start at 20").await;
    show(&pods, &["large"]);
    let told = pods.why("large").split("start at ").nth(1).unwrap();
    let starts: jiff::Timestamp = told.split(';').next().unwrap().parse().unwrap();
    let created = &pods.of("train").next().unwrap()["metadata"]["creationTimestamp"];
    let created: jiff::Timestamp = created.as_str().unwrap().parse().unwrap();
    let hour = jiff::SignedDuration::from_hours(1);
    assert!((created + hour..=jiff::Timestamp::now() + hour).contains(&starts), "{starts}");

    println!("\nA job of two hours would delay the gang, and waits. One of ten minutes starts.");
    api.create(job(lasting("vision/slow", 120), 1)).await;
    cluster.until_told("slow", "booked for Job vision/large").await;
    api.create(job(lasting("vision/quick", 10), 1)).await;
    let pods = cluster.until_running("quick", 1).await;
    show(&pods, &["slow", "quick"]);
    assert_eq!((pods.running("slow"), pods.running("large")), (0, 0));
    println!();

    eventually("Events say the same", async || {
        let events = api.list(&object("v1", "Event", "vision/")).await;
        let is_said = |words| events.iter().any(|it| it["message"].to_string().contains(words));
        let reclaim = "evicted for Job speech/train, which is within its team's guarantee";
        (is_said(reclaim) && is_said("it is expected to start at ")).then_some(())
    })
    .await;
}

fn show(pods: &Pods, jobs: &[&str]) {
    for job in jobs {
        let mut nodes = pods.nodes(job);
        nodes.sort_unstable();
        match nodes[..] {
            [] => println!("  {job} waits: {}", pods.why(job)),
            _ => println!("  {job} runs on {}", nodes.join(", ")),
        }
    }
}
