//! Which names are saturated, for H-DRF: they are asked for, and no agent that tasks may use has the
//! smallest such ask free.

use crate::cluster::{Intersection, Narrowing, Position, saturate, step};
use crate::placement::bookings::Scene;
use crate::resources::Name;

/// For each name that is asked for, the first agent that has the smallest ask of it free. Agents
/// only fill up during a pass, so the search for the next one goes on from there.
#[derive(Default)]
pub(super) struct Saturation {
    witnesses: Vec<(Name, Option<Position>)>,
    classes_version: u64,
}

impl Saturation {
    pub fn new(scene: Scene<'_>) -> Self {
        let names = scene.cluster.resource_names().map(|name| (name.clone(), Some(0)));
        let mut saturation = Self { witnesses: names.collect(), classes_version: 0 };
        saturation.update(scene, None);
        saturation
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.witnesses.iter().filter(|witness| witness.1.is_none()).map(|witness| &witness.0)
    }

    /// Follows a turn, which has taken room on the agent `only` if that is given. Returns whether
    /// the saturated names have changed.
    #[inline]
    pub fn update(&mut self, scene: Scene<'_>, only: Option<Position>) -> bool {
        let classes = scene.model.classes();
        let before = std::mem::replace(&mut self.classes_version, classes.version());
        let only = only.filter(|_| before == classes.version());
        if only.is_some() && self.witnesses.iter().all(|witness| witness.1 != only) {
            return false;
        }
        self.find_witnesses(scene, only)
    }

    #[inline(never)]
    fn find_witnesses(&mut self, scene: Scene<'_>, only: Option<Position>) -> bool {
        let (classes, mut is_changed) = (scene.model.classes(), false);
        self.witnesses.retain_mut(|(name, witness)| {
            if only.is_some() && only != *witness {
                return true;
            }
            let Some(least) = classes.smallest_ask(name).map(saturate) else {
                is_changed |= witness.is_none();
                return false;
            };
            if let Some(start) = *witness {
                *witness = scene.cluster.index().amounts(name).and_then(|index| {
                    let rows = [index.row(step(least))?];
                    let has_it = |at| (index.amount(at) >= least).then_some(at);
                    Intersection::new(&scene.cluster.masks.usable).find_through(
                        Narrowing::within(&rows),
                        start,
                        has_it,
                    )
                });
                is_changed |= witness.is_none();
            }
            true
        });
        is_changed
    }
}
