//! Preemption: naming victims, and keeping their room for the request that caused it.
//!
//! Plans are made against a *forecast*: the cluster as it will be once all victims are finished and
//! all claims placed. Requests get one task, or one gang, at a time: those that are owed first, and
//! then in the order of plain summed shares.
//!
//! Shares are compared where the two members' paths part. Within one role that is between the two
//! frameworks, and only under `drf`. The victim's side must be ahead beforehand, so that two sides
//! with equal shares never take turns.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::search::Finder;
use super::{Demand, Run};
use crate::cluster::Bits;
use crate::fairness::{ROOT, Sign, View, plain_amount};
use crate::id::{AgentId, NodeId, RequestId, TaskId};
use crate::resources::Amount;
use crate::{Allocator, Limits, Ordering, Placement, Resources};

/// FreeIndex that is being made for a request. Nothing else is placed or offered on its agents.
#[derive(Default)]
pub(in crate::allocator) struct Claim {
    /// One entry a task.
    pub agents: Vec<AgentId>,
    /// The claim lapses if it still cannot be placed when these are finished.
    pub awaits: BTreeSet<TaskId>,
}

/// A preemptible task, or all that is left of a gang, by its first task.
type Unit = Vec<TaskId>;

struct Plan {
    agent: AgentId,
    taken: Resources,
    victims: Vec<Unit>,
}

impl Plan {
    fn cost(&self) -> usize {
        self.victims.iter().map(Vec::len).sum()
    }
}

/// The books are changed in place, and put back when planning ends.
struct Forecast<'a> {
    allocator: &'a mut Allocator,
    excess: &'a [Amount],
    free: FxHashMap<AgentId, Resources>,
    gone: BTreeSet<TaskId>,
    arrivals: Vec<(RequestId, AgentId, Resources)>,
    arrived: FxHashMap<(RequestId, AgentId), u64>,
    /// The agents whose forecast differs from the placement index, and a log of their changes.
    differs: Bits,
    changes: Vec<AgentId>,
    /// For each request, how much of that log has shown no room for it.
    seen: FxHashMap<RequestId, usize>,
}

impl Allocator {
    /// The agents claimed by requests other than `except`.
    pub(super) fn claimed_agents(&self, except: Option<RequestId>) -> Bits {
        let claims = self.placer.claims.iter().filter(|(id, _)| Some(**id) != except);
        let agents =
            claims.flat_map(|(_, claim)| &claim.agents).filter_map(|&id| self.agents.get(id));
        agents.map(|agent| agent.position).collect()
    }

    pub(super) fn drop_claim(&mut self, id: RequestId) {
        if self.placer.claims.remove(&id).is_some() {
            self.placer.loosen();
        }
    }

    pub(super) fn trim_claim(&mut self, id: RequestId, tasks: usize) {
        match self.placer.claims.get_mut(&id).filter(|_| tasks > 0) {
            Some(claim) => claim.agents.truncate(tasks),
            None => self.drop_claim(id),
        }
        self.placer.loosen();
    }

    /// Places the tasks whose room has come free.
    pub(super) fn redeem_claims(&mut self, run: &mut Run) {
        for id in self.placer.claims.keys().copied().collect::<Vec<_>>() {
            let mut claim = self.placer.claims.remove(&id).unwrap_or_default();
            let spec = &self.placer.requests[id].spec;
            let (lend, is_gang, before) = (spec.preemptible, spec.gang, claim.agents.len());
            let mut place_on = |this: &mut Self, agents: &[AgentId]| {
                let positions =
                    agents.iter().filter_map(|&agent| Some(this.agents.get(agent)?.position));
                run.usable = positions.filter(|&position| this.masks.open.get(position)).collect();
                let is_placed = this.place_batch(id, lend, run);
                this.forget_searches(run);
                is_placed
            };
            match is_gang {
                true if place_on(self, &claim.agents) => claim.agents.clear(),
                true => {}
                false => claim.agents.retain(|&agent| !place_on(self, &[agent])),
            }
            claim.awaits.retain(|task| self.placer.doomed.contains(task));
            if claim.agents.len() < before && self.placer.hold == Some(id) {
                self.drop_hold();
            }
            if claim.agents.len() < before || claim.awaits.is_empty() {
                self.placer.loosen();
            }
            if !claim.agents.is_empty() && !claim.awaits.is_empty() {
                self.placer.claims.insert(id, claim);
            }
        }
    }

