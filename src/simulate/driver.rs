//! Plays a trace to the allocator. It keeps the clock, and the allocator makes every decision.
//!
//! A job arrives, is enqueued, starts, is released and leaves. Each is a step of its own, and
//! whatever is to happen later is an [`Event`].

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::error::Error;
use std::time::Duration;

use super::backlog::Backlog;
use super::frameworks::Frameworks;
use super::requests::Requests;
use super::trace::JobId;
use super::{Policy, Trace};
use crate::{Allocator, Explanation, FrameworkId, Limits, Placement, Reason, TaskId};

/// What became of the jobs.
#[derive(Debug)]
pub struct Schedule {
    /// One for each job of the trace.
    pub fates: Vec<Fate>,
    /// The jobs that never started, by cause.
    pub stranded: BTreeMap<&'static str, Stranded>,
}

#[derive(Debug, Clone, Copy)]
pub enum Fate {
    Ran(Stay),
    NeverPlaced { cause: &'static str },
}

/// A stretch of time for which a job ran.
#[derive(Debug, Clone, Copy)]
pub struct Stay {
    pub start: Duration,
    pub end: Duration,
    /// How many nodes its tasks were on.
    pub nodes: usize,
}

/// The jobs that one cause kept from ever starting.
#[derive(Debug)]
pub struct Stranded {
    pub jobs: usize,
    /// The line of the first, and what the allocator says of it.
    pub line: usize,
    pub explanation: String,
}

pub fn run(
    trace: &Trace,
    policy: &Policy,
    progress: &mut dyn FnMut(usize),
) -> Result<Schedule, Box<dyn Error>> {
    let mut allocator = policy.allocator()?;
    trace.cluster.add_agents(&mut allocator)?;
    let requests = Requests::new(trace, policy.ordering)
        .map_err(|error| format!("the GPU models and taints: {error}"))?;
    let mut driver = Driver {
        trace,
        allocator,
        frameworks: Frameworks::new(trace, policy.ordering),
        widest: trace.jobs.iter().map(|job| requests.tasks(job) as usize).max().unwrap_or(0),
        requests,
        backlog: Backlog::new(trace, policy),
        hold_after: policy.hold_after,
        arrived: 0,
        live: HashMap::new(),
        events: BTreeSet::new(),
        alarms: VecDeque::new(),
        stays: vec![None; trace.jobs.len()],
    };
    while let Some(now) = driver.next_instant() {
        driver.allocator.advance(now - driver.allocator.now())?;
        driver.handle_events(now)?;
        while let Some(job) = trace.jobs.get(driver.arrived).filter(|job| job.submit <= now) {
            driver.arrive().map_err(|error| format!("the job on line {}: {error}", job.line))?;
        }
        driver.run_rounds(now)?;
        progress(driver.arrived - driver.live.len());
    }
    Ok(driver.into_schedule()?)
}

struct Driver<'a> {
    trace: &'a Trace,
    allocator: Allocator,
    frameworks: Frameworks<'a>,
    requests: Requests<'a>,
    backlog: Backlog<'a>,
    hold_after: Option<Duration>,
    /// The most tasks in one request.
    widest: usize,
    arrived: usize,
    /// The jobs that wait or run.
    live: HashMap<JobId, LiveJob>,
    /// It is a set, so that an event can be called off.
    events: BTreeSet<(Duration, Event)>,
    /// When each job will have waited `hold_after`. A real cluster would run a round about then.
    alarms: VecDeque<(Duration, JobId)>,
    /// For each job that has ended, its stay.
    stays: Vec<Option<Stay>>,
}

/// Events of one instant happen in the order of the variants, and then of the jobs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The job has run for its whole duration.
    End(JobId),
}

struct LiveJob {
    framework: FrameworkId,
    state: JobState,
}

enum JobState {
    Waiting,
    Running { stay: Stay, tasks: Vec<TaskId> },
}

