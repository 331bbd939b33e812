//! Repeating a round from its decisions, by turning their names into ids.

use super::SavedFractions;
use super::steps::apply_stored;
use super::upgrade;
use crate::api::{DecidedTask, DecidedVictim, Decision, RequestName};
use crate::error::{Error, Quoted, Result};
use crate::id::{RequestId, TaskId};
use crate::placement::apply::{Outcome, Step, Writer};
use crate::placement::bookings::{BookingId, Kept, Scene};
use crate::placement::model::{Assignment, Plan};

/// Repeats a round that has begun. Decisions that do not suit the state are refused, but those before
/// them have been applied.
pub fn repeat(mut writer: Writer<'_>, decisions: &[Decision], outcome: &mut Outcome) -> Result<()> {
    if decisions.is_empty() {
        return Ok(());
    }
    writer.prepare();
    let (model, _, world) = writer.parts();
    world.cluster.refresh_index(&model.classes().asked(world.cluster, model.config()));
    let repeated =
        decisions.iter().try_for_each(|decision| repeat_one(&mut writer, decision, outcome));
    writer.end_round();
    repeated
}

fn repeat_one(writer: &mut Writer<'_>, decision: &Decision, outcome: &mut Outcome) -> Result<()> {
    let scene = writer.scene();
    let named = |name| request_named(scene, name)?.ok_or_else(|| missing("place in a queue", name));
    let step = match decision {
        Decision::Start { request, tasks, guest } => {
            let request = named(request)?;
            let is_guest = guest.unwrap_or(scene.key_of(scene.request(request)).preemptible);
            Step::Start { request, plan: plan(scene, tasks)?, is_guest }
        }
        Decision::Evict { request, victims } => evict(scene, named(request)?, victims)?,
        &Decision::Keep {
            booking,
            ref request,
            rank,
            ground,
            start,
            ref tasks,
            ref victims,
            ref models,
        } => {
            let victims =
                victims.iter().map(|(request, number)| task_named(scene, request, *number));
            let kept = Kept {
                ground,
                start,
                tasks: plan(scene, tasks)?,
                victims: victims.collect::<Result<_>>()?,
            };
            Step::Keep {
                booking: BookingId(booking),
                request: named(request)?,
                rank,
                kept,
                way: models.clone(),
            }
        }
        &Decision::Reorder { booking, rank } => Step::Reorder { booking: BookingId(booking), rank },
        &Decision::Release { booking } => Step::Release(BookingId(booking)),
        Decision::ListBroken { request } => Step::ListBroken(named(request)?),
        Decision::CutShort => Step::CutShort,
        Decision::Offer { .. } | Decision::InverseOffer { .. } => {
            return Err(Error::invalid("a placement round makes no offers"));
        }
        Decision::Claim { .. }
        | Decision::DropClaim { .. }
        | Decision::Book { .. }
        | Decision::BookTime { .. }
        | Decision::Hold { .. }
        | Decision::Unbook { .. } => return upgrade::decision(writer, decision, outcome),
    };
    apply_stored(writer, step, outcome)
}

/// The request of this name, if it is in its queue.
pub(super) fn request_named(scene: Scene<'_>, name: &RequestName) -> Result<Option<RequestId>> {
    let id = scene.model.requests().named(scene.fairness.require_named(&name.0)?, &name.1);
    Ok(id.filter(|&id| scene.request(id).entry().is_some()))
}

fn task_named(scene: Scene<'_>, request: &RequestName, number: u64) -> Result<TaskId> {
    let task =
        scene.model.task_numbered(scene.fairness.require_named(&request.0)?, &request.1, number);
    task.ok_or_else(|| missing(&format!("task {number}"), request))
}

pub(super) fn evict(
    scene: Scene<'_>,
    request: RequestId,
    victims: &[DecidedVictim],
) -> Result<Step> {
    let find = |victim: &DecidedVictim| {
        Ok((task_named(scene, &victim.request, victim.number)?, victim.cause))
    };
    Ok(Step::Evict { request, victims: victims.iter().map(find).collect::<Result<_>>()? })
}

pub(super) fn plan(scene: Scene<'_>, tasks: &[DecidedTask]) -> Result<Plan> {
    let assignment = |task: &DecidedTask| {
        let position = scene.cluster[scene.cluster.require_named(&task.agent)?].position;
        let allotment = SavedFractions(task.fractions.clone()).with(&task.resources)?;
        Ok(Assignment { position, part: task.part, allotment })
    };
    tasks.iter().map(assignment).collect()
}

pub(super) fn missing(what: &str, RequestName(framework, request): &RequestName) -> Error {
    let (framework, request) = (Quoted(framework), Quoted(request));
    Error::not_found(format_args!("request {request} of framework {framework} has no {what}"))
}
