//! An unusual turn, which works on the agent's ledger itself: one under quota or a drawn order, or on
//! an agent with revocable resources, shared volumes or several reservations.

use std::ops::ControlFlow::{self, Break, Continue};

use smallvec::SmallVec;

use super::candidates::RoundContext;
use super::due_names::{DueNames, NameSet};
use super::members::{Members, Requirements};
use super::picker::Picker;
use super::quota_turn::{Amounts, QuotaTurn};
use crate::cluster::{
    AgentLedger, Dimensions, Masks, OpenOffer, Page, Parts, Position, ResourceVector,
};
use crate::fairness::{Draws, Fairness, Key, Pass, ROOT, Seed, Sign, Tree, View, Visitor};
use crate::id::{Id, NodeId, OfferId};
use crate::resources::{Name, Resources};
use crate::time::Time;

/// With this few members unfiltered, comparing them beats walking past the others.
pub(super) const FEW: usize = 12;

impl Picker<'_> {
    /// Returns whether it has made an offer, or added to one.
    #[inline(never)]
    pub fn take_unusual_turn(&mut self, page: &mut Page, index: usize) -> bool {
        let RoundContext { number, now, members, masks, .. } = self.round;
        if page.ledgers[index].untaken().is_empty() {
            return false;
        }
        let (ledger, mut owed_here) = (&mut page.ledgers[index], None);
        if self.pass == Pass::Guarantees {
            let Members { offerable, requirements, .. } = members;
            self.due_names.begin_turn(self.fairness, |member| {
                offerable.get(requirements[member].column.index())
            });
            let names = NameSet::metered_in(&ledger.free(), &self.fairness.quotas);
            if !self.due_names.has_any(ROOT, names) {
                return false;
            }
            owed_here = Some((&self.due_names, names));
        }
        let view =
            if self.is_under_quota && ledger.is_plain() { View::UnderQuota } else { View::Offers };
        let Fairness { tree, quotas, dimensions, .. } = &mut *self.fairness;
        tree.refresh(view);
        let (agent, suspended) = (ledger.agent, self.suspended.len());
        let mut turn = Turn {
            ledger,
            position: page.start + index,
            view,
            tree,
            dimensions,
            masks,
            members,
            round: number,
            now,
            offers_made: &mut self.offers_made,
            added_to: self.added_to,
            quota: self.is_under_quota.then_some(QuotaTurn {
                quotas,
                pass: self.pass,
                owed: &mut self.owed,
                excess: &self.excess,
                suspended: &mut self.suspended,
            }),
            owed_here,
            grants: SmallVec::new(),
            volumes: Vec::new(),
            is_worth_offering: false,
            may_jump: false,
        };
        let _ = match turn.few_unfiltered() {
            Some(few) => turn.visit_in_order(few),
            None => {
                let seed = if tree.has_random_order() {
                    self.seed.with(agent.serial())
                } else {
                    self.seed
                };
                turn.walk(&mut (self.draws, seed))
            }
        };

        // The order was fixed for the turn, so it moves only now.
        let Turn { grants, volumes, .. } = turn;
        for (member, vector) in &grants {
            self.fairness.tree.grant(*member, vector, view);
            self.skip_sets.follow(*member, &self.fairness.tree, members);
        }
        for (member, volumes) in &volumes {
            self.fairness.add_shared(*member, agent, volumes, Sign::Plus);
            self.fairness.tree.refresh(view);
            self.skip_sets.follow(*member, &self.fairness.tree, members);
        }
        self.suspended[suspended..]
            .iter()
            .for_each(|&(member, view)| self.fairness.tree.suspend(member, view));
        if !grants.is_empty() && page.ledgers[index].irregular {
            self.irregular.push(agent);
        }
        !grants.is_empty()
    }
}

