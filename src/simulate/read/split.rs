//! Divides what a job asks for among its tasks.

use std::collections::{BTreeSet, HashSet};

use super::amount::{Amount, Kind, Scope};
use crate::simulate::cluster::Cluster;
use crate::{Limits, Quantity, Resource, Resources};

/// One cpu or GPU, in thousandths.
const WHOLE: u64 = 1000;

/// The different kinds of node, for finding how many a job needs.
pub struct NodeSizes(HashSet<(Resources, Option<String>)>);

impl NodeSizes {
    pub fn new(cluster: &Cluster) -> Self {
        Self(cluster.open_groups().map(|g| (g.resources.clone(), g.model.clone())).collect())
    }

    /// The fewest nodes that hold the job's totals, or a few more if they share its GPUs evenly.
    /// It is 1 for a job that cannot be divided so.
    pub fn nodes_for(&self, amounts: &[Amount<'_>], models: &BTreeSet<String>) -> u64 {
        let nodes_of = |node: &Resources| {
            amounts.iter().try_fold(1, |nodes: u64, amount| {
                let has = node.quantity(&amount.measure.resource).thousandths();
                match (amount.quantity.thousandths(), amount.scope) {
                    (each, Scope::Task) => (each <= has).then_some(nodes),
                    (total, _) => (has > 0).then(|| nodes.max(total.div_ceil(has))),
                }
            })
        };
        let mut fewest = u64::MAX;
        for (node, model) in &self.0 {
            if models.is_empty() || model.as_ref().is_some_and(|model| models.contains(model)) {
                fewest = fewest.min(nodes_of(node).unwrap_or(u64::MAX));
            }
            if fewest == 1 {
                return 1;
            }
        }
        let whole = |kind| {
            let amount = amounts.iter().find(|a| a.measure.kind == kind && a.scope != Scope::Task);
            amount.map(|amount| amount.quantity.thousandths() / WHOLE)
        };
        // Each task needs a GPU, or failing that a cpu, of its own.
        let most = whole(Kind::Gpus).or(whole(Kind::Cpus)).unwrap_or(1);
        let most = most.min(Limits::PLACEMENTS as u64);
        if fewest > most {
            return 1;
        }
        let is_even = |nodes: &u64| whole(Kind::Gpus).is_none_or(|gpus| gpus % nodes == 0);
        (fewest..=most.min(2 * fewest)).find(is_even).unwrap_or(fewest)
    }
}

/// Restates what is asked for each cpu in the scope of the cpus.
pub fn multiply_by_cpus(amounts: &mut [Amount<'_>]) -> Result<(), String> {
    let cpus = amounts.iter().find(|amount| amount.measure.kind == Kind::Cpus).copied();
    for amount in amounts.iter_mut().filter(|amount| amount.scope == Scope::Cpu) {
        let resource = &amount.measure.resource;
        let cpus =
            cpus.ok_or_else(|| format!("{resource} is for each cpu, and no cpus are given"))?;
        let product = amount.quantity.thousandths().saturating_mul(cpus.quantity.thousandths());
        (amount.quantity, amount.scope) = (Quantity::from_thousandths(product / WHOLE), cpus.scope);
    }
    Ok(())
}

/// What one task needs.
pub struct Share {
    pub resources: Vec<Resource>,
    /// The GPUs did not divide evenly.
    pub is_rounded_up: bool,
}

/// `unstated` is the scope of the amounts whose heading gives none.
pub fn share(amounts: &[Amount<'_>], tasks: u64, unstated: Scope) -> Result<Share, String> {
    let mut share = Share { resources: Vec::new(), is_rounded_up: false };
    for Amount { measure, quantity, scope } in amounts {
        let scope = if *scope == Scope::Unstated { unstated } else { *scope };
        let asked = quantity.thousandths();
        let each = match (scope, measure.kind) {
            // Whole GPUs stay whole.
            (Scope::Job, Kind::Gpus) if asked % WHOLE == 0 => {
                share.is_rounded_up |= asked % (tasks * WHOLE) != 0;
                asked.div_ceil(tasks * WHOLE) * WHOLE
            }
            (Scope::Job, _) => (asked / tasks).max(1),
            _ => asked,
        };
        let resource = Resource::scalar(&measure.resource, Quantity::from_thousandths(each));
        share.resources.push(resource.map_err(|error| error.to_string())?);
    }
    Ok(share)
}
