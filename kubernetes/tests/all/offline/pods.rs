//! What single pods take, and the rules that they state.

use fairshard_kubernetes::objects::amount::Amount;
use fairshard_kubernetes::objects::parse_selector;
use kube::core::SelectorExt;
use serde_json::{Value, json};

use super::{Model, ask_of, assert_says};
use crate::objects::{Edit, GPU, container, in_one_rack, node, object, pod, pods, policy};

fn foreign(path: &str, gpus: u64, node: &str) -> Value {
    pod(path, gpus).spec(json!({"schedulerName": "default-scheduler", "nodeName": node}))
}

#[test]
fn quantities_are_exact_and_round_towards_safety() {
    let bytes = |text| {
        let amount = Amount::parse(text).unwrap();
        [amount.offered("memory"), amount.asked("memory")]
            .map(|it| it.unwrap().quantity().thousandths())
    };
    assert_eq!(bytes("1.5Gi"), [3 << 29; 2]);
    assert_eq!(bytes("12e6"), [12_000_000; 2]);
    assert_eq!(bytes("1500m"), [1, 2]);
    assert_eq!(bytes("1e-2000000000"), [0, 1]);
    for huge in ["8Ei", "1E", "1e2000000000"] {
        assert!(bytes(huge)[0] < bytes(huge)[1], "{huge}");
    }
    for bad in ["", ".", "-1", "1.2.3", "1 Gi", "Gi", "1gi", "1e"] {
        assert_eq!(Amount::parse(bad), Err(format!("{bad:?} is not a quantity")));
    }
}

#[test]
fn an_ask_counts_sidecars_init_containers_overhead_and_a_resize() {
    let cpu = |name, cpus: &str| container(name, json!({"cpu": cpus}));
    let sidecar = |name, cpus| cpu(name, cpus).with(json!({"restartPolicy": "Always"}));
    let cpus = |pod: &Value| ask_of(pod).amounts.quantity("cpus").to_string();
    let pod = pod("vision/p", 0).spec(json!({
        "initContainers": [sidecar("early", "1"), cpu("init", "4"), sidecar("late", "0.5")],
        "containers": [cpu("main", "2")],
        "overhead": {"cpu": "250m"},
    }));
    assert_eq!(cpus(&pod), "5.25");
    assert_eq!(cpus(&pod.clone().spec(json!({"resources": {"requests": {"cpu": "8"}}}))), "8.25");
    let shrinking =
        json!({"containerStatuses": [{"name": "main", "allocatedResources": {"cpu": "6"}}]});
    assert_eq!(cpus(&pod.with(json!({"status": shrinking}))), "7.75");
}

#[test]
fn a_rule_that_cannot_be_honoured_leaves_the_pod_waiting() {
    let terms =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]});
    let spread =
        json!([{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]);
    let plain = || pod("vision/p", 1);
    for (pod, words) in [
        (plain().spec(json!({"resourceClaims": [{"name": "gpu"}]})), "resource claims"),
        (plain().spec(json!({"schedulingGroup": {}})), "spec.schedulingGroup"),
        (plain().spec(json!({"affinity": {"podAffinity": terms}})), "required pod affinity"),
        (
            plain().spec(json!({"affinity": {"podAntiAffinity": terms}})),
            "required pod anti-affinity",
        ),
        (plain().spec(json!({"topologySpreadConstraints": spread})), "hard topology spread"),
        (
            plain().spec(json!({"volumes": [{"name": "v", "rbd": {}}]})),
            "disks that are named inline",
        ),
        (
            plain().spec(json!({"volumes": [{"name": "v", "ephemeral": {}}]})),
            "claim p-v does not exist",
        ),
        (plain().annotations(json!({"gpu-fraction": "0.5"})), "the annotation gpu-fraction"),
        (in_one_rack(plain()), "is in no gang"),
        (plain().labels(json!({"kueue.x-k8s.io/pod-group-name": "g"})), "must give the size"),
    ] {
        let mut model = Model::with_nodes(&["a1"]);
        model.put(pod);
        assert_says(model.settle().why("p"), words);
    }
}

#[test]
fn a_pod_waits_for_its_gates_and_its_claim_and_then_goes_to_its_volume() {
    let mut model = Model::with_nodes(&["a1"]);
    model.put(node("b1").labels(json!({"topology.kubernetes.io/zone": "east"})));
    let claim = object("v1", "PersistentVolumeClaim", "vision/data");
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    let gated =
        pod("vision/p", 1).spec(json!({"volumes": volumes, "schedulingGates": [{"name": "g"}]}));
    model.put_all([claim.clone(), gated]);
    assert_eq!((model.settle().why("p").len(), model.pods.running("p")), (0, 0));

    model.edit("p", json!({"spec": {"schedulingGates": []}}));
    assert_says(model.settle().why("p"), "its volume claim data is not bound");
    let zones = json!({"topology.kubernetes.io/zone": "north__east"});
    model.put(object("v1", "PersistentVolume", "disk").labels(zones));
    let bound = json!({"pv.kubernetes.io/bind-completed": "yes"});
    model.put(claim.annotations(bound).spec(json!({"volumeName": "disk"})));
    assert_eq!(model.settle().nodes("p"), ["b1"]);
}

