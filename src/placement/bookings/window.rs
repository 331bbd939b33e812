//! When a batch would run, and which bookings it must leave room for.

use super::{Booking, BookingId, Scene};
use crate::Role;
use crate::api::{Ground, Rank, Start, Tier};
use crate::cluster::{Cluster, Position};
use crate::fairness::{Note, QuotaOutlook, Sign};
use crate::placement::model::{ClassKey, Grade, RequestState, Standing, Task};
use crate::time::{RunTime, Time};

/// A point in what is expected to happen. More tasks have ended at each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    Now,
    /// The victims have stopped. No time has passed, and overdue tasks still run.
    AfterVictims,
    /// The tasks whose durations are over by this time have ended too.
    At(Time),
    /// Everything that runs now has ended.
    Eventually,
}

impl Moment {
    #[inline]
    pub fn of(start: Start, now: Time) -> Self {
        match start {
            Start::AfterVictims => Self::AfterVictims,
            Start::At(time) => Self::At(time.max(now)),
            Start::Unknown { .. } => Self::Eventually,
        }
    }

    /// When a task is expected to have ended.
    #[inline]
    pub fn end_of(task: &Task) -> Self {
        match task.ends {
            _ if task.standing == Standing::Leaving => Self::AfterVictims,
            Time::NEVER => Self::Eventually,
            ends => Self::At(ends),
        }
    }

    /// The same, where a duration that was over before `trusted_from` promises nothing.
    #[inline]
    pub fn trusted_end_of(task: &Task, trusted_from: Time) -> Self {
        match Self::end_of(task) {
            Self::At(end) if end < trusted_from => Self::Eventually,
            end => end,
        }
    }

    /// The earliest that the clock can read then.
    #[inline]
    pub fn time(self, now: Time) -> Time {
        if let Self::At(time) = self { time } else { now }
    }
}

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
    /// The bookings that have no time let it into their room.
    is_guest: bool,
    /// It does not count on the end of an overdue task, since it could evict instead.
    doubts_overdue: bool,
}

