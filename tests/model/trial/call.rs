//! The calls of a history, as plain data that the reference and the engine each read their own way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairshard::{Capability, Maintenance, Ordering, RoleOrdering, Strategy};

use super::bag::{Amounts, Bag, Name, Role};

macro_rules! numbers {
    ($($name:ident),*) => {$(
        /// Counts from 0 in the order of making, and is never used again.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub usize);
    )*};
}

numbers!(AgentNo, FrameworkNo, OfferNo, TaskNo);

/// A framework in a role.
pub type Member = (FrameworkNo, Role);

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub interval: Duration,
    pub min_allocatable: Vec<Amounts>,
    pub fairness_exclude: Vec<Name>,
    pub filter_gpu_resources: bool,
    pub region: Option<Name>,
    pub role_ordering: RoleOrdering,
    pub ordering: Ordering,
    pub seed: u64,
    pub shuffle_agents: bool,
    pub offer_timeout: Option<Duration>,
    pub preemption: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    Text(Name),
    Scalar(u64),
    Range(u64, u64),
}

#[derive(Debug, Clone)]
pub struct Machine {
    pub name: String,
    pub total: Bag,
    pub attributes: Vec<(Name, Attribute)>,
    pub hostname: Option<Name>,
    pub region: Option<Name>,
    pub zone: Option<Name>,
}

#[derive(Debug, Clone, Copy)]
pub enum Test {
    Exists,
    Equals(Name),
    /// A regular expression, and the same as a function.
    Matches(Name, fn(&str) -> bool),
}

#[derive(Debug, Clone, Copy)]
pub struct Rule {
    pub field: fairshard::Field<'static>,
    pub test: Test,
    pub negated: bool,
}

pub type Groups = Vec<Vec<Rule>>;

#[derive(Debug, Clone, Default)]
pub struct Profile {
    pub name: String,
    pub roles: BTreeSet<Role>,
    pub suppressed: BTreeSet<Role>,
    pub capabilities: BTreeSet<Capability>,
    pub min_allocatable: BTreeMap<Role, Vec<Amounts>>,
    pub constraints: BTreeMap<Role, Groups>,
    pub priority: i32,
}

#[derive(Debug, Clone, Default)]
pub struct Quota {
    pub guarantees: Amounts,
    pub limits: Amounts,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Reserve,
    Unreserve,
    CreateVolume,
    DestroyVolume,
}

pub type Operation = (Verb, Bag);

#[derive(Debug, Clone)]
pub struct Reply {
    pub offer: OfferNo,
    pub keep: Bag,
    pub refuse: Duration,
}

#[derive(Debug, Clone)]
pub struct Ask {
    pub name: Name,
    pub role: Role,
    pub shape: Bag,
    pub all_of: Option<Name>,
    pub count: u64,
    pub constraints: Groups,
    pub strategy: Strategy,
    pub spread_over: Vec<Name>,
    pub max_per_agent: Option<u64>,
    pub gang: bool,
    pub preemptible: bool,
}

#[derive(Debug, Clone)]
pub enum Call {
    AddAgent(Machine, Vec<(Member, Bag)>),
    RemoveAgent(AgentNo),
    SetAgentActive(AgentNo, bool),
    SetResources(AgentNo, Bag),
    SetAttributes(AgentNo, Vec<(Name, Attribute)>),
    SetAllowlist(Option<Vec<String>>),
    AddFramework(Profile),
    UpdateFramework(FrameworkNo, Profile),
    RemoveFramework(FrameworkNo),
    SetFrameworkActive(FrameworkNo, bool),
    Suppress(FrameworkNo, Option<Role>),
    Revive(FrameworkNo, Option<Role>),
    SetWeight(Role, f64),
    SetQuota(Role, Quota),
    SetOrdering(Role, Ordering),
    SetMaintenance(AgentNo, Option<Maintenance>),
    AnswerInverse(FrameworkNo, AgentNo, bool, Duration),
    Advance(Duration),
    Allocate,
    Answer(Reply, Vec<Operation>),
    AnswerAll(Vec<Reply>),
    DeclineAll(Option<FrameworkNo>, Duration),
    Release(Member, AgentNo, Bag),
    Apply(AgentNo, Vec<Operation>),
    Request(FrameworkNo, Ask),
    Place,
    Finish(TaskNo),
}
