//! Repeating an offer round from its decisions.

use super::Offers;
use crate::api::Decision;
use crate::cluster::{Cluster, OpenOffer};
use crate::error::{Error, Quoted, Result, expect};
use crate::fairness::{Fairness, Sign};
use crate::id::{AgentId, Id, NodeId, OfferId};
use crate::{Offer, OfferRound, Resources};

impl Offers {
    /// The decisions are checked against the state, but not against the rules by which rounds
    /// choose, since those may have been another release's.
    pub fn repeat(
        &mut self,
        number: u64,
        decisions: &[Decision],
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) -> Result<OfferRound> {
        self.expire_filters(cluster, fairness);
        let rescinded = std::mem::take(&mut self.rescinded);
        let mut round = OfferRound { number, rescinded, ..OfferRound::default() };
        for decision in decisions {
            match decision {
                Decision::Offer { framework, role, agent, resources, additions } => {
                    let member = fairness.subscribed_member(
                        fairness.require_named(framework)?,
                        Some(role.as_str()),
                    )?;
                    let to = (member, cluster.require_named(agent)?);
                    round.offers.push(self.make_offer(
                        number,
                        to,
                        resources.sum(),
                        cluster,
                        fairness,
                    )?);
                    (0..*additions)
                        .for_each(|_| fairness.grant_in_shares(member, &Resources::default()));
                }
                Decision::InverseOffer { framework, agent } => {
                    let (framework, agent) =
                        (fairness.require_named(framework)?, cluster.require_named(agent)?);
                    round
                        .inverse_offers
                        .push(self.repeat_inverse_offer(framework, agent, cluster)?);
                }
                _ => return Err(Error::invalid("an offer round places nothing")),
            }
        }
        round.offers.sort_by_key(|offer| cluster[offer.agent].position);
        round.offers.iter().for_each(|offer| cluster.recount(offer.agent));
        Ok(round)
    }

    fn expire_filters(&mut self, cluster: &mut Cluster, fairness: &Fairness) {
        let now = cluster.now();
        for page in cluster.pages.pages.iter_mut().filter(|page| page.has_expired_filters(now)) {
            page.catch_up(now, &fairness.dimensions);
            self.columns.count_dropped(&mut page.dropped);
        }
    }

    fn make_offer(
        &mut self,
        round: u64,
        (member, agent): (NodeId, AgentId),
        resources: Resources,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) -> Result<Offer> {
        let (position, now, role) =
            (cluster[agent].position, cluster.now(), fairness.tree.role(member).clone());
        let on_agent =
            |error: Error| error.within(format_args!("agent {}", Quoted(&cluster[agent].name)));
        cluster.free(position).require(&resources).map_err(on_agent)?;
        let mut open = cluster.pages.ledger(position).offers.iter();
        let is_only = open.all(|open| (open.member, open.round) != (member, round));
        let is_usable = resources.iter().all(|resource| resource.kind.is_usable_by(&role));
        expect(is_only && is_usable && !resources.is_empty(), "an offer")?;

        self.counters.offers_made += 1;
        let id = OfferId::compose(self.counters.offers_made, agent.slot());
        self.lists[member].push(id);
        cluster.pages.edit(position, |ledger| {
            ledger.offers.push(OpenOffer::new(id, member, round, now));
            ledger.grant(ledger.offers.len() - 1, &resources);
        });
        fairness.grant_in_shares(member, &resources);
        fairness.add_items(member, agent, &resources, Sign::Plus);
        Ok(Offer { id, framework: fairness.members[member].framework, role, agent, resources })
    }
}
