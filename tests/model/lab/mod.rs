//! A small lab with several models of GPU, in a closed loop. Its books are what the allocator lists as
//! running, and the agents' attributes.

mod answers;
mod models;

use std::time::Duration;

use fairshard::log::{Output, Replay};
use fairshard::{Allocator, Config, FrameworkId, Placement, PlacementRound, RequestStatus};
use serde_json::{Value, json};

use crate::choices::Choices;

const MODELS: [&str; 3] = ["a", "h", "l"];
const ROLES: [&str; 4] = ["d/x", "d/y", "p", "q"];
const MILLION: f64 = 1e6;

struct Lab {
    choices: Choices<'static>,
    replay: Replay,
    log: String,
    requests: usize,
    /// An agent changes its model now and then, which may leave a role over its limit.
    is_remodelling: bool,
}

impl Lab {
    fn new(seed: u64) -> Self {
        let (mut c, mut replay) = (Choices::Seed(seed), Replay::new(Config::default()));
        replay.allocator_mut().start_recording();
        let settings = json!({
            "op": "configure", "topology": ["rack"], "quota_by": {"gpu": "model"},
            "preemption": !c.one_in(4), "hold_after": c.of(&[0, 20]), "bookings": c.of(&[1, 3]),
            "min_runtime": c.of(&[0, 0, 15]), "guarantee_after": c.of(&[0, 0, 25]),
        });
        let is_remodelling = c.one_in(4);
        let mut lab = Self {
            choices: c,
            replay,
            log: format!("# seed {seed}\n"),
            requests: 0,
            is_remodelling,
        };
        lab.call(settings);
        let agents = lab.choices.between(3, 6);
        for number in 0..agents {
            let gpus = if number == 2 { "4" } else { "{g0,g1,g2,g3}" };
            let (agent, attributes) = (format!("n{number}"), lab.attributes(number));
            lab.call(json!({"op": "add_agent", "agent": agent, "resources": format!("cpus:8;gpu:{gpus}"), "attributes": attributes}));
        }
        for (number, role) in ROLES.into_iter().enumerate() {
            lab.call(json!({"op": "add_framework", "framework": role, "roles": [role]}));
            // Each model is promised to one role at most, and has at least four GPUs.
            let c = &mut lab.choices;
            let guarantees = MODELS
                .get(number)
                .and_then(|model| c.maybe(2, |c| format!("gpu/{model}:{}", c.between(1, 4))));
            let limits =
                c.maybe(2, |c| format!("gpu/{}:{}", MODELS[(number + 1) % 3], c.of(&[0, 2, 5])));
            lab.call(json!({"op": "set_quota", "role": role, "guarantees": guarantees, "limits": limits}));
        }
        lab
    }

    /// The first agents have each model once.
    fn attributes(&mut self, number: u64) -> String {
        let model =
            MODELS.get(number as usize).copied().unwrap_or_else(|| self.choices.of(&MODELS));
        format!("rack:r{};model:{model}", self.choices.below(2))
    }

    fn allocator(&self) -> &Allocator {
        self.replay.allocator()
    }

    fn call(&mut self, line: Value) -> Option<Output> {
        self.log += &format!("{line}\n");
        self.replay.apply(&line.to_string()).unwrap_or_else(|error| panic!("{error}\n{}", self.log))
    }

    fn request(&mut self) {
        let c = &mut self.choices;
        let (is_gang, model) = (c.one_in(3), c.maybe(3, |c| c.of(&MODELS)));
        let line = json!({
            "op": "request", "framework": c.of(&ROLES), "request": format!("j{}", self.requests),
            "resources": c.of(&["gpu:1", "gpu:1", "cpus:2;gpu:2", "gpu:4", "gpu:0.5", "gpu:0.0625", "cpus:4"]),
            "count": c.of(&[1, 1, 2, 3, 5]), "gang": is_gang, "preemptible": !c.one_in(3),
            "priority": c.of(&[0, 0, 0, 1]), "duration": c.of(&[None, Some(70), Some(90), Some(200)]),
            "topology": c.maybe(2, |_| json!({"required": "rack"})).filter(|_| is_gang),
            "constraints": model.map(|model| json!([[{"attribute": "model", "equals": model}]])),
        });
        self.requests += 1;
        self.call(line);
    }

    /// Some time passes, some tasks end, and some requests come.
    fn go_on(&mut self) {
        self.call(json!({"op": "advance", "seconds": 10}));
        for task in self.tasks() {
            if self.choices.one_in(5) {
                self.end("finish", &task);
            }
        }
        (0..self.choices.below(3)).for_each(|_| self.request());
        if self.is_remodelling && self.allocator().agent_count() > 3 && self.choices.one_in(3) {
            let attributes = self.attributes(3);
            self.call(json!({"op": "update_agent", "agent": "n3", "attributes": attributes}));
        }
    }

    fn end(&mut self, op: &str, task: &Placement) {
        let framework = self.allocator().framework_name(task.framework).unwrap();
        self.call(json!({"op": op, "framework": framework, "task": task.name()}));
    }

    /// Runs rounds until there is nothing to do, and has each judged. Victims stop at once, and are not asked for again.
    fn rest(&mut self, mut judge: impl FnMut(&Self, &Allocator, &PlacementRound)) {
        for _ in 0..200 {
            let before = self.allocator().clone();
            let Some(Output::Placements(round)) = self.call(json!({"op": "place"})) else {
                unreachable!()
            };
            judge(self, &before, &round);
            round.evictions.iter().for_each(|victim| self.end("finish", &victim.task));
            let is_due = self.allocator().next_deadline() == Some(self.allocator().now());
            if round.evictions.is_empty() && !is_due {
                return;
            }
        }
        panic!("it never comes to rest\n{}", self.log);
    }

    fn tasks(&self) -> Vec<Placement> {
        self.allocator()
            .frameworks()
            .flat_map(|(id, _)| self.allocator().tasks(id).unwrap())
            .collect()
    }

    fn waiting(&self) -> Vec<(FrameworkId, RequestStatus)> {
        let of = |(id, _)| {
            self.allocator().requests(id).unwrap().into_iter().map(move |request| (id, request))
        };
        self.allocator().frameworks().flat_map(of).collect()
    }

    fn model_of(&self, task: &Placement) -> String {
        self.allocator().agent(task.agent).unwrap().attributes.get("model").unwrap().to_string()
    }

    /// The millionths of a GPU that run in and beneath a role, on one model or on all.
    fn gpus(&self, role: &str, model: Option<&str>) -> i64 {
        let is_counted = |task: &&Placement| {
            task.role.as_str().starts_with(role) && model.is_none_or(|m| m == self.model_of(task))
        };
        self.tasks().iter().filter(is_counted).map(gpus_of).sum()
    }

    fn has_waited(&self, request: &RequestStatus, seconds: u64) -> bool {
        self.allocator().now() >= request.since + Duration::from_secs(seconds)
    }
}

fn millionths(quantity: Option<fairshard::Quantity>) -> Option<i64> {
    quantity.map(|quantity| (quantity.to_f64() * MILLION).round() as i64)
}

fn gpus_of(task: &Placement) -> i64 {
    let parts = task.fractions().iter().map(|part| part.amount());
    parts
        .chain([task.resources.quantity("gpu")])
        .filter_map(|amount| millionths(Some(amount)))
        .sum()
}
