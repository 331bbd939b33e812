//! How many tasks of one shape fit in each domain of the topology.
//!
//! During rounds the counts are kept, and catch up with the agents that have changed. So a gang
//! costs a pass over the domains that it chooses among, and not over the agents. Shapes that differ only
//! in names which rarely run out first, such as the cpus beside a GPU, share their counts.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::sums::{MOST_OF_AN_AGENT, Sums};
use super::{Finder, Job, Trial, allowed_domains};
use crate::Role;
use crate::cluster::{Bits, EVERYTHING, GroupId, Groups, Position, saturate, step};
use crate::placement::bookings::{Budget, Moment, Precedence, Spent, Window};
use crate::placement::model::{ClassKey, Demand};
use crate::time::RunTime;

/// So many shapes keep their counts.
const KEPT_COUNTS: usize = 32;

/// A shape shares the counts of its scarcest name if no agent takes more tasks than this, and if other
/// names may run out first on no more than one agent in so many.
const FEW: u64 = 16;

/// Counts for the whole cluster, or none, and how those of some groups differ from them.
#[derive(Default)]
pub struct DomainCounts {
    base: Option<Arc<Sums>>,
    changes: FxHashMap<GroupId, i64>,
}

impl DomainCounts {
    /// Each agent may be set once.
    fn set(&mut self, position: Position, tasks: u64, groups: &Groups) {
        let before = self.base.as_ref().map_or(0, |base| base.of_agent(position));
        let change = tasks.min(MOST_OF_AN_AGENT) as i64 - before as i64;
        for group in groups.path(position).chain([EVERYTHING]).take_while(|_| change != 0) {
            *self.changes.entry(group).or_default() += change;
        }
    }

    /// Sets those of the `agents` that lie in some `domains` of one level.
    fn set_within(
        &mut self,
        domains: &[GroupId],
        agents: &Bits,
        finder: &Finder<'_>,
        groups: &Groups,
    ) {
        let Some(depth) = domains.first().map(|&first| groups.get(first).depth) else { return };
        let domains: Bits = domains.iter().rev().map(|&domain| domain as usize).collect();
        for position in agents.iter().filter(|&at| domains.get(groups.ancestor(at, depth) as usize))
        {
            self.set(position, finder.capacity(position), groups);
        }
    }

    #[inline]
    pub fn of(&self, group: GroupId) -> u64 {
        let base = self.base.as_ref().map_or(0, |base| base.of_group(group));
        base.saturating_add_signed(self.changes.get(&group).copied().unwrap_or(0))
    }
}

#[derive(Default)]
struct CachedCounts {
    counts: Arc<Sums>,
    last_used: u64,
}

/// A demand, its request's `max_per_agent`, and whose reservations it may use.
type Shape = (Demand, Option<u64>, Option<Role>);

fn shape_of(job: &Job<'_>, index: usize) -> Shape {
    let demand = Demand { part: 0, tasks: 0, preference: None, ..job.key.demands[index].clone() };
    (demand, job.key.max_per_agent, job.key.reserved_to.clone())
}

#[derive(Default)]
pub(super) struct DomainCache {
    kept: FxHashMap<Shape, CachedCounts>,
    uses: u64,
}

/// The counts for the demand at `index`, quota aside. They hold within the domains of the required
/// level that the batch may use, and that have room for the demand.
pub fn domain_counts(
    trial: &Trial<'_>,
    job: &Job<'_>,
    index: usize,
    groups: &Groups,
) -> DomainCounts {
    let (tasks, mut domains) =
        (job.key.demands[index].tasks, allowed_domains(trial.scene, job, groups));
    keep_likely(&mut domains, trial, (job, index), groups, |_, count| count >= tasks)
}

