//! Swarm's placement constraints and preferences.
//!
//! Swarm's constraints ignore case, match subnets and read every value as text, and the
//! allocator's do not. So they are evaluated here, and the allocator is told through attributes
//! which nodes passed.

use std::net::IpAddr;

use super::node::Node;
use crate::error::{Error, Quoted, Result};

/// A label of the node or of its engine. Case matters in a label's name, though nowhere else in
/// a constraint.
#[derive(Debug)]
pub(super) enum Label {
    Node(String),
    Engine(String),
}

impl Label {
    pub fn parse(key: &str) -> Option<Self> {
        let after = |prefix: &str| {
            let (start, name) = key.split_at_checked(prefix.len())?;
            (start.eq_ignore_ascii_case(prefix) && !name.is_empty()).then(|| name.to_owned())
        };
        after("node.labels.").map(Self::Node).or_else(|| after("engine.labels.").map(Self::Engine))
    }

    /// The label's value on `node`, which is empty if the node does not have the label.
    pub fn on<'a>(&self, node: &'a Node) -> &'a str {
        let value = match self {
            Self::Node(name) => node.labels.get(name),
            Self::Engine(name) => node.engine_labels.get(name),
        };
        value.map_or("", String::as_str)
    }
}

#[derive(Debug)]
pub(super) struct Constraint {
    /// The constraint as it was written, for messages.
    pub text: String,
    subject: Subject,
    value: String,
    negated: bool,
}

#[derive(Debug)]
enum Subject {
    Field(fn(&Node) -> &str),
    Label(Label),
    Address(Subnet),
    /// Swarm cannot evaluate the constraint, so no node passes under either operator. The text
    /// says why.
    Unknown(&'static str),
}

impl Constraint {
    pub fn parse(text: &str) -> Result<Self> {
        let fail = |cause: &str| Err(Error::invalid(format_args!("{} {cause}", Quoted(text))));
        let (key, value, negated) = match (text.split_once("=="), text.split_once("!=")) {
            (Some((key, value)), _) => (key.trim(), value.trim(), false),
            (_, Some((key, value))) => (key.trim(), value.trim(), true),
            _ => return fail("needs the operator == or !="),
        };
        let holds_only = |text: &str, others: &str| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let starts_well = key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if key.len() < 2 || !starts_well || !holds_only(key, "-_.") {
            return fail("needs a key such as node.role, made of letters, digits and -_.");
        }
        if value.is_empty() || !holds_only(value, " \t\n\r\x0c:-_.*()?+[]\\^$|/") {
            return fail(
                r"needs a value without quotes, made of letters, digits, spaces and :-_.*()?+[]\^$|/",
            );
        }
        let subject = match key.to_ascii_lowercase().as_str() {
            "node.id" => Subject::Field(|node| &node.id),
            "node.hostname" => Subject::Field(|node| &node.hostname),
            "node.role" => Subject::Field(|node| &node.role),
            "node.platform.os" => Subject::Field(|node| &node.os),
            "node.platform.arch" => Subject::Field(|node| &node.architecture),
            "node.ip" => Subnet::parse(value)
                .map_or(Subject::Unknown("its value is no address or subnet"), Subject::Address),
            _ => Label::parse(key)
                .map_or(Subject::Unknown("Swarm does not know its key"), Subject::Label),
        };
        Ok(Self { text: text.into(), subject, value: value.into(), negated })
    }

    /// Says why the constraint can match no node in any cluster, if that is so.
    pub fn flaw(&self) -> Option<&'static str> {
        if let Subject::Unknown(flaw) = self.subject { Some(flaw) } else { None }
    }

    pub fn admits(&self, node: &Node) -> bool {
        let is_equal = match &self.subject {
            Subject::Field(field) => field(node).eq_ignore_ascii_case(&self.value),
            Subject::Label(label) => label.on(node).eq_ignore_ascii_case(&self.value),
            Subject::Address(subnet) => {
                node.address.is_some_and(|address| subnet.contains(address))
            }
            Subject::Unknown(_) => return false,
        };
        is_equal != self.negated
    }
}

/// A single address is a subnet with no host bits.
#[derive(Debug)]
struct Subnet {
    address: IpAddr,
    host_bits: u32,
}

impl Subnet {
    fn parse(text: &str) -> Option<Self> {
        let Some((address, prefix)) = text.split_once('/') else {
            return Some(Self { address: text.parse().ok()?, host_bits: 0 });
        };
        let address: IpAddr = address.parse().ok()?;
        let width: u32 = if address.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.parse().ok().filter(|_| !prefix.starts_with('+'))?;
        Some(Self { address, host_bits: width.checked_sub(prefix)? })
    }

    fn contains(&self, address: IpAddr) -> bool {
        let network = |address| {
            let wide = match address {
                IpAddr::V4(address) => address.to_ipv6_mapped(),
                IpAddr::V6(address) => address,
            };
            (wide.to_ipv4_mapped().is_some(), wide.to_bits().checked_shr(self.host_bits))
        };
        network(address) == network(self.address)
    }
}
