//! Answers to offers, one at a time or in bulk, and offers that time out.

use std::sync::Arc;

use super::Allocator;
use super::members::Members;
use crate::api::Event;
use crate::cluster::{Page, Position, ReturnContext, Returned, Step};
use crate::error::{Error, Quoted, Result};
use crate::fairness::{Fairness, Sign, Usage};
use crate::id::{AgentId, FrameworkId, Id, NodeId, OfferId};
use crate::time::Time;
use crate::{Answer, Offer, Operation, Refuse, Resources};

/// Where an unanswered offer is: its agent, and its index among that agent's offers.
#[derive(Clone, Copy)]
pub(super) struct Located {
    pub agent: AgentId,
    pub position: Position,
    pub index: usize,
}

/// What offers that came back leave to be done once all pages are at hand.
#[derive(Default)]
struct LooseEnds {
    members: Vec<NodeId>,
    agents: Vec<AgentId>,
    returned: u64,
    filtered: u64,
}

impl LooseEnds {
    #[inline(always)]
    fn merge(
        &mut self,
        returned: &Returned,
        now: Time,
        fairness: &mut Fairness,
        members: &mut Members,
    ) {
        let member = returned.member;
        if let Some(itemised) = &returned.itemised {
            fairness.add_items(member, itemised.0, &itemised.1, Sign::Minus);
            self.agents.push(itemised.0);
        }
        if returned.filtered {
            members.columns.count_filter(members.tickets[member].column);
        }
        self.returned += 1;
        self.filtered += u64::from(returned.filtered);
        let inbox = &mut members.inboxes[member];
        inbox.open -= 1;
        inbox.closed += 1;
        inbox.held_micros = inbox.held_micros.saturating_add(now.0 - returned.made.0);
        if inbox.open == 0 {
            inbox.offers.clear();
        }
        if !inbox.subscribed || inbox.is_cluttered() {
            self.members.push(member);
        }
    }
}

impl Allocator {
    /// Gives a whole offer back, and filters it as `refuse` says.
    #[inline]
    pub fn decline(&mut self, offer: OfferId, refuse: Refuse) -> Result<()> {
        let located = self.locate(offer)?;
        self.record(|this| this.answer_event(located, &[], &Resources::default(), refuse));
        self.counters.offers_declined += 1;
        self.take_back_at(located, self.deadline(refuse));
        Ok(())
    }

    /// Runs on `resources`, until they are [released](Self::release), and declines the rest.
    ///
    /// Fails with [`ErrorKind::Insufficient`](crate::ErrorKind::Insufficient) unless the offer
    /// contains them.
    pub fn accept(&mut self, offer: OfferId, resources: &Resources, refuse: Refuse) -> Result<()> {
        self.accept_with(offer, &[], resources, refuse)
    }

    /// Applies `operations` in order to the offer and to the agent's total, and then
    /// [accepts](Self::accept). A reservation must be for the offer's role. If any step is
    /// impossible, nothing changes.
    pub fn accept_with(
        &mut self,
        offer: OfferId,
        operations: &[Operation],
        resources: &Resources,
        refuse: Refuse,
    ) -> Result<()> {
        let located = self.locate(offer)?;
        let converted = self.check_accept(located, operations, resources)?;
        self.record(|this| this.answer_event(located, operations, resources, refuse));
        if let Some(converted) = converted {
            self.convert_offer(located, converted);
        }
        let until = self.keep(located, resources, !operations.is_empty(), refuse);
        self.take_back_at(located, until);
        Ok(())
    }

    /// Gives many answers at once, on the shards if there are enough. If one would fail, or an offer
    /// is answered twice, none is given.
    pub fn answer_all(&mut self, answers: &[Answer]) -> Result<()> {
        let mut places = Vec::with_capacity(answers.len());
        for answer in answers {
            let located = self.locate(answer.offer)?;
            self.check_accept(located, &[], &answer.keep)?;
            places.push(located);
        }
        if !answers.is_sorted_by(|a, b| a.offer < b.offer) {
            let mut ids: Vec<_> = answers.iter().map(|answer| answer.offer).collect();
            ids.sort_unstable();
            if let Some(pair) = ids.windows(2).find(|pair| pair[0] == pair[1]) {
                return Err(Error::invalid(format_args!("{:?} is answered twice", pair[0])));
            }
        }
        for (answer, located) in answers.iter().zip(places) {
            self.record(|this| this.answer_event(located, &[], &answer.keep, answer.refuse));
            let until = self.keep(located, &answer.keep, false, answer.refuse);
            let (page, index) = self.fleet.locate(located.position);
            self.fleet.pages[page].declines.push((index, answer.offer, until));
        }
        self.take_back_in_bulk(|page| page.declines.len(), Page::decline_listed);
        Ok(())
    }

