//! The event log: one JSON object a line, each a call on an allocator. See `docs/event-log.md`.
//!
//! ```
//! use fairshard::Config;
//! use fairshard::log::Replay;
//!
//! let mut replay = Replay::new(Config::default());
//! replay.apply(r#"{"op":"add_agent","agent":"a","resources":"cpus:4"}"#)?;
//! replay.apply(r#"{"op":"add_framework","framework":"f"}"#)?;
//! let round = replay.apply(r#"{"op":"allocate"}"#)?.expect("a round has output");
//! assert_eq!(
//!     replay.render(&round),
//!     r#"{"round":1,"offers":[{"framework":"f","role":"*","agent":"a","resources":"cpus:4"}]}"#
//! );
//! # Ok::<(), fairshard::Error>(())
//! ```

mod line;
mod lookup;
mod render;
mod warnings;

pub use line::Line;

use self::warnings::{check_settings, describe_withdrawn, warning};
use crate::api::{Event, Used};
use crate::error::{Error, Result, check_length};
use crate::resources::{Name, Taints};
use crate::{
    AgentSpec, Allocator, Config, Explanation, Forecast, FrameworkId, Maintenance, OfferRound,
    Placement, PlacementRound, Quota, Status,
};

/// Runs an event log on an allocator. A line that fails changes nothing, and the next may follow.
#[derive(Debug)]
pub struct Replay {
    allocator: Allocator,
    /// No line has succeeded yet, so `configure` may still come.
    is_at_start: bool,
}

/// What a line gives back.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Output {
    /// From `allocate`.
    Offers(OfferRound),
    /// From `place`.
    Placements(PlacementRound),
    /// From `explain`.
    #[non_exhaustive]
    Explanation {
        /// Who asked.
        framework: FrameworkId,
        /// The request, unless it is about offers.
        request: Option<String>,
        /// The answer.
        explanation: Explanation,
    },
    /// From `status`.
    Status(Status),
    /// The line worked, but is probably a mistake or has cost tasks or requests.
    Warning(String),
    /// From `tasks`.
    Tasks(Vec<Placement>),
    /// From `forecast`.
    Forecast(Vec<Forecast>),
}

impl Replay {
    /// Starts on a new allocator. A `configure` line replaces all of `config` that changes answers.
    pub fn new(config: Config) -> Self {
        Allocator::new(config).into()
    }

    /// The allocator, as the lines so far have left it.
    pub fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    /// Ends the replay.
    pub fn into_allocator(self) -> Allocator {
        self.allocator
    }

    /// Parses and runs one line. Blank lines and comments do nothing.
    pub fn apply(&mut self, line: &str) -> Result<Option<Output>> {
        Line::parse(line)?.map_or(Ok(None), |line| self.run(line))
    }

    /// Runs a line that is already parsed.
    pub fn run(&mut self, line: Line) -> Result<Option<Output>> {
        let output = self.dispatch(line.event)?;
        self.is_at_start = false;
        Ok(output)
    }

    fn dispatch(&mut self, event: Event) -> Result<Option<Output>> {
        match event {
            Event::Allocate {} => return Ok(Some(Output::Offers(self.allocator.allocate()))),
            Event::Place {} => return Ok(Some(Output::Placements(self.allocator.place()))),
            Event::Status {} => return Ok(Some(Output::Status(self.allocator.status()))),
            Event::Forecast {} => return Ok(Some(Output::Forecast(self.allocator.forecast()))),
            Event::Tasks { framework, agent } => {
                return Ok(Some(Output::Tasks(
                    self.tasks(framework.as_deref(), agent.as_deref())?,
                )));
            }
            Event::Explain { framework, request } => {
                let framework = self.framework(&framework)?;
                let explanation = match &request {
                    Some(request) => self.allocator.explain_request(framework, request),
                    None => self.allocator.explain_offers(framework),
                }?;
                return Ok(Some(Output::Explanation { framework, request, explanation }));
            }
            Event::Configure(_) if !self.is_at_start => Err(Error::invalid(
                "`configure` must come first, and a restored allocator has its own",
            )),
            Event::Configure(config) => {
                config.region.iter().try_for_each(|region| check_length("region", region))?;
                config.fairness_exclude.iter().try_for_each(|name| Name::new(name).map(drop))?;
                config.check()?;
                config.check_topology()?;
                let Config { shards, parallel_threshold, .. } = *self.allocator.config();
                self.allocator.reconfigure(Config { shards, parallel_threshold, ..config });
                return Ok(warning(check_settings(self.allocator.config())));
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
                };
                let id = self.allocator.add_agent(spec)?;
                return Ok(warning([slip, self.check_attributes(id)]));
            }
            Event::UpdateAgent { agent, resources, attributes, taints } => {
                let (id, mut said) = (self.agent(&agent)?, Vec::new());
                // Nothing may have changed if the taints are refused.
                Taints::new(taints.iter().flatten())?;
                if let Some(total) = resources {
                    said.push(self.check_total(&agent, &total));
                    let hit = self.allocator.resize_agent(id, total)?;
                    said.extend(self.describe_loss(
                        "that hold what is gone",
                        &hit.tasks,
                        &hit.broken_gangs,
                    ));
                }
                if let Some(attributes) = attributes {
                    self.allocator.set_agent_attributes(id, attributes)?;
                    said.push(self.check_attributes(id));
                }
                if let Some(taints) = taints {
                    self.allocator.set_agent_taints(id, taints)?;
                }
                return Ok(warning(said));
            }
            Event::RemoveAgent { agent } => {
                let lost = self.allocator.remove_agent(self.agent(&agent)?)?;
                return Ok(warning(self.describe_loss(
                    "lost with the agent",
                    &lost.tasks,
                    &lost.broken_gangs,
                )));
            }
            Event::ActivateAgent { agent } => self.allocator.activate_agent(self.agent(&agent)?),
            Event::DeactivateAgent { agent } => {
                self.allocator.deactivate_agent(self.agent(&agent)?)
            }
            Event::AddFramework(spec) => {
                let id = self.allocator.add_framework(spec)?;
                return Ok(warning(self.check_framework(id)));
            }
            Event::UpdateFramework(spec) => {
                let id = self.framework(&spec.name)?;
                let withdrawn = describe_withdrawn(&self.allocator.replace_framework(id, spec)?);
                return Ok(warning(self.check_framework(id).into_iter().chain([withdrawn])));
            }
            Event::RemoveFramework { framework } => {
                self.allocator.remove_framework(self.framework(&framework)?).map(drop)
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
            Event::SetQuota { role, guarantees, limits } => {
                let (guarantees, limits) =
                    (guarantees.unwrap_or_default(), limits.unwrap_or_default());
                self.allocator.set_quota(role, Quota { guarantees, limits })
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
            Event::Request(request) => {
                self.allocator.request(self.framework(&request.framework)?, request.try_into()?)
            }
            Event::Amend(change) => {
                let (framework, name) =
                    (self.framework(&change.framework)?, change.request.clone());
                self.allocator.amend(framework, &name, change.into_change()?)
            }
            Event::Adopt(task) => {
                let (framework, agent) =
                    (self.framework(&task.framework)?, self.agent(&task.agent)?);
                self.allocator.adopt(framework, task.into_adoption(agent)).map(drop)
            }
            Event::Finish { framework, task } => {
                self.allocator.finish(self.task(&framework, &task)?)
            }
        }
        .map(|()| None)
    }
}

/// Goes on from where an allocator is, such as one that was restored.
impl From<Allocator> for Replay {
    fn from(allocator: Allocator) -> Self {
        Self { is_at_start: allocator.is_new(), allocator }
    }
}
