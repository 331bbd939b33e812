//! What a policy says of the jobs of each role.

use std::collections::BTreeMap;
use std::iter::successors;
use std::time::Duration;

use serde::Deserialize;

use crate::simulate::trace::Job;
use crate::{Role, Strategy};

/// The settings for all jobs, and for those in and beneath some roles.
#[derive(Debug, Clone, Default)]
pub struct JobRules {
    by_role: BTreeMap<Option<Role>, JobSettings>,
}

/// What is set here counts before what the trace says.
#[derive(Debug, Clone, Default)]
pub struct JobSettings {
    pub priority: Option<i32>,
    pub preemptible: Option<bool>,
    pub evicts: Option<bool>,
    pub strategy: Option<Strategy>,
    pub topology: Option<GangLevels>,
    /// After how much work a job saves it. With zero it never does.
    pub checkpoint: Option<Duration>,
    /// How long a job that was stopped takes to get back to work.
    pub restart: Option<Duration>,
}

/// The levels of the topology that a job of several tasks asks for.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"levels such as {"preferred":"rack"}"#)]
pub struct GangLevels {
    pub required: Option<String>,
    pub preferred: Option<String>,
}

impl JobRules {
    /// What `settings` leaves out stays as it was.
    pub fn set(&mut self, role: Option<Role>, settings: JobSettings) {
        let known = self.by_role.entry(role).or_default();
        *known = settings.or(known);
    }

    /// Each setting comes from the nearest role that has it.
    pub fn of(&self, role: &Role) -> JobSettings {
        let lineage = successors(Some(role), |role| role.parent()).cloned().map(Some);
        let found = lineage.chain([None]).filter_map(|role| self.by_role.get(&role));
        found.fold(JobSettings::default(), JobSettings::or)
    }

    pub fn roles(&self) -> impl Iterator<Item = &Role> {
        self.by_role.keys().flatten()
    }

    pub fn settings(&self) -> impl Iterator<Item = &JobSettings> {
        self.by_role.values()
    }
}

impl JobSettings {
    pub fn priority_of(&self, job: &Job) -> i32 {
        self.priority.unwrap_or(job.priority)
    }

    pub fn is_preemptible(&self, job: &Job) -> bool {
        self.preemptible.or(job.is_preemptible).unwrap_or(false)
    }

    /// A job of one task spans nothing, so the strategy alone places it.
    pub fn levels_of(&self, job: &Job) -> Option<&GangLevels> {
        self.topology.as_ref().filter(|_| job.tasks > 1)
    }

    fn or(self, other: &Self) -> Self {
        Self {
            priority: self.priority.or(other.priority),
            preemptible: self.preemptible.or(other.preemptible),
            evicts: self.evicts.or(other.evicts),
            strategy: self.strategy.or(other.strategy),
            topology: self.topology.or_else(|| other.topology.clone()),
            checkpoint: self.checkpoint.or(other.checkpoint),
            restart: self.restart.or(other.restart),
        }
    }
}
