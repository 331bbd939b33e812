//! One booking: what it keeps, for whom, and from when.

use std::sync::Arc;

use super::{Moment, Scene};
use crate::api::{BookingSize, Ground, Rank, Start, Tier};
use crate::fairness::Note;
use crate::id::{NodeId, RequestId, TaskId};
use crate::placement::model::{ClassKey, Grade, Model, Plan, WayName};
use crate::time::{RunTime, Time};
use crate::{EvictionCause, Resources, Role};

/// Bookings are numbered in the order that they were made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BookingId(pub u64);

/// What a round has chosen for a booking.
#[derive(Clone, PartialEq)]
pub struct Kept {
    pub ground: Ground,
    pub start: Start,
    /// There are none if it keeps quota alone. Any other booking that lacks some fails its check, and is planned
    /// afresh.
    pub tasks: Plan,
    /// The tasks that must stop for it. They have been told to if it starts `AfterVictims`.
    /// Otherwise they are still protected, and its time is when that ends.
    pub victims: Vec<TaskId>,
}

/// What a booking waits for. Those of one kind bind others alike, so each kind is listed by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Its victims, which are stopping.
    Victims,
    /// Tasks whose durations are over so soon that it evicts nobody.
    Soon,
    /// Any other time.
    Time,
    Unknown,
}

impl Wait {
    pub const ALL: [Self; 4] = [Self::Victims, Self::Soon, Self::Time, Self::Unknown];
    pub const IMMINENT: [Self; 2] = [Self::Victims, Self::Soon];
}

impl Kept {
    #[inline]
    pub fn wait(&self) -> Wait {
        match self.start {
            Start::AfterVictims => Wait::Victims,
            _ if self.is_imminent() => Wait::Soon,
            Start::At(_) => Wait::Time,
            Start::Unknown { .. } => Wait::Unknown,
        }
    }

    pub fn is_quota_only(&self) -> bool {
        matches!(self.ground, Ground::Limit | Ground::Guarantees)
    }

    /// Whether it keeps nothing but its place in the line, until the bookings ahead leave it room.
    pub fn is_place_only(&self) -> bool {
        self.ground == Ground::Room && self.tasks.is_empty() && !self.has_time()
    }

    /// Whether it waits only for tasks that are about to end: they are stopping, or their durations
    /// are over so soon that it evicts nobody.
    pub fn is_imminent(&self) -> bool {
        self.start == Start::AfterVictims
            || (self.ground == Ground::Eviction && self.victims.is_empty())
    }

    pub fn has_time(&self) -> bool {
        !matches!(self.start, Start::Unknown { .. })
    }
}

#[derive(Clone)]
pub struct Booking {
    pub id: BookingId,
    pub request: RequestId,
    pub rank: Rank,
    pub kept: Kept,
    /// The tasks that were let into its room. Some may have ended.
    pub guests: Vec<TaskId>,

    // The rest follows from the request and from what is kept.
    pub member: NodeId,
    pub role: Role,
    pub grade: Grade,
    pub size: BookingSize,
    /// Whether it may evict its guests. If not, it takes none.
    pub evicts_guests: bool,
    /// The class of its request, and the way of that which is booked.
    pub class: Arc<ClassKey>,
    pub key: Arc<ClassKey>,
    /// That of the key, which saves a visit to it.
    pub duration: RunTime,
    /// What it counts as in quota and in the order, and how.
    pub charge: Resources,
    pub note: Note,
}

impl Booking {
    /// A booking for the next batch of a queued request. It has no guests.
    pub fn new(
        id: BookingId,
        request: RequestId,
        rank: Rank,
        kept: Kept,
        way: &WayName,
        Scene { model, cluster, fairness, .. }: Scene<'_>,
    ) -> Self {
        let (waiting, class) =
            (model.requests()[request].progress(), model.requests()[request].class());
        let class = model.classes().key(class).clone();
        let key = class.way(way).clone();
        let (preemptible, in_order) = (key.preemptible, model.config().most_bookings() > 1);
        let note = match kept.ground {
            Ground::Limit => Note::QuotaOnly { beside_guarantees: false },
            Ground::Guarantees => Note::QuotaOnly { beside_guarantees: true },
            _ if kept.is_imminent() => Note::Imminent {
                preemptible,
                yields_to_owed: rank.tier == Tier::Other,
                waits_for_ends: kept.start != Start::AfterVictims,
            },
            _ => Note::Booked { preemptible, in_order },
        };
        let mut charge =
            if kept.is_quota_only() { key.as_resources(1) } else { Resources::default() };
        for task in &kept.tasks {
            charge.add(&task.allotment.on(&cluster.at(task.position).models).amounts());
        }
        let (member, grade) = (waiting.member, waiting.grade());
        let evicts_guests = key.evicts && model.config().evicts_for(EvictionCause::Booking);
        let (role, guests) = (fairness.tree.role(member).clone(), Vec::new());
        Self {
            id,
            request,
            rank,
            kept,
            guests,
            member,
            role,
            grade,
            size: model.config().booking_size(key.tasks()),
            evicts_guests,
            duration: key.duration,
            class,
            key,
            charge,
            note,
        }
    }

    pub fn with_rank(mut self, rank: Rank) -> Self {
        if let Note::Imminent { yields_to_owed, .. } = &mut self.note {
            *yields_to_owed = rank.tier == Tier::Other;
        }
        Self { rank, ..self }
    }

    /// When its batch is expected to start.
    #[inline]
    pub fn starts(&self, now: Time) -> Moment {
        Moment::of(self.kept.start, now)
    }

    /// From when others must leave it what it needs. That is now, unless it starts at a time.
    #[inline]
    pub fn binds_from(&self, now: Time) -> Moment {
        if matches!(self.kept.start, Start::At(_)) { self.starts(now) } else { Moment::Now }
    }

    /// When its batch is expected to have ended.
    #[inline]
    pub fn end(&self, now: Time) -> Time {
        if self.kept.has_time() { self.starts(now).time(now) + self.duration } else { Time::NEVER }
    }

    /// Whether its batch counts as running at `moment`.
    #[inline]
    pub fn runs_at(&self, moment: Moment, now: Time) -> bool {
        match moment {
            Moment::Eventually => self.end(now) == Time::NEVER,
            _ => self.binds_from(now) <= moment && moment.time(now) < self.end(now),
        }
    }

    /// Whether it has a time that being owed is no ground to take. A guarantee that evicts nobody
    /// takes nothing back, and that includes a time.
    pub fn has_assured_time(&self, model: &Model) -> bool {
        !model.config().takes_back_guarantees() && self.kept.has_time()
    }

    /// Whether its time has come, so that it waits only for tasks that may end at any moment.
    pub fn is_due(&self, now: Time) -> bool {
        self.starts(now) <= Moment::At(now)
    }
}
