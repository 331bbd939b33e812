//! Judges what placement promises its users, in closed loops through the public API.
//!
//! A [`Script`] says what happens to a cluster. A run plays it to an allocator, keeps books of its
//! own, and judges each round by them. Nothing here says what a round should have chosen. Where a
//! promise has an exception that cannot be seen from outside, such as who stands ahead in the line,
//! the check allows for every case in which the exception could apply.
//!
//! A fuzz target can take in this folder and `choices.rs` with `#[path]`.

mod amounts;
mod books;
mod evictions;
mod job;
mod life;
mod loops;
mod rebuild;
mod report;
mod safety;
mod script;
mod twins;
mod waiting;
mod writer;

use std::collections::BTreeMap;

use fairshard::EvictionCause;

pub use loops::play;
pub use report::check;
pub use script::{Script, Size, Step};
pub use twins::Engine;

/// The promises of `docs/time.md`, `docs/preemption.md` and `docs/jobs.md`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    Safety,
    NothingChangesNothing,
    NothingIsLeftUndone,
    VictimsStopForSomebody,
    NobodyStarves,
    TimeIsKept,
    MemoryDecidesNothing,
    OnlyTheTableEvicts,
    GuaranteeComesBack,
    PriorityGetsItsVictims,
    NoVictimIsNeedless,
    TheLeastHarm,
    NothingStartsToBeEvicted,
    IdleGuaranteesAreHeldBack,
    ItSettles,
    RepairsGoFirst,
    WhatIsPrintedRebuilds,
}

impl Promise {
    pub const ALL: [Self; 17] = [
        Self::Safety,
        Self::NothingChangesNothing,
        Self::NothingIsLeftUndone,
        Self::VictimsStopForSomebody,
        Self::NobodyStarves,
        Self::TimeIsKept,
        Self::MemoryDecidesNothing,
        Self::OnlyTheTableEvicts,
        Self::GuaranteeComesBack,
        Self::PriorityGetsItsVictims,
        Self::NoVictimIsNeedless,
        Self::TheLeastHarm,
        Self::NothingStartsToBeEvicted,
        Self::IdleGuaranteesAreHeldBack,
        Self::ItSettles,
        Self::RepairsGoFirst,
        Self::WhatIsPrintedRebuilds,
    ];
}

/// What runs must come across, or they have tested too little.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    Judged(Promise),
    /// The index of a cause in [`CAUSES`].
    Eviction(usize),
}

pub const CAUSES: [EvictionCause; 4] = [
    EvictionCause::Guarantee,
    EvictionCause::Priority,
    EvictionCause::Share,
    EvictionCause::Booking,
];

/// The greatest numbers reached, since the engine changes its ways as these grow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peak {
    Agents,
    AgentsGainingRoom,
    PreemptibleTasksOnAnAgent,
}

/// A promise that was broken.
#[derive(Debug, Clone)]
pub struct Breach {
    pub promise: Promise,
    /// What should have been so.
    pub rule: &'static str,
    pub detail: String,
}

/// How a script is played. The default judges everything, and tells the engine the truth.
#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Breaches of other promises are passed over.
    pub only: Option<Promise>,
    /// Edits a line on its way to an engine. The books get it as it was.
    pub tamper: Option<fn(Engine, &mut serde_json::Value)>,
    /// Whether to write the event log that a report needs.
    pub is_logged: bool,
}

/// What came of one run.
#[derive(Debug, Default)]
pub struct Findings {
    /// The first breach, at which the run has stopped.
    pub breach: Option<Breach>,
    pub sights: BTreeMap<Sight, u64>,
    pub peaks: BTreeMap<Peak, usize>,
    pub log: String,
    only: Option<Promise>,
}

impl Findings {
    fn require(
        &mut self,
        promise: Promise,
        rule: &'static str,
        holds: bool,
        detail: impl FnOnce() -> String,
    ) {
        self.see(Sight::Judged(promise));
        if !holds && self.breach.is_none() && self.judges(promise) {
            self.breach = Some(Breach { promise, rule, detail: detail() });
        }
    }

    fn judges(&self, promise: Promise) -> bool {
        self.only.is_none_or(|only| only == promise)
    }

    fn see(&mut self, sight: Sight) {
        *self.sights.entry(sight).or_default() += 1;
    }

    pub fn reach(&mut self, peak: Peak, number: usize) {
        let most = self.peaks.entry(peak).or_default();
        *most = number.max(*most);
    }
}
