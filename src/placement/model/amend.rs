//! Changing the tasks that run, and what is kept of their request.

use std::sync::Arc;

use super::requests::Sent;
use super::tasks::Standing;
use super::{Model, Spec, World};
use crate::id::{RequestId, TaskId};
use crate::time::RunTime;

/// What is to change of a request's running tasks.
#[derive(Clone, Copy, Default)]
pub(crate) struct RunningChange {
    pub priority: Option<i32>,
    pub duration: Option<RunTime>,
    pub is_preemptible: Option<bool>,
}

impl Model {
    pub fn change_running(&mut self, id: RequestId, change: RunningChange, world: &mut World<'_>) {
        for task in Vec::from_iter(self.tasks_of_request(id)) {
            self.change_task(task, change, world);
        }
    }

    fn change_task(&mut self, id: TaskId, change: RunningChange, world: &mut World<'_>) {
        let task = &self.tasks[id];
        let (position, is_permanent) = (world.cluster[task.agent].position, task.is_permanent);
        let ends = change.duration.map(|duration| task.started + duration);
        let ends = ends.filter(|&ends| ends != task.ends && !is_permanent);
        let is_preemptible =
            change.is_preemptible.filter(|&new| new != task.is_preemptible && !is_permanent);
        if let Some(priority) = change.priority.filter(|&new| new != task.priority) {
            self.tasks.change(id, |task| task.priority = priority);
        }
        if let Some(ends) = ends {
            self.tasks.set_end(id, ends);
            world.cluster.note_gain(position);
        }
        if let Some(is_preemptible) = is_preemptible {
            self.tasks.table[id].is_preemptible = is_preemptible;
            self.follow_standing(id, world);
        }
    }

    /// Gives a task that is not stopping the standing that it should have.
    pub(super) fn follow_standing(&mut self, id: TaskId, world: &mut World<'_>) {
        if self.tasks[id].standing != Standing::Leaving {
            let standing = self.standing_of(self.tasks[id].is_preemptible);
            self.tasks.set_standing(id, standing, world.fairness);
        }
    }

    /// Makes `spec` what a request that does not wait is requeued as.
    pub fn describe_as(&mut self, id: RequestId, spec: Spec, world: &World<'_>) {
        let (age, now) = (self.requests.latest_age + 1, world.cluster.now());
        let (age, since) = self.requests[id].sent.as_ref().map_or((age, now), |s| (s.age, s.since));
        let since = spec.since.unwrap_or(since);
        self.requests.latest_age = self.requests.latest_age.max(age);
        self.requests[id].sent = Some(Sent { spec: Arc::new(spec), age, since });
    }
}
