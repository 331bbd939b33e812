//! The nodes as an allocator's agents, on which services are placed one after another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

use super::compose::{Mode, Service};
use super::generic::{Value, environment, takes_all};
use super::kind::Kind;
use super::node::Node;
use super::planner::{Pending, Plan, PlannedTask};
use super::ports;
use super::reason::{self, Candidate};
use crate::error::{Error, ErrorKind, Quoted, Result};
use crate::{
    AgentId, AgentSpec, Allocator, Config, Constraint, Constraints, Field, FrameworkId,
    FrameworkSpec, Limits, Placement, Quantity, Request, Resource, Resources, Strategy,
};

/// The attribute of the nodes that the service being placed may run on.
const ELIGIBLE: &str = "eligible";

type Nodes<'a> = BTreeMap<AgentId, &'a Node>;

pub(super) struct Cluster<'a> {
    allocator: Allocator,
    framework: FrameworkId,
    /// The nodes that take tasks.
    available: Nodes<'a>,
    /// How many nodes are drained, paused or down.
    unavailable: usize,
    /// The kinds that nodes advertise, by the variable that they set.
    kinds: HashMap<String, BTreeSet<&'a Kind>>,
    /// The attributes that each agent was last given. Most services need the same ones as the
    /// service before them, and so change none.
    marks: HashMap<AgentId, String>,
    /// How many names of each kind a node has handed out.
    names_taken: HashMap<(AgentId, Kind), usize>,
    /// The tasks of each service that has been placed, with their agents.
    tasks: HashMap<&'a str, Vec<(AgentId, PlannedTask)>>,
    task_count: usize,
}

impl<'a> Cluster<'a> {
    pub fn new(nodes: &'a [Node]) -> Result<Self> {
        let mut allocator = Allocator::new(Config::default());
        let framework = allocator.add_framework(FrameworkSpec::new("stack"))?;
        let ports = Resources::from(ports::all()?);
        let mut available = BTreeMap::new();
        for (index, node) in nodes.iter().enumerate() {
            let agent = allocator
                .add_agent(AgentSpec::new(index.to_string(), node.resources.checked_add(&ports)?))
                .map_err(|error| error.within(format_args!("node {}", Quoted(&node.hostname))))?;
            if node.is_available {
                available.insert(agent, node);
            } else {
                allocator.deactivate_agent(agent)?;
            }
        }
        let mut kinds: HashMap<_, BTreeSet<_>> = HashMap::new();
        for kind in nodes.iter().flat_map(|node| node.generic.kinds()) {
            kinds.entry(kind.variable()).or_default().insert(kind);
        }
        let unavailable = nodes.len() - available.len();
        let (marks, names_taken, tasks, task_count) = Default::default();
        Ok(Self {
            allocator,
            framework,
            available,
            unavailable,
            kinds,
            marks,
            names_taken,
            tasks,
            task_count,
        })
    }

