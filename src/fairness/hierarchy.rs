//! H-DRF (Bhattacharya et al., SoCC 2013): the order of roles in a placement round.
//!
//! Summing usage up the tree starves a role whose sibling dominates another resource. So a branch
//! counts each *live* child, one that can still place something, as if it were scaled down to the
//! smallest share among those, and the other children as they are. Saturated dimensions are left out.
//!
//! Each live child adds `fractions / share` to its parent in fixed point. The parent's fractions
//! are then that sum times the smallest share, plus the rest of its usage, at a cost of O(dimensions).

use super::order::View;
use super::ranking::{Key, Ranking};
use super::usage::{Divisors, Usage, larger};
use super::{Draws, ROOT, Seed, Tree};
use crate::id::NodeId;
use crate::prefetch;
use crate::resources::wide;

/// The fixed-point unit. A term is at most a weight, below 2^20, so it fits in 63 bits. While changes beneath a
/// branch are followed one by one, its term may saturate for a moment.
const ONE: f64 = (1u64 << 40) as f64;

/// Low bits of a share that are rounded away, so that equal shares tie despite the fixed point.
const NOISE_BITS: u32 = 22;

/// When it starts over, it prefetches so many branches ahead.
const LEAD: usize = 4;

/// It starts over once the changes come to one for so many branches. The fuzzer's trees are small, and must see
/// it go on too.
const BRANCHES_PER_CHANGE: usize = 4;
const SPARE_CHANGES: usize = if cfg!(fuzzing) { 32 } else { 0 };

/// A branch's part in its parent, for each dimension that counts: its scaled fraction, and its usage.
type Terms<T> = Vec<(T, i64)>;

#[derive(Clone)]
struct Branch {
    /// Whether it is listed in `Hierarchy::entered`.
    is_entered: bool,
    key: Key,
    share: f64,
    /// While it is live, the first member beneath it by keys alone.
    first: NodeId,
    terms: Terms<i64>,
    live: Ranking,
    sums: Terms<i128>,
}

impl Default for Branch {
    fn default() -> Self {
        let (terms, live, sums) = Default::default();
        Self { is_entered: false, key: Key::ABSENT, share: 0.0, first: ROOT, terms, live, sums }
    }
}

/// The order of the branches that wait. It is right once it has [caught up](Self::catch_up), for as long as it is
/// told of each change.
#[derive(Clone, Default)]
pub(crate) struct Hierarchy {
    branches: Vec<Branch>,
    /// The branches that have been worked out, as of a version of the tree.
    entered: Vec<NodeId>,
    version: Option<u64>,
    divisors: Divisors,
    /// The dimensions that count, with their totals. Terms and fractions are kept for these alone.
    counted: Vec<(usize, f64)>,
    /// Those of the branch that is being worked out. The list is kept only to save allocating it.
    fractions: Vec<f64>,
}

impl Tree {
    /// The branches that have members with waiting requests, and whether each has a role above it.
    pub fn waiting_branches(&self) -> Vec<(NodeId, bool)> {
        let (mut found, mut pending) = (Vec::new(), vec![ROOT]);
        while let Some(node) = pending.pop() {
            if self.nodes[node].has_members {
                found.push((node, self.nodes[node].parent != ROOT));
            } else {
                self.rankings[View::Placement as usize][node].copy_nodes_to(&mut pending);
            }
        }
        found
    }

    /// The members of a branch that have waiting requests.
    pub fn waiting_members(&self, branch: NodeId) -> impl Iterator<Item = NodeId> {
        self.rankings[View::Placement as usize][branch].iter().map(Key::node)
    }

    #[inline(always)]
    pub fn prefetch(&self, member: NodeId) {
        prefetch::all(&self.nodes[member]);
        prefetch::all(&self.labels[member]);
    }

    /// The first member with waiting requests in `branch`, by keys alone.
    pub fn first_waiting(&self, branch: NodeId) -> Option<NodeId> {
        self.rankings[View::Placement as usize][branch].first()
    }
}

