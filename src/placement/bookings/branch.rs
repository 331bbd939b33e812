//! The quota of one [branch](crate::fairness::Quotas::branch_of) as a batch sees it, moved on event by event.

use std::ops::BitOrAssign;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::{Booking, BookingId, Moment, Precedence, Scene};
use crate::api::Start;
use crate::fairness::{QuotaOutlook, Sign, Suppositions, Totals};
use crate::id::TaskId;
use crate::placement::model::{Standing, Task};
use crate::resources::Amount;

/// At one time, they are counted in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    BookingStarts(BookingId),
    BookingEnds(BookingId),
    TaskEnds(TaskId),
}

/// Which kinds of event a batch has counted.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Counted {
    pub start: bool,
    pub end: bool,
}

impl BitOrAssign for Counted {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        *self = Self { start: self.start | other.start, end: self.end | other.end };
    }
}

/// Quota must hold whether or not the bookings that [may start at any moment](may_use_a_guarantee) have started.
/// The first case counts those as running, and the second leaves them out.
pub(super) const CASES: usize = 2;

/// What branches add to the cluster's figures, by metered name and case. An empty list adds nothing.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Sums(pub SmallVec<[[Totals; CASES]; 1]>);

impl Sums {
    pub fn zero(scene: Scene<'_>) -> Self {
        Self(scene.fairness.quotas.names().map(|_| Default::default()).collect())
    }

    #[inline(always)]
    pub fn count(&mut self, other: &Self, sign: Sign) {
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            (0..CASES).for_each(|case| ours[case].count(&theirs[case], sign));
        }
    }
}

/// Whether a booking keeps room with no time, and would use a guarantee. While it counts as running, that
/// guarantee does not look idle.
fn may_use_a_guarantee(booking: &Booking, scene: Scene<'_>) -> bool {
    let outlook = scene.fairness.quotas.outlook();
    !(booking.kept.has_time() || booking.kept.is_quota_only())
        && booking.role.lineage().any(|role| outlook.guarantees(role).next().is_some())
}

fn count<'a>(outlooks: &mut [QuotaOutlook<'a>], booking: &'a Booking, sign: Sign) {
    for outlook in outlooks {
        outlook.suppose_note(&booking.role, &booking.charge, booking.note, sign);
    }
}

/// A branch that has been put aside. It holds until the branch's tasks or bookings change.
#[derive(Default)]
pub(super) struct SavedBranch(SmallVec<[Arc<Suppositions>; CASES]>);

pub(super) struct Branch<'a> {
    scene: Scene<'a>,
    /// One serves for both cases, unless they differ.
    outlooks: SmallVec<[QuotaOutlook<'a>; 1]>,
}

impl<'a> Branch<'a> {
    pub fn open(saved: &SavedBranch, scene: Scene<'a>) -> Self {
        let quotas = &scene.fairness.quotas;
        let outlooks = match saved.0.is_empty() {
            true => smallvec![quotas.outlook()],
            false => saved.0.iter().map(|base| quotas.outlook_from(base)).collect(),
        };
        Self { scene, outlooks }
    }

    pub fn save(self) -> SavedBranch {
        SavedBranch(self.outlooks.into_iter().map(QuotaOutlook::into_suppositions).collect())
    }

    pub fn outlook(&mut self, case: usize) -> &mut QuotaOutlook<'a> {
        let last = self.outlooks.len() - 1;
        &mut self.outlooks[case.min(last)]
    }

    pub fn do_cases_differ(&self) -> bool {
        self.outlooks.len() > 1
    }

    pub fn sums(&self) -> Sums {
        let cases = [&self.outlooks[0], &self.outlooks[self.outlooks.len() - 1]];
        let indexes = 0..self.scene.fairness.quotas.names().count();
        Sums(indexes.map(|index| cases.map(|outlook| outlook.supposed(index))).collect())
    }

    /// Quota's own figures count every booking as running. This leaves one out where it has yet to start.
    pub fn await_start(&mut self, booking: &'a Booking) {
        if matches!(booking.kept.start, Start::At(_)) {
            count(&mut self.outlooks, booking, Sign::Minus);
        } else if may_use_a_guarantee(booking, self.scene) {
            if !self.do_cases_differ() {
                self.outlooks.push(self.outlooks[0].clone());
            }
            count(&mut self.outlooks[1..], booking, Sign::Minus);
        }
    }

    /// Turns the present as it is seen `from` one place into what is seen from another, as far as a booking goes.
    pub fn change_places(
        &mut self,
        booking: &'a Booking,
        from: Precedence<'_>,
        to: Precedence<'_>,
    ) {
        let sign = match (from.is_bound_by(booking), to.is_bound_by(booking)) {
            _ if matches!(booking.kept.start, Start::At(_)) => return,
            (true, false) => Sign::Minus,
            (false, true) => Sign::Plus,
            _ => return,
        };
        let cases = if may_use_a_guarantee(booking, self.scene) { 1 } else { self.outlooks.len() };
        count(&mut self.outlooks[..cases], booking, sign);
    }

    /// Counts the `events` that a batch in some `place` expects, apart from the ends of tasks that are `gone`.
    pub fn advance(&mut self, events: &[Event], place: Precedence<'_>, gone: &[TaskId]) -> Counted {
        let (scene, mut counted) = (self.scene, Counted::default());
        let mut ended = SmallVec::<[&Task; 8]>::new();
        for &event in events {
            let (id, sign, flag) = match event {
                Event::BookingStarts(id) => (id, Sign::Plus, &mut counted.start),
                Event::BookingEnds(id) => (id, Sign::Minus, &mut counted.end),
                Event::TaskEnds(id) => {
                    let task = scene.task(id);
                    let is_expected = place.doubts.end_of(task) < Moment::Eventually;
                    counted.end |= is_expected;
                    ended.extend((is_expected && gone.binary_search(&id).is_err()).then_some(task));
                    continue;
                }
            };
            if let Some(booking) = scene.bookings.get(id).filter(|b| place.is_bound_by(b)) {
                *flag = true;
                count(&mut self.outlooks, booking, sign);
            }
        }
        self.end_tasks(&ended);
        counted
    }

    /// Supposes that some tasks have ended. Those of a gang or an array mostly come in a row, and count as one.
    pub fn end_tasks(&mut self, tasks: &[&Task]) {
        let is_alike = |a: &&Task, b: &&Task| {
            (a.member, a.standing) == (b.member, b.standing)
                && a.allotment.is_charged_like(&b.allotment)
        };
        // Quota already counts on victims' stopping.
        for alike in tasks.chunk_by(is_alike).filter(|alike| alike[0].standing != Standing::Leaving)
        {
            let (task, tasks) = (alike[0], alike.len() as Amount);
            let (role, held) =
                (self.scene.fairness.tree.role(task.member), task.allotment.charged());
            for outlook in &mut self.outlooks {
                outlook.suppose_tasks(role, &held, task.standing.is_preemptible(), -tasks);
            }
        }
    }
}