impl Driver<'_> {
    fn next_instant(&mut self) -> Option<Duration> {
        let now = self.allocator.now();
        let waits = |id| self.live.get(&id).is_some_and(|j| matches!(j.state, JobState::Waiting));
        while self.alarms.pop_front_if(|&mut (at, id)| at <= now || !waits(id)).is_some() {}
        let arrival = self.trace.jobs.get(self.arrived).map(|job| job.submit);
        // A hold starts nothing, so alarms alone do not keep the run going.
        let next = arrival.into_iter().chain(self.events.first().map(|&(at, _)| at)).min()?;
        Some(self.alarms.front().map_or(next, |&(at, _)| at.min(next)))
    }

    fn handle_events(&mut self, now: Duration) -> crate::Result<()> {
        while let Some(&(_, event)) = self.events.first().filter(|(at, _)| *at <= now) {
            self.events.pop_first();
            match event {
                Event::End(id) => {
                    self.stays[id.0] = self.release(id)?;
                    self.leave(id)?;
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
        if self.backlog.admit(id) { self.enqueue(id) } else { Ok(()) }
    }

    /// Asks for the tasks of a live job that has none.
    fn enqueue(&mut self, id: JobId) -> crate::Result<()> {
        self.allocator.request(self.live[&id].framework, self.requests.of(id)?)?;
        self.alarms.extend(self.hold_after.map(|wait| (self.allocator.now() + wait, id)));
        Ok(())
    }

    fn run_rounds(&mut self, now: Duration) -> crate::Result<()> {
        loop {
            let placements = self.allocator.place().placements;
            let gangs = placements.chunk_by(|a, b| a.request == b.request);
            let started: Vec<_> = gangs.map(|gang| self.start(gang, now)).collect();
            let refill = self.backlog.refill_after(&started);
            for id in refill.withdraw {
                self.allocator.withdraw(self.live[&id].framework, &Requests::name(id))?;
            }
            refill.request.into_iter().try_for_each(|id| self.enqueue(id))?;
            // Only a round that may have reached its limit leaves anything for another.
            if placements.len() + self.widest <= Limits::PLACEMENTS {
                return Ok(());
            }
        }
    }

    fn start(&mut self, gang: &[Placement], now: Duration) -> JobId {
        let id = Requests::job_named(&gang[0].request);
        let mut agents: Vec<_> = gang.iter().map(|placement| placement.agent).collect();
        agents.sort_unstable();
        agents.dedup();
        let stay = Stay { start: now, end: now + self.trace.job(id).duration, nodes: agents.len() };
        let tasks = gang.iter().map(|placement| placement.task).collect();
        self.live_job(id).state = JobState::Running { stay, tasks };
        self.events.insert((stay.end, Event::End(id)));
        id
    }

    /// Stops a job now, if it runs, and gives back its tasks. It stays live, and may be enqueued again.
    fn release(&mut self, id: JobId) -> crate::Result<Option<Stay>> {
        let state = std::mem::replace(&mut self.live_job(id).state, JobState::Waiting);
        let JobState::Running { stay, tasks } = state else { return Ok(None) };
        self.events.remove(&(stay.end, Event::End(id)));
        tasks.into_iter().try_for_each(|task| self.allocator.finish(task).map(drop))?;
        Ok(Some(Stay { end: self.allocator.now(), ..stay }))
    }

    fn leave(&mut self, id: JobId) -> crate::Result<()> {
        let job = self.live.remove(&id).expect("a job leaves once");
        self.frameworks.leave(&mut self.allocator, id, job.framework)
    }

    fn live_job(&mut self, id: JobId) -> &mut LiveJob {
        self.live.get_mut(&id).expect("only a live job starts or stops")
    }

    /// Asks why jobs still wait, now that the cluster is empty.
    fn into_schedule(mut self) -> crate::Result<Schedule> {
        self.backlog.drain().into_iter().try_for_each(|id| self.enqueue(id))?;
        let (mut fates, mut stranded) = (Vec::new(), BTreeMap::new());
        // An explanation visits every agent and every framework, so like jobs share one.
        let mut causes = HashMap::new();
        for (index, (job, stay)) in self.trace.jobs.iter().zip(&self.stays).enumerate() {
            if let Some(stay) = *stay {
                fates.push(Fate::Ran(stay));
                continue;
            }
            let kind = (job.user, job.kind());
            let cause = match causes.get(&kind) {
                Some(&cause) => cause,
                None => {
                    let (id, line) = (JobId(index), job.line);
                    let framework = self.live[&id].framework;
                    let why = self.allocator.explain_request(framework, &Requests::name(id))?;
                    let first = || Stranded { jobs: 0, line, explanation: why.to_string() };
                    stranded.entry(cause(&why)).or_insert_with(first);
                    *causes.entry(kind).or_insert(cause(&why))
                }
            };
            stranded.entry(cause).and_modify(|group| group.jobs += 1);
            fates.push(Fate::NeverPlaced { cause });
        }
        Ok(Schedule { fates, stranded })
    }
}

fn cause(explanation: &Explanation) -> &'static str {
    let ranked = explanation.reasons.iter().filter_map(|reason| match reason {
        Reason::Limit { .. } => Some((0, "over a quota limit")),
        Reason::Guarantees { .. } => Some((1, "kept out by guarantees")),
        Reason::Held { .. } => Some((2, "behind a hold")),
        Reason::Constraint { .. } => {
            Some((3, "no room on the nodes that GPU models and taints allow"))
        }
        Reason::Gang { .. } | Reason::TooLittle { .. } => Some((4, "too large for the nodes")),
        _ => None,
    });
    ranked.min().map_or("no room", |(_, cause)| cause)
}
