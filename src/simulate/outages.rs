//! Takes nodes out of service and brings them back, for failures and for maintenance.
//!
//! When a node is out follows from the trace and the policy's `simulate` op alone. So policies that
//! agree on that op meet the same outages.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::cluster::NodeId;
use super::idle::Size;
use super::policy::{Failures, Windows};
use super::read::time::MOST_SECONDS;
use super::topology::Topology;
use super::{Policy, Trace};
use crate::fairness::Seed;
use crate::{AgentId, AgentSpec, Allocator, Maintenance, Placement};

/// More outages of single nodes than this would keep a run going for hours, and are most likely a
/// time in the wrong unit.
const MOST_OUTAGES: f64 = 1e7;

pub struct Outages<'a> {
    nodes: Vec<Node>,
    by_agent: HashMap<AgentId, NodeId>,
    failures: Option<&'a Failures>,
    rotas: Vec<Rota<'a>>,
    /// No node fails after this, and no window comes again. Otherwise a job that is always
    /// interrupted before its next checkpoint would never end.
    horizon: Duration,
    events: BTreeSet<(Duration, Event)>,
    down: Size,
}

struct Node {
    spec: AgentSpec,
    size: Size,
    /// It has none while it has failed.
    agent: Option<AgentId>,
    failures: u64,
    /// The windows that have been announced and have not closed, by their starts.
    windows: BTreeSet<(Duration, Window)>,
    open_windows: usize,
}

/// Maintenance that takes groups of nodes in turn.
struct Rota<'a> {
    windows: &'a Windows,
    groups: Vec<Vec<NodeId>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Window {
    rota: usize,
    number: usize,
    start: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Repair(NodeId),
    Close(Window),
    Announce(Window),
    Open(Window),
    Fail(NodeId),
}

