//! A lone pod or a gang, as the tasks and the request of one name in the allocator.
//!
//! Nothing here follows events. [`Job::reconcile`] looks at the pods as they are, adopts those that
//! have a node and asks for the rest, so a restart is no special case.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use fairshard::Placement;

use super::Binding;
use super::member::{Charge, Member};
use super::parts::{Minimums, PartId, Parts, Shape};
use super::terms::Terms;
use super::world::World;
use crate::objects::{JobName, NodeName, ObjectName, UnixTime};

pub struct Job {
    pub name: JobName,
    pub namespace: Arc<str>,
    pub members: BTreeMap<ObjectName, Member>,
    pub parts: Parts,
    /// The terms on which the allocator knows it.
    pub entered: Option<Terms>,
    /// The highest number that one of its tasks has had.
    pub numbered: u64,
    /// Why none of its pods is asked for.
    pub obstacle: Option<String>,
    /// It is no victim before this, since an eviction has been refused.
    pub spared_until: UnixTime,
    /// Since when it has had pods bound, but too few, and others unbound.
    pub half_bound_since: Option<UnixTime>,
    asked: Asked,
}

/// By part, the pods that are asked for, in the order in which they get nodes.
pub type Asked = BTreeMap<PartId, VecDeque<ObjectName>>;

impl Job {
    pub fn new(name: JobName, namespace: Arc<str>) -> Self {
        Self {
            name,
            namespace,
            members: BTreeMap::new(),
            parts: Parts::default(),
            entered: None,
            numbered: 0,
            obstacle: None,
            spared_until: UnixTime::ZERO,
            half_bound_since: None,
            asked: Asked::new(),
        }
    }

    /// Makes the allocator agree with the pods.
    pub fn reconcile(&mut self, world: &mut World) {
        let terms = self.terms(world);
        if self.entered.as_ref() != Some(&terms) {
            self.leave(world);
            self.entered = Some(terms.clone());
        }
        self.sort_into_parts(world);
        let needed = self.needed(world);
        // While a gang's size is not known, it is taken to need all of its pods.
        let minimums = self.minimums(*needed.as_ref().unwrap_or(&u64::MAX), world);
        self.adopt(&terms, &minimums, world);
        self.time_half_bound(needed.as_ref().ok().copied(), world);

        let asking = needed.and_then(|needed| self.ask(&terms, needed, &minimums, world));
        self.obstacle = asking.err().map(|error| error.to_string());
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
            Some(name) => self.asked.get_mut(&PartId::named(name)?),
            None => self.asked.values_mut().next(),
        };
        let pod = queue?.pop_front()?;
        let member = self.members.get_mut(&pod)?;
        member.charge = Some(Charge::Task(task.task));
        member.assumed = Some(node.clone());
        self.numbered = self.numbered.max(task.number);
        Some(Binding { pod: member.target(&pod), node })
    }

    /// The pods that hold room in the pool, and are not on their way out.
    pub fn running(&self, world: &World) -> impl Iterator<Item = &Member> {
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

    /// Finds the part of each pod that is not charged, and what keeps it from being asked for.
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
            member.part = self.parts.with_shape(Shape {
                ask: member.pod.ask.clone(),
                rules: workload.map(|workload| workload.rules.clone()),
                volumes: volumes.unwrap_or_default(),
            });
        }
    }

    /// The minimum is made of the pods that run, and then of the oldest that are ready.
    fn minimums(&self, needed: u64, world: &World) -> Minimums {
        let ready = self.ready().into_iter().map(|(_, member)| member);
        let mut minimums = Minimums::default();
        for (member, _) in self.running(world).chain(ready).zip(0..needed) {
            minimums.count(member.part);
        }
        minimums
    }

    fn time_half_bound(&mut self, needed: Option<u64>, world: &World) {
        let bound = self.running(world).filter(|member| member.pod.node.is_some()).count() as u64;
        // A gang that only lacks pods may be winding down, and is left alone.
        let is_half_bound = needed.is_some_and(|needed| (1..needed).contains(&bound))
            && self.live().any(|member| member.pod.node.is_none());
        let since = self.half_bound_since.unwrap_or(world.allocator.now());
        self.half_bound_since = is_half_bound.then_some(since);
    }

    /// Asks for the pods that are ready. A request that is sent again keeps its place and its booking.
    fn ask(
        &mut self,
        terms: &Terms,
        needed: u64,
        minimums: &Minimums,
        world: &mut World,
    ) -> Result<()> {
        let mut asked = Asked::new();
        for (pod, member) in self.ready() {
            asked.entry(member.part).or_default().push_back(pod.clone());
        }
        if asked.is_empty() {
            self.withdraw(world);
            return Ok(());
        }
        let request = self.request(&asked, terms, needed, minimums, world)?;
        let framework = world.framework(&terms.team)?;
        if world.allocator.request(framework, request.clone()).is_err() {
            // The allocator judges a repair by the minimum that the gang had, so a gang whose minimum
            // has grown must be adopted again.
            self.members.values_mut().for_each(|member| world.release(member));
            self.adopt(terms, minimums, world);
            world.allocator.request(framework, request)?;
        }
        self.asked = asked;
        Ok(())
    }
}
