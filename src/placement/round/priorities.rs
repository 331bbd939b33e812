//! Priority within a role: only the members whose next request has the highest grade take
//! part in the order, and the others wait until those are through.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::fairness::{Tree, View};
use crate::id::NodeId;
use crate::placement::model::{Grade, Queue};

struct Branch {
    /// The grade that is being served.
    current: Grade,
    /// The members that wait for a lower one.
    deferred: BTreeMap<Grade, Vec<NodeId>>,
}

/// The state of one pass. It is empty, and costs nothing, if all requests have the same grade.
#[derive(Default)]
pub(super) struct Priorities(FxHashMap<NodeId, Branch>);

impl Priorities {
    pub fn new(tree: &mut Tree, queues: &[Queue]) -> Self {
        let mut this = Self::default();
        for (branch, _) in tree.waiting_branches() {
            let members: Vec<_> = tree.waiting_members(branch).collect();
            let grade = |member: NodeId| queues[member].highest_grade();
            // A member alone in its role has nobody to wait for.
            let Some(current) =
                members.iter().map(|&m| grade(m)).max().filter(|_| members.len() > 1)
            else {
                continue;
            };
            this.0.insert(branch, Branch { current, deferred: BTreeMap::new() });
            for member in members {
                this.defer_if_below(member, grade(member), tree);
            }
        }
        this
    }

    /// The lowest grade that is being served in a branch of members.
    #[inline]
    pub fn served_in(&self, branch: NodeId) -> Grade {
        self.0.get(&branch).map_or(Grade::LOWEST, |branch| branch.current)
    }

    /// Takes a member out of the order if `grade` is not being served yet. Returns whether it did.
    #[inline]
    pub fn defer_if_below(&mut self, member: NodeId, grade: Grade, tree: &mut Tree) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let branch = self.0.get_mut(&tree.parent(member));
        let Some(branch) = branch.filter(|branch| grade < branch.current) else { return false };
        branch.deferred.entry(grade).or_default().push(member);
        tree.suspend(member, View::Placement);
        true
    }

    /// Goes on to the next grade if no member is left at this one. Returns whether it did.
    #[inline]
    pub fn advance(&mut self, branch: NodeId, tree: &mut Tree) -> bool {
        if self.0.is_empty() || tree.first_waiting(branch).is_some() {
            return false;
        }
        let Some(entry) = self.0.get_mut(&branch) else { return false };
        let Some((grade, members)) = entry.deferred.pop_last() else { return false };
        entry.current = grade;
        for member in members {
            tree.set_wanted(member, View::Placement, true);
            tree.relist(member, View::Placement);
        }
        true
    }

    /// The members that are still out of the order.
    pub fn into_deferred(self) -> impl Iterator<Item = NodeId> {
        self.0.into_values().flat_map(|branch| branch.deferred.into_values().flatten())
    }
}
