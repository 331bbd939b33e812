//! The lines of an event log that carry a request or an adopted task. As with all lines, a field is
//! never renamed or removed, and a new one has a default.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{NamedFractions, Topology};
use crate::error::{Error, Result};
use crate::time::optional_seconds;
use crate::{Adoption, Constraints, Part, Request, Resources, Strategy};

/// A `request` line. An `amend` line has the same fields, apart from `count`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RequestEvent {
    pub framework: String,
    pub request: String,
    role: Option<String>,
    resources: Option<Resources>,
    all_of: Option<Vec<String>>,
    count: Option<u64>,
    constraints: Option<Constraints>,
    strategy: Option<Strategy>,
    spread_over: Option<Vec<String>>,
    max_per_agent: Option<u64>,
    gang: Option<bool>,
    preemptible: Option<bool>,
    priority: Option<i32>,
    parts: Option<Vec<Part>>,
    min_count: Option<u64>,
    topology: Option<Topology>,
    prefer: Option<Constraints>,
    tolerates: Option<Vec<String>>,
    #[serde(default, with = "optional_seconds")]
    duration: Option<Duration>,
    /// In an `amend` line, the fields that are left out go back to their defaults.
    replace: Option<bool>,
}

fn unless_default<T: Default + PartialEq>(value: T) -> Option<T> {
    Some(value).filter(|value| *value != T::default())
}

impl RequestEvent {
    pub fn new(framework: &str, request: Request) -> Self {
        Self {
            framework: framework.into(),
            request: request.name,
            role: request.role,
            resources: Some(request.resources),
            all_of: unless_default(request.all_of),
            count: Some(request.count),
            constraints: unless_default(request.constraints),
            strategy: request.strategy,
            spread_over: unless_default(request.spread_over),
            max_per_agent: request.max_per_agent,
            gang: unless_default(request.gang),
            preemptible: unless_default(request.preemptible),
            priority: unless_default(request.priority),
            parts: unless_default(request.parts),
            min_count: request.min_count,
            topology: unless_default(request.topology),
            prefer: unless_default(request.prefer),
            tolerates: unless_default(request.tolerates),
            duration: request.duration,
            replace: None,
        }
    }

    /// The `amend` line that turns a request into `request`.
    pub fn amendment(framework: &str, request: Request) -> Self {
        Self { count: None, replace: Some(true), ..Self::new(framework, request) }
    }

    /// The request with the line's fields in place of those of `old`.
    fn over(self, old: Request) -> Request {
        let has_level = self.topology.as_ref().is_some_and(|named| *named != Topology::default());
        let implies_gang = has_level || self.min_count.is_some() || self.parts.is_some();
        Request {
            name: self.request,
            role: self.role.or(old.role),
            resources: self.resources.unwrap_or(old.resources),
            all_of: self.all_of.unwrap_or(old.all_of),
            count: self.count.unwrap_or(old.count),
            constraints: self.constraints.unwrap_or(old.constraints),
            strategy: self.strategy.or(old.strategy),
            spread_over: self.spread_over.unwrap_or(old.spread_over),
            max_per_agent: self.max_per_agent.or(old.max_per_agent),
            gang: self.gang.unwrap_or(old.gang || implies_gang),
            preemptible: self.preemptible.unwrap_or(old.preemptible),
            priority: self.priority.unwrap_or(old.priority),
            parts: self.parts.unwrap_or(old.parts),
            min_count: self.min_count.or(old.min_count),
            topology: self.topology.unwrap_or(old.topology),
            prefer: self.prefer.unwrap_or(old.prefer),
            tolerates: self.tolerates.unwrap_or(old.tolerates),
            duration: self.duration.or(old.duration),
        }
    }

    #[cfg(feature = "log")]
    pub fn has_constraints(&self) -> bool {
        self.constraints.is_some() || self.prefer.is_some() || self.parts.is_some()
    }

    /// Reads the line as an `amend` of `old`.
    #[cfg(feature = "log")]
    pub fn amend(self, old: Request) -> Result<Request> {
        if self.count.is_some() {
            return Err(Error::invalid("amend: `count` cannot be amended; send the request again"));
        }
        Ok(match self.replace {
            Some(true) => self.over(Request::new("", Resources::default()).count(old.count)),
            _ => self.over(old),
        })
    }
}

impl TryFrom<RequestEvent> for Request {
    type Error = Error;

    fn try_from(event: RequestEvent) -> Result<Self> {
        if event.replace.is_some() {
            return Err(Error::invalid("request: `replace` is a field of `amend` only"));
        }
        if event.parts.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::invalid("request: `parts` is empty"));
        }
        if event.resources.is_none() && event.parts.is_none() {
            return Err(Error::invalid("request: missing field `resources`"));
        }
        Ok(event.over(Request::new("", Resources::default())))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AdoptEvent {
    pub framework: String,
    pub agent: String,
    role: Option<String>,
    task: String,
    pub resources: Resources,
    gang: Option<bool>,
    preemptible: Option<bool>,
    priority: Option<i32>,
    #[serde(default, with = "optional_seconds")]
    started: Option<Duration>,
    fractions: Option<NamedFractions>,
    part: Option<String>,
    #[serde(default, with = "optional_seconds")]
    duration: Option<Duration>,
}

impl AdoptEvent {
    pub fn new(framework: &str, agent: &str, task: Adoption) -> Self {
        Self {
            framework: framework.into(),
            agent: agent.into(),
            role: task.role,
            task: task.task,
            resources: task.resources,
            gang: unless_default(task.gang),
            preemptible: unless_default(task.preemptible),
            priority: unless_default(task.priority),
            started: task.started,
            fractions: unless_default(task.fractions),
            part: task.part,
            duration: task.duration,
        }
    }

    #[cfg(feature = "log")]
    pub fn into_adoption(self, agent: crate::AgentId) -> Adoption {
        Adoption {
            task: self.task,
            agent,
            resources: self.resources,
            role: self.role,
            gang: self.gang.unwrap_or_default(),
            preemptible: self.preemptible.unwrap_or_default(),
            priority: self.priority.unwrap_or_default(),
            started: self.started,
            fractions: self.fractions.unwrap_or_default(),
            part: self.part,
            duration: self.duration,
        }
    }
}
