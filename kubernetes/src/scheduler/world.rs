//! The allocator, and all that is known of the cluster apart from its pods.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow};
use fairshard::{AgentId, Allocator, FrameworkId, FrameworkSpec};

use super::member::{Charge, Member};
use super::pool::Pool;
use crate::objects::{Group, JobName, NodeFilter, NodeName, ObjectName, TeamName, VolumeName};
use crate::policy::Policy;

pub struct World {
    pub allocator: Allocator,
    pub policy: Policy,
    /// What is wrong with the policy, if there has never been a good one to fall back on.
    pub policy_fault: Option<String>,
    pub pool: Pool,
    pub groups: HashMap<JobName, Group>,
    pub claims: HashMap<ObjectName, Result<VolumeName, &'static str>>,
    pub volumes: HashMap<VolumeName, NodeFilter>,
    /// The nodes that have a pod which is not charged exactly. They are charged afresh when one leaves.
    pub inexact: HashSet<NodeName>,
}

impl World {
    pub fn new() -> Self {
        let (policy, mut allocator) = (Policy::default(), Allocator::default());
        policy.apply(&policy, &mut allocator).expect("the default policy is valid");
        let (policy_fault, pool, groups, claims, volumes, inexact) = Default::default();
        Self { allocator, policy, policy_fault, pool, groups, claims, volumes, inexact }
    }

    /// A team's framework, which is added when it is first needed.
    pub fn framework(&mut self, TeamName(team): &TeamName) -> fairshard::Result<FrameworkId> {
        match self.allocator.framework_id(team) {
            Some(id) => Ok(id),
            None => {
                self.allocator.add_framework(FrameworkSpec::new(&**team).role(team).requests_only())
            }
        }
    }

    /// The agent on which a pod holds room, if that is in the pool.
    pub fn agent_of(&self, member: &Member) -> Option<AgentId> {
        self.allocator.agent_id(&member.node()?.0)
    }

    /// The nodes that can reach a claim's volume.
    pub fn reach_of(&self, claim: &ObjectName) -> Result<&NodeFilter> {
        let bound = self.claims.get(claim).unwrap_or(&Err("does not exist"));
        let volume =
            bound.as_ref().map_err(|why| anyhow!("its volume claim {} {why}", claim.name))?;
        self.volumes.get(volume).with_context(|| format!("its volume {volume} does not exist"))
    }

    /// Stops charging a pod.
    pub fn release(&mut self, member: &mut Member) {
        if let Some(Charge::Task(task)) = member.charge.take() {
            // The task is unknown if it has gone with its node.
            _ = self.allocator.finish(task);
        }
    }
}
