//! A closed loop in which the features of placement meet, since their costs multiply.
//!
//! | phase | before its rounds |
//! |---|---|
//! | `fill` | nine jobs for every ten agents come to an empty cluster |
//! | `burst` | two more for each agent come at once, and hardly any two are alike |
//! | `churn` | each time a hundredth of the running jobs are replaced, and so is one agent |
//! | `settle` | nothing; it lasts until a round changes nothing, or for ten rounds |
//! | `tick` | each time the clock moves by a second |

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fairshard::{
    AgentId, AgentSpec, Constraint, Constraints, Field, FrameworkId, Maintenance, Part, Placement,
    Quota, Request, Resources, Result, Strategy, TaskId,
};
use fastrand::Rng;

use super::run::Run;

const TAINT: &str = "special";

struct Cluster<'a> {
    run: &'a mut Run,
    agents: Vec<AgentId>,
    teams: Vec<FrameworkId>,
    jobs_sent: usize,
    /// The tasks of each job that has any.
    running: BTreeMap<Arc<str>, BTreeSet<TaskId>>,
}

pub fn play(run: &mut Run) -> Result<()> {
    run.configure(|config| {
        let config = config.preemption(true).topology(["block", "rack"]);
        config.hold_after(Duration::ZERO).bookings(50).usage_half_life(Duration::from_hours(24))
    });
    let size = run.agents;
    let agents = (0..size).map(|slot| add_agent(run, slot)).collect::<Result<_>>()?;
    let teams = add_teams(run)?;
    let mut cluster = Cluster { run, agents, teams, jobs_sent: 0, running: BTreeMap::new() };

    cluster.submit((9 * size).div_ceil(10))?;
    cluster.round("fill")?;
    cluster.submit(2 * size)?;
    for _ in 0..3 {
        cluster.round("burst")?;
    }
    for _ in 0..7 {
        cluster.replace_jobs()?;
        cluster.replace_agent()?;
        cluster.run.allocator.advance(Duration::from_secs(10))?;
        cluster.round("churn")?;
    }
    for _ in 0..10 {
        if !cluster.round("settle")? {
            break;
        }
    }
    for _ in 0..3 {
        cluster.run.allocator.advance(Duration::from_secs(1))?;
        cluster.round("tick")?;
    }
    cluster.run.record.figures = vec![
        ("jobs", cluster.jobs_sent as f64),
        ("jobs_running", cluster.running.len() as f64),
        ("booked_agents", cluster.run.allocator.booked_agents().len() as f64),
    ];
    Ok(())
}

impl Cluster<'_> {
    fn submit(&mut self, jobs: usize) -> Result<()> {
        for _ in 0..jobs {
            let Run { allocator, dice, agents, .. } = self.run;
            let request = draw_request(format!("j{}", self.jobs_sent), *agents, dice)?;
            // The first teams send the most, so that some borrow what others are guaranteed.
            let team = (self.teams.len() as f64 * dice.f64().powf(1.5)) as usize;
            allocator.request(self.teams[team], request)?;
            self.jobs_sent += 1;
        }
        Ok(())
    }

    /// Times a round, ends its victims at once, and says whether it started or evicted anything.
    fn round(&mut self, phase: &'static str) -> Result<bool> {
        self.run.phase = Some(phase);
        let round = self.run.time_placement_round();
        for task in &round.placements {
            self.running.entry(task.request.clone()).or_default().insert(task.task);
        }
        for eviction in &round.evictions {
            self.forget(&eviction.task);
            self.run.allocator.finish(eviction.task.task)?;
        }
        Ok(!round.placements.is_empty() || !round.evictions.is_empty())
    }

    fn forget(&mut self, task: &Placement) {
        let tasks = self.running.get_mut(&task.request).expect("only tasks that run can end");
        tasks.remove(&task.task);
        if tasks.is_empty() {
            self.running.remove(&task.request);
        }
    }

    fn replace_jobs(&mut self) -> Result<()> {
        let mut names = Vec::from_iter(self.running.keys().cloned());
        self.run.dice.shuffle(&mut names);
        names.truncate((names.len() / 100).max(1));
        for task in names.iter().filter_map(|name| self.running.remove(name)).flatten() {
            self.run.allocator.finish(task)?;
        }
        self.submit(names.len())
    }

    fn replace_agent(&mut self) -> Result<()> {
        let slot = self.run.dice.usize(..self.agents.len());
        for task in self.run.allocator.remove_agent(self.agents[slot])?.tasks {
            self.forget(&task);
        }
        self.agents[slot] = add_agent(self.run, slot)?;
        Ok(())
    }
}

