//! Why a service's tasks wait, in Swarm's words.

use std::cmp::Reverse;

use super::compose::Mode;
use super::constraint::Constraint;
use super::kind::{CPUS, Kind, MEMORY, PORTS};
use super::node::Node;
use super::ports;
use crate::error::Quoted;
use crate::{Quantity, Resource, Resources};

const NODES_NAMED: usize = 5;

/// A node that the service may run on, as it is after the service's tasks are placed.
pub(super) struct Candidate {
    pub free: Resources,
    /// How many of the service's tasks it runs.
    pub tasks: u64,
}

impl Candidate {
    fn lacks(&self, need: &Resource) -> bool {
        match need.name() {
            PORTS => !self.free.contains(&need.clone().into()),
            name => self.free.quantity(name) < need.quantity(),
        }
    }
}

/// What keeps further tasks, which each need `needs`, off the `candidates`. The resource that most
/// of them lack comes first.
pub(super) fn shortages(needs: &Resources, mode: Mode, candidates: &[Candidate]) -> Vec<String> {
    let mut short: Vec<_> = (needs.iter())
        .map(|need| (candidates.iter().filter(|node| node.lacks(need)).count(), need))
        .filter(|(nodes, _)| *nodes > 0)
        .collect();
    short.sort_by_key(|(nodes, _)| Reverse(*nodes));

    let mut causes = Vec::new();
    if let Mode::Replicated { max_per_node: Some(most), .. } = mode {
        let has_room = |node: &Candidate| !needs.iter().any(|need| node.lacks(need));
        let capped = candidates.iter().filter(|node| node.tasks == most && has_room(node)).count();
        causes.extend(
            (capped > 0).then(|| format!("{} reached max_replicas_per_node", have(capped))),
        );
    }
    causes.extend(short.into_iter().map(|(nodes, need)| shortage(nodes, need, candidates)));
    causes
}

fn shortage(nodes: usize, wanted: &Resource, candidates: &[Candidate]) -> String {
    let nodes = have(nodes);
    let (what, unit) = match wanted.name() {
        PORTS => return format!("{nodes} a host port in use ({} wanted)", ports::describe(wanted)),
        CPUS => ("CPU".into(), ""),
        MEMORY => ("memory".into(), " MiB"),
        name => (Kind::of_resource(name).map_or(name.into(), |kind| kind.to_string()), ""),
    };
    let amounts = || candidates.iter().map(|node| node.free.quantity(wanted.name()));
    let free = Quantity::from_thousandths(
        amounts().map(Quantity::thousandths).fold(0, u64::saturating_add),
    );
    let most = amounts().max().unwrap_or(Quantity::ZERO);
    format!(
        "{nodes} too little {what} ({}{unit} wanted, {free}{unit} free, at most {most}{unit} on \
         one node)",
        wanted.quantity()
    )
}

/// The constraints that rule out any of the `available` nodes. If some constraints rule out every
/// node, only those are named, since nothing else matters until they are met.
pub(super) fn unmet(constraints: &[Constraint], available: &[&Node]) -> Vec<String> {
    let failing = |test: &Constraint| available.iter().filter(|node| !test.admits(node)).count();
    let mut unmet: Vec<_> = constraints.iter().map(|test| (failing(test), &test.text)).collect();
    let is_hopeless = unmet.iter().any(|&(nodes, _)| nodes == available.len());
    unmet.retain(|&(nodes, _)| nodes > 0 && (nodes == available.len() || !is_hopeless));
    let describe = |(nodes, text)| match nodes {
        2.. if is_hopeless => format!("every available node fails [{text}]"),
        _ => format!("{} not meet [{text}]", count(nodes, "does", "do")),
    };
    unmet.into_iter().map(describe).collect()
}

pub(super) fn without_kind(nodes: usize, kind: &Kind) -> Option<String> {
    (nodes > 0).then(|| format!("{} no {kind}", have(nodes)))
}

pub(super) fn only_counted(nodes: usize, kind: &Kind) -> Option<String> {
    (nodes > 0).then(|| format!("{} {kind} as a count and not as names", have(nodes)))
}

pub(super) fn unavailable(nodes: usize) -> Option<String> {
    (nodes > 0).then(|| format!("{} drained, paused or down", count(nodes, "is", "are")))
}

/// Names the nodes on which a global service waits.
pub(super) fn no_room_on<'a>(nodes: impl ExactSizeIterator<Item = &'a Node>) -> String {
    let more = nodes.len().saturating_sub(NODES_NAMED);
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    let names: Vec<_> =
        nodes.take(NODES_NAMED).map(|node| Quoted(node.name()).to_string()).collect();
    format!("no room on {}{more}", names.join(", "))
}

fn have(nodes: usize) -> String {
    count(nodes, "has", "have")
}

fn count(nodes: usize, one: &str, many: &str) -> String {
    if nodes == 1 { format!("1 node {one}") } else { format!("{nodes} nodes {many}") }
}
