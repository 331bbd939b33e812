//! Requests coming, changing and going.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ask::Ask;
use super::search::Search;
use crate::allocator::agents::Agent;
use crate::allocator::masks::{Gate, Masks};
use crate::api::{Event, RequestEvent};
use crate::cluster::Position;
use crate::error::{Error, Quoted, Result, check_label, check_limit};
use crate::fairness::OrderInputs;
use crate::id::{FrameworkId, NodeId, RequestId, TaskId};
use crate::resources::{Amount, Constraints, Name, Scalars};
use crate::time::Time;
use crate::{Allocator, Limits, Request, Strategy};

/// A request, for as long as it wants tasks or has some running.
pub(in crate::allocator) struct Demand {
    pub id: RequestId,
    pub name: Arc<str>,
    pub framework: FrameworkId,
    /// Valid while it waits.
    pub member: NodeId,
    /// Its `count` is the tasks still wanted.
    pub spec: Request,
    pub ask: Ask,
    pub gate: Option<u32>,
    /// Its place among its member's waiting requests.
    pub age: u64,
    /// When it began to wait, or last had a task placed.
    pub since: Time,
    /// The number of its latest task.
    pub numbered: u64,
    /// Its tasks by number, among finished ones that are weeded out in bulk.
    pub tasks: Vec<(u64, TaskId)>,
    pub running: usize,
    /// It fitted nowhere at this value of [`Placer::epoch`](super::Placer).
    pub failed_at: u64,
    pub search: Option<Box<Search>>,
}

impl Demand {
    pub fn wanted(&self) -> u64 {
        self.spec.count
    }

    /// How many tasks must fit together.
    pub fn batch(&self) -> u64 {
        if self.spec.gang { self.spec.count } else { 1 }
    }

    pub fn strategy(&self) -> Strategy {
        let implied =
            if self.spec.spread_over.is_empty() { Strategy::Pack } else { Strategy::Spread };
        self.spec.strategy.unwrap_or(implied)
    }

    pub fn admits(&self, masks: &Masks, position: Position) -> bool {
        self.gate.is_none_or(|gate| masks.gates.get(gate).1.get(position))
    }

    /// How many more of its tasks `max_per_agent` allows there.
    pub fn allowed_on(&self, agent: &Agent) -> u64 {
        let left = |most: u64| most.saturating_sub(agent.tasks.count(self.id));
        self.spec.max_per_agent.map_or(u64::MAX, left)
    }
}

/// What the waiting requests of active frameworks ask for: by name, how many ask for each amount.
#[derive(Default, PartialEq)]
pub(super) struct Asks {
    by_name: FxHashMap<Name, (usize, BTreeMap<Amount, usize>)>,
    pub requests: usize,
}

impl Asks {
    pub fn count(&mut self, ask: &Ask, add: bool) {
        let step = |count: &mut usize| {
            *count = if add { *count + 1 } else { *count - 1 };
            *count
        };
        step(&mut self.requests);
        for (name, need) in &ask.needs {
            let (askers, amounts) = self.by_name.entry(name.clone()).or_default();
            if step(amounts.entry(*need).or_default()) == 0 {
                amounts.remove(need);
            }
            if step(askers) == 0 {
                self.by_name.remove(name);
            }
        }
    }

    pub fn smallest(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.by_name.iter().filter_map(|(name, entry)| Some((name, *entry.1.keys().next()?)))
    }

    pub fn smallest_of(&self, name: &Name) -> Option<Amount> {
        self.by_name.get(name)?.1.keys().next().copied()
    }

    pub fn is_asked_by_all(&self, name: &Name) -> bool {
        self.by_name.get(name).is_some_and(|entry| entry.0 == self.requests)
    }
}

/// A framework's task numbers go on for this many requests that are over.
const SPENT_REQUESTS: usize = 256;

