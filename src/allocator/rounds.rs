//! Rounds: running one, and repeating one from its decisions.

use super::Allocator;
use crate::api::{Decision, Event};
use crate::{OfferRound, PlacementRound};

impl Allocator {
    /// Runs a round of offers, as Mesos's allocator does.
    ///
    /// Its cost follows the offers made and the agents that have changed, so a round with nothing
    /// to offer costs next to nothing.
    pub fn allocate(&mut self) -> OfferRound {
        let (round, decisions) = self.run_offers(self.recorder.is_on());
        self.write(|_| Event::Allocate { decisions });
        round
    }

    /// Runs a round of placements: starts tasks for waiting [requests](Self::request), in order,
    /// until none fits, and names the victims that others need.
    ///
    /// Its cost follows what has changed since the last round, and not the length of the queue.
    pub fn place(&mut self) -> PlacementRound {
        let (round, decisions) = self.run_placements(self.recorder.is_on());
        self.write(|_| Event::Place { decisions });
        round
    }

    pub(crate) fn run_offers(
        &mut self,
        with_decisions: bool,
    ) -> (OfferRound, Option<Vec<Decision>>) {
        self.rounds += 1;
        self.placer.decisions = with_decisions.then(Vec::new);
        let kept = self.with_placer(|placer, world| placer.kept_agents(world));
        let Self { cluster, fairness, offers, placer, .. } = self;
        let mut round = offers.allocate(self.rounds, &kept, cluster, fairness);
        let task_owners =
            |id| placer.tasks_on(cluster[id].position).map(|task| placer.holder(task).0);
        round.inverse_offers = offers.make_inverse_offers(task_owners, cluster, fairness);
        let mut decisions = placer.decisions.take();
        if let Some(decisions) = &mut decisions {
            decisions.extend(offers.decisions(&round, cluster, fairness));
        }
        self.recorder.revision += u64::from(!round.offers.is_empty());
        tracing::debug!(round = round.number, offers = round.offers.len(), "offer round");
        (round, decisions)
    }

    pub(crate) fn run_placements(
        &mut self,
        with_decisions: bool,
    ) -> (PlacementRound, Option<Vec<Decision>>) {
        self.rounds += 1;
        let (number, revision) = (self.rounds, self.recorder.revision);
        let round = self.with_placer(|placer, world| {
            let start = placer.begin_round(number, world);
            placer.decisions = with_decisions.then(Vec::new);
            placer.place(start, revision, world)
        });
        tracing::debug!(round = number, placements = round.placements.len(), "placement round");
        (round, self.placer.decisions.take())
    }
}

/// Decisions that do not suit the state are refused, but may have been applied in part.
#[cfg(feature = "log")]
impl Allocator {
    pub(crate) fn repeat_offers(&mut self, decisions: Vec<Decision>) -> crate::Result<OfferRound> {
        self.rounds += 1;
        let is_of_hold =
            |d: &&Decision| matches!(d, Decision::Hold { .. } | Decision::Unbook { .. });
        let (of_hold, of_offers) =
            decisions.split_at(decisions.iter().take_while(is_of_hold).count());
        self.with_placer(|placer, world| {
            placer.repeat(of_hold, PlacementRound::default(), world).map(drop)
        })?;
        let round =
            self.offers.repeat(self.rounds, of_offers, &mut self.cluster, &mut self.fairness)?;
        self.record(|_| Event::Allocate { decisions: Some(decisions) });
        Ok(round)
    }

    pub(crate) fn repeat_placements(
        &mut self,
        decisions: Vec<Decision>,
    ) -> crate::Result<PlacementRound> {
        self.rounds += 1;
        let number = self.rounds;
        let round = self.with_placer(|placer, world| {
            let start = placer.begin_round(number, world);
            placer.repeat(&decisions, start.outcome, world)
        })?;
        self.record(|_| Event::Place { decisions: Some(decisions) });
        Ok(round)
    }
}
