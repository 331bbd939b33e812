//! Putting placement's state back from a snapshot, trusting nothing in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Saved, SavedGang, SavedPlace, SavedRequest, SavedTask};
use crate::Counters;
use crate::error::{Error, Result, expect, expect_count, pick};
use crate::fairness::Sign;
use crate::id::{AgentId, FrameworkId, GangId, NodeId, RequestId, TaskId};
use crate::placement::booking::saved::SavedKept;
use crate::placement::claims::{Claim, PlannedTask};
use crate::placement::classes::Demand;
use crate::placement::gangs::Gang;
use crate::placement::requests::Waiting;
use crate::placement::shape::usable;
use crate::placement::tasks::{Standing, Task};
use crate::placement::{Placer, Spec, World};
use crate::resources::Name;
use crate::time::Time;

impl Placer {
    pub fn restore_ended_requests(&mut self, id: FrameworkId, ended: Vec<(Arc<str>, u64)>) {
        self.requests.names.entry(id).or_default().ended = ended.into();
    }

    /// The task table has so many `slots`, and its newest id had this `serial` number.
    pub fn restore(
        &mut self,
        mut saved: Saved,
        (slots, serial, counters): (usize, u64, Counters),
        members: &[NodeId],
        world: &mut World<'_>,
    ) -> Result<()> {
        (self.tasks_placed, self.tasks_preempted) =
            (counters.tasks_placed, counters.tasks_preempted);
        upgrade_gangs(&mut saved);
        self.mix = saved.extras.mix.restored()?;
        self.bookings.has_seen_durations = saved.extras.has_seen_durations;
        let (mut requests, mut waiting, mut old_claims) = (Vec::new(), Vec::new(), Vec::new());
        for SavedRequest {
            request,
            waiting: place,
            numbered,
            claim,
            remainder,
            newcomer,
            cooldown_until,
        } in saved.requests
        {
            let framework = world.fairness.framework_named(&request.framework);
            let framework =
                framework.ok_or_else(|| Error::invalid("a request has no framework"))?;
            let spec = Spec::new(request.try_into()?, &self.config)?;
            self.check_room_for(framework, &spec.request.name)?;
            let is_new = self.requests.named(framework, &spec.request.name).is_none();
            expect(is_new && place.is_some() == (spec.count() > 0), "a request")?;
            let id = self.requests.open(framework, &spec.request.name);
            self.requests[id].numbered = expect_count(numbered)?;
            requests.push(id);
            waiting.extend(
                place.map(|place| (id, spec, place, (remainder, newcomer, cooldown_until))),
            );
            old_claims.extend(claim.map(|claim| (id, claim)));
        }
        let mut gangs = vec![None; saved.extras.gangs.len()];
        for task in &saved.tasks {
            self.tasks.table.aim_at(task.id, slots)?;
            let owners = (pick(&requests, task.request)?, pick(members, task.member)?);
            let id = self.restore_task(task, owners, world)?;
            if let Some(index) = task.gang.filter(|_| !task.doomed) {
                let known = pick(&gangs, index)?;
                gangs[index] =
                    Some(self.restore_gang_of(id, task, known, &saved.extras.gangs[index])?);
            }
            if task.preemptible {
                self.set_standing(id, Standing::Young, world.fairness);
            }
        }
        self.tasks.table.resume(serial);
        self.mature(world.cluster.now(), world.fairness);
        let mut ages = BTreeSet::new();
        for (id, spec, (member, age, since), (is_remainder, is_newcomer, cooldown_until)) in waiting
        {
            let member = pick(members, member)?;
            let owner = world.fairness.members[member];
            let is_its_own = owner.framework == self.requests[id].framework && owner.is_subscribed;
            // Requests are aged from 1.
            let is_in_line = age > 0 && ages.insert((member, expect_count(age)?));
            expect(is_its_own && is_in_line && since <= world.cluster.now(), "a waiting request")?;
            self.requests.latest_age = self.requests.latest_age.max(age);
            self.state(world).check_elastic(member, &spec)?;
            let may_be_remainder = spec.is_elastic() && self.requests[id].open_gang.is_some();
            expect(may_be_remainder || !is_remainder, "the rest of a gang")?;
            self.restore_cooldown(cooldown_until);
            self.start_waiting(
                id,
                Waiting {
                    is_remainder,
                    is_newcomer,
                    cooldown_until,
                    ..Waiting::new(spec, member, age, since)
                },
                world,
            );
        }
        let is_used =
            |&id: &RequestId| self.requests[id].waiting.is_some() || self.requests[id].running > 0;
        expect(requests.iter().all(is_used), "a request")?;

        let mut victims: BTreeSet<_> =
            saved.tasks.iter().filter(|task| task.doomed).map(|task| task.id).collect();
        for claim in saved.extras.claims {
            let tasks = claim.tasks.iter().map(SavedPlace::task).collect::<Result<_>>()?;
            self.restore_claim(
                pick(&requests, claim.request)?,
                tasks,
                claim.victims,
                &mut victims,
                world,
            )?;
        }
        for (id, (agents, awaited)) in old_claims {
            self.upgrade_claim(id, &agents, awaited, &mut victims, world)?;
        }
        victims.into_iter().for_each(|victim| self.name_victim(victim, None, world.fairness));
        let old_hold = saved.hold.map(|(holder, mut agents)| {
            agents.sort_unstable();
            agents.dedup();
            let agents = agents.into_iter().map(|id| (id, serial)).collect();
            (holder, SavedKept::Hold { since: world.cluster.now(), agents })
        });
        for (request, kept) in saved.extras.bookings.into_iter().chain(old_hold) {
            self.restore_booking(pick(&requests, request)?, kept, world)?;
        }
        Ok(())
    }