/// Keeps those of some `domains` of one level that are likely with their counts for the demand at
/// `index`. A domain that is likely must be so with a higher count too. Returns counts that are exact
/// within those. They are exact everywhere for a job on all agents, in a trial with no caches.
pub fn keep_likely(
    domains: &mut Vec<GroupId>,
    trial: &Trial<'_>,
    (job, index): (&Job<'_>, usize),
    groups: &Groups,
    is_likely: impl Fn(GroupId, u64) -> bool,
) -> DomainCounts {
    let (scene, spent, job) =
        (trial.scene, Spent::new(), &Job { budget: Budget::UNBOUNDED, ..job.clone() });
    let mut counts = DomainCounts::default();
    let keep = |domains: &mut Vec<GroupId>, counts: &DomainCounts| {
        domains.retain(|&domain| is_likely(domain, counts.of(domain)))
    };
    let Some(finder) = Finder::new(trial, job, index, &spent) else {
        keep(domains, &counts);
        return counts;
    };
    let is_capped = job.key.max_per_agent.or(job.key.demands[index].max_per_agent).is_some();
    match trial.caches.filter(|_| !(is_capped && job.key.owner.is_some())) {
        _ if job.only_on.is_some() => {
            counts.set_within(domains, &finder.agents.to_bits(), &finder, groups)
        }
        None => count(Arc::make_mut(counts.base.insert(Arc::default())), trial, job, index, groups),
        Some(caches) => {
            // The kept counts are of what is free, whatever is booked and whenever the batch would end.
            let window =
                Window::new(Moment::Now, RunTime::UNKNOWN, Precedence::AHEAD_OF_ALL, scene.now());
            let (free, mut cache) =
                (Trial::new(scene, window, Some(caches)), caches.domains.borrow_mut());
            let shared = (!cache.kept.contains_key(&shape_of(job, index)))
                .then(|| by_scarcest_name(&finder, index));
            let (key, mut doubtful) =
                shared.flatten().map_or((None, Bits::default()), |(key, odd)| (Some(key), odd));
            let counted = Job { key: key.as_ref().unwrap_or(job.key), ..job.clone() };
            counts.base = Some(cache.counts(&free, &counted, index, groups));
            keep(domains, &counts);
            if domains.is_empty() {
                return counts;
            }
            for others in [scene.bookings.agents(), &scene.cluster.masks.closing, trial.touched()] {
                finder.agents.with(others).for_each(|position| doubtful.insert(position));
            }
            counts.set_within(domains, &doubtful, &finder, groups);
        }
    }
    keep(domains, &counts);
    counts
}

/// The class in which the demand asks only for its scarcest name, and the few agents where that may let
/// more tasks fit.
fn by_scarcest_name(finder: &Finder<'_>, index: usize) -> Option<(ClassKey, Bits)> {
    let (cluster, shape) = (finder.trial.scene.cluster, &finder.demand.shape);
    shape.scalars().filter(|_| shape.needs.len() > 1 && shape.part_of_device.is_none())?;
    let most_tasks =
        |at: usize| saturate(cluster.largest(&shape.needs[at].0)) / finder.needs[at].amount;
    let main = (0..shape.needs.len())
        .min_by_key(|&at| (most_tasks(at), !shape.needs[at].0.is_device()))?;
    let (most, mut doubtful) =
        (Some(most_tasks(main)).filter(|&most| most <= FEW)?, Bits::default());
    let scarcest = finder.needs[main];
    for tasks in 1..=most {
        let Some(likely) = scarcest.index.row(step(scarcest.amount.saturating_mul(tasks))) else {
            break;
        };
        let mut sure = likely.clone();
        for (_, other) in finder.needs.iter().enumerate().filter(|(at, _)| *at != main) {
            sure.retain_all(other.index.row(step(other.amount.saturating_mul(tasks)) + 1)?);
            sure.retain_all(&other.index.plain);
        }
        let mut unsure = likely.clone();
        unsure.remove_all(&sure);
        doubtful.insert_all(&unsure);
    }
    doubtful.retain_all(finder.mask);
    doubtful.retain_all(finder.job.agents);
    (doubtful.count() <= cluster.pages.len() / FEW as usize).then(|| {
        let mut key = finder.job.key.clone();
        key.demands[index].shape = shape.only(main);
        (key, doubtful)
    })
}

/// Brings the counts for the demand at `index` up to date.
fn count(counts: &mut Sums, trial: &Trial<'_>, job: &Job<'_>, index: usize, groups: &Groups) {
    let spent = Spent::new();
    let finder = Finder::new(trial, job, index, &spent);
    let likely = || {
        finder.as_ref().map(|finder| finder.agents.to_bits()).unwrap_or_default().iter().collect()
    };
    counts.catch_up(trial.scene.cluster, groups, likely, |position| {
        finder
            .as_ref()
            .filter(|finder| finder.agents.contains(position))
            .map_or(0, |finder| finder.capacity(position))
    });
}

impl DomainCache {
    fn counts(
        &mut self,
        free: &Trial<'_>,
        job: &Job<'_>,
        index: usize,
        groups: &Groups,
    ) -> Arc<Sums> {
        if self.kept.len() > KEPT_COUNTS {
            let oldest = self.kept.values().map(|kept| kept.last_used).min();
            self.kept.retain(|_, kept| Some(kept.last_used) != oldest);
        }
        let kept = self.kept.entry(shape_of(job, index)).or_default();
        self.uses += 1;
        kept.last_used = self.uses;
        if !kept.counts.is_current(free.scene.cluster, groups) {
            count(Arc::make_mut(&mut kept.counts), free, job, index, groups);
        }
        kept.counts.clone()
    }
}
