//! One run of a scenario: its allocator, and the steps that it has timed.

use std::time::{Duration, Instant};

use fairshard::log::Replay;
use fairshard::{
    AgentSpec, Allocator, Config, FrameworkId, FrameworkSpec, Placement, PlacementRound, Resources,
    Result,
};

/// One timed round, or one timed batch of other calls.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub time: Duration,
    /// The part of the script that it is in, if the scenario names its parts.
    pub phase: Option<&'static str>,
    /// The placements or offers that it made.
    pub grants: u64,
    pub victims: u64,
    pub filters_live: u64,
}

/// What a scenario measured.
#[derive(Debug, Default)]
pub struct Record {
    pub steps: Vec<Step>,
    /// Results that only this scenario has, by name. None is a time, so every run gives the same.
    pub figures: Vec<(&'static str, f64)>,
}

/// Calls that go straight to `allocator` are setup, and are not timed.
pub(super) struct Run {
    pub allocator: Allocator,
    pub agents: usize,
    pub dice: fastrand::Rng,
    /// The phase of the steps that are timed from now on.
    pub phase: Option<&'static str>,
    pub record: Record,
}

impl Run {
    /// Starts again on an empty allocator with changed settings.
    pub fn configure(&mut self, change: impl FnOnce(Config) -> Config) {
        self.allocator = Allocator::new(change(self.allocator.config().clone()));
    }

    /// Makes the call that a line of an event log describes.
    pub fn apply(&mut self, event: serde_json::Value) -> Result<()> {
        let mut replay = Replay::from(std::mem::take(&mut self.allocator));
        let outcome = replay.apply(&event.to_string());
        self.allocator = replay.into_allocator();
        outcome.map(drop)
    }

    /// The size of something that comes once for every `agents` agents, and at least once.
    pub fn one_per(&self, agents: usize) -> usize {
        (self.agents / agents).max(1)
    }

    pub fn add_equal_agents(&mut self, total: &str) -> Result<()> {
        let total: Resources = total.parse()?;
        for number in 0..self.agents {
            self.allocator.add_agent(AgentSpec::new(format!("a{number}"), total.clone()))?;
        }
        Ok(())
    }

    /// Adds a framework that has the name of its role.
    pub fn add_tenant(&mut self, role: &str) -> Result<FrameworkId> {
        self.allocator.add_framework(FrameworkSpec::new(role).role(role))
    }

    /// Finishes the oldest task that a framework has in `tasks`, if it has one.
    pub fn finish_oldest(&mut self, tasks: &[Placement], owner: FrameworkId) -> Result<()> {
        match tasks.iter().find(|task| task.framework == owner) {
            Some(oldest) => self.allocator.finish(oldest.task),
            None => Ok(()),
        }
    }

    pub fn time_placement_round(&mut self) -> PlacementRound {
        let (round, step) = self.time(Allocator::place);
        step.grants = round.placements.len() as u64;
        step.victims = round.evictions.len() as u64;
        round
    }

    pub fn time_offer_round(&mut self) {
        let (round, step) = self.time(Allocator::allocate);
        step.grants = round.offers.len() as u64;
    }

    /// Times `calls` as one step. Dropping their result is not part of it.
    pub fn time<T>(&mut self, calls: impl FnOnce(&mut Allocator) -> T) -> (T, &mut Step) {
        let start = Instant::now();
        let result = calls(&mut self.allocator);
        let time = start.elapsed();
        let filters_live = self.allocator.counters().filters_live;
        let step = Step { time, phase: self.phase, grants: 0, victims: 0, filters_live };
        (result, self.record.steps.push_mut(step))
    }
}
