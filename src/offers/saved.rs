//! What snapshots store of offers, and putting it back. Restoring trusts nothing that it is given.

use rustc_hash::FxHashMap;

use super::{Closed, Located, Notice, Offers};
use crate::cluster::{Cluster, OpenOffer, Parts};
use crate::error::{Result, expect};
use crate::id::{AgentId, FrameworkId, Id, NodeId};
use crate::time::Time;
use crate::{Counters, Offer, Resources};

/// One decline filter.
pub(crate) struct SavedFilter {
    pub member: NodeId,
    pub deadline: Time,
    /// The index of what it refuses, in a list that the agent's filters share.
    pub refused: usize,
}

impl Offers {
    /// The filters in force on an agent, and the list of what they refuse.
    pub fn saved_filters(
        &self,
        id: AgentId,
        cluster: &Cluster,
    ) -> (Vec<SavedFilter>, Vec<Resources>) {
        let (mut filters, mut refused, mut seen) = (Vec::new(), Vec::new(), FxHashMap::default());
        for (column, deadline, resources) in
            cluster.pages.ledger(cluster[id].position).filters.iter()
        {
            if !self.columns.retired.get(column.index()) {
                let index = *seen.entry(std::ptr::from_ref(resources)).or_insert_with(|| {
                    refused.push(resources.clone());
                    refused.len() - 1
                });
                let member = self.members.by_column[column.index()];
                filters.push(SavedFilter { member, deadline, refused: index });
            }
        }
        (filters, refused)
    }

    pub fn restore_filters(
        &mut self,
        id: AgentId,
        (filters, refused): (Vec<SavedFilter>, Vec<Resources>),
        cluster: &mut Cluster,
    ) -> Result<()> {
        let (position, mut dropped) = (cluster[id].position, Vec::new());
        for filter in filters {
            expect(
                filter.deadline.0 < 4 * Time::END.0 && filter.refused < refused.len(),
                "a filter",
            )?;
            let column = self.members.recipients[filter.member].column;
            let refused = (&refused[filter.refused], Parts::NONE);
            cluster.pages.edit(position, |ledger| {
                // The next round works out which parts each filter covers.
                ledger.free_mut();
                ledger.filters.insert((column, filter.deadline), refused, &mut dropped);
            });
            self.columns.count_filters(column, 1);
        }
        self.columns.count_dropped(&mut dropped);
        Ok(())
    }

    /// Enters an offer whose resources have been charged. An agent's offers must come in order.
    pub fn restore_offer(
        &mut self,
        id: AgentId,
        offer: OpenOffer,
        resources: Resources,
        cluster: &mut Cluster,
    ) -> Result<()> {
        let is_new = offer.id.serial() <= self.counters.offers_made
            && Located::find(offer.id, cluster).is_none();
        let last = cluster.pages.ledger(cluster[id].position).offers.last();
        let is_in_order =
            last.is_none_or(|last| last.made <= offer.made) && offer.made <= cluster.now();
        expect(offer.id.slot() == id.slot() && is_new && is_in_order, "an offer")?;
        self.lists[offer.member].push(offer.id);
        cluster.restore_offer(id, offer, resources);
        Ok(())
    }

    pub fn restore_counters(&mut self, counters: Counters) {
        self.counters = counters;
    }

    pub fn restore_closed(&mut self, id: FrameworkId, closed: Closed) {
        self.closed.insert(id, closed);
    }

    pub fn restore_notices(&mut self, id: AgentId, notices: Vec<(FrameworkId, Notice)>) {
        self.notices.insert(id, notices.into_iter().collect());
    }

    /// The last step of a restore.
    pub fn restore_rescinded(&mut self, rescinded: Vec<Offer>) {
        self.lists.iter_mut().for_each(|list| list.ids.sort_unstable());
        self.rescinded = rescinded;
    }
}
