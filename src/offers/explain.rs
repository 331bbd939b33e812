//! Says why a framework gets no offers. It visits every agent.

use std::collections::BTreeMap;

use super::Offers;
use crate::cluster::{Cluster, Position};
use crate::fairness::{Cut, Fairness, Grant, View, plain_amount};
use crate::id::{FrameworkId, NodeId};
use crate::resources::{Amount, Name, Resources};
use crate::time::Time;
use crate::{Explanation, Quantity, Reason, Verdict};

/// How many agents each cause rules out. An agent counts under the first cause that it meets.
#[derive(Default)]
struct Census {
    unavailable: usize,
    capability: usize,
    constraint: usize,
    /// The number of agents with a taint that is not tolerated, and one of those taints.
    tainted: Option<(usize, String)>,
    kept: Vec<Position>,
    own_offers: usize,
    full: usize,
    below_minimum: usize,
    reservation: usize,
    /// For each metered name that quota cuts, the least that would make an offer.
    cut: BTreeMap<usize, Amount>,
    /// The number of filtered agents, and when the first comes back.
    filtered: Option<(usize, Time)>,
    offerable: usize,
    could_ever_be_offered: bool,
}

/// What placement says of the agents that it keeps.
pub(crate) trait Keeper {
    fn keeps(&self, position: Position) -> bool;
    fn reasons(&self, kept: &[Position]) -> Vec<Reason>;
}

impl Offers {
    /// With several roles, the explanation is for the role that comes nearest to an offer.
    pub fn explain(
        &self,
        id: FrameworkId,
        keeper: &impl Keeper,
        cluster: &Cluster,
        fairness: &Fairness,
    ) -> Explanation {
        let members = fairness.subscribed_members(id);
        let each = members.map(|member| self.explain_member(member, keeper, cluster, fairness));
        let no_roles = || Explanation::new(Verdict::Never, vec![Reason::NoRoles]);
        each.min_by_key(|explanation| explanation.verdict as u8).unwrap_or_else(no_roles)
    }

    fn explain_member(
        &self,
        member: NodeId,
        keeper: &impl Keeper,
        cluster: &Cluster,
        fairness: &Fairness,
    ) -> Explanation {
        let (recipient, quotas) = (&self.members.recipients[member], &fairness.quotas);
        let (role, excess) = (&recipient.role, quotas.excess(cluster));
        let unpromised = |at: usize| (quotas.unheld(at) + excess[at] - quotas.owed(at)).max(0);
        let allowances = quotas.allowances(role).into_iter().enumerate();
        let caps: Vec<_> =
            allowances.map(|(at, a)| a.within_limit(a.due + unpromised(at))).collect();
        let census = self.take_census(member, &caps, keeper, cluster, fairness);

        let tightest = |name: &Name| {
            let index = quotas.index_of(name).into_iter();
            let limits = index.flat_map(|index| quotas.path(role).limits(index, Grant::Offer));
            limits.map(|limit| limit.amount).min().unwrap_or(Amount::MAX)
        };
        // Limits leave no shape possible, unless what is reserved or revocable makes one up.
        let is_within_limits = self.members.shapes.get(recipient.shapes).0.are_met(tightest)
            || quotas.has_reservations(role)
            || recipient.takes_revocable;
        let verdict = match census.could_ever_be_offered && is_within_limits {
            true if census.offerable > 0 && self.is_offerable(member, fairness) => Verdict::Fits,
            true => Verdict::NotNow,
            false => Verdict::Never,
        };
        if verdict == Verdict::Fits {
            return Explanation::new(
                verdict,
                Vec::from_iter(fairness.ahead_of(member, View::Offers)),
            );
        }

        let mut reasons = Vec::new();
        reasons.extend((!fairness.framework_of(member).active).then_some(Reason::Inactive));
        let is_suppressed =
            self.is_suppressed(member) || fairness.framework_of(member).spec.requests_only;
        reasons.extend(is_suppressed.then(|| Reason::Suppressed { role: role.clone() }));
        reasons.extend((cluster.table().len() == 0).then_some(Reason::NoAgents));
        if census.offerable > 0 {
            return Explanation::new(verdict, reasons);
        }
        // The causes that stop an agent last come first, since lifting one of those gives an offer.
        let filter = |(agents, until): (_, Time)| Reason::Filter { agents, until: until.elapsed() };
        reasons.extend(census.filtered.map(filter));
        for (&index, &need) in &census.cut {
            let limits =
                quotas.path(role).reasons_over_limit(quotas.name(index), index, need, Grant::Offer);
            if limits.is_empty() {
                let resource = quotas.name(index).to_string();
                let missing = Quantity::saturating(need - caps[index]);
                reasons.push(Reason::Guarantees { resource, missing });
            }
            reasons.extend(limits);
        }
        reasons.extend(keeper.reasons(&census.kept));
        let count = |agents, reason: fn(usize) -> Reason| (agents > 0).then(|| reason(agents));
        let with_room = [
            count(census.own_offers, |agents| Reason::OwnOffers { agents }),
            count(census.reservation, |agents| Reason::Reservation { agents }),
            count(census.capability, |agents| Reason::Capability { agents }),
            count(census.constraint, |agents| Reason::Constraint { agents, failing: None }),
            census.tainted.map(|(agents, taint)| Reason::Taint { agents, taint }),
            count(census.unavailable, |agents| Reason::Unavailable { agents }),
        ];
        let has_room_somewhere = census.filtered.is_some() || !census.cut.is_empty();
        let without_room = [
            count(census.full, |agents| Reason::Full { agents }),
            count(census.below_minimum, |agents| Reason::BelowMinimum { agents }),
        ];
        reasons.extend(with_room.into_iter().flatten());
        reasons.extend(without_room.into_iter().flatten().filter(|_| !has_room_somewhere));
        Explanation::new(verdict, reasons)
    }

