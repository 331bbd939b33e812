//! Answers to offers, one at a time or in bulk, and offers that time out.

use std::sync::Arc;

use super::operations::Converted;
use super::{Closed, Offers};
use crate::cluster::{Cluster, OpenOffer, Page, Position, ReturnContext, Returned, Step};
use crate::error::{Error, Result};
use crate::fairness::{Fairness, Sign, Usage};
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

/// What returned offers leave to be done once all pages are back from the shards.
#[derive(Default)]
struct FollowUp {
    to_weed: Vec<NodeId>,
    to_recount: Vec<AgentId>,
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
        self.take_back_in_bulk(|page| page.declines.len(), Page::decline_listed, cluster, fairness);
    }

    pub fn decline_all(&mut self, refuse: Refuse, cluster: &mut Cluster, fairness: &mut Fairness) {
        let until = self.deadline(refuse, cluster);
        let decline = move |page: &mut Page, with: ReturnContext<'_>| page.decline_all(until, with);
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
        let returned = page.take_back((index, at.index), until, context);
        let mut follow_up = FollowUp::default();
        fairness.tree.charge(returned.member, &returned.vector, Sign::Minus);
        self.count_return(&returned, now, fairness, &mut follow_up);
        if !page.dropped.is_empty() {
            self.members.columns.count_dropped(&mut page.dropped);
        }
        if !follow_up.to_recount.is_empty() || !follow_up.to_weed.is_empty() {
            self.follow_up(follow_up, cluster);
        }
    }

    /// Runs `step` on the pages that have `work`, and returns how many offers came back.
    fn take_back_in_bulk(
        &mut self,
        work: impl Fn(&Page) -> usize,
        step: impl Fn(&mut Page, ReturnContext<'_>) + Send + Sync + 'static,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) -> u64 {
        let (recipients, dimensions) =
            (self.members.recipients.clone(), fairness.dimensions.clone());
        let (itemise, now) = (fairness.quotas.are_set(), cluster.now());
        let step: Step = Arc::new(move |page| {
            step(page, ReturnContext { recipients: &recipients, dimensions: &dimensions, itemise });
        });
        let (mut follow_up, mut members, mut count) = (FollowUp::default(), Vec::new(), 0);
        let mut merge = |_, page: &mut Page| {
            count += page.returned.len() as u64;
            for returned in &std::mem::take(&mut page.returned) {
                let sum = self.members.lists[returned.member].returning.get_or_insert_with(|| {
                    members.push(returned.member);
                    Usage::default()
                });
                sum.charge(&returned.vector, Sign::Minus);
                self.count_return(returned, now, fairness, &mut follow_up);
            }
            self.members.columns.count_dropped(&mut page.dropped);
        };
        cluster.pages.run(&cluster.pages.plan(work), (step, None), &mut merge);
        for member in members {
            let sum = self.members.lists[member].returning.take().unwrap_or_default();
            fairness.tree.add_sum(member, &sum);
        }
        self.follow_up(follow_up, cluster);
        count
    }

    /// Enters a returned offer everywhere but in the role tree's usage.
    #[inline(always)]
    fn count_return(
        &mut self,
        returned: &Returned,
        now: Time,
        fairness: &mut Fairness,
        follow_up: &mut FollowUp,
    ) {
        let (member, members) = (returned.member, &mut self.members);
        if let Some(itemised) = &returned.itemised {
            fairness.add_items(member, itemised.0, &itemised.1, Sign::Minus);
            follow_up.to_recount.push(itemised.0);
        }
        if returned.filtered {
            members.columns.count_filter(members.requirements[member].column);
            self.counters.offers_filtered += 1;
        }
        let list = &mut members.lists[member];
        list.open -= 1;
        list.closed.add(Closed { offers: 1, micros: now.0 - returned.made.0 });
        if list.open == 0 {
            list.ids.clear();
            if !fairness.members[member].is_subscribed {
                self.maybe_idle.push(member);
            }
        } else if list.needs_weeding() {
            follow_up.to_weed.push(member);
        }
    }

    #[inline(never)]
    fn follow_up(&mut self, follow_up: FollowUp, cluster: &mut Cluster) {
        follow_up.to_recount.into_iter().for_each(|agent| cluster.recount(agent));
        for member in follow_up.to_weed {
            if self.members.lists[member].needs_weeding() {
                self.members.lists[member].ids = self.open_offers(member, cluster);
            }
        }
    }

    /// A member's unanswered offers, oldest first.
    pub fn open_offers(&self, member: NodeId, cluster: &Cluster) -> Vec<OfferId> {
        let ids = self.members.lists[member].ids.iter().copied();
        ids.filter(|&offer| Located::find(offer, cluster).is_some()).collect()
    }

    pub fn open_count(&self, member: NodeId) -> usize {
        self.members.lists[member].open
    }

    /// When a member's oldest unanswered offer was made.
    pub fn oldest_offer(&self, member: NodeId, cluster: &Cluster) -> Option<Time> {
        let mut ids = self.members.lists[member].ids.iter();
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
