//! Builders for what the allocator is told. Each is checked by the call that takes it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::resources::Facts;
use crate::time::{Time, optional_seconds, seconds};
use crate::{
    Attributes, Constraints, DeviceGroups, FrameworkId, OfferId, Quantities, Resources, Shapes,
};

/// An agent to add.
#[derive(Debug, Clone)]
#[must_use]
pub struct AgentSpec {
    pub(crate) name: String,
    pub(crate) resources: Resources,
    pub(crate) attributes: Attributes,
    pub(crate) hostname: Option<String>,
    pub(crate) region: Option<String>,
    pub(crate) zone: Option<String>,
    pub(crate) used: Vec<(FrameworkId, String, Resources)>,
    pub(crate) taints: Vec<String>,
    pub(crate) groups: DeviceGroups,
}

impl AgentSpec {
    /// An agent with a name that no other has, and all its resources, used or not.
    pub fn new(name: impl Into<String>, resources: Resources) -> Self {
        let (attributes, hostname, region, zone, used, taints, groups) = Default::default();
        Self {
            name: name.into(),
            resources,
            attributes,
            hostname,
            region,
            zone,
            used,
            taints,
            groups,
        }
    }

    /// What constraints can read.
    pub fn attributes(self, attributes: Attributes) -> Self {
        Self { attributes, ..self }
    }

    /// The hostname, for constraints and the allow list. It defaults to the name.
    pub fn hostname(self, hostname: impl Into<String>) -> Self {
        Self { hostname: Some(hostname.into()), ..self }
    }

    /// The region. Unless it is the [home region](crate::Config::region), even if none is set, the
    /// agent is offered only to frameworks with [`Capability::RegionAware`].
    pub fn region(self, region: impl Into<String>) -> Self {
        Self { region: Some(region.into()), ..self }
    }

    /// The zone.
    pub fn zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// Adds a taint. The agent is only for the requests and frameworks that tolerate all of its taints.
    pub fn taint(mut self, taint: impl Into<String>) -> Self {
        self.taints.push(taint.into());
        self
    }

    /// Which of its devices are linked.
    pub fn groups(self, groups: DeviceGroups) -> Self {
        Self { groups, ..self }
    }

    pub(crate) fn facts(&self) -> Facts {
        Facts {
            hostname: self.hostname.as_deref().unwrap_or(&self.name).into(),
            region: self.region.as_deref().map(Into::into),
            zone: self.zone.as_deref().map(Into::into),
            attributes: self.attributes.clone(),
        }
    }

    /// Adds resources that a framework already runs on, as if it had accepted them.
    pub fn used(mut self, framework: FrameworkId, role: impl AsRef<str>, used: Resources) -> Self {
        self.used.push((framework, role.as_ref().into(), used));
        self
    }
}

/// A framework to add, or all that is to be true of one from now on.
///
/// Its serde form is the event log's `add_framework`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct FrameworkSpec {
    #[serde(rename = "framework")]
    pub(crate) name: String,
    pub(crate) roles: Option<BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) suppressed_roles: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) capabilities: BTreeSet<Capability>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) min_allocatable: BTreeMap<String, Shapes>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) constraints: BTreeMap<String, Constraints>,
    #[serde(default)]
    pub(crate) priority: i32,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) tolerates: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) requests_only: bool,
}

impl FrameworkSpec {
    /// A framework with a name that no other has. Until it is given a role, it is in `*`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The framework's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Subscribes to one more role.
    pub fn role(mut self, role: impl AsRef<str>) -> Self {
        self.roles.get_or_insert_default().insert(role.as_ref().into());
        self
    }

    /// Replaces the roles. With none, the framework gets nothing new.
    pub fn roles(self, roles: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { roles: Some(roles.into_iter().map(|role| role.as_ref().into()).collect()), ..self }
    }

    /// Says that it only makes [requests](crate::Allocator::request), so that it is never offered
    /// anything, whatever its roles and even if it revives. The service finds that out by itself
    /// within a second. Say it if you call [`allocate`](crate::Allocator::allocate) for others, since
    /// an offer counts as used until it is answered.
    pub fn requests_only(self) -> Self {
        Self { requests_only: true, ..self }
    }

    /// Starts with offers suppressed in one of its roles.
    pub fn suppressed(mut self, role: impl AsRef<str>) -> Self {
        self.suppressed_roles.insert(role.as_ref().into());
        self
    }

    /// Adds a capability.
    pub fn capability(mut self, capability: Capability) -> Self {
        self.capabilities.insert(capability);
        self
    }

