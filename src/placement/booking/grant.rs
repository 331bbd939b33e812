//! Who gets a booking, where in the line it stands, and when it is lost.
//!
//! A booking is granted at its request's turn, and stands last. It keeps its place however shares
//! change afterwards. Only a *newcomer* can pass it: a request that has just waited long enough, and is
//! ahead of it in the order. A lower share alone does not pass anyone's first booking, or a stream of
//! small newcomers could put that off for ever.

use super::{Booking, Charge, Rank};
use crate::cluster::ResourceVector;
use crate::fairness::{Fairness, Sign, View};
use crate::id::{NodeId, RequestId};
use crate::placement::budget::{Budget, Corrections};
use crate::placement::queue::Entry;
use crate::placement::requests::RequestState;
use crate::placement::round::Round;
use crate::placement::{Placer, State, World};
use crate::resources::{Amount, Name};
use crate::time::Time;
use crate::{Ordering, Quantity, Resource, Resources};

impl State<'_> {
    fn has_waited(self, request: &RequestState) -> bool {
        let (waiting, now) = (request.progress(), self.cluster.now());
        let wait = self.placer.config.hold_after;
        waiting.cooldown_until <= now && wait.is_some_and(|wait| waiting.since.after(wait) <= now)
    }

    /// The budget of a waiting request that is in a queue. Its own booking does not count against it.
    pub(in crate::placement) fn budget_of(
        self,
        request: &RequestState,
        key: &crate::placement::classes::ClassKey,
        corrections: &Corrections,
    ) -> Budget {
        let mut budget = self.budget(request.progress().member, key, corrections);
        if let Some(charge) =
            self.placer.bookings.of(request.id).and_then(|booking| booking.charge.as_ref())
        {
            for cap in &mut budget.caps {
                cap.limit = cap.limit.map(|limit| limit + charge.resources.amount(&cap.name));
            }
        }
        budget
    }

    /// Whether quota would let the batch start if the agents were empty of others' tasks.
    fn is_within_quota_to_book(self, member: NodeId, budget: &Budget) -> bool {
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

    pub(super) fn is_worth_booking(
        self,
        request: &RequestState,
        corrections: &Corrections,
    ) -> bool {
        let waiting = request.progress();
        waiting.class.is_some_and(|class| {
            let budget = self.budget_of(request, self.placer.classes.key(class), corrections);
            self.is_within_quota_to_book(waiting.member, &budget)
                && self.could_ever_fit(request, class)
        })
    }

    /// Whether a newcomer may pass the booking at `rank`.
    fn passes(self, id: RequestId, rank: Rank) -> bool {
        let (line, tree) = (&self.placer.bookings.line, &self.fairness.tree);
        let member_of = |id: RequestId| self.placer.requests[id].progress().member;
        let [ours, theirs] =
            [id, line[&rank].request].map(|id| self.placer.requests[id].progress());
        let is_same_role = tree.parent(ours.member) == tree.parent(theirs.member);
        let is_by_share = !is_same_role
            || (ours.place.priority == theirs.place.priority
                && tree.ordering(ours.member) != Ordering::Fifo);
        let is_of_their_side = |other: &Booking| match is_same_role {
            true => member_of(other.request) == theirs.member,
            false => tree.parent(member_of(other.request)) == tree.parent(theirs.member),
        };
        self.precedes(id, line[&rank].request)
            && (!is_by_share || line.range(..rank).rev().any(|(_, other)| is_of_their_side(other)))
    }

    /// Whether one waiting request comes before another, by summed shares.
    fn precedes(self, one: RequestId, other: RequestId) -> bool {
        let ([one, other], tree) =
            ([one, other].map(|id| self.placer.requests[id].progress()), &self.fairness.tree);
        if tree.parent(one.member) == tree.parent(other.member)
            && one.place.priority != other.place.priority
        {
            return one.place < other.place;
        }
        let [ours, theirs] =
            [one, other].map(|w| (tree.place_of(w.member, View::Placement), w.place));
        ours < theirs
    }
}

