//! One member's turn: its requests are tried in order, until one is placed, claims room or is booked.

use super::Round;
use crate::cluster::Position;
use crate::fairness::{Pass, View};
use crate::id::NodeId;
use crate::placement::Placer;
use crate::placement::budget::Budget;
use crate::placement::plan::{Rejection, plan};
use crate::placement::queue::{Entry, QueueKind};
use crate::placement::trial::Caches;
use crate::{Limits, prefetch};

/// From this many placements on, it pays to count how many more are wanted.
const LARGE_ROUND: usize = 2048;

/// Room for so many placements is only a few megabytes, which stay untouched if fewer fit.
const FIRST_RESERVE: usize = 1 << 17;

/// What a member's turn comes to.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    /// It has taken room, by a placement or a claim. If that is on one agent, this is the agent.
    Took(Option<Position>),
    /// It has got a booking, or has let go of one.
    ChangedBookings,
    /// Its next request must wait for those of a higher priority in its role.
    Deferred,
    Nothing,
}

impl Round<'_, '_> {
    /// The member's next request that takes part in `pass`, with its budget.
    #[inline(always)]
    fn next_request(
        &mut self,
        member: NodeId,
        pass: Pass,
        may_evict: bool,
    ) -> Result<(Entry, Budget), Turn> {
        let wants_blocked_too = may_evict || self.may_anyone_book();
        let has_quota = self.world.fairness.quotas.are_set();
        loop {
            let Placer { queues, classes, passes, .. } = &mut *self.placer;
            let (Caches { gaps, outlines, .. }, now) =
                (self.caches.get_mut(), self.world.cluster.now());
            let has_gaps = !gaps.is_empty();
            if !wants_blocked_too
                && queues[member].cursor.current.is_none()
                && !has_gaps
                && classes.are_all_blocked()
            {
                return Err(Turn::Nothing);
            }
            let is_worth_a_turn = |kind: QueueKind| {
                wants_blocked_too
                    || !classes.is_blocked(kind.0)
                    || (has_gaps && gaps.may_suit(kind, now, classes, outlines))
            };
            let entry = queues[member].next(*passes, is_worth_a_turn).ok_or(Turn::Nothing)?;
            let (priority, tree) = (entry.place.priority.0, &mut self.world.fairness.tree);
            if self.priorities.defer_if_below(member, priority, tree) {
                return Err(Turn::Deferred);
            }
            let (state, key) = (self.state(), self.placer.classes.key(entry.class));
            let has_lost_its_gang =
                key.joins_gang && self.placer.requests[entry.request].open_gang.is_none();
            if has_lost_its_gang || self.placer.is_fully_claimed(entry.request) {
                self.placer.queues[member].promote_follower(entry);
            } else if pass == Pass::Everyone || state.goes_first(member, key) {
                let budget = match has_quota {
                    true => state.budget_of(
                        &self.placer.requests[entry.request],
                        key,
                        &self.corrections,
                    ),
                    false => Budget::default(),
                };
                if has_quota && !may_evict && budget.forbids() && state.is_at_limit(member) {
                    return Err(Turn::Nothing);
                }
                return Ok((entry, budget));
            } else if !state.is_owed_anything(member) {
                return Err(Turn::Nothing);
            }
            self.placer.queues[member].pass_over(entry);
        }
    }

    /// What the member's turn would come to, if it is plain that it would do nothing.
    pub(super) fn would_not_act(&mut self, member: NodeId, pass: Pass) -> Option<Turn> {
        let may_evict = self.may_evict(member);
        loop {
            let (entry, budget) = match self.next_request(member, pass, may_evict) {
                Ok(next) => next,
                Err(turn) => return Some(turn),
            };
            if self.fits(entry, &budget) || may_evict || self.may_book(member, entry, &budget) {
                return None;
            }
            self.placer.queues[member].pass_over(entry);
        }
    }

    #[inline]
    pub(super) fn take_turn(&mut self, member: NodeId, pass: Pass) -> Turn {
        let may_evict = self.may_evict(member);
        loop {
            if may_evict
                && pass == Pass::Everyone
                && self.placer.queues[member].cursor.current.is_none()
            {
                self.pass_over_refused(member);
            }
            let (entry, budget) = match self.next_request(member, pass, may_evict) {
                Ok(next) => next,
                Err(turn) => return turn,
            };
            if !self.has_capacity_for(self.placer.classes.key(entry.class).tasks()) {
                self.placer.queues[member].pass_over(entry);
                continue;
            }
            let bookings = self.placer.bookings.version;
            if let Some(turn) = self.try_to_place(member, entry, &budget) {
                return if bookings == self.placer.bookings.version {
                    turn
                } else {
                    Turn::ChangedBookings
                };
            }
            if may_evict && self.try_to_claim(entry, &budget) {
                self.world.fairness.tree.refresh(View::Placement);
                return if bookings == self.placer.bookings.version {
                    Turn::Took(None)
                } else {
                    Turn::ChangedBookings
                };
            }
            let may_book = self.may_book(member, entry, &budget);
            self.placer.queues[member].pass_over(entry);
            if may_book && self.book(member, entry) {
                return Turn::ChangedBookings;
            }
        }
    }

