//! Roles, requests and tasks, as the books have them.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use fairshard::{AgentId, FrameworkId, TaskId};
use serde::Deserialize;
use serde_json::Value;

use super::amounts::{Amounts, Room};

/// One of the roles that scripts use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Role(pub &'static str);

impl Role {
    pub const ALL: [&str; 10] = ["a", "b", "c", "d", "d/x", "d/y", "e", "e/p", "e/p/q", "e/s"];

    pub fn named(name: &Value) -> Self {
        Self(Self::ALL.into_iter().find(|role| name == role).expect("scripts use known roles"))
    }

    pub fn parent(self) -> Option<Self> {
        self.0.rsplit_once('/').map(|(parent, _)| Self(parent))
    }

    /// Itself and its ancestors.
    pub fn lineage(self) -> impl Iterator<Item = Self> + Clone {
        std::iter::successors(Some(self), |role| role.parent())
    }

    /// No name is the start of its sibling's, so a prefix is an ancestor.
    pub fn is_within(self, other: Self) -> bool {
        self.0.starts_with(other.0)
    }

    /// Its side against `other`: the roles on its path below where the two paths part.
    pub fn side(self, other: Self) -> impl Iterator<Item = Self> + Clone {
        self.lineage().take_while(move |role| !other.is_within(*role))
    }
}

/// The name of a request. Scripts never give one name to two frameworks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobName(pub Rc<str>);

impl JobName {
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }
}

/// The tasks of a request that are alike. A request without parts has one, with no name.
#[derive(Deserialize)]
pub struct Part {
    pub part: Option<String>,
    pub resources: Amounts,
    count: Option<u64>,
    min_count: Option<u64>,
    pub max_per_agent: Option<u64>,
}

impl Part {
    pub fn count(&self) -> u64 {
        self.count.unwrap_or(1)
    }

    pub fn minimum(&self) -> u64 {
        self.min_count.unwrap_or(self.count())
    }
}

#[derive(Deserialize)]
pub struct Constraint {
    pub attribute: String,
    pub equals: String,
}

#[derive(Default, Deserialize)]
pub struct Topology {
    pub required: Option<String>,
}

/// What a `request` or an `adopt` line says.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(skip)]
    pub line: Value,
    pub parts: Vec<Part>,
    pub gang: bool,
    pub topology: Topology,
    pub constraints: Vec<Vec<Constraint>>,
    pub tolerates: Vec<String>,
    pub preemptible: bool,
    pub permanent: bool,
    pub evicts: Option<bool>,
    pub priority: i32,
    duration: Option<u64>,
}

impl Spec {
    pub fn read(line: Value) -> Rc<Self> {
        let mut spec = Self::deserialize(&line).unwrap();
        spec.gang |= ["parts", "min_count", "topology"].iter().any(|key| line.get(key).is_some());
        if spec.parts.is_empty() {
            spec.parts.push(Part::deserialize(&line).unwrap());
        }
        Rc::new(Self { line, ..spec })
    }

    pub fn duration(&self) -> Option<Duration> {
        self.duration.map(Duration::from_secs)
    }

    pub fn is_elastic(&self) -> bool {
        self.parts.iter().any(|part| part.min_count.is_some())
    }

    /// What one task of each part asks for, added up.
    pub fn asked(&self) -> Amounts {
        self.parts.iter().map(|part| part.resources).sum()
    }
}

#[derive(Clone)]
pub struct Job {
    pub name: JobName,
    pub framework: FrameworkId,
    pub role: Role,
    pub spec: Rc<Spec>,
    pub wanted: u64,
    pub wanted_by_part: Vec<u64>,
    pub running_by_part: Vec<u64>,
    /// By part, the extras that still waited when its gang began to go.
    pub withdrawn: Vec<u64>,
    /// Whether it wants tasks that its gang has lost, and whether a round has listed that gang.
    pub is_repair: bool,
    pub is_listed: bool,
    /// Its tasks that run and are not victims.
    pub tasks: BTreeSet<TaskId>,
    /// How many rounds had been run when it was first sent.
    pub sent_after: u64,
    /// It has waited for no longer than since this time.
    pub unserved_since: Duration,
    /// When its first task started.
    pub began: Option<Duration>,
    /// Until when its gang is spared.
    pub spared_until: Duration,
    /// Whether victims have ever stopped for it, whoever named them.
    pub has_had_victims: bool,
    /// Whether an agent has had its attributes changed under one of its tasks.
    pub is_relabelled: bool,
}

impl Job {
    pub fn want(&mut self, by_part: Vec<u64>) {
        (self.wanted, self.wanted_by_part) = (by_part.iter().sum(), by_part);
    }

    pub fn withdraw(&mut self) {
        self.want(vec![0; self.spec.parts.len()]);
        self.is_repair = false;
    }

    pub fn want_withdrawn(&mut self) {
        let extras = std::mem::take(&mut self.withdrawn);
        if extras.iter().any(|&tasks| tasks > 0) {
            self.want(extras);
            self.unserved_since = Duration::ZERO;
        }
    }

    pub fn start_over(&mut self) {
        (self.began, self.spared_until, self.is_repair) = (None, Duration::ZERO, false);
        self.withdrawn.clear();
    }

    pub fn gain(&mut self, task: TaskId, part: usize) {
        self.running_by_part[part] += u64::from(self.tasks.insert(task));
        self.is_repair = self.is_repair && self.lacking().sum::<u64>() > 0;
    }

    /// By part, the tasks that it wants and that its gang lacks of its minimum.
    fn lacking(&self) -> impl Iterator<Item = u64> {
        self.spec.parts.iter().enumerate().map(|(at, part)| {
            part.minimum().saturating_sub(self.running_by_part[at]).min(self.wanted_by_part[at])
        })
    }

    fn starts_together(&self) -> bool {
        self.is_repair || (self.spec.gang && self.began.is_none())
    }

    /// How many tasks must start together next.
    pub fn batch(&self) -> u64 {
        if self.starts_together() { self.lacking().sum::<u64>().max(1) } else { 1 }
    }

    /// What its next batch needs. A gang of parts that runs may go on with any part.
    pub fn needs(&self) -> Vec<Amounts> {
        let parts = self.spec.parts.iter();
        match self.starts_together() {
            true => vec![parts.zip(self.lacking()).map(|(part, n)| part.resources * n).sum()],
            false => parts.map(|part| part.resources).collect(),
        }
    }

    /// Whether counting can tell if it fits. With several parts that is bin packing.
    pub fn is_plain(&self) -> bool {
        self.spec.parts.len() == 1 && !self.is_relabelled
    }
}

#[derive(Clone)]
pub struct Task {
    pub name: Rc<str>,
    pub job: JobName,
    pub role: Role,
    /// Its request as it was when the task started.
    pub spec: Rc<Spec>,
    pub part: usize,
    pub agent: AgentId,
    pub takes: Room,
    pub started: Duration,
    pub spared_until: Duration,
    /// The round that placed it, unless it was adopted.
    pub round: Option<u64>,
}

impl Task {
    pub fn end(&self) -> Option<Duration> {
        self.spec.duration().map(|duration| self.started + duration)
    }
}
