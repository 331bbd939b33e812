//! An offer round: prepare pages on the shards, pick in the coordinator, publish on the shards.

use std::sync::Arc;

use super::Offers;
use super::due_names::DueNames;
use super::skip_sets::SkipSets;
use super::turn::Picker;
use crate::cluster::{Bits, Cluster, Coordinator, Page, Position, Step};
use crate::fairness::{Fairness, Pass, Seed, View};
use crate::id::Id;
use crate::{Offer, OfferRound};

/// The coordinator's part when pages stream through it in order.
struct PageVisitor<'a> {
    picker: Picker<'a>,
    /// The turns are over already, and the pages only need publishing.
    is_picked: bool,
    offers: Vec<Offer>,
}

impl Coordinator for PageVisitor<'_> {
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

impl Offers {
    /// Runs round `number` on the open agents that are not `kept` for a request. The inverse offers
    /// are [made apart](Self::make_inverse_offers).
    pub fn allocate(
        &mut self,
        number: u64,
        kept: &Bits,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) -> OfferRound {
        self.members.added_to.clear();
        let quotas = &mut fairness.quotas;
        let may_cut_otherwise = std::mem::take(&mut quotas.changed) && quotas.are_set();
        if std::mem::take(&mut self.has_new_demand) || may_cut_otherwise {
            cluster.pages.pages.iter_mut().for_each(Page::mark_all_due);
        }
        let offers = self.make_offers(number, kept, cluster, fairness);
        // The kept agents had no turn, so they are still due one.
        kept.iter().for_each(|position| cluster.pages.mark_due(position));
        let rescinded = std::mem::take(&mut self.rescinded);
        OfferRound { number, offers, inverse_offers: Vec::new(), rescinded }
    }

    fn make_offers(
        &mut self,
        round: u64,
        kept: &Bits,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) -> Vec<Offer> {
        let now = cluster.now();
        let plan = cluster.pages.plan(|page| page.round_work(now));
        if plan.pages.is_empty() {
            return Vec::new();
        }
        let (dimensions, recipients) =
            (fairness.dimensions.clone(), self.members.recipients.clone());
        let prepare: Step = Arc::new(move |page| page.prepare(now, &dimensions));
        let publish: Step = Arc::new(move |page| page.publish(round, &recipients));
        let (seed, excess) = (Seed::new(self.config.seed, round), fairness.quotas.excess(cluster));
        let mut usable = cluster.masks.open.clone();
        usable.remove_all(kept);
        let first_shapes =
            self.members.shapes.iter().map_while(|(slot, ..)| 1u16.checked_shl(slot)).sum();
        let quotas = &fairness.quotas;
        let has_first_pass = quotas.is_anything_owed();
        self.scratch.make_room(self.members.columns.len());
        let picker = Picker {
            owed: (0..excess.len()).map(|index| quotas.owed(index)).collect(),
            is_under_quota: quotas.are_set(),
            fairness,
            members: &mut self.members,
            draws: &mut self.draws,
            masks: &cluster.masks,
            scratch: &mut self.scratch,
            skip_sets: SkipSets::default(),
            due_names: DueNames::default(),
            offers_made: &mut self.counters.offers_made,
            pass: Pass::Everyone,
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
        let mut visitor = PageVisitor { picker, is_picked, offers };
        visitor.picker.fairness.tree.refresh(View::Offers);

        if is_picked {
            // Turns do not go page by page, so all pages must be ready first.
            let mut turns = Vec::with_capacity(plan.work);
            cluster.pages.run(&plan, (prepare.clone(), None), &mut |start, page: &mut Page| {
                turns.extend(page.due().into_iter().map(|index| start + usize::from(index)));
            });
            if self.config.shuffle_agents {
                turns.sort_by_cached_key(|&at| {
                    seed.with(cluster.pages.ledger(at).agent.serial()).value()
                });
            }
            for pass in
                [Pass::Guarantees, Pass::Everyone].into_iter().skip(usize::from(!has_first_pass))
            {
                visitor.picker.begin(pass);
                for &position in &turns {
                    let (page, index) = cluster.pages.locate(position);
                    visitor.picker.take_turns(
                        &mut cluster.pages.pages[page],
                        position - index,
                        &[index as u16],
                    );
                }
            }
        }
        cluster.pages.run(&plan, (prepare, Some(publish)), &mut visitor);
        visitor.picker.begin(Pass::Everyone);
        let (offers, irregular) = (visitor.offers, visitor.picker.irregular);
        irregular.into_iter().for_each(|agent| cluster.recount(agent));
        offers
    }
}
