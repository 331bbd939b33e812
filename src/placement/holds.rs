//! The hold, which keeps agents for one request that has waited long, so that it is not starved.
//!
//! A request takes the hold at its turn if it does not fit, has waited `hold_after` since it was
//! sent or last had a task placed, could fit on the agents if they were empty, and is within its
//! limits. The holder is tried first in each round, and placing a task or its gang ends the hold.
//!
//! A hold for one more task of a request that already runs some gives way to a gang that is ahead
//! of it and has waited too. Otherwise an endless stream could make the gang wait twice.

use std::collections::BTreeMap;

use super::budget::{Budget, Corrections, Spent};
use super::classes::ClassId;
use super::plan::{SearchCache, plan};
use super::queue::Entry;
use super::requests::RequestState;
use super::round::Round;
use super::search::Finder;
use super::shape::usable;
use super::trial::{Basis, Trial};
use super::{Placer, State, World};
use crate::Config;
use crate::cluster::{Bits, Position, Room};
use crate::fairness::View;
use crate::id::{NodeId, RequestId};
use crate::resources::{Amount, Name};
use crate::time::Time;

#[derive(Clone, Default)]
pub(super) struct Holds {
    pub holder: Option<RequestId>,
    pub agents: Bits,
    /// The agents that are no longer held, and that classes have not been told of.
    pub released: Vec<Position>,
    /// Moves on whenever the held agents may have changed.
    pub version: u64,
    /// How many queued requests have waited since each moment. It is kept only with `hold_after`.
    waiting_since: BTreeMap<Time, usize>,
}

impl Holds {
    pub fn count_waiting(&mut self, since: Time, is_added: bool, config: &Config) {
        if config.hold_after.is_some() {
            let count = self.waiting_since.remove(&since).unwrap_or(0);
            let count = if is_added { count + 1 } else { count - 1 };
            self.waiting_since.extend((count > 0).then_some((since, count)));
        }
    }

    /// Whether the hold is free, and some request has waited long enough for it.
    #[inline]
    pub fn is_open(&self, now: Time, config: &Config) -> bool {
        let Some(wait) = config.hold_after.filter(|_| self.holder.is_none()) else { return false };
        self.waiting_since.keys().next().is_some_and(|since| since.after(wait) <= now)
    }

    fn set(&mut self, holder: Option<RequestId>, agents: Bits) {
        self.released.extend(self.agents.difference(&agents));
        if self.released.len() > 1024 {
            self.released.sort_unstable();
            self.released.dedup();
        }
        (self.holder, self.agents) = (holder, agents);
        self.version += 1;
    }

    /// Ends the request's hold, if it has it.
    pub fn end(&mut self, id: RequestId) {
        if self.holder == Some(id) {
            self.set(None, Bits::default());
        }
    }

    pub fn remove_agent(&mut self, position: Position) {
        self.agents.remove(position);
    }

    pub fn compact(&mut self, old: &[Position]) {
        self.agents = (0..old.len()).filter(|&new| self.agents.get(old[new])).collect();
        self.released.clear();
    }
}

