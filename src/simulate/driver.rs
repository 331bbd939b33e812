//! Plays a trace to the allocator. It keeps the clock, and the allocator makes every decision.
//!
//! A job arrives, starts and ends. An eviction or an outage may stop it on the way, and it is then
//! requeued. Whatever is to happen to a job later is an [`Event`].

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::error::Error;
use std::ops::ControlFlow;
use std::time::Duration;

use super::empty_cluster::EmptyCluster;
use super::frameworks::Frameworks;
use super::idle::{IdleMeter, Obstacle, Reading, Size};
use super::live_job::{HeldTask, JobState, LiveJob};
use super::outages::Outages;
use super::requests::Requests;
use super::schedule::{Fate, Loss, Schedule, Stay, Stranded, Stretch, Work, cause};
use super::topology::Topology;
use super::trace::JobId;
use super::{Policy, Trace};
use crate::{Allocator, Explanation, Limits, Placement, TaskId};

/// So many evictions for each live job, while no job arrives, ends or saves any work, mean that jobs
/// evict each other without end.
const MOST_EVICTIONS_PER_JOB: usize = 100;

/// It returns `None` if `progress` has stopped it.
pub fn run(
    trace: &Trace,
    policy: &Policy,
    topology: &Topology,
    progress: &mut dyn FnMut(usize) -> ControlFlow<()>,
) -> Result<Option<Schedule>, Box<dyn Error>> {
    let mut driver = Driver::new(trace, policy, topology)?;
    while let Some(now) = driver.next_instant() {
        driver.advance_to(now)?;
        driver.handle_events(now)?;
        driver.handle_outages()?;
        while let Some(job) = trace.jobs.get(driver.arrived).filter(|job| job.submit <= now) {
            driver.arrive().map_err(|error| format!("the job on line {}: {error}", job.line))?;
        }
        driver.run_rounds()?;
        driver.count_demand()?;
        if driver.evictions_in_a_row > MOST_EVICTIONS_PER_JOB * driver.live.len() {
            return Err(format!("after {now:?}, jobs evict each other without end").into());
        }
        if progress(driver.arrived - driver.live.len()).is_break() {
            return Ok(None);
        }
    }
    Ok(Some(driver.into_schedule()?))
}

struct Driver<'a> {
    trace: &'a Trace,
    policy: &'a Policy,
    topology: &'a Topology,
    allocator: Allocator,
    outages: Outages<'a>,
    frameworks: Frameworks<'a>,
    requests: Requests<'a>,
    /// The most tasks in one request.
    widest: usize,
    arrived: usize,
    /// The jobs that wait or run.
    live: HashMap<JobId, LiveJob>,
    /// It is a set, so that an event can be called off.
    events: BTreeSet<(Duration, Event)>,
    /// When each victim is to stop.
    notices: HashMap<JobId, Duration>,
    /// When each job will have waited `hold_after`. A round runs then even if it can book nothing,
    /// because the random ordering draws by the number of the round, and a seed must keep its figures.
    alarms: VecDeque<(Duration, JobId)>,
    /// For each job that has ended, its last stay.
    stays: Vec<Option<Stay>>,
    losses: Vec<Loss>,
    stretches: Vec<Stretch>,
    evictions_in_a_row: usize,
    idle: IdleMeter,
    /// When the meter is read. Without a time, it is read whenever a job ends.
    measured_until: Option<Duration>,
    reading: Reading,
    /// The jobs that have come to want tasks at this instant, which the meter does not know of yet.
    enqueued: Vec<JobId>,
    empty_cluster: EmptyCluster<'a>,
}

/// Events of one instant happen in the order of the variants, and then of the jobs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The job has done all its work.
    End(JobId),
    /// The job gives up all its tasks: it is a victim whose grace period is over, or a gang that
    /// cannot be repaired.
    Stop(JobId),
}

