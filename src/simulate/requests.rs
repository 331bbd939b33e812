//! What the allocator is asked for each job.

use std::time::Duration;

use super::Policy;
use super::cluster::{MODEL, word};
use super::policy::JobSettings;
use super::trace::{Job, JobId, JobPart, NodeFilter, Trace};
use crate::{
    Constraint, Constraints, Field, Ordering, Part, Quantity, Request, Resource, Resources,
    Strategy,
};

/// The allocator takes no duration of zero, and can tell none shorter than this.
const LEAST_DURATION: Duration = Duration::from_micros(1);

/// On one machine, a job fits as one large task exactly when it fits as a gang. Ties between
/// roles go by the number of tasks granted, though, so up to this width a gang stays a gang.
const WIDEST_GANG: u64 = 256;

pub struct Requests<'a> {
    trace: &'a Trace,
    /// A job with more tasks is asked for as one.
    widest_gang: u64,
    /// How many of a narrower job's tasks are asked for as one.
    bundle: u64,
    /// One for each of the trace's filters.
    constraints: Vec<Constraints>,
    /// One for each of the trace's users.
    settings: Vec<JobSettings>,
    states_durations: bool,
}

impl<'a> Requests<'a> {
    pub fn new(trace: &'a Trace, policy: &Policy) -> crate::Result<Self> {
        let ordering = policy.ordering;
        Ok(Self {
            trace,
            widest_gang: match (trace.is_one_machine, ordering) {
                (false, _) => u64::MAX,
                (true, Ordering::Fifo) => 1,
                (true, _) => WIDEST_GANG,
            },
            bundle: bundle(trace, ordering),
            constraints: trace.filters.iter().map(constraints).collect::<crate::Result<_>>()?,
            settings: policy.settings_by_user(trace),
            states_durations: policy.bookings.is_some() && policy.hold_after.is_some(),
        })
    }

    /// Whether it matters that GPUs are named devices. Otherwise a count places jobs in the same
    /// way, and costs less.
    pub fn need_devices(&self) -> bool {
        let mut shapes = self.trace.jobs.iter().flat_map(Job::shapes);
        self.settings.iter().any(|settings| settings.strategy == Some(Strategy::LeastWaste))
            || shapes.any(|(shape, _)| self.trace.cluster.splits_a_gpu(shape))
    }

    pub fn name(id: JobId) -> String {
        id.0.to_string()
    }

    pub fn job_named(request: &str) -> JobId {
        JobId(request.parse().expect("a request is named by its job's index"))
    }

    pub fn of(&self, id: JobId) -> crate::Result<Request> {
        let job = self.trace.job(id);
        let settings = self.settings(job);
        let mut request = self.gang(id)?.priority(settings.priority_of(job));
        request = settings.strategy.into_iter().fold(request, Request::strategy);
        if let Some(levels) = settings.levels_of(job) {
            request = levels.required.iter().fold(request, Request::required_level);
            request = levels.preferred.iter().fold(request, Request::preferred_level);
        }
        if settings.is_preemptible(job) {
            request = request.preemptible();
        }
        request = settings.evicts.into_iter().fold(request, Request::evicts);
        Ok(self.stated(job, job.duration).into_iter().fold(request, Request::duration))
    }

    pub fn settings(&self, job: &Job) -> &JobSettings {
        &self.settings[job.user.0]
    }

    /// The duration that the allocator is told, if any, of a job that will run for `needed`.
    pub fn stated(&self, job: &Job, needed: Duration) -> Option<Duration> {
        let limit = job.time_limit.unwrap_or_default();
        self.states_durations.then(|| limit.max(needed).max(LEAST_DURATION))
    }

    /// The job's tasks, and the nodes that they may run on.
    fn gang(&self, id: JobId) -> crate::Result<Request> {
        let job = self.trace.job(id);
        if !job.parts.is_empty() {
            let parts = job.parts.iter().enumerate().map(|(at, part)| self.part(at, part));
            return Ok(Request::of_parts(Self::name(id), parts));
        }
        let request = Request::new(Self::name(id), self.shape(job)?)
            .count(self.tasks(job))
            .constraints(self.constraints[job.filter.0].clone())
            .gang();
        let request = if job.is_one_per_node { request.max_per_agent(1) } else { request };
        Ok(self.trace.filters[job.filter.0].tolerates.iter().fold(request, Request::tolerates))
    }

    fn part(&self, number: usize, of: &JobPart) -> Part {
        let part = Part::new(number.to_string(), of.shape.clone())
            .count(of.tasks)
            .constraints(self.constraints[of.filter.0].clone());
        let part = if of.is_one_per_node { part.max_per_agent(1) } else { part };
        self.trace.filters[of.filter.0].tolerates.iter().fold(part, Part::tolerates)
    }

    /// How many tasks the job is asked for as.
    pub fn tasks(&self, job: &Job) -> u64 {
        if job.tasks > self.widest_gang { 1 } else { job.tasks / self.bundle }
    }

    fn shape(&self, job: &Job) -> crate::Result<Resources> {
        let merged = job.tasks / self.tasks(job);
        if merged == 1 {
            return Ok(job.shape.clone());
        }
        let ask = |resource: &Resource| {
            let amount = Quantity::from_thousandths(resource.quantity().thousandths() * merged);
            Resource::scalar(resource.name(), amount)
        };
        Resources::new(job.shape.iter().map(ask).collect::<crate::Result<Vec<_>>>()?)
    }
}

/// Where a machine gives out processors in eights, say, a task for each eight breaks ties as a task
/// for each processor would. The random ordering draws by the very number of tasks.
fn bundle(trace: &Trace, ordering: Ordering) -> u64 {
    let widths = || trace.jobs.iter().map(|job| job.tasks);
    if !trace.is_one_machine || ordering == Ordering::Random || widths().any(|n| n > WIDEST_GANG) {
        return 1;
    }
    widths().reduce(greatest_common_divisor).unwrap_or(1)
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Any of the models.
fn constraints(filter: &NodeFilter) -> crate::Result<Constraints> {
    if filter.models.is_empty() {
        return Ok(Constraints::default());
    }
    let group = |model: &String| Ok([Constraint::equals(Field::Attribute(MODEL), &word(model))?]);
    Constraints::any(filter.models.iter().map(group).collect::<crate::Result<Vec<_>>>()?)
}
