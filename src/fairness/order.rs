//! The order of the role tree: keys, the views that keep nodes sorted by them, and walks.
//!
//! Outside rounds a change only marks nodes stale, and a view catches up when a round needs it.
//! Within a round, a grant moves the nodes on its path at once.

use std::ops::ControlFlow;

use super::Sign;
use super::draw::{Draws, Seed};
use super::ranking::{Key, Ranking};
use super::tree::{Node, ROOT, Tree};
use super::usage::Usage;
use crate::Ordering;
use crate::cluster::ResourceVector;
use crate::id::NodeId;
use crate::prefetch;
use crate::time::Time;

/// One sorted selection of the members, with the branches above them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    /// The members that may be offered something.
    Offers,
    /// The same members, less those to whom quota leaves too little of plain resources.
    UnderQuota,
    /// Members with waiting requests. Set members count toward shares here.
    Placement,
}

impl View {
    pub(super) const COUNT: usize = 3;
    pub(super) const ALL: u8 = (1 << Self::COUNT) - 1;
    /// Beside the views' bits, this one says that history has yet to look at a node.
    pub(super) const HISTORY: u8 = 1 << Self::COUNT;
    /// This one says that a node is among the [`relisted`](Tree::relisted).
    pub(super) const RELISTED: u8 = Self::HISTORY << 1;
    const EACH: [Self; Self::COUNT] = [Self::Offers, Self::UnderQuota, Self::Placement];

    pub(super) fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// What YARN's orderings read of a member, besides its usage.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct OrderInputs {
    pub priority: i32,
    pub added: Time,
    /// The framework's place in the order of adding.
    pub serial: u64,
    pub has_demand: bool,
    /// Thousandths of a MB.
    pub pending_mem: i128,
}

/// Who is told of the members, in order.
pub(crate) trait Visitor {
    /// Whether to look beneath a branch, or to go on doing so.
    fn enters(&mut self, branch: NodeId) -> bool;

    /// How many of the first members in `keys` can be passed over without a visit.
    fn skips(&self, keys: &[Key]) -> usize;

    fn visit(&mut self, member: NodeId) -> ControlFlow<()>;
}

impl Node {
    #[inline(always)]
    fn is_ordered_by_share(&self) -> bool {
        matches!(self.ordering, Ordering::Drf | Ordering::Random)
    }

    #[inline(always)]
    fn weigh(&self, share: f64) -> f64 {
        // Most weights are one, and a division is slow.
        if self.weight == 1.0 {
            share
        } else {
            std::hint::cold_path();
            share / self.weight
        }
    }

    #[inline(always)]
    fn key_at(&self, id: NodeId, weighted_share: f64) -> Key {
        // The bits of a non-negative double sort as it does.
        Key::new(weighted_share.to_bits(), self.grants, self.rank.into(), id)
    }
}

impl Tree {
    /// The greatest fraction of the cluster that `usage` has of any name, set members included.
    pub fn share(&self, usage: &Usage) -> f64 {
        self.divisors[1].share(usage)
    }

    pub fn key(&self, id: NodeId, view: View) -> Key {
        let node = &self.nodes[id];
        if node.is_only_child {
            return Key::new(0, 0, 0, id);
        }
        if !node.is_ordered_by_share() {
            return self.yarn_key(id);
        }
        let share = match view {
            View::Placement => self.placement_usage(id, |usage| self.share(usage)),
            _ => self.divisors[0].share(&node.usage),
        };
        node.key_at(id, node.weigh(share))
    }

    #[inline(never)]
    fn yarn_key(&self, id: NodeId) -> Key {
        let (node, order_inputs) = (&self.nodes[id], &self.labels[id].order_inputs);
        let used = self.mem.map_or(0, |dimension| node.usage.both(dimension));
        let magnitude = match node.ordering {
            Ordering::Fifo => {
                let urgency = i64::from(i32::MAX) - i64::from(order_inputs.priority);
                return Key::new(urgency as u64, order_inputs.serial, 0, id);
            }
            Ordering::SizeBasedFair if used > 0 => {
                let (used, pending) =
                    (used as f64 / 1000.0, order_inputs.pending_mem as f64 / 1000.0);
                (used / libm::log2(1.0 + used + pending)).to_bits()
            }
            _ => used as u64,
        };
        // YARN's demand is what is used and what is pending.
        let last = u64::from(!order_inputs.has_demand && used == 0) << 39 | order_inputs.serial;
        Key::new(magnitude, order_inputs.added.0, last, id)
    }

