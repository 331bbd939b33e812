//! What the caller knows from its own calls and from the rounds: who runs where, and who waits.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fairshard::{AgentId, Allocator, EvictionCause, FrameworkId, Placement, TaskId};
use serde::Deserialize;
use serde_json::Value;

use super::CAUSES;
use super::amounts::{Amounts, Room};
use super::job::{Job, JobName, Role, Spec, Task};

#[derive(Clone, Default)]
pub struct Settings {
    pub preemption: bool,
    pub min_runtime: Duration,
    evict_for: Vec<EvictionCause>,
    pub share_after: Duration,
    pub has_history: bool,
    pub hold_after: Option<Duration>,
    pub hold_limit: Option<Duration>,
    pub is_drf: bool,
}

impl Settings {
    pub fn evicts_for(&self, cause: EvictionCause) -> bool {
        self.preemption && self.evict_for.contains(&cause)
    }
}

#[derive(Clone, Default)]
pub struct Agent {
    pub name: Rc<str>,
    pub total: Room,
    pub free: Room,
    labels: Rc<BTreeMap<String, String>>,
    taints: Vec<String>,
    is_inactive: bool,
    pub maintenance: Option<Range<Duration>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Quota {
    guarantees: Amounts,
    pub limits: Amounts,
}

#[derive(Clone, Default)]
pub struct Books {
    pub settings: Settings,
    pub now: Duration,
    pub rounds: u64,
    pub agents: BTreeMap<AgentId, Agent>,
    pub roles: BTreeMap<FrameworkId, Role>,
    pub inactive: BTreeSet<FrameworkId>,
    pub quotas: BTreeMap<Role, Quota>,
    pub weights: BTreeMap<Role, f64>,
    pub is_drf: BTreeMap<Role, bool>,
    pub jobs: BTreeMap<JobName, Job>,
    pub tasks: BTreeMap<TaskId, Task>,
    /// The tasks that are stopping, and those among them that do for reasons of their own.
    pub victims: BTreeSet<TaskId>,
    pub own_stops: BTreeSet<TaskId>,
    pub min_runtimes: BTreeMap<Role, Duration>,
    /// What each role is guaranteed itself, or else through its children.
    guarantees: BTreeMap<Role, Amounts>,
    /// What runs in and beneath each role, victims included.
    usage: BTreeMap<Role, Amounts>,
}

fn seconds(value: &Value) -> Option<Duration> {
    value.as_f64().map(|seconds| Duration::from_micros((seconds * 1e6).round() as u64))
}

impl Books {
    /// Enters a call that has worked. The allocator is asked only for ids.
    pub fn enter(&mut self, line: &Value, allocator: &Allocator) {
        let text = |key: &str| line[key].as_str().unwrap_or_default();
        let agent = allocator.agent_id(text("agent"));
        let framework = allocator.framework_id(text("framework"));
        match text("op") {
            "configure" => {
                self.settings = Settings {
                    preemption: line["preemption"] == true,
                    min_runtime: seconds(&line["min_runtime"]).unwrap_or_default(),
                    evict_for: Vec::deserialize(&line["evict_for"]).unwrap_or(CAUSES.into()),
                    share_after: seconds(&line["share_after"]).unwrap_or_default(),
                    has_history: !line["usage_half_life"].is_null(),
                    hold_after: seconds(&line["hold_after"]),
                    hold_limit: seconds(&line["hold_limit"]),
                    is_drf: ["", "drf"].contains(&text("ordering")),
                }
            }
            "add_agent" | "update_agent" => self.update_agent(agent.unwrap(), line),
            "remove_agent" => {
                let is_kept = |agent: &Agent| *agent.name != *text("agent");
                for id in self.tasks_where(|task| !is_kept(&self.agents[&task.agent])) {
                    self.finish(id);
                }
                self.agents.retain(|_, agent| is_kept(agent));
            }
            op @ ("activate_agent" | "deactivate_agent") => {
                self.agent(agent.unwrap()).is_inactive = op == "deactivate_agent";
            }
            "set_maintenance" => {
                let length = seconds(&line["duration"]).unwrap_or(Duration::MAX);
                self.agent(agent.unwrap()).maintenance =
                    seconds(&line["start"]).map(|start| start..start.saturating_add(length));
            }
            "add_framework" => {
                _ = self.roles.insert(framework.unwrap(), Role::named(&line["roles"][0]))
            }
            "activate_framework" => _ = self.inactive.remove(&framework.unwrap()),
            "deactivate_framework" => _ = self.inactive.insert(framework.unwrap()),
            "set_quota" => self.set_quota(Role::named(&line["role"]), line),
            "set_weight" => {
                self.weights.insert(Role::named(&line["role"]), line["weight"].as_f64().unwrap());
            }
            "set_ordering" => {
                self.is_drf.insert(Role::named(&line["role"]), text("ordering") == "drf");
            }
            "set_min_runtime" => match (Role::named(&line["role"]), seconds(&line["seconds"])) {
                (role, Some(time)) => _ = self.min_runtimes.insert(role, time),
                (role, None) => _ = self.min_runtimes.remove(&role),
            },
            "stopping" => self.stop(self.task_named(text("task"))),
            "spare" => {
                let until = self.now + seconds(&line["seconds"]).unwrap();
                self.spare(self.task_named(text("task")), until);
            }
            "advance" => self.now += seconds(&line["seconds"]).unwrap(),
            "request" => _ = self.add_job(text("request"), framework.unwrap(), line),
            "adopt" => {
                let name = text("task").trim_end_matches(".1");
                self.add_job(name, framework.unwrap(), line).began = seconds(&line["started"]);
                let mut tasks = allocator.tasks_on(agent.unwrap()).unwrap().into_iter();
                let task = tasks.find(|task| task.name() == text("task")).unwrap();
                self.start(&task, seconds(&line["started"]).unwrap_or(self.now), None);
                if line["stopping"] == true {
                    self.stop(task.task);
                }
            }
            "amend" => {
                let job = self.job(&JobName::new(text("request")));
                let mut fields = job.spec.line.as_object().unwrap().clone();
                fields.extend(line.as_object().unwrap().clone());
                job.spec = Spec::read(fields.into());
            }
            "withdraw" => {
                if let Some(job) = self.jobs.get_mut(&JobName::new(text("request"))) {
                    job.wanted = 0;
                }
            }
            op => unreachable!("the books know no `{op}`"),
        }
    }

