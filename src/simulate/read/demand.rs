//! What the job of a row asks for, and in how many tasks.

use super::amount::{Amount, Kind, Scope};
use super::draft::Remark;
use super::field::Field;
use super::job_cells::JobCells;
use super::layout::ResourceColumn;
use super::nodes::count;
use super::slurm::{self, List};
use super::split::{NodeSizes, multiply_by_cpus, share};
use crate::simulate::cluster::Cluster;
use crate::simulate::trace::{Job, NodeFilter};
use crate::simulate::wording::quoted;
use crate::{Limits, Quantity, Resources};

pub struct DemandReader<'a> {
    /// The resources that the file of nodes gives.
    node_resources: &'a [String],
    node_sizes: NodeSizes,
    lists_slices: bool,
}

/// What a row says of the number of its job's nodes.
#[derive(Clone, Copy)]
enum NodeCount {
    Exactly(u64),
    AtLeast(u64),
    Unstated,
}

impl<'a> DemandReader<'a> {
    pub fn new(cluster: &Cluster, node_resources: &'a [String]) -> Self {
        let lists_slices = slurm::lists_slices(cluster);
        Self { node_resources, node_sizes: NodeSizes::new(cluster), lists_slices }
    }

    /// What the job asks for, with nothing that is zero.
    pub fn amounts<'c>(
        &self,
        cells: JobCells<'c>,
        remarks: &mut Vec<Remark>,
    ) -> Result<Vec<Amount<'c>>, String> {
        let mut amounts: Vec<Amount<'c>> = Vec::new();
        let lists = slurm::Lists::of(cells)?;
        for resource in &cells.layout.resources {
            let measure = &resource.measure;
            if amounts.iter().any(|amount| amount.measure.resource == measure.resource) {
                continue;
            }
            let (mut quantity, scope) = match resource.column {
                _ if cells.is_slurm() => self.in_slurm(cells, &lists, resource, remarks)?,
                Some(at) => (cells.row.number(at, |text| measure.parse(text))?, measure.scope),
                None => continue,
            };
            if measure.counts_gpus() && quantity != Quantity::ZERO {
                quantity = used_of_gpus(cells, quantity)?;
            }
            if quantity == Quantity::ZERO {
                continue;
            }
            if !self.node_resources.contains(&measure.resource) {
                return Err(format!(
                    "the job asks for {}, which the nodes do not give; add it to them, \
                     or leave the jobs' column out with --column HEADING=ignore",
                    quoted(&measure.resource)
                ));
            }
            amounts.push(Amount { measure, quantity, scope });
        }
        if lists.name("shard") && !self.nodes_give("shard") {
            remarks.push(
                "asked for GPU shards, which are ignored as the nodes have no column \"shard\"",
            );
        }
        multiply_by_cpus(&mut amounts)?;
        Ok(amounts)
    }

    fn nodes_give(&self, resource: &str) -> bool {
        self.node_resources.iter().any(|name| name == resource)
    }

    /// What a job was given counts before what it asked for.
    fn in_slurm(
        &self,
        cells: JobCells<'_>,
        lists: &slurm::Lists<'_>,
        ResourceColumn { column, measure }: &ResourceColumn,
        remarks: &mut Vec<Remark>,
    ) -> Result<(Quantity, Scope), String> {
        let mut listed = |list: &List<'_>| {
            let mut amount = list.amount(measure)?;
            if measure.kind != Kind::Gpus {
                return Ok::<_, String>(amount);
            }
            if !self.lists_slices
                && let Some(gpus) = list.with_slices_as_parts(amount)
            {
                remarks.push("had MIG slices, which count as sevenths of a GPU");
                amount = gpus;
            }
            if amount == Quantity::ZERO
                && !self.nodes_give("mps")
                && let Some(gpus) = list.mps_as_gpus()
            {
                remarks.push("had MPS shares, of which 100 count as one GPU");
                amount = gpus;
            }
            Ok(amount)
        };
        let given = listed(&lists.alloc_tres)?;
        if given != Quantity::ZERO {
            return Ok((given, Scope::Job));
        }
        if let Some(column) = *column {
            return cells.row.number(column, |text| slurm::amount(measure, text));
        }
        for (list, scope) in [
            (&lists.alloc_gres, Scope::Job),
            (&lists.req_tres, Scope::Job),
            (&lists.req_gres, Scope::Task),
        ] {
            let amount = listed(list)?;
            if amount != Quantity::ZERO {
                return Ok((amount, scope));
            }
        }
        Ok((Quantity::ZERO, Scope::Job))
    }

    /// Sets the job's tasks and their shape.
    pub fn divide(
        &self,
        cells: JobCells<'_>,
        amounts: &[Amount<'_>],
        filter: &NodeFilter,
        job: &mut Job,
        remarks: &mut Vec<Remark>,
    ) -> Result<(), String> {
        let tasks = cells.layout.field(Field::Tasks);
        let tasks =
            tasks.map(|at| cells.row.number(at.column, |text| count(text, Limits::PLACEMENTS)));
        let unstated = if tasks.is_some() { Scope::Task } else { Scope::Job };
        let mut enough_nodes = |least: u64| {
            let needed = self.node_sizes.nodes_for(amounts, &filter.models);
            if needed > least {
                remarks.push(match least {
                    1 => "split into equal tasks, as too large for one node",
                    _ => "given more nodes than the fewest asked for, as too large for those",
                });
            }
            needed.max(least)
        };
        let nodes = nodes(cells)?;
        job.tasks = match (tasks.transpose()?, nodes) {
            (Some(tasks), _) => tasks as u64,
            (None, NodeCount::Exactly(nodes)) => nodes,
            (None, NodeCount::AtLeast(nodes)) => enough_nodes(nodes),
            (None, NodeCount::Unstated) if cells.layout.splits_jobs() => enough_nodes(1),
            (None, NodeCount::Unstated) => 1,
        };
        job.is_one_per_node = job.tasks > 1 && !matches!(nodes, NodeCount::Unstated);
        let share = share(amounts, job.tasks, unstated)?;
        if share.is_rounded_up {
            remarks.push("rounded up to the same whole number of GPUs on each node");
        }
        job.shape = Resources::new(share.resources).map_err(|error| error.to_string())?;
        Ok(())
    }
}

