//! Constraints as the event log spells them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::constraint::{Domain, Subject, Test, check_size};
use super::{Constraint, Constraints, Field, number};
use crate::error::{Error, Result};

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a constraint object")]
pub(super) struct Wire {
    #[serde(skip_serializing_if = "Option::is_none")]
    attribute: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<Domain>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exists: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    equals: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_equals: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    matches: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_matches: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at_least: Option<WireBound>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_at_least: Option<WireBound>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at_most: Option<WireBound>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_at_most: Option<WireBound>,
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct WireBound(#[serde(deserialize_with = "number::parse")] f64);

impl Wire {
    fn read(self) -> Result<Constraint> {
        let field = match (&self.attribute, self.field) {
            (Some(name), None) => Field::Attribute(name),
            (None, Some(Domain::Hostname)) => Field::Hostname,
            (None, Some(Domain::Region)) => Field::Region,
            (None, Some(Domain::Zone)) => Field::Zone,
            _ => return Err(Error::invalid("a constraint needs either `attribute` or `field`")),
        };
        // Each entry is a test, if it was given, and whether it is negated.
        let tests = [
            (self.exists.map(|_| Constraint::exists(field)), self.exists == Some(false)),
            (self.equals.map(|text| Constraint::equals(field, &text)), false),
            (self.not_equals.map(|text| Constraint::equals(field, &text)), true),
            (self.matches.map(|text| Constraint::matches(field, &text)), false),
            (self.not_matches.map(|text| Constraint::matches(field, &text)), true),
            (self.at_least.map(|bound| Constraint::at_least(field, bound.0)), false),
            (self.not_at_least.map(|bound| Constraint::at_least(field, bound.0)), true),
            (self.at_most.map(|bound| Constraint::at_most(field, bound.0)), false),
            (self.not_at_most.map(|bound| Constraint::at_most(field, bound.0)), true),
        ];
        let mut given = tests.into_iter().filter_map(|(test, negated)| Some((test?, negated)));
        match (given.next(), given.next()) {
            (Some((test, negated)), None) => Ok(Constraint { negated, ..test? }),
            _ => Err(Error::invalid(
                "a constraint needs exactly one of `exists`, `equals`, `matches`, `at_least` and \
                 `at_most`, of which all but the first may start with `not_`",
            )),
        }
    }

    fn write(constraint: &Constraint) -> Self {
        let mut wire = Self::default();
        match &constraint.subject {
            Subject::Attribute(name) => wire.attribute = Some(name.to_string()),
            Subject::Domain(domain) => wire.field = Some(*domain),
        }
        match (&constraint.test, constraint.negated) {
            (Test::Exists, negated) => wire.exists = Some(!negated),
            (Test::Equals(text), false) => wire.equals = Some(text.clone()),
            (Test::Equals(text), true) => wire.not_equals = Some(text.clone()),
            (Test::Matches(pattern), false) => wire.matches = Some(pattern.source().into()),
            (Test::Matches(pattern), true) => wire.not_matches = Some(pattern.source().into()),
            (Test::AtLeast(bound), false) => wire.at_least = Some(WireBound(bound.get())),
            (Test::AtLeast(bound), true) => wire.not_at_least = Some(WireBound(bound.get())),
            (Test::AtMost(bound), false) => wire.at_most = Some(WireBound(bound.get())),
            (Test::AtMost(bound), true) => wire.not_at_most = Some(WireBound(bound.get())),
        }
        wire
    }
}

impl TryFrom<Vec<Vec<Wire>>> for Constraints {
    type Error = Error;

    fn try_from(groups: Vec<Vec<Wire>>) -> Result<Self> {
        check_size(&groups)?;
        let read = |group: Vec<Wire>| group.into_iter().map(Wire::read).collect();
        Self::any(groups.into_iter().map(read).collect::<Result<Vec<Vec<_>>>>()?)
    }
}

impl From<Constraints> for Vec<Vec<Wire>> {
    fn from(constraints: Constraints) -> Self {
        constraints.groups().iter().map(|group| group.iter().map(Wire::write).collect()).collect()
    }
}

impl fmt::Display for Constraints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
