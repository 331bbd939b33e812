//! The text grammar of resources. An error points at its bytes and names the likely slip.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::kind::{Identity, Reservation};
use super::name::{is_blank, is_word_char};
use super::value::Value;
use super::{Name, Quantity, Resource, Resources, Role, json};
use crate::Limits;
use crate::error::{Error, ParseError, Quoted, Result, check_limit};

/// A piece of the input with its byte offset, so that an error can point at it.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    start: usize,
}

impl<'a> Token<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, start: 0 }
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        Self { start: self.start + range.start, text: &self.text[range] }
    }

    fn after(self, start: usize) -> Self {
        self.slice(start..self.text.len())
    }

    pub fn trim(self) -> Self {
        let rest = self.after(self.text.len() - self.text.trim_start_matches(is_blank).len());
        rest.slice(0..rest.text.trim_end_matches(is_blank).len())
    }

    /// Splits at ASCII `separators`.
    pub fn split(self, separators: &'static [char]) -> impl Iterator<Item = Self> + Clone {
        self.text.split(separators).scan(self.start, |next, text| {
            let start = std::mem::replace(next, *next + text.len() + 1);
            Some(Self { text, start })
        })
    }

    /// The trimmed pieces that are not empty, unless there are more than `limit`.
    pub fn list(
        self,
        separators: &'static [char],
        limit: usize,
    ) -> Result<impl Iterator<Item = Self>, ParseError> {
        let pieces = self.split(separators).map(Self::trim).filter(|piece| !piece.text.is_empty());
        self.blame(check_limit("items", pieces.clone().count(), limit))?;
        Ok(pieces)
    }

    pub fn cut(self, separator: char) -> Option<(Self, Self)> {
        let at = self.text.find(separator)?;
        Some((self.slice(0..at).trim(), self.after(at + 1).trim()))
    }

    /// Makes the error of `result`, if there is one, point at this token.
    pub fn blame<T>(self, result: Result<T>) -> Result<T, ParseError> {
        result.map_err(|error| ParseError::new(error, self.start..self.start + self.text.len()))
    }

    pub fn fail<T>(self, message: impl fmt::Display) -> Result<T, ParseError> {
        self.blame(Err(Error::invalid(message)))
    }

    pub fn name(self) -> Result<Name, ParseError> {
        self.blame(Name::new(self.text))
    }

    /// The two sides of `name:value`.
    pub fn entry(self) -> Result<(Self, Self), ParseError> {
        match self.cut(':') {
            Some(sides) => Ok(sides),
            None if self.text.contains('=') => {
                self.fail(format_args!("{self} has \"=\" where \":\" is wanted"))
            }
            None => self.fail(format_args!("{self} has no value; write name:value")),
        }
    }

    /// What stands between this token's first byte and `close`, with which it must end.
    fn enclosed(self, close: char) -> Result<Self, ParseError> {
        let Some(end) = self.text.find(close) else {
            return self.fail(format_args!("{self} lacks its closing \"{close}\""));
        };
        match self.after(end + 1).trim() {
            rest if rest.text.is_empty() => Ok(self.slice(1..end).trim()),
            rest => rest.fail(format_args!("unexpected {rest}; separate items with \";\"")),
        }
    }

    /// The comma-separated entries of a bracketed list.
    fn entries(self, close: char) -> Result<impl Iterator<Item = Self>, ParseError> {
        let inside = self.enclosed(close)?;
        let entries = inside.split(&[',']).map(Self::trim).filter(move |_| !inside.text.is_empty());
        self.blame(check_limit("items", entries.clone().count(), Limits::ITEMS))?;
        Ok(entries)
    }

    pub fn scalar(self) -> Result<Quantity, ParseError> {
        if let Some(result) = Quantity::read(self.text) {
            return self.blame(result);
        }
        let digits = self.text.find(|c: char| !c.is_ascii_digit() && c != '.');
        let rest = self.after(digits.unwrap_or(self.text.len())).trim();
        match rest.text.chars().next() {
            _ if self.text.is_empty() => self.fail("the value is missing"),
            Some('-') if digits == Some(0) => self.fail(format_args!("{self} is negative")),
            _ if digits == Some(0) => self.fail(format_args!(
                "{self} is not a number; ranges are written [1-5] and sets {{a,b}}"
            )),
            Some(',') if rest.text.contains(':') => {
                rest.slice(0..1).fail("items are separated by \";\", not \",\"")
            }
            Some(':') => rest.slice(0..1).fail("unexpected second \":\"; is a \";\" missing?"),
            Some(_) if rest.text.contains(':') => {
                rest.fail(format_args!("a \";\" is missing before {rest}"))
            }
            Some(',') => self.fail(format_args!(
                "{self} holds a comma; write a decimal point as \".\", and no thousands separator"
            )),
            Some('-') => self.fail(format_args!("ranges need brackets, as in [{}]", self.text)),
            Some(c) if c.is_alphabetic() => rest.fail(format_args!(
                "a number takes no unit, but has {rest}; mem and disk are in MB, cpus in cores"
            )),
            _ => self.fail(format_args!("{self} is not a number")),
        }
    }

    pub fn whole_number(self) -> Result<u64, ParseError> {
        self.text
            .parse()
            .or_else(|_| self.fail(format_args!("{self} is not a whole number below 2^64")))
    }

    pub fn ranges(self) -> Result<Value, ParseError> {
        let span = |entry: Self| match entry.cut('-') {
            Some((low, high)) => Ok((low.whole_number()?, high.whole_number()?)),
            None => entry.whole_number().and_then(|n| {
                entry.fail(format_args!(
                    "{n} is a lone number; write {n}-{n} for one port, or a span such as 80-443"
                ))
            }),
        };
        self.blame(Value::ranges(self.entries(']')?.map(span).collect::<Result<_, _>>()?))
    }

    fn set(self) -> Result<Value, ParseError> {
        let member = |entry: Self| match entry.text.chars().find(|&c| !is_word_char(c)) {
            Some(c) => entry.fail(format_args!("set member {entry} holds {c:?}")),
            None => Ok(entry.text.into()),
        };
        self.blame(Value::set(self.entries('}')?.map(member).collect::<Result<_, _>>()?))
    }

    fn resource(self) -> Result<Resource, ParseError> {
        let (head, body) = self.entry()?;
        let open = head.text.find('(');
        let name = head.slice(0..open.unwrap_or(head.text.len())).trim().name()?;
        let mut identity = Identity::plain(name);
        if let Some(open) = open {
            let role = head.after(open).enclosed(')')?;
            if role.text != "*" {
                identity.reservations = vec![Reservation::fixed(Role::read(role)?)];
            }
        }
        let value = match body.text.chars().next() {
            Some('[') => body.ranges()?,
            Some('{') => body.set()?,
            _ => Value::Scalar(body.scalar()?),
        };
        self.blame(Resource::new(identity, value))
    }
}

impl fmt::Display for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quoted(self.text).fmt(f)
    }
}

impl FromStr for Resources {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let whole = Token::new(text).trim();
        if whole.text.starts_with('[') {
            return json::read(whole);
        }
        let items = whole.list(&[';'], Limits::ITEMS)?.map(Token::resource);
        whole.blame(Self::new(items.collect::<Result<Vec<_>, _>>()?))
    }
}

/// Parses a string inside a serde format, where the message alone must locate the fault.
pub(super) fn parse_field<T, E>(text: &str) -> Result<T, E>
where
    T: FromStr<Err = ParseError>,
    E: serde::de::Error,
{
    text.parse().map_err(|error: ParseError| {
        E::custom(format_args!("{error} (at byte {} of {})", error.span().start, Quoted(text)))
    })
}

/// Implements `Debug` and serde's traits through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "`{self}`")
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::resources::text::parse_field(&String::deserialize(deserializer)?)
            }
        }
    };
}
pub(super) use serde_as_text;
