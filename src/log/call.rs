//! Making the call that a command stands for.

use std::time::Duration;

use super::{Command, Output, Reply};
use crate::allocator::check_reach;
use crate::api::{ConstraintCost, Event, TasksEvent, Used};
use crate::error::{Error, ErrorKind, Result};
use crate::resources::Taints;
use crate::{AgentSpec, Allocator, Disruption, Lost, Maintenance, Quota, RequestStatus};

/// An allocator that is called by name.
pub(crate) struct Caller<'a> {
    pub allocator: &'a mut Allocator,
}

/// What a call has given back.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(super) returned: Returned,
    /// Why the call is probably a mistake.
    pub(super) warnings: Vec<String>,
}

#[derive(Default)]
pub(super) enum Returned {
    #[default]
    Nothing,
    Output(Box<Output>),
    /// With the name of the agent that is gone.
    LostWithAgent(String, Box<Lost>),
    /// With the name of the framework that is gone.
    LostWithFramework(String, Box<Lost>),
    Disrupted(Disruption),
    Withdrawn(Vec<RequestStatus>),
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Returned::Output(Box::new(output)).into()
    }
}

impl From<Returned> for Outcome {
    fn from(returned: Returned) -> Self {
        Self { returned, warnings: Vec::new() }
    }
}

impl Outcome {
    fn warning(warnings: impl IntoIterator<Item = String>) -> Self {
        Self { warnings: warnings.into_iter().collect(), ..Self::default() }
    }
}

