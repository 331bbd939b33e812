//! Tasks starting, changing and ending. Only `adopt` and `restore` also make a task, and nothing else frees its room.
//!
//! A running elastic gang is its request's *open* gang. While there is one, the request's next batch
//! is one task that joins it.

use super::gangs::Gang;
use super::tasks::{Standing, Task, Tasks};
use super::waiting::count_wanted;
use super::{Model, Plan, Stop, World};
use crate::cluster::{Position, widen};
use crate::fairness::{Fairness, Sign};
use crate::id::{GangId, RequestId, TaskId};
use crate::time::{RunTime, Time};
use crate::{Placement, Strategy};

/// What is to change of a request's running tasks.
#[derive(Clone, Copy, Default)]
pub(crate) struct RunningChange {
    pub priority: Option<i32>,
    pub duration: Option<RunTime>,
    pub is_preemptible: Option<bool>,
}

impl Model {
    /// Starts the tasks of a plan for the next batch of a queued request, and takes their allotments.
    #[inline]
    pub fn start_batch(
        &mut self,
        id: RequestId,
        plan: &mut Plan,
        world: &mut World<'_>,
        placements: &mut Vec<Placement>,
    ) {
        let (now, tasks) = (world.cluster.now(), plan.len() as u64);
        let waiting = self.requests[id].progress();
        let (member, priority, traits) = (waiting.member, waiting.grade().priority, waiting.traits);
        let standing = self.standing_of(traits.is_preemptible);
        let is_repair = waiting.repair.is_some();
        let gang = (traits.is_elastic || tasks > 1 || is_repair).then(|| self.gang_for(id, now));
        // A gang's minimum is one unit, and is indexed once it is whole.
        let core =
            gang.filter(|&gang| self.tasks.gang(gang).parts.iter().any(|part| part.missing() > 0));
        self.tasks.count_core(core, Sign::Minus);
        for assignment in plan.iter_mut() {
            let (position, request) = (assignment.position, &mut self.requests[id]);
            let (part, mem) = match traits.mem {
                Some(mem) => (None, Some(widen(mem))),
                None => {
                    let part = &request.progress().spec.parts[assignment.part];
                    (part.name.clone(), part.shape.need(&world.fairness.mem))
                }
            };
            // Cloning is atomic, so it comes before the writes to cold memory that it would wait for.
            let placement = Placement {
                task: self.tasks.table.next_id(),
                framework: request.framework,
                role: world.fairness.tree.role(member).clone(),
                request: request.name.clone(),
                number: request.numbered + 1,
                agent: world.cluster.id_at(position),
                resources: assignment.allotment.resources.clone(),
                fractions: assignment.allotment.fractions.clone(),
                part: part.clone(),
            };
            world.cluster.take(position, &assignment.allotment);
            if traits.strategy == Strategy::Spread {
                self.tasks.prefetch_after(position);
                if placement.resources.iter().any(|item| item.value.as_set().is_some()) {
                    world.cluster.prefetch_devices_after(position);
                }
            }
            self.tasks.table.prefetch_end();
            crate::prefetch::ahead(placements);
            let waiting = request.waiting.as_mut().expect("the request is waiting");
            if request.tasks.in_order.is_empty() {
                // A request that fits once mostly fits again, and growing from nothing is slow.
                request.tasks.in_order.reserve(waiting.wanted().min(256) as usize);
            }
            waiting.wanted[assignment.part] -= 1;
            count_wanted(&mut self.queues[member].wanted, member, mem, -1, world.fairness);
            if world.cluster.has_quota_by_model() {
                assignment.allotment.models = world.cluster.at(position).models.clone();
            }
            world.fairness.grant(member, &assignment.allotment.charged());
            let allotment = std::mem::take(&mut assignment.allotment);
            let task = Task {
                part,
                started: now,
                ends: now + traits.duration,
                priority,
                is_preemptible: traits.is_preemptible,
                standing,
                ..Task::new(id, placement.number, member, placement.agent, allotment)
            };
            self.enter_but_for_core(self.tasks.joined(task, gang), position, world.fairness);
            placements.push(placement);
        }
        self.tasks.count_core(core, Sign::Plus);
        self.tasks_placed += tasks;
        if let Some(gang) = gang {
            self.tasks.fit_core(gang);
        }
        self.follow_progress(id, tasks, world);
    }

