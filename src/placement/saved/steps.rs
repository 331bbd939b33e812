//! Checking a stored step against the state. It is not checked against the rules by which rounds
//! choose, since those may have been another release's.

use rustc_hash::FxHashSet;

use crate::Resource;
use crate::api::{Rank, Start, Tier};
use crate::cluster::{is_for_tasks, saturate};
use crate::error::{Error, Quoted, Result, expect, expect_count};
use crate::id::{RequestId, TaskId};
use crate::placement::apply::{Outcome, Step, Writer};
use crate::placement::bookings::{BookingId, Scene};
use crate::placement::model::{Assignment, usable};

/// Takes a step that was stored, unless it would leave the state inconsistent.
pub fn apply_stored(writer: &mut Writer<'_>, step: Step, outcome: &mut Outcome) -> Result<()> {
    let scene = writer.scene();
    match step {
        Step::Start { request, ref plan, .. } => {
            expect(is_queued(scene, request), "a request")?;
            expect(is_whole_batch(scene, request, plan), "a task of a batch")?;
            expect(writer.has_capacity_for(plan.len() as u64, outcome), "the number of tasks")?;
            check_free_room(scene, plan)?;
        }
        Step::Evict { ref victims, .. } => {
            let is_preemptible =
                victims.iter().all(|victim| scene.task(victim.0).standing.is_preemptible());
            expect(
                is_preemptible && are_distinct(victims.iter().map(|victim| victim.0)),
                "a victim",
            )?;
        }
        Step::Keep { booking, request, rank, ref kept, .. } => {
            let is_allowed = match scene.bookings.get(booking) {
                Some(old) => old.request == request,
                None => {
                    scene.model.allows_bookings()
                        && is_queued(scene, request)
                        && scene.has_batch_to_book(scene.request(request))
                }
            };
            let is_in_time = match kept.start {
                Start::AfterVictims => true,
                Start::At(time) => time.0 < 1 << 62,
                Start::Unknown { since } => since <= scene.now(),
            };
            expect(
                is_allowed && is_in_time && are_distinct(kept.victims.iter().copied()),
                "a booking",
            )?;
            expect(is_of_batch(scene, request, &kept.tasks), "a booked task")?;
            expect(kept.tasks.is_empty() || !kept.is_quota_only(), "a booked task")?;
            check_rank(scene, booking, rank)?;
            for task in &kept.tasks {
                writer.parts().2.fairness.add_names_of_holding(&task.allotment.charged())?;
            }
        }
        Step::Reorder { booking, .. } | Step::Release(booking)
            if scene.bookings.get(booking).is_none() =>
        {
            return Err(Error::not_found(format_args!("there is no booking {}", booking.0)));
        }
        Step::Reorder { booking, rank } => check_rank(scene, booking, rank)?,
        Step::Release(_) | Step::ListBroken(_) | Step::CutShort => {}
    }
    writer.apply(step, outcome);
    Ok(())
}

pub fn are_distinct(mut tasks: impl Iterator<Item = TaskId>) -> bool {
    let mut seen = FxHashSet::default();
    tasks.all(|task| seen.insert(task))
}

pub fn is_queued(scene: Scene<'_>, request: RequestId) -> bool {
    scene.model.requests().queued(request).is_some()
}

fn check_rank(scene: Scene<'_>, booking: BookingId, rank: Rank) -> Result<()> {
    let is_free =
        |tier| scene.bookings.at(Rank { tier, ..rank }).is_none_or(|other| other.id == booking);
    expect_count(booking.0)?;
    expect(
        expect_count(rank.place)? > 0
            && [Tier::Repair, Tier::Owed, Tier::Other].into_iter().all(is_free),
        "a booking's place",
    )
}

/// Whether the tasks are the next batch of a queued request, and its role may use what they get.
pub fn is_whole_batch(scene: Scene<'_>, request: RequestId, tasks: &[Assignment]) -> bool {
    is_queued(scene, request)
        && tasks.len() as u64 == scene.key_of(scene.request(request)).tasks()
        && is_of_batch(scene, request, tasks)
}

/// The same, where some of the batch's tasks may be missing.
fn is_of_batch(scene: Scene<'_>, request: RequestId, tasks: &[Assignment]) -> bool {
    let (key, role) = (scene.key_of(scene.request(request)), scene.role_of(scene.request(request)));
    let mut left = Vec::from_iter(key.demands.iter().map(|demand| demand.tasks));
    tasks.iter().all(|task| {
        let Some(index) = key.demand_of(task.part).filter(|&index| left[index] > 0) else {
            return false;
        };
        left[index] -= 1;
        let held = task.allotment.occupied().into_owned();
        let is_usable =
            held.iter().all(|item: &Resource| is_for_tasks(item) && item.kind.is_usable_by(role));
        let (room, mut needs) = (held.into(), key.demands[index].shape.needs.iter());
        // A scalar meets the ask for a part of a device to a thousandth.
        is_usable
            && needs
                .all(|(name, need)| saturate(usable(name, &room, Some(role))) >= saturate(*need))
    })
}

fn check_free_room(scene: Scene<'_>, plan: &[Assignment]) -> Result<()> {
    let mut rooms = rustc_hash::FxHashMap::default();
    for Assignment { position, allotment, .. } in plan {
        let mut room = rooms.remove(position).unwrap_or_else(|| scene.cluster.room(*position));
        if !room.contains(allotment) {
            let (name, wanted) = (Quoted(&scene.cluster.at(*position).name), allotment.occupied());
            return Err(Error::invalid(format_args!("agent {name} has no room for {wanted}")));
        }
        if plan.len() > 1 {
            room.take(allotment);
            rooms.insert(*position, room);
        }
    }
    Ok(())
}
