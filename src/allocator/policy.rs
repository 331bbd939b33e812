//! Calls by operators: weights, orderings, protection, quota and the allow list.

use std::collections::HashSet;
use std::time::Duration;

use super::{Allocator, parse_role, warnings};
use crate::api::Event;
use crate::error::{Error, Result, check_length, check_limit};
use crate::fairness::{Quotas, ROOT, Reach, Sign};
use crate::id::NodeId;
use crate::time::Time;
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
        if self.fairness.tree.weights().get(&role).unwrap_or(&1.0) != &weight {
            self.writer().follow_policy();
        }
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
        if *self.fairness.tree.orderings().get(&role).unwrap_or(&self.config.ordering) != ordering {
            self.writer().follow_policy();
        }
        self.fairness.tree.set_ordering(role, ordering);
        Ok(())
    }

    /// Sets how long the preemptible tasks in and beneath a role run before they can be victims, those
    /// that run already too. The nearest setting on a task's path counts, and else
    /// [the cluster's](crate::Config::min_runtime). `None` takes the role's own away.
    pub fn set_min_runtime(&mut self, role: impl AsRef<str>, time: Option<Duration>) -> Result<()> {
        let (role, others) = (parse_role(role)?, self.placer.model().min_runtimes());
        let count = others.len() + usize::from(time.is_some() && !others.contains_key(&role));
        check_limit("roles with a min_runtime", count, Limits::MEMBERS)?;
        self.record(|_| Event::SetMinRuntime { role: role.to_string(), seconds: time });
        self.writer().set_min_runtime(role, time.map(|time| Time::default().after(time).elapsed()));
        Ok(())
    }

    /// Replaces a role's quota, which covers the role and all beneath it. It takes nothing away.
    ///
    /// Fails, naming both roles, if the guarantees beneath a role would exceed its own, or a
    /// guarantee would exceed a limit on its path. A role's first quota costs as much as it holds.
    /// It [warns](Self::warnings) of a name that no agent has, and of more guarantees than there is.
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
        if self.fairness.quotas.get(&role).unwrap_or(&Quota::default()) != &quota {
            self.writer().follow_policy();
        }
        let reach = self.fairness.quotas.reach_of(&role, &quota);
        let tree = &self.fairness.tree;
        let notes: Vec<_> = match reach {
            Reach::Cluster => self.scene().notes().collect(),
            Reach::Beneath(above) if tree.node_of(above).is_some() => {
                self.scene().notes().filter(|note| tree.role(note.0).is_within(above)).collect()
            }
            _ => Vec::new(),
        };
        let mut quotas = std::mem::take(&mut self.fairness.quotas);
        let renote = |quotas: &mut Quotas, sign| {
            for (member, resources, note) in &notes {
                quotas.note(self.fairness.tree.role(*member), resources, *note, sign);
            }
        };
        renote(&mut quotas, Sign::Minus);
        quotas.set(&role, quota, |role| self.holdings_beneath(role));
        renote(&mut quotas, Sign::Plus);
        self.fairness.quotas = quotas;
        self.offers.note_quota_change();
        warnings::trace(self.quota_warnings(&role));
        Ok(())
    }

    /// What is held in and beneath `role`, or in the whole cluster.
    fn holdings_beneath(&self, role: Option<&Role>) -> Vec<(Role, Resources)> {
        let (tree, mut all) = (&self.fairness.tree, Vec::new());
        self.for_each_holding(role, |member, held| {
            all.push((tree.role(member).clone(), held.clone()))
        });
        all
    }

    /// Visits each offer, holding and task in and beneath `role`, or in the whole cluster.
    pub(super) fn for_each_holding(
        &self,
        role: Option<&Role>,
        mut visit: impl FnMut(NodeId, &Resources),
    ) {
        let Self { cluster, fairness, offers, placer, .. } = self;
        let node = role.map_or(Some(ROOT), |role| fairness.tree.node_of(role));
        for member in node.into_iter().flat_map(|node| fairness.tree.members_beneath(node)) {
            let open = offers.open_offers(member, cluster).into_iter();
            open.filter_map(|id| offers.offer(id, cluster))
                .for_each(|o| visit(member, &o.resources));
            offers.holdings_of(member).iter().for_each(|holding| visit(member, &holding.resources));
            let tasks = placer.model().tasks_of(fairness.members[member].framework).into_iter();
            let own = tasks.map(|id| self.scene().task(id)).filter(|task| task.member == member);
            own.for_each(|task| visit(member, &task.allotment.charged()));
        }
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
        self.cluster.set_allowlist(list);
        self.record(|this| Event::SetAllowlist { hostnames: this.cluster.allowlist() });
    }
}
