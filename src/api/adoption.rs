//! A task that already runs: its builder, and the line of an event log that stands for one. As with all
//! lines, a field is never renamed or removed, and a new one has a default.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::request_fields::unless_default;
use super::{NamedFractions, Topology};
use crate::time::optional_seconds;
use crate::{AgentId, EvictionCause, Quantity, Resources};

/// Each entry is `name: its type => the type that a line gives`. A line leaves out a default.
macro_rules! adoption_fields {
    ($($(#[$written_as:meta])* $field:ident: $held:ty => $written:ty,)*) => {
        /// A task that already runs, to [adopt](crate::Allocator::adopt).
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[must_use]
        pub struct Adoption {
            pub(crate) task: String,
            pub(crate) agent: AgentId,
            pub(crate) resources: Resources,
            pub(crate) named_for: Option<NamedFor>,
            $(pub(crate) $field: $held,)*
        }

        /// An `adopt` line, which is also how `tasks` prints a task.
        #[derive(Debug, Clone, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct AdoptEvent {
            pub framework: String,
            /// This only repeats the start of the task's name.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub request: Option<String>,
            task: String,
            pub agent: String,
            pub resources: Resources,
            $($(#[$written_as])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$written>,)*
            #[serde(skip_serializing_if = "Option::is_none")]
            cause: Option<EvictionCause>,
            #[serde(skip_serializing_if = "Option::is_none")]
            r#for: Option<Beneficiary>,
        }

        impl Adoption {
            /// A task with the [name](crate::Placement::name) that it was given, such as `web.1`, and
            /// exactly the resources that it runs on.
            pub fn new(task: impl Into<String>, agent: AgentId, resources: Resources) -> Self {
                Self { task: task.into(), agent, resources, named_for: None, $($field: Default::default(),)* }
            }
        }

        impl AdoptEvent {
            pub fn new(framework: &str, agent: &str, task: Adoption) -> Self {
                let (cause, r#for) = task.named_for.map(|to| (to.cause, to.beneficiary)).unzip();
                Self {
                    framework: framework.into(),
                    request: None,
                    task: task.task,
                    agent: agent.into(),
                    resources: task.resources,
                    $($field: unless_default(task.$field).and_then(Into::into),)*
                    cause,
                    r#for,
                }
            }

            #[cfg(feature = "log")]
            pub fn into_adoption(self, agent: AgentId) -> crate::Result<Adoption> {
                let own = self.task.rsplit_once('.').map(|(request, _)| request);
                if self.request.is_some() && self.request.as_deref() != own {
                    return Err(crate::Error::invalid("adopt: `task` is not one of `request`"));
                }
                if self.cause.is_some() != self.r#for.is_some() {
                    return Err(crate::Error::invalid("adopt: a victim has both `cause` and `for`"));
                }
                let named_for = self.cause.zip(self.r#for).map(|(cause, beneficiary)| NamedFor { cause, beneficiary });
                Ok(Adoption {
                    named_for,
                    task: self.task,
                    agent,
                    resources: self.resources,
                    $($field: self.$field.map(Into::into).unwrap_or_default(),)*
                })
            }
        }
    };
}

adoption_fields! {
    role: Option<String> => String,
    fractions: NamedFractions => NamedFractions,
    part: Option<String> => String,
    priority: i32 => i32,
    preemptible: bool => bool,
    #[serde(default, with = "optional_seconds")]
    started: Option<Duration> => Duration,
    #[serde(default, with = "optional_seconds")]
    duration: Option<Duration> => Duration,
    gang: bool => bool,
    min_count: Option<u64> => u64,
    topology: Topology => Topology,
    #[serde(default, with = "optional_seconds")]
    gang_started: Option<Duration> => Duration,
    #[serde(default, with = "optional_seconds")]
    spared_until: Option<Duration> => Duration,
    stopping: bool => bool,
    overcommit: bool => bool,
    permanent: bool => bool,
}

/// Why a round has named a victim, and for whom.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NamedFor {
    pub cause: EvictionCause,
    pub beneficiary: Beneficiary,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Beneficiary {
    pub framework: String,
    pub request: String,
}

impl Adoption {
    /// The role that it runs in, which is needed if the framework has several.
    pub fn role(self, role: impl AsRef<str>) -> Self {
        Self { role: Some(role.as_ref().into()), ..self }
    }

    /// The agent that it runs on, in place of the one that it was made with.
    pub fn agent(self, agent: AgentId) -> Self {
        Self { agent, ..self }
    }

    /// Makes it one gang with the other tasks of its request that are adopted so.
    pub fn gang(self) -> Self {
        Self { gang: true, ..self }
    }

    /// Makes it a task of a gang that needs so many tasks of its [part](Self::part). Otherwise the gang
    /// needs all that are adopted.
    pub fn min_count(self, least: u64) -> Self {
        Self { min_count: Some(least), ..self.gang() }
    }

    /// Makes it a task of a gang that is repaired as [`Request::required_level`](crate::Request::required_level) says.
    pub fn required_level(mut self, level: impl Into<String>) -> Self {
        self.topology.required = Some(level.into());
        self.gang()
    }

    /// The same for [`Request::preferred_level`](crate::Request::preferred_level).
    pub fn preferred_level(mut self, level: impl Into<String>) -> Self {
        self.topology.preferred = Some(level.into());
        self.gang()
    }

    /// As [`Request::preemptible`](crate::Request::preemptible).
    pub fn preemptible(self) -> Self {
        Self { preemptible: true, ..self }
    }

    /// As [`Request::priority`](crate::Request::priority).
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Adds a part of the device `member` in the set `name`.
    pub fn fraction(
        mut self,
        name: impl Into<String>,
        member: impl Into<String>,
        amount: Quantity,
    ) -> Self {
        self.fractions.entry(name.into()).or_default().insert(member.into(), amount);
        self
    }

    /// The [part](crate::Part) of its gang that it belongs to.
    pub fn part(self, part: impl Into<String>) -> Self {
        Self { part: Some(part.into()), ..self }
    }

    /// As [`Request::duration`](crate::Request::duration), counted from when it started.
    pub fn duration(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }

    /// When it started, on the allocator's clock. The default is now.
    pub fn started(self, time: Duration) -> Self {
        Self { started: Some(time), ..self }
    }

    /// It is [on its way out](crate::Allocator::stopping).
    pub fn stopping(self) -> Self {
        Self { stopping: true, ..self }
    }

    /// Charges it even if there is no free room for it, since it runs all the same. Nothing more of what
    /// is overdrawn is given out until that is back. A device or a port cannot be held twice.
    pub fn overcommit(self) -> Self {
        Self { overcommit: true, ..self }
    }

    /// It never ends, like a node's daemon. No booking waits for it, and a request that cannot fit
    /// beside it never fits.
    pub fn permanent(self) -> Self {
        Self { permanent: true, ..self }
    }
}
