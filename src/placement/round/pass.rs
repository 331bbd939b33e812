//! One pass over the queues: a batch at a time, for the first member in order that can take one.
//!
//! For H-DRF, a member counts as able to place until it is *set aside*, which happens when its turn
//! comes and none of its requests can start, evict or book. So that a request which cannot fit does
//! not shrink the share of the roles above it, each pass starts by setting members aside from the
//! front of each nested role until one can act.

use smallvec::SmallVec;

use super::Round;
use super::cursor::Cursor;
use super::failures::Failures;
use super::priorities::Priorities;
use super::reviews::Reviews;
use super::saturation::Saturation;
use super::turn::Turn;
use crate::cluster::Bits;
use crate::fairness::{Draws, Hierarchy, Pass, Seed, View};
use crate::id::NodeId;
use crate::placement::bookings::Scene;
use crate::placement::evict;
use crate::prefetch;

/// About so many reads of memory can be under way at once.
const FETCHED_TOGETHER: usize = 16;

/// What passes keep to save work, and to save allocating it again.
#[derive(Default)]
pub struct Order {
    hierarchy: Hierarchy,
    draws: Draws,
    /// By member.
    pub(super) cursors: Vec<Cursor>,
    /// How many passes there have been.
    pub(super) passes: u64,
    /// For each member that has done nothing in a pass of this round: how many steps the round had
    /// taken then. It needs no turn in such a pass until there are more.
    pub(super) refused_at: [rustc_hash::FxHashMap<NodeId, u64>; 2],
}

impl Order {
    pub fn begin_round(&mut self) {
        self.refused_at.iter_mut().for_each(|refused| refused.clear());
    }
}

/// A pass in progress.
pub(super) struct Walk<'a, 'r> {
    pub round: &'a mut Round<'r>,
    pub pass: Pass,
    pub order: &'a mut Order,
    pub reviews: &'a mut Reviews,
    pub failures: &'a mut Failures,
    pub priorities: Priorities,
    /// Whether a booking for room is to be had, and some request has waited long enough for it.
    pub may_anyone_book: bool,
    saturation: Saturation,
    set_aside: Vec<NodeId>,
}

pub fn run(
    round: &mut Round<'_>,
    pass: Pass,
    order: &mut Order,
    reviews: &mut Reviews,
    failures: &mut Failures,
) {
    order.passes += 1;
    order.cursors.resize_with(round.scene().model.queues().len(), Cursor::default);
    let (priorities, saturation, set_aside) = Default::default();
    let mut walk = Walk {
        may_anyone_book: false,
        round,
        pass,
        order,
        reviews,
        failures,
        priorities,
        saturation,
        set_aside,
    };
    walk.follow_bookings();
    if walk.may_anyone_act() {
        walk.start();
        walk.give_turns();
    }
}

impl Walk<'_, '_> {
    fn start(&mut self) {
        self.order.draws.restart();
        let (model, _, world) = self.round.writer.parts();
        let tree = &mut world.fairness.tree;
        tree.refresh(View::Placement);
        if model.has_priorities() {
            self.priorities = Priorities::new(tree, model.queues());
            tree.refresh(View::Placement);
        }
        let branches = tree.waiting_branches();
        self.saturation = Saturation::new(self.round.scene());
        let nested = branches.into_iter().filter(|(_, is_nested)| *is_nested);
        let (nested, mut with_room) =
            (Vec::from_iter(nested.map(|found| found.0)), Bits::default());
        for branches in nested.chunks(FETCHED_TOGETHER) {
            self.prefetch_first_of(branches);
            for &branch in branches {
                while let Some(member) = self.round.scene().fairness.tree.first_waiting(branch) {
                    let Some(turn) = self.would_not_act(member, &mut with_room) else { break };
                    self.reorder(member, turn);
                }
            }
        }
        self.restart_hierarchy();
    }

    /// Fetches what is about to be read of the first members of some `branches`. Each loop follows one link for all
    /// of them, so that its waits for memory overlap.
    fn prefetch_first_of(&self, branches: &[NodeId]) {
        let Scene { model, fairness, .. } = self.round.scene();
        let tree = &fairness.tree;
        let members: SmallVec<[_; FETCHED_TOGETHER]> =
            branches.iter().filter_map(|&branch| tree.first_waiting(branch)).collect();
        for &member in &members {
            prefetch::all(&model.queues()[member]);
            prefetch::all(&self.order.cursors[member]);
            tree.prefetch(member);
        }
        members.iter().for_each(|&member| tree.role(member).prefetch());
        members.iter().for_each(|&member| model.queues()[member].prefetch());
        members.iter().for_each(|&member| fairness.quotas.prefetch(tree.role(member)));
    }

    fn give_turns(&mut self) {
        let seed =
            Seed::new(self.round.scene().model.config().seed, self.round.outcome.round.number);
        let mut is_open = true;
        while is_open && self.round.has_capacity_for(1) {
            let seed = || seed.with(self.round.outcome.round.placements.len() as u64);
            let (tree, Order { hierarchy, draws, .. }) =
                (&self.round.scene().fairness.tree, &mut *self.order);
            let Some(member) = hierarchy.first(tree, draws, seed) else { break };
            let turn = self.take_turn(member);
            self.reorder(member, turn);
            self.order.hierarchy.update(&self.round.scene().fairness.tree, member);
            self.prefetch_upcoming();
            is_open = match turn {
                Turn::Started(only) => {
                    !self.saturation.update(self.round.scene(), only) || self.go_on_afresh()
                }
                Turn::LineChanged => self.follow_line(member),
                Turn::Deferred => true,
                Turn::Nothing => self.may_anyone_act(),
            };
        }
        let (model, _, world) = self.round.writer.parts();
        for member in
            std::mem::take(&mut self.priorities).into_deferred().chain(self.set_aside.drain(..))
        {
            model.list_member(member, world.fairness);
        }
    }