impl Allocator {
    /// Says what a framework wants, for [`place`](Self::place) to find.
    ///
    /// Sending a name again replaces that request, with the count of tasks *still* wanted; it keeps
    /// its place in line if it was waiting. Its running tasks stay as they are.
    pub fn request(&mut self, framework: FrameworkId, request: Request) -> Result<()> {
        let known = self.framework(framework)?.requests.get(&*request.name).copied();
        let context =
            |error: Error| error.within(format_args!("request {}", Quoted(&request.name)));
        let ask = self.check_request(&request, known.is_none()).map_err(context)?;
        let member = match (request.count, &request.role) {
            // A withdrawal needs no role.
            (0, None) => known.map_or_else(NodeId::default, |id| self.placer.requests[id].member),
            _ => self.subscribed_member(framework, request.role.as_deref()).map_err(context)?,
        };
        self.record(|this| {
            Event::Request(RequestEvent::new(&this.frameworks[framework].name, request.clone()))
        });

        let place_in_line =
            known.map(|id| &self.placer.requests[id]).filter(|old| old.wanted() > 0);
        let place_in_line = place_in_line.map(|old| (old.age, old.since));
        let id = match known {
            Some(id) => self.amend_request(id, member, request, ask),
            None if request.count == 0 => return Ok(()),
            None => self.open_request(framework, member, request, ask),
        };
        self.placer.ages += 1;
        let demand = &mut self.placer.requests[id];
        (demand.age, demand.since) = place_in_line.unwrap_or((self.placer.ages, self.now));
        self.set_waiting(id, true);
        self.tidy_request(id);
        Ok(())
    }

    /// Wants no more tasks of a request. Those that run stay, and an unknown name is no error.
    pub fn withdraw(&mut self, framework: FrameworkId, request: &str) -> Result<()> {
        self.request(framework, Request::new(request, Default::default()).count(0))
    }

    pub(in crate::allocator) fn check_request(
        &self,
        request: &Request,
        is_new: bool,
    ) -> Result<Ask> {
        check_label("request name", &request.name)?;
        check_limit(
            "requests",
            self.placer.requests.len() + usize::from(is_new),
            Limits::REQUESTS,
        )?;
        check_limit("levels of spread_over", request.spread_over.len(), Limits::DEPTH)?;
        request.spread_over.iter().try_for_each(|name| Name::new(name).map(drop))?;
        if request.gang {
            check_limit(
                "tasks in a gang",
                usize::try_from(request.count).unwrap_or(usize::MAX),
                Limits::PLACEMENTS,
            )?;
        }
        if request.max_per_agent == Some(0) {
            return Err(Error::invalid("max_per_agent is 0; leave it out for no cap"));
        }
        Ask::new(request)
    }

    pub(in crate::allocator) fn open_request(
        &mut self,
        framework: FrameworkId,
        member: NodeId,
        spec: Request,
        ask: Ask,
    ) -> RequestId {
        let spent = &mut self.frameworks[framework].spent;
        let earlier =
            spent.iter().position(|entry| *entry.0 == *spec.name).and_then(|at| spent.remove(at));
        let (name, numbered) = earlier.unwrap_or_else(|| (spec.name.as_str().into(), 0));
        let gate = self.gate_for(&spec.constraints);
        let id = self.placer.requests.insert(Demand {
            id: self.placer.requests.next_id(),
            name: name.clone(),
            framework,
            member,
            spec,
            ask,
            gate,
            age: 0,
            since: self.now,
            numbered,
            tasks: Vec::new(),
            running: 0,
            failed_at: 0,
            search: None,
        });
        self.frameworks[framework].requests.insert(name, id);
        id
    }

    fn amend_request(
        &mut self,
        id: RequestId,
        member: NodeId,
        spec: Request,
        ask: Ask,
    ) -> RequestId {
        self.set_waiting(id, false);
        let gate = self.gate_for(&spec.constraints);
        let demand = &mut self.placer.requests[id];
        std::mem::replace(&mut demand.gate, gate)
            .into_iter()
            .for_each(|old| self.masks.gates.release(old));
        let is_same_task = demand.member == member
            && demand.ask.needs == ask.needs
            && demand.gate == gate
            && (demand.spec.gang, demand.batch())
                == (spec.gang, if spec.gang { spec.count } else { 1 });
        (demand.member, demand.spec, demand.ask, demand.failed_at) = (member, spec, ask, 0);
        if !is_same_task {
            self.drop_claim(id);
        }
        id
    }

