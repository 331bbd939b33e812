//! A shortcut past the members at the front of a crowded role, during an offer round.
//!
//! Members that have filtered many agents get few grants, so they stay in front and each turn would
//! walk past them again. Their columns are kept as a set, and one pass over that and the agent's row
//! of filters shows the few that have not filtered it.

use rustc_hash::FxHashMap;

use super::members::Members;
use crate::cluster::{Bits, Row};
use crate::fairness::{Key, Ranking, Tree};
use crate::id::NodeId;

/// The first members of a branch.
struct SkipSet {
    columns: Bits,
    count: usize,
    /// A member is in the set unless its key comes after this.
    bound: Key,
}

/// The skip set of each crowded branch.
#[derive(Default)]
pub(super) struct SkipSets(FxHashMap<NodeId, SkipSet>);

impl SkipSets {
    /// The first of `siblings` that is not in `row` and that `passes`.
    #[inline(never)]
    pub fn find(
        &mut self,
        (branch, siblings): (NodeId, &Ranking),
        (tree, members): (&Tree, &Members),
        row: Row<'_>,
        passes: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        // A shorter walk is as quick as a pass over all columns.
        let worth = 8 + members.by_column.len() / 256;
        let column = |key: &Key| members.requirements[key.node()].column.index();
        let takes = |key: &Key| {
            !row.contains(members.requirements[key.node()].column) && passes(key.node())
        };
        if let Some(set) = self.0.get_mut(&branch) {
            let (mut first, mut chances) = (Key::ABSENT, 2 + set.count / 8);
            let is_few = set.columns.all_outside(row, |column| {
                let key = tree.offer_key(members.by_column[column]);
                if key.precedes(&first) && passes(key.node()) {
                    first = key;
                }
                chances -= 1;
                chances > 0
            });
            if is_few && !first.is_absent() {
                return Some(first.node());
            }
            if is_few && set.count >= worth / 2 {
                return siblings.find_from(set.count, |key| {
                    takes(key) || {
                        set.columns.insert(column(key));
                        (set.count, set.bound) = (set.count + 1, *key);
                        false
                    }
                });
            }
            self.0.remove(&branch);
        }
        let mut walked = 0;
        let found = siblings.find_from(0, |key| {
            walked += 1;
            takes(key)
        });
        if walked > worth {
            let (count, mut bound) = (walked - 1, Key::ABSENT);
            let passed = siblings.iter().take(count).inspect(|key| bound = *key);
            let columns = passed.map(|key| column(&key)).collect();
            self.0.insert(branch, SkipSet { columns, count, bound });
        }
        found
    }

    /// Must follow each change of a member's key. Only grants change one, since a round under quota,
    /// which also suspends members, makes no skip sets.
    #[inline(always)]
    pub fn follow(&mut self, member: NodeId, tree: &Tree, members: &Members) {
        if !self.0.is_empty()
            && let Some(set) = self.0.get_mut(&tree.parent(member))
        {
            let column = members.requirements[member].column.index();
            let is_in = !set.bound.precedes(&tree.offer_key(member));
            set.count = set.count + usize::from(is_in) - usize::from(set.columns.get(column));
            set.columns.set(column, is_in);
        }
    }
}
