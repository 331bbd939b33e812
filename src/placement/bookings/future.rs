//! Quota as one batch sees it, moved forward through what is expected to happen.
//!
//! It counts the events of its own branch one by one, and takes those of the others as sums from a [`Timeline`].
//! The budget is worked out only at the times when it may be tighter, or looser, than it last was.

use std::cell::RefMut;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::branch::{Branch, CASES, Counted, Sums};
use super::budget::Concern;
use super::corrections::Amounts;
use super::timeline::{BranchId, Listed, Timeline};
use super::{Budget, Budgets, Moment, Precedence, VictimCorrections};
use crate::fairness::{Grant, Sign, Stops, Totals};
use crate::id::TaskId;
use crate::placement::model::{ClassKey, Task};
use crate::resources::{Amount, Role};
use crate::time::Time;

/// All that the other branches did to one name of a budget, in one case, when that was worked out.
struct Gauge {
    index: usize,
    case: usize,
    /// What they had taken or were owed.
    claimed: Amount,
    correction: Amount,
    /// The `firmly_owed` of their [`Sums`] at which nobody but the batch's own role is owed anything.
    floor: Amount,
    is_anybody_owed: bool,
}

pub(super) struct Future<'a> {
    budgets: Budgets<'a>,
    role: &'a Role,
    key: &'a ClassKey,
    concern: Concern,
    precedence: Precedence<'a>,
    timeline: RefMut<'a, Timeline>,
    /// How many of its entries have been counted.
    counted: usize,
    own: (BranchId, Branch<'a>),
    /// The tasks that are supposed to have stopped, in order, and the other branches that they are in.
    victims: Vec<TaskId>,
    of_victims: FxHashMap<BranchId, Branch<'a>>,
    victim_corrections: VictimCorrections,
    /// Of all branches but its own.
    elsewhere: Sums,
    /// There are none if its own branch has changed since the budget was worked out.
    gauges: Option<SmallVec<[Gauge; CASES]>>,
    may_corrections_change: bool,
    /// The corrections that it has last worked out for a time, and the span of time in which they hold.
    corrections: Amounts,
    corrected_times: Range<Time>,
}

impl<'a> Future<'a> {
    pub fn new(
        budgets: Budgets<'a>,
        (role, key): (&'a Role, &'a ClassKey),
        concern: Concern,
        precedence: Precedence<'a>,
        victims: &[TaskId],
    ) -> Self {
        // A guest is bound by the quota of all ahead.
        let (scene, precedence) = (budgets.scene, precedence.as_guest(false));
        let mut timeline = budgets.corrections.timelines.of(precedence, scene);
        let id = timeline.branch_of(role, scene);
        let (mut own, mut elsewhere) =
            (Branch::open(&timeline.present(id).saved, scene), timeline.sums.clone());
        elsewhere.count(&timeline.present(id).sums, Sign::Minus);
        precedence.exceptions(scene).for_each(|b| own.change_places(b, timeline.place, precedence));
        let mut victim_corrections = VictimCorrections::default();
        if concern == Concern::Everybody {
            timeline.sum_others(id, scene);
            let runs_on = |&id: &TaskId| {
                scene.model.tasks().get(id).is_some_and(|task| task.standing.is_preemptible())
            };
            victim_corrections.suppose(victims.iter().copied().filter(runs_on), Sign::Minus, scene);
        }
        let mut this = Self {
            budgets,
            role,
            key,
            concern,
            precedence,
            timeline,
            counted: 0,
            own: (id, own),
            victims: victims.to_vec(),
            of_victims: FxHashMap::default(),
            elsewhere,
            gauges: None,
            may_corrections_change: concern == Concern::Everybody
                && (budgets.may_corrections_change() || !victim_corrections.is_empty()),
            victim_corrections,
            corrections: Amounts::new(),
            corrected_times: Range::default(),
        };
        this.victims.sort_unstable();
        this.end_victims();
        this
    }

