//! Starting and stopping work. A *unit* starts and stops as one: a whole gang, or any other task.

use std::time::Duration;

use fairshard::{Allocator, Placement, Result, TaskId};

use super::jobs::{JobId, Kind};
use super::{Event, Lab};

/// How long a gang takes to load its state, before it does any work.
pub const STARTUP: Duration = Duration::from_mins(3);
const CHECKPOINT_INTERVAL: Duration = Duration::from_mins(30);
const TIME_TO_STOP: Duration = Duration::from_mins(5);
/// How long a gang waits for its missing tasks, before it gives up the nodes that it has.
const REPAIR_LIMIT: Duration = Duration::from_mins(20);
/// A gang that is left with fewer tasks starts over instead.
const FEWEST_TO_REPAIR: usize = 4;

#[derive(Clone, Copy)]
pub struct UnitId {
    pub job: JobId,
    index: usize,
}

#[derive(Default)]
pub struct Unit {
    tasks: Vec<TaskId>,
    /// What remains after its last checkpoint.
    work: Duration,
    /// It has none while it lacks any task.
    running_since: Option<Duration>,
    is_evicted: bool,
    /// It grows with each start and stop, which makes earlier events stale.
    generation: u32,
}

/// A unit as it was when an event was scheduled for it.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub unit: UnitId,
    generation: u32,
}

#[derive(Clone, Copy)]
pub enum Cause {
    Eviction,
    Fault,
}

impl Unit {
    pub fn new(work: Duration) -> Self {
        Self { work, ..Self::default() }
    }
}

impl Lab {
    fn unit(&mut self, id: UnitId) -> &mut Unit {
        &mut self.jobs[id.job.0].units[id.index]
    }

    fn attempt(&mut self, unit: UnitId) -> Attempt {
        Attempt { unit, generation: self.unit(unit).generation }
    }

    pub fn is_current(&mut self, attempt: Attempt) -> bool {
        self.unit(attempt.unit).generation == attempt.generation
    }

    pub fn start(&mut self, task: &Placement) {
        let job_id = JobId(task.request.parse().expect("a request is named by its job's index"));
        let job = &mut self.jobs[job_id.0];
        let index = *job.waiting.last().expect("only tasks that are wanted are placed");
        let id = UnitId { job: job_id, index };
        self.owners.insert(task.task, id);
        job.first_start.get_or_insert(self.now);
        let unit = &mut job.units[index];
        unit.tasks.push(task.task);
        if unit.tasks.len() == job.tasks_per_unit {
            job.waiting.pop();
            unit.running_since = Some(self.now);
            unit.generation += 1;
            let end = self.now + startup(job.kind) + unit.work;
            let attempt = self.attempt(id);
            self.schedule(end, Event::Complete(attempt));
        }
    }

    pub fn evict(&mut self, victim: TaskId) {
        let id = self.owners[&victim];
        if !std::mem::replace(&mut self.unit(id).is_evicted, true) {
            self.tally.evictions += u32::from(self.is_warm());
            let attempt = self.attempt(id);
            self.schedule(self.now + TIME_TO_STOP, Event::Restart(attempt, Cause::Eviction));
        }
    }

    pub fn cancel(&mut self, allocator: &mut Allocator, id: JobId) -> Result<()> {
        let job = &mut self.jobs[id.0];
        job.waiting.clear();
        allocator.withdraw(job.team, &id.0.to_string())?;
        for index in 0..job.units.len() {
            self.release(UnitId { job: id, index }, |task| allocator.finish(task))?;
        }
        Ok(())
    }

    /// Follows the loss of a task that has been requeued.
    pub fn lose(&mut self, allocator: &mut Allocator, task: TaskId) -> Result<()> {
        let id = self.owners.remove(&task).expect("only tasks that run are lost");
        let unit = self.unit(id);
        unit.tasks.retain(|&other| other != task);
        if unit.is_evicted || unit.tasks.len() < FEWEST_TO_REPAIR {
            return self.restart(allocator, id, Cause::Fault);
        }
        self.roll_back(id, Cause::Fault);
        self.tally.repairs += u32::from(self.is_warm());
        let attempt = self.attempt(id);
        self.schedule(self.now + REPAIR_LIMIT, Event::Restart(attempt, Cause::Fault));
        Ok(())
    }

    pub fn restart(&mut self, allocator: &mut Allocator, id: UnitId, cause: Cause) -> Result<()> {
        self.roll_back(id, cause);
        self.release(id, |task| allocator.requeue(task))
    }

    /// Passes each of a unit's tasks to `end`, and forgets it.
    pub fn release(&mut self, id: UnitId, mut end: impl FnMut(TaskId) -> Result<()>) -> Result<()> {
        let unit = self.unit(id);
        unit.is_evicted = false;
        unit.generation += 1;
        for task in std::mem::take(&mut unit.tasks) {
            self.owners.remove(&task);
            end(task)?;
        }
        Ok(())
    }

    /// If a unit is running, it goes back to its last checkpoint and waits.
    fn roll_back(&mut self, id: UnitId, cause: Cause) {
        let job = &mut self.jobs[id.job.0];
        let unit = &mut job.units[id.index];
        let Some(since) = unit.running_since.take() else { return };
        let ran = self.now - since;
        let checkpoints =
            ran.saturating_sub(startup(job.kind)).div_duration_f64(CHECKPOINT_INTERVAL);
        let saved = unit.work.min(CHECKPOINT_INTERVAL * checkpoints as u32);
        unit.work -= saved;
        unit.generation += 1;
        job.waiting.push(id.index);
        self.count_loss(id.job, cause, ran - saved);
    }
}

fn startup(kind: Kind) -> Duration {
    if matches!(kind, Kind::Training(_)) { STARTUP } else { Duration::ZERO }
}