impl<'a> Driver<'a> {
    fn new(trace: &'a Trace, policy: &'a Policy, topology: &'a Topology) -> Result<Self, String> {
        let mut allocator = policy.allocator().map_err(|error| format!("the policy: {error}"))?;
        let requests =
            Requests::new(trace, policy).map_err(|error| format!("the GPU models: {error}"))?;
        let specs = trace.cluster.agents(topology, requests.need_devices());
        let specs = specs.map_err(|error| format!("the nodes: {error}"))?;
        let outages = Outages::new(specs, &mut allocator, trace, policy, topology)?;
        Ok(Self {
            trace,
            policy,
            topology,
            empty_cluster: EmptyCluster::new(allocator.clone()),
            allocator,
            outages,
            frameworks: Frameworks::new(trace, policy.ordering),
            widest: trace.jobs.iter().map(|job| requests.tasks(job) as usize).max().unwrap_or(0),
            requests,
            arrived: 0,
            live: HashMap::new(),
            events: BTreeSet::new(),
            notices: HashMap::new(),
            alarms: VecDeque::new(),
            stays: vec![None; trace.jobs.len()],
            losses: vec![Loss::default(); trace.jobs.len()],
            stretches: Vec::new(),
            evictions_in_a_row: 0,
            idle: IdleMeter::new(trace.cluster.total(&trace.metered), policy.may_withhold_room()),
            measured_until: trace.arrival_period(),
            reading: Reading::default(),
            enqueued: Vec::new(),
        })
    }

    fn next_instant(&mut self) -> Option<Duration> {
        let now = self.allocator.now();
        while self.alarms.front().is_some_and(|&(at, id)| at <= now || !self.is_waiting(id)) {
            self.alarms.pop_front();
        }
        let arrival = self.trace.jobs.get(self.arrived).map(|job| job.submit);
        let outage =
            self.outages.next_event().filter(|_| arrival.is_some() || !self.live.is_empty());
        if arrival.is_none() && outage.is_none() && self.events.is_empty() {
            // Nothing more will make room for a repair, so the gangs that wait for one start over.
            let broken = self.live.values().filter(|job| !job.tasks.is_empty());
            self.events.extend(broken.map(|job| (now, Event::Stop(job.id))));
        }
        let event = self.events.first().map(|&(at, _)| at);
        // On an empty cluster the clock alone starts nothing, so it does not keep the run going.
        let next = [arrival, event, outage].into_iter().flatten().min()?;
        let alarm = self.alarms.front().map(|&(at, _)| at);
        let deadline = self.allocator.next_deadline().filter(|&at| at > now);
        [Some(next), alarm, deadline].into_iter().flatten().min()
    }

    fn advance_to(&mut self, now: Duration) -> crate::Result<()> {
        let (allocator, live) = (&self.allocator, &self.live);
        let step = now - allocator.now();
        if self.measured_until.is_none_or(|until| now <= until) {
            self.idle.advance(step, |id| Ok(Obstacle::of(&explain(allocator, &live[&id])?)))?;
        }
        if self.measured_until == Some(now) {
            self.reading = self.idle.reading();
        }
        self.allocator.advance(step)
    }

    fn handle_events(&mut self, now: Duration) -> crate::Result<()> {
        while let Some(&(_, event)) = self.events.first().filter(|(at, _)| *at <= now) {
            self.events.pop_first();
            match event {
                Event::End(id) => self.end(id)?,
                Event::Stop(id) => {
                    if self.live[&id].is_victim {
                        self.losses[id.0].evictions += 1;
                        self.evictions_in_a_row += 1;
                    }
                    self.requeue(id)?;
                }
            }
        }
        Ok(())
    }

    fn handle_outages(&mut self) -> crate::Result<()> {
        let mut stopped = BTreeMap::<JobId, HashSet<TaskId>>::new();
        for placement in self.outages.catch_up(&mut self.allocator)? {
            let id = Requests::job_named(&placement.request);
            stopped.entry(id).or_default().insert(placement.task);
        }
        for (id, tasks) in stopped {
            let (job, now) = (&self.live[&id], self.allocator.now());
            self.losses[id.0].interruptions += usize::from(job.is_running());
            if job.is_victim || tasks.len() == job.tasks.len() {
                self.requeue(id)?;
                continue;
            }
            self.pause(id);
            let job = self.live_job(id);
            job.tasks.retain(|task| !tasks.contains(&task.id));
            job.state = JobState::Broken { since: now };
            self.idle.hold(self.live[&id].held());
            self.enqueued.push(id);
        }
        self.idle.set_down(self.outages.down());
        Ok(())
    }

