//! The migrations of placement: what earlier releases stored, as today's state.
//!
//! Up to commit f1cb401 (snapshots 1 and 2, and the decisions recorded then), room was kept in three
//! forms. Each becomes a booking, which the next round checks like any other:
//!
//! | then | now |
//! |---|---|
//! | a claim | a booking that starts after its victims |
//! | a timed booking | a booking with that time |
//! | a hold on whole agents | a booking with no time, for one batch on those agents |

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::steps::{apply_stored, is_queued, is_whole_batch};
use super::{Saved, SavedGang, SavedPlace};
#[cfg(feature = "log")]
use crate::api::Decision;
use crate::api::{Ground, Rank, Start, Tier};
use crate::cluster::Bits;
use crate::error::{Result, expect, pick};
use crate::id::{AgentId, Id, RequestId, TaskId};
use crate::placement::apply::{Outcome, Step, Writer};
use crate::placement::bookings::{BookingId, Corrections, Kept, Moment, Precedence, Scene};
use crate::placement::model::{Plan, Stop};
use crate::placement::plan::{Context, Job, SearchCache, plan};
use crate::time::Time;

#[derive(Deserialize)]
pub(super) struct OldClaim {
    request: usize,
    tasks: Vec<SavedPlace>,
    victims: Vec<TaskId>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OldBooking {
    Nothing,
    Timed {
        start: Time,
        tasks: Vec<SavedPlace>,
    },
    /// Each agent comes with the serial number of the newest task as of its taking.
    Hold {
        since: Time,
        agents: Vec<(AgentId, u64)>,
    },
}

/// Fills in what snapshots before version 4 lack of tasks, gangs and requests.
pub(super) fn tasks_and_requests(saved: &mut Saved) {
    gangs_by_leader(saved);
    for task in saved.tasks.iter_mut().filter(|task| task.doomed && task.stop.is_none()) {
        (task.stop, task.preemptible, task.gang) = (Some(Stop::EvictedEarlier), true, None);
    }
    gang_parts(saved);
    // Requests stood in the order of their ages alone, which times must not upset.
    let mut waiting = Vec::from_iter(saved.requests.iter_mut().filter(|r| r.first_since.is_none()));
    waiting.sort_by_key(|request| Reverse(request.waiting.map(|(_, age, _)| age)));
    let mut earliest = Time::NEVER;
    for request in waiting {
        earliest = earliest.min(request.waiting.map_or(Time::NEVER, |(_, _, since)| since));
        request.first_since = Some(earliest);
    }
}

/// A gang had one minimum for all its parts, and no start of its own. Each part now needs the tasks
/// that it has in the gang's core, and the first needs what is missing too.
fn gang_parts(saved: &mut Saved) {
    let mut found = BTreeMap::<usize, (Time, BTreeMap<Option<String>, u64>)>::new();
    for task in &saved.tasks {
        if let Some(gang) = task.gang {
            let (started, parts) = found.entry(gang).or_insert((task.started, BTreeMap::new()));
            *started = task.started.min(*started);
            *parts.entry(task.part.clone()).or_default() += u64::from(!task.extra);
        }
    }
    for (index, (started, parts)) in found {
        if let Some(gang) = saved.extras.gangs.get_mut(index).filter(|gang| gang.parts.is_empty()) {
            let missing = gang.minimum.saturating_sub(parts.values().sum());
            (gang.started, gang.parts) = (started, parts.into_iter().collect());
            gang.parts[0].1 += missing;
        }
    }
}

/// In snapshot 1 a gang is the tasks that have one leader. Its first size was not stored.
fn gangs_by_leader(saved: &mut Saved) {
    let mut by_leader = FxHashMap::<TaskId, Vec<usize>>::default();
    for (index, task) in saved.tasks.iter().enumerate() {
        if let Some(leader) = task.leader {
            by_leader.entry(leader).or_default().push(index);
        }
    }
    for tasks in by_leader.into_values().filter(|tasks| tasks.len() > 1) {
        tasks.iter().for_each(|&index| saved.tasks[index].gang = Some(saved.extras.gangs.len()));
        saved.extras.gangs.push(SavedGang { minimum: tasks.len() as u64, ..Default::default() });
    }
}

/// Enters the claims, holds and timed bookings of a snapshot, whose `requests` have been entered.
pub(super) fn kept_room(
    writer: &mut Writer<'_>,
    saved: &Saved,
    requests: &[RequestId],
    outcome: &mut Outcome,
) -> Result<()> {
    for OldClaim { request, tasks, victims } in &saved.extras.claims {
        let tasks = SavedPlace::plan(tasks, writer.scene().cluster)?;
        claim(writer, pick(requests, *request)?, tasks, victims.clone(), outcome)?;
    }
    // A claim of snapshot 1 has an agent for each task, but no resources.
    for (&request, (agents, victims)) in
        requests.iter().zip(&saved.requests).filter_map(|(id, r)| Some((id, r.claim.as_ref()?)))
    {
        expect(is_queued(writer.scene(), request), "a claim")?;
        for batch in agents
            .chunks_exact(writer.scene().key_of(writer.scene().request(request)).tasks() as usize)
        {
            let tasks =
                plan_on(writer.scene(), request, batch.iter().copied(), Moment::AfterVictims);
            claim(writer, request, tasks, victims.clone(), outcome)?;
        }
    }
    let (since, newest) = (writer.scene().now(), writer.scene().model.tasks().table().serial());
    let only_hold = saved.hold.as_ref().map(|(request, agents)| {
        (
            *request,
            OldBooking::Hold {
                since,
                agents: agents.iter().map(|&agent| (agent, newest)).collect(),
            },
        )
    });
    for (request, booking) in saved.extras.bookings.iter().chain(&only_hold) {
        let request = pick(requests, *request)?;
        expect(is_queued(writer.scene(), request), "a booking")?;
        match booking {
            OldBooking::Nothing => {
                keep(writer, request, Start::Unknown { since }, Plan::new(), outcome)?
            }
            OldBooking::Timed { start, tasks } => {
                let tasks = SavedPlace::plan(tasks, writer.scene().cluster)?;
                keep(writer, request, Start::At(*start), tasks, outcome)?
            }
            OldBooking::Hold { since, agents } => hold(writer, request, *since, agents, outcome)?,
        }
    }
    Ok(())
}

/// Applies a recorded decision of an earlier release. That release also ended claims and bookings
/// without saying so, and at other moments, so one that finds nothing to end is no error.
#[cfg(feature = "log")]
pub(super) fn decision(
    writer: &mut Writer<'_>,
    decision: &Decision,
    outcome: &mut Outcome,
) -> Result<()> {
    use super::replay::{evict, missing, plan, request_named};

    let scene = writer.scene();
    let booking_of = |name| {
        Ok::<_, crate::Error>(
            request_named(scene, name)?.and_then(|id| scene.bookings.waiting_for_room(id)),
        )
    };
    let ended = match decision {
        Decision::Claim { request: name, tasks, victims } => {
            let request =
                request_named(scene, name)?.ok_or_else(|| missing("place in a queue", name))?;
            let (tasks, step) = (plan(scene, tasks)?, evict(scene, request, victims)?);
            let Step::Evict { victims, .. } = &step else { unreachable!("that step evicts") };
            claim(
                writer,
                request,
                tasks,
                victims.iter().map(|victim| victim.0).collect(),
                outcome,
            )?;
            return apply_stored(writer, step, outcome);
        }
        Decision::DropClaim { request, index } => {
            let all =
                request_named(scene, request)?.into_iter().flat_map(|id| scene.bookings.of(id));
            all.filter(|booking| booking.kept.start == Start::AfterVictims).nth(*index)
        }
        Decision::Unbook { request } => booking_of(request)?,
        Decision::Book { request, ahead_of } => {
            let Some(request) = request_named(scene, request)? else { return Ok(()) };
            let passed = ahead_of.as_ref().map(booking_of).transpose()?.flatten();
            let behind = passed.into_iter().flat_map(|passed| scene.bookings.from(passed.rank));
            let behind =
                Vec::from_iter(behind.filter(|b| b.kept.ground == Ground::Room).map(|b| b.id));
            keep(writer, request, Start::Unknown { since: scene.now() }, Plan::new(), outcome)?;
            for booking in behind {
                if writer.scene().bookings.get(booking).is_some() {
                    apply_stored(
                        writer,
                        Step::Reorder { booking, rank: last_rank(writer.scene()) },
                        outcome,
                    )?;
                }
            }
            None
        }
        Decision::BookTime { request, start, tasks } => {
            let Some(request) = request_named(scene, request)? else { return Ok(()) };
            return keep(writer, request, Start::At(*start), plan(scene, tasks)?, outcome);
        }
        Decision::Hold { request, since, agents } => {
            let Some(request) = request_named(scene, request)? else { return Ok(()) };
            let agents = agents
                .iter()
                .map(|(name, newest)| Ok((scene.cluster.require_named(name)?, *newest)));
            return hold(writer, request, *since, &agents.collect::<Result<Vec<_>>>()?, outcome);
        }
        _ => unreachable!("today's decisions need no upgrade"),
    };
    ended
        .map(|booking| booking.id)
        .map_or(Ok(()), |id| apply_stored(writer, Step::Release(id), outcome))
}

fn last_rank(scene: Scene<'_>) -> Rank {
    Rank { tier: Tier::Other, place: scene.bookings.next_number() }
}

/// Adds a booking last in the line. One batch could have both a claim and a hold, and it keeps the claim.
fn add(
    writer: &mut Writer<'_>,
    request: RequestId,
    kept: Kept,
    outcome: &mut Outcome,
) -> Result<()> {
    let scene = writer.scene();
    expect(is_queued(scene, request), "a booking")?;
    if !scene.has_batch_to_book(scene.request(request)) {
        let old = scene.bookings.waiting_for_room(request).or(scene.bookings.of(request).next());
        let Some(old) = old.filter(|_| kept.ground == Ground::Eviction) else { return Ok(()) };
        apply_stored(writer, Step::Release(old.id), outcome)?;
    }
    let rank = last_rank(writer.scene());
    apply_stored(
        writer,
        Step::Keep { booking: BookingId(rank.place), request, rank, kept, way: None },
        outcome,
    )
}

fn claim(
    writer: &mut Writer<'_>,
    request: RequestId,
    tasks: Plan,
    victims: Vec<TaskId>,
    outcome: &mut Outcome,
) -> Result<()> {
    add(
        writer,
        request,
        Kept { ground: Ground::Eviction, start: Start::AfterVictims, tasks, victims },
        outcome,
    )
}

/// Makes the request's booking for room, which is made if there is none, keep the `tasks`.
fn keep(
    writer: &mut Writer<'_>,
    request: RequestId,
    start: Start,
    mut tasks: Plan,
    outcome: &mut Outcome,
) -> Result<()> {
    if !is_whole_batch(writer.scene(), request, &tasks) {
        tasks.clear();
    }
    let kept = Kept { ground: Ground::Room, start, tasks, victims: Vec::new() };
    match writer.scene().bookings.waiting_for_room(request).map(|old| (old.id, old.rank)) {
        Some((booking, rank)) => {
            apply_stored(writer, Step::Keep { booking, request, rank, kept, way: None }, outcome)
        }
        None => add(writer, request, kept, outcome),
    }
}

/// The guests of a hold were the preemptible tasks that started on its agents after it had taken them.
fn hold(
    writer: &mut Writer<'_>,
    request: RequestId,
    since: Time,
    agents: &[(AgentId, u64)],
    outcome: &mut Outcome,
) -> Result<()> {
    let tasks =
        plan_on(writer.scene(), request, agents.iter().map(|agent| agent.0), Moment::Eventually);
    keep(writer, request, Start::Unknown { since }, tasks, outcome)?;
    let (model, bookings, world) = writer.for_restoring();
    for (position, newest) in agents
        .iter()
        .filter_map(|&(id, newest)| Some((world.cluster.table().get(id)?.position, newest)))
    {
        let mut guests =
            Vec::from_iter(model.tasks().on(position).iter().filter(|task| task.serial() > newest));
        guests.retain(|&task| model.tasks()[task].standing.is_preemptible());
        guests.retain(|task| bookings.on(position).all(|(host, _)| !host.guests.contains(task)));
        guests.sort_unstable();
        guests.into_iter().for_each(|guest| bookings.add_guest(guest, position, model));
    }
    Ok(())
}

/// The request's next batch on some of the `agents`, as they will be at `start`. It is empty if that
/// does not fit.
fn plan_on(
    scene: Scene<'_>,
    request: RequestId,
    agents: impl Iterator<Item = AgentId>,
    start: Moment,
) -> Plan {
    let agents: Bits =
        agents.filter_map(|id| Some(scene.cluster.table().get(id)?.position)).collect();
    let context = Context { scene, corrections: &Corrections::default(), caches: None, way: None };
    let job = Job {
        agents: &agents,
        only_on: Some(&agents),
        any_agent: true,
        ..context.unbounded_job(scene.request(request))
    };
    let mut trial = match start {
        Moment::Eventually => context.empty_trial(),
        _ => context.trial(context.window(job.key, start, Precedence::BEHIND_ALL)),
    };
    plan(&mut trial, &job, &mut SearchCache::default()).unwrap_or_default()
}
