//! The allocator under test. It is driven by an event log, which is printed if a check fails.

use std::collections::BTreeMap;

use fairshard::log::{Output, Replay};
use fairshard::{Allocator, Config, Explanation, Placement};
use serde_json::{Value, json};

use super::cluster::{Cluster, Job, JobNo, Task, TaskNo};
use super::round::{Eviction, Report};

pub struct Engine {
    replay: Replay,
    log: String,
    /// The allocator's name for each task that runs.
    names: BTreeMap<TaskNo, String>,
}

/// The number in a name such as `n2` or `j7`.
fn number(name: &str) -> usize {
    name[1..].parse().unwrap()
}

impl Engine {
    pub fn new(origin: &str) -> Self {
        let log = format!("# {origin}. For `fairshard replay`:\n");
        Self { replay: Replay::new(Config::default()), log, names: BTreeMap::new() }
    }

    /// A second allocator, which has only a snapshot of this one to go by.
    pub fn restored(&self) -> Self {
        let mut bytes = Vec::new();
        self.replay.allocator().save(&mut bytes).unwrap();
        Self {
            replay: Allocator::restore(&bytes[..], 1).unwrap().into(),
            log: format!("{}# The allocator is restored from a snapshot here.\n", self.log),
            names: self.names.clone(),
        }
    }

    pub fn fail(&self, why: &str) -> ! {
        panic!("{}{why}", self.log)
    }

    pub fn send(&mut self, event: Value) -> Option<Output> {
        let line = event.to_string();
        self.log.extend([&line, "\n"]);
        self.replay.apply(&line).unwrap_or_else(|error| self.fail(&error.to_string()))
    }

    pub fn check_invariants(&self) {
        if let Err(error) = self.replay.allocator().check_invariants() {
            self.fail(&error.to_string());
        }
    }

    pub fn request(&mut self, number: JobNo, job: &Job) {
        let only_on = |agent| json!([{"field": "hostname", "equals": format!("n{agent}")}]);
        self.send(json!({
            "op": "request",
            "framework": format!("f{}", job.framework),
            "request": format!("j{number}"),
            "resources": job.shape.to_string(),
            "count": job.waiting,
            "gang": job.is_gang(),
            "preemptible": job.is_preemptible,
            "priority": job.priority,
            "constraints": Vec::from_iter(job.only_on.map(only_on)),
        }));
    }

    /// Adopts the only task of a new job.
    pub fn adopt(&mut self, task: &Task, job: &Job) {
        let name = format!("j{}.1", task.job);
        self.send(json!({
            "op": "adopt",
            "framework": format!("f{}", job.framework),
            "task": name,
            "agent": format!("n{}", task.agent),
            "resources": job.shape.to_string(),
            "preemptible": job.is_preemptible,
            "priority": job.priority,
        }));
        self.names.insert(task.number, name);
    }

    pub fn finish(&mut self, task: TaskNo, job: &Job) {
        let (framework, name) = (format!("f{}", job.framework), self.names.remove(&task));
        self.send(json!({"op": "finish", "framework": framework, "task": name}));
    }

    pub fn explain(&self, number: JobNo, job: &Job) -> Explanation {
        let allocator = self.replay.allocator();
        let framework = allocator.framework_id(&format!("f{}", job.framework)).unwrap();
        allocator.explain_request(framework, &format!("j{number}")).unwrap()
    }

    /// Runs a round on the allocator that `cluster` describes.
    pub fn place(&mut self, cluster: &Cluster) -> Report {
        let output = self.send(json!({"op": "place"}));
        let Some(Output::Placements(round)) = output else { self.fail("no round was printed") };
        let mut report = Report::default();
        for (task_number, task) in (cluster.tasks_started..).zip(&round.placements) {
            let job = number(&task.request);
            let agent = self.replay.allocator().agent_name(task.agent).unwrap();
            self.log += &format!("# {} starts on {agent}.\n", task.name());
            report.placements.push((job, number(agent)));
            self.names.insert(task_number, task.name());
            if task.resources != cluster.jobs[job].shape.to_string().parse().unwrap() {
                self.fail("the task gets what it has not asked for");
            }
        }
        for eviction in &round.evictions {
            let (name, cause, job) = (eviction.task.name(), eviction.cause, &eviction.for_request);
            self.log += &format!("# {name} is evicted for {job}, by {cause:?}.\n");
            report.evictions.push(Eviction {
                task: self.task(&eviction.task),
                cause,
                job: number(job),
            });
        }
        report
    }

    fn task(&self, task: &Placement) -> TaskNo {
        let name = task.name();
        let found = self.names.iter().rfind(|(_, known)| **known == name);
        *found.unwrap_or_else(|| self.fail("the victim does not run")).0
    }
}
