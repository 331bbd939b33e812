//! The most that victims could bring a gang on each agent, found without trying any.
//!
//! Most searches for victims in a busy cluster fail. One pass over the tasks that might be victims
//! rules out most domains, and most agents in the other domains, before any search is made.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::ops::Bound::{Excluded, Unbounded};

use rustc_hash::FxHashMap;

use super::rules::Losses;
use super::victims::Search;
use crate::cluster::{Bits, GroupId, Groups, Position, saturate, widen};
use crate::id::{NodeId, TaskId};
use crate::placement::model::VictimRank;
use crate::resources::Name;
use crate::time::Time;

pub(super) struct Prospects {
    /// The agents on which some task may be a victim.
    pub hosts: Bits,
    /// By agent, how many more tasks of the first demand fit at most once victims have stopped.
    pub tasks: Vec<u64>,
    /// What one of those needs of its largest name.
    need: u64,
    /// Where that could come from. The rules bound what one rival gives in all, but not the `None`s.
    sources: Vec<(Position, Option<NodeId>, u64)>,
    /// The most of it that each rival could lose, and the side that it is on.
    losses: FxHashMap<NodeId, Losses>,
}

impl Prospects {
    pub fn of(search: &Search<'_>) -> Self {
        let (scene, job) = (search.judge.scene, search.job);
        // A task that asks for nothing is counted in any name, which can only overrate an agent.
        let largest = search.names_by_size(0).first().copied();
        let (tasks, name) = (scene.model.tasks(), largest.unwrap_or(&scene.fairness.mem));
        let (mut hosts, mut freed) = (Bits::default(), vec![0u64; scene.cluster.pages.len()]);
        let mut sources = Vec::new();
        let mut free = |id: TaskId| {
            let (position, task) = (scene.position_of(id), &tasks[id]);
            if job.agents.get(position) && job.masks[0].get(position) {
                let amount = saturate(task.allotment.freed(name));
                freed[position] = freed[position].saturating_add(amount);
                // A part of a device may free more than it holds.
                let is_bounded =
                    task.standing.is_preemptible() && task.allotment.fractions.is_empty();
                sources.push((position, is_bounded.then_some(task.member), amount));
            }
            position
        };
        let mut evict = |id: TaskId| match tasks[id].whole_gang() {
            Some(gang) => tasks.gang(gang).tasks().for_each(|id| hosts.insert(free(id))),
            None => hosts.insert(free(id)),
        };
        for &member in search.rivals.keys() {
            let candidates = tasks.candidates().get(&member);
            for (names, lists) in candidates.into_iter().flat_map(|units| units.lists()) {
                let at = names.iter().position(|held| held == name).unwrap_or(0);
                for_each_allowed(search, member, (names, &names[at]), &lists[at], &mut evict);
            }
        }
        let mut changing: Bits = tasks.stops().keys().copied().map(free).collect();
        changing.insert_all(&hosts);
        let need = saturate(job.key.demands[0].shape.need(name).unwrap_or(0)).max(1);
        for position in changing.iter().filter(|&at| job.agents.get(at) && job.masks[0].get(at)) {
            let free = search.free(position, name);
            let mut most = freed[position].saturating_add(free);
            if most >= need && scene.bookings.agents().get(position) {
                most = most.min(left_by_bookings(search, position, name));
            }
            freed[position] = (most / need).min(job.key.tasks());
            sources.push((position, None, free));
        }
        sources.retain(|&(position, _, amount)| freed[position] > 0 && amount > 0);
        let is_whole = job.key.demands[0].shape.part_of_device.is_none() && largest.is_some();
        let rivals = search.rivals.iter().filter(|_| is_whole);
        let losses = rivals
            .map(|(&rival, &relation)| (rival, search.judge.most_lost(rival, relation, name)));
        Self { hosts, tasks: freed, need, sources, losses: losses.collect() }
    }

    /// The same for each domain at a depth, indexed by group.
    pub fn by_domain(&self, groups: &Groups, depth: usize) -> Vec<u64> {
        let mut sums = vec![0; groups.len()];
        let gaining = self.tasks.iter().enumerate().filter(|(_, tasks)| **tasks > 0);
        gaining.for_each(|(at, tasks)| sums[groups.ancestor(at, depth) as usize] += tasks);
        if !self.losses.is_empty() {
            for (domain, amount) in self.amounts_by_domain(groups, depth) {
                sums[domain as usize] = sums[domain as usize].min(amount / self.need);
            }
        }
        sums
    }

    /// How much of the largest name each domain could come to, with no rival losing more than it may.
    fn amounts_by_domain(&self, groups: &Groups, depth: usize) -> FxHashMap<GroupId, u64> {
        fn add<K: Eq + Hash>(sums: &mut FxHashMap<K, u64>, key: K, amount: u64, most: u64) {
            let sum = sums.entry(key).or_default();
            *sum = sum.saturating_add(amount).min(most);
        }
        let (mut by_rival, mut by_side, mut all) = Default::default();
        for &(position, rival, amount) in &self.sources {
            let domain = groups.ancestor(position, depth);
            match rival {
                Some(rival) => add(&mut by_rival, (domain, rival), amount, self.losses[&rival].own),
                None => add(&mut all, domain, amount, u64::MAX),
            }
        }
        for ((domain, rival), amount) in by_rival {
            let Losses { side, of_side, .. } = self.losses[&rival];
            add(&mut by_side, (domain, side), amount, of_side);
        }
        by_side
            .into_iter()
            .for_each(|((domain, _), amount)| add(&mut all, domain, amount, u64::MAX));
        all
    }

    /// Whether victims may make room on the agent for a task of the demand at `index`.
    pub fn may_help(&self, position: Position, index: usize) -> bool {
        self.hosts.get(position) && (index > 0 || self.tasks[position] > 0)
    }
}

/// How much of `name` an agent has at most beside the bookings that the batch must leave room for.
fn left_by_bookings(search: &Search<'_>, position: Position, name: &Name) -> u64 {
    let (scene, window) = (search.judge.scene, &search.judge.window);
    let booked = scene.bookings.on(position).filter(|(other, _)| window.meets(other, scene.now()));
    // They may run one after another, so only the largest is sure to be in the way.
    let largest = booked.map(|(_, task)| task.allotment.resources.amount(name)).max();
    saturate((scene.cluster.at(position).total.amount(name) - largest.unwrap_or(0)).max(0))
}

/// Visits a task of each unit in a member's list that may be a victim. The units hold `names`, and are
/// listed by what they hold of one `name`.
fn for_each_allowed(
    search: &Search<'_>,
    member: NodeId,
    (names, name): (&[Name], &Name),
    list: &BTreeSet<VictimRank>,
    mut visit: impl FnMut(TaskId),
) {
    let (rival, mut rest) = ((member, search.rivals[&member]), list.range(..));
    let mut verdicts = Vec::new();
    while let Some(&rank) = rest.next() {
        let kind = (rank.grade, rank.amount);
        let known = verdicts.iter().rev().take(16).find(|(other, _)| *other == kind);
        let is_allowed = known.map(|known| known.1).unwrap_or_else(|| {
            let least = (name, widen(rank.amount));
            let is_allowed = search.judge.may_take(rival, rank.grade, names, least);
            verdicts.push((kind, is_allowed));
            is_allowed
        });
        if is_allowed {
            visit(rank.task());
        } else {
            // The rules that refuse this unit refuse the larger ones of its grade too.
            let age = Reverse((Time(0), TaskId::from(0)));
            let last = VictimRank { amount: u64::MAX, age, ..rank };
            rest = list.range((Excluded(last), Unbounded));
        }
    }
}
