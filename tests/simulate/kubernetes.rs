//! The output of `kubectl get nodes -o json`.

use super::*;

const GPU_JOBS: &str = "submit,duration,tenant,gpus\n0,100,a,1\n0,100,a,1\n";

fn node(name: &str, spec: Value) -> Value {
    let allocatable =
        json!({ "cpu": "1930m", "memory": "4Gi", "nvidia.com/gpu": "1", "pods": "9" });
    let metadata =
        json!({ "name": name, "labels": { "nvidia.com/gpu.product": name, "a b": "[" } });
    json!({ "kind": "Node", "metadata": metadata, "spec": spec, "status": { "allocatable": allocatable } })
}

fn list(nodes: &[Value]) -> String {
    json!({ "kind": "List", "items": nodes }).to_string()
}

fn tainted(key: &str, effect: &str) -> Value {
    json!({ "taints": [{ "key": key, "effect": effect }] })
}

#[test]
fn allocatable_amounts_are_read_in_kubernetess_units() {
    let totals = |nodes: &str| {
        let trace = read(GPU_JOBS, nodes);
        trace.capacities().iter().map(|c| format!("{}:{}", c.name, c.total)).collect::<Vec<_>>()
    };
    let one = node("n", json!({})).to_string();
    assert_eq!(totals(&one), ["gpus:1", "cpus:1.93", "mem:4096"]);
    assert_eq!(totals(&one.replace("4Gi", "1G"))[2], "mem:953.674");
    assert_eq!(totals(&one.replace("4Gi", "1048576"))[2], "mem:1");
    assert_refused(reader(GPU_JOBS, &one.replace("4Gi", "4Qi")), "node \"n\": \"4Qi\"");
}

#[test]
fn cordons_and_binding_taints_keep_jobs_off() {
    for (spec, wait) in [
        (json!({ "unschedulable": true }), 100.0),
        (tainted("team", "NoSchedule"), 100.0),
        (tainted("team", "NoExecute"), 100.0),
        (tainted("team", "PreferNoSchedule"), 0.0),
        (tainted("nvidia.com/gpu", "NoSchedule"), 0.0),
    ] {
        let nodes = list(&[node("a", json!({})), node("b", spec)]);
        assert_eq!(waits(&read(GPU_JOBS, &nodes)), [Some(0.0), Some(wait)], "{nodes}");
    }
}

#[test]
fn a_job_may_tolerate_a_taint_and_name_a_model() {
    let nodes = list(&[node("T4", json!({})), node("Tesla-V100", tainted("team", "NoSchedule"))]);
    let jobs = "submit,duration,tenant,gpus,model,tolerates\n0,9,a,1,V100,\n0,9,a,1,V100,team\n";
    assert_eq!(waits(&read(jobs, &nodes)), [None, Some(0.0)]);
}

#[test]
fn json_that_is_no_list_of_nodes_is_refused() {
    let refused = |nodes: &str, cause| assert_refused(reader(GPU_JOBS, nodes), cause);
    refused(r#"{"items":[{"kind":"Pod","metadata":{"name":"p"}}]}"#, "\"p\" is no node");
    refused(&list(&[]), "the list has no node");
    refused(&list(&[node("a", json!({})), node("a", json!({}))]), "listed twice");
    refused(&list(&[node("a", json!({ "unschedulable": true }))]), "every node is cordoned");
}
