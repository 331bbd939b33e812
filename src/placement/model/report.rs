//! Requests and tasks as users see them.

use std::collections::{BTreeMap, BTreeSet};

use super::tasks::Standing;
use super::{Model, Stop};
use crate::api::{Beneficiary, NamedFor};
use crate::cluster::Cluster;
use crate::fairness::Fairness;
use crate::id::{GangId, RequestId, TaskId};
use crate::{Adoption, BrokenGang, Placement, Request, RequestStatus, TaskStatus};

#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub model: &'a Model,
    pub fairness: &'a Fairness,
}

impl Report<'_> {
    pub fn placement(&self, id: TaskId) -> Placement {
        let task = &self.model.tasks[id];
        let request = &self.model.requests[task.request];
        Placement {
            task: id,
            framework: request.framework,
            role: self.fairness.tree.role(task.member).clone(),
            request: request.name.clone(),
            number: task.number,
            agent: task.agent,
            resources: task.allotment.resources.clone(),
            fractions: task.allotment.fractions.clone(),
            part: task.part.clone(),
        }
    }

    /// The tasks as placements, oldest first.
    pub fn placements(&self, mut tasks: Vec<TaskId>) -> Vec<Placement> {
        tasks.sort_by_cached_key(|&id| (self.model.tasks[id].started, id));
        tasks.into_iter().map(|id| self.placement(id)).collect()
    }

    pub fn task_status(&self, id: TaskId, cluster: &Cluster) -> TaskStatus {
        let (task, placement) = (&self.model.tasks[id], self.placement(id));
        let (gang, spared_until) =
            (task.gang().map(|id| self.model.tasks.gang(id)), self.model.tasks.spared_until(id));
        let named_for = match self.model.tasks.stops.get(&id) {
            Some(Stop::Evicted { cause, framework, request }) => {
                let (framework, request) = (framework.to_string(), request.to_string());
                Some(NamedFor { cause: *cause, beneficiary: Beneficiary { framework, request } })
            }
            _ => None,
        };
        let excess = cluster.room(cluster[task.agent].position).excess;
        let adoption = Adoption {
            role: Some(placement.role.to_string()),
            fractions: placement.fractions.named(),
            part: placement.part().map(Into::into),
            priority: task.priority,
            preemptible: task.is_preemptible,
            started: Some(task.started.elapsed()),
            duration: task.duration(),
            gang: gang.is_some(),
            min_count: gang.and_then(|gang| gang.part(&task.part)).map(|part| part.minimum),
            topology: gang.map(|gang| gang.topology.clone()).unwrap_or_default(),
            gang_started: gang.map(|gang| gang.started.elapsed()),
            spared_until: (spared_until > cluster.now()).then(|| spared_until.elapsed()),
            stopping: task.standing == Standing::Leaving,
            overcommit: !excess.is_empty(),
            permanent: task.is_permanent,
            named_for,
            ..Adoption::new(placement.name(), task.agent, placement.resources.clone())
        };
        TaskStatus { placement, adoption }
    }

    /// A gang with the tasks that it has `left`.
    pub fn broken_gang(&self, id: GangId, left: Vec<TaskId>) -> BrokenGang {
        let (gang, request) =
            (self.model.tasks.gang(id), &self.model.requests[self.model.tasks.gang(id).request]);
        BrokenGang {
            framework: request.framework,
            request: request.name.clone(),
            minimum: gang.minimum(),
            tasks: self.placements(left),
        }
    }

    /// The gangs that would go on running with fewer than their minimum if they lost `hit`.
    pub fn gangs_broken_by(&self, hit: &[TaskId]) -> Vec<BrokenGang> {
        let mut losses = BTreeMap::<GangId, BTreeSet<TaskId>>::new();
        for &task in hit {
            if let Some(gang) = self.model.tasks[task].gang()
                && self.model.tasks[task].standing != Standing::Leaving
            {
                losses.entry(gang).or_default().insert(task);
            }
        }
        let broken = losses.into_iter().filter_map(|(id, lost)| {
            let gang = self.model.tasks.gang(id);
            let left = Vec::from_iter(gang.tasks().filter(|task| !lost.contains(task)));
            let is_broken = gang.parts.iter().any(|part| {
                let tasks = part.core.iter().chain(&part.extras);
                (tasks.filter(|task| !lost.contains(task)).count() as u64) < part.minimum
            });
            (is_broken && !left.is_empty()).then(|| self.broken_gang(id, left))
        });
        let mut broken: Vec<_> = broken.collect();
        broken.sort_unstable_by_key(|gang| gang.tasks[0].task);
        broken
    }

    pub fn request_status(&self, id: RequestId) -> RequestStatus {
        let (request, waiting) = (&self.model.requests[id], self.model.requests[id].progress());
        RequestStatus {
            name: request.name.clone(),
            role: self.fairness.tree.role(waiting.member).clone(),
            priority: waiting.grade().priority,
            wanted: waiting.wanted(),
            running: request.running,
            since: waiting.place.since.elapsed(),
            request: waiting.remainder(),
        }
    }

    /// A request as it would have to be sent to change nothing. If it only runs, what tasks have of their
    /// own is as its newest has it.
    pub fn current_request(&self, id: RequestId) -> Request {
        let request = self.model.requests[id].as_it_stands();
        let newest = self.model.tasks_of_request(id).filter(|_| request.count == 0).max();
        let Some(task) = newest.map(|task| &self.model.tasks[task]) else { return request };
        let (priority, preemptible) = (task.priority, task.is_preemptible);
        Request { priority, preemptible, duration: task.duration(), ..request }
    }
}
