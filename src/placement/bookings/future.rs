//! Quota as one batch sees it, moved forward through what is expected to happen.

use std::iter::Peekable;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::budget::Concern;
use super::{Booking, Budget, Budgets, Doubts, Moment, Precedence, Scene};
use crate::api::Start;
use crate::cluster::ChangeMark;
use crate::fairness::{Grant, QuotaOutlook, Sign, Suppositions};
use crate::id::TaskId;
use crate::placement::model::{ClassKey, Standing, Task};
use crate::resources::{Amount, Role};
use crate::time::Time;

/// Quota without the bookings that have a time, and also without those that [may start at any
/// moment](may_use_a_guarantee), if there are any. Every batch starts from these.
#[derive(Clone)]
pub(super) struct Baselines {
    as_of: (u64, ChangeMark),
    outlooks: Vec<Arc<Suppositions>>,
}

/// Whether a booking keeps room with no time, and would use a guarantee. While it counts as running, that
/// guarantee does not look idle.
fn may_use_a_guarantee(booking: &Booking, scene: Scene<'_>) -> bool {
    let outlook = scene.fairness.quotas.outlook();
    !(booking.kept.has_time() || booking.kept.is_quota_only())
        && booking.role.lineage().any(|role| outlook.guarantees(role).next().is_some())
}

impl Baselines {
    fn new(scene: Scene<'_>, concern: Concern<'_>) -> Self {
        let (bookings, quotas) = (scene.bookings, &scene.fairness.quotas);
        let is_of_concern = |booking: &&Booking| concern.includes(&booking.role);
        let mut outlook = quotas.outlook();
        bookings.by_time().filter(is_of_concern).for_each(|b| count(&mut outlook, b, Sign::Minus));
        let mut outlooks = vec![outlook.into_suppositions()];
        let untimed = bookings.with_room_and_no_time().filter(is_of_concern);
        let mut untimed = untimed.filter(|booking| may_use_a_guarantee(booking, scene)).peekable();
        if untimed.peek().is_some() {
            let mut outlook = quotas.outlook_from(&outlooks[0]);
            untimed.for_each(|booking| count(&mut outlook, booking, Sign::Minus));
            outlooks.push(outlook.into_suppositions());
        }
        Self { as_of: (bookings.version(), scene.cluster.changes.mark()), outlooks }
    }

    fn of(Budgets { scene, corrections }: Budgets<'_>, concern: Concern<'_>) -> Self {
        if !matches!(concern, Concern::Everybody) {
            return Self::new(scene, concern);
        }
        let mut known = corrections.baselines.borrow_mut();
        known.take_if(|known| {
            known.as_of != (scene.bookings.version(), scene.cluster.changes.mark())
        });
        known.get_or_insert_with(|| Self::new(scene, concern)).clone()
    }
}

fn count<'a>(outlook: &mut QuotaOutlook<'a>, booking: &'a Booking, sign: Sign) {
    outlook.suppose_note(&booking.role, &booking.charge, booking.note, sign);
}

pub(super) struct Future<'a> {
    budgets: Budgets<'a>,
    /// It leaves out the tasks and bookings of all others.
    concern: Concern<'a>,
    /// One for each of the [`Baselines`].
    outlooks: Vec<QuotaOutlook<'a>>,
    /// The bookings that bind the batch and have yet to start, the latest first.
    starts: Vec<&'a Booking>,
    /// The ends of those that bind it, the latest first. Few searches get as far as needing them.
    booking_ends: Option<Vec<(Time, &'a Booking)>>,
    task_ends: Peekable<Box<dyn Iterator<Item = (Time, TaskId)> + 'a>>,
    /// The bookings that do not bind it, and the tasks that are supposed to have stopped.
    unbound: FxHashSet<super::BookingId>,
    gone: FxHashSet<TaskId>,
}

impl<'a> Future<'a> {
    pub fn new(
        budgets: Budgets<'a>,
        concern: Concern<'a>,
        precedence: Precedence<'_>,
        victims: &[TaskId],
    ) -> Self {
        let scene = budgets.scene;
        let doubts = precedence.doubts;
        let is_expected = move |&(_, id): &(Time, TaskId)| {
            (matches!(concern, Concern::Everybody)
                || concern.includes(scene.fairness.tree.role(scene.task(id).member)))
                && (doubts == Doubts::default()
                    || doubts.end_of(scene.task(id)) < Moment::Eventually)
        };
        let task_ends = scene.model.tasks().ends().filter(is_expected);
        let task_ends: Box<dyn Iterator<Item = _>> = Box::new(task_ends);
        let baselines = Baselines::of(budgets, concern).outlooks;
        let mut this = Self {
            budgets,
            concern,
            outlooks: baselines
                .iter()
                .map(|base| scene.fairness.quotas.outlook_from(base))
                .collect(),
            starts: Vec::new(),
            booking_ends: None,
            task_ends: task_ends.peekable(),
            unbound: FxHashSet::default(),
            gone: FxHashSet::default(),
        };
        let is_of_concern = |booking: &&Booking| concern.includes(&booking.role);
        for booking in precedence.unbound(scene).filter(is_of_concern) {
            this.unbound.insert(booking.id);
            let counted = match booking.kept.start {
                Start::At(_) => 0,
                _ if may_use_a_guarantee(booking, scene) => 1,
                _ => baselines.len(),
            };
            this.outlooks[..counted]
                .iter_mut()
                .for_each(|outlook| count(outlook, booking, Sign::Minus));
        }
        let starts = scene.bookings.by_time().filter(is_of_concern);
        this.starts = starts.filter(|booking| !this.unbound.contains(&booking.id)).collect();
        this.starts.reverse();
        this.end_tasks(victims);
        this.gone.extend(victims);
        this
    }

