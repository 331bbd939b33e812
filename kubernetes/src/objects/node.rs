//! A node, as the makings of an agent.

use std::fmt;

use anyhow::{Error, Result};
use fairshard::Resources;
use k8s_openapi::api::core::v1 as api;
use kube::core::{Selector, SelectorExt};

use super::amount::Amount;
use super::{Labels, ask};

/// The label that stands for a single node, as a level of the topology.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// Nodes outside the pool are known too, since a pod there can forbid a whole zone.
#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// What it has for pods, if it is in the pool.
    pub room: Option<Resources>,
}

/// A taint that keeps new pods off a node. `PreferNoSchedule` does not.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Node {
    pub fn read(node: api::Node, pool: &Selector) -> Self {
        let (labels, spec) =
            (node.metadata.labels.unwrap_or_default(), node.spec.unwrap_or_default());
        let cordon = (spec.unschedulable == Some(true)).then(|| api::Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            effect: "NoSchedule".into(),
            ..api::Taint::default()
        });
        let taints = (spec.taints.into_iter().flatten().chain(cordon))
            .filter(|taint| taint.effect != "PreferNoSchedule")
            .map(|it| Taint { key: it.key, value: it.value.unwrap_or_default(), effect: it.effect })
            .collect();
        let room = pool.matches(&labels).then(|| {
            room(node.status.unwrap_or_default()).unwrap_or_else(|error| {
                tracing::warn!(node = node.metadata.name, "the node takes no pods: {error}");
                Resources::default()
            })
        });
        Self { labels, taints, room }
    }
}

fn room(status: api::NodeStatus) -> Result<Resources> {
    let mut items = Vec::new();
    for (name, quantity) in status.allocatable.iter().flatten() {
        items.push(Amount::parse(&quantity.0).map_err(Error::msg)?.offered(name)?);
    }
    for protocol in ["TCP", "UDP", "SCTP"] {
        items.push(ask::ports(protocol, 1, u16::MAX.into())?);
    }
    Ok(Resources::new(items)?)
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}
