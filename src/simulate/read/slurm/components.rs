//! Heterogeneous jobs, which `sacct` lists as components such as `10+0` and `10+1`.

use std::collections::{BTreeMap, HashMap};

use crate::simulate::read::draft::Draft;
use crate::simulate::trace::{Job, JobPart};
use crate::{Limits, Quantity, Resource, Resources};

/// Makes one job of the components of each heterogeneous one, since they start together.
pub fn join_components(draft: &mut Draft) -> crate::Result<()> {
    let mut components: Vec<_> = draft.jobs.extract_if(.., |job| whole_id(job).is_some()).collect();
    components.sort_by_key(|job| job.submit);
    // A job that is requeued lists each component once for each run.
    let (mut runs, mut gangs) = (HashMap::<_, usize>::new(), BTreeMap::<_, Vec<_>>::new());
    for job in components {
        let run = *runs.entry(job.name.clone()).and_modify(|run| *run += 1).or_default();
        let id: Box<str> = whole_id(&job).unwrap_or_default().into();
        gangs.entry((id, run)).or_default().push(job);
    }
    for ((id, _), mut components) in gangs {
        if components.len() > Limits::PARTS {
            draft.skip("more components than a gang can have");
            continue;
        }
        components.sort_by_key(|job| job.line);
        if components.iter().any(|job| job.duration != components[0].duration) {
            draft.remark("had components of different run times; all run for the longest");
        }
        draft.jobs.push(gang(id, &components)?);
    }
    // The file's order decides between jobs that arrive together.
    draft.jobs.sort_by_key(|job| job.line);
    Ok(())
}

/// The `10` of `10+1`.
fn whole_id(job: &Job) -> Option<&str> {
    job.name.split_once('+').filter(|(_, offset)| offset.parse::<u32>().is_ok()).map(|(id, _)| id)
}

/// There is at least one component, and the first speaks for the job.
fn gang(name: Box<str>, components: &[Job]) -> crate::Result<Job> {
    let all = || components.iter();
    let part = |&Job { tasks, ref shape, is_one_per_node, filter, .. }: &Job| JobPart {
        tasks,
        shape: shape.clone(),
        is_one_per_node,
        filter,
    };
    let tasks = all().map(|job| job.tasks).sum();
    Ok(Job {
        name,
        submit: all().map(|job| job.submit).max().unwrap_or_default(),
        duration: all().map(|job| job.duration).max().unwrap_or_default(),
        time_limit: all().map(|job| job.time_limit).max().flatten(),
        tasks,
        shape: mean_shape(components, tasks)?,
        parts: all().map(part).collect(),
        ..components[0]
    })
}

fn mean_shape(components: &[Job], tasks: u64) -> crate::Result<Resources> {
    let mut totals = BTreeMap::<&str, u128>::new();
    for job in components {
        for resource in job.shape.iter() {
            let total = u128::from(resource.quantity().thousandths()) * u128::from(job.tasks);
            *totals.entry(resource.name()).or_default() += total;
        }
    }
    let mean = |(name, total): (&str, u128)| {
        Resource::scalar(name, Quantity::from_thousandths((total / u128::from(tasks)) as u64))
    };
    Resources::new(totals.into_iter().map(mean).collect::<crate::Result<Vec<_>>>()?)
}
