//! Fixed-point amounts.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::text::Token;
use crate::error::{Error, ErrorKind, ParseError, Quoted, Result};

/// A non-negative amount in fixed point, so that accounting is exact.
///
/// Amounts are rounded to a thousandth, as in Mesos. Only a [part of a device](crate::Fraction) is
/// finer: it is rounded down to a millionth.
///
/// ```
/// use fairshard::Quantity;
/// assert_eq!("1.2345".parse(), Ok(Quantity::from_thousandths(1235)));
/// assert_eq!(Quantity::from(2).to_string(), "2");
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Quantity {
    thousandths: u64,
    /// The millionths beyond those.
    rest: u16,
    rounded_by: Rounding,
}

/// How many millionths rounding has added to what was written. Whether an amount is a part of a device
/// is not known until a task asks for it, so this is carried along, and no comparison reads it.
#[derive(Clone, Copy, Default, Eq)]
struct Rounding(i16);

impl PartialEq for Rounding {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Ord for Rounding {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl PartialOrd for Rounding {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Rounding {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Quantity {
    #[inline]
    pub(crate) fn is_whole(self) -> bool {
        self.rest == 0 && self.thousandths.is_multiple_of(1000)
    }

    /// Nothing.
    pub const ZERO: Self = Self::from_thousandths(0);
    /// The most of one name that a [`Resources`](crate::Resources) may hold: 10<sup>12</sup>.
    pub const MAX_SCALAR: Self = Self::from_thousandths(1_000_000_000_000_000);

    /// So many thousandths.
    pub const fn from_thousandths(thousandths: u64) -> Self {
        Self { thousandths, rest: 0, rounded_by: Rounding(0) }
    }

    /// The amount in thousandths, rounded down.
    pub const fn thousandths(self) -> u64 {
        self.thousandths
    }

    /// The amount in whole units, for display and statistics.
    pub fn to_f64(self) -> f64 {
        match self.rest {
            0 => self.thousandths as f64 / 1e3,
            _ => self.amount() as f64 / 1e6,
        }
    }

    #[inline]
    pub(crate) fn saturating(amount: Amount) -> Self {
        // Dividing in 64 bits is far quicker.
        let (thousandths, rest) = match u64::try_from(amount.max(0)) {
            Ok(amount) => (amount / 1000, (amount % 1000) as u16),
            Err(_) => (u64::try_from(amount / THOUSANDTH).unwrap_or(u64::MAX), 0),
        };
        Self { thousandths, rest, rounded_by: Rounding(0) }
    }

    /// The sum, which saturates.
    #[inline]
    pub(crate) fn plus(self, other: Self) -> Self {
        match self.rest | other.rest {
            0 => Self::from_thousandths(self.thousandths.saturating_add(other.thousandths)),
            _ => Self::saturating(self.amount() + other.amount()),
        }
    }

    /// The difference, which stops at zero.
    #[inline]
    pub(crate) fn minus(self, other: Self) -> Self {
        match self.rest | other.rest {
            0 => Self::from_thousandths(self.thousandths.saturating_sub(other.thousandths)),
            _ => Self::saturating(self.amount() - other.amount()),
        }
    }

    #[inline]
    pub(crate) fn amount(self) -> Amount {
        Amount::from(self.thousandths) * THOUSANDTH + Amount::from(self.rest)
    }

    /// The millionths beyond its [`thousandths`](Self::thousandths).
    #[inline]
    pub(crate) fn rest(self) -> u16 {
        self.rest
    }

    /// The nearest thousandth.
    pub(crate) fn rounded(self) -> Self {
        if self.rest == 0 {
            return self;
        }
        let is_up = self.rest >= 500;
        let rounded_by = Rounding(1000 * i16::from(is_up) - self.rest as i16);
        Self { thousandths: self.thousandths.saturating_add(is_up.into()), rest: 0, rounded_by }
    }

    /// The amount to a millionth, as it was before it was [`rounded`](Self::rounded).
    pub(crate) fn as_written(self) -> Self {
        Self::saturating(self.amount() - Amount::from(self.rounded_by.0))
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
        // The digits before this position are whole millionths.
        let point = whole.len() as i64 + i64::from(exponent) + 6;
        let mut digits = digits.map(|b| Amount::from(b - b'0'));
        let mut amount = 0;
        for _ in 0..point {
            amount = amount * 10 + digits.next().unwrap_or(0);
            if amount > 2 * Self::MAX_SCALAR.amount() {
                break;
            }
        }
        Some(match Self::saturating(amount).rounded() {
            value if value == Self::ZERO => Err(Error::invalid(format_args!(
                "{} rounds to zero; the smallest amount is 0.001",
                Quoted(text)
            ))),
            value if value > Self::MAX_SCALAR => Err(too_large(Quoted(text))),
            value => Ok(value),
        })
    }
}

/// An amount in millionths. It is wide enough for any sum or difference, even of 2^64 ports.
pub(crate) type Amount = i128;

/// One set member or port.
pub(crate) const UNIT: Amount = 1_000_000;

/// The step of every amount but a part of a device. Indexes and shares count in these.
pub(crate) const THOUSANDTH: Amount = 1000;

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
        Self::from_thousandths(u64::from(units) * 1000)
    }
}

impl FromStr for Quantity {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Token::new(text).trim().scalar()
    }
}

impl Quantity {
    pub(super) fn write_text(self, text: &mut String) {
        let mut digits = itoa::Buffer::new();
        text.push_str(digits.format(self.thousandths / 1000));
        let millionths = self.thousandths % 1000 * 1000 + u64::from(self.rest);
        if millionths > 0 {
            text.push('.');
            // The leading one keeps the zeros that follow it.
            text.push_str(digits.format(1_000_000 + millionths)[1..].trim_end_matches('0'));
        }
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write_text(&mut text);
        f.pad_integral(true, "", &text)
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.thousandths % 1000, self.rest) {
            (0, 0) => serializer.serialize_u64(self.thousandths / 1000),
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
