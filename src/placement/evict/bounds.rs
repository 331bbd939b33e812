//! What the [rules](super::rules) might let a batch take from a rival, without a look at any task. All of it errs
//! toward yes.

use super::rules::{Judge, Mode, Relation, roles_apart};
use super::shares::Shares;
use crate::EvictionCause;
use crate::cluster::saturate;
use crate::fairness::{Guarantee, Outlook};
use crate::id::NodeId;
use crate::placement::model::{Candidates, Grade};
use crate::resources::{Amount, Name, Role};

/// Whether the guarantees of `role` plainly keep every one of the tasks from going for a `cause`.
fn protects_all(
    outlook: &Outlook<'_>,
    role: &Role,
    tasks: &Candidates,
    cause: EvictionCause,
) -> bool {
    let least = |name| tasks.smallest().find(|held| held.0 == name).map(|held| held.1);
    let mut is_any_held = false;
    outlook.quota.guarantees(role).all(|g| {
        let least = least(g.name);
        is_any_held |= least.is_some();
        // The last victim may take a side below its guarantee, but not for a share.
        let lost = least.filter(|_| cause == EvictionCause::Share).unwrap_or(1);
        lost > g.surplus() || !tasks.holds_any(g.name)
    }) && is_any_held
}

impl<'a> Judge<'a> {
    /// Whether any task of `rival` might be a victim.
    pub fn may_take_from(&self, rival: NodeId, relation: Relation) -> bool {
        let Some(tasks) = self.scene.model.tasks().candidates().get(&rival) else { return false };
        let grade = match self.mode {
            Mode::Share => tasks.lowest_grade().max(self.rights.grade),
            Mode::Priority => tasks.lowest_grade(),
        };
        let mut apart = roles_apart(self.scene.fairness.tree.role(rival), self.role());
        self.better_right(relation, grade, tasks.smallest())
            .is_some_and(|cause| !apart.any(|role| protects_all(&self.outlook, role, tasks, cause)))
    }

    /// Whether some unit of `rival` might be a victim that has this grade, holds just these `names`,
    /// and has at `least` so much of one of them.
    pub fn may_take(
        &self,
        (rival, relation): (NodeId, Relation),
        grade: Grade,
        names: &[Name],
        least: (&Name, Amount),
    ) -> bool {
        // With several guarantees, a gang's extras may hold a name of which the role has enough.
        let loses_its_guarantee = |role| {
            self.only_guarantee(role, least.0).is_some_and(|only| least.1.max(1) > only.surplus())
        };
        let mut apart = roles_apart(self.scene.fairness.tree.role(rival), self.role());
        match self.better_right(relation, grade, [least].into_iter()) {
            None => false,
            Some(EvictionCause::Share) if apart.any(loses_its_guarantee) => false,
            Some(_) => !self.is_covered(rival, grade, |name| names.contains(name)),
        }
    }

    /// A role's guarantee of `name`, if it has no other.
    fn only_guarantee(&self, role: &Role, name: &Name) -> Option<Guarantee<'a>> {
        let mut guarantees = self.outlook.quota.guarantees(role);
        guarantees.next().filter(|only| only.name == name && guarantees.next().is_none())
    }

    /// The most of `name` that a rival could lose and keep its guarantees, in thousandths. This must be asked
    /// before any victim is supposed gone.
    pub fn most_lost(&self, rival: NodeId, relation: Relation, name: &Name) -> u64 {
        let units = self.scene.model.tasks().candidates().get(&rival);
        let Some(units) = units.filter(|_| !relation.is_same_role) else { return u64::MAX };
        let last = match relation.is_owed {
            // The extras of a gang go with it, and are not counted in its size.
            true if units.has_extras() => return u64::MAX,
            true => units.largest(name),
            false => 0,
        };
        let beyond_guarantee = |role| {
            let only = self.only_guarantee(role, name)?;
            (!self.scene.fairness.quotas.is_any_reserved(name))
                .then(|| saturate(only.surplus() + last))
        };
        let apart = roles_apart(self.scene.fairness.tree.role(rival), self.role());
        apart.filter_map(beyond_guarantee).min().unwrap_or(u64::MAX)
    }

    /// The same for what all the rivals on one side could lose and keep their share.
    pub fn most_lost_by_side(&self, relation: Relation, name: &Name) -> u64 {
        let Relation { side, own_shares, is_owed, .. } = relation;
        let own = own_shares.filter(|_| !is_owed);
        let beyond = |own: Shares| {
            self.scene.fairness.beyond_share(
                side,
                self.of_victims().load(side),
                name,
                own.least_left(),
            )
        };
        own.and_then(beyond).map_or(u64::MAX, |most| saturate(most).saturating_add(1))
    }
}
