//! The roles and members that have preemptible tasks, in the order in which they should lose them.
//!
//! Among siblings, those beyond their guarantees come first, and then the higher shares. Whoever stands
//! first is the least likely to evict somebody else in turn.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::losable::{keep_least, least_losable};
use super::shares::{Shares, bar};
use crate::fairness::{Outlook, Sign};
use crate::id::NodeId;
use crate::placement::bookings::Scene;
use crate::placement::model::{Grade, Needs, amount_of};
use crate::time::Time;

/// How much of what a node could lose is safe from its siblings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cover {
    /// It has no guarantee, or is beyond one.
    Nothing,
    /// It is within all its guarantees.
    Some,
    /// No sibling can take any of its units.
    All,
}

/// A node's place among its siblings.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    cover: Cover,
    /// The bits of a double that is not negative sort as it does.
    share: Reverse<u64>,
    name: Arc<str>,
}

impl Place {
    /// No sibling from this place on that can lose a task has a higher present ceiling.
    pub fn highest_ceiling_from_here(&self, scene: Scene<'_>) -> f64 {
        let is_last_kind = self.cover == Cover::Some || !scene.fairness.quotas.has_guarantees();
        if is_last_kind {
            Shares::ceiling_of(
                f64::from_bits(self.share.0),
                scene.model.config().usage_half_life.is_some(),
            )
        } else {
            f64::INFINITY
        }
    }

    pub fn of(scene: Scene<'_>, outlook: &Outlook<'_>, node: NodeId) -> Self {
        let tree = &scene.fairness.tree;
        let is_within = tree.is_role(node) && outlook.quota.covers(tree.role(node), |_| Some(0));
        Self {
            cover: if is_within { Cover::Some } else { Cover::Nothing },
            share: Reverse(outlook.share(node).to_bits()),
            name: tree.name(node).clone(),
        }
    }
}

/// What a node could lose.
#[derive(Clone)]
pub(super) struct Exposure {
    pub node: NodeId,
    /// A sibling whose shares come to more than this can evict nothing from it by share.
    pub ceiling: Shares,
    /// None of its units can go for a batch that is not owed.
    pub is_safe_from_shares: bool,
    /// The lowest grade of a member's units.
    grade: Option<Grade>,
    is_only_child: bool,
}

#[derive(Default)]
struct Siblings {
    children: BTreeMap<Place, Box<Exposure>>,
    /// How many children are not all covered, and how many are not safe from shares.
    uncovered: usize,
    exposed: usize,
    /// How many of the uncovered have each present ceiling, as bits, and how many children have each grade. An only
    /// child is compared with nobody, and is in neither.
    ceilings: BTreeMap<u64, usize>,
    grades: BTreeMap<Grade, usize>,
    /// Every unit beneath it holds at least this. It is raised only where it has one child.
    smallest: Option<Needs>,
}

impl Siblings {
    fn count(&mut self, place: &Place, exposure: &Exposure, sign: Sign) {
        let is_uncovered = place.cover != Cover::All;
        if is_uncovered {
            sign.step(&mut self.uncovered);
        }
        if !exposure.is_safe_from_shares {
            sign.step(&mut self.exposed);
        }
        if exposure.is_only_child {
            return;
        }
        if is_uncovered {
            sign.count(&mut self.ceilings, exposure.ceiling.present.to_bits());
        }
        if let Some(grade) = exposure.grade {
            sign.count(&mut self.grades, grade);
        }
    }

    fn insert(&mut self, place: Place, exposure: Exposure, smallest: &Needs) {
        self.count(&place, &exposure, Sign::Plus);
        self.smallest.take_if(|_| self.children.is_empty());
        self.children.insert(place, Box::new(exposure));
        keep_least(&mut self.smallest, smallest);
    }

    fn remove(&mut self, place: &Place) {
        let exposure = self.children.remove(place).expect("the child is listed");
        self.count(place, &exposure, Sign::Minus);
    }
}

#[derive(Default)]
pub(super) struct Standings {
    branches: FxHashMap<NodeId, Box<Siblings>>,
    /// Each node's place and, if it is a member with no sibling, the version of its units.
    places: FxHashMap<NodeId, (Place, Option<u64>)>,
    /// No unit has a lower grade. It is not raised when units go.
    lowest_grade: Option<Grade>,
    /// In a round, this is its time. The units whose protection ends by then have started in it.
    newcomers_until: Option<Time>,
}

impl Standings {
    pub fn new(newcomers_until: Option<Time>) -> Self {
        Self { newcomers_until, ..Self::default() }
    }

    /// Follows a change in what some members hold, have booked or could lose.
    pub fn follow(&mut self, scene: Scene<'_>, members: impl Iterator<Item = NodeId>) {
        let (tree, outlook) = (&scene.fairness.tree, scene.fairness.outlook());
        let mut nodes = Vec::new();
        for member in members {
            let depth = tree.path(member).count();
            nodes.extend((0..depth).rev().map(Reverse).zip(tree.path(member)));
        }
        nodes.sort_unstable();
        nodes.dedup();
        nodes.into_iter().for_each(|(_, node)| self.update(scene, &outlook, node));
    }