    /// `caps` is the most that quota lets the member be offered, by metered name.
    fn take_census(
        &self,
        member: NodeId,
        caps: &[Amount],
        keeper: &impl Keeper,
        cluster: &Cluster,
        fairness: &Fairness,
    ) -> Census {
        let (recipient, quotas) = (&self.members.recipients[member], &fairness.quotas);
        let admission = cluster.masks.for_offers.get(recipient.mask).0;
        let shapes = self.members.shapes.get(recipient.shapes).0;
        let is_enough = |some: &Resources| !some.is_empty() && shapes.are_met_by(some);
        let mut census = Census::default();
        for (_, agent) in cluster.agents() {
            let ledger = cluster.pages.ledger(agent.position);
            let (free, is_admitted) = (ledger.free(), admission.admits(agent));
            let seen = recipient.sees(&free);
            let mut within = Cut::new(&seen, quotas);
            within.fill(&mut caps.to_vec());
            let offer = within.finish();
            let deadlines = ledger.filters.refusing(recipient.column, &offer);
            let filtered = deadlines.filter(|&until| until >= cluster.now()).max();
            let usable = || free.filter(|r| r.kind.is_usable_by(&recipient.role));
            let is_own = |node: NodeId| fairness.members[node].framework == recipient.framework;
            census.could_ever_be_offered |= is_admitted && is_enough(&recipient.sees(&agent.total));
            match filtered {
                _ if !cluster.masks.open.get(agent.position) => census.unavailable += 1,
                _ if !admission.is_capable_of(agent) => census.capability += 1,
                _ if let Some(taint) = admission.untolerated(agent) => {
                    census.tainted.get_or_insert_with(|| (0, taint.clone())).0 += 1;
                }
                _ if !is_admitted => census.constraint += 1,
                _ if keeper.keeps(agent.position) => census.kept.push(agent.position),
                _ if !is_enough(&seen) && ledger.offers.iter().any(|open| is_own(open.member)) => {
                    census.own_offers += 1;
                }
                _ if free.is_empty() => census.full += 1,
                _ if !is_enough(&seen) && !is_enough(&free) => census.below_minimum += 1,
                _ if !is_enough(&seen) && is_enough(&usable()) => census.capability += 1,
                _ if !is_enough(&seen) => census.reservation += 1,
                _ if !is_enough(&offer) => {
                    let names = quotas.names().zip(caps).enumerate();
                    for (index, (name, &cap)) in
                        names.filter(|(_, n)| plain_amount(&seen, n.0) > *n.1)
                    {
                        census.cut.insert(index, shapes.least_above(name, cap).unwrap_or(cap + 1));
                    }
                }
                Some(until) => {
                    let (agents, first) = census.filtered.unwrap_or((0, until));
                    census.filtered = Some((agents + 1, first.min(until)));
                }
                None => census.offerable += 1,
            }
        }
        census
    }

    /// Whether an agent with `total` meets neither the global minimum nor that of any framework.
    #[cfg(feature = "log")]
    pub fn is_below_every_minimum(&self, total: &Resources) -> bool {
        let own = self.members.shapes.iter().map(|(_, shapes, ())| shapes);
        let mut all = own.chain([&self.config.min_allocatable]);
        total.is_empty() || !all.any(|shapes| shapes.are_met_by(total))
    }
}
