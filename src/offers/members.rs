//! What offers keep for each member: whether it is offered anything, and on what terms.

use super::Offers;
use super::lists::{Closed, OfferList};
use crate::cluster::{Admission, Bits, Cluster, Column, Recipient, WORD_MASKS};
use crate::fairness::{Fairness, View};
use crate::id::{AgentId, FrameworkId, NodeId};
use crate::resources::{Scalars, Shapes, Taints};
use crate::shared_table::{SharedTable, Slot};
use crate::{Capability, Config, Role};

/// Tables by node. The entries of branches, and of members that are gone, are not read.
#[derive(Clone, Default)]
pub(super) struct Members {
    pub recipients: Vec<Recipient>,
    pub requirements: Vec<Requirements>,

    pub suppressed: Bits,
    pub shapes: SharedTable<Shapes, ()>,

    /// The columns of the members that may be offered something.
    pub offerable: Bits,
    pub offerable_count: usize,
    pub by_column: Vec<NodeId>,
}

/// What a turn reads of each member that it passes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Requirements {
    /// A bit for its mask and one for its minimum shapes. An agent must have both.
    pub needs: u64,
    pub column: Column,
}

impl Requirements {
    /// The bit of all later masks and shapes. No agent has it, and they are checked one by one.
    pub const OTHER: u64 = 1 << WORD_MASKS;
    /// The low bits are for the first masks, and the top sixteen for the first shapes.
    pub const SHAPES_SHIFT: u32 = WORD_MASKS + 1;
}

impl From<&Recipient> for Requirements {
    fn from(recipient: &Recipient) -> Self {
        let shapes =
            (1u64 << Self::SHAPES_SHIFT).checked_shl(recipient.shapes).filter(|&bit| bit != 0);
        Self {
            needs: 1 << recipient.mask.min(WORD_MASKS) | shapes.unwrap_or(Self::OTHER),
            column: recipient.column,
        }
    }
}

impl Members {
    fn set_offerable(&mut self, member: NodeId, offerable: bool) {
        let column = self.recipients[member].column;
        self.offerable_count -= usize::from(self.offerable.get(column.index()));
        self.offerable_count += usize::from(offerable);
        self.offerable.set(column.index(), offerable);
        self.by_column.resize(self.by_column.len().max(column.index() + 1), member);
        self.by_column[column.index()] = member;
        *member.entry_in(&mut self.requirements) = Requirements::from(&self.recipients[member]);
    }
}

impl Offers {
    /// Takes on a member that `fairness` has just made.
    pub fn add_member(&mut self, member: NodeId, cluster: &mut Cluster, fairness: &mut Fairness) {
        let column = self.columns.take();
        let recipient = self.recipient_for(member, column, cluster, fairness);
        let recipients = &mut self.members.recipients;
        recipients.resize(recipients.len().max(member.index() + 1), recipient.clone());
        recipients[member] = recipient;
        *member.entry_in(&mut self.lists) = OfferList::default();
        self.members.suppressed.remove(member.index());
        self.list_member(member, fairness);
    }

    /// Follows a change of the framework's specification, or of whether the member subscribes.
    pub fn update_member(
        &mut self,
        member: NodeId,
        has_left: bool,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        let column = self.members.recipients[member].column;
        let recipient = self.recipient_for(member, column, cluster, fairness);
        let roles = &fairness.framework_of(member).spec.suppressed_roles;
        let is_suppressed = roles.contains(recipient.role.as_str());
        let is_revived = self.is_suppressed(member) && !is_suppressed;
        self.release_terms(member, cluster);
        self.members.recipients[member] = recipient;
        self.members.suppressed.set(member.index(), is_suppressed);
        self.list_member(member, fairness);
        if has_left || is_revived {
            self.drop_filters(member, cluster, fairness);
        }
        self.has_new_demand = true;
    }

    /// Takes on other settings.
    pub fn configure(&mut self, config: &Config, cluster: &mut Cluster, fairness: &mut Fairness) {
        self.config = config.clone();
        self.renew_terms(cluster, fairness);
    }

    /// Follows the move of a role to another name.
    pub fn follow_move(
        &mut self,
        from: &Role,
        to: &Role,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        self.rescinded.iter_mut().for_each(|offer| offer.role = offer.role.moved(from, to));
        self.renew_terms(cluster, fairness);
    }

    fn renew_terms(&mut self, cluster: &mut Cluster, fairness: &mut Fairness) {
        let members = fairness.frameworks.iter().flat_map(|(_, f)| f.members.values().copied());
        for member in Vec::from_iter(members) {
            let column = self.members.recipients[member].column;
            let recipient = self.recipient_for(member, column, cluster, fairness);
            self.release_terms(member, cluster);
            self.members.recipients[member] = recipient;
            self.list_member(member, fairness);
        }
        self.has_new_demand = true;
    }

    /// Lets go of a member that holds nothing, before `fairness` removes it.
    pub fn remove_member(&mut self, member: NodeId, cluster: &mut Cluster) {
        let closed = std::mem::take(&mut self.lists[member]).closed;
        self.closed.entry(self.members.recipients[member].framework).or_default().add(closed);
        self.release_terms(member, cluster);
        self.retire_column(member, cluster);
    }

    /// Forgets a framework that has no members left. Returns its offers that had timed out.
    pub fn remove_framework(&mut self, id: FrameworkId) -> Vec<crate::Offer> {
        self.closed.remove(&id);
        self.notices.values_mut().for_each(|notices| _ = notices.remove(&id));
        self.rescinded.extract_if(.., |offer| offer.framework == id).collect()
    }

