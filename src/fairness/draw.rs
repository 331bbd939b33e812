//! Seeded random orders.
//!
//! There is no generator state: a draw is a hash of the seed, the round, the agent or task, the
//! role and the draw's number. So it cannot depend on what was skipped, or on threads. Stored seeds
//! must keep their draws, so none of the arithmetic here may change.

use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::Tree;
use crate::id::NodeId;

#[derive(Debug, Clone, Copy)]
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
pub(super) struct WeightedDraw {
    version: u64,
    salt: u64,
    children: Vec<(NodeId, u64)>,
    sums: Vec<u64>,
    total: u64,
    drawn: Vec<usize>,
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

    /// Draws the children one after another, each in proportion to its weight among those left.
    pub fn draw(
        &mut self,
        seed: Seed,
        mut visit: impl FnMut(NodeId) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let seed = seed.with(self.salt);
        let flow = (0..self.children.len() as u64).try_for_each(|number| {
            let scaled = u128::from(seed.with(number).value()) * u128::from(self.total);
            let (mut ticket, mut index) = ((scaled >> 64) as u64, 0);
            for stride in (0..=self.sums.len().ilog2()).rev().map(|bit| 1 << bit) {
                if let Some(&sum) = self.sums.get(index + stride).filter(|&&sum| sum <= ticket) {
                    (ticket, index) = (ticket - sum, index + stride);
                }
            }
            visit(self.children[index].0)?;
            self.enter(index, -1);
            self.drawn.push(index);
            ControlFlow::Continue(())
        });
        while let Some(index) = self.drawn.pop() {
            self.enter(index, 1);
        }
        flow
    }
}

/// The draws of the branches that have been drawn from, kept until their children change.
#[derive(Default)]
pub(crate) struct Draws(FxHashMap<NodeId, WeightedDraw>);

impl Draws {
    pub(super) fn take(&mut self, tree: &Tree, branch: NodeId) -> WeightedDraw {
        let kept = self.0.remove(&branch).filter(|l| l.version == tree.labels[branch].version);
        kept.unwrap_or_else(|| WeightedDraw::new(tree, branch))
    }

    pub(super) fn put(&mut self, branch: NodeId, draw: WeightedDraw) {
        self.0.insert(branch, draw);
    }
}
