//! Settings that are accepted, but do nothing. Rust, the event log and Python all tell of them from
//! here. They are not refused, since stored logs and snapshots hold them.

use std::collections::BTreeSet;

use super::Allocator;
use crate::error::Quoted;
use crate::{Config, EvictionCause, FrameworkId, Ordering, Quantity, Role};

impl Allocator {
    /// A sentence for each setting of its [`Config`](crate::Config) or of a framework that does
    /// nothing as things stand, such as `bookings` without `hold_after`, and for each quota that
    /// the agents cannot meet.
    ///
    /// The call that takes such a setting also emits the sentence as a `tracing` warning.
    pub fn warnings(&self) -> Vec<String> {
        let of_frameworks = self.frameworks().flat_map(|(id, _)| self.framework_warnings(id));
        let of_quotas = self.fairness.quotas.iter().flat_map(|(role, _)| self.quota_warnings(role));
        let of_quotas = BTreeSet::from_iter(of_quotas);
        self.config_warnings().into_iter().chain(of_frameworks).chain(of_quotas).collect()
    }

    /// There are none while the cluster has no agents, since quota is often set before they come.
    pub(crate) fn quota_warnings(&self, role: &Role) -> Vec<String> {
        let (quotas, mut warnings) = (&self.fairness.quotas, Vec::new());
        let Some(quota) = quotas.get(role).filter(|_| self.agent_count() > 0) else {
            return warnings;
        };
        for (name, promised) in quotas.promised() {
            let [guarantee, limit] =
                [&quota.guarantees, &quota.limits].map(|q| q.get(name.as_str()));
            let dimension = self.fairness.dimensions.get(name);
            let total = dimension.map(|at| self.fairness.tree.total().amount(at));
            if guarantee.or(limit).is_some()
                && self.cluster.largest(name) == 0
                && total.is_none_or(|total| total == 0)
            {
                warnings
                    .push(format!("the quota of role {role} names `{name}`, which no agent has"));
            } else if let Some(total) =
                total.filter(|&total| guarantee.is_some() && promised > total)
            {
                let [promised, total] = [promised, total].map(Quantity::saturating);
                warnings.push(format!(
                    "the guarantees of `{name}` add up to {promised}, and the cluster has {total}"
                ));
            }
        }
        warnings
    }

    pub(crate) fn config_warnings(&self) -> Vec<String> {
        let config = &self.config;
        let is_about_bookings =
            config.most_bookings() > 0 && config.bookings.is_some() || config.hold_limit.is_some();
        let idle = [
            (
                is_about_bookings && config.hold_after.is_none(),
                "nothing is booked without `hold_after`",
            ),
            (
                config.hold_after.is_some() && config.most_bookings() == 0,
                "`hold_after` does nothing while `bookings` is 0",
            ),
            (
                !config.min_runtime.is_zero() && !config.preemption,
                "`min_runtime` does nothing without `preemption`",
            ),
            (
                config.evict_for != Config::default().evict_for && !config.preemption,
                "`evict_for` does nothing without `preemption`",
            ),
            (
                !config.share_after.is_zero() && !config.evicts_for(EvictionCause::Share),
                "`share_after` does nothing without `preemption` for the cause `share`",
            ),
            (
                !config.guarantee_after.is_zero() && !config.takes_back_guarantees(),
                "`guarantee_after` does nothing without `preemption` for the cause `guarantee`",
            ),
        ];
        let idle = idle.into_iter().filter(|(is_idle, _)| *is_idle).map(|(_, why)| why.into());
        // A log refuses these, but making an allocator in Rust cannot fail.
        let invalid = [config.check_names(), config.check_topology()];
        idle.chain(invalid.into_iter().filter_map(|check| Some(check.err()?.to_string()))).collect()
    }

    pub(crate) fn framework_warnings(&self, id: FrameworkId) -> Vec<String> {
        let (spec, mut warnings) = (&self.fairness.frameworks[id].spec, Vec::new());
        let name = Quoted(&spec.name);
        let is_fifo = |member| self.fairness.tree.ordering(member) == Ordering::Fifo;
        if spec.priority != 0 && !self.fairness.subscribed_members(id).any(is_fifo) {
            warnings.push(format!(
                "the `priority` of framework {name} counts only under `fifo`; a request's \
                 `priority` counts under every ordering"
            ));
        }
        let for_offers = [
            ("capabilities", spec.capabilities.is_empty()),
            ("constraints", spec.constraints.is_empty()),
            ("min_allocatable", spec.min_allocatable.is_empty()),
            ("tolerates", spec.tolerates.is_empty()),
        ];
        for (setting, is_unset) in for_offers {
            if spec.requests_only && !is_unset {
                warnings.push(format!(
                    "`{setting}` is about offers, and does nothing for the requests of framework \
                     {name}, which is `requests_only`"
                ));
            }
        }
        warnings
    }
}

pub(super) fn trace(warnings: Vec<String>) {
    for warning in warnings {
        tracing::warn!("{warning}");
    }
}