    /// Names the victims that let waiting requests in.
    pub(super) fn preempt(&mut self, excess: &[Amount]) -> Vec<Placement> {
        let mut members = self.fairness.tree.members_beneath(ROOT);
        members.retain(|&member| !self.members.details[member].preemptible.is_empty());
        if members.is_empty() && self.placer.doomed.is_empty() {
            return Vec::new();
        }
        let (free, gone, arrivals, arrived, differs, changes, seen) = Default::default();
        let mut forecast = Forecast {
            allocator: self,
            excess,
            free,
            gone,
            arrivals,
            arrived,
            differs,
            changes,
            seen,
        };
        forecast.begin();
        let mut named = Vec::new();
        forecast.run_pass(true, &members, &mut named);
        forecast.run_pass(false, &members, &mut named);
        forecast.undo(0, &forecast.gone.iter().copied().collect::<Vec<_>>());
        self.counters.tasks_preempted += named.len() as u64;
        named.into_iter().map(|task| self.placement(task)).collect()
    }
}

impl Forecast<'_> {
    fn demand(&self, id: RequestId) -> &Demand {
        &self.allocator.placer.requests[id]
    }

    fn budget(&self, id: RequestId) -> Budget {
        self.allocator.budget(self.demand(id), self.demand(id).spec.preemptible, self.excess)
    }

    fn free(&mut self, agent: AgentId) -> &mut Resources {
        let ledger = self.allocator.fleet.ledger(self.allocator.agents[agent].position);
        self.free.entry(agent).or_insert_with(|| ledger.free().into_owned())
    }

    fn charge(&mut self, member: NodeId, agent: AgentId, resources: &Resources, sign: Sign) {
        self.allocator.fairness.charge(member, agent, resources, sign);
        match sign {
            Sign::Plus => self.free(agent).subtract(resources),
            Sign::Minus => self.free(agent).add(resources),
        }
    }

    fn set_gone(&mut self, tasks: &[TaskId], gone: bool) {
        for &id in tasks {
            let task = &self.allocator.placer.tasks[id];
            let (member, agent, resources) = (task.member, task.agent, task.resources.clone());
            self.charge(member, agent, &resources, if gone { Sign::Minus } else { Sign::Plus });
            _ = if gone { self.gone.insert(id) } else { self.gone.remove(&id) };
        }
    }

    fn note_change(&mut self, agent: AgentId) {
        self.differs.insert(self.allocator.agents[agent].position);
        self.changes.push(agent);
    }

    fn note_gone(&mut self, tasks: &[TaskId]) {
        tasks.iter().for_each(|&task| self.note_change(self.allocator.placer.tasks[task].agent));
    }

    fn arrive(&mut self, id: RequestId, agent: AgentId, taken: Resources) {
        self.charge(self.demand(id).member, agent, &taken, Sign::Plus);
        *self.arrived.entry((id, agent)).or_default() += 1;
        self.arrivals.push((id, agent, taken));
        self.note_change(agent);
    }

    /// Takes back all but the first `kept` arrivals, and brings `victims` back.
    fn undo(&mut self, kept: usize, victims: &[TaskId]) {
        for (id, agent, taken) in self.arrivals.split_off(kept) {
            self.charge(self.demand(id).member, agent, &taken, Sign::Minus);
            *self.arrived.entry((id, agent)).or_default() -= 1;
            self.note_change(agent);
        }
        self.set_gone(victims, false);
    }

    fn begin(&mut self) {
        let doomed: Vec<_> = self.allocator.placer.doomed.iter().copied().collect();
        self.set_gone(&doomed, true);
        self.note_gone(&doomed);
        let claims = self.allocator.placer.claims.iter();
        let claimed =
            claims.flat_map(|(&id, claim)| claim.agents.iter().map(move |&agent| (id, agent)));
        for (id, agent) in claimed.collect::<Vec<_>>() {
            if let Some(taken) =
                self.allocator.agents.get(agent).is_some().then(|| self.take(id, agent)).flatten()
            {
                self.arrive(id, agent, taken);
            }
        }
    }

    fn take(&mut self, id: RequestId, agent: AgentId) -> Option<Resources> {
        let (free, demand) = (self.free(agent).clone(), self.demand(id));
        demand.ask.take(&free, &self.allocator.members.recipients[demand.member].role)
    }

    fn run_pass(&mut self, owed_only: bool, members: &[NodeId], named: &mut Vec<TaskId>) {
        let (mut set_aside, mut tried) = (Vec::new(), FxHashMap::default());
        while !owed_only || self.allocator.fairness.quotas.is_anything_owed() {
            self.allocator.fairness.tree.refresh(View::Placement);
            let Some(member) = self.allocator.fairness.tree.first(View::Placement) else { break };
            let takes_part = |(_, id): &(u64, RequestId)| {
                let claimed =
                    self.allocator.placer.claims.get(id).map_or(0, |claim| claim.agents.len());
                self.demand(*id).wanted() > claimed as u64
                    && (!owed_only || self.budget(*id).is_owed())
            };
            let from: &mut u64 = tried.entry(member).or_default();
            let line = self.allocator.members.details[member].waiting.range(*from..);
            match line.map(|(&age, &id)| (age, id)).find(takes_part) {
                Some((age, id)) => *from = age + u64::from(!self.plan_batch(id, members, named)),
                None => {
                    self.allocator.fairness.tree.suspend(member, View::Placement);
                    set_aside.push(member);
                }
            }
        }
        set_aside.into_iter().for_each(|member| self.allocator.enlist(member));
    }

    /// Makes room for one task of the request, or for its whole gang, or for nothing.
    fn plan_batch(&mut self, id: RequestId, members: &[NodeId], named: &mut Vec<TaskId>) -> bool {
        let (batch, kept) = (self.demand(id).batch(), self.arrivals.len());
        if kept as u64 + batch > Limits::PLACEMENTS as u64 {
            return false;
        }
        let mut rivals = members.to_vec();
        let owed: Vec<_> =
            rivals.iter().copied().filter(|&rival| self.is_owed_against(id, rival)).collect();
        rivals.retain(|rival| owed.contains(rival) || self.stays_behind(id, *rival, batch));
        let mut victims = Vec::new();
        for left in (1..=batch).rev() {
            let tree = &self.allocator.fairness.tree;
            rivals.sort_by_cached_key(|&rival| Reverse(tree.place_of(rival, View::Placement)));
            let Some(plan) = self.plan_task(&Case { id, left, rivals: &rivals, owed: &owed })
            else {
                self.undo(kept, &victims);
                return false;
            };
            plan.victims.iter().for_each(|unit| self.set_gone(unit, true));
            plan.victims.iter().for_each(|unit| self.note_gone(unit));
            victims.extend(plan.victims.into_iter().flatten());
            self.arrive(id, plan.agent, plan.taken);
        }
        let agents: Vec<_> = self.arrivals[kept..].iter().map(|arrival| arrival.1).collect();
        let Allocator { placer, members, agents: all, .. } = &mut *self.allocator;
        let mut awaits = victims.clone();
        if victims.len() < agents.len() {
            // Some of its room is left over from earlier victims.
            let hosts: BTreeSet<_> = agents.iter().collect();
            let there = hosts.into_iter().flat_map(|&agent| all[agent].tasks.iter());
            awaits.extend(there.filter(|task| placer.doomed.contains(task)));
        }
        if awaits.is_empty() {
            // What it waits for is not room but quota, which any victim may free.
            awaits.extend(&placer.doomed);
        }
        if awaits.is_empty() {
            self.undo(kept, &[]);
            return false;
        }
        for &task in &victims {
            members.details[placer.tasks[task].member].preemptible.remove(&task);
            placer.doomed.insert(task);
        }
        let claim = placer.claims.entry(id).or_default();
        claim.agents.extend(agents);
        claim.awaits.extend(awaits);
        named.extend(victims);
        true
    }

    fn is_owed_against(&self, id: RequestId, rival: NodeId) -> bool {
        let (demand, fairness) = (self.demand(id), &self.allocator.fairness);
        let (role, rival) = (fairness.tree.role(demand.member), fairness.tree.role(rival));
        demand.ask.needs.iter().any(|(name, _)| fairness.quotas.is_owed_against(role, rival, name))
    }

    /// The shares of the requester's side with `tasks` more, and of the rival's, where they part.
    fn shares(&self, id: RequestId, rival: NodeId, tasks: u64) -> Option<(f64, f64)> {
        let (demand, fairness) = (self.demand(id), &self.allocator.fairness);
        let (ours, theirs) = fairness.tree.rivals(demand.member, rival);
        if ours == theirs
            || (ours == demand.member && fairness.tree.ordering(ours) != Ordering::Drf)
        {
            return None;
        }
        let mut usage = fairness.tree.usage(ours).clone();
        for (name, need) in &demand.ask.needs {
            fairness
                .dimensions
                .get(name)
                .into_iter()
                .for_each(|dimension| usage.raise(dimension, need * Amount::from(tasks)));
        }
        let tree = &fairness.tree;
        Some((tree.weighted_share(ours, &usage), tree.weighted_share(theirs, tree.usage(theirs))))
    }

    fn stays_behind(&self, id: RequestId, rival: NodeId, tasks: u64) -> bool {
        self.shares(id, rival, 0).is_some_and(|(ours, theirs)| ours < theirs)
            && self.shares(id, rival, tasks).is_some_and(|(ours, theirs)| ours <= theirs)
    }

    /// Removes a unit from the forecast if the rules allow it.
    fn evict(&mut self, case: &Case<'_>, unit: &[TaskId]) -> bool {
        let rival = self.allocator.placer.tasks[unit[0]].member;
        self.set_gone(unit, true);
        let Allocator { fairness, placer, .. } = &*self.allocator;
        let roles = (fairness.tree.role(rival), fairness.tree.role(self.demand(case.id).member));
        let takes_some =
            |name| unit.iter().any(|&task| plain_amount(&placer.tasks[task].resources, name) > 0);
        let is_short =
            |name| takes_some(name) && fairness.quotas.is_short_against(roles.0, roles.1, name);
        let is_fair =
            || self.shares(case.id, rival, case.left).is_some_and(|(ours, theirs)| ours <= theirs);
        let is_allowed =
            !fairness.quotas.names().any(is_short) && (case.owed.contains(&rival) || is_fair());
        if !is_allowed {
            self.set_gone(unit, false);
        }
        is_allowed
    }

    fn unit_of(&self, task: TaskId) -> Unit {
        let tasks = &self.allocator.placer.tasks;
        let (leader, member) = (tasks[task].leader, tasks[task].member);
        let from_leader = self.allocator.members.details[member].preemptible.range(leader..);
        from_leader.copied().take_while(|&other| tasks[other].leader == leader).collect()
    }

    /// The rival's newest preemptible task that is older than `before` and is not gone.
    fn next_task(&self, rival: NodeId, before: TaskId) -> Option<TaskId> {
        let older = self.allocator.members.details[rival].preemptible.range(..before);
        older.rev().copied().find(|task| !self.gone.contains(task))
    }

    /// The plan with the fewest victims; among equals, the one that starts nearest the end of the
    /// order. The forecast is left as it was.
    fn plan_task(&mut self, case: &Case<'_>) -> Option<Plan> {
        let (allocator, demand) = (&*self.allocator, self.demand(case.id));
        let mut usable = allocator.masks.open.clone();
        if allocator.placer.hold != Some(case.id) {
            usable.remove_all(&allocator.placer.held);
        }
        allocator
            .overcommitted
            .iter()
            .for_each(|&agent| usable.remove(allocator.agents[agent].position));

        // First the agents where room is free, or will be; then those of the rivals' tasks.
        let mut quiet = usable.clone();
        quiet.remove_all(&self.differs);
        let roomy = Finder::new(allocator, demand, &quiet, &Budget::default())
            .and_then(|finder| finder.any());
        let roomy = roomy.map(|(position, _)| allocator.fleet.ledger(position).agent);
        let (mut best, mut looked_at) = (None::<Plan>, BTreeSet::new());
        let first = self.seen.get(&case.id).copied().unwrap_or(0);
        let mut seen = first;
        for index in first..=self.changes.len() {
            let Some(agent) = self.changes.get(index).copied().or(roomy) else { break };
            if !self.admits(case.id, agent, &usable) || self.take(case.id, agent).is_none() {
                seen += usize::from(seen == index && index < self.changes.len());
                self.seen.insert(case.id, seen);
            } else if looked_at.insert(agent) {
                best =
                    best.into_iter().chain(self.plan_on(case, agent, false)).min_by_key(Plan::cost);
            }
            if best.as_ref().is_some_and(|plan| plan.cost() <= 1) {
                return best;
            }
        }
        for &rival in case.rivals {
            let mut before = TaskId::from(u64::MAX);
            while let Some(task) = self.next_task(rival, before) {
                before = task;
                let agent = self.allocator.placer.tasks[task].agent;
                if self.admits(case.id, agent, &usable) {
                    usable.remove(self.allocator.agents[agent].position);
                    let plans =
                        [false, true].map(|largest_first| self.plan_on(case, agent, largest_first));
                    best =
                        best.into_iter().chain(plans.into_iter().flatten()).min_by_key(Plan::cost);
                    if best.as_ref().is_some_and(|plan| plan.cost() <= 1) {
                        return best;
                    }
                }
            }
        }
        best
    }

    fn admits(&self, id: RequestId, agent: AgentId, usable: &Bits) -> bool {
        let (demand, position) = (self.demand(id), self.allocator.agents[agent].position);
        usable.get(position)
            && demand.admits(&self.allocator.masks, position)
            && demand.allowed_on(&self.allocator.agents[agent])
                > self.arrived.get(&(id, agent)).copied().unwrap_or(0)
    }

    /// The sum, over the names asked for, of the fraction that `agent` lacks.
    fn lack(&mut self, id: RequestId, agent: AgentId) -> f64 {
        let (free, demand) = (self.free(agent).clone(), self.demand(id));
        let role = &self.allocator.members.recipients[demand.member].role;
        demand
            .ask
            .needs
            .iter()
            .map(|(name, need)| demand.ask.missing(name, &free, role) as f64 / *need as f64)
            .sum()
    }

    /// How far the task is from fitting on `agent`: in room, and then in quota.
    fn distance(&mut self, id: RequestId, agent: AgentId) -> (f64, Amount) {
        match self.take(id, agent) {
            Some(taken) => (0.0, self.budget(id).excess(&taken)),
            None => (self.lack(id, agent), 0),
        }
    }

    /// Evicts the unit of `task` if that is allowed and brings the task nearer.
    fn advance(
        &mut self,
        case: &Case<'_>,
        agent: AgentId,
        task: TaskId,
        victims: &mut Vec<Unit>,
    ) -> bool {
        let (before, unit) = (self.distance(case.id, agent), self.unit_of(task));
        if before == (0.0, 0) || self.gone.contains(&task) || !self.evict(case, &unit) {
            return false;
        }
        let helps = self.distance(case.id, agent) < before;
        if helps {
            victims.push(unit)
        } else {
            self.set_gone(&unit, false)
        }
        helps
    }

    fn plan_on(&mut self, case: &Case<'_>, agent: AgentId, largest_first: bool) -> Option<Plan> {
        let Allocator { placer, members, agents, .. } = &*self.allocator;
        let needs = &self.demand(case.id).ask.needs;
        let rank = |id: TaskId| {
            let task = &placer.tasks[id];
            let rival = case.rivals.iter().position(|&rival| rival == task.member)?;
            let part =
                |(name, need): &(_, Amount)| task.resources.amount(name).min(*need) * 1024 / need;
            let size: Amount = if largest_first { needs.iter().map(part).sum() } else { 0 };
            members.details[task.member].preemptible.contains(&id).then_some((
                Reverse(size),
                rival,
                Reverse(id),
            ))
        };
        let mut here: Vec<_> = agents[agent].tasks.iter().filter_map(rank).collect();
        here.sort_unstable();
        let mut victims = Vec::new();
        for (.., Reverse(task)) in here {
            self.advance(case, agent, task, &mut victims);
        }
        // With room found, tasks anywhere may free the quota that is missing.
        for &rival in case.rivals {
            let mut before = TaskId::from(u64::MAX);
            while let Some(task) =
                self.next_task(rival, before).filter(|_| self.distance(case.id, agent).1 > 0)
            {
                before = self.allocator.placer.tasks[task].leader;
                self.advance(case, agent, task, &mut victims);
            }
        }
        let fits = self.distance(case.id, agent) == (0.0, 0);
        for index in (0..victims.len()).rev().filter(|_| fits) {
            self.set_gone(&victims[index], false);
            match self.distance(case.id, agent) {
                (0.0, 0) => drop(victims.remove(index)),
                _ => self.set_gone(&victims[index], true),
            }
        }
        let taken = self.take(case.id, agent).filter(|_| fits);
        victims.iter().for_each(|unit| self.set_gone(unit, false));
        taken.map(|taken| Plan { agent, taken, victims })
    }
}

/// One task that room is sought for.
struct Case<'a> {
    id: RequestId,
    /// The tasks of its batch that still need room, itself included.
    left: u64,
    /// The members that may lose tasks to it, from the end of the order.
    rivals: &'a [NodeId],
    /// Those of them against whom it is owed.
    owed: &'a [NodeId],
}