#[test]
fn other_schedulers_pods_are_charged_and_never_evicted() {
    let mut model = Model::with_nodes(&["a1", "a2", "a3"]);
    let daemon = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true}]);
    model.put_all([
        policy(json!({"teams": {"speech": {"guarantee": {GPU: 24}}}})),
        foreign("vision/bound", 1, "a1"),
        foreign("vision/daemon", 1, "a2").with(json!({"metadata": {"ownerReferences": daemon}})),
        pod("vision/nominated", 1)
            .spec(json!({"schedulerName": "default-scheduler"}))
            .with(json!({"status": {"nominatedNodeName": "a3"}})),
        pod("speech/p", 8),
    ]);
    assert_says(model.settle().why("p"), "too little nvidia.com/gpu (8 wanted, at most 7 free)");
    model.edit("bound", json!({"status": {"phase": "Succeeded"}}));
    assert_eq!(model.settle().nodes("p"), ["a1"]);

    model.put(pod("speech/q", 8).spec(json!({"nodeSelector": {"kubernetes.io/hostname": "a2"}})));
    assert_says(model.settle().why("q"), "never fits");
}

#[test]
fn pods_are_charged_when_their_node_joins_the_pool_after_them() {
    let mut model = Model::default();
    model.put_all([foreign("vision/early", 8, "a1"), pod("vision/p", 1)]);
    assert_says(model.settle().why("p"), "the pool has no nodes");
    for _ in 0..2 {
        model.remove_node("a1");
        model.put(node("a1"));
        assert_says(model.settle().why("p"), "too little nvidia.com/gpu");
    }
}

#[test]
fn a_port_that_two_pods_share_stays_taken_until_both_have_gone() {
    let serving = |pod: Value| {
        let ports = json!({"ports": [{"containerPort": 53, "hostPort": 53}]});
        pod.spec(json!({"containers": [container("main", json!({})).with(ports)]}))
    };
    let mut model = Model::with_nodes(&["a1"]);
    model.put_all([foreign("vision/one", 0, "a1"), foreign("vision/two", 0, "a1")].map(serving));
    model.put(serving(pod("vision/p", 0)));
    for holder in ["one", "two"] {
        assert_says(model.settle().why("p"), "1 node has one of its host ports in use");
        model.remove(holder);
    }
    assert_eq!(model.settle().running("p"), 1);
}

#[test]
fn a_waiting_pod_follows_new_taints_and_anti_affinity_outside_the_pool() {
    let mut model = Model::default();
    let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "x"}}});
    let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    let tolerant = pod("vision/p", 1).spec(json!({"tolerations": [{"operator": "Exists"}]}));
    model.put(tolerant.labels(json!({"app": "x"})));
    model.settle();
    model.put_all([
        node("a1").labels(json!({"zone": "east"})),
        node("x1").labels(json!({"zone": "east", "pool": "cpu"})),
        foreign("vision/loner", 0, "x1").spec(json!({"affinity": {"podAntiAffinity": terms}})),
    ]);
    assert_says(model.settle().why("p"), r#"ruled out by `zone does not equal "east"`"#);
    model.remove("loner");
    assert_eq!(model.settle().nodes("p"), ["a1"]);
}

#[test]
fn a_new_pod_with_an_old_name_is_placed_afresh() {
    let mut model = Model::with_nodes(&["a1"]);
    for _ in 0..2 {
        model.put_all(pods("vision/p", 2, 4));
        assert_eq!(model.settle().running("p"), 2);
    }
}

#[test]
fn huge_pages_are_no_device_to_keep_pods_away_from() {
    let mut model = Model::with_nodes(&["a1"]);
    model.put(node("a2").with(json!({"status": {"allocatable": {"hugepages-2Mi": "1Gi"}}})));
    model.put_all([foreign("vision/first", 4, "a2"), pod("vision/p", 4)]);
    assert_eq!(model.settle().nodes("p"), ["a2"]);
}

#[test]
fn the_pool_is_chosen_as_kubectl_would() {
    let labels = [("pool", "gpu"), ("model", "a100")].map(|(a, b)| (a.into(), b.into())).into();
    let matches = |text| parse_selector(text).unwrap().matches(&labels);
    assert!(matches("pool==gpu, model in (h100, a100),!retired,zone!=east,model"));
    assert!(!matches("pool=gpu,model notin (a100)"));
    for bad in ["", "pool=gpu,", "pool in (a", "pool is (a)", "a=b=c", "=gpu"] {
        assert_says(&parse_selector(bad).unwrap_err(), "is none of");
    }
}
