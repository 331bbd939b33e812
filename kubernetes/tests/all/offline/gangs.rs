//! The life of a gang.

use fairshard_kubernetes::scheduler::{Action, Failure};
use serde_json::{Value, json};

use super::{Model, assert_says};
use crate::objects::{
    Edit, GPU, container, conventions, gang, in_one_rack, is_stopping, node, object, pod, pods,
    policy,
};

fn two_racks() -> Model {
    let mut model = Model::with_nodes(&["a1", "a2", "a3", "b1", "b2"]);
    model.put(policy(json!({})));
    model
}

fn volcano(spec: Value, count: u64) -> Vec<Value> {
    let join = |pod: Value| pod.annotations(json!({"scheduling.k8s.io/group-name": "g"}));
    let group = object("scheduling.volcano.sh/v1beta1", "PodGroup", "vision/g").spec(spec);
    pods("vision/g", count, 8).into_iter().map(join).chain([group]).collect()
}

#[test]
fn a_gang_waits_for_its_object_and_for_all_its_pods() {
    for (name, group, mut members) in conventions() {
        let (mut model, last) = (two_racks(), members.pop());
        model.put_all(members);
        if let Some(group) = group {
            assert_says(model.settle().why(name), "to be made");
            model.put(group);
        }
        assert_says(model.settle().why(name), "its gang needs 3 pods, and 2 can start");
        model.put_all(last);
        assert_eq!(model.settle().running(name), 3, "{name}");
    }
}

#[test]
fn stages_that_are_made_in_turn_start_in_turn_and_each_whole() {
    let staged = json!({"jobset": {"startupPolicyOrder": "InOrder"}, "lws": "LeaderReady"});
    for (name, group, members) in conventions() {
        let Some(startup) = staged.get(name) else { continue };
        let mut model = two_racks();
        model.put(group.unwrap().spec(json!({"startupPolicy": startup})));
        for (member, running) in members.into_iter().zip([1, 1, 3]) {
            model.put(member);
            assert_eq!(model.settle().running(name), running, "{name}");
        }
    }
}

#[test]
fn pods_beyond_the_minimum_join_in_the_same_rack() {
    let mut model = two_racks();
    let network = json!({"mode": "hard", "highestTierAllowed": 1});
    let mut objects =
        volcano(json!({"minMember": 3, "queue": "default", "networkTopology": network}), 4);
    model.put_all(objects.split_off(1));
    assert_eq!(model.settle().nodes("g"), ["a1", "a2", "a3"]);
    model.put_all(objects);
    model.restart();
    assert_eq!(model.settle().running("g"), 3);
    model.put(node("a4"));
    assert_eq!(model.settle().running("g"), 4);
}

#[test]
fn a_gang_that_asks_for_what_cannot_be_given_is_told() {
    for (spec, words) in [
        (json!({"minTaskMember": {"worker": 2}}), "a PodGroup's minTaskMember"),
        (json!({"networkTopology": {"highestTierAllowed": 2}}), "has no tier 2"),
        (json!({"networkTopology": {"highestTierName": "row"}}), r#"has no label "row""#),
        (json!({"networkTopology": {"highestTierAllowed": 1}}), "never fits: no example.com/rack"),
    ] {
        let mut model = two_racks();
        model.put_all(volcano(json!({"minMember": 4}).with(spec), 4));
        assert_says(model.settle().why("g"), words);
    }
}

#[test]
fn a_lost_pod_is_replaced_in_its_rack_or_the_gang_gives_up_its_room() {
    let members: Vec<_> = gang("vision/g", 3, 8).into_iter().map(in_one_rack).collect();
    let mut model = two_racks();
    model.put_all(members.clone());
    model.settle();
    model.remove("g-1");
    model.put(members[1].clone());
    assert_eq!(model.settle().nodes("g"), ["a1", "a2", "a3"]);

    model.remove_node("a2");
    model.remove("g-1");
    assert_eq!(model.run(3600).running("g"), 2, "a gang that wants nothing is left alone");
    model.put(members[1].clone());
    assert_eq!(model.settle().running("g"), 0);
}

#[test]
fn pods_that_have_succeeded_are_not_missed_unless_they_are_of_an_earlier_run() {
    let (members, done) = (gang("vision/g", 3, 8), json!({"status": {"phase": "Succeeded"}}));
    let mut model = two_racks();
    model.put_all(members.clone());
    model.settle();
    model.edit("g-0", done.clone());
    model.put(members[1].clone());
    assert_eq!(model.settle().running("g"), 2);

    model.edit("g-1", done);
    model.put(members[2].clone());
    assert_says(model.settle().why("g"), "its gang needs 3 pods, and 1 can start");
}

#[test]
fn a_gang_that_is_evicted_in_part_is_repaired_and_then_left_alone() {
    let (mut model, members) = (Model::with_nodes(&["a1", "a2"]), gang("vision/g", 2, 8));
    model.put(policy(json!({"teams": {"speech": {"guarantee": {GPU: 16}}}})));
    model.put_all(members.clone());
    model.settle();
    model.put_all(gang("speech/owed", 2, 8));
    let Some(Action::Evict { mut pods, why }) = model.round().pop() else { panic!("no victim") };
    let failure = Failure::Spared { pods: pods.split_off(1), some_went: true };
    model.carry_out(Action::Evict { pods, why });
    model.scheduler.undo(failure);
    model.settle();
    model.put(members[0].clone());
    assert_eq!(model.run(1800).running("g"), 2);
    assert_says(model.pods.why("owed"), "been spared");
    assert!(model.run(1800).of("g").all(is_stopping));
}

#[test]
fn a_bound_gang_that_is_past_the_allocators_limits_closes_its_node() {
    let mut model = Model::with_nodes(&["a1"]);
    for (index, member) in gang("vision/g", 65, 0).into_iter().enumerate() {
        let shape = container("main", json!({"cpu": format!("{}m", index + 1)}));
        model.put(member.spec(json!({"nodeName": "a1", "containers": [shape]})));
    }
    model.put(pod("speech/p", 1));
    assert_says(model.settle().why("p"), "1 node is closed");
    model.remove("g");
    assert_eq!(model.settle().running("p"), 1);
}

#[test]
fn only_a_booking_saves_a_gang_from_a_stream_of_small_pods() {
    for (hold_after, running) in [(json!(null), 0), (json!(60), 2)] {
        let mut model = Model::with_nodes(&["a1", "a2"]);
        model.put(policy(json!({"settings": {"preemption": false, "hold_after": hold_after}})));
        model.put_all(pods("vision/small", 6, 4));
        model.settle();
        model.put_all(gang("speech/large", 2, 8));
        for index in 0..30 {
            model.remove(&format!("small-{index}"));
            model.put(pod(&format!("vision/small-{}", index + 6), 4));
            model.settle();
        }
        assert_eq!(model.pods.running("large"), running);
    }
}
