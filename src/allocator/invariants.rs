//! Recomputes the books and the index from scratch, to check the incremental ones.

use std::collections::{BTreeMap, BTreeSet};

use super::Allocator;
use super::masks::devices;
use crate::cluster::{Column, Page};
use crate::error::{Error, Result};
use crate::fairness::{Quotas, ROOT, Sign, Usage, View};
use crate::id::NodeId;
use crate::resources::Resource;

pub(super) fn ensure(holds: bool, what: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| Error::invalid(format_args!("broken invariant: {what}")))
}

impl Allocator {
    /// Recomputes all books and indexes from what each agent has and holds, and compares.
    ///
    /// An error means a bug in fairshard. This is for tests: it visits everything, several times.
    pub fn check_invariants(&self) -> Result<()> {
        self.check_agents()?;
        self.check_books()?;
        self.check_members()?;
        self.check_placer()
    }

    fn check_agents(&self) -> Result<()> {
        ensure(self.fleet.pages.iter().all(Page::is_consistent), "page summaries")?;
        ensure(self.fleet.ledgers().count() == self.agents.len(), "one ledger an agent")?;
        ensure(
            self.fleet.ledgers().is_sorted_by_key(|(_, ledger)| ledger.agent),
            "order of adding",
        )?;
        let open = self.agents.iter().filter(|(_, agent)| self.is_open(agent));
        ensure(
            self.masks.open.iter().eq(open.map(|a| a.1.position).collect::<BTreeSet<_>>()),
            "open mask",
        )?;
        for (id, agent) in self.agents.iter() {
            let (ledger, held) = (self.fleet.ledger(agent.position), self.held_on(id));
            let overcommitted = !agent.total.contains(&held);
            ensure(ledger.agent == id && self.agent_id(&agent.name) == Some(id), "agent's place")?;
            ensure(
                *ledger.free() == agent.total.minus(&held),
                "free is the total less what is held",
            )?;
            ensure(overcommitted == self.overcommitted.contains(&id), "overcommitted agents")?;
            let is_shared = agent.total.iter().any(Resource::is_shared);
            ensure(ledger.irregular || !(overcommitted || is_shared), "irregular agents")?;
            ensure(ledger.is_consistent(&self.fairness.dimensions), "parts and filter rows")?;
            let mut gates = self.masks.gates.iter();
            ensure(
                gates.all(|(_, gate, bits)| bits.get(agent.position) == gate.admits(agent)),
                "gates",
            )?;
            let first = self.masks.first_gates_of(agent.position);
            ensure(self.masks.passes[agent.position] & first == first, "gates by agent")?;
            let (names, bits) = self.masks.devices.get(agent.devices);
            ensure(*names == devices(&agent.total) && bits.get(agent.position), "device masks")?;
        }
        Ok(())
    }

    fn check_books(&self) -> Result<()> {
        let (tree, dimensions) = (&self.fairness.tree, &self.fairness.dimensions);
        let (mut total, mut quotas) = (Usage::default(), Quotas::default());
        let (mut usages, mut holdings) = (BTreeMap::<NodeId, Usage>::new(), 0);
        let mut settings: Vec<_> = self.fairness.quotas.iter().collect();
        settings.sort_by_key(|(role, _)| *role);
        settings
            .into_iter()
            .for_each(|(role, quota)| quotas.set(role, quota.clone(), |_| Vec::new()));
        for (id, agent) in self.agents.iter() {
            total.charge(&dimensions.vector(&agent.total), Sign::Plus);
            quotas.add_total(&agent.total, Sign::Plus);
            let mut shared = Vec::new();
            for (member, resources) in self.holdings_on(id) {
                quotas.charge(tree.role(member), &resources, Sign::Plus);
                for (node, resource) in tree
                    .path(member)
                    .chain([ROOT])
                    .flat_map(|n| resources.iter().map(move |r| (n, r)))
                {
                    if !shared.contains(&(node, resource.clone())) {
                        usages
                            .entry(node)
                            .or_default()
                            .charge(&dimensions.vector([resource]), Sign::Plus);
                    }
                    shared.extend(resource.is_shared().then(|| (node, resource.clone())));
                }
                holdings += 1;
            }
        }
        let members = tree.members_beneath(ROOT);
        let mut nodes = members.iter().flat_map(|&member| tree.path(member)).chain([ROOT]);
        let is_right = |node| tree.usage(node) == usages.get(&node).unwrap_or(&Usage::default());
        ensure(total == *tree.total(), "cluster totals")?;
        ensure(nodes.all(is_right), "usage")?;
        ensure(holdings == self.holdings_beneath(None).len(), "each member's list of holdings")?;
        ensure(quotas.agrees_with(&self.fairness.quotas), "quota books")?;
        ensure(tree.views_are_consistent(), "order")
    }

    fn check_members(&self) -> Result<()> {
        let mut filters = BTreeMap::<Column, u32>::new();
        let all = self.fleet.ledgers().flat_map(|(_, ledger)| ledger.filters.iter());
        all.for_each(|(column, ..)| *filters.entry(column).or_default() += 1);
        let (tree, columns) = (&self.fairness.tree, &self.members.columns);
        ensure(
            filters.iter().all(|(&column, &count)| columns.filters(column) == count),
            "filter counts",
        )?;
        let (mut live, mut count, mut offerable_count) = (0, 0, 0);
        for (id, framework) in self.frameworks.iter() {
            for (role, &member) in &framework.members {
                let (recipient, inbox) =
                    (&self.members.recipients[member], &self.members.inboxes[member]);
                let details = &self.members.details[member];
                let offerable = framework.active && inbox.subscribed && !details.suppressed;
                let holds = inbox.open > 0 || details.tasks > 0 || !details.running_on.is_empty();
                ensure(
                    (recipient.framework, &recipient.role, tree.role(member)) == (id, role, role),
                    "recipients",
                )?;
                ensure(self.members.tickets[member] == recipient.into(), "tickets")?;
                ensure(inbox.subscribed || holds, "a member subscribes or holds")?;
                ensure(inbox.open == self.open_offers(member).len(), "open offers")?;
                let wanted =
                    [View::Offers, View::UnderQuota].map(|view| tree.is_wanted(member, view));
                let listed = self.members.offerable.get(recipient.column.index());
                ensure(wanted == [offerable; 2] && listed == offerable, "who is offered")?;
                let places = framework.active && !details.waiting.is_empty();
                ensure(tree.is_wanted(member, View::Placement) == places, "who is placed")?;
                live += u64::from(filters.get(&recipient.column).copied().unwrap_or(0));
                count += 1;
                offerable_count += usize::from(offerable);
            }
        }
        ensure(count == tree.members_beneath(ROOT).len(), "each node is a member")?;
        let counted = [self.members.offerable.count(), self.members.offerable_count];
        ensure(counted == [offerable_count; 2], "offerable members")?;
        ensure(live == columns.live_filters, "live filters")
    }
}
