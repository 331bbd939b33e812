//! A role's *lesser work*: its preemptible tasks below some grade. A guarantee covers those last.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::api::{Start, Tier};
use crate::fairness::{Note, Sign, plain_amount};
use crate::id::NodeId;
use crate::placement::bookings::{Scene, Window};
use crate::placement::model::Grade;
use crate::resources::{Amount, Name, Resources};

/// The branch of a role's members, a grade, and a metered name by its index.
type Key = (NodeId, Grade, usize);

/// What is held below a grade with no victim supposed gone, as batches of one tier see it.
type Sums = Vec<((Grade, usize, Tier), Amount)>;

/// The sums that searches have needed, by branch.
#[derive(Default)]
pub(super) struct KnownWork(RefCell<FxHashMap<NodeId, Sums>>);

impl KnownWork {
    /// Follows a change in what a member of the `branch` holds or has booked.
    pub fn forget(&self, branch: NodeId) {
        self.0.borrow_mut().remove(&branch);
    }
}

/// The lesser work of all roles, as one search sees it.
#[derive(Clone, Default)]
pub(super) struct LesserWork<'a> {
    pub known: Option<&'a KnownWork>,
    /// The supposed change in what is held at each grade.
    supposed: FxHashMap<Key, Amount>,
}

impl LesserWork<'_> {
    /// How much of a metered `name` the role of `member` consumes below `grade`, as a batch in
    /// `window` sees it.
    pub fn of(
        &self,
        scene: Scene<'_>,
        window: &Window<'_>,
        member: NodeId,
        grade: Grade,
        name: &Name,
    ) -> Amount {
        let (tree, candidates) = (&scene.fairness.tree, scene.model.tasks().candidates());
        let (branch, Some(index)) = (tree.parent(member), scene.fairness.quotas.index_of(name))
        else {
            return 0;
        };
        // A booking whose victims are stopping binds all of its tier alike.
        let behind = window.precedence.behind_its_tier();
        let sum = || {
            let members = tree.children(branch);
            let held = members.filter_map(|m| candidates.get(&m)).flat_map(|c| c.held_below(grade));
            let about_to_start = scene.bookings.below(tree.role(member), grade).filter(|booking| {
                matches!(booking.note, Note::Imminent { preemptible: true, .. })
                    && booking.kept.start == Start::AfterVictims
                    && behind.is_bound_by(booking)
            });
            let running = held.filter(|held| held.0 == name).map(|held| held.1);
            running.chain(about_to_start.map(|booking| plain_amount(&booking.charge, name))).sum()
        };
        let real = self.known.map_or_else(sum, |known| {
            let (mut known, key) = (known.0.borrow_mut(), (grade, index, behind.rank.tier));
            let sums = known.entry(branch).or_default();
            let found = sums.iter().find(|known| known.0 == key).map(|known| known.1);
            found.unwrap_or_else(|| sums.push_mut((key, sum())).1)
        });
        let is_lesser = |(of, lower, at): Key| (of, at) == (branch, index) && lower < grade;
        let supposed = self.supposed.iter().filter(|(key, _)| is_lesser(**key));
        real + supposed.map(|(_, change)| change).sum::<Amount>()
    }

    /// Supposes that a preemptible task has started, or has ended.
    pub fn suppose(
        &mut self,
        scene: Scene<'_>,
        member: NodeId,
        grade: Grade,
        held: &Resources,
        sign: Sign,
    ) {
        for resource in held {
            if let Some(index) = scene.fairness.quotas.meters(resource) {
                let key = (scene.fairness.tree.parent(member), grade, index);
                *self.supposed.entry(key).or_default() += resource.amount() * sign as Amount;
            }
        }
    }
}
