//! Claims: room that is kept for a batch while its victims stop.
//!
//! A claim keeps resources, not whole agents. What its own victims will free is not hidden from
//! others, so a slow victim delays only the request that it makes room for.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::budget::Spent;
use super::plan::{Assignment, Plan, SearchCache, plan};
use super::round::Round;
use super::tasks::Standing;
use super::{Placer, State, World};
use crate::api::Decision;
use crate::cluster::{Allotment, Cluster, Position, Room};
use crate::fairness::{Fairness, Note, Reach, Sign};
use crate::id::{AgentId, NodeId, RequestId, TaskId};
use crate::resources::Resources;

/// Claims are numbered in the order they were made.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ClaimId(u64);

/// One task of a claim or a booking.
#[derive(Clone, PartialEq)]
pub(super) struct PlannedTask {
    pub agent: AgentId,
    pub part: usize,
    pub allotment: Allotment,
}

impl PlannedTask {
    pub fn of(Assignment { position, part, allotment }: Assignment, cluster: &Cluster) -> Self {
        Self { agent: cluster.id_at(position), part, allotment }
    }
}

#[derive(Clone)]
pub(super) struct Claim {
    pub request: RequestId,
    pub member: NodeId,
    pub preemptible: bool,
    pub tasks: Vec<PlannedTask>,
    /// The victims that were named for it, stopped or not. It has none if it counts on what the
    /// victims of other claims leave over.
    pub victims: Vec<TaskId>,
}

/// What is about to change on one agent.
#[derive(Clone, Default)]
struct Pending {
    claimed: Vec<(ClaimId, RequestId, Allotment)>,
    /// Each victim, with the claim that it was named for.
    leaving: Vec<(TaskId, Option<ClaimId>)>,
}

#[derive(Clone, Default)]
pub(super) struct Claims {
    pub all: BTreeMap<ClaimId, Claim>,
    /// For each request that has claims: those, and how many tasks they are for.
    by_request: FxHashMap<RequestId, (BTreeSet<ClaimId>, u64)>,
    by_agent: BTreeMap<AgentId, Pending>,
    /// Moves on whenever a claim is made or dropped.
    pub version: u64,
}

impl Claims {
    #[inline]
    pub fn tasks_of(&self, request: RequestId) -> u64 {
        self.by_request.get(&request).map_or(0, |claims| claims.1)
    }

    /// A request's claims, oldest first.
    pub fn ids_of(&self, request: RequestId) -> impl Iterator<Item = ClaimId> + Clone {
        self.by_request.get(&request).into_iter().flat_map(|claims| &claims.0).copied()
    }

    pub fn of(&self, request: RequestId) -> impl Iterator<Item = &Claim> + Clone {
        self.ids_of(request).map(|id| &self.all[&id])
    }

    /// The request of each claimed task on an agent.
    pub fn requests_on(&self, agent: AgentId) -> impl Iterator<Item = RequestId> {
        self.by_agent.get(&agent).into_iter().flat_map(|pending| &pending.claimed).map(|c| c.1)
    }

    pub fn allotments_on(&self, agent: AgentId) -> impl Iterator<Item = &Allotment> {
        self.by_agent.get(&agent).into_iter().flat_map(|pending| &pending.claimed).map(|c| &c.2)
    }

    pub fn tasks_on(&self, agent: AgentId, request: RequestId) -> u64 {
        self.requests_on(agent).filter(|&other| other == request).count() as u64
    }

    pub fn victims_on(&self, agent: AgentId) -> impl Iterator<Item = TaskId> {
        self.by_agent.get(&agent).into_iter().flat_map(|pending| &pending.leaving).map(|v| v.0)
    }

    /// The agents that have a claim on them.
    pub fn agents(&self) -> impl Iterator<Item = AgentId> {
        self.by_agent.iter().filter(|(_, pending)| !pending.claimed.is_empty()).map(|(&id, _)| id)
    }

    /// The agents that have a claim or a victim on them.
    pub fn unsettled(&self) -> impl Iterator<Item = AgentId> {
        self.by_agent.keys().copied()
    }

