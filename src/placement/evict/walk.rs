//! Walking the rivals' units from the least harmful on.
//!
//! The units fall into *bands*: those of one protection and grade, and of about the same size. A
//! search can leave the rest of a band for later, and go on to the next.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, btree_set};
use std::ops::Bound::{Excluded, Unbounded};

use super::harm::{Harm, Size};
use super::victims::Search;
use crate::cluster::{Bits, saturate, widen};
use crate::id::{NodeId, TaskId};
use crate::placement::bookings::Scene;
use crate::placement::model::{Grade, VictimRank};
use crate::resources::{Amount, Name};
use crate::time::Time;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Band {
    pub protected_until: Option<Time>,
    pub grade: Grade,
    pub scale: u64,
}

/// One member's units that hold the same `names`, in the order of what they hold of one `name`.
struct List<'a> {
    member: NodeId,
    names: &'a [Name],
    name: &'a Name,
    ranks: &'a BTreeSet<VictimRank>,
}

/// A unit, with the indexes of its list and of the units that follow it there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Listed {
    least_harm: Harm,
    rank: VictimRank,
    list: usize,
    following: usize,
}

#[derive(Default)]
struct Rest {
    /// The next unit of each list that has more in the band.
    next: BinaryHeap<Reverse<Listed>>,
    /// The first units of the lists whose following band has not been looked up yet.
    unfollowed: Vec<Listed>,
}

pub(super) struct Walk<'a> {
    scene: Scene<'a>,
    lists: Vec<List<'a>>,
    /// For each list in each band that has begun, how far it has come.
    following: Vec<btree_set::Range<'a, VictimRank>>,
    bands: BTreeMap<Band, Rest>,
    /// It may pass over the units that have no task on these agents.
    only_on: Option<&'a Bits>,
}

/// The least rank after `rank` that is in another band, if the two have the same grade.
fn end_of_band(rank: VictimRank) -> VictimRank {
    let amount = (rank.amount + 1).checked_next_power_of_two().unwrap_or(u64::MAX);
    VictimRank { amount, age: VictimRank::newest(), ..rank }
}

impl<'a> Walk<'a> {
    /// A walk over the units of `members` that hold some of the `wanted` names. A unit is sized by
    /// the first of those that it holds.
    pub fn over(scene: Scene<'a>, members: &[NodeId], wanted: &[&Name]) -> Self {
        let (lists, following, bands) = Default::default();
        let mut walk = Self { scene, lists, following, bands, only_on: None };
        walk.add(members, wanted);
        walk
    }

    /// A walk over the units of `members` that hold `name`. It leaves out those that are not `wanted`, which is
    /// asked once for each member and set of names held.
    pub fn over_kinds(
        scene: Scene<'a>,
        members: &[NodeId],
        name: &Name,
        wanted: impl Fn(NodeId, &[Name]) -> bool,
    ) -> Self {
        let mut walk = Self::over(scene, &[], &[]);
        walk.add_kinds(members, &[name], wanted);
        walk
    }

    pub fn only_on(self, agents: &'a Bits) -> Self {
        Self { only_on: Some(agents), ..self }
    }

    fn is_of_use(&self, rank: VictimRank) -> bool {
        let (scene, task) = (self.scene, rank.task());
        self.only_on.is_none_or(|agents| {
            let is_there = |task| agents.get(scene.position_of(task));
            let gang = || scene.task(task).whole_gang().map(|gang| scene.model.tasks().gang(gang));
            is_there(task) || gang().is_some_and(|gang| gang.core().any(is_there))
        })
    }

    /// A task of the newest unit in each list that holds just so much of a name, among its least harmful.
    pub fn newest_with(&self, (name, amount): (&Name, Amount)) -> impl Iterator<Item = TaskId> {
        self.lists.iter().filter(move |list| list.name == name).filter_map(move |list| {
            let least = VictimRank {
                amount: saturate(amount),
                age: VictimRank::newest(),
                ..*list.ranks.first()?
            };
            let mut alike = list
                .ranks
                .range(least..)
                .take_while(|rank| VictimRank { age: VictimRank::newest(), ..**rank } == least);
            alike.find(|&&rank| self.is_of_use(rank)).map(|rank| rank.task())
        })
    }

