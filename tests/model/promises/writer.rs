//! Draws a script. No step depends on an answer, so any of them can be left out.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::CAUSES;
use super::job::Role;
use super::script::{Script, Size, Step};
use super::twins::{Engine, NoOp};
use crate::choices::Choices;

const ORDERINGS: [&str; 5] = ["drf", "fifo", "fair", "size_based_fair", "random"];

impl Script {
    pub fn new(size: Size, choices: Choices<'_>) -> Self {
        let origin = format!("{size:?}, {}", choices.origin());
        let (odds, steps, requests) = Default::default();
        let mut writer =
            Writer { choices, size, odds, steps, requests, agents: 0, roles: Vec::new() };
        writer.write();
        let Writer { mut choices, steps, .. } = writer;
        let mut no_ops = Vec::from_iter(NoOp::ALL.into_iter().filter(|_| choices.one_in(2)));
        // This strategy learns from every request, withdrawn or not.
        if steps
            .iter()
            .any(|step| matches!(step, Step::Call(line) if line["strategy"] == "least_waste"))
        {
            no_ops.retain(|no_op| *no_op != NoOp::Withdrawn);
        }
        let shards = if choices.one_in(if size == Size::Tiny { 8 } else { 2 }) { 3 } else { 1 };
        let restores_after_rounds = choices.one_in(2);
        // Twins take most of the time, and a fuzzer gains more from many runs.
        let twins = match choices {
            Choices::Seed(_) => Engine::TWINS.into(),
            Choices::Bytes(_) => Vec::from_iter(choices.maybe(2, |c| c.of(&Engine::TWINS))),
        };
        Self { origin, steps, shards, twins, no_ops, restores_after_rounds }
    }
}

/// What a script dwells on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Theme {
    /// Anything at any time, with false durations and slow victims.
    Chaos,
    /// True durations, and few faults.
    Timed,
    /// Evictions, with newcomers while the victims stop.
    Contest,
    /// Large requests among a stream of small ones.
    Flood,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    Preemptible,
    Duration,
    Guarantee,
    SecondGuarantee,
    Limit,
    Weight,
    Priority,
    Fraction,
    Parts,
    Elastic,
    Topology,
    Cap,
    Strategy,
    Constraint,
    Taint,
    Maintenance,
    Change,
    /// The controls of eviction.
    Controls,
    /// Tasks that fail and are requeued, and policy that changes.
    Life,
}

struct Writer<'a> {
    choices: Choices<'a>,
    size: Size,
    /// In how many of eight cases each feature is used. A script uses some often, and others never.
    odds: BTreeMap<Feature, usize>,
    steps: Vec<Step>,
    agents: usize,
    /// The role of each framework.
    roles: Vec<&'static str>,
    /// The framework of each request.
    requests: Vec<usize>,
}

