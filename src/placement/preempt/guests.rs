//! Evicting the tasks that were lent a hold's agents, once they alone are in its way.

use rustc_hash::FxHashMap;

use super::VictimCache;
use super::rules::{Judge, Mode};
use super::victims::Search;
use crate::cluster::Bits;
use crate::id::RequestId;
use crate::placement::round::Round;
use crate::placement::tasks::Standing;

impl Round<'_, '_> {
    /// Turns the request's hold into a claim if it can. It keeps off the agents `held` ahead of it.
    pub fn evict_guests(&mut self, id: RequestId, held: &Bits) -> bool {
        let (state, request) = (self.state(), &self.placer.requests[id]);
        let (waiting, booking) = (request.progress(), self.placer.bookings.of(id));
        let guests = booking.into_iter().flat_map(|booking| state.guests(booking));
        let guests: Vec<_> = guests
            .filter(|&guest| self.placer.tasks[guest].standing == Standing::Evictable)
            .collect();
        let Some(class) = waiting.class.filter(|_| !guests.is_empty()) else { return false };
        let (key, mut agents) =
            (self.placer.classes.key(class), state.agents_to_clear(request, false));
        agents.remove_all(held);
        let (budget, rivals) =
            (state.budget_of(request, key, &self.corrections), FxHashMap::default());
        let job = state.job(class, Some(request), &budget, &agents);
        let judge = Judge::new(state, (waiting.member, key, waiting.place.priority.0), Mode::Share);
        let found = Search::new(judge, &job, &rivals, Some(&self.caches))
            .run_on(&guests, &self.placer.bookings.held);
        drop(job);
        let Some(found) = found.filter(|found| !found.victims.is_empty()) else { return false };
        self.claim(id, class, found);
        self.victims = VictimCache::default();
        true
    }
}
