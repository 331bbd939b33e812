//! Turning the names in a line into ids.

use super::Caller;
use crate::allocator::Change;
use crate::cluster::OpenOffer;
use crate::error::{Error, Quoted, Result};
use crate::placement::split_task_name;
use crate::{AgentId, Allocator, FrameworkId, OfferId, Placement, TaskId};

impl Caller<'_> {
    pub(super) fn agent(&self, name: &str) -> Result<AgentId> {
        self.allocator.cluster.require_named(name)
    }

    pub(super) fn framework(&self, name: &str) -> Result<FrameworkId> {
        self.allocator.fairness.require_named(name)
    }

    pub(super) fn role(&self, framework: FrameworkId, named: Option<String>) -> Result<String> {
        named.map_or_else(|| Ok(self.allocator.fairness.only_role(framework)?.to_string()), Ok)
    }

    /// The running task with a name such as `web.1`.
    pub(super) fn task(&self, framework: &str, name: &str) -> Result<TaskId> {
        let (id, placer) = (self.framework(framework)?, &self.allocator.placer);
        let found = split_task_name(name)
            .and_then(|(request, number)| placer.model().task_numbered(id, request, number));
        found.ok_or_else(|| {
            let (framework, task) = (Quoted(framework), Quoted(name));
            Error::not_found(format_args!("framework {framework} has no running task {task}"))
        })
    }

    /// The running tasks, of one framework or on one agent if those are named.
    pub(super) fn tasks(
        &self,
        framework: Option<&str>,
        agent: Option<&str>,
    ) -> Result<Vec<Placement>> {
        let Allocator { placer, fairness, .. } = &*self.allocator;
        let framework = framework.map(|name| self.framework(name)).transpose()?;
        let mut tasks = match (agent, framework) {
            (Some(agent), _) => self.allocator.tasks_on(self.agent(agent)?)?,
            (None, Some(framework)) => self.allocator.tasks(framework)?,
            (None, None) => placer
                .model()
                .report(fairness)
                .placements(placer.model().tasks().table().iter().map(|(id, _)| id).collect()),
        };
        tasks.retain(|task| framework.is_none_or(|framework| task.framework == framework));
        Ok(tasks)
    }

    /// The oldest unanswered offer that fits the description, which is about to be answered.
    pub(super) fn offer(
        &mut self,
        framework: &str,
        agent: &str,
        role: Option<&str>,
        round: Option<u64>,
    ) -> Result<OfferId> {
        let id = self.framework(framework)?;
        // The answer counts as one even if it comes too late to find its offer.
        self.allocator.recorder.report(|| Change::TakesOffers(id));
        let Allocator { cluster, fairness, .. } = &*self.allocator;
        let position = cluster[self.agent(agent)?].position;
        let fits = |open: &&OpenOffer| {
            fairness.members[open.member].framework == id
                && role.is_none_or(|role| fairness.tree.role(open.member).as_str() == role)
                && round.is_none_or(|round| open.round == round)
        };
        let mut matching = cluster.pages.ledger(position).offers.iter().filter(fits);
        let (name, host) = (Quoted(framework), Quoted(agent));
        match matching.next() {
            Some(first) if matching.all(|other| other.member == first.member) => Ok(first.id),
            Some(_) => Err(Error::invalid(format_args!(
                "framework {name} has offers of agent {host} in several roles, so the role must be named"
            ))),
            None => {
                let role =
                    role.map(|role| format!(" in role {}", Quoted(role))).unwrap_or_default();
                let round = round.map(|round| format!(" from round {round}")).unwrap_or_default();
                let hint =
                    self.allocator.config().offer_timeout.map_or("", |_| "; it may have timed out");
                Err(Error::not_found(format_args!(
                    "framework {name} has no unanswered offer of agent {host}{role}{round}{hint}"
                )))
            }
        }
    }
}
