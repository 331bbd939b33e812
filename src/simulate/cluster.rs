//! The nodes of a trace, and how they become agents.

use std::collections::{BTreeMap, BTreeSet};

use crate::{AgentSpec, Allocator, Attributes, Limits, Quantity, Resources};

/// The attribute that holds the model of an agent's GPUs.
pub const MODEL: &str = "gpu_model";

/// So many identical nodes.
#[derive(Debug, Default)]
pub struct NodeGroup {
    pub count: usize,
    /// All are scalars. The one that [`Cluster::gpus`] names counts devices.
    pub resources: Resources,
    /// The model of the GPUs, in lower case.
    pub model: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// The keys of the taints that keep off any job which does not tolerate them.
    pub taints: BTreeSet<String>,
    pub is_cordoned: bool,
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
        self.groups.iter().filter(|group| !group.is_cordoned)
    }

    pub fn total(&self, resource: &str) -> f64 {
        let of = |group: &NodeGroup| group.resources.quantity(resource).to_f64();
        self.open_groups().map(|group| of(group) * group.count as f64).sum()
    }

    /// The part of one GPU that a task of this shape asks for, unless it asks for whole ones.
    pub fn gpu_fraction(&self, shape: &Resources) -> Option<Quantity> {
        let gpus = shape.quantity(self.gpus.as_deref()?);
        (Quantity::ZERO < gpus && gpus < Quantity::from(1)).then_some(gpus)
    }

    /// Cordoned nodes are left out, so that they count toward no share.
    pub fn add_agents(&self, allocator: &mut Allocator) -> crate::Result<()> {
        for group in self.open_groups() {
            let attributes = group.attributes()?;
            for _ in 0..group.count {
                let name = format!("node{}", allocator.agent_count());
                let spec = AgentSpec::new(name, group.resources.clone());
                allocator.add_agent(spec.attributes(attributes.clone()))?;
            }
        }
        Ok(())
    }
}

impl NodeGroup {
    /// A constraint reads the first attribute of a name, so the model comes before any label.
    fn attributes(&self) -> crate::Result<Attributes> {
        let model = self.model.iter().map(|model| format!("{MODEL}:{}", word(model)));
        let taints = self.taints.iter().map(|key| taint_attribute(key));
        let labels = self.labels.iter().filter(|(name, _)| !name.is_empty() && *name != MODEL);
        let labels = labels.map(|(name, value)| format!("{}:{}", word(name), word(value)));
        let all: Vec<_> = model.chain(taints).chain(labels).collect();
        Ok(all.join(";").parse()?)
    }
}

/// The attribute that marks an agent with this taint.
pub fn taint_attribute(key: &str) -> String {
    word(&format!("taint/{key}"))
}

/// Text that the grammar of attributes takes as one name or one value.
pub fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./+".contains(c);
    text[..text.floor_char_boundary(Limits::NAME_BYTES)].replace(|c| !is_plain(c), "_")
}
