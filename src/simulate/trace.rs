//! A workload and the cluster that it runs on, whichever format they came in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::ControlFlow;
use std::time::Duration;

use super::cluster::Cluster;
use super::read::time::duration;
use super::topology::Topology;
use super::{Error, Policy, Run, driver};
use crate::{Resources, Role};

/// Jobs, and the nodes that they run on. A [`TraceReader`](super::TraceReader) makes one.
pub struct Trace {
    /// The name of the file of jobs.
    pub(super) name: String,
    /// In order of submission, with the first at time zero.
    pub(super) jobs: Vec<Job>,
    pub(super) users: Vec<User>,
    pub(super) tenants: Vec<String>,
    pub(super) filters: Vec<NodeFilter>,
    pub(super) cluster: Cluster,
    /// The cluster is one pool of processors, and a job has a task for each that it needs.
    pub(super) is_one_machine: bool,
    pub(super) capacities: Vec<Capacity>,
    /// The resource whose hours are accounted for.
    pub(super) metered: String,
    /// How many jobs could not be run, by cause.
    pub(super) skipped: BTreeMap<&'static str, usize>,
    pub(super) columns: Vec<Column>,
    pub(super) notes: Vec<String>,
}

/// The cluster's total of a resource.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Capacity {
    /// The resource.
    pub name: String,
    /// The sum over the nodes that are ready and not cordoned. `mem` is in MB.
    pub total: f64,
}

/// How one column of an input was read.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Column {
    /// The name of the input.
    pub input: String,
    /// The heading, as it was written.
    pub heading: String,
    /// What it was taken for, in words that may improve, or `None` if it was ignored.
    pub meaning: Option<String>,
}

impl Trace {
    /// Plays every job to a new allocator. It fails if the nodes lack a level of the policy's
    /// topology, if the allocator refuses a node or a job, or if the jobs outlast its clock.
    pub fn run(&self, policy: &Policy) -> Result<Run<'_>, Error> {
        self.run_with_progress(policy, |_| {})
    }

    /// As [`run`](Self::run), and often tells `progress` how many jobs have ended.
    pub fn run_with_progress(
        &self,
        policy: &Policy,
        mut progress: impl FnMut(usize),
    ) -> Result<Run<'_>, Error> {
        let run = self.run_until_stopped(policy, |ended| {
            progress(ended);
            ControlFlow::Continue(())
        });
        Ok(run?.expect("nothing has stopped it"))
    }

    /// As [`run_with_progress`](Self::run_with_progress), and gives `None` as soon as `progress` breaks.
    pub fn run_until_stopped(
        &self,
        policy: &Policy,
        mut progress: impl FnMut(usize) -> ControlFlow<()>,
    ) -> Result<Option<Run<'_>>, Error> {
        let topology = Topology::new(&self.cluster, policy).map_err(Error)?;
        let schedule = driver::run(self, policy, &topology, &mut progress)
            .map_err(|error| Error(format!("{}: {error}", self.name)))?;
        Ok(schedule.map(|schedule| Run::new(self, policy, &topology, schedule)))
    }

    /// The number of jobs, less those that were skipped. It is at least 1.
    pub fn job_count(&self) -> usize {
        self.jobs.len()
    }

    /// The number of nodes that are ready and not cordoned.
    pub fn node_count(&self) -> usize {
        self.cluster.open_groups().map(|group| group.count).sum()
    }

    /// Those whom results are reported for, in the order of the file.
    pub fn tenants(&self) -> impl ExactSizeIterator<Item = &str> {
        self.tenants.iter().map(String::as_str)
    }

    /// The resources that can run out, the one in most demand first. There is at least one.
    pub fn capacities(&self) -> &[Capacity] {
        &self.capacities
    }

    /// How each column of the jobs, and then of the nodes, was read.
    #[doc(hidden)]
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Sentences on what was skipped, ignored or adjusted. Show them with the figures.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// How long jobs keep arriving. A trace whose jobs all arrive within the median run time is one
    /// batch, and has no such period.
    pub(super) fn arrival_period(&self) -> Option<Duration> {
        let mut durations: Vec<_> = self.jobs.iter().map(|job| job.duration).collect();
        let last = self.jobs.last()?.submit;
        let (_, &mut median, _) = durations.select_nth_unstable(self.jobs.len() / 2);
        (last > median).then_some(last)
    }

    /// A time before which no policy can end all the jobs.
    pub(super) fn earliest_end(&self) -> Duration {
        let Capacity { name, total } = &self.capacities[0];
        let work = self.jobs.iter().map(|job| job.size(name) * job.duration.as_secs_f64());
        let if_always_full = duration(work.sum::<f64>() / total).unwrap_or_default();
        self.jobs.iter().map(|job| job.submit + job.duration).fold(if_always_full, Duration::max)
    }

    pub(super) fn job(&self, id: JobId) -> &Job {
        &self.jobs[id.0]
    }

    pub(super) fn user_of(&self, job: &Job) -> &User {
        &self.users[job.user.0]
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut trace = f.debug_struct("Trace");
        trace.field("name", &self.name).field("jobs", &self.jobs.len()).finish_non_exhaustive()
    }
}

