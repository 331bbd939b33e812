//! Nodes, from the output of `docker node inspect`.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::net::IpAddr;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer};

use super::generic::{Advertised, Value};
use super::kind::{CPUS, MEMORY};
use super::source::Source;
use super::units::{Bytes, NanoCpus};
use crate::error::{Error, Quoted, Result, check_length};
use crate::{Resource, Resources};

const HOW_TO_MAKE: &str = "write the file with `docker node inspect $(docker node ls -q)`";

#[derive(Debug, Deserialize)]
#[serde(try_from = "Inspected")]
pub(super) struct Node {
    pub id: String,
    pub hostname: String,
    pub role: String,
    pub os: String,
    pub architecture: String,
    pub address: Option<IpAddr>,
    pub labels: BTreeMap<String, String>,
    pub engine_labels: BTreeMap<String, String>,
    /// Whether the node is ready, and neither paused nor drained.
    pub is_available: bool,
    pub generic: Advertised,
    /// The node's CPUs, memory and generic resources together.
    pub resources: Resources,
}

impl Node {
    pub fn name(&self) -> &str {
        if self.hostname.is_empty() { &self.id } else { &self.hostname }
    }
}

/// Reads any number of JSON values, each a node or an array of nodes. A shell loop over
/// `docker node inspect` writes several, and so does `--format json`.
pub(super) fn read(source: &Source<'_>) -> Result<Vec<Node>> {
    let (mut nodes, mut ids) = (Vec::new(), HashSet::new());
    for batch in serde_json::Deserializer::from_str(&source.text).into_iter() {
        let Batch(batch) = batch.map_err(|error| {
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            let hint = if error.is_data() { String::new() } else { format!("; {HOW_TO_MAKE}") };
            Error::invalid(format_args!("{cause}{hint}")).within(source.at(error.line().max(1)))
        })?;
        // `docker node inspect self m1` lists one node twice.
        nodes.extend(
            batch.into_iter().filter(|node| node.id.is_empty() || ids.insert(node.id.clone())),
        );
    }
    if nodes.is_empty() {
        return Err(
            Error::invalid(format_args!("there are no nodes; {HOW_TO_MAKE}")).within(source.name)
        );
    }
    Ok(nodes)
}

struct Batch(Vec<Node>);

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Vec<Node>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "nodes; {HOW_TO_MAKE}")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, nodes: A) -> Result<Vec<Node>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(nodes))
            }

            fn visit_map<A: MapAccess<'de>>(self, node: A) -> Result<Vec<Node>, A::Error> {
                Ok(vec![Node::deserialize(MapAccessDeserializer::new(node))?])
            }
        }

        deserializer.deserialize_any(Visitor).map(Self)
    }
}

// The fields below have defaults because Docker leaves out a field that is zero or empty. Maps and
// lists are optional because Docker may write an empty one as null.

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "a node from `docker node inspect`")]
struct Inspected {
    #[serde(rename = "ID")]
    id: String,
    spec: Spec,
    description: Option<Description>,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "the Spec object of a node")]
struct Spec {
    labels: Option<BTreeMap<String, String>>,
    role: String,
    availability: Availability,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Availability {
    #[default]
    Active,
    Pause,
    Drain,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
#[serde(
    expecting = "the Status object of `docker node inspect`; `docker node ls` tells too little"
)]
struct Status {
    state: State,
    addr: String,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum State {
    #[default]
    Ready,
    Down,
    Disconnected,
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "the Description object of a node")]
struct Description {
    hostname: String,
    platform: Platform,
    resources: Capacity,
    engine: Engine,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "a Platform object")]
struct Platform {
    architecture: String,
    #[serde(rename = "OS")]
    os: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "an Engine object")]
struct Engine {
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "a Resources object")]
struct Capacity {
    #[serde(rename = "NanoCPUs")]
    nano_cpus: NanoCpus,
    memory_bytes: Bytes,
    generic_resources: Option<Vec<Generic>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", expecting = "a generic resource")]
struct Generic {
    named_resource_spec: Option<Term<String>>,
    discrete_resource_spec: Option<Term<i64>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase", expecting = "an object with a Kind and a Value")]
struct Term<T: Default> {
    kind: String,
    value: T,
}

impl Capacity {
    fn read(self) -> Result<(Advertised, Resources)> {
        let mut generic = Advertised::default();
        for item in self.generic_resources.unwrap_or_default() {
            match (item.named_resource_spec, item.discrete_resource_spec) {
                (Some(term), None) => generic.add(&term.kind, Value::Name(term.value))?,
                (None, Some(term)) => generic.add(&term.kind, Value::Count(term.value))?,
                _ => {
                    let cause =
                        "a generic resource is a NamedResourceSpec or a DiscreteResourceSpec";
                    return Err(Error::invalid(cause));
                }
            }
        }
        let cpus = Resource::scalar(CPUS, self.nano_cpus.capacity())?;
        let memory = Resource::scalar(MEMORY, self.memory_bytes.capacity())?;
        let resources = generic.resources()?.checked_add(&Resources::new([cpus, memory])?)?;
        Ok((generic, resources))
    }
}

impl TryFrom<Inspected> for Node {
    type Error = Error;

    fn try_from(Inspected { id, spec, description, status }: Inspected) -> Result<Self> {
        let Description { hostname, platform, resources, engine } =
            description.ok_or_else(|| {
                Error::invalid(format_args!(
                    "this has no Description, so it is no node; {HOW_TO_MAKE}"
                ))
            })?;
        check_length("hostname", &hostname).and_then(|()| check_length("ID", &id))?;
        let (generic, resources) = resources
            .read()
            .map_err(|error| error.within(format_args!("node {}", Quoted(&hostname))))?;
        Ok(Self {
            id,
            hostname,
            role: spec.role,
            os: platform.os,
            architecture: platform.architecture,
            address: status.addr.parse().ok(),
            labels: spec.labels.unwrap_or_default(),
            engine_labels: engine.labels.unwrap_or_default(),
            is_available: spec.availability == Availability::Active && status.state == State::Ready,
            generic,
            resources,
        })
    }
}
