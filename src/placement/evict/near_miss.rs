//! The few agents on which a search by share that has failed came near. The asker's further batches mostly have no
//! better right and need no less, so a look at those agents shows that they fail too.

use smallvec::SmallVec;

use super::prospects::Prospects;
use super::rules::Mode;
use super::victims::Search;
use crate::api::Tier;
use crate::cluster::{Bits, Position};
use crate::resources::{Amount, Name};

/// With more agents than this, a look at each would cost about what a search does.
const MOST_AGENTS: usize = 24;

/// What a batch has that decides where victims could make room for it.
struct Claim {
    /// With the batch, at each node on its path.
    shares: SmallVec<[Option<f64>; 4]>,
    /// What one task needs the most of.
    need: (Name, Amount),
}

impl Claim {
    /// There is none unless the batch has one part, and no right but that of its present share.
    fn of(search: &Search<'_>) -> Option<Self> {
        let (judge, [demand]) = (&search.judge, &search.job.key.demands[..]) else { return None };
        let name = *search.names_by_size(0).first()?;
        let is_plain = judge.mode == Mode::Share
            && judge.window.precedence.rank.tier == Tier::Other
            && judge.scene.model.config().usage_half_life.is_none()
            && !search.rivals.is_owed();
        let need = (name.clone(), demand.shape.need(name)?);
        is_plain.then(|| Self { shares: search.rivals.own_shares().collect(), need })
    }

    fn is_no_better_than(&self, other: &Self) -> bool {
        let is_no_lower = |(ours, theirs): (&Option<f64>, &Option<f64>)| {
            ours.is_none() || (theirs.is_some() && ours >= theirs)
        };
        self.need.0 == other.need.0
            && self.need.1 >= other.need.1
            && self.shares.iter().zip(&other.shares).all(is_no_lower)
    }
}

/// It holds until the next step, for the batches of one asker that have no booking and pass none.
pub(super) struct NearMiss {
    claim: Claim,
    admitted: Bits,
    agents: Vec<Position>,
}

impl NearMiss {
    pub fn of(search: &Search<'_>, prospects: &Prospects) -> Option<Self> {
        let claim = Claim::of(search).filter(|_| prospects.near.len() <= MOST_AGENTS)?;
        Some(Self { claim, admitted: search.job.masks[0].clone(), agents: prospects.near.clone() })
    }
}

impl Search<'_> {
    /// Whether one of some `near_misses` shows that no victims make room for even one task.
    pub fn fails_as_before(&mut self, near_misses: &[NearMiss]) -> bool {
        let Some(claim) = near_misses.first().and_then(|_| Claim::of(self)) else { return false };
        let holds = |miss: &&NearMiss| {
            claim.is_no_better_than(&miss.claim) && self.job.masks[0].is_within(&miss.admitted)
        };
        near_misses.iter().rfind(holds).is_some_and(|miss| {
            self.tasks_with_room_now() == 0
                && self.agents_with_room_coming(0).next().is_none()
                && miss
                    .agents
                    .iter()
                    .all(|&at| self.least_harm_on(at, 0).is_none() || self.clear(at, 0).is_none())
        })
    }
}
