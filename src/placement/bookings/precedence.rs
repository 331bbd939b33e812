//! Where a batch stands in the line, and so which bookings it must leave room for.

use super::{BookedTask, Booking, BookingId, Doubts, Scene, Wait};
use crate::Role;
use crate::api::{Ground, Rank, Start, Tier};
use crate::cluster::{Bits, Position};
use crate::fairness::{QuotaOutlook, Sign};
use crate::placement::model::{ClassKey, Grade, RequestState};
use crate::time::Time;

/// Where a batch stands in the line, which says which bookings bind it.
#[derive(Clone, Copy)]
pub struct Precedence<'a> {
    pub rank: Rank,
    /// Within a role, grade goes before rank.
    role: Option<(&'a Role, Grade)>,
    /// Within a tier, a booking whose victims are stopping goes before all others.
    are_victims_stopping: bool,
    /// The batch's own booking.
    pub own: Option<BookingId>,
    /// The bookings behind it bind it too, if they have a time.
    keeps_times: bool,
    /// It is a booked batch in its own room, with a time.
    has_booked_time: bool,
    /// The bookings that have no time let it into their room.
    is_guest: bool,
    /// It holds no name that its role is guaranteed, so it passes no owed booking that is imminent.
    /// It could not evict that batch once it ran, and would only lose the room to another role again.
    is_never_owed: bool,
    pub doubts: Doubts,
}

impl<'a> Precedence<'a> {
    pub const FIRST: Rank = Rank { tier: Tier::Repair, place: 0 };
    const FIRST_OTHER: Rank = Rank { tier: Tier::Other, place: 0 };
    pub(super) const LAST: Rank = Rank { tier: Tier::Other, place: u64::MAX };

    /// No booking binds it.
    pub const AHEAD_OF_ALL: Self =
        Self { rank: Self::FIRST, are_victims_stopping: true, ..Self::BEHIND_ALL };
    /// Every booking binds it.
    pub const BEHIND_ALL: Self = Self {
        rank: Self::LAST,
        role: None,
        are_victims_stopping: false,
        own: None,
        keeps_times: false,
        has_booked_time: false,
        is_guest: false,
        is_never_owed: false,
        doubts: Doubts { overdue_at: Time(0), gang: None },
    };

    /// A batch of a waiting request, as far as that does not depend on the line.
    fn of_batch(scene: Scene<'_>, request: &RequestState, role: &'a Role, key: &ClassKey) -> Self {
        let waiting = request.progress();
        Self {
            role: Some((role, waiting.grade())),
            is_never_owed: scene.model.has_priorities() && is_never_owed(scene, role, key),
            doubts: Doubts { gang: waiting.repair.map(|repair| repair.gang), ..Doubts::default() },
            ..Self::BEHIND_ALL
        }
    }

    /// Where a booked batch stands when it looks for other room.
    pub fn of_booking(scene: Scene<'_>, booking: &'a Booking) -> Self {
        let batch =
            Self::of_batch(scene, scene.request(booking.request), &booking.role, &booking.key);
        let this = Self { rank: booking.rank, own: Some(booking.id), ..batch };
        match booking.kept.ground {
            Ground::Eviction => this.doubting_overdue(scene.now()),
            // Those behind it have been told their times while it kept no room. Only a guarantee that
            // may be taken back comes before those.
            Ground::Limit | Ground::Guarantees
                if booking.rank.tier == Tier::Other
                    || !scene.model.config().takes_back_guarantees() =>
            {
                this.keeping_times()
            }
            _ if booking.kept.is_place_only() => this.keeping_times(),
            _ => this,
        }
    }

    /// Where a booked batch stands when it looks for a gain. One that has room delays nobody for that.
    pub fn to_improve(scene: Scene<'_>, booking: &'a Booking) -> Self {
        let this = Self::of_booking(scene, booking);
        if booking.kept.is_quota_only() { this } else { this.keeping_times() }
    }

    /// Where it stands to start elsewhere. Victims that are stopping for it would do so for nothing, if it took
    /// room that another booking keeps.
    pub fn to_start(scene: Scene<'_>, booking: &'a Booking) -> Self {
        match booking.kept.start {
            Start::AfterVictims => Self::BEHIND_ALL.with_own(Some(booking.id)),
            _ => Self::to_improve(scene, booking),
        }
    }

    /// Where it stands in the room that it has. A victim that is slow to stop then delays the bookings
    /// that follow it there, and brings no second victim.
    pub fn in_own_room(scene: Scene<'_>, booking: &'a Booking) -> Self {
        let are_victims_stopping = booking.kept.start == Start::AfterVictims;
        let has_booked_time =
            matches!(booking.kept.start, Start::At(_)) && !booking.kept.is_quota_only();
        Self { are_victims_stopping, has_booked_time, ..Self::of_booking(scene, booking) }
    }

