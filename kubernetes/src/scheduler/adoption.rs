//! Charging the pods that are on a node already, whether there is room for them or not.

use fairshard::{Adoption, AgentId, Resource, Resources, TaskId};

use super::job::Job;
use super::member::{Charge, Member};
use super::parts::Minimums;
use super::terms::Terms;
use super::world::World;
use crate::objects::{Owner, Pod};

impl Job {
    /// Adopts each pod in the pool that is not charged yet, and says which pods are stopping.
    pub fn adopt(&mut self, terms: &Terms, minimums: &Minimums, world: &mut World) {
        let spare_time = self.spared_until.saturating_sub(world.allocator.now());
        for member in self.members.values_mut() {
            let Some(agent) = world.agent_of(member) else { continue };
            if member.charge.is_none() {
                self.numbered += 1;
                let name = format!("{}.{}", self.name, self.numbered);
                let adopted = adopt(name, member, agent, terms, minimums, world);
                member.charge = Some(match adopted {
                    Ok(task) => Charge::Task(task),
                    Err(error) => close_node(member, agent, &error, world),
                });
                if let Some(task) = member.task().filter(|_| !spare_time.is_zero()) {
                    world.allocator.spare(task, spare_time).expect("the task runs");
                }
            }
            if let Some(task) = member.task().filter(|_| member.is_stopping()) {
                world.allocator.stopping(task).expect("the task runs");
            }
        }
    }
}

fn adopt(
    name: String,
    member: &Member,
    agent: AgentId,
    terms: &Terms,
    minimums: &Minimums,
    world: &mut World,
) -> fairshard::Result<TaskId> {
    let (pod, now) = (&member.pod, world.allocator.now());
    let ports = free_ports(pod, agent, world);
    if ports.len() < pod.ask.ports.len() {
        world.inexact.extend(member.node().cloned());
    }
    let mut task = Adoption::new(name, agent, pod.ask.with_ports(&ports)?)
        .overcommit()
        .priority(terms.priority)
        .started(pod.started.map_or(now, |time| time.min(now)));
    if terms.is_preemptible {
        task = task.preemptible();
    }
    if pod.gang().is_some() {
        task = task.part(member.part.name()).min_count(minimums.of(member.part));
    }
    if matches!(pod.owner, Owner::Daemon) {
        task = task.permanent();
    } else if let Some(duration) = pod.duration {
        task = task.duration(duration);
    }
    let framework = world.framework(&terms.team)?;
    world.allocator.adopt(framework, task)
}

/// Pods on different addresses can share a port, which the allocator gives to one task only.
fn free_ports(pod: &Pod, agent: AgentId, world: &World) -> Vec<Resource> {
    let is_free = |port: &&Resource| {
        let port = Resources::from((*port).clone());
        world.allocator.agent(agent).is_some_and(|agent| agent.free.contains(&port))
    };
    pod.ask.ports.iter().filter(is_free).cloned().collect()
}

/// A pod that is past one of the allocator's limits runs all the same, so its room must not be given out.
fn close_node(
    member: &Member,
    agent: AgentId,
    error: &fairshard::Error,
    world: &mut World,
) -> Charge {
    tracing::error!("a node takes no more pods, since one of its own cannot be charged: {error}");
    world.allocator.deactivate_agent(agent).expect("the agent exists");
    world.inexact.extend(member.node().cloned());
    Charge::WholeNode
}
