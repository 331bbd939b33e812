//! The agents, what is free on them, and the bitset indexes over that.
//!
//! [`Cluster`] owns all of it and keeps its own indexes in step. Agents stand in the order they were
//! added, cut into [`Page`]s. Small calls act on a page directly, and bulk work lends whole pages to
//! the [`Shards`]. What is done to a page depends on no other, so threads never change an answer.
//!
//! Open offers and decline filters are stored in the pages, so that shards can work on them. The
//! rules for them are in `offers`.

mod agents;
mod availability;
mod bits;
mod changes;
mod check;
mod filters;
mod free;
mod free_index;
mod groups;
mod intersection;
mod ledger;
mod levels;
mod masks;
mod models;
mod page;
mod pages;
mod refusers;
mod room;
mod sparse_bits;
mod vector;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

pub(crate) use self::agents::Agent;
pub(crate) use self::bits::Bits;
use self::changes::ChangeLog;
pub(crate) use self::changes::{ChangeMark, LastChanges};
pub(crate) use self::filters::Column;
pub(crate) use self::free_index::{AmountIndex, Asked, FreeIndex, step};
pub(crate) use self::groups::{EVERYTHING, Group, GroupId, Groups};
pub(crate) use self::intersection::{Intersection, Narrowing, ones};
pub(crate) use self::ledger::{AgentLedger, OpenOffer, Parts};
pub(crate) use self::levels::{Level, Levels};
pub(crate) use self::masks::{Admission, Masks, WORD_MASKS};
pub(crate) use self::models::Models;
pub(crate) use self::page::{Page, Recipient, ReturnContext, Returned};
pub(crate) use self::pages::{Pages, Position};
pub(crate) use self::refusers::{RefuserStore, Refusers, Row, StoredRefusers};
use self::room::SharedDevices;
pub(crate) use self::room::{Allotment, Room, is_for_tasks, saturate, widen};
pub(crate) use self::sparse_bits::SparseBits;
pub(crate) use self::vector::{Dimensions, HEAD_DIMENSIONS, Measure, ResourceVector};
use crate::id::{AgentId, Slab};
use crate::resources::{Amount, Name, ResourceCache, Resources};
use crate::shards::Shards;
use crate::time::Time;
use crate::{Config, Maintenance};

#[derive(Clone)]
pub(crate) struct Cluster {
    agents: Slab<AgentId, Agent>,
    /// Each agent's position again, by its slot. This list stays in the processor's cache, as the agents do not.
    positions: Vec<u32>,
    names: HashMap<Arc<str>, AgentId>,
    /// By hostname, the agents whose name is another.
    other_hostnames: HashMap<Arc<str>, BTreeSet<AgentId>>,
    home_region: Option<String>,
    topology: Vec<String>,
    quota_by: BTreeMap<String, String>,
    equal_totals: ResourceCache,
    /// For each name, how many agents have each amount of it in their total.
    sizes: FxHashMap<Name, BTreeMap<Amount, usize>>,
    /// Moves on whenever an agent comes, goes or changes other than in what is free on it.
    version: u64,
    /// Some agent has had groups of devices. Until then, its room needs no visit to an agent.
    has_groups: bool,

    now: Time,
    allowlist: Option<HashSet<Box<str>>>,
    windows: BTreeMap<AgentId, Maintenance>,
    /// The moments still to come at which maintenance begins or ends.
    window_edges: BTreeSet<(Time, AgentId)>,
    /// Those at which it begins, as a list that is quick to read. It is made when first needed.
    closings: OnceLock<Vec<(Time, Position)>>,
    unusable: BTreeSet<AgentId>,

    pub pages: Pages,
    pub shards: Shards,
    pub masks: Masks,
    /// The groupings that requests have lately spread over, the latest last.
    groupings: Vec<Arc<Groups>>,

    /// What runs on each *irregular* agent: one that has shared volumes or holds more than its
    /// total, so that what comes back does not simply become free.
    in_use: FxHashMap<AgentId, Resources>,
    is_irregular: Bits,
    excess: FxHashMap<AgentId, Resources>,
    shared: FxHashMap<AgentId, SharedDevices>,
    index: FreeIndex,
    /// The agents whose ledgers are behind the index, as a list and as a set.
    behind: Vec<Position>,
    is_behind: Bits,
    pub changes: ChangeLog,
}

impl Cluster {
    pub fn new(config: &Config) -> Self {
        Self {
            agents: Slab::default(),
            names: HashMap::new(),
            other_hostnames: HashMap::new(),
            home_region: config.region.clone(),
            topology: config.topology.clone(),
            quota_by: config.quota_by.clone(),
            equal_totals: ResourceCache::default(),
            sizes: FxHashMap::default(),
            version: 0,
            has_groups: false,
            now: Time::default(),
            allowlist: None,
            windows: BTreeMap::new(),
            window_edges: BTreeSet::new(),
            closings: OnceLock::new(),
            positions: Vec::new(),
            unusable: BTreeSet::new(),
            pages: Pages::new(config.parallel_threshold),
            shards: Shards::new(config.shards, config.parallel_threshold),
            masks: Masks::default(),
            groupings: Vec::new(),
            in_use: FxHashMap::default(),
            is_irregular: Bits::default(),
            excess: FxHashMap::default(),
            shared: FxHashMap::default(),
            index: FreeIndex::default(),
            behind: Vec::new(),
            is_behind: Bits::default(),
            changes: ChangeLog::default(),
        }
    }
}
