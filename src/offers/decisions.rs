//! Writing down what an offer round has decided.

use rustc_hash::FxHashMap;

use super::Offers;
use crate::OfferRound;
use crate::api::Decision;
use crate::cluster::Cluster;
use crate::fairness::Fairness;
use crate::resources::Pieces;

impl Offers {
    /// What the latest round has decided.
    pub fn decisions(
        &self,
        round: &OfferRound,
        cluster: &Cluster,
        fairness: &Fairness,
    ) -> Vec<Decision> {
        let mut additions = FxHashMap::<_, u8>::default();
        self.added_to.iter().for_each(|&id| *additions.entry(id).or_default() += 1);
        let mut offers = Vec::from_iter(&round.offers);
        offers.sort_by_key(|offer| offer.id);
        let offers = offers.into_iter().map(|offer| Decision::Offer {
            framework: fairness.frameworks[offer.framework].name.clone(),
            role: offer.role.clone(),
            agent: cluster[offer.agent].name.clone(),
            resources: Pieces::of(&offer.resources),
            additions: additions.get(&offer.id).copied().unwrap_or(0),
        });
        let inverse = round.inverse_offers.iter().map(|offer| Decision::InverseOffer {
            framework: fairness.frameworks[offer.framework].name.clone(),
            agent: cluster[offer.agent].name.clone(),
        });
        offers.chain(inverse).collect()
    }
}
