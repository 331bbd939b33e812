//! Checking a task that already runs, and entering it.

use super::gangs::Gang;
use super::spec::{Depths, check_duration};
use super::tasks::{Standing, Task};
use super::{Model, Stop, World};
use crate::api::NamedFor;
use crate::cluster::{Allotment, Cluster, Position, is_for_tasks};
use crate::error::{Error, ErrorKind, Quoted, Result, check_label, check_limit};
use crate::fairness::Fairness;
use crate::id::{FrameworkId, GangId, NodeId, RequestId, TaskId};
use crate::resources::{Name, Resource, Role, Type, UNIT};
use crate::time::{RunTime, Time};
use crate::{Adoption, Fraction, Limits};

/// Task numbers stay below this, so that numbering can go on after any of them.
const MAX_NUMBER: u64 = 1 << 61;

/// The request's name and the number in a task's name, such as `web.1`.
pub(crate) fn split_task_name(name: &str) -> Option<(&str, u64)> {
    let (request, number) = name.rsplit_once('.')?;
    Some((request, number.parse().ok()?))
}

impl Adoption {
    pub(super) fn request_and_number(&self) -> Result<(&str, u64)> {
        let is_canonical = |&(request, number): &(&str, u64)| {
            (1..MAX_NUMBER).contains(&number) && self.task == format!("{request}.{number}")
        };
        split_task_name(&self.task).filter(is_canonical).ok_or_else(|| {
            Error::invalid("a task's name is its request's, a dot and a number from 1, as in web.1")
        })
    }

    fn is_in_gang(&self) -> bool {
        self.gang
            || self.min_count.is_some()
            || self.topology != Default::default()
            || self.gang_started.is_some()
    }

    fn stop(&self) -> Option<Stop> {
        let evicted =
            self.named_for.as_ref().map(|NamedFor { cause, beneficiary }| Stop::Evicted {
                cause: *cause,
                framework: beneficiary.framework.as_str().into(),
                request: beneficiary.request.as_str().into(),
            });
        evicted.or(self.stopping.then_some(Stop::Own))
    }

    /// The checks that need nothing but the clock and the settings.
    fn check_fields(&self, model: &Model, now: Time) -> Result<()> {
        if [self.started, self.gang_started]
            .into_iter()
            .flatten()
            .any(|time| Time(0).after(time) > now)
        {
            return Err(Error::invalid("it cannot have started later than the allocator's clock"));
        }
        if self.permanent && (self.preemptible || self.duration.is_some()) {
            return Err(Error::invalid(
                "a `permanent` task is not preemptible, and has no duration",
            ));
        }
        if self.min_count == Some(0) && self.part.is_none() {
            return Err(Error::invalid("the gang's minimum is 0; it must be at least 1"));
        }
        let minimum = usize::try_from(self.min_count.unwrap_or(0)).unwrap_or(usize::MAX);
        check_limit("tasks in a gang", minimum, Limits::PLACEMENTS)?;
        if let Some(NamedFor { beneficiary, .. }) = &self.named_for {
            check_label("framework name", &beneficiary.framework)?;
            check_label("request name", &beneficiary.request)?;
        }
        Depths::of(&self.topology, &model.config)?;
        check_duration(self.duration)?;
        self.part.iter().try_for_each(|part| Name::new(part).map(drop))
    }

    /// A fraction is of the agent's device of that name, whatever that is reserved to.
    pub(super) fn allotment(&self, cluster: &Cluster) -> Result<Allotment> {
        check_limit("fractions", self.fractions.len(), Limits::RESOURCE_NAMES)?;
        let mut fractions = Vec::new();
        for (name, members) in &self.fractions {
            let mut members = members.iter().map(|(member, amount)| (member, amount.as_written()));
            let only = members.next().filter(|(_, amount)| {
                members.next().is_none() && (1..UNIT).contains(&amount.amount())
            });
            let name = Name::new(name)?;
            let (member, amount) = only.filter(|_| self.resources.amount(&name) == 0).ok_or_else(|| {
                Error::invalid(format_args!("a fraction is a part, between 0 and 1, of one {name}, and is all the {name} that a task has"))
            })?;
            let wanted = Resource::set(name.as_str(), [member])?;
            let mut sets = cluster[self.agent].total.iter();
            let set = sets.find(|set| set.kind.name == name && set.value.contains(&wanted.value));
            let set = set.or(self.overcommit.then_some(&wanted)).ok_or_else(|| {
                Error::new(ErrorKind::Insufficient, format_args!("the agent has no {wanted:?}"))
            })?;
            fractions.push(Fraction { device: set.with_value(wanted.value.clone()), amount });
        }
        Ok(Allotment::new(self.resources.clone(), fractions).on(&cluster[self.agent].models))
    }
}