    pub(in crate::placement) fn is_queued(&self, id: RequestId) -> bool {
        self.requests[id].waiting.as_ref().is_some_and(|waiting| waiting.class.is_some())
    }

    fn restore_task(
        &mut self,
        saved: &SavedTask,
        (request, member): (RequestId, NodeId),
        world: &mut World<'_>,
    ) -> Result<TaskId> {
        let (owner, position) =
            (&self.requests[request], world.cluster.agent(saved.agent)?.position);
        let is_its_own = world.fairness.members[member].framework == owner.framework;
        let is_new = owner.tasks.numbered(saved.number).next().is_none();
        let is_numbered = is_new && (1..=owner.numbered).contains(&saved.number);
        let may_be_evicted = self.config.preemption || !(saved.preemptible || saved.doomed);
        let is_named_once = !(saved.preemptible && saved.doomed);
        let has_started = saved.started <= world.cluster.now()
            && saved.ends.is_none_or(|ends| ends > saved.started && ends.0 < 1 << 62);
        expect(
            is_its_own && is_numbered && may_be_evicted && is_named_once && has_started,
            "a task",
        )?;
        let allotment = saved.fractions.with(&saved.resources)?;
        world.fairness.add_names_of_holding(&allotment.charged())?;
        world.fairness.charge(member, saved.agent, &allotment.charged(), Sign::Plus);
        world.cluster.take_from_ledger(position, &allotment);
        let task = Task {
            started: saved.started,
            ends: saved.ends.unwrap_or(Time::NEVER),
            priority: saved.priority,
            part: saved.part.as_deref().map(Name::new).transpose()?,
            ..Task::new(request, saved.number, member, saved.agent, allotment)
        };
        let id = self.start(task, position, None);
        if saved.overdue {
            self.ends.remove(&(self.tasks[id].ends, id));
        }
        Ok(id)
    }

    /// Puts a task into its gang, which is made unless it is `known`.
    fn restore_gang_of(
        &mut self,
        id: TaskId,
        task: &SavedTask,
        known: Option<GangId>,
        saved: &SavedGang,
    ) -> Result<GangId> {
        let request = self.tasks[id].request;
        let gang_id = known.unwrap_or_else(|| self.gangs.insert(Gang::new(request, saved.minimum)));
        let gang = &mut self.gangs[gang_id];
        let peer = gang.tasks().next().map(|peer| &self.tasks[peer]);
        let is_like =
            |peer: &Task| (peer.member, peer.priority) == (self.tasks[id].member, task.priority);
        expect(
            gang.request == request && expect_count(saved.minimum)? > 0 && peer.is_none_or(is_like),
            "a gang",
        )?;
        if task.extra { &mut gang.extras } else { &mut gang.core }.insert(id);
        (self.tasks[id].gang, self.tasks[id].is_extra) = (gang_id, task.extra);
        if saved.open {
            self.requests[request].open_gang = Some(gang_id);
        }
        Ok(gang_id)
    }

