//! Kubernetes objects for tests, as JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub const GPU: &str = "nvidia.com/gpu";
pub const GPUS_PER_NODE: u64 = 8;
pub const RACK: &str = "example.com/rack";
pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";

pub trait Edit {
    /// Merges `patch` in, object by object. Anything else is replaced.
    fn with(self, patch: Value) -> Value;

    fn spec(self, spec: Value) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"spec": spec}))
    }

    fn labels(self, labels: Value) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"metadata": {"labels": labels}}))
    }

    fn annotations(self, annotations: Value) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"metadata": {"annotations": annotations}}))
    }
}

impl Edit for Value {
    fn with(self, patch: Value) -> Value {
        match (self, patch) {
            (Value::Object(mut own), Value::Object(patch)) => {
                for (key, value) in patch {
                    let merged = own.remove(&key).unwrap_or_default().with(value);
                    own.insert(key, merged);
                }
                own.into()
            }
            (_, patch) => patch,
        }
    }
}

/// An object whose `path` is its name, after its namespace and a slash if it has one.
pub fn object(api_version: &str, kind: &str, path: &str) -> Value {
    let metadata = match path.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": path}),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

/// A node of the pool, in the rack that is the first letter of its name.
pub fn node(name: &str) -> Value {
    let room =
        json!({"cpu": "64", "memory": "512Gi", "pods": "110", GPU: GPUS_PER_NODE.to_string()});
    object("v1", "Node", name)
        .labels(json!({"pool": "gpu", RACK: name[..1], "kubernetes.io/hostname": name}))
        .spec(json!({"taints": [{"key": "pool", "value": "gpu", "effect": "NoSchedule"}]}))
        .with(json!({"status": {"capacity": room, "allocatable": room}}))
}

pub fn container(name: &str, requests: Value) -> Value {
    let is_limited = |name: &String| name.contains('/') || name.starts_with("hugepages-");
    let mut limits = requests.as_object().unwrap().clone();
    limits.retain(|name, _| is_limited(name));
    json!({"name": name, "image": "none", "resources": {"requests": requests, "limits": limits}})
}

pub fn pod(path: &str, gpus: u64) -> Value {
    object("v1", "Pod", path).spec(json!({
        "schedulerName": "fairshard",
        "restartPolicy": "Never",
        "tolerations": [{"key": "pool", "operator": "Exists"}],
        "containers": [container("main", json!({"cpu": "1", "memory": "1Gi", GPU: gpus.to_string()}))],
    }))
}

/// Pods called `path-0`, `path-1` and so on.
pub fn pods(path: &str, count: u64, gpus: u64) -> Vec<Value> {
    (0..count).map(|index| pod(&format!("{path}-{index}"), gpus)).collect()
}

/// The same as one of Kueue's pod groups, which need no other object.
pub fn gang(path: &str, count: u64, gpus: u64) -> Vec<Value> {
    let join = |pod: Value| {
        pod.labels(json!({"kueue.x-k8s.io/pod-group-name": path.split_once('/').unwrap().1}))
            .annotations(json!({"kueue.x-k8s.io/pod-group-total-count": count.to_string()}))
    };
    pods(path, count, gpus).into_iter().map(join).collect()
}

pub fn in_one_rack(pod: Value) -> Value {
    pod.annotations(json!({REQUIRED_TOPOLOGY: RACK}))
}

/// A policy with racks and these further fields. Unless they say otherwise, nothing has to wait before
/// it books or evicts.
pub fn policy(fields: Value) -> Value {
    let settings =
        json!({"hold_after": 0, "min_runtime": 0, "share_after": 0, "guarantee_after": 0});
    let text = json!({"topology": [RACK], "settings": settings}).with(fields).to_string();
    policy_text(&text)
}

pub fn policy_text(text: &str) -> Value {
    object("v1", "ConfigMap", "fairshard/fairshard").with(json!({"data": {"policy.yaml": text}}))
}

/// A gang `vision/name` of three pods of 8 GPUs under each convention, with the object that it needs.
pub fn conventions() -> Vec<(&'static str, Option<Value>, Vec<Value>)> {
    let members = |name: &str, mark: &dyn Fn(usize, Value) -> Value| {
        let pods = pods(&format!("vision/{name}"), 3, 8).into_iter().enumerate();
        pods.map(|(index, pod)| mark(index, pod)).collect()
    };
    let jobs = json!([
        {"name": "driver", "template": {"spec": {}}},
        {"name": "workers", "replicas": 2, "template": {"spec": {"parallelism": 4, "completions": 1}}},
    ]);
    let group = |api_version, kind, name, spec| {
        Some(object(api_version, kind, &format!("vision/{name}")).spec(spec))
    };
    vec![
        (
            "volcano",
            group("scheduling.volcano.sh/v1beta1", "PodGroup", "volcano", json!({"minMember": 3})),
            members("volcano", &|_, pod| {
                pod.annotations(json!({"scheduling.k8s.io/group-name": "volcano"}))
            }),
        ),
        (
            "cosched",
            group("scheduling.x-k8s.io/v1alpha1", "PodGroup", "cosched", json!({"minMember": 3})),
            members("cosched", &|_, pod| {
                pod.labels(json!({"scheduling.x-k8s.io/pod-group": "cosched"}))
            }),
        ),
        (
            "jobset",
            group("jobset.x-k8s.io/v1alpha2", "JobSet", "jobset", json!({"replicatedJobs": jobs})),
            members("jobset", &|index, pod| {
                pod.labels(json!({
                    "jobset.sigs.k8s.io/jobset-name": "jobset",
                    "jobset.sigs.k8s.io/jobset-uid": "1234",
                    "jobset.sigs.k8s.io/replicatedjob-name": if index == 0 { "driver" } else { "workers" },
                }))
            }),
        ),
        (
            "lws",
            group("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "lws", json!({})),
            members("lws", &|index, pod| {
                pod.annotations(json!({"leaderworkerset.sigs.k8s.io/size": "3"})).labels(json!({
                    "leaderworkerset.sigs.k8s.io/name": "lws",
                    "leaderworkerset.sigs.k8s.io/group-key": "abcd",
                    "leaderworkerset.sigs.k8s.io/worker-index": index.to_string(),
                }))
            }),
        ),
        ("kueue", None, gang("vision/kueue", 3, 8)),
    ]
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn is_stopping(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

/// The node on which a pod takes room.
pub fn holds(pod: &Value) -> Option<&str> {
    node_of(pod)
        .filter(|_| !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")))
}

/// Pods by name. No two pods of one test have the same, whatever their namespaces.
#[derive(Default, Clone)]
pub struct Pods(pub BTreeMap<String, Value>);

impl Pods {
    /// The pod of this name, or those whose names go on from it after a hyphen.
    pub fn of(&self, job: &str) -> impl Iterator<Item = &Value> {
        let is_of = move |name: &str| {
            name.strip_prefix(job).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        };
        self.0.values().filter(move |pod| is_of(name_of(pod)))
    }

    /// The nodes of those that are bound and not stopping.
    pub fn nodes(&self, job: &str) -> Vec<&str> {
        self.of(job).filter(|pod| !is_stopping(pod)).filter_map(holds).collect()
    }

    pub fn running(&self, job: &str) -> usize {
        self.nodes(job).len()
    }

    /// What the first of them that has been told why it waits was told.
    pub fn why(&self, job: &str) -> &str {
        let waiting = self.of(job).filter(|pod| node_of(pod).is_none());
        let mut conditions = waiting.map(|pod| &pod["status"]["conditions"][0]);
        conditions.find_map(|condition| condition["message"].as_str()).unwrap_or_default()
    }

    pub fn is_in_one_rack(&self, job: &str) -> bool {
        self.nodes(job).windows(2).all(|pair| pair[0][..1] == pair[1][..1])
    }

    pub fn gpus_on(&self, node: &str) -> u64 {
        let here = self.0.values().filter(|pod| holds(pod) == Some(node));
        let asks = here.map(|pod| &pod["spec"]["containers"][0]["resources"]["requests"][GPU]);
        asks.map(|gpus| gpus.as_str().map_or(0, |gpus| gpus.parse().unwrap())).sum()
    }
}
