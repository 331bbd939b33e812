//! What one member could lose, in the order of harm.
//!
//! A *unit* is what is evicted as one: a task in no gang, an extra, or a gang's minimum.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use smallvec::SmallVec;

use super::Grade;
use super::shape::Needs;
use crate::cluster::{saturate, widen};
use crate::fairness::{Sign, plain_amount};
use crate::id::TaskId;
use crate::resources::{Amount, Name, Resources};
use crate::small_map::SmallMap;
use crate::time::Time;

/// How much harm it does to evict a unit, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct VictimRank {
    /// When its protection ends, if that has not. Units that can be evicted now come first.
    pub protected_until: Option<Time>,
    pub grade: Grade,
    /// What it holds of the name that it is listed under.
    pub amount: u64,
    /// When it started, with its newest task.
    pub age: Reverse<(Time, TaskId)>,
}

impl VictimRank {
    /// An age that ranks before any other.
    pub fn newest() -> Reverse<(Time, TaskId)> {
        Reverse((Time::NEVER, TaskId::from(u64::MAX)))
    }

    pub fn task(self) -> TaskId {
        self.age.0.1
    }
}

/// The names that a unit holds, in order.
type Names = SmallVec<[Name; 3]>;

/// How many units hold a name, and how many hold each amount of it.
#[derive(Clone, Default, PartialEq)]
struct Holders {
    units: usize,
    by_amount: BTreeMap<Amount, usize>,
    /// The first of those amounts, which searches read too often to look it up.
    least: Amount,
}

/// The units of one grade, and the plain resources that they hold.
#[derive(Clone, Default, PartialEq)]
struct OfGrade {
    units: usize,
    held: SmallMap<Name, Amount>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Candidates {
    /// It rises with every change of the units.
    pub(super) version: u64,
    units: usize,
    /// The units that hold the same names are listed together, once under each name.
    by_names: SmallMap<Names, Vec<BTreeSet<VictimRank>>>,
    holders: SmallMap<Name, Holders>,
    /// The lowest grade comes first.
    by_grade: Vec<(Grade, OfGrade)>,
    /// That grade again, which searches read too often to look it up.
    lowest_grade: Option<Grade>,
    /// It is worked out when first needed after a change.
    summary: OnceLock<Summary>,
}

/// What searches for victims need to know of the units before they look at any.
#[derive(Clone, PartialEq)]
pub struct Summary {
    /// For each set of names and each grade, what the units that are not protected hold at least.
    pub least: Vec<(Grade, Needs)>,
    /// When the last protection ends, if any has not.
    pub protected_until: Option<Time>,
}

/// The first unit in a `list` that has this grade and is not protected.
fn first_unprotected(list: &BTreeSet<VictimRank>, grade: Grade) -> Option<&VictimRank> {
    let from = VictimRank { protected_until: None, grade, amount: 0, age: VictimRank::newest() };
    list.range(from..).next().filter(|first| (first.protected_until, first.grade) == (None, grade))
}

impl Candidates {
    pub(super) fn is_empty(&self) -> bool {
        self.units == 0
    }

