//! What is free and what is offered on one agent.
//!
//! The ledger is split into *parts* by who may see them: one for most agents, and one more for each
//! role with reservations and for what is revocable. An offer is nearly always whole parts, so making
//! it sets bits and declining it clears them, and all that is known about a part stays valid.

use std::borrow::Cow::{self, Borrowed, Owned};

use smallvec::SmallVec;

use super::filters::Filters;
use super::{Column, Dimensions, Recipient, ResourceVector};
use crate::id::{AgentId, NodeId, OfferId};
use crate::resources::{Resource, Resources, Role, Shapes};
use crate::time::Time;
use crate::{Offer, prefetch};

/// A set of one agent's parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Parts(u32);

impl Parts {
    pub const NONE: Self = Self(0);
    pub const FIRST: Self = Self(1);

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn contains(self, other: Self) -> bool {
        other.0 & !self.0 == 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn iter(self) -> impl Iterator<Item = usize> {
        super::ones(0, self.0.into())
    }

    fn only(self) -> Option<usize> {
        let lowest = self.0.trailing_zeros();
        (self.0.checked_shr(lowest) == Some(1)).then_some(lowest as usize)
    }
}

#[derive(Clone)]
struct Part {
    resources: Resources,
    vector: ResourceVector,
    role: Option<Role>,
    revocable: bool,
    /// Which of the first sixteen minimum shapes have been tried on the part, and which it meets.
    tried: u16,
    meets: u16,
}

impl Part {
    /// Whether it meets `shapes`, which is number `slot` among those in use.
    #[inline]
    fn meets<'a>(&mut self, slot: usize, shapes: impl FnOnce() -> &'a Shapes) -> bool {
        let bit = 1u16.checked_shl(slot as u32).unwrap_or(0);
        if self.tried & bit != 0 {
            return self.meets & bit != 0;
        }
        let meets = shapes().are_met_by(&self.resources);
        self.tried |= bit;
        self.meets = self.meets & !bit | if meets { bit } else { 0 };
        meets
    }
}

/// What is untaken on most agents. Either part may be missing.
pub(crate) struct UsualParts<'a> {
    pub unreserved: Parts,
    pub reserved: Option<(Parts, &'a Role)>,
}

/// An unanswered offer.
#[derive(Clone)]
pub(crate) struct OpenOffer {
    pub id: OfferId,
    pub member: NodeId,
    pub round: u64,
    pub made: Time,
    /// Either these parts are the offer, or there are none and it is `own`.
    parts: Parts,
    own: Resources,
}

impl OpenOffer {
    pub fn new(id: OfferId, member: NodeId, round: u64, made: Time) -> Self {
        Self { id, member, round, made, parts: Parts::NONE, own: Resources::default() }
    }
}

#[derive(Clone, Default)]
pub(crate) struct AgentLedger {
    pub agent: AgentId,
    /// What is free, together with the parts that are in offers.
    base: Resources,
    /// The parts are dropped when `base` changes, until the next [`split`](Self::split).
    parts: SmallVec<[Part; 1]>,
    untaken: Parts,
    /// The ledger is one part that members see differently, so each needs the exact check.
    mixed: bool,
    /// The agent has shared volumes, or holds more than its total. What comes back does not simply
    /// become free then, so the cluster recounts it.
    pub irregular: bool,
    pub offers: SmallVec<[OpenOffer; 1]>,
    pub filters: Filters,
}

impl AgentLedger {
    pub fn new(agent: AgentId, free: Resources, dimensions: &Dimensions) -> Self {
        let mut ledger = Self { agent, base: free, ..Self::default() };
        ledger.split(dimensions);
        ledger
    }

    pub fn is_split(&self) -> bool {
        !self.parts.is_empty() || self.base.is_empty()
    }

    #[inline(always)]
    pub fn prefetch_offered(&self) {
        prefetch::all_to_write(&self.offers);
        self.parts.first().into_iter().for_each(|part| prefetch::counts(part.resources.items()));
    }