    fn end_victims(&mut self) {
        let scene = self.budgets.scene;
        let tasks =
            Vec::from_iter(self.victims.iter().filter_map(|&id| scene.model.tasks().get(id)));
        for of_member in tasks.chunk_by(|a: &&Task, b| a.member == b.member) {
            let id = self.timeline.branch_of_member(of_member[0].member, scene);
            if id == self.own.0 {
                self.own.1.end_tasks(of_member);
            } else if self.concern == Concern::Everybody {
                let saved = &self.timeline.present(id).saved;
                let branch =
                    self.of_victims.entry(id).or_insert_with(|| Branch::open(saved, scene));
                self.elsewhere.count(&branch.sums(), Sign::Minus);
                branch.end_tasks(of_member);
                self.elsewhere.count(&branch.sums(), Sign::Plus);
            }
        }
    }

    /// Counts all that happens at the next time at which anything does, if that is `before` some other.
    #[inline(always)]
    fn step(&mut self, before: Time) -> Option<(Time, Counted)> {
        if self.counted == self.timeline.order.len() {
            self.look_further(before);
        }
        let time = self.timeline.order.get(self.counted).filter(|next| next.time < before)?.time;
        let mut all = Counted::default();
        while let Some(&next) = self.timeline.order.get(self.counted)
            && next.time == time
        {
            self.counted += 1;
            if next.branch == self.own.0 || !self.of_victims.is_empty() {
                all |= self.count_closely(next);
            } else if self.concern == Concern::Everybody {
                all |= self.count_sums(next);
            }
        }
        Some((time, all))
    }

    /// Has the timeline list more, until something is left to count or nothing more happens `before` some time.
    #[cold]
    fn look_further(&mut self, before: Time) {
        while self.counted == self.timeline.order.len() && self.timeline.horizon < before {
            self.timeline.look_further(self.budgets.scene);
            if self.concern == Concern::Everybody {
                self.timeline.sum_others(self.own.0, self.budgets.scene);
            }
        }
    }

    /// Counts an entry of a branch that the batch sees as anyone does.
    #[inline(always)]
    fn count_sums(&mut self, listed: Listed) -> Counted {
        let entry = self.timeline.entry(listed);
        self.elsewhere.count(&entry.change, Sign::Plus);
        entry.counted
    }

    /// Counts an entry of any branch: event by event, if it is the batch's own or has its victims.
    #[inline(never)]
    fn count_closely(&mut self, listed: Listed) -> Counted {
        let events = &self.timeline.entry(listed).events;
        if listed.branch == self.own.0 {
            self.gauges = None;
            return self.own.1.advance(events, self.precedence, &self.victims);
        }
        let Some(branch) = self.of_victims.get_mut(&listed.branch) else {
            return self.count_sums(listed);
        };
        self.elsewhere.count(&branch.sums(), Sign::Minus);
        let counted = branch.advance(events, self.precedence, &self.victims);
        self.elsewhere.count(&branch.sums(), Sign::Plus);
        counted
    }

    /// Makes its `corrections` those of a `moment`.
    #[inline]
    fn correct_for(&mut self, moment: Moment) {
        if !matches!(moment, Moment::At(time) if self.corrected_times.contains(&time)) {
            (self.corrections, self.corrected_times) = self.corrections_at(moment);
        }
    }

    #[inline(never)]
    fn corrections_at(&self, moment: Moment) -> (Amounts, Range<Time>) {
        let Budgets { scene, corrections } = self.budgets;
        // Which agents are in use is nothing to a limit, and costs a visit to each that has maintenance.
        if !self.may_corrections_change {
            return (corrections.amounts.clone(), Time::default()..Time::NEVER);
        }
        let (amounts, times) = corrections.at(scene, moment);
        let times = if self.victim_corrections.is_empty() { times } else { Range::default() };
        (self.victim_corrections.apply_to(amounts, moment, scene), times)
    }

    /// Whether the budget may have moved in one direction since it was worked out. `has_moved` says the same of what
    /// the other branches have taken or are owed.
    #[inline]
    fn may_have_moved(&self, has_moved: impl Fn(&Gauge, Amount) -> bool) -> bool {
        self.gauges.as_ref().is_none_or(|gauges| {
            gauges.iter().any(|gauge| {
                let Totals { taken, firmly_owed } = self.elsewhere.0[gauge.index][gauge.case];
                (firmly_owed > gauge.floor) != gauge.is_anybody_owed
                    || has_moved(gauge, taken + firmly_owed)
            })
        })
    }

