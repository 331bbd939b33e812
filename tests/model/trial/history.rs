//! Draws the next call of a history. It reads the reference, so that most calls are valid.

use std::time::Duration;

use fairshard::Maintenance;

use super::bag::{Bag, Name, ONE, Role};
use super::call::*;
use super::reference::{Offer, Reference};
use super::values::scalar;
use crate::choices::Choices;

/// What a history dwells on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Theme {
    /// All of offer rounds, on a few agents.
    Offers,
    /// Nested guarantees and limits.
    Quota,
    /// Dozens of frameworks that decline ever different parts of one or two agents.
    Filters,
    /// Hundreds of agents that come and go.
    Churn,
    /// Requests, without preemption.
    Placement,
    /// The same, among offer rounds.
    Mixed,
    /// The same, with preemption.
    Contention,
}

#[derive(Clone, Copy)]
enum Subject {
    Agent,
    Framework,
    Policy,
    Quota,
    Maintenance,
    Clock,
    Allocate,
    Answer,
    Release,
    Apply,
    Request,
    Place,
    Finish,
    Mistake,
}

impl Theme {
    pub const ALL: [Self; 7] = [
        Self::Offers,
        Self::Quota,
        Self::Filters,
        Self::Churn,
        Self::Placement,
        Self::Mixed,
        Self::Contention,
    ];

    pub fn steps(self) -> usize {
        match self {
            Self::Filters => 400,
            Self::Churn => 700,
            _ => 120,
        }
    }

    fn subjects(self) -> &'static [(Subject, usize)] {
        use Subject::*;
        #[rustfmt::skip]
        let odds: &[_] = match self {
            Self::Offers => &[(Allocate, 10), (Answer, 16), (Clock, 5), (Release, 4), (Agent, 5), (Framework, 7),
                (Policy, 2), (Quota, 1), (Maintenance, 4), (Apply, 3), (Mistake, 2)],
            Self::Quota => &[(Allocate, 10), (Answer, 12), (Clock, 3), (Release, 5), (Agent, 4), (Framework, 4),
                (Policy, 1), (Quota, 9), (Apply, 2), (Mistake, 1)],
            Self::Filters => &[(Allocate, 4), (Clock, 3), (Release, 6), (Framework, 2)],
            Self::Churn => &[(Agent, 60), (Allocate, 3), (Answer, 10), (Clock, 2), (Release, 2), (Framework, 3),
                (Policy, 1), (Quota, 1), (Maintenance, 1), (Request, 2), (Place, 1), (Finish, 2)],
            Self::Placement => &[(Place, 10), (Request, 12), (Finish, 12), (Agent, 4), (Framework, 3), (Policy, 3),
                (Quota, 2), (Clock, 1), (Apply, 1), (Maintenance, 1), (Mistake, 1)],
            Self::Contention => &[(Place, 16), (Request, 16), (Finish, 8), (Allocate, 1), (Answer, 6),
                (Release, 3), (Agent, 2), (Framework, 2), (Policy, 2), (Quota, 3), (Clock, 4)],
            Self::Mixed => &[(Place, 12), (Request, 12), (Finish, 10), (Allocate, 3), (Answer, 8),
                (Release, 3), (Agent, 3), (Framework, 3), (Policy, 2), (Quota, 3), (Clock, 4), (Maintenance, 1)],
        };
        odds
    }
}

pub struct History<'a> {
    pub choices: Choices<'a>,
    pub settings: Settings,
    theme: Theme,
    plain: bool,
    first_agents: usize,
    first_frameworks: usize,
}

impl<'a> History<'a> {
    pub fn new(theme: Theme, mut choices: Choices<'a>) -> Self {
        let mut settings = choices.settings();
        let (agents, frameworks) = match theme {
            Theme::Filters => (choices.between(1, 2), choices.of(&[32, 40, 70])),
            Theme::Churn => (choices.between(150, 280), choices.between(2, 6)),
            Theme::Contention => (choices.between(1, 4), choices.between(3, 6)),
            _ => (choices.between(1, 10), choices.between(1, 6)),
        };
        settings.preemption = theme == Theme::Contention;
        let (first_agents, first_frameworks) = (agents as usize, frameworks as usize);
        Self { plain: choices.one_in(3), choices, settings, theme, first_agents, first_frameworks }
    }

