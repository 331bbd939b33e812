//! Says why a request waits. The verdict comes from the planner; the reasons visit every agent.

use std::collections::BTreeMap;

use super::State;
use super::budget::{Budget, Spent};
use super::classes::ClassKey;
use super::plan::{Job, Rejection, count_room, fits};
use super::preempt::{Protection, VictimCache};
use super::requests::RequestState;
use super::search::Finder;
use super::shape::usable;
use super::trial::{Basis, Trial};
use crate::cluster::{Admission, Cluster, Position, Room};
use crate::error::{Error, Quoted, Result};
use crate::fairness::{Grant, View};
use crate::id::{FrameworkId, NodeId, RequestId};
use crate::resources::{Amount, Name, Role, Type, UNIT};
use crate::{Explanation, Quantity, Reason, Verdict};

/// What keeps one task of a demand off each agent. An agent counts under one cause at most.
#[derive(Default)]
struct Census {
    /// These agents would have room but for the cause.
    kept: Vec<Position>,
    maintenance: usize,
    own_offers: usize,
    max_per_agent: usize,
    reservation: usize,
    unavailable: usize,
    ruled_out: Vec<Position>,
    /// These are usable and admitted, and lack room.
    short: Vec<Position>,
    /// For each name: how many of those lack it, and the sum and the greatest of what is free.
    by_name: Vec<(usize, Amount, Amount)>,
    in_maintenance: usize,
    admitted: usize,
    admitted_and_usable: usize,
}

impl Census {
    /// Whether the agents that lack room all have `name` as a set, if they have it at all.
    fn has_devices_of(&self, name: &Name, cluster: &Cluster) -> bool {
        let mut items = self.short.iter().flat_map(|&position| &cluster.at(position).total);
        items.all(|item| item.kind.name != *name || item.value.type_of() == Type::Set)
    }
}

