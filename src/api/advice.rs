//! Changes to a waiting request that would let it start now.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::time::seconds;

/// One change that the planner has tried. It holds as of the last round, if the request is then first
/// to ask for that room.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// What to change.
    #[serde(flatten)]
    pub change: Amendment,
    /// Whether the request would then name victims and wait for those, instead of starting at once.
    pub evicts: bool,
}

/// A change to one field of a request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Amendment {
    /// Make it [preemptible](crate::Request::preemptible).
    Preemptible,
    /// Lower the gang's count `to` this, which is the largest that will do.
    #[non_exhaustive]
    Count { to: u64 },
    /// Lower its duration `to` this, which is the longest that will do.
    #[non_exhaustive]
    Duration {
        #[serde(with = "seconds")]
        to: Duration,
    },
    /// Drop the `constraint` that prints like this. If there is none, drop all of its several groups.
    #[non_exhaustive]
    Constraint {
        #[serde(skip_serializing_if = "Option::is_none")]
        constraint: Option<String>,
    },
    /// Do without one domain of this `level`.
    #[non_exhaustive]
    Required { level: String },
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.evicts { "it would evict now " } else { "it would start now " })?;
        match &self.change {
            Amendment::Preemptible => write!(f, "if it were preemptible"),
            Amendment::Count { to } => write!(f, "with a count of {to}"),
            Amendment::Duration { to } => write!(f, "with a duration of {} s", to.as_secs_f64()),
            Amendment::Constraint { constraint: Some(text) } => write!(f, "without `{text}`"),
            Amendment::Constraint { constraint: None } => write!(f, "without its constraints"),
            Amendment::Required { level } => write!(f, "if it need not lie in one {level}"),
        }
    }
}
