//! A call as data: one line of an event log.

use std::collections::HashMap;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};

use crate::api::Event;
use crate::error::{Error, Quoted, Result, check_limit};
use crate::resources::compiling_within_limit;
use crate::{Config, Limits};

/// One call on an allocator, with names for ids. `docs/event-log.md` lists them.
///
/// It prints as a line of an event log, and serde reads and writes it as that line's object.
///
/// ```
/// # use fairshard::log::Command;
/// let fields = serde_json::json!({"op": "finish", "framework": "vision", "task": "train.1"});
/// let command: Command = serde_json::from_value(fields)?;
/// assert_eq!(command.to_string(), r#"{"op":"finish","framework":"vision","task":"train.1"}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Command {
    op: String,
    pub(super) event: Event,
    pub(super) is_stored: bool,
}

impl Command {
    /// Parses a line. A blank line, or one that starts with `#`, gives `None`.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        Self::read(text, false)
    }

    /// As [`parse`](Self::parse), for a line of a log that was kept. An earlier release may have
    /// taken it, so [`Limits::TOTAL_CLAUSES`] and [`Limits::TOTAL_REGEX_BYTES`] do not apply, and
    /// it can take long to parse and to run.
    pub fn parse_stored(text: &str) -> Result<Option<Self>> {
        Self::read(text, true)
    }

    /// The line that the pieces of a long one make up.
    pub(super) fn from_pieces(line: &str, is_stored: bool) -> Result<Self> {
        let event = limited_unless(is_stored, || parse_recorded(line))?;
        Ok(Self { op: "piece".into(), event, is_stored })
    }

    fn read(text: &str, is_stored: bool) -> Result<Option<Self>> {
        check_limit("bytes in a line", text.len(), Limits::LINE_BYTES)?;
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.starts_with('#') && text.contains("\r{") {
            return Err(Error::invalid(
                "the lines end in CR alone, so a comment would hide them; save with LF or CRLF",
            ));
        }
        if text.is_empty() || text.starts_with('#') {
            return Ok(None);
        }
        let fields = serde_json::from_str(text).map_err(|error| {
            let cause = error.to_string().replace(" at line 1 column ", " at column ");
            Error::invalid(format_args!("each line must be one JSON object: {}", shorten(&cause)))
        })?;
        Self::from_fields(fields, is_stored).map(Some)
    }

    fn from_fields(mut fields: Map<String, Value>, is_stored: bool) -> Result<Self> {
        let Some(Value::String(op)) = fields.remove("op") else {
            return Err(Error::invalid("the line needs an `op`, as in {\"op\":\"allocate\"}"));
        };
        if op == "configure" {
            // Its nulls stay, since they clear settings. A bad value is refused here like any other.
            let mut settings = without_nulls(fields.clone());
            settings.remove("preset");
            parse_as::<HashMap<String, Config>>(&op, settings)?;
        } else {
            fields = without_nulls(fields);
        }
        let event = limited_unless(is_stored, || parse_as(&op, fields))?;
        Ok(Self { op, event, is_stored })
    }

    /// Its `op`, such as `allocate`.
    pub fn op(&self) -> &str {
        &self.op
    }

    /// Whether it leaves the allocator unchanged, as `status` does. So does `save`, which writes a file.
    pub fn is_query(&self) -> bool {
        self.event.is_query()
    }
}

fn without_nulls(mut fields: Map<String, Value>) -> Map<String, Value> {
    fields.retain(|_, value| !value.is_null());
    fields
}

/// Reads the object that has the `fields` under the key `op`.
fn parse_as<T: DeserializeOwned>(op: &str, fields: Map<String, Value>) -> Result<T> {
    let tagged = Value::Object(Map::from_iter([(op.into(), Value::Object(fields))]));
    serde_path_to_error::deserialize(tagged).map_err(|error| {
        let cause = error.inner().to_string();
        Error::invalid(match cause.split_once("`, expected one of `configure`") {
            Some((_, others)) => {
                format!("unknown op {}, expected one of `configure`{others}", Quoted(op))
            }
            None => format!("{}: {}", shorten(&error.path().to_string()), shorten(&cause)),
        })
    })
}

/// Parsing compiles a line's patterns, so a new line with too many must be stopped right there.
fn limited_unless<T>(is_stored: bool, parse: impl FnOnce() -> Result<T>) -> Result<T> {
    if is_stored { parse() } else { compiling_within_limit(parse) }
}

/// Parses a line that an allocator has recorded, of any length. Such a line starts with its `op`,
/// so it can be read without building a tree of values.
pub(crate) fn parse_recorded(line: &str) -> Result<Event> {
    let parts = line.strip_prefix(r#"{"op":""#).and_then(|rest| rest.split_once('"'));
    let (op, fields) =
        parts.ok_or_else(|| Error::invalid("a recorded line starts with its `op`"))?;
    let tagged = [r#"{""#, op, r#"":{"#, fields.trim_start_matches(','), "}"].concat();
    serde_json::from_str(&tagged).map_err(|error| Error::invalid(shorten(&error.to_string())))
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.event.to_line().trim_end())
    }
}

impl Serialize for Command {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (op, fields) = self.event.to_fields();
        serializer.collect_map([("op".into(), op.into())].into_iter().chain(fields))
    }
}

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_fields(Map::deserialize(deserializer)?, false).map_err(de::Error::custom)
    }
}

/// Serde quotes input whole and raw, however long it is and whatever it holds.
fn shorten(message: &str) -> String {
    message.chars().take(600).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}
