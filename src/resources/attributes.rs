//! Typed attributes of agents.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::text::Token;
use super::value::join;
use super::{Name, Quantity, attribute_json, json};
use crate::Limits;
use crate::error::{ParseError, Result, check_length, check_limit};

/// What constraints read on an agent, such as `rack:r1;level:10;ssd`.
///
/// Attributes keep their order and may repeat a name; a constraint reads the first.
///
/// They parse from text or from Mesos's JSON. Numbers and ranges compare and print by value, so
/// `cuda:12.10` equals `cuda:12.1`. Their spelling is kept too: a request's patterns read it, and
/// serialization writes it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Attributes(pub(super) Box<[Attribute]>);

#[derive(Clone)]
pub(super) struct Attribute {
    pub name: Name,
    pub value: AttributeValue,
    /// How a number or ranges were written. Equality ignores this.
    spelling: Option<Box<str>>,
}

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
    /// Names with values that stay text however they look, as the labels of a Kubernetes node do.
    ///
    /// ```
    /// # use fairshard::{AttributeValue, Attributes};
    /// let labels = Attributes::from_text([("cuda", "12.10")])?;
    /// assert_eq!(labels.get("cuda"), Some(&AttributeValue::Text("12.10".into())));
    /// # Ok::<(), fairshard::Error>(())
    /// ```
    pub fn from_text(
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for (name, text) in pairs {
            all.push(Attribute::text(Name::new(name.as_ref())?, text.as_ref())?);
            check_limit("attributes", all.len(), Limits::ITEMS)?;
        }
        Ok(Self(all.into()))
    }

    /// The first value of `name`.
    pub fn get(&self, name: &str) -> Option<&AttributeValue> {
        self.iter().find(|(listed, _)| *listed == name).map(|(_, value)| value)
    }

    /// Names and values, in the order they were given.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &AttributeValue)> {
        self.0.iter().map(|attribute| (attribute.name.as_str(), &attribute.value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the two are equal, order aside.
    pub(crate) fn is_permutation_of(&self, other: &Self) -> bool {
        let sorted = |attributes: &Self| {
            let key = |a: &Attribute| (a.name.clone(), a.is_text(), a.value.to_string());
            let mut all: Vec<_> = attributes.0.iter().map(key).collect();
            all.sort_unstable();
            all
        };
        sorted(self) == sorted(other)
    }

    /// The first attribute called `name`.
    pub(super) fn find(&self, name: &Name) -> Option<&Attribute> {
        self.0.iter().find(|attribute| attribute.name == *name)
    }

    pub(super) fn has_text_form(&self) -> bool {
        self.0.iter().all(Attribute::has_text_form)
    }

    pub(super) fn write_text(
        &self,
        f: &mut fmt::Formatter<'_>,
        value_of: impl Fn(&Attribute) -> Cow<'_, str>,
    ) -> fmt::Result {
        join(f, &self.0, ";", |f, attribute| match attribute.value {
            AttributeValue::None => write!(f, "{}", attribute.name),
            _ => write!(f, "{}:{}", attribute.name, value_of(attribute)),
        })
    }
}

impl Attribute {
    /// Reads a value whose type follows from how it looks.
    pub fn read(name: Name, token: Token<'_>) -> Result<Self, ParseError> {
        let value = match (token.text.chars().next(), Quantity::read(token.text)) {
            (Some('{'), _) => return token.fail("an attribute cannot be a set"),
            (Some('['), _) => {
                AttributeValue::Ranges(token.ranges()?.spans().map(|s| s.0..=s.1).collect())
            }
            (_, Some(Ok(quantity))) => AttributeValue::Scalar(quantity),
            _ => return token.blame(Self::text(name, token.text)),
        };
        Ok(Self { name, value, spelling: Some(token.text.into()) })
    }

    /// Takes a value as text, however it looks.
    pub fn text(name: Name, text: &str) -> Result<Self> {
        check_length("attribute value", text)?;
        let value =
            if text.is_empty() { AttributeValue::None } else { AttributeValue::Text(text.into()) };
        Ok(Self { name, value, spelling: None })
    }

    /// Whether the value is neither a number nor ranges.
    pub fn is_text(&self) -> bool {
        matches!(self.value, AttributeValue::None | AttributeValue::Text(_))
    }

    /// The value as it was written.
    pub fn written(&self) -> &str {
        match &self.value {
            AttributeValue::Text(text) => text,
            _ => self.spelling.as_deref().unwrap_or_default(),
        }
    }

    /// Whether the text grammar reads the written value back unchanged. JSON can give text that
    /// holds a separator or looks like a number.
    fn has_text_form(&self) -> bool {
        let token = Token::new(self.written()).trim();
        !self.written().contains(SEPARATORS)
            && (!self.is_text() || Self::read(self.name.clone(), token).is_ok_and(|a| a == *self))
    }
}

impl PartialEq for Attribute {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.value == other.value
    }
}

impl Eq for Attribute {}

impl Hash for Attribute {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, &self.value).hash(state);
    }
}

const SEPARATORS: &[char] = &[';', '\n'];

fn attribute(item: Token<'_>) -> Result<Attribute, ParseError> {
    let (name, value) = match item.text.contains([':', '=']) {
        true => item.entry()?,
        false => (item, item.slice(0..0)),
    };
    Attribute::read(name.name()?, value)
}

impl FromStr for Attributes {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let whole = Token::new(text).trim();
        if whole.text.starts_with(['[', '{']) {
            return json::read(whole);
        }
        let items = whole.list(SEPARATORS, Limits::ITEMS)?;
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
        match self.has_text_form() {
            true => self.write_text(f, |attribute| attribute.value.to_string().into()),
            false => write!(f, "{}", attribute_json::to_array(self)),
        }
    }
}

impl fmt::Debug for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{self}`")
    }
}
