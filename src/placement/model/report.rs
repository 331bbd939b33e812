//! Requests and tasks as users see them.

use std::collections::{BTreeMap, BTreeSet};

use super::tasks::Standing;
use super::{Model, Stop};
use crate::api::{Beneficiary, NamedFor};
use crate::cluster::{Cluster, Position};
use crate::fairness::Fairness;
use crate::id::{FrameworkId, GangId, RequestId, TaskId};
use crate::time::Time;
use crate::{Adoption, BrokenGang, Placement, Request, RequestStatus, TaskStatus};

impl Model {
    pub fn placement(&self, id: TaskId, fairness: &Fairness) -> Placement {
        let task = &self.tasks[id];
        let request = &self.requests[task.request];
        Placement {
            task: id,
            framework: request.framework,
            role: fairness.tree.role(task.member).clone(),
            request: request.name.clone(),
            number: task.number,
            agent: task.agent,
            resources: task.allotment.resources.clone(),
            fractions: task.allotment.fractions.clone(),
            part: task.part.clone(),
        }
    }

    /// The tasks as placements, oldest first.
    pub fn placements(&self, mut tasks: Vec<TaskId>, fairness: &Fairness) -> Vec<Placement> {
        tasks.sort_by_cached_key(|&id| (self.tasks[id].started, id));
        tasks.into_iter().map(|id| self.placement(id, fairness)).collect()
    }

    /// A framework's running tasks, in no particular order.
    pub fn tasks_of(&self, id: FrameworkId) -> Vec<TaskId> {
        self.requests.of(id).into_iter().flat_map(|id| self.tasks_of_request(id)).collect()
    }

    pub fn tasks_of_request(&self, id: RequestId) -> impl Iterator<Item = TaskId> {
        self.requests[id].tasks.iter().filter(|&task| self.tasks.get(task).is_some())
    }

    pub fn task_status(&self, id: TaskId, cluster: &Cluster, fairness: &Fairness) -> TaskStatus {
        let (task, placement) = (&self.tasks[id], self.placement(id, fairness));
        let (gang, spared_until) =
            (task.gang().map(|id| self.tasks.gang(id)), self.tasks.spared_until(id));
        let named_for = match self.tasks.stops.get(&id) {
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

    /// The running task with this number in the framework's request of this name.
    pub fn task_numbered(&self, id: FrameworkId, request: &str, number: u64) -> Option<TaskId> {
        let request = &self.requests[self.requests.named(id, request)?];
        request.tasks.numbered(number).find(|&task| self.tasks.get(task).is_some())
    }

    /// The tasks on an agent that are stopping.
    pub fn stopping_on(&self, position: Position) -> impl Iterator<Item = TaskId> {
        self.tasks.on(position).iter().filter(|&id| self.tasks[id].standing == Standing::Leaving)
    }

    /// The tasks that a round has told to stop.
    pub fn victims(&self) -> impl Iterator<Item = TaskId> {
        self.tasks.stops.iter().filter(|(_, stop)| **stop != Stop::Own).map(|(id, _)| *id)
    }

    /// The tasks whose durations were over before `time`.
    pub fn due_before(&self, time: Time) -> Vec<TaskId> {
        self.tasks.ends().take_while(|end| end.0 < time).map(|end| end.1).collect()
    }

    /// Whether a task's gang is the one that its request repairs.
    pub fn awaits_repair(&self, id: TaskId) -> bool {
        let waiting = self.requests[self.tasks[id].request].waiting.as_ref();
        waiting
            .and_then(|waiting| waiting.repair)
            .is_some_and(|r| Some(r.gang) == self.tasks[id].gang())
    }

    /// A gang with the tasks that it has `left`.
    pub fn broken_gang(&self, id: GangId, left: Vec<TaskId>, fairness: &Fairness) -> BrokenGang {
        let (gang, request) = (self.tasks.gang(id), &self.requests[self.tasks.gang(id).request]);
        BrokenGang {
            framework: request.framework,
            request: request.name.clone(),
            minimum: gang.minimum(),
            tasks: self.placements(left, fairness),
        }
    }

    /// The gangs that would go on running with fewer than their minimum if they lost `hit`.
    pub fn gangs_broken_by(&self, hit: &[TaskId], fairness: &Fairness) -> Vec<BrokenGang> {
        let mut losses = BTreeMap::<GangId, BTreeSet<TaskId>>::new();
        for &task in hit {
            if let Some(gang) = self.tasks[task].gang()
                && self.tasks[task].standing != Standing::Leaving
            {
                losses.entry(gang).or_default().insert(task);
            }
        }
        let broken = losses.into_iter().filter_map(|(id, lost)| {
            let gang = self.tasks.gang(id);
            let left = Vec::from_iter(gang.tasks().filter(|task| !lost.contains(task)));
            let is_broken = gang.parts.iter().any(|part| {
                let tasks = part.core.iter().chain(&part.extras);
                (tasks.filter(|task| !lost.contains(task)).count() as u64) < part.minimum
            });
            (is_broken && !left.is_empty()).then(|| self.broken_gang(id, left, fairness))
        });
        let mut broken: Vec<_> = broken.collect();
        broken.sort_unstable_by_key(|gang| gang.tasks[0].task);
        broken
    }

    /// A framework's waiting requests, in the order of its queues.
    pub fn waiting_of(&self, framework: FrameworkId) -> Vec<RequestId> {
        let mut ids = self.requests.of(framework);
        ids.retain(|&id| self.requests[id].waiting.is_some());
        ids.sort_unstable_by_key(|&id| self.requests[id].progress().place);
        ids
    }

    pub fn request_status(&self, id: RequestId, fairness: &Fairness) -> RequestStatus {
        let (request, waiting) = (&self.requests[id], self.requests[id].progress());
        RequestStatus {
            name: request.name.clone(),
            role: fairness.tree.role(waiting.member).clone(),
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
        let request = self.requests[id].as_it_stands();
        let newest = self.tasks_of_request(id).filter(|_| request.count == 0).max();
        let Some(task) = newest.map(|task| &self.tasks[task]) else { return request };
        let (priority, preemptible) = (task.priority, task.is_preemptible);
        Request { priority, preemptible, duration: task.duration(), ..request }
    }
}
