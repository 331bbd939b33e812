//! Plays a trace to the allocator. It keeps the clock, and the allocator makes every decision.
//!
//! A job arrives, is enqueued, starts, is released and leaves. A victim is released early and
//! enqueued again. Whatever is to happen later is an [`Event`].

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::error::Error;
use std::time::Duration;

use super::cluster::NodeId;
use super::frameworks::Frameworks;
use super::idle::{ByObstacle, IdleMeter, JobSize, Obstacle};
use super::requests::Requests;
use super::schedule::{Fate, Loss, Schedule, Stay, Stranded, cause};
use super::topology::Topology;
use super::trace::{JobId, JobKind};
use super::{Policy, Trace};
use crate::{AgentId, Allocator, Explanation, FrameworkId, Limits, Placement, TaskId, Verdict};

/// So many evictions for each live job, while no job arrives or ends, mean that jobs evict each
/// other without end.
const MOST_EVICTIONS_PER_JOB: usize = 100;

pub fn run(
    trace: &Trace,
    policy: &Policy,
    topology: &Topology,
    progress: &mut dyn FnMut(usize),
) -> Result<Schedule, Box<dyn Error>> {
    let mut driver = Driver::new(trace, policy, topology)?;
    while let Some(now) = driver.next_instant() {
        driver.advance_to(now)?;
        driver.handle_events(now)?;
        while let Some(job) = trace.jobs.get(driver.arrived).filter(|job| job.submit <= now) {
            driver.arrive().map_err(|error| format!("the job on line {}: {error}", job.line))?;
        }
        driver.run_rounds();
        driver.count_demand()?;
        if driver.evictions_in_a_row > MOST_EVICTIONS_PER_JOB * driver.live.len() {
            return Err(format!("after {now:?}, jobs evict each other without end").into());
        }
        progress(driver.arrived - driver.live.len());
    }
    Ok(driver.into_schedule()?)
}

struct Driver<'a> {
    trace: &'a Trace,
    policy: &'a Policy,
    topology: &'a Topology,
    allocator: Allocator,
    nodes: HashMap<AgentId, NodeId>,
    frameworks: Frameworks<'a>,
    requests: Requests<'a>,
    /// The most tasks in one request.
    widest: usize,
    arrived: usize,
    /// The jobs that wait or run.
    live: HashMap<JobId, LiveJob>,
    /// It is a set, so that an event can be called off.
    events: BTreeSet<(Duration, Event)>,
    /// When each job will have waited `hold_after`. A round runs then even if it can book nothing,
    /// because the random ordering draws by the number of the round, and a seed must keep its figures.
    alarms: VecDeque<(Duration, JobId)>,
    /// For each job that has ended, its stay.
    stays: Vec<Option<Stay>>,
    losses: Vec<Loss>,
    /// The evictions since a job last arrived or ended.
    evictions_in_a_row: usize,
    idle: IdleMeter,
    /// What the meter read when a job last ended.
    wanted_idle_seconds: ByObstacle,
    /// The jobs that were enqueued at this instant, which the meter does not know of yet.
    enqueued: Vec<JobId>,
    /// Whether jobs could run on an empty cluster. An explanation visits every agent, so like jobs
    /// share one.
    could_run: HashMap<JobKind<'a>, bool>,
}

/// Events of one instant happen in the order of the variants, and then of the jobs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The job has run for its whole duration.
    End(JobId),
    /// The job is a victim, and its grace period is over.
    Evict(JobId),
}

struct LiveJob {
    framework: FrameworkId,
    state: JobState,
}

enum JobState {
    Waiting,
    Running { stay: Stay, tasks: Vec<TaskId> },
}

