//! Planning a stack. Results are Docker's, but for the differences that docs/swarm.md lists.
#![cfg(feature = "swarm")]

#[cfg(feature = "cli")]
mod command;
mod compose;
mod merging;
mod nodes;
mod placement;
mod refusals;

use fairshard::Result;
use fairshard::swarm::{self, Plan};
use serde_json::{Value, json};

const STACK: &str = include_str!("../../examples/data/stack.yml");
const NODES: &str = include_str!("../../examples/data/nodes.json");

/// A ready worker with 4 CPUs, 8 GiB and generic resources such as `GPU=a`.
fn node(hostname: &str, terms: &[&str]) -> Value {
    let generic = terms.iter().map(|term| {
        let (kind, value) = term.split_once('=').unwrap();
        match value.parse::<i64>() {
            Ok(count) => json!({"DiscreteResourceSpec": {"Kind": kind, "Value": count}}),
            Err(_) => json!({"NamedResourceSpec": {"Kind": kind, "Value": value}}),
        }
    });
    json!({
        "ID": format!("id-{hostname}"),
        "Spec": {"Labels": {}, "Role": "worker", "Availability": "active"},
        "Description": {
            "Hostname": hostname,
            "Platform": {"Architecture": "x86_64", "OS": "linux"},
            "Resources": {
                "NanoCPUs": 4_000_000_000u64,
                "MemoryBytes": 8u64 << 30,
                "GenericResources": generic.collect::<Vec<_>>(),
            },
            "Engine": {"Labels": null},
        },
        "Status": {"State": "ready", "Addr": "192.0.2.5"},
    })
}

fn with(mut node: Value, pointer: &str, value: Value) -> Value {
    *node.pointer_mut(pointer).unwrap() = value;
    node
}

/// The variables are `N=2` and an empty `EMPTY`.
fn plan_files(stack: impl AsRef<[u8]>, nodes: impl AsRef<[u8]>) -> Result<Plan> {
    swarm::plan(("stack.yml", stack.as_ref()), ("nodes.json", nodes.as_ref()), |name| match name {
        "N" => Some("2".into()),
        "EMPTY" => Some(String::new()),
        _ => None,
    })
}

fn plan(stack: &str, nodes: &[Value]) -> Result<Plan> {
    plan_files(stack, serde_json::to_string_pretty(nodes).unwrap())
}

/// A stack of one service, `s`, with these keys under `deploy` on line 3.
fn deploy(keys: &str) -> String {
    format!("services:\n  s:\n    deploy: {{{keys}}}\n    image: x\n")
}

fn reserve(keys: &str) -> String {
    format!("resources: {{reservations: {{{keys}}}}}")
}

fn generic(kind: &str, value: &str) -> String {
    reserve(&format!(
        "generic_resources: [{{discrete_resource_spec: {{kind: {kind}, value: {value}}}}}]"
    ))
}

/// Each task's node, and after a colon the values of its variables.
fn hosts(plan: &Plan) -> String {
    let hosts = plan.placements.iter().map(|task| {
        task.env.values().fold(task.node.clone(), |host, value| format!("{host}:{value}"))
    });
    hosts.collect::<Vec<_>>().join(" ")
}

fn tasks(plan: &Plan) -> Vec<&str> {
    plan.placements.iter().map(|task| &*task.task).collect()
}

#[track_caller]
fn assert_refused(result: Result<Plan>, place: &str, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(
        message.starts_with(place) && message.contains(cause),
        "{message}\nwanted {place} {cause}"
    );
}

#[track_caller]
fn assert_warns(plan: &Plan, cause: &str) {
    let is_it = |warning: &String| warning.starts_with("stack.yml:") && warning.contains(cause);
    assert!(plan.warnings.iter().any(is_it), "{:?} do not say {cause:?}", plan.warnings);
}
