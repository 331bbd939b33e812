//! The lines of an event log that carry a request or an adopted task. As with all lines, a field is
//! never renamed or removed, and a new one has a default.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::request_fields::{RequestEvent, read, unless_default, write};
use super::{NamedFractions, Topology};
use crate::error::{Error, Result};
use crate::time::optional_seconds;
use crate::{Adoption, Request, Resources};

impl RequestEvent {
    pub fn new(framework: &str, request: Request) -> Self {
        let (resources, count) = (Some(request.resources.clone()), Some(request.count));
        Self { resources, count, ..write(framework.into(), request) }
    }

    /// The `amend` line that turns a request into `request`.
    pub fn amendment(framework: &str, request: Request) -> Self {
        Self { count: None, replace: Some(true), ..Self::new(framework, request) }
    }

    fn over(self, old: Request) -> Request {
        let implies_gang = self.min_count.is_some() || self.parts.is_some();
        let gang = self.gang.unwrap_or(old.gang || implies_gang);
        Request { gang, ..read(self, old) }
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
        let gang = event.topology.as_ref().is_some_and(|named| *named != Topology::default());
        Ok(event.over(Request { gang, ..Request::new("", Resources::default()) }))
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
    stopping: Option<bool>,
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
            stopping: unless_default(task.stopping),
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
            stopping: self.stopping.unwrap_or_default(),
        }
    }
}
