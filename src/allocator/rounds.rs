//! Rounds: running one, and repeating one from its decisions.

use super::Allocator;
use crate::api::{Decision, Event};
use crate::placement::Outcome;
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
        let Self { cluster, fairness, offers, placer, .. } = self;
        let kept = placer.scene(cluster, fairness).bookings.agents().clone();
        let mut round = offers.allocate(self.rounds, &kept, cluster, fairness);
        let tasks = placer.model().tasks();
        let task_owners = |id| tasks.on(cluster[id].position).iter().map(|task| tasks[task].member);
        round.inverse_offers = offers.make_inverse_offers(task_owners, cluster, fairness);
        let decisions = with_decisions.then(|| offers.decisions(&round, cluster, fairness));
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
        let mut outcome = Outcome {
            round: self.writer().begin_round(number),
            decisions: with_decisions.then(Vec::new),
        };
        self.placer.place(&mut outcome, revision, &mut self.cluster, &mut self.fairness);
        let Outcome { round, decisions } = outcome;
        tracing::debug!(round = number, placements = round.placements.len(), "placement round");
        (round, decisions)
    }
}

/// Decisions that do not suit the state are refused, but may have been applied in part.
#[cfg(feature = "log")]
impl Allocator {
    pub(crate) fn repeat_offers(&mut self, decisions: Vec<Decision>) -> crate::Result<OfferRound> {
        self.rounds += 1;
        // The offer rounds of earlier releases could move a booking first.
        let is_of_booking =
            |d: &&Decision| matches!(d, Decision::Hold { .. } | Decision::Unbook { .. });
        let (of_bookings, of_offers) =
            decisions.split_at(decisions.iter().take_while(is_of_booking).count());
        self.repeat(of_bookings, PlacementRound::default()).map(drop)?;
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
        let round = self.writer().begin_round(number);
        let round = self.repeat(&decisions, round)?;
        self.record(|_| Event::Place { decisions: Some(decisions) });
        Ok(round)
    }

    fn repeat(
        &mut self,
        decisions: &[Decision],
        round: PlacementRound,
    ) -> crate::Result<PlacementRound> {
        let mut outcome = Outcome { round, decisions: None };
        self.placer.forget();
        crate::placement::saved::repeat(self.writer(), decisions, &mut outcome)
            .map(|()| outcome.round)
    }
}