impl Placer {
    /// Counts a booking toward its role's limits and, if there may be several, in the order.
    pub(super) fn charge_booking(&mut self, rank: Rank, fairness: &mut Fairness) {
        let booking = &self.bookings.line[&rank];
        let waiting = self.requests[booking.request].progress();
        let Some(class) = waiting.class.filter(|_| self.uses_time() && booking.charge.is_none())
        else {
            return;
        };
        let scalar = |(name, need): &(Name, Amount)| {
            Resource::scalar(name.as_str(), Quantity::saturating(*need).min(Quantity::MAX_SCALAR))
                .ok()
        };
        let resources =
            Resources::sum(self.classes.key(class).totals.iter().filter_map(scalar).collect());
        let vector = match self.config.most_bookings() {
            1 => ResourceVector::default(),
            _ => fairness.dimensions.vector(&resources),
        };
        let (member, booking) = (waiting.member, self.bookings.at(rank));
        booking.charge = Some(Charge { member, resources, vector });
        booking.count(Sign::Plus, fairness);
    }

    /// Takes the requests that have newly waited long enough.
    pub(in crate::placement) fn take_newcomers(&mut self, now: Time) -> Vec<RequestId> {
        let (Some(wait), mut ripe) = (self.config.hold_after, Vec::new()) else {
            return Vec::new();
        };
        while let Some(&(_, id)) =
            self.bookings.newcomers.first().filter(|first| first.0.after(wait) <= now)
        {
            self.bookings.newcomers.pop_first();
            self.requests[id].progress_mut().is_newcomer = false;
            ripe.push(id);
        }
        ripe
    }

    /// Ends the holds that have lasted `hold_limit`.
    pub(in crate::placement) fn lapse_holds(&mut self, world: &mut World<'_>) {
        let (Some(limit), now) = (self.config.hold_limit, world.cluster.now()) else { return };
        let lapsed = self
            .bookings
            .iter()
            .filter(|b| b.lapses_at(&self.config).is_some_and(|time| time <= now));
        for id in lapsed.map(|booking| booking.request).collect::<Vec<_>>() {
            self.end_booking(id, world);
            self.requests[id].progress_mut().cooldown_until = now.after(limit);
            self.bookings.cooldowns.insert(now.after(limit));
        }
        self.bookings.cooldowns.retain(|&until| until > now);
    }

    /// Without time, a hold for one more task of a request that already runs some gives way to a gang
    /// that is ahead of it and has waited too. Otherwise an endless stream could make the gang wait twice.
    pub(in crate::placement) fn yield_hold(&mut self, world: &mut World<'_>) {
        let holder = self.bookings.iter().next().filter(|_| !self.uses_time());
        let Some(holder) = holder.map(|booking| &self.requests[booking.request]) else { return };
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
                && state.is_worth_booking(other, &corrections)
        });
        if gives_way {
            self.end_booking(holder.id, world);
        }
    }
}

impl Round<'_, '_> {
    #[inline]
    pub fn may_anyone_book(&self) -> bool {
        self.placer.bookings.is_open(self.world.cluster.now(), &self.placer.config)
    }

    pub fn could_ever_fit(&mut self, id: RequestId) -> bool {
        let (state, request) = (self.state(), &self.placer.requests[id]);
        let Some(class) = request.progress().class else { return false };
        let known = (state.agents_version(), state.could_ever_fit(request, class));
        self.placer.classes.get_mut(class).could_fit = Some(known);
        known.1
    }

    /// Whether a request that does not fit may get a booking now.
    pub fn may_book(&mut self, member: NodeId, entry: Entry, budget: &Budget) -> bool {
        let (state, request) = (self.state(), &self.placer.requests[entry.request]);
        if !self.may_anyone_book() || !state.is_within_quota_to_book(member, budget) {
            return false;
        }
        let has_room_kept = self.placer.claims.tasks_of(request.id) > 0
            || self.placer.bookings.of(request.id).is_some();
        if !state.has_waited(request) || has_room_kept {
            // Later requests of this kind have waited less, unless this one is out for a reason of its own.
            if request.numbered > 0
                || has_room_kept
                || request.progress().cooldown_until != Time::default()
            {
                self.placer.queues[member].promote_follower(entry);
            }
            return false;
        }
        // Room that is free already would only stand idle until quota lets the batch start.
        let lacks_only_quota =
            self.placer.uses_time() && budget.forbids() && self.has_room(entry.class);
        !lacks_only_quota
            && !self.unbookable.contains(&(entry.class, entry.duration))
            && self.could_ever_fit(entry.request)
    }

