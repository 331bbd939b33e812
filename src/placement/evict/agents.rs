//! Finding the agent where making room for one more task does the least harm.
//!
//! The rivals' units are walked from the least harmful on, and each one's agents are looked at. Every
//! agent is looked at that could be cleared with a lower grade than the best so far. Of those that
//! could only do with less size, a sample is: some for each size of victim, and some with much free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::harm::{Harm, Victims};
use super::victims::Search;
use super::walk::Walk;
use crate::cluster::{Bits, Intersection, Position, saturate, step};

/// The size of each sample. On a cluster of no more agents than this, the search misses none.
const SAMPLE: usize = 12;

/// Agents are sampled that have all that a task needs of its largest name free, a half, and so on.
const HALVINGS: usize = 4;

/// The agents that have been looked at for one demand, each under a harm that clearing it does at least.
pub(super) struct AgentQueue<'a> {
    /// The index of the demand.
    index: usize,
    agents: BinaryHeap<Reverse<(Harm, Position)>>,
    seen: Bits,
    walk: Option<Walk<'a>>,
    /// For each halving, the agent from which its sample goes on, unless there are no more.
    roomy_from: [Option<Position>; HALVINGS],
}

/// One choice of an agent.
#[derive(Default)]
struct Choice {
    best: Option<(Harm, Position, Victims)>,
    /// The agents that have been cleared on trial, with the harm that this did.
    tried: Vec<Reverse<(Harm, Position)>>,
}

impl Choice {
    fn harm(&self) -> Option<Harm> {
        self.best.as_ref().map(|best| best.0)
    }

    fn is_beaten_by(&self, harm: Harm, position: Position) -> bool {
        self.best.as_ref().is_none_or(|best| (harm, position) < (best.0, best.1))
    }
}

impl<'a> AgentQueue<'a> {
    /// A queue for the demand at `index`. The few agents of a domain are all looked at at once, and
    /// there is none if they plainly cannot take the tasks that are `left`.
    pub fn new(search: &Search<'a>, index: usize, left: u64) -> Option<Self> {
        let (agents, seen, walk, roomy_from) = Default::default();
        let mut queue = Self { index, agents, seen, walk, roomy_from };
        match search.job.only_on {
            Some(agents) => {
                let may_help =
                    |&at: &Position| search.prospects.is_none_or(|p| p.may_help(at, index));
                let most_on = |at: Position| {
                    search.prospects.filter(|_| index == 0).map_or(left, |p| p.tasks[at])
                };
                let likely = agents.iter().filter(may_help).filter(|&at| queue.look_at(at, search));
                if likely.map(most_on).sum::<u64>() < left {
                    return None;
                }
            }
            None => {
                let (rivals, names) = (search.rivals.keys().copied(), search.names_by_size(index));
                queue.walk = Some(Walk::over(search.judge.scene, rivals, &names));
                queue.roomy_from = [Some(0); HALVINGS];
            }
        }
        Some(queue)
    }

    /// Looks at an agent for the first time, or again because its room or its tasks have changed.
    /// Returns whether it might be cleared.
    pub fn look_at(&mut self, position: Position, search: &Search<'_>) -> bool {
        self.seen.insert(position);
        let harm = search.least_harm_on(position, self.index);
        self.agents.extend(harm.map(|harm| Reverse((harm, position))));
        harm.is_some()
    }

    /// The best agent for one more task, with its victims.
    pub fn pop(&mut self, search: &mut Search<'a>) -> Option<(Position, Victims)> {
        let mut choice = Choice::default();
        self.look_at_roomy(search);
        self.try_likely(&mut choice, search);
        if let Some(mut walk) = self.walk.take() {
            self.look_along(&mut walk, &mut choice, search);
            self.walk = Some(walk);
        }
        let (_, position, victims) = choice.best?;
        self.agents.extend(choice.tried.into_iter().filter(|other| other.0.1 != position));
        Some((position, victims))
    }

    /// Clears on trial each agent in the queue that may do better than the best so far.
    fn try_likely(&mut self, choice: &mut Choice, search: &mut Search<'_>) {
        while let Some(&Reverse((least, position))) = self.agents.peek()
            && choice.is_beaten_by(least, position)
        {
            self.agents.pop();
            if let Some((harm, victims)) = search.clear(position, self.index) {
                choice.tried.push(Reverse((harm, position)));
                if choice.is_beaten_by(harm, position) {
                    choice.best = Some((harm, position, victims));
                }
            }
        }
    }

    fn look_along(&mut self, walk: &mut Walk<'a>, choice: &mut Choice, search: &mut Search<'a>) {
        let (scene, mut passed) = (search.judge.scene, None);
        while let Some(band) = walk.next_band(passed) {
            let beside = |best: Harm| {
                (best.protected_until, best.grade).cmp(&(band.protected_until, band.grade))
            };
            if choice.harm().is_some_and(|best| beside(best).is_lt()) {
                return;
            }
            let mut sampled = 0;
            while let Some(least) = walk.least_harm_in(band)
                && choice.harm().is_none_or(|best| least < best)
                && sampled < SAMPLE
            {
                let Some(task) = walk.take(band, search) else { continue };
                let is_sample = choice.harm().is_some_and(|best| beside(best).is_eq());
                let gang = scene.task(task).whole_gang().map(|gang| scene.model.tasks().gang(gang));
                let tasks = gang.into_iter().flat_map(|gang| gang.core()).chain([task]);
                for position in tasks.map(|task| scene.position_of(task)) {
                    let is_likely = !self.seen.get(position) && self.look_at(position, search);
                    sampled += usize::from(is_sample && is_likely);
                }
                self.try_likely(choice, search);
            }
            passed = Some(band);
        }
    }

    /// Looks at some more of the agents that have so much free that small victims may do.
    fn look_at_roomy(&mut self, search: &Search<'_>) {
        let job = search.job;
        let Some(&name) = search.names_by_size(self.index).first() else { return };
        let need = saturate(job.key.demands[self.index].shape.need(name).unwrap_or(0));
        let amounts = search.index().and_then(|index| index.amounts(name));
        for halving in 0..HALVINGS {
            let Some(from) = self.roomy_from[halving] else { continue };
            let (least, mut sample) = ((need >> halving).max(1), Vec::new());
            let mut agents =
                Intersection::new(job.agents).with(job.masks[self.index]).without(&self.seen);
            if let Some(row) = amounts.and_then(|amounts| amounts.row_if_kept(step(least))) {
                agents.require(row);
            }
            let next = agents.find_map(from, |position| {
                sample.extend((search.free(position, name) >= least).then_some(position));
                (sample.len() == SAMPLE).then_some(position + 1)
            });
            drop(agents);
            self.roomy_from[halving] = next;
            sample.into_iter().for_each(|position| _ = self.look_at(position, search));
        }
    }
}
