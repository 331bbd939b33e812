//! What operators set: weights, orderings, quota and the allow list.

use std::collections::HashSet;

use super::{Allocator, parse_role};
use crate::api::Event;
use crate::error::{Error, Result, check_length, check_limit};
use crate::fairness::ROOT;
use crate::id::AgentId;
use crate::{Limits, Ordering, Quota, Resources, Role};

impl Allocator {
    /// Sets a role's weight among its siblings, from 0.000001 to 1,000,000. The default is 1.
    pub fn set_weight(&mut self, role: impl AsRef<str>, weight: f64) -> Result<()> {
        let role = parse_role(role)?;
        if !(1e-6..=1e6).contains(&weight) {
            let message =
                format_args!("role {role}: weight {weight} is not between 0.000001 and 1000000");
            return Err(Error::invalid(message));
        }
        let others = self.fairness.tree.weights();
        let count = others.len() + usize::from(!others.contains_key(&role));
        check_limit("roles with a weight", count, Limits::MEMBERS)?;
        self.record(|_| Event::SetWeight { role: role.to_string(), weight });
        self.fairness.tree.set_weight(role, weight);
        Ok(())
    }

    /// Sets how the frameworks of exactly this role are ordered, in rounds of both kinds.
    pub fn set_ordering(&mut self, role: impl AsRef<str>, ordering: Ordering) -> Result<()> {
        let role = parse_role(role)?;
        let others = self.fairness.tree.orderings();
        let count = others.len() + usize::from(!others.contains_key(&role));
        check_limit("roles with an ordering", count, Limits::MEMBERS)?;
        self.record(|_| Event::SetOrdering { role: role.to_string(), ordering });
        self.fairness.tree.set_ordering(role, ordering);
        Ok(())
    }

    /// Replaces a role's quota, which covers the role and all beneath it. It takes nothing away.
    ///
    /// Fails, naming both roles, if the guarantees beneath a role would exceed its own, or a
    /// guarantee would exceed a limit on its path. A role's first quota costs as much as it holds.
    pub fn set_quota(&mut self, role: impl AsRef<str>, quota: Quota) -> Result<()> {
        let role = parse_role(role)?;
        self.fairness
            .quotas
            .check(&role, &quota)
            .map_err(|e| e.within(format_args!("quota of {role}")))?;
        self.record(|_| Event::SetQuota {
            role: role.to_string(),
            guarantees: Some(quota.guarantees.clone()),
            limits: Some(quota.limits.clone()),
        });
        let mut quotas = std::mem::take(&mut self.fairness.quotas);
        quotas.set(&role, quota, |role| self.holdings_beneath(role));
        self.fairness.quotas = quotas;
        self.wake = true;
        self.placer.loosen();
        Ok(())
    }

    /// What is held in and beneath `role`, or in the whole cluster.
    pub(super) fn holdings_beneath(&self, role: Option<&Role>) -> Vec<(Role, Resources)> {
        let tree = &self.fairness.tree;
        let node = role.map_or(Some(ROOT), |role| tree.node_of(role));
        let mut all = Vec::new();
        for member in node.into_iter().flat_map(|node| tree.members_beneath(node)) {
            let offers = self.open_offers(member).into_iter().filter_map(|id| self.offer(id));
            let agents = self.members.details[member].running_on.iter();
            let running =
                agents.filter_map(|&agent| self.agents[agent].running_of(member).cloned());
            let tasks = self.tasks_of(self.members.recipients[member].framework);
            let tasks =
                tasks.map(|task| &self.placer.tasks[task]).filter(|task| task.member == member);
            let held = offers
                .map(|o| o.resources)
                .chain(running)
                .chain(tasks.map(|t| t.resources.clone()));
            all.extend(held.map(|resources| (tree.role(member).clone(), resources)));
        }
        all
    }

    /// Offers and places only on agents with these hostnames, now or later. With none, on no agent.
    pub fn set_allowlist(
        &mut self,
        hostnames: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        let mut list = HashSet::new();
        for hostname in hostnames {
            check_length("hostname", hostname.as_ref())?;
            list.insert(hostname.as_ref().into());
            check_limit("hostnames", list.len(), Limits::AGENTS)?;
        }
        self.replace_allowlist(Some(list));
        Ok(())
    }

    /// Allows all agents again.
    pub fn clear_allowlist(&mut self) {
        self.replace_allowlist(None);
    }

    fn replace_allowlist(&mut self, list: Option<HashSet<Box<str>>>) {
        self.allowlist = list;
        self.record(|this| Event::SetAllowlist { hostnames: this.sorted_allowlist() });
        let agents: Vec<AgentId> = self.agents.iter().map(|(id, _)| id).collect();
        agents.into_iter().for_each(|id| self.reopen(id));
    }

    pub(super) fn sorted_allowlist(&self) -> Option<Vec<String>> {
        let mut hostnames: Vec<_> =
            self.allowlist.as_ref()?.iter().map(|h| h.to_string()).collect();
        hostnames.sort_unstable();
        Some(hostnames)
    }
}