fn used_of_gpus(cells: JobCells<'_>, gpus: Quantity) -> Result<Quantity, String> {
    let share = cells.optional(Field::GpuShare, |text| match text.parse::<f64>() {
        Ok(0.0) => Ok(1000),
        _ => count(text, 1000),
    })?;
    Ok(Quantity::from_thousandths(
        gpus.thousandths().saturating_mul(share.unwrap_or(1000) as u64) / 1000,
    ))
}

/// Slurm records the fewest nodes that a job asked for, and gives it more if its cpus need them.
fn nodes(cells: JobCells<'_>) -> Result<NodeCount, String> {
    let parse = |text: &str| {
        let nodes = match slurm::count(text) {
            Some(0.0) => return Ok(None),
            Some(nodes) => count(&nodes.to_string(), Limits::PLACEMENTS),
            None => count(text, Limits::PLACEMENTS),
        };
        nodes.map(|nodes| Some(nodes as u64))
    };
    let listed = |field| {
        let nodes = List::of(cells, field)?.nodes().map_or(Ok(None), parse);
        nodes.map_err(|cause| format!("the number of nodes: {cause}"))
    };
    if let Some(nodes) = listed(Field::AllocTres)? {
        return Ok(NodeCount::Exactly(nodes));
    }
    Ok(match cells.optional(Field::Nodes, parse)?.flatten() {
        Some(nodes) if cells.layout.has_least_nodes => NodeCount::AtLeast(nodes),
        Some(nodes) => NodeCount::Exactly(nodes),
        None => listed(Field::ReqTres)?.map_or(NodeCount::Unstated, NodeCount::AtLeast),
    })
}