    pub fn ordering(&self, node: NodeId) -> Ordering {
        self.nodes[node].ordering
    }

    pub fn order_inputs(&self, member: NodeId) -> OrderInputs {
        self.labels[member].order_inputs
    }

    pub fn set_order_inputs(&mut self, member: NodeId, order_inputs: OrderInputs) {
        self.labels[member].order_inputs = order_inputs;
        if self.nodes[member].ordering != Ordering::Drf {
            self.touch(member);
        }
    }

    pub fn is_wanted(&self, member: NodeId, view: View) -> bool {
        self.nodes[member].wanted & view.bit() != 0
    }

    pub fn set_wanted(&mut self, member: NodeId, view: View, wanted: bool) {
        if self.is_wanted(member, view) != wanted {
            self.nodes[member].wanted ^= view.bit();
            self.touch(member);
        }
    }

    /// Takes a member out of a view at once, until it is [wanted](Self::set_wanted) again.
    pub fn suspend(&mut self, member: NodeId, view: View) {
        self.nodes[member].wanted &= !view.bit();
        self.relist(member, view);
    }

    #[inline]
    pub(super) fn touch(&mut self, node: NodeId) {
        self.mark(node, View::ALL | View::HISTORY);
    }

    #[inline]
    fn mark(&mut self, node: NodeId, views: u8) {
        let fresh = views & !self.nodes[node].stale;
        if fresh != 0 {
            self.mark_afresh(node, fresh);
        }
    }

    #[inline(never)]
    fn mark_afresh(&mut self, node: NodeId, views: u8) {
        self.nodes[node].stale |= views;
        self.unsettled.extend((views & View::HISTORY != 0).then_some(node));
        for view in View::EACH.into_iter().filter(|view| views & view.bit() != 0) {
            self.stale[view as usize].push(node);
        }
    }

    /// Brings a view up to date, at a cost that follows what has changed.
    #[inline(never)]
    pub fn refresh(&mut self, view: View) {
        if !self.unranked.is_empty() {
            self.rank();
        }
        if self.all_stale & view.bit() != 0 {
            self.all_stale &= !view.bit();
            (0..self.nodes.len() as u32).for_each(|node| self.mark(NodeId(node), view.bit()));
        }
        while let Some(node) = self.stale[view as usize].pop() {
            self.prefetch_stale(view);
            self.nodes[node].stale &= !view.bit();
            self.relist(node, view);
        }
    }

    /// Fetches one link of what relisting reads for each of some nodes that are next, so that it has arrived by its turn.
    #[inline]
    fn prefetch_stale(&self, view: View) {
        let Some(&[far, _, _, nearer, _, _, near, _]) = self.stale[view as usize].last_chunk()
        else {
            return;
        };
        let siblings = |node: NodeId| &self.rankings[view as usize][self.nodes[node].parent];
        prefetch::all(&self.nodes[far]);
        prefetch::all(siblings(nearer));
        prefetch::all(&self.nodes[self.nodes[nearer].parent]);
        siblings(near).prefetch();
    }

    fn rank(&mut self) {
        while let Some(branch) = self.unranked.pop() {
            self.labels[branch].ranks_stale = false;
            let children = self.labels[branch].children.values().copied();
            let by_name = |&n: &NodeId| self.nodes[n].is_ordered_by_share();
            for (rank, child) in (0..).zip(children.take_while(by_name).collect::<Vec<_>>()) {
                if std::mem::replace(&mut self.nodes[child].rank, rank) != rank {
                    self.touch(child);
                }
            }
        }
    }

    /// Moves a node to where its key now puts it, and lists or unlists the branches above it.
    pub fn relist(&mut self, node: NodeId, view: View) {
        if view == View::Placement && self.nodes[node].stale & View::RELISTED == 0 {
            self.nodes[node].stale |= View::RELISTED;
            self.relisted.push(node);
        }
        let is_listed = match self.nodes[node].is_member {
            true => self.is_wanted(node, view),
            false => node != ROOT && !self.rankings[view as usize][node].is_empty(),
        };
        self.list(node, view, if is_listed { self.key(node, view) } else { Key::ABSENT });
    }

