//! The policy, and who gets what under it.

use fairshard_kubernetes::policy::Policy;
use serde_json::{Value, json};

use super::{Model, assert_says};
use crate::objects::{Edit, GPU, pod, policy, policy_text};

fn in_queue(pod: Value, queue: &str) -> Value {
    pod.labels(json!({"kueue.x-k8s.io/queue-name": queue}))
}

#[test]
fn a_bad_policy_names_its_fault() {
    for (text, words) in [
        ("team: {}", "unknown field `team`"),
        ("teams: {a: {guarantee: {gpu: 1}}}", r#"team "a": guarantee: "gpu" is not a resource"#),
        ("teams: {a: {limit: {cpu: -1}}}", r#""-1" is not a quantity"#),
        ("teams: {a: {guarantee: {cpu: 2}, limit: {cpu: 1}}}", "quota of a"),
        ("teams: {a: {weight: 0}}", "weight 0"),
        ("teams: {'a\"b': {}}", "a team's name"),
        ("topology: [rack, rack]", "rack comes twice"),
        ("settings: {hold_afer: 1}", "unknown field `hold_afer`"),
    ] {
        assert_says(&format!("{:#}", Policy::parse(text).unwrap_err()), words);
    }
    assert!(Policy::parse("# Nothing yet.").is_ok());
}

#[test]
fn the_last_good_policy_stays_and_without_one_nothing_is_placed() {
    let mut model = Model::with_nodes(&["a1"]);
    model.put_all([
        policy(json!({"teams": {"vision": {"limit": {"memory": 0}}}})),
        policy_text("teams: 3"),
    ]);
    model.put(pod("vision/p", 1));
    assert_says(
        model.settle().why("p"),
        "team vision is limited to 0 memory, and 1Gi more is needed",
    );
    assert_eq!(model.policy_faults.len(), 1);

    model.others.retain(|it| !it.to_string().contains("limit"));
    model.restart();
    assert_says(model.settle().why("p"), "the policy cannot be read");
    model.put(policy(json!({})));
    assert_eq!(model.settle().running("p"), 1);
}

#[test]
fn a_namespace_uses_only_the_teams_that_it_may() {
    let mut model = Model::with_nodes(&["a1"]);
    model.put(in_queue(pod("speech/early", 1), "research"));
    assert_eq!(model.settle().running("early"), 1);

    model.put(policy(json!({"teams": {"research": {"namespaces": ["vision"]}}})));
    model.put(pod("vision/member", 1).labels(json!({"kai.scheduler/queue": "research"})));
    model.put(in_queue(pod("speech/outsider", 1), "research"));
    model.put(in_queue(pod("speech/lost", 1), "reserch"));
    assert_says(model.settle().why("outsider"), "does not let namespace speech use team research");
    assert_says(model.pods.why("lost"), r#"the policy has no team "reserch""#);
    let teams = model.scheduler.report().teams;
    let running: Vec<_> = teams.iter().map(|(name, team)| (&*name.0, team.running)).collect();
    assert_eq!(running, [("research", 1), ("speech", 1)]);
}

#[test]
fn priority_evicts_unless_either_pod_says_otherwise() {
    let urgent = || pod("vision/urgent", 8).spec(json!({"priority": 10}));
    let fixed = json!({"kai.scheduler/preemptibility": "non-preemptible"});
    for (low, high, left) in [
        (pod("vision/low", 8), urgent(), 0),
        (pod("vision/low", 8).labels(fixed), urgent(), 1),
        (pod("vision/low", 8), urgent().spec(json!({"preemptionPolicy": "Never"})), 1),
    ] {
        let mut model = Model::with_nodes(&["a1"]);
        model.put_all([policy(json!({})), low]);
        model.settle();
        model.put(high);
        assert_eq!(model.settle().running("low"), left);
        // A victim holds its room until it has gone.
        assert_eq!(model.pods.running("urgent"), 0);
        model.remove("low");
        assert_eq!(model.settle().running("urgent"), 1);
    }
}

#[test]
fn a_pod_is_told_how_short_it_must_be_to_backfill() {
    let lasting =
        |path, gpus, seconds: u32| pod(path, gpus).spec(json!({"activeDeadlineSeconds": seconds}));
    let mut model = Model::with_nodes(&["a1"]);
    model.put(policy(json!({"settings": {"preemption": false}})));
    for pod in
        [lasting("vision/old", 4, 3600), pod("vision/large", 8), lasting("vision/slow", 4, 7200)]
    {
        model.put(pod);
        model.settle();
    }
    let told = model.pods.why("slow").to_owned();
    assert_says(&told, "it would start now with activeDeadlineSeconds: 2700");
    assert_eq!(model.run(300).why("slow"), told);
    model.put(lasting("vision/slow", 4, 2700));
    assert_eq!(model.settle().running("slow"), 1);
}

#[test]
fn a_start_time_survives_a_restart() {
    let mut model = Model::with_nodes(&["a1"]);
    let hour = json!({"kueue.x-k8s.io/max-exec-time-seconds": "3600"});
    model.put_all([
        policy(json!({"teams": {"vision": {"guarantee": {GPU: 8}}}})),
        pod("vision/p", 8).labels(hour),
    ]);
    model.settle();
    model.put(pod("speech/q", 8));
    let told = model.settle().why("q").to_owned();
    assert_says(&told, "it is expected to start at 2027-01-15T09:00:00Z");
    model.restart();
    assert_eq!(model.settle().why("q"), told);
}