    pub fn units(&self) -> usize {
        self.units
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn lowest_grade(&self) -> Grade {
        self.lowest_grade.unwrap_or(Grade::HIGHEST)
    }

    /// Each set of names that some units hold, with the list of those units under each name.
    pub fn lists(&self) -> impl Iterator<Item = (&[Name], &[BTreeSet<VictimRank>])> {
        self.by_names.iter().map(|(names, lists)| (&names[..], &lists[..]))
    }

    pub fn summary(&self) -> &Summary {
        self.summary.get_or_init(|| {
            let mut summary = Summary { least: Vec::new(), protected_until: None };
            for (names, lists) in self.lists() {
                let last = lists.first().and_then(|list| list.last()?.protected_until);
                summary.protected_until = summary.protected_until.max(last);
                for &(grade, _) in &self.by_grade {
                    let least = |(name, list): (&Name, _)| {
                        Some((name.clone(), widen(first_unprotected(list, grade)?.amount)))
                    };
                    let least = names.iter().zip(lists).map(least).collect::<Option<Needs>>();
                    summary.least.extend(least.map(|least| (grade, least)));
                }
            }
            summary.least.shrink_to_fit();
            summary
        })
    }

    /// Forgets what does not follow from the units alone.
    pub(super) fn forget_version_and_summary(&mut self) {
        (self.version, self.summary) = Default::default();
    }

    /// What every one of the units holds at least.
    pub fn smallest(&self) -> impl Iterator<Item = (&Name, Amount)> + Clone {
        let held_by_all = self.holders.iter().filter(|(_, holders)| holders.units == self.units);
        held_by_all.map(|(name, holders)| (name, holders.least))
    }

    /// The most of `name` that any one unit holds.
    pub fn largest(&self, name: &Name) -> Amount {
        self.holders
            .get(name)
            .and_then(|holders| holders.by_amount.keys().next_back())
            .copied()
            .unwrap_or(0)
    }

    pub fn has_extras(&self) -> bool {
        self.by_grade.iter().any(|(grade, _)| !grade.is_essential)
    }

    pub fn holds_any(&self, name: &Name) -> bool {
        self.holders.get(name).is_some()
    }

    /// The plain resources of the units below `grade`. A name may come several times.
    pub fn held_below(&self, grade: Grade) -> impl Iterator<Item = (&Name, Amount)> {
        let lower = self.by_grade.iter().take_while(move |lower| lower.0 < grade);
        let lower = lower.flat_map(|(_, of_grade)| of_grade.held.iter());
        lower.map(|(name, amount)| (name, *amount))
    }

    /// Enters a unit, or takes it out.
    pub(super) fn count(&mut self, rank: VictimRank, held: &Resources, sign: Sign) {
        let by_name = held.items().chunk_by(|a, b| a.kind.name == b.kind.name);
        let amounts: Needs = by_name
            .map(|run| (run[0].kind.name.clone(), run.iter().map(|item| item.amount()).sum()))
            .collect();
        let names: Names = amounts.iter().map(|(name, _)| name.clone()).collect();
        let lists = self.by_names.entry(&names);
        lists.resize_with(names.len(), BTreeSet::new);
        let at =
            self.by_grade.binary_search_by_key(&rank.grade, |known| known.0).unwrap_or_else(|at| {
                self.by_grade.reserve_exact(1);
                self.by_grade.insert(at, (rank.grade, OfGrade::default()));
                at
            });
        let of_grade = &mut self.by_grade[at].1;
        for ((name, amount), list) in amounts.iter().zip(&mut *lists) {
            sign.list(list, VictimRank { amount: saturate(*amount), ..rank });
            let holders = self.holders.entry(name);
            sign.count(&mut holders.by_amount, *amount);
            if holders.units == 0 || *amount <= holders.least {
                holders.least = holders.by_amount.keys().next().copied().unwrap_or(0);
            }
            if sign.step(&mut holders.units) == 0 {
                self.holders.remove(name);
            }
            let sum = of_grade.held.entry(name);
            *sum += plain_amount(held, name) * sign as Amount;
            if *sum == 0 {
                of_grade.held.remove(name);
            }
        }
        if lists.iter().all(BTreeSet::is_empty) {
            self.by_names.remove(&names);
        }
        if sign.step(&mut of_grade.units) == 0 {
            self.by_grade.remove(at);
        }
        self.lowest_grade = self.by_grade.first().map(|lowest| lowest.0);
        sign.step(&mut self.units);
        self.summary.take();
    }

    /// Moves a unit that holds `held` to the rank that it has without its protection.
    pub(super) fn unprotect(&mut self, rank: VictimRank, held: &Resources) {
        let mut names: Names = held.iter().map(|item| item.kind.name.clone()).collect();
        names.dedup();
        self.summary.take();
        for (name, list) in names.iter().zip(self.by_names.get_mut(&names).into_iter().flatten()) {
            let rank = VictimRank { amount: saturate(held.amount(name)), ..rank };
            list.remove(&rank);
            list.insert(VictimRank { protected_until: None, ..rank });
        }
    }
}
