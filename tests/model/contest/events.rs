//! Draws a cluster, and what happens to it between rounds. Each change is made both to the
//! allocator and to the description of the cluster.

use serde_json::json;

use super::Contest;
use super::amounts::Amounts;
use super::cluster::{Agent, AgentNo, Job, JobNo, Task, When};
use super::quota::Quota;
use super::roles::Role;
use crate::choices::Choices;

/// What stays the same for all jobs on one cluster.
#[derive(Clone, Copy)]
pub struct Style {
    /// How many of the names there are.
    names: usize,
    priorities: usize,
}

impl Style {
    pub fn draw(choices: &mut Choices<'_>) -> Self {
        Self { names: choices.of(&[1, 2, 2, 3]), priorities: choices.of(&[1, 2, 3]) }
    }

    fn amounts(self, mut amount: impl FnMut(usize) -> i64) -> Amounts {
        Amounts(std::array::from_fn(|name| if name < self.names { amount(name) } else { 0 }))
    }
}

impl Contest {
    pub(super) fn set_up(&mut self, c: &mut Choices<'_>, hold_after: Option<u64>) {
        self.cluster.min_runtime = c.of(&[0, 0, 0, 2]);
        self.engine.send(json!({
            "op": "configure",
            "preemption": true,
            "min_runtime": self.cluster.min_runtime,
            "hold_after": hold_after,
        }));
        for _ in 0..c.of(&[1, 1, 1, 2, 2, 2, 3, 4]) {
            self.add_agent(c);
        }
        let roles = Vec::from_iter(Role::all().take(c.of(&[2, 4, Role::COUNT, Role::COUNT])));
        for number in 0..c.between(2, 5) {
            let (name, role) = (format!("f{number}"), c.of(&roles));
            self.engine
                .send(json!({"op": "add_framework", "framework": name, "roles": [role.path()]}));
            self.cluster.frameworks.push(role);
        }
        for _ in 0..c.below(7) {
            self.change_quota(c);
        }
        for _ in 0..c.below(3) {
            self.change_policy(c);
        }
        // The first jobs fill the cluster, so that later ones must contest it.
        for _ in 0..=self.cluster.agents.len() {
            let job = Job { batch: 1, waiting: c.of(&[2, 3, 4]), ..self.draw_job(c) };
            self.submit(Job { is_preemptible: true, only_on: None, ..job });
        }
    }

    pub(super) fn change_something(&mut self, c: &mut Choices<'_>) {
        match c.below(20) {
            0..9 => self.add_job(c),
            9..12 => self.end_some_task(c),
            12 => self.adopt(c),
            13 => self.change_priority(c),
            14 => c.any(self.cluster.waiting()).into_iter().for_each(|job| self.withdraw(job)),
            15 | 16 => self.change_quota(c),
            17 => self.change_policy(c),
            _ => self.change_agent(c),
        }
    }

    pub(super) fn advance(&mut self, seconds: u64) {
        self.engine.send(json!({"op": "advance", "seconds": seconds}));
        self.cluster.now += seconds;
    }

    /// Each victim stops with odds of one in `odds`, and is asked for again.
    pub(super) fn stop_victims(&mut self, c: &mut Choices<'_>, odds: usize) {
        for task in self.cluster.tasks.clone() {
            // A fuzzer's bytes read as zeros once they have run out, and victims must stop then.
            if task.is_leaving && c.below(odds) == 0 {
                self.finish(&task);
                self.ask_again(task.job);
            }
        }
    }

    pub(super) fn withdraw(&mut self, job: JobNo) {
        self.cluster.jobs[job].waiting = 0;
        self.engine.request(job, &self.cluster.jobs[job]);
        self.drop_claims(|claim| claim.job == job);
    }

    fn finish(&mut self, task: &Task) {
        self.engine.finish(task.number, &self.cluster.jobs[task.job]);
        self.cluster.tasks.retain(|other| other.number != task.number);
    }

    fn ask_again(&mut self, number: JobNo) {
        let job = &mut self.cluster.jobs[number];
        if !job.is_gang() || self.cluster.tasks.iter().all(|task| task.job != number) {
            job.waiting += job.batch;
            self.engine.request(number, job);
        }
    }

    fn draw_job(&self, c: &mut Choices<'_>) -> Job {
        let framework = c.below(self.cluster.frameworks.len());
        let mut shape = self.style.amounts(|_| c.of(&[0, 0, 1, 1, 1, 2, 2, 3]));
        shape.0[0] += i64::from(shape == Amounts::default());
        let batch = c.of(&[1, 1, 1, 1, 1, 2, 2, 3]);
        Job {
            framework,
            role: self.cluster.frameworks[framework],
            shape,
            batch,
            is_preemptible: !c.one_in(10),
            priority: c.below(self.style.priorities) as i32,
            only_on: c.maybe(8, |c| c.below(self.cluster.agents.len())),
            waiting: if batch > 1 { batch } else { c.of(&[1, 1, 2, 3, 5]) },
        }
    }

    pub(super) fn add_job(&mut self, c: &mut Choices<'_>) {
        self.submit(self.draw_job(c));
    }

    fn submit(&mut self, job: Job) {
        self.engine.request(self.cluster.jobs.len(), &job);
        self.cluster.jobs.push(job);
    }