    /// Where a batch of a waiting request stands that has no booking. That is behind all, unless it is
    /// a repair, is owed, or passes a lower grade of its role.
    pub fn of_request(scene: Scene<'a>, request: &RequestState, key: &ClassKey) -> Self {
        let (role, grade) = (scene.role_of(request), request.progress().grade());
        let batch = Self::of_batch(scene, request, role, key);
        let is_owed = || {
            let mut outlook = scene.fairness.quotas.outlook_of_owed();
            for passed in scene.bookings.below(role, grade).filter(|b| b.kept.is_imminent()) {
                outlook.suppose_note(&passed.role, &passed.charge, passed.note, Sign::Minus);
            }
            is_owed(&outlook, role, key)
        };
        let may_pass_times = || {
            scene.model.config().takes_back_guarantees()
                || !scene.bookings.from(Self::FIRST_OTHER).any(|b| b.has_assured_time(scene.model))
        };
        let tier = match key.is_repair {
            true => Tier::Repair,
            false if scene.fairness.quotas.has_guarantees() && is_owed() && may_pass_times() => {
                Tier::Owed
            }
            false => Tier::Other,
        };
        let tier = scene.bookings.last_above(role, grade).map_or(tier, |b| b.rank.tier.max(tier));
        let place = batch.first_outranked(scene).map_or(u64::MAX, |passed| passed.rank.place);
        Self { rank: Rank { tier, place }, ..batch }
    }

    /// Whether its grade is no ground to pass a booking of its role.
    fn yields_to(&self, booking: &Booking) -> bool {
        self.is_never_owed && booking.rank.tier == Tier::Owed && booking.kept.is_imminent()
    }

    /// A booking for a limit keeps nothing beside the guarantees, so those behind it get their times without it.
    /// It may come to wait for the guarantees later.
    #[inline]
    fn passes_for_its_time(&self, booking: &Booking) -> bool {
        self.has_booked_time
            && (booking.kept.ground, booking.rank.tier) == (Ground::Guarantees, Tier::Other)
    }

    /// The same place, for a batch that must also delay no booking behind it.
    pub fn keeping_times(self) -> Self {
        Self { keeps_times: true, ..self }
    }

    /// The end of the line, for the same batch.
    pub fn last(self) -> Self {
        Self { rank: Self::LAST, ..self }
    }

    pub fn in_tier(self, tier: Tier) -> Self {
        Self { rank: Rank { tier, ..self.rank }, ..self }
    }

    pub fn doubting_overdue(self, now: Time) -> Self {
        Self { doubts: Doubts { overdue_at: now, ..self.doubts }, ..self }
    }

    #[inline]
    pub fn as_guest(self, is_guest: bool) -> Self {
        Self { is_guest, ..self }
    }

    /// The same place on one agent, where it is a guest only if that takes any.
    #[inline]
    pub(super) fn on(self, position: Position, scene: Scene<'_>) -> Self {
        self.as_guest(self.is_guest && scene.bookings.lending_agents().get(position))
    }

    /// The same place, for the batch that `own` was made for.
    pub fn with_own(self, own: Option<BookingId>) -> Self {
        Self { own, ..self }
    }

    #[inline]
    pub fn is_bound_by(&self, booking: &Booking) -> bool {
        let is_ahead = match self.role {
            Some((role, grade)) if grade != booking.grade && *role == booking.role => {
                booking.grade > grade || self.yields_to(booking)
            }
            _ => self.stands_behind(booking.rank, booking.kept.start),
        };
        !self.passes_for_its_time(booking)
            && self.leaves_room_for(booking.id, booking.kept.start, is_ahead)
    }

    /// Whether a booking is ahead of it, grades aside.
    #[inline]
    fn stands_behind(&self, Rank { tier, place }: Rank, start: Start) -> bool {
        (tier, start != Start::AfterVictims, place)
            < (self.rank.tier, !self.are_victims_stopping, self.rank.place)
    }

    /// Whether a booking binds it, once it is known whether that `is_ahead`.
    #[inline]
    fn leaves_room_for(&self, booking: BookingId, start: Start, is_ahead: bool) -> bool {
        self.own != Some(booking)
            && match start {
                Start::Unknown { .. } => is_ahead && !self.is_guest,
                _ => is_ahead || self.keeps_times,
            }
    }

