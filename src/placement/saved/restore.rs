//! Putting placement's state back from a snapshot, trusting nothing in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::steps::{apply_stored, are_distinct};
use super::{Saved, SavedBooking, SavedGang, SavedPlace, SavedTask, upgrade};
use crate::error::{Error, Result, expect, expect_count, pick};
use crate::id::{GangId, NodeId, RequestId};
use crate::placement::apply::{Outcome, Step, Writer};
use crate::placement::bookings::{Booking, BookingId, Kept};
use crate::placement::model::{
    Gang, Model, Repair, Restoring, Sent, Spec, Task, Waiting, World, policy,
};
use crate::resources::Name;
use crate::time::Time;
use crate::{Counters, Limits, PlacementRound};

/// What the rest of a snapshot says of placement.
pub(crate) struct Surroundings<'a> {
    pub members: &'a [NodeId],
    /// The table of tasks has so many slots, and its newest id had this serial number.
    pub task_slots: usize,
    pub task_serial: u64,
    pub counters: Counters,
}

pub(crate) fn restore(
    mut writer: Writer<'_>,
    mut saved: Saved,
    around: &Surroundings<'_>,
) -> Result<()> {
    upgrade::tasks_and_requests(&mut saved);
    let (model, _, world) = writer.for_restoring();
    for (role, time) in std::mem::take(&mut saved.extras.min_runtimes) {
        policy::set_min_runtime(model, role, Some(time.elapsed()), world.fairness);
    }
    Restoring(model).brakes(&saved.extras.brakes, saved.extras.brakes_applied, world.cluster)?;
    let mut requests = Vec::new();
    for request in &saved.requests {
        let framework = world.fairness.framework_named(&request.request.framework);
        let framework = framework.ok_or_else(|| Error::invalid("a request has no framework"))?;
        requests.push(Restoring(model).request(
            framework,
            &request.request.request,
            request.numbered,
        )?);
    }
    let gangs = restore_tasks(model, &saved, &requests, around, world)?;
    Restoring(model).totals(
        around.task_serial,
        around.counters,
        std::mem::take(&mut saved.extras.mix),
    )?;
    model.mature(world.cluster.now());
    restore_waiting(model, &saved, &requests, (around.members, &gangs), world)?;

    let outcome = &mut Outcome { round: PlacementRound::default(), decisions: None };
    upgrade::kept_room(&mut writer, &saved, &requests, outcome)?;
    for SavedBooking { id, request, rank, ground, start, tasks, victims, guests, models } in
        saved.extras.line
    {
        let (booking, tasks) = (BookingId(id), SavedPlace::plan(&tasks, writer.scene().cluster)?);
        expect(
            writer.scene().bookings.get(booking).is_none() && are_distinct(guests.iter().copied()),
            "a booking",
        )?;
        let (request, kept) = (pick(&requests, request)?, Kept { ground, start, tasks, victims });
        apply_stored(
            &mut writer,
            Step::Keep { booking, request, rank, kept, way: models },
            outcome,
        )?;
        let (_, bookings, world) = writer.for_restoring();
        let booking = Booking { guests, ..bookings.remove(booking, world) };
        bookings.insert(booking, world);
    }
    writer.for_restoring().1.resume_numbers_after(expect_count(saved.extras.last_number)?);
    if saved.extras.cut_short {
        writer.apply(Step::CutShort, outcome);
    }
    Ok(())
}

