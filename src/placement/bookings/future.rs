//! Quota as one batch sees it, moved forward through what is expected to happen.

use std::iter::Peekable;

use rustc_hash::FxHashSet;

use super::baseline;
use super::budget::Concern;
use super::{Booking, Budget, Budgets, Doubts, Moment, Precedence, Scene};
use crate::fairness::{Grant, QuotaOutlook, Sign};
use crate::id::TaskId;
use crate::placement::model::{ClassKey, Standing, Task};
use crate::resources::{Amount, Role};
use crate::time::Time;

/// Events that have yet to be counted, the earliest first.
type Coming<'a, T> = Peekable<Box<dyn Iterator<Item = T> + 'a>>;

pub(super) struct Future<'a> {
    budgets: Budgets<'a>,
    /// It leaves out the tasks and bookings of all others.
    concern: Concern<'a>,
    /// Those of its [`baseline`], moved on.
    outlooks: Vec<QuotaOutlook<'a>>,
    /// The bookings that bind the batch and have yet to start.
    starts: Coming<'a, &'a Booking>,
    /// The ends of those that bind it. Few searches get as far as needing them.
    booking_ends: Option<Coming<'a, (Time, &'a Booking)>>,
    task_ends: Coming<'a, (Time, TaskId)>,
    precedence: Precedence<'a>,
    /// The tasks that are supposed to have stopped.
    gone: FxHashSet<TaskId>,
}

impl<'a> Future<'a> {
    pub fn new(
        budgets: Budgets<'a>,
        concern: Concern<'a>,
        precedence: Precedence<'a>,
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
        // A guest is bound by the quota of all ahead.
        let precedence = precedence.as_guest(false);
        let binds = move |booking: &&Booking| {
            concern.includes(&booking.role) && precedence.is_bound_by(booking)
        };
        let starts: Box<dyn Iterator<Item = _>> = Box::new(scene.bookings.by_time().filter(binds));
        let mut this = Self {
            budgets,
            concern,
            outlooks: baseline::outlooks(budgets, concern, precedence),
            starts: starts.peekable(),
            booking_ends: None,
            task_ends: task_ends.peekable(),
            precedence,
            gone: FxHashSet::default(),
        };
        this.end_tasks(victims);
        this.gone.extend(victims);
        this
    }

    fn count(&mut self, booking: &'a Booking, sign: Sign) {
        self.outlooks.iter_mut().for_each(|outlook| baseline::count(outlook, booking, sign));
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

    fn booking_ends(&mut self) -> &mut Coming<'a, (Time, &'a Booking)> {
        let Self { budgets, concern, precedence, .. } = *self;
        self.booking_ends.get_or_insert_with(|| {
            let binds = move |(_, booking): &(Time, &Booking)| {
                concern.includes(&booking.role) && precedence.is_bound_by(booking)
            };
            let ends: Box<dyn Iterator<Item = _>> = Box::new(baseline::ends(budgets).filter(binds));
            ends.peekable()
        })
    }

    /// Whether quota would stop the batch at the moment reached, even if every agent were in service.
    pub fn is_stopped_at_best(&self, role: &Role, key: &ClassKey) -> bool {
        let (quotas, best) =
            (&self.budgets.scene.fairness.quotas, self.budgets.corrections.at_best());
        let budget = |outlook| Budget::new(quotas, outlook, &best, role, key, Grant::LaterTask);
        self.outlooks.iter().any(|outlook| budget(outlook).forbids())
    }

    pub fn next_start(&mut self) -> Option<Time> {
        let now = self.budgets.scene.now();
        self.starts.peek().map(|booking| booking.starts(now).time(now))
    }

    pub fn next_end(&mut self) -> Option<Time> {
        let of_task = self.task_ends.peek().map(|end| end.0);
        of_task.into_iter().chain(self.booking_ends().peek().map(|end| end.0)).min()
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
            let booking = self.starts.next().expect("there is a next start");
            self.count(booking, Sign::Plus);
        }
        let ended = std::iter::from_fn(|| self.task_ends.next_if(|end| end.0 <= time));
        let ended = Vec::from_iter(ended.map(|end| end.1));
        self.end_tasks(&ended);
        while let Some((_, booking)) = self.booking_ends().next_if(|end| end.0 <= time) {
            self.count(booking, Sign::Minus);
        }
    }
}
