//! Constraints on which agents a framework or a request takes.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attributes::Attribute;
use super::constraint_json::Wire;
use super::intern::{Interned, Table};
use super::pattern::Pattern;
use super::{AttributeValue, Attributes, Name, Quantity, number};
use crate::Limits;
use crate::error::{Error, Quoted, Result, check_length, check_limit};

pub(super) static GROUPS: Table<Vec<Vec<Constraint>>> = Table::new();

/// What a [`Constraint`] reads on an agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field<'a> {
    /// The first attribute of this name.
    Attribute(&'a str),
    /// The hostname.
    Hostname,
    /// The region.
    Region,
    /// The zone.
    Zone,
}

/// One test of an agent.
///
/// If the value is missing, every test is false and its negation true. On an attribute that is a
/// number or ranges, offers and requests differ:
///
/// | test, negated or not | for offers, as in Mesos | in a request |
/// |---|---|---|
/// | `equals` | passes | compares a number by value, and passes on ranges |
/// | `matches` | passes | reads the attribute as it was written |
///
/// It prints as a phrase, such as `rack equals "r1"`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Constraint {
    pub(super) subject: Subject,
    pub(super) test: Test,
    pub(super) negated: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Attribute(Name),
    Domain(Domain),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Domain {
    Hostname,
    Region,
    Zone,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Test {
    Exists,
    Equals(Box<str>),
    Matches(Pattern),
    AtLeast(Bound),
    AtMost(Bound),
}

/// A finite number, kept as its bits so that it can be hashed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Bound(u64);

impl Bound {
    fn new(number: f64) -> Result<Self> {
        if !number.is_finite() {
            return Err(Error::invalid(format_args!("the bound {number} is not a finite number")));
        }
        // Adding zero turns -0 into 0, so that equal numbers have equal bits.
        Ok(Self((number + 0.0).to_bits()))
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// All that constraints can read on an agent.
#[derive(Debug, Clone, Default)]
pub(crate) struct Facts {
    pub hostname: Arc<str>,
    pub region: Option<Box<str>>,
    pub zone: Option<Box<str>>,
    pub attributes: Attributes,
}

/// How `equals` and `matches` treat an attribute that is a number or ranges.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Scalars {
    /// They pass, negated or not. This is Mesos's rule for offers.
    Pass,
    /// `equals` compares a number by value, and `matches` reads what was written.
    ByValue,
}

impl Constraint {
    /// The field is there.
    pub fn exists(field: Field<'_>) -> Result<Self> {
        Self::new(field, Test::Exists)
    }

    /// The field is exactly `text`.
    pub fn equals(field: Field<'_>, text: &str) -> Result<Self> {
        check_length("value", text)?;
        Self::new(field, Test::Equals(text.into()))
    }

    /// The regular expression, in the syntax of RE2, matches the whole field.
    pub fn matches(field: Field<'_>, pattern: &str) -> Result<Self> {
        Self::new(field, Test::Matches(Pattern::new(pattern)?))
    }

    /// The field is a number, and no less than `bound`. As a number, 12.10 is less than 12.2.
    pub fn at_least(field: Field<'_>, bound: impl Into<f64>) -> Result<Self> {
        Self::new(field, Test::AtLeast(Bound::new(bound.into())?))
    }

    /// The field is a number, and no more than `bound`.
    pub fn at_most(field: Field<'_>, bound: impl Into<f64>) -> Result<Self> {
        Self::new(field, Test::AtMost(Bound::new(bound.into())?))
    }

    /// The negated form, such as `not_equals` for `equals`.
    #[must_use]
    pub fn negated(self) -> Self {
        Self { negated: !self.negated, ..self }
    }

    /// What it counts toward [`Limits::TOTAL_REGEX_BYTES`].
    pub(crate) fn pattern_bytes(&self) -> usize {
        match &self.test {
            Test::Matches(pattern) => pattern.bytes(),
            _ => 0,
        }
    }

    fn new(field: Field<'_>, test: Test) -> Result<Self> {
        let subject = match field {
            Field::Attribute(name) => Subject::Attribute(Name::new(name)?),
            Field::Hostname => Subject::Domain(Domain::Hostname),
            Field::Region => Subject::Domain(Domain::Region),
            Field::Zone => Subject::Domain(Domain::Zone),
        };
        Ok(Self { subject, test, negated: false })
    }

    /// The hostname that it compares with, if it does.
    fn hostname(&self) -> Option<&str> {
        match (&self.subject, &self.test) {
            (Subject::Domain(Domain::Hostname), Test::Equals(text)) => Some(text),
            _ => None,
        }
    }

    fn holds(&self, facts: &Facts, scalars: Scalars) -> bool {
        let text = match &self.subject {
            Subject::Domain(Domain::Hostname) => Some(&*facts.hostname),
            Subject::Domain(Domain::Region) => facts.region.as_deref(),
            Subject::Domain(Domain::Zone) => facts.zone.as_deref(),
            Subject::Attribute(name) => match facts.attributes.find(name) {
                Some(attribute) => {
                    return self.skips(attribute, scalars) || self.holds_when_read(attribute);
                }
                None => None,
            },
        };
        text.is_some_and(|text| self.test.accepts(text)) != self.negated
    }

    /// Whether the constraint passes without reading the attribute's value.
    fn skips(&self, attribute: &Attribute, scalars: Scalars) -> bool {
        match (&self.test, scalars) {
            (Test::Equals(_) | Test::Matches(_), Scalars::Pass) => !attribute.is_text(),
            (Test::Equals(_), _) => matches!(attribute.value, AttributeValue::Ranges(_)),
            _ => false,
        }
    }

    fn holds_when_read(&self, attribute: &Attribute) -> bool {
        let passes = match (&self.test, &attribute.value) {
            (Test::Equals(text), AttributeValue::Scalar(value)) => {
                Quantity::read(text) == Some(Ok(*value))
            }
            (test, _) => test.accepts(attribute.written()),
        };
        passes != self.negated
    }
}

impl Test {
    fn accepts(&self, text: &str) -> bool {
        match self {
            Self::Exists => true,
            Self::Equals(wanted) => text == &**wanted,
            Self::Matches(pattern) => pattern.matches(text),
            Self::AtLeast(bound) => number::finite(text).is_some_and(|n| n >= bound.get()),
            Self::AtMost(bound) => number::finite(text).is_some_and(|n| n <= bound.get()),
        }
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let subject = match &self.subject {
            Subject::Attribute(name) => name.as_str(),
            Subject::Domain(Domain::Hostname) => "hostname",
            Subject::Domain(Domain::Region) => "region",
            Subject::Domain(Domain::Zone) => "zone",
        };
        let verb = |plain, negated| if self.negated { negated } else { plain };
        write!(f, "{subject} ")?;
        match &self.test {
            Test::Exists => f.write_str(verb("exists", "does not exist")),
            Test::Equals(text) => {
                write!(f, "{} {}", verb("equals", "does not equal"), Quoted(text))
            }
            Test::Matches(pattern) => {
                write!(f, "{} {}", verb("matches", "does not match"), Quoted(pattern.source()))
            }
            Test::AtLeast(bound) => write!(f, "{} at least {}", verb("is", "is not"), bound.get()),
            Test::AtMost(bound) => write!(f, "{} at most {}", verb("is", "is not"), bound.get()),
        }
    }
}

/// Groups of constraints. An agent passes if it meets all of any one group, or if there are none.
///
/// Equal values share their storage, so they are cheap to clone, compare and hash.
///
/// ```
/// use fairshard::{Constraint, Constraints, Field};
///
/// let rack = Constraint::matches(Field::Attribute("rack"), "r[0-9]")?;
/// let east = Constraint::equals(Field::Zone, "east")?;
/// let either = Constraints::any([[rack], [east.negated()]])?;
/// # Ok::<(), fairshard::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<Vec<Wire>>", into = "Vec<Vec<Wire>>")]
pub struct Constraints(Option<Interned<Vec<Vec<Constraint>>>>);

impl Constraints {
    /// One group.
    pub fn all(constraints: impl IntoIterator<Item = Constraint>) -> Result<Self> {
        Self::any([constraints])
    }

    /// Several groups, of which one must hold.
    pub fn any(
        groups: impl IntoIterator<Item = impl IntoIterator<Item = Constraint>>,
    ) -> Result<Self> {
        let groups: Vec<Vec<_>> = groups.into_iter().map(Vec::from_iter).collect();
        check_size(&groups)?;
        Ok(Self((!groups.is_empty()).then(|| GROUPS.intern(groups))))
    }

    /// Whether there are no groups.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn admit(&self, facts: &Facts, scalars: Scalars) -> bool {
        self.is_empty()
            || self.groups().iter().any(|group| group.iter().all(|c| c.holds(facts, scalars)))
    }

    /// The hostnames that some constraint says an agent must have, or must not.
    pub(crate) fn hostnames(&self) -> impl Iterator<Item = &str> {
        self.iter().filter_map(Constraint::hostname)
    }

    /// What they come to for an agent that has none of those. It is `None` if no such agent passes.
    pub(crate) fn for_other_hosts(&self) -> Option<Self> {
        let is_open =
            |group: &&Vec<Constraint>| group.iter().all(|c| c.negated || c.hostname().is_none());
        let rest = |group: &Vec<Constraint>| {
            Vec::from_iter(group.iter().filter(|c| c.hostname().is_none()).cloned())
        };
        let groups = Vec::from_iter(self.groups().iter().filter(is_open).map(rest));
        match self.is_empty() || groups.iter().any(Vec::is_empty) {
            true => Some(Self::default()),
            false => (!groups.is_empty()).then(|| Self(Some(GROUPS.intern(groups)))),
        }
    }

    /// The first constraint that the agent fails. With several groups no one constraint is to
    /// blame, and the answer is `None`.
    pub(crate) fn first_failing(&self, facts: &Facts, scalars: Scalars) -> Option<&Constraint> {
        let [group] = self.groups() else { return None };
        group.iter().find(|constraint| !constraint.holds(facts, scalars))
    }

    /// A constraint, of any group, that passes for offers only because the attribute is a number
    /// or ranges. It would fail if the value were read.
    #[cfg(feature = "log")]
    pub(crate) fn passes_unread(&self, facts: &Facts) -> Option<&Constraint> {
        self.iter().find(|constraint| {
            let Subject::Attribute(name) = &constraint.subject else { return false };
            facts.attributes.find(name).is_some_and(|attribute| {
                constraint.skips(attribute, Scalars::Pass) && !constraint.holds_when_read(attribute)
            })
        })
    }

    /// The constraints of all groups.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Constraint> {
        self.groups().iter().flatten()
    }

    /// Each way to loosen them by one step, with the constraint that it drops. Several groups go whole.
    pub(crate) fn loosened(&self) -> Vec<(Option<&Constraint>, Self)> {
        let [group] = self.groups() else {
            return Vec::from_iter((!self.is_empty()).then(|| (None, Self::default())));
        };
        let without = |dropped: &Constraint| {
            let others = Vec::from_iter(group.iter().filter(|&other| other != dropped).cloned());
            Self((!others.is_empty()).then(|| GROUPS.intern(vec![others])))
        };
        group.iter().map(|dropped| (Some(dropped), without(dropped))).collect()
    }

    pub(super) fn groups(&self) -> &[Vec<Constraint>] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

pub(super) fn check_size<T>(groups: &[Vec<T>]) -> Result<()> {
    check_limit("constraints", groups.iter().map(|group| group.len().max(1)).sum(), Limits::CLAUSES)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(attributes: &str) -> Facts {
        Facts { attributes: attributes.parse().unwrap(), ..Facts::default() }
    }

    fn equals(name: &str, text: &str) -> Constraint {
        Constraint::equals(Field::Attribute(name), text).unwrap()
    }

    #[test]
    fn a_failing_constraint_is_named_only_in_a_lone_group() {
        let (facts, level, os) =
            (facts("level:2;os:bsd"), equals("level", "3"), equals("os", "linux"));
        let one = Constraints::all([level.clone(), os.clone()]).unwrap();
        assert_eq!(one.first_failing(&facts, Scalars::ByValue), Some(&level));
        assert_eq!(one.first_failing(&facts, Scalars::Pass), Some(&os));
        let two = Constraints::any([[level], [os]]).unwrap();
        assert_eq!(two.first_failing(&facts, Scalars::ByValue), None);
    }

    #[test]
    fn a_constraint_passes_unread_only_if_reading_would_fail_it() {
        let level = Constraints::all([equals("level", "3")]).unwrap();
        for (attributes, is_unread) in [
            ("level:2", true),
            ("level:[1-5]", true),
            ("level:3.0", false),
            ("level:high", false),
            ("", false),
        ] {
            assert_eq!(
                level.passes_unread(&facts(attributes)).is_some(),
                is_unread,
                "{attributes}"
            );
        }
    }
}