impl Hierarchy {
    /// Follows all that has changed in a tree whose order is up to date, and leaves the `saturated` dimensions out.
    /// No other hierarchy may follow the same tree.
    pub fn catch_up(&mut self, tree: &mut Tree, saturated: impl Iterator<Item = usize>) {
        let mut divisors = tree.divisors[1].clone();
        saturated.for_each(|dimension| divisors.leave_out(dimension));
        // Each change costs a whole path, and starting over costs each branch once.
        let goes_on = self.version.replace(tree.version) == Some(tree.version)
            && divisors.all() == self.divisors.all()
            && tree.relisted.len() * BRANCHES_PER_CHANGE < self.entered.len() + SPARE_CHANGES;
        while let Some(node) = tree.relisted.pop() {
            tree.nodes[node].stale &= !View::RELISTED;
            if goes_on && tree.labels[node].role.is_some() {
                let is_member = tree.nodes[node].is_member;
                self.update_path(tree, if is_member { tree.parent(node) } else { node });
            }
        }
        if !goes_on {
            self.start_over(tree, divisors);
        }
        assert!(
            !cfg!(fuzzing) || self.is_as_if_new(tree),
            "the order of roles has missed a change"
        );
    }

    fn start_over(&mut self, tree: &Tree, divisors: Divisors) {
        self.branches.resize_with(tree.nodes.len(), Branch::default);
        for node in self.entered.drain(..) {
            let Branch { is_entered, key, terms, live, sums, .. } = &mut self.branches[node];
            (*is_entered, *key) = (false, Key::ABSENT);
            terms.clear();
            sums.clear();
            live.clear();
        }
        self.divisors = divisors;
        self.counted.clear();
        let totals = self.divisors.all().iter().copied().enumerate();
        self.counted.extend(totals.filter(|(_, total)| total.is_finite()));
        // Parents are listed before their children, and are worked out after them.
        self.entered.push(ROOT);
        let mut next = 0;
        while let Some(&node) = self.entered.get(next) {
            self.branches[node].is_entered = true;
            if !tree.nodes[node].has_members {
                tree.rankings[View::Placement as usize][node].copy_nodes_to(&mut self.entered);
            }
            next += 1;
        }
        for at in (1..self.entered.len()).rev() {
            if let Some(&next) = self.entered.get(at.wrapping_sub(LEAD)) {
                let Branch { terms, sums, .. } = &self.branches[next];
                prefetch::all(&tree.nodes[next]);
                prefetch::line(terms.as_ptr());
                prefetch::line(sums.as_ptr());
            }
            self.update_branch(tree, self.entered[at]);
        }
    }

    /// Whether it gives the same order as one that is worked out from nothing.
    fn is_as_if_new(&self, tree: &Tree) -> bool {
        let mut new = Self::default();
        new.start_over(tree, self.divisors.clone());
        let is_same = |(ours, theirs): (&Branch, &Branch)| {
            ours.live.iter().eq(theirs.live.iter())
                && (ours.key.is_absent() || ours.first == theirs.first)
        };
        self.branches.iter().zip(&new.branches).all(is_same)
    }

    /// Follows a change in the usage of `member`, or in whether it can place.
    #[inline]
    pub fn update(&mut self, tree: &Tree, member: NodeId) {
        self.update_path(tree, tree.parent(member));
    }

    #[inline]
    fn update_path(&mut self, tree: &Tree, lowest: NodeId) {
        for branch in tree.path(lowest) {
            if !std::mem::replace(&mut self.branches[branch].is_entered, true) {
                self.entered.push(branch);
            }
            self.update_branch(tree, branch);
        }
    }

    #[inline]
    fn update_branch(&mut self, tree: &Tree, id: NodeId) {
        tree.placement_usage(id, |usage| self.follow_usage(tree, id, usage));
    }

