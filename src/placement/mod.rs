//! Requests, the tasks that they start, and the placement round.
//!
//! Placement plans first and commits afterwards:
//!
//! - [`plan::plan`] finds agents for a request's next *batch*, which is one task or a whole gang.
//!   It only reads the cluster, and writes what it supposes into a [`trial::Trial`]. A plan that
//!   fails is dropped, so nothing is ever rolled back.
//! - [`Placer::commit`] starts the tasks of a plan, and makes their ids.
//!
//! [`round`] decides whose turn it is. A request that does not fit at its turn may name victims
//! ([`preempt`]) and *claim* their room ([`claims`]), or *book* room for later ([`booking`]).

mod adopt;
mod agent_tasks;
mod balance;
mod booking;
mod budget;
mod check;
mod claims;
mod classes;
mod commit;
mod decisions;
mod domains;
mod durations;
mod elastic;
mod explain;
mod gangs;
mod pack;
mod parts;
mod plan;
mod preempt;
mod priorities;
mod queue;
#[cfg(feature = "log")]
mod repeat;
mod requests;
mod round;
mod saturation;
#[cfg(feature = "snapshot")]
pub(crate) mod saved;
mod search;
mod shape;
mod spec;
mod spread;
mod tasks;
mod topology;
mod trial;
mod waiting;
mod waste;

use std::collections::BTreeSet;

#[cfg(feature = "log")]
pub(crate) use self::adopt::split_task_name;
use self::booking::Bookings;
use self::claims::Claims;
use self::classes::Classes;
use self::gangs::Gangs;
use self::preempt::Evictable;
use self::queue::Queue;
use self::requests::Requests;
pub(crate) use self::spec::Spec;
use self::tasks::Tasks;
use self::trial::Caches;
use self::waste::Mix;
use crate::api::Decision;
use crate::cluster::{Bits, Cluster, Position};
use crate::fairness::{Draws, Fairness, Hierarchy};
use crate::id::{AgentId, FrameworkId, NodeId, TaskId};
use crate::time::Time;
use crate::{Config, Counters};

/// All of placement's state.
#[derive(Clone)]
pub(crate) struct Placer {
    config: Config,
    requests: Requests,
    classes: Classes,
    /// The waiting requests of each member, indexed by node.
    queues: Vec<Queue>,
    tasks: Tasks,
    gangs: Gangs,
    evictable: Evictable,
    claims: Claims,
    bookings: Bookings,
    /// When each task with a duration is to end, until it has been listed as overdue.
    ends: BTreeSet<(Time, TaskId)>,
    /// The usable agents on which nothing was kept as of the last round. Classes remember their
    /// failures on these.
    unrestricted: Bits,
    mix: Mix,
    /// The levels of the topology, and whether some request has named one.
    levels: Vec<String>,
    uses_topology: bool,
    caches: Caches,
    tasks_placed: u64,
    tasks_preempted: u64,
    /// The caller's revision and the time as of the last round, if that round had nothing to do.
    idle_at: Option<(u64, Time)>,
    /// What the round under way has decided, if it is to be recorded.
    pub decisions: Option<Vec<Decision>>,

    // Rounds keep these only to save allocating them again.
    hierarchy: Hierarchy,
    draws: Draws,
    passes: u64,
}

/// The layers below placement, for the calls that change them.
pub(crate) struct World<'a> {
    pub cluster: &'a mut Cluster,
    pub fairness: &'a mut Fairness,
}

/// All that a planner may read.
#[derive(Clone, Copy)]
pub(crate) struct State<'a> {
    pub placer: &'a Placer,
    pub cluster: &'a Cluster,
    pub fairness: &'a Fairness,
}

impl Placer {
    pub fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            requests: Requests::default(),
            classes: Classes::default(),
            queues: Vec::new(),
            tasks: Tasks::default(),
            gangs: Gangs::default(),
            evictable: Evictable::default(),
            claims: Claims::default(),
            bookings: Bookings::default(),
            ends: BTreeSet::new(),
            unrestricted: Bits::default(),
            mix: Mix::default(),
            levels: config.levels(),
            uses_topology: false,
            caches: Caches::default(),
            tasks_placed: 0,
            tasks_preempted: 0,
            idle_at: None,
            decisions: None,
            hierarchy: Hierarchy::default(),
            draws: Draws::default(),
            passes: 0,
        }
    }

    #[inline]
    fn state<'a>(&'a self, world: &'a World<'_>) -> State<'a> {
        State { placer: self, cluster: world.cluster, fairness: world.fairness }
    }

    /// Fills in the counts of tasks.
    pub fn counters(&self, others: Counters) -> Counters {
        Counters {
            tasks_placed: self.tasks_placed,
            tasks_preempted: self.tasks_preempted,
            ..others
        }
    }

    /// Takes on a member that `fairness` has just made.
    pub fn add_member(&mut self, member: NodeId) {
        *member.entry_in(&mut self.queues) = Queue::default();
    }

    /// Whether the member runs no task.
    pub fn is_idle(&self, member: NodeId) -> bool {
        self.tasks.count_of(member) == 0
    }

    pub fn add_agent(&mut self, position: Position) {
        self.tasks.add_agent(position);
    }

    /// Ends the tasks on an agent that is about to go, and drops the claims to it.
    pub fn clear_agent(&mut self, id: AgentId, world: &mut World<'_>) -> Vec<NodeId> {
        self.drop_claims_on(id, world);
        let position = world.cluster[id].position;
        let mut tasks: Vec<_> = self.tasks.on(position).iter().collect();
        tasks.sort_unstable();
        let members = tasks.into_iter().map(|task| self.finish(task, world)).collect();
        self.tasks.remove_agent(position);
        self.bookings.remove_agent(id, world.cluster);
        members
    }

    /// Follows a compaction of the cluster, in which the agents came from the `old` positions.
    pub fn compact(&mut self, old: &[Position], cluster: &mut Cluster) {
        self.tasks.compact(old);
        self.bookings.compact(cluster);
        self.classes.forget_failures();
    }

    /// Withdraws a framework's requests, ends its tasks, and forgets it.
    pub fn clear_framework(&mut self, id: FrameworkId, world: &mut World<'_>) {
        for request in self.requests.of(id) {
            self.withdraw(request, world);
        }
        for task in self.tasks_of(id) {
            self.finish(task, world);
        }
        self.requests.forget_framework(id);
    }
}
