//! The operator's policy: teams, the topology, and the allocator's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use fairshard::{Allocator, Config, Quantities, Quota};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::objects::amount::{Amount, allocator_name};
use crate::objects::{HOSTNAME_LABEL, Level, TeamName};

/// A policy that the allocator is known to accept.
#[derive(Debug, Clone)]
pub struct Policy {
    config: Config,
    /// The levels of the topology, widest first, down to the allocator's own `hostname`.
    levels: Vec<String>,
    teams: BTreeMap<String, Team>,
    /// How long a gang may be bound in part before that part is evicted.
    pub repair_time: Duration,
}

#[derive(Debug, Clone)]
struct Team {
    namespaces: Vec<String>,
    quota: Quota,
    weight: f64,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PolicyFile {
    topology: Vec<String>,
    teams: BTreeMap<String, TeamFile>,
    repair_seconds: Option<u32>,
    settings: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TeamFile {
    namespaces: Option<Vec<String>>,
    guarantee: Map<String, Value>,
    limit: Map<String, Value>,
    weight: Option<f64>,
}

impl Policy {
    /// Reads YAML, and tries the result on an empty allocator.
    pub fn parse(text: &str) -> Result<Self> {
        let file: Option<PolicyFile> = serde_saphyr::from_str(text)?;
        let policy = Self::new(file.unwrap_or_default())?;
        policy.apply(&Self::default(), &mut Allocator::default())?;
        Ok(policy)
    }

    fn new(file: PolicyFile) -> Result<Self> {
        let mut levels = file.topology;
        levels.pop_if(|narrowest| narrowest == HOSTNAME_LABEL);
        levels.push("hostname".into());
        let mut teams = BTreeMap::new();
        for (name, team) in file.teams {
            let team = Team::new(&name, team).with_context(|| format!("team {name:?}"))?;
            teams.insert(name, team);
        }
        Ok(Self {
            config: config(file.settings).context("settings")?.topology(&levels),
            levels,
            teams,
            repair_time: Duration::from_secs(file.repair_seconds.unwrap_or(300).into()),
        })
    }

    /// Puts this policy in the place of `old`. No request may wait for a level that is now gone.
    pub fn apply(&self, old: &Self, allocator: &mut Allocator) -> fairshard::Result<()> {
        allocator.configure(self.config.clone())?;
        for name in old.teams.keys().filter(|name| !self.teams.contains_key(*name)) {
            allocator.set_quota(name, Quota::default())?;
            allocator.set_weight(name, 1.0)?;
        }
        for (name, team) in &self.teams {
            allocator.set_quota(name, team.quota.clone())?;
            allocator.set_weight(name, team.weight)?;
        }
        Ok(())
    }

    /// The team of a pod that names `queue`. Until there are teams, each namespace is one.
    pub fn team(&self, namespace: &str, queue: Option<&str>) -> Result<TeamName> {
        let name = queue.filter(|_| !self.teams.is_empty()).unwrap_or(namespace);
        match self.teams.get(name) {
            Some(team) if team.namespaces.iter().any(|it| it == namespace || it == "*") => {}
            Some(_) => bail!("the policy does not let namespace {namespace} use team {name}"),
            None => ensure!(name == namespace, "the policy has no team {name:?}"),
        }
        Ok(TeamName(name.into()))
    }

    pub fn levels(&self) -> &[String] {
        &self.levels
    }

    /// A level's index in [`levels`](Self::levels).
    pub fn depth(&self, level: &Level) -> Result<usize> {
        let of_node = self.levels.len() - 1;
        match level {
            Level::Label(label) if label == HOSTNAME_LABEL => Ok(of_node),
            Level::Label(label) => (self.levels.iter().position(|known| known == label))
                .with_context(|| format!("the policy's topology has no label {label:?}")),
            Level::Tier(tier) => (of_node.checked_sub(*tier as usize))
                .with_context(|| format!("the policy's topology has no tier {tier}")),
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::new(PolicyFile::default()).expect("the empty policy is valid")
    }
}

impl Team {
    fn new(name: &str, file: TeamFile) -> Result<Self> {
        ensure!(is_name(name, "-_."), "a team's name must be fit for a label's value");
        let guarantees = quantities(&file.guarantee).context("guarantee")?;
        let limits = quantities(&file.limit).context("limit")?;
        Ok(Self {
            namespaces: file.namespaces.unwrap_or_else(|| vec![name.into()]),
            quota: Quota::default().guarantees(guarantees).limits(limits),
            weight: file.weight.unwrap_or(1.0),
        })
    }
}

/// The recommended settings, with those that are given in their place.
fn config(given: Map<String, Value>) -> Result<Config> {
    ensure!(!given.contains_key("topology"), "topology belongs at the top of the policy");
    // Every pod takes one of a node's `pods`, which says nothing of how much a team has.
    let recommended = Config::shared_gpus().fairness_exclude(["pods"]);
    let mut settings: Map<_, _> = serde_json::from_value(serde_json::to_value(recommended)?)?;
    settings.extend(given);
    Ok(serde_json::from_value(settings.into())?)
}

fn quantities(amounts: &Map<String, Value>) -> Result<Quantities> {
    let mut items = Vec::new();
    for (name, amount) in amounts {
        // A guarantee of `gpu` would protect nothing, and nobody would notice.
        let is_known = ["cpu", "memory", "ephemeral-storage", "pods"].contains(&name.as_str())
            || name.starts_with("hugepages-")
            || name.contains('/');
        ensure!(
            is_known && is_name(name, "-_./"),
            "{name:?} is not a resource, as cpu, memory and nvidia.com/gpu are"
        );
        let text = amount.as_str().map_or_else(|| amount.to_string(), String::from);
        let quantity = Amount::parse(&text).map_err(Error::msg)?.quantity(name);
        items.push(format!("{}:{quantity}", allocator_name(name)));
    }
    Ok(if items.is_empty() { Quantities::default() } else { items.join(";").parse()? })
}

fn is_name(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
