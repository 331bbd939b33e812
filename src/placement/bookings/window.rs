//! When a batch would run, and what it expects to have ended by then.

use super::{Booking, Precedence, Scene};
use crate::api::Start;
use crate::cluster::{Cluster, Position};
use crate::id::GangId;
use crate::placement::model::{Standing, Task};
use crate::time::{RunTime, Time};

/// A point in what is expected to happen. More tasks have ended at each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    Now,
    /// The victims have stopped. No time has passed, and overdue tasks still run.
    AfterVictims,
    /// The tasks whose durations are over by this time have ended too.
    At(Time),
    /// Everything that runs now has ended, apart from what never will.
    Eventually,
    Never,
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
            _ if task.is_permanent => Self::Never,
            Time::NEVER => Self::Eventually,
            ends => Self::At(ends),
        }
    }

    /// The earliest that the clock can read then.
    #[inline]
    pub fn time(self, now: Time) -> Time {
        if let Self::At(time) = self { time } else { now }
    }
}

/// The ends of tasks that a batch does not count on.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Doubts {
    /// A batch that could evict instead does not wait for tasks that are overdue at this time.
    pub(super) overdue_at: Time,
    /// A repair does not wait for the rest of its own gang.
    pub(super) gang: Option<GangId>,
}

impl Doubts {
    /// When the batch expects a task to have ended.
    #[inline]
    pub fn end_of(self, task: &Task) -> Moment {
        match Moment::end_of(task) {
            Moment::AfterVictims => Moment::AfterVictims,
            _ if self.gang == Some(task.gang) => Moment::Never,
            Moment::At(end) if end < self.overdue_at => Moment::Eventually,
            end => end,
        }
    }

    /// Whether it expects some task on the agent to end later than others do, or never.
    pub fn concern(self, position: Position, scene: Scene<'_>) -> bool {
        scene.model.tasks().has_permanent_on(scene.cluster.id_at(position))
            || (self != Self::default()
                && scene
                    .tasks_on(position)
                    .any(|(_, task)| self.end_of(task) != Moment::end_of(task)))
    }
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
    pub fn of_booking(scene: Scene<'_>, booking: &'a Booking) -> Self {
        let (precedence, now) = (Precedence::in_own_room(scene, booking), scene.now());
        Self::new(booking.starts(now), booking.key.duration, precedence, now)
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