    pub fn is_settled(&self) -> bool {
        self.by_agent.is_empty()
    }
}

impl Placer {
    /// Whether room is being made for all that the request may claim. A gang claims once.
    #[inline]
    pub(super) fn is_fully_claimed(&self, id: RequestId) -> bool {
        !self.claims.all.is_empty() && {
            let (claimed, waiting) = (self.claims.tasks_of(id), self.requests[id].progress());
            let is_whole = waiting.spec.request.gang
                && waiting.class.is_none_or(|class| !self.classes.key(class).joins_gang);
            // The next task of another part would need a claim of another shape.
            claimed > 0 && (is_whole || waiting.wanted.len() > 1 || claimed >= waiting.wanted())
        }
    }

    pub fn victims(&self) -> Vec<TaskId> {
        self.claims.unsettled().flat_map(|agent| self.claims.victims_on(agent)).collect()
    }

    pub(super) fn room_after_victims(&self, position: Position, cluster: &Cluster) -> Room {
        let mut room = cluster.whole_room(position);
        if let Some(Pending { claimed, leaving }) =
            self.claims.by_agent.get(&cluster.id_at(position))
        {
            leaving.iter().for_each(|victim| room.give_back(&self.tasks[victim.0].allotment));
            claimed.iter().for_each(|claimed| room.take(&claimed.2));
        }
        room
    }

    /// What the claims on an agent, other than `except`, need beyond what their own victims hold.
    pub(super) fn withheld_on(&self, agent: AgentId, except: Option<ClaimId>) -> Resources {
        let mut sum = Resources::default();
        let Some(Pending { claimed, leaving }) = self.claims.by_agent.get(&agent) else {
            return sum;
        };
        for tasks in claimed.chunk_by(|a, b| a.0 == b.0).filter(|tasks| Some(tasks[0].0) != except)
        {
            let mut needed = Resources::default();
            tasks.iter().for_each(|task| needed.add(&task.2.occupied()));
            for (victim, _) in leaving.iter().filter(|victim| victim.1 == Some(tasks[0].0)) {
                needed = needed.minus(&self.tasks[*victim].allotment.resources);
            }
            sum.add(&needed);
        }
        sum
    }

    /// Follows a change in what is pending on an agent.
    fn update_agent(&mut self, agent: AgentId, cluster: &mut Cluster) {
        cluster.withhold(agent, self.withheld_on(agent, None));
        let is_empty = |pending: &Pending| pending.claimed.is_empty() && pending.leaving.is_empty();
        if self.claims.by_agent.get(&agent).is_some_and(is_empty) {
            self.claims.by_agent.remove(&agent);
        }
    }

    /// Makes a claim, and marks those of its victims that still run as leaving.
    pub(super) fn add_claim(&mut self, claim: Claim, world: &mut World<'_>) {
        self.claims.version += 1;
        let id = ClaimId(self.claims.version);
        for &victim in &claim.victims {
            if self.is_running(victim) {
                self.name_victim(victim, Some(id), world.fairness);
            }
        }
        for task in &claim.tasks {
            let pending = self.claims.by_agent.entry(task.agent).or_default();
            pending.claimed.push((id, claim.request, task.allotment.clone()));
        }
        claim.note(Sign::Plus, world.fairness);
        claim.agents().into_iter().for_each(|agent| self.update_agent(agent, world.cluster));
        let (ids, tasks) = self.claims.by_request.entry(claim.request).or_default();
        ids.insert(id);
        *tasks += claim.tasks.len() as u64;
        self.claims.all.insert(id, claim);
    }

    pub(super) fn name_victim(
        &mut self,
        id: TaskId,
        claim: Option<ClaimId>,
        fairness: &mut Fairness,
    ) {
        self.set_standing(id, Standing::Leaving, fairness);
        self.leave_gang(id);
        self.claims.by_agent.entry(self.tasks[id].agent).or_default().leaving.push((id, claim));
    }

    /// Follows the end of a victim.
    pub(super) fn forget_victim(&mut self, id: TaskId, agent: AgentId, cluster: &mut Cluster) {
        self.claims.by_agent.entry(agent).or_default().leaving.retain(|victim| victim.0 != id);
        self.update_agent(agent, cluster);
    }