/// Returns what the task would hold, if it may be adopted.
pub fn check_adoption(
    (framework, role): (FrameworkId, &Role),
    task: &Adoption,
    model: &Model,
    cluster: &Cluster,
    fairness: &Fairness,
) -> Result<Allotment> {
    let (agent, (request, number)) = (cluster.agent(task.agent)?, task.request_and_number()?);
    check_label("request name", request)?;
    model.requests.check_room_for(framework, request)?;
    check_limit("tasks", model.tasks.table.len() + 1, Limits::TASKS)?;
    if model.task_numbered(framework, request, number).is_some() {
        return Err(Error::new(ErrorKind::AlreadyExists, "it is running already"));
    }
    task.check_fields(model, cluster.now())?;
    let is_barred = |r: &&Resource| !is_for_tasks(r) || !r.kind.is_usable_by(role);
    let allotment = task.allotment(cluster)?;
    if let Some(barred) = allotment.occupied().iter().find(is_barred) {
        return Err(Error::invalid(format_args!("a task in role {role} cannot use {barred:?}")));
    }
    let on_agent = |error: Error| error.within(format_args!("agent {}", Quoted(&agent.name)));
    match task.overcommit {
        true => check_overcommit(&allotment, agent.position, model, cluster),
        false => check_free(&allotment, agent.position, cluster),
    }
    .map_err(on_agent)?;
    let request = model.requests.named(framework, request).filter(|_| task.is_in_gang());
    let gang =
        request.and_then(|id| gang_of_adopted(model, id, task)).map(|gang| model.tasks.gang(gang));
    let waiting = request.and_then(|id| model.requests[id].waiting.as_ref());
    let is_unlike_its_request =
        waiting.filter(|w| w.spec.is_elastic() || w.repair.is_some()).is_some_and(|w| {
            fairness.tree.role(w.member) != role
                || (w.spec.request.priority, w.spec.request.preemptible)
                    != (task.priority, task.preemptible)
        });
    let is_new_part = |gang: &&Gang| gang.part(&task.part.as_deref().map(Name::known)).is_none();
    check_limit(
        "parts",
        gang.filter(is_new_part).map_or(0, |gang| gang.parts.len() + 1),
        Limits::PARTS,
    )?;
    let peer = gang.and_then(|gang| gang.tasks().chain(gang.stopping.iter().copied()).next());
    let differs = |peer: &Task| {
        fairness.tree.role(peer.member) != role
            || peer.priority != task.priority
            || model.standing_of(peer.is_preemptible) != model.standing_of(task.preemptible)
    };
    match is_unlike_its_request || peer.is_some_and(|peer| differs(&model.tasks[peer])) {
        true => Err(Error::invalid("a gang's tasks must agree in role, priority and preemptible")),
        false => Ok(allotment),
    }
}

fn check_free(allotment: &Allotment, position: Position, cluster: &Cluster) -> Result<()> {
    cluster.free(position).require(&allotment.resources)?;
    match cluster.room(position).contains(allotment) {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Insufficient, "too little of the device is free")),
    }
}

/// Only amounts can be overdrawn. A device that two tasks held would come free with the first one's end.
fn check_overcommit(
    allotment: &Allotment,
    position: Position,
    model: &Model,
    cluster: &Cluster,
) -> Result<()> {
    let (total, room) = (&cluster.at(position).total, cluster.room(position));
    let busy = total.minus(&room.free).plus(&room.excess);
    for item in allotment.occupied().iter() {
        let mut named = total.iter().filter(|own| own.kind.name == item.kind.name).peekable();
        if named.peek().is_some() && named.all(|own| own.value.type_of() != item.value.type_of()) {
            let message = format_args!("it has {} in another form than {item:?}", item.kind.name);
            return Err(Error::invalid(message));
        }
        let is_shared = |held: &Allotment| held.fractions.iter().any(|part| part.device == *item);
        let may_share = is_shared(allotment)
            && model.tasks.on(position).iter().any(|id| is_shared(&model.tasks[id].allotment));
        let own = crate::Resources::from(item.clone());
        if item.value.type_of() != Type::Scalar && own.minus(&busy) != own && !may_share {
            let message =
                format_args!("some of {item:?} is held already, and cannot be held twice");
            return Err(Error::new(ErrorKind::Insufficient, message));
        }
    }
    Ok(())
}

