//! Tasks starting, being told to stop, and ending. Only `restore` also makes a task, and nothing else frees its room.
//!
//! A running elastic gang is its request's *open* gang. While there is one, the request's next batch
//! is one task that joins it.

use super::evictable::count_in;
use super::gangs::Gang;
use super::tasks::{Standing, Task};
use super::waiting::count_wanted;
use super::{Model, Plan, World};
use crate::cluster::Position;
use crate::fairness::{Fairness, Sign};
use crate::id::{GangId, NodeId, RequestId, TaskId};
use crate::resources::Name;
use crate::time::{RunTime, Time};
use crate::{Adoption, Placement, Strategy};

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
        let (member, priority, traits) = (waiting.member, waiting.priority(), waiting.traits);
        let is_preemptible = self.config.preemption && traits.is_preemptible;
        let gang = match traits.is_elastic {
            true => Some(self.open_gang(id, tasks)),
            false => (tasks > 1).then(|| self.tasks.gangs.insert(Gang::new(id, tasks))),
        };
        for assignment in plan.iter_mut() {
            let (position, request) = (assignment.position, &mut self.requests[id]);
            let (part, mem) = match traits.mem {
                Some(mem) => (None, Some(mem.into())),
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
            world.fairness.grant(member, &assignment.allotment.charged());
            let allotment = std::mem::take(&mut assignment.allotment);
            let task = Task {
                part,
                started: now,
                ends: now + traits.duration,
                priority,
                ..Task::new(id, placement.number, member, placement.agent, allotment)
            };
            self.enter(task, position, gang);
            if is_preemptible {
                self.tasks.set_standing(placement.task, Standing::Young, world.fairness);
            }
            placements.push(placement);
        }
        self.tasks_placed += tasks;
        self.follow_progress(id, tasks, world);
    }

    /// Enters a firm task whose resources have been taken and charged.
    #[inline(always)]
    pub(super) fn enter(&mut self, task: Task, position: Position, gang: Option<GangId>) -> TaskId {
        let request = &mut self.requests[task.request];
        request.numbered = request.numbered.max(task.number);
        request.running += 1;
        request.tasks.insert(task.number, self.tasks.table.next_id());
        let id = self.tasks.insert(task, position);
        if let Some(gang) = gang {
            self.tasks.join_gang(id, gang, self.tasks.has_its_minimum(gang));
        }
        id
    }

    /// Follows the placing of so many of a request's tasks.
    #[inline]
    fn follow_progress(&mut self, id: RequestId, placed: u64, world: &mut World<'_>) {
        let before = self.bookable_at(&self.requests[id]);
        let request = &mut self.requests[id];
        let waiting = request.waiting.as_mut().expect("the request is waiting");
        waiting.since = world.cluster.now();
        let may_change_class = match waiting.traits.is_elastic {
            true => !std::mem::replace(&mut waiting.is_remainder, true) || waiting.wanted.len() > 1,
            false => request.running == placed && waiting.traits.is_capped,
        };
        let wanted = waiting.wanted();
        if let Some(before) = before {
            let after = self.bookable_at(&self.requests[id]).unwrap_or(before);
            count_in(&mut self.bookable_from, after, true);
            count_in(&mut self.bookable_from, before, false);
        }
        if wanted == 0 {
            self.withdraw(id, world);
        } else if may_change_class {
            self.requeue(id, world);
        }
    }

    /// Makes room in the table for so many more tasks.
    pub fn reserve_tasks(&mut self, more: usize) {
        self.tasks.table.reserve(more);
    }

    /// The request's open gang, which is made with this `minimum` if there is none.
    fn open_gang(&mut self, id: RequestId, minimum: u64) -> GangId {
        let new = || self.tasks.gangs.insert(Gang::new(id, minimum));
        *self.requests[id].open_gang.get_or_insert_with(new)
    }

    /// Enters a task that has passed [`check_adoption`](super::check_adoption).
    pub fn adopt(&mut self, member: NodeId, task: &Adoption, world: &mut World<'_>) -> TaskId {
        let (name, number) = task.request_and_number().expect("the name was checked");
        let request = self.requests.open(world.fairness.members[member].framework, name);
        let (position, now) = (world.cluster[task.agent].position, world.cluster.now());
        let allotment = task.allotment(world.cluster).expect("the fractions were checked");
        world.cluster.take_from_ledger(position, &allotment);
        world.fairness.grant(member, &allotment.charged());
        let gang = task.gang.then(|| self.open_gang(request, 1));
        // Only a request can say that a gang is elastic.
        let waiting = self.requests[request].waiting.as_ref();
        if let Some(gang) = gang.filter(|_| waiting.is_none_or(|w| !w.traits.is_elastic)) {
            let gang = &mut self.tasks.gangs[gang];
            gang.minimum = gang.minimum.max(gang.core.len() as u64 + 1);
        }
        let started = task.started.map_or(now, |time| Time::default().after(time));
        let entry = Task {
            started,
            ends: started + RunTime::of(task.duration),
            part: task.part.as_deref().map(Name::known),
            priority: task.priority,
            ..Task::new(request, number, member, task.agent, allotment)
        };
        let id = self.enter(entry, position, gang);
        if self.config.preemption && task.preemptible {
            self.tasks.set_standing(id, Standing::Young, world.fairness);
            self.tasks.mature(now);
        }
        self.requeue(request, world);
        id
    }

    /// Makes evictable the tasks that have run for `min_runtime`. Returns whether there were any.
    pub fn mature(&mut self, now: Time) -> bool {
        self.tasks.mature(now)
    }

    /// Gives a priority to all running tasks of a request.
    pub fn set_running_priority(&mut self, id: RequestId, priority: i32) {
        for task in self.requests[id].tasks.iter() {
            if self.tasks.get(task).is_some_and(|task| task.priority != priority) {
                self.tasks.change(task, |task| task.priority = priority);
            }
        }
    }

    /// The tasks that have outlasted their durations since this was last asked.
    pub fn take_overdue(&mut self, now: Time, fairness: &Fairness) -> Vec<Placement> {
        let mut overdue = Vec::new();
        while let Some((_, id)) = self.tasks.next_end().filter(|next| next.0 < now) {
            self.tasks.list_as_overdue(id);
            overdue.push(self.placement(id, fairness));
        }
        overdue
    }

    /// Tells a preemptible task to stop.
    pub fn evict(&mut self, id: TaskId, world: &mut World<'_>) {
        self.tasks.set_standing(id, Standing::Leaving, world.fairness);
        self.tasks_preempted += 1;
        self.leave_gang(id, world);
    }

    /// Ends a task, and frees what it ran on.
    pub fn finish(&mut self, id: TaskId, world: &mut World<'_>) -> Task {
        self.tasks.set_standing(id, Standing::Firm, world.fairness);
        let gang = self.tasks[id].gang();
        self.leave_gang(id, world);
        if let Some(gang) = gang {
            self.tasks.fit_core(gang);
        }
        let task = self.tasks.remove(id, world.cluster[self.tasks[id].agent].position);
        world.fairness.charge(task.member, task.agent, &task.allotment.charged(), Sign::Minus);
        world.cluster.give_back(task.agent, &task.allotment);
        let request = &mut self.requests[task.request];
        request.running -= 1;
        request.tasks.weed(request.running, |task| self.tasks.get(task).is_some());
        self.requests.close_if_over(task.request);
        task
    }

    /// If that ends the request's open gang, the tasks that waited to join it are withdrawn. A
    /// request that was sent afresh meanwhile starts a gang of its own.
    fn leave_gang(&mut self, task: TaskId, world: &mut World<'_>) {
        let (id, ended) = (self.tasks[task].request, self.tasks.leave_gang(task));
        let request = &mut self.requests[id];
        if request.open_gang.take_if(|open| Some(*open) == ended).is_some()
            && let Some(waiting) = request.waiting.as_ref().filter(|w| w.traits.is_elastic)
        {
            match waiting.is_remainder || waiting.spec.check_minimum().is_err() {
                true => self.withdraw(id, world),
                false => self.requeue(id, world),
            }
        }
    }
}
