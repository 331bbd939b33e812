//! One Kubernetes node, and the room that it has.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::SHARED_GPUS;
use crate::simulate::cluster::{Closed, NodeGroup};
use crate::simulate::read::amount::{BYTES_PER_MB, Kind, Measure};
use crate::simulate::read::taints::Taint;
use crate::simulate::wording::quoted;
use crate::{Resource, Resources, units};

/// The labels that give the model of a node's GPUs, the most exact first.
const MODEL_LABELS: [&str; 6] = [
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "alibabacloud.com/gpu-card-model",
];

/// The labels that say how many times a node advertises each of its GPUs.
const REPLICA_LABELS: [&str; 2] =
    ["nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu"];

/// The taints that Kubernetes gives a node that can run nothing.
const DOWN_TAINTS: [&str; 5] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/out-of-service",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/shutdown",
];

/// A node, or a list of them.
#[derive(Deserialize)]
#[serde(expecting = "a Kubernetes node, or a list of them")]
pub struct Node {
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
    taints: Option<Vec<NodeTaint>>,
}

#[derive(Deserialize)]
struct NodeTaint {
    key: String,
    value: Option<String>,
    effect: String,
}

#[derive(Deserialize)]
struct Status {
    allocatable: Option<BTreeMap<String, Value>>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl Node {
    /// The nodes of a list, or else the node itself.
    pub fn unpacked(mut self) -> Vec<Self> {
        self.items.take().unwrap_or_else(|| vec![self])
    }

    /// A node that never came up may have reported no resources.
    pub fn is_node(&self) -> bool {
        self.kind.as_ref().is_none_or(|kind| kind == "Node")
            && (self.allocatable().is_some() || self.closed().is_some())
    }

    pub fn name(&self) -> &str {
        self.metadata.as_ref().and_then(|metadata| metadata.name.as_deref()).unwrap_or_default()
    }

    fn labels(&self) -> Option<&BTreeMap<String, String>> {
        self.metadata.as_ref()?.labels.as_ref()
    }

    fn label(&self, name: &str) -> Option<&String> {
        self.labels()?.get(name)
    }

    fn allocatable(&self) -> Option<&BTreeMap<String, Value>> {
        self.status.as_ref()?.allocatable.as_ref()
    }

    pub fn amounts(&self) -> impl Iterator<Item = (&String, &Value)> + Clone {
        self.allocatable().into_iter().flatten()
    }

    fn amount(&self, key: &str) -> Option<f64> {
        quantity(&text_of(self.allocatable()?.get(key)?))
    }

    fn taints(&self) -> impl Iterator<Item = Taint<'_>> {
        self.spec.iter().flat_map(|spec| &spec.taints).flatten().map(|taint| Taint {
            key: &taint.key,
            value: taint.value.as_deref().filter(|value| !value.is_empty()),
            effect: Some(&taint.effect),
        })
    }

    fn closed(&self) -> Option<Closed> {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions).flatten();
        if conditions.any(|c| c.r#type == "Ready" && !c.status.eq_ignore_ascii_case("true"))
            || self.taints().any(|taint| DOWN_TAINTS.contains(&taint.key))
        {
            return Some(Closed::NotReady);
        }
        let is_cordoned = self.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        is_cordoned.then_some(Closed::Cordoned)
    }

    /// How many times each GPU is counted in the resource `key`.
    pub fn replicas(&self, key: &str) -> u32 {
        let number = |label: &str| self.label(label)?.parse::<u32>().ok();
        let is_renamed = self.amount(SHARED_GPUS).is_some_and(|amount| amount > 0.0);
        let is_shared = key == if is_renamed { SHARED_GPUS } else { "nvidia.com/gpu" };
        // The labels may ask for sharing that the device plugin has not taken up.
        let is_physical = number("nvidia.com/gpu.count").map(f64::from) == self.amount(key);
        let replicas = REPLICA_LABELS.into_iter().filter_map(number).max();
        replicas.filter(|_| is_shared && (is_renamed || !is_physical)).unwrap_or(1).max(1)
    }

    pub fn group<'m>(
        &self,
        measure_of: impl Fn(&str) -> Option<&'m Measure>,
    ) -> Result<NodeGroup, String> {
        let mut scalars = Vec::new();
        for (key, value) in self.amounts() {
            let Some(measure) = measure_of(key) else { continue };
            let text = text_of(value);
            let unit = match measure.kind {
                Kind::Memory | Kind::Disk => BYTES_PER_MB,
                Kind::Other if key.starts_with("hugepages-") => BYTES_PER_MB,
                Kind::Gpus => self.replicas(key).into(),
                Kind::Cpus | Kind::Other => 1.0,
            };
            let amount = quantity(&text).and_then(|amount| measure.quantity(amount / unit));
            let fault = || format!("{} of {} is no quantity in range", quoted(&text), quoted(key));
            let scalar = Resource::scalar(&measure.resource, amount.ok_or_else(fault)?);
            scalars.push(scalar.map_err(|error| error.to_string())?);
        }
        Ok(NodeGroup {
            count: 1,
            resources: Resources::new(scalars).map_err(|error| error.to_string())?,
            model: MODEL_LABELS.iter().find_map(|name| self.label(name)).map(|m| m.to_lowercase()),
            labels: self.labels().cloned().unwrap_or_default(),
            taints: Taint::binding(self.taints()),
            closed: self.closed(),
        })
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Reads a Kubernetes quantity, in which `G` is a power of ten and `Gi` one of two.
fn quantity(text: &str) -> Option<f64> {
    let (number, unit) = units::split(text)?;
    let factor = match unit {
        "" => 1.0,
        "m" => 0.001,
        _ if unit.ends_with('i') => units::binary(unit)?,
        _ => units::decimal(unit)?,
    };
    Some(number * factor)
}
