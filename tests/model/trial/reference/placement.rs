//! Requests, and the agent and resources that a task gets.

use std::collections::{BTreeMap, BTreeSet};

use fairshard::Strategy;

use super::super::bag::{Bag, Kind, Name, ONE, Piece, Role};
use super::super::call::*;
use super::quota::Ledger;
use super::{Agent, Purpose, Reference, Refused, constraints, require};

#[derive(Debug, Clone)]
pub struct Task {
    pub member: Member,
    pub ask: Ask,
    pub bag: Bag,
    pub is_victim: bool,
    /// The first task of its gang, or itself.
    pub(super) leader: TaskNo,
}

pub type Seats = Vec<(AgentNo, Bag)>;

impl Ask {
    /// The least that a task takes of each name.
    pub fn needs(&self) -> BTreeMap<Name, u64> {
        let named = self.shape.iter().map(|(kind, _)| (kind.name, self.shape.named(kind.name)));
        named.chain(self.all_of.map(|name| (name, ONE))).collect()
    }

    pub(super) fn batch(&self) -> usize {
        if self.gang { self.count as usize } else { 1 }
    }

    pub fn take(&self, free: &Bag) -> Option<Bag> {
        let (taken, lacking) = self.gather(free);
        let has_members = self.all_of.is_none_or(|name| taken.named(name) > 0);
        (lacking.is_empty() && has_members).then_some(taken)
    }

    /// What a task finds in `free`, what is reserved nearest to its role first, and what it lacks.
    pub(super) fn gather(&self, free: &Bag) -> (Bag, Bag) {
        let mut sources: Vec<_> =
            free.iter().filter(|(k, _)| serves_tasks(k) && k.is_usable_by(self.role)).collect();
        sources.sort_by_key(|(kind, _)| std::cmp::Reverse(kind.owner().map_or(0, str::len)));
        let (mut taken, mut lacking) = (Bag::default(), Bag::default());
        for (wanted, mut missing) in self.shape.iter() {
            for (kind, amount) in &sources {
                if kind.name == wanted.name && (wanted.is_scalar() || wanted.piece == kind.piece) {
                    let part = missing.min(*amount) / kind.grain() * kind.grain();
                    taken.put((*kind).clone(), part);
                    missing -= part;
                }
            }
            lacking.put(wanted.clone(), missing);
        }
        for (kind, amount) in sources.iter().filter(|(kind, _)| Some(kind.name) == self.all_of) {
            taken.put((*kind).clone(), *amount);
        }
        (taken, lacking)
    }
}

pub fn serves_tasks(kind: &Kind) -> bool {
    !kind.revocable && !matches!(kind.piece, Piece::Whole(_))
}

/// How `pack` ranks an agent, least first.
fn fullness(agent: &Agent, free: &Bag, ask: &Ask) -> [u64; 3] {
    let needs = ask.needs();
    let is_device =
        |k: &Kind| !matches!(k.piece, Piece::Port(_)) && !["cpus", "mem", "disk"].contains(&k.name);
    let devices =
        agent.machine.total.only(|kind| is_device(kind) && !needs.contains_key(kind.name));
    let unwanted: BTreeSet<_> = devices.iter().map(|(kind, _)| kind.name).collect();
    let step = |amount: u64| u64::from(amount.ilog2()) * 8 + ((amount * 8) >> amount.ilog2());
    let slack =
        needs.iter().map(|(name, need)| step(free.only(serves_tasks).named(name)) - step(*need));
    [unwanted.len() as u64, slack.clone().max().unwrap_or(0), slack.sum()]
}

fn is_within_quota(ledger: &Ledger, role: Role, taken: &Bag) -> bool {
    let plain = ledger.plain(taken);
    ledger.names.iter().all(|name| {
        let amount = plain.named(name);
        let unpromised = ledger.spare(name).saturating_sub(ledger.owed("", name));
        amount <= ledger.room(role, name) && amount <= ledger.claim(role, name) + unpromised
    })
}

impl Reference {
    pub(super) fn request(&mut self, number: FrameworkNo, ask: Ask) -> Result<(), Refused> {
        let framework = self.framework(number)?;
        require(framework.profile.roles.contains(ask.role) && ask.max_per_agent != Some(0))?;
        let old = framework.requests.iter().position(|old| old.name == ask.name);
        match old {
            Some(index) => framework.requests[index] = ask,
            None => framework.requests.push(ask),
        }
        framework.requests.retain(|ask| ask.count > 0);
        Ok(())
    }

