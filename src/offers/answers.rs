//! Answers to offers, one at a time or in bulk, and offers that time out.

use super::operations::Converted;
use super::tally::{Itemised, Tally};
use super::{Closed, Offers};
use crate::cluster::{Cluster, OpenOffer, Page, Position, ReturnContext};
use crate::error::{Error, Result};
use crate::fairness::{Fairness, Sign};
use crate::id::{AgentId, Id, NodeId, OfferId};
use crate::time::Time;
use crate::{Answer, Offer, Refuse, Resources};

/// Where an unanswered offer is: its agent, and its index among that agent's offers.
#[derive(Clone, Copy)]
pub(crate) struct Located {
    pub agent: AgentId,
    pub position: Position,
    pub index: usize,
}

impl Located {
    #[inline]
    pub fn find(offer: OfferId, cluster: &Cluster) -> Option<Self> {
        let (agent, host) = cluster.table().in_slot(offer.slot())?;
        let offers = &cluster.pages.ledger(host.position).offers;
        let index = offers.iter().position(|open| open.id == offer)?;
        Some(Self { agent, position: host.position, index })
    }

    #[inline]
    pub fn require(offer: OfferId, cluster: &Cluster) -> Result<Self> {
        Self::find(offer, cluster).ok_or_else(|| {
            Error::not_found(format_args!("{offer:?} is unknown, already answered or taken back"))
        })
    }

    pub fn offer(self, cluster: &Cluster) -> &OpenOffer {
        &cluster.pages.ledger(self.position).offers[self.index]
    }
}

impl Offers {
    #[inline]
    pub fn decline(
        &mut self,
        at: Located,
        refuse: Refuse,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        self.counters.offers_declined += 1;
        self.take_back_at(at, self.deadline(refuse, cluster), cluster, fairness);
    }

    /// Gives an answer that has passed [`check_accept`](Self::check_accept).
    pub fn accept(
        &mut self,
        (at, converted): (Located, Option<Converted>),
        (keep, refuse): (&Resources, Refuse),
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        let is_converted = converted.is_some();
        if let Some(converted) = converted {
            converted.apply_to_offer(at, cluster, fairness);
        }
        let until = self.keep(at, (keep, refuse), is_converted, cluster);
        self.take_back_at(at, until, cluster, fairness);
    }