    /// Drops a claim. Its victims have been told to stop, and stay victims.
    pub(super) fn drop_claim(&mut self, id: ClaimId, world: &mut World<'_>) {
        let Some(claim) = self.claims.all.remove(&id) else { return };
        self.record_decision(world, |state| Decision::DropClaim {
            request: state.name_of(claim.request),
            index: state
                .placer
                .claims
                .ids_of(claim.request)
                .take_while(|&older| older < id)
                .count(),
        });
        self.claims.version += 1;
        claim.note(Sign::Minus, world.fairness);
        for agent in claim.agents() {
            self.claims.by_agent.entry(agent).or_default().claimed.retain(|task| task.0 != id);
            self.update_agent(agent, world.cluster);
        }
        let (ids, tasks) = self.claims.by_request.entry(claim.request).or_default();
        ids.remove(&id);
        *tasks -= claim.tasks.len() as u64;
        if ids.is_empty() {
            self.claims.by_request.remove(&claim.request);
        }
    }

    /// Drops a request's newest claims until they are for at most so many `tasks`.
    #[inline]
    pub(super) fn trim_claims(&mut self, request: RequestId, tasks: u64, world: &mut World<'_>) {
        while let Some((ids, _)) = self.claims.by_request.get(&request).filter(|c| c.1 > tasks) {
            self.drop_claim(*ids.last().expect("an entry has claims"), world);
        }
    }

    /// Drops the claims and the booked times on an agent that has changed, so that the next round makes
    /// them afresh.
    pub fn drop_claims_on(&mut self, agent: AgentId, world: &mut World<'_>) {
        self.bookings.clear_times_on(agent, world.cluster);
        while let Some(task) = self.claims.by_agent.get(&agent).and_then(|p| p.claimed.last()) {
            self.drop_claim(task.0, world);
        }
    }

    /// All that `fairness` has been told of preemptible tasks, victims, claims and bookings.
    pub fn notes(&self) -> Vec<(NodeId, Resources, Note)> {
        let tasks = self.tasks.table.iter().filter(|_| self.config.preemption);
        let tasks = tasks
            .filter_map(|(_, task)| Some((task.member, &task.allotment, task.standing.note()?)));
        let claimed = self.claims.all.values().flat_map(|claim| {
            let note = Note::Claimed { preemptible: claim.preemptible };
            claim.tasks.iter().map(move |task| (claim.member, &task.allotment, note))
        });
        tasks
            .chain(claimed)
            .map(|(member, held, note)| (member, held.charged().into_owned(), note))
            .chain(self.bookings.notes())
            .collect()
    }

    /// The notes that a change of quota concerns.
    pub fn notes_within(
        &self,
        reach: Reach<'_>,
        fairness: &Fairness,
    ) -> Vec<(NodeId, Resources, Note)> {
        let mut notes = match reach {
            Reach::Beneath(role) if fairness.tree.node_of(role).is_some() => self.notes(),
            Reach::Cluster => return self.notes(),
            _ => return Vec::new(),
        };
        if let Reach::Beneath(role) = reach {
            notes.retain(|note| fairness.tree.role(note.0).is_within(role));
        }
        notes
    }
}

impl Claim {
    fn agents(&self) -> BTreeSet<AgentId> {
        self.tasks.iter().map(|task| task.agent).collect()
    }

    fn note(&self, sign: Sign, fairness: &mut Fairness) {
        let note = Note::Claimed { preemptible: self.preemptible };
        for task in &self.tasks {
            fairness.note(self.member, &task.allotment.charged(), note, sign);
        }
    }
}

/// Whether a claim's own room can be used.
enum Readiness {
    Ready(Plan),
    /// Victims that have not stopped are in its way.
    Waiting,
    /// Something else has taken its room or its quota.
    Lapsed,
}

