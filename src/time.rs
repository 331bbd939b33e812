//! The allocator's clock, which only its caller moves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Microseconds since the allocator was made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Time(pub u64);

impl Time {
    /// The clock stops here, after 285 years, while microseconds are still exact in a double.
    pub const END: Self = Self(1 << 53);
    pub const NEVER: Self = Self(u64::MAX);

    /// `wait` is rounded to a microsecond, and counts as no longer than the clock's whole range.
    pub fn after(self, wait: Duration) -> Self {
        let micros = wait.as_secs().saturating_mul(1_000_000);
        let micros = micros.saturating_add(u64::from(wait.subsec_nanos() + 500) / 1000);
        Self(self.0 + micros.min(Self::END.0 + 1))
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_micros(self.0)
    }
}

/// For how many microseconds a task runs at most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct RunTime(u64);

impl RunTime {
    /// It counts as running for ever.
    pub const UNKNOWN: Self = Self(u64::MAX);

    pub fn of(duration: Option<Duration>) -> Self {
        duration.map_or(Self::UNKNOWN, |duration| Self(Time::default().after(duration).0))
    }

    /// Whether a task that runs so long could start wherever one of the `other` could. One with no duration pays
    /// no heed to maintenance, so it is not simply the longest.
    pub fn fits_wherever(self, other: Self) -> bool {
        self == other || (self..Self::UNKNOWN).contains(&other)
    }

    /// A number that goes up by one for each factor of four.
    pub fn scale(self) -> u32 {
        self.0.max(1).ilog(4)
    }

    /// The latest start from which it ends by `end`, or zero if even that is too late.
    pub fn latest_start_for(self, end: Time) -> Option<Time> {
        (self != Self::UNKNOWN).then(|| Time(end.0.saturating_sub(self.0)))
    }
}

impl std::ops::Add<RunTime> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: RunTime) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

/// A duration as a number of seconds, for `#[serde(with)]`.
pub(crate) mod seconds {
    use serde::{Deserializer, Serializer, de};

    use super::*;

    pub fn serialize<S: Serializer>(wait: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        match Time(0).after(*wait).0 {
            micros if micros % 1_000_000 == 0 => serializer.serialize_u64(micros / 1_000_000),
            micros => serializer.serialize_f64(micros as f64 / 1e6),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        match f64::deserialize(deserializer)? {
            seconds if seconds >= 0.0 => Ok(Duration::from_micros((seconds * 1e6).round() as u64)),
            seconds => Err(de::Error::custom(format_args!("{seconds} seconds is negative"))),
        }
    }
}

/// [`seconds`], where the duration may be absent.
pub(crate) mod optional_seconds {
    use serde::{Deserializer, Serializer};

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Seconds(#[serde(with = "seconds")] Duration);

    pub fn serialize<S: Serializer>(wait: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
        wait.map(Seconds).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<Seconds>::deserialize(from)?.map(|seconds| seconds.0))
    }
}
