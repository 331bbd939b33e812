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
use crate::api::Start;
use crate::cluster::{Bits, GroupId, Groups, Intersection, Position, saturate, widen};
use crate::id::{NodeId, TaskId};
use crate::placement::model::VictimRank;
use crate::resources::{Amount, Name};
use crate::time::Time;

pub(super) struct Prospects {
    /// The agents on which some task may be a victim.
    hosts: Bits,
    /// How many tasks of the first demand fit at most once victims have stopped, on each agent where
    /// victims or stopping tasks may make room for any.
    tasks: Vec<(Position, u64)>,
    roomy: Bits,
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
        let (mut hosts, mut sources) = (Bits::default(), Vec::new());
        let admitted = Intersection::new(job.agents).with(job.masks[0]).to_bits();
        let mut free = |id: TaskId| {
            let (position, task) = (scene.position_of(id), &tasks[id]);
            hosts.insert(position);
            if admitted.get(position) {
                // A part of a device may free more than it holds.
                let is_bounded = task.allotment.fractions.is_empty();
                sources.push((
                    position,
                    is_bounded.then_some(task.member),
                    saturate(task.allotment.freed(name)),
                ));
            }
        };
        let mut evict = |id: TaskId| match tasks[id].whole_gang() {
            Some(gang) => tasks.gang(gang).tasks().for_each(&mut free),
            None => free(id),
        };
        for &member in search.rivals.all() {
            for (names, lists) in tasks.candidates()[&member].lists() {
                let at = names.iter().position(|held| held == name).unwrap_or(0);
                for_each_allowed(search, member, (names, &names[at]), &lists[at], &mut evict);
            }
        }
        let mut freed = vec![0u64; scene.cluster.pages.len()];
        sources.iter().for_each(|&(at, _, amount)| freed[at] = freed[at].saturating_add(amount));
        let mut changing = search.coming[0].clone();
        changing.insert_all(&hosts);
        changing.retain_all(&admitted);
        let need = saturate(job.key.demands[0].shape.need(name).unwrap_or(0)).max(1);
        let mut most_tasks = Vec::new();
        for position in changing.iter() {
            let (spare, at_most) = without_victims(search, position, name);
            let most = freed[position].saturating_add(spare).min(at_most);
            if most >= need {
                most_tasks.push((position, (most / need).min(job.key.tasks())));
                sources.extend((spare > 0).then_some((position, None, spare)));
            }
        }
        let roomy: Bits = most_tasks.iter().rev().map(|most| most.0).collect();
        sources.retain(|&(position, _, amount)| roomy.get(position) && amount > 0);
        let is_whole = job.key.demands[0].shape.part_of_device.is_none() && largest.is_some();
        let mut losses = FxHashMap::default();
        for rival in sources.iter().filter_map(|source| source.1).filter(|_| is_whole) {
            losses
                .entry(rival)
                .or_insert_with(|| search.judge.most_lost(rival, search.rivals.of(rival), name));
        }
        Self { hosts, tasks: most_tasks, roomy, need, sources, losses }
    }

    /// The same for the domains at a depth.
    pub fn by_domain(&self, groups: &Groups, depth: usize) -> FxHashMap<GroupId, u64> {
        let mut sums = FxHashMap::<_, u64>::default();
        self.tasks
            .iter()
            .for_each(|&(at, tasks)| *sums.entry(groups.ancestor(at, depth)).or_default() += tasks);
        if !self.losses.is_empty() {
            for (domain, amount) in self.amounts_by_domain(groups, depth) {
                sums.entry(domain).and_modify(|sum| *sum = (amount / self.need).min(*sum));
            }
        }
        sums
    }

    /// How many fit at most on those of some `agents` that have a possible victim.
    pub fn most_by_victims_in(&self, agents: &Bits) -> u64 {
        self.tasks
            .iter()
            .filter(|most| agents.get(most.0) && self.hosts.get(most.0))
            .map(|most| most.1)
            .sum()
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
        self.hosts.get(position) && (index > 0 || self.roomy.get(position))
    }
}

/// Upper bounds on what the batch could have of `name` on an agent: with no further victim, and with any.
fn without_victims(search: &Search<'_>, position: Position, name: &Name) -> (u64, u64) {
    let (scene, window, free) =
        (search.judge.scene, &search.judge.window, search.free(position, name));
    let has_stops = scene.model.tasks().has_stopping_on(scene.cluster.id_at(position));
    if !(has_stops || scene.bookings.agents().get(position)) {
        return (free, u64::MAX);
    }
    let stopping = scene.model.stopping_on(position).map(|id| scene.task(id).allotment.freed(name));
    let (mut spare, mut largest) = (widen(free) + stopping.sum::<Amount>(), 0);
    for (other, task) in
        scene.bookings.on(position).filter(|(other, _)| window.meets(other, scene.now()))
    {
        let kept = task.allotment.resources.amount(name);
        spare -= if other.kept.start == Start::AfterVictims { kept } else { 0 };
        // The others may run one after another, so only the largest is sure to be in the way.
        largest = kept.max(largest);
    }
    (
        saturate(spare.max(0)),
        saturate((scene.cluster.at(position).total.amount(name) - largest).max(0)),
    )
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
    let (rival, mut rest) = ((member, search.rivals.of(member)), list.range(..));
    let mut verdicts = Vec::new();
    while let Some(&rank) = rest.next().filter(|&&rank| search.judge.is_in_time(|| rank)) {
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