    pub fn next(&mut self, state: &Reference) -> Call {
        if state.frameworks_made < self.first_frameworks {
            return self.add_framework(state);
        }
        if state.agents_made < self.first_agents {
            return self.add_agent(state);
        }
        if self.theme == Theme::Filters && !self.choices.one_in(8) {
            return self.nibble(state).unwrap_or(Call::Allocate);
        }
        let subjects = self.theme.subjects().iter();
        let subject = self.choices.any(subjects.flat_map(|&(subject, odds)| vec![subject; odds]));
        self.about(subject.unwrap(), state).unwrap_or(match self.theme {
            Theme::Placement | Theme::Mixed | Theme::Contention => Call::Place,
            _ => Call::Allocate,
        })
    }

    fn about(&mut self, subject: Subject, state: &Reference) -> Option<Call> {
        let c = &mut self.choices;
        Some(match subject {
            Subject::Agent => self.agent_call(state)?,
            Subject::Framework => self.framework_call(state)?,
            Subject::Answer => self.answer(state)?,
            Subject::Mistake => self.mistake(state)?,
            // The reference cannot tell which agents a claim keeps from being offered.
            Subject::Allocate if state.may_have_bookings() => Call::Place,
            Subject::Allocate => Call::Allocate,
            Subject::Place => Call::Place,
            Subject::Clock => Call::Advance(c.wait()),
            Subject::Quota => Call::SetQuota(c.named_role(), c.quota()),
            Subject::Policy => match c.below(8) {
                0..4 => Call::SetWeight(c.role(), c.of(&[2.0, 0.5, 1.0, 3.0])),
                4..6 => Call::SetOrdering(c.role(), c.ordering()),
                _ => {
                    let names = state.agents.values().map(|agent| agent.machine.name.clone());
                    let names = names.chain(["h1".into()]);
                    Call::SetAllowlist(c.maybe(2, |c| names.filter(|_| !c.one_in(4)).collect()))
                }
            },
            Subject::Maintenance => {
                let notices = state
                    .agents
                    .iter()
                    .flat_map(|(number, a)| a.notices.iter().map(move |n| (*number, n)));
                match c.any(notices).filter(|_| !c.one_in(5)) {
                    Some((agent, (framework, _))) => {
                        Call::AnswerInverse(*framework, agent, c.one_in(2), c.refusal())
                    }
                    None => {
                        let window = Maintenance::new(c.wait(), c.maybe(2, Choices::wait));
                        Call::SetMaintenance(
                            *c.any(state.agents.keys())?,
                            (!c.one_in(5)).then_some(window),
                        )
                    }
                }
            }
            Subject::Release => {
                let running = state
                    .agents
                    .iter()
                    .flat_map(|(number, a)| a.running.iter().map(move |r| (*number, r)));
                let (agent, (member, bag)) = c.any(running)?;
                let part = Some(c.part(bag)).filter(|part| !part.is_empty() && c.one_in(2));
                Call::Release(*member, agent, part.unwrap_or(bag.clone()))
            }
            Subject::Apply => {
                let (number, agent) = c.any(&state.agents)?;
                let role = c.named_role();
                Call::Apply(
                    *number,
                    c.list(1, 2, |c| c.operation(&agent.free(), role))
                        .into_iter()
                        .flatten()
                        .collect(),
                )
            }
            Subject::Request => {
                let (number, framework) = c.any(&state.frameworks)?;
                let again = c.maybe(3, |c| c.any(&framework.requests)).flatten();
                let role = *c.any(&framework.profile.roles)?;
                let mut ask = c.ask(role);
                if self.theme == Theme::Contention && !c.one_in(4) {
                    // Small tasks that can run anywhere fill the cluster, so others must make room.
                    let shape = Bag::from_iter([scalar("cpus", c.of(&[500, 1000, 1000]))]);
                    ask =
                        Ask { shape, all_of: None, constraints: vec![], preemptible: true, ..ask };
                }
                Call::Request(
                    *number,
                    again.map_or(ask.clone(), |old| Ask { count: ask.count, ..old.clone() }),
                )
            }
            Subject::Finish => {
                let victim = c.any(state.tasks().filter(|(_, task)| task.is_victim));
                Call::Finish(*victim.or_else(|| c.any(state.tasks()))?.0)
            }
        })
    }

