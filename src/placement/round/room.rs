//! Which classes have room, on the unrestricted agents and in the gaps of the others.

use super::Round;
use crate::cluster::{Bits, Position};
use crate::id::RequestId;
use crate::placement::booking::Gaps;
use crate::placement::budget::Budget;
use crate::placement::classes::ClassId;
use crate::placement::plan::{
    Job, Plan, Rejection, SearchCache, count_room, fits, is_decided_by_counting, plan,
};
use crate::placement::queue::Entry;
use crate::placement::trial::{Caches, Trial};
use crate::time::RunTime;

impl Round<'_, '_> {
    /// Brings the index up to date, and lets the classes try again where room has been gained.
    pub fn catch_up(&mut self) {
        let (placer, cluster) = (&mut *self.placer, &mut *self.world.cluster);
        let gained = cluster.refresh_index(&placer.classes.asked(cluster));
        self.follow_restrictions(gained);
    }

    /// Follows a change in which agents are restricted, and a gain of room on the `gained` ones.
    pub(super) fn follow_restrictions(&mut self, mut gained: Vec<Position>) {
        let unrestricted = self.state().unrestricted_agents();
        let (placer, cluster) = (&mut *self.placer, &*self.world.cluster);
        self.unheld.clone_from(&cluster.masks.usable);
        self.unheld.remove_all(&placer.bookings.held);
        self.restricted.clone_from(&cluster.masks.usable);
        self.restricted.remove_all(&unrestricted);
        let before = std::mem::replace(&mut placer.unrestricted, unrestricted);
        gained.retain(|&position| placer.unrestricted.get(position) && before.get(position));
        gained.extend(placer.unrestricted.difference(&before));
        placer.classes.note_gains(&gained, cluster);
        if placer.uses_time() {
            let (state, caches) = (self.placer.state(self.world), self.caches.get_mut());
            if caches.outlines.follow_names(state) {
                caches.gaps = Gaps::default();
            }
            caches.gaps.catch_up(&self.restricted, &mut caches.outlines, state);
            caches.gaps.renew();
            self.hopeful_in_gaps = None;
        }
    }

    /// Whether the pass is worth going on with. Once no class has room, the members that have not
    /// had their turn need none, however long their queues are.
    pub(super) fn may_anyone_act(&mut self) -> bool {
        self.may_anyone_book()
            || self.may_any_class_have_room()
            || self.state().may_anyone_evict()
            || (!self.caches.get_mut().gaps.is_empty() && self.may_anyone_fit_a_gap())
    }

    fn may_any_class_have_room(&mut self) -> bool {
        while let Some(&class) = self.hopeful.last() {
            if !self.placer.classes.is_blocked(class) && self.has_room(class) {
                return true;
            }
            self.hopeful.pop();
        }
        false
    }

    fn may_anyone_fit_a_gap(&mut self) -> bool {
        let (state, Caches { gaps, outlines, .. }) =
            (self.placer.state(self.world), self.caches.get_mut());
        let (classes, now) = (&state.placer.classes, state.cluster.now());
        gaps.catch_up(&self.restricted, outlines, state);
        gaps.renew_if_filled();
        let hopeful = self.hopeful_in_gaps.get_or_insert_with(|| classes.all().collect());
        while hopeful
            .pop_if(|&mut class| !gaps.may_suit_any_of(class, now, classes, outlines))
            .is_some()
        {}
        !hopeful.is_empty()
    }

    /// Whether the class has room on the agents that are not restricted, quota aside. A failure is remembered.
    pub fn has_room(&mut self, class: ClassId) -> bool {
        let mark = self.world.cluster.changes.mark();
        if std::mem::replace(&mut self.with_room.0, mark) != mark {
            self.with_room.1.clear();
        }
        if self.with_room.1.get(class.index()) {
            return true;
        }
        let (state, budget, only_on) = (self.state(), Budget::default(), self.only_on(class));
        let job = Job {
            only_on: only_on.as_ref(),
            ..state.job(class, None, &budget, &self.placer.unrestricted)
        };
        // A class has no strategy, and the tasks of several parts may fit under one but not another.
        let has_room = count_room(&self.trial(), &job).is_ok();
        drop(job);
        match has_room {
            true => self.with_room.1.insert(class.index()),
            false => self.placer.classes.block(class),
        }
        has_room
    }

    #[inline]
    pub(super) fn only_on(&self, class: ClassId) -> Option<Bits> {
        self.placer
            .classes
            .get(class)
            .only_on
            .as_ref()
            .map(|agents| agents.iter().copied().collect())
    }

    /// Whether the request's next batch could start now.
    pub(super) fn fits(&mut self, entry: Entry, budget: &Budget) -> bool {
        if budget.forbids() {
            return false;
        }
        if let Some(planned) = self.plan_in_gaps(entry, budget, &mut SearchCache::default()) {
            return planned.is_ok();
        }
        !self.placer.classes.is_blocked(entry.class) && self.has_room(entry.class) && {
            let request = Some(&self.placer.requests[entry.request]);
            let job = self.state().job(entry.class, request, budget, &self.placer.unrestricted);
            is_decided_by_counting(&job) || fits(&self.trial(), &job).is_ok()
        }
    }

    pub fn fits_now(&mut self, id: RequestId) -> bool {
        let request = &self.placer.requests[id];
        request.entry().is_some_and(|entry| {
            let budget = self.state().budget_of(
                &self.placer.requests[id],
                self.placer.classes.key(entry.class),
                &self.corrections,
            );
            self.fits(entry, &budget)
        })
    }

    /// Plans a batch on the restricted agents as well as the others. It is `None` if none of them suits it.
    ///
    /// A task with a duration takes booked room first, which leaves the rest to longer ones. A
    /// preemptible task takes held room last, since it may be evicted there.
    #[inline]
    pub(super) fn plan_in_gaps(
        &mut self,
        entry: Entry,
        budget: &Budget,
        cache: &mut SearchCache,
    ) -> Option<Result<Plan, Rejection>> {
        let (state, Caches { gaps, outlines, .. }) =
            (self.placer.state(self.world), self.caches.get_mut());
        let (classes, bookings, now) =
            (&state.placer.classes, &state.placer.bookings, state.cluster.now());
        if !gaps.may_suit(entry.kind(), now, classes, outlines) {
            return None;
        }
        gaps.catch_up(&self.restricted, outlines, state);
        let (key, request) = (classes.key(entry.class), &state.placer.requests[entry.request]);
        let mut agents = gaps.agents_for(key, entry.duration, now, outlines);
        let planned = (!agents.is_empty()).then(|| {
            agents.insert_all(&state.placer.unrestricted);
            let first = match key.preemptible && !bookings.held.is_empty() {
                true => Some(&self.unheld),
                false => (entry.duration != RunTime::UNKNOWN).then_some(&bookings.calendar.agents),
            };
            let job = Job { first, ..state.job(entry.class, Some(request), budget, &agents) };
            plan(&mut Trial::indexed(state, &self.caches).for_request(request), &job, cache)
        });
        // Others of its class may fit where this one's own claims make a difference.
        let is_like_others = state.placer.claims.tasks_of(request.id) == 0
            && key.demands.len() == 1
            && !budget.depends_on_agent;
        if planned.as_ref().is_none_or(
            |planned| matches!(planned, Err(why) if *why != Rejection::Quota && is_like_others),
        ) {
            let Caches { gaps, outlines, .. } = self.caches.get_mut();
            gaps.note_failure(entry.kind(), now, classes, outlines);
        }
        planned
    }
}
