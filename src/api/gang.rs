//! Builders for gangs: their parts, and where in the topology they must lie.

use serde::{Deserialize, Serialize};

use crate::{Constraints, Resources};

/// The tasks of a gang that are alike, such as its workers. See
/// [`Request::of_parts`](crate::Request::of_parts).
///
/// Its serde form is an entry of the event log's `parts`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with part and resources")]
#[must_use]
pub struct Part {
    #[serde(rename = "part")]
    pub(crate) name: String,
    #[serde(deserialize_with = "super::request_fields::ask")]
    pub(crate) resources: Resources,
    #[serde(default = "one")]
    pub(crate) count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) min_count: Option<u64>,
    #[serde(default, skip_serializing_if = "Constraints::is_empty")]
    pub(crate) constraints: Constraints,
    #[serde(default, skip_serializing_if = "Constraints::is_empty")]
    pub(crate) prefer: Constraints,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tolerates: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) max_per_agent: Option<u64>,
}

fn one() -> u64 {
    1
}

impl Part {
    /// One task with these resources, under a name that no other part of the gang has.
    pub fn new(name: impl Into<String>, resources: Resources) -> Self {
        let (min_count, constraints, prefer, tolerates, max_per_agent) = Default::default();
        let name = name.into();
        Self { name, resources, count: 1, min_count, constraints, prefer, tolerates, max_per_agent }
    }

    /// How many tasks the part has.
    pub fn count(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// As [`Request::min_count`](crate::Request::min_count), for this part. It may be 0.
    pub fn min_count(self, least: u64) -> Self {
        Self { min_count: Some(least), ..self }
    }

    /// Which agents will do, of those that meet the request's constraints.
    pub fn constraints(self, constraints: Constraints) -> Self {
        Self { constraints, ..self }
    }

    /// Which agents to use first, of those that the request prefers.
    pub fn prefer(self, prefer: Constraints) -> Self {
        Self { prefer, ..self }
    }

    /// Tolerates a taint, besides those that the request does.
    pub fn tolerates(mut self, taint: impl Into<String>) -> Self {
        self.tolerates.push(taint.into());
        self
    }

    /// The most tasks of this part on one agent, which is at least 1.
    pub fn max_per_agent(self, most: u64) -> Self {
        Self { max_per_agent: Some(most), ..self }
    }
}

/// The levels of the topology that a gang names.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with required, preferred or both")]
pub(crate) struct Topology {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preferred: Option<String>,
}

impl Topology {
    /// The levels that can still be named, where the topology has these `levels`.
    pub fn within(self, levels: &[String]) -> Self {
        let depth = |name: &String| levels.iter().position(|level| level == name);
        let required = self.required.filter(|name| depth(name).is_some());
        let least = required.as_ref().and_then(depth).or(Some(0));
        Self { required, preferred: self.preferred.filter(|name| depth(name) >= least) }
    }
}