    /// Names come back after their owner has gone, and sort otherwise than they were added.
    fn add_framework(&mut self, state: &Reference) -> Call {
        let names = (self.choices.below(12)..).map(|number| format!("f{number}"));
        let name =
            { names }.find(|name| state.frameworks.values().all(|f| f.profile.name != *name));
        Call::AddFramework(self.choices.profile(name.unwrap()))
    }

    fn add_agent(&mut self, state: &Reference) -> Call {
        let c = &mut self.choices;
        let number = if c.one_in(8) { c.below(state.agents_made + 1) } else { state.agents_made };
        let machine = c.machine(format!("a{number}"), self.plain);
        let mut used = Vec::new();
        while let Some((number, framework)) =
            c.maybe(6, |c| c.any(&state.frameworks)).flatten().filter(|_| used.len() < 3)
        {
            let role = c
                .any(framework.profile.roles.iter().copied())
                .filter(|_| !c.one_in(5))
                .unwrap_or(c.role());
            let part = c.part(&machine.total.only(|kind| kind.is_usable_by(role)));
            used.extend((!part.is_empty()).then_some(((*number, role), part)));
        }
        Call::AddAgent(machine, used)
    }

    fn agent_call(&mut self, state: &Reference) -> Option<Call> {
        let c = &mut self.choices;
        let Some((&number, agent)) = c.any(&state.agents) else {
            return Some(self.add_agent(state));
        };
        Some(match c.below(12) {
            0..4 => self.add_agent(state),
            4..7 => Call::RemoveAgent(number),
            7 => Call::SetAgentActive(number, c.one_in(3)),
            8 => Call::SetAgentActive(
                *c.any(state.agents.iter().filter(|(_, a)| !a.active))?.0,
                true,
            ),
            9 if c.one_in(2) => Call::SetAttributes(
                number,
                agent.machine.attributes.iter().rev().copied().collect(),
            ),
            9 => Call::SetAttributes(number, c.attributes()),
            10 => Call::SetResources(
                number,
                c.part(&agent.machine.total).plus(&Bag::from_iter([scalar("cpus", ONE)])),
            ),
            _ => Call::SetResources(number, c.total(self.plain)),
        })
    }

    fn framework_call(&mut self, state: &Reference) -> Option<Call> {
        let c = &mut self.choices;
        let Some((&number, framework)) = c.any(&state.frameworks) else {
            return Some(self.add_framework(state));
        };
        let role = c.maybe(2, |c| c.any(framework.profile.roles.iter().copied())).flatten();
        Some(match c.below(13) {
            0..3 => Call::Revive(number, role),
            3..5 => self.add_framework(state),
            5 => Call::RemoveFramework(number),
            6 => Call::Suppress(number, role),
            7 => Call::SetFrameworkActive(number, c.one_in(4)),
            8 => Call::SetFrameworkActive(
                *c.any(state.frameworks.iter().filter(|(_, f)| !f.active))?.0,
                true,
            ),
            9 | 10 => Call::UpdateFramework(number, c.profile(framework.profile.name.clone())),
            _ => {
                let mut profile = c.profile(framework.profile.name.clone());
                profile.roles.extend(&framework.profile.roles);
                Call::UpdateFramework(number, profile)
            }
        })
    }

    fn reply(&mut self, offer: &Offer) -> Reply {
        let c = &mut self.choices;
        Reply {
            offer: offer.number,
            keep: c.maybe(2, |c| c.part(&offer.bag)).unwrap_or_default(),
            refuse: c.refusal(),
        }
    }

