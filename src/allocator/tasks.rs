//! Calls about tasks that run: entering them, stopping or sparing them, and ending them.

use std::time::Duration;

use super::{Allocator, parse_role};
use crate::api::{AdoptEvent, Event, TasksEvent};
use crate::error::{Error, Quoted, Result};
use crate::id::{FrameworkId, TaskId};
use crate::placement::check_adoption;
use crate::{Adoption, Placement};

impl Allocator {
    /// Enters a task that already runs, as after a restart with no saved state. It is then like any
    /// other, and the request of its name goes on numbering after it.
    ///
    /// Quota never refuses it, and the framework need not subscribe to its role. Fails with
    /// [`ErrorKind::Insufficient`](crate::ErrorKind::Insufficient) unless its resources are free, or it
    /// may [overcommit](Adoption::overcommit).
    pub fn adopt(&mut self, framework: FrameworkId, task: Adoption) -> Result<TaskId> {
        self.fairness.framework(framework)?;
        let mut check = || {
            let only = || self.fairness.only_role(framework).cloned();
            let role = task.role.as_ref().map_or_else(only, parse_role)?;
            self.fairness.check_room_for([&role].into_iter())?;
            let (model, cluster) = (self.placer.model(), &self.cluster);
            let allotment =
                check_adoption((framework, &role), &task, model, cluster, &self.fairness)?;
            if task.overcommit {
                self.fairness.add_names(&allotment.charged())?;
            }
            Ok(role)
        };
        let role = check().map_err(|error: Error| about(&task.task, error))?;
        self.record(|this| {
            let agent = &this.cluster[task.agent].name;
            Event::Adopt(AdoptEvent::new(&this.name_of(framework), agent, task.clone().role(&role)))
        });
        let member = self.join(framework, &role);
        Ok(self.writer().adopt(member, &task))
    }

    /// Ends a task, preempted or not, and frees what it ran on.
    pub fn finish(&mut self, task: TaskId) -> Result<()> {
        self.record_for(task, |framework, task| Event::Finish(TasksEvent::task(framework, task)))?;
        self.end(task, false);
        Ok(())
    }

    /// Ends all tasks of a request, and withdraws what it still wants. Fails if the framework has no
    /// request of this name that waits or runs.
    pub fn finish_request(&mut self, framework: FrameworkId, request: &str) -> Result<()> {
        let tasks = self.tasks_of_request(framework, request)?;
        self.record(|this| Event::Finish(TasksEvent::request(this.name_of(framework), request)));
        self.writer().withdraw_named(framework, request);
        tasks.into_iter().for_each(|task| self.end(task, false));
        Ok(())
    }

    /// Ends a task, and wants it again. Its request keeps its first place in the queue.
    ///
    /// If that leaves a gang short, the missing tasks wait as a *repair*: together, beside the rest of
    /// the gang, and before all other requests. While the rest is stopping there is no repair, and once
    /// no task is left the whole gang waits again. A repair that cannot be made is listed in a round's
    /// [`broken_gangs`](crate::PlacementRound::broken_gangs).
    ///
    /// Fails if the framework has left the task's role. An [adopted](Self::adopt) task is wanted again
    /// as it runs, with no constraints, unless its [request](Self::request) has been sent too.
    pub fn requeue(&mut self, task: TaskId) -> Result<()> {
        self.check_requeue(task)?;
        self.record_for(task, |framework, task| Event::Requeue(TasksEvent::task(framework, task)))?;
        self.end(task, true);
        Ok(())
    }

    /// [Requeues](Self::requeue) all tasks of a request. Fails if the framework has no request of this
    /// name that waits or runs.
    pub fn requeue_request(&mut self, framework: FrameworkId, request: &str) -> Result<()> {
        let tasks = self.tasks_of_request(framework, request)?;
        tasks.iter().try_for_each(|&task| self.check_requeue(task))?;
        self.record(|this| Event::Requeue(TasksEvent::request(this.name_of(framework), request)));
        tasks.into_iter().for_each(|task| self.end(task, true));
        Ok(())
    }

    /// Says that a task is on its way out for a reason of its own, as when a user has cancelled it.
    ///
    /// Its room counts as coming, as a victim's does, so nobody is evicted for that room. It stays
    /// charged until you [`finish`](Self::finish) it.
    pub fn stopping(&mut self, task: TaskId) -> Result<()> {
        self.record_for(task, |framework, task| Event::Stopping { framework, task })?;
        self.writer().stop(task);
        Ok(())
    }

    /// Says that you cannot stop a task, as when a disruption budget forbids it.
    ///
    /// It is no victim and is not [stopping](Self::stopping) any more, and the victims in its gang run
    /// on too. None of the gang is named for so long, and the next round looks for other victims.
    pub fn spare(&mut self, task: TaskId, time: Duration) -> Result<()> {
        self.record_for(task, |framework, task| Event::Spare { framework, task, seconds: time })?;
        let until = self.cluster.now().after(time);
        self.writer().spare(task, until);
        Ok(())
    }

    #[inline]
    fn end(&mut self, task: TaskId, is_requeued: bool) {
        let member = self.writer().finish(task, is_requeued);
        self.remove_if_idle(member);
    }

    fn check_requeue(&self, task: TaskId) -> Result<()> {
        let (model, fairness) = (self.placer.model(), &self.fairness);
        self.check_task(task)?;
        model
            .check_requeue(task, fairness)
            .map_err(|e| about(&model.report(fairness).placement(task).name(), e))
    }

    #[inline]
    fn check_task(&self, task: TaskId) -> Result<()> {
        let missing = || Error::not_found(format_args!("{task:?} is unknown, finished or lost"));
        self.placer.model().tasks().get(task).map(drop).ok_or_else(missing)
    }

    fn tasks_of_request(&self, framework: FrameworkId, request: &str) -> Result<Vec<TaskId>> {
        Ok(self.placer.model().tasks_of_request(self.request_named(framework, request)?).collect())
    }

    /// Notes a call about a task, if that runs. `event` gets its framework's name and its own.
    #[inline]
    fn record_for(
        &mut self,
        task: TaskId,
        event: impl FnOnce(String, String) -> Event,
    ) -> Result<()> {
        self.check_task(task)?;
        self.record(|this| {
            let placement: Placement = this.placer.model().report(&this.fairness).placement(task);
            event(this.name_of(placement.framework), placement.name())
        });
        Ok(())
    }
}

fn about(task: &str, error: Error) -> Error {
    error.within(format_args!("task {}", Quoted(task)))
}
