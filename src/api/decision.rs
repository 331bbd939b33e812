//! What a round has decided, by name. Recordings and journals store this with the round, so that a
//! release whose choices differ still comes to the same state. As with all lines of an event log, a
//! field is never renamed or removed, and a new one has a default.
//!
//! What follows from the clock alone is no decision: overdue tasks, lapsed bookings and expired filters.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::resources::Pieces;
use crate::time::Time;
use crate::{EvictionCause, Quantity, Resources};

/// One step of a round. Steps are applied in order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Decision {
    /// A request's next batch starts, perhaps as a `guest` of the bookings on its agents.
    Start {
        request: RequestName,
        tasks: Vec<DecidedTask>,
        /// If this is left out, a preemptible batch is one.
        #[serde(default, skip_serializing_if = "is_default")]
        guest: Option<bool>,
    },
    /// Tasks are told to stop for a request.
    Evict {
        request: RequestName,
        victims: Vec<DecidedVictim>,
    },
    /// A booking is made, or keeps something else from now on.
    Keep {
        booking: u64,
        request: RequestName,
        rank: Rank,
        ground: Ground,
        start: Start,
        tasks: Vec<DecidedTask>,
        /// Each is a request's name and a task's number.
        victims: Vec<(RequestName, u64)>,
        /// The models that it is for, if quota counts by model.
        #[serde(default, skip_serializing_if = "is_default")]
        models: Option<Arc<str>>,
    },
    /// A booking takes another place in the line.
    Reorder {
        booking: u64,
        rank: Rank,
    },
    /// A booking ends.
    Release {
        booking: u64,
    },
    /// A repair cannot be made, and its gang is listed as broken.
    ListBroken {
        request: RequestName,
    },
    /// The round may have left work to the next, as when it has reached a limit.
    CutShort,

    // Releases up to commit f1cb401 wrote these. `placement/saved/upgrade.rs` says what they mean.
    Claim {
        request: RequestName,
        tasks: Vec<DecidedTask>,
        victims: Vec<DecidedVictim>,
    },
    DropClaim {
        request: RequestName,
        index: usize,
    },
    Book {
        request: RequestName,
        ahead_of: Option<RequestName>,
    },
    BookTime {
        request: RequestName,
        start: Time,
        tasks: Vec<DecidedTask>,
    },
    Hold {
        request: RequestName,
        since: Time,
        agents: Vec<(Arc<str>, u64)>,
    },
    Unbook {
        request: RequestName,
    },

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
    InverseOffer {
        framework: Arc<str>,
        agent: Arc<str>,
    },
}

/// A booking's position in the line. The least is the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub tier: Tier,
    /// No two bookings have the same. A new booking gets the highest, unless it swaps with another.
    pub place: u64,
}

/// The sections of the line, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tier {
    Repair,
    Owed,
    Other,
}

/// Why a request has a booking.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ground {
    /// It may evict, now or once its victims' protection ends.
    Eviction,
    /// It has waited `hold_after` for room. Only these count toward the setting `bookings`.
    Room,
    /// It has waited `hold_after` for a limit. It keeps its amounts under the limits, on no agent.
    Limit,
    /// The same, where the guarantees of others stop it. It keeps its amounts beside those too.
    Guarantees,
    /// It has kept quota alone, and has come to lack room too. It keeps both, in its role's one place.
    QuotaAndRoom,
    /// It repairs a gang.
    Repair,
}

/// When a booked batch is expected to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Start {
    /// As soon as the tasks that have been told to stop are gone.
    AfterVictims,
    /// At this time or, once that has passed, at any moment.
    At(Time),
    /// Nothing has promised a time `since` then.
    Unknown { since: Time },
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
