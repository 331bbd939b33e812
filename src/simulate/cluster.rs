//! The nodes of a trace, and how they become agents.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat_n;

use super::topology::Topology;
use crate::{AgentSpec, Limits, Quantity, Resource, Resources};

/// The attribute that holds the model of an agent's GPUs.
pub const MODEL: &str = "gpu_model";

/// One GPU, in thousandths.
const WHOLE: u64 = 1000;

/// Numbers the nodes that take jobs, in the order of their file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub usize);

/// So many identical nodes.
#[derive(Debug, Default)]
pub struct NodeGroup {
    pub count: usize,
    /// All are scalars. The one that [`Cluster::gpus`] names counts devices.
    pub resources: Resources,
    /// The model of the GPUs, in lower case.
    pub model: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// The taints that keep off any job which does not tolerate them, as `key=value:effect`.
    pub taints: BTreeSet<String>,
    pub closed: Option<Closed>,
}

/// Why nodes take no jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Closed {
    Cordoned,
    NotReady,
}

#[derive(Debug, Default)]
pub struct Cluster {
    pub groups: Vec<NodeGroup>,
    /// The name of the resource that counts GPUs, if the jobs ask for one.
    pub gpus: Option<String>,
}

impl Cluster {
    /// The groups that take jobs.
    pub fn open_groups(&self) -> impl Iterator<Item = &NodeGroup> {
        self.groups.iter().filter(|group| group.closed.is_none())
    }

    /// Each node that takes jobs.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeGroup)> {
        let groups = self.open_groups().flat_map(|group| repeat_n(group, group.count));
        (0..).map(NodeId).zip(groups)
    }

    pub fn total(&self, resource: &str) -> f64 {
        let of = |group: &NodeGroup| group.resources.quantity(resource).to_f64();
        self.open_groups().map(|group| of(group) * group.count as f64).sum()
    }

    /// Whether some node's agent has this value of [`MODEL`].
    pub fn has_model(&self, value: &str) -> bool {
        self.open_groups()
            .filter_map(|group| group.model.as_ref())
            .any(|model| word(model) == value)
    }

    /// Whether a task of this shape asks for GPUs that are not a whole number.
    pub fn splits_a_gpu(&self, shape: &Resources) -> bool {
        self.gpus.as_ref().is_some_and(|gpus| !is_whole(shape.quantity(gpus)))
    }

    /// Whether the nodes' GPUs can be sets of devices. Otherwise each node's are one pool.
    pub fn can_name_gpus(&self) -> bool {
        let is_countable = |gpus| is_whole(gpus) && gpus <= Quantity::from(Limits::ITEMS as u32);
        self.gpus.as_ref().is_some_and(|name| {
            self.open_groups().all(|group| is_countable(group.resources.quantity(name)))
        })
    }

    /// An agent for each node. Closed nodes are left out, so that they count toward no share.
    pub fn agents(&self, topology: &Topology, as_devices: bool) -> crate::Result<Vec<AgentSpec>> {
        let devices = self.gpus.as_deref().filter(|_| as_devices && self.can_name_gpus());
        let mut nodes = Vec::new();
        for group in self.open_groups() {
            let resources = group.resources_with(devices)?;
            let model = group.model.as_ref().map(|model| format!("{MODEL}:{}", word(model)));
            for _ in 0..group.count {
                let node = NodeId(nodes.len());
                let attributes = model.iter().cloned().chain(topology.attributes(node));
                let spec = AgentSpec::new(format!("node{}", node.0), resources.clone())
                    .attributes(Vec::from_iter(attributes).join(";").parse()?);
                nodes.push(group.taints.iter().fold(spec, AgentSpec::taint));
            }
        }
        Ok(nodes)
    }
}

impl NodeGroup {
    /// Its resources, with the one that `devices` names as a set.
    fn resources_with(&self, devices: Option<&str>) -> crate::Result<Resources> {
        let convert = |resource: &Resource| match devices == Some(resource.name()) {
            true => {
                let members = 0..resource.quantity().thousandths() / WHOLE;
                Resource::set(resource.name(), members.map(|number| format!("g{number}")))
            }
            false => Ok(resource.clone()),
        };
        Resources::new(self.resources.iter().map(convert).collect::<crate::Result<Vec<_>>>()?)
    }
}

fn is_whole(amount: Quantity) -> bool {
    amount.thousandths().is_multiple_of(WHOLE)
}

/// Text that the grammar of attributes takes as one name or one value.
pub fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./+".contains(c);
    text[..text.floor_char_boundary(Limits::NAME_BYTES)].replace(|c| !is_plain(c), "_")
}