impl Caller<'_> {
    /// Makes a call that is neither part of a recording nor for a file, and answers it.
    #[cfg(feature = "service")]
    pub fn execute(&mut self, command: Command) -> Result<Reply> {
        if let Event::Allocate { .. } | Event::Place { .. } = command.event {
            return Err(Error::invalid(format_args!(
                "`{}` is the service's own to do",
                command.op()
            )));
        }
        self.check_cost(&command)?;
        self.call(command.event).map(|outcome| self.reply(outcome))
    }

    /// Refuses a new line whose constraints are past the limits on their total.
    pub(super) fn check_cost(&self, command: &Command) -> Result<()> {
        match &command.event {
            _ if command.is_stored => Ok(()),
            Event::AddFramework(spec) | Event::UpdateFramework(spec) => {
                ConstraintCost::check_framework(spec)
            }
            Event::Request(line) if line.has_constraints() => {
                ConstraintCost::check_request(&line.clone().try_into()?, None)
            }
            Event::Amend(line) if line.has_constraints() => {
                let framework = self.framework(&line.framework)?;
                let old = self.allocator.current_request(framework, &line.request)?;
                ConstraintCost::check_request(&line.clone().amend(old.clone())?, Some(&old))
            }
            _ => Ok(()),
        }
    }

    /// A call that fails has changed nothing, unless it is a round with decisions. The line may be
    /// a stored one, so its [cost](Self::check_cost) is not checked here.
    pub fn call(&mut self, event: Event) -> Result<Outcome> {
        if event.is_query() { self.query(event).map(Outcome::from) } else { self.change(event) }
    }

    fn query(&self, event: Event) -> Result<Output> {
        let (allocator, names) = (&*self.allocator, self.names());
        let answer = |json| Output::Query(Reply::new(json));
        Ok(match event {
            Event::Status {} => Output::Status(allocator.status()),
            Event::Forecast { framework: None, request: None, until } => {
                Output::Forecast(allocator.forecast_until(until.unwrap_or(Duration::MAX)))
            }
            Event::Forecast { framework: Some(framework), request: Some(request), until } => {
                Output::Forecast(vec![allocator.forecast_request(
                    self.framework(&framework)?,
                    &request,
                    until,
                )?])
            }
            Event::Forecast { .. } => {
                return Err(Error::invalid(
                    "a forecast of one `request` needs both that and its `framework`",
                ));
            }
            Event::Queue { role, limit } => {
                let limit = limit.unwrap_or(usize::MAX);
                let all = || Ok(allocator.queue(limit));
                answer(names.queue(&role.map_or_else(all, |role| allocator.queue_of(role, limit))?))
            }
            Event::Evictions { framework } => answer(names.evictions(framework.as_deref())),
            Event::Usage {} => answer(names.usage()),
            Event::Tasks { framework, agent } => {
                Output::Tasks(self.tasks(framework.as_deref(), agent.as_deref())?)
            }
            Event::Overdue {} => Output::Tasks(allocator.overdue()),
            Event::Victims {} => Output::Tasks(allocator.victims()),
            Event::Explain { framework, request } => {
                let framework = self.framework(&framework)?;
                let explanation = match &request {
                    Some(request) => allocator.explain_request(framework, request),
                    None => allocator.explain_offers(framework),
                }?;
                Output::Explanation { framework, request, explanation }
            }
            Event::Requests { framework } => {
                answer(names.requests(&allocator.requests(self.framework(&framework)?)?))
            }
            Event::Offers { framework } => {
                answer(names.offers(&allocator.offers(self.framework(&framework)?)?))
            }
            Event::Holdings { framework } => {
                answer(names.holdings(&allocator.holdings(self.framework(&framework)?)?))
            }
            Event::Agents { agent: Some(agent) } => answer(names.agents([self.agent(&agent)?])),
            Event::Agents { agent: None } => {
                answer(names.agents(allocator.agents().map(|(id, _)| id)))
            }
            Event::InverseAnswers { agent } => {
                answer(names.inverse_answers(&allocator.inverse_answers(self.agent(&agent)?)?))
            }
            Event::NextDeadline {} => answer(names.next_deadline()),
            Event::Save { .. } => return Err(Error::invalid("`save` may not write files here")),
            _ => unreachable!("only queries come here"),
        })
    }

    pub(super) fn save(&self, file: &str) -> Result<Outcome> {
        let failure =
            |error| Error::new(ErrorKind::Io, format_args!("cannot save {file:?}: {error}"));
        self.allocator.save_to_file(file).map(|()| Outcome::default()).map_err(failure)
    }

    /// Finishes or requeues the task or the request that a line names.
    fn end_tasks(&mut self, line: TasksEvent, is_requeued: bool) -> Result<()> {
        match (line.task, line.request, is_requeued) {
            (Some(task), None, false) => self.allocator.finish(self.task(&line.framework, &task)?),
            (Some(task), None, true) => self.allocator.requeue(self.task(&line.framework, &task)?),
            (None, Some(name), false) => {
                self.allocator.finish_request(self.framework(&line.framework)?, &name)
            }
            (None, Some(name), true) => {
                self.allocator.requeue_request(self.framework(&line.framework)?, &name)
            }
            _ => Err(Error::invalid("the line needs either a `task` or a `request`")),
        }
    }

    fn change(&mut self, event: Event) -> Result<Outcome> {
        match event {
            Event::Allocate { decisions: None } => {
                return Ok(Output::Offers(self.allocator.allocate()).into());
            }
            Event::Allocate { decisions: Some(decisions) } => {
                return Ok(Output::Offers(self.allocator.repeat_offers(decisions)?).into());
            }
            Event::Place { decisions: None } => {
                return Ok(Output::Placements(self.allocator.place()).into());
            }
            Event::Place { decisions: Some(decisions) } => {
                return Ok(Output::Placements(self.allocator.repeat_placements(decisions)?).into());
            }
            Event::Configure(change) => {
                self.allocator.configure(change.over(self.allocator.config())?)?;
                return Ok(Outcome::warning(self.allocator.config_warnings()));
            }
            Event::AddAgent {
                agent,
                resources,
                attributes,
                hostname,
                region,
                zone,
                used,
                taints,
                groups,
            } => {
                let entry = |Used { framework, role, resources }| {
                    let framework = self.framework(&framework)?;
                    Ok((framework, self.role(framework, role)?, resources))
                };
                let used = used.into_iter().map(entry).collect::<Result<_>>()?;
                let (slip, attributes) =
                    (self.check_total(&agent, &resources), attributes.unwrap_or_default());
                let spec = AgentSpec {
                    name: agent,
                    resources,
                    attributes,
                    hostname,
                    region,
                    zone,
                    used,
                    taints,
                    groups,
                };
                let id = self.allocator.add_agent(spec)?;
                return Ok(Outcome::warning(
                    [slip, self.check_attributes(id), self.check_groups(id)].into_iter().flatten(),
                ));
            }
            Event::UpdateAgent { agent, resources, attributes, taints, groups } => {
                let (id, mut outcome) = (self.agent(&agent)?, Outcome::default());
                // Nothing may have changed if the taints are refused.
                Taints::new(taints.iter().flatten())?;
                if let Some(total) = resources {
                    outcome.warnings.extend(self.check_total(&agent, &total));
                    outcome.returned = Returned::Disrupted(self.allocator.resize_agent(id, total)?);
                }
                if let Some(attributes) = attributes {
                    self.allocator.set_agent_attributes(id, attributes)?;
                    outcome.warnings.extend(self.check_attributes(id));
                }
                if let Some(taints) = taints {
                    self.allocator.set_agent_taints(id, taints)?;
                }
                if let Some(groups) = groups {
                    self.allocator.set_agent_groups(id, groups)?;
                    outcome.warnings.extend(self.check_groups(id));
                }
                return Ok(outcome);
            }
            Event::RemoveAgent { agent, requeue } => {
                let lost =
                    self.allocator.remove_agent_with(self.agent(&agent)?, requeue == Some(true))?;
                return Ok(Returned::LostWithAgent(agent, Box::new(lost)).into());
            }
            Event::ActivateAgent { agent } => self.allocator.activate_agent(self.agent(&agent)?),
            Event::DeactivateAgent { agent } => {
                self.allocator.deactivate_agent(self.agent(&agent)?)
            }
            Event::AddFramework(spec) => {
                let id = self.allocator.add_framework_at_any_cost(spec)?;
                return Ok(Outcome::warning(self.check_framework(id)));
            }
            Event::UpdateFramework(spec) => {
                let id = self.framework(&spec.name)?;
                let returned =
                    Returned::Withdrawn(self.allocator.update_framework_at_any_cost(id, spec)?);
                return Ok(Outcome { returned, ..Outcome::warning(self.check_framework(id)) });
            }
            Event::RemoveFramework { framework } => {
                let lost = self.allocator.remove_framework(self.framework(&framework)?)?;
                return Ok(Returned::LostWithFramework(framework, Box::new(lost)).into());
            }
            Event::ActivateFramework { framework } => {
                self.allocator.activate_framework(self.framework(&framework)?)
            }
            Event::DeactivateFramework { framework } => {
                self.allocator.deactivate_framework(self.framework(&framework)?)
            }
            // As in Mesos, an empty list means all roles.
            Event::Suppress { framework, roles } => self.allocator.set_suppressed(
                self.framework(&framework)?,
                roles.filter(|r| !r.is_empty()),
                true,
            ),
            Event::Revive { framework, roles } => self.allocator.set_suppressed(
                self.framework(&framework)?,
                roles.filter(|r| !r.is_empty()),
                false,
            ),
            Event::SetWeight { role, weight } => self.allocator.set_weight(role, weight),
            Event::SetOrdering { role, ordering } => self.allocator.set_ordering(role, ordering),
            Event::SetMinRuntime { role, seconds } => self.allocator.set_min_runtime(role, seconds),
            Event::MoveRole { role, to } => self.allocator.move_role(role, to),
            Event::SetQuota { role, guarantees, limits } => {
                let (guarantees, limits) =
                    (guarantees.unwrap_or_default(), limits.unwrap_or_default());
                self.allocator.set_quota(&role, Quota { guarantees, limits })?;
                return Ok(Outcome::warning(self.allocator.quota_warnings(&role.parse()?)));
            }
            Event::SetAllowlist { hostnames: Some(hostnames) } => {
                self.allocator.set_allowlist(hostnames)
            }
            Event::SetAllowlist { hostnames: None } => {
                self.allocator.clear_allowlist();
                Ok(())
            }
            Event::SetMaintenance { start: None, duration: Some(_), .. } => Err(Error::invalid(
                "`duration` needs a `start`; leave both out to clear maintenance",
            )),
            Event::SetMaintenance { agent, start, duration } => {
                let maintenance = start.map(|start| Maintenance::new(start, duration));
                self.allocator.set_maintenance(self.agent(&agent)?, maintenance)
            }
            Event::Advance { seconds } => self.allocator.advance(seconds),
            Event::Decline { framework, agent, role, round, refuse_seconds } => {
                let offer = self.offer(&framework, &agent, role.as_deref(), round)?;
                self.allocator.decline(offer, refuse_seconds)
            }
            Event::Accept {
                framework,
                agent,
                role,
                round,
                refuse_seconds,
                resources,
                operations,
            } => {
                let offer = self.offer(&framework, &agent, role.as_deref(), round)?;
                self.allocator.accept_with(
                    offer,
                    &operations,
                    &resources.unwrap_or_default(),
                    refuse_seconds,
                )
            }
            Event::DeclineAll { framework: Some(framework), refuse_seconds } => {
                self.allocator.decline_all_of(self.framework(&framework)?, refuse_seconds)
            }
            Event::DeclineAll { framework: None, refuse_seconds } => {
                self.allocator.decline_all(refuse_seconds);
                Ok(())
            }
            Event::Release { framework, agent, role, resources } => {
                let framework = self.framework(&framework)?;
                self.allocator.release(
                    framework,
                    self.role(framework, role)?,
                    self.agent(&agent)?,
                    &resources,
                )
            }
            Event::Apply { agent, operations } => {
                self.allocator.apply(self.agent(&agent)?, &operations)
            }
            Event::AnswerInverseOffer { framework, agent, accept, refuse_seconds } => {
                let (framework, agent) = (self.framework(&framework)?, self.agent(&agent)?);
                self.allocator.answer_inverse_offer(framework, agent, accept, refuse_seconds)
            }
            Event::Request(request) => self
                .allocator
                .request_at_any_cost(self.framework(&request.framework)?, request.try_into()?),
            Event::Amend(change) => {
                let framework = self.framework(&change.framework)?;
                let old = self.allocator.current_request(framework, &change.request)?;
                let (reach, is_whole) = (change.reach(), change.is_whole());
                let new = change.amend(old.clone())?;
                // A recorded line has all fields, of which earlier releases took any.
                if !is_whole {
                    check_reach(&old, &new)?;
                }
                self.allocator.amend_at_any_cost(framework, &old, new, reach)
            }
            Event::Adopt(task) => {
                let (framework, agent) =
                    (self.framework(&task.framework)?, self.agent(&task.agent)?);
                self.allocator.adopt(framework, task.into_adoption(agent)?).map(drop)
            }
            Event::Finish(line) => self.end_tasks(line, false),
            Event::Requeue(line) => self.end_tasks(line, true),
            Event::Stopping { framework, task } => {
                self.allocator.stopping(self.task(&framework, &task)?)
            }
            Event::Spare { framework, task, seconds } => {
                self.allocator.spare(self.task(&framework, &task)?, seconds)
            }
            Event::Withdraw { framework, request } => {
                self.allocator.withdraw(self.framework(&framework)?, &request)
            }
            Event::Piece { .. } => Err(Error::invalid("a `piece` cannot stand here")),
            _ => unreachable!("no query comes here"),
        }
        .map(|()| Outcome::default())
    }
}
