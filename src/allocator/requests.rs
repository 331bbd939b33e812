//! Calls about requests.

use super::Allocator;
use crate::Request;
use crate::api::{ConstraintCost, Event, Reach, RequestEvent};
use crate::error::{Error, Quoted, Result};
use crate::id::{FrameworkId, NodeId, RequestId};
use crate::placement::{RunningChange, Spec};
use crate::time::RunTime;

impl Allocator {
    /// Says what a framework wants, for [`place`](Self::place) to find.
    ///
    /// Sending a name again replaces that request, with the count of tasks *still* wanted; it keeps
    /// its place in line if it was waiting. Its running tasks stay as they are. To change a request
    /// without saying its count again, [`amend`](Self::amend) it.
    ///
    /// With a count of zero it withdraws the request. If it asks for some resources all the same, it
    /// says what the tasks that run are [requeued](Self::requeue) as.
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
            Event::Request(RequestEvent::new(&this.name_of(framework), spec.as_sent()))
        });
        match member {
            Some(member) => self.writer().request(member, spec),
            None => self.writer().want_none(framework, spec),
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
            if spec.since > Some(self.cluster.now()) {
                return Err(Error::invalid("`since` is later than the allocator's clock"));
            }
            member.iter().try_for_each(|&m| {
                self.placer.model().check_joining(m, &spec, None, &self.fairness)
            })?;
            Ok((spec, member))
        };
        check().map_err(|error: Error| error.within(format_args!("request {}", Quoted(&name))))
    }

    /// Wants no more tasks of a request. Those that run stay, and an unknown name is no error.
    pub fn withdraw(&mut self, framework: FrameworkId, request: &str) -> Result<()> {
        self.request(framework, Request::new(request, Default::default()).count(0))
    }

    /// Changes the tasks that a request still wants. Those that run get its priority, and its duration
    /// and `preemptible` if you change them.
    ///
    /// `change` gets the request as it stands, and may change all but its name and its count. So no
    /// task starts twice, whatever a round has placed since you last looked. The request keeps its
    /// age. Fails if the framework has no request of this name that waits or runs, or if the request
    /// wants no more tasks and the change is one that cannot reach those that run.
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
        let reach = Reach {
            duration: new.duration != old.duration,
            preemptible: new.preemptible != old.preemptible,
        };
        check_reach(&old, &new)?;
        self.amend_at_any_cost(framework, &old, new, reach)
    }

    pub(super) fn request_named(&self, framework: FrameworkId, request: &str) -> Result<RequestId> {
        let (owner, name) = (Quoted(&self.fairness.framework(framework)?.name), Quoted(request));
        let missing = || Error::not_found(format_args!("framework {owner} has no request {name}"));
        self.placer.model().requests().named(framework, request).ok_or_else(missing)
    }

    pub(crate) fn current_request(&self, framework: FrameworkId, request: &str) -> Result<Request> {
        Ok(self
            .placer
            .model()
            .report(&self.fairness)
            .current_request(self.request_named(framework, request)?))
    }

    pub(crate) fn amend_at_any_cost(
        &mut self,
        framework: FrameworkId,
        old: &Request,
        mut new: Request,
        reach: Reach,
    ) -> Result<()> {
        let (id, name) = (self.request_named(framework, &old.name)?, Quoted(&old.name));
        if old.count == 0 {
            new = with_running_fields_of(&new, old.clone());
        }
        if !new.has_name_and_counts_of(old) {
            return Err(Error::invalid(format_args!(
                "request {name}: its name and count cannot be amended"
            )));
        }
        let (spec, member) = self.check_request(framework, new)?;
        self.record(|this| {
            Event::Amend(RequestEvent::amendment(&this.name_of(framework), spec.as_sent(), reach))
        });
        let change = RunningChange {
            priority: Some(spec.request.priority),
            duration: reach.duration.then(|| RunTime::of(spec.request.duration)),
            is_preemptible: reach.preemptible.then_some(spec.request.preemptible),
        };
        self.writer().change_running(id, change);
        match member {
            Some(member) => self.writer().request(member, spec),
            None => self.writer().want_none(framework, spec),
        }
        Ok(())
    }
}

/// `old`, with the fields of `new` that running tasks have.
fn with_running_fields_of(new: &Request, old: Request) -> Request {
    Request { priority: new.priority, duration: new.duration, preemptible: new.preemptible, ..old }
}

/// Fails if an amendment of a request that wants no more tasks changes what its running tasks lack.
pub(crate) fn check_reach(old: &Request, new: &Request) -> Result<()> {
    match old.count > 0 || with_running_fields_of(new, old.clone()) == *new {
        true => Ok(()),
        false => Err(Error::invalid(format_args!(
            "request {}: it wants no more tasks, and of those that run only `priority`, `duration` and \
             `preemptible` can be amended",
            Quoted(&old.name)
        ))),
    }
}
