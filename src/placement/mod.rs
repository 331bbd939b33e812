//! Requests, the tasks that they start, and the placement round.
//!
//! Placement has floors. Each may name only those below it, and `tests/api/layers.rs` holds them so.
//!
//! | floor | job |
//! |---|---|
//! | `explain`, `saved` | why a request waits; snapshots, and repeating a recorded round |
//! | `round` | whose turn it is: it asks for a proposal, applies it, and moves the order |
//! | `apply` | the only writer, for live rounds, replays and the calls between rounds |
//! | `evict`, `book` | propose victims, or room to keep. They only read |
//! | `plan` | finds agents for one batch, on a trial. It only reads |
//! | `bookings` | owns all kept room, and says what room and quota that leaves to a batch |
//! | `model` | requests, tasks, gangs and classes |

mod apply;
mod book;
mod bookings;
mod evict;
mod explain;
mod model;
mod plan;
mod round;
#[cfg(feature = "snapshot")]
pub(crate) mod saved;

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use self::apply::State;
pub(crate) use self::apply::{Outcome, Writer};
pub(crate) use self::bookings::Scene;
use self::explain::Desk;
pub(crate) use self::explain::kept_for;
pub(crate) use self::model::policy::respecify;
#[cfg(feature = "log")]
pub(crate) use self::model::split_task_name;
pub(crate) use self::model::{
    Model, RequestState, RunningChange, Spec, check_adoption, tasks_over_total,
};
use self::round::Memory;
pub(crate) use self::round::next_change;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::fairness::Fairness;
use crate::time::Time;
use crate::{Config, PastEviction};

/// It differs after every change of the allocator.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Stamp {
    pub revision: u64,
    pub rounds: u64,
    pub now: Time,
}

pub(crate) struct Placer {
    state: State,
    /// This is never locked. The mutex only lets other threads read the state beside it.
    /// It is boxed, since an allocator is often moved on the stack.
    memory: Mutex<Box<Memory>>,
    /// What questions have worked out since the last change.
    desk: Mutex<Option<(Stamp, Desk)>>,
}

impl Clone for Placer {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), memory: Mutex::default(), desk: Mutex::default() }
    }
}

impl Placer {
    pub fn new(config: &Config) -> Self {
        Self { state: State::new(config), memory: Mutex::default(), desk: Mutex::default() }
    }

    #[inline]
    pub fn model(&self) -> &Model {
        self.state.model()
    }

    pub fn scene<'a>(&'a self, cluster: &'a Cluster, fairness: &'a Fairness) -> Scene<'a> {
        self.state.scene(cluster, fairness)
    }

    #[inline]
    pub fn writer<'a>(
        &'a mut self,
        cluster: &'a mut Cluster,
        fairness: &'a mut Fairness,
    ) -> Writer<'a> {
        *self.desk.get_mut().unwrap_or_else(PoisonError::into_inner) = None;
        self.state.writer(cluster, fairness)
    }

    #[cfg(feature = "snapshot")]
    pub fn is_cut_short(&self) -> bool {
        self.state.is_cut_short()
    }

    /// Drops what rounds remember. This must follow whatever they cannot catch up with: a compaction
    /// of the cluster, new settings, a role that moves, or a round that was repeated from its decisions.
    pub fn forget(&mut self) {
        self.memory = Mutex::default();
    }

    /// Runs a round that has [begun](Writer::begin_round). `revision` must move on whenever anything
    /// but the clock has changed.
    pub fn place(
        &mut self,
        outcome: &mut Outcome,
        revision: u64,
        cluster: &mut Cluster,
        fairness: &mut Fairness,
    ) {
        self.desk = Mutex::default();
        let memory = self.memory.get_mut().unwrap_or_else(PoisonError::into_inner);
        round::run(self.state.writer(cluster, fairness), memory, revision, outcome);
    }

    /// The next time at which a round may start or evict something, though no call has been made.
    pub fn next_deadline(&self, cluster: &Cluster, fairness: &Fairness) -> Option<Time> {
        let now = self.state.is_cut_short().then(|| cluster.now());
        now.or_else(|| round::next_deadline(self.scene(cluster, fairness)))
    }

    /// Puts a question to the desk for the state as of `stamp`.
    pub fn ask<T>(
        &self,
        scene: Scene<'_>,
        stamp: Stamp,
        question: impl FnOnce(&mut Desk) -> T,
    ) -> T {
        // It is taken out meanwhile, so that a long question holds up no other thread.
        let lock = || self.desk.lock().unwrap_or_else(PoisonError::into_inner);
        let known = lock().take().filter(|known| known.0 == stamp);
        let mut desk = known.map_or_else(|| Desk::new(scene), |known| known.1);
        let answer = question(&mut desk);
        *lock() = Some((stamp, desk));
        answer
    }

    /// The latest victims, oldest first.
    pub fn evictions(&self) -> &VecDeque<PastEviction> {
        self.state.evictions()
    }

    /// Checks the indexes against the tables of requests, tasks and bookings.
    pub fn check(&self, cluster: &Cluster, fairness: &Fairness) -> Result<()> {
        model::check(self.model(), cluster, fairness)?;
        bookings::check_indexes(self.scene(cluster, fairness))
    }
}
