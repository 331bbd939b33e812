//! Numbers in JSON, which Mesos reads with or without quotes.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer};

use crate::error::Quoted;

/// The number in `text`, unless it is infinite or not a number.
pub(super) fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The text of a finite number. A quoted number keeps its spelling.
pub(super) struct Numeral(pub String);

/// Reads a field as a [`Numeral`] and parses it, for serde's `deserialize_with`.
pub(super) fn parse<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Numeral::deserialize(deserializer)?.0.parse().map_err(de::Error::custom)
}

/// Reads the end of a range, for serde's `deserialize_with`.
pub(super) fn whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let Numeral(text) = Numeral::deserialize(deserializer)?;
    super::text::Token::new(&text).whole_number().map_err(de::Error::custom)
}

impl<'de> Deserialize<'de> for Numeral {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NumeralVisitor)
    }
}

struct NumeralVisitor;

impl Visitor<'_> for NumeralVisitor {
    type Value = Numeral;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Numeral, E> {
        Ok(Numeral(number.to_string()))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Numeral, E> {
        Ok(Numeral(number.to_string()))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Numeral, E> {
        // Adding zero turns -0 into 0.
        self.visit_str(&(number + 0.0).to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Numeral, E> {
        match finite(text) {
            Some(_) => Ok(Numeral(text.into())),
            None => Err(E::custom(format_args!("{} is not a number", Quoted(text)))),
        }
    }
}
