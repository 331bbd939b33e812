//! A role's *lesser work*: its preemptible tasks below some grade. A guarantee covers those last.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::api::Start;
use crate::fairness::{Note, Sign, plain_amount};
use crate::id::NodeId;
use crate::placement::bookings::{Scene, Window};
use crate::placement::model::Grade;
use crate::resources::{Amount, Name, Resources};

/// The branch of a role's members, a grade, and a metered name by its index.
type Key = (NodeId, Grade, usize);

/// The sums that one search has needed.
#[derive(Clone, Default)]
pub(super) struct LesserWork {
    /// What is held below each grade, with no victim supposed gone.
    below: Rc<RefCell<FxHashMap<Key, Amount>>>,
    /// The supposed change in what is held at each grade.
    supposed: FxHashMap<Key, Amount>,
}

impl LesserWork {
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
        let sum = || {
            let members = tree.members_beneath(branch).into_iter();
            let held = members.filter_map(|m| candidates.get(&m)).flat_map(|c| c.held_below(grade));
            let about_to_start = scene.bookings.below(tree.role(member), grade).filter(|booking| {
                matches!(booking.note, Note::Imminent { preemptible: true, .. })
                    && booking.kept.start == Start::AfterVictims
                    && window.precedence.is_bound_by(booking)
            });
            let running = held.filter(|held| held.0 == name).map(|held| held.1);
            running.chain(about_to_start.map(|booking| plain_amount(&booking.charge, name))).sum()
        };
        let real = *self.below.borrow_mut().entry((branch, grade, index)).or_insert_with(sum);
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