    /// An adopted task may be over any limit, and on any agent.
    fn adopt(&mut self, c: &mut Choices<'_>) {
        let job = Job { batch: 1, waiting: 1, only_on: None, ..self.draw_job(c) };
        let agent = c.below(self.cluster.agents.len());
        if self.cluster.free(agent, When::Now).capacity(job.shape) > 0 {
            self.cluster.jobs.push(job);
            self.cluster.start(self.cluster.jobs.len() - 1, &[agent]);
            self.engine.adopt(self.cluster.tasks.last().unwrap(), &job);
            self.drop_claims(|claim| claim.seats.contains(&agent));
        }
    }

    fn end_some_task(&mut self, c: &mut Choices<'_>) {
        let Some(&task) = c.any(self.cluster.tasks.iter().filter(|task| !task.is_leaving)) else {
            return;
        };
        let is_gang = self.cluster.jobs[task.job].is_gang();
        for other in self.cluster.tasks.clone() {
            if other.number == task.number || (is_gang && other.job == task.job) {
                self.finish(&other);
            }
        }
    }

    fn change_priority(&mut self, c: &mut Choices<'_>) {
        let Some(number) = c.any(self.cluster.tasks.iter().map(|task| task.job)) else { return };
        let job = &mut self.cluster.jobs[number];
        job.priority = c.below(self.style.priorities) as i32;
        self.engine.send(json!({
            "op": "amend",
            "framework": format!("f{}", job.framework),
            "request": format!("j{number}"),
            "priority": job.priority,
        }));
    }

    /// Most roles that are drawn have a framework in or beneath them.
    fn draw_role(&self, c: &mut Choices<'_>) -> Role {
        let used = self.cluster.frameworks.iter().flat_map(|role| role.lineage());
        if c.one_in(5) { c.any(Role::all()) } else { c.any(used) }.unwrap()
    }

    fn change_quota(&mut self, c: &mut Choices<'_>) {
        let (role, total) = (self.draw_role(c), self.cluster.total());
        let guarantees = self.style.amounts(|name| {
            let most = total[name] as usize * 2 / 3;
            if c.one_in(3) { 0 } else { 1 + c.below(most + 1) as i64 }
        });
        let limits = self.style.amounts(|name| {
            if c.one_in(5) { guarantees[name] + c.between(0, 4) as i64 } else { 0 }
        });
        if let Some(quotas) = self.cluster.quotas.with(role, Quota { guarantees, limits }) {
            self.cluster.quotas = quotas;
            self.engine.send(json!({
                "op": "set_quota",
                "role": role.path(),
                "guarantees": guarantees.to_string(),
                "limits": limits.to_string(),
            }));
        }
    }

    fn change_policy(&mut self, c: &mut Choices<'_>) {
        let role = self.draw_role(c);
        let event = if c.one_in(3) {
            self.cluster.is_fifo[role.0] ^= true;
            let ordering = if self.cluster.is_fifo[role.0] { "fifo" } else { "drf" };
            json!({"op": "set_ordering", "role": role.path(), "ordering": ordering})
        } else {
            self.cluster.has_double_weight[role.0] ^= true;
            let weight = 1 + u8::from(self.cluster.has_double_weight[role.0]);
            json!({"op": "set_weight", "role": role.path(), "weight": weight})
        };
        self.engine.send(event);
    }

    fn add_agent(&mut self, c: &mut Choices<'_>) {
        let total = self.style.amounts(|name| c.of([&[4, 4, 6], &[4, 5, 8], &[0, 2, 4]][name]));
        let name = format!("n{}", self.cluster.agents.len());
        self.engine.send(json!({"op": "add_agent", "agent": name, "resources": total.to_string()}));
        let agent = Agent { total, is_active: true, is_listed: true, maintenance_until: 0 };
        self.cluster.agents.push(agent);
    }

    fn change_agent(&mut self, c: &mut Choices<'_>) {
        let agents = &mut self.cluster.agents;
        let present = (0..agents.len()).filter(|&at| agents[at].total != Amounts::default());
        let Some(number) = c.any(present) else { return };
        let (agent, name) = (&mut agents[number], format!("n{number}"));
        let event = match c.below(7) {
            0 | 1 => {
                agent.is_active ^= true;
                let op = if agent.is_active { "activate_agent" } else { "deactivate_agent" };
                json!({"op": op, "agent": name})
            }
            2 => {
                agent.is_listed ^= true;
                let listed = (0..agents.len()).filter(|&at| agents[at].is_listed);
                let hostnames = Vec::from_iter(listed.map(|at| format!("n{at}")));
                json!({"op": "set_allowlist", "hostnames": hostnames})
            }
            3..6 => {
                let (start, duration) = (self.cluster.now, c.between(1, 5));
                agent.maintenance_until = start + duration;
                json!({"op": "set_maintenance", "agent": name, "start": start, "duration": duration})
            }
            _ => return self.remove_agent(number),
        };
        self.engine.send(event);
    }

    /// The gangs that lose a task are ended first, so that none runs short of its minimum.
    fn remove_agent(&mut self, agent: AgentNo) {
        let tasks = self.cluster.tasks.clone();
        let is_hit = |job: JobNo| tasks.iter().any(|task| task.job == job && task.agent == agent);
        for task in &tasks {
            if self.cluster.jobs[task.job].is_gang() && is_hit(task.job) {
                self.finish(task);
            }
        }
        self.engine.send(json!({"op": "remove_agent", "agent": format!("n{agent}")}));
        self.cluster.tasks.retain(|task| task.agent != agent);
        self.cluster.agents[agent].total = Amounts::default();
        self.drop_claims(|claim| claim.seats.contains(&agent));
    }
}
