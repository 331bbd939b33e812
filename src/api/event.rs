//! Calls by name: the lines of an event log. Stored logs must keep opening, so a field is never
//! renamed or removed, and a new one has a default.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AdoptEvent, RequestEvent};
use crate::time::{optional_seconds, seconds};
use crate::{
    Attributes, Config, FrameworkSpec, Operation, Ordering, Quantities, Refuse, Resources,
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[rustfmt::skip]
pub(crate) enum Event {
    Configure(Config),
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
    },
    UpdateAgent {
        agent: String,
        resources: Option<Resources>,
        attributes: Option<Attributes>,
        taints: Option<Vec<String>>,
    },
    RemoveAgent { agent: String },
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
    Allocate {},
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
    Place {},
    Finish { framework: String, task: String },
    Explain { framework: String, request: Option<String> },
    Status {},
    Forecast {},
    Tasks { framework: Option<String>, agent: Option<String> },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with framework, role and resources")]
pub(crate) struct Used {
    pub framework: String,
    pub role: Option<String>,
    pub resources: Resources,
}

impl Event {
    /// Appends the event as a line, with `op` first and without absent fields.
    pub fn write_line(&self, log: &mut String) {
        use std::fmt::Write;
        let tagged = serde_json::to_value(self).expect("events have string keys");
        let (op, fields) = tagged.as_object().and_then(|o| o.iter().next()).expect("one variant");
        let _ = write!(log, r#"{{"op":"{op}""#);
        for (name, value) in fields.as_object().into_iter().flatten() {
            if *value != Value::Null {
                let _ = write!(log, r#","{name}":{value}"#);
            }
        }
        log.push_str("}\n");
    }
}
