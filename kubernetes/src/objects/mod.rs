//! Kubernetes objects, cut down to what a scheduler needs and put in fairshard's terms.

pub mod amount;
mod ask;
mod gang;
mod node;
mod pod;
mod rules;
mod selector;
mod unsupported;
mod volume;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

pub use self::ask::Ask;
pub use self::gang::{Group, GroupKind, Level, Membership, Size, Topology};
pub use self::node::{HOSTNAME_LABEL, Node, Taint};
pub use self::pod::{AntiAffinity, Condition, Owner, Phase, Pod, Workload};
pub use self::rules::{NodeFilter, Requirement, Rules};
pub use self::selector::parse_selector;
pub use self::volume::{bound_volume, volume_filter};

/// An object's labels or annotations.
pub type Labels = BTreeMap<String, String>;

/// A time since the Unix epoch. The allocator's clock reads the same, so times survive a restart.
pub type UnixTime = Duration;

/// What an object has become. `None` means that it is gone, or does not concern the scheduler.
#[derive(Debug, Clone)]
pub enum Change {
    Pod(ObjectName, Option<Box<Pod>>),
    Node(NodeName, Option<Node>),
    /// An object that gives the size of gangs.
    Group(JobName, Option<Group>),
    /// A volume claim, with the volume that it is bound to, or why it cannot be used.
    Claim(ObjectName, Option<Result<VolumeName, &'static str>>),
    /// A persistent volume, with the nodes that can reach it.
    Volume(VolumeName, Option<NodeFilter>),
    /// The text of the policy.
    Policy(Option<String>),
}

/// The name of an object in a namespace.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectName {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectName {
    pub fn of(meta: &ObjectMeta) -> Self {
        let [namespace, name] =
            [&meta.namespace, &meta.name].map(|text| text.as_deref().unwrap_or_default().into());
        Self { namespace, name }
    }

    /// Another object in the same namespace.
    fn sibling(&self, name: &str) -> Self {
        Self { namespace: self.namespace.clone(), name: name.into() }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub Arc<str>);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

names! {
    /// The name of a node, and of its agent.
    NodeName,
    /// The name of a persistent volume.
    VolumeName,
    /// The name of a lone pod or a gang, and of its request, such as `JobSet vision/train`.
    JobName,
    /// The name of a team, and of its framework and its role.
    TeamName,
    /// What tells an object from an earlier one of the same name.
    Uid,
}

fn label<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(key).map(String::as_str)
}

fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

fn unix_time(time: &Time) -> UnixTime {
    time.0.as_duration().try_into().unwrap_or_default()
}