impl<'a> Driver<'a> {
    fn new(trace: &'a Trace, policy: &'a Policy, topology: &'a Topology) -> Result<Self, String> {
        let mut allocator = policy.allocator().map_err(|error| format!("the policy: {error}"))?;
        let requests =
            Requests::new(trace, policy).map_err(|error| format!("the GPU models: {error}"))?;
        let agents = trace.cluster.add_agents(&mut allocator, topology, requests.need_devices());
        let total = trace.cluster.total(&trace.metered);
        Ok(Self {
            trace,
            policy,
            topology,
            nodes: agents.map_err(|error| format!("the nodes: {error}"))?,
            allocator,
            frameworks: Frameworks::new(trace, policy.ordering),
            widest: trace.jobs.iter().map(|job| requests.tasks(job) as usize).max().unwrap_or(0),
            requests,
            arrived: 0,
            live: HashMap::new(),
            events: BTreeSet::new(),
            alarms: VecDeque::new(),
            stays: vec![None; trace.jobs.len()],
            losses: vec![Loss::default(); trace.jobs.len()],
            evictions_in_a_row: 0,
            idle: IdleMeter::new(total, policy.may_withhold_room()),
            wanted_idle_seconds: ByObstacle::default(),
            enqueued: Vec::new(),
            could_run: HashMap::new(),
        })
    }

    fn next_instant(&mut self) -> Option<Duration> {
        let now = self.allocator.now();
        while self.alarms.front().is_some_and(|&(at, id)| at <= now || !self.is_waiting(id)) {
            self.alarms.pop_front();
        }
        let arrival = self.trace.jobs.get(self.arrived).map(|job| job.submit);
        // On an empty cluster the clock alone starts nothing, so it does not keep the run going.
        let next = arrival.into_iter().chain(self.events.first().map(|&(at, _)| at)).min()?;
        let alarm = self.alarms.front().map(|&(at, _)| at);
        let deadline = self.allocator.next_deadline().filter(|&at| at > now);
        [Some(next), alarm, deadline].into_iter().flatten().min()
    }

    fn advance_to(&mut self, now: Duration) -> crate::Result<()> {
        let (allocator, live) = (&self.allocator, &self.live);
        let step = now - allocator.now();
        self.idle.advance(step, |id| Ok(Obstacle::of(&live[&id].explain(allocator, id)?)))?;
        self.allocator.advance(step)
    }

    fn handle_events(&mut self, now: Duration) -> crate::Result<()> {
        while let Some(&(_, event)) = self.events.first().filter(|(at, _)| *at <= now) {
            self.events.pop_first();
            match event {
                Event::End(id) => {
                    self.stays[id.0] = Some(self.release(id)?);
                    self.leave(id)?;
                }
                Event::Evict(id) => {
                    let stay = self.release(id)?;
                    self.losses[id.0].evictions += 1;
                    self.losses[id.0].time += stay.end - stay.start;
                    self.evictions_in_a_row += 1;
                    self.enqueue(id)?;
                }
            }
        }
        Ok(())
    }

    fn arrive(&mut self) -> crate::Result<()> {
        let id = JobId(self.arrived);
        let framework = self.frameworks.join(&mut self.allocator, id)?;
        self.live.insert(id, LiveJob { framework, state: JobState::Waiting });
        self.arrived += 1;
        self.evictions_in_a_row = 0;
        self.enqueue(id)
    }

    /// Asks for the tasks of a live job that has none.
    fn enqueue(&mut self, id: JobId) -> crate::Result<()> {
        self.allocator.request(self.live[&id].framework, self.requests.of(id)?)?;
        self.alarms.extend(self.policy.hold_after.map(|wait| (self.allocator.now() + wait, id)));
        self.enqueued.push(id);
        Ok(())
    }

    fn run_rounds(&mut self) {
        loop {
            let round = self.allocator.place();
            for gang in round.placements.chunk_by(|a, b| a.request == b.request) {
                self.start(gang);
            }
            for eviction in &round.evictions {
                self.give_notice(Requests::job_named(&eviction.task.request));
            }
            // Only a round that may have reached its limit leaves anything for another.
            if round.placements.len() + self.widest <= Limits::PLACEMENTS {
                return;
            }
        }
    }