    /// Follows a framework's becoming active or inactive. An inactive one loses its filters.
    pub fn update_activity(
        &mut self,
        id: FrameworkId,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        let is_active = fairness.frameworks[id].active;
        for member in fairness.members_of(id) {
            self.list_member(member, fairness);
            if !is_active {
                self.drop_filters(member, cluster, fairness);
            }
        }
        match is_active {
            true => self.has_new_demand = true,
            false => self.drop_inverse_filters(id),
        }
    }

    /// Whether the member has no offer and runs on nothing that it has accepted.
    pub fn is_idle(&self, member: NodeId) -> bool {
        self.lists[member].open == 0 && self.holdings.agents_of(member).next().is_none()
    }

    pub fn is_suppressed(&self, member: NodeId) -> bool {
        self.members.suppressed.get(member.index())
    }

    pub fn suppress(&mut self, member: NodeId, fairness: &mut Fairness) {
        self.members.suppressed.insert(member.index());
        self.list_member(member, fairness);
    }

    pub fn revive(&mut self, member: NodeId, cluster: &mut Cluster, fairness: &mut Fairness) {
        self.has_new_demand |= self.is_suppressed(member);
        self.members.suppressed.remove(member.index());
        self.list_member(member, fairness);
        self.drop_filters(member, cluster, fairness);
    }

    /// Follows a change of quota, which may let someone take an agent that nobody could.
    pub fn note_quota_change(&mut self) {
        self.has_new_demand = true;
    }

    /// How many of a framework's offers have ended, and for how long it had them.
    pub fn closed_offers(&self, id: FrameworkId, fairness: &Fairness) -> Closed {
        let mut sum = self.closed.get(&id).copied().unwrap_or_default();
        let members = fairness.frameworks[id].members.values();
        members.for_each(|&member| sum.add(self.lists[member].closed));
        sum
    }

    fn recipient_for(
        &mut self,
        member: NodeId,
        column: Column,
        cluster: &mut Cluster,
        fairness: &Fairness,
    ) -> Recipient {
        let (spec, role) = (&fairness.framework_of(member).spec, fairness.tree.role(member));
        let can = |capability| spec.capabilities.contains(&capability);
        let mask = cluster.acquire_offer_mask(Admission {
            constraints: [
                spec.constraints.get(role.as_str()).cloned().unwrap_or_default(),
                Default::default(),
            ],
            tolerates: Taints::new(&spec.tolerates).expect("the specification was checked"),
            needs_topology: false,
            models: None,
            scalars: Scalars::Pass,
            takes_gpu_agents: can(Capability::Gpu) || !self.config.filter_gpu_resources,
            takes_remote_agents: can(Capability::RegionAware),
        });
        let shapes = spec.min_allocatable.get(role.as_str());
        let shapes = shapes.unwrap_or(&self.config.min_allocatable).clone();
        let shapes: Slot = self.members.shapes.acquire(shapes, |_| {
            // The slot may have held other shapes, which the ledgers remember having met.
            let ledgers = cluster.pages.pages.iter_mut().flat_map(|page| &mut page.ledgers);
            ledgers.for_each(|ledger| ledger.forget_shapes());
        });
        Recipient {
            framework: fairness.members[member].framework,
            role: role.clone(),
            column,
            mask,
            shapes,
            takes_revocable: can(Capability::Revocable),
            takes_shared: can(Capability::Shared),
        }
    }

    fn release_terms(&mut self, member: NodeId, cluster: &mut Cluster) {
        let recipient = &self.members.recipients[member];
        cluster.masks.for_offers.release(recipient.mask);
        self.members.shapes.release(recipient.shapes);
    }

    pub(super) fn is_offerable(&self, member: NodeId, fairness: &Fairness) -> bool {
        let framework = fairness.framework_of(member);
        framework.active
            && !framework.spec.requests_only
            && fairness.members[member].is_subscribed
            && !self.is_suppressed(member)
    }

    /// Puts a member in the order of offers, or takes it out, as its state calls for.
    fn list_member(&mut self, member: NodeId, fairness: &mut Fairness) {
        let offerable = self.is_offerable(member, fairness);
        fairness.tree.set_wanted(member, View::Offers, offerable);
        fairness.tree.set_wanted(member, View::UnderQuota, offerable);
        self.members.set_offerable(member, offerable);
    }

    fn drop_filters(&mut self, member: NodeId, cluster: &mut Cluster, fairness: &mut Fairness) {
        let column = self.members.recipients[member].column;
        if self.columns.filters(column) > 0 {
            self.retire_column(member, cluster);
            self.members.recipients[member].column = self.columns.take();
            self.list_member(member, fairness);
            self.has_new_demand = true;
        }
    }

    /// Drops every member's filters on one agent.
    pub fn drop_filters_on(&mut self, id: AgentId, cluster: &mut Cluster) {
        let (position, mut dropped) = (cluster[id].position, Vec::new());
        cluster.pages.edit(position, |ledger| ledger.filters.retain(|_| false, &mut dropped));
        self.columns.count_dropped(&mut dropped);
        self.notices.entry(id).and_modify(|all| all.values_mut().for_each(|n| n.drop_filter()));
    }

    fn retire_column(&mut self, member: NodeId, cluster: &mut Cluster) {
        self.members.set_offerable(member, false);
        self.columns.retire(self.members.recipients[member].column);
        if self.columns.need_sweep(cluster.pages.len()) {
            let (mut pages, agents) = cluster.pages.with_work(|page| page.ledgers.len());
            let shards = &mut vec![(); cluster.shards.count_for(pages.len(), agents)];
            cluster
                .shards
                .share(shards, pages.iter_mut(), |(), page| page.sweep(&self.columns.retired));
            pages.into_iter().for_each(|page| self.columns.count_dropped(&mut page.dropped));
        }
    }
}
