//! Whatever goes wrong, no gang stays half bound. The [`Cluster`] checks that no node is overcommitted.

use std::time::Duration;

use serde_json::json;

use super::api::lease;
use super::process::{Copy, control};
use super::{Cluster, eventually};
use crate::objects::{Edit, GPU, Pods, gang, in_one_rack, object, pod, pods, policy};

fn without_preemption() -> serde_json::Value {
    policy(json!({"settings": {"preemption": false}}))
}

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn kills_at_random_moments_leave_no_gang_half_bound() {
    const SIZE: usize = 24;
    let cluster = Cluster::with_nodes(&["a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4"]).await;
    let api = &cluster.api;
    api.create(without_preemption()).await;
    let (mut random, mut cut_short) = (fastrand::Rng::with_seed(7), 0);

    for turn in 0..5 {
        // Each rack has room for one gang and some of the lone pods, so a third gang must wait.
        let gangs = [0, 1, 2].map(|index| format!("gang{turn}{index}"));
        for name in &gangs {
            let members = gang(&format!("vision/{name}"), SIZE as u64, 1);
            api.create_all(members.into_iter().map(in_one_rack)).await;
        }
        api.create_all(pods(&format!("speech/lone{turn}"), 4, 2)).await;
        let counts = |pods: &Pods| gangs.each_ref().map(|name| pods.running(name));

        let doomed = Copy::start(Copy::BRIEF);
        cluster.until("a gang begins to be bound", |pods| counts(pods) != [0; 3]).await;
        tokio::time::sleep(Duration::from_millis(random.u64(..30))).await;
        drop(doomed);

        let heir = Copy::start(Copy::BRIEF);
        heir.until_said("listening").await;
        cut_short += counts(&cluster.pods()).iter().filter(|&&count| count % SIZE != 0).count();
        let pods = cluster
            .until("two gangs are whole, and the third is told why it waits", |pods| {
                let mut counts = counts(pods);
                counts.sort_unstable();
                counts == [0, SIZE, SIZE] && gangs.iter().any(|it| pods.why(it).contains("not now"))
            })
            .await;
        assert!(gangs.iter().all(|name| pods.is_in_one_rack(name)));
        drop(heir);
        api.clear_pods().await;
        // The next copy need not wait for a lease whose holder is known to be dead.
        api.delete(&lease(), json!({})).await;
    }
    println!("the kills cut {cut_short} gangs short");
}

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn a_gang_that_was_left_half_bound_is_finished_before_older_pods() {
    let cluster = Cluster::with_nodes(&["a1", "b1", "b2"]).await;
    let api = &cluster.api;
    api.create(without_preemption()).await;
    api.create_all(pods("speech/older", 3, 8)).await;
    let members = api.create_all(gang("vision/train", 2, 8).into_iter().map(in_one_rack)).await;
    api.bind(&members[0], "b2", "").await.unwrap();

    let _scheduler = Copy::leading(Copy::STEADY).await;
    assert_eq!(cluster.until_running("train", 2).await.nodes("train"), ["b2", "b1"]);
    assert_eq!(cluster.until_running("older", 1).await.nodes("older"), ["a1"]);
}

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn a_leader_that_was_paused_gives_way() {
    let cluster = Cluster::with_nodes(&["a1", "a2", "a3"]).await;
    let api = &cluster.api;
    api.create(without_preemption()).await;
    let old = Copy::leading(Copy::BRIEF).await;
    api.create(pod("vision/first", 8)).await;
    cluster.until_running("first", 1).await;

    // When the old leader wakes, it will hear of the stale pods before it hears that they have no room.
    old.signal("STOP");
    api.create_all(pods("vision/stale", 4, 4)).await;
    api.create_all(gang("speech/train", 2, 8)).await;
    let new = Copy::leading(Copy::STEADY).await;
    cluster.until_running("train", 2).await;
    old.signal("CONT");
    old.until_said("lost the lease").await;

    cluster.delete("first").await;
    cluster.until_running("stale", 2).await;
    new.until_metric(r#"writes_total{kind="binding"}"#, 4.0).await;
    assert!(old.metric(r#"writes_total{kind="binding"}"#) <= 1.0);
    assert_eq!(old.metric("leading"), 0.0);
}

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn it_goes_on_after_a_restart_of_the_api_server_and_an_expired_watch() {
    let cluster = Cluster::with_nodes(&["a1", "a2", "a3", "a4", "a5", "a6", "a7", "a8"]).await;
    let api = &cluster.api;
    api.create(without_preemption()).await;
    api.create(pod("speech/ended", 8)).await;
    let scheduler = Copy::leading(Copy::STEADY).await;
    cluster.until_running("ended", 1).await;

    // The server dies while it binds a gang, so the scheduler cannot know which bindings have landed.
    api.create_all(gang("vision/wide", 48, 1)).await;
    cluster.until("the gang begins to be bound", |pods| pods.running("wide") > 0).await;
    control(&["stop", "kube-apiserver"]);
    scheduler.signal("STOP");
    control(&["start", "kube-apiserver"]);

    api.delete(&pod("speech/ended", 8), json!({"gracePeriodSeconds": 0})).await;
    api.create_all(gang("speech/next", 2, 8)).await;
    // A new server has no history, so the scheduler can learn of those only from a fresh list.
    control(&["stop", "kube-apiserver"]);
    control(&["start", "kube-apiserver"]);
    scheduler.signal("CONT");

    cluster.until_running("wide", 48).await;
    cluster.until_running("next", 2).await;
    scheduler.until_metric("expired_watches_total", 1.0).await;
    assert!(!scheduler.output().contains("lost the lease"));
    // The controllers would back off for a long time, and delay later tests.
    control(&["stop", "kube-controller-manager"]);
    control(&["start", "kube-controller-manager"]);
}

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn a_refused_binding_keeps_its_gang_from_starting_or_frees_its_room() {
    let cluster = Cluster::with_nodes(&["a1", "a2", "a3", "a4"]).await;
    let api = &cluster.api;
    api.create(policy(json!({"repair_seconds": 2, "settings": {"preemption": false}}))).await;
    let refusals =
        object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "refuse")
            .spec(json!({"policyName": "refuse-bindings", "validationActions": ["Deny"]}));
    api.create(refusals.clone()).await;
    let refused = api.create_all(gang("vision/refused", 2, 8)).await;
    let is_refused = async || api.bind(&refused[1], "a1", "dryRun=All").await.err();
    eventually("the refusals are in force", is_refused).await;
    let _scheduler = Copy::leading(Copy::STEADY).await;

    cluster.until_told("refused", "not this pod").await;
    // This refusal does not show in a dry run, so the gang's other pod is bound, and must go again.
    api.create_all(gang("vision/surprised", 2, 8)).await;
    let was_bound = |name| cluster.observed.lock().unwrap().ever_bound.contains(name);
    eventually("half of the gang is bound", async || was_bound("surprised-0").then_some(())).await;
    cluster.until("that half is gone", |pods| pods.of("surprised").count() == 1).await;
    assert!(!was_bound("refused-0"));

    api.delete(&refusals, json!({})).await;
    api.create_all(pods("speech/after", 2, 8)).await;
    cluster.until_running("refused", 2).await;
    assert_eq!(cluster.until_running("after", 2).await.running("surprised"), 0);
}

#[tokio::test]
#[ignore = "needs sandbox.sh"]
async fn a_disruption_budget_spares_a_gang_and_others_go_in_its_place() {
    let cluster = Cluster::with_nodes(&["a1", "a2"]).await;
    let api = &cluster.api;
    api.create(policy(json!({"teams": {"speech": {"guarantee": {GPU: 8}}}}))).await;
    let scheduler = Copy::leading(Copy::STEADY).await;
    // The gang has the lower priority, so it is the first choice of a victim.
    api.create(pod("vision/older", 8).spec(json!({"priorityClassName": "high"}))).await;
    cluster.until_running("older", 1).await;
    // The budget covers only the gang's second pod, so its first could be evicted alone.
    let mut members = gang("vision/guarded", 2, 4);
    members[1] = members[1].take().labels(json!({"guarded": "true"}));
    api.create_all(members).await;
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"guarded": "true"}}});
    api.create(object("policy/v1", "PodDisruptionBudget", "vision/budget").spec(budget)).await;
    let is_up = |pods: &Pods| {
        pods.of("guarded").filter(|it| it["status"]["phase"] == "Running").count() == 2
    };
    cluster.until("the gang runs", is_up).await;

    api.create(pod("speech/owed", 4)).await;
    let pods = cluster.until_running("owed", 1).await;
    assert_eq!((pods.running("guarded"), pods.running("older")), (2, 0));
    assert!(scheduler.metric(r#"writes_total{kind="refused_eviction"}"#) >= 1.0);
}
