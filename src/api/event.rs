//! Calls by name: the lines of an event log. Stored logs must keep opening, so a field is never
//! renamed or removed, and a new one has a default.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{AdoptEvent, ConfigChange, Decision, RequestEvent, TasksEvent};
use crate::time::{optional_seconds, seconds};
use crate::{
    Attributes, DeviceGroups, FrameworkSpec, Operation, Ordering, Quantities, Refuse, Resources,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[rustfmt::skip]
pub(crate) enum Event {
    Configure(ConfigChange),
    AddAgent {
        agent: String,
        resources: Resources,
        attributes: Option<Attributes>,
        hostname: Option<String>,
        region: Option<String>,
        zone: Option<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        used: Vec<Used>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        taints: Vec<String>,
        #[serde(default, skip_serializing_if = "DeviceGroups::is_empty")]
        groups: DeviceGroups,
    },
    UpdateAgent {
        agent: String,
        resources: Option<Resources>,
        attributes: Option<Attributes>,
        taints: Option<Vec<String>>,
        groups: Option<DeviceGroups>,
    },
    RemoveAgent { agent: String, requeue: Option<bool> },
    ActivateAgent { agent: String },
    DeactivateAgent { agent: String },
    AddFramework(FrameworkSpec),
    UpdateFramework(FrameworkSpec),
    RemoveFramework { framework: String },
    ActivateFramework { framework: String },
    DeactivateFramework { framework: String },
    Suppress { framework: String, roles: Option<Vec<String>> },
    Revive { framework: String, roles: Option<Vec<String>> },
    SetWeight { role: String, weight: f64 },
    SetQuota { role: String, guarantees: Option<Quantities>, limits: Option<Quantities> },
    SetOrdering { role: String, ordering: Ordering },
    SetMinRuntime {
        role: String,
        #[serde(default, with = "optional_seconds")]
        seconds: Option<Duration>,
    },
    MoveRole { role: String, to: String },
    SetAllowlist { hostnames: Option<Vec<String>> },
    SetMaintenance {
        agent: String,
        #[serde(default, with = "optional_seconds")]
        start: Option<Duration>,
        #[serde(default, with = "optional_seconds")]
        duration: Option<Duration>,
    },
    Advance {
        #[serde(with = "seconds")]
        seconds: Duration,
    },
    Allocate { decisions: Option<Vec<Decision>> },
    Decline {
        framework: String,
        agent: String,
        role: Option<String>,
        round: Option<u64>,
        refuse_seconds: Refuse,
    },
    Accept {
        framework: String,
        agent: String,
        role: Option<String>,
        round: Option<u64>,
        refuse_seconds: Refuse,
        resources: Option<Resources>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        operations: Vec<Operation>,
    },
    DeclineAll { framework: Option<String>, refuse_seconds: Refuse },
    Release { framework: String, agent: String, role: Option<String>, resources: Resources },
    Apply { agent: String, operations: Vec<Operation> },
    AnswerInverseOffer { framework: String, agent: String, accept: bool, refuse_seconds: Refuse },
    Request(RequestEvent),
    Amend(RequestEvent),
    Adopt(AdoptEvent),
    Withdraw { framework: String, request: String },
    Place { decisions: Option<Vec<Decision>> },
    Finish(TasksEvent),
    Requeue(TasksEvent),
    Stopping { framework: String, task: String },
    Spare {
        framework: String,
        task: String,
        #[serde(with = "seconds")]
        seconds: Duration,
    },
    Explain { framework: String, request: Option<String> },
    Status {},
    Forecast {
        framework: Option<String>,
        request: Option<String>,
        #[serde(default, with = "optional_seconds")]
        until: Option<Duration>,
    },
    Queue { role: Option<String>, limit: Option<usize> },
    Evictions { framework: Option<String> },
    Usage {},
    Tasks { framework: Option<String>, agent: Option<String> },
    Victims {},
    Overdue {},
    Requests { framework: String },
    Offers { framework: String },
    Holdings { framework: String },
    Agents { agent: Option<String> },
    InverseAnswers { agent: String },
    NextDeadline {},
    Save { file: String },
    /// A part of a recorded line that is too long. The `last` piece runs the whole.
    Piece { text: String, #[serde(default)] last: bool },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with framework, role and resources")]
pub(crate) struct Used {
    pub framework: String,
    pub role: Option<String>,
    pub resources: Resources,
}

impl Event {
    /// Its `op`, and its fields that are not absent.
    pub fn to_fields(&self) -> (String, Map<String, Value>) {
        let tagged = serde_json::to_value(self).expect("events have string keys");
        let Value::Object(tagged) = tagged else { unreachable!("a variant with fields is a map") };
        let Some((op, Value::Object(mut fields))) = tagged.into_iter().next() else {
            unreachable!("every variant has fields")
        };
        // In `configure`, a null clears a setting.
        fields.retain(|_, value| !value.is_null() || matches!(self, Self::Configure(_)));
        (op, fields)
    }

    /// The event as a line, with `op` first and without absent fields.
    pub fn to_line(&self) -> String {
        use std::fmt::Write;
        // A round's decisions may be many, so they are written without building a tree of values.
        let round = |op, decisions| {
            let decisions = serde_json::to_string(decisions).expect("decisions have string keys");
            format!("{{\"op\":\"{op}\",\"decisions\":{decisions}}}\n")
        };
        match self {
            Self::Allocate { decisions: Some(decisions) } => round("allocate", decisions),
            Self::Place { decisions: Some(decisions) } => round("place", decisions),
            _ => {
                let (op, fields) = self.to_fields();
                let mut line = format!(r#"{{"op":"{op}""#);
                fields.iter().for_each(|(name, value)| _ = write!(line, r#","{name}":{value}"#));
                line + "}\n"
            }
        }
    }

    #[cfg(feature = "log")]
    pub fn is_query(&self) -> bool {
        matches!(
            self,
            Self::Explain { .. }
                | Self::Status {}
                | Self::Forecast { .. }
                | Self::Queue { .. }
                | Self::Evictions { .. }
                | Self::Usage {}
                | Self::Tasks { .. }
                | Self::Victims {}
                | Self::Overdue {}
                | Self::Requests { .. }
                | Self::Offers { .. }
                | Self::Holdings { .. }
                | Self::Agents { .. }
                | Self::InverseAnswers { .. }
                | Self::NextDeadline {}
                | Self::Save { .. }
        )
    }

    /// Whether its line can be read back. Arithmetic can make resources that are past the limits on
    /// input, and a caller may hand those in.
    pub fn is_readable(&self) -> bool {
        let fits = |resources: &Resources| resources.check().is_ok();
        match self {
            Self::AddAgent { resources, used, .. } => {
                fits(resources) && used.iter().all(|used| fits(&used.resources))
            }
            Self::UpdateAgent { resources, .. } => resources.iter().all(fits),
            Self::Accept { resources, operations, .. } => {
                resources.iter().chain(operations.iter().map(Operation::resources)).all(fits)
            }
            Self::Apply { operations, .. } => operations.iter().map(Operation::resources).all(fits),
            Self::Release { resources, .. } => fits(resources),
            Self::Adopt(task) => fits(&task.resources),
            _ => true,
        }
    }
}