    /// Gives many checked answers at once, on the shards if there are enough.
    pub fn answer_all<'a>(
        &mut self,
        answers: impl Iterator<Item = (&'a Answer, Located)>,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        for (answer, at) in answers {
            let until = self.keep(at, (&answer.keep, answer.refuse), false, cluster);
            let (page, index) = cluster.pages.locate(at.position);
            cluster.pages.pages[page].declines.push((index, answer.offer, until));
        }
        let now = cluster.now();
        let decline = |page: &mut Page, with: ReturnContext<'_>, tally: &mut Tally| {
            page.decline_listed(
                with,
                #[inline(always)]
                |returned| tally.count(returned, now),
            )
        };
        self.take_back_in_bulk(|page| page.declines.len(), decline, cluster, fairness);
    }

    pub fn decline_all(&mut self, refuse: Refuse, cluster: &mut Cluster, fairness: &mut Fairness) {
        let (now, until) = (cluster.now(), self.deadline(refuse, cluster));
        let decline = |page: &mut Page, with: ReturnContext<'_>, tally: &mut Tally| {
            page.decline_all(
                until,
                with,
                #[inline(always)]
                |returned| tally.count(returned, now),
            )
        };
        self.counters.offers_declined +=
            self.take_back_in_bulk(Page::offered_count, decline, cluster, fairness);
    }

    pub fn decline_all_of(
        &mut self,
        member: NodeId,
        refuse: Refuse,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        for offer in self.open_offers(member, cluster) {
            self.counters.offers_declined += 1;
            self.take_back(offer, self.deadline(refuse, cluster), cluster, fairness);
        }
    }

    #[inline]
    fn deadline(&self, refuse: Refuse, cluster: &Cluster) -> Option<Time> {
        let wait = refuse.0.max(self.config.allocation_interval);
        (refuse != Refuse::NONE).then(|| cluster.now().after(wait))
    }

    /// Moves `resources` from the offer to what runs. Returns until when to filter the rest.
    fn keep(
        &mut self,
        at: Located,
        (resources, refuse): (&Resources, Refuse),
        is_converted: bool,
        cluster: &mut Cluster,
    ) -> Option<Time> {
        match is_converted || !resources.is_empty() {
            true => self.counters.offers_accepted += 1,
            false => self.counters.offers_declined += 1,
        }
        if resources.is_empty() {
            return self.deadline(refuse, cluster);
        }
        let (member, is_used_up) = cluster.pages.edit(at.position, |ledger| {
            let member = ledger.offers[at.index].member;
            let offered = ledger.offer_mut(at.index);
            offered.subtract(resources);
            (member, offered.is_empty())
        });
        cluster.note_accepted(at.agent, resources);
        self.add_holding(member, at.agent, resources);
        self.deadline(refuse, cluster).filter(|_| !is_used_up)
    }

    pub(super) fn take_back(
        &mut self,
        offer: OfferId,
        until: Option<Time>,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        if let Some(at) = Located::find(offer, cluster) {
            self.take_back_at(at, until, cluster, fairness);
        }
    }

    #[inline(always)]
    fn take_back_at(
        &mut self,
        at: Located,
        until: Option<Time>,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        let (now, (page, index)) = (cluster.now(), cluster.pages.locate(at.position));
        let page = &mut cluster.pages.pages[page];
        let context = ReturnContext {
            recipients: &self.members.recipients,
            dimensions: &fairness.dimensions,
            itemise: fairness.quotas.are_set(),
        };
        let (mut member, mut closed, mut itemised) = Default::default();
        page.take_back((index, at.index), until, context, &mut |returned| {
            fairness.tree.charge(returned.member, returned.vector, Sign::Minus);
            (member, closed, itemised) =
                (returned.member, Closed::one(returned.made, now), returned.itemised);
        });
        if !page.dropped.is_empty() {
            self.columns.count_dropped(&mut page.dropped);
        }
        self.count_returns(member, (closed, until.is_some().into()), cluster, fairness);
        if let Some((agent, resources)) = itemised {
            fairness.add_items(member, agent, &resources, Sign::Minus);
            cluster.recount(agent);
        }
    }

    /// Has the shards `decline` on the pages that have `work`. Returns how many offers came back.
    fn take_back_in_bulk(
        &mut self,
        work: impl Fn(&Page) -> usize,
        decline: impl Fn(&mut Page, ReturnContext<'_>, &mut Tally) + Sync,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) -> u64 {
        let (mut pages, agents) = cluster.pages.with_work(work);
        let shards = cluster.shards.count_for(pages.len(), agents);
        let mut tallies = std::mem::take(&mut self.tallies);
        tallies.resize_with(tallies.len().max(shards), Tally::default);
        let context = ReturnContext {
            recipients: &self.members.recipients,
            dimensions: &fairness.dimensions,
            itemise: fairness.quotas.are_set(),
        };
        cluster.shards.share(&mut tallies[..shards], pages.iter_mut(), |tally, page| {
            decline(page, context, tally)
        });
        let dropped = pages.into_iter().flat_map(|page| std::mem::take(&mut page.dropped));
        let mut dropped = dropped.collect();

        let (sum, others) = tallies[..shards].split_first_mut().expect("there is a shard");
        others.iter_mut().for_each(|other| sum.absorb(other));
        let mut count = 0;
        sum.drain(|member, returns| {
            count += returns.closed.offers;
            fairness.tree.add_sum(member, &returns.usage);
            self.count_returns(member, (returns.closed, returns.filters), cluster, fairness);
        });
        // A filter may have made way for another of the same call, so the new ones are counted first.
        self.columns.count_dropped(&mut dropped);
        sum.itemised.sort_by_key(|itemised| itemised.agent);
        for Itemised { member, agent, resources } in std::mem::take(&mut sum.itemised) {
            fairness.add_items(member, agent, &resources, Sign::Minus);
            cluster.recount(agent);
        }
        self.tallies = tallies;
        count
    }

    /// Enters a member's returned offers, and the filters that they have left, in its counts.
    #[inline(always)]
    fn count_returns(
        &mut self,
        member: NodeId,
        (closed, filters): (Closed, u32),
        cluster: &Cluster,
        fairness: &Fairness,
    ) {
        self.columns.count_filters(self.members.requirements[member].column, filters);
        self.counters.offers_filtered += u64::from(filters);
        let list = &mut self.lists[member];
        list.close(closed);
        if list.needs_weeding() {
            self.lists[member].ids = self.open_offers(member, cluster);
        } else if list.open == 0 && !fairness.members[member].is_subscribed {
            self.maybe_idle.push(member);
        }
    }

    /// A member's unanswered offers, oldest first.
    #[inline(never)]
    pub fn open_offers(&self, member: NodeId, cluster: &Cluster) -> Vec<OfferId> {
        let ids = self.lists[member].ids.iter().copied();
        let mut open: Vec<_> = ids.filter(|&id| Located::find(id, cluster).is_some()).collect();
        open.sort_unstable();
        open
    }

    pub fn open_count(&self, member: NodeId) -> usize {
        self.lists[member].open
    }

    /// When a member's oldest unanswered offer was made.
    pub fn oldest_offer(&self, member: NodeId, cluster: &Cluster) -> Option<Time> {
        let mut ids = self.lists[member].ids.iter();
        ids.find_map(|&offer| Located::find(offer, cluster)).map(|at| at.offer(cluster).made)
    }

    pub fn offer(&self, id: OfferId, cluster: &Cluster) -> Option<Offer> {
        let at = Located::find(id, cluster)?;
        let open = at.offer(cluster);
        Some(cluster.pages.ledger(at.position).publish(open, &self.members.recipients))
    }

    pub fn offers_on(&self, agent: AgentId, cluster: &Cluster) -> Vec<Offer> {
        let ledger = cluster.pages.ledger(cluster[agent].position);
        ledger.offers.iter().map(|open| ledger.publish(open, &self.members.recipients)).collect()
    }

    /// Takes back the offers that have timed out, and returns whether there were any.
    pub fn rescind_overdue(&mut self, cluster: &mut Cluster, fairness: &mut Fairness) -> bool {
        let timeout = self.config.offer_timeout.map(|timeout| Time::default().after(timeout));
        let Some(cutoff) = timeout.and_then(|timeout| cluster.now().0.checked_sub(timeout.0))
        else {
            return false;
        };
        let mut overdue = Vec::new();
        cluster.pages.pages.iter_mut().for_each(|page| page.overdue(Time(cutoff), &mut overdue));
        for &id in &overdue {
            tracing::debug!(offer = ?id, "offer timed out");
            self.rescinded.extend(self.offer(id, cluster));
            self.counters.offers_rescinded += 1;
            self.take_back(id, None, cluster, fairness);
        }
        !overdue.is_empty()
    }
}