    fn agent(&mut self, id: AgentId) -> &mut Agent {
        self.agents.entry(id).or_default()
    }

    pub fn job(&mut self, name: &JobName) -> &mut Job {
        self.jobs.get_mut(name).expect("the request was sent")
    }

    fn update_agent(&mut self, id: AgentId, line: &Value) {
        let agent = self.agent(id);
        agent.name = line["agent"].as_str().unwrap().into();
        if let Ok(total) = Room::deserialize(&line["resources"]) {
            (agent.free, agent.total) = (agent.free + total - agent.total, total);
        }
        if let Ok(taints) = Vec::deserialize(&line["taints"]) {
            agent.taints = taints;
        }
        if let Some(text) = line["attributes"].as_str() {
            let pairs = text.split(';').filter_map(|pair| pair.split_once(':'));
            let pairs = pairs.chain([("hostname", &*agent.name)]);
            agent.labels = Rc::new(pairs.map(|(key, value)| (key.into(), value.into())).collect());
            for task in self.tasks.values().filter(|task| task.agent == id) {
                self.jobs.get_mut(&task.job).unwrap().is_relabelled |= task.spec.gang;
            }
        }
    }

    fn set_quota(&mut self, role: Role, line: &Value) {
        self.quotas.insert(role, Quota::deserialize(line).unwrap());
        self.guarantees.clear();
        for role in Role::ALL.map(Role).into_iter().rev() {
            let children = self.guarantees.iter().filter(|(child, _)| child.parent() == Some(role));
            let beneath = children.map(|(_, amounts)| *amounts).sum();
            self.guarantees.insert(role, self.quota(role).guarantees.or(beneath));
        }
    }

    fn add_job(&mut self, name: &str, framework: FrameworkId, line: &Value) -> &mut Job {
        let (name, spec) = (JobName::new(name), Spec::read(line.clone()));
        let job = self.jobs.entry(name.clone()).or_insert(Job {
            name,
            framework,
            role: self.roles[&framework],
            wanted: 0,
            withdrawn: 0,
            spec: spec.clone(),
            tasks: BTreeSet::new(),
            sent_after: self.rounds,
            unserved_since: self.now,
            began: None,
            spared_until: Duration::ZERO,
            has_named_victims: false,
            is_relabelled: false,
        });
        if job.wanted == 0 {
            job.unserved_since = self.now;
        }
        if job.tasks.is_empty() {
            (job.began, job.spared_until) = (None, Duration::ZERO);
        }
        (job.wanted, job.spec) = (spec.count(), spec);
        job
    }

    fn task_named(&self, name: &str) -> TaskId {
        self.tasks_where(|task| *task.name == *name)[0]
    }

