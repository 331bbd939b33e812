//! The lines of an event log that are about a request. As with all lines, a field is never renamed or
//! removed, and a new one has a default.

use serde::{Deserialize, Serialize};

use super::Topology;
use super::request_fields::{Reach, RequestEvent, read, unless_default, write};
use crate::error::{Error, Result};
use crate::{Request, Resources};

impl RequestEvent {
    pub fn new(framework: &str, request: Request) -> Self {
        let (resources, count) = (Some(request.resources.clone()), Some(request.count));
        Self { resources, count, ..write(framework.into(), request) }
    }

    /// The `amend` line that turns a request into `request`.
    pub fn amendment(framework: &str, request: Request, reach: Reach) -> Self {
        let reaches = unless_default(reach);
        Self { count: None, replace: Some(true), reaches, ..Self::new(framework, request) }
    }

    /// The entry that `requests` prints, which can be sent as a `request` line.
    #[cfg(feature = "log")]
    pub fn of_status(framework: &str, status: &crate::RequestStatus) -> Self {
        let request = status.request.clone().role(&status.role).since(status.since);
        let (wanted, running) = (Some(status.wanted), Some(status.running));
        Self { priority: Some(status.priority), wanted, running, ..Self::new(framework, request) }
    }

    /// Which of its fields an `amend` line gives to the running tasks too.
    #[cfg(feature = "log")]
    pub fn reach(&self) -> Reach {
        match self.is_whole() {
            true => self.reaches.unwrap_or_default(),
            false => {
                Reach { duration: self.duration.is_some(), preemptible: self.preemptible.is_some() }
            }
        }
    }

    /// Whether an `amend` line replaces all fields, as a recorded one does.
    #[cfg(feature = "log")]
    pub fn is_whole(&self) -> bool {
        self.replace == Some(true)
    }

    fn over(self, old: Request) -> Request {
        let implies_gang =
            self.min_count.is_some() || self.parts.is_some() || self.repair == Some(true);
        let gang = self.gang.unwrap_or(old.gang || implies_gang);
        Request { gang, ..read(self, old) }
    }

    #[cfg(feature = "log")]
    pub fn has_constraints(&self) -> bool {
        self.constraints.is_some() || self.prefer.is_some() || self.parts.is_some()
    }

    /// Reads the line as an `amend` of `old`.
    #[cfg(feature = "log")]
    pub fn amend(mut self, old: Request) -> Result<Request> {
        if self.count.or(self.wanted).or(self.running).is_some() {
            return Err(Error::invalid("amend: `count` cannot be amended; send the request again"));
        }
        Ok(match self.replace {
            Some(true) => self.over(Request::new("", Resources::default()).count(old.count)),
            _ => {
                if let Some(named) = &mut self.topology
                    && *named != Topology::default()
                {
                    named.required = named.required.take().or(old.topology.required.clone());
                    named.preferred = named.preferred.take().or(old.topology.preferred.clone());
                }
                self.over(old)
            }
        })
    }
}

impl TryFrom<RequestEvent> for Request {
    type Error = Error;

    fn try_from(event: RequestEvent) -> Result<Self> {
        if event.replace.is_some() || event.reaches.is_some() {
            return Err(Error::invalid("request: `replace` is a field of `amend` only"));
        }
        if event.parts.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::invalid("request: `parts` is empty"));
        }
        if event.resources.is_none() && event.parts.is_none() {
            return Err(Error::invalid("request: missing field `resources`"));
        }
        let of_parts = event
            .parts
            .as_ref()
            .map(|parts| parts.iter().fold(0, |n, p| p.count.saturating_add(n)));
        if event.wanted.is_some_and(|wanted| wanted != of_parts.or(event.count).unwrap_or(1)) {
            return Err(Error::invalid("request: `wanted` only repeats the count; set `count`"));
        }
        let gang = event.topology.as_ref().is_some_and(|named| *named != Topology::default());
        Ok(event.over(Request { gang, ..Request::new("", Resources::default()) }))
    }
}

/// A line about one `task` of a framework, or about all tasks of a `request`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TasksEvent {
    pub framework: String,
    pub task: Option<String>,
    pub request: Option<String>,
}

impl TasksEvent {
    pub fn task(framework: String, task: String) -> Self {
        Self { framework, task: Some(task), request: None }
    }

    pub fn request(framework: String, request: &str) -> Self {
        Self { framework, task: None, request: Some(request.into()) }
    }
}
