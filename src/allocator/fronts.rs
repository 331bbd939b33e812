//! A shortcut past the members at the front of a crowded role, during an offer round.
//!
//! Members that have filtered many agents get few grants, so they stay in front and each turn would
//! walk past them again. Their columns are kept as a set, and one pass over that and the agent's row
//! of filters shows the few that have not filtered it.

use rustc_hash::FxHashMap;

use super::members::Members;
use crate::cluster::Bits;
use crate::fairness::{Key, Ranking, Tree};
use crate::id::NodeId;

/// The first members of a branch.
struct Front {
    columns: Bits,
    count: usize,
    /// A member is in the front unless its key comes after this.
    bound: Key,
}

/// By branch.
#[derive(Default)]
pub(super) struct Fronts(FxHashMap<NodeId, Front>);

impl Fronts {
    /// The first of `siblings` that is not in `row` and that `passes`.
    #[inline(never)]
    pub fn find(
        &mut self,
        (branch, siblings): (NodeId, &Ranking),
        (tree, members): (&Tree, &Members),
        row: &Bits,
        passes: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        // A shorter walk is as quick as a pass over all columns.
        let worth = 8 + members.columns.len() / 256;
        let column = |key: &Key| members.tickets[key.node()].column.index();
        let takes = |key: &Key| !row.get(column(key)) && passes(key.node());
        if let Some(front) = self.0.get_mut(&branch) {
            let (mut first, mut chances) = (Key::ABSENT, 2 + front.count / 8);
            let is_few = front.columns.all_outside(row, |column| {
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
            if is_few && front.count >= worth / 2 {
                return siblings.find_from(front.count, |key| {
                    takes(key) || {
                        front.columns.insert(column(key));
                        (front.count, front.bound) = (front.count + 1, *key);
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
            self.0.insert(branch, Front { columns, count, bound });
        }
        found
    }

    /// Must follow each change of a member's key. Only grants change one, since a round under quota,
    /// which also suspends members, makes no fronts.
    #[inline(always)]
    pub fn follow(&mut self, member: NodeId, tree: &Tree, members: &Members) {
        if !self.0.is_empty()
            && let Some(front) = self.0.get_mut(&tree.parent(member))
        {
            let column = members.tickets[member].column.index();
            let is_in = !front.bound.precedes(&tree.offer_key(member));
            front.count = front.count + usize::from(is_in) - usize::from(front.columns.get(column));
            front.columns.set(column, is_in);
        }
    }
}
