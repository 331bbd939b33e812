//! The answer to a command.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::{Map, Value};

/// What a [`Command`](super::Command) that has worked gives back, with names for ids.
///
/// It prints as the line of JSON that `fairshard replay --replies` writes, and serde reads and
/// writes it as that line's object.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The number of the latest change, if the allocator is kept in a state directory.
    pub sequence: Option<u64>,
    /// Why the command is probably a mistake.
    pub warning: Option<String>,
    /// The other fields, as a JSON object that is not empty.
    body: String,
}

impl Reply {
    pub(super) fn new(body: String) -> Self {
        Self { sequence: None, warning: None, body }
    }
}

/// The reply of a call that returns nothing: `{"ok":true}`.
impl Default for Reply {
    fn default() -> Self {
        Self::new(r#"{"ok":true}"#.into())
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.body[..self.body.len() - 1])?;
        if let Some(warning) = &self.warning {
            write!(f, r#","warning":{}"#, Value::from(warning.as_str()))?;
        }
        if let Some(sequence) = self.sequence {
            write!(f, r#","sequence":{sequence}"#)?;
        }
        f.write_str("}")
    }
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields: Value = serde_json::from_str(&self.to_string()).map_err(ser::Error::custom)?;
        fields.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Reply {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            sequence: Option<u64>,
            warning: Option<String>,
            #[serde(flatten)]
            body: Map<String, Value>,
        }

        let Fields { sequence, warning, body } = Fields::deserialize(deserializer)?;
        match body.get("error") {
            Some(error) => Err(de::Error::custom(format_args!("the command has failed: {error}"))),
            None if body.is_empty() => Err(de::Error::custom("a reply is never empty")),
            None => Ok(Self { sequence, warning, body: Value::from(body).to_string() }),
        }
    }
}
