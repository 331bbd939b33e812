//! Says why a request waits, or why a framework gets no offers. It visits every agent.

use std::collections::BTreeMap;

use super::Allocator;
use super::agents::Agent;
use super::place::{Ask, Demand};
use crate::cluster::FreeIndex;
use crate::error::{Error, Quoted, Result};
use crate::fairness::{Cut, ROOT, View, plain_amount};
use crate::id::{FrameworkId, NodeId, RequestId};
use crate::resources::{Amount, Name, Resources, Role};
use crate::time::Time;
use crate::{Explanation, Quantity, Reason, Verdict};

/// How many agents each cause rules out.
#[derive(Default)]
struct Census {
    unavailable: usize,
    constraint: usize,
    capability: usize,
    held: BTreeMap<RequestId, usize>,
    filter: Option<(usize, Time)>,
    reservation: usize,
    full: usize,
    below_minimum: usize,
    max_per_agent: usize,
    others: Vec<Reason>,
}

impl Allocator {
    /// Says why a request is waiting. Fails if the framework has no such request that wants tasks.
    pub fn explain_request(&self, framework: FrameworkId, request: &str) -> Result<Explanation> {
        let owner = self.framework(framework)?;
        let waiting =
            owner.requests.get(request).filter(|&&id| self.placer.requests[id].wanted() > 0);
        let &id = waiting.ok_or_else(|| {
            let (name, request) = (Quoted(&owner.name), Quoted(request));
            Error::not_found(format_args!("framework {name} has no waiting request {request}"))
        })?;
        let demand = &self.placer.requests[id];
        let mut census = Census::default();
        let (room, room_if_empty) = self.count_room(id, &mut census);
        if demand.spec.gang && demand.batch() > 1 && room < demand.batch() {
            census.others.push(Reason::Gang { wanted: demand.batch(), room });
        }
        let quota = self.explain_budget(demand, &mut census.others);
        let victims = self.placer.claims.get(&id).into_iter().flat_map(|claim| &claim.awaits);
        let tasks = victims.filter(|task| self.placer.doomed.contains(task)).count();
        census.others.extend((tasks > 0).then_some(Reason::Victims { tasks }));
        let verdict = match quota {
            _ if room_if_empty < demand.batch() => Verdict::Never,
            Verdict::Fits if room < demand.batch() || !owner.active => Verdict::NotNow,
            verdict => verdict,
        };
        if verdict != Verdict::Never {
            census.others.extend(self.ahead_of(demand.member, View::Placement));
        }
        Ok(self.conclude(framework, verdict, census))
    }

    /// The request other than `except` that an agent is kept for.
    fn keepers(&self, except: Option<RequestId>) -> impl Fn(&Agent) -> Option<RequestId> {
        let claims = self.placer.claims.iter().filter(move |(id, _)| Some(**id) != except);
        let claimed =
            claims.flat_map(|(&id, claim)| claim.agents.iter().map(move |&agent| (agent, id)));
        let claimed: BTreeMap<_, _> = claimed.collect();
        move |agent| {
            let holder = self
                .placer
                .hold
                .filter(|&id| Some(id) != except && self.placer.held.get(agent.position));
            claimed.get(&self.fleet.ledger(agent.position).agent).copied().or(holder)
        }
    }