    /// Takes in more members.
    pub fn add(&mut self, members: &[NodeId], wanted: &[&Name]) {
        self.add_kinds(members, wanted, |_, _| true);
    }

    fn add_kinds(
        &mut self,
        members: &[NodeId],
        wanted: &[&Name],
        is_of_use: impl Fn(NodeId, &[Name]) -> bool,
    ) {
        for &member in members {
            for (names, lists) in self.scene.model.tasks().candidates()[&member].lists() {
                let at = wanted.iter().find_map(|&name| names.iter().position(|held| held == name));
                if let Some(at) = at.filter(|_| is_of_use(member, names)) {
                    self.lists.push(List { member, names, name: &names[at], ranks: &lists[at] });
                    self.begin_band(self.lists.len() - 1, lists[at].range(..));
                }
            }
        }
    }

    fn size(&self, list: usize, amount: u64) -> Size {
        Size::of_one(self.scene, self.lists[list].name, widen(amount))
    }

    fn listed(&self, (list, following): (usize, usize), rank: VictimRank) -> Listed {
        let least_harm = Harm::at_least(rank, self.size(list, rank.amount));
        Listed { least_harm, rank, list, following }
    }

    /// Enters the first of some `units` of a list, if there are any.
    fn begin_band(&mut self, list: usize, mut units: btree_set::Range<'a, VictimRank>) {
        let Some(&rank @ VictimRank { protected_until, grade, .. }) = units.next() else { return };
        let scale = self.size(list, end_of_band(rank).amount).scale();
        let first = self.listed((list, self.following.len()), rank);
        self.following.push(units);
        let rest = self.bands.entry(Band { protected_until, grade, scale }).or_default();
        rest.next.push(Reverse(first));
        rest.unfollowed.push(first);
    }

    /// The first band after `passed` that has units left.
    pub fn next_band(&mut self, passed: Option<Band>) -> Option<Band> {
        if let Some(passed) = passed.filter(|band| self.bands[band].next.is_empty()) {
            self.bands.remove(&passed);
        }
        let band = *self.bands.range((passed.map_or(Unbounded, Excluded), Unbounded)).next()?.0;
        while let Some(Listed { rank, list, .. }) = self.bands.get_mut(&band)?.unfollowed.pop() {
            let later = (Excluded(end_of_band(rank)), Unbounded);
            self.begin_band(list, self.lists[list].ranks.range(later));
        }
        Some(band)
    }

    /// Evicting any unit that is left in the band does at least this harm.
    pub fn least_harm_in(&self, band: Band) -> Option<Harm> {
        self.bands[&band].next.peek().map(|next| next.0.least_harm)
    }

    /// Takes the next unit of a band, and returns a task of it unless the rules plainly refuse it.
    pub fn take(&mut self, band: Band, search: &Search<'_>) -> Option<TaskId> {
        let Reverse(Listed { rank, list, following, .. }) =
            self.bands.get_mut(&band)?.next.pop()?;
        let List { member, names, name, .. } = self.lists[list];
        // The rules that refuse this unit refuse the rest of its list in the band too.
        let least = (name, widen(rank.amount));
        let rival = (member, search.rivals.of(member));
        if !(search.judge.is_in_time(|| rank)
            && search.judge.may_take(rival, rank.grade, names, least))
        {
            return None;
        }
        let (mut units, end) = (std::mem::take(&mut self.following[following]), end_of_band(rank));
        let later = units.by_ref().take_while(|&&later| later < end).find(|&&r| self.is_of_use(r));
        self.following[following] = units;
        let later = later.map(|&rank| Reverse(self.listed((list, following), rank)));
        self.bands.get_mut(&band)?.next.extend(later);
        Some(rank.task()).filter(|task| !search.gone.contains(task))
    }

    /// A task of the next unit that may still be a victim, and its band. It leaves none for later, and passes over
    /// those below a `scale`.
    pub fn next(&mut self, search: &Search<'_>, scale: u64) -> Option<(TaskId, Band)> {
        loop {
            let band = self.next_band(None)?;
            if band.scale < scale || self.least_harm_in(band).is_none() {
                self.bands.remove(&band);
            } else if let Some(task) = self.take(band, search) {
                return Some((task, band));
            }
        }
    }
}
