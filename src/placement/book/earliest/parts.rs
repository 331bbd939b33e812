//! The earliest time for a gang of several parts.
//!
//! Some part fits nearly everywhere, so a sweep would look at every agent. This takes the domain that could
//! be ready first, and looks at it ever more closely, until no other could be earlier.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::{Detail, Search, Swept};
use crate::cluster::{Bits, ChangeMark, GroupId, Position};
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
    /// Takes in the domains of the agents that have gained room since `mark`.
    pub fn follow_hopes(&self, hopes: &mut Hopes, mark: ChangeMark) {
        if let Some((groups, depth)) = self.domains.as_ref().filter(|_| hopes.are_known()) {
            match self.context.scene.cluster.changes.gains_since(mark) {
                Some(gained) => {
                    hopes.domains.extend(gained.map(|at| groups.ancestor(at, *depth) as usize))
                }
                None => *hopes = Hopes::default(),
            }
        }
    }

    pub(super) fn run_by_domain(&mut self, limit: Time, hopes: &mut Hopes) -> Option<(Time, Plan)> {
        let (groups, depth) = self.domains.clone()?;
        let needs = self.agents_needed();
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
            let agenda =
                self.agenda_of(groups.get(next.domain).agents.words().iter().copied(), until);
            hopeful.set(next.domain as usize, next.next_look == Detail::Exact);
            match (self.go_through(agenda, next.next_look), next.next_look) {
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
        let (job, from) = (&self.batch.job, self.batch.from);
        let (agents, mut latest) =
            (SmallVec::<[_; 32]>::from_iter(agents.filter(|&at| job.agents.get(at))), from);
        for &(index, needed) in needs {
            let timetable = self.timetable.filter(|_| index == job.key.main_demand());
            let mut times = SmallVec::<[_; 32]>::new();
            for &position in agents.iter().filter(|&&at| job.masks[index].get(at)) {
                times.extend(match timetable {
                    Some(_) => {
                        Some(self.bound_on(position, timetable)).filter(|&time| time < limit)
                    }
                    None => self.outlines.of(position, &self.viewer).earliest(
                        &self.batch.asks[index],
                        from..limit,
                        job.key.duration,
                    ),
                });
            }
            let last = Some(needed.saturating_sub(1)).filter(|&last| last < times.len())?;
            latest = latest.max(*times.select_nth_unstable(last).1);
        }
        Some(latest)
    }
}