    fn gate_for(&mut self, constraints: &Constraints) -> Option<u32> {
        let gate = Gate {
            constraints: Some(constraints).filter(|c| **c != Constraints::default())?.clone(),
            scalars: Scalars::ByValue,
            takes_gpu_agents: true,
            takes_remote_agents: true,
        };
        Some(self.masks.acquire_gate(gate, self.agents.iter().map(|(_, agent)| agent)))
    }

    /// Enters a request that wants tasks among those that wait, or takes it out.
    pub(in crate::allocator) fn set_waiting(&mut self, id: RequestId, waiting: bool) {
        let demand = &self.placer.requests[id];
        if demand.wanted() == 0 {
            return;
        }
        let (member, line) = (demand.member, &mut self.members.details[demand.member].waiting);
        match waiting {
            true => line.insert(demand.age, id),
            false => line.remove(&demand.age),
        };
        if self.frameworks[demand.framework].active {
            self.placer.asks.count(&demand.ask, waiting);
        }
        self.post_pending(id, if waiting { 1 } else { -1 } * Amount::from(demand.wanted()));
        self.enlist(member);
    }

    /// Follows a change of `tasks` in what a request wants.
    fn post_pending(&mut self, id: RequestId, tasks: Amount) {
        let (demand, tree) = (&self.placer.requests[id], &mut self.fairness.tree);
        let order_inputs = tree.order_inputs(demand.member);
        // Each is capped, so that the sum over all requests cannot overflow.
        let mem = demand.ask.need(&self.fairness.mem).unwrap_or(0).min(1 << 40);
        let has_demand = !self.members.details[demand.member].waiting.is_empty();
        let pending_mem = order_inputs.pending_mem + mem * tasks;
        tree.set_order_inputs(
            demand.member,
            OrderInputs { has_demand, pending_mem, ..order_inputs },
        );
    }

    /// Notes that a request has had `tasks` placed.
    pub(super) fn count_placed(&mut self, id: RequestId, tasks: u64) {
        match self.placer.requests[id].wanted() > tasks {
            true => self.post_pending(id, -Amount::from(tasks)),
            false => self.set_waiting(id, false),
        }
        let demand = &mut self.placer.requests[id];
        demand.spec.count -= tasks;
        demand.since = self.now;
        self.tidy_request(id);
    }

    /// Lets go of what a request no longer needs, and of the request itself once it is over.
    pub(super) fn tidy_request(&mut self, id: RequestId) {
        let demand = &self.placer.requests[id];
        let (wanted, running) = (demand.wanted(), demand.running);
        if self.placer.claims.get(&id).is_some_and(|claim| claim.agents.len() as u64 > wanted) {
            self.trim_claim(id, wanted as usize);
        }
        if wanted == 0 && self.placer.hold == Some(id) {
            self.drop_hold();
        }
        if wanted == 0 && running == 0 {
            let demand = self.placer.requests.remove(id);
            demand.gate.into_iter().for_each(|gate| self.masks.gates.release(gate));
            let framework = &mut self.frameworks[demand.framework];
            framework.requests.remove(&demand.name);
            framework.spent.extend((demand.numbered > 0).then_some((demand.name, demand.numbered)));
            framework.spent.drain(..framework.spent.len().saturating_sub(SPENT_REQUESTS));
        }
    }

    pub(in crate::allocator) fn withdraw_all(&mut self, member: NodeId) {
        while let Some(&id) = self.members.details[member].waiting.values().next() {
            self.set_waiting(id, false);
            self.placer.requests[id].spec.count = 0;
            self.tidy_request(id);
        }
    }

    /// Follows a framework's becoming active or inactive. An inactive one keeps no agents.
    pub(in crate::allocator) fn count_asks_of(&mut self, id: FrameworkId, active: bool) {
        for member in self.members_of(id) {
            for request in self.members.details[member].waiting.clone().into_values() {
                self.placer.asks.count(&self.placer.requests[request].ask, active);
                self.drop_claim(request);
                if self.placer.hold == Some(request) {
                    self.drop_hold();
                }
            }
        }
    }
}