    fn start(&mut self, gang: &[Placement]) {
        let (id, start) = (Requests::job_named(&gang[0].request), self.allocator.now());
        let mut agents: Vec<_> = gang.iter().map(|placement| placement.agent).collect();
        agents.sort_unstable();
        agents.dedup();
        let nodes: Vec<_> = agents.iter().map(|agent| self.nodes[agent]).collect();
        let (end, racks) = (start + self.trace.job(id).duration, self.topology.racks_of(&nodes));
        let stay = Stay { start, end, nodes: nodes.len(), racks };
        let tasks = gang.iter().map(|placement| placement.task).collect();
        self.live_job(id).state = JobState::Running { stay, tasks };
        self.events.insert((end, Event::End(id)));
        self.idle.job_starts(id, self.size(id));
    }

    /// Has a victim stop after the grace period, unless it ends by then. It is called for each of
    /// the victim's tasks.
    fn give_notice(&mut self, id: JobId) {
        let stop = self.allocator.now() + self.policy.grace;
        if let JobState::Running { stay, .. } = self.live[&id].state
            && stop < stay.end
            && self.events.remove(&(stay.end, Event::End(id)))
        {
            self.events.insert((stop, Event::Evict(id)));
        }
    }

    /// Stops a job now, and gives back its tasks. It stays live, and may be enqueued again.
    fn release(&mut self, id: JobId) -> crate::Result<Stay> {
        let state = std::mem::replace(&mut self.live_job(id).state, JobState::Waiting);
        let JobState::Running { stay, tasks } = state else {
            unreachable!("only a running job has an event")
        };
        tasks.into_iter().try_for_each(|task| self.allocator.finish(task))?;
        self.idle.job_stops(self.size(id));
        Ok(Stay { end: self.allocator.now(), ..stay })
    }

    fn leave(&mut self, id: JobId) -> crate::Result<()> {
        self.live.remove(&id);
        self.evictions_in_a_row = 0;
        self.wanted_idle_seconds = self.idle.wanted_seconds();
        self.frameworks.leave(&mut self.allocator, id)
    }

    /// Tells the meter of the jobs that this instant has left waiting. One that can never run is
    /// no demand.
    fn count_demand(&mut self) -> crate::Result<()> {
        while let Some(id) = self.enqueued.pop() {
            if !self.is_waiting(id) {
                continue;
            }
            let kind = self.trace.job(id).kind();
            let could_run = match self.could_run.get(&kind) {
                Some(&known) => known,
                None => {
                    let verdict = self.live[&id].explain(&self.allocator, id)?.verdict;
                    *self.could_run.entry(kind).or_insert(verdict != Verdict::Never)
                }
            };
            if could_run {
                self.idle.job_waits(id, self.size(id));
            }
        }
        Ok(())
    }

    fn size(&self, id: JobId) -> JobSize {
        let job = self.trace.job(id);
        JobSize::new(job.tasks, job.shape.quantity(&self.trace.metered))
    }

    fn is_waiting(&self, id: JobId) -> bool {
        self.live.get(&id).is_some_and(|job| matches!(job.state, JobState::Waiting))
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
                    let (id, line) = (JobId(index), job.line);
                    let why = self.live[&id].explain(&self.allocator, id)?;
                    let first = || Stranded { jobs: 0, line, explanation: why.to_string() };
                    stranded.entry(cause(&why)).or_insert_with(first);
                    *causes.entry(job.kind()).or_insert(cause(&why))
                }
            };
            stranded.entry(cause).and_modify(|group| group.jobs += 1);
            fates.push(Fate::NeverPlaced { cause });
        }
        let Self { losses, wanted_idle_seconds, .. } = self;
        Ok(Schedule { fates, losses, stranded, wanted_idle_seconds })
    }
}

impl LiveJob {
    fn explain(&self, allocator: &Allocator, id: JobId) -> crate::Result<Explanation> {
        allocator.explain_request(self.framework, &Requests::name(id))
    }
}
