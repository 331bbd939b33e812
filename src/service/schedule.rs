//! When the next round is due, and whether it may run. All times are on the allocator's clock.

use std::time::Duration;

use super::{Options, Rounds};
use crate::Allocator;

/// A shorter interval would leave an idle service spinning.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct Schedule {
    due: Duration,
    earliest: Duration,
    pub is_paused: bool,
    coalesce: Duration,
    wait: Option<AgentWait>,
}

struct AgentWait {
    agents: usize,
    until: Duration,
}

impl Schedule {
    pub fn new(options: &Options, allocator: &Allocator) -> Self {
        let wait = options.expected_agents.map(|(agents, timeout)| AgentWait {
            agents: agents - agents / 5,
            until: allocator.now().saturating_add(timeout),
        });
        let (is_paused, coalesce) = (options.paused, options.coalesce);
        let now = allocator.now();
        let mut schedule = Self { due: now, earliest: now, is_paused, coalesce, wait };
        schedule.review_wait(allocator);
        schedule.follow_round(allocator, now, now);
        schedule
    }

    pub fn due(&self) -> Duration {
        self.due.max(self.earliest)
    }

    /// Follows a change. Later changes do not put the round off.
    pub fn run_soon(&mut self, now: Duration) {
        self.run_by(now.saturating_add(self.coalesce));
    }

    pub fn run_by(&mut self, time: Duration) {
        self.due = self.due.min(time);
    }

    /// Follows a round. The rest is no shorter than the round was, so that calls get at least half
    /// of the thread's time however long rounds take.
    pub fn follow_round(&mut self, allocator: &Allocator, start: Duration, end: Duration) {
        self.earliest = end + (end - start);
        let next =
            start.saturating_add(allocator.config().allocation_interval.max(SHORTEST_INTERVAL));
        let next = allocator
            .next_deadline()
            .filter(|_| self.rounds() == Rounds::Running)
            .map_or(next, |deadline| next.min(deadline));
        self.due = self.wait.as_ref().map_or(next, |wait| next.min(wait.until));
    }

    pub fn review_wait(&mut self, allocator: &Allocator) {
        let is_over = |wait: &mut AgentWait| {
            allocator.now() >= wait.until || active_agents(allocator) >= wait.agents
        };
        if self.wait.take_if(is_over).is_some() {
            tracing::info!(agents = active_agents(allocator), "rounds no longer wait for agents");
        }
    }

    pub fn rounds(&self) -> Rounds {
        match (self.is_paused, &self.wait) {
            (true, _) => Rounds::Paused,
            (false, Some(_)) => Rounds::AwaitingAgents,
            (false, None) => Rounds::Running,
        }
    }
}

fn active_agents(allocator: &Allocator) -> usize {
    allocator.cluster.agents().filter(|(_, agent)| agent.active).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_round_is_followed_by_as_long_a_rest() {
        let (allocator, millis) = (Allocator::default(), Duration::from_millis);
        let mut schedule = Schedule::new(&Options::default(), &allocator);
        schedule.follow_round(&allocator, millis(0), millis(300));
        assert_eq!(schedule.due(), millis(1000));
        schedule.run_soon(millis(310));
        assert_eq!(schedule.due(), millis(600));
    }
}
