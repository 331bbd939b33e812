//! Fixed-point amounts.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::text::Token;
use crate::error::{Error, ErrorKind, ParseError, Quoted, Result};

/// A non-negative amount, kept in thousandths so that accounting is exact.
///
/// ```
/// use fairshard::Quantity;
/// assert_eq!("1.2345".parse(), Ok(Quantity::from_thousandths(1235)));
/// assert_eq!(Quantity::from(2).to_string(), "2");
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Quantity(u64);

impl Quantity {
    /// Nothing.
    pub const ZERO: Self = Self(0);
    /// The most of one name that a [`Resources`](crate::Resources) may hold: 10<sup>12</sup>.
    pub const MAX_SCALAR: Self = Self(1_000_000_000_000_000);

    /// So many thousandths.
    pub const fn from_thousandths(thousandths: u64) -> Self {
        Self(thousandths)
    }

    /// The amount in thousandths.
    pub const fn thousandths(self) -> u64 {
        self.0
    }

    /// The amount in whole units, for display and statistics.
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub(crate) fn saturating(thousandths: Amount) -> Self {
        Self(thousandths.clamp(0, u64::MAX.into()) as u64)
    }

    pub(crate) fn amount(self) -> Amount {
        self.0.into()
    }

    /// Parses a decimal. Returns `None` if the text is not a number, and an error if the number is
    /// too large or rounds to zero.
    pub(super) fn read(text: &str) -> Option<Result<Self>> {
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
            None => (unsigned, 0),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = whole.bytes().chain(fraction.bytes());
        if whole.len() + fraction.len() == 0 || !digits.clone().all(|b| b.is_ascii_digit()) {
            return None;
        }
        if digits.clone().all(|b| b == b'0') {
            return Some(Ok(Self::ZERO));
        }
        // The digits before this position are whole thousandths, and the one at it rounds.
        let point = whole.len() as i64 + i64::from(exponent) + 3;
        let mut digits = digits.map(|b| u64::from(b - b'0'));
        let mut value = 0;
        for _ in 0..point {
            value = value * 10 + digits.next().unwrap_or(0);
            if value > Self::MAX_SCALAR.0 {
                break;
            }
        }
        value += u64::from(point >= 0 && digits.next().is_some_and(|digit| digit >= 5));
        Some(match value {
            0 => Err(Error::invalid(format_args!(
                "{} rounds to zero; the smallest amount is 0.001",
                Quoted(text)
            ))),
            _ if value > Self::MAX_SCALAR.0 => Err(too_large(Quoted(text))),
            _ => Ok(Self(value)),
        })
    }
}

/// An amount in thousandths. It is wide enough for any sum or difference, even of 2^64 ports.
pub(crate) type Amount = i128;

/// One set member or port, in thousandths.
pub(crate) const UNIT: Amount = 1000;

/// Converts an amount that does not fit in 64 bits. It is kept out of line, since it is slow.
#[cold]
#[inline(never)]
pub(crate) fn wide(amount: Amount) -> f64 {
    amount as f64
}

pub(super) fn too_large(what: impl fmt::Display) -> Error {
    let message = format_args!("{what} is too large; the limit is {}", Quantity::MAX_SCALAR);
    Error::new(ErrorKind::LimitExceeded, message)
}

impl From<u32> for Quantity {
    fn from(units: u32) -> Self {
        Self(u64::from(units) * 1000)
    }
}

impl FromStr for Quantity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Token::new(text).trim().scalar()
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!("{}.{:03}", self.0 / 1000, self.0 % 1000);
        f.pad_integral(true, "", text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => serializer.serialize_u64(self.0 / 1000),
            _ => serializer.serialize_f64(self.to_f64()),
        }
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // A double prints as the shortest decimal that reads back as it, which is the one that was
        // written. Adding zero turns -0 into 0.
        (f64::deserialize(deserializer)? + 0.0).to_string().parse().map_err(de::Error::custom)
    }
}
