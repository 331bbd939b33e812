//! The `spread` strategy, and balancing over attribute values.
//!
//! With `spread_over`, the agents that fit are ranked first by how many of the request's tasks run
//! under their value of each attribute, nested in order, and only then by the strategy. Agents
//! without the attribute form one group, and tasks count wherever they run.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use smallvec::SmallVec;

use super::requests::Demand;
use super::search::{Finder, Found};
use crate::cluster::{Bits, Narrowing, Position, ones};
use crate::resources::Facts;
use crate::{Allocator, Strategy};

/// The request's tasks on an agent, all tasks on it, and its position. It only rises in a pass.
type Rank = (u64, usize, Position);

#[derive(Default)]
pub(super) struct Progress {
    load: usize,
    pub position: Position,
    /// Once no agent without a task of the request fits: the others, by ranks that may be stale.
    repeats: Option<BinaryHeap<Reverse<Rank>>>,
}

/// The agents, grouped by the values of some attributes.
pub(in crate::allocator) struct Partition {
    leaf_at: Vec<u32>,
    leaves: Vec<Leaf>,
    groups: usize,
}

/// The agents that agree on all the attributes.
struct Leaf {
    /// Its group at each level.
    path: SmallVec<[u32; 4]>,
    /// Its agents, as the words of a bitset that are not zero.
    words: Vec<(usize, u64)>,
}

fn value_of(facts: &Facts, name: &str) -> Option<String> {
    let field = match name {
        "hostname" => Some(&*facts.hostname),
        "region" => facts.region.as_deref(),
        "zone" => facts.zone.as_deref(),
        _ => None,
    };
    facts.attributes.get(name).map(ToString::to_string).or(field.map(Into::into))
}

impl Partition {
    fn new(allocator: &Allocator, attributes: &[String]) -> Self {
        let (mut groups, mut leaf_of) = (HashMap::new(), HashMap::new());
        let (mut leaf_at, mut leaves) = (vec![0; allocator.fleet.len()], Vec::<Leaf>::new());
        for (position, ledger) in allocator.fleet.ledgers() {
            let mut path = SmallVec::<[u32; 4]>::new();
            for name in attributes {
                let (value, next) =
                    (value_of(&allocator.agents[ledger.agent].facts, name), groups.len());
                path.push(*groups.entry((path.last().copied(), value)).or_insert(next as u32));
            }
            leaf_at[position] = *leaf_of.entry(path.last().copied()).or_insert_with(|| {
                leaves.push(Leaf { path, words: Vec::new() });
                leaves.len() as u32 - 1
            });
            let words = &mut leaves[leaf_at[position] as usize].words;
            match words.last_mut().filter(|word| word.0 == position / 64) {
                Some(word) => word.1 |= 1 << (position % 64),
                None => words.push((position / 64, 1 << (position % 64))),
            }
        }
        Self { leaf_at, leaves, groups: groups.len() }
    }
}

/// One request's tasks by group.
pub(super) struct Groups {
    partition: Arc<Partition>,
    tasks: Vec<u64>,
    /// With one attribute: the agents of the groups that still have the fewest tasks, if known.
    tier: Bits,
    /// The leaves that may still have room, each with its [`Progress::repeats`].
    open: Vec<(usize, Option<BinaryHeap<Reverse<Rank>>>)>,
}

impl Groups {
    pub fn count(&mut self, position: Position) {
        let leaf = &self.partition.leaves[self.partition.leaf_at[position] as usize];
        leaf.path.iter().for_each(|&group| self.tasks[group as usize] += 1);
        leaf.words.iter().for_each(|&(index, word)| self.tier.remove_word(index, word));
    }
}

/// How many partitions are kept between rounds.
const PARTITIONS: usize = 16;

impl Allocator {
    /// Where each running task of the request is.
    fn hosts_of(&self, demand: &Demand) -> impl Iterator<Item = Position> {
        let running = demand.tasks.iter().filter_map(|entry| self.placer.tasks.get(entry.1));
        running.map(|task| self.agents[task.agent].position)
    }

    pub(super) fn groups_of(
        &self,
        demand: &Demand,
        known: &mut HashMap<Vec<String>, Arc<Partition>>,
    ) -> Groups {
        let attributes = &demand.spec.spread_over;
        if known.len() >= PARTITIONS && !known.contains_key(attributes) {
            known.clear();
        }
        let partition = known.entry(attributes.clone());
        let partition =
            partition.or_insert_with(|| Arc::new(Partition::new(self, attributes))).clone();
        let open = (0..partition.leaves.len()).map(|leaf| (leaf, None)).collect();
        let mut groups =
            Groups { tasks: vec![0; partition.groups], tier: Bits::default(), partition, open };
        self.hosts_of(demand).for_each(|position| groups.count(position));
        groups
    }
}

