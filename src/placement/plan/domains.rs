//! How many tasks of one shape fit in each domain of the topology.
//!
//! A shape of which an agent takes few tasks, as of most that ask for GPUs, is counted from the index, 64
//! agents at a time. The counts of any other are kept during rounds, and catch up with the agents that
//! have changed. So a gang costs a pass over the domains that it chooses among, and not over the agents.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::sums::{MOST_OF_AN_AGENT, Sums};
use super::{Finder, Job, Trial, allowed_domains};
use crate::Role;
use crate::cluster::{Bits, GroupId, Groups, Position, saturate};
use crate::placement::bookings::{Budget, Moment, Precedence, Spent, Window};
use crate::placement::model::Demand;
use crate::recent::Recent;
use crate::time::RunTime;

/// So many shapes keep their counts.
const KEPT_COUNTS: usize = 32;

/// A shape is counted from the index if no agent takes more tasks than this, and if at most one agent in so
/// many needs a closer look.
const FEW: u64 = 16;

/// A job that is confined to no more agents than this is counted agent by agent.
const COUNTED_ONE_BY_ONE: usize = 512;

/// Counts for the whole cluster.
enum Base {
    Sums(Arc<Sums>),
    Layers(Layers),
}

struct Layers {
    /// The agents that take a task, those that take a second, and so on.
    agents: Vec<Bits>,
    groups: Arc<Groups>,
}

impl Layers {
    fn of_group(&self, group: GroupId) -> u64 {
        let (layers, mut tasks) = (&self.agents[..], 0);
        let Some((first, last)) = layers.first().zip(layers.last()) else { return 0 };
        for &(at, word) in self.groups.get(group).agents.words() {
            tasks += match first.word(at) & word {
                0 => 0,
                // Most racks are full or empty.
                agents if last.word(at) & word == agents => {
                    layers.len() as u32 * agents.count_ones()
                }
                _ => layers.iter().map(|layer| (layer.word(at) & word).count_ones()).sum(),
            };
        }
        tasks.into()
    }

    /// Lowers an agent's count to so many `tasks`.
    fn lower(&mut self, position: Position, tasks: u64) {
        self.agents.iter_mut().skip(tasks as usize).for_each(|layer| layer.remove(position));
    }
}

impl Base {
    #[inline(always)]
    fn of_group(&self, group: GroupId) -> u64 {
        match self {
            Self::Sums(sums) => sums.of_group(group),
            Self::Layers(layers) => layers.of_group(group),
        }
    }
}

/// Counts for the whole cluster, or none, and how those of some groups differ from them.
#[derive(Default)]
pub struct DomainCounts {
    base: Option<Base>,
    changes: FxHashMap<GroupId, i64>,
    /// Changes are counted down to this level of the topology, and not for narrower groups.
    depth: usize,
}

impl DomainCounts {
    /// Replaces an agent's count, which may be done once. Layers can only lower it.
    fn set(&mut self, position: Position, tasks: u64, groups: &Groups) {
        let before = match &mut self.base {
            Some(Base::Layers(layers)) => return layers.lower(position, tasks),
            Some(Base::Sums(sums)) => sums.of_agent(position),
            None => 0,
        };
        let change = tasks.min(MOST_OF_AN_AGENT) as i64 - before as i64;
        for depth in (0..=self.depth).take_while(|_| change != 0) {
            let group = groups.ancestor(position, depth);
            *self.changes.entry(group).or_default() += change;
        }
    }

    /// Sets those of the `agents` that lie in some `domains` of one level.
    fn set_within(
        &mut self,
        domains: &[GroupId],
        agents: &Bits,
        finder: &Finder<'_>,
        groups: &Groups,
    ) {
        for position in domains.iter().flat_map(|&domain| groups.get(domain).agents.among(agents)) {
            self.set(position, finder.capacity(position), groups);
        }
    }

    /// No agent's count is higher, if that is known.
    pub fn most_on_an_agent(&self) -> Option<u64> {
        let Some(Base::Layers(layers)) = &self.base else { return None };
        Some(layers.agents.len() as u64)
    }

