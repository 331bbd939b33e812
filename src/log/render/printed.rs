//! The shapes of what is printed. Programs read these, so a field is never renamed or removed.

use std::time::Duration;

use serde::Serialize;

use crate::api::{AdoptEvent, Event, NamedFractions, RequestEvent};
use crate::time::{optional_seconds, seconds};
use crate::{
    AgentStatus, Attributes, DeviceGroups, EvictionCause, Explanation, PastEviction, RequestStatus,
    Resources, Role, RoleUsage, Status, WaitCause,
};

/// An entry of any list of a round. Each list has some of the fields.
#[derive(Default, Serialize)]
pub(super) struct Entry<'a> {
    pub framework: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<&'a Role>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<&'a Resources>,
    #[serde(skip_serializing_if = "NamedFractions::is_empty")]
    pub fractions: NamedFractions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<&'a str>,
}

#[derive(Serialize)]
pub(super) struct Victim<'a> {
    #[serde(flatten)]
    pub task: Entry<'a>,
    pub cause: EvictionCause,
    pub r#for: Entry<'a>,
}

#[derive(Serialize)]
pub(super) struct Start<'a> {
    #[serde(flatten)]
    pub request: Entry<'a>,
    #[serde(with = "optional_seconds")]
    pub starts_at: Option<Duration>,
}

#[derive(Serialize)]
pub(super) struct Place<'a> {
    #[serde(flatten)]
    pub request: Entry<'a>,
    pub wanted: u64,
    #[serde(with = "seconds")]
    pub since: Duration,
    #[serde(with = "optional_seconds", skip_serializing_if = "Option::is_none")]
    pub starts_at: Option<Duration>,
    pub cause: WaitCause,
}

#[derive(Serialize)]
pub(super) struct Gang<'a> {
    #[serde(flatten)]
    pub request: Entry<'a>,
    pub minimum: u64,
    pub tasks: Vec<Entry<'a>>,
}

/// What went with a removal, or was hit by an agent's new total.
#[derive(Default, Serialize)]
pub(super) struct Loss<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub broken_gangs: Vec<Gang<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub offers: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rescinded: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holdings: Vec<Entry<'a>>,
}

impl Loss<'_> {
    fn is_empty(&self) -> bool {
        [&self.tasks, &self.offers, &self.rescinded, &self.holdings]
            .iter()
            .all(|list| list.is_empty())
    }
}

/// Each request with the fields of its `request` line, apart from its framework.
pub(super) fn waiting(requests: &[RequestStatus]) -> Vec<Waiting> {
    let fields = |status| {
        let (_, mut fields) = Event::Request(RequestEvent::of_status("", status)).to_fields();
        fields.remove("framework");
        fields
    };
    requests.iter().map(fields).collect()
}

type Waiting = serde_json::Map<String, serde_json::Value>;

#[derive(Serialize)]
pub(super) struct Answered<'a> {
    #[serde(flatten)]
    pub framework: Entry<'a>,
    pub accepted: bool,
    #[serde(with = "seconds")]
    pub at: Duration,
}

#[derive(Serialize)]
pub(super) struct Agent<'a> {
    agent: &'a str,
    hostname: &'a str,
    region: Option<&'a str>,
    zone: Option<&'a str>,
    attributes: &'a Attributes,
    taints: &'a [String],
    #[serde(skip_serializing_if = "DeviceGroups::is_empty")]
    groups: &'a DeviceGroups,
    active: bool,
    total: &'a Resources,
    free: Resources,
    booked: bool,
    #[serde(with = "optional_seconds")]
    maintenance_start: Option<Duration>,
    #[serde(with = "optional_seconds")]
    maintenance_duration: Option<Duration>,
}

impl<'a> Agent<'a> {
    pub fn new(booked: bool, status: AgentStatus<'a>) -> Self {
        let AgentStatus {
            name,
            hostname,
            region,
            zone,
            attributes,
            taints,
            groups,
            active,
            total,
            free,
            maintenance,
            ..
        } = status;
        let maintenance_start = maintenance.map(|window| window.start);
        let maintenance_duration = maintenance.and_then(|window| window.duration);
        Self {
            agent: name,
            hostname,
            region,
            zone,
            attributes,
            taints,
            groups,
            active,
            total,
            free,
            booked,
            maintenance_start,
            maintenance_duration,
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Printed<'a> {
    OfferRound {
        round: u64,
        offers: Vec<Entry<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        inverse_offers: Vec<Entry<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        rescinded: Vec<Entry<'a>>,
    },
    Placements {
        round: u64,
        placements: Vec<Entry<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        preemptions: Vec<Victim<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        overdue: Vec<Entry<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        broken_gangs: Vec<Gang<'a>>,
    },
    Tasks {
        tasks: Vec<AdoptEvent>,
    },
    Forecast {
        forecast: Vec<Start<'a>>,
    },
    Explanation {
        #[serde(flatten)]
        subject: Entry<'a>,
        #[serde(flatten)]
        data: &'a Explanation,
        explanation: String,
    },
    Status {
        status: &'a Status,
    },
    Done {
        ok: bool,
        #[serde(skip_serializing_if = "Loss::is_empty")]
        lost: Loss<'a>,
        #[serde(skip_serializing_if = "Loss::is_empty")]
        disrupted: Loss<'a>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        withdrawn: Vec<Waiting>,
    },
    Requests {
        requests: Vec<Waiting>,
    },
    Offers {
        offers: Vec<Entry<'a>>,
    },
    Holdings {
        holdings: Vec<Entry<'a>>,
    },
    Agents {
        agents: Vec<Agent<'a>>,
    },
    InverseAnswers {
        inverse_answers: Vec<Answered<'a>>,
    },
    Queue {
        queue: Vec<Place<'a>>,
    },
    Evictions {
        evictions: Vec<&'a PastEviction>,
    },
    Usage {
        usage: Vec<RoleUsage>,
    },
    NextDeadline {
        #[serde(with = "optional_seconds")]
        next_deadline: Option<Duration>,
    },
    Warning {
        warning: &'a str,
    },
}

impl Printed<'_> {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("outputs have string keys")
    }
}
