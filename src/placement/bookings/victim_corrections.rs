//! How the [corrections](Corrections) would change if some more tasks were told to stop.
//!
//! Quota's own figures count all that a victim frees. On an agent that is out of use, or holds more than it
//! has, nobody else could have that.

use rustc_hash::FxHashSet;

use super::corrections::{Amounts, borrowed_excess, has_outage, lent_to, outage_of};
use super::{Corrections, Moment, Scene};
use crate::fairness::{Sign, Stops, plain_amount};
use crate::id::TaskId;
use crate::resources::Amount;

#[derive(Default)]
pub struct VictimCorrections {
    /// The victims on agents that are overdrawn, or are or will be out of use.
    victims: FxHashSet<TaskId>,
    /// The change at present. An empty list changes nothing.
    at_present: Amounts,
}

/// How much of the metered name at `index` a task holds that counts as firm use.
fn firm_use(id: TaskId, index: usize, scene: Scene<'_>) -> Amount {
    let (task, name) = (scene.task(id), scene.fairness.quotas.name(index));
    plain_amount(&task.allotment.charged(), name) - lent_to(scene, task, index, Stops::Done)
}

impl VictimCorrections {
    pub fn is_empty(&self) -> bool {
        self.victims.is_empty()
    }

    /// Supposes that some preemptible `tasks` have stopped, or with `Plus` that they run again.
    pub fn suppose(&mut self, tasks: impl Iterator<Item = TaskId>, sign: Sign, scene: Scene<'_>) {
        let quotas = &scene.fairness.quotas;
        if !quotas.has_guarantees() {
            return;
        }
        let matters = |&id: &TaskId| {
            Corrections::rest_on(id, scene) || has_outage(scene.position_of(id), scene)
        };
        for id in tasks.filter(matters) {
            self.victims.remove(&id);
            self.at_present.resize(quotas.names().count(), 0);
            for index in 0..self.at_present.len() {
                self.at_present[index] += self.unusable_part(id, index, scene) * sign as Amount;
            }
            self.victims.extend((sign == Sign::Minus).then_some(id));
        }
    }

    /// How much of what one more victim frees could go to nobody now.
    fn unusable_part(&self, id: TaskId, index: usize, scene: Scene<'_>) -> Amount {
        let position = scene.position_of(id);
        if !scene.cluster.masks.usable.get(position) {
            return firm_use(id, index, scene);
        }
        let is_gone = |other| self.victims.contains(&other);
        let with = |other| other == id || is_gone(other);
        borrowed_excess(position, index, Stops::Done, with, scene)
            - borrowed_excess(position, index, Stops::Done, is_gone, scene)
    }

    /// Changes the `amounts` of some `moment`.
    pub(super) fn apply_to(
        &self,
        mut amounts: Amounts,
        moment: Moment,
        scene: Scene<'_>,
    ) -> Amounts {
        if moment <= Moment::AfterVictims {
            amounts.iter_mut().zip(&self.at_present).for_each(|(sum, change)| *sum += change);
            return amounts;
        }
        for &id in &self.victims {
            let outage = outage_of(scene.position_of(id), scene);
            if Moment::end_of(scene.task(id)) > moment
                && outage.is_some_and(|outage| outage.contains(&moment.time(scene.now())))
            {
                (0..).zip(&mut amounts).for_each(|(index, sum)| *sum -= firm_use(id, index, scene));
            }
        }
        amounts
    }
}