    fn follow_bookings(&mut self) {
        self.round.catch_up(self.failures);
        let (scene, model) = (self.round.scene(), self.round.scene().model);
        let has_a_place =
            |size| scene.bookings.for_room(size).len() < model.config().most_bookings();
        self.may_anyone_book = model.sizes_that_have_waited(scene.now()).any(has_a_place);
    }

    /// Whether the pass is worth going on with. Once no class has room, the members that have not had
    /// their turn need none, however long their queues are.
    fn may_anyone_act(&mut self) -> bool {
        let (context, scene) = (self.round.context(), self.round.scene());
        let may_anyone_pass =
            scene.model.has_priorities() || scene.fairness.quotas.has_guarantees();
        self.may_anyone_book
            || evict::may_anyone_evict(scene)
            || (may_anyone_pass && !scene.bookings.is_empty())
            || self.failures.has_any_room(context)
    }

    /// Follows a turn that has changed the line, and with it perhaps the shares or queues of other members than its
    /// `holder`. Returns whether the pass goes on.
    fn follow_line(&mut self, holder: NodeId) -> bool {
        let could_book = self.may_anyone_book;
        self.follow_bookings();
        let mut changed = self.round.changed.take().unwrap_or_default();
        changed.sort_unstable();
        changed.dedup();
        for member in changed.into_iter().filter(|&member| member != holder) {
            self.order.hierarchy.update(&self.round.scene().fairness.tree, member);
        }
        let is_changed = self.saturation.update(self.round.scene(), None);
        !(is_changed || could_book != self.may_anyone_book) || self.go_on_afresh()
    }

    /// Works the order out again, if anyone may still act. Returns whether anyone may.
    fn go_on_afresh(&mut self) -> bool {
        let is_open = self.may_anyone_act();
        if is_open {
            self.restart_hierarchy();
        }
        is_open
    }

    /// A name that can still be booked does not count as saturated, so that what a role has booked of
    /// it counts in the order.
    fn restart_hierarchy(&mut self) {
        let fairness = &mut *self.round.writer.parts().2.fairness;
        fairness.tree.refresh(View::Placement);
        let saturated = self.saturation.names().filter(|_| !self.may_anyone_book);
        let saturated = saturated.filter_map(|name| fairness.dimensions.get(name));
        self.order.hierarchy.catch_up(&mut fairness.tree, saturated);
    }

    /// Moves a member to where its turn has put it.
    #[inline]
    fn reorder(&mut self, member: NodeId, turn: Turn) {
        if matches!(turn, Turn::Nothing) {
            self.set_aside(member);
        }
        self.order.cursors[member].follow(&self.round.scene().model.queues()[member]);
        let tree = &mut self.round.writer.parts().2.fairness.tree;
        if matches!(turn, Turn::LineChanged) {
            tree.refresh(View::Placement);
        }
        tree.relist(member, View::Placement);
        if self.priorities.advance(tree.parent(member), tree) {
            self.order.draws.restart();
        }
    }

    fn set_aside(&mut self, member: NodeId) {
        self.round.writer.parts().2.fairness.tree.suspend(member, View::Placement);
        self.set_aside.push(member);
        let steps = self.round.steps;
        if self.round.scene().model.allows_bookings()
            && self.order.cursors[member].began_at == steps
        {
            self.order.refused_at[self.pass as usize].insert(member, steps);
        }
    }

    /// A turn follows a chain of pointers from its member. This fetches one link for each of the
    /// next few members, so that a link has arrived before it is followed.
    #[inline]
    fn prefetch_upcoming(&self) {
        let (tree, model) = (&self.round.scene().fairness.tree, self.round.scene().model);
        let Some([first, second, third]) = self.order.hierarchy.upcoming(tree) else {
            return;
        };
        let cursors = &self.order.cursors;
        prefetch::all(&model.queues()[third]);
        prefetch::all(&cursors[third]);
        if let Some(entry) = cursors[second].current() {
            model.requests().table.prefetch(entry.request);
            tree.prefetch(second);
            match cursors[second].cache() {
                Some(cache) => prefetch::all(cache),
                None => model.classes().prefetch(entry.class),
            }
        }
        let Some(entry) = cursors[first].current() else { return };
        // A step may have ended the request, and its class with it.
        let Some(request) = model.requests().table.get(entry.request) else { return };
        match cursors[first].cache().filter(|cache| cache.can_resume()) {
            Some(cache) => cache.prefetch_scalars(),
            None => request
                .entry()
                .into_iter()
                .for_each(|entry| prefetch::all(&**model.classes().key(entry.class))),
        }
        prefetch::counts(&*request.name);
        prefetch::end(&request.tasks.in_order);
        tree.role(first).prefetch();
    }
}
