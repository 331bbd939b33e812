//! Members: a framework in one role, for as long as it subscribes to it or holds something there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Allocator;
use super::columns::Columns;
use super::masks::{Gate, Masks, Shared};
use crate::cluster::{Bits, Column, Page, Position, Recipient, Step};
use crate::error::{Result, check_limit};
use crate::fairness::{OrderInputs, Usage, View};
use crate::id::{AgentId, FrameworkId, Id, NodeId, OfferId, RequestId, TaskId};
use crate::resources::{Resources, Role, Scalars, Shapes};
use crate::{Capability, Limits};

/// A member's offers. It is apart from the rest because every offer and answer writes to it.
#[derive(Default)]
pub(super) struct Inbox {
    /// Its unanswered offers, oldest first, among answered ones that are weeded out in bulk.
    pub offers: Vec<OfferId>,
    pub open: usize,
    pub closed: u64,
    pub held_micros: u64,
    pub subscribed: bool,
    /// What has come back in the bulk call under way, and is not in the tree yet.
    pub unposted: Option<Usage>,
}

impl Inbox {
    #[inline]
    pub fn is_cluttered(&self) -> bool {
        self.offers.len() > 8 * self.open + 256
    }
}

#[derive(Default)]
pub(super) struct Member {
    pub suppressed: bool,
    /// The agents on which it runs what it has accepted.
    pub running_on: FxHashSet<AgentId>,
    pub tasks: u64,
    /// Its tasks that preemption may still name.
    pub preemptible: BTreeSet<TaskId>,
    /// Its requests that want tasks, by age.
    pub waiting: BTreeMap<u64, RequestId>,
    /// In this pass, by its serial number, the requests below this age have had their turn.
    pub tried: (u64, u64),
    /// The request that had the latest turn, and will most likely have the next.
    pub latest: RequestId,
}

/// Tables by node. The entries of branches, and of members that are gone, are not read.
#[derive(Default)]
pub(super) struct Members {
    pub recipients: Arc<Vec<Recipient>>,
    pub inboxes: Vec<Inbox>,
    pub details: Vec<Member>,
    pub shapes: Shared<Shapes, ()>,
    pub columns: Columns,
    /// The columns of the members that may be offered something, and each column's member.
    pub offerable: Bits,
    pub offerable_count: usize,
    pub by_column: Vec<NodeId>,
    pub tickets: Vec<Requirements>,
}

/// The part of a recipient that a turn reads of each member that it passes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Requirements {
    /// A bit for its gate and one for its shapes, which an agent must have both of.
    pub needs: u64,
    pub column: Column,
}

impl Requirements {
    /// The low bits are for the first gates, and the top sixteen for the first shapes.
    pub const GATES: u32 = 47;
    /// The bit of all later gates and shapes. No agent has it, and they are checked one by one.
    pub const OTHER: u64 = 1 << Self::GATES;
    pub const SHAPES_SHIFT: u32 = Self::GATES + 1;
}

impl From<&Recipient> for Requirements {
    fn from(recipient: &Recipient) -> Self {
        let shapes =
            (1u64 << Self::SHAPES_SHIFT).checked_shl(recipient.shapes).filter(|&bit| bit != 0);
        Self {
            needs: 1 << recipient.gate.min(Self::GATES) | shapes.unwrap_or(Self::OTHER),
            column: recipient.column,
        }
    }
}

impl Members {
    /// The id of a new offer, which is entered in the member's inbox and counted in `made`.
    #[inline(always)]
    pub fn open_offer(&mut self, member: NodeId, agent: AgentId, made: &mut u64) -> OfferId {
        *made += 1;
        let (id, inbox) = (OfferId::compose(*made, agent.slot()), &mut self.inboxes[member]);
        inbox.offers.push(id);
        inbox.open += 1;
        id
    }

    /// Whether the member's gate and shapes let it take all of `free`.
    #[cold]
    pub fn would_take(
        &self,
        member: NodeId,
        masks: &Masks,
        position: Position,
        free: &Resources,
    ) -> bool {
        let recipient = &self.recipients[member];
        masks.gates.get(recipient.gate).1.get(position)
            && self.shapes.get(recipient.shapes).0.are_met_by(free)
    }

    fn set_offerable(&mut self, member: NodeId, offerable: bool) {
        let column = self.recipients[member].column;
        self.offerable_count -= usize::from(self.offerable.get(column.index()));
        self.offerable_count += usize::from(offerable);
        self.offerable.set(column.index(), offerable);
        self.by_column.resize(self.by_column.len().max(column.index() + 1), member);
        self.by_column[column.index()] = member;
        self.tickets.resize(self.recipients.len(), Requirements::default());
        self.tickets[member] = Requirements::from(&self.recipients[member]);
    }
}

