//! The rivals in which searches by share have lately found nothing of use.
//!
//! The richest rivals lose their useful tasks first. They stay the richest, with what is booked, shared or too
//! large, so in a burst hundreds gather at the front of the standings. Later searches of the round list them last.
//! This changes whose task goes, and so it learns only from searches that no cache could have spared.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::rules::Judge;
use crate::id::NodeId;
use crate::placement::model::greatest_need;
use crate::resources::{Amount, Name};

/// A rival had nothing for a task that needed so much of a name, as of a version of its units.
struct Finding {
    name: Name,
    need: Amount,
    version: u64,
}

#[derive(Default)]
pub(super) struct Fruitless(RefCell<FxHashMap<NodeId, Finding>>);

/// What the judge's batch needs the most of, for one task.
pub(super) fn need_of<'a>(judge: &Judge<'a>) -> Option<(&'a Name, Amount)> {
    greatest_need(judge.key.demands[judge.key.main_demand()].shape.amounts(), judge.scene.cluster)
}

impl Fruitless {
    /// Notes some `rivals` that the judge's batch has gone through before it found victims.
    pub fn note(&self, rivals: &[NodeId], judge: &Judge<'_>) {
        let Some((name, need)) = need_of(judge) else { return };
        for &rival in rivals.iter().filter(|&&rival| !self.has(rival, (name, need), judge)) {
            let version = judge.scene.model.tasks().candidates()[&rival].version();
            self.0.borrow_mut().insert(rival, Finding { name: name.clone(), need, version });
        }
    }

    #[inline]
    pub fn has(&self, rival: NodeId, (name, need): (&Name, Amount), judge: &Judge<'_>) -> bool {
        self.0.borrow().get(&rival).is_some_and(|found| {
            let units = judge.scene.model.tasks().candidates().get(&rival);
            found.name == *name
                && found.need <= need
                && units.is_some_and(|units| units.version() == found.version)
        })
    }
}
