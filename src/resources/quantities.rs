//! Amounts by name, without identity: quotas, usage and minimum shapes.

use std::fmt;
use std::str::FromStr;

use super::quantity::Amount;
use super::text::{Token, serde_as_text};
use super::value::join;
use super::{Name, Quantity, Resources};
use crate::Limits;
use crate::error::ParseError;

/// Amounts by name, such as `cpus:4;gpu:1`. Ports and set members count one each.
///
/// A zero is kept, since a limit of 0 is a limit.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Quantities(Vec<(Name, Quantity)>);

impl Quantities {
    /// The amount of `name`, if it is listed.
    pub fn get(&self, name: &str) -> Option<Quantity> {
        let found = self.0.binary_search_by(|(listed, _)| listed.as_str().cmp(name));
        found.ok().map(|index| self.0[index].1)
    }

    /// Names and amounts, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, quantity)| (name.as_str(), *quantity))
    }

    /// Whether no name is listed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn amounts(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.0.iter().map(|(name, quantity)| (name, quantity.amount()))
    }

    pub(crate) fn sum(entries: impl IntoIterator<Item = (Name, Amount)>) -> Self {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_unstable();
        let add = |run: &[(Name, Amount)]| {
            (run[0].0.clone(), Quantity::saturating(run.iter().map(|entry| entry.1).sum()))
        };
        // No spare capacity: every role stores several of these lists, and most have one entry.
        let mut sums = Vec::with_capacity(entries.len());
        sums.extend(entries.chunk_by(|a, b| a.0 == b.0).map(add));
        sums.shrink_to_fit();
        Self(sums)
    }

    fn read(token: Token<'_>) -> Result<Self, ParseError> {
        let entry = |item: Token<'_>| {
            let (name, value) = item.entry()?;
            if value.text.starts_with(['[', '{']) {
                return value.fail("a count is wanted here, as in ports:2 or gpu:1");
            }
            Ok((name.name()?, value.scalar()?.amount()))
        };
        let entries = token.list(&[';'], Limits::RESOURCE_NAMES)?.map(entry);
        let sum = Self::sum(entries.collect::<Result<Vec<_>, _>>()?);
        match sum.0.iter().find(|(_, quantity)| *quantity > Quantity::MAX_SCALAR) {
            Some((name, _)) => token.blame(Err(super::quantity::too_large(name))),
            None => Ok(sum),
        }
    }
}

impl From<&Resources> for Quantities {
    fn from(resources: &Resources) -> Self {
        let most = Quantity::MAX_SCALAR;
        let mut sum = Self::sum(resources.iter().map(|r| (r.kind.name.clone(), r.amount())));
        sum.0.iter_mut().for_each(|(_, quantity)| *quantity = most.min(*quantity));
        sum
    }
}

impl FromStr for Quantities {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::read(Token::new(text))
    }
}

impl fmt::Display for Quantities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(f, self.iter(), ";", |f, (name, quantity)| write!(f, "{name}:{quantity}"))
    }
}

serde_as_text!(Quantities);

/// The least that is worth offering: alternatives joined by `|`, such as `cpus:1;mem:512|gpu:1`,
/// of which an offer must meet one. The empty value lets anything pass.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shapes(Vec<Quantities>);

impl Shapes {
    /// Whether `resources` holds at least one of the alternatives.
    pub fn are_met_by(&self, resources: &Resources) -> bool {
        self.are_met(|name| resources.amount(name))
    }

    /// The smallest amount of `name` in any alternative that is more than `floor`.
    pub(crate) fn least_above(&self, name: &Name, floor: Amount) -> Option<Amount> {
        let amounts = self.0.iter().filter_map(|shape| shape.get(name.as_str()));
        amounts.map(Quantity::amount).filter(|&amount| amount > floor).min()
    }

    pub(crate) fn are_met(&self, amount: impl Fn(&Name) -> Amount) -> bool {
        self.0.is_empty()
            || self.0.iter().any(|shape| shape.amounts().all(|(name, least)| amount(name) >= least))
    }
}

impl FromStr for Shapes {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let shapes = Token::new(text).list(&['|'], Limits::CLAUSES)?.map(Quantities::read);
        let shapes: Vec<_> = shapes.collect::<Result<_, _>>()?;
        Ok(Self(if shapes.iter().any(Quantities::is_empty) { Vec::new() } else { shapes }))
    }
}

impl fmt::Display for Shapes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        join(f, &self.0, "|", |f, shape| shape.fmt(f))
    }
}

serde_as_text!(Shapes);