    /// The node's children must be up to date.
    fn update(&mut self, scene: Scene<'_>, outlook: &Outlook<'_>, node: NodeId) {
        let (tree, units) = (&scene.fairness.tree, scene.model.tasks().candidates().get(&node));
        // A member with no sibling stands to nobody, so only its units matter.
        let version = units.filter(|_| tree.is_only_child(node)).map(|units| units.version());
        if version.is_some() && self.places.get(&node).is_some_and(|known| known.1 == version) {
            return;
        }
        if let Some((place, _)) = self.places.remove(&node) {
            self.branches.entry(tree.parent(node)).or_default().remove(&place);
        }
        let branch = self.branches.get(&node).filter(|branch| !branch.children.is_empty());
        let of_member =
            units.map(|units| units.smallest().map(|(name, held)| (name.clone(), held)).collect());
        let Some(smallest): Option<Needs> = of_member.or_else(|| branch?.smallest.clone()) else {
            return;
        };
        let mut place = Place::of(scene, outlook, node);
        let is_guaranteed = || {
            let mut guarantees = outlook.quota.guarantees(tree.role(node));
            guarantees.any(|g| amount_of(&smallest, g.name).is_some())
        };
        if branch.is_some_and(|branch| branch.uncovered == 0)
            || (place.cover == Cover::Some && is_guaranteed())
        {
            place.cover = Cover::All;
        }
        let losable = (place.cover != Cover::All)
            .then(|| self.losable(scene, outlook, node, &smallest))
            .flatten();
        let ceiling = losable.as_ref().filter(|_| !tree.is_only_child(node)).map(|least| {
            let lost = least.iter().map(|(name, held)| (name, *held));
            Shares::of(outlook, node, lost, Sign::Minus).ceiling(bar(node, outlook, tree))
        });
        let (ceiling, is_safe_from_shares) = (ceiling.unwrap_or_default(), losable.is_none());
        let grade = units.map(|units| units.lowest_grade());
        self.lowest_grade = self.lowest_grade.into_iter().chain(grade).min();
        let is_only_child = tree.is_only_child(node);
        let exposure = Exposure { node, ceiling, is_safe_from_shares, grade, is_only_child };
        self.places.insert(node, (place.clone(), version));
        self.branches.entry(tree.parent(node)).or_default().insert(place, exposure, &smallest);
    }

    /// What each unit beneath a node holds at least that might go by share, if any might. Every unit there holds the
    /// `smallest`.
    fn losable(
        &self,
        scene: Scene<'_>,
        outlook: &Outlook<'_>,
        node: NodeId,
        smallest: &Needs,
    ) -> Option<Needs> {
        let tree = &scene.fairness.tree;
        let Some(branch) = self.branches.get(&node).filter(|_| !tree.is_member(node)) else {
            return Some(smallest.clone());
        };
        let guarantees = || outlook.quota.guarantees(tree.role(node));
        let keeps_no_guarantee = tree.is_role(node)
            && guarantees().any(|g| amount_of(smallest, g.name).is_some())
            && guarantees().all(|g| amount_of(smallest, g.name).unwrap_or(1) > g.surplus());
        let first = branch.children.values().next()?.node;
        match scene.model.tasks().candidates().get(&first) {
            _ if branch.exposed == 0 || keeps_no_guarantee => None,
            Some(units) if tree.is_role(node) && tree.is_only_child(first) => {
                least_losable(units, tree.role(node), &outlook.quota, self.newcomers_until)
            }
            _ => Some(smallest.clone()),
        }
    }

    /// The children of a branch that might lose a task to a sibling, in order.
    pub fn children(&self, branch: NodeId) -> impl Iterator<Item = (&Place, &Exposure)> {
        let children = self.branches.get(&branch).into_iter().flat_map(|branch| &branch.children);
        children
            .take_while(|(place, _)| place.cover != Cover::All)
            .map(|(place, child)| (place, &**child))
    }

    /// The highest present ceiling beside a node, if any of its siblings might lose a task to it.
    pub fn ceiling_beside(&self, scene: Scene<'_>, node: NodeId) -> Option<f64> {
        let tree = &scene.fairness.tree;
        let branch = self.branches.get(&tree.parent(node)).filter(|_| !tree.is_only_child(node))?;
        branch.ceilings.last_key_value().map(|(&bits, _)| f64::from_bits(bits))
    }

    pub fn lowest_grade(&self) -> Option<Grade> {
        self.lowest_grade
    }

    /// The lowest grade of a preemptible task in a member's role.
    pub fn lowest_grade_beside(&self, scene: Scene<'_>, member: NodeId) -> Option<Grade> {
        let tree = &scene.fairness.tree;
        match tree.is_only_child(member) {
            true => Some(scene.model.tasks().candidates().get(&member)?.lowest_grade()),
            false => self.branches.get(&tree.parent(member))?.grades.keys().next().copied(),
        }
    }
}