impl Finder<'_> {
    #[inline]
    fn rank(&self, position: Position) -> Rank {
        let tasks = &self.allocator.agents[self.allocator.fleet.agents()[position]].tasks;
        (tasks.count(self.demand.id), tasks.len(), position)
    }

    pub(super) fn spread(&self, progress: &mut Progress) -> Option<Found> {
        if progress.repeats.is_none()
            && let Some(found) = self.fresh(None, progress)
        {
            return Some(found);
        }
        let repeats = progress.repeats.get_or_insert_with(|| {
            let mut hosts: Vec<_> = self.allocator.hosts_of(self.demand).collect();
            hosts.sort_unstable();
            hosts.dedup();
            self.repeats(hosts.into_iter())
        });
        self.least(repeats).map(|(_, found)| found)
    }

    /// The least loaded agent without a task of the request.
    fn fresh(&self, within: Option<&Bits>, progress: &mut Progress) -> Option<Found> {
        let is_fresh = |at| self.rank(at).0 == 0;
        for level in self.allocator.placer.room.loads(progress.load) {
            let start = if level.load == progress.load { progress.position } else { 0 };
            let found = self.sieve.find_through(
                Narrowing::within(&[&level.agents, within.unwrap_or(&level.agents)]),
                start.max(level.first),
                |at| is_fresh(at).then(|| self.try_agent(at))?,
            );
            if let Some((position, _)) = found {
                (progress.load, progress.position) = (level.load, position);
                return found;
            }
        }
        None
    }

    fn repeats(&self, positions: impl Iterator<Item = Position>) -> BinaryHeap<Reverse<Rank>> {
        positions.filter(|&at| self.sieve.passes(at)).map(|at| Reverse(self.rank(at))).collect()
    }

    fn least(&self, repeats: &mut BinaryHeap<Reverse<Rank>>) -> Option<(Rank, Found)> {
        loop {
            let mut first = repeats.peek_mut()?;
            let rank = self.rank(first.0.2);
            if rank != first.0 {
                first.0 = rank;
            } else if let Some(found) = self.try_agent(rank.2) {
                return Some((rank, found));
            } else {
                std::collections::binary_heap::PeekMut::pop(first);
            }
        }
    }

    /// The strategy's choice among `agents`; for `spread`, among those without a task of the request.
    fn unrepeated(&self, agents: &Bits) -> Option<Found> {
        match self.demand.strategy() {
            Strategy::FirstFit => {
                self.sieve.find_through(Narrowing::within(&[agents]), 0, |at| self.try_agent(at))
            }
            Strategy::Pack => self.pack(Some(agents)),
            Strategy::Spread => self.fresh(Some(agents), &mut Progress::default()),
        }
    }

    pub(super) fn balanced(&self, groups: &mut Groups) -> Option<Found> {
        let Groups { partition, tasks, tier, open } = groups;
        if let Some(found) = self.unrepeated(tier) {
            return Some(found);
        }
        let counts =
            |leaf: usize| partition.leaves[leaf].path.iter().map(|&group| tasks[group as usize]);
        loop {
            let (emptiest, _) = *open.iter().min_by(|a, b| counts(a.0).cmp(counts(b.0)))?;
            let is_tied = |leaf: usize| counts(leaf).eq(counts(emptiest));
            let mut agents = Bits::default();
            for (leaf, _) in
                open.iter().filter(|(leaf, repeats)| repeats.is_none() && is_tied(*leaf))
            {
                let words = partition.leaves[*leaf].words.iter().rev();
                words.for_each(|&(index, word)| agents.insert_word(index, word));
            }
            let found = self.unrepeated(&agents).or_else(|| {
                let spreads = self.demand.strategy() == Strategy::Spread;
                let least = open.iter_mut().filter(|entry| spreads && is_tied(entry.0)).filter_map(
                    |(leaf, repeats)| {
                        let positions = partition.leaves[*leaf]
                            .words
                            .iter()
                            .flat_map(|&(i, word)| ones(i, word));
                        self.least(repeats.get_or_insert_with(|| self.repeats(positions)))
                    },
                );
                least.min_by_key(|(rank, _)| *rank).map(|(_, found)| found)
            });
            *tier = if self.demand.spec.spread_over.len() == 1 { agents } else { Bits::default() };
            if found.is_some() {
                return found;
            }
            open.retain(|entry| !is_tied(entry.0));
        }
    }
}