/// An index into [`Trace::jobs`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct JobId(pub usize);

/// An index into [`Trace::users`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct UserId(pub usize);

/// An index into [`Trace::tenants`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TenantId(pub usize);

/// An index into [`Trace::filters`]. The default is the filter of a job that names nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct FilterId(pub usize);

#[derive(Debug, Default)]
pub(super) struct Job {
    /// Where it is in its file.
    pub line: usize,
    /// Its id in the file, or nothing.
    pub name: Box<str>,
    pub submit: Duration,
    pub duration: Duration,
    pub user: UserId,
    pub tasks: u64,
    /// What one task needs, or the mean if it has `parts`. GPUs under 1 are a part of one device.
    pub shape: Resources,
    /// The file counts its nodes, so no two of its tasks share one.
    pub is_one_per_node: bool,
    pub filter: FilterId,
    /// Higher is more urgent.
    pub priority: i32,
    pub time_limit: Option<Duration>,
    /// Whether it may be evicted, if the file says.
    pub is_preemptible: Option<bool>,
    /// If its tasks are not all alike, those that are. They replace its shape and its filter.
    pub parts: Box<[JobPart]>,
}

/// The like tasks of a heterogeneous job. The fields are those of a [`Job`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct JobPart {
    pub tasks: u64,
    pub shape: Resources,
    pub is_one_per_node: bool,
    pub filter: FilterId,
}

/// Jobs of one kind get the same answer on an empty cluster. Whatever of a job goes into its request
/// belongs here, but for its priority and its time limit, which only matter beside other jobs.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct JobKind<'a> {
    user: UserId,
    tasks: u64,
    shape: &'a Resources,
    is_one_per_node: bool,
    filter: FilterId,
    is_preemptible: Option<bool>,
    parts: &'a [JobPart],
}

impl Job {
    pub fn kind(&self) -> JobKind<'_> {
        let Self { user, tasks, ref shape, is_one_per_node, filter, is_preemptible, .. } = *self;
        JobKind { user, tasks, shape, is_one_per_node, filter, is_preemptible, parts: &self.parts }
    }

    /// Each shape that its tasks have, with their number.
    pub fn shapes(&self) -> impl Iterator<Item = (&Resources, u64)> {
        let own = self.parts.is_empty().then_some((&self.shape, self.tasks));
        own.into_iter().chain(self.parts.iter().map(|part| (&part.shape, part.tasks)))
    }

    /// What all its tasks need of a resource.
    pub fn size(&self, resource: &str) -> f64 {
        self.shapes().map(|(shape, tasks)| shape.quantity(resource).to_f64() * tasks as f64).sum()
    }
}

/// Which nodes a job may run on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct NodeFilter {
    /// The GPU models that will do, as the nodes spell them. With none, any will.
    pub models: BTreeSet<String>,
    /// The nodes' taints that it tolerates.
    pub tolerates: BTreeSet<String>,
}

/// One framework, in one role.
#[derive(Debug)]
pub(super) struct User {
    /// It is empty where the file names no users.
    pub name: String,
    pub role: Role,
    pub tenant: TenantId,
}
