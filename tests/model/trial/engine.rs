//! Makes a history's calls on a real allocator.

use std::time::Duration;

use fairshard::{
    AgentId, AgentSpec, Allocator, Answer, Attributes, Config, Constraint, Constraints,
    FrameworkId, FrameworkSpec, Lost, OfferId, OfferRound, PlacementRound, Quantities, Quantity,
    Request, Shapes, TaskId,
};

use super::bag::{Amounts, Name};
use super::call::*;

/// The engine's ids, by the reference's numbers. Stale ones stay.
#[derive(Default)]
pub struct Ids {
    pub agents: Vec<AgentId>,
    pub frameworks: Vec<FrameworkId>,
    pub offers: Vec<OfferId>,
    pub tasks: Vec<TaskId>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Returned {
    Nothing,
    Agent(AgentId),
    Framework(FrameworkId),
    Lost(Lost),
    Offers(OfferRound),
    Placements(PlacementRound),
}

pub fn config(settings: &Settings) -> Config {
    let mut config = Config::default()
        .allocation_interval(settings.interval)
        .min_allocatable(shapes(&settings.min_allocatable))
        .fairness_exclude(settings.fairness_exclude.iter().copied())
        .filter_gpu_resources(settings.filter_gpu_resources)
        .role_ordering(settings.role_ordering)
        .ordering(settings.ordering)
        .seed(settings.seed)
        .shuffle_agents(settings.shuffle_agents)
        .preemption(settings.preemption);
    config = settings.region.into_iter().fold(config, Config::region);
    settings.offer_timeout.into_iter().fold(config, Config::offer_timeout)
}

pub fn make(allocator: &mut Allocator, ids: &Ids, call: &Call) -> fairshard::Result<Returned> {
    let (agent, framework) = (|a: &AgentNo| ids.agents[a.0], |f: &FrameworkNo| ids.frameworks[f.0]);
    match call {
        Call::AddAgent(machine, used) => {
            let spec = used.iter().fold(agent_spec(machine), |spec, ((f, role), bag)| {
                spec.used(framework(f), role, bag.to_resources())
            });
            return allocator.add_agent(spec).map(Returned::Agent);
        }
        Call::AddFramework(profile) => {
            return allocator.add_framework(framework_spec(profile)).map(Returned::Framework);
        }
        Call::RemoveAgent(a) => return allocator.remove_agent(agent(a)).map(Returned::Lost),
        Call::Allocate => return Ok(Returned::Offers(allocator.allocate())),
        Call::Place => return Ok(Returned::Placements(allocator.place())),
        Call::SetAgentActive(a, true) => allocator.activate_agent(agent(a))?,
        Call::SetAgentActive(a, false) => allocator.deactivate_agent(agent(a))?,
        Call::SetResources(a, total) => {
            drop(allocator.resize_agent(agent(a), total.to_resources())?)
        }
        Call::SetAttributes(a, list) => {
            allocator.set_agent_attributes(agent(a), attributes(list))?
        }
        Call::SetAllowlist(Some(hostnames)) => allocator.set_allowlist(hostnames)?,
        Call::SetAllowlist(None) => allocator.clear_allowlist(),
        Call::UpdateFramework(f, profile) => {
            drop(allocator.update_framework(framework(f), framework_spec(profile))?)
        }
        Call::RemoveFramework(f) => drop(allocator.remove_framework(framework(f))?),
        Call::SetFrameworkActive(f, true) => allocator.activate_framework(framework(f))?,
        Call::SetFrameworkActive(f, false) => allocator.deactivate_framework(framework(f))?,
        Call::Suppress(f, None) => allocator.suppress(framework(f))?,
        Call::Suppress(f, Some(role)) => allocator.suppress_role(framework(f), role)?,
        Call::Revive(f, None) => allocator.revive(framework(f))?,
        Call::Revive(f, Some(role)) => allocator.revive_role(framework(f), role)?,
        Call::SetWeight(role, weight) => allocator.set_weight(role, *weight)?,
        Call::SetQuota(role, Quota { guarantees, limits }) => {
            let quota = fairshard::Quota::default().guarantees(quantities(guarantees));
            allocator.set_quota(role, quota.limits(quantities(limits)))?;
        }
        Call::SetOrdering(role, ordering) => allocator.set_ordering(role, *ordering)?,
        Call::SetMaintenance(a, window) => allocator.set_maintenance(agent(a), *window)?,
        Call::AnswerInverse(f, a, accept, wait) => {
            allocator.answer_inverse_offer(framework(f), agent(a), *accept, refuse(wait))?;
        }
        Call::Advance(by) => allocator.advance(*by)?,
        Call::Answer(reply, list) => {
            let (offer, keep, wait) =
                (ids.offers[reply.offer.0], reply.keep.to_resources(), refuse(&reply.refuse));
            match (list.is_empty(), keep.is_empty()) {
                (true, true) => allocator.decline(offer, wait)?,
                (true, false) => allocator.accept(offer, &keep, wait)?,
                (false, _) => allocator.accept_with(offer, &operations(list), &keep, wait)?,
            }
        }
        Call::AnswerAll(replies) => {
            let answer = |r: &Reply| {
                Answer::accept(ids.offers[r.offer.0], r.keep.to_resources(), refuse(&r.refuse))
            };
            allocator.answer_all(&Vec::from_iter(replies.iter().map(answer)))?;
        }
        Call::DeclineAll(None, wait) => allocator.decline_all(refuse(wait)),
        Call::DeclineAll(Some(f), wait) => allocator.decline_all_of(framework(f), refuse(wait))?,
        Call::Release((f, role), a, bag) => {
            allocator.release(framework(f), role, agent(a), &bag.to_resources())?
        }
        Call::Apply(a, list) => allocator.apply(agent(a), &operations(list))?,
        Call::Request(f, ask) => allocator.request(framework(f), request(ask))?,
        Call::Finish(task) => allocator.finish(ids.tasks[task.0])?,
    }
    Ok(Returned::Nothing)
}

fn refuse(wait: &Duration) -> fairshard::Refuse {
    (*wait).into()
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}

fn quantities(amounts: &Amounts) -> Quantities {
    let entries =
        amounts.iter().map(|(name, n)| format!("{name}:{}", Quantity::from_thousandths(*n)));
    joined(entries, ";").parse().unwrap()
}

fn shapes(shapes: &[Amounts]) -> Shapes {
    joined(shapes.iter().map(|shape| quantities(shape).to_string()), "|").parse().unwrap()
}

fn attributes(list: &[(Name, Attribute)]) -> Attributes {
    let entries = list.iter().map(|(name, value)| match value {
        Attribute::Text(text) => format!("{name}:{text}"),
        Attribute::Scalar(value) => format!("{name}:{value}"),
        Attribute::Range(low, high) => format!("{name}:[{low}-{high}]"),
    });
    joined(entries, ";").parse().unwrap()
}

fn constraints(groups: &Groups) -> Constraints {
    let constraint = |rule: &Rule| {
        let constraint = match rule.test {
            Test::Exists => Constraint::exists(rule.field),
            Test::Equals(text) => Constraint::equals(rule.field, text),
            Test::Matches(pattern, _) => Constraint::matches(rule.field, pattern),
        };
        if rule.negated { constraint.unwrap().negated() } else { constraint.unwrap() }
    };
    Constraints::any(groups.iter().map(|group| group.iter().map(constraint))).unwrap()
}

fn operations(list: &[Operation]) -> Vec<fairshard::Operation> {
    let operation = |(verb, named): &Operation| match verb {
        Verb::Reserve => fairshard::Operation::Reserve(named.to_resources()),
        Verb::Unreserve => fairshard::Operation::Unreserve(named.to_resources()),
        Verb::CreateVolume => fairshard::Operation::CreateVolume(named.to_resources()),
        Verb::DestroyVolume => fairshard::Operation::DestroyVolume(named.to_resources()),
    };
    list.iter().map(operation).collect()
}

fn agent_spec(machine: &Machine) -> AgentSpec {
    let mut spec = AgentSpec::new(&machine.name, machine.total.to_resources());
    spec = machine.hostname.into_iter().fold(spec, AgentSpec::hostname);
    spec = machine.region.into_iter().fold(spec, AgentSpec::region);
    spec = machine.zone.into_iter().fold(spec, AgentSpec::zone);
    spec.attributes(attributes(&machine.attributes))
}

fn framework_spec(profile: &Profile) -> FrameworkSpec {
    let mut spec =
        FrameworkSpec::new(&profile.name).roles(&profile.roles).priority(profile.priority);
    spec = profile.suppressed.iter().fold(spec, FrameworkSpec::suppressed);
    spec = profile.capabilities.iter().copied().fold(spec, FrameworkSpec::capability);
    spec = profile
        .min_allocatable
        .iter()
        .fold(spec, |spec, (role, s)| spec.min_allocatable(role, shapes(s)));
    profile
        .constraints
        .iter()
        .fold(spec, |spec, (role, groups)| spec.constraints(role, constraints(groups)))
}

fn request(ask: &Ask) -> Request {
    let mut request = Request::new(ask.name, ask.shape.to_resources())
        .role(ask.role)
        .count(ask.count)
        .constraints(constraints(&ask.constraints))
        .strategy(ask.strategy);
    request = ask.all_of.into_iter().fold(request, Request::all_of);
    request = ask.spread_over.iter().copied().fold(request, Request::spread_over);
    request = ask.max_per_agent.into_iter().fold(request, Request::max_per_agent);
    request = if ask.gang { request.gang() } else { request };
    if ask.preemptible { request.preemptible() } else { request }
}
