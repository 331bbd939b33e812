//! The output of `kubectl get nodes`, in JSON or YAML.

mod node;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::de::DeserializeOwned;

use self::node::Node;
use super::amount::{Kind, Measure};
use super::nodes;
use crate::simulate::wording::{list, printable, quoted};
use crate::simulate::{Column, Error, Input};

/// What NVIDIA's device plugin may call the replicas of shared GPUs.
const SHARED_GPUS: &str = "nvidia.com/gpu.shared";

pub struct Nodes<'a> {
    input: &'a Input,
    nodes: Vec<Node>,
}

/// Whether a line starts as the keys of a Kubernetes object in YAML do.
pub fn is_yaml(input: &Input) -> bool {
    let mut keys =
        input.lines().filter_map(|(_, line)| line.trim_start_matches("- ").split_once(':'));
    keys.any(|(key, _)| ["apiVersion", "kind", "items"].contains(&key))
}

/// Each is a node or a list of them.
fn documents(input: &Input) -> Result<Vec<Node>, String> {
    let text = input.text.trim_start();
    let json = match text.as_bytes() {
        [b'[', ..] => serde_json::from_str(&input.text),
        [b'{', ..] => serde_json::Deserializer::from_str(&input.text).into_iter().collect(),
        [b'-', b' ', ..] => {
            return yaml::<Vec<Node>>(&input.text)
                .map(|lists| lists.into_iter().flatten().collect());
        }
        _ => return yaml(&input.text),
    };
    json.map_err(|error| error.to_string())
}

fn yaml<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    // The parser's own limits suit a configuration file, and a large cluster is past them.
    let most = text.len().saturating_mul(4).max(1 << 20);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: most,
            max_nodes: most,
            max_documents: most,
            max_total_scalar_bytes: most,
        },
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        error.render_with_formatter(&serde_saphyr::UserMessageFormatter).to_string()
    })
}

impl<'a> Nodes<'a> {
    pub fn parse(input: &'a Input) -> Result<Self, Error> {
        let documents = documents(input).map_err(|error| input.fault(printable(&error)))?;
        let nodes: Vec<_> = documents.into_iter().flat_map(Node::unpacked).collect();
        let mut names = HashSet::new();
        for node in &nodes {
            let name = quoted(node.name());
            if !node.is_node() {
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
        // A resource that the jobs ask for by its own name is not counted as GPUs too.
        let measure_of = |key: &str| {
            let giving = measures.iter().copied().filter(|measure| gives(key, measure));
            giving.min_by_key(|measure| measure.kind != Kind::Other)
        };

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
            notes: self.notes(|key| measure_of(key).map(|measure| measure.kind)),
        })
    }

    /// Where the GPUs that are simulated are not those that the nodes advertise.
    fn notes(&self, kind_of: impl Fn(&str) -> Option<Kind>) -> Vec<String> {
        let (mut shared, mut slices) = (Vec::new(), BTreeSet::new());
        for node in &self.nodes {
            let mut keys = node.amounts().map(|(key, _)| key.as_str());
            slices.extend(
                keys.clone()
                    .filter(|key| key.starts_with("nvidia.com/mig-") && kind_of(key).is_none()),
            );
            if keys.any(|key| kind_of(key) == Some(Kind::Gpus) && node.replicas(key) > 1) {
                shared.push(node.name());
            }
        }
        let notes = [
            list("Time-sliced GPUs count once, and not for each replica, on", shared.into_iter()),
            list(
                "MIG slices are left out, unless the jobs have a column for them",
                slices.into_iter(),
            ),
        ];
        notes.into_iter().flatten().collect()
    }
}

/// Whether the name is that of GPUs, as a resource or as the taint of their nodes.
pub fn is_gpu(key: &str) -> bool {
    key.ends_with("/gpu") || [SHARED_GPUS, "gpu.intel.com/i915", "gpu.intel.com/xe"].contains(&key)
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
