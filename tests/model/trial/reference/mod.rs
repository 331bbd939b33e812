//! A slow, obvious allocator. It keeps lists and maps, and works out the rest when it is needed.

mod answers;
mod constraints;
mod offers;
mod order;
mod placement;
mod quota;
mod round;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairshard::{Maintenance, Ordering};

use super::bag::{Bag, Role};
use super::call::*;
use order::Node;
pub use order::Purpose;
pub use placement::Task;
pub use round::Placed;

/// A call that must fail and change nothing.
#[derive(Debug)]
pub struct Refused;

fn require(condition: bool) -> Result<(), Refused> {
    if condition { Ok(()) } else { Err(Refused) }
}

#[derive(Debug, Clone)]
pub struct Agent {
    pub machine: Machine,
    pub active: bool,
    pub running: BTreeMap<Member, Bag>,
    pub offers: BTreeMap<OfferNo, Offer>,
    pub tasks: BTreeMap<TaskNo, Task>,
    pub filters: Vec<Filter>,
    pub maintenance: Option<Maintenance>,
    pub notices: BTreeMap<FrameworkNo, Notice>,
}

#[derive(Debug, Clone)]
pub struct Offer {
    pub number: OfferNo,
    pub agent: AgentNo,
    pub member: Member,
    pub bag: Bag,
    made: Duration,
}

#[derive(Debug, Clone)]
pub struct Filter {
    member: Member,
    bag: Bag,
    deadline: Duration,
}

/// Where a framework stands with an agent's maintenance.
#[derive(Debug, Clone, Default)]
pub struct Notice {
    pub unanswered: bool,
    pub answer: Option<(bool, Duration)>,
    filtered_until: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct Framework {
    pub profile: Profile,
    pub active: bool,
    /// Oldest first.
    pub requests: Vec<Ask>,
    added: Duration,
}

/// What a call returns.
#[derive(Debug, Default)]
pub struct Outcome {
    pub offers: Vec<Offer>,
    pub inverse_offers: Vec<(AgentNo, FrameworkNo, Maintenance)>,
    /// Rescinded, or lost with their agent.
    pub ended_offers: Vec<Offer>,
    pub lost_tasks: Vec<TaskNo>,
}

#[derive(Debug, Clone, Default)]
pub struct Reference {
    pub settings: Settings,
    pub now: Duration,
    pub rounds: u64,
    pub agents: BTreeMap<AgentNo, Agent>,
    pub frameworks: BTreeMap<FrameworkNo, Framework>,
    pub quotas: BTreeMap<Role, Quota>,
    pub agents_made: usize,
    pub frameworks_made: usize,
    pub offers_made: usize,
    pub tasks_made: usize,
    /// Whether the latest placement round left victims running.
    had_victims: bool,
    allowlist: Option<Vec<String>>,
    weights: BTreeMap<Role, f64>,
    orderings: BTreeMap<Role, Ordering>,
    /// The role tree, with each node's grants.
    tree: BTreeMap<Node, u64>,
    rescinded: Vec<Offer>,
}

impl Agent {
    pub fn holdings(&self) -> impl Iterator<Item = (Member, &Bag)> {
        let running = self.running.iter().map(|(member, bag)| (*member, bag));
        let offered = self.offers.values().map(|offer| (offer.member, &offer.bag));
        running.chain(offered).chain(self.tasks.values().map(|task| (task.member, &task.bag)))
    }

    pub fn held(&self) -> Bag {
        self.holdings().fold(Bag::default(), |sum, (_, bag)| sum.plus(bag))
    }

    pub fn free(&self) -> Bag {
        self.machine.total.clone().minus(&self.held().only(|kind| !kind.shared))
    }
}

impl Reference {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.agents.values().flat_map(|agent| agent.offers.values())
    }

    pub fn tasks(&self) -> impl Iterator<Item = (&TaskNo, &Task)> {
        self.agents.values().flat_map(|agent| &agent.tasks)
    }

    pub fn is_open(&self, agent: &Agent) -> bool {
        let hostname = agent.machine.hostname.unwrap_or(&agent.machine.name);
        agent.active
            && self.allowlist.as_ref().is_none_or(|list| list.iter().any(|h| h == hostname))
    }

