//! The lowest floor: requests, the tasks and gangs that they run, and their classes.
//!
//! [`Model`] keeps its own indexes, and what the cluster and fairness know of tasks, in step. It
//! decides nothing, and knows nothing of bookings.

mod adopt;
mod agent_tasks;
mod brakes;
mod candidates;
mod check;
mod classes;
mod evictable;
mod gangs;
mod grade;
mod mix;
pub mod policy;
mod queue;
mod reclaimable;
mod report;
mod requests;
mod requeue;
#[cfg(feature = "snapshot")]
mod restore;
mod running;
mod shape;
mod shrink;
mod spec;
mod stopping;
mod tasks;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

#[cfg(feature = "log")]
pub(crate) use self::adopt::split_task_name;
pub use self::adopt::{adopt, check_adoption};
use self::brakes::Brakes;
#[cfg(feature = "snapshot")]
pub use self::brakes::Count;
pub use self::candidates::{Candidates, VictimRank};
pub use self::check::check;
pub use self::classes::{ClassId, ClassKey, Classes, Demand, HALVINGS_INDEXED, WayName};
#[cfg(feature = "snapshot")]
pub use self::gangs::Gang;
pub use self::grade::Grade;
pub use self::mix::{KINDS, Mix, TaskKind};
pub use self::queue::{Entry, Place, Queue};
pub use self::report::Report;
#[cfg(feature = "snapshot")]
pub use self::requests::{Repair, Sent};
pub use self::requests::{RequestState, Requests, Waiting};
#[cfg(feature = "snapshot")]
pub use self::restore::Restoring;
pub(crate) use self::running::RunningChange;
pub use self::shape::{Needs, ReservedTo, TaskShape, amount_of, greatest_need, usable};
pub use self::shrink::tasks_over_total;
pub use self::spec::Depths;
pub(crate) use self::spec::Spec;
pub use self::stopping::Stop;
pub use self::tasks::{Standing, Task, Tasks};
use crate::api::BookingSize;
use crate::cluster::{Allotment, Cluster, Position};
use crate::fairness::Fairness;
use crate::id::{AgentId, FrameworkId, NodeId, RequestId, TaskId};
use crate::time::Time;
use crate::{Config, Counters, Role};

/// The layers below placement, for the calls that change them.
pub struct World<'a> {
    pub cluster: &'a mut Cluster,
    pub fairness: &'a mut Fairness,
}

/// Where one task goes, and what it gets there.
#[derive(Clone, PartialEq)]
pub struct Assignment {
    pub position: Position,
    /// The index of its part in the request.
    pub part: usize,
    pub allotment: Allotment,
}

/// The tasks of a *batch*, which is one task or a gang's minimum, in the order that they are numbered.
pub type Plan = SmallVec<[Assignment; 1]>;

#[derive(Clone, Default)]
pub struct Model {
    config: Config,
    /// The roles that have a `min_runtime` of their own.
    min_runtimes: BTreeMap<Role, Duration>,
    /// The levels of the topology, and whether some request has named one.
    levels: Vec<String>,
    uses_topology: bool,
    requests: Requests,
    classes: Classes,
    /// The [version of the reservations](crate::fairness::Quotas::reservations_version) that the
    /// classes were made for.
    reservations_version: u64,
    /// The version of the cluster that they were made for, if quota has counted by model since.
    cluster_version: Option<u64>,
    /// The waiting requests of each member, indexed by node.
    queues: Vec<Queue>,
    /// How many requests are in the queues.
    queued: usize,
    /// How many queued requests have a priority other than 0, or may come to want extras.
    prioritised: usize,
    /// The queued requests of each role.
    by_role: FxHashMap<Role, BTreeSet<(Place, RequestId)>>,
    /// The queued requests that repair a gang.
    repairs: BTreeSet<(Place, RequestId)>,
    /// When each queued request will have waited long enough for a booking, with its age.
    bookable_from: [BTreeSet<(Time, u64, RequestId)>; BookingSize::COUNT],
    /// How many gain the right to evict by share or for a guarantee at each moment, where that takes any wait.
    evicting_from: BTreeMap<Time, usize>,
    tasks: Tasks,
    brakes: Brakes,
    mix: Mix,
    tasks_placed: u64,
    tasks_preempted: u64,
}

