//! Which rack, block or other domain each node is in.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;

use super::Policy;
use super::cluster::{Cluster, NodeGroup, NodeId};
use super::wording::quoted;

/// The narrowest level of every topology, at which each node is a domain of its own.
pub const NODE_LEVEL: &str = "hostname";

/// The label that racks are counted by under a policy that has no topology.
const RACK: &str = "rack";

/// The levels above the nodes, widest first.
pub struct Topology(Vec<Level>);

struct Level {
    name: String,
    /// One for each node. A node has none if it lacks this level or a wider one.
    domains: Vec<Option<DomainId>>,
}

/// Numbers the domains of a level in the order of their first nodes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct DomainId(usize);

/// What tells a domain from the others in the same wider one.
#[derive(PartialEq, Eq, Hash)]
enum DomainName<'a> {
    Label(&'a str),
    Generated(usize),
}

impl Topology {
    pub fn new(cluster: &Cluster, policy: &Policy) -> Result<Self, String> {
        let mut topology = Self(Vec::new());
        for name in &policy.levels {
            let level = topology.next_level(cluster, name, policy.nodes_per.get(name).copied());
            if level.is_empty() {
                return Err(format!(
                    "no node is in a {}, which the policy's topology names; give the nodes a \
                     column or label for each level, or make it up with \"nodes_per\"",
                    quoted(name)
                ));
            }
            topology.0.push(level);
        }
        if policy.levels.is_empty() {
            let racks = topology.next_level(cluster, RACK, None);
            topology.0.extend(Some(racks).filter(|racks| !racks.is_empty()));
        }
        Ok(topology)
    }

    fn next_level(&self, cluster: &Cluster, name: &str, size: Option<NonZeroUsize>) -> Level {
        let mut known = HashMap::new();
        let domain = |(node, group): (NodeId, _)| {
            let wider = self.0.last().map_or(Some(DomainId(0)), |wider| wider.domains[node.0])?;
            let own = match size {
                Some(size) => DomainName::Generated(node.0 / size),
                None => DomainName::Label(label(group, name)?),
            };
            let next = DomainId(known.len());
            Some(*known.entry((wider, own)).or_insert(next))
        };
        Level { name: name.into(), domains: cluster.nodes().map(domain).collect() }
    }

    /// The node's domains, in the grammar of attributes. Numbers stand for the labels, which that
    /// grammar could not all hold.
    pub fn attributes(&self, node: NodeId) -> impl Iterator<Item = String> {
        let text = move |l: &Level| Some(format!("{}:d{:07}", l.name, l.domains[node.0]?.0));
        self.0.iter().filter_map(text)
    }

    /// The nodes in each domain of a level of the policy, of so many in all. With no level, they are
    /// all one domain.
    pub fn domains(&self, level: Option<&str>, nodes: usize) -> Vec<Vec<NodeId>> {
        let ids = (0..nodes).map(NodeId);
        let Some(name) = level else { return vec![ids.collect()] };
        let Some(level) = self.0.iter().find(|level| level.name == name) else {
            return ids.map(|node| vec![node]).collect();
        };
        let mut domains = Vec::new();
        for (node, DomainId(at)) in ids.filter_map(|node| Some((node, level.domains[node.0]?))) {
            domains.resize(domains.len().max(at + 1), Vec::new());
            domains[at].push(node);
        }
        domains
    }

    /// The name of the level whose domains count as racks, which is the narrowest.
    pub fn rack_level(&self) -> Option<&str> {
        self.0.last().map(|level| level.name.as_str())
    }

    /// How many racks these distinct nodes are in. A node that is in none counts as one.
    pub fn racks_of(&self, nodes: &[NodeId]) -> Option<usize> {
        let level = self.0.last()?;
        let racks = nodes.iter().map(|&node| level.domains[node.0].ok_or(node));
        Some(racks.collect::<HashSet<_>>().len())
    }

    pub fn nodes_outside(&self) -> usize {
        self.0.last().map_or(0, |level| level.domains.iter().filter(|d| d.is_none()).count())
    }
}

impl Level {
    fn is_empty(&self) -> bool {
        self.domains.iter().all(Option::is_none)
    }
}

/// A table's headings are read in lower case, so the case of a level's name must not matter.
fn label<'a>(group: &'a NodeGroup, name: &str) -> Option<&'a str> {
    let any_case = || group.labels.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
    let found = group.labels.get_key_value(name).or_else(any_case);
    found.map(|(_, value)| value.as_str())
}
