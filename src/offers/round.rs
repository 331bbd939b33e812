//! An offer round. Shards prepare each page's candidates, the coordinator picks, and shards commit.

use super::Offers;
use super::candidates::{Candidates, RoundContext};
use super::due_names::DueNames;
use super::picker::Picker;
use super::skip_sets::SkipSets;
use crate::cluster::{Bits, Cluster, Page};
use crate::fairness::{Fairness, Pass, Seed, View};
use crate::id::Id;
use crate::{Offer, OfferRound};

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
        self.added_to.clear();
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
        number: u64,
        kept: &Bits,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) -> Vec<Offer> {
        let now = cluster.now();
        if cluster.pages.pages.iter().all(|page| page.round_work(now) == 0) {
            return Vec::new();
        }

        let (quotas, shapes) = (&fairness.quotas, &self.members.shapes);
        let (excess, has_first_pass) = (quotas.excess(cluster), quotas.is_anything_owed());
        let mut usable = cluster.masks.open.clone();
        usable.remove_all(kept);
        let round = RoundContext {
            number,
            now,
            members: &self.members,
            masks: &cluster.masks,
            dimensions: &fairness.dimensions.clone(),
            nodes_by_role: &fairness.tree.nodes_by_role(),
            usable: &usable,
            first_shapes: shapes.iter().map_while(|(slot, ..)| 1u16.checked_shl(slot)).sum(),
            is_usual: !quotas.are_set() && !fairness.tree.has_random_order(),
        };
        let mut picker = Picker {
            round,
            owed: (0..excess.len()).map(|index| quotas.owed(index)).collect(),
            is_under_quota: quotas.are_set(),
            has_later_shapes: shapes.len() > round.first_shapes.count_ones() as usize,
            fairness,
            draws: &mut self.draws,
            marks: std::mem::take(&mut self.marks).with_room_for(self.columns.len()),
            skip_sets: SkipSets::default(),
            due_names: DueNames::default(),
            offers_made: self.counters.offers_made,
            added_to: &mut self.added_to,
            pass: Pass::Everyone,
            seed: Seed::new(self.config.seed, number),
            excess,
            suspended: Vec::new(),
            irregular: Vec::new(),
        };

        let (pages, agents) = cluster.pages.with_work(|page| page.round_work(now));
        let shards = cluster.shards.count_for(pages.len(), agents);
        let (mut offers, lists, columns) =
            (Vec::with_capacity(agents + agents / 8), &mut self.lists[..], &mut self.columns);
        let prepare = |page| Candidates::prepare(page, round);
        let mut commit = |candidates: Candidates<'_>| {
            columns.count_dropped(&mut candidates.page.dropped);
            // The list lives in the coordinator's stack, beside what that writes to at every turn.
            let mut moved = std::mem::take(&mut offers);
            candidates.commit(round, lists, &mut moved);
            offers = moved;
        };
        if has_first_pass || self.config.shuffle_agents {
            // Turns do not go page by page, so all pages must be ready first.
            let mut all = Vec::with_capacity(pages.len());
            cluster.shards.pipeline(
                shards,
                pages.into_iter(),
                prepare,
                |_| {},
                |page| all.push(page),
            );
            picker.take_turns_across(&mut all, has_first_pass, self.config.shuffle_agents);
            all.into_iter().for_each(&mut commit);
        } else {
            let pick = |page: &mut Candidates<'_>| picker.take_turns(page);
            cluster.shards.pipeline(shards, pages.into_iter(), prepare, pick, commit);
        }

        picker.begin(Pass::Everyone);
        let Picker { marks, offers_made, irregular, .. } = picker;
        (self.marks, self.counters.offers_made) = (marks, offers_made);
        irregular.into_iter().for_each(|agent| cluster.recount(agent));
        offers
    }
}

impl Picker<'_> {
    /// Gives each candidate of all pages its turn in each pass.
    fn take_turns_across(
        &mut self,
        pages: &mut [Candidates<'_>],
        has_first_pass: bool,
        is_shuffled: bool,
    ) {
        self.fairness.tree.refresh(View::Offers);
        let in_page = |page: usize| (0..pages[page].list.len()).map(move |number| (page, number));
        let mut turns: Vec<_> = (0..pages.len()).flat_map(in_page).collect();
        if is_shuffled {
            turns.sort_by_cached_key(|&(page, number)| {
                let Candidates { page, list, .. } = &pages[page];
                self.seed.with(page.ledgers[usize::from(list[number].index)].agent.serial()).value()
            });
        }
        for pass in
            [Pass::Guarantees, Pass::Everyone].into_iter().skip(usize::from(!has_first_pass))
        {
            self.begin(pass);
            turns.iter().for_each(|&(page, number)| self.take_turn(&mut pages[page], number));
        }
    }
}