    pub(super) fn unlist(&mut self, node: NodeId) {
        View::EACH.into_iter().for_each(|view| self.list(node, view, Key::ABSENT));
    }

    fn list(&mut self, node: NodeId, view: View, new: Key) {
        let old = std::mem::replace(&mut self.nodes[node].keys[view as usize], new);
        if old != new {
            let parent = self.nodes[node].parent;
            let siblings = &mut self.rankings[view as usize][parent];
            let was_empty = siblings.is_empty();
            siblings.replace(old, new);
            if siblings.is_empty() != was_empty {
                self.relist(parent, view);
            }
        }
    }

    /// Counts an offer. `view`, which is one of those for offers, must be up to date, and stays so.
    #[inline(always)]
    pub fn grant(&mut self, member: NodeId, vector: &ResourceVector, view: View) {
        // All shares come first, so that their divisions overlap. A move ends in a branch that the
        // processor mostly mispredicts, and that would hold up the next level's division.
        let (nodes, mut id) = (&mut self.nodes[..], member);
        while id != ROOT {
            let node = &mut nodes[id.index()];
            node.usage.charge(vector, Sign::Plus);
            node.grants += 1;
            if !node.is_only_child {
                node.share = node.weigh(self.divisors[0].share(&node.usage));
            }
            id = node.parent;
        }
        nodes[ROOT.index()].usage.charge(vector, Sign::Plus);

        let (mut id, others) = (member, View::ALL & !view.bit() | View::HISTORY);
        let (rankings, mut is_done) = (&mut self.rankings[view as usize][..], true);
        while id != ROOT {
            let node = &mut nodes[id.index()];
            is_done &= others & !node.stale == 0;
            if !node.is_only_child && !node.keys[view as usize].is_absent() {
                if node.is_ordered_by_share() {
                    let new = node.key_at(id, node.share);
                    rankings[node.parent.index()].demote(&mut node.keys[view as usize], new);
                } else {
                    is_done = false;
                }
            }
            id = node.parent;
        }
        if !is_done {
            self.finish_grant(member, view, others);
        }
    }

    /// Moves the nodes that YARN's orderings order, and marks the path as stale in the `others`.
    #[inline(never)]
    fn finish_grant(&mut self, mut id: NodeId, view: View, others: u8) {
        while id != ROOT {
            let node = &self.nodes[id];
            if !node.is_ordered_by_share() && !node.keys[view as usize].is_absent() {
                self.relist(id, view);
            }
            self.mark(id, others);
            id = self.nodes[id].parent;
        }
    }

    /// The first member of [`View::Offers`] beneath `branch` that `pick` takes from the members of
    /// a branch, where no order is drawn.
    #[inline(always)]
    pub fn find(
        &self,
        branch: NodeId,
        mut pick: impl FnMut(NodeId, &Ranking) -> Option<NodeId>,
    ) -> Option<NodeId> {
        match self.nodes[branch].has_members {
            true => pick(branch, &self.rankings[View::Offers as usize][branch]),
            false => self.find_in_branches(branch, &mut pick),
        }
    }

    fn find_in_branches(
        &self,
        parent: NodeId,
        pick: &mut impl FnMut(NodeId, &Ranking) -> Option<NodeId>,
    ) -> Option<NodeId> {
        let (nodes, rankings) = (&self.nodes[..], &self.rankings[View::Offers as usize][..]);
        rankings[parent].find_map(
            #[inline(always)]
            |child| match nodes[child].has_members {
                true => pick(child, &rankings[child]),
                false => self.find_in_branches(child, pick),
            },
        )
    }

    /// The key under which a node is listed in [`View::Offers`].
    #[inline]
    pub fn offer_key(&self, node: NodeId) -> Key {
        self.nodes[node].keys[View::Offers as usize]
    }

