//! Which node a task goes to, and why one waits.

use fairshard::ErrorKind;

use super::*;

fn labelled(hostname: &str, labels: Value) -> Value {
    with(node(hostname, &[]), "/Spec/Labels", labels)
}

fn constrained(constraint: &str) -> Result<Plan> {
    let node = labelled("n", json!({"x": "y", "level": "1.0"}));
    let node = with(node, "/Spec/Role", json!("manager"));
    let node = with(node, "/Description/Engine/Labels", json!({"disk": "ssd"}));
    plan(&deploy(&format!("placement: {{constraints: ['{constraint}']}}")), &[node])
}

#[test]
fn constraints_are_literal_and_ignore_case_except_in_label_names() {
    for constraint in [
        "node.labels.x==y",
        "node.labels.x == Y",
        "NODE.LABELS.x==y",
        "node.labels.z!=y",
        "node.labels.level==1.0",
        "node.role==manager",
        "node.id==ID-N",
        "Node.Hostname==n",
        "node.platform.os==linux",
        "node.platform.arch==x86_64",
        "engine.labels.disk==SSD",
        "node.ip==192.0.2.0/24",
        "node.ip==192.0.2.5",
        "node.ip==::ffff:192.0.2.5",
        "node.ip==0.0.0.0/0",
        "node.ip!=192.0.2.0/30",
        "node.ip!=::/0",
    ] {
        assert_eq!(hosts(&constrained(constraint).unwrap()), "n", "{constraint}");
    }
    for constraint in [
        "node.labels.X==y",
        "node.labels.z==y",
        "node.labels.x==*",
        "node.labels.x!=Y",
        "node.labels.level==1",
        "node.labels.disk==ssd",
        "node.platform.arch==amd64",
        "node.ip==192.0.2.6",
    ] {
        let reason = format!("1 node does not meet [{constraint}]");
        assert_eq!(constrained(constraint).unwrap().pending[0].reason, reason);
    }
}

#[test]
fn unknown_keys_and_malformed_addresses_match_nothing() {
    for constraint in
        ["foo!=y", "foo==y", "node.labels.!=y", "node.ip!=junk", "node.ip!=192.0.2.0/33"]
    {
        let plan = constrained(constraint).unwrap();
        assert_eq!(hosts(&plan), "", "{constraint}");
        assert_warns(&plan, "matches no node");
    }
}

#[test]
fn malformed_constraints_are_refused() {
    assert_refused(constrained("node.labels.x=y"), "stack.yml:3:", "operator");
    for value in ["", "\"y\"", "a,b", "=y"] {
        assert_refused(
            constrained(&format!("node.labels.x=={value}")),
            "stack.yml:3:",
            "needs a value",
        );
    }
    for constraint in ["node.labels.a/b==y", "x==y", "node.role!=a==b"] {
        assert_refused(constrained(constraint), "stack.yml:3:", "needs a key");
    }
}

#[test]
fn tasks_spread_by_their_own_service_and_then_by_all() {
    let stack =
        "services: {one: {}, two: {deploy: {mode: replicated-job, replicas: 4}}, off: {scale: 0}}";
    let nodes = ["a", "b", "c"].map(|name| node(name, &[]));
    assert_eq!(hosts(&plan(stack, &nodes).unwrap()), "a b c a b");
}

#[test]
fn preferences_balance_label_values_whatever_the_size_of_the_group() {
    let zones = [("a", json!({"z": "1"})), ("b", json!({"z": "1"})), ("c", json!({"z": "1.0"}))];
    let mut nodes = zones.map(|(name, labels)| labelled(name, labels)).to_vec();
    nodes.extend([labelled("d", json!({})), labelled("e", json!({"z": ""}))]);
    let stack = deploy("replicas: 12, placement: {preferences: [{spread: node.labels.z}]}");
    let hosts = hosts(&plan(&stack, &nodes).unwrap());
    assert_eq!(["a", "b", "c", "d", "e"].map(|name| hosts.matches(name).count()), [2, 2, 4, 2, 2]);
}

#[test]
fn preferences_nest_and_a_full_group_passes_its_share_on() {
    let nodes = [("a", "1", "1"), ("b", "1", "1"), ("c", "1", "2"), ("d", "2", "1")]
        .map(|(name, zone, rack)| labelled(name, json!({"zone": zone, "rack": rack})));
    let counts = |more: &str| {
        let levels = "preferences: [{spread: node.labels.zone}, {spread: node.labels.rack}]";
        let stack = deploy(&format!("replicas: 8, placement: {{{levels}, {more}}}"));
        let hosts = hosts(&plan(&stack, &nodes).unwrap());
        ["a", "b", "c", "d"].map(|name| hosts.matches(name).count())
    };
    assert_eq!(counts("max_replicas_per_node: 0"), [1, 1, 2, 4]);
    assert_eq!(counts("max_replicas_per_node: 2"), [2, 2, 2, 2]);
}

