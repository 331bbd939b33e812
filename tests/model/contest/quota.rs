//! Guarantees and limits: whom a role covers, and what is held back for idle guarantees.

use super::amounts::{Amounts, NAMES, Name};
use super::cluster::{Cluster, Job, When};
use super::roles::Role;

/// In both fields, zero stands for none.
#[derive(Debug, Clone, Copy, Default)]
pub struct Quota {
    pub guarantees: Amounts,
    pub limits: Amounts,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Quotas {
    written: [Quota; Role::COUNT],
    /// Each role's own guarantees, or else the sum of its children's.
    guarantees: [Amounts; Role::COUNT],
}

impl Quotas {
    /// The quotas with one of them replaced, unless a role would promise more than it has.
    pub fn with(mut self, role: Role, quota: Quota) -> Option<Self> {
        self.written[role.0] = quota;
        for role in Role::all().rev() {
            let Quota { guarantees, limits } = self.written[role.0];
            let beneath: Amounts = role.children().map(|child| self.guarantee(child)).sum();
            for name in NAMES {
                let amount = if guarantees[name] > 0 { guarantees[name] } else { beneath[name] };
                if amount < beneath[name] || (1..amount).contains(&limits[name]) {
                    return None;
                }
                self.guarantees[role.0].0[name] = amount;
            }
        }
        Some(self)
    }

    pub fn guarantee(&self, role: Role) -> Amounts {
        self.guarantees[role.0]
    }

    /// Each limit on the path of `role`, with whose it is and of which name.
    pub fn limits_on(&self, role: Role) -> impl Iterator<Item = (Role, Name, i64)> {
        role.lineage().flat_map(|role| {
            let limits = self.written[role.0].limits;
            limits.names().map(move |name| (role, name, limits[name]))
        })
    }

    /// The names in `held` that `role` is guaranteed.
    pub fn guaranteed(&self, role: Role, held: Amounts) -> impl Iterator<Item = Name> + Clone {
        let guarantee = self.guarantee(role);
        held.names().filter(move |&name| guarantee[name] > 0)
    }
}

impl Cluster {
    /// Whether `role` covers tasks that hold `held`, once it uses so much `more`.
    pub fn covers(&self, role: Role, held: Amounts, more: Amounts) -> bool {
        let mut names = self.quotas.guaranteed(role, held);
        names.clone().next().is_some() && {
            let left = self.quotas.guarantee(role) - self.usage(role, When::Later) - more;
            names.all(|name| left[name] >= 0)
        }
    }

    pub fn would_cover(&self, role: Role, job: &Job) -> bool {
        self.covers(role, job.shape, job.need())
    }

    pub fn is_owed(&self, job: &Job) -> bool {
        job.role.lineage().any(|role| self.would_cover(role, job))
    }

    /// The limits that the batch would pass.
    pub fn passed_limits(&self, job: &Job, when: When) -> impl Iterator<Item = (Role, Name)> {
        let need = job.need();
        self.quotas.limits_on(job.role).filter_map(move |(role, name, limit)| {
            let is_passed = need[name] > 0 && self.usage(role, when)[name] + need[name] > limit;
            is_passed.then_some((role, name))
        })
    }

    pub fn is_within_limits(&self, job: &Job, when: When) -> bool {
        self.passed_limits(job, when).next().is_none()
    }

    /// What a task holds that could not be reclaimed. That is all of it unless it is preemptible,
    /// and otherwise each name that one of the `covering` roles is not guaranteed.
    fn firm_part(&self, job: &Job, covering: impl Fn(Role) -> bool) -> Amounts {
        let mut firm = Amounts::default();
        for role in job.role.lineage().filter(|&role| !job.is_preemptible || covering(role)) {
            for name in NAMES {
                if !job.is_preemptible || self.quotas.guarantee(role)[name] == 0 {
                    firm.0[name] = job.shape[name];
                }
            }
        }
        firm
    }

    /// A task that runs may come to be covered by any role that is guaranteed a name that it holds.
    fn firmly_held(&self, job: &Job) -> Amounts {
        self.firm_part(job, |role| self.quotas.guaranteed(role, job.shape).next().is_some())
    }

    fn firm_usage(&self, role: Role) -> Amounts {
        self.sum(When::Later, |job, _| job.role.is_within(role).then(|| self.firmly_held(job)))
    }

    /// How much of the guarantees in and beneath `role` is not in firm use, once `job` has started.
    fn idle(&self, role: Role, name: Name, job: Option<&Job>) -> i64 {
        let guarantee = self.quotas.guarantee(role)[name];
        if guarantee == 0 && role != Role::ROOT {
            return 0;
        }
        let more = job.filter(|job| job.role.is_within(role)).map_or(0, |job| job.need()[name]);
        let beneath = role.children().map(|child| self.idle(child, name, job)).sum();
        (guarantee - self.firm_usage(role)[name] - more).max(beneath)
    }

    /// Whether the batch would take for good what the idle guarantees of others need, in the
    /// cluster or beneath a limit.
    pub fn is_held_back(&self, job: &Job) -> bool {
        self.is_held_back_in(self.firm_part(job, |role| self.would_cover(role, job)), job)
    }

    /// Whether it would be held back if victims beneath its guarantees brought it within them.
    pub fn may_be_held_back(&self, job: &Job) -> bool {
        self.is_held_back_in(self.firmly_held(job), job)
    }

    fn is_held_back_in(&self, firm: Amounts, job: &Job) -> bool {
        let need = job.need();
        let in_cluster = |name| {
            let idle = self.idle(Role::ROOT, name, Some(job));
            // What the batch's own guarantees provide is its due, however short the cluster is.
            idle > 0 && self.idle(Role::ROOT, name, None) - idle < need[name] && {
                let usable = (0..self.agents.len()).filter(|&agent| self.is_usable(agent));
                let total: Amounts = usable.map(|agent| self.agents[agent].total).sum();
                let held = self
                    .sum(When::Later, |job, at| self.is_usable(at).then(|| self.firmly_held(job)));
                held[name] + need[name] + idle > total[name]
            }
        };
        let beneath_limit = |(role, name, limit): (Role, Name, i64)| {
            firm[name] > 0 && {
                let idle = self.idle(role, name, Some(job));
                idle > 0 && self.firm_usage(role)[name] + need[name] + idle > limit
            }
        };
        firm.names().any(in_cluster) || self.quotas.limits_on(job.role).any(beneath_limit)
    }

    /// Whether quota lets a batch without a claim start now, or claim room for later.
    pub fn quota_allows(&self, job: &Job, when: When) -> bool {
        self.is_within_limits(job, when)
            && self.is_within_limits(job, When::Later)
            && !self.is_held_back(job)
    }

    pub fn fits(&self, job: &Job, when: When) -> bool {
        self.has_room(job, when) && self.quota_allows(job, when)
    }

    pub fn can_never_fit(&self, job: &Job) -> bool {
        !self.could_ever_have_room(job)
            || (!job.is_preemptible && self.emptied().is_held_back(job))
            || self.quotas.limits_on(job.role).any(|(_, name, limit)| job.need()[name] > limit)
    }
}