    /// Whether tasks may start on the agent. Maintenance stops tasks, but not offers.
    pub fn is_usable(&self, agent: &Agent) -> bool {
        let is_under_way = |window: Maintenance| {
            window.start <= self.now && window.duration.is_none_or(|d| self.now < window.start + d)
        };
        self.is_open(agent) && !agent.maintenance.is_some_and(is_under_way)
    }

    /// Any call but [`Call::Place`], which is followed task by task.
    pub fn call(&mut self, call: &Call) -> Result<Outcome, Refused> {
        let mut outcome = Outcome::default();
        match call.clone() {
            Call::AddAgent(machine, used) => self.add_agent(machine, used)?,
            Call::RemoveAgent(number) => {
                let agent = self.agents.remove(&number).ok_or(Refused)?;
                outcome.ended_offers = agent.offers.into_values().collect();
                self.rescinded.retain(|offer| offer.agent != number);
                outcome.lost_tasks = agent.tasks.into_keys().collect();
            }
            Call::SetAgentActive(agent, active) => self.agent(agent)?.active = active,
            Call::SetResources(agent, total) => {
                require(answers::has_unique_volume_ids(&total))?;
                self.agent(agent)?.machine.total = total;
            }
            Call::SetAttributes(agent, attributes) => {
                let agent = self.agent(agent)?;
                let mut old = std::mem::replace(&mut agent.machine.attributes, attributes.clone());
                let mut new = attributes;
                old.sort();
                new.sort();
                if old != new {
                    agent.filters.clear();
                    agent.notices.values_mut().for_each(|notice| notice.filtered_until = None);
                }
            }
            Call::SetAllowlist(hostnames) => self.allowlist = hostnames,
            Call::AddFramework(profile) => {
                require(self.frameworks.values().all(|other| other.profile.name != profile.name))?;
                require(is_consistent(&profile))?;
                let framework =
                    Framework { profile, active: true, requests: vec![], added: self.now };
                self.frameworks.insert(FrameworkNo(self.frameworks_made), framework);
                self.frameworks_made += 1;
                self.grow_tree();
            }
            Call::UpdateFramework(number, profile) => self.update_framework(number, profile)?,
            Call::RemoveFramework(number) => {
                self.frameworks.remove(&number).ok_or(Refused)?;
                self.rescinded.retain(|offer| offer.member.0 != number);
                self.drop_filters(number, |_| true);
                for agent in self.agents.values_mut() {
                    agent.running.retain(|member, _| member.0 != number);
                    agent.offers.retain(|_, offer| offer.member.0 != number);
                    agent.tasks.retain(|_, task| task.member.0 != number);
                    agent.notices.remove(&number);
                }
            }
            Call::SetFrameworkActive(number, active) => {
                self.framework(number)?.active = active;
                if !active {
                    self.drop_filters(number, |_| true);
                }
            }
            Call::Suppress(number, role) => {
                let roles = self.roles_meant(number, role)?;
                self.framework(number)?.profile.suppressed.extend(roles);
            }
            Call::Revive(number, role) => {
                let roles = self.roles_meant(number, role)?;
                self.framework(number)?.profile.suppressed.retain(|role| !roles.contains(role));
                self.drop_filters(number, |role| roles.contains(role));
            }
            Call::SetWeight(role, weight) => {
                require(is_role(role) && weight > 0.0)?;
                self.weights.insert(role, weight);
            }
            Call::SetQuota(role, quota) => self.set_quota(role, quota)?,
            Call::SetOrdering(role, ordering) => {
                require(is_role(role))?;
                self.orderings.insert(role, ordering);
            }
            Call::SetMaintenance(agent, maintenance) => {
                let agent = self.agent(agent)?;
                agent.maintenance = maintenance;
                agent.notices.clear();
            }
            Call::AnswerInverse(framework, agent, accept, refuse) => {
                let now = self.now;
                let notice = self.agent(agent)?.notices.get_mut(&framework).ok_or(Refused)?;
                require(notice.unanswered)?;
                let filtered_until = (!refuse.is_zero()).then_some(now + refuse.min(answers::YEAR));
                *notice = Notice { unanswered: false, answer: Some((accept, now)), filtered_until };
            }
            Call::Advance(by) => self.advance(by),
            Call::Allocate => outcome = self.allocate(),
            Call::Answer(reply, operations) => self.answer(&reply, &operations)?,
            Call::AnswerAll(replies) => self.answer_all(&replies)?,
            Call::DeclineAll(framework, refuse) => self.decline_all(framework, refuse)?,
            Call::Release(member, agent, bag) => self.release(member, agent, &bag)?,
            Call::Apply(agent, operations) => self.apply(agent, &operations)?,
            Call::Request(framework, ask) => self.request(framework, ask)?,
            Call::Finish(task) => {
                self.agents
                    .values_mut()
                    .find_map(|agent| agent.tasks.remove(&task))
                    .ok_or(Refused)?;
            }
            Call::Place => unreachable!("placement rounds go through `follow`"),
        }
        self.prune_tree();
        Ok(outcome)
    }