impl Model {
    pub fn new(config: &Config) -> Self {
        Self { config: config.clone(), levels: config.levels(), ..Self::default() }
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether any request may get a booking.
    #[inline]
    pub fn allows_bookings(&self) -> bool {
        self.config.preemption || self.config.hold_after.is_some() || !self.repairs.is_empty()
    }

    pub fn levels(&self) -> &[String] {
        &self.levels
    }

    #[inline]
    pub fn requests(&self) -> &Requests {
        &self.requests
    }

    #[inline]
    pub fn classes(&self) -> &Classes {
        &self.classes
    }

    #[inline]
    pub fn queues(&self) -> &[Queue] {
        &self.queues
    }

    #[inline]
    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    #[inline]
    pub fn brakes(&self) -> &Brakes {
        &self.brakes
    }

    pub fn mix(&self) -> &Mix {
        &self.mix
    }

    /// Fills in the counts of tasks.
    pub fn counters(&self, others: Counters) -> Counters {
        Counters {
            tasks_placed: self.tasks_placed,
            tasks_preempted: self.tasks_preempted,
            brakes_applied: self.brakes.times_applied(),
            ..others
        }
    }

    /// Takes on a member that `fairness` has just made.
    pub fn add_member(&mut self, member: NodeId, fairness: &Fairness) {
        *member.entry_in(&mut self.queues) = Queue::default();
        let min_runtime = self.min_runtime_in(fairness.tree.role(member));
        *member.entry_in(&mut self.tasks.evictable.min_runtimes) = min_runtime;
    }

    pub fn add_agent(&mut self, position: Position) {
        self.tasks.add_agent(position);
    }

    /// Forgets an agent that has no tasks left.
    pub fn remove_agent(&mut self, id: AgentId, position: Position) {
        self.brakes.end_count(id);
        self.tasks.remove_agent(position);
    }

    /// Follows a compaction of the cluster, in which the agents came from the `old` positions.
    pub fn compact(&mut self, old: &[Position]) {
        self.tasks.compact(old);
    }

    /// Has the cluster keep the tree of domains up to date, once there is a use for it.
    pub fn keep_domains(&self, cluster: &mut Cluster) {
        if self.uses_topology || self.levels.len() > 1 {
            cluster.keep_groups(&self.levels);
        }
    }

    /// A framework's running tasks, in no particular order.
    pub fn tasks_of(&self, id: FrameworkId) -> Vec<TaskId> {
        self.requests.of(id).into_iter().flat_map(|id| self.tasks_of_request(id)).collect()
    }

    pub fn tasks_of_request(&self, id: RequestId) -> impl Iterator<Item = TaskId> {
        self.requests[id].tasks.iter().filter(|&task| self.tasks.get(task).is_some())
    }

    /// The running task with this number in the framework's request of this name.
    pub fn task_numbered(&self, id: FrameworkId, request: &str, number: u64) -> Option<TaskId> {
        let request = &self.requests[self.requests.named(id, request)?];
        request.tasks.numbered(number).find(|&task| self.tasks.get(task).is_some())
    }

    /// The tasks on an agent that are stopping.
    pub fn stopping_on(&self, position: Position) -> impl Iterator<Item = TaskId> {
        self.tasks.on(position).iter().filter(|&id| self.tasks[id].standing == Standing::Leaving)
    }

    /// The tasks that a round has told to stop.
    pub fn victims(&self) -> impl Iterator<Item = TaskId> {
        self.tasks.stops.iter().filter(|(_, stop)| **stop != Stop::Own).map(|(id, _)| *id)
    }

    /// The tasks whose durations were over before `time`.
    pub fn due_before(&self, time: Time) -> Vec<TaskId> {
        self.tasks.ends().take_while(|end| end.0 < time).map(|end| end.1).collect()
    }

    /// A framework's waiting requests, in the order of its queues.
    pub fn waiting_of(&self, framework: FrameworkId) -> Vec<RequestId> {
        let mut ids = self.requests.of(framework);
        ids.retain(|&id| self.requests[id].waiting.is_some());
        ids.sort_unstable_by_key(|&id| self.requests[id].progress().place);
        ids
    }

    /// The roles that have a `min_runtime` of their own.
    pub fn min_runtimes(&self) -> &BTreeMap<Role, Duration> {
        &self.min_runtimes
    }

    fn min_runtime_in(&self, role: &Role) -> Duration {
        let nearest = role.lineage().find_map(|role| self.min_runtimes.get(role));
        nearest.copied().unwrap_or(self.config.min_runtime)
    }

    /// Follows a change of a quota or a setting, which may have ended whatever kept evicting.
    pub fn follow_policy(&mut self) {
        self.brakes.end_all_counts();
    }

    /// The standing of a task that is not stopping.
    #[inline]
    fn standing_of(&self, is_preemptible: bool) -> Standing {
        if is_preemptible && self.config.preemption {
            Standing::Preemptible
        } else {
            Standing::Firm
        }
    }

    pub fn report<'a>(&'a self, fairness: &'a Fairness) -> Report<'a> {
        Report { model: self, fairness }
    }
}
