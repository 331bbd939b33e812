//! The allocator that is judged, and four twins that must give the same answers.

use std::collections::BTreeMap;
use std::time::Duration;

use fairshard::log::{Command, Output, Replay};
use fairshard::{AgentId, Allocator, Config, Explanation, Request};
use serde_json::{Value, json};

use super::job::JobName;
use super::{Findings, Options, Promise, Script};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    /// The one that is judged. It alone may have several shards.
    Live,
    /// It gets defaults written out, and calls that change nothing before each round.
    Padded,
    /// It is saved and restored at each round.
    Restored,
    /// It is replaced by its clone before each round, which drops every cache.
    Cloned,
    /// It repeats the live one's recording, and so decides nothing itself.
    Follower,
}

/// A kind of call that sets what is already so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoOp {
    Total,
    Labels,
    Availability,
    Policy,
    Framework,
    Amend,
    Resend,
    /// A request that is withdrawn at once.
    Withdrawn,
}

impl NoOp {
    pub const ALL: [Self; 8] = [
        Self::Total,
        Self::Labels,
        Self::Availability,
        Self::Policy,
        Self::Framework,
        Self::Amend,
        Self::Resend,
        Self::Withdrawn,
    ];

    fn make(self, allocator: &mut Allocator) -> fairshard::Result<()> {
        let status = allocator.status();
        let stride = status.agents / 8 + 1;
        for id in Vec::from_iter(allocator.agents().step_by(stride).map(|(id, _)| id)) {
            let agent = allocator.agent(id).unwrap();
            let (is_active, window, taints) =
                (agent.active, agent.maintenance, agent.taints.to_vec());
            match self {
                Self::Total => _ = allocator.resize_agent(id, agent.total.clone())?,
                Self::Labels => {
                    allocator.set_agent_attributes(id, agent.attributes.clone())?;
                    allocator.set_agent_taints(id, taints)?;
                }
                Self::Availability => {
                    allocator.set_maintenance(id, window)?;
                    if is_active {
                        allocator.activate_agent(id)
                    } else {
                        allocator.deactivate_agent(id)
                    }?;
                }
                _ => break,
            }
        }
        if self == Self::Policy {
            allocator.advance(Duration::ZERO)?;
            allocator.clear_allowlist();
            allocator.configure(allocator.config().clone())?;
            for role in status.roles {
                allocator.set_weight(&role.role, role.weight)?;
                allocator.set_min_runtime(&role.role, role.min_runtime)?;
                allocator.set_quota(&role.role, role.quota)?;
            }
        }
        for framework in status.frameworks {
            let id = framework.id;
            match self {
                Self::Framework => {
                    allocator
                        .update_framework(id, allocator.framework_spec(id).unwrap().clone())?;
                    if framework.active {
                        allocator.activate_framework(id)
                    } else {
                        allocator.deactivate_framework(id)
                    }?;
                }
                Self::Amend | Self::Resend => {
                    for waiting in allocator.requests(id)? {
                        match self {
                            Self::Amend => allocator.amend(id, &waiting.name, |same| same),
                            _ => allocator.request(id, waiting.request),
                        }?;
                    }
                }
                Self::Withdrawn => {
                    let request = Request::new("withdrawn", "cpus:1".parse()?).priority(9);
                    allocator.request(id, request.duration(Duration::from_secs(5)))?;
                    allocator.withdraw(id, "withdrawn")?;
                }
                _ => break,
            }
        }
        Ok(())
    }
}

fn write_out_defaults(line: &mut Value) {
    let defaults = match line["op"].as_str().unwrap() {
        // Only the first names the topology, and a later one keeps what it does not name.
        "configure" if line.get("topology").is_some() => {
            json!({"bookings": 1, "min_runtime": 0, "preemption": false, "share_after": 0, "guarantee_after": 0, "bookings_by_size": false, "evict_for": super::CAUSES, "ordering": "drf"})
        }
        "add_agent" => json!({"hostname": line["agent"], "taints": []}),
        "request" => {
            let strategy = if line["spread_over"].is_null() { "pack" } else { "spread" };
            json!({"priority": 0, "preemptible": false, "evicts": true, "tolerates": [], "strategy": strategy})
        }
        _ => return,
    };
    for (key, value) in defaults.as_object().unwrap() {
        line.as_object_mut().unwrap().entry(key).or_insert(value.clone());
    }
}

/// What an allocator says about the future.
#[derive(Debug, PartialEq)]
pub struct Outlook {
    pub explanations: BTreeMap<JobName, Explanation>,
    pub next_deadline: Option<Duration>,
    pub booked: Vec<AgentId>,
}

impl Outlook {
    fn of(allocator: &Allocator) -> Self {
        let mut explanations = BTreeMap::new();
        for (id, _) in allocator.frameworks() {
            for request in allocator.requests(id).unwrap() {
                let explanation = allocator.explain_request(id, &request.name).unwrap();
                explanations.insert(JobName::new(&request.name), explanation);
            }
        }
        Self {
            explanations,
            next_deadline: allocator.next_deadline(),
            booked: allocator.booked_agents(),
        }
    }

    /// Only what differs from `other`.
    fn apart_from(&self, other: &Self) -> String {
        let odd = self
            .explanations
            .iter()
            .filter(|(name, own)| other.explanations.get(name) != Some(own));
        let odd: Vec<_> =
            odd.map(|(name, explanation)| format!("{}: {explanation}", name.0)).collect();
        format!("{odd:?}, deadline {:?}, booked {:?}", self.next_deadline, self.booked)
    }
}

impl Engine {
    pub const TWINS: [Self; 4] = [Self::Padded, Self::Restored, Self::Cloned, Self::Follower];

