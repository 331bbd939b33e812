//! The causes in an explanation that come from the order and from quota.

use super::allowance::Path;
use super::{Fairness, Grant, ROOT, View};
use crate::id::NodeId;
use crate::resources::{Amount, Name};
use crate::{Ordering, Quantity, Reason};

impl Fairness {
    /// Who comes before `member`, by summed shares. A drawn order has no one ahead.
    pub fn ahead_of(&self, member: NodeId, view: View) -> Option<Reason> {
        let tree = &self.tree;
        let is_drawn = |other| tree.ordering(tree.rivals(member, other).0) == Ordering::Random;
        let (place, own) = (tree.place_of(member, view), self.members[member].framework);
        let mut others = tree.members_beneath(ROOT);
        others.retain(|&other| tree.is_wanted(other, view) && !is_drawn(other));
        let others =
            others.into_iter().map(|m| (tree.place_of(m, view), self.members[m].framework));
        let mut ahead: Vec<_> = others.filter(|other| other.0 < place && other.1 != own).collect();
        let first = self.frameworks[ahead.iter().min()?.1].name.to_string();
        ahead.sort_unstable_by_key(|other| other.1);
        ahead.dedup_by_key(|other| other.1);
        Some(Reason::Ahead { frameworks: ahead.len(), first })
    }
}

impl Path<'_> {
    /// The limits that leave less than `need` of the metered `name`, which is at `index`.
    pub fn reasons_over_limit(
        self,
        name: &Name,
        index: usize,
        need: Amount,
        grant: Grant,
    ) -> Vec<Reason> {
        let passed = self.limits(index, grant).filter(|limit| need > limit.room.max(0));
        let reasons = passed.map(|limit| Reason::Limit {
            role: limit.role.clone(),
            resource: name.to_string(),
            limit: Quantity::saturating(limit.amount),
            missing: Quantity::saturating(need - limit.room),
        });
        reasons.collect()
    }
}