    /// Declines every unanswered offer of every framework.
    pub fn decline_all(&mut self, refuse: Refuse) {
        self.record(|_| Event::DeclineAll { framework: None, refuse_seconds: refuse });
        let until = self.deadline(refuse);
        let decline =
            move |page: &mut Page, terms: ReturnContext<'_>| page.decline_all(until, terms);
        self.counters.offers_declined += self.take_back_in_bulk(Page::offered_count, decline);
    }

    /// Declines every unanswered offer of one framework.
    pub fn decline_all_of(&mut self, id: FrameworkId, refuse: Refuse) -> Result<()> {
        self.framework(id)?;
        self.record(|this| Event::DeclineAll {
            framework: Some(this.name_of(id)),
            refuse_seconds: refuse,
        });
        for member in self.members_of(id) {
            for offer in self.open_offers(member) {
                self.counters.offers_declined += 1;
                self.take_back(offer, self.deadline(refuse));
            }
        }
        Ok(())
    }

    #[inline]
    fn deadline(&self, refuse: Refuse) -> Option<Time> {
        (refuse != Refuse::NONE)
            .then(|| self.now.after(refuse.0.max(self.config.allocation_interval)))
    }

    #[inline]
    pub(super) fn find_offer(&self, offer: OfferId) -> Option<Located> {
        let (agent, host) = self.agents.in_slot(offer.slot())?;
        let index =
            self.fleet.ledger(host.position).offers.iter().position(|held| held.id == offer)?;
        Some(Located { agent, position: host.position, index })
    }

    #[inline]
    fn locate(&self, offer: OfferId) -> Result<Located> {
        self.find_offer(offer).ok_or_else(|| {
            Error::not_found(format_args!("{offer:?} is unknown, already answered or taken back"))
        })
    }

    /// Moves `resources` from the offer to what runs. Returns until when to filter the rest.
    fn keep(
        &mut self,
        at: Located,
        resources: &Resources,
        operated: bool,
        refuse: Refuse,
    ) -> Option<Time> {
        match operated || !resources.is_empty() {
            true => self.counters.offers_accepted += 1,
            false => self.counters.offers_declined += 1,
        }
        if resources.is_empty() {
            return self.deadline(refuse);
        }
        let (member, is_used_up) = self.fleet.edit(at.position, |ledger| {
            let member = ledger.offers[at.index].member;
            let offered = ledger.offer_mut(at.index);
            offered.subtract(resources);
            (member, offered.is_empty())
        });
        self.start_running(member, at.agent, resources);
        self.deadline(refuse).filter(|_| !is_used_up)
    }

    pub(super) fn describe_offer(&self, at: Located) -> String {
        let recipient =
            &self.members.recipients[self.fleet.ledger(at.position).offers[at.index].member];
        let (framework, agent) =
            (&self.frameworks[recipient.framework].name, &self.agents[at.agent].name);
        format!("the offer of agent {} to framework {}", Quoted(agent), Quoted(framework))
    }

    fn answer_event(
        &self,
        at: Located,
        operations: &[Operation],
        keep: &Resources,
        refuse: Refuse,
    ) -> Event {
        let held = &self.fleet.ledger(at.position).offers[at.index];
        let recipient = &self.members.recipients[held.member];
        let (framework, agent) =
            (self.name_of(recipient.framework), self.agents[at.agent].name.to_string());
        let (role, round, refuse_seconds) =
            (Some(recipient.role.to_string()), Some(held.round), refuse);
        if operations.is_empty() && keep.is_empty() {
            return Event::Decline { framework, agent, role, round, refuse_seconds };
        }
        let (resources, operations) = (Some(keep.clone()), operations.to_vec());
        Event::Accept { framework, agent, role, round, refuse_seconds, resources, operations }
    }

    pub(super) fn take_back(&mut self, offer: OfferId, until: Option<Time>) {
        self.find_offer(offer).into_iter().for_each(|located| self.take_back_at(located, until));
    }

    #[inline(always)]
    fn take_back_at(&mut self, at: Located, until: Option<Time>) {
        let (page, index) = self.fleet.locate(at.position);
        let page = &mut self.fleet.pages[page];
        let (recipients, dimensions, itemise) =
            (&*self.members.recipients, &*self.fairness.dimensions, self.fairness.quotas.are_set());
        let returned = page.take_back(
            (index, at.index),
            until,
            ReturnContext { recipients, dimensions, itemise },
        );
        let mut ends = LooseEnds::default();
        self.fairness.tree.charge(returned.member, &returned.vector, Sign::Minus);
        ends.merge(&returned, self.now, &mut self.fairness, &mut self.members);
        if !page.dropped.is_empty() {
            self.members.columns.count_dropped(&mut page.dropped);
        }
        self.tie_up(ends);
    }

