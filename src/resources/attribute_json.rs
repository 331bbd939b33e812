//! Mesos's JSON forms of attributes: the array of its API, and the object of its state endpoints.

use std::fmt;

use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::attributes::Attribute;
use super::json::WireRanges;
use super::number::Numeral;
use super::text::{Token, parse_field};
use super::{AttributeValue, Attributes, Name};
use crate::Limits;
use crate::error::{Error, Result, check_limit};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an attribute object")]
struct Wire {
    name: String,
    r#type: WireType,
    scalar: Option<WireValue<Numeral>>,
    ranges: Option<WireRanges>,
    text: Option<WireValue<String>>,
    set: Option<de::IgnoredAny>,
    /// The spelling of ranges, if it is not the canonical one. Mesos has no such field.
    written: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum WireType {
    Scalar,
    Ranges,
    Text,
    Set,
}

#[derive(Deserialize)]
struct WireValue<T> {
    value: T,
}

impl Wire {
    fn read(self) -> Result<Attribute> {
        let name = Name::new(&self.name)?;
        let fault = match (self.r#type, self.scalar, self.ranges, self.text, self.set, self.written)
        {
            (WireType::Text, None, None, Some(text), None, None) => {
                return Attribute::text(name, &text.value);
            }
            (WireType::Scalar, Some(scalar), None, None, None, None) => {
                return Ok(Attribute::read(name, Token::new(&scalar.value.0))?);
            }
            (WireType::Ranges, None, Some(ranges), None, None, written) => {
                let read = |text: &str| Attribute::read(name.clone(), Token::new(text).trim());
                let canonical = read(&ranges.read()?.to_string())?;
                match written.as_deref().map(read).transpose()? {
                    Some(spelled) if spelled != canonical => "is \"written\" as other ranges",
                    spelled => return Ok(spelled.unwrap_or(canonical)),
                }
            }
            (WireType::Set, ..) => "cannot be a set",
            _ => "needs the one of \"scalar\", \"ranges\" and \"text\" that its type names",
        };
        Err(Error::invalid(format_args!("attribute {name} {fault}")))
    }
}

fn write(attribute: &Attribute) -> serde_json::Value {
    use serde_json::json;
    let (name, written) = (attribute.name.as_str(), attribute.written());
    match &attribute.value {
        AttributeValue::Scalar(_) => {
            json!({"name": name, "type": "SCALAR", "scalar": {"value": written}})
        }
        AttributeValue::Ranges(ranges) => {
            let ranges = WireRanges::write(ranges.iter().map(|r| (*r.start(), *r.end())));
            let mut wire = json!({"name": name, "type": "RANGES", "ranges": ranges});
            if written != attribute.value.to_string() {
                wire["written"] = written.into();
            }
            wire
        }
        _ => json!({"name": name, "type": "TEXT", "text": {"value": written}}),
    }
}

pub(super) fn to_array(attributes: &Attributes) -> serde_json::Value {
    attributes.0.iter().map(write).collect()
}

/// Reads a member of the object form, in which Mesos prints both ranges and text as strings.
fn read_member(name: &str, value: &serde_json::Value) -> Result<Attribute> {
    let name = Name::new(name)?;
    match value {
        serde_json::Value::String(text) => {
            match Attribute::read(name.clone(), Token::new(text).trim()) {
                Ok(ranges @ Attribute { value: AttributeValue::Ranges(_), .. }) => Ok(ranges),
                _ => Attribute::text(name, text),
            }
        }
        _ => match Numeral::deserialize(value) {
            Ok(Numeral(number)) => Ok(Attribute::read(name, Token::new(&number))?),
            Err(_) => {
                Err(Error::invalid(format_args!("attribute {name} is not a string or a number")))
            }
        },
    }
}

/// Attributes are one string, with each value as it was written, unless text cannot say them.
impl Serialize for Attributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.has_text_form() {
            serializer.collect_str(&fmt::from_fn(|f| self.write_text(f, |a| a.written().into())))
        } else if serializer.is_human_readable() {
            to_array(self).serialize(serializer)
        } else {
            serializer.collect_str(&to_array(self))
        }
    }
}

impl<'de> Deserialize<'de> for Attributes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A binary format may be unable to say which form comes next, so there it is a string.
        match deserializer.is_human_readable() {
            true => deserializer.deserialize_any(AnyForm),
            false => deserializer.deserialize_string(AnyForm),
        }
    }
}

struct AnyForm;

impl<'de> Visitor<'de> for AnyForm {
    type Value = Attributes;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("attributes, as text such as \"rack:r1;level:2\" or in Mesos's JSON")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Attributes, E> {
        parse_field(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Attributes, A::Error> {
        collect(|| Ok(seq.next_element()?.map(Wire::read)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Attributes, A::Error> {
        collect(|| {
            Ok(map.next_entry::<String, _>()?.map(|(name, value)| read_member(&name, &value)))
        })
    }
}

fn collect<E: de::Error>(
    mut next: impl FnMut() -> Result<Option<Result<Attribute>>, E>,
) -> Result<Attributes, E> {
    let mut all = Vec::new();
    while let Some(attribute) = next()? {
        all.push(attribute.map_err(E::custom)?);
        check_limit("attributes", all.len(), Limits::ITEMS).map_err(E::custom)?;
    }
    Ok(Attributes(all.into()))
}
