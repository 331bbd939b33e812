//! The plan of a stack: where its tasks would run, and which would wait.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use serde::Serialize;

use super::cluster::Cluster;
use super::compose::{self, Mode};
use super::source::Source;
use super::{node, yaml};
use crate::Limits;
use crate::error::Result;

/// Where a stack's tasks would run. Its serde form is the output of `fairshard plan --json`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The tasks that fit, by service in the order of the file.
    pub placements: Vec<PlannedTask>,
    /// The services with tasks that do not fit.
    pub pending: Vec<Pending>,
    /// What is accepted but may not do what was meant, each with its file and line.
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// Those of the `warnings` which say that `docker stack deploy` would refuse the stack, or
    /// would read it differently from the plan.
    #[serde(skip)]
    pub refusals: Vec<String>,
}

/// A task of a [`Plan`] that fits.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PlannedTask {
    /// Its service.
    pub service: String,
    /// The service and a number from 1, such as `web.1`.
    pub task: String,
    /// The hostname of its node, or the ID of a node that has none.
    pub node: String,
    /// The ID of its node, since hostnames may repeat.
    #[serde(skip)]
    pub node_id: String,
    /// Its `DOCKER_RESOURCE_*` variables.
    pub env: BTreeMap<String, String>,
}

/// The tasks of one service of a [`Plan`] that do not fit.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pending {
    /// The service.
    pub service: String,
    /// How many tasks wait.
    pub count: u64,
    /// The causes, with `; ` between them. Their wording may improve.
    pub reason: String,
}

/// Places the tasks of a compose file on the empty nodes that `docker node inspect` lists.
///
/// Each file is a name for messages and the bytes, in UTF-8 or, after a byte order mark, UTF-16.
/// `variables` looks up the compose file's `${NAME}`. Global services are placed first, and then
/// the others in the order of the file.
///
/// ```
/// let stack = "services: {web: {deploy: {replicas: 3, resources: {reservations: {cpus: '1'}}}}}";
/// let nodes = r#"[{"Description": {"Hostname": "n1", "Resources": {"NanoCPUs": 2000000000}}}]"#;
/// let plan = fairshard::swarm::plan(
///     ("stack.yml", stack.as_bytes()),
///     ("nodes.json", nodes.as_bytes()),
///     |name| std::env::var(name).ok(),
/// )?;
/// assert_eq!((plan.placements.len(), plan.pending[0].count), (2, 1));
/// # Ok::<(), fairshard::Error>(())
/// ```
///
/// # Errors
///
/// A file cannot be read, is malformed or is past a [limit](Limits). The message names the file,
/// the line and the cause. A task that does not fit is no error.
pub fn plan(
    stack: (&str, impl Read),
    nodes: (&str, impl Read),
    variables: impl Fn(&str) -> Option<String>,
) -> Result<Plan> {
    plan_merged([stack], nodes, variables)
}

/// Like [`plan`], for several compose files. Each overrides those before it, as in
/// `docker stack deploy -c base.yml -c production.yml`.
///
/// # Errors
///
/// Those of [`plan`], or there is no compose file.
pub fn plan_merged<'a>(
    stacks: impl IntoIterator<Item = (&'a str, impl Read)>,
    nodes: (&str, impl Read),
    variables: impl Fn(&str) -> Option<String>,
) -> Result<Plan> {
    let stack = compose::read(&yaml::read(stacks)?, &variables)?;
    let (file, nodes) = (nodes.0, node::read(&Source::read(nodes, Limits::NODES_BYTES)?)?);
    let mut cluster = Cluster::new(&nodes).map_err(|error| error.within(file))?;
    let mut plan =
        Plan { warnings: stack.warnings.all, refusals: stack.warnings.refusals, ..Plan::default() };
    let (global, replicated): (Vec<_>, Vec<_>) =
        stack.services.iter().partition(|service| service.mode == Mode::Global);
    for service in global.into_iter().chain(replicated) {
        cluster.deploy(service, &mut plan).map_err(|error| error.within(service.heading()))?;
    }
    let positions: HashMap<_, _> =
        stack.services.iter().map(|service| &service.name).zip(0..).collect();
    plan.pending.sort_by_key(|pending| positions[&pending.service]);
    plan.placements = cluster.into_tasks(&stack.services);
    Ok(plan)
}
