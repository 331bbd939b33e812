//! Repeating a round from its decisions. They are checked against the state, but not against the
//! rules by which rounds choose, since those may have been another release's.

use rustc_hash::{FxHashMap, FxHashSet};

use super::booking::{Kept, Rank};
use super::claims::PlannedTask;
use super::classes::ClassId;
use super::plan::{Assignment, Plan};
use super::round::Round;
use super::saved::SavedFractions;
use super::tasks::Standing;
use super::{Placer, World};
use crate::api::{DecidedTask, DecidedVictim, Decision, RequestName};
use crate::cluster::is_for_tasks;
use crate::error::{Error, Quoted, Result, expect};
use crate::id::{RequestId, TaskId};
use crate::{EvictionCause, PlacementRound, Resource};

impl Placer {
    pub fn repeat(
        &mut self,
        decisions: &[Decision],
        outcome: PlacementRound,
        world: &mut World<'_>,
    ) -> Result<PlacementRound> {
        self.idle_at = None;
        self.forget_searches(world.fairness);
        if decisions.is_empty() {
            return Ok(outcome);
        }
        let mut round = Round::new(self, world, outcome);
        round.catch_up();
        decisions.iter().try_for_each(|decision| round.repeat(decision))?;
        let outcome = round.end();
        expect(
            self.bookings.iter().count() <= self.config.most_bookings(),
            "the number of bookings",
        )?;
        Ok(outcome)
    }
}

impl Round<'_, '_> {
    fn repeat(&mut self, decision: &Decision) -> Result<()> {
        match decision {
            Decision::Start { request, tasks } => {
                let ((id, _), tasks) = self.next_batch(request, tasks)?;
                let mut plan = self.plan_in_free_room(tasks)?;
                self.placer.commit(id, &mut plan, self.world, &mut self.outcome.placements);
            }
            Decision::Claim { request, tasks, victims } => {
                let victims = self.named_victims(victims)?;
                let (request, tasks) = self.next_batch(request, tasks)?;
                self.evict_for(request, tasks, &victims);
            }
            Decision::DropClaim { request, index } => {
                let claim = self.placer.claims.ids_of(self.queued(request)?.0).nth(*index);
                self.placer.drop_claim(claim.ok_or_else(|| missing("claim", request))?, self.world);
            }
            Decision::Book { request, ahead_of } => {
                let (id, _) = self.queued(request)?;
                let behind = ahead_of.as_ref().map(|other| self.booked(other)).transpose()?;
                let may_book = self.placer.config.hold_after.is_some()
                    && self.placer.bookings.of(id).is_none();
                expect(may_book, "a booking")?;
                self.placer.add_booking(id, behind.map(|(_, rank)| rank), self.world);
            }
            Decision::BookTime { request, start, tasks } => {
                let ((id, rank), tasks) = (self.booked(request)?, self.planned(tasks)?);
                let kept = self.placer.checked_time(id, *start, tasks, self.world)?;
                self.placer.keep_for(rank, kept, self.world);
            }
            Decision::Hold { request, since, agents } => {
                let cluster = &*self.world.cluster;
                let agents =
                    agents.iter().map(|(name, newest)| Ok((cluster.require_named(name)?, *newest)));
                let kept =
                    Kept::checked_hold(*since, agents.collect::<Result<_>>()?, cluster.now())?;
                self.placer.keep_for(self.booked(request)?.1, kept, self.world);
            }
            Decision::Unbook { request } => {
                self.placer.end_booking(self.booked(request)?.0, self.world)
            }
            Decision::Offer { .. } | Decision::InverseOffer { .. } => {
                return Err(Error::invalid("a placement round makes no offers"));
            }
        }
        Ok(())
    }

    fn queued(&self, name: &RequestName) -> Result<(RequestId, ClassId)> {
        let id = self.placer.requests.named(self.world.fairness.require_named(&name.0)?, &name.1);
        let entry = id.and_then(|id| self.placer.requests[id].entry());
        entry
            .map(|entry| (entry.request, entry.class))
            .ok_or_else(|| missing("place in a queue", name))
    }

    fn booked(&self, name: &RequestName) -> Result<(RequestId, Rank)> {
        let (id, _) = self.queued(name)?;
        Ok((id, self.placer.bookings.rank_of(id).ok_or_else(|| missing("booking", name))?))
    }

    fn planned(&self, tasks: &[DecidedTask]) -> Result<Vec<PlannedTask>> {
        let planned = |task: &DecidedTask| {
            let allotment = SavedFractions(task.fractions.clone()).with(&task.resources)?;
            Ok(PlannedTask {
                agent: self.world.cluster.require_named(&task.agent)?,
                part: task.part,
                allotment,
            })
        };
        tasks.iter().map(planned).collect()
    }

    /// Fails unless the tasks are the request's next batch, and its role may use what they get.
    fn next_batch(
        &mut self,
        name: &RequestName,
        tasks: &[DecidedTask],
    ) -> Result<((RequestId, ClassId), Vec<PlannedTask>)> {
        let ((id, class), tasks) = (self.queued(name)?, self.planned(tasks)?);
        self.placer.check_batch(id, &tasks, self.world)?;
        let request = &self.placer.requests[id];
        let role = self.world.fairness.tree.role(request.progress().member);
        let is_usable =
            |resource: &Resource| is_for_tasks(resource) && resource.kind.is_usable_by(role);
        let has_lost_its_gang =
            self.placer.classes.key(class).joins_gang && request.open_gang.is_none();
        let is_wanted = !has_lost_its_gang && !self.placer.is_fully_claimed(id);
        expect(
            is_wanted && tasks.iter().all(|task| task.allotment.occupied().iter().all(is_usable)),
            "a batch",
        )?;
        Ok(((id, class), tasks))
    }

    fn plan_in_free_room(&self, tasks: Vec<PlannedTask>) -> Result<Plan> {
        expect(self.has_capacity_for(tasks.len() as u64), "the number of tasks")?;
        let (cluster, mut rooms, is_alone) =
            (&*self.world.cluster, FxHashMap::default(), tasks.len() == 1);
        let take = |PlannedTask { agent, part, allotment }| {
            let position = cluster[agent].position;
            let mut room = rooms.remove(&agent).unwrap_or_else(|| cluster.whole_room(position));
            if !room.contains(&allotment) {
                let name = Quoted(&cluster[agent].name);
                return Err(Error::invalid(format_args!(
                    "agent {name} has no room for {}",
                    allotment.occupied()
                )));
            }
            if !is_alone {
                room.take(&allotment);
                rooms.insert(agent, room);
            }
            Ok(Assignment { position, part, allotment })
        };
        tasks.into_iter().map(take).collect()
    }

    fn named_victims(&self, victims: &[DecidedVictim]) -> Result<Vec<(TaskId, EvictionCause)>> {
        let mut seen = FxHashSet::default();
        let find = |DecidedVictim { request, number, cause }: &DecidedVictim| {
            let framework = self.world.fairness.require_named(&request.0)?;
            let task = self.placer.task_numbered(framework, &request.1, *number).filter(|&task| {
                matches!(self.placer.tasks[task].standing, Standing::Young | Standing::Evictable)
                    && seen.insert(task)
            });
            Ok((
                task.ok_or_else(|| missing(&format!("preemptible task {number}"), request))?,
                *cause,
            ))
        };
        victims.iter().map(find).collect()
    }
}

fn missing(what: &str, RequestName(framework, request): &RequestName) -> Error {
    let (framework, request) = (Quoted(framework), Quoted(request));
    Error::not_found(format_args!("request {request} of framework {framework} has no {what}"))
}
