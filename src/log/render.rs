//! Outputs and replies as JSON, with names for ids.

mod printed;

use self::printed::{Agent, Answered, Entry, Gang, Loss, Place, Printed, Start, Victim, waiting};
use super::call::{Outcome, Returned};
use super::{Caller, Output, Reply};
use crate::api::AdoptEvent;
use crate::{
    AgentId, Allocator, BrokenGang, FrameworkId, Holding, InverseAnswer, Lost, Offer, Placement,
    PlacementRound, Queued, RequestStatus, TaskStatus,
};

#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    allocator: &'a Allocator,
    /// The name of the agent or the framework that the call has removed.
    removed: Option<&'a str>,
}

impl Caller<'_> {
    pub(super) fn names(&self) -> Names<'_> {
        Names::of(self.allocator)
    }

    pub(super) fn reply(&self, Outcome { returned, warnings }: Outcome) -> Reply {
        let names = self.names();
        let (mut lost, mut disrupted, mut withdrawn) = Default::default();
        match &returned {
            Returned::Output(output) => return Reply::new(names.output(output)),
            Returned::LostWithAgent(name, all) | Returned::LostWithFramework(name, all) => {
                lost = Names { removed: Some(name), ..names }.lost(all);
            }
            Returned::Disrupted(hit) => disrupted = names.loss(&hit.tasks, &hit.broken_gangs),
            Returned::Withdrawn(requests) => withdrawn = waiting(requests),
            Returned::Nothing => {}
        }
        let mut reply =
            Reply::new(Printed::Done { ok: true, lost, disrupted, withdrawn }.to_json());
        reply.warning = (!warnings.is_empty()).then(|| warnings.join("; "));
        reply
    }
}

impl<'a> Names<'a> {
    pub fn of(allocator: &'a Allocator) -> Self {
        Self { allocator, removed: None }
    }