    pub fn start(&mut self, placed: &Placement, started: Duration, round: Option<u64>) {
        let job = self.job(&JobName::new(&placed.request));
        job.wanted = job.wanted.saturating_sub(1);
        job.tasks.insert(placed.task);
        job.began.get_or_insert(started);
        job.unserved_since = started;
        let part = job.spec.parts.iter().position(|part| part.part.as_deref() == placed.part());
        let task = Task {
            name: placed.name().into(),
            job: job.name.clone(),
            role: job.role,
            spec: job.spec.clone(),
            part: part.expect("a task is of a part that was asked for"),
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
        let job = self.jobs.get_mut(&self.tasks[&id].job).unwrap();
        // The extras that still wait go with a gang's last task.
        if job.tasks.remove(&id) && job.spec.gang && job.tasks.is_empty() {
            job.withdrawn = std::mem::take(&mut job.wanted);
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
            self.job(&name).tasks.insert(task);
        }
        self.tasks.get_mut(&id).unwrap().spared_until = until;
        let job = self.job(&name);
        if is_gang && job.withdrawn > 0 {
            (job.wanted, job.unserved_since) = (std::mem::take(&mut job.withdrawn), Duration::ZERO);
        }
        job.spared_until = until;
    }

    /// When a task can first be a victim.
    pub fn protection_end(&self, task: &Task) -> Duration {
        let own = task.role.lineage().find_map(|role| self.min_runtimes.get(&role));
        let (job, time) =
            (&self.jobs[&task.job], own.copied().unwrap_or(self.settings.min_runtime));
        match job.began.filter(|_| task.spec.gang) {
            Some(began) => (began + time).max(job.spared_until),
            None => (task.started + time).max(task.spared_until),
        }
    }

    /// The longest `min_runtime` of any role.
    pub fn longest_protection(&self) -> Duration {
        self.min_runtimes.values().copied().fold(self.settings.min_runtime, Duration::max)
    }

    pub fn may_evict(&self, job: &Job, cause: EvictionCause) -> bool {
        self.settings.evicts_for(cause) && job.spec.evicts != Some(false)
    }

    pub fn finish(&mut self, id: TaskId) {
        self.evict(id);
        self.own_stops.remove(&id);
        self.victims.remove(&id);
        let task = self.tasks.remove(&id).unwrap();
        self.agent(task.agent).free = self.agents[&task.agent].free + task.takes;
        for role in task.role.lineage() {
            self.usage.insert(role, self.usage(role) - task.takes.amounts());
        }
    }

    pub fn tasks_where(&self, is_wanted: impl Fn(&Task) -> bool) -> Vec<TaskId> {
        self.tasks.iter().filter(|(_, task)| is_wanted(task)).map(|(id, _)| *id).collect()
    }

    /// The requests of active frameworks that want tasks.
    pub fn waiting(&self) -> impl Iterator<Item = &Job> + Clone {
        self.jobs.values().filter(|job| job.wanted > 0 && !self.inactive.contains(&job.framework))
    }

    pub fn quota(&self, role: Role) -> Quota {
        self.quotas.get(&role).copied().unwrap_or_default()
    }

    pub fn guarantee(&self, role: Role) -> Amounts {
        self.guarantees.get(&role).copied().unwrap_or_default()
    }

    pub fn usage(&self, role: Role) -> Amounts {
        self.usage.get(&role).copied().unwrap_or_default()
    }

    /// The greatest fraction of the cluster that `usage` comes to of any name.
    pub fn share(&self, usage: Amounts) -> f64 {
        let total: Amounts = self.agents.values().map(|agent| agent.total.amounts()).sum();
        total.names().map(|name| usage[name] as f64 / total[name] as f64).fold(0.0, f64::max)
    }

    /// What victims in and beneath `role` hold.
    pub fn leaving(&self, role: Role) -> Amounts {
        let victims = self.victims.iter().map(|id| &self.tasks[id]);
        victims.filter(|task| task.role.is_within(role)).map(|task| task.takes.amounts()).sum()
    }

    /// Whether `role` covers a task that holds `held`, if with that task it uses `usage`.
    pub fn covers(&self, role: Role, held: Amounts, usage: Amounts) -> bool {
        let guarantee = self.guarantee(role);
        let mut names = held.names().filter(|&name| guarantee[name] > 0).peekable();
        names.peek().is_some() && names.all(|name| usage[name] <= guarantee[name])
    }

    /// Whether no limit on the path of `role` is passed by `need`, on top of each role's `usage`.
    pub fn is_within_limits(
        &self,
        role: Role,
        need: Amounts,
        usage: impl Fn(Role) -> Amounts,
    ) -> bool {
        role.lineage().all(|role| {
            let limits = self.quota(role).limits;
            limits
                .names()
                .all(|name| need[name] == 0 || usage(role)[name] + need[name] <= limits[name])
        })
    }

    pub fn has_limit(&self, role: Role) -> bool {
        role.lineage().any(|role| self.quota(role).limits != Amounts::default())
    }

    pub fn has_maintenance(&self) -> bool {
        self.agents.values().any(|agent| agent.maintenance.is_some())
    }

    /// Whether a request that has named no victim can have a booking.
    pub fn books_without_victims(&self) -> bool {
        self.settings.hold_after.is_some()
            || !self.longest_protection().is_zero()
            || self.jobs.values().any(|job| job.spared_until > self.now)
            || self
                .tasks
                .values()
                .any(|task| task.spared_until > self.now || task.end() == Some(self.now))
    }

    /// Whether the guarantees of others might hold back a plain request. They do not if it can be
    /// evicted, or if its own role is guaranteed all that it needs of each name that anyone is.
    pub fn may_be_held_back(&self, job: &Job) -> bool {
        let (need, own) = (job.spec.asked() * job.wanted, self.guarantee(job.role));
        let is_guaranteed = |role, name| self.guarantee(role)[name] > 0;
        let may_be_covered = job.role.lineage().any(|r| need.names().any(|n| is_guaranteed(r, n)));
        let is_inner = Role::ALL.iter().any(|role| Role(role).parent() == Some(job.role));
        let is_contested = |name| {
            self.quotas.keys().any(|&role| is_guaranteed(role, name))
                && (is_inner || self.usage(job.role)[name] + need[name] > own[name])
        };
        (!self.may_borrow(&job.spec) || may_be_covered) && need.names().any(is_contested)
    }

    pub fn is_evictable(&self, spec: &Spec) -> bool {
        self.settings.preemption && spec.preemptible
    }

    /// Whether a guarantee could take a task's room back.
    pub fn may_borrow(&self, spec: &Spec) -> bool {
        self.settings.evicts_for(EvictionCause::Guarantee) && spec.preemptible
    }

    /// Whether a task that runs for `duration` may start on the agent now.
    pub fn is_usable(&self, agent: &Agent, duration: Option<Duration>) -> bool {
        let end = self.now + duration.unwrap_or_default();
        let is_hit = |window: &Range<_>| {
            window.contains(&self.now) || (self.now < window.start && window.start < end)
        };
        !agent.is_inactive && !agent.maintenance.as_ref().is_some_and(is_hit)
    }

    pub fn admits(&self, agent: &Agent, spec: &Spec) -> bool {
        let mut groups = spec.constraints.iter();
        self.is_usable(agent, spec.duration())
            && agent.taints.iter().all(|taint| spec.tolerates.contains(taint))
            && (spec.constraints.is_empty()
                || groups.any(|all| all.iter().all(|c| agent.labels[&c.attribute] == c.equals)))
    }

    /// The agent's path down to the level that the request requires, if it requires one.
    pub fn domain(&self, agent: AgentId, spec: &Spec) -> Vec<&str> {
        let levels = ["block", "rack", "hostname"];
        let depth = levels.iter().position(|&l| Some(l) == spec.topology.required.as_deref());
        let above = &levels[..depth.map_or(0, |depth| depth + 1)];
        above.iter().map(|&level| &*self.agents[&agent].labels[level]).collect()
    }

    /// What is free on each agent that `is_open`, once the tasks that are `gone` have left.
    pub fn rooms(
        &self,
        gone: &[TaskId],
        is_open: impl Fn(&AgentId) -> bool,
    ) -> BTreeMap<AgentId, Room> {
        let open = self.agents.iter().filter(|(id, _)| is_open(id));
        let mut rooms: BTreeMap<_, _> = open.map(|(id, agent)| (*id, agent.free)).collect();
        for task in gone.iter().map(|id| &self.tasks[id]) {
            rooms.entry(task.agent).and_modify(|room| *room = *room + task.takes);
        }
        rooms
    }

    /// How many more tasks of a plain request could start together in `rooms`, quota aside.
    pub fn capacity(&self, job: &Job, rooms: &BTreeMap<AgentId, Room>) -> u64 {
        let (spec, part) = (&job.spec, &job.spec.parts[0]);
        let mut beside = BTreeMap::<AgentId, u64>::new();
        for task in self.tasks.values().filter(|task| task.job == job.name) {
            *beside.entry(task.agent).or_default() += 1;
        }
        let mut by_domain = BTreeMap::<_, u64>::new();
        for (id, room) in rooms.iter().filter(|(id, _)| self.admits(&self.agents[id], spec)) {
            let most = part.max_per_agent.unwrap_or(u64::MAX);
            let allowed = most.saturating_sub(beside.get(id).copied().unwrap_or(0));
            *by_domain.entry(self.domain(*id, spec)).or_default() +=
                room.capacity(part.resources).min(allowed);
        }
        let home = job.tasks.first().map(|id| self.domain(self.tasks[id].agent, spec));
        by_domain.retain(|domain, _| home.as_ref().is_none_or(|home| home == domain));
        by_domain.into_values().max().unwrap_or(0)
    }
}
