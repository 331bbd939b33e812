//! Workloads that follow a script: they set a cluster up, and time only the steps that matter.

mod backlog;
mod bookings;
mod combined;
mod contested;
mod guaranteed_offers;
mod hopeless;
mod lab_week;
mod run;
mod services;
mod shared_gpus;
mod uncontested;

use fairshard::{Allocator, Config, Result};
pub use run::{Record, Step};

use self::run::Run;

#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    pub default_agents: usize,
    script: fn(&mut Run) -> Result<()>,
}

impl Scenario {
    const fn new(
        name: &'static str,
        about: &'static str,
        script: fn(&mut Run) -> Result<()>,
    ) -> Self {
        Self { name, about, default_agents: 10_000, script }
    }

    /// Runs the script once. The same `agents` and `seed` give the same steps, but for their times.
    pub fn play(&self, agents: usize, config: Config, seed: u64) -> Result<Record> {
        let (allocator, dice) = (Allocator::new(config), fastrand::Rng::with_seed(seed));
        let mut run = Run { allocator, agents, dice, phase: None, record: Record::default() };
        (self.script)(&mut run)?;
        if cfg!(debug_assertions) {
            run.allocator.check_invariants()?;
        }
        Ok(run.record)
    }
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new(
        "gang-fill",
        "Gangs of eight take every GPU of an empty cluster",
        uncontested::gang_fill,
    ),
    Scenario::new(
        "task-teardown",
        "Half of all tasks finish, and the rest go with their frameworks",
        uncontested::task_teardown,
    ),
    Scenario::new(
        "backlog",
        "Ten requests an agent wait in a full cluster, and one task ends a round",
        backlog::plain,
    ),
    Scenario::new(
        "backlog-quota",
        "The backlog, in nested roles with guarantees and limits",
        backlog::with_quota,
    ),
    Scenario::new(
        "backlog-random",
        "The backlog, with roles and frameworks in random order",
        backlog::in_random_order,
    ),
    Scenario::new(
        "backlog-spread",
        "The backlog, with each request spread over hostnames",
        backlog::spread,
    ),
    Scenario::new(
        "backlog-preemption",
        "The backlog, with preemption on",
        backlog::with_preemption,
    ),
    Scenario::new(
        "preempt-one-gang",
        "A gang evicts one-GPU tasks from 16 agents of a full cluster",
        contested::one_gang,
    ),
    Scenario::new("preempt-200-gangs", "200 such gangs ask at once", contested::many_gangs),
    Scenario::new(
        "preempt-at-limit",
        "100 requests could evict, but their role is at its limit",
        contested::at_limit,
    ),
    Scenario::new(
        "preempt-too-large",
        "100 requests could evict, but fit no agent",
        contested::too_large,
    ),
    Scenario::new(
        "hopeless-hold",
        "Requests that fit no agent have waited long enough to hold some",
        hopeless::too_large_to_hold,
    ),
    Scenario::new(
        "hopeless-port",
        "Requests want a port that is taken on every agent",
        hopeless::taken_port,
    ),
    Scenario::new(
        "hopeless-names",
        "Each request wants ten resources that no agent has",
        hopeless::unknown_names,
    ),
    Scenario::new(
        "services-spread",
        "Small services spread over zones, racks and hostnames",
        services::spread,
    ),
    Scenario::new(
        "services-ports",
        "Small services each want a GPU and one of ten fixed ports",
        services::fixed_ports,
    ),
    Scenario::new(
        "services-pattern",
        "Small services each match hostnames against a pattern",
        services::hostname_pattern,
    ),
    Scenario::new(
        "shared-gpus",
        "Each round packs a task for each agent with least_waste, in 448 shapes",
        shared_gpus::play,
    ),
    Scenario::new(
        "offers-gpu-guarantees",
        "Offers to roles that are guaranteed GPUs, which few agents have",
        guaranteed_offers::gpus,
    ),
    Scenario::new(
        "offers-cpu-guarantees",
        "Offers to roles that are guaranteed cpus and memory",
        guaranteed_offers::cpus,
    ),
    Scenario::new(
        "bookings-at-once",
        "One round makes a booking for every 20 agents, in a backlog with durations",
        bookings::all_at_once,
    ),
    Scenario::new(
        "clone",
        "A clone of the allocator that has those bookings",
        bookings::clone_allocator,
    ),
    Scenario {
        default_agents: 1000,
        ..Scenario::new(
            "combined",
            "A fill, a burst of distinct requests, churn and idle ticks, with every feature on",
            combined::play,
        )
    },
    Scenario {
        default_agents: lab_week::NODES,
        ..Scenario::new(
            "lab-week",
            "20 teams share a GPU lab that has faults, for a week (two days below 500 agents)",
            lab_week::play,
        )
    },
];