    fn answer(&mut self, state: &Reference) -> Option<Call> {
        let offer = self.choices.any(state.offers())?;
        let mut reply = self.reply(offer);
        let c = &mut self.choices;
        Some(match c.below(10) {
            0..3 => Call::Answer(reply, vec![]),
            3 => Call::DeclineAll(None, reply.refuse),
            4 => Call::DeclineAll(Some(offer.member.0), reply.refuse),
            5..7 => {
                let mut replies: Vec<_> = state.offers().map(|offer| self.reply(offer)).collect();
                replies.retain(|_| !self.choices.one_in(6));
                let first = self.choices.below(replies.len() + 1);
                replies.rotate_left(first);
                let too_much = Reply { keep: offer.bag.clone().plus(&offer.bag), ..reply.clone() };
                replies.extend(self.choices.maybe(8, |c| c.of(&[reply, too_much])));
                Call::AnswerAll(replies)
            }
            _ => {
                // Each operation is drawn on what those before it have made.
                let (mut operations, mut pool) = (Vec::new(), offer.bag.clone());
                for _ in 0..c.between(1, 3) {
                    operations.extend(c.operation(&pool, offer.member.1));
                    pool = state.offer_after(offer, &operations).unwrap_or(pool);
                }
                reply.keep = c.maybe(2, |c| c.part(&pool)).unwrap_or_default();
                Call::Answer(reply, operations)
            }
        })
    }

    /// Keeps or frees a crumb, so that filters differ and few of them contain what is free.
    fn nibble(&mut self, state: &Reference) -> Option<Call> {
        let c = &mut self.choices;
        let offer = c.any(state.offers())?;
        let name: Name = c.of(&["cpus", "mem"]);
        let crumb = c.between(1, 9);
        let keep = offer.bag.only(|kind| kind.name == name).cut(|_| crumb);
        let keep = if c.one_in(3) { Bag::default() } else { keep };
        let refuse = Duration::from_secs(c.of(&[1000, 1000, 60, 40, 10]));
        Some(Call::Answer(Reply { offer: offer.number, keep, refuse }, vec![]))
    }

    /// A call with an id that may be stale, or with an argument that is wrong.
    fn mistake(&mut self, state: &Reference) -> Option<Call> {
        let c = &mut self.choices;
        let agent = AgentNo(c.any(0..state.agents_made)?);
        let framework = FrameworkNo(c.any(0..state.frameworks_made)?);
        let (role, bad_role): (Role, Role) = (c.role(), c.of(&["eng//a", "-x", "eng/..", "eng/*"]));
        let plenty = Bag::from_iter([scalar("cpus", 99 * ONE)]);
        let name =
            state.frameworks.get(&framework).map_or("stranger".into(), |f| f.profile.name.clone());
        let mut profile = c.profile(name);
        Some(match c.below(16) {
            0 => Call::RemoveAgent(agent),
            1 => Call::SetResources(agent, plenty),
            2 => Call::Revive(framework, Some(role)),
            3 => Call::Suppress(framework, Some(role)),
            4 => Call::Release((framework, role), agent, plenty),
            5 => Call::AddFramework(profile),
            6 => {
                profile.roles.insert(bad_role);
                Call::UpdateFramework(framework, profile)
            }
            7 => {
                profile.suppressed.insert(role);
                Call::UpdateFramework(framework, profile)
            }
            8 => Call::SetWeight(role, c.of(&[0.0, -1.0, f64::NAN])),
            9 => Call::SetQuota(bad_role, c.quota()),
            10 => Call::AnswerInverse(framework, agent, true, c.wait()),
            11 => Call::Finish(TaskNo(c.any(0..state.tasks_made)?)),
            12 => Call::AddAgent(c.machine("new".into(), false), vec![((framework, role), plenty)]),
            13 => Call::DeclineAll(Some(framework), c.wait()),
            _ => {
                let (offer, keep) =
                    (OfferNo(c.any(0..state.offers_made)?), c.of(&[Bag::default(), plenty]));
                Call::Answer(Reply { offer, keep, refuse: c.wait() }, vec![])
            }
        })
    }
}
