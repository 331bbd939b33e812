//! Keeps offers that nobody will answer from holding up requests.
//!
//! An offer counts as used, and nothing tells a framework that only makes requests from one that is
//! about to answer its first offer. So both are offered. One that has never answered then loses its
//! offers and is suppressed if they are in the way, and any answer, however late, undoes that.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::{Allocator, FrameworkId, Offer, OfferId, Refuse, Role};

/// How long a framework has for its first answer, unless its own request is waiting.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Unanswered {
    /// The frameworks that have never answered an offer.
    silent: BTreeMap<FrameworkId, Silent>,
    /// Whose each offer was that has been taken from one of those.
    taken: HashMap<OfferId, FrameworkId>,
    /// The suppressions to end before the next round.
    to_revive: Vec<(FrameworkId, Role)>,
}

#[derive(Default)]
struct Silent {
    /// Since when it has held offers, on the clock by which readers are judged.
    holding_since: Option<Duration>,
    /// The roles in which the service has suppressed it.
    suppressed: Vec<Role>,
    /// The offers that it lost then.
    taken: Vec<OfferId>,
}

impl Unanswered {
    pub fn add(&mut self, id: FrameworkId) {
        self.silent.entry(id).or_default();
    }

    /// Forgets a framework that has answered or is removed. Returns whether a round should follow.
    pub fn remove(&mut self, id: FrameworkId) -> bool {
        let was_suppressed = self.offer_again(id);
        self.silent.remove(&id);
        was_suppressed
    }

    /// Ends a framework's suppression before the next round. Returns whether there was one.
    pub fn offer_again(&mut self, id: FrameworkId) -> bool {
        let silent = self.silent.get_mut(&id).map(std::mem::take).unwrap_or_default();
        silent.taken.iter().for_each(|offer| _ = self.taken.remove(offer));
        self.to_revive.extend(silent.suppressed.iter().map(|role| (id, role.clone())));
        !silent.suppressed.is_empty()
    }

    /// Whose offer it was, if it has been taken back here.
    pub fn owner_of(&self, offer: OfferId) -> Option<FrameworkId> {
        self.taken.get(&offer).copied()
    }

    pub fn is_suppressed(&self, id: FrameworkId) -> bool {
        self.silent.get(&id).is_some_and(|silent| !silent.suppressed.is_empty())
    }

    /// Comes before a round. Returns the offers that it has taken back.
    pub fn take_back(&mut self, allocator: &mut Allocator, now: Duration) -> Vec<Offer> {
        const KNOWN: &str = "removed frameworks are forgotten before a round";
        self.revive(allocator);
        let mut offers = Vec::new();
        for (id, since) in self.in_the_way(allocator) {
            if now < since + PATIENCE && !has_waiting_tasks(allocator, id) {
                continue;
            }
            let own = allocator.offers(id).expect(KNOWN);
            let taken = Vec::from_iter(own.iter().map(|offer| offer.id));
            self.taken.extend(taken.iter().map(|&offer| (offer, id)));
            offers.extend(own);
            allocator.unreported(|a| a.decline_all_of(id, Refuse::NONE)).expect(KNOWN);
            let members = allocator.fairness.subscribed_members(id);
            let offered = members.filter(|&member| !allocator.offers.is_suppressed(member));
            let suppressed =
                Vec::from_iter(offered.map(|m| allocator.fairness.tree.role(m).clone()));
            suppressed.iter().for_each(|role| allocator.suppress_role(id, role).expect(KNOWN));
            // It may have been here before, since `update_framework` ends a suppression.
            let before = self.silent.insert(id, Silent { holding_since: None, suppressed, taken });
            before
                .iter()
                .flat_map(|silent| &silent.taken)
                .for_each(|old| _ = self.taken.remove(old));
            let framework = allocator.framework_name(id);
            tracing::info!(?framework, "a framework that answers no offers is suppressed");
        }
        offers
    }

    /// Follows a round. Returns how soon another should come, to take offers back.
    pub fn follow_round(&mut self, allocator: &Allocator, now: Duration) -> Option<Duration> {
        for (&id, silent) in &mut self.silent {
            let since = silent.holding_since.unwrap_or(now);
            silent.holding_since = has_offers(allocator, id).then_some(since);
        }
        let earliest = self.in_the_way(allocator).into_iter().map(|(_, since)| since).min()?;
        Some((earliest + PATIENCE).saturating_sub(now))
    }

    /// Ends all suppressions, since nothing will remember them once the service has stopped.
    pub fn stop(&mut self, allocator: &mut Allocator) {
        for (id, silent) in std::mem::take(&mut self.silent) {
            self.to_revive.extend(silent.suppressed.into_iter().map(|role| (id, role)));
        }
        self.revive(allocator);
    }

    fn revive(&mut self, allocator: &mut Allocator) {
        for (id, role) in self.to_revive.drain(..) {
            // The framework may have gone meanwhile, or left the role.
            drop(allocator.unreported(|allocator| allocator.revive_role(id, role)));
        }
    }

    /// The silent frameworks that hold offers, and since when: all of them while a request waits,
    /// and otherwise those whose tasks show that they make requests.
    fn in_the_way(&self, allocator: &Allocator) -> Vec<(FrameworkId, Duration)> {
        let holders = self.silent.iter().filter_map(|(&id, s)| Some((id, s.holding_since?)));
        let mut holders = Vec::from_iter(holders.filter(|&(id, _)| has_offers(allocator, id)));
        let is_waiting =
            |id| allocator.fairness.frameworks[id].active && has_waiting_tasks(allocator, id);
        if !holders.is_empty() && !allocator.frameworks().any(|(id, _)| is_waiting(id)) {
            holders.retain(|&(id, _)| has_tasks(allocator, id));
        }
        holders
    }
}

pub(super) fn has_offers(allocator: &Allocator, id: FrameworkId) -> bool {
    let mut members = allocator.fairness.frameworks[id].members.values();
    members.any(|&member| allocator.offers.open_count(member) > 0)
}

fn has_waiting_tasks(allocator: &Allocator, id: FrameworkId) -> bool {
    let mut members = allocator.fairness.frameworks[id].members.values();
    members.any(|&member| allocator.placer.model().queues()[member].wanted() > 0)
}

fn has_tasks(allocator: &Allocator, id: FrameworkId) -> bool {
    let mut members = allocator.fairness.frameworks[id].members.values();
    members.any(|&member| allocator.placer.model().tasks().count_of(member) > 0)
}
