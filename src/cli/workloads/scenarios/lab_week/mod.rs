//! A week of a made-up AI lab under the preset `shared_gpus`, with a round every five minutes.
//!
//! The loop is closed: what a round starts or evicts decides what later rounds see. The lab starts
//! empty, so a day of warming up comes first. Its rounds are timed, but the figures leave it out.

mod faults;
mod figures;
mod jobs;
mod site;
mod teams;
mod units;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fairshard::{Allocator, Config, Result, TaskId};

use self::faults::Fault;
use self::figures::Tally;
use self::jobs::{Job, JobId};
use self::site::Site;
use self::units::{Attempt, Cause, UnitId};
use super::run::Run;

/// The size that the lab's numbers are given for. They are scaled to any other.
pub const NODES: usize = 2288;
/// A smaller lab plays two days in place of seven, so that it is quick even in a debug build.
const NODES_FOR_A_WEEK: usize = 500;

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const WARM_UP: Duration = DAY;
const ROUND_INTERVAL: Duration = Duration::from_mins(5);

enum Event {
    Submit(JobId),
    Cancel(JobId),
    Complete(Attempt),
    Restart(Attempt, Cause),
    Fault(Fault),
}

#[derive(Default)]
struct Lab {
    now: Duration,
    end: Duration,
    site: Site,
    jobs: Vec<Job>,
    /// The unit of each task that runs.
    owners: HashMap<TaskId, UnitId>,
    agenda: BTreeMap<Duration, Vec<Event>>,
    tally: Tally,
}

pub fn play(run: &mut Run) -> Result<()> {
    run.allocator.configure(Config::shared_gpus().topology(["block", "rack"]))?;
    let site = Site::build(run)?;
    let end = WARM_UP + DAY * if run.agents < NODES_FOR_A_WEEK { 2 } else { 7 };
    let jobs = jobs::draw(run, &site, end)?;
    let mut lab = Lab { end, site, jobs, ..Lab::default() };
    for id in (0..lab.jobs.len()).map(JobId) {
        let Job { submitted, patience, .. } = lab.jobs[id.0];
        lab.schedule(submitted, Event::Submit(id));
        if let Some(patience) = patience {
            lab.schedule(submitted + patience, Event::Cancel(id));
        }
    }
    lab.plan_faults(&mut run.dice);

    while lab.now < lab.end {
        lab.now += ROUND_INTERVAL;
        run.allocator.advance(ROUND_INTERVAL)?;
        lab.handle_due_events(&mut run.allocator)?;
        let round = run.time_placement_round();
        round.placements.iter().for_each(|task| lab.start(task));
        round.evictions.iter().for_each(|eviction| lab.evict(eviction.task.task));
        lab.count_use();
    }
    run.record.figures = lab.figures();
    Ok(())
}

impl Lab {
    fn schedule(&mut self, time: Duration, event: Event) {
        self.agenda.entry(time).or_default().push(event);
    }

    fn handle_due_events(&mut self, allocator: &mut Allocator) -> Result<()> {
        while let Some(due) = self.agenda.first_entry().filter(|due| *due.key() <= self.now) {
            for event in due.remove() {
                match event {
                    Event::Submit(JobId(index)) => {
                        let job = &self.jobs[index];
                        allocator.request(job.team, job.request.clone())?;
                    }
                    Event::Cancel(job) => self.cancel(allocator, job)?,
                    Event::Complete(attempt) if self.is_current(attempt) => {
                        self.release(attempt.unit, |task| allocator.finish(task))?;
                    }
                    Event::Restart(attempt, cause) if self.is_current(attempt) => {
                        self.restart(allocator, attempt.unit, cause)?;
                    }
                    Event::Complete(_) | Event::Restart(..) => {}
                    Event::Fault(fault) => self.suffer(allocator, fault)?,
                }
            }
        }
        Ok(())
    }
}
