//! The jobs that the teams send. All are drawn beforehand, so no round changes what is asked for.

use std::f64::consts::TAU;
use std::time::Duration;

use fairshard::{Constraint, Constraints, Field, FrameworkId, Quantity, Request, Result, Strategy};
use fastrand::Rng;

use super::site::{A100, CPU, GB200, H100, Pool, Site};
use super::teams::{DATA, SERVING, TEAMS};
use super::units::{STARTUP, Unit};
use super::{DAY, HOUR, Run};

/// With the services, this part of the teams' demand comes to 87% of the GPUs.
const LOAD: f64 = 0.93;
/// Gangs from this size up scale with the lab. Smaller ones shrink only so as not to outgrow them.
const LARGE_GANG: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A gang of so many eight-GPU nodes, before scaling.
    Training(usize),
    Sweep,
    Notebook,
    Service,
    Data,
}

/// A job's index, which is also the name of its request.
#[derive(Clone, Copy)]
pub struct JobId(pub usize);

pub struct Job {
    pub team: FrameworkId,
    pub kind: Kind,
    pub request: Request,
    pub gpus_per_task: Quantity,
    pub tasks_per_unit: usize,
    pub units: Vec<Unit>,
    /// The indices of the units that lack tasks. The next task goes to the last of them.
    pub waiting: Vec<usize>,
    pub submitted: Duration,
    /// How long after that its owner cancels it.
    pub patience: Option<Duration>,
    pub first_start: Option<Duration>,
}

/// The tasks that a job asks for.
struct Shape {
    pool: Pool,
    count: usize,
    gpus: Quantity,
    cpus: u32,
    /// How long each unit has to run.
    work: Vec<Duration>,
}

pub fn draw(run: &mut Run, site: &Site, end: Duration) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for team in &TEAMS {
        let id = team.join(&mut run.allocator, site.scale)?;
        let dice = &mut run.dice;
        let gpus = f64::from(team.guaranteed_gpus) * team.demand * LOAD * site.scale;
        let mut planned = Vec::new();
        for &(kind, part) in team.mix {
            let per_hour = gpus * part / (kind.mean_gpus(site) * kind.mean_hours());
            planned.extend(arrivals(dice, kind, per_hour, end).map(|time| (kind, time)));
        }
        if team.role == DATA {
            let times = arrivals(dice, Kind::Data, 4.0 * site.scale, end);
            planned.extend(times.map(|time| (Kind::Data, time)));
        } else if team.role == SERVING {
            // Two services in three run from the start, and the others come within two days.
            for number in 0..(24.0 * site.scale).round() as usize {
                let days = if number % 3 == 2 { 2.0 * dice.f64() } else { 0.0 };
                planned.push((Kind::Service, DAY.mul_f64(days)));
            }
        }
        for (kind, time) in planned {
            let shape = kind.draw_shape(dice, site);
            if shape.count > 0 && site.block_size(shape.pool) > 0 {
                jobs.push(Job::new(JobId(jobs.len()), id, kind, shape, time, dice)?);
            }
        }
    }
    Ok(jobs)
}

impl Kind {
    fn mean_hours(self) -> f64 {
        match self {
            Self::Training(128..) => 16.0,
            Self::Training(16..) => 10.0,
            Self::Training(_) | Self::Notebook => 5.0,
            Self::Sweep => 2.0,
            Self::Data => 1.5,
            Self::Service => 365.0 * 24.0,
        }
    }

    fn mean_gpus(self, site: &Site) -> f64 {
        match self {
            Self::Training(nodes) => 8.0 * scaled_gang(nodes, site) as f64,
            Self::Sweep => 40.0,
            Self::Notebook => 0.375,
            Self::Service => 36.0,
            Self::Data => 0.0,
        }
    }