#[test]
fn max_replicas_per_node_leaves_the_rest_waiting() {
    let stack = deploy("replicas: 5, placement: {max_replicas_per_node: 2}");
    let pending = &plan(&stack, &[node("a", &[]), node("b", &[])]).unwrap().pending[0];
    assert_eq!(
        (pending.count, &*pending.reason),
        (1, "2 nodes have reached max_replicas_per_node")
    );
}

#[test]
fn a_global_service_waits_on_each_matching_node_without_room() {
    let nodes = [node("a", &["SSD=1"]), node("b", &[]), node("c", &["SSD=5"]), node("d", &[])];
    for mode in ["global", "global-job"] {
        let keys = format!("mode: {mode}, placement: {{constraints: [node.hostname!=d]}}");
        let plan = plan(&deploy(&format!("{keys}, {}", generic("SSD", "1"))), &nodes).unwrap();
        assert_eq!((&*hosts(&plan), plan.pending[0].count), ("a:1 c:1", 1));
        let reason = &plan.pending[0].reason;
        assert!(reason.starts_with("no room on \"b\": 1 node has too little \"SSD\""), "{reason}");
    }
    let plan =
        plan(&deploy("mode: global, placement: {constraints: [node.id==x]}"), &nodes).unwrap();
    assert_eq!((plan.placements.len(), plan.pending.len()), (0, 0));
    assert_warns(&plan, "has no tasks");
}

#[test]
fn a_waiting_service_does_not_take_the_nodes_of_the_next() {
    let stack = "services: {one: {deploy: {placement: {constraints: [node.id==x]}}}, two: {}}";
    let plan = plan(stack, &[node("a", &[])]).unwrap();
    assert_eq!((plan.placements.len(), &*plan.placements[0].task), (1, "two.1"));
    assert_eq!(plan.pending[0].service, "one");
}

#[test]
fn a_host_port_goes_to_one_task_on_a_node() {
    let stack = "
services:
  dns: {ports: [{published: 53, protocol: udp, mode: host}], deploy: {replicas: 2}}
  tcp: {ports: [{published: '53', mode: host}]}
  range: {ports: [{published: 50-55, protocol: tcp, mode: host}]}
  picked: {ports: [{target: 53, mode: host}, {published: 0, mode: host}], deploy: {replicas: 2}}
  mesh: {ports: ['63:53', {published: 64, mode: ingress}], deploy: {replicas: 2}}
";
    let plan = plan(stack, &[node("a", &[])]).unwrap();
    let reasons: Vec<_> = plan.pending.iter().map(|pending| &*pending.reason).collect();
    let in_use = |port| format!("1 node has a host port in use ({port} wanted)");
    assert_eq!(reasons, [in_use("53/udp"), in_use("50-55/tcp")]);
    assert_eq!(plan.placements.len(), 6);
}

#[test]
fn zero_of_a_named_kind_takes_every_free_name_with_a_warning() {
    let nodes = [node("a", &[]), node("b", &["GPU=x", "GPU=y"]), node("c", &["GPU=z"])];
    let plan = plan(&deploy(&format!("replicas: 3, {}", generic("GPU", "0"))), &nodes).unwrap();
    assert_eq!((&*hosts(&plan), plan.pending[0].count), ("b:x,y c:z", 1));
    assert_warns(&plan, "takes every free one");
}

#[test]
fn zero_of_a_counted_kind_takes_nothing_but_needs_the_kind() {
    let stack = deploy(&format!("replicas: 3, {}", generic("SSD", "0")));
    let nodes = [node("a", &[]), node("b", &["SSD=3"]), node("c", &["SSD=0"])];
    assert_eq!(hosts(&plan(&stack, &nodes).unwrap()), "b c b");
    assert_eq!(plan(&stack, &nodes[..1]).unwrap().pending[0].reason, "1 node has no \"SSD\"");

    let [all, none] = ["3", "0"].map(|count| generic("SSD", count));
    let used_up = format!("services: {{all: {{deploy: {{{all}}}}}, none: {{deploy: {{{none}}}}}}}");
    assert_eq!(plan(&used_up, &nodes[..2]).unwrap().pending[0].service, "none");
}

#[test]
fn a_kind_may_be_named_on_one_node_and_counted_on_another() {
    let nodes = [node("a", &["GPU=x"]), node("b", &["GPU=1"])];
    let stack = |count| deploy(&format!("replicas: 2, {}", generic("GPU", count)));
    assert_eq!(hosts(&plan(&stack("1"), &nodes).unwrap()), "a:x b:1");
    assert_warns(&plan(&stack("0"), &nodes).unwrap(), "left out");
}