    /// Places the request's next batch if it fits.
    #[inline]
    fn try_to_place(&mut self, member: NodeId, entry: Entry, budget: &Budget) -> Option<Turn> {
        // Parts that fit no empty cluster together would be searched for in every round.
        let has_parts = self.placer.classes.key(entry.class).demands.len() > 1;
        if budget.forbids() || (has_parts && !self.could_ever_fit(entry.request)) {
            return None;
        }
        let mut cache = self.placer.queues[member].cursor.take_cache(self.placer.bookings.version);
        let has_gaps = !self.caches.get_mut().gaps.is_empty();
        let mut planned =
            match has_gaps.then(|| self.plan_in_gaps(entry, budget, &mut cache)).flatten() {
                Some(planned) => planned,
                None if self.placer.classes.is_blocked(entry.class) => return None,
                None => {
                    let (request, only_on) =
                        (Some(&self.placer.requests[entry.request]), self.only_on(entry.class));
                    let mut job =
                        self.state().job(entry.class, request, budget, &self.placer.unrestricted);
                    job.only_on = only_on.as_ref();
                    plan(&mut self.trial(), &job, &mut cache)
                }
            };
        match &mut planned {
            Ok(plan) => {
                self.placer.queues[member].cursor.keep_cache(cache);
                let only = (plan.len() == 1).then(|| plan[0].position);
                self.reserve_placements();
                self.placer.commit(entry.request, plan, self.world, &mut self.outcome.placements);
                Some(Turn::Took(only))
            }
            Err(rejection) => {
                // The next request of this class may fit, if this one's own claims were in its way.
                let is_certain = !budget.depends_on_agent
                    && *rejection != Rejection::Quota
                    && self.placer.classes.key(entry.class).demands.len() == 1
                    && self.placer.claims.tasks_of(entry.request) == 0;
                if is_certain {
                    self.placer.classes.block(entry.class);
                } else if self.has_room(entry.class) || has_gaps {
                    self.placer.queues[member].promote_follower(entry);
                }
                None
            }
        }
    }

    /// Doubling would copy a large round's lists once over, into pages that must be zeroed first.
    #[inline]
    fn reserve_placements(&mut self) {
        let (placements, placer) = (&mut self.outcome.placements, &mut *self.placer);
        let placed = placements.len();
        // The count visits every member, so the round must have paid for that.
        if placed == placements.capacity() && placed >= LARGE_ROUND.max(placer.queues.len() / 8) {
            let wanted: i128 = placer.queues.iter().map(|queue| queue.wanted).sum();
            let most = (8 * placed).max(FIRST_RESERVE).min(Limits::PLACEMENTS - placed);
            let more = wanted.min(most as i128) as usize;
            placements.reserve(more);
            // A little to spare keeps the next small round from having to move the whole table.
            placer.tasks.table.reserve(more + more / 4);
        }
    }

    /// A turn follows a chain of pointers from its member. This fetches one link for each of the
    /// next few members, so that a link has arrived before it is followed.
    #[inline]
    pub(super) fn prefetch_upcoming(&self) {
        let (tree, placer) = (&self.world.fairness.tree, &*self.placer);
        let Some([first, second, third, fourth]) = placer.hierarchy.upcoming(tree) else { return };
        let current = |member: NodeId| placer.queues[member].cursor.current;
        prefetch::all(&placer.queues[fourth]);
        if let Some(entry) = current(third) {
            placer.requests.table.prefetch(entry.request);
            placer.classes.prefetch(entry.class);
        }
        if let Some(entry) = current(second) {
            tree.prefetch(second);
            prefetch::all(placer.classes.key(entry.class));
        }
        if let Some(entry) = current(first) {
            let request = &placer.requests[entry.request];
            placer.queues[first].cursor.prefetch();
            placer.classes.key(entry.class).demands[0].shape.prefetch();
            prefetch::counts(&*request.name);
            prefetch::end(&request.tasks.in_order);
            request.tasks.in_order.last().into_iter().for_each(|last| prefetch::line(last));
            tree.role(first).prefetch();
        }
    }
}
