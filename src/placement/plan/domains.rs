//! How many tasks of one shape fit in each domain of the topology.
//!
//! During rounds the counts are kept, and catch up with the agents that have changed. So a gang
//! costs a pass over the domains that it chooses among, and not over the agents.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Finder, Job, Trial};
use crate::cluster::{ChangeMark, EVERYTHING, GroupId, Groups, Position};
use crate::placement::bookings::{Budget, Moment, Precedence, Spent, Window};
use crate::placement::model::Demand;
use crate::time::RunTime;
use crate::{Limits, Role};

/// So many shapes keep their counts.
const KEPT_COUNTS: usize = 32;

#[derive(Clone, Default)]
pub struct DomainCounts {
    by_agent: Vec<u32>,
    by_group: Vec<u64>,
    /// Counts for a few agents are here instead, so that they cost no pass over the cluster.
    few: FxHashMap<GroupId, u64>,
}

impl DomainCounts {
    fn new(trial: &Trial<'_>, job: &Job<'_>, index: usize, groups: &Groups) -> Self {
        let (mut counts, spent) = (Self::default(), Spent::new());
        if job.only_on.is_none() {
            (counts.by_agent, counts.by_group) =
                (vec![0; trial.scene.cluster.pages.len()], vec![0; groups.len()]);
        }
        let Some(finder) = Finder::new(trial, job, index, &spent) else { return counts };
        finder.agents.for_each(|position| match job.only_on {
            None => counts.set(position, finder.capacity(position), groups),
            Some(_) => {
                let tasks = finder.capacity(position).min(Limits::PLACEMENTS as u64);
                groups
                    .path(position)
                    .chain([EVERYTHING])
                    .for_each(|group| *counts.few.entry(group).or_default() += tasks);
            }
        });
        counts
    }

    fn set(&mut self, position: Position, tasks: u64, groups: &Groups) {
        // No gang is larger, and the cap keeps the sums from overflowing.
        let tasks = tasks.min(Limits::PLACEMENTS as u64);
        let before = u64::from(std::mem::replace(&mut self.by_agent[position], tasks as u32));
        for group in groups.path(position).chain([EVERYTHING]).take_while(|_| tasks != before) {
            self.by_group[group as usize] = self.by_group[group as usize] - before + tasks;
        }
    }

    #[inline]
    pub fn of(&self, group: GroupId) -> u64 {
        self.by_group.get(group as usize).or_else(|| self.few.get(&group)).copied().unwrap_or(0)
    }
}

#[derive(Clone)]
struct CachedCounts {
    counts: Arc<DomainCounts>,
    /// What the counts are as of: the cluster's changes, its agents and their grouping.
    mark: ChangeMark,
    version: (u64, u64),
    last_used: u64,
}

#[derive(Clone, Default)]
pub(super) struct DomainCache {
    kept: HashMap<(Demand, Option<u64>, Option<Role>), CachedCounts>,
    uses: u64,
}

/// The counts for the demand at `index`, quota aside.
pub fn domain_counts(
    trial: &Trial<'_>,
    job: &Job<'_>,
    index: usize,
    groups: &Groups,
) -> Arc<DomainCounts> {
    let job = &Job { budget: Budget::UNBOUNDED, ..job.clone() };
    let is_capped = job.key.max_per_agent.or(job.key.demands[index].max_per_agent).is_some();
    let counts_own_tasks = is_capped && job.key.owner.is_some();
    let Some(caches) = trial.caches.filter(|_| job.only_on.is_none() && !counts_own_tasks) else {
        return Arc::new(DomainCounts::new(trial, job, index, groups));
    };
    let (scene, spent) = (trial.scene, Spent::new());
    // The kept counts are of what is free, whatever is booked and whenever the batch would end.
    let window = Window::new(Moment::Now, RunTime::UNKNOWN, Precedence::AHEAD_OF_ALL, scene.now());
    let free = Trial::new(scene, window, Some(caches));
    let mut counts = caches.domains.borrow_mut().counts(&free, job, index, groups);
    if let Some(finder) = Finder::new(trial, job, index, &spent) {
        for others in [scene.bookings.agents(), &scene.cluster.masks.closing, trial.touched()] {
            finder.agents.with(others).for_each(|position| {
                Arc::make_mut(&mut counts).set(position, finder.capacity(position), groups)
            });
        }
    }
    counts
}

impl DomainCache {
    fn counts(
        &mut self,
        free: &Trial<'_>,
        job: &Job<'_>,
        index: usize,
        groups: &Groups,
    ) -> Arc<DomainCounts> {
        let (cluster, demand) = (free.scene.cluster, job.key.demands[index].clone());
        let demand = Demand { part: 0, tasks: 0, preference: None, ..demand };
        let key = (demand, job.key.max_per_agent, job.key.reserved_to.clone());
        let (mark, version) = (cluster.changes.mark(), (cluster.version(), groups.edition));
        self.uses += 1;
        if let Some(kept) = self.kept.get_mut(&key).filter(|kept| kept.version == version)
            && let Some(changed) = cluster.changes.since(kept.mark)
        {
            let (spent, counts) = (Spent::new(), Arc::make_mut(&mut kept.counts));
            let finder = Finder::new(free, job, index, &spent);
            for position in changed {
                let finder = finder.as_ref().filter(|finder| finder.agents.contains(position));
                counts.set(position, finder.map_or(0, |finder| finder.capacity(position)), groups);
            }
            (kept.mark, kept.last_used) = (mark, self.uses);
            return kept.counts.clone();
        }
        if self.kept.len() >= KEPT_COUNTS {
            let oldest = self.kept.values().map(|kept| kept.last_used).min();
            self.kept.retain(|_, kept| Some(kept.last_used) != oldest);
        }
        let counts = Arc::new(DomainCounts::new(free, job, index, groups));
        let kept = CachedCounts { counts: counts.clone(), mark, version, last_used: self.uses };
        self.kept.insert(key, kept);
        counts
    }
}