    fn framework(self, id: FrameworkId) -> Entry<'a> {
        Entry { framework: self.allocator.framework_name(id).or(self.removed), ..Entry::default() }
    }

    fn on_agent(self, framework: FrameworkId, agent: AgentId) -> Entry<'a> {
        Entry {
            agent: self.allocator.agent_name(agent).or(self.removed),
            ..self.framework(framework)
        }
    }

    fn task_name(self, task: &Placement) -> Entry<'a> {
        Entry { task: Some(task.name()), ..self.framework(task.framework) }
    }

    fn tasks(self, tasks: &'a [Placement]) -> Vec<Entry<'a>> {
        let entry = |task: &'a Placement| Entry {
            role: Some(&task.role),
            request: Some(&task.request),
            task: Some(task.name()),
            resources: Some(&task.resources),
            fractions: task.fractions.named(),
            part: task.part(),
            ..self.on_agent(task.framework, task.agent)
        };
        tasks.iter().map(entry).collect()
    }

    fn offer_entries(self, offers: &'a [Offer]) -> Vec<Entry<'a>> {
        let entry = |Offer { framework, role, agent, resources, .. }: &'a Offer| Entry {
            role: Some(role),
            resources: Some(resources),
            ..self.on_agent(*framework, *agent)
        };
        offers.iter().map(entry).collect()
    }

    fn holding_entries(self, holdings: &'a [Holding]) -> Vec<Entry<'a>> {
        let entry = |Holding { framework, role, agent, resources }: &'a Holding| Entry {
            role: Some(role),
            resources: Some(resources),
            ..self.on_agent(*framework, *agent)
        };
        holdings.iter().map(entry).collect()
    }

    /// The tasks with all that is known of them, as lines of `adopt` give it.
    fn statuses(self, tasks: &[Placement]) -> Vec<AdoptEvent> {
        let entry = |status: TaskStatus| {
            let (task, allocator) = (&status.placement, self.allocator);
            let (request, priority) = (Some(task.request.to_string()), Some(status.priority()));
            let preemptible = Some(status.is_preemptible());
            let names =
                (allocator.framework_name(task.framework)?, allocator.agent_name(task.agent)?);
            let mut entry = AdoptEvent::new(names.0, names.1, status.into());
            (entry.request, entry.priority, entry.preemptible) = (request, priority, preemptible);
            Some(entry)
        };
        tasks.iter().filter_map(|task| entry(self.allocator.task(task.task)?)).collect()
    }

    fn gangs(self, gangs: &'a [BrokenGang]) -> Vec<Gang<'a>> {
        let gang = |gang: &'a BrokenGang| Gang {
            request: Entry { request: Some(&gang.request), ..self.framework(gang.framework) },
            minimum: gang.minimum,
            tasks: self.tasks(&gang.tasks),
        };
        gangs.iter().map(gang).collect()
    }

    fn loss(self, tasks: &'a [Placement], gangs: &'a [BrokenGang]) -> Loss<'a> {
        Loss { tasks: self.tasks(tasks), broken_gangs: self.gangs(gangs), ..Loss::default() }
    }

    fn lost(self, lost: &'a Lost) -> Loss<'a> {
        Loss {
            offers: self.offer_entries(&lost.offers),
            rescinded: self.offer_entries(&lost.rescinded),
            holdings: self.holding_entries(&lost.holdings),
            ..self.loss(&lost.tasks, &lost.broken_gangs)
        }
    }

    fn placements(self, round: &'a PlacementRound) -> Printed<'a> {
        let victims = round.evictions.iter().map(|eviction| Victim {
            task: self.task_name(&eviction.task),
            cause: eviction.cause,
            r#for: Entry {
                request: Some(&eviction.for_request),
                ..self.framework(eviction.for_framework)
            },
        });
        Printed::Placements {
            round: round.number,
            placements: self.tasks(&round.placements),
            preemptions: victims.collect(),
            overdue: round.overdue.iter().map(|task| self.task_name(task)).collect(),
            broken_gangs: self.gangs(&round.broken_gangs),
        }
    }

    pub fn output(self, output: &'a Output) -> String {
        let printed = match output {
            Output::Offers(round) => Printed::OfferRound {
                round: round.number,
                offers: self.offer_entries(&round.offers),
                inverse_offers: round
                    .inverse_offers
                    .iter()
                    .map(|o| self.on_agent(o.framework, o.agent))
                    .collect(),
                rescinded: self.offer_entries(&round.rescinded),
            },
            Output::Placements(round) => self.placements(round),
            Output::Tasks(tasks) => Printed::Tasks { tasks: self.statuses(tasks) },
            Output::Explanation { framework, request, explanation } => Printed::Explanation {
                subject: Entry { request: request.as_deref(), ..self.framework(*framework) },
                data: explanation,
                explanation: explanation.to_string(),
            },
            Output::Forecast(forecasts) => {
                let starts = forecasts.iter().map(|f| Start {
                    request: Entry { request: Some(&f.request), ..self.framework(f.framework) },
                    starts_at: f.starts_at,
                });
                Printed::Forecast { forecast: starts.collect() }
            }
            Output::Status(status) => Printed::Status { status },
            Output::Warning(warning) => Printed::Warning { warning },
            Output::Query(reply) => return reply.to_string(),
        };
        printed.to_json()
    }

    pub fn requests(self, requests: &[RequestStatus]) -> String {
        Printed::Requests { requests: waiting(requests) }.to_json()
    }

    pub fn offers(self, offers: &'a [Offer]) -> String {
        Printed::Offers { offers: self.offer_entries(offers) }.to_json()
    }

    pub fn holdings(self, holdings: &'a [Holding]) -> String {
        Printed::Holdings { holdings: self.holding_entries(holdings) }.to_json()
    }

    pub fn agents(self, ids: impl IntoIterator<Item = AgentId>) -> String {
        let booked = self.allocator.booked_agents();
        let agents = ids.into_iter().filter_map(|id| self.allocator.agent(id));
        let agents = agents.map(|agent| Agent::new(booked.binary_search(&agent.id).is_ok(), agent));
        Printed::Agents { agents: agents.collect() }.to_json()
    }

    pub fn inverse_answers(self, answers: &[InverseAnswer]) -> String {
        let answered = |&InverseAnswer { framework, accepted, at }| Answered {
            framework: self.framework(framework),
            accepted,
            at,
        };
        Printed::InverseAnswers { inverse_answers: answers.iter().map(answered).collect() }
            .to_json()
    }

    pub fn queue(self, queue: &'a [Queued]) -> String {
        let place = |queued: &'a Queued| Place {
            request: Entry {
                role: Some(&queued.role),
                request: Some(&queued.request),
                ..self.framework(queued.framework)
            },
            wanted: queued.wanted,
            since: queued.since,
            starts_at: queued.starts_at,
            cause: queued.cause,
        };
        Printed::Queue { queue: queue.iter().map(place).collect() }.to_json()
    }

    /// The `framework` need not exist any more.
    pub fn evictions(self, framework: Option<&str>) -> String {
        let own = self
            .allocator
            .evictions()
            .filter(|past| framework.is_none_or(|name| *past.framework == *name));
        Printed::Evictions { evictions: own.collect() }.to_json()
    }

    pub fn usage(self) -> String {
        Printed::Usage { usage: self.allocator.usage() }.to_json()
    }

    pub fn next_deadline(self) -> String {
        Printed::NextDeadline { next_deadline: self.allocator.next_deadline() }.to_json()
    }
}
