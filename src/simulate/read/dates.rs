//! Moments, as cells hold them.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::{DateTimeParser, Pieces};
use jiff::tz::{Disambiguation, TimeZone};

use super::time::{TimeUnit, duration};
use crate::simulate::wording::quoted;

/// The forms of a date that is all digits.
pub const COMPACT: [&str; 4] = ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"];

/// A date that starts with its year has one reading, whatever its separators and padding.
const DATES: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
const TIMES: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// It refuses an hour that the clocks skip or repeat, unless an offset says which is meant.
static PARSER: DateTimeParser = DateTimeParser::new().disambiguation(Disambiguation::Reject);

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
            (Some(format), _) => {
                let fault = |why| {
                    format!("{} is no date of the form {}: {why}", quoted(text), quoted(format))
                };
                since_1970(text, formatted(text, format).map_err(fault)?)?
            }
            (None, Ok(count)) => (unit.times(count)?, Notation::Number),
            (None, Err(_)) => since_1970(text, unformatted(text)?)?,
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

/// Whether the text is a date of our times in one of the [`COMPACT`] forms, with every digit.
pub fn is_compact(text: &str, format: &str) -> bool {
    let Some(text) = digits(text) else { return false };
    let date = strtime::parse(format, &text).and_then(|parts| parts.to_datetime());
    date.is_ok_and(|date| {
        (1990..2100).contains(&date.year()) && date.strftime(format).to_string() == text
    })
}

type Date = Result<(Timestamp, Notation), jiff::Error>;

fn unformatted(text: &str) -> Result<(Timestamp, Notation), String> {
    let date = iso_8601(text).or_else(|| year_first(text)).ok_or_else(|| {
        format!(
            "{} is not a number of seconds, or a date such as 2024-03-01 08:00:00; \
             for other dates give --date-format, as in '%d/%m/%Y %H:%M'",
            quoted(text)
        )
    })?;
    date.map_err(|why| format!("{} is no certain moment: {why}", quoted(text)))
}

fn iso_8601(text: &str) -> Option<Date> {
    let pieces = Pieces::parse(text).ok()?;
    if pieces.time_zone_annotation().is_some() {
        return Some(PARSER.parse_zoned(text).map(|at| (at.timestamp(), Notation::ZonedDate)));
    }
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some(in_zone(local, pieces.to_numeric_offset().map(TimeZone::fixed)))
}

fn year_first(mut text: &str) -> Option<Date> {
    let mut take = |formats: &[&str]| {
        let (parts, length) =
            formats.iter().find_map(|f| BrokenDownTime::parse_prefix(f, text).ok())?;
        text = text.get(length..)?.strip_prefix([' ', 'T']).unwrap_or(&text[length..]);
        Some(parts)
    };
    let date = take(&DATES)?.to_date().ok().filter(|date| date.year() >= 1000)?;
    let time = take(&TIMES).map(|parts| parts.to_time()).transpose().ok()?;
    // An abbreviation such as CST stands for several zones. Go prints one after the offset.
    let zone = match *Vec::from_iter(text.split_whitespace()) {
        [] => None,
        ["Z" | "UTC" | "GMT"] => Some(TimeZone::UTC),
        [zone] | [zone, _] if zone.starts_with(['+', '-']) || zone.contains('/') => {
            Some(PARSER.parse_time_zone(zone).ok()?)
        }
        _ => return None,
    };
    Some(in_zone(date.to_datetime(time.unwrap_or_default()), zone))
}

/// A spreadsheet or a data frame may have saved a compact date as `20240301.0`.
fn digits(text: &str) -> Option<String> {
    text.parse::<f64>().ok().map(|number| number.to_string())
}

fn formatted(text: &str, format: &str) -> Date {
    let digits = COMPACT.contains(&format).then(|| digits(text)).flatten();
    let text = digits.as_deref().unwrap_or(text);
    let parts = strtime::parse(format, text)?;
    if parts.offset().is_some() || parts.timestamp().is_some() {
        return Ok((parts.to_timestamp()?, Notation::ZonedDate));
    }
    in_zone(parts.to_datetime()?, parts.iana_time_zone().map(TimeZone::get).transpose()?)
}

/// A date without a zone is taken as it is written, with no daylight saving.
fn in_zone(local: DateTime, zone: Option<TimeZone>) -> Date {
    let notation = if zone.is_some() { Notation::ZonedDate } else { Notation::LocalDate };
    Ok((zone.unwrap_or(TimeZone::UTC).to_ambiguous_timestamp(local).unambiguous()?, notation))
}

fn since_1970(
    text: &str,
    (at, notation): (Timestamp, Notation),
) -> Result<(Duration, Notation), String> {
    match duration(at.as_duration().as_secs_f64()) {
        Ok(since) => Ok((since, notation)),
        Err(_) => Err(format!("{} is not from 1970 to 2254", quoted(text))),
    }
}