    /// Prefetches what [`free`](Self::free) reads of the ledger itself.
    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch::all(&self.base);
        prefetch::all(&self.parts);
    }

    /// What is free, together with the parts that are in offers.
    #[inline]
    pub fn all_free(&self) -> &Resources {
        &self.base
    }

    pub fn is_mixed(&self) -> bool {
        self.mixed
    }

    /// The parts that are in no offer. The ledger must be split.
    pub fn untaken(&self) -> Parts {
        self.untaken
    }

    fn all(&self) -> Parts {
        Parts(((1u64 << self.parts.len()) - 1) as u32)
    }

    /// What is free, by reference if it is at hand.
    #[inline]
    pub fn free(&self) -> Cow<'_, Resources> {
        if self.parts.is_empty() { Borrowed(&self.base) } else { self.resources(self.untaken) }
    }

    #[inline]
    pub fn resources(&self, parts: Parts) -> Cow<'_, Resources> {
        match parts.only() {
            _ if parts == self.all() => Borrowed(&self.base),
            Some(only) => Borrowed(&self.parts[only].resources),
            None => {
                let items = parts.iter().flat_map(|part| &self.parts[part].resources);
                Owned(Resources::sum(items.cloned().collect()))
            }
        }
    }

    #[inline(always)]
    pub fn offered(&self, open: &OpenOffer) -> Resources {
        if open.parts == Parts::FIRST {
            return self.parts[0].resources.clone();
        }
        if open.parts.is_empty() {
            open.own.clone()
        } else {
            self.resources(open.parts).into_owned()
        }
    }

    /// An open offer as the caller receives it.
    #[inline]
    pub fn publish(&self, open: &OpenOffer, recipients: &[Recipient]) -> Offer {
        recipients[open.member].offer(open.id, self.agent, self.offered(open))
    }

    #[inline(always)]
    pub fn vector(&self, parts: Parts) -> Cow<'_, ResourceVector> {
        if let Some(only) = parts.only() {
            return Borrowed(&self.parts[only].vector);
        }
        let mut vector = ResourceVector::default();
        parts.iter().for_each(|part| vector.append(&self.parts[part].vector));
        Owned(vector)
    }

    /// The untaken parts that a member of `role` may be offered.
    #[inline]
    pub fn seen_by(&self, role: &Role, takes_revocable: bool) -> Parts {
        let mut seen = self.untaken;
        for (index, part) in self.parts.iter().enumerate() {
            let usable = part.role.as_ref().is_none_or(|owner| role.is_within(owner));
            seen.0 &= !(u32::from(!usable || (part.revocable && !takes_revocable)) << index);
        }
        seen
    }

    /// Whether something untaken is reserved to no role.
    #[inline]
    pub fn is_for_anyone(&self) -> bool {
        // The parts are sorted, so an unreserved one comes first.
        self.untaken.0 & 1 == 1 && self.parts[0].role.is_none()
    }

    /// The role that all that is untaken is reserved to, if that is one part.
    #[inline]
    pub fn sole_owner(&self) -> Option<&Role> {
        self.parts[self.untaken.only()?].role.as_ref()
    }

    /// Whether some role above or beneath `role`, or `role` itself, can use an untaken part.
    #[inline]
    pub fn concerns(&self, role: &Role) -> bool {
        let related = |owner: &Role| role.is_within(owner) || owner.is_within(role);
        self.untaken.iter().any(|part| self.parts[part].role.as_ref().is_none_or(related))
    }

    /// Whether all that is untaken is unreserved and not revocable.
    pub fn is_plain(&self) -> bool {
        let is_plain = |part: &Part| part.role.is_none() && !part.revocable;
        !self.mixed && self.untaken.iter().all(|part| is_plain(&self.parts[part]))
    }

    /// Whether `parts` together meet `shapes`, which is number `slot` among those in use.
    #[inline]
    pub fn meets(&mut self, parts: Parts, slot: usize, shapes: &Shapes) -> bool {
        if parts.iter().any(|part| self.parts[part].meets(slot, || shapes)) {
            return true;
        }
        let amount = |name: &_| parts.iter().map(|p| self.parts[p].resources.amount(name)).sum();
        parts.only().is_none() && shapes.are_met(amount)
    }

    /// The untaken parts, if they are of the usual kind: none is revocable or shared, and at most one
    /// is reserved.
    #[inline(always)]
    pub fn usual_parts(&self) -> Option<UsualParts<'_>> {
        if self.mixed || self.irregular {
            return None;
        }
        if self.untaken == Parts::FIRST
            && matches!(self.parts[0], Part { role: None, revocable: false, .. })
        {
            return Some(UsualParts { unreserved: Parts::FIRST, reserved: None });
        }
        let mut usual = UsualParts { unreserved: Parts::NONE, reserved: None };
        for index in self.untaken.iter() {
            match &self.parts[index] {
                Part { revocable: true, .. } => return None,
                Part { role: None, .. } => usual.unreserved = Parts(1 << index),
                _ if usual.reserved.is_some() => return None,
                Part { role: Some(role), .. } => usual.reserved = Some((Parts(1 << index), role)),
            }
        }
        Some(usual)
    }

    /// Which of the minimum shapes in `slots`, out of the first sixteen, `parts` meet together.
    #[inline(always)]
    pub fn shapes_met<'a>(
        &mut self,
        parts: Parts,
        slots: u16,
        shapes: impl Fn(usize) -> &'a Shapes,
    ) -> u16 {
        match parts.only().map(|only| &self.parts[only]) {
            Some(part) if slots & !part.tried == 0 => part.meets & slots,
            _ => super::ones(0, slots.into())
                .map(|slot| u16::from(self.meets(parts, slot, shapes(slot))) << slot)
                .sum(),
        }
    }

    /// Makes `open` a new offer of whole `parts`, and returns its resources.
    #[inline(always)]
    pub fn offer_parts(&mut self, open: OpenOffer, parts: Parts) -> Resources {
        self.untaken.0 &= !parts.0;
        self.offers.push(OpenOffer { parts, ..open });
        match parts {
            Parts::FIRST => self.parts[0].resources.clone(),
            _ => self.resources(parts).into_owned(),
        }
    }

    pub fn forget_shapes(&mut self) {
        self.parts.iter_mut().for_each(|part| part.tried = 0);
    }

    /// Puts whole parts into the offer at `index`.
    #[inline]
    pub fn grant_parts(&mut self, index: usize, parts: Parts, dimensions: &Dimensions) {
        if self.offers[index].own.is_empty() {
            self.offers[index].parts.0 |= parts.0;
            self.untaken.0 &= !parts.0;
        } else {
            let resources = self.resources(parts).into_owned();
            self.grant(index, &resources);
            self.split(dimensions);
        }
    }

    /// Puts any of the free resources into the offer at `index`.
    pub fn grant(&mut self, index: usize, resources: &Resources) {
        self.free_mut().subtract(resources);
        self.offers[index].own.add(resources);
    }

    /// If the only offer is the first part, takes it back, and filters it if there is an `until`.
    #[inline(always)]
    pub fn take_back_simple(
        &mut self,
        until: Option<Time>,
        column_of: impl FnOnce(NodeId) -> Column,
        dropped: &mut Vec<Column>,
    ) -> Option<(NodeId, Time, &ResourceVector)> {
        let &[OpenOffer { member, made, parts: Parts::FIRST, .. }] = &self.offers[..] else {
            return None;
        };
        self.offers.pop();
        self.untaken.0 |= Parts::FIRST.0;
        let part = &self.parts[0];
        if let Some(deadline) = until {
            self.filters.insert(
                (column_of(member), deadline),
                (&part.resources, Parts::FIRST),
                dropped,
            );
        }
        Some((member, made, &part.vector))
    }

    /// Takes back the offer at `index`, and filters it if `filter` says whose and until when.
    pub fn take_back(
        &mut self,
        index: usize,
        filter: Option<(Column, Time)>,
        dimensions: &Dimensions,
        dropped: &mut Vec<Column>,
    ) -> (OpenOffer, ResourceVector) {
        let open = self.offers.remove(index);
        if let Some(filter) = filter {
            let union;
            let refused = match open.parts.only() {
                _ if open.parts.is_empty() => &open.own,
                _ if open.parts == self.all() => &self.base,
                Some(only) => &self.parts[only].resources,
                None => {
                    union = self.offered(&open);
                    &union
                }
            };
            self.filters.insert(filter, (refused, open.parts), dropped);
        }
        let vector = if open.parts.is_empty() {
            self.free_mut().add(&open.own);
            dimensions.exclusive_vector(&open.own)
        } else {
            self.untaken.0 |= open.parts.0;
            self.vector(open.parts).into_owned()
        };
        (open, vector)
    }

    /// The free resources, to be changed. Offers get their own copies, and the parts are dropped.
    #[inline]
    pub fn free_mut(&mut self) -> &mut Resources {
        if !self.parts.is_empty() {
            self.drop_parts();
        }
        &mut self.base
    }

    fn drop_parts(&mut self) {
        if self.untaken != self.all() {
            for index in 0..self.offers.len() {
                self.offers[index].own = self.offered(&self.offers[index]);
                self.offers[index].parts = Parts::NONE;
            }
            self.base = self.free().into_owned();
        }
        self.parts.clear();
        self.untaken = Parts::NONE;
    }

    /// The resources of the offer at `index`, to be changed.
    pub fn offer_mut(&mut self, index: usize) -> &mut Resources {
        self.free_mut();
        &mut self.offers[index].own
    }

    /// Splits the ledger into parts if it has changed, and matches the filters against them.
    pub fn split(&mut self, dimensions: &Dimensions) {
        if self.is_split() {
            return;
        }
        fn audience(resource: &Resource) -> (Option<&Role>, bool) {
            (resource.role(), resource.is_revocable())
        }
        let mut audiences: SmallVec<[_; 8]> = self.base.iter().map(audience).collect();
        audiences.sort_unstable();
        audiences.dedup();
        self.mixed = audiences.len() > 32 || self.base.iter().any(Resource::is_shared);
        if self.mixed {
            audiences = smallvec::smallvec![(None, false)];
        }
        for &(role, revocable) in &audiences {
            let resources = match audiences.len() {
                1 => self.base.clone(),
                _ => self.base.filter(|resource| audience(resource) == (role, revocable)),
            };
            let (vector, role) = (dimensions.exclusive_vector(&resources), role.cloned());
            self.parts.push(Part { resources, vector, role, revocable, tried: 0, meets: 0 });
        }
        self.untaken = self.all();
        self.filters.match_parts(|refused| covered(&self.parts, refused));
    }

    /// Whether all that is cached follows from the ledger, its offers and its filters.
    pub fn is_consistent(&self, dimensions: &Dimensions) -> bool {
        let taken = self.offers.iter().map(|open| u64::from(open.parts.0)).sum::<u64>();
        let whole = self.parts.iter().fold(Resources::default(), |sum, p| sum.plus(&p.resources));
        let covers = |refused: &Resources| covered(&self.parts, refused);
        taken + u64::from(self.untaken.0) == u64::from(self.all().0)
            && (self.parts.is_empty() || whole == self.base)
            && self
                .parts
                .iter()
                .all(|part| part.vector == dimensions.exclusive_vector(&part.resources))
            && self.filters.is_consistent((!self.parts.is_empty()).then_some(covers))
    }
}

fn covered(parts: &[Part], refused: &Resources) -> Parts {
    let bit = |(index, part): (usize, &Part)| u32::from(refused.contains(&part.resources)) << index;
    Parts(parts.iter().enumerate().map(bit).sum())
}