/// Enters a task that has passed [`check_adoption`].
pub fn adopt(model: &mut Model, member: NodeId, task: &Adoption, world: &mut World<'_>) -> TaskId {
    let (name, number) = task.request_and_number().expect("the name was checked");
    let request = model.requests.open(world.fairness.members[member].framework, name);
    let (position, now) = (world.cluster[task.agent].position, world.cluster.now());
    let allotment = task.allotment(world.cluster).expect("the fractions were checked");
    world.cluster.take_from_ledger(position, &allotment);
    world.fairness.grant(member, &allotment.charged());
    let started = task.started.map_or(now, |time| Time::default().after(time));
    let gang = task.is_in_gang().then(|| prepare_gang(model, request, task, started));
    let peer = gang.and_then(|gang| model.tasks.gang(gang).tasks().next());
    let entry = Task {
        started,
        ends: started + RunTime::of(task.duration),
        part: task.part.as_deref().map(Name::known),
        priority: task.priority,
        // While preemption is off, a gang's tasks need not say the same.
        is_preemptible: peer.map_or(task.preemptible, |peer| model.tasks[peer].is_preemptible),
        is_permanent: task.permanent,
        standing: task.stop().map_or(model.standing_of(task.preemptible), |_| Standing::Leaving),
        ..Task::new(request, number, member, task.agent, allotment)
    };
    let id = model.enter(model.tasks.joined(entry, gang), position, world.fairness);
    model.tasks.stops.extend(task.stop().map(|stop| (id, stop)));
    model.tasks[id].note_gain(world.cluster);
    let spared_until = task.spared_until.map(|time| Time::default().after(time));
    if let Some(until) = spared_until.filter(|&until| until != model.tasks.spared_until(id)) {
        model.protect(id, until);
    }
    if let Some(gang) = gang {
        model.follow_loss(gang, world);
    }
    model.tasks.mature(now);
    model.reclassify(request, world);
    id
}

/// The gang that a task of a request is adopted into, if it has one already.
fn gang_of_adopted(model: &Model, id: RequestId, task: &Adoption) -> Option<GangId> {
    let (request, started) = (&model.requests[id], task.gang_started.map(|t| Time(0).after(t)));
    let repaired = request.waiting.as_ref().and_then(|waiting| Some(waiting.repair?.gang));
    let of_tasks = model.tasks_of_request(id).filter_map(|task| model.tasks[task].gang());
    let mut gangs = repaired.into_iter().chain(request.open_gang).chain(of_tasks);
    // A gang is closed once all its tasks are stopping, and takes only more of those.
    gangs.find(|&gang| match started {
        Some(started) => model.tasks.gang(gang).started == started,
        None => {
            [repaired, request.open_gang].contains(&Some(gang))
                || (task.stop().is_some() && !model.tasks.gang(gang).runs())
        }
    })
}

/// Makes a task's gang ready for it. The task has `started` then.
fn prepare_gang(model: &mut Model, id: RequestId, task: &Adoption, started: Time) -> GangId {
    let started = task.gang_started.map_or(started, |time| Time::default().after(time));
    let known = gang_of_adopted(model, id, task);
    let gang = known.unwrap_or_else(|| model.tasks.gangs.insert(Gang::new(id, started)));
    if task.stop().is_none() {
        model.requests[id].open_gang = Some(gang);
    }
    if started < model.tasks.gang(gang).started {
        model.tasks.change_gang(gang, |gang| gang.started = started);
    }
    let is_elastic = model.requests[id].waiting.as_ref().is_some_and(|w| w.traits.is_elastic);
    let own = &mut model.tasks.gangs[gang];
    if task.topology != Default::default() {
        own.topology = task.topology.clone();
    }
    let part = own.part_mut(&task.part.as_deref().map(Name::known));
    let all = if is_elastic { 1 } else { (part.core.len() + part.extras.len()) as u64 + 1 };
    part.minimum = task.min_count.unwrap_or(part.minimum.max(all));
    gang
}
