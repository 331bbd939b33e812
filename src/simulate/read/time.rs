//! Moments and lengths of time, as cells hold them.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use jiff::{SignedDuration, Span, SpanRelativeTo};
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

    fn times(self, count: f64) -> Result<Duration, String> {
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

/// How a moment is written. Moments in different notations have no common origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Notation {
    Number,
    LocalDate,
    ZonedDate,
}

impl Notation {
    fn name(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::LocalDate => "a date without a zone",
            Self::ZonedDate => "a date with a zone",
        }
    }
}

/// Reads moments as times since one origin, and refuses those that cannot be compared.
pub struct Timeline<'a> {
    date_format: Option<&'a str>,
    /// That of the first moment.
    notation: Option<Notation>,
}

impl<'a> Timeline<'a> {
    pub fn new(date_format: Option<&'a str>) -> Self {
        Self { date_format, notation: None }
    }

    pub fn moment(&mut self, text: &str, unit: TimeUnit) -> Result<Duration, String> {
        let (moment, notation) = match (self.date_format, text.parse()) {
            (Some(format), _) => formatted_date(text, format)?,
            (None, Ok(count)) => (unit.times(count)?, Notation::Number),
            (None, Err(_)) => iso_date(text)?,
        };
        match *self.notation.get_or_insert(notation) {
            first if first == notation => Ok(moment),
            first => Err(format!(
                "{} is {}, and an earlier time is {}; write them all in one way",
                quoted(text),
                notation.name(),
                first.name()
            )),
        }
    }
}

fn iso_date(text: &str) -> Result<(Duration, Notation), String> {
    static LOOSE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})[ T]([0-9]{1,2})(:[0-9:.]+) ?(UTC|GMT|Z|[-+][0-9:]+)?(?: UTC)?$";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let strict = |text: &str| {
        let pieces = Pieces::parse(text).ok()?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        Some((local, pieces.to_numeric_offset()))
    };
    // A date that starts with its year has one reading, whatever its separators and padding.
    let loose = || {
        let parts = LOOSE.captures(text)?;
        let [year, month, day, hour, rest] = [1, 2, 3, 4, 5].map(|index| &parts[index]);
        let zone = parts.get(6).map_or("", |zone| zone.as_str());
        let zone = if ["UTC", "GMT"].contains(&zone) { "Z" } else { zone };
        strict(&format!("{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{zone}"))
    };
    let (local, offset) = strict(text).or_else(loose).ok_or_else(|| {
        format!(
            "{} is not a number of seconds, or a date such as 2024-03-01 08:00:00; \
             for other dates give --date-format, as in '%d/%m/%Y %H:%M'",
            quoted(text)
        )
    })?;
    since_1970(text, local, offset)
}

fn formatted_date(text: &str, format: &str) -> Result<(Duration, Notation), String> {
    let fault =
        |error| format!("{} is no date of the form {}: {error}", quoted(text), quoted(format));
    let parts = strtime::parse(format, text).map_err(fault)?;
    since_1970(text, parts.to_datetime().map_err(fault)?, parts.offset())
}

/// A date without a zone is taken as it is written, with no daylight saving.
fn since_1970(
    text: &str,
    local: jiff::civil::DateTime,
    offset: Option<Offset>,
) -> Result<(Duration, Notation), String> {
    let moment = offset.unwrap_or(Offset::UTC).to_timestamp(local).ok();
    let since = moment.map(|moment| SignedDuration::as_secs_f64(&moment.as_duration()));
    let since = since.and_then(|seconds| duration(seconds).ok());
    let since = since.ok_or_else(|| format!("{} is not from 1970 to 2254", quoted(text)))?;
    Ok((since, if offset.is_some() { Notation::ZonedDate } else { Notation::LocalDate }))
}