    fn arrive(&mut self) -> crate::Result<()> {
        let (id, now) = (JobId(self.arrived), self.allocator.now());
        let (job, framework) = (self.trace.job(id), self.frameworks.join(&mut self.allocator, id)?);
        let size = Size::new(job.tasks, job.shape.quantity(&self.trace.metered));
        let (width, settings) = (self.requests.tasks(job) as usize, self.requests.settings(job));
        self.live.insert(id, LiveJob::new(id, framework, size, width, job.duration, settings));
        self.arrived += 1;
        self.evictions_in_a_row = 0;
        self.alarms.extend(self.policy.hold_after.map(|wait| (now + wait, id)));
        self.enqueued.push(id);
        self.allocator.request(framework, self.requests.of(id)?)
    }

    fn run_rounds(&mut self) -> crate::Result<()> {
        loop {
            let round = self.allocator.place();
            for gang in round.placements.chunk_by(|a, b| a.request == b.request) {
                self.start(gang)?;
            }
            for eviction in &round.evictions {
                self.give_notice(Requests::job_named(&eviction.task.request));
            }
            for gang in &round.broken_gangs {
                let id = Requests::job_named(&gang.request);
                if matches!(self.live[&id].state, JobState::Broken { .. }) {
                    self.stop_at(id, self.allocator.now());
                }
            }
            // Only a round that may have reached its limit leaves anything for another.
            if round.placements.len() + self.widest <= Limits::PLACEMENTS {
                return Ok(());
            }
        }
    }

    /// Starts a job with the tasks that it lacked, which are all of them unless this is a repair.
    fn start(&mut self, placed: &[Placement]) -> crate::Result<()> {
        let (id, now) = (Requests::job_named(&placed[0].request), self.allocator.now());
        self.pause(id);
        let job = self.live.get_mut(&id).expect("only a live job is placed");
        let is_repair = !job.tasks.is_empty();
        job.tasks.extend(placed.iter().map(|placement| HeldTask {
            id: placement.task,
            node: self.outages.node_of(placement.agent),
            started: now,
        }));
        self.events.insert((job.start(now), Event::End(id)));
        self.idle.hold(job.held());
        if is_repair { self.restate_duration(id) } else { Ok(()) }
    }

    /// Has a victim stop after the grace period, unless it ends by then. It is called for each of
    /// the victim's tasks.
    fn give_notice(&mut self, id: JobId) {
        let (now, grace, job) = (self.allocator.now(), self.policy.grace, self.live_job(id));
        if std::mem::replace(&mut job.is_victim, true) {
            return;
        }
        match job.state {
            JobState::Running { end, .. } if end <= now + grace => {}
            JobState::Running { .. } => self.stop_at(id, now + grace),
            // A broken gang has no work to save.
            _ => self.stop_at(id, now),
        }
    }

    fn stop_at(&mut self, id: JobId, time: Duration) {
        self.call_off_stop(id);
        self.notices.insert(id, time);
        self.events.insert((time, Event::Stop(id)));
    }

    fn call_off_stop(&mut self, id: JobId) {
        if let Some(time) = self.notices.remove(&id) {
            self.events.remove(&(time, Event::Stop(id)));
        }
    }

    /// Closes the books on what a job has done so far. To the meter it then holds and wants nothing.
    fn pause(&mut self, id: JobId) {
        let job = self.live.get_mut(&id).expect("only a live job is paused");
        if let JobState::Running { end, .. } = job.state {
            self.events.remove(&(end, Event::End(id)));
        }
        self.idle.forget(id, job.held());
        for stretch in job.pause(self.allocator.now()) {
            match stretch.work {
                Work::Kept => self.evictions_in_a_row = 0,
                Work::Lost => self.losses[id.0].seconds += stretch.seconds_until(Duration::MAX),
            }
            self.stretches.push(stretch);
        }
    }