struct Turn<'a> {
    ledger: &'a mut AgentLedger,
    position: Position,
    view: View,
    tree: &'a Tree,
    dimensions: &'a Dimensions,
    masks: &'a Masks,
    members: &'a Members,
    round: u64,
    now: Time,
    offers_made: &'a mut u64,
    added_to: &'a mut Vec<OfferId>,
    quota: Option<QuotaTurn<'a>>,
    /// In the pass for guarantees: what is due to whom, and the names that the agent has.
    owed_here: Option<(&'a DueNames, NameSet)>,
    grants: SmallVec<[(NodeId, ResourceVector); 2]>,
    volumes: Vec<(NodeId, Resources)>,
    /// What is left is known to meet the minimum shapes of someone.
    is_worth_offering: bool,
    /// A grant that leaves only one role's reservations ends the walk from the root.
    may_jump: bool,
}

impl Visitor for Turn<'_> {
    #[inline]
    fn enters(&mut self, branch: NodeId) -> bool {
        self.owed_here.is_none_or(|(due, names)| due.has_any(branch, names))
            && (self.ledger.is_for_anyone() || self.ledger.concerns(self.tree.role(branch)))
    }

    #[inline]
    fn skips(&self, keys: &[Key]) -> usize {
        let (row, requirements) =
            (self.ledger.filters.row(self.ledger.untaken()), &self.members.requirements[..]);
        let lacks = !self.masks.words[self.position] & (Requirements::OTHER - 1);
        let is_out = |key: &&Key| {
            let Requirements { needs, column } = requirements[key.node()];
            needs & lacks != 0 || row.is_some_and(|row| row.get(column.index()))
        };
        keys.iter().take_while(is_out).count()
    }

    #[inline]
    fn visit(&mut self, member: NodeId) -> ControlFlow<()> {
        let recipient = &self.members.recipients[member];
        if !self.masks.for_offers.get(recipient.mask).1.get(self.position) {
            return Continue(());
        }
        let seen = self.ledger.seen_by(&recipient.role, recipient.takes_revocable);
        if seen.is_empty() {
            return Continue(());
        }
        if !self.ledger.meets(
            seen,
            recipient.shapes as usize,
            self.members.shapes.get(recipient.shapes).0,
        ) {
            return self.stop_if_worthless();
        }
        if self.ledger.filters.refuse_parts(recipient.column, seen) {
            return Continue(());
        }
        if self.quota.is_some() || self.ledger.is_mixed() {
            return self.visit_exactly(member, seen);
        }
        self.grant_parts(member, seen)
    }
}

