//! Calls about requests and their tasks.

use std::time::Duration;

use super::{Allocator, parse_role};
use crate::api::{AdoptEvent, ConstraintCost, Event, RequestEvent};
use crate::error::{Error, Quoted, Result};
use crate::id::{FrameworkId, NodeId, TaskId};
use crate::placement::{Spec, check_adoption};
use crate::{Adoption, Request};

impl Allocator {
    /// Says what a framework wants, for [`place`](Self::place) to find.
    ///
    /// Sending a name again replaces that request, with the count of tasks *still* wanted; it keeps
    /// its place in line if it was waiting. Its running tasks stay as they are. To change a request
    /// without saying its count again, [`amend`](Self::amend) it.
    pub fn request(&mut self, framework: FrameworkId, request: Request) -> Result<()> {
        ConstraintCost::check_request(&request, None)?;
        self.request_at_any_cost(framework, request)
    }

    /// What was stored is taken even if its constraints are past the limits on their total.
    pub(crate) fn request_at_any_cost(
        &mut self,
        framework: FrameworkId,
        request: Request,
    ) -> Result<()> {
        let (spec, member) = self.check_request(framework, request)?;
        self.record(|this| {
            Event::Request(RequestEvent::new(&this.name_of(framework), spec.request.clone()))
        });
        match member {
            Some(member) => self.writer().request(member, spec),
            None => self.writer().withdraw_named(framework, &spec.request.name),
        }
        Ok(())
    }

    /// The checked request, with the member that is to wait for it unless it wants nothing.
    fn check_request(
        &self,
        framework: FrameworkId,
        request: Request,
    ) -> Result<(Spec, Option<NodeId>)> {
        self.fairness.framework(framework)?;
        let name = request.name.clone();
        let check = || {
            let spec = Spec::new(request, &self.config)?;
            self.placer.model().requests().check_room_for(framework, &name)?;
            let (role, is_withdrawal) = (spec.request.role.as_deref(), spec.count() == 0);
            // A withdrawal needs no role.
            let needs_member = !is_withdrawal || role.is_some();
            let member = needs_member.then(|| self.fairness.subscribed_member(framework, role));
            let member = member.transpose()?.filter(|_| !is_withdrawal);
            member.iter().try_for_each(|&member| {
                self.placer.model().check_elastic(member, &spec, &self.fairness)
            })?;
            Ok((spec, member))
        };
        check().map_err(|error: Error| error.within(format_args!("request {}", Quoted(&name))))
    }

    /// Wants no more tasks of a request. Those that run stay, and an unknown name is no error.
    pub fn withdraw(&mut self, framework: FrameworkId, request: &str) -> Result<()> {
        self.request(framework, Request::new(request, Default::default()).count(0))
    }

    /// Changes the tasks that a request still wants, and gives its priority to those that run.
    ///
    /// `change` gets the request as it stands, and may change all but its name and its count. So no
    /// task starts twice, whatever a round has placed since you last looked. The request keeps its
    /// age. Fails if the framework has no request of this name that waits or runs.
    ///
    /// ```
    /// # use fairshard::{Allocator, FrameworkSpec, Request};
    /// # let mut allocator = Allocator::default();
    /// # let team = allocator.add_framework(FrameworkSpec::new("team"))?;
    /// allocator.request(team, Request::new("train", "gpu:8".parse()?).count(4))?;
    /// allocator.amend(team, "train", |request| request.priority(10))?;
    /// assert_eq!(allocator.requests(team)?[0].priority, 10);
    /// # Ok::<(), fairshard::Error>(())
    /// ```
    pub fn amend(
        &mut self,
        framework: FrameworkId,
        request: &str,
        change: impl FnOnce(Request) -> Request,
    ) -> Result<()> {
        let old = self.current_request(framework, request)?;
        let new = change(old.clone());
        ConstraintCost::check_request(&new, Some(&old))?;
        self.amend_at_any_cost(framework, &old, new)
    }

    pub(crate) fn current_request(&self, framework: FrameworkId, request: &str) -> Result<Request> {
        let owner = Quoted(&self.fairness.framework(framework)?.name);
        let name = Quoted(request);
        let missing = || Error::not_found(format_args!("framework {owner} has no request {name}"));
        self.placer.model().current_request(framework, request).ok_or_else(missing)
    }

    pub(crate) fn amend_at_any_cost(
        &mut self,
        framework: FrameworkId,
        old: &Request,
        new: Request,
    ) -> Result<()> {
        let name = Quoted(&old.name);
        if !new.has_name_and_counts_of(old) {
            return Err(Error::invalid(format_args!(
                "request {name}: its name and count cannot be amended"
            )));
        }
        let (spec, member) = self.check_request(framework, new)?;
        self.record(|this| {
            Event::Amend(RequestEvent::amendment(&this.name_of(framework), spec.request.clone()))
        });
        self.writer().set_running_priority(framework, &old.name, spec.request.priority);
        if let Some(member) = member {
            self.writer().request(member, spec);
        }
        Ok(())
    }

    /// Enters a task that already runs, as after a restart with no saved state. It is then like any
    /// other, and the request of its name goes on numbering after it.
    ///
    /// Quota never refuses it, and the framework need not subscribe to its role. Fails with
    /// [`ErrorKind::Insufficient`](crate::ErrorKind::Insufficient) unless its resources are free.
    pub fn adopt(&mut self, framework: FrameworkId, task: Adoption) -> Result<TaskId> {
        self.fairness.framework(framework)?;
        let check = || {
            let only = || self.fairness.only_role(framework).cloned();
            let role = task.role.as_ref().map_or_else(only, parse_role)?;
            self.fairness.check_room_for([&role].into_iter())?;
            check_adoption(
                (framework, &role),
                &task,
                self.placer.model(),
                &self.cluster,
                &self.fairness,
            )
            .map(|()| role)
        };
        let role =
            check().map_err(|error| error.within(format_args!("task {}", Quoted(&task.task))))?;
        self.record(|this| {
            let agent = &this.cluster[task.agent].name;
            Event::Adopt(AdoptEvent::new(&this.name_of(framework), agent, task.clone().role(&role)))
        });
        let member = self.join(framework, &role);
        Ok(self.writer().adopt(member, &task))
    }

    /// Ends a task, preempted or not, and frees what it ran on.
    pub fn finish(&mut self, task: TaskId) -> Result<()> {
        self.record_for(task, |framework, task| Event::Finish { framework, task })?;
        let member = self.writer().finish(task);
        self.remove_if_idle(member);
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

    /// Notes a call about a task, if that runs. `event` gets its framework's name and its own.
    #[inline]
    fn record_for(
        &mut self,
        task: TaskId,
        event: impl FnOnce(String, String) -> Event,
    ) -> Result<()> {
        if self.placer.model().tasks().get(task).is_none() {
            return Err(Error::not_found(format_args!("{task:?} is unknown, finished or lost")));
        }
        self.record(|this| {
            let placement = this.placer.model().placement(task, &this.fairness);
            event(this.name_of(placement.framework), placement.name())
        });
        Ok(())
    }
}
