//! Which agents pass constraints.

use fairshard::Field;

use super::super::call::{Attribute, Groups, Machine, Rule, Test};
use super::Purpose;

pub fn admit(groups: &Groups, machine: &Machine, purpose: Purpose) -> bool {
    groups.is_empty()
        || groups.iter().any(|group| group.iter().all(|rule| holds(rule, machine, purpose)))
}

pub fn attribute(machine: &Machine, name: &str) -> Option<Attribute> {
    machine.attributes.iter().find(|(listed, _)| *listed == name).map(|(_, value)| *value)
}

fn holds(rule: &Rule, machine: &Machine, purpose: Purpose) -> bool {
    let text = match rule.field {
        Field::Hostname => Some(machine.hostname.unwrap_or(&machine.name)),
        Field::Region => machine.region,
        Field::Zone => machine.zone,
        Field::Attribute(name) => match (attribute(machine, name), rule.test) {
            (None, _) => None,
            (Some(Attribute::Text(text)), _) => Some(text),
            (Some(_), Test::Exists) => return !rule.negated,
            (Some(Attribute::Scalar(value)), Test::Equals(text))
                if purpose == Purpose::Placement =>
            {
                return (text.parse() == Ok(value as f64)) != rule.negated;
            }
            (Some(Attribute::Scalar(value)), Test::Matches(_, matches))
                if purpose == Purpose::Placement =>
            {
                return matches(&value.to_string()) != rule.negated;
            }
            (Some(Attribute::Range(low, high)), Test::Matches(_, matches))
                if purpose == Purpose::Placement =>
            {
                return matches(&format!("[{low}-{high}]")) != rule.negated;
            }
            (Some(_), _) => return true,
        },
        other => unreachable!("{other:?} is never generated"),
    };
    let passes = text.is_some_and(|text| match rule.test {
        Test::Exists => true,
        Test::Equals(wanted) => text == wanted,
        Test::Matches(_, matches) => matches(text),
    });
    passes != rule.negated
}
