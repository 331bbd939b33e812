//! The parts of a compose file that bear on placement.

use std::num::IntErrorKind;

use super::constraint::{Constraint, Label};
use super::generic::Asks;
use super::kind::{CPUS, Kind, MEMORY};
use super::ports::{self, Port, PublishMode, Publishers};
use super::setting::{Context, Setting};
use super::units::{Bytes, NanoCpus};
use super::variables::Lookup;
use super::warnings::Warnings;
use super::yaml::{File, Value};
use super::{deployable, port_list};
use crate::error::{Error, Quoted, Result, check_label, check_limit};
use crate::{Limits, Resource, Resources};

const FLATTEN: &str = "plan the output of `docker compose config` to take it in";

/// Swarm allows 63 characters, of which the stack's name and a `_` take at least two.
const LONGEST_NAME: usize = 61;

pub(super) struct Stack {
    pub services: Vec<Service>,
    pub warnings: Warnings,
}

pub(super) struct Service {
    pub name: String,
    /// The file and the line that define the service.
    pub place: String,
    pub mode: Mode,
    /// The resources that one task takes.
    pub resources: Resources,
    /// The kinds that it asks for with a count of zero.
    pub zeros: Vec<Kind>,
    pub constraints: Vec<Constraint>,
    pub spread_over: Vec<Label>,
    /// Why Swarm would not create it, if an earlier service has one of its ports.
    pub port_conflict: Option<String>,
}

impl Service {
    /// What a message about the service starts with.
    pub fn heading(&self) -> String {
        format!("{}: service {}", self.place, Quoted(&self.name))
    }

    /// The kinds of generic resource that it asks for.
    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        let counted = self.resources.iter().filter_map(|asked| Kind::of_resource(asked.name()));
        counted.chain(self.zeros.iter().cloned())
    }
}

/// How many tasks a service has. Swarm's job modes count as these, since all the tasks of a job
/// start at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Replicated { replicas: u64, max_per_node: Option<u64> },
    Global,
}

pub(super) fn read(files: &[File], lookup: Lookup<'_>) -> Result<Stack> {
    let context = Context::new(lookup);
    deployable::check(files, &mut context.warnings.borrow_mut());
    let root = context.root(files)?;
    let (all, include) = (root.get("services")?, root.get("include")?);
    if include.is_set() {
        include.warn(format_args!("`include` is not followed; {FLATTEN}"));
    } else if !all.is_set() {
        return Err(all.invalid("there are none, and a compose file lists them under this key"));
    }
    let names = all.keys()?;
    check_limit("services", names.len(), Limits::ITEMS).map_err(|error| all.blame(error))?;
    let mut publishers = Publishers::default();
    let services =
        names.into_iter().map(|name| service(name, &extended(&all, name)?, &mut publishers));
    Ok(Stack { services: services.collect::<Result<_>>()?, warnings: context.warnings.take() })
}

/// The service `name`, with what it inherits through `extends` from services of the same file.
fn extended<'a>(all: &Setting<'a>, name: &'a str) -> Result<Setting<'a>> {
    let mut service = all.get(name)?;
    let mut extends = service.get("extends")?;
    for _ in 0..=Limits::DEPTH {
        let target = match extends.value() {
            Some(Value::Map(_)) if extends.get("file")?.is_set() => {
                extends.warn(format_args!("`extends` is not followed into a file; {FLATTEN}"));
                return Ok(service);
            }
            Some(Value::Map(_)) => extends.get("service")?,
            _ => extends,
        };
        let Some(base) = target.read(|name| Ok(name.to_owned()))? else { return Ok(service) };
        let base = all.in_file_of(&target).find(&base)?.ok_or_else(|| {
            target.invalid(format_args!("there is no service {} to extend", Quoted(&base)))
        })?;
        service.inherit(&base);
        extends = base.get("extends")?;
    }
    Err(service.invalid(format_args!("`extends` loops, or is over {} deep", Limits::DEPTH)))
}

fn service<'a>(
    name: &'a str,
    service: &Setting<'_>,
    publishers: &mut Publishers<'a>,
) -> Result<Service> {
    check_label("name of a service", name).map_err(|error| error.within(service.place()))?;
    check_name_and_image(name, service)?;
    let deploy = service.get("deploy")?;
    let (placement, resources) = (deploy.get("placement")?, deploy.get("resources")?);
    let misplaced = resources.get("limits")?.get("generic_resources")?;
    if misplaced.is_set() {
        return Err(misplaced.invalid("these go under `reservations`, not under `limits`"));
    }
    let reserved = resources.get("reservations")?;
    let ports = port_list::read(service)?;
    check_endpoint_mode(&deploy.get("endpoint_mode")?, &ports);
    let port_conflict = publishers.publish(name, &ports);
    if let Some(conflict) = &port_conflict {
        service.refuse(conflict);
    }
    let asks = generic_resources(&reserved.get("generic_resources")?)?;
    let built_in =
        [cpus(&reserved.get("cpus")?)?, memory(&reserved.get("memory")?)?, ports::on_host(&ports)?];
    let resources = asks.resources().and_then(|asks| asks.checked_add(&Resources::new(built_in)?));
    Ok(Service {
        name: name.into(),
        place: service.place(),
        mode: mode(service, &deploy, &placement)?,
        resources: resources.map_err(|error| reserved.blame(error))?,
        zeros: asks.zeros().cloned().collect(),
        constraints: constraints(&placement.get("constraints")?)?,
        spread_over: preferences(&placement.get("preferences")?)?,
        port_conflict,
    })
}

