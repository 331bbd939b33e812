//! Finding the agent where making room for one more task does the least harm.
//!
//! The rivals' tasks are walked from the least harmful on, and each one's agent is looked at. The
//! walk stops as soon as no agent that it has yet to reach could do better than the best so far.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::clearing::{Harm, Victims};
use super::victims::Search;
use crate::cluster::{Bits, Intersection, Position, saturate, step};
use crate::id::NodeId;
use crate::placement::model::Demand;
use crate::placement::model::VictimRank;
use crate::resources::{Amount, UNIT};

/// The next task of each rival.
#[derive(Default)]
pub(super) struct Walk {
    tasks: BinaryHeap<Reverse<(VictimRank, NodeId)>>,
    /// A rival that has more to lose. It must be cleared whenever a victim is supposed gone.
    pub judged: Option<NodeId>,
}

impl Walk {
    pub fn over(search: &Search<'_>, members: impl Iterator<Item = NodeId>) -> Self {
        let by_member = search.judge.scene.model.tasks().candidates();
        let firsts = members.filter_map(|m| Some(Reverse((*by_member.get(&m)?.ranks.first()?, m))));
        Self { tasks: firsts.collect(), judged: None }
    }

    fn peek(&self) -> Option<VictimRank> {
        self.tasks.peek().map(|next| next.0.0)
    }

    /// The next task that is still a candidate. A rival is dropped once it has nothing more to lose.
    pub fn next(&mut self, search: &Search<'_>) -> Option<VictimRank> {
        let by_member = search.judge.scene.model.tasks().candidates();
        loop {
            let Reverse((rank, member)) = self.tasks.pop()?;
            let may_lose = self.judged == Some(member)
                || search
                    .rivals
                    .get(&member)
                    .is_some_and(|&r| search.judge.may_take_from(member, r));
            let Some(tasks) = by_member.get(&member).filter(|_| may_lose) else { continue };
            self.judged = Some(member);
            let mut rest = tasks.ranks.range(rank..).peekable();
            let is_candidate = rest.next_if_eq(&&rank).is_some();
            self.tasks.extend(rest.next().map(|&later| Reverse((later, member))));
            if is_candidate && !search.gone.contains(&rank.task()) {
                return Some(rank);
            }
        }
    }
}

/// The agents that have been looked at, each under a harm that clearing it does at least.
#[derive(Default)]
pub(super) struct AgentQueue {
    agents: BinaryHeap<Reverse<(Harm, Position)>>,
    seen: Bits,
    walk: Walk,
    /// No agent that has not been seen can be cleared with fewer victims than this.
    fewest: usize,
    /// How much of the round's list of changed agents has been read.
    pub read: usize,
}

impl AgentQueue {
    /// A queue for the demand at `index`. The few agents of a domain are all looked at at once.
    pub fn new(search: &Search<'_>, index: usize) -> Self {
        let mut queue = Self { fewest: 1, ..Self::default() };
        match search.job.only_on {
            Some(agents) => {
                agents.iter().for_each(|position| queue.look_at(position, search, index))
            }
            None => queue.walk = Walk::over(search, search.rivals.keys().copied()),
        }
        queue
    }

    /// Looks at an agent for the first time, or again because its room or its tasks have changed.
    pub fn look_at(&mut self, position: Position, search: &Search<'_>, index: usize) {
        self.seen.insert(position);
        if search.admits(position, index) {
            let harm = search.least_harm_on(position, &search.job.key.demands[index]);
            self.agents.extend(harm.map(|harm| Reverse((harm, position))));
        }
    }

    /// The best agent for one more task of the demand at `index`, with its victims.
    pub fn pop(&mut self, search: &mut Search<'_>, index: usize) -> Option<(Position, Victims)> {
        let demand = &search.job.key.demands[index];
        let mut best: Option<((Harm, Position), Victims)> = None;
        let mut others = Vec::new();
        self.walk.judged = None;
        loop {
            let bound = best.as_ref().map(|best| best.0);
            if let Some(&Reverse((harm, position))) = self.agents.peek()
                && bound.is_none_or(|bound| (harm, position) < bound)
            {
                self.agents.pop();
                let victims =
                    search.admits(position, index).then(|| search.clear(position, demand));
                let Some((harm, victims)) =
                    victims.flatten().and_then(|v| Some((Harm::of(&v)?, v)))
                else {
                    continue;
                };
                others.push(Reverse((harm, position)));
                if bound.is_none_or(|bound| (harm, position) < bound) {
                    best = Some(((harm, position), victims));
                }
            } else if !self.look_further(bound.map(|bound| bound.0), search, index) {
                break;
            }
        }
        let ((_, position), victims) = best?;
        self.agents.extend(others.into_iter().filter(|other| other.0.1 != position));
        Some((position, victims))
    }

    /// Looks at more agents, unless none of them can do less harm than `best`.
    fn look_further(&mut self, best: Option<Harm>, search: &Search<'_>, index: usize) -> bool {
        let Some(next) = self.walk.peek() else { return false };
        let grade = |harm: Harm| {
            (harm.protected_until, harm.priority).cmp(&(next.protected_until, next.priority))
        };
        match best {
            Some(best) if grade(best).is_lt() => return false,
            // The agents that are left have neither a lower priority nor extras.
            Some(best) if grade(best).is_eq() && next.is_essential => {
                if best.essential > self.fewest {
                    self.look_where_fewer_may_do(best.essential, search, index);
                    return true;
                }
                if best
                    <= (Harm { essential: self.fewest, tasks: self.fewest, age: next.age, ..best })
                {
                    return false;
                }
            }
            _ => {}
        }
        if let Some(rank) = self.walk.next(search) {
            let position = search.judge.scene.position_of(rank.task());
            if !self.seen.get(position) {
                self.look_at(position, search, index);
            }
        }
        true
    }

    /// Looks at each agent that has so much free that fewer than so many `victims` might do.
    fn look_where_fewer_may_do(&mut self, victims: usize, search: &Search<'_>, index: usize) {
        let (scene, demand): (_, &Demand) = (search.judge.scene, &search.job.key.demands[index]);
        let by_member = scene.model.tasks().candidates();
        let mut agents =
            Intersection::new(search.job.agents).with(search.job.masks[index]).without(&self.seen);
        let mut least_free = Vec::new();
        for (name, need) in &demand.shape.needs {
            let largest = search
                .rivals
                .keys()
                .filter_map(|m| by_member.get(m))
                .map(|t| t.largest(name))
                .max();
            // A task on a part of a device may leave all of it free.
            let device = if scene.cluster.has_shared_devices() { UNIT } else { 0 };
            let free = saturate(need - (victims as Amount - 1) * largest.unwrap_or(0).max(device));
            let Some(amounts) = search.index().and_then(|i| i.amounts(name)).filter(|_| free > 0)
            else {
                continue;
            };
            if let Some(row) = amounts.row_if_kept(step(free)) {
                agents.require(row);
            }
            least_free.push((amounts, free));
        }
        let mut found = Vec::new();
        agents.for_each(|position| {
            if least_free.iter().all(|(amounts, free)| amounts.amount(position) >= *free) {
                found.push(position);
            }
        });
        drop(agents);
        found.into_iter().for_each(|position| self.look_at(position, search, index));
        self.fewest = victims;
    }
}
