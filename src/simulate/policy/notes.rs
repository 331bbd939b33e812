//! What of a policy will not do what its writer expects.

use std::collections::{BTreeSet, HashSet};
use std::iter::successors;

use serde_json::{Value, json};

use super::Policy;
use crate::simulate::Trace;
use crate::simulate::wording::{self, list};
use crate::{Config, Ordering, Role, Strategy};

/// The fields of `configure` that bear on a simulation. Any other gets a note, so one that the
/// allocator gains is pointed out until it is listed here.
const SETTINGS_IN_USE: [&str; 16] = [
    "bookings",
    "bookings_by_size",
    "evict_for",
    "fairness_exclude",
    "guarantee_after",
    "hold_after",
    "hold_limit",
    "min_runtime",
    "ordering",
    "preemption",
    "quota_by",
    "role_ordering",
    "seed",
    "share_after",
    "topology",
    "usage_half_life",
];

impl Policy {
    pub(in crate::simulate) fn notes(&self, trace: &Trace) -> Vec<String> {
        let unused_ops = self.unused_ops.iter().map(String::as_str);
        let mut notes = self.notes_on_settings();
        notes.extend(self.notes_on_settings_that_need_more(trace));
        notes.extend(self.notes_on_roles(trace));
        notes.extend(self.notes_on_jobs(trace));
        notes.extend(list("Ops of the policy that have no effect", unused_ops));
        notes
    }

    fn notes_on_settings(&self) -> Vec<String> {
        let in_force = self.config_in_force().topology(&self.config.topology);
        let [given, default, in_force] =
            [&self.config, &Config::default(), &in_force].map(|config| json!(config));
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

    fn notes_on_settings_that_need_more(&self, trace: &Trace) -> Vec<String> {
        let (config, settings) = (&self.config, || self.jobs.settings());
        let lacks = |is_lacking: bool, why| is_lacking.then_some(why);
        let preemption = lacks(!config.preemption, "without \"preemption\"");
        let holds = lacks(self.hold_after.is_none(), "without \"hold_after\"");
        let is_by_usage = ![Ordering::Fifo, Ordering::Random].contains(&self.ordering);
        let shares = lacks(!is_by_usage, "under fifo or random");
        let nodes = lacks(trace.node_count() == 1, "on one machine");
        let devices = lacks(!trace.cluster.can_name_gpus(), "without whole GPUs on the nodes");
        let gangs = lacks(trace.jobs.iter().all(|job| job.tasks == 1), "on jobs of one task");
        let may_stop = config.preemption || self.failures.is_some() || !self.maintenance.is_empty();
        let stops = lacks(!may_stop, "without \"preemption\", failures or maintenance");
        let dependent = [
            ("checkpoint_seconds", settings().any(|s| s.checkpoint.is_some()), stops),
            ("restart_seconds", settings().any(|s| s.restart.is_some()), stops),
            ("min_runtime", !config.min_runtime.is_zero(), preemption),
            ("set_min_runtime", self.roles.iter().any(|r| r.min_runtime.is_some()), preemption),
            ("share_after", !config.share_after.is_zero(), preemption),
            ("guarantee_after", !config.guarantee_after.is_zero(), preemption),
            ("evicts", settings().any(|s| s.evicts.is_some()), preemption),
            ("grace_seconds", !self.grace.is_zero(), preemption),
            ("preemptible", settings().any(|s| s.preemptible == Some(true)), preemption),
            ("bookings", self.bookings.is_some(), holds),
            ("bookings_by_size", config.bookings_by_size, holds),
            ("hold_limit", config.hold_limit.is_some(), holds),
            ("usage_half_life", config.usage_half_life.is_some(), shares),
            ("strategy", settings().any(|s| s.strategy.is_some()), nodes),
            ("least_waste", settings().any(|s| s.strategy == Some(Strategy::LeastWaste)), devices),
            ("topology", settings().any(|s| s.topology.is_some()), nodes.or(gangs)),
        ];
        let note = |(name, is_set, lack): (&str, bool, Option<&str>)| {
            let why = lack.filter(|_| is_set)?;
            Some(format!("The policy's \"{name}\" has no effect {why}."))
        };
        dependent.into_iter().filter_map(note).collect()
    }

    fn notes_on_roles(&self, trace: &Trace) -> Vec<String> {
        let lineages =
            trace.users.iter().flat_map(|user| successors(Some(&user.role), |role| role.parent()));
        let in_use: HashSet<&Role> = lineages.collect();
        let named = self.roles.iter().map(|role| &role.role).chain(self.jobs.roles());
        let idle: BTreeSet<&Role> = named.filter(|role| !in_use.contains(role)).collect();
        let quotas =
            self.roles.iter().flat_map(|role| [&role.quota.guarantees, &role.quota.limits]);
        let names: BTreeSet<&str> =
            quotas.flat_map(|quantities| quantities.iter()).map(|(n, _)| n).collect();
        let is_of_a_model = |name: &str| {
            name.rsplit_once('/').is_some_and(|(resource, model)| {
                self.config.quota_by.contains_key(resource) && trace.cluster.has_model(model)
            })
        };
        let absent = names
            .into_iter()
            .filter(|name| trace.cluster.total(name) == 0.0 && !is_of_a_model(name));

        let mut notes = Vec::new();
        if !self.roles.is_empty() && self.ordering == Ordering::Fifo {
            notes.push(
                "fifo is one queue for everyone, so weights and quotas do not apply to it.".into(),
            );
        }
        let idle = idle.into_iter().map(Role::as_str);
        notes.extend(list("The policy names roles that have no jobs", idle));
        notes.extend(list("Quotas name resources that are not simulated", absent));
        notes
    }

    fn notes_on_jobs(&self, trace: &Trace) -> Vec<String> {
        let mut notes = Vec::new();
        let settings = self.settings_by_user(trace);
        let mut jobs = trace.jobs.iter();
        if self.config.preemption && !jobs.any(|job| settings[job.user.0].is_preemptible(job)) {
            let note = "No job is preemptible, so none is evicted. \
                        A column of the trace or the policy's set_jobs can make them so.";
            notes.push(note.into());
        }
        let exact = trace.jobs.iter().filter(|job| job.time_limit.is_none_or(|t| t < job.duration));
        let exact = exact.count();
        if self.bookings.is_some() && self.hold_after.is_some() && exact > 0 {
            notes.push(format!(
                "{} had no time limit or outran it, so backfill is told the exact run time.",
                wording::jobs(exact)
            ));
        }
        notes
    }
}
