//! Answers for an operator: what waits, what was evicted, and what to bill.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::Beneficiary;
use crate::time::seconds;
use crate::{EvictionCause, FrameworkId, Role};

/// One waiting request, from [`Allocator::queue`](crate::Allocator::queue).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queued {
    /// Whose it is.
    pub framework: FrameworkId,
    /// Its name.
    pub request: Arc<str>,
    /// The role that it waits in.
    pub role: Role,
    /// How many tasks it still wants.
    pub wanted: u64,
    /// When it began to wait, on the allocator's clock.
    pub since: Duration,
    /// When its booking expects it to start, if it has one with a time.
    pub starts_at: Option<Duration>,
    /// What keeps it waiting.
    pub cause: WaitCause,
}

/// What binds a waiting request, in a word. Each but `Turn` is spelled as the
/// [`Reason`](crate::Reason) with the details is. The nearest to a start is the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WaitCause {
    /// It fits, and waits only for its turn in a round.
    Turn,
    /// Its victims have yet to stop.
    Victims,
    /// It would fit but for the bookings ahead of it.
    Held,
    /// It would fit but for maintenance.
    Maintenance,
    /// No one domain has room for the whole gang.
    Domain,
    /// There is room for only some of the gang.
    Gang,
    /// No agent that it may use has room for a task.
    TooLittle,
    /// The guarantees of other roles hold back what it needs.
    Guarantees,
    /// A limit stops it.
    Limit,
    /// The rest of its gang has yet to stop.
    GangIsStopping,
    /// Its framework is deactivated.
    Inactive,
}

impl fmt::Display for WaitCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One task that a round has told to stop, from [`Allocator::evictions`](crate::Allocator::evictions).
/// It has names and no ids, since all that it names may be gone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastEviction {
    /// When it was named, on the allocator's clock.
    #[serde(with = "seconds")]
    pub at: Duration,
    /// Whose it was.
    pub framework: Arc<str>,
    /// The role that it ran in.
    pub role: Role,
    /// Its name, such as `train.1`.
    pub task: Arc<str>,
    /// Where it ran.
    pub agent: Arc<str>,
    /// The rule that let it be evicted.
    pub cause: EvictionCause,
    #[serde(rename = "for")]
    pub(crate) beneficiary: Arc<Beneficiary>,
}

impl PastEviction {
    /// The names of the framework and the request that it was evicted for.
    pub fn victim_for(&self) -> (&str, &str) {
        (&self.beneficiary.framework, &self.beneficiary.request)
    }
}

/// What one role has used since the start, from [`Allocator::usage`](crate::Allocator::usage).
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RoleUsage {
    /// The role. Its figures include those of the roles beneath it.
    pub role: Role,
    /// By the name of the resource.
    pub seconds: BTreeMap<String, ResourceSeconds>,
}

/// An amount of a resource times the seconds that it was held. It is exact, and prints in full.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ResourceSeconds(pub(crate) u128);

impl ResourceSeconds {
    /// Millionths of the resource times microseconds, in one resource-second.
    const ONE: u128 = 1_000_000_000_000;

    /// The whole resource-seconds.
    pub fn whole(self) -> u128 {
        self.0 / Self::ONE
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        self.whole() as f64 + (self.0 % Self::ONE) as f64 / Self::ONE as f64
    }
}

impl fmt::Display for ResourceSeconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:012}", self.whole(), self.0 % Self::ONE);
        f.pad_integral(true, "", text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Serialize for ResourceSeconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match u64::try_from(self.whole()) {
            Ok(whole) if self.0.is_multiple_of(Self::ONE) => serializer.serialize_u64(whole),
            _ => serializer.serialize_f64(self.to_f64()),
        }
    }
}