fn add_agent(Run { allocator, dice, .. }: &mut Run, slot: usize) -> Result<AgentId> {
    let gpus = if dice.f64() < 0.25 { "a,b,c,d" } else { "a,b,c,d,e,f,g,h" };
    let (cpus, mem) = (32 * dice.u32(2..=4), 262_144 * dice.u32(2..=4) - dice.u32(..=500));
    let total = format!("cpus:{cpus};mem:{mem};gpu:{{{gpus}}}").parse()?;
    let (block, rack, model, zone) = (slot / 256, slot / 16, slot / 64 % 4, slot % 3);
    let place = format!("block:b{block};rack:r{rack};model:m{model};zone:z{zone}").parse()?;
    let spec = AgentSpec::new(format!("a{slot}"), total).attributes(place);
    let agent = allocator.add_agent(if dice.f64() < 0.1 { spec.taint(TAINT) } else { spec })?;
    if dice.f64() < 0.05 {
        let start = Duration::from_secs(dice.u64(3600..=86_400));
        let window = Maintenance::new(start, Some(Duration::from_hours(1)));
        allocator.set_maintenance(agent, Some(window))?;
    }
    Ok(agent)
}

/// The guarantees add up to three fifths of the GPUs.
fn add_teams(run: &mut Run) -> Result<Vec<FrameworkId>> {
    let count = run.one_per(20).max(4);
    let quota = Quota::default()
        .guarantees(format!("gpu:{}", 21 * run.agents / (5 * count)).parse()?)
        .limits(format!("gpu:{}", 32 * run.agents / count).parse()?);
    let add = |number| {
        let role = format!("o{}/d{}/t{number}", number % 4, number / 4 % 5);
        run.allocator.set_quota(&role, quota.clone())?;
        run.add_tenant(&role)
    };
    (0..count).map(add).collect()
}

fn draw_request(name: String, agents: usize, dice: &mut Rng) -> Result<Request> {
    let is_gang = dice.f64() < 0.25;
    let mut request = if is_gang { draw_gang(name, dice)? } else { draw_tasks(name, dice)? };
    request = match !is_gang && dice.f64() < 0.1 {
        true => request.count(3).spread_over("zone").spread_over("rack"),
        false => request.strategy(Strategy::LeastWaste),
    };
    if dice.f64() < 0.7 {
        request = request.preemptible();
    }
    if dice.f64() < 0.3 {
        request = request.tolerates(TAINT);
    }
    if dice.f64() < 0.3 {
        let model = Constraint::equals(Field::Attribute("model"), &format!("m{}", dice.u32(..4)))?;
        let host = Constraint::equals(Field::Hostname, &format!("a{}", dice.usize(..agents)))?;
        request = request.constraints(Constraints::all([model, host.negated()])?);
    }
    let duration = Duration::from_secs(dice.u64(600..=36_000));
    Ok(request.priority(pick(dice, [0, 0, 0, 1, 2])).duration(duration))
}

fn draw_tasks(name: String, dice: &mut Rng) -> Result<Request> {
    let (gpus, count) = match dice.f64() < 0.25 {
        true => (pick(dice, [0.1, 0.25, 0.3, 0.5, 0.7]), 1),
        false => (pick(dice, [1.0, 1.0, 1.0, 2.0, 4.0]), pick(dice, [1, 1, 1, 4])),
    };
    Ok(Request::new(name, draw_shape(gpus, dice)?).count(count))
}

fn draw_gang(name: String, dice: &mut Rng) -> Result<Request> {
    let shape = draw_shape(pick(dice, [4.0, 8.0]), dice)?;
    let count = pick(dice, [2, 2, 2, 4, 4, 8, 16]);
    let gang = if dice.f64() < 0.3 {
        let leader = Part::new("leader", format!("cpus:{};mem:8192", dice.u32(2..=8)).parse()?);
        Request::of_parts(name, [leader, Part::new("worker", shape).count(count)])
    } else if dice.f64() < 0.4 {
        Request::new(name, shape).count(count).min_count(count / 2)
    } else {
        Request::new(name, shape).count(count)
    };
    Ok(match dice.u32(..3) {
        0 => gang.required_level(if count == 16 { "block" } else { "rack" }),
        1 => gang.preferred_level("rack"),
        _ => gang.required_level("block").preferred_level("rack"),
    })
}

fn draw_shape(gpus: f64, dice: &mut Rng) -> Result<Resources> {
    let cpus = (gpus * f64::from(dice.u32(4..=8))).floor().max(1.0);
    let mem = (gpus * f64::from(1024 * dice.u32(16..=60))).floor();
    Ok(format!("cpus:{cpus};mem:{mem};gpu:{gpus}").parse()?)
}

fn pick<T: Copy, const N: usize>(dice: &mut Rng, choices: [T; N]) -> T {
    choices[dice.usize(..N)]
}