    #[inline(always)]
    fn follow_usage(&mut self, tree: &Tree, id: NodeId, usage: &Usage) {
        let fractions = &mut self.fractions;
        let node = &tree.nodes[id];
        let child = self.branches[id].live.first().map(|child| &self.branches[child]);
        let least = child.map(|child| child.share);
        let first =
            if node.has_members { tree.first_waiting(id) } else { child.map(|child| child.first) };
        let [own, parent] = self
            .branches
            .get_disjoint_mut([id.0 as usize, node.parent.0 as usize])
            .expect("a node is not its own parent");
        let is_live = first.is_some();
        let share = if node.has_members && node.parent == ROOT {
            self.divisors.share(usage)
        } else {
            fractions.clear();
            for (at, &(dimension, total)) in self.counted.iter().enumerate() {
                let (scaled, live_usage) = own.sums.get(at).copied().unwrap_or_default();
                let rest = (usage.both(dimension) - live_usage) as f64 / total;
                // A sum nearly always fits in 64 bits, which convert far faster.
                let scaled = i64::try_from(scaled).map_or_else(|_| wide(scaled), |s| s as f64);
                fractions.push(rest + least.unwrap_or(0.0) * (scaled / ONE));
            }
            fractions.iter().copied().fold(0.0, larger)
        } / node.weight;

        let rounded = (share.to_bits() + (1 << (NOISE_BITS - 1))) >> NOISE_BITS;
        let key = if is_live {
            Key::new(rounded, node.grants, node.rank.into(), id)
        } else {
            Key::ABSENT
        };
        parent.live.replace(std::mem::replace(&mut own.key, key), key);
        (own.share, own.first) = (share, first.unwrap_or(ROOT));
        if node.parent != ROOT {
            let scale = if is_live && share > 0.0 { ONE / share } else { 0.0 };
            own.terms.resize(fractions.len(), (0, 0));
            parent.sums.resize(fractions.len(), (0, 0));
            for (at, (old, sum)) in own.terms.iter_mut().zip(&mut parent.sums).enumerate() {
                let new = (
                    (fractions[at] * scale + 0.5) as i64,
                    if is_live { usage.both(self.counted[at].0) } else { 0 },
                );
                *sum = (sum.0 + i128::from(new.0) - i128::from(old.0), sum.1 + new.1 - old.1);
                *old = new;
            }
        }
    }

    /// A guess at the members whose turns come after that of the [`first`](Self::first). Where roles
    /// take turns, they are the first of each of the next roles.
    #[inline]
    pub fn upcoming<const N: usize>(&self, tree: &Tree) -> Option<[NodeId; N]> {
        let mut branch = ROOT;
        while let Some(only) = self.branches[branch].live.only() {
            branch = only;
        }
        let has_members = tree.nodes[branch].has_members;
        let children = match has_members {
            true => &tree.rankings[View::Placement as usize][branch],
            false => &self.branches[branch].live,
        };
        let next: &[Key; N] = children.chunks().next()?.get(1..)?.first_chunk()?;
        let mut members = [ROOT; N];
        for (member, key) in members.iter_mut().zip(next) {
            *member = if has_members { key.node() } else { self.branches[key.node()].first };
        }
        Some(members)
    }

    /// The member whose turn it is.
    #[inline]
    pub fn first(&self, tree: &Tree, draws: &mut Draws, seed: impl Fn() -> Seed) -> Option<NodeId> {
        if tree.has_random_order {
            return self.draw_first(tree, draws, seed());
        }
        let first = self.branches[ROOT].live.first().map(|role| self.branches[role].first);
        assert!(
            !cfg!(fuzzing) || first == self.draw_first(tree, draws, seed()),
            "a role has missed a change of its first member"
        );
        first
    }

    /// Goes down from the root, and draws wherever the order is random.
    fn draw_first(&self, tree: &Tree, draws: &mut Draws, seed: Seed) -> Option<NodeId> {
        let mut node = ROOT;
        while !tree.nodes[node].is_member {
            let has_members = tree.nodes[node].has_members;
            let branch = node;
            let live = if has_members {
                &tree.rankings[View::Placement as usize][node]
            } else {
                &self.branches[node].live
            };
            node = live.first()?;
            if tree.ordering(node) == crate::Ordering::Random && live.only().is_none() {
                let is_live = |child: NodeId| match has_members {
                    true => !tree.nodes[child].keys[View::Placement as usize].is_absent(),
                    false => !self.branches[child].key.is_absent(),
                };
                node = draws.first(tree, branch, seed, is_live).unwrap_or(node);
            }
        }
        Some(node)
    }
}
