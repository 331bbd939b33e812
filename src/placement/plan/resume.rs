//! The next task of a request whose last one has just been planned.
//!
//! With no quota, and where nothing is booked, announced or preferred, the search for it only goes on from where that one
//! ended. It needs no trial, and takes a third of the time. At anything unusual it gives up, and the
//! task is planned in full.

use super::spread::least_loaded_from;
use super::{Job, SearchCache};
use crate::Strategy;
use crate::cluster::{Allotment, AmountIndex, Intersection, Position, saturate, step};
use crate::placement::bookings::Scene;
use crate::placement::model::{Assignment, Entry};
use crate::short_list::ShortList;

impl SearchCache {
    /// Follows a plan for the `job`, and says whether and how the next search can resume it.
    #[inline]
    pub fn note_plan(&mut self, scene: Scene<'_>, job: &Job<'_>) {
        let (key, demand) = (job.key, &job.key.demands[0]);
        let traits = job.request.map(|request| request.progress().traits);
        let is_plain = |strategy: &Strategy| {
            let goes_on = *strategy == Strategy::FirstFit
                || (*strategy == Strategy::Spread && self.spread.is_in_index());
            goes_on
                && key.tasks() == 1
                && key.topology.is_none()
                && key.ways.is_empty()
                && demand.preference.is_none()
                && demand.shape.scalars().is_some()
                && !scene.fairness.quotas.are_set()
                && scene.bookings.is_empty()
                && scene.cluster.next_maintenance_edge().is_none()
        };
        let traits = traits.filter(|traits| !(traits.is_balanced || traits.is_capped));
        self.resumes_by = traits.map(|traits| traits.strategy).filter(is_plain);
    }

    #[inline]
    pub fn can_resume(&self) -> bool {
        self.resumes_by.is_some()
    }

    /// What [`plan`](super::plan) would give for the request's next task, if that is plain to see.
    #[inline]
    pub fn resume(&mut self, scene: Scene<'_>, entry: Entry) -> Option<Assignment> {
        let (cluster, classes) = (scene.cluster, scene.model.classes());
        let key = classes.key(entry.class);
        let (demand, mut agents) = (&key.demands[0], Intersection::new(&cluster.masks.usable));
        agents.require(cluster.masks.for_requests.get(classes.masks(entry.class)[0]).1);
        let mut needs = ShortList::<(&AmountIndex, u64), 4>::Empty;
        for (name, need) in &demand.shape.needs {
            let (index, need) = (cluster.index().amounts(name)?, saturate(*need));
            agents.require(index.row(step(need))?);
            needs.push((index, need));
        }
        let may_fit = |at: Position| needs.iter().all(|(index, need)| index.amount(at) >= *need);
        let position = match self.resumes_by? {
            Strategy::Spread => {
                let is_new = |at| scene.model.tasks().on(at).count(entry.request) == 0;
                least_loaded_from(scene, &agents, &mut self.spread, |at| {
                    (may_fit(at) && is_new(at)).then_some((at, ()))
                })?
                .0
            }
            _ => agents
                .find_map(self.first_fit, |at| may_fit(at).then_some(at))
                .inspect(|&at| self.first_fit = at)?,
        };
        let allotment = match needs.iter().all(|(index, _)| index.plain.get(position)) {
            true => Allotment::from(demand.shape.scalars()?.clone()),
            false => demand.shape.take(&cluster.room(position), key.reserved_to.as_ref())?,
        };
        Some(Assignment { position, part: demand.part, allotment })
    }
}
