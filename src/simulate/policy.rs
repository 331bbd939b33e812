//! The settings, weights and quotas that a simulation runs under.

use std::collections::{BTreeSet, HashSet};
use std::iter::successors;
use std::time::Duration;

use serde_json::{Value, json};

use super::read::time::{MOST_SECONDS, duration};
use super::wording::list;
use super::{Error, Input, Trace};
use crate::log::{Line, Replay};
use crate::{Allocator, Config, Ordering, Quota, Role, RoleOrdering, RoleStatus};

/// The ops of a log, and the fields of its `configure`, that bear on a simulation. Any other gets a
/// note, so one that the allocator gains is pointed out until it is listed here.
const OPS_IN_USE: [&str; 3] = ["configure", "set_weight", "set_quota"];
const SETTINGS_IN_USE: [&str; 5] =
    ["fairness_exclude", "hold_after", "ordering", "role_ordering", "seed"];

/// The settings, weights and quotas that a trace runs under. The default is `drf` with no holds.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Policy {
    pub(super) ordering: Ordering,
    pub(super) hold_after: Option<Duration>,
    /// The settings as the log gave them, which the two above override.
    config: Config,
    /// Those with a weight or a quota, parents first.
    roles: Vec<RoleStatus>,
    /// The ops of the log that a simulation has no use for.
    unused_ops: BTreeSet<String>,
}

impl Policy {
    /// Replays a whole event log and keeps what is in force at its end, so a recording will do.
    pub fn read(log: &Input) -> Result<Self, Error> {
        let (mut policy, mut replay) = (Self::default(), Replay::new(Config::default()));
        for (number, text) in log.lines() {
            let fault = |error| log.fault_at(number, error);
            let Some(line) = Line::parse(text).map_err(fault)? else { continue };
            if !OPS_IN_USE.contains(&line.op()) {
                policy.unused_ops.insert(line.op().into());
            }
            replay.run(line).map_err(fault)?;
        }
        policy.config = replay.allocator().config().clone();
        // A `Config` shows its settings only in its serde form.
        let settings = json!(policy.config);
        let hold_after = settings["hold_after"].as_f64().map(duration);
        policy.hold_after = hold_after.transpose().map_err(|error| log.fault(error))?;
        policy.ordering = serde_json::from_value(settings["ordering"].clone()).unwrap_or_default();
        policy.roles = replay.allocator().status().roles;
        policy.roles.retain(|role| role.weight != 1.0 || role.quota != Quota::default());
        Ok(policy)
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

    /// An allocator with no agents yet.
    pub(super) fn allocator(&self) -> crate::Result<Allocator> {
        let mut allocator = Allocator::new(self.config_in_force());
        // Under `fifo` no job is in these roles, and their guarantees would only lie idle.
        for role in self.roles.iter().filter(|_| self.ordering != Ordering::Fifo) {
            allocator.set_weight(&role.role, role.weight)?;
            allocator.set_quota(&role.role, role.quota.clone())?;
        }
        Ok(allocator)
    }

    fn config_in_force(&self) -> Config {
        let mut config = self.config.clone().ordering(self.ordering);
        if self.ordering == Ordering::Random {
            config = config.role_ordering(RoleOrdering::Random);
        }
        match self.hold_after {
            Some(wait) => config.hold_after(wait),
            None => config,
        }
    }

    /// What of the policy will not do what its writer expects.
    pub(super) fn notes(&self, trace: &Trace) -> Vec<String> {
        let lineages =
            trace.users.iter().flat_map(|user| successors(Some(&user.role), |role| role.parent()));
        let in_use: HashSet<&Role> = lineages.collect();
        let idle = self.roles.iter().map(|role| &role.role).filter(|role| !in_use.contains(role));
        let quotas =
            self.roles.iter().flat_map(|role| [&role.quota.guarantees, &role.quota.limits]);
        let names: BTreeSet<&str> =
            quotas.flat_map(|quantities| quantities.iter()).map(|(n, _)| n).collect();
        let absent = names.into_iter().filter(|name| trace.cluster.total(name) == 0.0);

        let mut notes = self.notes_on_settings();
        if !self.roles.is_empty() && self.ordering == Ordering::Fifo {
            notes.push(
                "fifo is one queue for everyone, so weights and quotas do not apply to it.".into(),
            );
        }
        notes.extend(list("The policy names roles that have no jobs", idle.map(Role::as_str)));
        notes.extend(list("Quotas name resources that are not simulated", absent));
        let unused_ops = self.unused_ops.iter().map(String::as_str);
        notes.extend(list("Ops of the policy that have no effect", unused_ops));
        notes
    }

    fn notes_on_settings(&self) -> Vec<String> {
        let [given, default, in_force] =
            [&self.config, &Config::default(), &self.config_in_force()].map(|config| json!(config));
        let note = |(name, value): (&String, &Value)| {
            if *value == default[name] {
                None
            } else if !SETTINGS_IN_USE.contains(&name.as_str()) {
                Some(format!("The policy's setting \"{name}\" has no effect on a simulation."))
            } else {
                let used = Some(&in_force[name]).filter(|used| *used != value)?;
                Some(format!("The policy's \"{name}\" of {value} is overridden by {used}."))
            }
        };
        given.as_object().into_iter().flatten().filter_map(note).collect()
    }
}
