//! The settings, weights and quotas that a simulation runs under, and how its jobs are asked for.

mod file;
mod jobs;
mod notes;
mod outages;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::time::Duration;

use self::jobs::JobRules;
pub(super) use self::jobs::JobSettings;
pub(super) use self::outages::{Failures, Windows};
use super::read::time::MOST_SECONDS;
use super::{Error, Input, Trace};
use crate::{Allocator, Config, Ordering, Quota, RoleOrdering, RoleStatus};

/// What a trace runs under. The default is `drf` with no holds and no preemption.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Policy {
    pub(super) ordering: Ordering,
    pub(super) hold_after: Option<Duration>,
    /// With this setting the allocator is told the jobs' time limits.
    pub(super) bookings: Option<u32>,
    /// The levels above the nodes, widest first.
    pub(super) levels: Vec<String>,
    /// The settings as the log gave them, which the four above override.
    config: Config,
    /// Those with a weight, a quota or a `min_runtime`, parents first.
    roles: Vec<RoleStatus>,
    jobs: JobRules,
    /// How long a victim goes on running.
    pub(super) grace: Duration,
    /// The levels that are made up, each with the number of nodes in one of its domains.
    pub(super) nodes_per: BTreeMap<String, NonZeroUsize>,
    pub(super) failures: Option<Failures>,
    pub(super) maintenance: Vec<Windows>,
    /// The ops of the log that a simulation has no use for.
    unused_ops: BTreeSet<String>,
}

impl Policy {
    /// Replays a whole event log and keeps what is in force at its end, so a recording will do. It
    /// may also hold the ops `set_jobs` and `simulate`, which `docs/simulating.md` describes.
    pub fn read(log: &Input) -> Result<Self, Error> {
        Self::read_all([log])
    }

    /// As [`read`](Self::read), for logs that follow each other. The first may hold what several
    /// policies have in common, such as failures.
    pub fn read_all<'a>(logs: impl IntoIterator<Item = &'a Input>) -> Result<Self, Error> {
        file::read(&Vec::from_iter(logs))
    }

    /// Replaces the ordering. Under [`Ordering::Fifo`] all jobs are in one queue, and weights and
    /// quotas do not apply. Under [`Ordering::Random`] the roles are drawn too.
    pub fn ordering(self, ordering: Ordering) -> Self {
        Self { ordering, ..self }
    }

    /// Lets a job that has waited this long hold nodes until it fits.
    pub fn hold_after(self, wait: Duration) -> Self {
        Self { hold_after: Some(wait.min(Duration::from_secs_f64(MOST_SECONDS))), ..self }
    }

    /// Gives [bookings](Config::bookings) to so many jobs as soon as they wait, and lets others
    /// start if their time limits show that they delay none. A job with no limit, or that outran
    /// it, states its run time. A later [`hold_after`](Self::hold_after) makes the bookings wait.
    pub fn backfill(self, bookings: u32) -> Self {
        Self { bookings: Some(bookings), hold_after: Some(Duration::ZERO), ..self }
    }

    /// An allocator with no agents yet.
    pub(super) fn allocator(&self) -> crate::Result<Allocator> {
        let mut allocator = Allocator::new(self.config_in_force());
        for role in self.roles_in_force() {
            allocator.set_weight(&role.role, role.weight)?;
            allocator.set_quota(&role.role, role.quota.clone())?;
            allocator.set_min_runtime(&role.role, role.min_runtime)?;
        }
        Ok(allocator)
    }

    /// The settings for the jobs of each of the trace's users.
    pub(super) fn settings_by_user(&self, trace: &Trace) -> Vec<JobSettings> {
        trace.users.iter().map(|user| self.jobs.of(&user.role)).collect()
    }

    /// Whether a job can be made to wait although there is room for it.
    pub(super) fn may_withhold_room(&self) -> bool {
        self.hold_after.is_some()
            || self.config.preemption
                && !(self.grace.is_zero() && self.config.min_runtime.is_zero())
            || self.roles_in_force().any(|role| role.quota != Quota::default())
    }

    /// Under `fifo` no job is in these roles, and their guarantees would only lie idle.
    fn roles_in_force(&self) -> impl Iterator<Item = &RoleStatus> {
        self.roles.iter().filter(|_| self.ordering != Ordering::Fifo)
    }

    fn config_in_force(&self) -> Config {
        let mut config = self.config.clone().ordering(self.ordering).topology(&self.levels);
        if self.ordering == Ordering::Random {
            config = config.role_ordering(RoleOrdering::Random);
        }
        config = self.bookings.into_iter().fold(config, Config::bookings);
        self.hold_after.into_iter().fold(config, Config::hold_after)
    }
}
