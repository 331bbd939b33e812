//! The one list of a request's fields. It gives [`Request`], and the line that stands for one in
//! logs, journals and snapshots. A field is never renamed or removed, and a new one has a default.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::Topology;
use crate::time::optional_seconds;
use crate::{Constraints, Part, Resources, Strategy};

/// Each entry is `name: its type => the type that a line gives`. A line leaves out a default.
macro_rules! request_fields {
    ($($(#[$written_as:meta])* $field:ident: $held:ty => $written:ty,)*) => {
        /// A shape of task, and how many are still wanted.
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[must_use]
        pub struct Request {
            pub(crate) name: String,
            $(pub(crate) $field: $held,)*
        }

        /// A `request` line. An `amend` line has the same fields, apart from `count`.
        #[derive(Debug, Clone, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct RequestEvent {
            pub framework: String,
            pub request: String,
            $($(#[$written_as])* pub(super) $field: Option<$written>,)*
            /// In an `amend` line, the fields that are left out go back to their defaults.
            pub(super) replace: Option<bool>,
            /// With `replace`: whether the running tasks get the duration, and `preemptible`.
            pub(super) reaches: Option<Reach>,
            /// `requests` prints these beside the fields. They say nothing new.
            pub(super) wanted: Option<u64>,
            pub(super) running: Option<u64>,
        }

        /// A request with every field at its default.
        pub(super) fn blank(name: String) -> Request {
            Request { name, $($field: Default::default(),)* }
        }

        /// The line that gives the fields of `request` that are not at their defaults.
        pub(super) fn write(framework: String, request: Request) -> RequestEvent {
            RequestEvent {
                framework,
                request: request.name,
                $($field: unless_default(request.$field).and_then(Into::into),)*
                replace: None,
                reaches: None,
                wanted: None,
                running: None,
            }
        }

        /// The request with the line's fields in place of those of `old`.
        pub(super) fn read(line: RequestEvent, old: Request) -> Request {
            Request { name: line.request, $($field: line.$field.map_or(old.$field, Into::into),)* }
        }
    };
}

request_fields! {
    role: Option<String> => String,
    #[serde(default, deserialize_with = "optional_ask")]
    resources: Resources => Resources,
    all_of: Vec<String> => Vec<String>,
    count: u64 => u64,
    constraints: Constraints => Constraints,
    strategy: Option<Strategy> => Strategy,
    spread_over: Vec<String> => Vec<String>,
    max_per_agent: Option<u64> => u64,
    gang: bool => bool,
    preemptible: bool => bool,
    priority: i32 => i32,
    parts: Vec<Part> => Vec<Part>,
    min_count: Option<u64> => u64,
    topology: Topology => Topology,
    prefer: Constraints => Constraints,
    tolerates: Vec<String> => Vec<String>,
    #[serde(default, with = "optional_seconds")]
    duration: Option<Duration> => Duration,
    evicts: OnByDefault => bool,
    #[serde(default, with = "optional_seconds")]
    since: Option<Duration> => Duration,
    repair: bool => bool,
}

/// Which fields of an amendment the running tasks get, besides its priority.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Reach {
    pub duration: bool,
    pub preemptible: bool,
}

/// A switch that is on unless it is turned off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct OnByDefault(pub bool);

impl Default for OnByDefault {
    fn default() -> Self {
        Self(true)
    }
}

impl From<bool> for OnByDefault {
    fn from(is_on: bool) -> Self {
        Self(is_on)
    }
}

impl From<OnByDefault> for Option<bool> {
    fn from(switch: OnByDefault) -> Self {
        Some(switch.0)
    }
}

pub(super) fn unless_default<T: Default + PartialEq>(value: T) -> Option<T> {
    Some(value).filter(|value| *value != T::default())
}

/// Reads what a task asks for, so that a line keeps its parts of devices when it is written again.
pub(super) fn ask<'de, D: Deserializer<'de>>(from: D) -> Result<Resources, D::Error> {
    Ok(Resources::deserialize(from)?.with_exact_parts())
}

fn optional_ask<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Resources>, D::Error> {
    Ok(Option::<Resources>::deserialize(from)?.map(|resources| resources.with_exact_parts()))
}