    /// How many of the request's tasks would fit now, and how many on empty agents.
    fn count_room(&self, id: RequestId, census: &mut Census) -> (u64, u64) {
        let (demand, keeper) = (&self.placer.requests[id], self.keepers(Some(id)));
        let (ask, role) = (&demand.ask, &self.members.recipients[demand.member].role);
        let (mut room, mut room_if_empty) = (0u64, 0u64);
        // By name: the agents that are short, and the sum and the greatest of what is free.
        let mut figures = vec![(0, 0, 0); ask.needs.len()];
        for (_, agent) in self.agents.iter() {
            let is_admitted = demand.admits(&self.masks, agent.position);
            let is_open = self.masks.open.get(agent.position);
            if is_admitted {
                let most = ask
                    .capacity(&agent.total, role)
                    .min(demand.spec.max_per_agent.unwrap_or(u64::MAX));
                room_if_empty = room_if_empty.saturating_add(most);
            }
            if !is_admitted || !is_open {
                *(if is_open { &mut census.constraint } else { &mut census.unavailable }) += 1;
                continue;
            }
            let free = self.fleet.ledger(agent.position).free();
            let capacity = ask.capacity(&free, role);
            let is_short = |(name, need): &(Name, Amount)| {
                let served = free.iter().filter(|r| r.kind.name == *name && FreeIndex::serves(r));
                let anyone = served.map(|resource| resource.amount()).sum::<Amount>();
                ask.missing(name, &free, role) > 0
                    && (anyone < *need || anyone == Ask::usable(name, &free, role))
            };
            for (need, (short, sum, most)) in ask.needs.iter().zip(&mut figures) {
                let usable = Ask::usable(&need.0, &free, role);
                (*short, *sum, *most) =
                    (*short + usize::from(is_short(need)), *sum + usable, usable.max(*most));
            }
            match keeper(agent) {
                _ if capacity == 0 => {
                    census.reservation += usize::from(!ask.needs.iter().any(is_short))
                }
                _ if demand.allowed_on(agent) == 0 => census.max_per_agent += 1,
                Some(keeper) => *census.held.entry(keeper).or_default() += 1,
                None => room = room.saturating_add(capacity.min(demand.allowed_on(agent))),
            }
        }
        for ((name, need), (agents, sum, most)) in
            ask.needs.iter().zip(figures).filter(|f| f.1.0 > 0)
        {
            let [wanted, free, most] = [*need, sum, most].map(Quantity::saturating);
            census.others.push(Reason::TooLittle {
                agents,
                resource: name.to_string(),
                wanted,
                free,
                most,
            });
        }
        (room, room_if_empty)
    }

    fn explain_budget(&self, demand: &Demand, reasons: &mut Vec<Reason>) -> Verdict {
        let (quotas, role) = (&self.fairness.quotas, &self.members.recipients[demand.member].role);
        let (lend, mut verdict) = (self.may_borrow(demand), Verdict::Fits);
        let budget = self.budget(demand, lend, &self.excess());
        let plain = self.least_plain(demand, budget.has_reservations);
        for share in &budget.shares {
            let (need, resource) =
                (share.need * Amount::from(demand.batch()), share.name.to_string());
            let least = need - quotas.reserved_for(role, &share.name);
            let need = plain(&share.name).unwrap_or(need);
            for bound @ (_, limit, _) in
                quotas.limits_on(role, share.index, lend).filter(|l| need > l.2.max(0))
            {
                verdict = if least > limit || verdict == Verdict::Never {
                    Verdict::Never
                } else {
                    Verdict::NotNow
                };
                reasons.push(over_limit(&resource, need, bound));
            }
            if let (_, missing @ 1..) = share.excess(need) {
                verdict = if verdict == Verdict::Fits { Verdict::NotNow } else { verdict };
                reasons
                    .push(Reason::Guarantees { resource, missing: Quantity::saturating(missing) });
            }
        }
        verdict
    }

    /// By name, how much of the request's batch would be plain if it went where reservations are.
    fn least_plain(
        &self,
        demand: &Demand,
        has_reservations: bool,
    ) -> impl Fn(&Name) -> Option<Amount> {
        let role = &self.members.recipients[demand.member].role;
        let is_usable = |agent: &&Agent| {
            self.masks.open.get(agent.position) && demand.admits(&self.masks, agent.position)
        };
        let agents = self
            .agents
            .iter()
            .map(|(_, agent)| agent)
            .filter(|_| has_reservations || !demand.spec.all_of.is_empty())
            .filter(is_usable);
        let frees = agents.map(|agent| self.fleet.ledger(agent.position).free());
        let frees: Vec<Resources> = frees
            .filter(|free| demand.ask.capacity(free, role) > 0)
            .map(|f| f.into_owned())
            .collect();
        move |name| {
            if demand.batch() == 1 {
                let taken = frees.iter().filter_map(|free| demand.ask.take(free, role));
                return taken.map(|taken| plain_amount(&taken, name)).min();
            }
            let need = demand.ask.need(name)?;
            let reserved = frees.iter().map(|free| {
                let most = need.saturating_mul(demand.ask.capacity(free, role).into());
                Ask::usable(name, &free.filter(|r| r.role().is_some()), role).min(most)
            });
            let reserved: Amount = reserved.sum();
            Some((need * Amount::from(demand.batch()) - reserved).max(0))
        }
    }

