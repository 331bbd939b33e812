//! Checks the cluster's indexes against what the agents have and hold.

use super::free::{exclusive, offered};
use super::masks::device_names;
use super::{Allotment, Cluster, Dimensions, Page, SharedDevices};
use crate::error::{Result, ensure};
use crate::id::AgentId;
use crate::resources::Resource;
use crate::time::Time;

impl Cluster {
    /// `in_use` gives what tasks and holdings have of an agent.
    pub fn check(
        &self,
        dimensions: &Dimensions,
        in_use: impl Fn(AgentId) -> Vec<Allotment>,
    ) -> Result<()> {
        ensure(self.pages.pages.iter().all(Page::is_consistent), "page summaries")?;
        ensure(self.agents().count() == self.agents.len(), "one ledger an agent")?;
        ensure(self.agents().is_sorted_by_key(|(id, _)| id), "order of adding")?;
        ensure(self.behind.is_empty(), "ledgers have caught up with the index")?;
        let mut closing = Vec::from_iter(self.closing_before(Time::NEVER));
        closing.sort_unstable();
        let masks = &self.masks;
        ensure(masks.closing.iter().eq(closing), "agents whose maintenance has yet to begin")?;
        let counted = self.agents().filter(|(id, _)| self.availability(*id).0).count();
        ensure(masks.open.count() == counted, "only agents are open")?;
        for (id, agent) in self.agents() {
            let (position, ledger) = (agent.position, self.pages.ledger(agent.position));
            let mut shared = SharedDevices::default();
            let held =
                in_use(id).iter().fold(offered(ledger), |sum, held| sum.plus(&shared.take(held)));
            ensure(self.room(position).shared == shared, "shared devices")?;
            let held = exclusive(&held);
            let excess = held.minus(&agent.total);
            ensure(ledger.agent == id && self.id_named(&agent.name) == Some(id), "agent's place")?;
            ensure(self.position_of(id) == position, "positions by slot")?;
            ensure(*ledger.free() == agent.total.minus(&held), "free is the total less the held")?;
            ensure(self.room(position).excess == excess, "overcommitted agents")?;
            let needs_recount = !excess.is_empty() || agent.total.iter().any(Resource::is_shared);
            let flags = [self.in_use.contains_key(&id), self.is_irregular.get(position)];
            ensure(flags == [ledger.irregular; 2], "irregular agents")?;
            ensure(ledger.irregular || !needs_recount, "agents that must be irregular")?;
            ensure(ledger.is_consistent(dimensions), "parts and filter rows")?;
            let available = (masks.open.get(position), masks.usable.get(position));
            ensure(available == self.availability(id), "open and usable agents")?;
            ensure(available.1 != self.unusable.contains(&id), "unusable agents")?;
            let of_requests =
                masks.for_requests.iter().map(|(slot, key, bits)| (slot, key, &**bits));
            let mut all = masks.for_offers.iter().chain(of_requests);
            ensure(all.all(|(_, key, bits)| bits.get(position) == key.admits(agent)), "masks")?;
            let word = masks.word_of(position);
            ensure(masks.words[position] & word == word, "masks by agent")?;
            let (names, bits) = masks.devices.get(agent.devices);
            ensure(*names == device_names(&agent.total) && bits.get(position), "device masks")?;
            let is_indexed = self.pages.has_changed(position)
                || self.index.agrees(position, &self.room(position));
            ensure(is_indexed, "placement index")?;
        }
        Ok(())
    }
}
