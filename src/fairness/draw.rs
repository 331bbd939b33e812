//! Seeded random orders.
//!
//! There is no generator state: a draw is a hash of the seed, the round, the agent or task, the
//! role and the draw's number. So it cannot depend on what was skipped, or on threads. Stored seeds
//! must keep their draws, so none of the arithmetic here may change.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::Tree;
use crate::id::NodeId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Seed(u64);

impl Seed {
    pub fn new(seed: u64, round: u64) -> Self {
        Self(0).with(seed).with(round)
    }

    /// Mixes `value` in, with the output function of SplitMix64.
    pub fn with(self, value: u64) -> Self {
        let mut bits = (self.0 ^ value).wrapping_add(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(bits ^ bits >> 31)
    }

    pub fn value(self) -> u64 {
        self.0
    }
}

/// A branch's children by name, with a Fenwick tree over their tickets.
#[derive(Clone)]
pub(super) struct WeightedDraw {
    version: u64,
    salt: u64,
    children: Vec<(NodeId, u64)>,
    sums: Vec<u64>,
    total: u64,
    drawn: Vec<usize>,
    /// The seed and the epoch with which `drawn` was drawn, if the draw can be resumed.
    under_way: Option<(Seed, u64)>,
}

/// Tickets for a weight of 1.
const TICKETS: f64 = (1 << 20) as f64;

impl WeightedDraw {
    fn new(tree: &Tree, branch: NodeId) -> Self {
        let label = &tree.labels[branch];
        let tickets =
            |&child: &NodeId| (child, (tree.nodes[child].weight * TICKETS).round() as u64);
        let children: Vec<_> = label.children.values().map(tickets).collect();
        let path = label.role.iter().flat_map(|role| role.as_str().bytes());
        let start = Seed(tree.nodes[branch].has_members.into());
        let mut draw = Self {
            version: label.version,
            salt: path.fold(start, |seed, byte| seed.with(byte.into())).value(),
            sums: vec![0; children.len() + 1],
            children,
            total: 0,
            drawn: Vec::new(),
            under_way: None,
        };
        (0..draw.children.len()).for_each(|index| draw.enter(index, 1));
        draw
    }

    fn enter(&mut self, index: usize, sign: i64) {
        let tickets = sign * self.children[index].1 as i64;
        self.total = self.total.wrapping_add_signed(tickets);
        let mut at = index + 1;
        while let Some(sum) = self.sums.get_mut(at) {
            *sum = sum.wrapping_add_signed(tickets);
            at += at & at.wrapping_neg();
        }
    }

    /// Draws one more child, in proportion to its weight among those that are not drawn yet.
    fn draw_next(&mut self, seed: Seed) -> Option<NodeId> {
        if self.drawn.len() == self.children.len() {
            return None;
        }
        let value = seed.with(self.salt).with(self.drawn.len() as u64).value();
        let scaled = u128::from(value) * u128::from(self.total);
        let (mut ticket, mut index) = ((scaled >> 64) as u64, 0);
        for stride in (0..=self.sums.len().ilog2()).rev().map(|bit| 1 << bit) {
            if let Some(&sum) = self.sums.get(index + stride).filter(|&&sum| sum <= ticket) {
                (ticket, index) = (ticket - sum, index + stride);
            }
        }
        self.enter(index, -1);
        self.drawn.push(index);
        Some(self.children[index].0)
    }

    fn put_back(&mut self) {
        self.under_way = None;
        while let Some(index) = self.drawn.pop() {
            self.enter(index, 1);
        }
    }

    /// Visits the children in a drawn order.
    pub fn draw(
        &mut self,
        seed: Seed,
        visit: impl FnMut(NodeId) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.put_back();
        std::iter::from_fn(|| self.draw_next(seed)).try_for_each(visit)
    }
}

/// The draws of the branches that have been drawn from, kept until their children change.
#[derive(Clone, Default)]
pub(crate) struct Draws {
    by_branch: FxHashMap<NodeId, WeightedDraw>,
    epoch: u64,
}

impl Draws {
    pub(super) fn take(&mut self, tree: &Tree, branch: NodeId) -> WeightedDraw {
        let is_current = |draw: &WeightedDraw| draw.version == tree.labels[branch].version;
        let kept = self.by_branch.remove(&branch).filter(is_current);
        kept.unwrap_or_else(|| WeightedDraw::new(tree, branch))
    }

    pub(super) fn put(&mut self, branch: NodeId, draw: WeightedDraw) {
        self.by_branch.insert(branch, draw);
    }

    /// The first child in the drawn order that `is_live` takes. With the same seed it resumes where
    /// the last call ended, so a child that was not live must stay so until [`restart`](Self::restart).
    pub(super) fn first(
        &mut self,
        tree: &Tree,
        branch: NodeId,
        seed: Seed,
        is_live: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        let mut draw = self.take(tree, branch);
        if draw.under_way != Some((seed, self.epoch)) {
            draw.put_back();
            draw.under_way = Some((seed, self.epoch));
        }
        let latest = draw.drawn.last().map(|&index| draw.children[index].0);
        let mut order = latest.into_iter().chain(std::iter::from_fn(|| draw.draw_next(seed)));
        let found = order.find(|&child| is_live(child));
        self.put(branch, draw);
        found
    }

    pub fn restart(&mut self) {
        self.epoch += 1;
    }
}
