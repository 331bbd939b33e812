//! What quota lets a request take.

use super::requests::Demand;
use crate::Allocator;
use crate::fairness::plain_amount;
use crate::resources::{Amount, Name, Resources};

/// One metered name that a request asks for.
pub(in crate::allocator) struct Share {
    pub name: Name,
    pub index: usize,
    pub need: Amount,
    pub due: Amount,
    /// What the limits on its path leave.
    pub room: Option<Amount>,
    /// What others' guarantees leave, if they hold any back. Either may be negative.
    pub unpromised: Option<Amount>,
}

/// Caps on the plain resources of a request's next task. What is reserved already counts.
#[derive(Default)]
pub(in crate::allocator) struct Budget {
    pub shares: Vec<Share>,
    /// Its role can use reservations, so the caps may not bind.
    pub has_reservations: bool,
}

impl Share {
    /// By how much `amount` passes the limits, and what guarantees leave.
    pub fn excess(&self, amount: Amount) -> (Amount, Amount) {
        let over_limit = self.room.map_or(0, |room| amount - room);
        let beyond_due = self.unpromised.filter(|_| amount > self.due);
        let over_headroom = beyond_due.map_or(0, |unpromised| amount - self.due - unpromised);
        if amount == 0 { (0, 0) } else { (over_limit.max(0), over_headroom.max(0)) }
    }
}

impl Budget {
    /// Zero if `taken` is within the budget.
    #[inline]
    pub fn excess(&self, taken: &Resources) -> Amount {
        let excess = |share: &Share| share.excess(plain_amount(taken, &share.name));
        self.shares.iter().map(excess).map(|(limit, headroom)| limit + headroom).sum()
    }

    /// Whether `tasks` more are out of the question, wherever they would go.
    pub fn forbids(&self, tasks: u64) -> bool {
        let passes = |share: &Share| share.excess(share.need * Amount::from(tasks)) != (0, 0);
        !self.has_reservations && self.shares.iter().any(passes)
    }

    pub fn is_owed(&self) -> bool {
        self.shares.iter().any(|share| share.due > 0)
    }
}

impl Allocator {
    /// Whether the request may borrow idle guarantees. Nothing is lent while room is being made
    /// for someone, or the borrower would take it back.
    pub(in crate::allocator) fn may_borrow(&self, demand: &Demand) -> bool {
        self.config.preemption && demand.spec.preemptible && self.placer.claims.is_empty()
    }

    /// `excess` is that of [`Allocator::excess`].
    #[inline(always)]
    pub(in crate::allocator) fn budget(
        &self,
        demand: &Demand,
        lend: bool,
        excess: &[Amount],
    ) -> Budget {
        match self.fairness.quotas.are_set() {
            true => self.budget_under_quota(demand, lend, excess),
            false => Budget::default(),
        }
    }

    fn budget_under_quota(&self, demand: &Demand, lend: bool, excess: &[Amount]) -> Budget {
        let quotas = &self.fairness.quotas;
        let role = &self.members.recipients[demand.member].role;
        let allowances = quotas.allowances(role, lend);
        let share = |(name, need): &(Name, Amount)| {
            let index = quotas.index_of(name)?;
            let (allowance, owed) = (allowances[index], quotas.owed(index));
            let unpromised = (!lend && owed > allowance.due)
                .then(|| quotas.unheld(index) + excess[index] - owed);
            Some(Share {
                name: name.clone(),
                index,
                need: *need,
                due: allowance.due,
                room: allowance.room,
                unpromised,
            })
        };
        let shares = demand.ask.needs.iter().filter_map(share).collect();
        Budget { shares, has_reservations: quotas.has_reservations(role) }
    }
}