    fn agent(&mut self, number: AgentNo) -> Result<&mut Agent, Refused> {
        self.agents.get_mut(&number).ok_or(Refused)
    }

    fn framework(&mut self, number: FrameworkNo) -> Result<&mut Framework, Refused> {
        self.frameworks.get_mut(&number).ok_or(Refused)
    }

    fn add_agent(&mut self, machine: Machine, used: Vec<(Member, Bag)>) -> Result<(), Refused> {
        require(self.agents.values().all(|other| other.machine.name != machine.name))?;
        require(answers::has_unique_volume_ids(&machine.total))?;
        let mut agent = Agent {
            machine,
            active: true,
            running: BTreeMap::new(),
            offers: BTreeMap::new(),
            tasks: BTreeMap::new(),
            filters: Vec::new(),
            maintenance: None,
            notices: BTreeMap::new(),
        };
        for (member, bag) in &used {
            require(self.frameworks.contains_key(&member.0) && agent.free().contains(bag))?;
            require(bag.iter().all(|(kind, _)| kind.is_usable_by(member.1)))?;
            agent.running.entry(*member).or_default().add(bag);
        }
        for (member, _) in used {
            self.join(member);
            self.count_grant(member);
        }
        self.agents.insert(AgentNo(self.agents_made), agent);
        self.agents_made += 1;
        Ok(())
    }

    fn update_framework(&mut self, number: FrameworkNo, new: Profile) -> Result<(), Refused> {
        let framework = self.framework(number)?;
        require(framework.profile.name == new.name && is_consistent(&new))?;
        let old = std::mem::replace(&mut framework.profile, new.clone());
        framework.requests.retain(|ask| new.roles.contains(ask.role));
        let dropped = &(&old.roles - &new.roles) | &(&old.suppressed - &new.suppressed);
        self.drop_filters(number, |role| dropped.contains(role));
        self.grow_tree();
        Ok(())
    }

    fn roles_meant(
        &mut self,
        number: FrameworkNo,
        role: Option<Role>,
    ) -> Result<BTreeSet<Role>, Refused> {
        let roles = self.framework(number)?.profile.roles.clone();
        require(role.is_none_or(|role| roles.contains(role)))?;
        Ok(role.map_or(roles, |role| [role].into()))
    }

    /// Inverse filters have no role, and all go.
    fn drop_filters(&mut self, framework: FrameworkNo, in_role: impl Fn(Role) -> bool) {
        for agent in self.agents.values_mut() {
            agent
                .filters
                .retain(|filter| filter.member.0 != framework || !in_role(filter.member.1));
            agent.notices.entry(framework).and_modify(|notice| notice.filtered_until = None);
        }
    }
}

fn is_role(path: &str) -> bool {
    path == "*"
        || path
            .split('/')
            .all(|part| !["", ".", "..", "*"].contains(&part) && !part.starts_with('-'))
}

fn is_consistent(profile: &Profile) -> bool {
    let mut named =
        profile.min_allocatable.keys().chain(profile.constraints.keys()).chain(&profile.suppressed);
    profile.roles.iter().all(|role| is_role(role)) && named.all(|role| profile.roles.contains(role))
}
