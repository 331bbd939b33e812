//! Random histories with late writes, refusals, lost nodes and restarts.
//!
//! The model checks at each binding that no node is overcommitted. When the faults have stopped, every
//! gang must be whole or not running, and as jobs end all of them must get their turn.

use std::collections::BTreeMap;
use std::time::Duration;

use fairshard_kubernetes::scheduler::{Action, Binding, Failure, Target};
use fastrand::Rng;
use serde_json::{Value, json};

use super::Model;
use crate::objects::{
    Edit, GPU, gang, holds, in_one_rack, is_stopping, name_of, node, pod, policy,
};

const NODES: [&str; 5] = ["a1", "a2", "a3", "b1", "b2"];

struct History {
    model: Model,
    random: Rng,
    /// The pods that each job's controller keeps in being.
    jobs: BTreeMap<String, Vec<Value>>,
    /// The writes that have not landed yet.
    bindings: Vec<Binding>,
    evictions: Vec<Vec<Target>>,
}

#[test]
fn no_history_overcommits_a_node_or_leaves_a_gang_half_bound() {
    let seeds = std::env::var("SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (jobs, bindings, evictions) = Default::default();
        let (model, random) = (Model::with_nodes(&NODES), Rng::with_seed(seed));
        let mut history = History { model, random, jobs, bindings, evictions };
        history.change_policy();
        (0..150).for_each(|step| history.step(step));
        history.drain();
    }
}

impl History {
    fn step(&mut self, step: usize) {
        let pick = |random: &mut Rng, names: Vec<&String>| random.choice(names).cloned();
        match self.random.u32(..20) {
            0..3 if self.jobs.len() < 8 => self.submit(format!("job{step}")),
            3 => _ = pick(&mut self.random, self.jobs.keys().collect()).map(|it| self.end(&it)),
            4 => {
                let lost = pick(&mut self.random, self.model.pods.0.keys().collect());
                lost.iter().for_each(|pod| self.model.remove(pod));
            }
            5 => {
                (self.bindings, self.evictions) = Default::default();
                self.model.restart();
            }
            6 => {
                let name = self.random.choice(NODES).unwrap();
                self.model.remove_node(name);
                self.decide();
                self.model.put(node(name));
            }
            7 => self.change_policy(),
            8..12 => self.reap_and_replace(),
            _ => self.land_writes(true),
        }
        self.model.elapsed += Duration::from_secs(self.random.u64(..20));
        self.decide();
    }

    fn change_policy(&mut self) {
        let guarantee = self.random.choice([0, 8, 24]);
        self.model.put(policy(json!({"teams": {"speech": {"guarantee": {GPU: guarantee}}}})));
    }

    /// Every job fits in one rack. A gang's first pod may differ from the others.
    fn submit(&mut self, name: String) {
        let random = &mut self.random;
        let path = format!("{}/{name}", random.choice(["vision", "speech"]).unwrap());
        let gpus = random.choice([2, 4, 8]).unwrap();
        let mut pods = match random.u64(1..=3) {
            1 => vec![pod(&path, gpus)],
            size if random.bool() => gang(&path, size, gpus),
            size => gang(&path, size, gpus).into_iter().map(in_one_rack).collect(),
        };
        if random.bool() {
            pods[0]["spec"] = pod(&path, 1)["spec"].take();
        }
        let deadline = random.bool().then(|| random.u32(60..2000));
        let spec = json!({"priority": random.i32(0..2), "activeDeadlineSeconds": deadline});
        let pods: Vec<_> = pods.into_iter().map(|pod| pod.spec(spec.clone())).collect();
        self.model.put_all(pods.clone());
        self.jobs.insert(name, pods);
    }

    fn end(&mut self, job: &str) {
        self.jobs.remove(job);
        self.model.remove(job);
    }

    fn reap_and_replace(&mut self) {
        for pod in self.jobs.values().flatten() {
            if self.model.pods.0.get(name_of(pod)).is_none_or(is_stopping) {
                self.model.remove(name_of(pod));
                self.model.put(pod.clone());
            }
        }
    }

    fn decide(&mut self) {
        for action in self.model.round() {
            match action {
                Action::Bind(bindings) => self.bindings.extend(bindings),
                Action::Evict { pods, .. } => self.evictions.push(pods),
                other => self.model.carry_out(other),
            }
        }
    }

    fn is_current(&self, pod: &Target) -> bool {
        self.model.pods.0.get(&*pod.name.name).is_some_and(|it| it["metadata"]["uid"] == *pod.uid.0)
    }

    fn land_writes(&mut self, is_faulty: bool) {
        for binding in std::mem::take(&mut self.bindings) {
            let is_possible = self.is_current(&binding.pod)
                && !is_stopping(&self.model.pods.0[&*binding.pod.name.name]);
            match self.random.u32(..if is_faulty { 8 } else { 5 }) {
                0..5 if is_possible => self.model.carry_out(Action::Bind(vec![binding])),
                5..7 => self.bindings.push(binding),
                _ => self
                    .model
                    .scheduler
                    .undo(Failure::Unbound { pods: vec![binding.pod], why: "no".into() }),
            }
        }
        for mut pods in std::mem::take(&mut self.evictions) {
            pods.retain(|pod| self.is_current(pod));
            let allowed = if is_faulty { self.random.usize(..4) } else { usize::MAX };
            let spared = pods.split_off(allowed.min(pods.len()));
            let some_went = !pods.is_empty();
            self.model.carry_out(Action::Evict { pods, why: String::new() });
            self.model.scheduler.undo(Failure::Spared { pods: spared, some_went });
        }
    }

    /// Jumps ahead, since to explain every waiting pod all along would take most of the test's time.
    fn skip(&mut self, seconds: u64) {
        self.reap_and_replace();
        self.model.run(0);
        self.model.elapsed += Duration::from_secs(seconds);
        self.model.run(0);
    }

    fn drain(&mut self) {
        self.land_writes(false);
        // This outlasts every backoff, and the time for which a gang is spared.
        (0..10).for_each(|_| self.skip(400));
        while !self.jobs.is_empty() {
            (0..8).for_each(|_| self.skip(60));
            let (pods, mut whole) = (&self.model.pods, Vec::new());
            for (job, wanted) in &self.jobs {
                let running = pods.running(job);
                assert!(
                    running == 0 || running == wanted.len(),
                    "{job} is half bound: {}",
                    pods.why(job)
                );
                let is_racked = in_one_rack(wanted[0].clone()) == wanted[0];
                assert!(!is_racked || pods.is_in_one_rack(job), "{job} spans racks");
                whole.extend((running > 0).then(|| job.clone()));
            }
            assert!(pods.0.values().any(|pod| holds(pod).is_some()), "the pool idles");
            whole.iter().for_each(|job| self.end(job));
        }
    }
}
