//! The searches for victims that have failed since the last step, and the further ones that those speak for.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Rights;
use super::near_miss::Hosts;
use crate::id::NodeId;
use crate::placement::bookings::Budget;
use crate::placement::model::{ClassId, ClassKey};
use crate::placement::plan::Context;
use crate::resources::{Amount, Name, UNIT};

/// So many of an asker's latest misses are compared with each further batch.
const COMPARED: usize = 16;

/// The node whose members are alike, and their rights.
pub(super) type Asker = (NodeId, Rights);

/// What a search that has found no victims shows.
pub(super) struct FailedSearch {
    pub miss: Miss,
    /// As [`Prospects::near`](super::prospects::Prospects::near), if those have been worked out.
    pub hosts: Option<Hosts>,
}

/// Why a search has found no victims, from the least that it shows to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Miss {
    /// It is greedy, so one for a larger batch might still find some.
    NotFound,
    /// No agent could have room for even one task of the main demand.
    NoAgent,
}

#[derive(Default)]
pub(super) struct Misses {
    all: FxHashSet<(Asker, ClassId)>,
    for_want_of_an_agent: FxHashMap<Asker, Vec<ClassId>>,
}

impl Misses {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn note(&mut self, asker: Asker, class: ClassId, miss: Miss) {
        self.all.insert((asker, class));
        if miss == Miss::NoAgent {
            self.for_want_of_an_agent.entry(asker).or_default().push(class);
        }
    }

    pub fn rule_out(&self, asker: Asker, class: ClassId, context: Context<'_>) -> bool {
        let mut latest =
            self.for_want_of_an_agent.get(&asker).into_iter().flatten().rev().take(COMPARED);
        self.all.contains(&(asker, class))
            || latest.any(|&missed| speaks_for(missed, class, context))
    }
}

/// Whether a task of the `larger` class can go only where one of the `smaller` can, by victims that it may name too.
fn speaks_for(smaller: ClassId, larger: ClassId, context: Context<'_>) -> bool {
    let [ours, theirs] = [smaller, larger].map(|class| &**context.scene.model.classes().key(class));
    let [our_task, their_task] = [ours, theirs].map(|key| &key.demands[key.main_demand()].shape);
    let is_new = |key: &ClassKey| key.owner.is_none() && !(key.joins_gang || key.is_repair);
    // A set meets only some uneven amounts.
    let is_even =
        |(name, need): &(Name, Amount)| need % UNIT == 0 || (*need < UNIT && name.is_device());
    let admitted = |class| {
        let job = context.job(class, None, Budget::UNBOUNDED);
        job.masks[job.key.main_demand()]
    };
    ours.duration.fits_wherever(theirs.duration)
        && is_no_more(&ours.totals, &theirs.totals)
        && is_no_more(&our_task.needs, &their_task.needs)
        && is_new(ours)
        && is_new(theirs)
        && our_task.scalars().is_some()
        && our_task.needs.iter().all(is_even)
        && admitted(larger).is_within(admitted(smaller))
}

/// Whether the two have the same names, and `ours` has no more of any.
fn is_no_more(ours: &[(Name, Amount)], theirs: &[(Name, Amount)]) -> bool {
    ours.len() == theirs.len()
        && ours.iter().zip(theirs).all(|(ours, theirs)| ours.0 == theirs.0 && ours.1 <= theirs.1)
}