impl<'a> Precedence<'a> {
    pub(super) const FIRST: Rank = Rank { tier: Tier::Owed, place: 0 };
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
        is_guest: false,
        doubts_overdue: false,
    };

    /// Where a booked batch stands when it looks for other room.
    pub fn of_booking(booking: &'a Booking) -> Self {
        let role = Some((&booking.role, booking.grade));
        let doubts_overdue = booking.kept.ground == Ground::Eviction;
        Self { rank: booking.rank, role, own: Some(booking.id), doubts_overdue, ..Self::BEHIND_ALL }
    }

    /// Where it stands in the room that it has. A victim that is slow to stop then delays the bookings
    /// that follow it there, and brings no second victim.
    pub fn in_own_room(booking: &'a Booking) -> Self {
        Self {
            are_victims_stopping: booking.kept.start == Start::AfterVictims,
            ..Self::of_booking(booking)
        }
    }

    /// Where a batch of a waiting request stands that has no booking. That is behind all, unless it is
    /// owed or a booking of its role has a lower grade.
    pub fn of_request(scene: Scene<'a>, request: &RequestState, key: &ClassKey) -> Self {
        let (role, grade) = (scene.role_of(request), request.progress().grade());
        let lower = || scene.bookings.below(role, grade);
        let is_owed = scene.fairness.quotas.has_guarantees()
            && scene.bookings.last_above(role, grade).is_none_or(|b| b.rank.tier == Tier::Owed)
            && (scene.model.config().takes_back_guarantees()
                || !scene
                    .bookings
                    .from(Self::FIRST_OTHER)
                    .any(|b| b.has_assured_time(scene.model)))
            && {
                let mut outlook = scene.fairness.quotas.outlook();
                for passed in lower().filter(|b| matches!(b.note, Note::Imminent { .. })) {
                    outlook.suppose_note(&passed.role, &passed.charge, passed.note, Sign::Minus);
                }
                is_owed(&outlook, role, key)
            };
        let tier = if is_owed { Tier::Owed } else { Tier::Other };
        let place = lower().next().map_or(u64::MAX, |passed| passed.rank.place);
        Self { rank: Rank { tier, place }, role: Some((role, grade)), ..Self::BEHIND_ALL }
    }

    /// The same place, for a batch that must also delay no booking behind it.
    pub fn keeping_times(self) -> Self {
        Self { keeps_times: true, ..self }
    }

    pub fn doubting_overdue(self) -> Self {
        Self { doubts_overdue: true, ..self }
    }

    /// It counts on the durations that are over from this time on.
    #[inline]
    pub fn trusts_ends_from(&self, now: Time) -> Time {
        if self.doubts_overdue { now } else { Time::default() }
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
                booking.grade > grade
            }
            _ => {
                let Rank { tier, place } = booking.rank;
                (tier, booking.kept.start != Start::AfterVictims, place)
                    < (self.rank.tier, !self.are_victims_stopping, self.rank.place)
            }
        };
        self.own != Some(booking.id)
            && match booking.kept.has_time() {
                true => is_ahead || self.keeps_times,
                false => is_ahead && !self.is_guest,
            }
    }

    /// Whether each of the booked tasks on an agent binds it. Few need a visit to their booking.
    #[inline]
    pub(super) fn binding_on(
        self,
        position: Position,
        scene: Scene<'_>,
    ) -> impl Iterator<Item = bool> {
        scene.bookings.listed_on(position).iter().map(move |task| {
            (self.keeps_times && task.has_time && self.own != Some(task.booking))
                || self.is_bound_by(&scene.bookings.all[&task.booking])
        })
    }

    /// The bookings that do not bind it, its own included. A guest is bound by the quota of all ahead.
    pub fn unbound<'s>(self, scene: Scene<'s>) -> impl Iterator<Item = &'s Booking> + use<'a, 's> {
        let (this, bookings) = (self.as_guest(false), scene.bookings);
        let own = self.booking(scene);
        let lower =
            self.role.into_iter().flat_map(move |(role, grade)| bookings.below(role, grade));
        let first =
            if self.are_victims_stopping { Rank { place: 0, ..self.rank } } else { self.rank };
        let earlier = own.into_iter().chain(lower).filter(move |booking| booking.rank < first);
        bookings.from(first).chain(earlier).filter(move |booking| !this.is_bound_by(booking))
    }

    /// The batch's own booking.
    pub fn booking<'s>(&self, scene: Scene<'s>) -> Option<&'s Booking> {
        scene.bookings.get(self.own?)
    }

    /// Whether it stands ahead of some booking.
    pub fn passes_any(self, scene: Scene<'_>) -> bool {
        self.unbound(scene).any(|booking| Some(booking.id) != self.own)
    }

    /// The booking of its role with the highest grade below its own.
    pub fn first_outranked<'s>(self, scene: Scene<'s>) -> Option<&'s Booking> {
        let (role, grade) = self.role?;
        scene.bookings.below(role, grade).next()
    }
}

/// Whether some role on the path of `role` would cover the batch.
pub fn is_owed(outlook: &QuotaOutlook<'_>, role: &Role, key: &ClassKey) -> bool {
    role.lineage().any(|role| outlook.covers(role, |name| key.total(name)))
}

#[derive(Clone, Copy)]
pub struct Window<'a> {
    pub start: Moment,
    /// When the batch will have ended, which is never if it has no duration.
    pub end: Time,
    pub precedence: Precedence<'a>,
}

impl<'a> Window<'a> {
    #[inline]
    pub fn new(start: Moment, duration: RunTime, precedence: Precedence<'a>, now: Time) -> Self {
        Self { start, end: start.time(now) + duration, precedence }
    }

    /// The window of a booking's own batch.
    pub fn of_booking(booking: &'a Booking, now: Time) -> Self {
        Self::new(booking.starts(now), booking.key.duration, Precedence::in_own_room(booking), now)
    }

    /// Whether a booking that binds the batch would start while it runs.
    #[inline]
    pub fn runs_into(&self, booking: &Booking, now: Time) -> bool {
        let from = booking.binds_from(now);
        self.start < from && from.time(now) < self.end && self.precedence.is_bound_by(booking)
    }

    /// Whether a booking that binds the batch would run at some moment that the batch does.
    #[inline]
    pub fn meets(&self, booking: &Booking, now: Time) -> bool {
        self.runs_into(booking, now)
            || (booking.runs_at(self.start, now) && self.precedence.is_bound_by(booking))
    }

    /// A task that does not say how long it runs only has to start outside maintenance.
    #[inline]
    pub fn meets_maintenance(&self, position: Position, cluster: &Cluster) -> bool {
        cluster.maintenance_at(position).is_some_and(|span| {
            let start = self.start.time(cluster.now());
            let last = if self.end == Time::NEVER { start } else { Time(self.end.0 - 1) };
            span.start <= last && start < span.end && !span.is_empty()
        })
    }
}