impl Writer<'_> {
    fn uses(&mut self, feature: Feature) -> bool {
        let odds = *self.odds.entry(feature).or_insert_with(|| self.choices.of(&[0, 0, 2, 4]));
        self.choices.below(8) >= 8 - odds
    }

    fn call(&mut self, line: Value) {
        self.steps.push(Step::Call(line));
    }

    fn time(&mut self, most_ticks: u64) -> u64 {
        10 * self.choices.between(1, most_ticks)
    }

    fn write(&mut self) {
        use Theme::*;
        let theme =
            self.choices.of(&[Chaos, Chaos, Timed, Timed, Contest, Contest, Contest, Flood]);
        let is_tiny = self.size == Size::Tiny;
        self.configure(theme);
        self.agents = match self.size {
            Size::Tiny => self.choices.of(&[1, 2, 2, 3, 3, 4, 6]),
            Size::Deep => self.choices.between(1, 3),
            Size::Wide(agents) => agents + self.choices.between(0, 9),
        } as usize;
        (0..self.agents).for_each(|number| self.add_agent(number));
        self.roles = self.choices.list(2, 5, |choices| choices.of(&Role::ALL));
        for (number, role) in self.roles.clone().into_iter().enumerate() {
            let priority = self.choices.below(2);
            self.call(json!({"op": "add_framework", "framework": format!("f{number}"), "roles": [role], "priority": priority}));
        }
        (0..=self.roles.len()).for_each(|_| self.set_policy());
        self.call(json!({"op": "add_framework", "framework": "newcomer", "roles": ["c"]}));
        if theme == Flood {
            // Small tasks have the room and the quota before the large requests come.
            for (number, mut line) in self.rivals().into_iter().enumerate() {
                (line["request"], line["priority"]) =
                    (format!("early{number}").into(), (-1).into());
                self.call(line);
            }
            self.steps.push(Step::Rest);
        }
        if self.uses(Feature::Maintenance) {
            self.set_maintenance();
        }
        for _ in 0..if is_tiny { self.choices.between(4, 8) } else { 6 } {
            (0..self.choices.between(1, 3)).for_each(|_| self.request());
            self.go_on(theme);
        }
        match theme {
            Theme::Timed => self.steps.push(Step::Pass { ticks: if is_tiny { 40 } else { 6 } }),
            Theme::Contest => {
                let is_renamed = self.choices.one_in(2);
                self.steps.push(Step::Settle { is_renamed })
            }
            Theme::Flood if is_tiny => self.flood(),
            Theme::Chaos if is_tiny && self.choices.one_in(3) => self.flood(),
            _ => self.steps.push(Step::Rest),
        }
    }

    fn configure(&mut self, theme: Theme) {
        let c = &mut self.choices;
        let mut line = json!({"op": "configure", "topology": ["block", "rack"]});
        if theme == Theme::Contest || c.below(4) < if theme == Theme::Timed { 1 } else { 3 } {
            line["preemption"] = true.into();
            line["min_runtime"] = json!(c.maybe(3, |c| c.of(&[15, 30])));
            line["share_after"] = json!(c.maybe(6, |_| 20));
            line["guarantee_after"] = json!(c.maybe(5, |_| 20));
            line["evict_for"] =
                json!(c.maybe(5, |c| Vec::from_iter(CAUSES.iter().filter(|_| !c.one_in(3)))));
            self.odds.insert(Feature::Preemptible, c.of(&[5, 7, 8]));
            self.odds.insert(Feature::Priority, c.of(&[0, 2, 4]));
        }
        if matches!(theme, Theme::Timed | Theme::Flood) || c.one_in(2) {
            line["hold_after"] = c.of(&[0, 0, 20]).into();
            line["bookings"] = json!(c.maybe(2, |c| c.of(&[2, 3, 50])));
            line["bookings_by_size"] = json!(c.maybe(3, |_| true));
            line["hold_limit"] = json!(c.maybe(5, |_| 50).filter(|_| theme != Theme::Flood));
        }
        line["usage_half_life"] = json!(c.maybe(5, |_| 50));
        line["ordering"] = json!(c.maybe(2, |c| c.of(&ORDERINGS)));
        line["role_ordering"] = json!(c.maybe(8, |_| "random"));
        line.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let durations = if theme == Theme::Timed { c.of(&[8, 8, 7]) } else { c.of(&[0, 0, 4, 8]) };
        self.odds.insert(Feature::Duration, durations);
        if theme == Theme::Flood {
            self.odds.insert(Feature::Limit, c.of(&[0, 7]));
        }
        self.odds.insert(Feature::Guarantee, c.of(&[0, 4, 7]));
        self.call(line);
    }

    /// Every third agent has its GPUs as a scalar, and the others by name.
    fn gpus(agent: usize, count: usize) -> String {
        let members = Vec::from_iter((0..count).map(|number| format!("g{number}")));
        match count {
            0 => String::new(),
            _ if agent % 3 == 2 => format!(";gpu:{count}"),
            _ => format!(";gpu:{{{}}}", members.join(",")),
        }
    }

    fn total(&mut self, agent: usize) -> String {
        let cpus = if self.size == Size::Deep { 128 } else { self.choices.of(&[8, 8, 16]) };
        format!(
            "cpus:{cpus};mem:{}{}",
            cpus * 64,
            Self::gpus(agent, self.choices.of(&[4, 2, 4, 4, 0, 8]))
        )
    }

    fn attributes(&mut self) -> String {
        let rack = self.choices.below(4.max(self.agents / 6));
        format!("block:b{};rack:r{rack};model:m{}", rack / 2, self.choices.below(2))
    }

    fn add_agent(&mut self, number: usize) {
        let (total, attributes) = (self.total(number), self.attributes());
        let mut line = json!({"op": "add_agent", "agent": format!("n{number}"), "resources": total, "attributes": attributes});
        if number % 3 == 1 {
            line["groups"] = json!({"gpu": [["g0", "g3"], ["g1", "g2"], ["g0", "g1", "g2", "g3"]]});
        }
        if self.uses(Feature::Taint) && self.choices.one_in(2) {
            line["taints"] = json!(["t"]);
        }
        self.call(line);
    }

    /// Mostly for a role in use, and sometimes for one above it or one that stays idle.
    fn set_policy(&mut self) {
        let role = if self.choices.one_in(4) {
            self.choices.of(&Role::ALL)
        } else {
            self.choices.of(&self.roles)
        };
        let gpus = self.choices.between(1, 3 * self.agents as u64);
        let cpus = gpus * self.choices.between(1, 4) * if self.size == Size::Deep { 8 } else { 1 };
        let mut line = json!({"op": "set_quota", "role": role});
        if self.uses(Feature::Guarantee) {
            let both = [format!("cpus:{cpus};gpu:{gpus}"), format!("cpus:{cpus}")];
            let has_cpus = self.uses(Feature::SecondGuarantee);
            line["guarantees"] =
                if has_cpus { self.choices.of(&both) } else { format!("gpu:{gpus}") }.into();
        }
        if self.uses(Feature::Limit) {
            let more = self.choices.between(0, 4);
            line["limits"] = self
                .choices
                .of(&[format!("gpu:{}", gpus + more), format!("cpus:{}", cpus + 2 * more)])
                .into();
        }
        if line.as_object().unwrap().len() > 2 {
            self.call(line);
        }
        if self.uses(Feature::Controls) {
            let seconds = self.choices.of(&[None, Some(0), Some(25)]);
            self.call(json!({"op": "set_min_runtime", "role": role, "seconds": seconds}));
        }
        if self.uses(Feature::Weight) {
            let (weight, ordering) =
                (self.choices.of(&[0.5, 2.0, 3.0]), self.choices.of(&ORDERINGS));
            self.call(json!({"op": "set_weight", "role": role, "weight": weight}));
            self.call(json!({"op": "set_ordering", "role": role, "ordering": ordering}));
        }
    }

    fn set_maintenance(&mut self) {
        let (agent, start, duration) =
            (self.choices.below(self.agents), self.time(15), self.time(8));
        self.call(json!({"op": "set_maintenance", "agent": format!("n{agent}"), "start": start, "duration": duration}));
    }

    fn shape(&mut self) -> String {
        if self.size == Size::Deep && !self.choices.one_in(4) {
            return self
                .choices
                .of(&["cpus:1", "cpus:1;mem:64", "cpus:2", "cpus:1;gpu:0.1"])
                .into();
        }
        let cpus = self.choices.of(&[1, 1, 2, 4, 8]) * if self.size == Size::Deep { 8 } else { 1 };
        let gpus = match self.uses(Feature::Fraction) {
            true => self.choices.of(&[";gpu:0.25", ";gpu:0.3", ";gpu:0.5", ";gpu:0.7"]),
            false => self.choices.of(&[";gpu:1", "", ";gpu:1", ";gpu:2", ";gpu:2", ";gpu:4"]),
        };
        format!("cpus:{cpus}{}{gpus}", self.choices.of(&["", "", ";mem:64", ";mem:256"]))
    }

    fn model(&mut self) -> Value {
        json!([[{"attribute": "model", "equals": self.choices.of(&["m0", "m1"])}]])
    }

    /// The fields that a request has in common with a part.
    fn tasks(&mut self, is_gang: bool) -> Value {
        let scale = match self.size {
            Size::Tiny => 1,
            Size::Deep => self.choices.of(&[20, 1, 30]),
            Size::Wide(agents) if is_gang => self.choices.of(&[1, 4, agents / 16]),
            Size::Wide(agents) => self.choices.of(&[agents / 2, agents / 4, 1]),
        };
        let count = self.choices.of(&[2, 1, 1, 3, 4, 6]) * scale;
        let mut line = json!({"resources": self.shape(), "count": count});
        if is_gang && self.uses(Feature::Elastic) {
            line["min_count"] = self.choices.between(1, count).into();
        }
        if self.uses(Feature::Cap) {
            line["max_per_agent"] = self.choices.between(1, 2).into();
        }
        line
    }

    /// Adds the fields that a request has in common with an adopted task, and returns its name.
    fn own(&mut self, line: &mut Value) -> String {
        let framework = self.choices.below(self.roles.len());
        self.requests.push(framework);
        line["framework"] = format!("f{framework}").into();
        if self.uses(Feature::Preemptible) {
            line["preemptible"] = true.into();
        }
        if self.uses(Feature::Priority) {
            line["priority"] = self.choices.between(1, 2).into();
        }
        if self.uses(Feature::Duration) {
            line["duration"] = self.time(8).into();
        }
        format!("j{}", self.requests.len() - 1)
    }

    fn request(&mut self) {
        let is_gang = self.choices.one_in(4) || self.uses(Feature::Life);
        let mut line = self.tasks(is_gang);
        if is_gang && self.uses(Feature::Parts) {
            line["part"] = "workers".into();
            line = json!({"parts": [{"part": "leader", "resources": self.shape()}, line]});
        }
        line["op"] = "request".into();
        line["request"] = self.own(&mut line).into();
        if is_gang {
            line["gang"] = true.into();
        }
        if is_gang && self.uses(Feature::Topology) {
            let required = json!({"required": self.choices.of(&["rack", "block", "hostname"])});
            let both = json!({"required": "block", "preferred": "rack"});
            line["topology"] = self.choices.of(&[required, json!({"preferred": "rack"}), both]);
        } else if self.uses(Feature::Strategy) && self.choices.one_in(2) {
            line["spread_over"] = json!(["rack"]);
        }
        if self.uses(Feature::Strategy) {
            line["strategy"] = self.choices.of(&["first_fit", "spread", "least_waste"]).into();
        }
        if self.uses(Feature::Constraint) {
            line[self.choices.of(&["constraints", "prefer"])] = self.model();
        }
        if self.uses(Feature::Taint) {
            line["tolerates"] = json!(["t"]);
        }
        if self.uses(Feature::Controls) && self.choices.one_in(2) {
            line["evicts"] = false.into();
        }
        self.call(line);
    }

    fn adopt(&mut self) {
        let agent = self.choices.below(self.agents);
        let resources = format!("cpus:2{}", Self::gpus(agent, self.choices.below(2)));
        let mut line = json!({"op": "adopt", "agent": format!("n{agent}"), "resources": resources});
        line["task"] = format!("{}.1", self.own(&mut line)).into();
        if self.choices.one_in(3) {
            line["started"] = 0.into();
        }
        if self.uses(Feature::Controls) {
            line["stopping"] = true.into();
        } else if self.uses(Feature::Life) {
            line[self.choices.of(&["overcommit", "permanent"])] = true.into();
        }
        self.call(line);
    }

    fn change(&mut self) {
        let (number, request) =
            (self.choices.below(self.agents), self.choices.below(self.requests.len()));
        let (agent, framework) = (format!("n{number}"), format!("f{}", self.requests[request]));
        let on_agent =
            |op: &str, key: &str, value: Value| json!({"op": op, "agent": agent, key: value});
        let amend = |key: &str, value: Value| json!({"op": "amend", "framework": framework, "request": format!("j{request}"), key: value});
        let line = match self.choices.below(17) {
            0 => return self.set_policy(),
            1 => return self.set_maintenance(),
            2 => return self.add_agent(number),
            3 | 4 => return self.adopt(),
            5 | 6 => {
                json!({"op": self.choices.of(&["remove_agent", "deactivate_agent", "activate_agent"]), "agent": agent})
            }
            7 => on_agent("update_agent", "resources", self.total(number).into()),
            8 => on_agent("update_agent", "attributes", self.attributes().into()),
            9 => on_agent("update_agent", "taints", self.choices.of(&[json!([]), json!(["t"])])),
            10 => {
                json!({"op": self.choices.of(&["activate_framework", "deactivate_framework"]), "framework": framework})
            }
            11 => {
                json!({"op": "withdraw", "framework": framework, "request": format!("j{request}")})
            }
            12 => amend("priority", self.choices.below(3).into()),
            13 => amend("resources", self.shape().into()),
            14 => amend("duration", self.time(8).into()),
            15 => amend("constraints", self.model()),
            _ => amend("preemptible", self.choices.one_in(2).into()),
        };
        self.call(line);
    }

    fn live_on(&mut self) {
        let (request, which) = (self.choices.below(self.requests.len()), self.choices.below(16));
        let (framework, agent) = (format!("f{}", self.requests[request]), which % self.agents);
        let whole =
            |op| json!({"op": op, "framework": framework, "request": format!("j{request}")});
        let step = match self.choices.below(12) {
            0..=4 => Step::Requeue { which },
            5 => Step::Call(whole(self.choices.of(&["requeue", "finish"]))),
            6 => Step::Call(
                json!({"op": "remove_agent", "agent": format!("n{agent}"), "requeue": true}),
            ),
            7 => {
                let leaves = ["a", "b", "c", "d/x", "d/y", "e/p/q", "e/s"];
                let (role, to) = (self.choices.of(&leaves), self.choices.of(&Role::ALL));
                Step::Call(json!({"op": "move_role", "role": role, "to": to}))
            }
            8 | 9 => Step::Call(self.reconfigure()),
            _ => Step::Rebuild,
        };
        self.steps.push(step);
    }

    fn reconfigure(&mut self) -> Value {
        let c = &mut self.choices;
        let (key, value) = match c.below(12) {
            0 | 1 => ("preemption", json!(c.one_in(2))),
            2 => ("min_runtime", json!(c.of(&[0, 15, 30]))),
            3 => ("share_after", json!(c.of(&[0, 20]))),
            4 => ("evict_for", json!(Vec::from_iter(CAUSES.iter().filter(|_| !c.one_in(3))))),
            5 => ("hold_after", json!(c.of(&[0, 20]))),
            6 => ("bookings", json!(c.of(&[1, 2, 50]))),
            7 => ("hold_limit", json!(50)),
            8 => ("usage_half_life", json!(c.of(&[50, 500]))),
            9 => ("guarantee_after", json!(c.of(&[0, 20]))),
            10 => ("bookings_by_size", json!(c.one_in(2))),
            _ => ("ordering", json!(c.of(&ORDERINGS))),
        };
        json!({"op": "configure", key: c.maybe(4, |_| Value::Null).unwrap_or(value)})
    }

    fn stop_or_spare(&mut self) {
        if self.uses(Feature::Life) {
            self.live_on();
        }
        if self.uses(Feature::Controls) {
            let (which, ticks) = (self.choices.below(16), self.choices.of(&[2, 0, 5]));
            let step = self.choices.of(&[Step::Spare { which, ticks }, Step::Stop { which }]);
            self.steps.push(step);
        }
    }

    fn end(&mut self) -> Step {
        match self.size {
            Size::Tiny => {
                Step::End { first: self.choices.below(16), stride: self.choices.of(&[16, 16, 3]) }
            }
            _ => Step::End { first: self.choices.below(4), stride: self.choices.of(&[2, 5, 16]) },
        }
    }

    /// What follows the arrival of some requests.
    fn go_on(&mut self, theme: Theme) {
        match theme {
            Theme::Chaos => {
                for _ in 0..6 {
                    let step = match self.choices.below(14) {
                        0..=3 => Step::Round,
                        4 => Step::Rest,
                        5 | 6 => self.end(),
                        7 | 8 => Step::StopVictims { stride: self.choices.of(&[1, 2]) },
                        9 => Step::Offers,
                        10 | 11 => Step::Call(json!({"op": "advance", "seconds": self.time(4)})),
                        _ => {
                            self.change();
                            continue;
                        }
                    };
                    self.steps.push(step);
                    self.stop_or_spare();
                }
            }
            Theme::Timed => {
                self.steps.push(Step::Pass { ticks: self.choices.of(&[0, 1, 2]) });
                if self.uses(Feature::Life) {
                    self.live_on();
                }
                if self.choices.one_in(3) {
                    let early = self.end();
                    self.steps.push(early);
                }
            }
            Theme::Contest => {
                self.steps.push(Step::Rest);
                self.stop_or_spare();
                let thief = format!("thief{}", self.steps.len());
                match self.choices.below(3) {
                    0 => self.request(),
                    // It would fit into any room that the victims leave.
                    1 => self.call(json!({"op": "request", "framework": "newcomer", "request": thief, "resources": "cpus:1;gpu:1", "count": 2 * self.agents, "preemptible": true})),
                    _ => {}
                }
                if self.uses(Feature::Change) {
                    self.change();
                }
                let ticks = self.choices.of(&[0, 2, 4]);
                let settle = Step::Settle { is_renamed: self.choices.one_in(2) };
                self.steps.push(self.choices.of(&[settle, Step::Pass { ticks }]));
                self.call(json!({"op": "withdraw", "framework": "newcomer", "request": thief}));
            }
            Theme::Flood => self.steps.push(Step::Rest),
        }
        if self.uses(Feature::Change) && self.choices.one_in(2) {
            self.change();
        }
    }

    fn flood(&mut self) {
        let rivals = self.rivals();
        self.steps.push(Step::Flood(rivals));
    }

    /// Requests for small tasks, from several frameworks. They have no names yet.
    fn rivals(&mut self) -> Vec<Value> {
        let mut rivals = Vec::new();
        for number in 0..self.roles.len().min(3) {
            let own = format!("f{number}");
            let mut line = json!({
                "op": "request",
                "framework": self.choices.of(&[&own, &own, "newcomer"]),
                "resources": self.choices.of(&["cpus:1;gpu:1", "cpus:1;gpu:1", "cpus:2"]),
                "count": 12,
                "preemptible": self.uses(Feature::Preemptible),
            });
            if self.uses(Feature::Duration) {
                line["duration"] = 30.into();
            }
            rivals.push(line);
        }
        rivals
    }
}
