//! Writing a step down by name, while a round is being recorded.

use super::Step;
use crate::api::{DecidedTask, DecidedVictim, Decision, RequestName};
use crate::id::{RequestId, TaskId};
use crate::placement::bookings::Scene;
use crate::placement::model::Assignment;
use crate::resources::Pieces;

#[inline(never)]
pub fn decision(scene: Scene<'_>, step: &Step) -> Decision {
    let name_of = |id: RequestId| {
        let request = scene.request(id);
        RequestName(scene.fairness.frameworks[request.framework].name.clone(), request.name.clone())
    };
    let task_name = |id: TaskId| (name_of(scene.task(id).request), scene.task(id).number);
    let decided = |task: &Assignment| DecidedTask {
        agent: scene.cluster.at(task.position).name.clone(),
        resources: Pieces::of(&task.allotment.resources),
        part: task.part,
        fractions: task.allotment.fractions.by_device(),
    };
    match *step {
        Step::Start { request, ref plan, is_guest } => {
            let may_be_guest = plan.iter().any(|task| scene.bookings.agents().get(task.position));
            let tasks = plan.iter().map(decided).collect();
            Decision::Start {
                request: name_of(request),
                tasks,
                guest: may_be_guest.then_some(is_guest),
            }
        }
        Step::Evict { request, ref victims } => {
            let victims = victims.iter().map(|&(victim, cause)| {
                let (request, number) = task_name(victim);
                DecidedVictim { request, number, cause }
            });
            Decision::Evict { request: name_of(request), victims: victims.collect() }
        }
        Step::Keep { booking, request, rank, ref kept, ref way } => Decision::Keep {
            booking: booking.0,
            request: name_of(request),
            rank,
            models: way.clone(),
            ground: kept.ground,
            start: kept.start,
            tasks: kept.tasks.iter().map(decided).collect(),
            victims: kept.victims.iter().copied().map(task_name).collect(),
        },
        Step::Reorder { booking, rank } => Decision::Reorder { booking: booking.0, rank },
        Step::Release(booking) => Decision::Release { booking: booking.0 },
        Step::ListBroken(request) => Decision::ListBroken { request: name_of(request) },
        Step::CutShort => Decision::CutShort,
    }
}
