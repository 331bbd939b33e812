//! Gangs of several parts.
//!
//! Whether tasks of several shapes fit together is bin packing, so the search is greedy. It places
//! the hardest part first, each task where the strategy says. If a part then fails, it starts over
//! with that part first. It can miss a layout in which an earlier part must leave the strategy's
//! choice for a later one in every such order.

use super::finder::Finder;
use super::trial::Trial;
use super::{Job, Planner, Rejection};
use crate::placement::bookings::Spent;
use crate::placement::model::Plan;

/// `place` adds the tasks of the demand at an index to a plan.
pub(super) fn plan_parts(
    trial: &Trial<'_>,
    job: &Job<'_>,
    place: impl Fn(&mut Planner, &mut Trial<'_>, usize) -> Result<(), Rejection>,
) -> Result<Plan, Rejection> {
    let (mut order, mut tried) = (hardest_first(trial, job), Vec::new());
    loop {
        let (mut planner, mut trial) = (Planner::new(job), trial.clone());
        let mut attempts = order.iter().enumerate();
        let failure = attempts
            .find_map(|(at, &index)| Some((at, place(&mut planner, &mut trial, index).err()?)));
        let Some((at, rejection)) = failure else {
            planner.plan.sort_by_key(|task| task.part);
            return Ok(planner.plan);
        };
        tried.push(order.clone());
        order[..=at].rotate_right(1);
        if tried.len() > order.len() || tried.contains(&order) {
            return Err(rejection);
        }
    }
}

/// The demands by how little room each has to spare, and then by the size of their tasks. Demands
/// are listed by name, so the order in which parts were written decides nothing.
pub fn hardest_first(trial: &Trial<'_>, job: &Job<'_>) -> Vec<usize> {
    let (cluster, spent) = (trial.scene.cluster, Spent::new());
    // A part with this much room cannot be crowded out by the others.
    let plenty = 4 * job.key.tasks();
    let mut order: Vec<_> = (0..job.key.demands.len()).collect();
    order.sort_by_cached_key(|&index| {
        let demand = &job.key.demands[index];
        let room =
            Finder::new(trial, job, index, &spent).map_or(0, |finder| finder.count_up_to(plenty));
        let spare = if room >= plenty { u64::MAX } else { room * 1024 / demand.tasks };
        let size = demand
            .shape
            .needs
            .iter()
            .map(|(name, need)| need * 1024 / cluster.largest(name).max(1));
        (spare, std::cmp::Reverse(size.max()))
    });
    order
}
