//! A lone pod or a gang, as the tasks and the request of one name in the allocator.
//!
//! Nothing here follows events. [`Job::reconcile`] looks at the pods as they are, adopts those that
//! have a node and asks for the rest, so a restart is no special case.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use fairshard::{Adoption, Constraints, Part, Placement, Request};

use super::Binding;
use super::member::{Charge, Member};
use super::terms::Terms;
use super::world::World;
use crate::objects::{Ask, JobName, NodeFilter, NodeName, ObjectName, Owner, Pod, Rules, UnixTime};

pub struct Job {
    pub name: JobName,
    pub namespace: Arc<str>,
    pub members: BTreeMap<ObjectName, Member>,
    /// The terms on which the allocator knows it.
    pub entered: Option<Terms>,
    /// Why none of its pods is asked for.
    pub obstacle: Option<String>,
    /// It is no victim before this, since an eviction has been refused.
    pub spared_until: UnixTime,
    /// Since when it has had pods bound, but too few, and others unbound.
    pub half_bound_since: Option<UnixTime>,
    /// The distinct shapes of its pods. An index into this is the name of a gang's part.
    shapes: Vec<Shape>,
    /// By part, the pods that are asked for, in the order in which they get nodes.
    asked: BTreeMap<usize, VecDeque<ObjectName>>,
    /// The highest number that one of its tasks has had.
    numbered: u64,
}

/// Pods of one shape can take each other's places.
#[derive(PartialEq)]
struct Shape {
    ask: Ask,
    rules: Option<Rules>,
    volumes: Vec<NodeFilter>,
}

/// By part, how many of a gang's pods make up its minimum.
type Minimums = BTreeMap<usize, u64>;

impl Job {
    pub fn new(name: JobName, namespace: Arc<str>) -> Self {
        let (members, entered, obstacle, spared_until, half_bound_since) = Default::default();
        let (shapes, asked, numbered) = Default::default();
        Self {
            name,
            namespace,
            members,
            entered,
            obstacle,
            spared_until,
            half_bound_since,
            shapes,
            asked,
            numbered,
        }
    }

    /// Makes the allocator agree with the pods.
    pub fn reconcile(&mut self, world: &mut World) {
        let terms = self.terms(world);
        if self.entered.as_ref() != Some(&terms) {
            self.leave(world);
        }
        self.entered = Some(terms.clone());
        self.sort_into_parts(world);
        let needed = self.needed(world);
        let minimums = self.minimums(*needed.as_ref().unwrap_or(&u64::MAX), world);
        self.charge(&terms, &minimums, world);
        self.time_half_bound(needed.as_ref().ok().copied(), world);

        let sent = needed.and_then(|needed| {
            let Some(request) = self.request(&terms, needed, &minimums, world)? else {
                self.withdraw(world);
                return Ok(());
            };
            let framework = world.framework(&terms.team)?;
            if world.allocator.request(framework, request.clone()).is_err() {
                // A repair is judged by the minimum that the gang had, so a gang that has grown must
                // be adopted again.
                self.members.values_mut().for_each(|member| world.release(member));
                self.charge(&terms, &minimums, world);
                world.allocator.request(framework, request)?;
            }
            Ok(())
        });
        self.obstacle = sent.err().map(|error| error.to_string());
        if self.obstacle.is_some() {
            self.withdraw(world);
        }
    }

    /// Takes all of it out of the allocator, until it is next reconciled.
    pub fn leave(&mut self, world: &mut World) {
        self.withdraw(world);
        self.members.values_mut().for_each(|member| world.release(member));
        self.entered = None;
    }

    pub fn withdraw(&mut self, world: &mut World) {
        let team = self.entered.as_ref().map(|terms| &terms.team);
        if let Some(framework) = team.and_then(|team| world.allocator.framework_id(&team.0)) {
            // This fails only for a name so long that no request can have had it.
            _ = world.allocator.withdraw(framework, &self.name.0);
        }
        self.asked.clear();
    }

    /// Gives a task that a round has placed to the pod that is next in its part.
    pub fn seat(&mut self, task: &Placement, node: NodeName) -> Option<Binding> {
        let queue = match task.part() {
            Some(part) => self.asked.get_mut(&part.parse().ok()?),
            None => self.asked.values_mut().next(),
        };
        let pod = queue?.pop_front()?;
        let member = self.members.get_mut(&pod)?;
        member.charge = Some(Charge::Task(task.task));
        member.assumed = Some(node.clone());
        self.numbered = self.numbered.max(task.number);
        Some(Binding { pod: member.target(&pod), node })
    }