    /// A bit for each booked task on an agent that binds it, unless there are too many. Only those of its own role
    /// need a visit to their booking.
    #[inline]
    pub(super) fn binding_on(self, position: Position, scene: Scene<'_>) -> Option<u128> {
        let binds = |task: &BookedTask| match self.role {
            Some((role, _)) if *role == task.role => {
                self.is_bound_by(&scene.bookings.all[&task.booking])
            }
            _ => self.leaves_room_for(
                task.booking,
                task.start,
                self.stands_behind(task.rank, task.start),
            ),
        };
        let mut binding =
            (0..).zip(scene.bookings.listed_on(position)).filter(|(_, task)| binds(task));
        binding.try_fold(0, |all, (bit, _)| Some(all | 1u128.checked_shl(bit)?))
    }

    /// Whether some booking on a booked agent may bind it.
    pub fn is_bound_on(self, position: Position, scene: Scene<'_>) -> bool {
        self.rank == Self::LAST || self.on(position, scene).binding_on(position, scene) != Some(0)
    }

    /// Whether every booking binds it.
    #[inline]
    pub(super) fn is_behind_all(&self) -> bool {
        self.rank == Self::LAST && self.role.is_none() && self.own.is_none() && !self.is_guest
    }

    /// Whether every booking plainly binds it, unless it is a guest.
    #[inline]
    fn passes_none(&self, scene: Scene<'_>) -> bool {
        let has_lower = |(role, grade)| {
            scene.bookings.lowest_grade_in(role).is_some_and(|lowest| lowest < grade)
        };
        self.rank == Self::LAST
            && self.own.is_none()
            && !(self.are_victims_stopping
                || self.has_booked_time
                || self.role.is_some_and(has_lower))
    }

    /// Whether it passes the last tier, but for the higher grades of its own role.
    pub fn passes_last_tier(&self) -> bool {
        self.rank.tier < Tier::Other && !self.keeps_times
    }

