//! The earliest time for a gang of several parts that must lie in one domain.
//!
//! Some part fits nearly everywhere, so a shortlist would hold every agent. This sweeps the domains that
//! could be ready first, and more of them until no other could be earlier.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{Search, Shortlist, Swept};
use crate::cluster::{GroupId, Groups, Position};
use crate::placement::model::{Demand, Plan};
use crate::resources::Amount;
use crate::time::Time;

impl Search<'_> {
    pub(super) fn run_by_domain(
        &mut self,
        groups: &Groups,
        depth: usize,
        limit: Time,
    ) -> Option<(Time, Plan)> {
        let (cluster, demands) = (self.context.scene.cluster, &self.batch.job.key.demands);
        let fewest_agents = |demand: &Demand| {
            let each =
                demand.shape.needs.iter().map(|(name, need)| cluster.largest(name) / need.max(&1));
            demand
                .tasks
                .div_ceil(each.min().unwrap_or(Amount::MAX).clamp(1, u32::MAX.into()) as u64)
                as usize
        };
        let mut needs = Vec::from_iter(demands.iter().map(fewest_agents).enumerate());
        needs.sort_by_key(|&(index, agents)| Reverse((agents, demands[index].shape.needs.len())));
        let ready = |&domain: &GroupId| {
            Some((self.not_ready_before(groups.get(domain).positions(), &needs, limit)?, domain))
        };
        let mut domains = Vec::from_iter(groups.at_depth(depth).iter().filter_map(ready));
        domains.sort_unstable();
        let mut count = 2;
        loop {
            let until = domains.get(count).map_or(limit, |next| next.0);
            let swept = domains.iter().take(count).filter(|first| first.0 < until);
            let agents = swept.flat_map(|first| groups.get(first.1).positions()).collect();
            match self.sweep(&mut Shortlist { agents, horizon: None }, until) {
                Swept::Found(start, plan) => return Some((start, plan)),
                _ if until == limit => return None,
                _ => count *= 4,
            }
        }
    }

    /// No earlier than this does each demand have room for a task on as many of the `agents` as it `needs`.
    fn not_ready_before(
        &mut self,
        agents: impl Iterator<Item = Position>,
        needs: &[(usize, usize)],
        limit: Time,
    ) -> Option<Time> {
        let (batch, scene) = (&self.batch, self.context.scene);
        let agents: SmallVec<[_; 32]> = agents.filter(|&at| batch.job.agents.get(at)).collect();
        needs.iter().try_fold(batch.from, |latest, &(index, needed)| {
            let first = |&position: &Position| {
                let outline = self.outlines.of(position, &self.precedence, scene);
                outline.earliest(
                    &batch.asks[index],
                    (batch.from, limit.max(batch.from)),
                    batch.job.key.duration,
                )
            };
            let admitted = agents.iter().filter(|&&at| batch.job.masks[index].get(at));
            let mut times: SmallVec<[_; 32]> =
                admitted.filter_map(first).filter(|&time| time < limit).collect();
            let last = needed.saturating_sub(1);
            (last < times.len()).then(|| latest.max(*times.select_nth_unstable(last).1))
        })
    }
}