    /// Moves on to the next start of a booking, `before` some time, at which the budget may be tighter.
    pub fn next_tighter(&mut self, before: Time) -> Option<Time> {
        let scene = self.budgets.scene;
        let last = match self.concern {
            Concern::Everybody => scene.bookings.last_time(),
            _ => self.timeline.present(self.own.0).last_start,
        };
        let before = before.min(Time(last?.max(scene.now()).0 + 1));
        loop {
            let (time, counted) = self.step(before)?;
            if counted.start {
                self.correct_for(Moment::At(time));
                let has_risen = |gauge: &Gauge, claimed| {
                    claimed + gauge.correction - self.corrections[gauge.index] > gauge.claimed
                };
                if self.may_have_moved(has_risen) {
                    return Some(time);
                }
            }
        }
    }

    /// Moves on to the next end, `before` some time, at which the budget may be looser though no agent has come back.
    pub fn next_looser(&mut self, before: Time) -> Option<Time> {
        loop {
            let (time, counted) = self.step(before)?;
            if counted.end && self.may_have_moved(|gauge, claimed| claimed < gauge.claimed) {
                return Some(time);
            }
        }
    }

    /// The cases that differ.
    fn cases(&self) -> Range<usize> {
        let differ = self.own.1.do_cases_differ() || self.elsewhere.0.iter().any(|[a, b]| a != b);
        0..if differ { CASES } else { 1 }
    }

    fn budget_in(&mut self, case: usize, corrections: &[Amount], moment: Moment) -> Budget {
        let outlook = self.own.1.outlook(case);
        outlook.suppose_elsewhere(self.elsewhere.0.iter().map(|cases| cases[case]));
        self.budgets.with_corrections(corrections, outlook, self.role, self.key, moment)
    }

    /// Whether quota would stop the batch at the moment reached, even if every agent were in service.
    pub fn is_stopped_at_best(&mut self) -> bool {
        let none = Amounts::from_elem(0, self.elsewhere.0.len());
        self.cases().any(|case| self.budget_in(case, &none, Moment::AfterVictims).forbids())
    }

    /// Moves on to `moment`. The budget holds whether or not the bookings with no time have started.
    pub fn budget_at(&mut self, moment: Moment) -> Budget {
        if let Moment::At(time) = moment {
            while self.step(Time(time.0.saturating_add(1))).is_some() {}
        }
        self.correct_for(moment);
        let corrections = Amounts::from_slice(&self.corrections);
        let mut budget = self.budget_in(0, &corrections, moment);
        self.cases()
            .skip(1)
            .for_each(|case| budget.narrow_to(&self.budget_in(case, &corrections, moment)));
        self.set_gauges(&budget, &corrections);
        budget
    }

    fn set_gauges(&mut self, budget: &Budget, corrections: &[Amount]) {
        let quotas = &self.budgets.scene.fairness.quotas;
        let gauges = self.gauges.insert(SmallVec::new());
        let indexes = budget.caps.iter().map(|cap| cap.index);
        for index in
            indexes.filter(|&index| self.concern == Concern::Everybody && quotas.is_promised(index))
        {
            for (case, totals) in self.elsewhere.0[index].iter().enumerate() {
                let outlook = self.own.1.outlook(case);
                let due =
                    outlook.path(self.role).allowance(index, Grant::FirmTask(Stops::Done)).due;
                let floor =
                    due - quotas.outlook().firmly_owed(index) - outlook.supposed(index).firmly_owed;
                gauges.push(Gauge {
                    index,
                    case,
                    claimed: totals.taken + totals.firmly_owed,
                    correction: corrections[index],
                    floor,
                    is_anybody_owed: totals.firmly_owed > floor,
                });
            }
        }
    }
}

impl Drop for Future<'_> {
    fn drop(&mut self) {
        self.timeline.most_needed = self.timeline.most_needed.max(self.counted);
    }
}
