//! Who may evict whom.

use fairshard::EvictionCause;

use super::amounts::Amounts;
use super::cluster::{Cluster, Job, JobNo, Task, TaskNo, When};
use super::roles::Role;

/// What is evicted as one: a task, or a whole gang.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Victim {
    pub job: JobNo,
    /// These are sorted.
    pub tasks: Vec<TaskNo>,
}

/// One of two jobs' branches of the role tree, at the point where their paths part.
pub struct Branch {
    job: Job,
    other: Job,
}

impl Branch {
    pub fn of(job: &Job, other: &Job) -> Self {
        Self { job: *job, other: *other }
    }

    /// It has no role if it is one framework, or the frameworks of a role that has children.
    pub fn role(&self) -> Option<Role> {
        self.job.role.apart_from(self.other.role).last()
    }

    pub fn usage(&self, cluster: &Cluster, when: When) -> Amounts {
        let role = self.role();
        let contains = |job: &Job| match role {
            Some(role) => job.role.is_within(role),
            None if self.job.role == self.other.role => job.framework == self.job.framework,
            None => job.role == self.job.role,
        };
        cluster.sum(when, |job, _| contains(job).then_some(job.shape))
    }

    /// The weighted dominant share, times a number that makes every share whole.
    pub fn share_of(&self, cluster: &Cluster, usage: Amounts) -> i64 {
        let total = cluster.total();
        let scale: i64 = total.names().map(|name| total[name]).product();
        let dominant = total.names().map(|name| usage[name] * scale / total[name]).max();
        let is_heavy = self.role().is_some_and(|role| cluster.has_double_weight[role.0]);
        dominant.unwrap_or(0) * if is_heavy { 1 } else { 2 }
    }

    fn share_with(&self, cluster: &Cluster, change: Amounts) -> i64 {
        self.share_of(cluster, self.usage(cluster, When::Later) + change)
    }
}

impl Cluster {
    fn is_evictable(&self, task: &Task) -> bool {
        self.jobs[task.job].is_preemptible
            && !task.is_leaving
            && self.first_of_round.is_none_or(|first| task.number < first)
            && task.started + self.min_runtime <= self.now
    }

    /// All that could be evicted by someone with the right to.
    pub fn evictable(&self) -> Vec<Victim> {
        let tasks = Vec::from_iter(self.tasks.iter().filter(|task| self.is_evictable(task)));
        let units = tasks.chunk_by(|a, b| a.job == b.job && self.jobs[a.job].is_gang());
        let victim = |tasks: &[&Task]| Victim {
            job: tasks[0].job,
            tasks: tasks.iter().map(|task| task.number).collect(),
        };
        units.map(victim).collect()
    }

    /// The first cause that lets `job` evict `victim`. The job is judged in `self`, and the victim
    /// in `after`, where the earlier victims of the same claim are gone.
    pub fn cause(&self, job: &Job, victim: &Victim, after: &Self) -> Option<EvictionCause> {
        let (loser, none) = (&self.jobs[victim.job], Amounts::default());
        let is_fair = || {
            let own = Branch::of(job, loser).share_with(self, job.need());
            let theirs = Branch::of(loser, job);
            own <= theirs.share_with(after, none - loser.need())
                && own < theirs.share_with(after, none)
        };
        let is_owed = job.role.apart_from(loser.role).any(|role| self.would_cover(role, job));
        // The job could be evicted from outside the role, and the victim would be owed that room.
        let displaces_a_guarantee = |role| {
            let left = self.quotas.guarantee(role) - after.usage(role, When::Later) - job.need();
            let mut asked = self.quotas.guaranteed(role, job.shape).peekable();
            job.role.is_within(role)
                && after.covers(role, loser.shape, none)
                && (asked.peek().is_none() || asked.any(|n| loser.shape[n] == 0 && left[n] < 0))
        };
        if !is_owed && loser.role.lineage().any(displaces_a_guarantee) {
            return None;
        }
        if loser.role == job.role {
            if loser.priority != job.priority {
                return (loser.priority < job.priority).then_some(EvictionCause::Priority);
            }
            let has_shares = loser.framework != job.framework && !self.is_fifo[job.role.0];
            return (has_shares && is_fair()).then_some(EvictionCause::Share);
        }
        let their_roles = || loser.role.apart_from(job.role);
        if their_roles().any(|role| after.covers(role, loser.shape, none)) {
            return None;
        }
        if is_owed {
            return Some(EvictionCause::Guarantee);
        }
        let may_lose = |role| {
            let excess = after.usage(role, When::Later) - self.quotas.guarantee(role);
            let mut held = self.quotas.guaranteed(role, loser.shape).peekable();
            held.peek().is_none() || held.any(|name| excess[name] >= loser.need()[name])
        };
        (is_fair() && their_roles().all(may_lose)).then_some(EvictionCause::Share)
    }

    /// Whether the victims have these causes in some order, each with the earlier ones gone.
    pub fn allows_in_some_order(
        &self,
        job: &Job,
        left: &[(Victim, EvictionCause)],
        after: &Self,
    ) -> bool {
        left.is_empty()
            || left.iter().enumerate().any(|(index, (victim, cause))| {
                self.cause(job, victim, after) == Some(*cause) && {
                    let rest = [&left[..index], &left[index + 1..]].concat();
                    self.allows_in_some_order(job, &rest, &after.evicting(victim.tasks.clone()))
                }
            })
    }
}