    /// Books a request last in the line. It fails if the holds ahead have left too few agents.
    pub fn book(&mut self, member: NodeId, entry: Entry) -> bool {
        let held = self.placer.bookings.held.clone();
        let rank = self.placer.add_booking(entry.request, None, self.world);
        self.placer.bookings.read_changes(self.world.cluster);
        let is_booked = self.plan_booking(rank, &held, None);
        // What the last booking keeps makes no difference to those ahead of it.
        self.placer.bookings.read = self.world.cluster.changes.mark();
        if is_booked {
            self.placer.queues[member].promote_follower(entry);
        } else {
            self.placer.end_booking(entry.request, self.world);
            self.unbookable.insert((entry.class, entry.duration));
        }
        self.world.fairness.tree.refresh(View::Placement);
        is_booked
    }

    /// Ends the bookings that quota or the agents no longer allow, from the last on.
    pub(super) fn end_futile_bookings(&mut self) {
        for (rank, id) in self
            .placer
            .bookings
            .line
            .iter()
            .map(|(&rank, b)| (rank, b.request))
            .rev()
            .collect::<Vec<_>>()
        {
            self.placer.charge_booking(rank, self.world.fairness);
            if !(self.could_ever_fit(id)
                && self.state().is_worth_booking(&self.placer.requests[id], &self.corrections))
            {
                self.placer.end_booking(id, self.world);
            }
        }
    }

    /// Gives places in the line to the newcomers that do not fit, and are ahead of some booking.
    pub(super) fn admit_newcomers(&mut self, mut newcomers: Vec<RequestId>) {
        let Some((&last, _)) = self.placer.bookings.line.last_key_value() else { return };
        let most = self.placer.config.most_bookings();
        self.placer.bookings.at(last).count(Sign::Minus, self.world.fairness);
        let state = self.state();
        newcomers.retain(|&id| {
            let request =
                state.placer.requests.table.get(id).filter(|request| request.waiting.is_some());
            request.is_some_and(|request| state.has_waited(request))
                && state.placer.claims.tasks_of(id) == 0
                && state.placer.bookings.of(id).is_none()
                && state.passes(id, last)
        });
        // Members take turns, so that one with many newcomers does not use up all the tries.
        let waiting = |id: RequestId| state.placer.requests[id].progress();
        newcomers.sort_by_key(|&id| (waiting(id).member, waiting(id).place));
        let by_member = newcomers.chunk_by(|&a, &b| waiting(a).member == waiting(b).member);
        let in_turns = by_member.flat_map(|ids| ids.iter().enumerate().take(2 * most));
        let mut in_turns: Vec<_> = in_turns
            .map(|(turn, &id)| {
                (
                    turn,
                    std::cmp::Reverse(waiting(id).spec.request.priority),
                    waiting(id).place.age,
                    id,
                )
            })
            .collect();
        in_turns.sort_unstable();
        self.placer.bookings.at(last).count(Sign::Plus, self.world.fairness);
        let mut tries = 2 * most;
        for (.., id) in in_turns {
            if tries > 0 && self.could_ever_fit(id) && !self.fits_now(id) {
                tries -= 1;
                self.pass_those_behind(id);
            }
        }
        while self.placer.bookings.line.len() > most {
            let last = self
                .placer
                .bookings
                .line
                .values()
                .next_back()
                .expect("the line is too long")
                .request;
            self.placer.end_booking(last, self.world);
        }
    }

    /// A booking is compared as if neither it nor those behind it had been granted.
    fn pass_those_behind(&mut self, id: RequestId) {
        let mut passed = None;
        for (&rank, booking) in self.placer.bookings.line.iter().rev() {
            booking.count(Sign::Minus, self.world.fairness);
            if !self.placer.state(self.world).passes(id, rank) {
                booking.count(Sign::Plus, self.world.fairness);
                break;
            }
            passed = Some(rank);
        }
        let Some(first) = passed else { return };
        let is_worth_booking =
            self.state().is_worth_booking(&self.placer.requests[id], &self.corrections);
        self.placer
            .bookings
            .line
            .range(first..)
            .for_each(|(_, booking)| booking.count(Sign::Plus, self.world.fairness));
        if is_worth_booking {
            self.placer.add_booking(id, passed, self.world);
        }
    }
}