    /// The gang that the next batch of a queued request joins, or else starts.
    fn gang_for(&mut self, id: RequestId, now: Time) -> GangId {
        let (request, waiting) = (&self.requests[id], self.requests[id].progress());
        if let Some(gang) = request.gang_to_join() {
            return gang;
        }
        let (mut gang, is_elastic) = (Gang::new(id, now), waiting.traits.is_elastic);
        for demand in &self.classes.key(request.class()).demands {
            gang.part_mut(&waiting.spec.parts[demand.part].name).minimum = demand.tasks;
        }
        gang.topology = waiting.spec.request.topology.clone();
        let gang = self.tasks.gangs.insert(gang);
        if is_elastic {
            self.requests[id].open_gang = Some(gang);
        }
        gang
    }

    /// Enters a task whose resources have been taken and charged.
    pub(super) fn enter(
        &mut self,
        task: Task,
        position: Position,
        fairness: &mut Fairness,
    ) -> TaskId {
        let core = task.whole_gang();
        self.tasks.count_core(core, Sign::Minus);
        let id = self.enter_but_for_core(task, position, fairness);
        self.tasks.count_core(core, Sign::Plus);
        id
    }

    /// The same, while the minimum of its gang is out of the index of candidates if it is a part of that.
    #[inline(always)]
    fn enter_but_for_core(
        &mut self,
        task: Task,
        position: Position,
        fairness: &mut Fairness,
    ) -> TaskId {
        let request = &mut self.requests[task.request];
        request.numbered = request.numbered.max(task.number);
        request.running += 1;
        request.tasks.insert(task.number, self.tasks.table.next_id());
        let is_plain = task.gang().is_none() && task.note().is_none() && !task.is_permanent;
        let id = self.tasks.insert(task, position);
        if !is_plain {
            self.tasks.note(id, Sign::Plus, fairness);
            self.tasks.count_but_for_core(id, Sign::Plus);
        }
        id
    }

    /// Follows the placing of so many of a request's tasks.
    #[inline]
    fn follow_progress(&mut self, id: RequestId, placed: u64, world: &mut World<'_>) {
        // Without bookings, no wait counts for anything.
        let are_waits_counted = self.allows_bookings();
        if are_waits_counted {
            self.count_waits(id, Sign::Minus);
        }
        let request = &mut self.requests[id];
        let waiting = request.waiting.as_mut().expect("the request is waiting");
        waiting.since = world.cluster.now();
        let may_change_class = match waiting.traits.is_elastic {
            true => !std::mem::replace(&mut waiting.is_remainder, true) || waiting.wanted.len() > 1,
            false => request.running == placed && waiting.traits.is_capped,
        };
        let (wanted, repair) = (waiting.wanted(), waiting.repair);
        if are_waits_counted {
            self.count_waits(id, Sign::Plus);
        }
        if wanted == 0 {
            self.withdraw(id, world);
        } else if let Some(repair) = repair {
            self.follow_repair(repair.gang, world);
        } else if may_change_class {
            self.reclassify(id, world);
        }
    }

    /// Makes room in the table for so many more tasks.
    pub fn reserve_tasks(&mut self, more: usize) {
        self.tasks.table.reserve(more);
    }

    /// Ends the protections that are over. Returns whether there were any.
    pub fn mature(&mut self, now: Time) -> bool {
        self.tasks.mature(now)
    }

    /// The tasks that have outlasted their durations since this was last asked.
    pub fn take_overdue(&mut self, world: &mut World<'_>) -> Vec<Placement> {
        let (mut overdue, now) = (Vec::new(), world.cluster.now());
        while let Some((_, id)) = self.tasks.next_end().filter(|next| next.0 < now) {
            self.tasks.list_as_overdue(id);
            // A booking there may have counted on its end.
            world.cluster.changes.push(world.cluster[self.tasks[id].agent].position);
            overdue.push(self.report(world.fairness).placement(id));
        }
        overdue
    }

