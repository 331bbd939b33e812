//! What a round has decided, by name. Recordings and journals store this with the round, so that a
//! release whose choices differ still comes to the same state. As with all lines of an event log, a
//! field is never renamed or removed, and a new one has a default.
//!
//! What follows from the clock alone is no decision: overdue tasks, lapsed holds and expired filters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::resources::Pieces;
use crate::time::Time;
use crate::{EvictionCause, Quantity, Resources};

/// One step of a round. Steps are applied in order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Decision {
    /// A request's next batch starts.
    Start { request: RequestName, tasks: Vec<DecidedTask> },
    /// Room is claimed for a request's next batch, and the victims are told to stop.
    Claim { request: RequestName, tasks: Vec<DecidedTask>, victims: Vec<DecidedVictim> },
    /// A claim ends. The index counts the request's claims from the oldest.
    DropClaim { request: RequestName, index: usize },
    /// A request gets a booking, which stands just ahead of another request's, or else last.
    Book { request: RequestName, ahead_of: Option<RequestName> },
    /// A booking is for these tasks, from `start` on.
    BookTime { request: RequestName, start: Time, tasks: Vec<DecidedTask> },
    /// A booking holds these agents. Each has the serial number of the newest task as of its taking.
    Hold { request: RequestName, since: Time, agents: Vec<(Arc<str>, u64)> },
    /// A booking ends.
    Unbook { request: RequestName },
    /// An offer is made. Offers come in the order of their ids.
    Offer {
        framework: Arc<str>,
        role: crate::Role,
        agent: Arc<str>,
        resources: Pieces,
        /// How often the round added to it, which counts in breaking ties.
        #[serde(default, skip_serializing_if = "is_default")]
        additions: u8,
    },
    /// A framework is asked to leave an agent.
    InverseOffer { framework: Arc<str>, agent: Arc<str> },
}

/// For fields that are left out of what is stored.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The name of a framework, and that of one of its requests.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RequestName(pub Arc<str>, pub Arc<str>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DecidedTask {
    pub agent: Arc<str>,
    pub resources: Pieces,
    /// The index of its part in the request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub part: usize,
    /// Each fraction's device and amount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fractions: Vec<(Resources, Quantity)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct DecidedVictim {
    pub request: RequestName,
    pub number: u64,
    pub cause: EvictionCause,
}
