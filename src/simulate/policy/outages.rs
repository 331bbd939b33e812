//! What a policy says of failures and maintenance.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::simulate::read::time::duration;

/// A day lets most jobs end first, and keeps a node from few of them.
const NOTICE: Duration = Duration::from_secs(86_400);

/// Each node fails at random, whatever runs on it.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = r#"failures such as {"every_seconds":2592000,"repair_seconds":14400}"#)]
pub struct Failures {
    /// The mean time for which one node works.
    #[serde(rename = "every_seconds")]
    pub every: Period,
    #[serde(rename = "repair_seconds")]
    pub repair: Seconds,
    #[serde(default)]
    pub seed: u64,
}

/// A window of maintenance, which may come again and again.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = r#"a window such as {"start_seconds":86400,"duration_seconds":7200}"#)]
pub struct Windows {
    #[serde(rename = "start_seconds")]
    pub start: Seconds,
    #[serde(rename = "duration_seconds")]
    pub duration: Period,
    #[serde(rename = "every_seconds")]
    pub every: Option<Period>,
    /// How long before a window the allocator is told of it.
    #[serde(rename = "notice_seconds", default = "usual_notice")]
    pub notice: Seconds,
    /// Each window takes the next domain of this level. Without one it takes all nodes.
    pub level: Option<String>,
}

fn usual_notice() -> Seconds {
    Seconds(NOTICE)
}

/// A time that the allocator's clock can hold.
#[derive(Debug, Clone, Copy)]
pub struct Seconds(pub Duration);

/// The same, and above zero.
#[derive(Debug, Clone, Copy)]
pub struct Period(pub Duration);

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        duration(f64::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Seconds::deserialize(deserializer)?.0 {
            Duration::ZERO => Err(de::Error::custom("it must be more than 0 seconds")),
            time => Ok(Self(time)),
        }
    }
}