#[test]
fn a_kind_named_like_a_built_in_resource_stays_apart_from_it() {
    let stack = deploy(&format!("replicas: 2, {}", generic("cpus", "1")));
    let plan = plan(&stack, &[node("a", &["cpus=1", "mem=x", "ports=2"])]).unwrap();
    assert_eq!((&*hosts(&plan), &*plan.placements[0].env["DOCKER_RESOURCE_CPUS"]), ("a:1", "1"));
    assert!(plan.pending[0].reason.contains("too little \"cpus\""), "{:?}", plan.pending);
}

#[test]
fn a_kind_in_the_wrong_case_waits_with_a_hint() {
    let nodes = [node("a", &["GPU=x"])];
    let miscased = plan(&deploy(&generic("gpu", "1")), &nodes).unwrap();
    assert_eq!(hosts(&miscased), "");
    assert_warns(&miscased, "no node has \"gpu\", but some have \"GPU\"");
    assert!(plan(&deploy(&generic("GPU", "2")), &nodes).unwrap().warnings.is_empty());
}

#[test]
fn devices_are_handed_out_in_the_order_advertised() {
    let nodes = [node("n", &["GPU=f", "GPU=c", "GPU=a", "GPU=e", "GPU=b"])];
    let [one, two, rest] =
        ["1", "2", "0"].map(|count| format!("{{deploy: {{{}}}}}", generic("GPU", count)));
    let stack = format!("services: {{one: {one}, two: {two}, rest: {rest}}}");
    assert_eq!(hosts(&plan(&stack, &nodes).unwrap()), "n:f n:c,a n:e,b");
}

#[test]
fn global_services_go_first_and_are_listed_in_the_order_of_the_file() {
    let cpus = reserve("cpus: '2'");
    let stack = format!(
        "services: {{web: {{deploy: {{replicas: 4, {cpus}}}}}, mon: {{deploy: {{mode: global, {cpus}}}}}}}"
    );
    let plan = plan(&stack, &[node("a", &[]), node("b", &[])]).unwrap();
    assert_eq!(tasks(&plan), ["web.1", "web.2", "mon.1", "mon.2"]);
    assert_eq!((&*plan.pending[0].service, plan.pending[0].count), ("web", 2));
}

#[test]
fn global_tasks_are_numbered_from_the_node_with_the_fewest_tasks_before_them() {
    let stack = "services: {web: {}, mon: {deploy: {mode: global}}}";
    let plan = plan(stack, &[node("a", &[]), node("b", &[])]).unwrap();
    assert_eq!((tasks(&plan), &*hosts(&plan)), (vec!["web.1", "mon.1", "mon.2"], "a b a"));
}

#[test]
fn global_tasks_with_preferences_are_numbered_across_the_groups() {
    let nodes =
        [("a", "1"), ("b", "1"), ("c", "2")].map(|(name, z)| labelled(name, json!({"z": z})));
    let stack = deploy("mode: global, placement: {preferences: [{spread: node.labels.z}]}");
    assert_eq!(hosts(&plan(&stack, &nodes).unwrap()), "a c b");
}

#[test]
fn a_reason_names_the_constraints_that_fail() {
    let nodes = [node("a", &[]), node("b", &[]), node("c", &[])];
    let with_constraints = |mode: &str, more: &str| {
        let constraints = format!("[node.role == worker, node.hostname != a, {more}]");
        plan(&deploy(&format!("mode: {mode}, placement: {{constraints: {constraints}}}")), &nodes)
            .unwrap()
    };
    let hopeless = "every available node fails [node.labels.rack == r9]";
    assert_eq!(
        with_constraints("replicated", "node.labels.rack == r9").pending[0].reason,
        hopeless
    );
    assert_warns(&with_constraints("global", "node.labels.rack == r9"), hopeless);
    assert_eq!(
        with_constraints("replicated", "node.id == id-a").pending[0].reason,
        "1 node does not meet [node.hostname != a]; 2 nodes do not meet [node.id == id-a]"
    );
}

#[test]
fn a_kind_whose_variable_a_shell_cannot_read_gets_a_warning() {
    let plan = plan(&deploy(&generic("NVIDIA-GPU", "1")), &[node("a", &["NVIDIA-GPU=x"])]).unwrap();
    assert_eq!(plan.placements[0].env["DOCKER_RESOURCE_NVIDIA-GPU"], "x");
    assert_warns(&plan, "sets \"DOCKER_RESOURCE_NVIDIA-GPU\", which a shell cannot read");
}

#[test]
fn a_billion_replicas_are_counted_and_not_listed() {
    let stack = deploy(&format!("replicas: 1000000000, {}", reserve("memory: 3G")));
    let pending = &plan(&stack, &[node("a", &[])]).unwrap().pending[0];
    assert_eq!(pending.count, 999_999_998);
    let reason = "1 node has too little memory (3072 MiB wanted, 2048 MiB free, at most 2048 MiB on one node)";
    assert_eq!(pending.reason, reason);

    let weightless = plan(&deploy("replicas: 1000000000"), &[node("a", &[])]);
    assert_eq!(weightless.unwrap_err().kind(), ErrorKind::LimitExceeded);
}
