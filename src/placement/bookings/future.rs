//! Quota as one batch sees it, moved forward through what is expected to happen.
//!
//! It counts the events of its own branch one by one, and takes those of the others as sums from a [`Timeline`].
//! The budget is worked out only at the times when it may be tighter, or looser, than it last was.

use std::cell::RefMut;
use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::branch::{Branch, CASES, Counted, Sums};
use super::budget::{Cap, Concern};
use super::corrections::Amounts;
use super::event_order::{BranchId, Listed, Summary};
use super::timeline::{Entry, Timeline};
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
    /// They could take so much more, and the budget would allow just what it does.
    slack: Amount,
    /// The `firmly_owed` of their [`Sums`] at which nobody but the batch's own role is owed anything.
    floor: Amount,
    is_anybody_owed: bool,
}

/// What a walk through the future stops for.
#[derive(Clone, Copy)]
enum Seek {
    Nothing,
    /// A start of a booking, at which the budget may be tighter.
    Tighter,
    /// An end, at which it may be looser.
    Looser,
}

impl Seek {
    #[inline(always)]
    fn is_among(self, events: Counted) -> bool {
        match self {
            Self::Nothing => false,
            Self::Tighter => events.start,
            Self::Looser => events.end,
        }
    }
}

pub(super) struct Future<'a> {
    budgets: Budgets<'a>,
    role: &'a Role,
    key: &'a ClassKey,
    concern: Concern,
    precedence: Precedence<'a>,
    timeline: RefMut<'a, Timeline>,
    /// The first entry of its order that has not been counted: its block, and its index there.
    block: usize,
    in_block: usize,
    own: (BranchId, Branch<'a>),
    /// How many entries of its own branch have been counted.
    own_counted: usize,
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
    corrections_version: u64,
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
            block: 0,
            in_block: 0,
            own_counted: 0,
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
            corrections_version: budgets.corrections.version(scene),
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

    /// Counts all that happens at the next time at which anything does, if that is `before` some other. On its way it
    /// passes over whole blocks that have no event which it `seeks`, or in which the budget cannot move that way.
    #[inline(always)]
    fn step(&mut self, before: Time, seeks: Seek) -> Option<(Time, Counted)> {
        let time = loop {
            let blocks = &self.timeline.order.blocks;
            let is_last_block = self.block + 1 == blocks.len();
            match blocks[self.block].listed.get(self.in_block).copied() {
                Some(next) if next.time >= before => return None,
                Some(next) if self.in_block > 0 || !self.pass_block(before, seeks) => {
                    break next.time;
                }
                Some(_) => {}
                None if !is_last_block => (self.block, self.in_block) = (self.block + 1, 0),
                None if self.timeline.horizon < before => self.look_further(),
                None => return None,
            }
        };
        let mut all = Counted::default();
        while let Some(&next) = self.timeline.order.blocks[self.block].listed.get(self.in_block)
            && next.time == time
        {
            self.in_block += 1;
            if next.branch == self.own.0 || !self.of_victims.is_empty() {
                all |= self.count_closely(next);
            } else if self.concern == Concern::Everybody {
                all |= self.count_sums(next);
            }
        }
        Some((time, all))
    }

    /// Counts at once the block that it has come to, if that ends `before` some time and has nothing that it `seeks`.
    /// Returns whether it has.
    #[inline(always)]
    fn pass_block(&mut self, before: Time, seeks: Seek) -> bool {
        let listed = &self.timeline.order.blocks[self.block].listed;
        let (count, last) = (listed.len(), listed[listed.len() - 1].time);
        let own = &self.timeline.entries[self.own.0.0][self.own_counted..];
        let own = &own[..own.iter().take_while(|entry| entry.time <= last).count()];
        if last >= before
            || !(self.of_victims.is_empty() && self.victim_corrections.is_empty())
            || own.iter().any(|entry| seeks.is_among(entry.kinds()))
        {
            return false;
        }
        let own = self.own_counted..self.own_counted + own.len();
        if self.concern == Concern::Everybody {
            let known = self.timeline.order.blocks[self.block].summary.take();
            let known = known.filter(|known| known.version == self.corrections_version);
            assert!(
                !cfg!(fuzzing) || known.as_ref().is_none_or(|known| *known == self.sum_up_block()),
                "the summary of a block has missed a change"
            );
            let summary = known.unwrap_or_else(|| self.sum_up_block());
            let must_look = seeks.is_among(summary.counted)
                && (!own.is_empty() || self.may_move_in(&summary, seeks));
            if !must_look {
                self.elsewhere.count(&summary.change, Sign::Plus);
            }
            self.timeline.order.blocks[self.block].summary = Some(summary);
            if must_look {
                return false;
            }
        }
        for index in own {
            let Entry { time, ref change, .. } = self.timeline.entries[self.own.0.0][index];
            if self.concern == Concern::Everybody {
                self.elsewhere.count(change, Sign::Minus);
            }
            self.count_closely(Listed { time, branch: self.own.0, index });
        }
        self.in_block = count;
        true
    }

    #[inline(never)]
    fn sum_up_block(&self) -> Box<Summary> {
        let mut summary = Summary::new(Sums::zero(self.budgets.scene), self.corrections_version);
        let mut known = (self.corrections.clone(), self.corrected_times.clone());
        let listed = &self.timeline.order.blocks[self.block].listed;
        for together in listed.chunk_by(|a, b| a.time == b.time) {
            let (time, known) = (together[0].time, &mut known);
            let entries = together.iter().map(|&listed| self.timeline.entry(listed));
            summary.add(entries.map(|entry| (&entry.change, entry.counted)), move || {
                if !known.1.contains(&time) {
                    *known = self.corrections_at(Moment::At(time));
                }
                &known.0
            });
        }
        Box::new(summary)
    }

    /// Has the timeline list more, once all that it had listed is counted.
    #[cold]
    fn look_further(&mut self) {
        let reached = self.timeline.horizon;
        self.timeline.look_further(self.budgets.scene);
        if self.concern == Concern::Everybody {
            self.timeline.sum_others(self.own.0, self.budgets.scene);
        }
        self.block = self.timeline.order.block_at(reached);
        let listed = &self.timeline.order.blocks[self.block].listed;
        self.in_block = listed.partition_point(|listed| listed.time < reached);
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
            (self.gauges, self.own_counted) = (None, listed.index + 1);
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

    /// The same for any time in the `block` that it has come to, which has no entry of its own branch.
    #[inline(always)]
    fn may_move_in(&self, block: &Summary, seeks: Seek) -> bool {
        self.gauges.as_ref().is_none_or(|gauges| {
            gauges.iter().any(|gauge| {
                let Totals { taken, firmly_owed } = self.elsewhere.0[gauge.index][gauge.case];
                let (extremes, risen) =
                    (&block.extremes[gauge.index][gauge.case], taken + firmly_owed - gauge.claimed);
                let nearest =
                    if gauge.is_anybody_owed { extremes.least_owed } else { extremes.most_owed };
                (firmly_owed + nearest > gauge.floor) != gauge.is_anybody_owed
                    || match seeks {
                        Seek::Tighter => extremes
                            .most_claimed
                            .is_some_and(|more| risen + more + gauge.correction > gauge.slack),
                        Seek::Looser => extremes.least_claimed.is_some_and(|more| risen + more < 0),
                        Seek::Nothing => false,
                    }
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
            let (time, counted) = self.step(before, Seek::Tighter)?;
            if counted.start {
                self.correct_for(Moment::At(time));
                let has_risen = |gauge: &Gauge, claimed| {
                    claimed + gauge.correction - self.corrections[gauge.index]
                        > gauge.claimed + gauge.slack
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
            let (time, counted) = self.step(before, Seek::Looser)?;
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
            while self.step(Time(time.0.saturating_add(1)), Seek::Nothing).is_some() {}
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
        // Where what a task takes depends on its agent, any fall of the budget may rule some out.
        let is_all_or_nothing =
            !budget.depends_on_agent && budget.caps.iter().all(|cap| cap.need == cap.most);
        let is_gauged =
            |cap: &&Cap| self.concern == Concern::Everybody && quotas.is_promised(cap.index);
        for &Cap { index, need, unpromised, .. } in budget.caps.iter().filter(is_gauged) {
            let slack =
                unpromised.filter(|_| is_all_or_nothing).map_or(0, |left| (left - need).max(0));
            let mut floor = 0;
            for (case, totals) in self.elsewhere.0[index].iter().enumerate() {
                if case == 0 || self.own.1.do_cases_differ() {
                    let outlook = self.own.1.outlook(case);
                    let firm =
                        outlook.path(self.role).allowance(index, Grant::FirmTask(Stops::Done));
                    let owed = quotas.outlook().firmly_owed(index);
                    floor = firm.due - owed - outlook.supposed(index).firmly_owed;
                }
                gauges.push(Gauge {
                    index,
                    case,
                    claimed: totals.taken + totals.firmly_owed,
                    correction: corrections[index],
                    slack,
                    floor,
                    is_anybody_owed: totals.firmly_owed > floor,
                });
            }
        }
    }
}

impl Drop for Future<'_> {
    fn drop(&mut self) {
        self.timeline.most_needed = self.timeline.most_needed.max(self.block);
    }
}