    #[inline(always)]
    pub fn of(&self, group: GroupId) -> u64 {
        let base = match &self.base {
            Some(base) => base.of_group(group),
            None => 0,
        };
        if self.changes.is_empty() {
            base
        } else {
            base.saturating_add_signed(self.changes.get(&group).copied().unwrap_or(0))
        }
    }
}

/// A demand, its request's `max_per_agent`, and whose reservations it may use.
type Shape = (Demand, Option<u64>, Option<Role>);

fn shape_of(job: &Job<'_>, index: usize) -> Shape {
    let demand = Demand { part: 0, tasks: 0, preference: None, ..job.key.demands[index].clone() };
    (demand, job.key.max_per_agent, job.key.reserved_to.clone())
}

#[derive(Default)]
pub(super) struct DomainCache(Recent<Shape, Arc<Sums>, KEPT_COUNTS>);

/// The counts for the demand at `index`, quota aside. They hold within the domains of the required
/// level that the batch may use, and that have room for the demand.
pub fn domain_counts(
    trial: &Trial<'_>,
    job: &Job<'_>,
    index: usize,
    groups: &Groups,
) -> DomainCounts {
    let (tasks, mut domains) =
        (job.key.demands[index].tasks, allowed_domains(trial.scene, job, groups));
    keep_likely(&mut domains, trial, (job, index), groups, |_, count| count >= tasks)
}