    /// The requests of active frameworks, each framework's oldest first.
    pub fn waiting(&self) -> impl Iterator<Item = (FrameworkNo, &Ask)> + Clone {
        let active = self.frameworks.iter().filter(|(_, framework)| framework.active);
        active.flat_map(|(number, framework)| framework.requests.iter().map(|ask| (*number, ask)))
    }

    /// Where the request's next task, or its whole gang, would go without borrowing.
    /// Agents whose maintenance is announced are used only if the others will not do.
    pub fn seats(&self, framework: FrameworkNo, ask: &Ask, ledger: &Ledger) -> Option<Seats> {
        let is_coming = |window: fairshard::Maintenance| {
            window.start > self.now && window.duration.is_none_or(|duration| !duration.is_zero())
        };
        let is_clear = |agent: &Agent| !agent.maintenance.is_some_and(is_coming);
        self.seats_on(is_clear, framework, ask, ledger)
            .or_else(|| self.seats_on(|_| true, framework, ask, ledger))
    }

    fn seats_on(
        &self,
        accept: impl Fn(&Agent) -> bool,
        framework: FrameworkNo,
        ask: &Ask,
        ledger: &Ledger,
    ) -> Option<Seats> {
        let (mut ledger, mut seats) = (ledger.clone(), Seats::new());
        for _ in 0..ask.batch() {
            let candidates =
                self.agents.iter().filter(|(_, agent)| accept(agent)).filter_map(|(&number, _)| {
                    let bag = self.fit(framework, ask, number, &seats)?;
                    is_within_quota(&ledger, ask.role, &bag).then_some((number, bag))
                });
            let seat =
                candidates.min_by_key(|(number, _)| self.rank(framework, ask, *number, &seats))?;
            ledger.charge(ask.role, &seat.1);
            seats.push(seat);
        }
        Some(seats)
    }

    pub(super) fn free_after(&self, agent: AgentNo, seats: &Seats) -> Bag {
        let here = seats.iter().filter(|seat| seat.0 == agent);
        here.fold(self.agents[&agent].free(), |free, seat| free.minus(&seat.1))
    }

    pub(super) fn tasks_of(
        &self,
        framework: FrameworkNo,
        ask: &Ask,
        agent: AgentNo,
        seats: &Seats,
    ) -> u64 {
        let running = self.agents[&agent]
            .tasks
            .values()
            .filter(|t| t.member.0 == framework && t.ask.name == ask.name);
        (running.count() + seats.iter().filter(|seat| seat.0 == agent).count()) as u64
    }

    /// What one more task would take on an agent, quota aside.
    pub(super) fn fit(
        &self,
        framework: FrameworkNo,
        ask: &Ask,
        number: AgentNo,
        seats: &Seats,
    ) -> Option<Bag> {
        let agent = &self.agents[&number];
        let is_allowed = self.is_usable(agent)
            && constraints::admit(&ask.constraints, &agent.machine, Purpose::Placement)
            && ask
                .max_per_agent
                .is_none_or(|most| self.tasks_of(framework, ask, number, seats) < most);
        is_allowed.then(|| ask.take(&self.free_after(number, seats)))?
    }

    /// Least first. Ties go to the earliest agent.
    fn rank(&self, framework: FrameworkNo, ask: &Ask, number: AgentNo, seats: &Seats) -> Vec<u64> {
        let agent = &self.agents[&number];
        let value = |agent: &Agent, name: Name| {
            let zone = agent.machine.zone.filter(|_| name == "zone");
            constraints::attribute(&agent.machine, name).or(zone.map(Attribute::Text))
        };
        let mut rank = Vec::new();
        for depth in 1..=ask.spread_over.len() {
            let agrees = |other: &Agent| {
                ask.spread_over[..depth].iter().all(|n| value(other, n) == value(agent, n))
            };
            let group = self.agents.iter().filter(|(_, other)| agrees(other));
            rank.push(group.map(|(other, _)| self.tasks_of(framework, ask, *other, seats)).sum());
        }
        let all_tasks = agent.tasks.len() + seats.iter().filter(|seat| seat.0 == number).count();
        match ask.strategy {
            Strategy::Pack => rank.extend(fullness(agent, &self.free_after(number, seats), ask)),
            Strategy::Spread => {
                rank.extend([self.tasks_of(framework, ask, number, seats), all_tasks as u64])
            }
            _ => {}
        }
        rank
    }

    /// The same cluster with nothing held on it.
    pub fn emptied(&self) -> Self {
        let mut empty = self.clone();
        for agent in empty.agents.values_mut() {
            (agent.running, agent.offers, agent.tasks) = Default::default();
        }
        empty
    }
}
