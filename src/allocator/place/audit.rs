//! The placement side of [`Allocator::check_invariants`].

use std::collections::BTreeMap;

use super::requests::Asks;
use crate::allocator::invariants::ensure;
use crate::{Allocator, Result};

impl Allocator {
    pub(in crate::allocator) fn check_placer(&self) -> Result<()> {
        let placer = &self.placer;
        let (mut per_agent, mut per_member) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
        for (id, task) in placer.tasks.iter() {
            ensure(
                self.agents[task.agent].tasks.get(task.index as usize) == Some(id),
                "a task's place",
            )?;
            *per_agent.entry((task.request, task.agent)).or_default() += 1;
            *per_member.entry(task.member).or_default() += 1;
        }
        ensure(
            per_member.iter().all(|(&m, &n)| self.members.details[m].tasks == n),
            "tasks by member",
        )?;
        ensure(
            per_agent.iter().all(|(&(id, agent), &n)| self.agents[agent].tasks.count(id) == n),
            "tasks by request and agent",
        )?;
        let listed: usize = self.agents.iter().map(|(_, agent)| agent.tasks.len()).sum();
        ensure(listed == placer.tasks.len(), "tasks by agent")?;
        let mut asks = Asks::default();
        for (id, demand) in placer.requests.iter() {
            let framework = &self.frameworks[demand.framework];
            ensure(framework.requests.get(&demand.name) == Some(&id), "requests by name")?;
            let hosts = per_agent.range((id, 0.into())..=(id, u64::MAX.into()));
            ensure(
                hosts.map(|host| host.1).sum::<u64>() == demand.running as u64,
                "running tasks",
            )?;
            ensure(demand.wanted() > 0 || demand.running > 0, "a request waits or runs")?;
            if demand.wanted() > 0 {
                let line = &self.members.details[demand.member].waiting;
                ensure(line.get(&demand.age) == Some(&id), "waiting requests")?;
                if framework.active {
                    asks.count(&demand.ask, true);
                }
            }
        }
        ensure(asks == placer.asks, "smallest asks")?;
        let waits = |&id| placer.requests.get(id).is_some_and(|demand| demand.wanted() > 0);
        ensure(
            placer.hold.iter().chain(placer.claims.keys()).all(waits),
            "agents are kept for waiting requests",
        )?;
        self.fleet.ledgers().try_for_each(|(position, ledger)| {
            let (page, index) = self.fleet.locate(position);
            let free = (!self.fleet.pages[page].has_changed(index)).then(|| ledger.free());
            let load = self.agents[ledger.agent].tasks.len();
            ensure(placer.room.agrees(position, free.as_deref(), load), "placement index")
        })
    }
}
