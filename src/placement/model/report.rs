//! Requests and tasks as users see them.

use std::collections::{BTreeMap, BTreeSet};

use super::requests::Waiting;
use super::tasks::Standing;
use super::{Model, Stop};
use crate::cluster::{Cluster, Position};
use crate::fairness::Fairness;
use crate::id::{FrameworkId, GangId, RequestId, TaskId};
use crate::time::Time;
use crate::{BrokenGang, Placement, Request, RequestStatus};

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
        let listed = self.requests.of(id).into_iter().flat_map(|id| self.requests[id].tasks.iter());
        listed.filter(|&task| self.tasks.get(task).is_some()).collect()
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

    /// The tasks on an agent that hold something of which it now has too little.
    pub fn tasks_over_total(&self, position: Position, cluster: &Cluster) -> Vec<TaskId> {
        let excess = cluster.room(position).excess;
        let is_hit = |&task: &TaskId| {
            let held = self.tasks[task].allotment.occupied();
            held.minus(&excess) != *held
        };
        self.tasks.on(position).iter().filter(is_hit).collect()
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
            (is_broken && !left.is_empty()).then(|| BrokenGang {
                framework: self.requests[gang.request].framework,
                request: self.requests[gang.request].name.clone(),
                minimum: gang.minimum(),
                tasks: self.placements(left, fairness),
            })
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
            since: waiting.since.elapsed(),
            request: waiting.remainder(),
        }
    }

    /// A request as it would have to be sent to change nothing. If it only runs, that is its name
    /// and the priority of its newest task.
    pub fn current_request(&self, framework: FrameworkId, name: &str) -> Option<Request> {
        let request = &self.requests[self.requests.named(framework, name)?];
        Some(request.waiting.as_ref().map(Waiting::remainder).unwrap_or_else(|| {
            let running = request.tasks.iter().filter(|&task| self.tasks.get(task).is_some());
            let priority = running.max().map_or(0, |task| self.tasks[task].priority);
            Request::new(name, Default::default()).count(0).priority(priority)
        }))
    }
}
