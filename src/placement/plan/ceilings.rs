//! Refusing a batch that would not fit even if every task that can be evicted were gone.
//!
//! This reads two numbers for each agent and name, and no task. What it learns holds from round to
//! round, and is raised as agents change.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Context, Job};
use crate::cluster::{ChangeMark, Intersection, Position, saturate};
use crate::placement::bookings::{Evicted, Scene, Window};
use crate::resources::{Name, UNIT};

/// No agent could give more of a name than this, in thousandths.
struct Ceiling {
    most: u64,
    /// No agent has changed since it was measured.
    is_tight: bool,
}

#[derive(Default)]
pub(super) struct Ceilings {
    by_name: FxHashMap<Name, Ceiling>,
    read: ChangeMark,
}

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
    fn catch_up(&mut self, scene: Scene<'_>) {
        let changes = &scene.cluster.changes;
        let read = std::mem::replace(&mut self.read, changes.mark());
        self.by_name.retain(|name, ceiling| {
            let Some(changed) = scene.cluster.index().amounts(name).and(changes.since(read)) else {
                return false;
            };
            ceiling.is_tight &= changed.len() == 0;
            ceiling.most = changed.map(ceiling_of(scene, name)).fold(ceiling.most, u64::max);
            true
        });
    }
}

impl Context<'_> {
    /// Whether it is known already that no victims could make room for the batch.
    pub fn is_above_a_ceiling(self, job: &Job<'_>) -> bool {
        let Some(mut ceilings) = self.caches.map(|caches| caches.ceilings.borrow_mut()) else {
            return false;
        };
        ceilings.catch_up(self.scene);
        let mut needs = job.key.demands.iter().flat_map(|demand| &demand.shape.needs);
        needs.any(|(name, need)| {
            ceilings.by_name.get(name).is_some_and(|ceiling| ceiling.most < saturate(*need))
        })
    }

    /// Whether a task of a job's demand might run on the agent in `window`, with all gone that can be evicted. It
    /// errs toward yes, and only a round, whose index is up to date, looks at the room.
    pub fn may_be_cleared(
        self,
        position: Position,
        (job, index): (&Job<'_>, usize),
        window: &Window<'_>,
    ) -> bool {
        let is_short =
            |(name, need): (&Name, _)| ceiling_of(self.scene, name)(position) < saturate(need);
        job.masks[index].get(position)
            && !(self.caches.is_some() && job.key.demands[index].shape.amounts().any(is_short))
            && !window.meets_maintenance(position, self.scene.cluster)
            && self.most_around_bookings(position, (job, index), window) != Some(0)
    }

    /// No victims could give more tasks of a job's demand room on a booked agent. It is `None` for any other.
    /// Where earlier batches have booked the room of protected tasks, this mostly is 0.
    pub fn most_around_bookings(
        self,
        position: Position,
        (job, index): (&Job<'_>, usize),
        window: &Window<'_>,
    ) -> Option<u64> {
        let mut rooms = self.caches.filter(|_| self.scene.bookings.agents().get(position))?.rooms();
        let room = &rooms.of(position, window, Evicted::AllPreemptible, self.scene).least;
        Some(job.key.demands[index].shape.capacity(room, job.key.reserved_to.as_ref()))
    }

    /// Whether victims could make room for the batch. It errs toward yes.
    pub fn may_victims_make_room(self, job: &Job<'_>) -> bool {
        let (scene, Some(caches)) = (self.scene, self.caches) else { return true };
        if (0..job.key.demands.len()).all(|index| has_room(scene, job, index)) {
            return true;
        }
        // A failure speaks for every larger ask.
        let mut ceilings = caches.ceilings.borrow_mut();
        ceilings.catch_up(scene);
        for (name, _) in job.key.demands.iter().flat_map(|demand| &demand.shape.needs) {
            if scene.cluster.index().amounts(name).is_some()
                && ceilings.by_name.get(name).is_none_or(|ceiling| !ceiling.is_tight)
            {
                let most =
                    scene.cluster.positions().map(ceiling_of(scene, name)).max().unwrap_or(0);
                ceilings.by_name.insert(name.clone(), Ceiling { most, is_tight: true });
            }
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
    let mut sums =
        vec![0; domains.as_ref().map_or(1, |(groups, depth)| groups.end_of_depth(*depth))];
    let found = Intersection::new(job.agents).with(job.masks[index]).find_map(0, |position| {
        let tasks = capacity(position)?;
        let domain =
            domains.as_ref().map_or(0, |(groups, depth)| groups.ancestor(position, *depth));
        sums[domain as usize] += tasks;
        (sums[domain as usize] >= demand.tasks).then_some(())
    });
    found.is_some()
}
