//! The hold: who may take it, which agents it covers, and when it ends.

use std::collections::BTreeSet;

use fairshard::{Ordering, RoleOrdering};

use super::super::bag::{Kind, Name, lineage};
use super::super::call::{AgentNo, Ask, FrameworkNo};
use super::placement::{Seats, serves_tasks};
use super::quota::Ledger;
use super::{Purpose, Reference, constraints};

/// The default is no hold.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub holder: Option<(FrameworkNo, Name)>,
    pub agents: BTreeSet<AgentNo>,
}

impl Hold {
    pub fn keeps_out(&self, framework: FrameworkNo, ask: &Ask, agent: AgentNo) -> bool {
        self.agents.contains(&agent) && self.holder != Some((framework, ask.name))
    }
}

/// An agent that could take some of a request's tasks if nothing else ran there.
struct Host {
    agent: AgentNo,
    tasks: usize,
    /// The greatest fraction that is missing of any name, for that many tasks.
    lack: f64,
}

impl Reference {
    pub(super) fn holder(&self, hold: &Hold) -> Option<(FrameworkNo, &Ask)> {
        self.waiting().find(|(framework, ask)| hold.holder == Some((*framework, ask.name)))
    }

    /// Ends a hold whose request no longer waits.
    pub(super) fn end_idle_holds(&mut self) {
        let holds = std::mem::take(&mut self.holds).into_iter();
        self.holds =
            holds.map(|h| if self.holder(&h).is_some() { h } else { Hold::default() }).collect();
    }

    pub(super) fn may_hold(&self, framework: FrameworkNo, ask: &Ask, ledger: &Ledger) -> bool {
        let since = self.waiting_since[&(framework, ask.name)];
        self.settings.hold_after.is_some_and(|wait| since + wait <= self.now)
            && self.hold_for(framework, ask, ledger).holder.is_some()
    }

    /// The hold with its agents chosen afresh, as they are in each round.
    pub fn renewed(&self, hold: &Hold) -> Hold {
        let renew = |(framework, ask)| self.hold_for(framework, ask, &self.task_ledger());
        self.holder(hold).map(renew).unwrap_or_default()
    }

    /// It is no hold if quota stops the request, or if no agents would suffice.
    pub(super) fn hold_for(&self, framework: FrameworkNo, ask: &Ask, ledger: &Ledger) -> Hold {
        if self.is_stopped_by_quota(ask, ledger) {
            return Hold::default();
        }
        let mut hosts = self.hosts(framework, ask);
        hosts.sort_by(|a, b| a.lack.total_cmp(&b.lack));
        let fewest =
            (1..=hosts.len()).find_map(|count| first_that_suffice(&hosts, count, ask.batch()));
        let hold = |agents| Hold { holder: Some((framework, ask.name)), agents };
        fewest.map(hold).unwrap_or_default()
    }

    /// Whether the batch would still be refused once others' tasks had left the agents.
    fn is_stopped_by_quota(&self, ask: &Ask, ledger: &Ledger) -> bool {
        let is_own = |kind: &Kind| lineage(ask.role).any(|role| kind.owner() == Some(role));
        let totals = || self.agents.values().map(|agent| &agent.machine.total);
        let has_reservations = totals().any(|total| total.sum(is_own) > 0);
        let mut needs = ask.needs().into_iter().filter(|(name, _)| ledger.names.contains(name));
        needs.any(|(name, need)| {
            let need = need * ask.batch() as u64;
            let reserved = totals().map(|total| total.only(is_own).named(name)).sum();
            let plain: u64 = totals().map(|total| ledger.plain(total).named(name)).sum();
            let promised = ledger.owed("", name) - ledger.claim(ask.role, name);
            need.saturating_sub(reserved) > ledger.room(ask.role, name)
                || (!has_reservations && need + promised > plain)
        })
    }

    fn hosts(&self, framework: FrameworkNo, ask: &Ask) -> Vec<Host> {
        let mut hosts = Vec::new();
        for (&number, agent) in &self.agents {
            if !self.is_usable(agent)
                || !constraints::admit(&ask.constraints, &agent.machine, Purpose::Placement)
            {
                continue;
            }
            let running = self.tasks_of(framework, ask, number, &Seats::new());
            let allowed = ask.max_per_agent.map_or(u64::MAX, |most| most.saturating_sub(running));
            let (mut left, mut tasks) = (agent.machine.total.clone(), 0);
            while tasks < allowed.min(ask.batch() as u64)
                && let Some(taken) = ask.take(&left)
            {
                (left, tasks) = (left.minus(&taken), tasks + 1);
            }
            let free = agent.free().only(|k| serves_tasks(k) && k.is_usable_by(ask.role));
            let lack = |(name, need): (Name, u64)| {
                let missing = (need * tasks).saturating_sub(free.named(name));
                missing.max(ask.gather(&free).1.named(name)) as f64 / (need * tasks) as f64
            };
            if tasks > 0 {
                let lack = ask.needs().into_iter().map(lack).fold(0.0, f64::max);
                hosts.push(Host { agent: number, tasks: tasks as usize, lack });
            }
        }
        hosts
    }

    /// What may be left of a hold when a round starts. One for a further task of a request that
    /// runs gives way to a gang that is ahead of it and could hold.
    pub(super) fn after_giving_way(&self, hold: &Hold) -> Vec<Hold> {
        let Some((framework, ask)) = self.holder(hold) else { return vec![Hold::default()] };
        let runs = self.tasks().any(|(_, t)| t.member.0 == framework && t.ask.name == ask.name);
        let ledger = self.task_ledger();
        let mut gangs = self.waiting().filter(|(of, a)| a.gang && self.may_hold(*of, a, &ledger));
        if ask.gang || !runs || gangs.clone().next().is_none() {
            return vec![hold.clone()];
        }
        // Between two draws, nothing says who is ahead.
        let mut orderings = self.orderings.values().chain([&self.settings.ordering]);
        if self.settings.role_ordering == RoleOrdering::Random
            || orderings.any(|ordering| *ordering == Ordering::Random)
        {
            return vec![hold.clone(), Hold::default()];
        }
        let order = self.offer_order(&self.usage(Purpose::Placement), 0);
        let rank = |of: FrameworkNo, ask: &Ask| {
            let age = self.frameworks[&of].requests.iter().position(|a| a.name == ask.name);
            (order.iter().position(|member| *member == (of, ask.role)), age)
        };
        let gives_way = gangs.any(|(of, gang)| rank(of, gang) < rank(framework, ask));
        vec![if gives_way { Hold::default() } else { hold.clone() }]
    }
}

/// The first choice of `count` hosts, in the order of a dictionary, that takes so many `tasks`.
fn first_that_suffice(hosts: &[Host], count: usize, tasks: usize) -> Option<BTreeSet<AgentNo>> {
    if count == 0 {
        return (tasks == 0).then(BTreeSet::new);
    }
    hosts.iter().enumerate().find_map(|(index, host)| {
        let left = tasks.saturating_sub(host.tasks);
        let mut agents = first_that_suffice(&hosts[index + 1..], count - 1, left)?;
        agents.insert(host.agent);
        Some(agents)
    })
}
