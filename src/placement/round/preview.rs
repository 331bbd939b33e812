//! The order in which a round would serve what waits, if there were room for all of it.
//!
//! It goes through the steps of a round on a copy of the shares, and plans nothing.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::priorities::Priorities;
use super::turn::goes_first;
use crate::api::Tier;
use crate::fairness::{Draws, Fairness, Grant, Hierarchy, Pass, Seed, View};
use crate::id::{NodeId, RequestId};
use crate::placement::bookings::Scene;
use crate::placement::model::Entry;

/// After so many batches, each turn serves a whole request, so that a huge count costs no more.
const SINGLE_BATCHES: u64 = 1 << 17;

struct Preview<'a> {
    scene: Scene<'a>,
    fairness: Fairness,
    seed: Seed,
    /// How many batches of each request have been served or booked, and of all.
    served: FxHashMap<RequestId, u64>,
    batches: u64,
    order: Vec<RequestId>,
    listed: FxHashSet<RequestId>,
}

/// The queued requests, each at the turn of its next batch in the round of this `number`.
pub fn order_of_service(scene: Scene<'_>, number: u64) -> Vec<RequestId> {
    let (served, batches, order, listed) = Default::default();
    let (fairness, seed) = (scene.fairness.clone(), Seed::new(scene.model.config().seed, number));
    let mut preview = Preview { scene, fairness, seed, served, batches, order, listed };
    scene.model.repairs().for_each(|repair| preview.list(repair));
    preview.go_down_the_line(Tier::Owed);
    if scene.fairness.quotas.has_guarantees() {
        preview.make_pass(Pass::Guarantees);
    }
    preview.go_down_the_line(Tier::Other);
    preview.make_pass(Pass::Everyone);
    preview.order
}

impl Preview<'_> {
    fn list(&mut self, request: RequestId) {
        self.order.extend(self.listed.insert(request).then_some(request));
    }

    /// Shares count a booked batch already.
    fn go_down_the_line(&mut self, tier: Tier) {
        let Scene { model, bookings, .. } = self.scene;
        let mut passed = FxHashSet::default();
        for booking in bookings.iter().filter(|booking| booking.rank.tier == tier) {
            if passed.insert((&booking.role, booking.grade)) {
                model.above(&booking.role, booking.grade).for_each(|higher| self.list(higher.id));
            }
            self.list(booking.request);
        }
    }

    fn batches_left(&self, entry: Entry) -> u64 {
        let (request, key) =
            (self.scene.request(entry.request), self.scene.model.classes().key(entry.class));
        let done = self.served.get(&entry.request).unwrap_or(&0)
            + self.scene.bookings.count_of(entry.request) as u64;
        request.progress().bookable_batches(key).saturating_sub(done)
    }

    fn is_within_limits(&self, member: NodeId, entry: Entry) -> bool {
        let (quotas, role) = (&self.fairness.quotas, self.fairness.tree.role(member));
        let room = |index| quotas.allowance(role, index, Grant::FirstInLine).room;
        let mut totals = self.scene.model.classes().key(entry.class).totals.iter();
        totals.all(|(name, need)| {
            quotas.index_of(name).and_then(room).is_none_or(|room| *need <= room)
        })
    }

    /// Serves a request's next batch, if it takes part in the pass. Returns whether it did.
    fn serve(&mut self, member: NodeId, entry: Entry, pass: Pass) -> bool {
        let (scene, key) = (
            Scene { fairness: &self.fairness, ..self.scene },
            self.scene.model.classes().key(entry.class),
        );
        if pass == Pass::Guarantees
            && !key.ways.iter().chain([key]).any(|way| goes_first(scene, member, way))
        {
            return false;
        }
        self.list(entry.request);
        let left = self.batches_left(entry);
        if left == 0 || !self.is_within_limits(member, entry) {
            return false;
        }
        let batches = if self.batches < SINGLE_BATCHES { 1 } else { left };
        let charge = key.as_resources(batches);
        if self.fairness.has_room_for(&charge) {
            self.fairness.grant_tasks(member, &charge, key.tasks().saturating_mul(batches));
        }
        *self.served.entry(entry.request).or_default() += batches;
        self.batches += 1;
        true
    }

    fn make_pass(&mut self, pass: Pass) {
        let (model, mut queues) =
            (self.scene.model, FxHashMap::<NodeId, VecDeque<Entry>>::default());
        let mut waiting = 0;
        for (member, queue) in
            (0..).map(NodeId).zip(model.queues()).filter(|entry| !entry.1.is_empty())
        {
            let mut entries = Vec::from_iter(queue.entries());
            waiting += entries.len();
            entries.retain(|&entry| {
                self.batches_left(entry) > 0 || !self.listed.contains(&entry.request)
            });
            entries.sort_unstable();
            self.fairness.tree.set_wanted(member, View::Placement, !entries.is_empty());
            queues.insert(member, entries.into());
        }
        self.fairness.tree.refresh(View::Placement);
        let mut priorities = Priorities::new(&mut self.fairness.tree, model.queues());
        let (mut hierarchy, mut draws) = (Hierarchy::default(), Draws::default());
        hierarchy.catch_up(&mut self.fairness.tree, std::iter::empty());
        while self.order.len() < waiting
            && let Some(member) =
                hierarchy.first(&self.fairness.tree, &mut draws, || self.seed.with(self.batches))
        {
            let queue = queues.entry(member).or_default();
            match queue.front() {
                None => self.fairness.tree.suspend(member, View::Placement),
                Some(entry)
                    if priorities.defer_if_below(
                        member,
                        entry.place.grade.0,
                        &mut self.fairness.tree,
                    ) => {}
                Some(&entry) => {
                    if !self.serve(member, entry, pass) || self.batches_left(entry) == 0 {
                        queue.pop_front();
                    }
                    // A share counts differently as soon as its member wants nothing more.
                    if queue.is_empty() {
                        self.fairness.tree.suspend(member, View::Placement);
                    }
                }
            }
            let tree = &mut self.fairness.tree;
            tree.relist(member, View::Placement);
            if priorities.advance(tree.parent(member), tree) {
                draws.restart();
            }
            hierarchy.update(tree, member);
        }
    }
}
