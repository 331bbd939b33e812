//! Starting and ending tasks. Nothing else makes a task or frees what it ran on.

use super::gangs::Gang;
use super::plan::Plan;
use super::tasks::{Standing, Task};
use super::{Placer, World};
use crate::cluster::Position;
use crate::fairness::Sign;
use crate::id::{GangId, NodeId, RequestId, TaskId};
use crate::resources::Amount;
use crate::time::Time;
use crate::{Placement, Strategy};

impl Placer {
    /// Starts the tasks of a plan for the next batch of a waiting request, and takes their allotments.
    #[inline]
    pub(super) fn commit(
        &mut self,
        id: RequestId,
        plan: &mut Plan,
        world: &mut World<'_>,
        placements: &mut Vec<Placement>,
    ) {
        let (now, tasks) = (world.cluster.now(), plan.len() as u64);
        let decision = self.decision_to_record(world, |state| state.starting(id, plan));
        self.end_booking(id, world);
        let waiting = self.requests[id].progress();
        let (member, priority) = (waiting.member, waiting.place.priority.0);
        let traits = waiting.traits;
        let is_preemptible = self.config.preemption && traits.is_preemptible;
        let ends = now + waiting.duration;
        let sweeps = traits.strategy == Strategy::Spread;
        let gang = match traits.is_elastic {
            true => Some(self.open_gang(id, tasks)),
            false => (tasks > 1).then(|| self.gangs.insert(Gang::new(id, tasks))),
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
            if sweeps {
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

            self.count_wanted(member, mem, -Amount::from(1), world.fairness);
            world.fairness.grant(member, &assignment.allotment.charged());
            let task = Task {
                request: id,
                number: placement.number,
                member,
                agent: placement.agent,
                allotment: std::mem::take(&mut assignment.allotment),
                part,
                started: now,
                ends,
                priority,
                standing: Standing::Firm,
                is_extra: false,
                gang: GangId::default(),
                index: 0,
            };
            self.start(task, position, gang);
            if is_preemptible {
                self.set_standing(placement.task, Standing::Young, world.fairness);
            }
            placements.push(placement);
        }
        self.tasks_placed += tasks;
        self.follow_progress(id, tasks, world);
        // It is recorded last, so that the claims and the booking that it has ended come before it.
        if let Some(decision) = decision {
            self.push_decision(decision);
        }
    }

    /// Enters a firm task whose resources have been taken and charged.
    #[inline(always)]
    pub(super) fn start(&mut self, task: Task, position: Position, gang: Option<GangId>) -> TaskId {
        let request = &mut self.requests[task.request];
        request.numbered = request.numbered.max(task.number);
        request.running += 1;
        request.tasks.insert(task.number, self.tasks.table.next_id());
        if task.ends != Time::NEVER {
            self.ends.insert((task.ends, self.tasks.table.next_id()));
            self.bookings.has_seen_durations = true;
        }
        let id = self.tasks.insert(task, position);
        if let Some(gang) = gang {
            self.join_gang(id, gang);
        }
        id
    }

    /// Follows the placing of so many of a request's tasks.
    #[inline]
    fn follow_progress(&mut self, id: RequestId, placed: u64, world: &mut World<'_>) {
        let (request, now) = (&mut self.requests[id], world.cluster.now());
        let waiting = request.waiting.as_mut().expect("the request is waiting");
        if waiting.since != now || waiting.is_newcomer {
            self.bookings.count_waiting(id, waiting, Sign::Minus, &self.config);
            (waiting.since, waiting.is_newcomer) = (now, false);
            self.bookings.count_waiting(id, waiting, Sign::Plus, &self.config);
        }
        let wanted = waiting.wanted();
        let may_change_class = match waiting.traits.is_elastic {
            true => !std::mem::replace(&mut waiting.is_remainder, true) || waiting.wanted.len() > 1,
            false => request.running == placed && waiting.traits.is_capped,
        };

        if wanted == 0 {
            self.withdraw(id, world);
        } else if may_change_class {
            self.requeue(id, world);
        }
    }

    /// Ends a task, and frees what it ran on. Returns its member, which may now hold nothing.
    pub fn finish(&mut self, id: TaskId, world: &mut World<'_>) -> NodeId {
        let was_leaving = self.tasks[id].standing == Standing::Leaving;
        self.set_standing(id, Standing::Firm, world.fairness);
        let gang = self.tasks[id].gang();
        self.leave_gang(id);
        gang.into_iter().for_each(|gang| self.refill_core(gang));
        let task = self.tasks.remove(id, world.cluster[self.tasks[id].agent].position);
        world.fairness.charge(task.member, task.agent, &task.allotment.charged(), Sign::Minus);
        world.cluster.give_back(task.agent, &task.allotment);
        if task.ends != Time::NEVER {
            self.ends.remove(&(task.ends, id));
        }
        if was_leaving {
            self.forget_victim(id, task.agent, world.cluster);
        }
        let request = &mut self.requests[task.request];
        request.running -= 1;
        request.tasks.weed(request.running, |task| self.tasks.table.get(task).is_some());
        if gang.is_some() {
            self.follow_gang_end(task.request, world);
        }
        self.requests.close_if_over(task.request);
        task.member
    }
}
