//! The earliest time for a gang of several parts.
//!
//! Some part fits nearly everywhere, so a shortlist would hold every agent. This takes the domain that could
//! be ready first, and looks at it ever more closely, until no other could be earlier.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::{Detail, Search, Swept};
use crate::cluster::{Bits, GroupId, Position};
use crate::placement::model::{Demand, Plan};
use crate::resources::Amount;
use crate::time::Time;

/// The only domains that could be ready before some time. No other can be until it has gained room.
#[derive(Default)]
pub struct Hopes {
    domains: Bits,
    before: Time,
    /// That of the groups which are meant.
    edition: Option<u64>,
}

impl Hopes {
    fn are_known(&self) -> bool {
        self.edition.is_some()
    }
}

/// A domain that cannot be ready before some time. Ties go to the one with the first agent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    time: Time,
    first: Position,
    domain: GroupId,
    next_look: Detail,
}

impl Search<'_> {
    /// Takes in the domains of the agents that have `gained` room.
    pub fn follow_hopes(&self, hopes: &mut Hopes, gained: &Bits) {
        if let Some((groups, depth)) = self.domains.as_ref().filter(|_| hopes.are_known()) {
            hopes.domains.extend(gained.iter().map(|at| groups.ancestor(at, *depth) as usize));
        }
    }

    pub(super) fn run_by_domain(&mut self, limit: Time, hopes: &mut Hopes) -> Option<(Time, Plan)> {
        let (groups, depth) = self.domains.clone()?;
        let needs = self.agents_needed();
        self.tries = 0;
        let is_known = hopes.edition == Some(groups.edition) && limit <= hopes.before;
        let likely = groups.at_depth(depth).iter().copied();
        let likely = likely.filter(|&domain| !is_known || hopes.domains.get(domain as usize));
        let candidate = |domain: GroupId| {
            let group = groups.get(domain);
            let time = self.not_ready_before(group.agents.iter(), &needs, limit)?;
            Some(Reverse(Candidate {
                time,
                first: group.first(),
                domain,
                next_look: Detail::Rough,
            }))
        };
        let mut candidates = BinaryHeap::from_iter(likely.filter_map(candidate));
        let (mut best, mut hopeful) = (None::<(Time, Position, Plan)>, Bits::default());
        while let Some(Reverse(next)) = candidates.pop()
            && best.as_ref().is_none_or(|best| (next.time, next.first) < (best.0, best.1))
        {
            let until =
                best.as_ref().map_or(limit, |best| Time(best.0.0 + u64::from(next.first < best.1)));
            let agents = groups.get(next.domain).agents.iter();
            let events =
                agents.filter_map(|at| self.first_event(at, Time::NEVER)).map(Reverse).collect();
            hopeful.set(next.domain as usize, next.next_look == Detail::Exact);
            match (self.go_through(events, None, until, next.next_look), next.next_look) {
                (Swept::Found(time, _), Detail::Rough) => {
                    candidates.push(Reverse(Candidate { time, next_look: Detail::Exact, ..next }))
                }
                (Swept::Found(time, plan), Detail::Exact) => best = Some((time, next.first, plan)),
                _ => {}
            }
        }
        let before = best.as_ref().map_or(limit, |best| best.0);
        *hopes = Hopes { domains: hopeful, before, edition: Some(groups.edition) };
        best.map(|(time, _, plan)| (time, plan))
    }

    /// The fewest agents that each demand could do with, as its index and that number, the most first.
    fn agents_needed(&self) -> Vec<(usize, usize)> {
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
        needs
    }

    /// No earlier than this does each demand have room for a task on as many of the `agents` as it `needs`.
    fn not_ready_before(
        &mut self,
        agents: impl Iterator<Item = Position>,
        needs: &[(usize, usize)],
        limit: Time,
    ) -> Option<Time> {
        let batch = &self.batch;
        let agents: SmallVec<[_; 32]> = agents.filter(|&at| batch.job.agents.get(at)).collect();
        needs.iter().try_fold(batch.from, |latest, &(index, needed)| {
            let first = |&position: &Position| {
                let outline = self.outlines.of(position, &self.viewer);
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