impl Turn<'_> {
    /// The members that may be offered something and have not filtered the agent, if they are few.
    #[inline]
    fn few_unfiltered(&self) -> Option<Vec<NodeId>> {
        let (filters, members) = (&self.ledger.filters, self.members);
        let row = filters.row(self.ledger.untaken())?;
        if filters.len() + FEW < members.offerable_count || self.tree.has_random_order() {
            return None;
        }
        let unfiltered = members.offerable.difference(row).map(|column| members.by_column[column]);
        let listed = unfiltered.filter(|&member| self.tree.is_wanted(member, self.view));
        let mut few = Vec::with_capacity(FEW);
        few.extend(listed.take(FEW));
        (few.len() < FEW).then_some(few)
    }

    /// Walks the order, but goes straight to a role's branch once all that is left is reserved to it.
    /// Those there who were passed over would be again, since they now see less.
    #[inline]
    fn walk(&mut self, draws: &mut (&mut Draws, Seed)) -> ControlFlow<()> {
        let tree = self.tree;
        self.may_jump = self.quota.is_none() && !self.ledger.is_mixed();
        let _ = tree.walk((ROOT, self.view), draws, self);
        let owner = self.ledger.sole_owner().filter(|_| self.may_jump);
        match owner.and_then(|role| tree.node_of(role)) {
            Some(branch) => {
                self.may_jump = false;
                tree.walk((branch, self.view), draws, self)
            }
            None => Continue(()),
        }
    }

    fn visit_in_order(&mut self, mut members: Vec<NodeId>) -> ControlFlow<()> {
        while let Some(first) = self.tree.first_among(&members, self.view) {
            self.visit(members.swap_remove(first))?;
        }
        Continue(())
    }

    /// Ends the turn if what is left is too little for everyone.
    fn stop_if_worthless(&mut self) -> ControlFlow<()> {
        let (all, left) = (&self.members.shapes, self.ledger.untaken());
        self.is_worth_offering = self.is_worth_offering
            || all.len() > 64
            || all.iter().any(|(slot, shapes, ())| self.ledger.meets(left, slot as usize, shapes));
        if self.is_worth_offering { Continue(()) } else { Break(()) }
    }

    #[inline]
    fn grant_parts(&mut self, member: NodeId, parts: Parts) -> ControlFlow<()> {
        self.grants.push((member, self.ledger.vector(parts).into_owned()));
        let offer = self.offer_to(member);
        self.ledger.grant_parts(offer, parts, self.dimensions);
        self.go_on()
    }

    #[inline]
    fn go_on(&mut self) -> ControlFlow<()> {
        self.is_worth_offering = false;
        let jumps = || self.may_jump && self.ledger.sole_owner().is_some();
        if self.ledger.untaken().is_empty() || jumps() { Break(()) } else { Continue(()) }
    }

    /// The index of this round's offer to `member`, which is opened if there is none yet.
    #[inline]
    fn offer_to(&mut self, member: NodeId) -> usize {
        let offers = &mut self.ledger.offers;
        offers
            .iter()
            .rposition(|open| open.member == member && open.round == self.round)
            .inspect(|&index| self.added_to.push(offers[index].id))
            .unwrap_or_else(|| {
                *self.offers_made += 1;
                let id = OfferId::compose(*self.offers_made, self.ledger.agent.slot());
                offers.push(OpenOffer::new(id, member, self.round, self.now));
                offers.len() - 1
            })
    }

    /// The path on which an offer may be less than whole parts.
    #[inline(never)]
    fn visit_exactly(&mut self, member: NodeId, seen: Parts) -> ControlFlow<()> {
        let recipient = &self.members.recipients[member];
        let shapes = self.members.shapes.get(recipient.shapes).0;
        let whole = self.ledger.resources(seen).into_owned();
        let (mut offer, mut due) = (recipient.sees(&whole), Amounts::new());
        if let Some(quota) = &mut self.quota {
            let allowances = quota.quotas.allowances(&recipient.role);
            let is_owed = quota.pass == Pass::Everyone || allowances.iter().any(|a| a.due > 0);
            let most = |name: &Name| quota.most(name, &allowances);
            if !is_owed || (self.view == View::UnderQuota && !shapes.are_met(most)) {
                // Allowances only shrink during a pass.
                quota.suspended.push((member, self.view));
                return Continue(());
            }
            (offer, due) = quota.cut(&offer, &allowances);
            if quota.pass == Pass::Guarantees && due.iter().all(|&amount| amount == 0) {
                return Continue(());
            }
        }
        let is_whole = offer.is_same(&whole) && !self.ledger.is_mixed();
        let is_filtered =
            || self.ledger.filters.refusing(recipient.column, &offer).next().is_some();
        if !is_whole && (offer.is_empty() || !shapes.are_met_by(&offer) || is_filtered()) {
            return Continue(());
        }
        if let Some(quota) = &mut self.quota {
            quota.charge(recipient, &offer, &due);
        }
        if is_whole {
            return self.grant_parts(member, seen);
        }
        if self.ledger.is_mixed() {
            self.volumes.push((member, offer.clone()));
        }
        self.grants.push((member, self.dimensions.exclusive_vector(&offer)));
        let index = self.offer_to(member);
        self.ledger.grant(index, &offer);
        self.ledger.split(self.dimensions);
        self.go_on()
    }
}
