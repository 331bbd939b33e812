//! Keeping out of a domain that a larger gang has booked, where other room will do.
//!
//! A task that ends by a booking's time does not delay it. But durations are upper bounds, and such a task
//! keeps the booking from moving up when others end early. A gang that needs its domain cannot move away.

use smallvec::SmallVec;

use super::{Context, Job, SearchCache, plan};
use crate::cluster::GroupId;
use crate::placement::bookings::Window;
use crate::placement::model::{Assignment, Plan};

/// Only the domains of this many of the largest booked gangs are avoided, which bounds the work for each task.
const GANGS: usize = 8;

impl<'a> Context<'a> {
    /// Another plan for the `job`, if the one that was `found` is in such a domain.
    #[inline]
    pub fn elsewhere(self, job: &Job<'_>, window: Window<'a>, found: &Plan) -> Option<Plan> {
        let (scene, own) = (self.scene, window.precedence.own);
        let larger =
            scene.bookings.in_domains().take_while(|other| other.key.tasks() > job.key.tasks());
        let mut larger = larger.filter(|other| Some(other.id) != own).take(GANGS).peekable();
        larger.peek()?;
        // What a request says of where its tasks go comes first: a spread, room to grow, its gang, or a preference.
        let traits = job.request?.progress().traits;
        if traits.is_balanced
            || traits.is_elastic
            || job.key.joins_gang
            || job.key.demands[0].preference.is_some()
        {
            return None;
        }
        let groups = scene.domains();
        let booked = larger.filter_map(|other| {
            Some(groups.ancestor(other.kept.tasks.first()?.position, other.key.required_depth()?))
        });
        let booked: SmallVec<[GroupId; GANGS]> = booked.collect();
        let is_inside =
            |task: &Assignment| groups.path(task.position).any(|domain| booked.contains(&domain));
        found.iter().find(|task| is_inside(task))?;
        let mut others = job.only_on.unwrap_or(job.agents).clone();
        booked.iter().for_each(|&domain| groups.get(domain).agents.remove_from(&mut others));
        let job = Job { only_on: Some(&others), ..job.clone() };
        plan(&mut self.trial_for(job.key, window), &job, &mut SearchCache::default()).ok()
    }
}