    fn promise(self) -> Promise {
        if self == Self::Padded {
            Promise::NothingChangesNothing
        } else {
            Promise::MemoryDecidesNothing
        }
    }
}

pub struct Engines {
    live: Replay,
    twins: Vec<(Engine, Replay)>,
    no_ops: Vec<NoOp>,
    restores_after_rounds: bool,
    options: Options,
}

impl Engines {
    pub fn new(script: &Script, options: Options) -> Self {
        let mut live = Replay::new(Config::default().shards(script.shards).parallel_threshold(4));
        if script.twins.contains(&Engine::Follower) {
            live.allocator_mut().start_recording();
        }
        let twins = script.twins.iter().copied();
        let twins = twins.filter(|twin| options.only.is_none_or(|only| only == twin.promise()));
        let mut twins: Vec<_> = twins.map(|twin| (twin, Replay::new(Config::default()))).collect();
        if let [(Engine::Padded, padded)] = &mut twins[..]
            && options.is_logged
        {
            padded.allocator_mut().start_recording();
        }
        let (no_ops, restores_after_rounds) = (script.no_ops.clone(), script.restores_after_rounds);
        Self { live, twins, no_ops, restores_after_rounds, options }
    }

    pub fn live(&self) -> &Allocator {
        self.live.allocator()
    }

    /// Makes a call everywhere, unless the live allocator refuses it.
    pub fn call(
        &mut self,
        line: &Value,
        findings: &mut Findings,
    ) -> fairshard::Result<Option<Output>> {
        let plain: Command = serde_json::from_value(line.clone()).unwrap();
        let command = |engine| {
            if engine != Engine::Padded && self.options.tamper.is_none() {
                return plain.clone();
            }
            let mut line = line.clone();
            if engine == Engine::Padded {
                write_out_defaults(&mut line);
            }
            self.options.tamper.inspect(|tamper| tamper(engine, &mut line));
            serde_json::from_value(line).unwrap()
        };
        // The line is logged first, in case the engine panics at it.
        let logged = findings.log.len();
        if self.options.is_logged {
            findings.log += &format!("{plain}\n");
        }
        let output =
            self.live.run(command(Engine::Live)).inspect_err(|_| findings.log.truncate(logged))?;
        let recording = self.live.allocator_mut().take_recording();
        let rounds = |replay: &Replay, output: &Option<Output>| match output {
            Some(round @ Output::Placements(_)) => replay.render(round),
            // As in Mesos, setting the same maintenance again renews the inverse offers.
            Some(Output::Offers(round)) => format!("{:?}", round.offers),
            _ => String::new(),
        };
        let expected =
            if self.twins.is_empty() { String::new() } else { rounds(&self.live, &output) };
        for (engine, twin) in &mut self.twins {
            let result = match engine {
                Engine::Follower => recording.lines().try_fold(None, |_, line| twin.apply(line)),
                _ => twin.run(command(*engine)),
            };
            let actual =
                result.map_or_else(|error| error.to_string(), |output| rounds(twin, &output));
            let actual = twin.take_difference().unwrap_or(actual);
            if !(actual.is_empty() && expected.is_empty()) {
                let detail = || format!("{engine:?} gives {actual} for {expected}");
                findings.require(
                    engine.promise(),
                    "a twin gives the same round",
                    actual == expected,
                    detail,
                );
            }
        }
        Ok(output)
    }

    pub fn before_round(&mut self, findings: &mut Findings) {
        for (engine, twin) in &mut self.twins {
            let twin = twin.allocator_mut();
            match engine {
                Engine::Padded => self.no_ops.iter().for_each(|no_op| no_op.make(twin).unwrap()),
                Engine::Cloned => *twin = twin.clone(),
                Engine::Restored if !self.restores_after_rounds => restore(twin, findings),
                _ => {}
            }
        }
        // Between calls and their round is where a restored allocator has the most to work out.
        let is_restored = |(engine, _): &&(Engine, Replay)| *engine == Engine::Restored;
        if let Some((engine, twin)) = self.twins.iter().find(is_restored) {
            compare(*engine, twin.allocator(), &Outlook::of(self.live()), findings);
        }
    }

    pub fn after_round(&mut self, findings: &mut Findings) -> Outlook {
        let outlook = Outlook::of(self.live());
        for (engine, twin) in &mut self.twins {
            if *engine == Engine::Restored && self.restores_after_rounds {
                restore(twin.allocator_mut(), findings);
            }
            compare(*engine, twin.allocator(), &outlook, findings);
        }
        outlook
    }

    /// The padded twin's calls, if it alone is being followed.
    pub fn padded_log(&mut self) -> Option<String> {
        let [(Engine::Padded, padded)] = &mut self.twins[..] else { return None };
        let recording = padded.allocator_mut().take_recording();
        let undecided = |line: &str| match line.split_once(r#","decisions":"#) {
            Some((round, _)) => format!("{round}}}\n"),
            None => format!("{line}\n"),
        };
        Some(recording.lines().map(undecided).collect())
    }
}

fn compare(engine: Engine, twin: &Allocator, live: &Outlook, findings: &mut Findings) {
    let own = Outlook::of(twin);
    let detail =
        || format!("{engine:?} says {} for {}", own.apart_from(live), live.apart_from(&own));
    findings.require(engine.promise(), "a twin expects the same", own == *live, detail);
}

fn restore(allocator: &mut Allocator, findings: &mut Findings) {
    let mut bytes = Vec::new();
    allocator.save(&mut bytes).unwrap();
    let result = Allocator::restore(&bytes[..], 1).map(|restored| *allocator = restored);
    let detail = || format!("{result:?}");
    findings.require(Promise::MemoryDecidesNothing, "a snapshot opens", result.is_ok(), detail);
}
