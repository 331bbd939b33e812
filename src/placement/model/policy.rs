//! The settings that say how long tasks are protected, and following a change of policy.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Model, Standing};
use crate::Role;
use crate::fairness::Fairness;

impl Model {
    /// The roles that have a `min_runtime` of their own.
    pub fn min_runtimes(&self) -> &BTreeMap<Role, Duration> {
        &self.min_runtimes
    }

    pub(super) fn min_runtime_in(&self, role: &Role) -> Duration {
        let nearest = role.lineage().find_map(|role| self.min_runtimes.get(role));
        nearest.copied().unwrap_or(self.config.min_runtime)
    }

    pub fn set_min_runtime(&mut self, role: Role, time: Option<Duration>, fairness: &Fairness) {
        let node = fairness.tree.node_of(&role);
        let old = match time {
            Some(time) => self.min_runtimes.insert(role, time),
            None => self.min_runtimes.remove(&role),
        };
        if old != time {
            self.follow_policy();
            let members = node.map(|node| fairness.tree.members_beneath(node)).unwrap_or_default();
            let times = members.iter().map(|&m| (m, self.min_runtime_in(fairness.tree.role(m))));
            let times = Vec::from_iter(times);
            self.tasks.rerank(&members, |index| {
                times.into_iter().for_each(|(member, time)| index.min_runtimes[member] = time)
            });
        }
    }

    /// Follows a change of a quota or a setting, which may have ended whatever kept evicting.
    pub fn follow_policy(&mut self) {
        self.brakes.end_all_counts();
    }

    /// The standing of a task that is not stopping.
    #[inline]
    pub(super) fn standing_of(&self, is_preemptible: bool) -> Standing {
        if is_preemptible && self.config.preemption {
            Standing::Preemptible
        } else {
            Standing::Firm
        }
    }
}