    fn draw_shape(self, dice: &mut Rng, site: &Site) -> Shape {
        let mean = HOUR.mul_f64(self.mean_hours());
        match self {
            Self::Training(nodes) => {
                let pool = match dice.u32(..if nodes <= 8 { 113 } else { 100 }) {
                    _ if nodes >= LARGE_GANG => H100,
                    0..38 => H100,
                    38..100 => A100,
                    _ => GB200,
                };
                let count = scaled_gang(nodes, site) * 8 / pool.gpus as usize;
                let work = vec![length(dice, mean, if nodes >= LARGE_GANG { 0.4 } else { 0.8 })];
                let count = count.min(site.block_size(pool));
                Shape { pool, count, gpus: pool.gpus.into(), cpus: 96, work }
            }
            Self::Sweep => {
                let (count, mean) = (16 * dice.usize(1..=4), length(dice, mean, 0.5));
                let pool = if dice.f64() < 0.3 { H100 } else { A100 };
                let work = (0..count).map(|_| length(dice, mean, 0.2)).collect();
                Shape { pool, count, gpus: 1.into(), cpus: 12, work }
            }
            Self::Notebook => {
                let gpus = Quantity::from_thousandths(250 * dice.u64(1..=2));
                Shape { pool: A100, count: 1, gpus, cpus: 3, work: vec![length(dice, mean, 0.5)] }
            }
            Self::Service => {
                let (count, gpus) = [(32, 1), (16, 2), (8, 4), (6, 8)][dice.usize(..4)];
                let pool = if dice.bool() { H100 } else { A100 };
                Shape { pool, count, gpus: gpus.into(), cpus: 12 * gpus, work: vec![mean; count] }
            }
            Self::Data => {
                let count = [10, 20, 60, 120][dice.usize(..4)];
                let work = (0..count).map(|_| length(dice, mean, 0.3)).collect();
                Shape { pool: CPU, count, gpus: Quantity::ZERO, cpus: 32, work }
            }
        }
    }
}

impl Job {
    fn new(
        id: JobId,
        team: FrameworkId,
        kind: Kind,
        shape: Shape,
        submitted: Duration,
        dice: &mut Rng,
    ) -> Result<Self> {
        let Shape { pool, count, gpus, cpus, work } = shape;
        let resources = format!("cpus:{cpus};mem:{};gpu:{gpus}", 8192 * cpus).parse()?;
        let mut request = Request::new(id.0.to_string(), resources).count(count as u64);
        if pool != CPU {
            let model = Constraint::equals(Field::Attribute("model"), pool.model)?;
            request = request.constraints(Constraints::all([model])?);
        }
        if kind != Kind::Service {
            request = request.duration(time_limit(&work));
        }
        request = match kind {
            Kind::Training(nodes) => {
                let gang = match pool {
                    GB200 => request.required_level("rack"),
                    _ => request.required_level("block").preferred_level("rack"),
                };
                match dice.f64() {
                    ..0.08 => gang.priority(10),
                    ..0.86 if nodes < 128 => gang.preemptible(),
                    _ => gang,
                }
            }
            Kind::Sweep | Kind::Data => request.preemptible(),
            Kind::Notebook => request.strategy(Strategy::LeastWaste),
            Kind::Service => request.priority(100).spread_over("rack").strategy(Strategy::Pack),
        };
        let is_small = count < 64 && !matches!(kind, Kind::Service | Kind::Training(LARGE_GANG..));
        let is_cancelled = is_small && dice.f64() < 0.06;
        Ok(Self {
            team,
            kind,
            request,
            gpus_per_task: gpus,
            tasks_per_unit: count / work.len(),
            waiting: (0..work.len()).collect(),
            units: work.into_iter().map(Unit::new).collect(),
            submitted,
            patience: is_cancelled.then(|| Duration::from_mins(dice.u64(6..=360))),
            first_start: None,
        })
    }
}

fn scaled_gang(nodes: usize, site: &Site) -> usize {
    let scaled = ((nodes.max(LARGE_GANG) as f64 * site.scale).round() as usize).max(1);
    if nodes >= LARGE_GANG { scaled } else { scaled.min(nodes) }
}

/// One job comes in each slot of time, so that all seeds have nearly the same load. The slots begin
/// half a job's length early, which gives the first round a queue, and a daily wave bunches them.
fn arrivals(
    dice: &mut Rng,
    kind: Kind,
    per_hour: f64,
    end: Duration,
) -> impl Iterator<Item = Duration> {
    let hours = (0..).map(move |slot| (f64::from(slot) + dice.f64()) / per_hour);
    let hours = hours.map(move |hour| hour - kind.mean_hours() / 2.0);
    let times = hours.map(|hour| HOUR.mul_f64((hour + 1.15 * (TAU * hour / 24.0).sin()).max(0.0)));
    times.take_while(move |&time| time < end)
}

/// Draws from a log-normal distribution, by the Box-Muller transform.
fn length(dice: &mut Rng, mean: Duration, sigma: f64) -> Duration {
    let normal = (-2.0 * (1.0 - dice.f64()).ln()).sqrt() * (TAU * dice.f64()).cos();
    mean.mul_f64((sigma * (normal - sigma / 2.0)).exp()).clamp(Duration::from_mins(5), 60 * HOUR)
}

/// Users add a margin to their estimate, and round it up to a familiar number of hours.
fn time_limit(work: &[Duration]) -> Duration {
    let estimate = work.iter().max().map_or(STARTUP, |longest| longest.mul_f64(1.3) + STARTUP);
    HOUR * [1, 2, 4, 8, 12, 24, 48].into_iter().find(|&n| n * HOUR >= estimate).unwrap_or(72)
}