    /// The least that is worth offering it in one of its roles, instead of the global minimum.
    pub fn min_allocatable(mut self, role: impl AsRef<str>, shapes: Shapes) -> Self {
        self.min_allocatable.insert(role.as_ref().into(), shapes);
        self
    }

    /// Which agents it is offered in one of its roles.
    pub fn constraints(mut self, role: impl AsRef<str>, constraints: Constraints) -> Self {
        self.constraints.insert(role.as_ref().into(), constraints);
        self
    }

    /// Lets it be offered agents with this [taint](AgentSpec::taint). Its requests
    /// [say so for themselves](crate::Request::tolerates).
    pub fn tolerates(mut self, taint: impl Into<String>) -> Self {
        self.tolerates.insert(taint.into());
        self
    }

    /// Higher goes first under [`Ordering::Fifo`](crate::Ordering::Fifo). The default is 0. Under
    /// other orderings it does nothing: see [`Request::priority`](crate::Request::priority).
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }
}

/// What a framework must ask for to be offered it. Requests need none of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Capability {
    /// Agents that have a scalar `gpus`.
    Gpu,
    /// Revocable resources.
    Revocable,
    /// Shared volumes.
    Shared,
    /// Agents outside the home region.
    RegionAware,
}

/// How long a framework does not want to see again what it gives back. The default is five seconds.
///
/// It is capped at 365 days. An offer's filter lasts at least one allocation interval.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Refuse(pub(crate) Duration);

impl Refuse {
    /// No filter.
    pub const NONE: Self = Self(Duration::ZERO);
    /// The longest filter, for a framework that will [revive](crate::Allocator::revive).
    pub const MAX: Self = Self(Duration::from_secs(365 * 24 * 60 * 60));

    /// A filter for so many seconds.
    pub fn seconds(seconds: u64) -> Self {
        Duration::from_secs(seconds).into()
    }
}

impl Default for Refuse {
    fn default() -> Self {
        Self::seconds(5)
    }
}

impl From<Duration> for Refuse {
    fn from(duration: Duration) -> Self {
        Self(duration.min(Self::MAX.0))
    }
}

/// A number of seconds.
impl Serialize for Refuse {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_secs_f64())
    }
}

/// A number of seconds, where null or a negative number means the default, as in Mesos.
impl<'de> Deserialize<'de> for Refuse {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Option::<f64>::deserialize(deserializer)?.filter(|&seconds| seconds >= 0.0) {
            Some(seconds) => Duration::try_from_secs_f64(seconds).map_or(Self::MAX, Self::from),
            None => Self::default(),
        })
    }
}

/// One of many answers for [`Allocator::answer_all`](crate::Allocator::answer_all).
#[derive(Debug, Clone)]
#[must_use]
pub struct Answer {
    pub(crate) offer: OfferId,
    pub(crate) keep: Resources,
    pub(crate) refuse: Refuse,
}

impl Answer {
    /// Gives the whole offer back.
    pub fn decline(offer: OfferId, refuse: Refuse) -> Self {
        Self::accept(offer, Resources::default(), refuse)
    }

    /// Runs on `resources`, and gives the rest back.
    pub fn accept(offer: OfferId, resources: Resources, refuse: Refuse) -> Self {
        Self { offer, keep: resources, refuse }
    }
}

/// What a role and its descendants are sure to get, and may not pass. The default is no quota.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[must_use]
pub struct Quota {
    /// What is held back for the role until it uses it.
    pub guarantees: Quantities,
    /// The most that it may consume. A limit of 0 is a limit.
    pub limits: Quantities,
}

impl Quota {
    /// Replaces the guarantees.
    pub fn guarantees(self, guarantees: Quantities) -> Self {
        Self { guarantees, ..self }
    }

    /// Replaces the limits.
    pub fn limits(self, limits: Quantities) -> Self {
        Self { limits, ..self }
    }
}

/// When an agent will be unavailable, on the allocator's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Maintenance {
    /// When it starts.
    #[serde(with = "seconds")]
    pub start: Duration,
    /// How long it lasts, if it ends.
    #[serde(with = "optional_seconds")]
    pub duration: Option<Duration>,
}

impl Maintenance {
    /// A window that opens at `start`.
    pub fn new(start: Duration, duration: Option<Duration>) -> Self {
        Self { start, duration }
    }

    pub(crate) fn span(self) -> Range<Time> {
        let start = Time::default().after(self.start);
        start..self.duration.map_or(Time::NEVER, |duration| start.after(duration))
    }
}
