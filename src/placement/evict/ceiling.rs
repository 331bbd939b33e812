//! Refusing a batch that would not fit even if every task that can be evicted were gone.
//!
//! This reads two numbers for each agent and name, and no task. What it learns holds for a whole round,
//! since neither a start nor an eviction raises what an agent could give.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::cluster::{Intersection, Position, saturate};
use crate::placement::bookings::Scene;
use crate::placement::plan::Job;
use crate::resources::{Name, UNIT};

/// For some names, the most that any one agent could give, in thousandths.
#[derive(Default)]
pub(super) struct Ceilings(FxHashMap<Name, u64>);

/// The most of `name` that each agent could give. The index must be up to date.
fn ceiling_of<'a>(scene: Scene<'a>, name: &Name) -> impl Fn(Position) -> u64 + use<'a> {
    let (free, held) =
        (scene.cluster.index().amounts(name), scene.model.tasks().reclaimable().of(name));
    move |at| {
        free.map_or(0, |free| free.amount(at))
            .saturating_add(saturate(held(scene.cluster.id_at(at))))
    }
}

impl Ceilings {
    /// Whether what is known already refuses the batch.
    pub fn rule_out(&self, job: &Job<'_>) -> bool {
        let mut needs = job.key.demands.iter().flat_map(|demand| &demand.shape.needs);
        needs.any(|(name, need)| self.0.get(name).is_some_and(|&most| most < saturate(*need)))
    }

    /// It errs toward yes. The index must be up to date.
    pub fn may_make_room(&mut self, scene: Scene<'_>, job: &Job<'_>) -> bool {
        if (0..job.key.demands.len()).all(|index| has_room(scene, job, index)) {
            return true;
        }
        // A failure speaks for every larger ask.
        for (name, _) in job.key.demands.iter().flat_map(|demand| &demand.shape.needs) {
            let most = || scene.cluster.positions().map(ceiling_of(scene, name)).max().unwrap_or(0);
            self.0.entry(name.clone()).or_insert_with(most);
        }
        false
    }
}

/// Whether the demand at `index` could have room, in one domain if it must.
fn has_room(scene: Scene<'_>, job: &Job<'_>, index: usize) -> bool {
    let demand = &job.key.demands[index];
    let needs = demand.shape.needs.iter();
    let needs: SmallVec<[_; 4]> = needs
        .map(|(name, need)| {
            (ceiling_of(scene, name), saturate(*need).max(1), *need < UNIT && name.is_device())
        })
        .collect();
    let capacity = |position| {
        needs.iter().try_fold(demand.tasks, |tasks, (ceiling, need, is_part)| {
            match ceiling(position) {
                most if most < *need => None,
                // The index shows only the largest hole.
                _ if *is_part || tasks == 1 => Some(tasks),
                most => Some(tasks.min(most / need)),
            }
        })
    };
    let domains = job.key.required_depth().map(|depth| (scene.domains(), depth));
    let mut sums = vec![0; domains.as_ref().map_or(1, |(groups, _)| groups.len())];
    let found = Intersection::new(job.agents).with(job.masks[index]).find_map(0, |position| {
        let tasks = capacity(position)?;
        let domain =
            domains.as_ref().map_or(0, |(groups, depth)| groups.ancestor(position, *depth));
        sums[domain as usize] += tasks;
        (sums[domain as usize] >= demand.tasks).then_some(())
    });
    found.is_some()
}