impl State<'_> {
    fn has_waited(self, request: &RequestState) -> bool {
        let (since, now) = (request.progress().since, self.cluster.now());
        self.placer.config.hold_after.is_some_and(|wait| since.after(wait) <= now)
    }

    /// Whether quota would let the batch start if the agents were empty of others' tasks.
    fn is_within_quota_for_hold(self, member: NodeId, budget: &Budget) -> bool {
        let (quotas, role) = (&self.fairness.quotas, self.fairness.tree.role(member));
        let is_stopped = budget.caps.iter().any(|cap| {
            cap.is_over_limit(cap.need) || cap.need > quotas.plain_total(cap.index) - cap.promised
        });
        let fits_on_reservations = || {
            let reserved = |name| quotas.reserved_for(role, name);
            budget.caps.iter().all(|cap| !cap.is_over_limit(cap.need - reserved(&cap.name)))
        };
        !is_stopped || budget.has_reservations && fits_on_reservations()
    }

    /// Visits the usable agents that the request admits, each with how many of its tasks it could
    /// take if only those ran there.
    fn find_capacity<T>(
        self,
        (request, class): (&RequestState, ClassId),
        mut visit: impl FnMut(Position, u64) -> Option<T>,
    ) -> Option<T> {
        let (trial, budget, spent) =
            (Trial::new(self, Basis::Now), Budget::default(), Spent::new());
        let job = self.job(class, Some(request), &budget, &self.cluster.masks.usable);
        let finder = Finder::new(&trial, &job, 0, &spent)?;
        // Most agents share their total with the one before.
        let mut known = (Room::default(), finder.demand.shape.capacity(&Room::default(), None));
        finder.agents.find_map(0, |position| {
            let total = &self.cluster.at(position).total;
            if !total.is_same(&known.0.free) {
                known.0 = total.clone().into();
                known.1 = finder.demand.shape.capacity(&known.0, finder.role());
            }
            let capacity = known.1.min(finder.allowed_on(position)).min(finder.demand.tasks);
            (capacity > 0).then(|| visit(position, capacity))?
        })
    }

    fn could_ever_fit(self, request: &RequestState, class: ClassId) -> bool {
        let (key, mut room) = (self.placer.classes.key(class), 0);
        match self.placer.classes.get(class).could_fit {
            Some((version, could)) if version == self.cluster.version() && key.owner.is_none() => {
                could
            }
            _ if key.is_too_large(self.cluster) => false,
            _ => {
                let is_enough = |_, capacity| {
                    room += capacity;
                    (room >= key.tasks()).then_some(())
                };
                self.find_capacity((request, class), is_enough).is_some()
            }
        }
    }

    fn is_worth_holding_for(self, request: &RequestState, corrections: &Corrections) -> bool {
        let waiting = request.progress();
        waiting.class.is_some_and(|class| {
            let budget = self.budget(waiting.member, self.placer.classes.key(class), corrections);
            self.is_within_quota_for_hold(waiting.member, &budget)
                && self.could_ever_fit(request, class)
        })
    }

    /// The fewest agents that will suffice. Among those, the nearest to having room go first: by the
    /// greatest fraction that is missing of any name, for the tasks that the agent would take.
    fn agents_to_hold(self, request: &RequestState, class: ClassId) -> Bits {
        let key = self.placer.classes.key(class);
        let (shape, role, mut agents) =
            (&key.demands[0].shape, key.reserved_to.as_ref(), Vec::new());
        self.find_capacity((request, class), |position, capacity| {
            let room = self.cluster.room(position);
            let lack = |(name, need): &(Name, Amount)| {
                let need = need * Amount::from(capacity);
                let missing =
                    (need - usable(name, &room, role)).max(shape.missing(name, &room, role));
                (missing as f64 / need as f64).to_bits()
            };
            agents.push((shape.needs.iter().map(lack).max().unwrap_or(0), position, capacity));
            None::<()>
        });

        // The largest agents show how few will do. A nearer agent takes the place of the smallest
        // of those as long as the rest still suffice.
        let mut capacities: Vec<_> = agents.iter().map(|agent| agent.2).collect();
        capacities.sort_unstable();
        let (mut largest, mut room) = (BTreeMap::<u64, usize>::new(), 0);
        while let Some(capacity) = capacities.pop().filter(|_| room < key.tasks()) {
            *largest.entry(capacity).or_default() += 1;
            room += capacity;
        }
        let mut spare = room.saturating_sub(key.tasks());
        agents.sort_unstable();
        let mut held = Bits::default();
        for (_, position, capacity) in agents {
            let Some(&smallest) = largest.keys().next() else { break };
            let replaced = capacity.max(smallest);
            if let (Some(left), Some(count)) =
                (spare.checked_sub(replaced - capacity), largest.get_mut(&replaced))
            {
                (spare, *count) = (left, *count - 1);
                largest.retain(|_, count| *count > 0);
                held.insert(position);
            }
        }
        held
    }

    /// The usable agents that are not held for a request other than `id`.
    pub(super) fn agents_for(self, id: RequestId) -> Bits {
        let mut agents = self.cluster.masks.usable.clone();
        if self.placer.holds.holder != Some(id) {
            agents.remove_all(&self.placer.holds.agents);
        }
        agents
    }
}