    /// Places the service's tasks. Its warnings and its waiting tasks are added to `plan`.
    pub fn deploy(&mut self, service: &'a Service, plan: &mut Plan) -> Result<()> {
        let mut matching = self.available.clone();
        matching.retain(|_, node| service.constraints.iter().all(|test| test.admits(node)));
        let mut warn =
            |message: &str| plan.warnings.push(format!("{}: {message}", service.heading()));
        let (mut request, wanted) = request(service, matching.len())?;
        if service.mode == Mode::Global && wanted == 0 {
            warn(&format!("it has no tasks, since {}", self.ruled_out(service).join("; ")));
        }
        for kind in service.kinds().filter(|kind| !kind.has_shell_variable()) {
            warn(&format!(
                "{kind} sets {}, which a shell cannot read and may not pass on; name the kind \
                 with letters, digits and _ only",
                Quoted(&kind.variable())
            ));
        }

        // Asking for zero of a named kind takes every free name. Asking for zero of a counted kind
        // takes nothing, but the node must still have that kind.
        let (mut eligible, mut causes) = (matching.clone(), Vec::new());
        let mut needs = service.resources.clone();
        for kind in &service.zeros {
            let is_named = |node: &&Node| matches!(node.generic.get(kind), Some(Value::Name(_)));
            let is_counted = |node: &&Node| matches!(node.generic.get(kind), Some(Value::Count(_)));
            let before = eligible.len();
            if matching.values().any(is_named) {
                request = request.all_of(kind.resource_name());
                needs = needs.checked_add(&Resource::scalar(&kind.resource_name(), 1)?.into())?;
                warn(&takes_all(kind));
                if matching.values().any(is_counted) {
                    warn(&format!("the nodes that have {kind} as a count are left out"));
                }
                eligible.retain(|_, node| !is_counted(node));
                causes.extend(reason::only_counted(before - eligible.len(), kind));
            } else {
                eligible.retain(|&agent, node| self.has_left(agent, node, kind));
                causes.extend(reason::without_kind(before - eligible.len(), kind));
            }
        }
        if wanted == 0 {
            return Ok(());
        }
        if let Some(conflict) = &service.port_conflict {
            let reason = format!("Swarm does not create the service, since {conflict}");
            plan.pending.push(Pending { service: service.name.clone(), count: wanted, reason });
            return Ok(());
        }

        self.mark(service, &eligible)?;
        let room = (Limits::STACK_TASKS - self.task_count) as u64;
        self.allocator.request(self.framework, request.clone().count(wanted.min(room + 1)))?;
        let placements = self.allocator.place().placements;
        if placements.len() as u64 > room {
            let message =
                format_args!("too many tasks; the limit is {} in a stack", Limits::STACK_TASKS);
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        self.task_count += placements.len();
        for placement in &placements {
            let node = self.available[&placement.agent];
            let task = PlannedTask {
                service: service.name.clone(),
                task: placement.name(),
                node: node.name().into(),
                node_id: node.id.clone(),
                env: self.hand_out(placement, node)?,
            };
            self.tasks.entry(&service.name).or_default().push((placement.agent, task));
        }

        let count = wanted - placements.len() as u64;
        if count == 0 {
            return Ok(());
        }
        if let Some((asked, advertised)) = self.miscased(service) {
            let hint = format!("no node has {asked}, but some have {advertised}; case matters");
            plan.warnings.push(format!("{}: {hint}", service.heading()));
        }
        if service.mode == Mode::Global {
            // Only the nodes that went without a task have anything to explain.
            for placement in &placements {
                matching.remove(&placement.agent);
                eligible.remove(&placement.agent);
            }
        }
        let candidates = self.candidates(&eligible, &placements);
        causes.extend(reason::shortages(&needs, service.mode, &candidates));
        let reason = match service.mode {
            Mode::Global => {
                format!("{}: {}", reason::no_room_on(matching.into_values()), causes.join("; "))
            }
            Mode::Replicated { .. } => [causes, self.ruled_out(service)].concat().join("; "),
        };
        plan.pending.push(Pending { service: service.name.clone(), count, reason });
        self.allocator.request(self.framework, request.count(0))?;
        Ok(())
    }

    /// All the tasks, in the order of `services`.
    pub fn into_tasks(mut self, services: &[Service]) -> Vec<PlannedTask> {
        let (mut listed, mut load) = (Vec::new(), HashMap::<AgentId, usize>::new());
        for service in services {
            let mut tasks = self.tasks.remove(&*service.name).unwrap_or_default();
            if service.mode == Mode::Global && service.spread_over.is_empty() {
                // Swarm gives global tasks no numbers. They are numbered as if the service had
                // waited for its turn, from the node with the fewest tasks listed so far. With
                // preferences, they keep the order in which those placed them.
                tasks.sort_by_key(|(agent, _)| (load.get(agent).copied(), *agent));
                for (number, (_, task)) in (1..).zip(&mut tasks) {
                    task.task = format!("{}.{number}", service.name);
                }
            }
            for (agent, task) in tasks {
                *load.entry(agent).or_default() += 1;
                listed.push(task);
            }
        }
        listed
    }

    /// The variables of a task. The allocator decides how many names the task gets, and they are
    /// the next ones that its node advertises, as in Swarm.
    fn hand_out(&mut self, placement: &Placement, node: &Node) -> Result<BTreeMap<String, String>> {
        let mut variables = environment(&placement.resources)?;
        for resource in placement.resources.iter() {
            let count = resource.members().count();
            let Some(kind) = Kind::of_resource(resource.name()).filter(|_| count > 0) else {
                continue;
            };
            let taken = self.names_taken.entry((placement.agent, kind.clone())).or_default();
            let names: Vec<_> = node.generic.names(&kind, *taken).take(count).collect();
            *taken += count;
            variables.insert(kind.variable(), names.join(","));
        }
        Ok(variables)
    }

    fn candidates(&self, eligible: &Nodes<'_>, placed: &[Placement]) -> Vec<Candidate> {
        let mut tasks: HashMap<AgentId, u64> = HashMap::new();
        for placement in placed {
            *tasks.entry(placement.agent).or_default() += 1;
        }
        let candidate = |agent: &AgentId| {
            let free = self.allocator.agent(*agent)?.free;
            Some(Candidate { free, tasks: tasks.get(agent).copied().unwrap_or(0) })
        };
        eligible.keys().filter_map(candidate).collect()
    }

    /// Why some nodes cannot run the service however much room they have.
    fn ruled_out(&self, service: &Service) -> Vec<String> {
        let available: Vec<_> = self.available.values().copied().collect();
        let unmet = reason::unmet(&service.constraints, &available);
        reason::unavailable(self.unavailable).into_iter().chain(unmet).collect()
    }

    /// A kind that the service asks for and no node has, with a kind that some node does have and
    /// that differs from it only in case.
    fn miscased(&self, service: &Service) -> Option<(Kind, &'a Kind)> {
        service.kinds().find_map(|asked| {
            let similar = self.kinds.get(&asked.variable())?;
            similar.first().filter(|_| !similar.contains(&asked)).map(|&other| (asked, other))
        })
    }

    /// Whether the node still has `kind`. Swarm forgets a counted kind once tasks have used it up,
    /// but keeps one that was advertised as zero.
    fn has_left(&self, agent: AgentId, node: &Node, kind: &Kind) -> bool {
        let free = |name: &str| self.allocator.agent(agent).map(|agent| agent.free.quantity(name));
        match node.generic.get(kind) {
            None => false,
            Some(Value::Count(0)) => true,
            Some(_) => free(&kind.resource_name()) > Some(Quantity::ZERO),
        }
    }

    /// Tells the allocator which agents are eligible, and their group at each level of spreading.
    /// Groups get numbers, since the allocator would read the labels `1` and `1.0` as one value.
    fn mark(&mut self, service: &Service, eligible: &Nodes<'_>) -> Result<()> {
        let (mut groups, mut text) = (HashMap::new(), String::new());
        for (&agent, node) in &self.available {
            text.clear();
            if eligible.contains_key(&agent) {
                text += ELIGIBLE;
                for (level, label) in service.spread_over.iter().enumerate() {
                    let next = groups.len();
                    let group = groups.entry(label.on(node)).or_insert(next);
                    write!(text, ";level{level}:group{group}").expect("a String takes any text");
                }
            }
            let mark = self.marks.entry(agent).or_default();
            if *mark != text {
                self.allocator.set_agent_attributes(agent, text.parse()?)?;
                mark.clone_from(&text);
            }
        }
        Ok(())
    }
}

/// The service's request and its number of tasks, given that `matching` nodes meet its constraints.
fn request(service: &Service, matching: usize) -> Result<(Request, u64)> {
    let mut request = Request::new(&service.name, service.resources.clone())
        .strategy(Strategy::Spread)
        .constraints(Constraints::all([Constraint::exists(Field::Attribute(ELIGIBLE))?])?);
    for level in 0..service.spread_over.len() {
        request = request.spread_over(format!("level{level}"));
    }
    Ok(match service.mode {
        Mode::Global => (request.max_per_agent(1), matching as u64),
        Mode::Replicated { replicas, max_per_node: Some(most) } => {
            (request.max_per_agent(most), replicas)
        }
        Mode::Replicated { replicas, max_per_node: None } => (request, replicas),
    })
}