    /// Says why a framework gets no offers, or that it could get one.
    ///
    /// With several roles, the explanation is for the role that comes nearest to an offer.
    pub fn explain_offers(&self, framework: FrameworkId) -> Result<Explanation> {
        self.framework(framework)?;
        let each = self.subscribed_members(framework).map(|member| self.explain_member(member));
        let nearest = each.min_by_key(|(verdict, _)| *verdict as u8);
        let no_roles =
            || (Verdict::Never, Census { others: vec![Reason::NoRoles], ..Census::default() });
        let (verdict, census) = nearest.unwrap_or_else(no_roles);
        Ok(self.conclude(framework, verdict, census))
    }

    fn explain_member(&self, member: NodeId) -> (Verdict, Census) {
        let (recipient, keeper) = (&self.members.recipients[member], self.keepers(None));
        let (gate, shapes) =
            (self.masks.gates.get(recipient.gate).0, self.members.shapes.get(recipient.shapes).0);
        let is_enough =
            |resources: &Resources| !resources.is_empty() && shapes.are_met_by(resources);
        let (quotas, excess) = (&self.fairness.quotas, self.excess());
        let allowances = quotas.allowances(&recipient.role, false);
        let unpromised =
            |index: usize| (quotas.unheld(index) + excess[index] - quotas.owed(index)).max(0);
        let caps = allowances
            .iter()
            .enumerate()
            .map(|(index, a)| a.within_limit(a.due + unpromised(index)));
        let (caps, mut cut): (Vec<_>, BTreeMap<usize, Amount>) = (caps.collect(), BTreeMap::new());
        let (mut census, mut offers, mut could_ever) = (Census::default(), 0, false);
        for (_, agent) in self.agents.iter() {
            let ledger = self.fleet.ledger(agent.position);
            let (free, is_admitted) = (ledger.free(), gate.admits(agent));
            let seen = recipient.sees(&free);
            let mut within = Cut::new(&seen, quotas);
            within.fill(&mut caps.clone());
            let offer = within.finish();
            let filtered = ledger
                .filters
                .refusing(recipient.column, &offer)
                .filter(|&until| until >= self.now)
                .max();
            could_ever |= is_admitted && is_enough(&recipient.sees(&agent.total));
            match (keeper(agent), filtered) {
                _ if !self.masks.open.get(agent.position) => census.unavailable += 1,
                _ if !gate.is_capable_of(agent) => census.capability += 1,
                _ if !is_admitted => census.constraint += 1,
                (Some(keeper), _) => *census.held.entry(keeper).or_default() += 1,
                _ if free.is_empty() => census.full += 1,
                _ if !is_enough(&seen) && !is_enough(&free) => census.below_minimum += 1,
                _ if !is_enough(&seen)
                    && is_enough(&free.filter(|r| r.kind.is_usable_by(&recipient.role))) =>
                {
                    census.capability += 1;
                }
                _ if !is_enough(&seen) => census.reservation += 1,
                _ if !is_enough(&offer) => {
                    for (index, name) in
                        quotas.names().enumerate().filter(|n| plain_amount(&seen, n.1) > caps[n.0])
                    {
                        cut.insert(
                            index,
                            shapes.least_above(name, caps[index]).unwrap_or(caps[index] + 1),
                        );
                    }
                }
                (_, Some(until)) => {
                    census.filter = Some(
                        census.filter.map_or((1, until), |(n, first)| (n + 1, first.min(until))),
                    );
                }
                _ => offers += 1,
            }
        }
        for (index, name) in quotas.names().enumerate() {
            let Some(&need) = cut.get(&index) else { continue };
            let (resource, before) = (name.to_string(), census.others.len());
            let passed = quotas.limits_on(&recipient.role, index, false).filter(|l| need > l.2);
            census.others.extend(passed.map(|bound| over_limit(&resource, need, bound)));
            let missing = Quantity::saturating(need - caps[index]);
            census.others.extend(
                (census.others.len() == before).then_some(Reason::Guarantees { resource, missing }),
            );
        }
        let tightest = |name: &Name| {
            let limits = quotas
                .index_of(name)
                .into_iter()
                .flat_map(|index| quotas.limits_on(&recipient.role, index, false));
            limits.map(|(_, limit, _)| limit).min().unwrap_or(Amount::MAX)
        };
        // Limits leave no shape possible, unless what is reserved or revocable makes one up.
        could_ever &= shapes.are_met(tightest)
            || quotas.has_reservations(&recipient.role)
            || recipient.takes_revocable;
        let is_suppressed = self.members.details[member].suppressed;
        census
            .others
            .extend(is_suppressed.then(|| Reason::Suppressed { role: recipient.role.clone() }));
        if could_ever && !is_suppressed {
            census.others.extend(self.ahead_of(member, View::Offers));
        }
        let verdict = match could_ever {
            true if offers > 0 && self.fairness.tree.is_wanted(member, View::Offers) => {
                Verdict::Fits
            }
            true => Verdict::NotNow,
            false => Verdict::Never,
        };
        (verdict, census)
    }

