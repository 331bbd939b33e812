//! The scheduler as a state machine, with no I/O and no clock of its own.
//!
//! Tell it each [`Change`] and each [`Failure`], run a [round](Scheduler::round) whenever
//! [one is due](Scheduler::next_round), and carry out the [`Action`]s. It stores nothing: a new one
//! that is told the cluster's objects takes over from an old one.
//!
//! A pod is charged from the round that places it until the API server shows that it has ended, or
//! its binding is certain to have failed. So no room is given out twice, however late a write lands.

mod action;
mod adoption;
mod job;
mod member;
mod parts;
mod pool;
mod report;
mod request;
mod round;
mod telling;
mod terms;
mod world;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::time::Duration;

pub use self::action::{Action, Binding, Failure, Target};
use self::job::Job;
use self::member::Member;
pub use self::report::{Report, TeamReport};
use self::telling::Teller;
use self::world::World;
use crate::objects::{Change, JobName, NodeName, ObjectName, Phase, Pod, UnixTime};
use crate::policy::Policy;

/// How long a job is left alone after its eviction was refused.
const SPARE_TIME: Duration = Duration::from_secs(60);
/// The same, if some of its pods went first. Each try would cost the gang another restart.
const SPARE_TIME_AFTER_HARM: Duration = Duration::from_secs(3600);

pub struct Scheduler {
    world: World,
    jobs: BTreeMap<JobName, Job>,
    job_of_pod: HashMap<ObjectName, JobName>,
    /// The jobs to reconcile before the next round, in the order in which they changed.
    changed_jobs: Vec<JobName>,
    /// The nodes whose pods are to be charged afresh before the next round.
    changed_nodes: HashSet<NodeName>,
    /// When jobs are to be reconciled though nothing has changed.
    timers: BTreeSet<(UnixTime, JobName)>,
    teller: Teller,
    /// Whether anything has happened since the last round.
    has_news: bool,
    /// Whether a good policy, or the lack of one, has been in force.
    has_had_policy: bool,
    is_policy_rejected: bool,
    actions: Vec<Action>,
}

impl Default for Scheduler {
    fn default() -> Self {
        let (jobs, job_of_pod, changed_jobs, changed_nodes, timers, teller) = Default::default();
        Self {
            world: World::new(),
            jobs,
            job_of_pod,
            changed_jobs,
            changed_nodes,
            timers,
            teller,
            has_news: false,
            has_had_policy: false,
            is_policy_rejected: false,
            actions: Vec::new(),
        }
    }
}

impl Scheduler {
    /// Notes what an object has become. Changes of different kinds may come in any order.
    pub fn apply(&mut self, change: Change) {
        self.has_news = true;
        let world = &mut self.world;
        match change {
            Change::Pod(name, pod) => self.put_pod(name, pod),
            Change::Node(name, node) => {
                if world.pool.put(&name, node, &mut world.allocator) {
                    self.changed_nodes.insert(name);
                }
            }
            Change::Group(name, group) => {
                if put(&mut world.groups, name.clone(), group) {
                    let gangs = self.jobs.range(&name..).map(|(job, _)| job);
                    self.changed_jobs
                        .extend(gangs.take_while(|it| it.0.starts_with(&*name.0)).cloned());
                }
            }
            Change::Claim(name, volume) => {
                world.pool.are_requests_stale |= put(&mut world.claims, name, volume);
            }
            Change::Volume(name, reach) => {
                world.pool.are_requests_stale |= put(&mut world.volumes, name, reach);
            }
            Change::Policy(text) => self.put_policy(text.as_deref().unwrap_or_default()),
        }
    }

    /// Notes that an action could not be carried out.
    pub fn undo(&mut self, failure: Failure) {
        self.has_news = true;
        let now = self.world.allocator.now();
        let (Failure::Unbound { pods, .. } | Failure::Spared { pods, .. }) = &failure;
        for pod in pods {
            let job = self.job_of_pod.get(&pod.name).and_then(|job| self.jobs.get_mut(job));
            let Some(job) = job else { continue };
            let member = job.members.get_mut(&pod.name).filter(|it| it.pod.uid == pod.uid);
            let Some(member) = member else { continue };
            match &failure {
                Failure::Unbound { .. } if member.pod.node.is_some() => continue,
                Failure::Unbound { why, .. } => {
                    self.world.release(member);
                    member.refuse(format!("a binding was refused: {why}"), now);
                }
                Failure::Spared { some_went, .. } => {
                    member.is_being_evicted = false;
                    job.spared_until =
                        now + if *some_went { SPARE_TIME_AFTER_HARM } else { SPARE_TIME };
                    // It is adopted again as it now is, with any pods that have gone meanwhile.
                    if job.entered.is_some() {
                        job.leave(&mut self.world);
                    }
                }
            }
            self.changed_jobs.push(job.name.clone());
        }
    }

    fn put_pod(&mut self, name: ObjectName, pod: Option<Box<Pod>>) {
        let holding = pod.as_deref().filter(|pod| pod.phase != Phase::Succeeded);
        self.world.pool.follow_pod(&name, holding);
        let pod = pod.filter(|pod| pod.phase != Phase::Succeeded || pod.gang().is_some());
        let new_job = pod.as_ref().map(|pod| pod.job(&name));

        let mut old = None;
        if let Some(job) = self.job_of_pod.remove(&name) {
            old = self.jobs.get_mut(&job).and_then(|job| job.members.remove(&name));
            if let Some(old) = &mut old {
                let next = pod.as_ref().filter(|it| it.uid == old.pod.uid);
                if new_job.as_ref() != Some(&job) || !next.is_some_and(|it| old.is_charged_as(it)) {
                    self.world.release(old);
                    self.changed_nodes
                        .extend(old.node().and_then(|it| self.world.inexact.take(it)));
                }
            }
            self.changed_jobs.push(job);
        }

        let Some((pod, job)) = pod.zip(new_job) else { return };
        let member = match old.filter(|old| old.pod.uid == pod.uid) {
            Some(old) => Member { pod, ..old },
            None => Member::new(pod),
        };
        let entry = self.jobs.entry(job.clone());
        let new = || Job::new(job.clone(), name.namespace.clone());
        entry.or_insert_with(new).members.insert(name.clone(), member);
        self.job_of_pod.insert(name, job.clone());
        self.changed_jobs.push(job);
    }

    fn put_policy(&mut self, text: &str) {
        let policy = Policy::parse(text).map_err(|error| format!("{error:#}"));
        self.is_policy_rejected = policy.is_err();
        match policy {
            Ok(policy) => {
                if policy.levels() != self.world.policy.levels() {
                    self.jobs.values_mut().for_each(|job| job.withdraw(&mut self.world));
                }
                let world = &mut self.world;
                if let Err(error) = policy.apply(&world.policy, &mut world.allocator) {
                    self.actions.push(Action::RejectPolicy(error.to_string()));
                }
                (world.policy, world.policy_fault) = (policy, None);
                self.has_had_policy = true;
            }
            Err(fault) => {
                // To go by the defaults would be to evict work that the operator means to guarantee.
                self.world.policy_fault = (!self.has_had_policy).then(|| fault.clone());
                self.actions.push(Action::RejectPolicy(fault));
            }
        }
        self.changed_jobs.extend(self.jobs.keys().cloned());
    }
}

/// Sets or removes an entry, and says whether that has changed it.
fn put<K: Eq + Hash, V: PartialEq>(map: &mut HashMap<K, V>, key: K, new: Option<V>) -> bool {
    let is_changed = map.remove(&key) != new;
    map.extend(new.map(|value| (key, value)));
    is_changed
}
