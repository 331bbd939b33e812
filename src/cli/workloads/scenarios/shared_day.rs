//! Six hours of a GPU cluster that sixteen teams share, with a round each minute.
//!
//! The teams' guarantees add up to four fifths of the GPUs. Busy teams borrow, and a job that is
//! evicted takes two minutes to stop and is then submitted again.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fairshard::{AgentId, FrameworkId, Placement, PlacementRound, Quota, Request, Result};

use super::run::Run;

const MINUTES: usize = 360;
/// The cluster starts empty, so the first hour does not count toward the use of GPUs.
const WARM_UP_MINUTES: usize = 60;
const MINUTES_TO_STOP: usize = 2;
const DEPARTMENTS: usize = 4;
const TEAMS_PER_DEPARTMENT: usize = 4;
const GPUS_PER_AGENT: usize = 8;

struct Team {
    id: FrameworkId,
    /// The GPUs of its jobs that wait or run.
    demand: usize,
}

#[derive(Clone, Copy)]
struct JobSpec {
    team: usize,
    gpus_per_task: usize,
    task_count: usize,
    minutes: usize,
    is_preemptible: bool,
}

struct Job {
    spec: JobSpec,
    running: Vec<Placement>,
    is_evicted: bool,
}

#[derive(Default)]
struct Day {
    teams: Vec<Team>,
    /// The GPUs that each team is guaranteed.
    guarantee: usize,
    /// A job's request is named by its index here.
    jobs: Vec<Job>,
    /// The jobs that stop in each minute. A job may be listed more than once.
    stops: HashMap<usize, Vec<usize>>,
    /// The GPUs in use on each agent that is not empty.
    gpus_used: HashMap<AgentId, usize>,
    victims_with_a_tenth_empty: usize,
    placed_and_preempted: usize,
}

pub fn play(run: &mut Run) -> Result<()> {
    run.configure(|config| config.preemption(true));
    run.add_equal_agents(&format!("cpus:96;mem:786432;gpu:{GPUS_PER_AGENT}"))?;
    let mut day = Day::start(run)?;
    let mut gpu_minutes = 0;
    for minute in 0..MINUTES {
        day.stop_jobs(run, minute)?;
        day.submit_new_jobs(run, minute)?;
        let round = run.time_placement_round();
        day.follow_round(round, minute, run.agents);
        if minute >= WARM_UP_MINUTES {
            gpu_minutes += day.gpus_used.values().sum::<usize>();
        }
        run.allocator.advance(Duration::from_secs(60))?;
    }
    let capacity = GPUS_PER_AGENT * run.agents * (MINUTES - WARM_UP_MINUTES);
    run.record.figures = vec![
        ("jobs", day.jobs.len() as f64),
        ("gpus_used", (1000.0 * gpu_minutes as f64 / capacity as f64).round() / 1000.0),
        ("victims_with_a_tenth_empty", day.victims_with_a_tenth_empty as f64),
        ("placed_and_preempted", day.placed_and_preempted as f64),
    ];
    Ok(())
}

impl Day {
    fn start(run: &mut Run) -> Result<Self> {
        let guarantee = GPUS_PER_AGENT * run.agents * 4 / 5 / (DEPARTMENTS * TEAMS_PER_DEPARTMENT);
        let quota = |gpus| format!("gpu:{gpus}").parse().map(|q| Quota::default().guarantees(q));
        let mut teams = Vec::new();
        for department in (0..DEPARTMENTS).map(|number| format!("d{number}")) {
            run.allocator.set_quota(&department, quota(TEAMS_PER_DEPARTMENT * guarantee)?)?;
            for _ in 0..TEAMS_PER_DEPARTMENT {
                let role = format!("{department}/t{}", teams.len());
                run.allocator.set_quota(&role, quota(guarantee)?)?;
                teams.push(Team { id: run.add_tenant(&role)?, demand: 0 });
            }
        }
        Ok(Self { teams, guarantee, ..Self::default() })
    }

    fn stop_jobs(&mut self, run: &mut Run, minute: usize) -> Result<()> {
        for index in self.stops.remove(&minute).unwrap_or_default() {
            let job = &mut self.jobs[index];
            let (spec, tasks) = (job.spec, std::mem::take(&mut job.running));
            if tasks.is_empty() {
                continue;
            }
            for task in tasks {
                run.allocator.finish(task.task)?;
                let left = self.gpus_used[&task.agent] - spec.gpus_per_task;
                match left {
                    0 => self.gpus_used.remove(&task.agent),
                    _ => self.gpus_used.insert(task.agent, left),
                };
            }
            self.teams[spec.team].demand -= spec.gpus_per_task * spec.task_count;
            if job.is_evicted {
                self.submit(run, spec)?;
            }
        }
        Ok(())
    }

    /// Each hour other teams are busy: a quarter of them for four hours, and then half.
    fn submit_new_jobs(&mut self, run: &mut Run, minute: usize) -> Result<()> {
        let sizes = [(1, 1), (1, 1), (2, 1), (4, 1), (8, 1), (8, 2), (8, 4), (8, run.one_per(64))];
        for team in 0..self.teams.len() {
            let is_busy = (team + minute / 60) % 4 < 1 + minute / 240;
            let wanted = self.guarantee as f64 * if is_busy { 1.8 } else { 0.2 };
            while (self.teams[team].demand as f64) < wanted && run.dice.f64() < 0.9 {
                let (gpus_per_task, task_count) = sizes[run.dice.usize(..sizes.len())];
                let (minutes, is_preemptible) = (run.dice.usize(20..=120), run.dice.f64() < 0.7);
                let spec = JobSpec { team, gpus_per_task, task_count, minutes, is_preemptible };
                self.submit(run, spec)?;
            }
        }
        Ok(())
    }

    fn submit(&mut self, run: &mut Run, spec: JobSpec) -> Result<()> {
        let (team, gpus) = (&mut self.teams[spec.team], spec.gpus_per_task);
        let shape = format!("cpus:{};mem:{};gpu:{gpus}", 8 * gpus, 65536 * gpus).parse()?;
        let gang =
            Request::new(self.jobs.len().to_string(), shape).count(spec.task_count as u64).gang();
        team.demand += gpus * spec.task_count;
        self.jobs.push(Job { spec, running: Vec::new(), is_evicted: false });
        run.allocator.request(team.id, if spec.is_preemptible { gang.preemptible() } else { gang })
    }

    fn follow_round(&mut self, round: PlacementRound, minute: usize, agents: usize) {
        let placed: HashSet<_> = round.placements.iter().map(|task| task.task).collect();
        for task in round.placements {
            let index = job_index(&task);
            let job = &mut self.jobs[index];
            *self.gpus_used.entry(task.agent).or_default() += job.spec.gpus_per_task;
            self.stops.entry(minute + job.spec.minutes).or_default().push(index);
            job.running.push(task);
        }
        let is_a_tenth_empty = 10 * (agents - self.gpus_used.len()) > agents;
        for victim in round.evictions.into_iter().map(|eviction| eviction.task) {
            let index = job_index(&victim);
            self.jobs[index].is_evicted = true;
            self.stops.entry(minute + MINUTES_TO_STOP).or_default().push(index);
            self.victims_with_a_tenth_empty += usize::from(is_a_tenth_empty);
            self.placed_and_preempted += usize::from(placed.contains(&victim.task));
        }
    }
}

fn job_index(task: &Placement) -> usize {
    task.request.parse().expect("each request is named by its job's index")
}
