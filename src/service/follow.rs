//! Bringing the names and the streams in line with what calls have added and removed.

use std::collections::BTreeSet;

use super::driver::Driver;
use super::schedule::Schedule;
use super::watch::Watch;
use super::{End, Event};
use crate::allocator::Change;

impl Driver {
    pub fn follow_changes(&mut self) {
        let Some(changes) = self.watch.take_changes(&mut self.allocator) else {
            return self.start_over();
        };
        if !changes.is_empty() {
            self.update_readers_clock();
        }
        let (delivery, shared) = (&mut self.delivery, &self.shared);
        let mut wants_round = false;
        for change in changes {
            match change {
                Change::AgentAdded(id, name) => _ = shared.agents.insert(name, id),
                Change::AgentRemoved(id, name, mut lost) => {
                    shared.agents.remove(&name);
                    // No round will report an offer that has timed out on an agent that is gone.
                    lost.offers.append(&mut lost.rescinded);
                    delivery.deliver(lost.offers, |offer| offer.framework, Event::Rescinded);
                    delivery.deliver(lost.tasks, |task| task.framework, Event::Lost);
                    for user in BTreeSet::from_iter(lost.holdings.iter().map(|held| held.framework))
                    {
                        delivery.send(user, Event::AgentRemoved(id));
                    }
                    delivery.deliver(lost.broken_gangs, |gang| gang.framework, Event::BrokenGangs);
                }
                Change::AgentResized(hit) => {
                    delivery.deliver(hit.tasks, |task| task.framework, Event::Disrupted);
                    delivery.deliver(hit.broken_gangs, |gang| gang.framework, Event::BrokenGangs);
                }
                Change::RequestsWithdrawn(id, requests) => {
                    delivery.deliver(requests, |_| id, Event::Withdrawn);
                }
                Change::TakesOffers(id) => wants_round |= delivery.unanswered.remove(id),
                Change::LateAnswer(offer) => {
                    let owner = delivery.unanswered.owner_of(offer);
                    wants_round |= owner.is_some_and(|id| delivery.unanswered.remove(id));
                }
                Change::FrameworkAdded(id, name) => {
                    shared.frameworks.insert(name, id);
                    delivery.add(id);
                }
                Change::FrameworkRemoved(id, name) => {
                    shared.frameworks.remove(&name);
                    delivery.remove(id);
                }
            }
        }
        if wants_round {
            self.run_soon();
        }
    }

    /// Follows a closure that put another allocator in place of ours.
    fn start_over(&mut self) {
        self.shared.agents.clear();
        self.shared.frameworks.clear();
        self.delivery.clear(End::Removed);
        self.recorder.lose_track(&mut self.allocator);
        self.watch = Watch::start(&mut self.allocator);
        self.options.paused = self.schedule.is_paused;
        self.schedule = Schedule::new(&self.options, &self.allocator);
        self.clock.forget_stalls();
        self.run_soon();
        self.follow_changes();
    }
}
