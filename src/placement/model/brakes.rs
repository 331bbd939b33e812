//! The brake on agents where victims keep taking each other's place.
//!
//! An agent begins to count when a victim is named on it. Each later round that names a victim which
//! has started there since adds a step, unless there are more requests than at any such round before: new
//! work is no cycle. `docs/preemption.md` shows why this ends every cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::id::{AgentId, Id, TaskId};
use crate::time::Time;

/// From so many steps on, an agent gives up no victim for a while.
const STEPS: u32 = 8;

/// That while at first. It doubles with each further step.
const PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Count {
    /// The serial number of the newest task when the count began.
    newest_task: u64,
    steps: u32,
    /// The last round that has been judged, and the time of the last step.
    round: u64,
    time: Time,
    /// The most requests that there have been when a victim was named on the agent.
    #[serde(default)]
    requests: usize,
}

/// How things stand when a victim is named.
#[derive(Clone, Copy)]
pub(super) struct Occasion {
    pub round: u64,
    pub time: Time,
    /// The serial number of the newest task.
    pub newest_task: u64,
    /// How many requests wait or have tasks.
    pub requests: usize,
}

impl Count {
    fn pause_ends(self) -> Option<Time> {
        let doublings = self.steps.checked_sub(STEPS)?.min(31);
        Some(self.time.after(PAUSE * (1 << doublings)))
    }
}

#[derive(Clone, Default)]
pub struct Brakes {
    counts: BTreeMap<AgentId, Count>,
    /// When the latest pause of each agent ends, or has ended.
    pauses: BTreeSet<(Time, AgentId)>,
    times_applied: u64,
}

impl Brakes {
    /// Whether some agent gives up no victim now.
    #[inline]
    pub fn are_any_on(&self, now: Time) -> bool {
        self.pauses.last().is_some_and(|last| last.0 > now)
    }

    pub fn is_on(&self, agent: AgentId, now: Time) -> bool {
        self.counts.get(&agent).is_some_and(|count| count.pause_ends() > Some(now))
    }

    pub fn next_release_after(&self, time: Time) -> Option<Time> {
        self.pauses.range((Time(time.0 + 1), AgentId::default())..).next().map(|next| next.0)
    }

    pub fn times_applied(&self) -> u64 {
        self.times_applied
    }

    /// Follows the naming of a victim.
    pub(super) fn count_victim(&mut self, agent: AgentId, victim: TaskId, occasion: Occasion) {
        let Occasion { round, time, newest_task, requests } = occasion;
        let first = Count { newest_task, steps: 0, round, time, requests };
        let count = *self.counts.entry(agent).or_insert(first);
        if requests > count.requests {
            self.set(agent, Count { round, requests, ..count });
        } else if victim.serial() > count.newest_task && round > count.round {
            let count = Count { steps: count.steps.saturating_add(1), round, time, ..count };
            self.times_applied += u64::from(count.steps >= STEPS);
            self.set(agent, count);
        }
    }

    fn set(&mut self, agent: AgentId, count: Count) {
        self.end_count(agent);
        self.counts.insert(agent, count);
        self.pauses.extend(count.pause_ends().map(|end| (end, agent)));
    }

    #[inline]
    pub(super) fn end_count(&mut self, agent: AgentId) {
        if let Some(end) = self.counts.remove(&agent).and_then(Count::pause_ends) {
            self.pauses.remove(&(end, agent));
        }
    }

    pub(super) fn end_all_counts(&mut self) {
        *self = Self { times_applied: self.times_applied, ..Self::default() };
    }
}

#[cfg(feature = "snapshot")]
impl Brakes {
    pub fn counts(&self) -> Vec<(AgentId, Count)> {
        self.counts.clone().into_iter().collect()
    }

    pub(super) fn restored(
        counts: &[(AgentId, Count)],
        times_applied: u64,
        cluster: &crate::cluster::Cluster,
    ) -> crate::Result<Self> {
        let times_applied = crate::error::expect_count(times_applied)?;
        let mut this = Self { times_applied, ..Self::default() };
        for &(agent, count) in counts {
            cluster.agent(agent)?;
            crate::error::expect(count.time <= cluster.now(), "a count of victims")?;
            this.set(agent, count);
        }
        Ok(this)
    }
}