    /// Visits the members of `view` beneath `branch`, in order.
    pub fn walk(
        &self,
        (branch, view): (NodeId, View),
        draws: &mut (&mut Draws, Seed),
        visitor: &mut impl Visitor,
    ) -> ControlFlow<()> {
        let ranking = &self.rankings[view as usize][branch];
        let has_members = self.nodes[branch].has_members;
        if self.has_random_order
            && ranking.only().is_none()
            && ranking.first().is_some_and(|n| self.ordering(n) == Ordering::Random)
        {
            return self.walk_at_random((branch, view), draws, visitor);
        }
        for mut keys in ranking.chunks() {
            if has_members {
                while let Some((key, rest)) = keys[visitor.skips(keys)..].split_first() {
                    visitor.visit(key.node())?;
                    if !visitor.enters(branch) {
                        return ControlFlow::Continue(());
                    }
                    keys = rest;
                }
            } else {
                for child in keys.iter().map(|key| key.node()) {
                    if visitor.enters(child) {
                        self.walk((child, view), draws, visitor)?;
                        if branch != ROOT && !visitor.enters(branch) {
                            return ControlFlow::Continue(());
                        }
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    #[inline(never)]
    fn walk_at_random(
        &self,
        (branch, view): (NodeId, View),
        draws: &mut (&mut Draws, Seed),
        visitor: &mut impl Visitor,
    ) -> ControlFlow<()> {
        let mut draw = draws.0.take(self, branch);
        let flow = draw.draw(draws.1, |child| match self.nodes[child].is_member {
            _ if self.nodes[child].keys[view as usize].is_absent() => ControlFlow::Continue(()),
            true => visitor.visit(child),
            false if visitor.enters(child) => self.walk((child, view), draws, visitor),
            false => ControlFlow::Continue(()),
        });
        draws.0.put(branch, draw);
        flow
    }

    /// Whether some order may be drawn, so that keys do not tell who comes first.
    pub fn has_random_order(&self) -> bool {
        self.has_random_order
    }

    /// The index of the first in order among `members`, which are listed in `view`.
    pub fn first_among(&self, members: &[NodeId], view: View) -> Option<usize> {
        (0..members.len()).reduce(|best, other| {
            let (a, b) = self.rivals(members[other], members[best]);
            let [a, b] = [a, b].map(|node| &self.nodes[node].keys[view as usize]);
            if a.precedes(b) { other } else { best }
        })
    }

    /// The siblings at which the paths to two different members part.
    #[inline]
    pub fn rivals(&self, mut a: NodeId, mut b: NodeId) -> (NodeId, NodeId) {
        let up = |node: NodeId| self.nodes[node].parent;
        if up(a) != up(b) {
            let (depth_of_a, depth_of_b) = (self.path(a).count(), self.path(b).count());
            (depth_of_b..depth_of_a).for_each(|_| a = up(a));
            (depth_of_a..depth_of_b).for_each(|_| b = up(b));
            while up(a) != up(b) {
                (a, b) = (up(a), up(b));
            }
        }
        (a, b)
    }

    /// A member's place in the order, worked out afresh. Such places sort as the members do.
    pub fn place_of(&self, member: NodeId, view: View) -> Vec<([u64; 3], &str)> {
        let level = |node| {
            let [first, second, last] = self.key(node, view).words();
            let by_name = self.nodes[node].is_ordered_by_share();
            ([first, second, if by_name { 0 } else { last }], &*self.labels[node].name)
        };
        let mut place: Vec<_> = self.path(member).map(level).collect();
        place.reverse();
        place
    }

    /// Whether each view lists what it says it does, in order, and fresh keys are right.
    pub fn views_are_consistent(&self) -> bool {
        View::EACH.into_iter().all(|view| {
            let rankings = &self.rankings[view as usize];
            let key_of = |node: NodeId| self.nodes[node].keys[view as usize];
            (0..self.nodes.len() as u32).map(NodeId).all(|id| {
                let (node, ranking) = (&self.nodes[id], &rankings[id]);
                let children = self.labels[id].children.values().map(|&child| key_of(child));
                let mut expected: Vec<_> = children.filter(|key| !key.is_absent()).collect();
                expected.sort_by_key(|key| key.words());
                let listed =
                    if node.is_member { self.is_wanted(id, view) } else { !ranking.is_empty() };
                let key = if listed && id != ROOT { self.key(id, view) } else { Key::ABSENT };
                let is_stale = (node.stale | self.all_stale) & view.bit() != 0;
                ranking.iter().eq(expected) && (is_stale || key_of(id) == key)
            })
        })
    }
}
