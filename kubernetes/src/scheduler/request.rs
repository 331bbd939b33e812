//! The request for a job's waiting pods.

use anyhow::{Result, bail, ensure};
use fairshard::{Constraints, Part, Request, Resources};

use super::job::{Asked, Job};
use super::parts::{Minimums, PartId};
use super::terms::Terms;
use super::world::World;
use crate::objects::{NodeFilter, ObjectName};

/// What each pod of a part needs of a node.
struct Needs {
    resources: Resources,
    constraints: Constraints,
    tolerated: Vec<String>,
}

impl Job {
    /// The error says why the pods must wait without being asked for.
    pub fn request(
        &self,
        asked: &Asked,
        terms: &Terms,
        needed: u64,
        minimums: &Minimums,
        world: &World,
    ) -> Result<Request> {
        let pods = || asked.values().flatten().map(|name| &self.members[name].pod);
        let running = self.running(world).count() as u64;
        self.check_may_start(running + pods().count() as u64, needed, world)?;

        let mut request = match asked.first_key_value() {
            Some((&part, pods)) if self.gang().is_none() => {
                let Needs { resources, constraints, tolerated } = self.needs(part, pods, world)?;
                let request = Request::new(&*self.name.0, resources).constraints(constraints);
                tolerated.into_iter().fold(request, Request::tolerates)
            }
            _ => self.gang_request(asked, minimums, world)?,
        };
        if (1..needed).contains(&running) {
            request = request.repair();
        }
        if terms.is_preemptible {
            request = request.preemptible();
        }
        let durations: Option<Vec<_>> = pods().map(|pod| pod.duration).collect();
        if let Some(longest) = durations.into_iter().flatten().max() {
            request = request.duration(longest);
        }
        // The API server's clock may be ahead of this one.
        let since = pods().map(|pod| pod.created).fold(world.allocator.now(), Ord::min);
        let evicts = self.workloads().all(|workload| workload.evicts);
        Ok(request.priority(terms.priority).evicts(evicts).since(since))
    }

    fn check_may_start(&self, present: u64, needed: u64, world: &World) -> Result<()> {
        if let Some(fault) = &world.policy_fault {
            bail!("the policy cannot be read: {fault}");
        }
        self.team(world)?;
        let cause = self.live().filter(|it| it.is_waiting()).find_map(|it| it.obstacle.as_ref());
        let cause = cause.map(|cause| format!("; for another, {cause}")).unwrap_or_default();
        ensure!(present >= needed, "its gang needs {needed} pods, and {present} can start{cause}");
        Ok(())
    }

    /// Every gang is elastic, so that pods beyond its minimum can join it later.
    fn gang_request(&self, asked: &Asked, minimums: &Minimums, world: &World) -> Result<Request> {
        let mut parts = Vec::new();
        for (&id, pods) in asked {
            let Needs { resources, constraints, tolerated } = self.needs(id, pods, world)?;
            let part = Part::new(id.name(), resources)
                .count(pods.len() as u64)
                .min_count(minimums.of(id))
                .constraints(constraints);
            parts.push(tolerated.into_iter().fold(part, Part::tolerates));
        }
        self.with_topology(Request::of_parts(&*self.name.0, parts), world)
    }

    fn needs<'a>(
        &self,
        part: PartId,
        pods: impl IntoIterator<Item = &'a ObjectName>,
        world: &World,
    ) -> Result<Needs> {
        let shape = &self.parts[part];
        let workloads = pods.into_iter().filter_map(|name| self.members[name].pod.workload());
        let labels: Vec<_> = workloads.map(|workload| &workload.labels).collect();
        let unrepelled = world.pool.unrepelled(&self.namespace, &labels);
        let own = shape.rules.iter().flat_map(|rules| &rules.filters);
        Ok(Needs {
            resources: shape.ask.with_ports(&shape.ask.ports)?,
            constraints: NodeFilter::compile(own.chain(&shape.volumes).chain([&unrepelled]))?,
            tolerated: shape.rules.iter().flat_map(|rules| world.pool.tolerated(rules)).collect(),
        })
    }
}
