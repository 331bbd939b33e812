//! What is free on each agent, and the only calls by which tasks and holdings change it.
//!
//! A task that takes only unreserved scalars is entered in the index alone, which saves a visit to
//! the agent's ledger. [`Cluster::free`] allows for that, so every reader sees the true amounts.
//! The ledgers catch up when the placement round ends.

use std::borrow::Cow;

use super::{
    AgentLedger, Allotment, Asked, Cluster, FreeIndex, Position, Room, is_for_tasks, saturate,
};
use crate::id::AgentId;
use crate::resources::{Quantity, Resource, Resources, Value};

impl Cluster {
    /// What is neither offered nor running.
    #[inline]
    pub fn free(&self, position: Position) -> Cow<'_, Resources> {
        let mut free = self.pages.ledger(position).free();
        if self.is_behind.get(position) {
            lower_to_index(&self.index, position, free.to_mut());
        }
        free
    }

    #[inline]
    pub fn prefetch_free(&self, position: Position) {
        self.pages.ledger(position).all_free().prefetch();
    }

    /// Prefetches the devices of the agents after `position`, for a round that sweeps over them. Each link of a
    /// chain of pointers has arrived by the time that it is followed.
    #[inline]
    pub fn prefetch_devices_after(&self, position: Position) {
        const LEAD: usize = 6;
        if position + 3 * LEAD < self.pages.len() {
            self.pages.ledger(position + 3 * LEAD).prefetch();
            self.prefetch_free(position + 2 * LEAD);
            let free = self.pages.ledger(position + LEAD).all_free();
            free.iter().filter_map(|item| item.value.as_set()).for_each(|set| set.prefetch());
        }
    }

    /// What tasks could take if nothing were booked.
    #[inline]
    pub fn room(&self, position: Position) -> Room {
        let mut room = Room::from(self.free(position).into_owned());
        if let Some(excess) = self.excess.get(&self.id_at(position)) {
            room.excess = excess.clone();
        }
        if let Some(shared) = self.shared.get(&self.id_at(position)) {
            room.shared = shared.clone();
        }
        // The index asks about the place of an agent that has been removed, too.
        if self.has_groups
            && let Some(agent) = self.agents.get(self.id_at(position))
        {
            room.groups = agent.groups.clone();
        }
        room
    }

    /// Whether some task on the agent has a part of a device.
    #[inline]
    pub fn shares_devices_on(&self, position: Position) -> bool {
        self.shared.contains_key(&self.id_at(position))
    }

    /// What tasks could take if nothing else were on the agent.
    pub fn whole_room(&self, position: Position) -> Room {
        let agent = self.at(position);
        Room { groups: agent.groups.clone(), ..agent.total.clone().into() }
    }

    /// Gives a task its allotment, which must be free. The index must be up to date.
    #[inline]
    pub fn take(&mut self, position: Position, allotment: &Allotment) {
        let index_of = |item: &Resource| {
            let at = self.index.amounts.iter().position(|index| index.name == item.kind.name)?;
            let index = &self.index.amounts[at];
            match item.value {
                Value::Scalar(_) => index.plain.get(position),
                Value::Set(_) => index.devices.get(position) && !self.index.has_holders(),
                Value::Ranges(_) => false,
            }
            .then_some(at)
        };
        let (items, mut indexes) = (allotment.resources.items(), [0; 8]);
        let is_counted = items.len() <= indexes.len()
            && items
                .iter()
                .zip(&mut indexes)
                .all(|(item, at)| index_of(item).map(|found| *at = found).is_some());
        if !(is_counted && allotment.fractions.is_empty() && !self.is_irregular.get(position)) {
            return self.take_from_ledger(position, allotment);
        }
        let mut has_devices = false;
        for (item, at) in items.iter().zip(indexes) {
            let amount = match &item.value {
                Value::Scalar(amount) => amount.thousandths(),
                devices => {
                    has_devices = true;
                    saturate(devices.amount())
                }
            };
            self.index.amounts[at].lower(position, amount);
        }
        // Devices take a visit to the ledger anyway, and one that is behind must be copied for each reader.
        if has_devices {
            self.pages.edit_free(position, |free| free.subtract(&allotment.resources));
        } else if !self.is_behind.get(position) {
            self.is_behind.insert(position);
            self.behind.push(position);
        }
        self.changes.push_loss(position);
    }

    /// As [`take`](Self::take), at any time. What is not free makes the agent hold more than it has.
    #[inline(never)]
    pub fn take_from_ledger(&mut self, position: Position, allotment: &Allotment) {
        self.catch_up(position);
        let whole = match allotment.fractions.is_empty() {
            true => Cow::Borrowed(&allotment.resources),
            false => self.shared.entry(self.id_at(position)).or_default().take(allotment),
        };
        self.subtract(position, &whole);
        self.reindex(position);
        self.changes.push_loss(position);
    }

    fn subtract(&mut self, position: Position, resources: &Resources) {
        let id = self.id_at(position);
        if !self.is_irregular.get(position) && self.free(position).contains(resources) {
            return self.pages.edit_free(position, |free| free.subtract(resources));
        }
        self.make_irregular(id).add(&exclusive(resources));
        self.recount(id);
    }

    /// Frees what a task or a holding had.
    pub fn give_back(&mut self, id: AgentId, allotment: &Allotment) {
        let mut whole = Cow::Borrowed(&allotment.resources);
        if let Some(shared) = self.shared.get_mut(&id) {
            whole = shared.give_back(allotment);
            if shared.is_empty() {
                self.shared.remove(&id);
            }
        }
        let (position, resources) = (self.agents[id].position, exclusive(&whole));
        match self.in_use.get_mut(&id) {
            Some(in_use) => {
                in_use.subtract(&resources);
                self.recount(id);
            }
            None => self.pages.edit(position, |ledger| ledger.free_mut().add(&resources)),
        }
    }

    /// Enters an offer from a snapshot, whether or not its resources are free.
    #[cfg(feature = "snapshot")]
    pub fn restore_offer(&mut self, id: AgentId, offer: super::OpenOffer, resources: Resources) {
        self.make_irregular(id);
        self.pages.edit(self.agents[id].position, |ledger| {
            ledger.offers.push(offer);
            *ledger.offer_mut(ledger.offers.len() - 1) = resources;
        });
        self.recount(id);
    }

    /// Notes that resources have left an offer and now run.
    pub fn note_accepted(&mut self, id: AgentId, resources: &Resources) {
        if let Some(in_use) = self.in_use.get_mut(&id) {
            in_use.add(&exclusive(resources));
        }
    }

    /// Brings all ledgers down to the index, in one step an agent however many tasks it was given.
    pub fn end_placing(&mut self) {
        while let Some(position) = self.behind.pop() {
            self.catch_up(position);
        }
    }

    fn catch_up(&mut self, position: Position) {
        if self.is_behind.get(position) {
            self.is_behind.remove(position);
            self.pages.edit_free(position, |free| lower_to_index(&self.index, position, free));
        }
    }

    fn reindex(&mut self, position: Position) {
        if !self.index.is_empty() {
            self.index.update(position, &self.room(position));
        }
    }

    /// Has the agent count as one that may have gained room, though nothing on it has changed.
    pub fn note_gain(&mut self, position: Position) {
        self.pages.mark_changed(position);
        self.changes.push(position);
    }

    pub fn index(&self) -> &FreeIndex {
        &self.index
    }

    /// Brings the index up to date, and makes it cover what is `asked`. Returns the agents that may
    /// have gained room, or become usable, since the last call.
    pub fn refresh_index(&mut self, asked: &Asked<'_>) -> Vec<Position> {
        self.end_placing();
        let changed = self.pages.take_changed();
        for &position in &changed {
            self.reindex(position);
            self.changes.push(position);
        }
        let mut index = std::mem::take(&mut self.index);
        index.amounts.retain(|amounts| self.sizes.contains_key(&amounts.name));
        index.cover(asked, self.positions().map(|position| (position, self.room(position))));
        self.index = index;
        self.changes.limit_to(self.pages.len());
        changed
    }

    /// Starts to keep a sum of what runs on the agent, from which its free resources are recounted.
    pub(super) fn make_irregular(&mut self, id: AgentId) -> &mut Resources {
        let agent = &self.agents[id];
        let ledger = self.pages.ledger(agent.position);
        self.in_use.entry(id).or_insert_with(|| {
            exclusive(&agent.total.minus(&ledger.free()).minus(&offered(ledger)))
        })
    }

    /// Works out afresh what is free on an irregular agent, and whether it is still irregular.
    pub fn recount(&mut self, id: AgentId) {
        let Some(in_use) = self.in_use.get(&id) else { return };
        let agent = &self.agents[id];
        let offered = offered(self.pages.ledger(agent.position));
        let held = in_use.plus(&exclusive(&offered));
        let excess = held.minus(&agent.total);
        let is_irregular =
            !excess.is_empty() || agent.total.iter().chain(&offered).any(Resource::is_shared);
        self.pages.edit(agent.position, |ledger| {
            *ledger.free_mut() = agent.total.minus(&held);
            ledger.irregular = is_irregular;
        });
        self.is_irregular.set(agent.position, is_irregular);
        if !is_irregular {
            self.in_use.remove(&id);
        }
        match excess.is_empty() {
            true => self.excess.remove(&id),
            false => self.excess.insert(id, excess),
        };
    }

    /// The agents that hold more than their totals, in no particular order.
    pub fn overdrawn(&self) -> impl Iterator<Item = AgentId> {
        self.excess.keys().copied()
    }

    pub fn is_overdrawn(&self, position: Position) -> bool {
        self.excess.contains_key(&self.id_at(position))
    }

    /// What each agent that has shrunk holds beyond its total.
    pub fn excesses(&self) -> impl Iterator<Item = Cow<'_, Resources>> {
        self.overdrawn().map(|id| {
            self[id].models.count_in(Cow::Owned(self.room(self[id].position).held_beyond_total()))
        })
    }
}

/// Shared volumes stay free however many hold them.
pub(super) fn exclusive(resources: &Resources) -> Resources {
    resources.filter(|resource| !resource.is_shared())
}

pub(super) fn offered(ledger: &AgentLedger) -> Resources {
    ledger.offers.iter().fold(Resources::default(), |sum, open| sum.plus(&ledger.offered(open)))
}

fn lower_to_index(index: &FreeIndex, position: Position, free: &mut Resources) {
    free.set_scalars(|item| {
        let amounts = index.amounts(&item.kind.name).filter(|_| is_for_tasks(item))?;
        amounts.plain.get(position).then(|| Quantity::from_thousandths(amounts.amount(position)))
    });
}
