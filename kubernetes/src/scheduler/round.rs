//! A round: bring the allocator up to date, let it decide, and turn its decisions into actions.

use std::collections::{BTreeMap, HashSet};
use std::mem::take;

use fairshard::{Eviction, EvictionCause, Placement, TaskId};

use super::member::Member;
use super::{Action, Scheduler};
use crate::objects::{JobName, NodeName, UnixTime};

impl Scheduler {
    /// When a round next has something to do. That may be in the past.
    pub fn next_round(&self) -> Option<UnixTime> {
        let allocator = &self.world.allocator;
        if self.has_news || !self.changed_jobs.is_empty() {
            return Some(allocator.now());
        }
        let timer = self.timers.first().map(|(time, _)| *time);
        [allocator.next_deadline(), timer, self.teller.next_turn()].into_iter().flatten().min()
    }

    /// Decides what to do. A clock that has been set back stands still until it catches up.
    #[must_use]
    pub fn round(&mut self, now: UnixTime) -> Vec<Action> {
        let allocator = &mut self.world.allocator;
        if let Err(error) = allocator.advance(now.saturating_sub(allocator.now())) {
            tracing::error!("{error}");
        }
        self.has_news = false;
        self.has_had_policy |= self.world.policy_fault.is_none();
        self.reconcile();

        let round = self.world.allocator.place();
        for tasks in round.placements.chunk_by(|a, b| a.request == b.request) {
            self.bind(tasks);
        }
        self.evict_victims(&round.evictions);
        for gang in round.broken_gangs {
            self.give_up(&JobName(gang.request));
        }
        self.actions.extend(self.teller.tell(&self.jobs, &self.world));
        take(&mut self.actions)
    }

    fn reconcile(&mut self) {
        let now = self.world.allocator.now();
        while self.timers.first().is_some_and(|(time, _)| *time <= now) {
            self.changed_jobs.extend(self.timers.pop_first().map(|(_, job)| job));
        }
        self.follow_nodes();
        if take(&mut self.world.pool.are_requests_stale) {
            self.changed_jobs.extend(self.teller.jobs().cloned());
        }
        let mut seen = HashSet::new();
        for name in take(&mut self.changed_jobs) {
            let job = self.jobs.get_mut(&name).filter(|_| seen.insert(name.clone()));
            let Some(job) = job else { continue };
            job.reconcile(&mut self.world);
            if job.members.is_empty() {
                self.jobs.remove(&name);
                continue;
            }
            let is_waiting = job.members.values().any(Member::is_waiting);
            if is_waiting {
                self.teller.add(&name, now);
            }
            let retries = job.members.values().filter_map(|it| Some(it.refusal.as_ref()?.retry_at));
            let deadline = job.half_bound_since.map(|since| since + self.world.policy.repair_time);
            let deadline = deadline.map(|deadline| deadline.max(job.spared_until));
            let next = retries.chain(deadline).filter(|&time| time > now).min();
            self.timers.extend(next.map(|time| (time, name.clone())));
            if is_waiting && deadline.is_some_and(|deadline| deadline <= now) {
                self.give_up(&name);
            }
        }
    }

    /// Has the pods of changed nodes adopted again. It visits every pod, but only once in a round.
    fn follow_nodes(&mut self) {
        let nodes = take(&mut self.changed_nodes);
        if nodes.is_empty() {
            return;
        }
        for job in self.jobs.values_mut() {
            for member in job.members.values_mut() {
                if member.node().is_some_and(|node| nodes.contains(node)) {
                    self.world.release(member);
                    self.changed_jobs.push(job.name.clone());
                }
            }
        }
        for node in nodes {
            if let Some(agent) = self.world.allocator.agent_id(&node.0) {
                self.world.allocator.activate_agent(agent).expect("the agent exists");
            }
        }
    }

    /// Binds tasks of one request.
    fn bind(&mut self, tasks: &[Placement]) {
        let name = JobName(tasks[0].request.clone());
        let job = self.jobs.get_mut(&name).expect("each request is a job's");
        let bindings = tasks.iter().map(|task| {
            let node = self.world.allocator.agent_name(task.agent).expect("the agent exists");
            job.seat(task, NodeName(node.into())).expect("each task that is asked for has a pod")
        });
        self.actions.push(Action::Bind(bindings.collect()));
    }

    fn evict_victims(&mut self, evictions: &[Eviction]) {
        let mut by_job = BTreeMap::<JobName, (&Eviction, HashSet<TaskId>)>::new();
        for eviction in evictions {
            let job = by_job.entry(JobName(eviction.task.request.clone()));
            job.or_insert((eviction, HashSet::new())).1.insert(eviction.task.task);
        }
        for (job, (first, tasks)) in by_job {
            let ground = match first.cause {
                EvictionCause::Guarantee => "is within its team's guarantee",
                EvictionCause::Priority => "has a higher priority",
                EvictionCause::Booking => "had booked the room",
                _ => "has less than its fair share",
            };
            let why = format!("for {}, which {ground}", first.for_request);
            self.evict(&job, why, |member| member.task().is_some_and(|it| tasks.contains(&it)));
        }
    }

    /// Frees the room of a gang that cannot be made whole.
    fn give_up(&mut self, job: &JobName) {
        if self.jobs.get(job).is_some_and(|job| job.spared_until <= self.world.allocator.now()) {
            let why = "since the rest of its gang cannot be placed".into();
            self.evict(job, why, |member| member.charge.is_some());
        }
    }

    fn evict(&mut self, name: &JobName, why: String, is_victim: impl Fn(&Member) -> bool) {
        let Some(job) = self.jobs.get_mut(name) else { return };
        let mut pods = Vec::new();
        for (pod, member) in &mut job.members {
            if is_victim(member) && !member.is_stopping() {
                member.is_being_evicted = true;
                pods.push(member.target(pod));
            }
        }
        if !pods.is_empty() {
            self.actions.push(Action::Evict { pods, why });
            self.changed_jobs.push(name.clone());
        }
    }
}
