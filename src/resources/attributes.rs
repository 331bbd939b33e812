//! Typed attributes of agents.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::text::{Token, serde_as_text};
use super::value::join;
use super::{Name, Quantity};
use crate::Limits;
use crate::error::{ParseError, check_length};

/// What constraints read on an agent, such as `rack:r1;level:10;ssd`.
///
/// Attributes keep their order and may repeat a name; a constraint reads the first.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Attributes(Box<[(Name, AttributeValue)]>);

/// The value of one attribute.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AttributeValue {
    /// The name stands alone. Constraints read it as empty text.
    None,
    /// A non-negative decimal.
    Scalar(Quantity),
    /// Sorted and joined ranges.
    Ranges(Box<[RangeInclusive<u64>]>),
    /// Anything else.
    Text(Box<str>),
}

impl Attributes {
    /// The first value of `name`.
    pub fn get(&self, name: &str) -> Option<&AttributeValue> {
        self.iter().find(|(listed, _)| *listed == name).map(|(_, value)| value)
    }

    /// Names and values, in the order they were given.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &AttributeValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the two are equal, order aside.
    pub(crate) fn is_permutation_of(&self, other: &Self) -> bool {
        let sorted = |attributes: &Self| {
            let mut all: Vec<_> =
                attributes.0.iter().map(|(n, v)| (n.clone(), v.to_string())).collect();
            all.sort_unstable();
            all
        };
        sorted(self) == sorted(other)
    }
}

fn attribute(item: Token<'_>) -> Result<(Name, AttributeValue), ParseError> {
    let Some((name, value)) = item.cut(':') else {
        if item.text.contains('=') {
            item.entry()?;
        }
        return Ok((item.name()?, AttributeValue::None));
    };
    let value = match (value.text.chars().next(), Quantity::read(value.text)) {
        (None, _) => AttributeValue::None,
        (Some('{'), _) => return value.fail("an attribute cannot be a set"),
        (Some('['), _) => {
            AttributeValue::Ranges(value.ranges()?.spans().map(|s| s.0..=s.1).collect())
        }
        (_, Some(Ok(quantity))) => AttributeValue::Scalar(quantity),
        _ => {
            value.blame(check_length("attribute value", value.text))?;
            AttributeValue::Text(value.text.into())
        }
    };
    Ok((name.name()?, value))
}

impl FromStr for Attributes {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let items = Token::new(text).list(&[';', '\n'], Limits::ITEMS)?;
        Ok(Self(items.map(attribute).collect::<Result<_, _>>()?))
    }
}

impl fmt::Display for AttributeValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Scalar(quantity) => write!(f, "{quantity}"),
            Self::Text(text) => f.write_str(text),
            Self::Ranges(ranges) => {
                f.write_str("[")?;
                join(f, ranges, ",", |f, range| write!(f, "{}-{}", range.start(), range.end()))?;
                f.write_str("]")
            }
        }
    }
}

impl fmt::Display for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(f, self.iter(), ";", |f, (name, value)| match value {
            AttributeValue::None => f.write_str(name),
            _ => write!(f, "{name}:{value}"),
        })
    }
}

serde_as_text!(Attributes);
