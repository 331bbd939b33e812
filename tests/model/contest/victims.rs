//! The victims that a batch is sure to get, and the harm that they come to.
//!
//! The allocator is greedy, so it need not find every set of victims that would make room. For one
//! task it must do as well as taking an agent's victims in turn, the least harmful first. For a gang
//! it must succeed if every order of taking them does.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fairshard::EvictionCause;

use super::cluster::{AgentNo, Cluster, Job, TaskNo, When};
use super::rights::{Branch, Victim};

/// A claim may have either of these causes beside `guarantee`, but not both.
const EXCLUSIVE: [EvictionCause; 2] = [EvictionCause::Priority, EvictionCause::Share];

/// Past so many sets of victims, a gang is not taken to be sure of any.
const MOST_SETS: usize = 200;

/// Least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    pub highest_priority: i32,
    tasks: usize,
    /// The newest task of that priority.
    newest: Reverse<TaskNo>,
}

/// One search for the victims of a batch.
struct Search<'a> {
    cluster: &'a Cluster,
    job: &'a Job,
    /// The least harmful first.
    candidates: &'a [Victim],
    excluded: EvictionCause,
}

pub fn mixes_causes(causes: &[EvictionCause]) -> bool {
    EXCLUSIVE.iter().all(|cause| causes.contains(cause))
}

pub fn tasks_of<'a>(victims: impl IntoIterator<Item = &'a Victim>) -> Vec<TaskNo> {
    victims.into_iter().flat_map(|victim| victim.tasks.clone()).collect()
}

impl Cluster {
    pub fn harm<'a>(&self, victims: impl IntoIterator<Item = &'a Victim>) -> Option<Harm> {
        let each = victims.into_iter().flat_map(|victim| {
            victim.tasks.iter().map(|&task| (self.jobs[victim.job].priority, task))
        });
        let each = Vec::from_iter(each);
        let &(highest_priority, newest) = each.iter().max()?;
        Some(Harm { highest_priority, tasks: each.len(), newest: Reverse(newest) })
    }

    fn search<T>(&self, job: &Job, most: i32, run: impl Fn(Search<'_>) -> T) -> [T; 2] {
        let mut candidates = self.evictable();
        candidates.retain(|victim| self.jobs[victim.job].priority <= most);
        candidates.sort_by_cached_key(|victim| self.harm([victim]));
        EXCLUSIVE
            .map(|excluded| run(Search { cluster: self, job, candidates: &candidates, excluded }))
    }

    /// The least harm of making room for one task by taking one agent's victims in turn.
    pub fn least_harm_in_turn(&self, job: &Job) -> Option<Harm> {
        let agents = || (0..self.agents.len()).filter(|&agent| self.admits(job, agent));
        let least = |search: Search<'_>| {
            let is_sure = |taken: &Vec<&Victim>| {
                !taken.iter().any(|victim| self.may_be_overlooked(job, victim))
            };
            agents().filter_map(|agent| self.harm(search.in_turn(agent).filter(is_sure)?)).min()
        };
        self.search(job, i32::MAX, least).into_iter().flatten().min()
    }

    /// A round need not count the tasks that it has just placed against their side's older ones.
    pub fn may_be_overlooked(&self, job: &Job, victim: &Victim) -> bool {
        let (loser, mut before) = (&self.jobs[victim.job], self.clone());
        before.tasks.retain(|task| self.first_of_round.is_none_or(|first| task.number < first));
        let side = Branch::of(loser, job);
        (loser.role != job.role || loser.priority == job.priority)
            && side.usage(&before, When::Now) != side.usage(self, When::Now)
    }

    /// Whether every order of taking the allowed victims, up to a priority, lets the batch fit.
    pub fn fits_in_every_order(&self, job: &Job, highest_priority: i32) -> bool {
        let always = |search: Search<'_>| search.always_fits(self, &mut BTreeSet::new());
        self.search(job, highest_priority, always).contains(&true)
    }

    pub fn is_sure_of_victims(&self, job: &Job) -> bool {
        if self.can_never_fit(job) || self.may_be_held_back(job) {
            return false;
        }
        match job.is_gang() || !self.is_within_limits(job, When::Later) {
            true => self.fits_in_every_order(job, i32::MAX),
            false => self.least_harm_in_turn(job).is_some(),
        }
    }
}

impl<'a> Search<'a> {
    fn may_take(&self, victim: &Victim, after: &Cluster) -> bool {
        self.cluster.cause(self.job, victim, after).is_some_and(|cause| cause != self.excluded)
    }

    /// Whether the victim holds something on the agent that one more task lacks there.
    fn helps_on(&self, victim: &Victim, agent: AgentNo, after: &Cluster) -> bool {
        victim.tasks.iter().any(|&task| after.task(task).is_some_and(|task| task.agent == agent))
            && after.admits(self.job, agent)
            && {
                let (room, shape) = (after.room(agent, When::Later), self.job.shape);
                let left = room - shape * (room.capacity(shape) + 1);
                after.jobs[victim.job].shape.names().any(|name| left[name] < 0)
            }
    }

    fn helps(&self, victim: &Victim, after: &Cluster) -> bool {
        let loser = &after.jobs[victim.job];
        if !after.has_room(self.job, When::Later) {
            return (0..after.agents.len()).any(|agent| self.helps_on(victim, agent, after));
        }
        let mut limits = after.passed_limits(self.job, When::Later);
        limits.any(|(role, name)| loser.role.is_within(role) && loser.shape[name] > 0)
    }

    /// Takes each victim on the agent that helps until the task fits, and spares those that it can.
    /// Sparing one may protect another again, and then this way is not open.
    fn in_turn(&self, agent: AgentNo) -> Option<Vec<&'a Victim>> {
        self.take_and_spare(agent).filter(|taken| self.may_take_all(taken, self.cluster))
    }

    fn may_take_all(&self, left: &[&Victim], after: &Cluster) -> bool {
        left.is_empty()
            || left.iter().enumerate().any(|(index, victim)| {
                let rest = [&left[..index], &left[index + 1..]].concat();
                self.may_take(victim, after)
                    && self.may_take_all(&rest, &after.evicting(victim.tasks.clone()))
            })
    }

    fn take_and_spare(&self, agent: AgentNo) -> Option<Vec<&'a Victim>> {
        let fits = |after: &Cluster| after.room(agent, When::Later).capacity(self.job.shape) > 0;
        let (mut after, mut taken) = (self.cluster.clone(), Vec::new());
        for victim in self.candidates {
            if !fits(&after)
                && self.helps_on(victim, agent, &after)
                && self.may_take(victim, &after)
            {
                after = after.evicting(victim.tasks.clone());
                taken.push(victim);
            }
        }
        for index in (0..taken.len()).rev().filter(|_| fits(&after)) {
            let others = [&taken[..index], &taken[index + 1..]].concat();
            if fits(&self.cluster.evicting(tasks_of(others.clone()))) {
                taken = others;
            }
        }
        fits(&after).then_some(taken)
    }

    fn always_fits(&self, after: &Cluster, seen: &mut BTreeSet<Vec<bool>>) -> bool {
        let is_new = seen.insert(after.tasks.iter().map(|task| task.is_leaving).collect());
        if !is_new || after.fits(self.job, When::Later) {
            return true;
        }
        let mut next = after.evictable();
        next.retain(|victim| {
            self.candidates.contains(victim)
                && self.helps(victim, after)
                && self.may_take(victim, after)
        });
        !next.is_empty()
            && seen.len() <= MOST_SETS
            && next.into_iter().all(|victim| self.always_fits(&after.evicting(victim.tasks), seen))
    }
}
