//! What each domain has free in all. That rules out a gang of several parts before any part is counted.

use rustc_hash::FxHashMap;

use super::{Job, Trial};
use crate::cluster::{ChangeMark, EVERYTHING, GroupId, Groups, saturate};
use crate::resources::{Name, UNIT};

struct Sums {
    /// By group, in thousandths.
    free: Vec<u64>,
    /// What they are as of: the cluster's changes, its agents and their grouping.
    mark: ChangeMark,
    version: (u64, u64),
    /// By position, what they count of each agent.
    counted: Vec<u64>,
}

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
    for (name, total) in &job.key.totals {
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
        let (mark, version) = (cluster.changes.mark(), (cluster.version(), groups.edition));
        let mut cache = caches.sums.borrow_mut();
        let known = cache.0.remove(name).filter(|sums| sums.version == version);
        let changed =
            known.as_ref().and_then(|sums| Some(Vec::from_iter(cluster.changes.since(sums.mark)?)));
        let (mut sums, changed) = known.zip(changed).unwrap_or_else(|| {
            let (free, counted) = (vec![0; groups.len()], vec![0; cluster.pages.len()]);
            (Sums { free, mark, version, counted }, cluster.positions().collect())
        });
        for position in changed {
            let new = index.amount(position).min(MOST_OF_AN_AGENT);
            let old = std::mem::replace(&mut sums.counted[position], new);
            for group in groups.path(position).chain([EVERYTHING]).take_while(|_| new != old) {
                sums.free[group as usize] = sums.free[group as usize] - old + new;
            }
        }
        domains
            .retain(|&domain| sums.free[domain as usize] >= saturate(*total).min(MOST_OF_AN_AGENT));
        cache.0.insert(name.clone(), Sums { mark, ..sums });
    }
}

/// Larger amounts count as this, so that no sum overflows.
const MOST_OF_AN_AGENT: u64 = 1 << 40;
