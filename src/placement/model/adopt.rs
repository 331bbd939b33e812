//! Checking a task that already runs, before it is entered.

use super::Model;
use super::spec::check_duration;
use super::tasks::Task;
use crate::cluster::{Allotment, Cluster, is_for_tasks};
use crate::error::{Error, ErrorKind, Quoted, Result, check_label, check_limit};
use crate::fairness::Fairness;
use crate::id::FrameworkId;
use crate::resources::{Name, Resource, Role, UNIT};
use crate::time::Time;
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

    /// A fraction is of the agent's device of that name, whatever that is reserved to.
    pub(super) fn allotment(&self, cluster: &Cluster) -> Result<Allotment> {
        check_limit("fractions", self.fractions.len(), Limits::RESOURCE_NAMES)?;
        let mut fractions = Vec::new();
        for (name, members) in &self.fractions {
            let mut members = members.iter();
            let only = members.next().filter(|(_, amount)| {
                members.next().is_none() && (1..UNIT).contains(&amount.amount())
            });
            let name = Name::new(name)?;
            let (member, &amount) = only.filter(|_| self.resources.amount(&name) == 0).ok_or_else(|| {
                Error::invalid(format_args!("a fraction is a part, between 0 and 1, of one {name}, and is all the {name} that a task has"))
            })?;
            let wanted = Resource::set(name.as_str(), [member])?;
            let mut sets = cluster[self.agent].total.iter();
            let set = sets.find(|set| set.kind.name == name && set.value.contains(&wanted.value));
            let set = set.ok_or_else(|| {
                Error::new(ErrorKind::Insufficient, format_args!("the agent has no {wanted:?}"))
            })?;
            fractions.push(Fraction { device: set.with_value(wanted.value), amount });
        }
        Ok(Allotment { resources: self.resources.clone(), fractions: fractions.into() })
    }
}

pub fn check_adoption(
    (framework, role): (FrameworkId, &Role),
    task: &Adoption,
    model: &Model,
    cluster: &Cluster,
    fairness: &Fairness,
) -> Result<()> {
    let (agent, (request, number)) = (cluster.agent(task.agent)?, task.request_and_number()?);
    check_label("request name", request)?;
    model.requests.check_room_for(framework, request)?;
    check_limit("tasks", model.tasks.table.len() + 1, Limits::TASKS)?;
    if model.task_numbered(framework, request, number).is_some() {
        return Err(Error::new(ErrorKind::AlreadyExists, "it is running already"));
    }
    if task.started.is_some_and(|started| Time::default().after(started) > cluster.now()) {
        return Err(Error::invalid("it cannot have started later than the allocator's clock"));
    }
    let is_barred = |r: &&Resource| !is_for_tasks(r) || !r.kind.is_usable_by(role);
    check_duration(task.duration)?;
    task.part.iter().try_for_each(|part| Name::new(part).map(drop))?;
    let allotment = task.allotment(cluster)?;
    if let Some(barred) = allotment.occupied().iter().find(is_barred) {
        return Err(Error::invalid(format_args!("a task in role {role} cannot use {barred:?}")));
    }
    let on_agent = |error: Error| error.within(format_args!("agent {}", Quoted(&agent.name)));
    cluster.free(agent.position).require(&task.resources).map_err(on_agent)?;
    if !cluster.room(agent.position).contains(&allotment) {
        return Err(on_agent(Error::new(
            ErrorKind::Insufficient,
            "too little of the device is free",
        )));
    }
    let request = model.requests.named(framework, request).map(|id| &model.requests[id]);
    let (gang, waiting) =
        (request.and_then(|r| r.open_gang), request.and_then(|r| r.waiting.as_ref()));
    let is_unlike_its_request =
        waiting.filter(|w| task.gang && w.spec.is_elastic()).is_some_and(|w| {
            fairness.tree.role(w.member) != role
                || (w.spec.request.priority, w.spec.request.preemptible)
                    != (task.priority, task.preemptible)
        });
    let peer = gang.filter(|_| task.gang).and_then(|gang| model.tasks.gang(gang).tasks().next());
    let differs = |peer: &Task| {
        fairness.tree.role(peer.member) != role
            || peer.priority != task.priority
            || peer.standing != model.standing_of(task.preemptible)
    };
    match is_unlike_its_request || peer.is_some_and(|peer| differs(&model.tasks[peer])) {
        true => Err(Error::invalid("a gang's tasks must agree in role, priority and preemptible")),
        false => Ok(()),
    }
}
