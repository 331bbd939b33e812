//! The members that might lose a task to a batch, found without looking at any task.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::VictimCache;
use super::rules::{Judge, Mode, Rivals, covers_all};
use crate::fairness::{Sign, Usage};
use crate::id::NodeId;
use crate::placement::bookings::{Scene, may_be_owed};
use crate::placement::model::{Entry, Grade};
use crate::resources::{Amount, Name, Role};

/// A member with preemptible tasks, as the siblings of one node on its path see it.
struct Rival {
    member: NodeId,
    /// That node.
    side: NodeId,
    /// The greatest share that the node can have once the member has lost a task.
    ceiling: f64,
}

/// For each branch, the members beneath it whose tasks may be borrowed as its children see it, the
/// highest ceiling first. Evictions only lower ceilings, so the table stays safe during a pass.
/// Placements raise them, and the round then makes another pass with a new table.
pub(super) struct RivalTable {
    by_branch: FxHashMap<NodeId, Vec<Rival>>,
    /// The lowest grade of a preemptible task in each role, by the branch of its members.
    lowest_grade: FxHashMap<NodeId, Grade>,
    pub is_stale: bool,
}

impl VictimCache {
    /// A test of the requests of a member, unless the table is out of date.
    pub fn share_test<'a>(&self, scene: Scene<'a>, member: NodeId) -> Option<ShareTest<'a>> {
        let (table, tree) =
            (self.rivals.as_ref().filter(|table| !table.is_stale)?, &scene.fairness.tree);
        let outlook = scene.fairness.outlook();
        let contested =
            |side| Some((side, outlook.usage(side), table.beside(scene, side).first()?.ceiling));
        let mut test = ShareTest {
            scene,
            role: tree.role(member),
            sides: tree.path(member).filter_map(contested).collect(),
            lowest_grade: table
                .lowest_grade
                .get(&tree.parent(member))
                .copied()
                .unwrap_or(Grade::HIGHEST),
            may_be_owed: tree.role(member).lineage().any(|role| outlook.quota.has_room(role)),
            has_none_by_share: false,
        };
        test.has_none_by_share = test.is_out_by_share(scene.model.queues()[member].least());
        Some(test)
    }

    pub(super) fn rivals(&mut self, scene: Scene<'_>) -> &RivalTable {
        self.rivals.get_or_insert_with(|| RivalTable::new(scene))
    }
}

/// Tells quickly, for the many requests of one member, which have no rival.
pub struct ShareTest<'a> {
    scene: Scene<'a>,
    role: &'a Role,
    /// Each node on the member's path that has a rival beside it: its usage, and the highest ceiling.
    sides: SmallVec<[(NodeId, Usage, f64); 4]>,
    lowest_grade: Grade,
    may_be_owed: bool,
    has_none_by_share: bool,
}

impl ShareTest<'_> {
    fn is_out_by_share(&self, needs: &[(Name, Amount)]) -> bool {
        self.sides.iter().all(|(side, usage, ceiling)| {
            let needs = needs.iter().map(|(name, need)| (name, *need));
            self.scene.fairness.share_with(*side, usage.clone(), needs, Sign::Plus) > *ceiling
        })
    }

    /// Whether some cause might give the request a rival.
    #[inline]
    pub fn may_evict(&self, entry: Entry) -> bool {
        let key = || self.scene.model.classes().key(entry.class);
        entry.place.grade.0 > self.lowest_grade
            || !(self.has_none_by_share || self.is_out_by_share(&key().totals))
            || (self.may_be_owed
                && may_be_owed(&self.scene.fairness.quotas.outlook(), self.role, key()))
    }
}

impl RivalTable {
    fn new(scene: Scene<'_>) -> Self {
        let (tree, outlook) = (&scene.fairness.tree, scene.fairness.outlook());
        let (by_branch, lowest_grade) = Default::default();
        let mut table = Self { by_branch, lowest_grade, is_stale: false };
        for (&member, tasks) in scene.model.tasks().candidates() {
            let lowest = table.lowest_grade.entry(tree.parent(member)).or_insert(Grade::HIGHEST);
            *lowest = tasks.lowest_grade().min(*lowest);
            // Tasks that a role covers are safe from all who are outside that role.
            let is_borrowed = |&side: &NodeId| {
                !(tree.is_role(side) && covers_all(&outlook, tree.role(side), tasks))
            };
            for side in tree.path(member).take_while(is_borrowed) {
                let rivals = table.by_branch.entry(tree.parent(side)).or_default();
                rivals.push(Rival {
                    member,
                    side,
                    ceiling: outlook.share(side, tasks.smallest(), Sign::Minus),
                });
            }
        }
        for rivals in table.by_branch.values_mut() {
            rivals.sort_by(|a, b| b.ceiling.total_cmp(&a.ceiling));
        }
        table
    }

    /// The rivals whose path parts from ours at `side`.
    fn beside(&self, scene: Scene<'_>, side: NodeId) -> &[Rival] {
        let tree = &scene.fairness.tree;
        let rivals = self.by_branch.get(&tree.parent(side)).filter(|_| !tree.is_only_child(side));
        rivals.map_or(&[], |rivals| rivals)
    }

    pub fn has_lower_grade(&self, scene: Scene<'_>, member: NodeId, grade: Grade) -> bool {
        let lowest = self.lowest_grade.get(&scene.fairness.tree.parent(member));
        lowest.is_some_and(|&lowest| lowest < grade)
    }

    /// Whether any request of `member` might evict anyone, or be owed the room of earlier victims.
    pub fn may_evict(&self, scene: Scene<'_>, member: NodeId) -> bool {
        let (tree, outlook) = (&scene.fairness.tree, scene.fairness.outlook());
        let highest = scene.model.queues()[member].highest_grade();
        let mut may_be_owed = false;
        self.has_lower_grade(scene, member, highest)
            || tree.path(member).any(|side| {
                may_be_owed |= tree.is_role(side) && outlook.quota.has_room(tree.role(side));
                let share = || outlook.share(side, std::iter::empty(), Sign::Plus);
                let highest = self.beside(scene, side).first();
                highest.is_some_and(|rival| may_be_owed || share() <= rival.ceiling)
            })
            || (may_be_owed && scene.model.tasks().is_any_stopping())
    }

    /// The members that might lose a task to the judge's batch.
    pub(super) fn rivals_of(&self, judge: &Judge<'_>, mode: Mode) -> Rivals {
        let (scene, tree) = (judge.scene, &judge.scene.fairness.tree);
        let (mut members, mut is_owed) = (Vec::new(), false);
        if mode == Mode::Priority {
            let own_role = self.by_branch.get(&tree.parent(judge.member)).into_iter().flatten();
            members.extend(own_role.map(|rival| rival.member));
        }
        for side in tree.path(judge.member) {
            is_owed |= tree.is_role(side) && judge.is_owed_by(tree.role(side));
            let rivals = self.beside(scene, side);
            if !rivals.is_empty() && (is_owed || (mode == Mode::Share && judge.rights.by_share)) {
                let least = if is_owed { f64::NEG_INFINITY } else { judge.share_with_batch(side) };
                let within_reach = rivals.iter().take_while(|rival| rival.ceiling >= least);
                members.extend(within_reach.filter(|rival| rival.side != side).map(|r| r.member));
            }
        }
        if members.is_empty() {
            return Rivals::default();
        }
        let judge = judge.in_mode(mode);
        let related = members.into_iter().map(|member| (member, judge.relation(member)));
        related.filter(|&(member, relation)| judge.may_take_from(member, relation)).collect()
    }
}
