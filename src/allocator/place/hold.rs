//! The hold, which keeps agents for one request that has waited long, so that it is not starved.
//!
//! A request takes the hold at its turn if it does not fit, has waited `hold_after` since it was
//! sent or last had a task placed, could fit on the agents if they were empty, and is within its
//! limits. The holder is tried first in each round, and placing a task or its gang ends the hold.
//!
//! A hold for one more task of a request that already runs some gives way to a gang that is ahead
//! of it and has waited too. Otherwise an endless stream could make the gang wait twice.

use std::collections::BTreeMap;

use super::ask::Ask;
use super::budget::Budget;
use super::requests::Demand;
use crate::Allocator;
use crate::cluster::{Bits, Intersection, Position};
use crate::fairness::View;
use crate::id::RequestId;
use crate::resources::Amount;

impl Allocator {
    pub(super) fn may_hold(&self, demand: &Demand, budget: &Budget) -> bool {
        self.has_waited(demand)
            && self.placer.hold.is_none()
            && self.is_worth_holding_for(demand, budget)
    }

    fn has_waited(&self, demand: &Demand) -> bool {
        self.config.hold_after.is_some_and(|wait| demand.since.after(wait) <= self.now)
    }

    /// Ends the hold if it must give way, so that the round awards it afresh.
    pub(super) fn yield_hold(&mut self) {
        let Some(holder) = self.placer.hold.map(|id| &self.placer.requests[id]) else { return };
        if holder.spec.gang || holder.running == 0 {
            return;
        }
        let tree = &self.fairness.tree;
        let place = tree.place_of(holder.member, View::Placement);
        let is_ahead = |gang: &Demand| {
            tree.is_wanted(gang.member, View::Placement)
                && (tree.place_of(gang.member, View::Placement), gang.age)
                    < (place.clone(), holder.age)
        };
        let budget = |gang| self.budget(gang, self.may_borrow(gang), &self.excess());
        let gives_way = self.placer.requests.iter().any(|(_, other)| {
            other.spec.gang
                && other.wanted() > 0
                && self.has_waited(other)
                && is_ahead(other)
                && self.is_worth_holding_for(other, &budget(other))
        });
        if gives_way {
            self.drop_hold();
        }
    }

    fn is_worth_holding_for(&self, demand: &Demand, budget: &Budget) -> bool {
        let is_stopped = budget.shares.iter().any(|share| {
            let need = share.need * Amount::from(demand.batch());
            let promised =
                share.unpromised.map_or(0, |_| self.fairness.quotas.owed(share.index) - share.due);
            share.excess(need).0 > 0
                || need > self.fairness.quotas.plain_total(share.index) - promised
        });
        (!is_stopped || budget.has_reservations && self.fits_on_reservations(demand, budget))
            && self.could_ever_fit(demand)
    }

    /// Whether what is reserved to the role would make up for what its limits lack.
    fn fits_on_reservations(&self, demand: &Demand, budget: &Budget) -> bool {
        let role = &self.members.recipients[demand.member].role;
        budget.shares.iter().all(|share| {
            let reserved = self.fairness.quotas.reserved_for(role, &share.name);
            share.excess((share.need * Amount::from(demand.batch()) - reserved).max(0)).0 == 0
        })
    }

    /// The open agents that the request admits, each with how many tasks it could take if empty.
    fn find_capacity<T>(
        &self,
        demand: &Demand,
        mut visit: impl FnMut(Position, u64) -> Option<T>,
    ) -> Option<T> {
        let role = &self.members.recipients[demand.member].role;
        let mut sieve = Intersection::new(&self.masks.open);
        demand.gate.into_iter().for_each(|gate| sieve.require(self.masks.gates.get(gate).1));
        sieve.find_map(0, |position| {
            let id = self.fleet.ledger(position).agent;
            let capacity = demand
                .ask
                .capacity(&self.agents[id].total, role)
                .min(demand.allowed_on(&self.agents[id]));
            (capacity > 0).then(|| visit(position, capacity.min(demand.batch())))?
        })
    }

    fn could_ever_fit(&self, demand: &Demand) -> bool {
        let mut room = 0;
        let enough = self.find_capacity(demand, |_, capacity| {
            room += capacity;
            (room >= demand.batch()).then_some(())
        });
        enough.is_some()
    }

    pub(super) fn drop_hold(&mut self) {
        self.placer.hold = None;
        self.placer.held.clear();
        self.placer.loosen();
    }

    /// Chooses the hold's agents afresh, or ends it if it no longer serves.
    pub(super) fn renew_hold(&mut self, excess: &[Amount]) {
        let Some(id) = self.placer.hold else { return };
        let demand = &self.placer.requests[id];
        match self
            .is_worth_holding_for(demand, &self.budget(demand, self.may_borrow(demand), excess))
        {
            true => self.take_hold(id),
            false => self.drop_hold(),
        }
    }

    pub(super) fn take_hold(&mut self, id: RequestId) {
        self.settle_room();
        let held = self.cover(&self.placer.requests[id]);
        if self.placer.held.difference(&held).next().is_some() {
            self.placer.loosen();
        }
        (self.placer.hold, self.placer.held) = (Some(id), held);
    }

    /// The fewest agents that will suffice. Among those, the nearest to having room go first: by the
    /// greatest fraction that is missing of any name, for the tasks that the agent would take.
    fn cover(&self, demand: &Demand) -> Bits {
        let role = &self.members.recipients[demand.member].role;
        let mut agents = Vec::new();
        self.find_capacity(demand, |position, capacity| {
            let free = self.fleet.ledger(position).free();
            let lack = |(name, need): &(_, Amount)| {
                let need = need * Amount::from(capacity);
                let missing = (need - Ask::usable(name, &free, role))
                    .max(demand.ask.missing(name, &free, role));
                (missing as f64 / need as f64).to_bits()
            };
            agents.push((demand.ask.needs.iter().map(lack).max().unwrap_or(0), position, capacity));
            None::<()>
        });

        // The largest agents show how few will do. A nearer agent takes the place of the smallest
        // of those as long as the rest still suffice.
        let mut capacities: Vec<_> = agents.iter().map(|agent| agent.2).collect();
        capacities.sort_unstable();
        let (mut largest, mut room) = (BTreeMap::<u64, usize>::new(), 0);
        while let Some(capacity) = capacities.pop().filter(|_| room < demand.batch()) {
            *largest.entry(capacity).or_default() += 1;
            room += capacity;
        }
        let mut spare = room.saturating_sub(demand.batch());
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
}
