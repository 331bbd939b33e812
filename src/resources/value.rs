//! The three types of value, and their arithmetic.

use std::fmt;

use super::members::{Member, Members};
use super::quantity::{Amount, Quantity, UNIT};
use super::ranges::{Ranges, Span};
use crate::Limits;
use crate::error::{Error, Quoted, Result, check_label, check_limit};

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Value {
    Scalar(Quantity),
    Ranges(Ranges),
    Set(Members),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Type {
    Scalar,
    Ranges,
    Set,
}

impl Value {
    pub fn ranges(spans: Vec<Span>) -> Result<Self> {
        check_limit("ranges", spans.len(), Limits::ITEMS)?;
        match spans.iter().find(|(low, high)| low > high) {
            Some((low, high)) => Err(Error::invalid(format_args!(
                "range {low}-{high} runs backwards; write {high}-{low}"
            ))),
            None => Ok(Self::Ranges(Ranges::new(spans))),
        }
    }

    pub fn set(mut members: Vec<Member>) -> Result<Self> {
        check_limit("set members", members.len(), Limits::ITEMS)?;
        members.iter().try_for_each(|member| check_label("set member", member))?;
        members.sort_unstable();
        match members.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => {
                Err(Error::invalid(format_args!("the set holds {} twice", Quoted(&pair[0]))))
            }
            None => Ok(Self::Set(Members::from_sorted(members))),
        }
    }

    /// The union or sum of values of one type, in one pass however many there are.
    pub fn sum<'a>(first: &'a Self, others: impl Iterator<Item = &'a Self>) -> Self {
        match first {
            Self::Scalar(quantity) => {
                let added: Amount = others.map(Self::amount).sum();
                Self::Scalar(Quantity::saturating(quantity.amount() + added))
            }
            Self::Ranges(ranges) => {
                Self::Ranges(Ranges::union(ranges, others.filter_map(Self::as_ranges)))
            }
            Self::Set(members) => Self::Set(members.union(others.filter_map(Self::as_set))),
        }
    }

    pub fn type_of(&self) -> Type {
        match self {
            Self::Scalar(_) => Type::Scalar,
            Self::Ranges(_) => Type::Ranges,
            Self::Set(_) => Type::Set,
        }
    }

    fn as_ranges(&self) -> Option<&Ranges> {
        if let Self::Ranges(ranges) = self { Some(ranges) } else { None }
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.as_ranges().into_iter().flat_map(Ranges::iter)
    }

    pub fn as_set(&self) -> Option<&Members> {
        if let Self::Set(members) = self { Some(members) } else { None }
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.as_set().into_iter().flat_map(Members::iter)
    }

    /// A scalar's value, or one unit for each port or member.
    #[inline]
    pub fn amount(&self) -> Amount {
        match self {
            Self::Scalar(quantity) => quantity.amount(),
            Self::Ranges(ranges) => ranges.count() * UNIT,
            Self::Set(members) => members.len() as Amount * UNIT,
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Scalar(quantity) => *quantity == Quantity::ZERO,
            Self::Ranges(ranges) => ranges.is_empty(),
            Self::Set(members) => members.is_empty(),
        }
    }

    #[inline]
    pub fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Scalar(a), Self::Scalar(b)) => a >= b,
            (Self::Ranges(a), Self::Ranges(b)) => a.contains(b),
            (Self::Set(a), Self::Set(b)) => a.contains(b),
            _ => false,
        }
    }

    /// Adds a value of the same type.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Scalar(ours), Self::Scalar(theirs)) => *ours = ours.plus(*theirs),
            (Self::Set(ours), Self::Set(theirs)) => ours.add(theirs),
            _ => *self = Self::sum(self, [other].into_iter()),
        }
    }

    /// As [`minus`](Self::minus), in place.
    #[inline]
    pub fn subtract(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Scalar(ours), Self::Scalar(theirs)) => *ours = ours.minus(*theirs),
            (Self::Set(ours), Self::Set(theirs)) => ours.subtract(theirs),
            _ => *self = self.minus(other),
        }
    }

    /// What is left without `other`, which has the same type. A scalar stops at zero.
    pub fn minus(&self, other: &Self) -> Self {
        match self {
            Self::Scalar(a) => Self::Scalar(Quantity::saturating(a.amount() - other.amount())),
            Self::Ranges(ranges) => {
                other.as_ranges().map_or_else(|| self.clone(), |o| Self::Ranges(ranges.minus(o)))
            }
            Self::Set(members) => {
                other.as_set().map_or_else(|| self.clone(), |o| Self::Set(members.minus(o)))
            }
        }
    }

    /// Takes at most `amount` of this value. Ports and members are taken whole, lowest first.
    pub fn lowest(&self, amount: Amount) -> Self {
        let count = || amount.max(0) / UNIT;
        match self {
            Self::Scalar(quantity) => Self::Scalar(Quantity::saturating(amount).min(*quantity)),
            Self::Set(members) => {
                Self::Set(members.lowest(count().try_into().unwrap_or(usize::MAX)))
            }
            Self::Ranges(ranges) => Self::Ranges(ranges.lowest(count())),
        }
    }
}

/// Writes `items` with `separator` between them.
pub(crate) fn join<T>(
    f: &mut fmt::Formatter<'_>,
    items: impl IntoIterator<Item = T>,
    separator: &str,
    mut write: impl FnMut(&mut fmt::Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    items.into_iter().enumerate().try_for_each(|(index, item)| {
        f.write_str(if index == 0 { "" } else { separator })?;
        write(f, item)
    })
}

impl Value {
    pub(super) fn write_text(&self, text: &mut String) {
        match self {
            Self::Scalar(quantity) => quantity.write_text(text),
            Self::Ranges(ranges) => ranges.write_text(text),
            Self::Set(members) => {
                text.push('{');
                for (index, member) in members.iter().enumerate() {
                    text.extend([if index > 0 { "," } else { "" }, member]);
                }
                text.push('}');
            }
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write_text(&mut text);
        f.write_str(&text)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scalar => "a scalar",
            Self::Ranges => "ranges",
            Self::Set => "a set",
        })
    }
}
