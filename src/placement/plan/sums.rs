//! A number for each agent, added up by domain. What each domain has free in all rules out a gang of
//! several parts before any part is counted.

use rustc_hash::FxHashMap;

use super::{Job, Trial};
use crate::cluster::{ChangeMark, Cluster, EVERYTHING, GroupId, Groups, Position, saturate};
use crate::resources::{Name, UNIT};

/// Larger numbers count as this, so that no sum overflows.
pub(super) const MOST_OF_AN_AGENT: u64 = 1 << 40;

#[derive(Clone, Default)]
pub(super) struct Sums {
    /// Each agent's number, with the narrowest group that it was counted in.
    by_agent: Vec<(u64, GroupId)>,
    by_group: Vec<u64>,
    /// What they are as of: the cluster's changes, and the edition of its groups.
    as_of: Option<(ChangeMark, u64)>,
}

impl Sums {
    pub fn of_agent(&self, position: Position) -> u64 {
        self.by_agent[position].0
    }

    #[inline]
    pub fn of_group(&self, group: GroupId) -> u64 {
        self.by_group[group as usize]
    }

    pub fn is_current(&self, cluster: &Cluster, groups: &Groups) -> bool {
        self.as_of == Some((cluster.changes.mark(), groups.edition))
    }

    /// Reads the `number` of each agent that has changed since the last call. If it must start over, it
    /// reads those of the agents that `start` lists, and all others are 0.
    pub fn catch_up(
        &mut self,
        cluster: &Cluster,
        groups: &Groups,
        start: impl FnOnce() -> Vec<Position>,
        number: impl Fn(Position) -> u64,
    ) {
        let known = self.as_of.filter(|as_of| as_of.1 == groups.edition);
        let changed = known.and_then(|(mark, _)| cluster.changes.since(mark)).map(Vec::from_iter);
        if changed.is_none() {
            *self = Self::default();
        }
        self.by_agent.resize(cluster.pages.len(), (0, EVERYTHING));
        self.by_group.resize(groups.len(), 0);
        for position in changed.unwrap_or_else(start) {
            let new = (number(position).min(MOST_OF_AN_AGENT), groups.narrowest(position));
            let old = std::mem::replace(&mut self.by_agent[position], new);
            if old != new {
                let path = |(number, group)| {
                    groups.up_from(group).chain([EVERYTHING]).filter(move |_| number > 0)
                };
                path(old).for_each(|group| self.by_group[group as usize] -= old.0);
                path(new).for_each(|group| self.by_group[group as usize] += new.0);
            }
        }
        self.as_of = Some((cluster.changes.mark(), groups.edition));
    }
}

/// By name, what is free in thousandths.
#[derive(Default)]
pub(super) struct SumCache(FxHashMap<Name, Sums>);

/// Keeps those of the `domains` that have as much free as the whole gang needs. It errs toward keeping.
pub(super) fn keep_large_enough(
    domains: &mut Vec<GroupId>,
    trial: &Trial<'_>,
    job: &Job<'_>,
    groups: &Groups,
) {
    let (Some(caches), cluster) = (trial.caches, trial.scene.cluster) else { return };
    // Devices are the likeliest to run out.
    let of_kind = |is_device| job.key.totals.iter().filter(move |t| t.0.is_device() == is_device);
    for (name, total) in of_kind(true).chain(of_kind(false)) {
        // The index shows only the largest hole of an agent.
        let is_shared = job
            .key
            .demands
            .iter()
            .any(|d| name.is_device() && d.shape.need(name).is_some_and(|need| need < UNIT));
        let Some(index) =
            cluster.index().amounts(name).filter(|_| !is_shared && !domains.is_empty())
        else {
            continue;
        };
        let mut cache = caches.sums.borrow_mut();
        let sums = cache.0.entry(name.clone()).or_default();
        sums.catch_up(
            cluster,
            groups,
            || cluster.positions().collect(),
            |position| index.amount(position),
        );
        let total = saturate(*total).min(MOST_OF_AN_AGENT);
        let has_enough = |domain| sums.of_group(domain) >= total;
        match has_enough(EVERYTHING) {
            true => domains.retain(|&domain| has_enough(domain)),
            false => domains.clear(),
        }
    }
}