    /// Takes the claim's victims out of `unclaimed`.
    fn restore_claim(
        &mut self,
        request: RequestId,
        tasks: Vec<PlannedTask>,
        victims: Vec<TaskId>,
        unclaimed: &mut BTreeSet<TaskId>,
        world: &mut World<'_>,
    ) -> Result<()> {
        expect(self.is_queued(request) && !self.is_fully_claimed(request), "a claim")?;
        self.check_batch(request, &tasks, world)?;
        let are_victims =
            victims.iter().all(|victim| !self.is_running(*victim) || unclaimed.remove(victim));
        expect(are_victims, "a claim")?;
        let (member, key) =
            (self.requests[request].progress().member, self.class_key(request, world.fairness));
        self.add_claim(
            Claim { request, member, preemptible: key.preemptible, tasks, victims },
            world,
        );
        Ok(())
    }

    /// Fails unless the tasks of a claim or a booking are the request's next batch.
    pub(in crate::placement) fn check_batch(
        &self,
        request: RequestId,
        tasks: &[PlannedTask],
        world: &mut World<'_>,
    ) -> Result<()> {
        let Waiting { member, class, .. } = *self.requests[request].progress();
        let key = self.classes.key(class.expect("the request is in its queue"));
        let of_part = |part| tasks.iter().filter(|task| task.part == part).count() as u64;
        let is_whole = key.demands.iter().all(|demand| of_part(demand.part) == demand.tasks);
        expect(is_whole && tasks.len() as u64 == key.tasks(), "a batch")?;
        for task in tasks {
            world.cluster.agent(task.agent)?;
            let (room, role) =
                (task.allotment.occupied().into_owned().into(), world.fairness.tree.role(member));
            let is_what_it_asks = |demand: &Demand| {
                let mut needs = demand.shape.needs.iter();
                demand.part == task.part
                    && needs.all(|(name, need)| usable(name, &room, Some(role)) >= *need)
            };
            expect(key.demands.iter().any(is_what_it_asks), "a task of a batch")?;
            world.fairness.add_names_of_holding(&task.allotment.charged())?;
        }
        Ok(())
    }

    /// A version 1 claim has agents but no resources, so those are worked out here. A part of it
    /// that has no room once the victims are gone is dropped, as the next round would have done.
    fn upgrade_claim(
        &mut self,
        request: RequestId,
        agents: &[AgentId],
        mut awaited: Vec<TaskId>,
        unclaimed: &mut BTreeSet<TaskId>,
        world: &mut World<'_>,
    ) -> Result<()> {
        expect(self.is_queued(request), "a claim")?;
        let key = self.class_key(request, world.fairness);
        awaited.retain(|victim| unclaimed.contains(victim));
        for batch in agents.chunks_exact(key.tasks() as usize) {
            let mut rooms = FxHashMap::default();
            let mut take = |&agent: &AgentId| {
                let position = world.cluster.table().get(agent)?.position;
                let room = rooms.entry(agent).or_insert_with(|| {
                    let mut room = self.room_after_victims(position, world.cluster);
                    let victims =
                        self.tasks.on(position).iter().filter(|task| unclaimed.contains(task));
                    victims.for_each(|victim| room.give_back(&self.tasks[victim].allotment));
                    room
                });
                let allotment = key.demands[0].shape.take(room, key.reserved_to.as_ref())?;
                room.take(&allotment);
                Some(PlannedTask { agent, part: 0, allotment })
            };
            if let Some(tasks) = batch.iter().map(&mut take).collect::<Option<Vec<_>>>() {
                let victims = awaited
                    .extract_if(.., |&mut task| rooms.contains_key(&self.tasks[task].agent))
                    .collect();
                self.restore_claim(request, tasks, victims, unclaimed, world)?;
            }
        }
        Ok(())
    }
}

/// In version 1 a gang is the tasks that have one leader. Its first size was not stored.
fn upgrade_gangs(saved: &mut Saved) {
    let mut by_leader = FxHashMap::<TaskId, Vec<usize>>::default();
    for (index, task) in saved.tasks.iter().enumerate() {
        if let Some(leader) = task.leader {
            by_leader.entry(leader).or_default().push(index);
        }
    }
    for tasks in by_leader.into_values().filter(|tasks| tasks.len() > 1) {
        tasks.iter().for_each(|&index| saved.tasks[index].gang = Some(saved.extras.gangs.len()));
        saved.extras.gangs.push(SavedGang { minimum: tasks.len() as u64, open: false });
    }
}