    /// Who comes before `member`, by summed shares. A drawn order has no one ahead.
    fn ahead_of(&self, member: NodeId, view: View) -> Option<Reason> {
        let tree = &self.fairness.tree;
        let is_drawn =
            |other| tree.ordering(tree.rivals(member, other).0) == crate::Ordering::Random;
        let (place, own) = (tree.place_of(member, view), self.members.recipients[member].framework);
        let others = tree
            .members_beneath(ROOT)
            .into_iter()
            .filter(|&m| tree.is_wanted(m, view) && !is_drawn(m));
        let others = others
            .map(|other| (tree.place_of(other, view), self.members.recipients[other].framework));
        let mut ahead: Vec<_> = others.filter(|other| other.0 < place && other.1 != own).collect();
        let first = self.name_of(ahead.iter().min()?.1);
        ahead.sort_unstable_by_key(|other| other.1);
        ahead.dedup_by_key(|other| other.1);
        Some(Reason::Ahead { frameworks: ahead.len(), first })
    }

    fn conclude(&self, framework: FrameworkId, verdict: Verdict, census: Census) -> Explanation {
        let count =
            |agents: usize, reason: fn(usize) -> Reason| (agents > 0).then(|| reason(agents));
        let held = census.held.into_iter().map(|(id, agents)| {
            let keeper = &self.placer.requests[id];
            Reason::Held {
                agents,
                framework: self.name_of(keeper.framework),
                request: keeper.name.to_string(),
            }
        });
        let counted = [
            (!self.frameworks[framework].active).then_some(Reason::Inactive),
            (self.agents.len() == 0).then_some(Reason::NoAgents),
            count(census.unavailable, |agents| Reason::Unavailable { agents }),
            count(census.capability, |agents| Reason::Capability { agents }),
            count(census.constraint, |agents| Reason::Constraint { agents }),
            count(census.full, |agents| Reason::Full { agents }),
            count(census.below_minimum, |agents| Reason::BelowMinimum { agents }),
            count(census.reservation, |agents| Reason::Reservation { agents }),
            count(census.max_per_agent, |agents| Reason::MaxPerAgent { agents }),
            census.filter.map(|(agents, until)| Reason::Filter { agents, until: until.elapsed() }),
        ];
        Explanation {
            verdict,
            reasons: counted.into_iter().flatten().chain(held).chain(census.others).collect(),
        }
    }

    /// Whether an agent with `total` meets neither the global minimum nor that of any framework.
    #[cfg(feature = "log")]
    pub(crate) fn is_below_every_minimum(&self, total: &Resources) -> bool {
        let mut all = self
            .members
            .shapes
            .iter()
            .map(|(_, shapes, ())| shapes)
            .chain([&self.config.min_allocatable]);
        total.is_empty() || !all.any(|shapes| shapes.are_met_by(total))
    }
}

/// Why `need` of `resource` is too much for a limit of `owner` that leaves `room`.
fn over_limit(
    resource: &str,
    need: Amount,
    (owner, limit, room): (&Role, Amount, Amount),
) -> Reason {
    let [limit, missing] = [limit, need - room].map(Quantity::saturating);
    Reason::Limit { role: owner.clone(), resource: resource.to_owned(), limit, missing }
}
