//! What the caller knows from its own calls and from the rounds: who runs where, and who waits.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fairshard::{AgentId, Allocator, EvictionCause, FrameworkId, TaskId};
use serde::Deserialize;
use serde_json::Value;

use super::CAUSES;
use super::amounts::{Amounts, Room};
use super::job::{Job, JobName, Role, Spec, Task};

#[derive(Clone, Default)]
pub struct Settings {
    line: Value,
    pub preemption: bool,
    pub min_runtime: Duration,
    evict_for: Vec<EvictionCause>,
    pub share_after: Duration,
    pub guarantee_after: Duration,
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
    pub usage: BTreeMap<Role, Amounts>,
}

/// The `old` line with the fields of the `new`.
pub fn merged(old: &Value, new: &Value) -> Value {
    let fields = [old, new].into_iter().filter_map(Value::as_object).flatten();
    Value::Object(fields.map(|(key, value)| (key.clone(), value.clone())).collect())
}

pub fn seconds(value: &Value) -> Option<Duration> {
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
                let line = &merged(&self.settings.line, line);
                self.settings = Settings {
                    line: line.clone(),
                    preemption: line["preemption"] == true,
                    min_runtime: seconds(&line["min_runtime"]).unwrap_or_default(),
                    evict_for: Vec::deserialize(&line["evict_for"]).unwrap_or(CAUSES.into()),
                    guarantee_after: seconds(&line["guarantee_after"]).unwrap_or_default(),
                    share_after: seconds(&line["share_after"]).unwrap_or_default(),
                    has_history: !line["usage_half_life"].is_null(),
                    hold_after: seconds(&line["hold_after"]),
                    hold_limit: seconds(&line["hold_limit"]),
                    is_drf: line["ordering"].as_str().is_none_or(|name| name == "drf"),
                }
            }
            "add_agent" | "update_agent" => self.update_agent(agent.unwrap(), line),
            "remove_agent" => {
                let is_kept = |agent: &Agent| *agent.name != *text("agent");
                for id in self.tasks_where(|task| !is_kept(&self.agents[&task.agent])) {
                    self.end(id, line["requeue"] == true);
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
            "move_role" => self.move_role(Role::named(&line["role"]), Role::named(&line["to"])),
            "advance" => self.now += seconds(&line["seconds"]).unwrap(),
            _ => self.enter_work(line, allocator),
        }
    }

    pub fn agent(&mut self, id: AgentId) -> &mut Agent {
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
        self.add_up_guarantees();
    }

    /// Scripts move only roles that have none beneath them.
    fn move_role(&mut self, from: Role, to: Role) {
        fn rename<T>(map: &mut BTreeMap<Role, T>, from: Role, to: Role) {
            let value = map.remove(&from);
            map.extend(value.map(|value| (to, value)));
        }
        let held = self.usage(from);
        from.lineage().for_each(|role| _ = self.usage.insert(role, self.usage(role) - held));
        to.lineage().for_each(|role| _ = self.usage.insert(role, self.usage(role) + held));
        rename(&mut self.quotas, from, to);
        rename(&mut self.weights, from, to);
        rename(&mut self.is_drf, from, to);
        rename(&mut self.min_runtimes, from, to);
        let of_jobs = self.jobs.values_mut().map(|job| &mut job.role);
        let of_tasks = self.tasks.values_mut().map(|task| &mut task.role);
        let roles = self.roles.values_mut().chain(of_jobs).chain(of_tasks);
        roles.filter(|role| **role == from).for_each(|role| *role = to);
        self.add_up_guarantees();
    }

    fn add_up_guarantees(&mut self) {
        self.guarantees.clear();
        for role in Role::ALL.map(Role).into_iter().rev() {
            let children = self.guarantees.iter().filter(|(child, _)| child.parent() == Some(role));
            let beneath = children.map(|(_, amounts)| *amounts).sum();
            self.guarantees.insert(role, self.quota(role).guarantees.or(beneath));
        }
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

    pub fn tasks_where(&self, is_wanted: impl Fn(&Task) -> bool) -> Vec<TaskId> {
        self.tasks.iter().filter(|(_, task)| is_wanted(task)).map(|(id, _)| *id).collect()
    }

    /// The requests of active frameworks that want tasks.
    pub fn waiting(&self) -> impl Iterator<Item = &Job> + Clone {
        let is_queued = |job: &&Job| job.wanted > 0 && !(job.is_repair && job.tasks.is_empty());
        self.jobs.values().filter(is_queued).filter(|job| !self.inactive.contains(&job.framework))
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
            || self.jobs.values().any(|job| job.is_repair)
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
        let (asked, own) = (job.spec.asked(), self.guarantee(job.role));
        let is_guaranteed = |role, name| self.guarantee(role)[name] > 0;
        let may_be_covered = job.role.lineage().any(|r| asked.names().any(|n| is_guaranteed(r, n)));
        let is_inner = Role::ALL.iter().any(|role| Role(role).parent() == Some(job.role));
        let is_contested = |name| {
            self.quotas.keys().any(|&role| is_guaranteed(role, name))
                && (is_inner || self.usage(job.role)[name] + (asked * job.wanted)[name] > own[name])
        };
        (!self.may_borrow(&job.spec) || may_be_covered) && asked.names().any(is_contested)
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