    /// The bookings that do not bind it, its own included. A guest is bound by the quota of all ahead.
    pub fn unbound<'s>(self, scene: Scene<'s>) -> impl Iterator<Item = &'s Booking> + use<'a, 's> {
        self.unbound_among(&Wait::ALL, Tier::Other, scene)
    }

    /// The same, of those with some `waits` and up to the `last` tier.
    pub fn unbound_among<'s>(
        self,
        waits: &'static [Wait],
        last: Tier,
        scene: Scene<'s>,
    ) -> impl Iterator<Item = &'s Booking> + use<'a, 's> {
        // Most batches stand last, and even setting up the search would cost them more than this.
        let listed = (!self.passes_none(scene)).then(|| self.list_unbound(waits, last, scene));
        listed.into_iter().flatten()
    }

    fn list_unbound<'s>(
        self,
        waits: &'static [Wait],
        last: Tier,
        scene: Scene<'s>,
    ) -> impl Iterator<Item = &'s Booking> + use<'a, 's> {
        let (this, bookings) = (self.as_guest(false), scene.bookings);
        let is_lower =
            move |b: &Booking| self.role.is_some_and(|own| *own.0 == b.role && b.grade < own.1);
        let lower =
            self.role.into_iter().flat_map(move |(role, grade)| bookings.below(role, grade));
        let passed = (self.has_booked_time && waits.contains(&Wait::Time))
            .then(|| bookings.for_guarantees())
            .into_iter()
            .flatten()
            .filter(move |b| self.passes_for_its_time(b) && !is_lower(b));
        let earlier =
            self.booking(scene).into_iter().chain(lower).chain(passed).filter(move |booking| {
                let wait = booking.kept.wait();
                waits.contains(&wait)
                    && booking.rank.tier <= last
                    && booking.rank < self.first_passed(wait)
            });
        let later = waits.iter().flat_map(move |&wait| {
            bookings
                .waiting_for(wait, self.first_passed(wait))
                .take_while(move |booking| booking.rank.tier <= last)
        });
        earlier.chain(later).filter(move |booking| !this.is_bound_by(booking))
    }

    /// From this rank on, it passes the bookings that `wait` alike.
    fn first_passed(&self, wait: Wait) -> Rank {
        match (wait, self.are_victims_stopping) {
            (Wait::Victims | Wait::Time, _) if self.keeps_times => Self::LAST,
            (Wait::Victims, false) => Rank { place: u64::MAX, ..self.rank },
            (Wait::Victims, true) | (_, false) => self.rank,
            (_, true) => Rank { place: 0, ..self.rank },
        }
    }

    /// The end of its tier. For a batch that must keep the times of all, it is the end of the line.
    pub fn behind_its_tier(self) -> Precedence<'static> {
        let tier = if self.keeps_times { Tier::Other } else { self.rank.tier };
        Precedence { rank: Rank { tier, ..Self::LAST }, ..Precedence::BEHIND_ALL }
    }

    /// The same place, for a batch in no role and with no booking.
    pub(super) fn of_anyone(self) -> Precedence<'static> {
        let Self { rank, are_victims_stopping, keeps_times, has_booked_time, .. } = self;
        Precedence {
            rank,
            are_victims_stopping,
            keeps_times,
            has_booked_time,
            doubts: Doubts { gang: None, ..self.doubts },
            ..Precedence::BEHIND_ALL
        }
    }

    /// The only bookings that may bind it otherwise than [anyone](Self::of_anyone) in its place.
    pub(super) fn exceptions<'s>(
        self,
        scene: Scene<'s>,
    ) -> impl Iterator<Item = &'s Booking> + use<'a, 's> {
        let of_other_grades = self.role.into_iter().flat_map(move |(role, grade)| {
            let higher = scene.bookings.in_role(role).take_while(move |other| other.grade > grade);
            higher.chain(scene.bookings.below(role, grade))
        });
        of_other_grades.filter(move |other| Some(other.id) != self.own).chain(self.booking(scene))
    }

    /// Whether two places of [anyone](Self::of_anyone) differ only in how far along one tier they are.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let kind = |one: &Self| {
            (
                one.rank.tier,
                one.are_victims_stopping,
                one.keeps_times,
                one.has_booked_time,
                one.doubts,
            )
        };
        kind(self) == kind(other)
    }

    /// The only bookings that may bind one of two such places and not the other.
    pub(super) fn between<'s>(
        self,
        other: Self,
        scene: Scene<'s>,
    ) -> impl Iterator<Item = &'s Booking> + use<'a, 's> {
        let (first, last) = (self.rank.min(other.rank), self.rank.max(other.rank));
        scene.bookings.from(first).take_while(move |booking| booking.rank <= last)
    }

    /// The agents on which some booking may not bind it.
    pub(super) fn agents_passed(self, scene: Scene<'_>) -> Bits {
        let (mut agents, last) = match self.passes_last_tier() {
            true => (scene.bookings.yielding_agents.clone(), Tier::Owed),
            false => (Bits::default(), Tier::Other),
        };
        self.add_agents_passed(&mut agents, last, scene);
        agents
    }

    /// Adds those on which a booking up to the `last` tier may not bind it.
    pub(super) fn add_agents_passed(self, agents: &mut Bits, last: Tier, scene: Scene<'_>) {
        let add =
            |booking: &Booking| agents.extend(booking.kept.tasks.iter().map(|task| task.position));
        if self.keeps_times {
            let untimed = scene.bookings.with_room_and_no_time();
            let passed = untimed.filter(|other| !self.as_guest(false).is_bound_by(other));
            passed.chain(self.booking(scene)).for_each(add);
        } else {
            self.unbound_among(&Wait::ALL, last, scene).for_each(add);
        }
        if self.is_guest {
            agents.insert_all(scene.bookings.lending_agents());
        }
    }

    /// The batch's own booking.
    pub fn booking<'s>(&self, scene: Scene<'s>) -> Option<&'s Booking> {
        scene.bookings.get(self.own?)
    }

    /// Whether it stands ahead of some booking.
    pub fn passes_any(self, scene: Scene<'_>) -> bool {
        self.unbound(scene).any(|booking| Some(booking.id) != self.own)
    }

    /// The bookings of its role that it passes by its grade, the highest first.
    pub fn outranked<'s>(
        self,
        scene: Scene<'s>,
    ) -> impl Iterator<Item = &'s Booking> + use<'a, 's> {
        let lower =
            self.role.into_iter().flat_map(move |(role, grade)| scene.bookings.below(role, grade));
        lower.filter(move |booking| !self.yields_to(booking))
    }

    pub fn first_outranked<'s>(self, scene: Scene<'s>) -> Option<&'s Booking> {
        self.outranked(scene).next()
    }
}

/// Whether some role on the path of `role` has a guarantee, and none is of a name that the batch holds.
pub fn is_never_owed(scene: Scene<'_>, role: &Role, key: &ClassKey) -> bool {
    let outlook = scene.fairness.quotas.outlook();
    let mut guarantees = role.lineage().flat_map(|role| outlook.guarantees(role)).peekable();
    guarantees.peek().is_some() && guarantees.all(|g| key.total(g.name).is_none())
}

/// The same as [`is_owed`], on some model that the batch could get.
pub fn may_be_owed(outlook: &QuotaOutlook<'_>, role: &Role, key: &ClassKey) -> bool {
    is_owed(outlook, role, key) || key.ways.iter().any(|way| is_owed(outlook, role, way))
}

/// Whether some role on the path of `role` would cover the batch.
pub fn is_owed(outlook: &QuotaOutlook<'_>, role: &Role, key: &ClassKey) -> bool {
    role.lineage().any(|role| outlook.covers(role, |name| key.total(name)))
}
