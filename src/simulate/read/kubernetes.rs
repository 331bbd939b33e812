//! The output of `kubectl get nodes -o json`.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use super::amount::{Kind, Measure};
use super::nodes;
use crate::simulate::cluster::NodeGroup;
use crate::simulate::wording::quoted;
use crate::simulate::{Column, Error, Input};
use crate::{Resource, Resources};

/// The labels that give the model of a node's GPUs, the most exact first.
const MODEL_LABELS: [&str; 6] = [
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "alibabacloud.com/gpu-card-model",
];

pub struct Nodes<'a> {
    input: &'a Input,
    nodes: Vec<Node>,
}

/// A node, or a list of them.
#[derive(Deserialize)]
#[serde(expecting = "a Kubernetes node, or a list of them")]
struct Node {
    kind: Option<String>,
    items: Option<Vec<Node>>,
    metadata: Option<Metadata>,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Option<String>,
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct Spec {
    unschedulable: Option<bool>,
    taints: Option<Vec<Taint>>,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
    effect: Effect,
}

#[derive(Deserialize, PartialEq)]
enum Effect {
    NoSchedule,
    NoExecute,
    PreferNoSchedule,
}

#[derive(Deserialize)]
struct Status {
    allocatable: Option<BTreeMap<String, serde_json::Value>>,
}

impl<'a> Nodes<'a> {
    pub fn parse(input: &'a Input) -> Result<Self, Error> {
        let documents: serde_json::Result<Vec<Node>> =
            match input.text.trim_start().starts_with('[') {
                true => serde_json::from_str(&input.text),
                false => serde_json::Deserializer::from_str(&input.text).into_iter().collect(),
            };
        let unpacked = |mut node: Node| node.items.take().unwrap_or_else(|| vec![node]);
        let documents = documents.map_err(|error| input.fault(error))?;
        let nodes: Vec<_> = documents.into_iter().flat_map(unpacked).collect();
        let mut names = HashSet::new();
        for node in &nodes {
            let name = quoted(node.name());
            if node.kind.as_ref().is_some_and(|kind| kind != "Node") || node.allocatable().is_none()
            {
                return Err(input.fault(format!(
                    "{name} is no node with a status.allocatable; give what `kubectl get nodes -o json` prints"
                )));
            }
            if !node.name().is_empty() && !names.insert(node.name()) {
                return Err(input.fault(format!("node {name} is listed twice")));
            }
        }
        match nodes.is_empty() {
            true => Err(input.fault("the list has no node")),
            false => Ok(Self { input, nodes }),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.nodes.iter().any(|node| node.amounts().any(|(key, _)| key.eq_ignore_ascii_case(name)))
    }

    /// Every node gets its cpus, memory and GPUs, and whatever else is `wanted`.
    pub fn read(&self, wanted: &[&Measure]) -> Result<nodes::Nodes, Error> {
        let usual = [Kind::Cpus, Kind::Memory, Kind::Gpus].map(Measure::of_kind);
        let unasked = usual.iter().filter(|usual| wanted.iter().all(|w| w.kind != usual.kind));
        let measures: Vec<&Measure> = wanted.iter().copied().chain(unasked).collect();
        let measure_of = |key: &str| measures.iter().copied().find(|measure| gives(key, measure));

        let group = |node: &Node| {
            let fault = |cause| self.input.fault(format!("node {}: {cause}", quoted(node.name())));
            node.group(measure_of).map_err(fault)
        };
        let keys = self.nodes.iter().flat_map(Node::amounts).map(|(key, _)| key);
        let keys: BTreeMap<_, _> = keys.map(|key| (key, measure_of(key))).collect();
        let column = |(key, measure): (&&String, &Option<&Measure>)| Column {
            input: self.input.name.clone(),
            heading: format!("allocatable {key}"),
            meaning: measure.map(|measure| measure.resource.clone()),
        };
        let given = |m: &&&Measure| keys.keys().any(|key| gives(key, m));
        Ok(nodes::Nodes {
            groups: self.nodes.iter().map(group).collect::<Result<_, _>>()?,
            resources: measures.iter().filter(given).map(|m| m.resource.clone()).collect(),
            columns: keys.iter().map(column).collect(),
        })
    }
}

impl Node {
    fn name(&self) -> &str {
        self.metadata.as_ref().and_then(|metadata| metadata.name.as_deref()).unwrap_or_default()
    }

    fn allocatable(&self) -> Option<&BTreeMap<String, serde_json::Value>> {
        self.status.as_ref()?.allocatable.as_ref()
    }

    fn amounts(&self) -> impl Iterator<Item = (&String, &serde_json::Value)> {
        self.allocatable().into_iter().flatten()
    }

    fn group<'m>(
        &self,
        measure_of: impl Fn(&str) -> Option<&'m Measure>,
    ) -> Result<NodeGroup, String> {
        let mut scalars = Vec::new();
        for (key, value) in self.amounts() {
            let Some(measure) = measure_of(key) else { continue };
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            let is_bytes =
                matches!(measure.kind, Kind::Memory | Kind::Disk) || key.starts_with("hugepages-");
            let unit = if is_bytes { 1024.0 * 1024.0 } else { 1.0 };
            let amount = quantity(&text).and_then(|amount| measure.quantity(amount / unit));
            let fault = || format!("{} of {} is no quantity in range", quoted(&text), quoted(key));
            let scalar = Resource::scalar(&measure.resource, amount.ok_or_else(fault)?);
            scalars.push(scalar.map_err(|error| error.to_string())?);
        }
        let labels = self.metadata.as_ref().and_then(|m| m.labels.clone()).unwrap_or_default();
        let taints = self.spec.iter().flat_map(|spec| &spec.taints).flatten();
        let binding = taints.filter(|taint| taint.effect != Effect::PreferNoSchedule);
        Ok(NodeGroup {
            count: 1,
            resources: Resources::new(scalars).map_err(|error| error.to_string())?,
            model: MODEL_LABELS.iter().find_map(|&name| labels.get(name)).map(|m| m.to_lowercase()),
            labels,
            taints: binding.map(|taint| taint.key.clone()).collect(),
            is_cordoned: self.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)),
        })
    }
}

/// Whether the name is that of whole GPUs, as a resource or as the taint of their nodes.
pub fn is_gpu(key: &str) -> bool {
    key.ends_with("/gpu") || ["gpu.intel.com/i915", "gpu.intel.com/xe"].contains(&key)
}

fn gives(key: &str, measure: &Measure) -> bool {
    match measure.kind {
        Kind::Cpus => key == "cpu",
        Kind::Memory => key == "memory",
        Kind::Gpus => is_gpu(key),
        Kind::Disk => key == "ephemeral-storage",
        Kind::Other => key.eq_ignore_ascii_case(&measure.resource),
    }
}

/// Reads a Kubernetes quantity, in which `G` is a power of ten and `Gi` one of two.
fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[number.len()..];
    let among = |suffixes: [&str; 7]| suffixes.iter().position(|&known| known == suffix);
    let decimal = among(["", "k", "M", "G", "T", "P", "E"]).map(|n| 1000_u64.pow(n as u32) as f64);
    let binary =
        among(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|n| (1_u64 << (10 * n)) as f64);
    let factor = decimal.or(binary).or((suffix == "m").then_some(0.001))?;
    Some(number.parse::<f64>().ok()? * factor)
}
