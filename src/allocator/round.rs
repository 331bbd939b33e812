//! An offer round: prepare pages on the shards, pick in the coordinator, publish on the shards.

use std::sync::Arc;

use super::Allocator;
use super::fronts::Fronts;
use super::turn::{Pass, Picker};
use crate::api::Event;
use crate::cluster::{Bits, Coordinator, Page, Position, Step};
use crate::fairness::{Seed, View, plain_amount};
use crate::id::Id;
use crate::resources::Amount;
use crate::{Offer, OfferRound};

/// The coordinator's part when pages stream through it in order.
struct Stream<'a> {
    picker: Picker<'a>,
    /// The turns are over already, and the pages only need publishing.
    is_picked: bool,
    offers: Vec<Offer>,
}

impl Coordinator for Stream<'_> {
    fn visit(&mut self, start: Position, page: &mut Page) {
        self.picker.members.columns.count_dropped(&mut page.dropped);
        if !self.is_picked {
            self.picker.take_turns(page, start, &page.due());
        }
        page.clear_due();
    }

    fn collect(&mut self, page: &mut Page) {
        self.offers.append(&mut std::mem::take(&mut page.published));
    }
}

impl Allocator {
    /// Runs a round of offers, as Mesos's allocator does.
    ///
    /// Its cost follows the offers made and the agents that have changed, so a round with nothing
    /// to offer costs next to nothing.
    pub fn allocate(&mut self) -> OfferRound {
        self.write(|_| Event::Allocate {});
        self.counters.rounds += 1;
        let quotas = &mut self.fairness.quotas;
        if std::mem::take(&mut self.wake)
            | (std::mem::take(&mut quotas.changed) && quotas.are_set())
        {
            self.fleet.pages.iter_mut().for_each(Page::mark_all_due);
        }
        let kept = self.kept_agents();
        let offers = self.make_offers(&kept);
        // They went to sleep without a turn.
        kept.iter().for_each(|position| self.fleet.edit(position, |_| ()));
        self.calls += u64::from(!offers.is_empty());
        let round = OfferRound {
            number: self.counters.rounds,
            offers,
            inverse_offers: self.make_inverse_offers(),
            rescinded: std::mem::take(&mut self.rescinded),
        };
        tracing::debug!(round = round.number, offers = round.offers.len(), "offer round");
        round
    }

    /// By metered name, the free plain resources beyond those that are not held. An agent that has
    /// shrunk holds more than its total, and that excess takes nothing from other agents.
    pub(super) fn excess(&self) -> Vec<Amount> {
        let over = |&id| self.held_on(id).minus(&self.agents[id].total);
        let names: Vec<_> = self.fairness.quotas.names().collect();
        let over: Vec<_> =
            self.overcommitted.iter().filter(|_| !names.is_empty()).map(over).collect();
        names.into_iter().map(|name| over.iter().map(|r| plain_amount(r, name)).sum()).collect()
    }

    fn make_offers(&mut self, kept: &Bits) -> Vec<Offer> {
        let (now, round) = (self.now, self.counters.rounds);
        let plan = self.fleet.plan(|page| page.round_work(now));
        if plan.pages.is_empty() {
            return Vec::new();
        }
        let (dimensions, recipients) =
            (self.fairness.dimensions.clone(), self.members.recipients.clone());
        let prepare: Step = Arc::new(move |page| page.prepare(now, &dimensions));
        let publish: Step = Arc::new(move |page| page.publish(round, &recipients));
        let (seed, excess) = (Seed::new(self.config.seed, round), self.excess());
        let mut usable = self.masks.open.clone();
        usable.remove_all(kept);
        let first_shapes =
            self.members.shapes.iter().map_while(|(slot, ..)| 1u16.checked_shl(slot as u32)).sum();
        let quotas = &self.fairness.quotas;
        let has_first_pass = quotas.is_anything_owed();
        self.marks.make_room(self.members.columns.len());
        let picker = Picker {
            owed: (0..excess.len()).map(|index| quotas.owed(index)).collect(),
            is_under_quota: quotas.are_set(),
            fairness: &mut self.fairness,
            members: &mut self.members,
            draws: &mut self.draws,
            masks: &self.masks,
            marks: &mut self.marks,
            fronts: Fronts::default(),
            offers_made: &mut self.counters.offers_made,
            pass: Pass::Rest,
            usable: &usable,
            first_shapes,
            now,
            round,
            seed,
            excess,
            suspended: Vec::new(),
            irregular: Vec::new(),
        };
        let is_picked = has_first_pass || self.config.shuffle_agents;
        let offers = Vec::with_capacity(plan.work + plan.work / 8);
        let mut stream = Stream { picker, is_picked, offers };
        stream.picker.fairness.tree.refresh(View::Offers);

        if is_picked {
            // Turns do not go page by page, so all pages must be ready first.
            let mut turns = Vec::with_capacity(plan.work);
            self.fleet.run(&plan, (prepare.clone(), None), &mut |start, page: &mut Page| {
                turns.extend(page.due().into_iter().map(|index| start + usize::from(index)));
            });
            if self.config.shuffle_agents {
                turns.sort_by_cached_key(|&at| {
                    seed.with(self.fleet.ledger(at).agent.serial()).value()
                });
            }
            for pass in
                [Pass::Guarantees, Pass::Rest].into_iter().skip(usize::from(!has_first_pass))
            {
                stream.picker.begin(pass);
                for &position in &turns {
                    let (page, index) = self.fleet.locate(position);
                    stream.picker.take_turns(
                        &mut self.fleet.pages[page],
                        position - index,
                        &[index as u16],
                    );
                }
            }
        }
        self.fleet.run(&plan, (prepare, Some(publish)), &mut stream);
        stream.picker.begin(Pass::Rest);
        let (offers, irregular) = (stream.offers, stream.picker.irregular);
        irregular.into_iter().for_each(|agent| self.recount(agent));
        offers
    }
}