    /// Stops all of a job's tasks now. It keeps its place in the queue.
    fn requeue(&mut self, id: JobId) -> crate::Result<()> {
        self.pause(id);
        self.call_off_stop(id);
        let job = self.live_job(id);
        job.tasks.clear();
        job.is_victim = false;
        self.allocator.requeue_request(self.live[&id].framework, &Requests::name(id))?;
        self.enqueued.push(id);
        self.restate_duration(id)
    }

    /// Tells the allocator how long a job that was stopped may still run. A duration counts from
    /// each task's own start, so for a repaired gang it includes the age of the oldest.
    fn restate_duration(&mut self, id: JobId) -> crate::Result<()> {
        let job = &self.live[&id];
        let Some(left) = self.requests.stated(self.trace.job(id), job.time_needed()) else {
            return Ok(());
        };
        let age = job.tasks.first().map(|oldest| self.allocator.now() - oldest.started);
        let duration = age.unwrap_or_default() + left;
        self.allocator.amend(job.framework, &Requests::name(id), |old| old.duration(duration))
    }

    fn end(&mut self, id: JobId) -> crate::Result<()> {
        let JobState::Running { since: start, end, .. } = self.live[&id].state else {
            unreachable!("only a running job has an end")
        };
        self.pause(id);
        let tasks = self.live.remove(&id).expect("only a live job ends").tasks;
        tasks.iter().try_for_each(|task| self.allocator.finish(task.id))?;
        let mut nodes: Vec<_> = tasks.iter().map(|task| task.node).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let racks = self.topology.racks_of(&nodes);
        self.stays[id.0] = Some(Stay { start, end, nodes: nodes.len(), racks });
        self.evictions_in_a_row = 0;
        if self.measured_until.is_none() {
            self.reading = self.idle.reading();
        }
        self.frameworks.leave(&mut self.allocator, id)
    }

    /// Tells the meter of the jobs that this instant has left waiting. One that can never run is
    /// no demand.
    fn count_demand(&mut self) -> crate::Result<()> {
        while let Some(id) = self.enqueued.pop() {
            let describe = || Ok((self.frameworks.spec(id), self.requests.of(id)?));
            if self.is_waiting(id)
                && self.empty_cluster.could_run(self.trace.job(id).kind(), describe)?
            {
                self.idle.job_waits(id, self.live[&id].lacking());
            }
        }
        Ok(())
    }

    fn is_waiting(&self, id: JobId) -> bool {
        self.live.get(&id).is_some_and(|job| !job.is_running())
    }

    fn live_job(&mut self, id: JobId) -> &mut LiveJob {
        self.live.get_mut(&id).expect("only a live job starts or stops")
    }

    /// Asks why jobs still wait, now that the cluster is empty.
    fn into_schedule(self) -> crate::Result<Schedule> {
        let (mut fates, mut stranded) = (Vec::new(), BTreeMap::new());
        // An explanation visits every agent and every framework, so like jobs share one.
        let mut causes = HashMap::new();
        for (index, (job, stay)) in self.trace.jobs.iter().zip(&self.stays).enumerate() {
            if let Some(stay) = *stay {
                fates.push(Fate::Ran(stay));
                continue;
            }
            let cause = match causes.get(&job.kind()) {
                Some(&cause) => cause,
                None => {
                    let (why, line) =
                        (explain(&self.allocator, &self.live[&JobId(index)])?, job.line);
                    let first = || Stranded { jobs: 0, line, explanation: why.to_string() };
                    stranded.entry(cause(&why)).or_insert_with(first);
                    *causes.entry(job.kind()).or_insert(cause(&why))
                }
            };
            stranded.entry(cause).and_modify(|group| group.jobs += 1);
            fates.push(Fate::NeverPlaced { cause });
        }
        let makespan = self.stays.iter().flatten().map(|stay| stay.end).max().unwrap_or_default();
        let measured = self.measured_until.unwrap_or(makespan);
        let Self { losses, stretches, reading, .. } = self;
        Ok(Schedule { fates, losses, stretches, stranded, makespan, measured, reading })
    }
}

fn explain(allocator: &Allocator, job: &LiveJob) -> crate::Result<Explanation> {
    allocator.explain_request(job.framework, &Requests::name(job.id))
}