/// Returns the gangs, by their indexes.
fn restore_tasks(
    model: &mut Model,
    saved: &Saved,
    requests: &[RequestId],
    around: &Surroundings<'_>,
    world: &mut World<'_>,
) -> Result<Vec<Option<GangId>>> {
    let mut gangs = vec![None; saved.extras.gangs.len()];
    for task @ &SavedTask { id, started, priority, .. } in &saved.tasks {
        expect(started <= world.cluster.now() && task.doomed == task.stop.is_some(), "a task")?;
        let (request, member) = (pick(requests, task.request)?, pick(around.members, task.member)?);
        let entry = Task {
            started,
            ends: task.ends.unwrap_or(Time::NEVER),
            priority,
            is_preemptible: task.preemptible,
            is_permanent: task.permanent,
            is_extra: task.extra && task.gang.is_some(),
            part: task.part.as_deref().map(Name::new).transpose()?,
            ..Task::new(
                request,
                task.number,
                member,
                task.agent,
                task.fractions.with(&task.resources)?.on(&world.cluster.agent(task.agent)?.models),
            )
        };
        let gang = task.gang.map(|index| {
            let new =
                || restore_gang(model, request, &saved.extras.gangs[index], world.cluster.now());
            let gang = pick(&gangs, index)?.map_or_else(new, Ok);
            gang.inspect(|&gang| gangs[index] = Some(gang))
        });
        let entry = Task { gang: gang.transpose()?.unwrap_or_default(), ..entry };
        let spared_until = Time(expect_count(task.spared_until.0)?);
        Restoring(model).task(
            id,
            entry,
            task.stop.clone(),
            spared_until,
            around.task_slots,
            world,
        )?;
        if task.overdue {
            Restoring(model).overdue(id, world.cluster.now())?;
        }
    }
    Ok(gangs)
}

fn restore_gang(
    model: &mut Model,
    request: RequestId,
    saved: &SavedGang,
    now: Time,
) -> Result<GangId> {
    expect(saved.started <= now && saved.parts.len() <= Limits::PARTS, "a gang")?;
    let mut gang = Gang::new(request, saved.started);
    for (name, minimum) in &saved.parts {
        gang.part_mut(&name.as_deref().map(Name::new).transpose()?).minimum =
            expect_count(*minimum)?;
    }
    saved.withdrawn.iter().flatten().try_for_each(|&count| expect_count(count).map(drop))?;
    gang.topology = saved.topology.clone();
    gang.withdrawn = saved.withdrawn.as_deref().map(Into::into);
    gang.spared_until = Time(expect_count(saved.spared_until.0)?);
    Ok(Restoring(model).gang(gang, saved.open))
}

fn restore_waiting(
    model: &mut Model,
    saved: &Saved,
    requests: &[RequestId],
    (members, gangs): (&[NodeId], &[Option<GangId>]),
    world: &mut World<'_>,
) -> Result<()> {
    let mut ages = BTreeSet::new();
    for (&id, saved) in requests.iter().zip(&saved.requests) {
        let (spec, request) =
            (Spec::new(saved.request.clone().try_into()?, model.config())?, &model.requests()[id]);
        expect(
            saved.waiting.is_some() == (spec.count() > 0)
                && (spec.count() > 0 || request.running > 0),
            "a request",
        )?;
        let spec = Arc::new(spec);
        let Some((member, age, since)) = saved.waiting else {
            if let Some((age, since)) = saved.sent {
                expect(since <= world.cluster.now(), "a request")?;
                Restoring(model).sent(id, Sent { spec, age: expect_count(age)?, since });
            }
            continue;
        };
        let first_since = saved.first_since.unwrap_or(since).min(since);
        let member = pick(members, member)?;
        let owner = world.fairness.members[member];
        let is_its_own = owner.framework == request.framework && owner.is_subscribed;
        // Requests are aged from 1.
        let is_in_line = age > 0 && ages.insert((member, expect_count(age)?));
        expect(is_its_own && is_in_line && since <= world.cluster.now(), "a waiting request")?;
        let repair = saved.repair.map(|(gang, is_listed)| {
            let gang = pick(gangs, gang)?.filter(|&gang| model.tasks().gang(gang).request == id);
            gang.map(|gang| Repair { gang, is_listed })
                .ok_or_else(|| Error::invalid("a repair has no gang"))
        });
        let repair = repair.transpose()?;
        expect(repair.is_some() == spec.is_repair, "a repair")?;
        model.check_joining(member, &spec, repair.map(|repair| repair.gang), world.fairness)?;
        let may_be_remainder =
            spec.is_elastic() && (request.open_gang.is_some() || repair.is_some());
        expect(!saved.remainder || may_be_remainder, "the rest of a gang")?;
        let (is_remainder, cooldown_until) = (saved.remainder, saved.cooldown_until);
        Restoring(model).waiting(
            id,
            Waiting {
                since,
                repair,
                is_remainder,
                cooldown_until,
                ..Waiting::new(spec, member, age, first_since)
            },
            world,
        );
    }
    Ok(())
}