    fn count(&mut self, booking: &'a Booking, sign: Sign) {
        self.outlooks.iter_mut().for_each(|outlook| count(outlook, booking, sign));
    }

    /// Supposes that some tasks have ended. Those of a gang or an array mostly come in a row, and count as one.
    fn end_tasks(&mut self, ids: &[TaskId]) {
        let Scene { model, fairness, .. } = self.budgets.scene;
        let tasks =
            ids.iter().filter(|id| !self.gone.contains(id)).filter_map(|&id| model.tasks().get(id));
        // Quota already counts on victims' stopping.
        let tasks = Vec::from_iter(tasks.filter(|task| task.standing != Standing::Leaving));
        let is_alike = |a: &&Task, b: &&Task| {
            (a.member, a.standing) == (b.member, b.standing)
                && a.allotment.is_charged_like(&b.allotment)
        };
        for alike in tasks.chunk_by(is_alike) {
            let (role, held) = (fairness.tree.role(alike[0].member), alike[0].allotment.charged());
            for outlook in &mut self.outlooks {
                outlook.suppose_tasks(
                    role,
                    &held,
                    alike[0].standing.is_preemptible(),
                    -(alike.len() as Amount),
                );
            }
        }
    }

    fn booking_ends(&mut self) -> &mut Vec<(Time, &'a Booking)> {
        self.booking_ends.get_or_insert_with(|| {
            let binding = self
                .budgets
                .scene
                .bookings
                .iter()
                .filter(|b| self.concern.includes(&b.role) && !self.unbound.contains(&b.id));
            let mut ends: Vec<_> = binding.map(|b| (b.end(self.budgets.scene.now()), b)).collect();
            ends.retain(|end| end.0 != Time::NEVER);
            ends.sort_by_key(|end| std::cmp::Reverse(end.0));
            ends
        })
    }

    /// Whether quota would stop the batch at the moment reached, even if every agent were in use.
    pub fn is_stopped_at_best(&self, role: &Role, key: &ClassKey) -> bool {
        let (quotas, best) =
            (&self.budgets.scene.fairness.quotas, self.budgets.corrections.at_best());
        let budget = |outlook| Budget::new(quotas, outlook, &best, role, key, Grant::LaterTask);
        self.outlooks.iter().any(|outlook| budget(outlook).forbids())
    }

    pub fn next_start(&self) -> Option<Time> {
        let now = self.budgets.scene.now();
        self.starts.last().map(|booking| booking.starts(now).time(now))
    }

    pub fn next_end(&mut self) -> Option<Time> {
        let of_task = self.task_ends.peek().map(|end| end.0);
        of_task.into_iter().chain(self.booking_ends().last().map(|end| end.0)).min()
    }

    /// Moves on to `moment`. The budget holds whether or not the bookings with no time have started.
    pub fn budget_at(&mut self, moment: Moment, role: &Role, key: &ClassKey) -> Budget {
        self.advance_to(moment);
        // Which agents are in use is nothing to a limit, and costs a visit to each that has maintenance.
        let moment = if matches!(self.concern, Concern::Everybody) {
            moment
        } else {
            moment.min(Moment::AfterVictims)
        };
        let mut budget = self.budgets.at(&self.outlooks[0], role, key, moment);
        for outlook in &self.outlooks[1..] {
            budget.narrow_to(&self.budgets.at(outlook, role, key, moment));
        }
        budget
    }

    fn advance_to(&mut self, moment: Moment) {
        let Moment::At(time) = moment else { return };
        while self.next_start().is_some_and(|start| start <= time) {
            let booking = self.starts.pop().expect("there is a next start");
            self.count(booking, Sign::Plus);
        }
        let ended = std::iter::from_fn(|| self.task_ends.next_if(|end| end.0 <= time));
        let ended = Vec::from_iter(ended.map(|end| end.1));
        self.end_tasks(&ended);
        while let Some((_, booking)) = self.booking_ends().pop_if(|end| end.0 <= time) {
            self.count(booking, Sign::Minus);
        }
    }
}
