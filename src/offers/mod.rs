//! Offers: who may be offered what, the offer round, answers, and what was accepted.
//!
//! The rules are those of Mesos's allocator. Nothing here knows of requests or tasks: the caller
//! says which agents are kept for them.

mod answers;
mod candidates;
mod check;
mod columns;
mod decisions;
mod due_names;
mod explain;
mod holdings;
mod lists;
mod maintenance;
mod members;
mod operations;
mod picker;
mod quota_turn;
#[cfg(feature = "log")]
mod repeat;
mod round;
#[cfg(feature = "snapshot")]
mod saved;
mod skip_sets;
mod tally;
mod turn;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

pub(crate) use self::answers::Located;
use self::columns::Columns;
pub(crate) use self::explain::Keeper;
use self::holdings::Holdings;
pub(crate) use self::lists::Closed;
use self::lists::OfferList;
pub(crate) use self::maintenance::Notice;
use self::members::Members;
pub(crate) use self::operations::convert;
use self::picker::RefuserMarks;
#[cfg(feature = "snapshot")]
pub(crate) use self::saved::SavedFilter;
use self::tally::Tally;
use crate::fairness::Draws;
use crate::id::{AgentId, FrameworkId, NodeId, OfferId};
use crate::{Config, Counters, Offer};

#[derive(Clone)]
pub(crate) struct Offers {
    config: Config,
    members: Members,
    /// Indexed by node.
    lists: Vec<OfferList>,
    columns: Columns,
    /// The offers that the latest round added to after making them, once for each addition.
    added_to: Vec<OfferId>,
    holdings: Holdings,
    /// For each agent with maintenance, where each framework stands with it.
    notices: BTreeMap<AgentId, BTreeMap<FrameworkId, Notice>>,
    /// The figures of the members that each framework no longer has.
    closed: FxHashMap<FrameworkId, Closed>,
    /// The offers that have timed out since the last round.
    rescinded: Vec<Offer>,
    /// Only the counts of offers are kept here.
    counters: Counters,
    /// Some member may want an agent that nobody wanted in the last round.
    has_new_demand: bool,
    /// Members that do not subscribe, and that have just given something back.
    maybe_idle: Vec<NodeId>,

    // Rounds and bulk answers keep these only to save allocating them again.
    draws: Draws,
    marks: RefuserMarks,
    tallies: Vec<Tally>,
}

impl Offers {
    pub fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            members: Members::default(),
            lists: Vec::new(),
            columns: Columns::default(),
            added_to: Vec::new(),
            holdings: Holdings::default(),
            notices: BTreeMap::new(),
            closed: FxHashMap::default(),
            rescinded: Vec::new(),
            counters: Counters::default(),
            has_new_demand: false,
            maybe_idle: Vec::new(),
            draws: Draws::default(),
            marks: RefuserMarks::default(),
            tallies: Vec::new(),
        }
    }

    pub fn counters(&self) -> Counters {
        Counters { filters_live: self.columns.live_filters, ..self.counters }
    }

    /// A member that may have nothing left since its offer or holding came back.
    #[inline]
    pub fn pop_maybe_idle(&mut self) -> Option<NodeId> {
        self.maybe_idle.pop()
    }

    /// The offers that have timed out, and that no round has listed.
    pub fn rescinded(&self) -> &[Offer] {
        &self.rescinded
    }
}
