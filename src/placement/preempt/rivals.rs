//! The members that might lose a task to a batch, found without looking at any task.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::VictimCache;
use super::rules::{Judge, Mode, Relation, covers_all};
use crate::fairness::Sign;
use crate::id::NodeId;
use crate::placement::State;
use crate::resources::{Amount, Name};

/// A member with evictable tasks, as the siblings of one node on its path see it.
struct Rival {
    member: NodeId,
    /// That node.
    side: NodeId,
    /// The greatest share that the node can have once the member has lost a task.
    ceiling: f64,
}

/// For each branch, the members beneath it whose tasks may be borrowed as its children see it, the
/// highest ceiling first. Evictions only lower ceilings, so the table stays safe during a round.
/// Placements raise them, but a round need not count what it has just placed against older tasks.
pub(in crate::placement) struct RivalTable {
    by_branch: FxHashMap<NodeId, Vec<Rival>>,
    /// The lowest priority of an evictable task in each role, by the branch of its members.
    lowest_priority: FxHashMap<NodeId, i32>,
    pub is_stale: bool,
}

impl VictimCache {
    /// The table, unless a claim has been made since it was.
    pub(in crate::placement) fn fresh_rivals(&self) -> Option<&RivalTable> {
        self.rivals.as_ref().filter(|table| !table.is_stale)
    }

    pub(super) fn rivals(&mut self, state: State<'_>) -> &RivalTable {
        self.rivals.get_or_insert_with(|| RivalTable::new(state))
    }
}

impl RivalTable {
    fn new(state: State<'_>) -> Self {
        let (tree, outlook) = (&state.fairness.tree, state.fairness.outlook());
        let (by_branch, lowest_priority) = Default::default();
        let mut table = Self { by_branch, lowest_priority, is_stale: false };
        for (&member, tasks) in &state.placer.evictable.by_member {
            let lowest = table.lowest_priority.entry(tree.parent(member)).or_insert(i32::MAX);
            *lowest = tasks.ranks.first().map_or(*lowest, |rank| rank.priority.min(*lowest));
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
    fn beside(&self, state: State<'_>, side: NodeId) -> &[Rival] {
        let tree = &state.fairness.tree;
        let rivals = self.by_branch.get(&tree.parent(side)).filter(|_| !tree.is_only_child(side));
        rivals.map_or(&[], |rivals| rivals)
    }

    pub fn has_lower_priority(&self, state: State<'_>, member: NodeId, priority: i32) -> bool {
        let lowest = self.lowest_priority.get(&state.fairness.tree.parent(member));
        lowest.is_some_and(|&lowest| lowest < priority)
    }

    /// Whether any request of `member` might evict anyone, or be owed the room of earlier victims.
    pub fn may_evict(&self, state: State<'_>, member: NodeId) -> bool {
        let (tree, outlook) = (&state.fairness.tree, state.fairness.outlook());
        let highest = state.placer.queues[member].highest_priority().unwrap_or(i32::MIN);
        let mut may_be_owed = false;
        self.has_lower_priority(state, member, highest)
            || tree.path(member).any(|side| {
                let has_room =
                    || outlook.guarantees(tree.role(side)).any(|g| g.consumed < g.amount);
                may_be_owed |= tree.is_role(side) && has_room();
                let share = || outlook.share(side, std::iter::empty(), Sign::Plus);
                let highest = self.beside(state, side).first();
                highest.is_some_and(|rival| may_be_owed || share() <= rival.ceiling)
            })
            || (may_be_owed && !state.placer.claims.is_settled())
    }

    /// A test of whether a batch of `member` that needs so much, or more, has no rival by share. It is
    /// quicker than [`rivals_of`](Self::rivals_of) for many batches of one member.
    pub fn share_test<'a>(
        &self,
        state: State<'a>,
        member: NodeId,
    ) -> impl Fn(&[(Name, Amount)]) -> bool + use<'a> {
        let (fairness, outlook) = (state.fairness, state.fairness.outlook());
        let contested =
            |side| Some((side, outlook.usage(side), self.beside(state, side).first()?.ceiling));
        let sides: SmallVec<[_; 4]> = fairness.tree.path(member).filter_map(contested).collect();
        move |needs| {
            sides.iter().all(|(side, usage, ceiling)| {
                let needs = needs.iter().map(|(name, need)| (name, *need));
                fairness.share_with(*side, usage.clone(), needs, Sign::Plus) > *ceiling
            })
        }
    }

    /// The members that might lose a task to the judge's batch.
    pub(super) fn rivals_of(&self, judge: &Judge<'_>) -> FxHashMap<NodeId, Relation> {
        let (state, tree) = (judge.state, &judge.state.fairness.tree);
        let (mut members, mut is_owed) = (Vec::new(), false);
        if judge.mode == Mode::Priority {
            let own_role = self.by_branch.get(&tree.parent(judge.member)).into_iter().flatten();
            members.extend(own_role.map(|rival| rival.member));
        }
        for side in tree.path(judge.member) {
            is_owed |= tree.is_role(side) && state.would_cover(tree.role(side), judge.key);
            let rivals = self.beside(state, side);
            if !rivals.is_empty() && (is_owed || judge.mode == Mode::Share) {
                let least = if is_owed { f64::NEG_INFINITY } else { judge.share_with_batch(side) };
                let within_reach = rivals.iter().take_while(|rival| rival.ceiling >= least);
                members.extend(within_reach.filter(|rival| rival.side != side).map(|r| r.member));
            }
        }
        let related = members.into_iter().map(|member| (member, judge.relation(member)));
        related.filter(|&(member, relation)| judge.may_take_from(member, relation)).collect()
    }
}