    /// Runs `step` on the pages that have `work`, and returns how many offers came back.
    fn take_back_in_bulk(
        &mut self,
        work: impl Fn(&Page) -> usize,
        step: impl Fn(&mut Page, ReturnContext<'_>) + Send + Sync + 'static,
    ) -> u64 {
        let (recipients, dimensions) =
            (self.members.recipients.clone(), self.fairness.dimensions.clone());
        let itemise = self.fairness.quotas.are_set();
        let step: Step = Arc::new(move |page| {
            step(page, ReturnContext { recipients: &recipients, dimensions: &dimensions, itemise })
        });
        let mut ends = LooseEnds::default();
        let mut touched = Vec::new();
        let mut merge = |_, page: &mut Page| {
            for returned in &std::mem::take(&mut page.returned) {
                let sum = self.members.inboxes[returned.member].unposted.get_or_insert_with(|| {
                    touched.push(returned.member);
                    Usage::default()
                });
                sum.charge(&returned.vector, Sign::Minus);
                ends.merge(returned, self.now, &mut self.fairness, &mut self.members);
            }
            self.members.columns.count_dropped(&mut page.dropped);
        };
        self.fleet.run(&self.fleet.plan(work), (step, None), &mut merge);
        for member in touched {
            self.fairness
                .tree
                .add_sum(member, &self.members.inboxes[member].unposted.take().unwrap_or_default());
        }
        let returned = ends.returned;
        self.tie_up(ends);
        returned
    }

    #[inline(always)]
    fn tie_up(&mut self, ends: LooseEnds) {
        self.counters.offers_filtered += ends.filtered;
        self.placer.loosen();
        if !ends.agents.is_empty() || !ends.members.is_empty() {
            self.settle(ends.agents, ends.members);
        }
    }

    #[inline(never)]
    fn settle(&mut self, agents: Vec<AgentId>, members: Vec<NodeId>) {
        for agent in agents {
            if self.fleet.ledger(self.agents[agent].position).irregular {
                self.recount(agent);
            }
        }
        for member in members {
            if self.members.inboxes[member].is_cluttered() {
                self.members.inboxes[member].offers = self.open_offers(member);
            }
            self.leave_if_idle(member);
        }
    }

    pub(super) fn open_offers(&self, member: NodeId) -> Vec<OfferId> {
        let offers = self.members.inboxes[member].offers.iter().copied();
        offers.filter(|&offer| self.find_offer(offer).is_some()).collect()
    }

    pub(super) fn offer(&self, id: OfferId) -> Option<Offer> {
        let located = self.find_offer(id)?;
        let ledger = self.fleet.ledger(located.position);
        let held = &ledger.offers[located.index];
        Some(Offer::of(ledger, held, &self.members.recipients[held.member]))
    }

    pub(super) fn offers_on(&self, agent: AgentId) -> Vec<Offer> {
        let ledger = self.fleet.ledger(self.agents[agent].position);
        ledger
            .offers
            .iter()
            .map(|held| Offer::of(ledger, held, &self.members.recipients[held.member]))
            .collect()
    }

    /// The oldest unanswered offer that fits the description.
    #[cfg(feature = "log")]
    pub(crate) fn offer_to(
        &self,
        (framework, role): (FrameworkId, Option<&str>),
        agent: AgentId,
        round: Option<u64>,
    ) -> Result<OfferId> {
        let recipient = |held: &crate::cluster::OpenOffer| &self.members.recipients[held.member];
        let mut matching =
            self.fleet.ledger(self.agents[agent].position).offers.iter().filter(|held| {
                recipient(held).framework == framework
                    && role.is_none_or(|role| recipient(held).role.as_str() == role)
                    && round.is_none_or(|round| held.round == round)
            });
        let (name, host) =
            (Quoted(&self.frameworks[framework].name), Quoted(&self.agents[agent].name));
        match matching.next() {
            Some(first) if matching.all(|other| other.member == first.member) => Ok(first.id),
            Some(_) => Err(Error::invalid(format_args!(
                "framework {name} has offers of agent {host} in several roles, so the role must be named"
            ))),
            None => {
                let role =
                    role.map(|role| format!(" in role {}", Quoted(role))).unwrap_or_default();
                let round = round.map(|round| format!(" from round {round}")).unwrap_or_default();
                let hint = self.config.offer_timeout.map_or("", |_| "; it may have timed out");
                Err(Error::not_found(format_args!(
                    "framework {name} has no unanswered offer of agent {host}{role}{round}{hint}"
                )))
            }
        }
    }

    pub(super) fn rescind_overdue(&mut self) {
        let timeout = self.config.offer_timeout.map(|timeout| Time::default().after(timeout));
        let Some(cutoff) = timeout.and_then(|timeout| self.now.0.checked_sub(timeout.0)) else {
            return;
        };
        let mut overdue = Vec::new();
        self.fleet.pages.iter_mut().for_each(|page| page.overdue(Time(cutoff), &mut overdue));
        for id in overdue {
            tracing::debug!(offer = ?id, "offer timed out");
            self.rescinded.extend(self.offer(id));
            self.counters.offers_rescinded += 1;
            self.take_back(id, None);
            self.calls += 1;
        }
    }
}