    /// Ends a task, and frees what it ran on.
    pub fn finish(&mut self, id: TaskId, world: &mut World<'_>) -> Task {
        let agent = self.tasks[id].agent;
        if self.tasks.stops.get(&id).is_none_or(|stop| *stop == Stop::Own) {
            self.brakes.end_count(agent);
        }
        self.tasks.note(id, Sign::Minus, world.fairness);
        self.tasks.count(id, Sign::Minus);
        let task = self.tasks.remove(id, world.cluster[agent].position);
        if let Some(gang) = task.gang() {
            self.follow_loss(gang, world);
            if self.tasks.gang(gang).is_over() {
                self.tasks.gangs.remove(gang);
            }
        }
        world.fairness.charge(task.member, task.agent, &task.allotment.charged(), Sign::Minus);
        world.cluster.give_back(task.agent, &task.allotment);
        if task.is_permanent {
            task.note_gain(world.cluster);
        }
        let request = &mut self.requests[task.request];
        request.running -= 1;
        request.tasks.weed(request.running, |task| self.tasks.get(task).is_some());
        self.requests.close_if_over(task.request);
        task
    }

    /// Charges the tasks on an agent for the models that it has now.
    pub fn follow_models_on(&mut self, position: Position, world: &mut World<'_>) {
        let models = &world.cluster.at(position).models;
        for id in Vec::from_iter(self.tasks.on(position).iter()) {
            let (task, fairness) = (&self.tasks[id], &mut *world.fairness);
            let (member, agent, new) = (task.member, task.agent, task.allotment.on(models));
            fairness.charge(member, agent, &task.allotment.charged(), Sign::Minus);
            fairness.charge(member, agent, &new.charged(), Sign::Plus);
            self.tasks.note(id, Sign::Minus, fairness);
            self.tasks.change(id, |task| task.allotment = new);
            self.tasks.note(id, Sign::Plus, fairness);
        }
    }

    pub fn change_running(&mut self, id: RequestId, change: RunningChange, world: &mut World<'_>) {
        for task in Vec::from_iter(self.tasks_of_request(id)) {
            self.change_task(task, change, world);
        }
    }

    fn change_task(&mut self, id: TaskId, change: RunningChange, world: &mut World<'_>) {
        let task = &self.tasks[id];
        let (position, is_permanent) = (world.cluster[task.agent].position, task.is_permanent);
        let ends = change.duration.map(|duration| task.started + duration);
        let ends = ends.filter(|&ends| ends != task.ends && !is_permanent);
        let is_preemptible =
            change.is_preemptible.filter(|&new| new != task.is_preemptible && !is_permanent);
        if let Some(priority) = change.priority.filter(|&new| new != task.priority) {
            self.tasks.change(id, |task| task.priority = priority);
        }
        if let Some(ends) = ends {
            self.tasks.change_outlook(id, position, |tasks| tasks.set_end(id, ends));
            world.cluster.note_gain(position);
        }
        if let Some(is_preemptible) = is_preemptible {
            let change = |tasks: &mut Tasks| tasks.table[id].is_preemptible = is_preemptible;
            self.tasks.note(id, Sign::Minus, world.fairness);
            self.tasks.change_outlook(id, position, change);
            self.tasks.note(id, Sign::Plus, world.fairness);
            self.follow_standing(id, world);
        }
    }

    /// Gives a task that is not stopping the standing that it should have.
    pub(super) fn follow_standing(&mut self, id: TaskId, world: &mut World<'_>) {
        if self.tasks[id].standing != Standing::Leaving {
            let standing = self.standing_of(self.tasks[id].is_preemptible);
            self.tasks.set_standing(id, standing, world.fairness);
            world.cluster.changes.push(world.cluster[self.tasks[id].agent].position);
        }
    }
}
