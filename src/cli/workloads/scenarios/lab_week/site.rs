//! The lab's nodes, in four pools. A smaller or larger lab has as many blocks, of another size.

use std::collections::BTreeSet;

use fairshard::{
    AgentId, AgentSpec, Allocator, Attributes, Maintenance, Quantity, Resources, Result,
};

use super::{NODES, Run};

#[derive(Clone, Copy, PartialEq)]
pub struct Pool {
    pub model: &'static str,
    nodes: usize,
    blocks: usize,
    nodes_per_rack: usize,
    pub gpus: u32,
    cpus: u32,
}

pub const H100: Pool =
    Pool { model: "h100", nodes: 1280, blocks: 4, nodes_per_rack: 16, gpus: 8, cpus: 128 };
pub const A100: Pool = Pool { model: "a100", nodes: 768, blocks: 3, ..H100 };
pub const GB200: Pool =
    Pool { model: "gb200", nodes: 144, blocks: 1, nodes_per_rack: 18, gpus: 4, cpus: 144 };
pub const CPU: Pool = Pool { model: "cpu", nodes: 96, blocks: 1, gpus: 0, cpus: 192, ..H100 };

#[derive(Clone, Copy)]
pub struct NodeId(pub usize);

pub struct Node {
    name: String,
    attributes: Attributes,
    pub pool: Pool,
    /// It has none while it is down.
    pub agent: Option<AgentId>,
    pub broken_gpus: BTreeSet<u32>,
    pub maintenance: Option<Maintenance>,
}

#[derive(Default)]
pub struct Site {
    /// The size of this lab, as a multiple of the usual one.
    pub scale: f64,
    pub nodes: Vec<Node>,
    pub gpu_racks: Vec<Vec<NodeId>>,
}

impl Site {
    pub fn build(run: &mut Run) -> Result<Self> {
        let mut site = Self { scale: run.agents as f64 / NODES as f64, ..Self::default() };
        // Rounding the running total makes the pools add up to the agents that were asked for.
        let mut total = 0;
        for pool in [H100, A100, GB200, CPU] {
            total += pool.nodes;
            let size = (total * run.agents).div_ceil(NODES) - site.nodes.len();
            for block in 0..pool.blocks {
                site.add_block(&mut run.allocator, pool, block, (size + block) / pool.blocks)?;
            }
        }
        Ok(site)
    }

    fn add_block(&mut self, to: &mut Allocator, pool: Pool, at: usize, size: usize) -> Result<()> {
        let ids = Vec::from_iter((0..size).map(|offset| NodeId(self.nodes.len() + offset)));
        let block = format!("{}-b{at}", pool.model);
        for (rack, members) in ids.chunks(pool.nodes_per_rack).enumerate() {
            let place = format!("model:{};block:{block};rack:{block}-r{rack}", pool.model);
            for id in members {
                let node = self.nodes.push_mut(Node {
                    name: format!("n{}", id.0),
                    attributes: place.parse()?,
                    pool,
                    agent: None,
                    broken_gpus: BTreeSet::new(),
                    maintenance: None,
                });
                node.join(to)?;
            }
            if pool.gpus > 0 {
                self.gpu_racks.push(members.to_vec());
            }
        }
        Ok(())
    }

    /// The nodes in the largest block of a pool, which no gang can exceed.
    pub fn block_size(&self, pool: Pool) -> usize {
        self.nodes.iter().filter(|node| node.pool == pool).count().div_ceil(pool.blocks)
    }

    pub fn gpus(&self) -> Quantity {
        self.nodes.iter().map(|node| node.pool.gpus).sum::<u32>().into()
    }
}

impl Node {
    pub fn resources(&self) -> Result<Resources> {
        let working = (0..self.pool.gpus).filter(|gpu| !self.broken_gpus.contains(gpu));
        let names = Vec::from_iter(working.map(|gpu| format!("g{gpu}"))).join(",");
        let gpus = if names.is_empty() { names } else { format!(";gpu:{{{names}}}") };
        Ok(format!("cpus:{};mem:{}{gpus}", self.pool.cpus, 12_288 * self.pool.cpus).parse()?)
    }

    pub fn join(&mut self, allocator: &mut Allocator) -> Result<()> {
        let spec = AgentSpec::new(&self.name, self.resources()?);
        let agent = allocator.add_agent(spec.attributes(self.attributes.clone()))?;
        self.agent = Some(agent);
        allocator.set_maintenance(agent, self.maintenance)
    }
}