impl State<'_> {
    /// Whether the next round can start a claimed batch of the request, if it has claims that have
    /// not lapsed.
    pub(super) fn can_redeem(self, id: RequestId) -> Option<bool> {
        let ids = &self.placer.claims.by_request.get(&id)?.0;
        let states = ids.iter().map(|&id| self.readiness(id, &self.placer.claims.all[&id]));
        let is_ready = |state| match state {
            Readiness::Ready(_) => Some(true),
            Readiness::Waiting => Some(false),
            Readiness::Lapsed => None,
        };
        states.filter_map(is_ready).max()
    }

    fn readiness(self, id: ClaimId, claim: &Claim) -> Readiness {
        let State { placer, cluster, fairness } = self;
        let Some(class) = placer.requests[claim.request].progress().class else {
            return Readiness::Lapsed;
        };
        let window = self.window_of(&placer.requests[claim.request]);
        let is_closed = |at| !cluster.masks.usable.get(at) || window.meets_maintenance(at, cluster);
        if claim.tasks.iter().any(|task| is_closed(cluster[task.agent].position)) {
            return Readiness::Lapsed;
        }
        // A claim whose own victims have all stopped goes before those that still wait for some.
        let is_first =
            !claim.victims.is_empty() && claim.victims.iter().all(|&v| !placer.is_running(v));
        let budget = self.claimed_budget(claim.member, placer.classes.key(class));
        let (mut rooms, mut spent, mut plan) = (FxHashMap::default(), Spent::new(), Plan::new());
        for PlannedTask { agent, part, allotment } in claim.tasks.iter().cloned() {
            let position = cluster[agent].position;
            let room = rooms.entry(agent).or_insert_with(|| {
                let mut room = cluster.whole_room(position);
                if !is_first && placer.claims.victims_on(agent).next().is_some() {
                    room.withhold(&placer.withheld_on(agent, Some(id)));
                }
                room
            });
            let is_pending = match room.contains(&allotment) {
                false => placer.claims.victims_on(agent).next().is_some(),
                true if !budget.allows(&spent, &allotment) => {
                    fairness.quotas.awaits_victims(fairness.tree.role(claim.member))
                }
                true => {
                    room.take(&allotment);
                    budget.spend(&mut spent, &allotment);
                    plan.push(Assignment { position, part, allotment });
                    continue;
                }
            };
            return if is_pending { Readiness::Waiting } else { Readiness::Lapsed };
        }
        Readiness::Ready(plan)
    }
}

impl Round<'_, '_> {
    /// Starts each claimed batch whose room has come free, there or anywhere else.
    pub fn redeem_claims(&mut self) {
        let mut waiting = Vec::new();
        for id in self.placer.claims.all.keys().copied().collect::<Vec<_>>() {
            let Some(claim) = self.placer.claims.all.get(&id) else { continue };
            match self.state().readiness(id, claim) {
                Readiness::Ready(plan) => self.redeem(id, plan),
                Readiness::Waiting => waiting.push(id),
                Readiness::Lapsed => self.placer.drop_claim(id, self.world),
            }
        }
        if !waiting.is_empty() {
            self.catch_up();
        }
        for id in waiting {
            if let Some(plan) = self.plan_elsewhere(id) {
                self.redeem(id, plan);
            }
        }
    }

    fn plan_elsewhere(&mut self, id: ClaimId) -> Option<Plan> {
        let claim = self.placer.claims.all.get(&id)?;
        let (request, member) = (claim.request, claim.member);
        let class = self.placer.requests[request].progress().class?;
        if self.placer.classes.is_blocked(class) || !self.has_room(class) {
            return None;
        }
        let (state, request) = (self.state(), &self.placer.requests[request]);
        let budget = state.claimed_budget(member, self.placer.classes.key(class));
        let job = state.job(class, Some(request), &budget, &self.placer.unrestricted);
        plan(&mut self.trial(), &job, &mut SearchCache::default()).ok()
    }

    fn redeem(&mut self, id: ClaimId, mut plan: Plan) {
        if self.has_capacity_for(plan.len() as u64) {
            let request = self.placer.claims.all[&id].request;
            self.placer.drop_claim(id, self.world);
            self.placer.commit(request, &mut plan, self.world, &mut self.outcome.placements);
        }
    }
}
