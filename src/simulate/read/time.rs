//! Lengths of time, as cells hold them.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use regex::Regex;

use crate::simulate::wording::quoted;

/// The allocator's clock stops after 285 years.
pub const MOST_SECONDS: f64 = 9e9;

/// What a bare number in a column counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeUnit {
    Milliseconds,
    Seconds,
    Minutes,
    Hours,
    Days,
}

impl TimeUnit {
    /// The unit that the end of a heading names.
    pub fn named(suffix: &str) -> Option<Self> {
        Some(match suffix {
            "ms" | "millis" | "milliseconds" => Self::Milliseconds,
            "s" | "sec" | "secs" | "seconds" => Self::Seconds,
            "min" | "mins" | "minutes" => Self::Minutes,
            "h" | "hrs" | "hours" => Self::Hours,
            "days" => Self::Days,
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Milliseconds => "milliseconds",
            Self::Seconds => "seconds",
            Self::Minutes => "minutes",
            Self::Hours => "hours",
            Self::Days => "days",
        }
    }

    pub fn times(self, count: f64) -> Result<Duration, String> {
        duration(match self {
            Self::Milliseconds => count / 1000.0,
            Self::Seconds => count,
            Self::Minutes => count * 60.0,
            Self::Hours => count * 3600.0,
            Self::Days => count * 86_400.0,
        })
    }
}

/// Rounds to a microsecond, as the allocator's clock does.
pub fn duration(seconds: f64) -> Result<Duration, String> {
    match seconds {
        0.0..=MOST_SECONDS => Ok(Duration::from_micros((seconds * 1e6).round() as u64)),
        ..0.0 => Err(format!("{seconds:?} seconds is negative")),
        _ if !seconds.is_finite() => Err(format!("{seconds} is not a number of seconds")),
        _ => Err(format!("{seconds:?} is not a time of under 285 years; is it in seconds?")),
    }
}

/// Reads `90`, `1h 30m`, `PT90M`, `01:30:00` or `1-01:30:00`. Only in Slurm's output is it known that
/// `01:30` is minutes and seconds.
pub fn length(text: &str, unit: TimeUnit, is_slurm: bool) -> Result<Duration, String> {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^(?:([0-9]+)(?:-| days?,? ))?([0-9]+):([0-5][0-9](?:\.[0-9]+)?)(?::([0-5][0-9](?:\.[0-9]+)?))?$";
        Regex::new(pattern).expect("the pattern is valid")
    });
    if let Ok(count) = text.parse() {
        return unit.times(count);
    }
    if let Some(parts) = CLOCK.captures(text) {
        let part = |index| parts.get(index).and_then(|part| part.as_str().parse::<f64>().ok());
        let [days, first, second, third] = [1, 2, 3, 4].map(part);
        let minutes = first.unwrap_or(0.0) * 60.0 + second.unwrap_or(0.0);
        return match (days, third) {
            (None, None) if is_slurm => duration(minutes),
            (None, None) => {
                Err(format!("{} is ambiguous; write hours:minutes:seconds", quoted(text)))
            }
            _ => duration(days.unwrap_or(0.0) * 86_400.0 + minutes * 60.0 + third.unwrap_or(0.0)),
        };
    }
    let span = text.parse::<Span>();
    match span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())) {
        Ok(length) => duration(length.as_secs_f64()),
        Err(_) => Err(format!(
            "{} is not a number of {}, or a time such as 1-02:30:00",
            quoted(text),
            unit.name()
        )),
    }
}
