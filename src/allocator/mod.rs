//! The synchronous API, and the coordinator behind it.
//!
//! Every call checks first and changes afterwards. The `impl Allocator` blocks are split by subject.

mod agents;
mod answers;
mod columns;
mod explain;
mod frameworks;
mod fronts;
#[cfg(feature = "snapshot")]
mod image;
mod inspect;
mod invariants;
mod maintenance;
mod masks;
mod members;
mod operations;
mod place;
mod policy;
#[cfg(feature = "snapshot")]
mod restore;
mod round;
mod turn;
#[cfg(feature = "service")]
pub(crate) mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::agents::Agent;
use self::frameworks::Framework;
use self::maintenance::Window;
use self::masks::Masks;
use self::members::Members;
use self::place::Placer;
use crate::api::Event;
use crate::cluster::{FilterScratch, Pages};
use crate::error::{Error, ErrorKind, Result};
use crate::fairness::{Draws, Fairness};
use crate::id::{AgentId, FrameworkId, Slab};
use crate::resources::Twins;
use crate::time::Time;
use crate::{Config, Counters, Offer, Role};

/// Decides who gets which resources in a cluster.
///
/// It reads no clock and does no I/O: you [`advance`](Self::advance) its time, and run a round of
/// [offers](Self::allocate) or of [placements](Self::place) when you choose. The same calls give the
/// same results and the same ids, on any number of shards and any platform.
///
/// # Errors
///
/// A call that fails has changed nothing. Any call that takes an id fails with
/// [`ErrorKind::NotFound`] if the id is stale, and any that takes a role fails with
/// [`ErrorKind::Invalid`] if it is not a valid [`Role`].
pub struct Allocator {
    config: Config,
    now: Time,
    counters: Counters,
    /// Successful calls, other than rounds and moves of the clock.
    calls: u64,
    journal: Option<String>,
    #[cfg(feature = "service")]
    watch: Option<watch::Watch>,

    agents: Slab<AgentId, Agent>,
    agent_names: HashMap<Arc<str>, AgentId>,
    allowlist: Option<HashSet<Box<str>>>,
    /// Agents that hold more than their total.
    overcommitted: BTreeSet<AgentId>,
    windows: BTreeMap<AgentId, Window>,
    twins: Twins,
    fleet: Pages,
    masks: Masks,
    marks: FilterScratch,

    frameworks: Slab<FrameworkId, Framework>,
    framework_names: HashMap<Arc<str>, FrameworkId>,
    members: Members,
    fairness: Fairness,
    draws: Draws,

    /// Some member may want an agent that nobody wanted in the last round.
    wake: bool,
    rescinded: Vec<Offer>,
    placer: Placer,
}

impl Allocator {
    /// An allocator with no agents and no frameworks, at time zero.
    pub fn new(config: Config) -> Self {
        Self {
            now: Time::default(),
            counters: Counters::default(),
            calls: 0,
            journal: None,
            #[cfg(feature = "service")]
            watch: None,
            agents: Slab::default(),
            agent_names: HashMap::new(),
            allowlist: None,
            overcommitted: BTreeSet::new(),
            windows: BTreeMap::new(),
            twins: Twins::default(),
            fleet: Pages::new(config.shards, config.parallel_threshold),
            masks: Masks::default(),
            marks: FilterScratch::default(),
            frameworks: Slab::default(),
            framework_names: HashMap::new(),
            members: Members::default(),
            fairness: Fairness::new(&config),
            draws: Draws::default(),
            wake: false,
            rescinded: Vec::new(),
            placer: Placer::default(),
            config,
        }
    }

    /// The settings that it was made with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The time on its clock.
    pub fn now(&self) -> Duration {
        self.now.elapsed()
    }

    /// Moves the clock on, rounding to a microsecond, and takes back the offers that
    /// [time out](Config::offer_timeout). Fails if the clock would pass 285 years.
    pub fn advance(&mut self, by: Duration) -> Result<()> {
        if self.now.after(by) > Time::END {
            let message = "the clock cannot pass 285 years; is this in seconds?";
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        self.now = self.now.after(by);
        self.rescind_overdue();
        self.write(|_| Event::Advance { seconds: by });
        Ok(())
    }

    /// Starts to record each successful call as a line of an event log.
    ///
    /// Begun on a new allocator, the log replays alone. Begun later, it replays on top of a snapshot
    /// that was saved at that moment.
    pub fn start_recording(&mut self) {
        if self.journal.is_none() {
            self.journal = Some(String::new());
            if self.is_new() {
                self.write(|this| Event::Configure(this.config.clone()));
            }
        }
    }

    /// Stops recording, and drops the lines that were not taken.
    pub fn stop_recording(&mut self) {
        self.journal = None;
    }

    /// The lines recorded since the last call. They pile up in memory until they are taken.
    pub fn take_recording(&mut self) -> String {
        self.journal.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Starts afresh with other settings, and goes on recording if it was.
    #[cfg(feature = "log")]
    pub(crate) fn reconfigure(&mut self, config: Config) {
        if std::mem::replace(self, Self::new(config)).journal.is_some() {
            self.start_recording();
        }
    }

    pub(crate) fn is_new(&self) -> bool {
        self.calls == 0 && self.counters.rounds == 0 && self.now == Time::default()
    }

    /// Notes a call that has passed its checks.
    #[inline]
    fn record(&mut self, event: impl FnOnce(&Self) -> Event) {
        self.calls += 1;
        self.write(event);
    }

    #[inline]
    fn write(&mut self, event: impl FnOnce(&Self) -> Event) {
        if let Some(mut journal) = self.journal.take() {
            event(self).write_line(&mut journal);
            self.journal = Some(journal);
        }
    }
}

fn parse_role(role: impl AsRef<str>) -> Result<Role> {
    Ok(role.as_ref().parse()?)
}

impl Default for Allocator {
    fn default() -> Self {
        Self::new(Config::default())
    }
}

impl fmt::Debug for Allocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocator")
            .field("now", &self.now())
            .field("agents", &self.agents.len())
            .field("frameworks", &self.frameworks.len())
            .finish_non_exhaustive()
    }
}
