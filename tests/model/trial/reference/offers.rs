//! An offer round: every agent, every member, every filter.

use std::collections::BTreeMap;

use fairshard::Capability;

use super::super::bag::{Amounts, Bag, amount};
use super::super::call::*;
use super::order::Usage;
use super::quota::Ledger;
use super::{Agent, Offer, Outcome, Purpose, Reference, constraints};
use crate::choices::mix;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Guarantees,
    Rest,
}

struct Round {
    ledger: Ledger,
    owed: Amounts,
    usage: Usage,
    free: BTreeMap<AgentNo, Bag>,
    granted: BTreeMap<(AgentNo, Member), Bag>,
}

impl Reference {
    pub(super) fn allocate(&mut self) -> Outcome {
        self.rounds += 1;
        for agent in self.agents.values_mut() {
            agent.filters.retain(|filter| filter.deadline >= self.now);
        }
        let ledger = self.ledger();
        let open = self.agents.iter().filter(|(_, agent)| self.is_open(agent));
        let mut round = Round {
            owed: ledger.names.iter().map(|name| (*name, ledger.owed("", name))).collect(),
            ledger,
            usage: self.usage(Purpose::Offers),
            free: open.map(|(number, agent)| (*number, agent.free())).collect(),
            granted: BTreeMap::new(),
        };
        let dice = self.dice();
        let dice = |agent: AgentNo| mix(dice, agent.0 as u64 + 1);
        let mut turns: Vec<_> = round.free.keys().copied().collect();
        if self.settings.shuffle_agents {
            turns.sort_by_key(|agent| dice(*agent));
        }
        for pass in [Pass::Guarantees, Pass::Rest] {
            for &agent in &turns {
                if !round.free[&agent].is_empty()
                    && (pass == Pass::Rest || round.is_anything_owed())
                {
                    for member in self.offer_order(&round.usage, dice(agent)) {
                        self.give_chance(&mut round, pass, agent, member);
                    }
                }
            }
        }

        let mut offers = Vec::new();
        for ((agent, member), bag) in round.granted {
            let offer =
                Offer { number: OfferNo(self.offers_made), agent, member, bag, made: self.now };
            self.offers_made += 1;
            self.agents.get_mut(&agent).unwrap().offers.insert(offer.number, offer.clone());
            offers.push(offer);
        }
        let ended_offers = std::mem::take(&mut self.rescinded);
        Outcome { offers, inverse_offers: self.ask_to_leave(), ended_offers, ..Outcome::default() }
    }

    fn give_chance(&mut self, round: &mut Round, pass: Pass, number: AgentNo, member: Member) {
        let (agent, role, ledger) = (&self.agents[&number], member.1, &round.ledger);
        if round.free[&number].is_empty() || !self.is_willing(member, agent) {
            return;
        }
        let profile = &self.frameworks[&member.0].profile;
        let seen = round.free[&number].only(|kind| {
            kind.is_usable_by(role)
                && (!kind.revocable || profile.capabilities.contains(&Capability::Revocable))
                && (!kind.shared || profile.capabilities.contains(&Capability::Shared))
        });
        let plain = ledger.plain(&seen);
        let due = match pass {
            Pass::Guarantees => {
                plain.cut(|name| ledger.claim(role, name).min(ledger.room(role, name)))
            }
            Pass::Rest => Bag::default(),
        };
        if pass == Pass::Guarantees && due.is_empty() {
            return;
        }
        let mut extra =
            plain.clone().minus(&due).cut(|name| ledger.room(role, name) - due.named(name));
        if round.is_anything_owed() {
            extra = extra.cut(|name| ledger.spare(name).saturating_sub(amount(&round.owed, name)));
        }
        let offer = seen.minus(&plain).plus(&due).plus(&extra);

        let shapes = profile.min_allocatable.get(role).unwrap_or(&self.settings.min_allocatable);
        let meets = |shape: &Amounts| shape.iter().all(|(name, least)| offer.named(name) >= *least);
        if offer.is_empty()
            || !(shapes.is_empty() || shapes.iter().any(meets))
            || agent
                .filters
                .iter()
                .any(|filter| filter.member == member && filter.bag.contains(&offer))
        {
            return;
        }

        // A shared volume leaves too, though only for this round.
        round.free.insert(number, round.free[&number].clone().minus(&offer));
        round.ledger.charge(role, &offer);
        round.owed.iter_mut().for_each(|(name, owed)| *owed -= due.named(name));
        round.usage.add(self.path(member), number, &offer);
        round.granted.entry((number, member)).or_default().add(&offer);
        self.count_grant(member);
    }

    fn is_willing(&self, (framework, role): Member, agent: &Agent) -> bool {
        let (framework, machine) = (&self.frameworks[&framework], &agent.machine);
        let profile = &framework.profile;
        let can = |capability| profile.capabilities.contains(&capability);
        let has_gpus = machine.total.named("gpus") > 0;
        let is_remote = machine.region.is_some() && machine.region != self.settings.region;
        framework.active
            && profile.roles.contains(role)
            && !profile.suppressed.contains(role)
            && profile
                .constraints
                .get(role)
                .is_none_or(|c| constraints::admit(c, machine, Purpose::Offers))
            && (can(Capability::Gpu) || !has_gpus || !self.settings.filter_gpu_resources)
            && (can(Capability::RegionAware) || !is_remote)
    }

    fn ask_to_leave(&mut self) -> Vec<(AgentNo, FrameworkNo, fairshard::Maintenance)> {
        let mut asked = Vec::new();
        for (number, agent) in &mut self.agents {
            let Some(maintenance) = agent.maintenance else { continue };
            for (&framework, _) in self.frameworks.iter().filter(|(_, framework)| framework.active)
            {
                if agent.holdings().any(|(member, _)| member.0 == framework) {
                    let notice = agent.notices.entry(framework).or_default();
                    if !notice.unanswered
                        && notice.filtered_until.is_none_or(|until| until < self.now)
                    {
                        notice.unanswered = true;
                        asked.push((*number, framework, maintenance));
                    }
                }
            }
        }
        asked
    }
}

impl Round {
    fn is_anything_owed(&self) -> bool {
        self.owed.values().any(|owed| *owed > 0)
    }
}