impl<'a> Outages<'a> {
    /// Adds an agent for each of the nodes that `specs` describe.
    pub fn new(
        specs: Vec<AgentSpec>,
        allocator: &mut Allocator,
        trace: &Trace,
        policy: &'a Policy,
        topology: &Topology,
    ) -> Result<Self, String> {
        let rota = |windows: &'a Windows| Rota {
            windows,
            groups: topology.domains(windows.level.as_deref(), specs.len()),
        };
        let rotas = policy.maintenance.iter().map(rota).collect();
        let node = |spec: AgentSpec| Node {
            size: Size::new(1, spec.resources.quantity(&trace.metered)),
            spec,
            agent: None,
            failures: 0,
            windows: BTreeSet::new(),
            open_windows: 0,
        };
        let mut this = Self {
            nodes: specs.into_iter().map(node).collect(),
            by_agent: HashMap::new(),
            failures: policy.failures.as_ref(),
            rotas,
            horizon: trace.earliest_end(),
            events: BTreeSet::new(),
            down: Size::default(),
        };
        this.check_count()?;
        for id in (0..this.nodes.len()).map(NodeId) {
            this.add_agent(id, allocator).map_err(|error| format!("the nodes: {error}"))?;
        }
        for rota in 0..this.rotas.len() {
            this.plan(Window { rota, number: 0, start: this.rotas[rota].windows.start.0 });
        }
        Ok(this)
    }

    fn check_count(&self) -> Result<(), String> {
        let nodes = self.nodes.len() as f64;
        let of_failures =
            self.failures.map(|f| nodes * self.horizon.div_duration_f64(f.every.0 + f.repair.0));
        let of_windows = self.rotas.iter().filter_map(|Rota { windows, groups }| {
            Some(nodes / groups.len() as f64 * self.horizon.div_duration_f64(windows.every?.0))
        });
        match of_windows.chain(of_failures).sum() {
            ..=MOST_OUTAGES => Ok(()),
            count => Err(format!(
                "nodes would go out of service about {count:.0} times, and the limit is \
                 {MOST_OUTAGES}; is every_seconds in seconds?"
            )),
        }
    }

    pub fn node_of(&self, agent: AgentId) -> NodeId {
        self.by_agent[&agent]
    }

    /// What the nodes that are out of service have.
    pub fn down(&self) -> Size {
        self.down
    }

    pub fn next_event(&self) -> Option<Duration> {
        self.events.first().map(|&(at, _)| at)
    }

    /// Does all that is due, and returns the tasks that it has requeued.
    pub fn catch_up(&mut self, allocator: &mut Allocator) -> crate::Result<Vec<Placement>> {
        let (now, mut stopped) = (allocator.now(), Vec::new());
        while let Some(&(_, event)) = self.events.first().filter(|(at, _)| *at <= now) {
            self.events.pop_first();
            match event {
                Event::Fail(id) => stopped.extend(self.fail(id, allocator)?),
                Event::Repair(id) => {
                    self.down -= self.nodes[id.0].size_if_down();
                    self.add_agent(id, allocator)?;
                    self.down += self.nodes[id.0].size_if_down();
                }
                Event::Announce(window) => self.announce(window, allocator)?,
                Event::Open(window) => stopped.extend(self.open(window, allocator)?),
                Event::Close(window) => self.close(window, allocator)?,
            }
        }
        Ok(stopped)
    }

    fn add_agent(&mut self, id: NodeId, allocator: &mut Allocator) -> crate::Result<()> {
        let node = &mut self.nodes[id.0];
        let agent = *node.agent.insert(allocator.add_agent(node.spec.clone())?);
        self.by_agent.insert(agent, id);
        if let Some(failures) = self.failures {
            let at = allocator.now() + time_to_failure(failures, id, node.failures);
            self.events.extend((at < self.horizon).then_some((at, Event::Fail(id))));
        }
        match node.windows.is_empty() {
            true => Ok(()),
            false => self.tell_of_maintenance(id, allocator),
        }
    }

    fn fail(&mut self, id: NodeId, allocator: &mut Allocator) -> crate::Result<Vec<Placement>> {
        let node = &mut self.nodes[id.0];
        self.down -= node.size_if_down();
        let agent = node.agent.take().expect("only a node that works can fail");
        self.down += node.size;
        node.failures += 1;
        self.by_agent.remove(&agent);
        let back = self.failures.map(|failures| allocator.now() + failures.repair.0);
        self.events.extend(back.map(|at| (at, Event::Repair(id))));
        Ok(allocator.remove_agent_and_requeue(agent)?.tasks)
    }

    fn plan(&mut self, window: Window) {
        let Windows { duration, notice, .. } = self.rotas[window.rota].windows;
        self.events.extend([
            (window.start.saturating_sub(notice.0), Event::Announce(window)),
            (window.start, Event::Open(window)),
            (window.start + duration.0, Event::Close(window)),
        ]);
    }

    fn nodes_in(&self, window: Window) -> Vec<NodeId> {
        let groups = &self.rotas[window.rota].groups;
        groups[window.number % groups.len()].clone()
    }

    fn announce(&mut self, window: Window, allocator: &mut Allocator) -> crate::Result<()> {
        let next = self.rotas[window.rota].windows.every.map(|every| window.start + every.0);
        if let Some(start) = next.filter(|&start| start < self.horizon) {
            self.plan(Window { number: window.number + 1, start, ..window });
        }
        for id in self.nodes_in(window) {
            self.nodes[id.0].windows.insert((window.start, window));
            self.tell_of_maintenance(id, allocator)?;
        }
        Ok(())
    }

    fn open(&mut self, window: Window, allocator: &mut Allocator) -> crate::Result<Vec<Placement>> {
        let mut stopped = Vec::new();
        for id in self.nodes_in(window) {
            let node = &mut self.nodes[id.0];
            self.down -= node.size_if_down();
            node.open_windows += 1;
            self.down += node.size;
            if let Some(agent) = node.agent {
                stopped.extend(allocator.tasks_on(agent)?);
            }
        }
        stopped.iter().try_for_each(|placement| allocator.requeue(placement.task))?;
        Ok(stopped)
    }

    fn close(&mut self, window: Window, allocator: &mut Allocator) -> crate::Result<()> {
        for id in self.nodes_in(window) {
            let node = &mut self.nodes[id.0];
            self.down -= node.size;
            node.open_windows -= 1;
            node.windows.remove(&(window.start, window));
            self.down += node.size_if_down();
            self.tell_of_maintenance(id, allocator)?;
        }
        Ok(())
    }

    /// The allocator keeps one window for an agent, so it is told of the first.
    fn tell_of_maintenance(&self, id: NodeId, allocator: &mut Allocator) -> crate::Result<()> {
        let node = &self.nodes[id.0];
        let first = node.windows.first().map(|&(start, window)| {
            Maintenance::new(start, Some(self.rotas[window.rota].windows.duration.0))
        });
        node.agent.map_or(Ok(()), |agent| allocator.set_maintenance(agent, first))
    }
}

impl Node {
    fn size_if_down(&self) -> Size {
        if self.agent.is_none() || self.open_windows > 0 { self.size } else { Size::default() }
    }
}

/// An exponential draw, which depends only on the seed, the node and how often that has failed.
fn time_to_failure(failures: &Failures, node: NodeId, earlier: u64) -> Duration {
    let bits = Seed::new(failures.seed, earlier).with(node.0 as u64).value();
    let chance = ((bits >> 11) + 1) as f64 / (1_u64 << 53) as f64;
    let seconds = (-libm::log(chance) * failures.every.0.as_secs_f64()).min(MOST_SECONDS);
    Duration::from_micros((seconds * 1e6).ceil() as u64)
}
