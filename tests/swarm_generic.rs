//! Generic resources: terms, claims and variables. Results are SwarmKit's, but for the differences
//! that docs/swarm.md lists.
#![cfg(feature = "swarm")]

use fairshard::swarm::{environment, node_resources, request};
use fairshard::{
    AgentId, AgentSpec, Allocator, Config, ErrorKind, FrameworkId, FrameworkSpec, Placement,
    Resources, Result,
};
use proptest::prelude::*;

fn parsed(terms: &[&str]) -> String {
    node_resources(terms).unwrap().to_string()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

/// The variables without their prefix, such as `GPU=a,b SSD=1`.
fn variables(resources: &Resources) -> String {
    let show = |(name, value): (String, String)| {
        format!("{}={value}", name.strip_prefix("DOCKER_RESOURCE_").unwrap())
    };
    environment(resources).unwrap().into_iter().map(show).collect::<Vec<_>>().join(" ")
}

/// An allocator with one agent.
struct Node {
    allocator: Allocator,
    agent: AgentId,
    framework: FrameworkId,
}

impl Node {
    fn new(terms: &[&str]) -> Self {
        let mut allocator = Allocator::new(Config::default());
        let agent =
            allocator.add_agent(AgentSpec::new("n", node_resources(terms).unwrap())).unwrap();
        let framework = allocator.add_framework(FrameworkSpec::new("stack")).unwrap();
        Self { allocator, agent, framework }
    }

    fn claim(&mut self, terms: &[&str]) -> Result<Option<Placement>> {
        let request = request(&self.allocator, "task", &Resources::default(), terms)?;
        self.allocator.request(self.framework, request)?;
        let placement = self.allocator.place().placements.pop();
        self.allocator.check_invariants().unwrap();
        Ok(placement)
    }

    fn run(&mut self, terms: &[&str]) -> Placement {
        self.claim(terms).unwrap().expect("the task fits")
    }

    fn free(&self) -> String {
        self.allocator.agent(self.agent).unwrap().free.to_string()
    }
}

#[test]
fn one_integer_is_a_count() {
    assert_eq!(parsed(&["SSD=3"]), "SSD:3");
    assert_eq!(parsed(&["SSD=+3"]), "SSD:3");
    assert_eq!(parsed(&["SSD=007"]), "SSD:7");
    assert_eq!(parsed(&["  SSD = 3 "]), "SSD:3");
    for nothing in [&["SSD=0"][..], &["SSD=-0"], &[]] {
        assert_eq!(parsed(nothing), "");
    }
}

#[test]
fn anything_else_is_a_name() {
    assert_eq!(parsed(&["GPU=UID1"]), "GPU:{UID1}");
    assert_eq!(parsed(&["GPU=b", "GPU=a"]), "GPU:{a,b}");
    assert_eq!(parsed(&["nvidia.com/gpu=all"]), "nvidia.com/gpu:{all}");
    for name in ["1.5", "0x10", "1e3", "1_000", "20G", "9223372036854775808", "0,1", "{a,b}"] {
        let resources = node_resources([format!("SSD={name}")]).unwrap();
        assert_eq!(resources.iter().flat_map(|r| r.members()).collect::<Vec<_>>(), [name]);
    }
}

#[test]
fn kinds_are_case_sensitive() {
    assert_eq!(parsed(&["GPU=1", "gpu=a"]), "GPU:1;gpu:{a}");
}

#[test]
fn bad_terms_are_refused_with_the_cause() {
    assert_refused(node_resources(["SSD=-1"]), "negative");
    assert_refused(node_resources(["GPU=0", "GPU=1"]), "device indexes need a prefix");
    assert_refused(node_resources(["SSD=3", "SSD=3"]), "more than once");
    assert_refused(node_resources(["GPU=a", "GPU=1"]), "must stand alone");
    assert_refused(node_resources(["GPU=a", "GPU=a"]), "\"a\" twice");
    assert_refused(node_resources(["GPU="]), "is empty");
    assert_refused(node_resources(["=3"]), "kind of a generic resource is empty");
    for malformed in ["", "GPU", "GPU:a", "GPU=a=b", "GPU=a,GPU=b", "a=1;b=2"] {
        assert_refused(node_resources(["SSD=1", malformed]), "exactly one \"=\"");
    }
    let overflow = node_resources(["SSD=9223372036854775807"]);
    assert_eq!(overflow.unwrap_err().kind(), ErrorKind::LimitExceeded);
}

#[test]
fn a_task_asks_only_for_counts() {
    let mut node = Node::new(&["GPU=a", "GPU=b", "GPU=c", "SSD=3"]);
    for named in ["GPU=UID1", "GPU=1.5", "GPU="] {
        assert_refused(node.claim(&[named]), "cannot name one");
    }
    assert_refused(node.claim(&["GPU=-1"]), "negative");
    assert_refused(node.claim(&["SSD=-1"]), "negative");
    assert_refused(node.claim(&["GPU=1", "GPU=1"]), "more than once");
    assert_refused(node.claim(&["SSD=2", "SSD=2"]), "more than once");
    assert_refused(node.claim(&["GPU=1,SSD=1"]), "exactly one \"=\"");
    assert_eq!(node.free(), "GPU:{a,b,c};SSD:3");
}

#[test]
fn a_claim_takes_all_that_it_asks_or_nothing() {
    let cases: [(&[&str], &[&str], _, _); 11] = [
        (&["SSD=3"], &["SSD=2"], Some("SSD=2"), "SSD:1"),
        (&["SSD=3"], &["SSD=3"], Some("SSD=3"), ""),
        (&["SSD=3"], &["SSD=4"], None, "SSD:3"),
        (&["SSD=3"], &["SSD=0"], Some(""), "SSD:3"),
        (&[], &["SSD=0"], None, ""),
        (&["GPU=c", "GPU=a", "GPU=b"], &["GPU=2"], Some("GPU=a,b"), "GPU:{c}"),
        (&["GPU=a", "GPU=b"], &["GPU=3"], None, "GPU:{a,b}"),
        (&["GPU=a", "GPU=b"], &["GPU=0"], Some("GPU=a,b"), ""),
        (&["GPU=a"], &["gpu=1"], None, "GPU:{a}"),
        (&["SSD=3"], &["SSD=1", "GPU=1"], None, "SSD:3"),
        (
            &["nvidia-gpu=a", "SSD=2"],
            &["nvidia-gpu=1", "SSD=1"],
            Some("NVIDIA-GPU=a SSD=1"),
            "SSD:1",
        ),
    ];
    for (advertised, asked, expected, left) in cases {
        let mut node = Node::new(advertised);
        let got = node.claim(asked).unwrap().map(|task| variables(&task.resources));
        assert_eq!(
            (got.as_deref(), &*node.free()),
            (expected, left),
            "{asked:?} of {advertised:?}"
        );
    }
}

#[test]
fn names_do_not_rotate_as_tasks_end() {
    let mut node = Node::new(&["GPU=c", "GPU=a", "GPU=b"]);
    let task = node.run(&["GPU=2"]).task;
    node.allocator.finish(task).unwrap();
    assert_eq!(variables(&node.run(&["GPU=2"]).resources), "GPU=a,b");
}

#[test]
fn two_kinds_may_not_set_one_variable() {
    let terms = ["GPU=a", "gpu=b"];
    assert_refused(
        Node::new(&terms).claim(&["GPU=1", "gpu=1"]),
        "both set \"DOCKER_RESOURCE_GPU\"",
    );
    assert_refused(environment(&node_resources(terms).unwrap()), "both set");
}

#[test]
fn what_a_task_returns_is_held_to_what_the_node_advertises_now() {
    let cases: [(&[&str], _, &[&str], _); 7] = [
        (&["SSD=3"], "SSD=3", &["SSD=3"], "SSD:3"),
        (&["SSD=3"], "SSD=2", &["SSD=2"], "SSD:2"),
        // SwarmKit has 3 until the node's next update. Here the update is what changes the total.
        (&["SSD=3"], "SSD=2", &["SSD=9"], "SSD:9"),
        (&["SSD=3"], "SSD=2", &["X=1"], "X:1"),
        (&["GPU=a", "GPU=b"], "GPU=1", &["GPU=b"], "GPU:{b}"),
        (&["GPU=a", "GPU=b"], "GPU=1", &["GPU=4"], "GPU:4"),
        (&["GPU=2"], "GPU=1", &["GPU=a", "GPU=b"], "GPU:{a,b}"),
    ];
    for (before, asked, after, free) in cases {
        let mut node = Node::new(before);
        let task = node.run(&[asked]).task;
        node.allocator.resize_agent(node.agent, node_resources(after).unwrap()).unwrap();
        node.allocator.finish(task).unwrap();
        assert_eq!(node.free(), free, "{before:?} became {after:?}");
        node.allocator.check_invariants().unwrap();
    }
}

#[test]
fn nothing_is_released_twice() {
    let mut node = Node::new(&["GPU=a"]);
    let task = node.run(&["GPU=1"]).task;
    node.allocator.finish(task).unwrap();
    assert_eq!(node.allocator.finish(task).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(node.free(), "GPU:{a}");
}

#[test]
fn variables_join_reservations_and_leave_out_what_is_not_generic() {
    let task = "cpus:1;mem:64;ports:[80-80];GPU:{b};GPU(ml):{a};SSD:1;SSD(ml):2;größe:1;5%:1";
    assert_eq!(variables(&task.parse().unwrap()), "5%=1 GPU=a,b GRÖßE=1 SSD=3");
}

#[test]
fn a_kind_never_becomes_a_built_in_resource() {
    let resources = node_resources(["cpus=2", "mem=a", "ports=1", "my gpu=1", "%6Dem=4"]).unwrap();
    assert_eq!(resources.to_string(), "%256Dem:4;%63pus:2;%6Dem:{a};%70orts:1;my%20gpu:1");
    assert_eq!(variables(&resources), "%6DEM=4 CPUS=2 MEM=a MY GPU=1 PORTS=1");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_kind_comes_back_in_its_variable(kind in "[%:(A-C0-9][%;,| \t{}€\u{feff}\u{2003}A-F0-9]{0,8}[%)A]") {
        let task = Node::new(&[&format!("{kind}=x")]).run(&[&format!("{kind}=1")]);
        prop_assert_eq!(variables(&task.resources), format!("{kind}=x"));
    }
}
