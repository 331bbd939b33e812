//! How many tasks of one shape fit in each domain of the topology.
//!
//! During rounds the counts are kept, and catch up with the agents that have changed. So a gang
//! costs a pass over the domains that it chooses among, and not over the agents.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::budget::{Budget, Spent};
use super::classes::Demand;
use super::plan::Job;
use super::search::Finder;
use super::trial::Trial;
use crate::cluster::{Bits, ChangeMark, EVERYTHING, GroupId, Groups, Position};
use crate::{Limits, Role};

/// So many shapes keep their counts.
const KEPT_COUNTS: usize = 32;

#[derive(Clone, Default)]
pub(super) struct DomainCounts {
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
                (vec![0; trial.state.cluster.pages.len()], vec![0; groups.len()]);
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
    /// What the counts are as of: the cluster's changes and its grouping, and the agents in use.
    mark: ChangeMark,
    version: (u64, u64),
    agents: Bits,
    last_used: u64,
}

#[derive(Clone, Default)]
pub(super) struct DomainCache {
    kept: HashMap<(Demand, Option<u64>, Option<Role>), CachedCounts>,
    uses: u64,
}

impl Trial<'_> {
    /// The counts for the demand at `index`, quota aside.
    pub fn domain_counts(&self, job: &Job<'_>, index: usize, groups: &Groups) -> Arc<DomainCounts> {
        let unbounded = Budget::default();
        let job = &Job { budget: &unbounded, ..job.clone() };
        let is_shared = self.is_unchanged()
            && self.window.is_none()
            && job.only_on.is_none()
            && job.key.owner.is_none();
        let Some(caches) = self.caches.filter(|_| is_shared) else {
            return Arc::new(DomainCounts::new(self, job, index, groups));
        };
        let (cluster, cache) = (self.state.cluster, &mut caches.borrow_mut().domains);
        let demand =
            Demand { part: 0, tasks: 0, preference: None, ..job.key.demands[index].clone() };
        let key = (demand, job.key.max_per_agent, job.key.reserved_to.clone());
        let (mark, version) = (cluster.changes.mark(), (cluster.version(), groups.edition));
        cache.uses += 1;
        if let Some(kept) = cache.kept.get_mut(&key).filter(|kept| kept.version == version)
            && let Some(changed) = cluster.changes.since(kept.mark)
        {
            let (spent, counts) = (Spent::new(), Arc::make_mut(&mut kept.counts));
            let finder = Finder::new(self, job, index, &spent);
            let gone_or_new =
                kept.agents.difference(job.agents).chain(job.agents.difference(&kept.agents));
            for position in changed.chain(gone_or_new) {
                let finder = finder.as_ref().filter(|finder| finder.agents.contains(position));
                counts.set(position, finder.map_or(0, |finder| finder.capacity(position)), groups);
            }
            kept.agents.clone_from(job.agents);
            (kept.mark, kept.last_used) = (mark, cache.uses);
            return kept.counts.clone();
        }
        if cache.kept.len() >= KEPT_COUNTS {
            let oldest = cache.kept.values().map(|kept| kept.last_used).min();
            cache.kept.retain(|_, kept| Some(kept.last_used) != oldest);
        }
        let counts = Arc::new(DomainCounts::new(self, job, index, groups));
        let (agents, last_used) = (job.agents.clone(), cache.uses);
        cache
            .kept
            .insert(key, CachedCounts { counts: counts.clone(), mark, version, agents, last_used });
        counts
    }
}
