//! How the pool is shared at the moment.

use std::collections::BTreeMap;
use std::fmt;

use fairshard::Quantities;

use super::Scheduler;
use crate::objects::{TeamName, amount};

#[derive(Debug, Default)]
pub struct Report {
    pub nodes: usize,
    pub is_policy_rejected: bool,
    pub teams: BTreeMap<TeamName, TeamReport>,
}

#[derive(Debug, Default)]
pub struct TeamReport {
    pub running: usize,
    pub waiting: usize,
    /// The greatest fraction of the pool that it holds of any resource.
    pub share: f64,
    /// In the allocator's names and units, which [`amount`] turns back into Kubernetes's.
    pub usage: Quantities,
}

impl Scheduler {
    /// The pool as of the last round. It visits every pod.
    pub fn report(&self) -> Report {
        let status = self.world.allocator.status();
        let mut teams = BTreeMap::new();
        for role in status.roles {
            let team = TeamReport { share: role.share, usage: role.usage, ..TeamReport::default() };
            teams.insert(TeamName(role.role.as_str().into()), team);
        }
        for job in self.jobs.values() {
            let Some(terms) = &job.entered else { continue };
            let team = teams.entry(terms.team.clone()).or_default();
            team.running += job.live().filter(|member| member.charge.is_some()).count();
            team.waiting += job.live().filter(|member| member.is_waiting()).count();
        }
        Report { nodes: status.agents, is_policy_rejected: self.is_policy_rejected, teams }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "nodes in the pool: {}", self.nodes)?;
        writeln!(f, "{:<20} running  waiting  share  holds", "team")?;
        for (name, TeamReport { running, waiting, share, usage }) in &self.teams {
            write!(f, "{name:<20} {running:>7}  {waiting:>7}  {:>4.0}% ", share * 100.0)?;
            for (resource, quantity) in usage.iter().filter(|(resource, _)| *resource != "pods") {
                let resource = amount::kubernetes_name(resource);
                write!(f, " {resource}={}", amount::text(resource, quantity))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
