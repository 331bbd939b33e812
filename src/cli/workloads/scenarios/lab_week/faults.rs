//! Nodes and GPUs that fail and return, and racks that are serviced.

use std::time::Duration;

use fairshard::{Allocator, Maintenance, Placement, Result};
use fastrand::Rng;

use super::site::NodeId;
use super::{DAY, Event, HOUR, Lab};

/// So many nodes fail each day, and as many GPUs.
const FAILURES_PER_DAY: f64 = 8.0;
const SERVICE_INTERVAL: Duration = Duration::from_hours(6);
const SERVICE_TIME: Duration = Duration::from_hours(2);
const NOTICE: Duration = DAY;
/// Faults scale with the lab only down to this, so that a small lab still meets every kind.
const LEAST_SCALE: f64 = 0.25;

pub enum Fault {
    NodeFails { node: NodeId, outage: Duration },
    NodeReturns(NodeId),
    GpuFails { node: NodeId, gpu: u32 },
    GpuReturns { node: NodeId, gpu: u32 },
    ServiceAnnounced(NodeId, Maintenance),
    ServiceBegins(NodeId),
}

impl Lab {
    pub fn plan_faults(&mut self, dice: &mut Rng) {
        let scale = self.site.scale.max(LEAST_SCALE);
        let end = self.end;
        let mut racks = self.site.gpu_racks.clone();
        let nodes = racks.concat();
        let mut plan = |time, fault| self.schedule(time, Event::Fault(fault));
        for _ in 0..(FAILURES_PER_DAY * scale * end.div_duration_f64(DAY)) as usize {
            let (node, outage) = (nodes[dice.usize(..nodes.len())], HOUR * dice.u32(2..=12));
            plan(end.mul_f64(dice.f64()), Fault::NodeFails { node, outage });

            let (node, gpu) = (nodes[dice.usize(..nodes.len())], dice.u32(..4));
            let time = end.mul_f64(dice.f64());
            plan(time, Fault::GpuFails { node, gpu });
            plan(time + HOUR * dice.u32(4..=24), Fault::GpuReturns { node, gpu });
        }
        dice.shuffle(&mut racks);
        let starts = (0..).map(|number| 2 * DAY + SERVICE_INTERVAL.div_f64(scale) * number);
        for (start, rack) in starts.take_while(|&start| start < end).zip(racks) {
            let window = Maintenance::new(start, Some(SERVICE_TIME));
            for node in rack {
                plan(start - NOTICE, Fault::ServiceAnnounced(node, window));
                plan(start, Fault::ServiceBegins(node));
            }
        }
    }

    pub fn suffer(&mut self, allocator: &mut Allocator, fault: Fault) -> Result<()> {
        match fault {
            Fault::NodeFails { node, outage } => {
                let Some(agent) = self.site.nodes[node.0].agent.take() else { return Ok(()) };
                self.schedule(self.now + outage, Event::Fault(Fault::NodeReturns(node)));
                let lost = allocator.remove_agent_and_requeue(agent)?.tasks;
                lost.iter().try_for_each(|task| self.lose(allocator, task.task))
            }
            Fault::NodeReturns(node) => self.site.nodes[node.0].join(allocator),
            Fault::GpuFails { node, gpu } => {
                self.site.nodes[node.0].broken_gpus.insert(gpu);
                self.resize(allocator, node)
            }
            Fault::GpuReturns { node, gpu } => {
                self.site.nodes[node.0].broken_gpus.remove(&gpu);
                self.resize(allocator, node)
            }
            Fault::ServiceAnnounced(node, window) => {
                let node = &mut self.site.nodes[node.0];
                node.maintenance = Some(window);
                node.agent.map_or(Ok(()), |agent| allocator.set_maintenance(agent, Some(window)))
            }
            Fault::ServiceBegins(node) => {
                let Some(agent) = self.site.nodes[node.0].agent else { return Ok(()) };
                let tasks = allocator.tasks_on(agent)?;
                self.interrupt(allocator, &tasks)
            }
        }
    }

    fn resize(&mut self, allocator: &mut Allocator, node: NodeId) -> Result<()> {
        let node = &self.site.nodes[node.0];
        let Some(agent) = node.agent else { return Ok(()) };
        let disrupted = allocator.resize_agent(agent, node.resources()?)?.tasks;
        self.interrupt(allocator, &disrupted)
    }

    /// The tasks are all on one node, which has room for only one task of any gang.
    fn interrupt(&mut self, allocator: &mut Allocator, tasks: &[Placement]) -> Result<()> {
        for task in tasks {
            allocator.requeue(task.task)?;
            self.lose(allocator, task.task)?;
        }
        Ok(())
    }
}