impl State<'_> {
    pub fn explain(self, framework: FrameworkId, name: &str) -> Result<Explanation> {
        let State { placer, cluster, fairness } = self;
        let owner = fairness.framework(framework)?;
        let request = placer.requests.named(framework, name).map(|id| &placer.requests[id]);
        let request = request.filter(|request| request.waiting.is_some()).ok_or_else(|| {
            let (owner, name) = (Quoted(&owner.name), Quoted(name));
            Error::not_found(format_args!("framework {owner} has no waiting request {name}"))
        })?;
        let (member, key) = (request.progress().member, placer.class_key(request.id, fairness));
        let masks: Vec<_> = key.admissions().map(|admission| cluster.admitted(admission)).collect();
        let (budget, mut agents) =
            (self.budget_of(request, &key, &self.corrections()), self.agents_for(request));
        if key.preemptible && placer.lends_held_agents() {
            let mut lent = cluster.masks.usable.clone();
            lent.remove_all(&placer.bookings.unlent);
            agents.insert_all(&lent);
        }
        let job = Job {
            key: &key,
            masks: masks.iter().collect(),
            request: Some(request),
            budget: &budget,
            agents: &agents,
            only_on: None,
            first: None,
            any_agent: false,
        };

        let mut reasons = Vec::from_iter((!owner.active).then_some(Reason::Inactive));
        if let Some(causes) = self.why_never(&job, fairness.tree.role(member)) {
            return Ok(Explanation::new(Verdict::Never, [causes, reasons].concat()));
        }
        let claims = placer.claims.of(request.id);
        let hosts = claims.clone().flat_map(|claim| &claim.tasks).map(|task| task.agent);
        let in_the_way = hosts.flat_map(|agent| placer.claims.victims_on(agent));
        let mut victims: Vec<_> =
            claims.flat_map(|claim| claim.victims.clone()).chain(in_the_way).collect();
        victims.retain(|&task| placer.is_running(task));
        victims.sort_unstable();
        victims.dedup();
        let can_start = match self.can_redeem(request.id) {
            // A batch whose own room is not free yet starts on any other that is.
            Some(can_redeem) => {
                can_redeem || {
                    let (budget, unrestricted) =
                        (self.claimed_budget(member, &key), self.unrestricted_agents());
                    let job = Job { budget: &budget, agents: &unrestricted, ..job.clone() };
                    fits(&Trial::new(self, Basis::Now), &job).is_ok()
                }
            }
            None => {
                fits(&Trial::new(self, Basis::Now).for_request(request), &job).is_ok()
                    || self.due_plan(request.id, &budget).is_some()
            }
        };
        if can_start && owner.active {
            return Ok(Explanation::new(
                Verdict::Fits,
                Vec::from_iter(fairness.ahead_of(member, View::Placement)),
            ));
        }
        if !victims.is_empty() {
            reasons.push(Reason::Victims { tasks: victims.len() });
        } else if !can_start {
            reasons.extend(self.why_not_now(&job, request));
        }
        let start = placer.bookings.of(request.id).and_then(|booking| booking.start());
        let starts_at = start.map(|start| start.max(cluster.now()).elapsed());
        Ok(Explanation { starts_at, ..Explanation::new(Verdict::NotNow, reasons) })
    }

    /// Why the batch would not start even if nothing else ran, if that is so.
    fn why_never(self, job: &Job<'_>, role: &Role) -> Option<Vec<Reason>> {
        let (quotas, mut reasons) = (&self.fairness.quotas, Vec::new());
        for cap in &job.budget.caps {
            let least = cap.need - quotas.reserved_for(role, &cap.name);
            let limits = quotas.reasons_over_limit(role, cap.index, cap.need, Grant::AnyTask);
            reasons.extend(limits.into_iter().filter(
                |reason| matches!(reason, Reason::Limit { limit, .. } if limit.amount() < least),
            ));
        }
        let (everywhere, unbounded) = (self.cluster.positions().collect(), Budget::default());
        let anywhere = Job { agents: &everywhere, budget: &unbounded, ..job.clone() };
        let empty = Trial::new(self, Basis::Empty);
        if let Err(rejection) = fits(&empty, &anywhere) {
            reasons.extend(self.why_no_room(&empty, &anywhere, rejection).0);
        }
        for cap in job.budget.caps.iter().filter(|_| !job.key.preemptible) {
            let room = quotas.firm_room_when_idle(role, cap.index);
            let missing = room.map_or(0, |room| cap.need - room.max(0));
            if missing > 0 && reasons.is_empty() {
                let (resource, missing) = (cap.name.to_string(), Quantity::saturating(missing));
                reasons.push(Reason::Guarantees { resource, missing });
            }
        }
        Some(reasons).filter(|reasons| !reasons.is_empty())
    }

    fn why_not_now(self, job: &Job<'_>, request: &RequestState) -> Vec<Reason> {
        let (trial, unbounded) =
            (Trial::new(self, Basis::Now).for_request(request), Budget::default());
        let role = self.fairness.tree.role(request.progress().member);
        let free_job = Job { budget: &unbounded, ..job.clone() };
        let room = fits(&trial, &free_job)
            .map_err(|rejection| self.why_no_room(&trial, &free_job, rejection));
        // Where there is no room either, quota is only a cause if it would stop the batch anywhere.
        let is_quota = room.is_ok() || job.budget.forbids();
        let mut reasons = if is_quota { self.quota_reasons(job.budget, role) } else { Vec::new() };
        let (room_reasons, short) = room.err().unwrap_or_default();
        let is_limited = reasons.iter().any(|reason| matches!(reason, Reason::Limit { .. }));
        let is_held_back = !reasons.is_empty() && !is_limited;
        reasons.extend(room_reasons);
        if let Some(class) = request.progress().class.filter(|_| self.placer.config.preemption) {
            match self.find_victims(request, class, job.budget, (&mut VictimCache::default(), None))
            {
                Some(found) => reasons.push(Reason::WouldEvict { tasks: found.victims.len() }),
                None if is_held_back => {}
                None => reasons.extend(self.protections(request, job.key, &short)),
            }
        }
        let owed = role.lineage().find(|role| !is_quota && self.would_cover(role, job.key));
        reasons.extend(owed.map(|role| Reason::Owed { role: role.clone() }));
        reasons
    }

    fn quota_reasons(self, budget: &Budget, role: &Role) -> Vec<Reason> {
        let (quotas, mut reasons) = (&self.fairness.quotas, Vec::new());
        for cap in &budget.caps {
            let mut limits = quotas.reasons_over_limit(role, cap.index, cap.need, Grant::AnyTask);
            let under_limit = cap.limit_less_owed.map_or(0, |room| cap.need - room);
            let missing = cap.held_back(cap.need).max(under_limit);
            if limits.is_empty() && missing > 0 {
                let (resource, missing) = (cap.name.to_string(), Quantity::saturating(missing));
                limits.push(Reason::Guarantees { resource, missing });
            }
            reasons.extend(limits);
        }
        if reasons.is_empty() {
            // The batch needs no more than quota leaves, but `all_of` would take more.

            let tight = |cap: &super::budget::Cap| (cap.limit.map(|room| room + UNIT), cap.index);
            for (need, index) in budget.caps.iter().map(tight) {
                let (resource, missing) = (quotas.name(index).to_string(), 1.into());
                match need {
                    Some(need) => {
                        reasons.extend(quotas.reasons_over_limit(role, index, need, Grant::AnyTask))
                    }
                    None if quotas.firmly_owed(index) > 0 => {
                        reasons.push(Reason::Guarantees { resource, missing })
                    }
                    None => {}
                }
            }
        }
        reasons.sort_by_key(|reason| !matches!(reason, Reason::Limit { .. }));
        reasons
    }

    /// The reasons, the nearest to being lifted first, and the agents that only lack room.
    fn why_no_room(
        self,
        trial: &Trial<'_>,
        job: &Job<'_>,
        rejection: Rejection,
    ) -> (Vec<Reason>, Vec<Position>) {
        if self.cluster.table().len() == 0 {
            return (vec![Reason::NoAgents], Vec::new());
        }
        let (Rejection::NoRoom { demand: index, room }
        | Rejection::NoDomain { demand: index, room }) = rejection
        else {
            return Default::default();
        };
        let (demand, census) = (&job.key.demands[index], self.take_census(trial, job, index));
        let part = job.request.and_then(|r| r.progress().spec.parts[demand.part].name.as_ref());
        let mut reasons = Vec::from_iter(part.map(|part| Reason::Part { part: part.to_string() }));
        match (rejection, job.key.topology) {
            _ if job.key.demands.len() > 1 && count_room(trial, job).is_ok() => {
                reasons = vec![Reason::PartsConflict {}]
            }
            (Rejection::NoDomain { .. }, Some(levels)) => {
                let level = self.placer.levels[levels.required.saturating_sub(1)].clone();
                reasons.push(Reason::Domain { level, wanted: demand.tasks, room });
            }
            _ if room > 0 => reasons.push(Reason::Gang { wanted: demand.tasks, room }),
            _ => {}
        }
        reasons.extend(self.kept_for(&census.kept, job.request.map(|request| request.id)));
        let count = |agents, reason: fn(usize) -> Reason| (agents > 0).then(|| reason(agents));
        let maintenance = if census.admitted_and_usable == 0 {
            census.in_maintenance
        } else {
            census.maintenance
        };
        reasons.extend(count(maintenance, |agents| Reason::Maintenance { agents }));
        reasons.extend(count(census.own_offers, |agents| Reason::OwnOffers { agents }));
        reasons.extend(count(census.max_per_agent, |agents| Reason::MaxPerAgent { agents }));
        reasons.extend(count(census.reservation, |agents| Reason::Reservation { agents }));

        // A name that every agent lacks makes the other names no obstacle.
        let mut names: Vec<_> = demand.shape.needs.iter().zip(&census.by_name).collect();
        let one_suffices = names.iter().any(|(_, figures)| figures.0 == census.short.len());
        names.retain(|(_, figures)| {
            figures.0 > 0 && (!one_suffices || figures.0 == census.short.len())
        });
        names.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.0));
        for ((name, need), &(agents, sum, most)) in names {
            let [wanted, free, most] = [*need, sum, most].map(Quantity::saturating);
            let resource = name.to_string();
            let is_uneven = *need > UNIT && need % UNIT != 0 && most >= wanted;
            reasons.push(match is_uneven && census.has_devices_of(name, self.cluster) {
                true => Reason::NotWholeDevices { agents, resource, wanted },
                false => Reason::TooLittle { agents, resource, wanted, free, most },
            });
        }
        let is_all_closed = census.admitted_and_usable == 0;
        let unavailable = if is_all_closed {
            census.admitted - census.in_maintenance
        } else {
            census.unavailable
        };
        reasons.extend(count(unavailable, |agents| Reason::Unavailable { agents }));
        let ruled_out = if census.admitted == 0 {
            self.cluster.positions().collect()
        } else {
            census.ruled_out
        };
        reasons.extend(self.why_ruled_out(&ruled_out, &demand.admission));
        (reasons, census.short)
    }

    /// Names the constraint, if the same one fails on all of the agents that fail any.
    fn why_ruled_out(self, agents: &[Position], admission: &Admission) -> Vec<Reason> {
        let agents = agents.iter().map(|&position| self.cluster.at(position));
        let (others, failed): (Vec<_>, Vec<_>) =
            agents.partition(|agent| admission.is_met_by(agent));
        let taints: Vec<_> =
            others.iter().filter_map(|agent| admission.untolerated(agent)).collect();
        let mut failing = failed.iter().map(|agent| {
            let unmet = admission
                .constraints
                .iter()
                .find(|all| !all.admit(&agent.facts, admission.scalars));
            unmet?.first_failing(&agent.facts, admission.scalars)
        });
        let constraint = failing.next().map(|first| Reason::Constraint {
            agents: failed.len(),
            failing: first.filter(|_| failing.all(|other| other == first)).map(ToString::to_string),
        });
        let taint = taints
            .first()
            .map(|&taint| Reason::Taint { agents: taints.len(), taint: taint.clone() });
        let outside = others.len() - taints.len();
        let outside = (outside > 0).then_some(Reason::OutsideTopology { agents: outside });
        [taint, outside, constraint].into_iter().flatten().collect()
    }

    fn take_census(self, trial: &Trial<'_>, job: &Job<'_>, index: usize) -> Census {
        let (State { cluster, fairness, .. }, spent) = (self, Spent::new());
        let (shape, role) = (&job.key.demands[index].shape, job.key.reserved_to.as_ref());
        let mut census =
            Census { by_name: vec![(0, 0, 0); shape.needs.len()], ..Census::default() };
        let Some(finder) = Finder::new(trial, job, index, &spent) else { return census };
        let has_room = |room: &Room| shape.capacity(room, role) > 0;
        let is_now = trial.basis == Basis::Now;
        for position in cluster.positions() {
            let room = if is_now { cluster.whole_room(position) } else { trial.room(position) };
            let (is_admitted, is_usable) =
                (job.masks[index].get(position), !is_now || cluster.masks.usable.get(position));
            census.admitted += usize::from(is_admitted);
            census.in_maintenance +=
                usize::from(is_admitted && !is_usable && cluster.masks.open.get(position));
            census.admitted_and_usable += usize::from(is_admitted && is_usable);
            let with_own_offers = || {
                let (ledger, mut room) = (cluster.pages.ledger(position), room.clone());
                let is_own = |member: NodeId| {
                    job.request.is_some_and(|r| r.framework == fairness.members[member].framework)
                };
                let own = ledger.offers.iter().filter(|open| is_now && is_own(open.member));
                own.for_each(|open| room.free.add(&ledger.offered(open)));
                room
            };
            let is_short = |(name, need): &(_, Amount)| {
                let anyone = room.measure(name).0;
                shape.missing(name, &room, role) > 0
                    && (anyone < *need || anyone == usable(name, &room, role))
            };
            match (is_admitted, is_usable, has_room(&room)) {
                (false, true, true) => census.ruled_out.push(position),
                (true, false, _) if cluster.masks.open.get(position) => {
                    census.maintenance += usize::from(has_room(&room))
                }
                (true, false, true) => census.unavailable += 1,
                (false, ..) | (_, false, _) => {}
                (.., true) if finder.meets_maintenance(position) => census.maintenance += 1,
                (.., true) if finder.allowed_on(position) == 0 => census.max_per_agent += 1,
                (.., true) if !job.agents.get(position) || !has_room(&trial.room(position)) => {
                    census.kept.push(position)
                }
                (.., true) => {}
                _ if has_room(&with_own_offers()) => census.own_offers += 1,
                _ if !shape.needs.iter().any(is_short) => census.reservation += 1,
                _ => {
                    census.short.push(position);
                    for (need, figures) in shape.needs.iter().zip(&mut census.by_name) {
                        figures.0 += usize::from(is_short(need));
                        let free = usable(&need.0, &room, role);
                        (figures.1, figures.2) = (figures.1 + free, figures.2.max(free));
                    }
                }
            }
        }
        census
    }

    /// What keeps the request from evicting the tasks that hold what it lacks on the `short` agents.
    fn protections(
        self,
        request: &RequestState,
        key: &ClassKey,
        short: &[Position],
    ) -> Vec<Reason> {
        let (waiting, role) = (request.progress(), key.reserved_to.as_ref());
        let mut counts = BTreeMap::<Protection, usize>::new();
        for &position in short {
            let (room, tasks) = (self.cluster.whole_room(position), &self.placer.tasks);
            let helps = |&id: &_| {
                key.demands.iter().any(|d| d.shape.is_helped_by(&tasks[id].allotment, &room, role))
            };
            let batch = (waiting.member, key, waiting.place.priority.0);
            for protection in
                tasks.on(position).iter().filter(helps).filter_map(|id| self.protection(batch, id))
            {
                *counts.entry(protection).or_default() += 1;
            }
        }
        let reason = |(protection, tasks)| match protection {
            Protection::NotPreemptible => Reason::NotPreemptible { tasks },
            Protection::MinRuntime => Reason::MinRuntime { tasks },
            Protection::Guarantee => Reason::ProtectedByGuarantee { tasks },
            Protection::Equal => Reason::NoBetterRight { tasks },
        };
        counts.into_iter().map(reason).collect()
    }

    /// The request, other than `except`, that room on an agent is kept for.
    fn keeper_of(self, position: Position, except: Option<RequestId>) -> Option<RequestId> {
        let agent = self.cluster.id_at(position);
        let booked = self.placer.bookings.requests_on(agent, self.cluster);
        self.placer.claims.requests_on(agent).chain(booked).find(|&id| Some(id) != except)
    }

    pub fn is_kept(self, position: Position) -> bool {
        self.keeper_of(position, None).is_some()
    }

    /// Whom the `agents` are kept for.
    pub fn kept_for(self, agents: &[Position], except: Option<RequestId>) -> Vec<Reason> {
        let mut counts = BTreeMap::<_, usize>::new();
        for id in agents.iter().filter_map(|&position| self.keeper_of(position, except)) {
            let request = &self.placer.requests[id];
            *counts.entry((request.framework, &request.name)).or_default() += 1;
        }
        let reason =
            |((framework, request), agents): ((FrameworkId, &std::sync::Arc<str>), usize)| {
                let framework = self.fairness.frameworks[framework].name.to_string();
                Reason::Held { agents, framework, request: request.to_string() }
            };
        counts.into_iter().map(reason).collect()
    }
}
