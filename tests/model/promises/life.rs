//! How the books follow requests and tasks, from their sending to their end.

use std::collections::BTreeSet;
use std::time::Duration;

use fairshard::{Allocator, FrameworkId, Placement, TaskId};
use serde_json::{Value, json};

use super::amounts::Room;
use super::books::{Books, merged, seconds};
use super::job::{Job, JobName, Spec, Task};

impl Books {
    /// Enters a call about a request or a task.
    pub fn enter_work(&mut self, line: &Value, allocator: &Allocator) {
        let text = |key: &str| line[key].as_str().unwrap_or_default();
        let framework = allocator.framework_id(text("framework")).unwrap();
        let name = JobName::new(text("request"));
        let named = |books: &Self| books.tasks_where(|t| *t.name == *text("task") || t.job == name);
        match text("op") {
            "request" => _ = self.add_job(name, framework, line),
            "adopt" => {
                let name = JobName::new(text("task").trim_end_matches(".1"));
                self.add_job(name, framework, line).began = seconds(&line["started"]);
                let agent = allocator.agent_id(text("agent")).unwrap();
                let mut tasks = allocator.tasks_on(agent).unwrap().into_iter();
                let task = tasks.find(|task| task.name() == text("task")).unwrap();
                self.start(&task, seconds(&line["started"]).unwrap_or(self.now), None);
                if line["stopping"] == true {
                    self.stop(task.task);
                }
            }
            "amend" => self.amend(&name, line),
            "withdraw" => self.jobs.get_mut(&name).into_iter().for_each(Job::withdraw),
            "stopping" => self.stop(named(self)[0]),
            "spare" => self.spare(named(self)[0], self.now + seconds(&line["seconds"]).unwrap()),
            "requeue" => named(self).into_iter().for_each(|id| self.end(id, true)),
            "finish" => {
                self.jobs.get_mut(&name).into_iter().for_each(Job::withdraw);
                named(self).into_iter().for_each(|id| self.end(id, false));
            }
            op => unreachable!("the books know no `{op}`"),
        }
    }

    fn add_job(&mut self, name: JobName, framework: FrameworkId, line: &Value) -> &mut Job {
        let spec = Spec::read(line.clone());
        let job = self.jobs.entry(name.clone()).or_insert(Job {
            name,
            framework,
            role: self.roles[&framework],
            wanted: 0,
            wanted_by_part: Vec::new(),
            running_by_part: vec![0; spec.parts.len()],
            withdrawn: Vec::new(),
            is_repair: false,
            is_listed: false,
            spec: spec.clone(),
            tasks: BTreeSet::new(),
            sent_after: self.rounds,
            unserved_since: self.now,
            began: None,
            spared_until: Duration::ZERO,
            has_had_victims: false,
            is_relabelled: false,
        });
        if job.wanted == 0 {
            job.unserved_since = self.now;
        }
        if job.tasks.is_empty() {
            job.start_over();
        }
        job.want(spec.parts.iter().map(|part| part.count()).collect());
        job.spec = spec;
        job
    }

    fn amend(&mut self, name: &JobName, line: &Value) {
        let job = self.job(name);
        job.spec = Spec::read(merged(&job.spec.line, line));
        for key in ["duration", "preemptible"].into_iter().filter(|key| !line[key].is_null()) {
            let own = self.tasks.values_mut().filter(|task| task.job == *name);
            for task in own.filter(|task| !task.spec.permanent) {
                task.spec = Spec::read(merged(&task.spec.line, &json!({key: line[key]})));
            }
        }
    }

    pub fn start(&mut self, placed: &Placement, started: Duration, round: Option<u64>) {
        let job = self.job(&JobName::new(&placed.request));
        let part = job.spec.parts.iter().position(|part| part.part.as_deref() == placed.part());
        let part = part.expect("a task is of a part that was asked for");
        let mut wanted = job.wanted_by_part.clone();
        wanted[part] = wanted[part].saturating_sub(1);
        job.want(wanted);
        job.gain(placed.task, part);
        job.began.get_or_insert(started);
        job.unserved_since = started;
        let task = Task {
            name: placed.name().into(),
            job: job.name.clone(),
            role: job.role,
            spec: job.spec.clone(),
            part,
            agent: placed.agent,
            takes: Room::taken_by(placed),
            started,
            spared_until: Duration::ZERO,
            round,
        };
        self.agent(task.agent).free = self.agents[&task.agent].free - task.takes;
        for role in task.role.lineage() {
            self.usage.insert(role, self.usage(role) + task.takes.amounts());
        }
        self.tasks.insert(placed.task, task);
    }

    pub fn evict(&mut self, id: TaskId) {
        self.victims.insert(id);
        let task = &self.tasks[&id];
        let job = self.jobs.get_mut(&task.job).unwrap();
        if job.tasks.remove(&id) {
            job.running_by_part[task.part] -= 1;
            // The extras that still wait go with a gang's last task.
            if job.spec.gang && job.tasks.is_empty() && !job.is_repair {
                let extras = job.wanted_by_part.clone();
                job.withdraw();
                job.withdrawn = extras;
            }
        }
    }

    fn stop(&mut self, id: TaskId) {
        self.own_stops.extend((!self.victims.contains(&id)).then_some(id));
        self.evict(id);
    }

    /// The task runs on, and so do the victims in its gang.
    fn spare(&mut self, id: TaskId, until: Duration) {
        let (name, is_gang) = (self.tasks[&id].job.clone(), self.tasks[&id].spec.gang);
        let mut spared = self.tasks_where(|task| is_gang && task.job == name);
        spared.retain(|peer| !self.own_stops.contains(peer));
        for task in spared.into_iter().chain([id]) {
            self.victims.remove(&task);
            self.own_stops.remove(&task);
            let part = self.tasks[&task].part;
            self.job(&name).gain(task, part);
        }
        self.tasks.get_mut(&id).unwrap().spared_until = until;
        let job = self.job(&name);
        job.want_withdrawn();
        job.spared_until = until;
    }

    pub fn end(&mut self, id: TaskId, is_requeued: bool) {
        let (name, part) = (self.tasks[&id].job.clone(), self.tasks[&id].part);
        let is_last = self.tasks.iter().all(|(other, task)| *other == id || task.job != name);
        if is_requeued {
            let job = self.job(&name);
            job.want_withdrawn();
            let mut wanted = job.wanted_by_part.clone();
            wanted[part] += 1;
            job.want(wanted);
            job.unserved_since = Duration::ZERO;
            let left = job.running_by_part[part] - u64::from(job.tasks.contains(&id));
            job.is_listed &= job.is_repair;
            job.is_repair |= job.spec.gang && left < job.spec.parts[part].minimum();
        }
        self.evict(id);
        self.own_stops.remove(&id);
        self.victims.remove(&id);
        let task = self.tasks.remove(&id).unwrap();
        self.agent(task.agent).free = self.agents[&task.agent].free + task.takes;
        for role in task.role.lineage() {
            self.usage.insert(role, self.usage(role) - task.takes.amounts());
        }
        let job = self.job(&name);
        if is_last && job.is_repair {
            let parts = job.spec.parts.iter().zip(&job.wanted_by_part);
            job.want(parts.map(|(part, &wanted)| part.minimum().max(wanted)).collect());
            job.start_over();
            job.unserved_since = Duration::ZERO;
        }
    }
}
