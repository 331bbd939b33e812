//! What the allocator is asked for each job.

use std::collections::BTreeSet;

use super::cluster::{MODEL, taint_attribute, word};
use super::trace::{Job, JobId, NodeFilter, Trace};
use crate::{Constraint, Constraints, Field, Ordering, Quantity, Request, Resource, Resources};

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
    /// The smallest part of a GPU that any job asks for.
    least_fraction: Quantity,
}

impl<'a> Requests<'a> {
    pub fn new(trace: &'a Trace, ordering: Ordering) -> crate::Result<Self> {
        let taints = trace.cluster.open_groups().flat_map(|group| &group.taints).collect();
        let constraints = trace.filters.iter().map(|filter| constraints(filter, &taints));
        let fractions = trace.jobs.iter().filter_map(|job| trace.cluster.gpu_fraction(&job.shape));
        Ok(Self {
            trace,
            widest_gang: match (trace.is_one_machine, ordering) {
                (false, _) => u64::MAX,
                (true, Ordering::Fifo) => 1,
                (true, _) => WIDEST_GANG,
            },
            bundle: bundle(trace, ordering),
            constraints: constraints.collect::<crate::Result<_>>()?,
            least_fraction: fractions.min().unwrap_or_default(),
        })
    }

    pub fn name(id: JobId) -> String {
        id.0.to_string()
    }

    pub fn job_named(request: &str) -> JobId {
        JobId(request.parse().expect("a request is named by its job's index"))
    }

    pub fn of(&self, id: JobId) -> crate::Result<Request> {
        let job = self.trace.job(id);
        let request = Request::new(Self::name(id), self.shape(job)?)
            .count(self.tasks(job))
            .constraints(self.constraints[job.filter.0].clone())
            .gang();
        Ok(if job.is_one_per_node { request.max_per_agent(1) } else { request })
    }

    /// How many tasks the job is asked for as.
    pub fn tasks(&self, job: &Job) -> u64 {
        if job.tasks > self.widest_gang { 1 } else { job.tasks / self.bundle }
    }

    fn shape(&self, job: &Job) -> crate::Result<Resources> {
        let (cluster, merged) = (&self.trace.cluster, job.tasks / self.tasks(job));
        // A node's GPUs are one pool to the allocator. A part of a GPU that no other part could lie
        // beside has a device to itself, so it is asked for as a whole one.
        let whole = Quantity::from(1);
        let is_alone = cluster.gpu_fraction(&job.shape).is_some_and(|part| {
            part.thousandths() + self.least_fraction.thousandths() > whole.thousandths()
        });
        if merged == 1 && !is_alone {
            return Ok(job.shape.clone());
        }
        let ask = |resource: &Resource| {
            let amount = match is_alone && cluster.gpus.as_deref() == Some(resource.name()) {
                true => whole,
                false => Quantity::from_thousandths(resource.quantity().thousandths() * merged),
            };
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

/// Any of the models, and none of the cluster's taints but those that are tolerated.
fn constraints(filter: &NodeFilter, taints: &BTreeSet<&String>) -> crate::Result<Constraints> {
    let untainted = taints
        .iter()
        .filter(|key| !filter.tolerates.contains(**key))
        .map(|key| Ok(Constraint::exists(Field::Attribute(&taint_attribute(key)))?.negated()))
        .collect::<crate::Result<Vec<_>>>()?;
    let with_model = |model: &String| {
        let model = Constraint::equals(Field::Attribute(MODEL), &word(model))?;
        Ok([vec![model], untainted.clone()].concat())
    };
    let groups = filter.models.iter().map(with_model).collect::<crate::Result<Vec<_>>>()?;
    match (groups.is_empty(), untainted.is_empty()) {
        (true, true) => Ok(Constraints::default()),
        (true, false) => Constraints::any([untainted]),
        (false, _) => Constraints::any(groups),
    }
}