impl Allocator {
    /// Fails unless the role tree has room for members in `roles`.
    pub(super) fn check_room_for<'a>(&self, roles: impl Iterator<Item = &'a Role>) -> Result<()> {
        let nodes: usize = roles.map(|role| role.lineage().count() + 2).sum();
        check_limit("roles and members", self.fairness.tree.len() + nodes, Limits::MEMBERS)
    }

    /// The framework's member in `role`, which is made if there is none.
    pub(super) fn join(&mut self, id: FrameworkId, role: &Role) -> NodeId {
        let framework = &self.frameworks[id];
        if let Some(&member) = framework.members.get(role) {
            return member;
        }
        let order_inputs =
            OrderInputs { added: framework.added, serial: id.serial(), ..OrderInputs::default() };
        let member = self.fairness.tree.add_member(role, framework.name.clone(), order_inputs);
        self.frameworks[id].members.insert(role.clone(), member);

        let (gate, shapes) = self.acquire_terms(id, role);
        let column = self.members.columns.take();
        let role = role.clone();
        let recipient = Recipient {
            framework: id,
            role,
            column,
            gate,
            shapes,
            takes_revocable: false,
            takes_shared: false,
        };
        let Members { recipients, inboxes, details, .. } = &mut self.members;
        let len = details.len().max(member.0 as usize + 1);
        inboxes.resize_with(len, Inbox::default);
        details.resize_with(len, Member::default);
        let recipients = Arc::make_mut(recipients);
        recipients.resize(len, recipient.clone());
        recipients[member] = recipient;
        self.reseat(member);
        member
    }

    fn acquire_terms(&mut self, id: FrameworkId, role: &Role) -> (u32, u32) {
        let spec = &self.frameworks[id].spec;
        let can = |capability| spec.capabilities.contains(&capability);
        let gate = Gate {
            constraints: spec.constraints.get(role.as_str()).cloned().unwrap_or_default(),
            scalars: Scalars::Pass,
            takes_gpu_agents: can(Capability::Gpu) || !self.config.filter_gpu_resources,
            takes_remote_agents: can(Capability::RegionAware),
        };
        let shapes =
            spec.min_allocatable.get(role.as_str()).unwrap_or(&self.config.min_allocatable);
        let shapes = self.members.shapes.acquire(shapes.clone(), |_| {
            // The slot may have held other shapes, which parts remember having met.
            let ledgers = self.fleet.pages.iter_mut().flat_map(|page| &mut page.ledgers);
            ledgers.for_each(|ledger| ledger.forget_shapes());
        });
        (self.masks.acquire_gate(gate, self.agents.iter().map(|(_, agent)| agent)), shapes)
    }

    fn release_terms(&mut self, member: NodeId) {
        let recipient = &self.members.recipients[member];
        self.masks.gates.release(recipient.gate);
        self.members.shapes.release(recipient.shapes);
    }

    /// Brings a member in line with its framework's specification.
    pub(super) fn reseat(&mut self, member: NodeId) {
        let Recipient { framework, role, .. } = self.members.recipients[member].clone();
        let terms = self.acquire_terms(framework, &role);
        self.release_terms(member);
        let spec = &self.frameworks[framework].spec;
        let recipient = &mut Arc::make_mut(&mut self.members.recipients)[member];
        (recipient.gate, recipient.shapes) = terms;
        recipient.takes_revocable = spec.capabilities.contains(&Capability::Revocable);
        recipient.takes_shared = spec.capabilities.contains(&Capability::Shared);
        let tree = &mut self.fairness.tree;
        tree.set_order_inputs(
            member,
            OrderInputs { priority: spec.priority, ..tree.order_inputs(member) },
        );
        self.enlist(member);
    }

    /// Puts a member in the views that its state calls for.
    pub(super) fn enlist(&mut self, member: NodeId) {
        let (recipient, details) =
            (&self.members.recipients[member], &self.members.details[member]);
        let active = self.frameworks[recipient.framework].active;
        let offerable = active && self.members.inboxes[member].subscribed && !details.suppressed;
        let tree = &mut self.fairness.tree;
        tree.set_wanted(member, View::Offers, offerable);
        tree.set_wanted(member, View::UnderQuota, offerable);
        tree.set_wanted(member, View::Placement, active && !details.waiting.is_empty());
        self.members.set_offerable(member, offerable);
    }

    pub(super) fn drop_filters(&mut self, member: NodeId) {
        let column = self.members.recipients[member].column;
        if self.members.columns.filters(column) > 0 {
            self.retire_column(member);
            Arc::make_mut(&mut self.members.recipients)[member].column =
                self.members.columns.take();
            self.enlist(member);
            self.wake = true;
        }
    }

    fn retire_column(&mut self, member: NodeId) {
        self.members.set_offerable(member, false);
        let Members { recipients, columns, .. } = &mut self.members;
        columns.retire(recipients[member].column);
        if columns.need_sweep(self.fleet.len()) {
            let retired = columns.retired.clone();
            let sweep: Step = Arc::new(move |page| page.sweep(&retired));
            let plan = self.fleet.plan(|page| page.ledgers.len());
            let mut count = |_, page: &mut Page| columns.count_dropped(&mut page.dropped);
            self.fleet.run(&plan, (sweep, None), &mut count);
        }
    }

    /// Removes a member that neither subscribes nor holds anything.
    pub(super) fn leave_if_idle(&mut self, member: NodeId) {
        let (inbox, details) = (&self.members.inboxes[member], &self.members.details[member]);
        if inbox.subscribed || inbox.open > 0 || details.tasks > 0 || !details.running_on.is_empty()
        {
            return;
        }
        let recipient = &self.members.recipients[member];
        let framework = &mut self.frameworks[recipient.framework];
        if framework.members.remove(&recipient.role).is_none() {
            return;
        }
        framework.closed_offers += inbox.closed;
        framework.held_micros = framework.held_micros.saturating_add(inbox.held_micros);
        self.members.inboxes[member] = Inbox::default();
        self.members.details[member] = Member::default();
        self.release_terms(member);
        self.retire_column(member);
        self.fairness.tree.remove_member(member);
    }
}
