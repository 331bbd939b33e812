//! The next task of a request whose last one has just been planned.
//!
//! With no quota, and where nothing is booked, announced or preferred, the search for it only goes on from where that one
//! ended. It needs no trial, and takes a third of the time. At anything unusual it gives up, and the
//! task is planned in full.

use smallvec::SmallVec;

use super::spread::least_loaded_from;
use super::{Job, SearchCache};
use crate::Strategy;
use crate::cluster::{Allotment, AmountIndex, Bits, Intersection, Position, ones, saturate, step};
use crate::placement::bookings::Scene;
use crate::placement::model::{Assignment, ClassId, Entry};
use crate::resources::{Name, Resources};
use crate::shared_table::Slot;

/// A task that asks for more names is planned in full.
const MOST_NEEDS: usize = 4;

/// The next agent is mostly so near that the index would cost more than it saves.
const NEAR_AGENTS: usize = 8;
const NEAR_WORDS: usize = 4;

/// What the search for a request's next task reads of its class. It visits that only for devices and reservations.
#[derive(Clone)]
pub(super) struct Resumption {
    strategy: Strategy,
    part: usize,
    /// The mask of the agents that it admits.
    admitted: Slot,
    scalars: Resources,
    /// In thousandths.
    needs: SmallVec<[(Name, u64); MOST_NEEDS]>,
}

impl SearchCache {
    /// Follows a plan for the `job` of a `class`, and says whether and how the next search can resume it.
    #[inline]
    pub fn note_plan(&mut self, scene: Scene<'_>, class: ClassId, job: &Job<'_>) {
        let (key, demand) = (job.key, &job.key.demands[0]);
        let waiting = job.request.map(|request| request.progress());
        let is_plain = |strategy: &Strategy| {
            let goes_on = *strategy == Strategy::FirstFit
                || (*strategy == Strategy::Spread && self.spread.is_in_index());
            goes_on
                && key.tasks() == 1
                && key.topology.is_none()
                && key.ways.is_empty()
                && demand.preference.is_none()
                && (1..=MOST_NEEDS).contains(&demand.shape.needs.len())
                && !scene.fairness.quotas.are_set()
                && scene.bookings.is_empty()
                && scene.cluster.next_maintenance_edge().is_none()
        };
        let traits = waiting.filter(|waiting| waiting.wanted() > 1).map(|waiting| waiting.traits);
        let traits = traits.filter(|traits| !(traits.is_balanced || traits.is_capped));
        let strategy = traits.map(|traits| traits.strategy).filter(is_plain);
        self.resumption =
            strategy.zip(demand.shape.scalars()).map(|(strategy, scalars)| Resumption {
                strategy,
                part: demand.part,
                admitted: scene.model.classes().masks(class)[0],
                scalars: scalars.clone(),
                needs: demand
                    .shape
                    .amounts()
                    .map(|(name, need)| (name.clone(), saturate(need)))
                    .collect(),
            });
    }

    #[inline]
    pub fn can_resume(&self) -> bool {
        self.resumption.is_some()
    }

    /// Prefetches what the task that is found next will share with the last.
    #[inline(always)]
    pub fn prefetch_scalars(&self) {
        if let Some(resumption) = &self.resumption {
            resumption.scalars.prefetch();
        }
    }

    /// What [`plan`](super::plan) would give for the request's next task, if that is plain to see.
    #[inline]
    pub fn resume(&mut self, scene: Scene<'_>, entry: Entry) -> Option<Assignment> {
        let (known, cluster) = (self.resumption.as_ref()?, scene.cluster);
        let usable = &cluster.masks.usable;
        let admitted = &**cluster.masks.for_requests.get(known.admitted).1;
        let need = |(name, need): &(Name, u64)| Some((cluster.index().amounts(name)?, *need));
        let (first, others) = known.needs.split_first()?;
        let mut needs = [need(first)?; MOST_NEEDS];
        for (place, other) in needs[1..].iter_mut().zip(others) {
            *place = need(other)?;
        }
        let needs = &needs[..=others.len()];
        let may_fit = |at: Position| needs.iter().all(|(index, need)| index.amount(at) >= *need);
        let position = match known.strategy {
            Strategy::Spread => {
                let is_new = |at| scene.model.tasks().on(at).count(entry.request) == 0;
                let (level, start) = self.spread.next_level(scene)?;
                let found = find_near([usable, admitted, &level.agents], start, |at| {
                    may_fit(at) && is_new(at)
                });
                match found {
                    Some(position) => self.spread.move_to(level, position),
                    None => {
                        let choose = |at| (may_fit(at) && is_new(at)).then_some((at, ()));
                        least_loaded_from(
                            scene,
                            &with_room([usable, admitted], needs)?,
                            &mut self.spread,
                            choose,
                        )?
                        .0
                    }
                }
            }
            _ => {
                let further = || {
                    with_room([usable, admitted], needs)?
                        .find_map(self.first_fit, |at| may_fit(at).then_some(at))
                };
                self.first_fit = Some(self.first_fit)
                    .filter(|&at| usable.get(at) && admitted.get(at) && may_fit(at))
                    .or_else(further)?;
                self.first_fit
            }
        };
        let allotment = match needs.iter().all(|(index, _)| index.plain.get(position)) {
            true => Allotment::from(known.scalars.clone()),
            false => {
                let key = scene.model.classes().key(entry.class);
                key.demands[0].shape.take(&cluster.room(position), key.reserved_to.as_ref())?
            }
        };
        Some(Assignment { position, part: known.part, allotment })
    }
}

/// The first agent from `start` on that is in all the `sets` and that `accept` takes, if that is near.
#[inline(always)]
fn find_near(
    sets: [&Bits; 3],
    start: Position,
    accept: impl Fn(Position) -> bool,
) -> Option<Position> {
    let (mut wanted, mut tries) = (u64::MAX << (start % 64), 0..NEAR_AGENTS);
    for at in start / 64..start / 64 + NEAR_WORDS {
        let word = sets.iter().fold(wanted, |word, set| word & set.word(at));
        for position in ones(at, word) {
            tries.next()?;
            if accept(position) {
                return Some(position);
            }
        }
        wanted = u64::MAX;
    }
    None
}

/// The agents in both `sets` that the index shows near enough of all the `needs` on.
#[inline(never)]
fn with_room<'a>(
    sets: [&'a Bits; 2],
    needs: &[(&'a AmountIndex, u64)],
) -> Option<Intersection<'a>> {
    let mut agents = Intersection::new(sets[0]).with(sets[1]);
    for (index, need) in needs {
        agents.require(index.row(step(*need))?);
    }
    Some(agents)
}