    /// Finds the shape of each pod that is not charged, and what keeps it from being asked for.
    fn sort_into_parts(&mut self, world: &World) {
        let now = world.allocator.now();
        for member in self.members.values_mut().filter(|member| member.charge.is_none()) {
            let workload = member.pod.workload();
            let claims = workload.iter().flat_map(|workload| &workload.claims);
            let volumes: Result<Vec<_>> = claims.map(|it| world.reach_of(it).cloned()).collect();
            let refusal = member.refusal.as_ref().filter(|refusal| refusal.retry_at > now);
            member.obstacle = (workload.and_then(|workload| workload.fault.clone()))
                .or(volumes.as_ref().err().map(|error| error.to_string()))
                .or(refusal.map(|refusal| refusal.message.clone()));
            let shape = Shape {
                ask: member.pod.ask.clone(),
                rules: workload.map(|workload| workload.rules.clone()),
                volumes: volumes.unwrap_or_default(),
            };
            member.part =
                self.shapes.iter().position(|known| *known == shape).unwrap_or_else(|| {
                    self.shapes.push(shape);
                    self.shapes.len() - 1
                });
        }
    }

    /// The pods that hold room in the pool, and are not on their way out.
    fn running(&self, world: &World) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|it| !it.is_stopping() && world.agent_of(it).is_some())
    }

    /// The pods that could be placed, oldest first, and `worker-9` before `worker-10`.
    fn ready(&self) -> Vec<(&ObjectName, &Member)> {
        let members = self.members.iter();
        let mut ready: Vec<_> =
            members.filter(|(_, it)| it.is_waiting() && it.obstacle.is_none()).collect();
        ready.sort_by_key(|(pod, member)| (member.pod.created, pod.name.len()));
        ready
    }

    fn minimums(&self, needed: u64, world: &World) -> Minimums {
        let ready = self.ready().into_iter().map(|(_, member)| member);
        let mut minimums = Minimums::new();
        for (member, _) in self.running(world).chain(ready).zip(0..needed) {
            *minimums.entry(member.part).or_default() += 1;
        }
        minimums
    }

    /// Adopts each pod that is on a node of the pool and is not charged yet.
    fn charge(&mut self, terms: &Terms, minimums: &Minimums, world: &mut World) {
        let (now, is_gang) = (world.allocator.now(), self.gang().is_some());
        for member in self.members.values_mut() {
            let Some(place) = member.node().zip(world.agent_of(member)) else { continue };
            if member.charge.is_none() {
                self.numbered += 1;
                let name = format!("{}.{}", self.name, self.numbered);
                let minimum = is_gang.then(|| minimums.get(&member.part).copied().unwrap_or(0));
                member.charge =
                    Some(world.adopt(&terms.team, place, &member.pod.ask, |resources| {
                        let task = describe(
                            Adoption::new(name, place.1, resources),
                            &member.pod,
                            terms,
                            now,
                        );
                        match minimum {
                            Some(least) => task.part(member.part.to_string()).min_count(least),
                            None => task,
                        }
                    }));
                if let Some(task) = member.task().filter(|_| self.spared_until > now) {
                    world.allocator.spare(task, self.spared_until - now).expect("the task runs");
                }
            }
            if let Some(task) = member.task().filter(|_| member.is_stopping()) {
                world.allocator.stopping(task).expect("the task runs");
            }
        }
    }

    fn time_half_bound(&mut self, needed: Option<u64>, world: &World) {
        let bound = self.running(world).filter(|member| member.pod.node.is_some()).count() as u64;
        // A gang that only lacks pods may be winding down, and is left alone.
        let is_half_bound = needed.is_some_and(|needed| (1..needed).contains(&bound))
            && self.live().any(|member| member.pod.node.is_none());
        let since = self.half_bound_since.unwrap_or(world.allocator.now());
        self.half_bound_since = is_half_bound.then_some(since);
    }

    /// The request for the pods that are ready, if any is.
    fn request(
        &mut self,
        terms: &Terms,
        needed: u64,
        minimums: &Minimums,
        world: &World,
    ) -> Result<Option<Request>> {
        let (ready, running) = (self.ready(), self.running(world).count() as u64);
        let Some(oldest) = ready.first().map(|(_, member)| member.pod.created) else {
            return Ok(None);
        };
        if let Some(fault) = &world.policy_fault {
            bail!("the policy cannot be read: {fault}");
        }
        self.team(world)?;
        let present = running + ready.len() as u64;
        let cause = self.live().filter(|it| it.is_waiting()).find_map(|it| it.obstacle.as_ref());
        let cause = cause.map(|cause| format!("; for another, {cause}")).unwrap_or_default();
        ensure!(present >= needed, "its gang needs {needed} pods, and {present} can start{cause}");

        let mut asked = BTreeMap::<usize, VecDeque<ObjectName>>::new();
        for (pod, member) in &ready {
            asked.entry(member.part).or_default().push_back((*pod).clone());
        }
        let mut request = match self.gang() {
            None => self.lone_request(ready[0].1, world)?,
            Some(_) => self.gang_request(&asked, minimums, world)?,
        };
        if (1..needed).contains(&running) {
            request = request.repair();
        }
        if terms.is_preemptible {
            request = request.preemptible();
        }
        let durations: Option<Vec<_>> = ready.iter().map(|(_, it)| it.pod.duration).collect();
        if let Some(longest) = durations.into_iter().flatten().max() {
            request = request.duration(longest);
        }
        let evicts = self.workloads().all(|workload| workload.evicts);
        self.asked = asked;
        Ok(Some(
            request
                .priority(terms.priority)
                .evicts(evicts)
                .since(oldest.min(world.allocator.now())),
        ))
    }

    fn lone_request(&self, member: &Member, world: &World) -> Result<Request> {
        let shape = &self.shapes[member.part];
        let request = Request::new(&*self.name.0, shape.ask.with_ports(|_| true)?)
            .constraints(self.constraints(shape, [member], world)?);
        Ok(shape.tolerated(world).fold(request, Request::tolerates))
    }

    /// Every gang is elastic, so that pods beyond its minimum can join it later.
    fn gang_request(
        &self,
        asked: &BTreeMap<usize, VecDeque<ObjectName>>,
        minimums: &Minimums,
        world: &World,
    ) -> Result<Request> {
        let mut parts = Vec::new();
        for (index, pods) in asked {
            let (shape, members) =
                (&self.shapes[*index], pods.iter().map(|pod| &self.members[pod]));
            let part = Part::new(index.to_string(), shape.ask.with_ports(|_| true)?)
                .count(pods.len() as u64)
                .min_count(minimums.get(index).copied().unwrap_or(0))
                .constraints(self.constraints(shape, members, world)?);
            parts.push(shape.tolerated(world).fold(part, Part::tolerates));
        }
        self.with_topology(Request::of_parts(&*self.name.0, parts), world)
    }

    fn constraints<'a>(
        &self,
        shape: &Shape,
        members: impl IntoIterator<Item = &'a Member>,
        world: &World,
    ) -> Result<Constraints> {
        let workloads = members.into_iter().filter_map(|member| member.pod.workload());
        let labels: Vec<_> = workloads.map(|workload| &workload.labels).collect();
        let unrepelled = world.pool.unrepelled(&self.namespace, &labels);
        let own = shape.rules.iter().flat_map(|rules| &rules.filters);
        NodeFilter::compile(own.chain(&shape.volumes).chain([&unrepelled]))
    }
}

impl Shape {
    fn tolerated(&self, world: &World) -> impl Iterator<Item = String> {
        self.rules.iter().flat_map(|rules| world.pool.tolerated(rules))
    }
}

/// Adds what a pod says of itself to its adoption.
fn describe(task: Adoption, pod: &Pod, terms: &Terms, now: UnixTime) -> Adoption {
    let task = task.priority(terms.priority).started(pod.started.map_or(now, |time| time.min(now)));
    let task = if terms.is_preemptible { task.preemptible() } else { task };
    match (&pod.owner, pod.duration) {
        (Owner::Daemon, _) => task.permanent(),
        (_, Some(duration)) => task.duration(duration),
        (_, None) => task,
    }
}