impl Placer {
    /// Gives a request the hold, or chooses its agents afresh.
    pub(super) fn hold(&mut self, id: RequestId, world: &World<'_>) {
        let request = &self.requests[id];
        if let Some(class) = request.progress().class {
            let agents = self.state(world).agents_to_hold(request, class);
            self.holds.set(Some(id), agents);
        }
    }

    /// Chooses the hold's agents afresh, or ends it if it no longer serves.
    fn renew_hold(&mut self, world: &World<'_>, corrections: &Corrections) {
        let Some(id) = self.holds.holder else { return };
        match self.state(world).is_worth_holding_for(&self.requests[id], corrections) {
            true => self.hold(id, world),
            false => self.holds.end(id),
        }
    }

    /// The agents on which room is kept for some request, so that nothing may be offered there.
    pub fn kept_agents(&mut self, world: &mut World<'_>) -> Bits {
        if self.holds.holder.is_some() {
            self.follow_reservations(world);
            self.renew_hold(world, &self.state(world).corrections());
        }
        let mut kept = self.holds.agents.clone();
        kept.extend(self.claims.agents().map(|id| world.cluster[id].position));
        kept
    }

    /// Ends the hold if it must give way, so that the round awards it afresh.
    pub(super) fn yield_hold(&mut self, world: &World<'_>) {
        let Some(holder) = self.holds.holder.map(|id| &self.requests[id]) else { return };
        if holder.progress().spec.request.gang || holder.running == 0 {
            return;
        }
        let (state, tree) = (self.state(world), &world.fairness.tree);
        let rank = |request: &RequestState| {
            (tree.place_of(request.progress().member, View::Placement), request.progress().place)
        };
        let (own_rank, corrections) = (rank(holder), state.corrections());
        let gives_way = self.requests.table.iter().any(|(_, other)| {
            other.waiting.as_ref().is_some_and(|waiting| waiting.spec.request.gang)
                && state.has_waited(other)
                && rank(other) < own_rank
                && state.is_worth_holding_for(other, &corrections)
        });
        if gives_way {
            self.holds.end(holder.id);
        }
    }
}

impl Round<'_, '_> {
    #[inline]
    pub fn may_anyone_hold(&self) -> bool {
        self.placer.holds.is_open(self.world.cluster.now(), &self.placer.config)
    }

    /// Whether a request that does not fit may take the hold now.
    pub fn may_hold(&mut self, member: NodeId, entry: Entry, budget: &Budget) -> bool {
        let (state, request) = (self.state(), &self.placer.requests[entry.request]);
        if !self.may_anyone_hold() || !state.is_within_quota_for_hold(member, budget) {
            return false;
        }
        if !state.has_waited(request) || self.placer.claims.tasks_of(entry.request) > 0 {
            // Those behind it came later, unless it has been served or has a claim.
            if request.numbered > 0 || self.placer.claims.tasks_of(entry.request) > 0 {
                self.placer.queues[member].promote_follower(entry);
            }
            return false;
        }
        let known = (state.cluster.version(), state.could_ever_fit(request, entry.class));
        self.placer.classes.get_mut(entry.class).could_fit = Some(known);
        known.1
    }

    /// Places the holder if it fits, on its own agents or on any others.
    pub fn serve_holder(&mut self) {
        let Some(id) = self.placer.holds.holder else { return };
        let (state, request) = (self.state(), &self.placer.requests[id]);
        let planned = request.progress().class.and_then(|class| {
            let key = self.placer.classes.key(class);
            let budget = state.budget(request.progress().member, key, &self.corrections);
            let job = state.job(class, Some(request), &budget, &state.cluster.masks.usable);
            let planned = plan(&mut self.trial(), &job, &mut SearchCache::default());
            planned.ok().filter(|_| self.has_capacity_for(key.tasks()))
        });
        if let Some(plan) = planned {
            self.placer.holds.end(id);
            self.placer.commit(id, plan, self.world, &mut self.outcome.placements);
        }
        self.placer.renew_hold(self.world, &self.corrections);
    }
}