fn check_name_and_image(name: &str, service: &Setting<'_>) -> Result<()> {
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
        service.refuse(format_args!(
            "the name {} has more than letters, digits and ._-",
            Quoted(name)
        ));
    } else if name.contains('.') || name.ends_with(['_', '-']) || name.len() > LONGEST_NAME {
        service.refuse(format_args!(
            "Swarm needs a DNS label, so the name {} can have no dot, no _ or - at its end, and \
             at most {LONGEST_NAME} characters",
            Quoted(name)
        ));
    }
    let image = service.get("image")?;
    if image.layers().all(|image| image.value().and_then(Value::text) == Some("")) {
        service.refuse(format_args!("{} has no image", Quoted(name)));
    }
    Ok(())
}

fn check_endpoint_mode(setting: &Setting<'_>, ports: &[Port]) {
    let mode = setting.value().and_then(Value::text).unwrap_or_default();
    let ingress = ports.iter().find(|port| port.mode == PublishMode::Ingress);
    if let Some(port) = ingress.filter(|_| mode.eq_ignore_ascii_case("dnsrr")) {
        setting.refuse(format_args!("with dnsrr, port {port} needs `mode: host`"));
    }
}

fn mode(service: &Setting<'_>, deploy: &Setting<'_>, placement: &Setting<'_>) -> Result<Mode> {
    let is_global = deploy.get("mode")?.read_or_default(|mode| match mode {
        "" => Ok(None),
        "replicated" | "replicated-job" => Ok(Some(false)),
        "global" | "global-job" => Ok(Some(true)),
        _ => Err(Error::invalid(format_args!(
            "{} is not replicated, global, replicated-job or global-job",
            Quoted(mode)
        ))),
    })?;
    let mut replicas = deploy.get("replicas")?;
    if !replicas.is_set() {
        replicas = service.get("scale")?;
    }
    if is_global == Some(true) {
        if replicas.is_set() {
            replicas.refuse("a global service has no replicas");
        }
        return Ok(Mode::Global);
    }
    let max_per_node = Some(placement.get("max_replicas_per_node")?.read_or_default(count)?)
        .filter(|&most| most > 0);
    Ok(Mode::Replicated { replicas: replicas.read(count)?.unwrap_or(1), max_per_node })
}

fn cpus(setting: &Setting<'_>) -> Result<Resource> {
    let parse = |text: &str| (!text.is_empty()).then(|| NanoCpus::parse(text)).transpose();
    let cpus = setting.read_or_default(parse)?.unwrap_or_default();
    if cpus.is_below_minimum() {
        setting.refuse("a Swarm manager cannot reserve less than 0.001 CPUs");
    }
    Resource::scalar(CPUS, cpus.ask())
}

fn memory(setting: &Setting<'_>) -> Result<Resource> {
    if let Some(Value::Number(_)) = setting.value() {
        return Err(setting.invalid("Docker takes no bare number here; add a unit, as in 512M"));
    }
    let memory = setting.read_or_default(Bytes::parse)?;
    if memory.is_below_minimum() {
        setting.refuse("a Swarm manager cannot reserve less than 4 MiB");
    }
    Resource::scalar(MEMORY, memory.ask())
}

fn generic_resources(list: &Setting<'_>) -> Result<Asks> {
    const SPEC: &str = "discrete_resource_spec";
    let mut asks = Asks::default();
    for item in list.items(Limits::CLAUSES)? {
        let malformed =
            || item.invalid(format_args!("each must be `{SPEC}: {{kind: GPU, value: 1}}`"));
        if !matches!(item.value(), Some(Value::Map(_))) || !item.unknown_keys(&[SPEC])?.is_empty() {
            return Err(malformed());
        }
        let spec = item.get(SPEC)?;
        if !spec.unknown_keys(&["kind", "value"])?.is_empty() {
            return Err(malformed());
        }
        let kind = spec
            .get("kind")?
            .read(Kind::new)?
            .ok_or_else(|| item.invalid("the kind is missing"))?;
        let value = spec.get("value")?;
        asks.add(kind, value.read(integer)?.unwrap_or(0)).map_err(|error| value.blame(error))?;
    }
    Ok(asks)
}

fn constraints(list: &Setting<'_>) -> Result<Vec<Constraint>> {
    let mut constraints = Vec::new();
    for item in list.items(Limits::CLAUSES)? {
        let Some(constraint) = item.read(Constraint::parse)? else { continue };
        if let Some(flaw) = constraint.flaw() {
            item.warn(format_args!("{} matches no node: {flaw}", Quoted(&constraint.text)));
        }
        constraints.push(constraint);
    }
    Ok(constraints)
}

fn preferences(list: &Setting<'_>) -> Result<Vec<Label>> {
    let mut labels = Vec::new();
    for item in list.items(Limits::DEPTH)? {
        match item.get("spread")?.read(|key| Ok(Label::parse(key)))?.flatten() {
            Some(label) => labels.push(label),
            None => item.warn("Swarm spreads only over node.labels.* and engine.labels.*"),
        }
    }
    Ok(labels)
}

fn integer(text: &str) -> Result<i64> {
    text.parse().map_err(|error: std::num::ParseIntError| {
        let cause = match error.kind() {
            IntErrorKind::PosOverflow => "is too large",
            IntErrorKind::NegOverflow => "is negative",
            _ => "is not a whole number",
        };
        Error::invalid(format_args!("{} {cause}", Quoted(text)))
    })
}

fn count(text: &str) -> Result<u64> {
    integer(text)?.try_into().map_err(|_| Error::invalid(format_args!("{text} is negative")))
}
