//! Reads a policy: an event log that may also hold two ops which only a simulation has.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::jobs::GangLevels;
use super::outages::Seconds;
use super::{Failures, JobSettings, Policy, Windows};
use crate::log::{Command, Replay};
use crate::simulate::cluster::MODEL;
use crate::simulate::read::time::duration;
use crate::simulate::topology::NODE_LEVEL;
use crate::simulate::wording::{printable, quoted};
use crate::simulate::{Error, Input};
use crate::{Config, Quota, Role, Strategy};

/// The allocator's ops that bear on a simulation. Any other gets a note.
const OPS_IN_USE: [&str; 5] =
    ["configure", "move_role", "set_min_runtime", "set_weight", "set_quota"];

/// Each lapse of a booking costs a round, so a shorter limit would keep a long trace from ending.
const LEAST_HOLD_LIMIT: Duration = Duration::from_secs(1);

type Fault = Box<dyn std::error::Error>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SetJobs {
    role: Option<String>,
    priority: Option<i32>,
    preemptible: Option<bool>,
    evicts: Option<bool>,
    strategy: Option<Strategy>,
    topology: Option<GangLevels>,
    checkpoint_seconds: Option<Seconds>,
    restart_seconds: Option<Seconds>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Simulate {
    grace_seconds: Option<Seconds>,
    nodes_per: Option<BTreeMap<String, NonZeroUsize>>,
    failures: Option<Failures>,
    maintenance: Option<Vec<Windows>>,
}

struct Reader {
    policy: Policy,
    replay: Replay,
    /// The levels that the latest line names. They are checked once the topology is known.
    asked: Vec<GangLevels>,
}

pub fn read(logs: &[&Input]) -> Result<Policy, Error> {
    let Some(last) = logs.last() else { return Ok(Policy::default()) };
    let (policy, asked) = Default::default();
    let mut reader = Reader { policy, replay: Replay::new(Config::default()), asked };
    let mut asked = Vec::new();
    for log in logs {
        for (line, text) in log.lines() {
            reader.read_line(text).map_err(|error| log.fault_at(line, error))?;
            asked.extend(reader.asked.drain(..).map(|levels| (log, line, levels)));
        }
    }
    reader.take_settings().map_err(|error| last.fault(error))?;
    for (log, line, levels) in asked {
        check_levels(&levels, &reader.policy.levels).map_err(|error| log.fault_at(line, error))?;
    }
    Ok(reader.policy)
}

impl Reader {
    fn read_line(&mut self, text: &str) -> Result<(), Fault> {
        // The event log's parser says what is wrong with a line that is no object.
        let mut fields: Map<String, Value> =
            serde_json::from_str(text.trim_start_matches('\u{feff}').trim()).unwrap_or_default();
        match fields.remove("op").as_ref().and_then(Value::as_str) {
            Some(op @ "set_jobs") => self.set_jobs(parse(op, fields)?),
            Some(op @ "simulate") => {
                self.simulate(parse(op, fields)?);
                Ok(())
            }
            _ => self.replay(text),
        }
    }

    fn replay(&mut self, text: &str) -> Result<(), Fault> {
        let Some(line) = Command::parse_stored(text)? else { return Ok(()) };
        if !OPS_IN_USE.contains(&line.op()) {
            self.policy.unused_ops.insert(line.op().into());
        }
        Ok(self.replay.run(line).map(drop)?)
    }

    fn set_jobs(&mut self, op: SetJobs) -> Result<(), Fault> {
        let role = op.role.map(|role| role.parse::<Role>()).transpose()?;
        self.asked.extend(op.topology.clone());
        let settings = JobSettings {
            priority: op.priority,
            preemptible: op.preemptible,
            evicts: op.evicts,
            strategy: op.strategy,
            topology: op.topology,
            checkpoint: op.checkpoint_seconds.map(|seconds| seconds.0),
            restart: op.restart_seconds.map(|seconds| seconds.0),
        };
        self.policy.jobs.set(role, settings);
        Ok(())
    }

    fn simulate(&mut self, op: Simulate) {
        let policy = &mut self.policy;
        policy.grace = op.grace_seconds.map_or(policy.grace, |seconds| seconds.0);
        policy.nodes_per.extend(op.nodes_per.into_iter().flatten());
        policy.failures = op.failures.or(policy.failures.take());
        if let Some(maintenance) = op.maintenance {
            let level = |w: &Windows| GangLevels { required: w.level.clone(), preferred: None };
            self.asked.extend(maintenance.iter().map(level));
            policy.maintenance = maintenance;
        }
    }

    /// Copies what is in force at the end of the log into the policy.
    fn take_settings(&mut self) -> Result<(), Fault> {
        let (policy, allocator) = (&mut self.policy, self.replay.allocator());
        let config = allocator.config();
        if config.hold_limit.is_some_and(|limit| limit < LEAST_HOLD_LIMIT) {
            return Err("a simulation needs a hold_limit of at least 1 second".into());
        }
        policy.hold_after = config.hold_after.map(|t| duration(t.as_secs_f64())).transpose()?;
        (policy.ordering, policy.bookings) = (config.ordering, config.bookings);
        policy.levels = levels(config, &policy.nodes_per)?;
        if let Some(other) = config.quota_by.values().find(|attribute| *attribute != "model") {
            return Err(format!(
                "a simulation has quota_by only for \"model\", not {}",
                quoted(other)
            )
            .into());
        }
        policy.config = config.clone().quota_by(config.quota_by.keys().map(|name| (name, MODEL)));
        policy.roles = allocator.status().roles;
        policy.roles.retain(|role| {
            role.weight != 1.0 || role.quota != Quota::default() || role.min_runtime.is_some()
        });
        Ok(policy.config_in_force().check_topology()?)
    }
}

fn parse<T: DeserializeOwned>(op: &str, fields: Map<String, Value>) -> Result<T, String> {
    serde_path_to_error::deserialize(Value::Object(fields))
        .map_err(|error| printable(&format!("{op}.{}: {}", error.path(), error.inner())))
}

/// The levels that `configure` names, or else those that are made up.
fn levels(
    config: &Config,
    nodes_per: &BTreeMap<String, NonZeroUsize>,
) -> Result<Vec<String>, String> {
    let mut levels = config.topology.clone();
    if levels.is_empty() {
        levels.extend(nodes_per.keys().cloned());
        levels.sort_by_key(|level| Reverse(nodes_per[level]));
    }
    levels.retain(|level| level != NODE_LEVEL);
    if let Some(level) = nodes_per.keys().find(|level| !levels.contains(level)) {
        let level = quoted(level);
        return Err(format!("nodes_per: {level} is not a level of the topology above the nodes"));
    }
    let sizes: Vec<_> = levels.iter().filter_map(|level| nodes_per.get_key_value(level)).collect();
    for (&(wide, wide_size), &(narrow, narrow_size)) in sizes.iter().zip(sizes.iter().skip(1)) {
        if wide_size.get() % narrow_size.get() != 0 {
            let (wide, narrow) = (quoted(wide), quoted(narrow));
            return Err(format!(
                "nodes_per: the {wide_size} of {wide} is not a multiple of the {narrow_size} of {narrow}"
            ));
        }
    }
    Ok(levels)
}

fn check_levels(asked: &GangLevels, levels: &[String]) -> Result<(), String> {
    let depth = |name: &String| {
        let mut all = levels.iter().map(String::as_str).chain([NODE_LEVEL]);
        all.position(|level| level == name).ok_or_else(|| {
            format!(
                "{} is not a level of the topology; name it in the \"topology\" of configure, \
                 or in the \"nodes_per\" of simulate",
                quoted(name)
            )
        })
    };
    let [required, preferred] = [&asked.required, &asked.preferred].map(|l| l.as_ref().map(depth));
    match required.transpose()?.zip(preferred.transpose()?) {
        Some((required, preferred)) if preferred < required => {
            Err("the preferred level is wider than the required one".into())
        }
        _ => Ok(()),
    }
}