/// Keeps those of some `domains` of one level that are likely with their counts for the demand at
/// `index`. A domain that is likely must be so with a higher count too. Returns counts that are exact
/// within those. They are exact everywhere for a job on all agents, in a trial with no caches.
pub fn keep_likely(
    domains: &mut Vec<GroupId>,
    trial: &Trial<'_>,
    (job, index): (&Job<'_>, usize),
    groups: &Groups,
    is_likely: impl Fn(GroupId, u64) -> bool,
) -> DomainCounts {
    let (scene, spent, job) =
        (trial.scene, Spent::new(), &Job { budget: Budget::UNBOUNDED, ..job.clone() });
    let depth = job.key.topology.map_or(0, |levels| levels.preferred);
    let mut counts = DomainCounts { depth, ..DomainCounts::default() };
    let keep = |domains: &mut Vec<GroupId>, counts: &DomainCounts| {
        domains.retain(|&domain| is_likely(domain, counts.of(domain)))
    };
    let Some(finder) = Finder::new(trial, job, index, &spent) else {
        keep(domains, &counts);
        return counts;
    };
    let is_capped = job.key.max_per_agent.or(job.key.demands[index].max_per_agent).is_some();
    let caches = trial.caches.filter(|_| !(is_capped && job.key.owner.is_some()));
    let is_wide = job.only_on.is_none_or(|agents| agents.count() > COUNTED_ONE_BY_ONE);
    let closing = caches.filter(|_| is_wide).map(|_| trial.closing()).unwrap_or_default();
    let layers = caches.filter(|_| is_wide).and_then(|_| layers(&finder, &closing));
    match caches {
        _ if job.only_on.is_some() && layers.is_none() => {
            counts.set_within(domains, &finder.agents.to_bits(), &finder, groups)
        }
        None => {
            let mut sums = Sums::default();
            count(&mut sums, trial, job, index, groups);
            counts.base = Some(Base::Sums(Arc::new(sums)));
        }
        Some(caches) => {
            let (base, mut doubtful) = match layers {
                Some((layers, uncounted)) => {
                    (Base::Layers(Layers { agents: layers, groups: scene.domains() }), uncounted)
                }
                None => {
                    // The kept counts are of what is free, whatever is booked and whenever the batch would end.
                    let window = Window::new(
                        Moment::Now,
                        RunTime::UNKNOWN,
                        Precedence::AHEAD_OF_ALL,
                        scene.now(),
                    );
                    let free = Trial::new(scene, window, Some(caches));
                    let sums = caches.domains.borrow_mut().counts(&free, job, index, groups);
                    (Base::Sums(sums), closing.into_owned())
                }
            };
            if let Base::Layers(layers) = &base {
                keep_occupied(domains, layers.agents.first(), groups, &is_likely);
            }
            counts.base = Some(base);
            keep(domains, &counts);
            if domains.is_empty() {
                return counts;
            }
            doubtful.insert_all(scene.bookings.agents());
            doubtful.insert_all(trial.touched());
            if doubtful.is_empty() {
                return counts;
            }
            let mut doubtful = finder.agents.with(&doubtful).to_bits();
            if matches!(counts.base, Some(Base::Sums(_))) && index == job.key.main_demand() {
                doubtful.insert_all(&trial.booked_out);
            }
            counts.set_within(domains, &doubtful, &finder, groups);
        }
    }
    keep(domains, &counts);
    counts
}

/// On a full cluster few `agents` take a task. This leaves out the `domains` with none of those, unless they are likely
/// even so, at a fraction of the cost of counting in each.
fn keep_occupied(
    domains: &mut Vec<GroupId>,
    agents: Option<&Bits>,
    groups: &Groups,
    is_likely: impl Fn(GroupId, u64) -> bool,
) {
    let Some(depth) = domains.first().map(|&first| groups.get(first).depth) else { return };
    if agents.is_none_or(|agents| agents.count() < domains.len()) {
        let occupied =
            agents.into_iter().flat_map(Bits::iter).map(|at| groups.ancestor(at, depth) as usize);
        let occupied = Bits::below(groups.end_of_depth(depth), occupied);
        domains.retain(|&domain| occupied.get(domain as usize) || is_likely(domain, 0));
    }
}

/// The [layers](Layers) of a demand, if they are few, with the agents on which they may show too many.
fn layers(finder: &Finder<'_>, closing: &Bits) -> Option<(Vec<Bits>, Bits)> {
    let (cluster, demand) = (finder.trial.scene.cluster, finder.demand);
    demand.shape.scalars().filter(|_| demand.shape.part_of_device.is_none())?;
    let on_largest = demand
        .shape
        .needs
        .iter()
        .map(|(name, need)| saturate(cluster.largest(name)) / saturate(*need).max(1));
    let caps = [finder.job.key.max_per_agent, demand.max_per_agent].into_iter().flatten();
    let most = on_largest.chain(caps).min().filter(|&most| most <= FEW)?;
    let (mut agents, mut uncounted) = (finder.agents.without(closing).to_bits(), Bits::default());
    for need in finder.needs.iter() {
        let mut others = agents.clone();
        others.remove_all(&need.index.plain);
        if need.amount.is_multiple_of(1000) {
            others.remove_all(&need.index.devices);
        }
        // The index shows only the largest hole in a device.
        if need.amount < 1000 && !others.is_empty() {
            return None;
        }
        uncounted.insert_all(&others);
    }
    let layer = |tasks: u64| {
        finder
            .needs
            .iter()
            .for_each(|need| need.index.keep_with(need.amount.saturating_mul(tasks), &mut agents));
        (!agents.is_empty()).then(|| agents.clone())
    };
    (uncounted.count() <= cluster.pages.len() / FEW as usize)
        .then(|| ((1..=most).map_while(layer).collect(), uncounted))
}

/// Brings the counts for the demand at `index` up to date.
fn count(counts: &mut Sums, trial: &Trial<'_>, job: &Job<'_>, index: usize, groups: &Groups) {
    let spent = Spent::new();
    let finder = Finder::new(trial, job, index, &spent);
    let likely = || {
        finder.as_ref().map(|finder| finder.agents.to_bits()).unwrap_or_default().iter().collect()
    };
    counts.catch_up(trial.scene.cluster, groups, likely, |position| {
        finder
            .as_ref()
            .filter(|finder| finder.agents.contains(position))
            .map_or(0, |finder| finder.capacity(position))
    });
}

impl DomainCache {
    fn counts(
        &mut self,
        free: &Trial<'_>,
        job: &Job<'_>,
        index: usize,
        groups: &Groups,
    ) -> Arc<Sums> {
        let kept = self.0.entry(shape_of(job, index));
        if !kept.is_current(free.scene.cluster, groups) {
            count(Arc::make_mut(kept), free, job, index, groups);
        }
        kept.clone()
    }
}
