//! What holds for a job as a whole: its team, its priority, how many pods it needs, and where.

use anyhow::{Context, Result, bail, ensure};
use fairshard::Request;

use super::job::Job;
use super::member::Member;
use super::world::World;
use crate::objects::{Group, Membership, Phase, Size, TeamName, Workload};

/// The team that is charged for the pods of other schedulers. No label or namespace has this name.
const OTHERS: &str = "_others";

/// What all tasks of a gang must agree in.
#[derive(Clone, PartialEq)]
pub struct Terms {
    pub team: TeamName,
    pub priority: i32,
    pub is_preemptible: bool,
}

impl Job {
    /// The pods that have not finished.
    pub fn live(&self) -> impl Iterator<Item = &Member> {
        self.members.values().filter(|member| member.pod.phase != Phase::Succeeded)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.live().filter_map(|member| member.pod.workload())
    }

    pub fn gang(&self) -> Option<&Membership> {
        self.members.values().next()?.pod.gang()
    }

    fn group<'a>(&self, world: &'a World) -> Option<&'a Group> {
        world.groups.get(self.gang()?.group.as_ref()?)
    }

    /// Pods that run in a team which they may not use are charged to their namespace.
    pub fn terms(&self, world: &World) -> Terms {
        let Some(priority) = self.workloads().map(|workload| workload.priority).max() else {
            return Terms { team: TeamName(OTHERS.into()), priority: 0, is_preemptible: false };
        };
        Terms {
            team: self.team(world).unwrap_or_else(|_| TeamName(self.namespace.clone())),
            priority,
            is_preemptible: self.workloads().all(|workload| workload.is_preemptible),
        }
    }

    pub fn team(&self, world: &World) -> Result<TeamName> {
        let of_group = self.group(world).and_then(|group| group.queue.as_deref());
        let mut queues = self.workloads().filter_map(|it| it.queue.as_deref()).chain(of_group);
        let queue = queues.next();
        ensure!(queues.all(|other| Some(other) == queue), "its gang names several queues");
        world.policy.team(&self.namespace, queue)
    }

    /// How many of its pods must run for any to be of use.
    pub fn needed(&self, world: &World) -> Result<u64> {
        let Some(gang) = self.gang() else { return Ok(1) };
        let group = self.group(world);
        match (&gang.group, group) {
            (Some(name), None) => bail!("it waits for {name} to be made"),
            (_, Some(Group { fault: Some(fault), .. })) => bail!("{fault}"),
            _ => {}
        }
        let size = gang.size.as_ref().or(group.and_then(|group| group.size.as_ref()));
        let done = || self.members.values().filter(|member| member.pod.phase == Phase::Succeeded);
        let needed = match size.context("its gang has no size")? {
            Size::Pods(pods) => {
                // Pods that an earlier run has left under the same name do not stand in for new ones.
                let has_begun = self.live().any(|member| member.node().is_some());
                let is_of_this_run = |done: &&Member| {
                    let maker = done.pod.workload().and_then(|it| it.controller.as_ref());
                    let is_shared = |live: &Workload| live.controller.as_ref() == maker;
                    has_begun || (maker.is_some() && self.workloads().any(is_shared))
                };
                pods.saturating_sub(done().filter(is_of_this_run).count() as u64)
            }
            Size::Stages(stages) => {
                let is_staged = group.is_some_and(|group| group.is_staged);
                let of_stages = stages.iter().map(|(stage, pods)| {
                    let is_in = |it: &&Member| it.pod.gang().is_some_and(|it| it.stage == *stage);
                    let is_due = !is_staged || self.live().any(|member| is_in(&member));
                    if is_due {
                        pods.saturating_sub(done().filter(is_in).count() as u64)
                    } else {
                        0
                    }
                });
                of_stages.fold(0, u64::saturating_add)
            }
        };
        Ok(needed.max(1))
    }

    /// Holds the whole gang to the narrowest levels that any of it names.
    pub fn with_topology(&self, mut request: Request, world: &World) -> Result<Request> {
        let (policy, of_group) = (&world.policy, self.group(world).map(|group| &group.topology));
        let (mut required, mut preferred) = (None, None);
        for topology in self.workloads().map(|workload| &workload.topology).chain(of_group) {
            required =
                required.max(topology.required.as_ref().map(|it| policy.depth(it)).transpose()?);
            preferred =
                preferred.max(topology.preferred.as_ref().and_then(|it| policy.depth(it).ok()));
        }
        if let Some(depth) = required {
            request = request.required_level(&policy.levels()[depth]);
        }
        if let Some(depth) = preferred.filter(|_| preferred > required) {
            request = request.preferred_level(&policy.levels()[depth]);
        }
        Ok(request)
    }
}
