//! Which names are due beneath each branch, so that the pass for guarantees passes over those who are
//! owed nothing that an agent has. Most agents have no GPU, while most guarantees are of GPUs.

use crate::fairness::{Fairness, Quotas, ROOT};
use crate::id::NodeId;
use crate::resources::Resources;

/// A set of metered names. Past 64 they share bits, so it may hold more than was put in.
#[derive(Clone, Copy, Default)]
pub(super) struct NameSet(u64);

impl NameSet {
    pub fn metered_in(resources: &Resources, quotas: &Quotas) -> Self {
        resources.iter().filter_map(|resource| quotas.meters(resource)).collect()
    }
}

impl FromIterator<usize> for NameSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        Self(indices.into_iter().fold(0, |bits, index| bits | 1 << (index % 64)))
    }
}

/// What is due only shrinks during a pass, so the sets may be out of date.
#[derive(Default)]
pub(super) struct DueNames {
    by_node: Vec<NameSet>,
    /// So many more turns pay for working the sets out again.
    turns_left: usize,
}

impl DueNames {
    /// Goes before each turn of the pass.
    pub fn begin_turn(&mut self, fairness: &Fairness, is_offerable: impl Fn(NodeId) -> bool) {
        if let Some(left) = self.turns_left.checked_sub(1) {
            self.turns_left = left;
            return;
        }
        let (tree, members) = (&fairness.tree, fairness.tree.members_beneath(ROOT));
        (self.by_node, self.turns_left) = (Vec::new(), members.len());
        for member in members.into_iter().filter(|&member| is_offerable(member)) {
            let allowances = fairness.quotas.allowances(tree.role(member));
            let due = (0..allowances.len())
                .filter(|&at| allowances[at].within_limit(allowances[at].due) > 0);
            let due = NameSet::from_iter(due);
            tree.path(member)
                .chain([ROOT])
                .for_each(|node| node.entry_in(&mut self.by_node).0 |= due.0);
        }
    }

    /// Whether one of `names` may be due to some member in or beneath `node`.
    #[inline]
    pub fn has_any(&self, node: NodeId, names: NameSet) -> bool {
        self.by_node.get(node.index()).is_some_and(|due| due.0 & names.0 != 0)
    }
}
