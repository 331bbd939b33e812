//! The most that victims could bring a gang on each agent, found without trying any.
//!
//! Most searches for victims in a busy cluster fail. One pass over the tasks that might be victims
//! rules out most domains, and most agents in the other domains, before any search is made.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::holdings::{Freed, Holding};
use super::rules::Losses;
use super::victims::Search;
use crate::api::Start;
use crate::cluster::{Bits, GroupId, Groups, Intersection, Position, saturate, widen};
use crate::id::NodeId;
use crate::resources::{Amount, Name};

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
        let name = largest.unwrap_or(&scene.fairness.mem);
        let (mut hosts, mut sources) = (Bits::default(), Vec::new());
        let admitted = Intersection::new(job.agents).with(job.masks[0]).to_bits();
        for &member in search.rivals.all() {
            for holding in &*search.rivals.holdings(member, name) {
                for &Freed { position, amount, is_held } in allowed(search, member, holding) {
                    // Only the first demand is counted, but another may use the agent.
                    if admitted.get(position) {
                        sources.push((position, is_held.then_some(member), amount));
                    } else if job.key.demands.len() == 1 {
                        continue;
                    }
                    hosts.insert(position);
                }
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

/// The tasks of those of a member's units that may be victims.
fn allowed<'h>(
    search: &Search<'_>,
    member: NodeId,
    holding: &'h Holding,
) -> impl Iterator<Item = &'h Freed> {
    let (rival, Holding { names, listed_by, units }) =
        ((member, search.rivals.of(member)), holding);
    // The rules that refuse a unit refuse the larger ones of its grade too. So each grade has a greatest
    // amount that is known to be allowed, and a least that is known not to be.
    let mut bounds = FxHashMap::default();
    let in_time = units.iter().take_while(|alike| search.judge.is_in_time(|| alike.rank));
    let allowed = in_time.filter(move |alike| {
        let (grade, amount) = (alike.rank.grade, alike.rank.amount);
        let (allowed, refused) = bounds.entry(grade).or_insert((None, u64::MAX));
        if Some(amount) > *allowed && amount < *refused {
            match search.judge.may_take(rival, grade, names, (&names[*listed_by], widen(amount))) {
                true => *allowed = Some(amount),
                false => *refused = amount,
            }
        }
        Some(amount) <= *allowed
    });
    allowed.flat_map(|alike| &alike.tasks)
}
