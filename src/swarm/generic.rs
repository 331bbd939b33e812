//! Generic resources: what a node advertises, what a task asks for, and what it is told.

use std::collections::BTreeMap;

use super::kind::Kind;
use crate::error::{Error, ErrorKind, Quoted, Result, check_limit};
use crate::resources::Type;
use crate::{Allocator, Limits, Quantity, Request, Resource, Resources, Strategy};

/// Reads a node's `--node-generic-resource` terms.
///
/// A kind with one integer, `SSD=3`, becomes a scalar. A kind with no integers, `GPU=UID1` and
/// `GPU=UID2`, becomes a set. A term is never split at commas.
///
/// # Errors
///
/// A term without exactly one `=`, an empty kind or name, a negative count, a name given twice,
/// or a kind that has a count and anything else.
pub fn node_resources(terms: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Resources> {
    Advertised::of_terms(terms)?.resources()
}

/// A request for one task with `resources` and a service's `--generic-resource` terms, such as
/// `GPU=2`, to be [spread](Strategy::Spread) as Swarm does.
///
/// As in Swarm, zero of a named kind takes every free name on the task's agent, which is logged
/// as a warning. Zero asks for nothing if the agents have the kind only as a count. To tell the
/// two apart, a zero scans the agents that `allocator` has now.
///
/// # Errors
///
/// Those of [`node_resources`], a name where a count must be, or two kinds that differ only in
/// case, since they would set one variable.
pub fn request(
    allocator: &Allocator,
    name: impl Into<String>,
    resources: &Resources,
    terms: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<Request> {
    let mut asks = Asks::default();
    for (kind, values) in Advertised::of_terms(terms)?.0 {
        let count = count_of(&kind, &values)?.ok_or_else(|| {
            Error::invalid(format_args!("a task asks for a count of {kind}, and cannot name one"))
        })?;
        asks.add(kind, count)?;
    }
    let mut request = Request::new(name, resources.checked_add(&asks.resources()?)?);
    for kind in asks.zeros() {
        let name = kind.resource_name();
        let exists_as = |wanted: Type| {
            let mut agents = allocator.agents().filter_map(|(id, _)| allocator.agent(id));
            agents.any(|a| a.total.iter().any(|r| r.name() == name && r.value.type_of() == wanted))
        };
        if exists_as(Type::Set) || !exists_as(Type::Scalar) {
            tracing::warn!("{}", takes_all(kind));
            request = request.all_of(name);
        }
    }
    Ok(request.strategy(Strategy::Spread))
}

/// The `DOCKER_RESOURCE_<KIND>` variables of a task that runs on `resources`: a count for each
/// scalar and the names of each set. `cpus`, `mem`, `ports` and other ranges give none.
///
/// # Errors
///
/// Two kinds differ only in case, so that they would set one variable.
pub fn environment(resources: &Resources) -> Result<BTreeMap<String, String>> {
    let (mut variables, mut kinds) = (BTreeMap::new(), BTreeMap::new());
    // A resource has one item for each reservation, and they all go into one variable.
    for run in resources.items().chunk_by(|a, b| a.name() == b.name()) {
        let Some(kind) = Kind::of_resource(run[0].name()) else { continue };
        let value = match run[0].value.type_of() {
            Type::Ranges => continue,
            Type::Scalar => {
                Quantity::saturating(run.iter().map(Resource::amount).sum()).to_string()
            }
            Type::Set => {
                let mut names: Vec<_> = run.iter().flat_map(Resource::members).collect();
                names.sort_unstable();
                names.join(",")
            }
        };
        if let Some(other) = kinds.insert(kind.variable(), kind.clone()) {
            return Err(one_variable(&other, &kind));
        }
        variables.insert(kind.variable(), value);
    }
    Ok(variables)
}

/// One value of a kind on a node.
#[derive(Debug)]
pub(super) enum Value {
    Count(i64),
    Name(String),
}

/// The values that a node advertises for each kind, in their order. They are checked when
/// [`resources`](Self::resources) converts them.
#[derive(Debug, Default)]
pub(super) struct Advertised(BTreeMap<Kind, Vec<Value>>);

impl Advertised {
    fn of_terms(terms: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut advertised = Self::default();
        for term in terms {
            let term = term.as_ref();
            let added = match term.split_once('=').filter(|(_, value)| !value.contains('=')) {
                Some((kind, value)) => {
                    let value = value.trim();
                    let value =
                        value.parse().map_or_else(|_| Value::Name(value.into()), Value::Count);
                    advertised.add(kind.trim(), value)
                }
                None => Err(Error::invalid("it needs exactly one \"=\", as in SSD=3 or GPU=UID1")),
            };
            added.map_err(|error| error.within(format_args!("term {}", Quoted(term))))?;
        }
        Ok(advertised)
    }

    pub fn add(&mut self, kind: &str, value: Value) -> Result<()> {
        let values = self.0.entry(Kind::new(kind)?).or_default();
        values.push(value);
        check_limit("names of one kind", values.len(), Limits::ITEMS)?;
        check_limit("kinds", self.0.len(), Limits::RESOURCE_NAMES)
    }

    pub fn resources(&self) -> Result<Resources> {
        let resource = |(kind, values): (&Kind, &Vec<Value>)| match count_of(kind, values)? {
            Some(count) => Resource::scalar(&kind.resource_name(), quantity(kind, count)?),
            None => Resource::set(&kind.resource_name(), self.names(kind, 0))
                .map_err(|error| error.within(format_args!("the names of {kind}"))),
        };
        Resources::new(self.0.iter().map(resource).collect::<Result<Vec<_>>>()?)
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.0.keys()
    }

    /// The names of `kind` in the order advertised, without the first `skipped`.
    pub fn names(&self, kind: &Kind, skipped: usize) -> impl Iterator<Item = &str> {
        let values = self.0.get(kind).and_then(|values| values.get(skipped..));
        values.unwrap_or_default().iter().filter_map(|value| match value {
            Value::Name(name) => Some(name.as_str()),
            Value::Count(_) => None,
        })
    }

    /// The first value of `kind`, which tells whether the kind is named or counted.
    pub fn get(&self, kind: &Kind) -> Option<&Value> {
        self.0.get(kind)?.first()
    }
}

/// Returns the count of a counted kind, or `None` if all the values are names.
fn count_of(kind: &Kind, values: &[Value]) -> Result<Option<i64>> {
    match values {
        [Value::Count(count)] => Ok(Some(*count)),
        _ if values.iter().all(|value| matches!(value, Value::Name(_))) => Ok(None),
        _ => Err(Error::invalid(format_args!(
            "{kind} is given more than once, and a number is a count, which must stand alone; \
             device indexes need a prefix, as in GPU=gpu0 and GPU=gpu1"
        ))),
    }
}

fn quantity(kind: &Kind, count: i64) -> Result<Quantity> {
    let units = u64::try_from(count)
        .map_err(|_| Error::invalid(format_args!("the count of {kind} is negative: {count}")))?;
    let (quantity, most) =
        (Quantity::from_thousandths(units.saturating_mul(1000)), Quantity::MAX_SCALAR);
    if quantity > most {
        let message =
            format_args!("the count of {kind} is too large: {count}, and the limit is {most}");
        return Err(Error::new(ErrorKind::LimitExceeded, message));
    }
    Ok(quantity)
}

/// The counts that one task asks for. They are keyed by the variable that each kind sets, so that
/// two kinds with one variable are noticed.
#[derive(Debug, Default)]
pub(super) struct Asks(BTreeMap<String, (Kind, Quantity)>);

impl Asks {
    pub fn add(&mut self, kind: Kind, count: i64) -> Result<()> {
        match self.0.get(&kind.variable()) {
            Some((other, _)) if *other == kind => {
                Err(Error::invalid(format_args!("{kind} is asked for more than once")))
            }
            Some((other, _)) => Err(one_variable(other, &kind)),
            None => {
                let quantity = quantity(&kind, count)?;
                self.0.insert(kind.variable(), (kind, quantity));
                Ok(())
            }
        }
    }

    pub fn resources(&self) -> Result<Resources> {
        let scalars =
            self.0.values().map(|(kind, count)| Resource::scalar(&kind.resource_name(), *count));
        Resources::new(scalars.collect::<Result<Vec<_>>>()?)
    }

    /// The kinds with a count of zero. They do not appear in [`resources`](Self::resources).
    pub fn zeros(&self) -> impl Iterator<Item = &Kind> {
        self.0.values().filter(|(_, count)| *count == Quantity::ZERO).map(|(kind, _)| kind)
    }
}

pub(super) fn takes_all(kind: &Kind) -> String {
    format!("asking for 0 of {kind} takes every free one on the node")
}

fn one_variable(first: &Kind, second: &Kind) -> Error {
    let variable = first.variable();
    Error::invalid(format_args!("{first} and {second} would both set {}", Quoted(&variable)))
}
