//! The `least_waste` strategy: the agent and the device where a task adds the least waste.
//!
//! The model's mix learns which tasks the cluster tends to get, and [`measure`] says how much of an agent's
//! devices those would leave unused. Ties go to the agent with the least left idle, then to the
//! domains most in use, and then to the earliest. Where the mix asks for no device there is nothing to waste, and it acts as `pack`.
//!
//! A task changes one agent. So each shape keeps a short list of its best agents, and scores only
//! the agents that have changed since it last looked.

#![allow(clippy::mutable_key_type, reason = "a pattern is hashed by its text, not by its cache")]

mod measure;

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use self::measure::{Idle, MOST_DEVICES, Measure, WHOLE, Waste};
use super::finder::{Choice, Finder};
use super::pack::PackCursor;
use super::ties::Domains;
use crate::cluster::{Admission, Bits, ChangeMark, Cluster, Intersection, Position, saturate};
use crate::placement::bookings::Scene;
use crate::placement::model::Mix;

/// So many shapes keep a list.
const LISTS: usize = 1024;

/// What a task asks of cpus, memory and the mix's device.
type Ask = [u64; 3];

/// The waste that a task adds on an agent, what is idle there, and the agent. The least is the best.
type Score = (Waste, i64, Position);

/// An agent as the measure sees it, with its waste.
#[derive(Clone, Default)]
struct Scored {
    idle: Idle,
    waste: Waste,
}

impl Scored {
    fn new(idle: Idle, measure: &Measure) -> Self {
        Self { waste: measure.waste(&idle), idle }
    }

    fn all(cluster: &Cluster, measure: &Measure) -> Vec<Self> {
        let (mut all, size) =
            (vec![Self::default(); cluster.pages.len()], cluster.pages.page_size());
        let shards = &mut vec![(); cluster.shards.count_for(cluster.pages.pages.len(), all.len())];
        cluster.shards.share(shards, all.chunks_mut(size).enumerate(), |(), (page, scores)| {
            for (position, scored) in (page * size..).zip(scores) {
                if let Some(agent) = cluster.table().get(cluster.id_at(position)) {
                    let idle = measure.idle(&cluster.room(position), measure.admitted(agent));
                    *scored = Self::new(idle, measure);
                }
            }
        });
        all
    }

    /// The least waste that the task can add here, and the hole that it then takes a part of.
    #[inline]
    fn add(&self, [cpus, mem, devices]: Ask, measure: &Measure) -> Option<(Waste, u16)> {
        let (idle, unit) = (&self.idle, u64::from(WHOLE));
        let (cpus, mem) = (idle.cpus.checked_sub(cpus)?, idle.mem.checked_sub(mem)?);
        let (whole, fraction) =
            (idle.whole.checked_sub((devices / unit).min(MOST_DEVICES))?, (devices % unit) as u16);
        if whole == 0 && idle.holes.last().map_or(0, |&hole| hole) < fraction {
            return None;
        }
        let (kinds, fed) = measure.host(cpus, mem, idle.admitted);
        let (mut sum, mut best) = (
            measure.unfed(idle.devices() - devices.min(MOST_DEVICES * unit) as i64, fed)
                - self.waste,
            None,
        );
        for &hole in &idle.holes {
            let before = measure.of_hole(hole, kinds);
            sum += before;
            if fraction > 0 && hole >= fraction {
                let option = (measure.of_hole(hole - fraction, kinds) - before, hole);
                best = Some(best.map_or(option, |best| option.min(best)));
            }
        }
        let untouched = measure.of_whole(whole, kinds);
        if fraction > 0 && whole > 0 {
            let opened =
                measure.of_whole(whole - 1, kinds) + measure.of_hole(WHOLE - fraction, kinds);
            best =
                Some(best.map_or((opened - untouched, WHOLE), |best| {
                    best.min((opened - untouched, WHOLE))
                }));
        }
        let (change, hole) = best.unwrap_or_default();
        Some((sum + untouched + change, hole))
    }

    #[inline]
    fn rank(&self, position: Position, ask: Ask, measure: &Measure) -> Option<Score> {
        Some((self.add(ask, measure)?.0, self.idle.devices(), position))
    }
}

/// One shape's best agents, by ranks that may be out of date.
#[derive(Clone, Default)]
struct List {
    best: BinaryHeap<Reverse<Score>>,
    /// Every agent that is not listed under its present rank ranks no better than this, or does not fit.
    bound: Option<Score>,
    mark: ChangeMark,
}

/// From so many agents on that a gang has taken, ranking all agents once is quicker than scoring those again
/// for each task.
const FEW_TOUCHED: usize = 8;

/// All agents that a large gang may use, by ranks that may be out of date.
#[derive(Clone)]
pub(super) struct Ranked {
    agents: BinaryHeap<Reverse<Score>>,
    /// Where its last task went. This holds until anyone else gets a task.
    chosen: Option<Position>,
    valid_at: ChangeMark,
}

pub(super) type WasteCursor = Option<Box<Ranked>>;

impl Ranked {
    fn first(
        &mut self,
        rank: impl Fn(Position) -> Option<Score>,
        fits: impl Fn(Position) -> bool,
    ) -> Option<Score> {
        self.agents.extend(self.chosen.take().and_then(&rank).map(Reverse));
        loop {
            let Reverse(first) = *self.agents.peek()?;
            if rank(first.2) == Some(first) && fits(first.2) {
                return Some(first);
            }
            self.agents.pop();
        }
    }
}

#[derive(Clone)]
struct Scores {
    measure: Arc<Measure>,
    agents: Vec<Scored>,
    mark: ChangeMark,
    lists: HashMap<(Ask, Arc<Admission>), List>,
}

/// All of this follows from the mix and the cluster.
#[derive(Clone, Default)]
pub(super) struct WasteCache {
    /// The renewal of the mix and the version of the cluster that the scores are for.
    version: Option<(u64, u64)>,
    scores: Option<Scores>,
    /// The measure, as of a renewal of the mix.
    measure: Option<(u64, Option<Arc<Measure>>)>,
}

impl WasteCache {
    fn measure(&mut self, mix: &Mix) -> Option<Arc<Measure>> {
        self.measure.take_if(|known| known.0 != mix.renewed_at);
        self.measure
            .get_or_insert_with(|| (mix.renewed_at, Measure::of(mix).map(Arc::new)))
            .1
            .clone()
    }

    fn refreshed(&mut self, scene: Scene<'_>) -> Option<&mut Scores> {
        let (cluster, mix) = (scene.cluster, scene.model.mix());
        let version = (mix.renewed_at, cluster.version());
        let is_behind =
            self.scores.as_ref().is_some_and(|scores| cluster.changes.since(scores.mark).is_none());
        if self.version.replace(version) != Some(version) || is_behind {
            self.scores = self.measure(mix).map(|measure| {
                let agents = Scored::all(cluster, &measure);
                Scores { measure, agents, mark: cluster.changes.mark(), lists: HashMap::new() }
            });
        }
        let scores = self.scores.as_mut()?;
        for position in cluster.changes.since(scores.mark)? {
            let idle =
                scores.measure.idle(&cluster.room(position), scores.agents[position].idle.admitted);
            scores.agents[position] = Scored::new(idle, &scores.measure);
        }
        scores.mark = cluster.changes.mark();
        Some(scores)
    }
}

impl List {
    /// Scores all the `admitted` agents, and keeps the best.
    fn fill(
        &mut self,
        (cluster, admitted): (&Cluster, &Bits),
        agents: &[Scored],
        rank: impl Fn(Position) -> Option<Score> + Sync,
    ) {
        let (size, wanted) =
            (cluster.pages.page_size(), (cluster.shards_for_scan(), Self::length(agents)));
        let best = cluster.shards.least(wanted, (0..agents.len()).step_by(size), |best, start| {
            let mut last = None::<(Position, Option<Score>)>;
            admitted.within(start..start + size).for_each(|position| {
                // Agents in equal states score alike, and empty ones mostly stand side by side.
                let alike = last.filter(|last| agents[last.0].idle == agents[position].idle);
                let found = alike
                    .map_or_else(|| rank(position), |last| last.1.map(|r| (r.0, r.1, position)));
                last = Some((position, found));
                found.into_iter().for_each(|score| best.push(score));
            });
        });
        (self.best, self.bound) = (best.values.into_iter().map(Reverse).collect(), best.bound);
    }

    /// A list grows with the cluster, so that refilling it costs each task the same.
    fn length(agents: &[Scored]) -> usize {
        32 + agents.len() / 16
    }

    /// The best listed agent that `accept` takes.
    fn first(
        &mut self,
        rank: impl Fn(Position) -> Option<Score>,
        accept: impl Fn(Position) -> bool,
    ) -> Option<Score> {
        let mut refused = Vec::new();
        while let Some(&Reverse(first)) = self.best.peek() {
            let is_current =
                rank(first.2) == Some(first) && refused.last() != Some(&Reverse(first));
            if is_current && accept(first.2) {
                break;
            }
            refused.extend(self.best.pop().filter(|_| is_current));
        }
        let found = self.best.peek().map(|first| first.0);
        self.best.extend(refused);
        found
    }
}

impl Finder<'_> {
    pub(super) fn least_waste(
        &self,
        agents: &Intersection<'_>,
        cursor: &mut Option<PackCursor>,
        ranked: &mut WasteCursor,
    ) -> Option<Choice> {
        let (scene, trial) = (self.trial.scene, self.trial);
        let own = RefCell::default();
        let mut cache = trial.waste.unwrap_or(&own).borrow_mut();
        let Some(measure) = cache.measure(scene.model.mix()) else {
            return self.pack(agents, cursor);
        };
        let (measure, scores) = (&*measure, trial.caches.and_then(|_| cache.refreshed(scene)));
        let kept = scores.map(|Scores { agents, lists, .. }| (&agents[..], lists));
        let ask = measure
            .names
            .each_ref()
            .map(|name| saturate(self.demand.shape.need(name).unwrap_or(0)));
        let score_afresh = |position| {
            let admitted = measure.admitted(scene.cluster.at(position));
            Scored::new(measure.idle(&trial.room(position), admitted), measure)
        };
        let fits = |position| agents.contains(position) && self.fits(position);
        let best_of = |agents: &Intersection<'_>, rank: &dyn Fn(Position) -> Option<Score>| {
            let mut best = None;
            agents.for_each(|position| {
                let better = rank(position).filter(|&rank| best.is_none_or(|best| rank < best));
                best = better.filter(|_| fits(position)).or(best);
            });
            best
        };
        let rank_afresh = |position| score_afresh(position).rank(position, ask, measure);
        let scored = kept.as_ref().map(|kept| kept.0);
        let rank = |at: Position| match scored.filter(|_| !trial.touched().get(at)) {
            Some(scored) => scored[at].rank(at, ask, measure),
            None => rank_afresh(at),
        };
        let untouched = agents.without(trial.touched());
        ranked.take_if(|ranked| ranked.valid_at != trial.mark());
        let best = match kept {
            _ if ranked.is_some() || trial.changed_agents() > FEW_TOUCHED => {
                let ranked = ranked.get_or_insert_with(|| {
                    let mut all = Vec::new();
                    agents.for_each(|position| all.extend(rank(position).map(Reverse)));
                    Box::new(Ranked { agents: all.into(), chosen: None, valid_at: trial.mark() })
                });
                ranked.first(rank, fits)
            }
            None => best_of(agents, &rank),
            Some((scored, lists)) => {
                let listed = match self.job.only_on {
                    _ if untouched.is_empty() => Some(None),
                    Some(_) => None,
                    None => {
                        let rank = |at: Position| scored[at].rank(at, ask, measure);
                        self.best_listed(lists, (ask, scored), rank, |at| {
                            !trial.touched().get(at) && fits(at)
                        })
                    }
                };
                let listed = listed.unwrap_or_else(|| best_of(&untouched, &rank));
                listed.into_iter().chain(best_of(&agents.with(trial.touched()), &rank)).min()
            }
        };
        // Only the choice among idle agents can break a domain that is whole.
        let (busy, (waste, idle, first)) = (&scene.model.tasks().used_agents().busy, best?);
        let domains = Domains::of(trial, self.job)
            .filter(|_| !busy.get(first) && !trial.touched().get(first));
        let is_tied = |at| rank(at) == Some((waste, idle, at)) && fits(at);
        let chosen =
            domains.and_then(|d| d.most_in_use(&untouched.without(busy), is_tied)).unwrap_or(first);
        if let Some(ranked) = ranked {
            (ranked.chosen, ranked.valid_at) = (Some(chosen), trial.mark().after(1));
        }
        let (position, allotment) = self.try_agent(chosen)?;
        if allotment.fractions.is_empty() {
            return Some((position, allotment));
        }
        let known = scored
            .filter(|_| !trial.touched().get(position))
            .map(|scored| scored[position].clone());
        let hole = known
            .unwrap_or_else(|| score_afresh(position))
            .add(ask, measure)
            .map(|best| (&measure.names[2], best.1.into()));
        let chosen = self.demand.shape.take_from_hole(&trial.room(position), self.role(), hole);
        // Quota was checked for the usual choice of device, which may be reserved otherwise.
        Some((position, chosen.filter(|_| !self.job.budget.depends_on_agent).unwrap_or(allotment)))
    }

    /// The best agent that `accept` takes, by the shape's list. The outer `None` means that the list
    /// cannot tell.
    fn best_listed(
        &self,
        lists: &mut HashMap<(Ask, Arc<Admission>), List>,
        (ask, scored): (Ask, &[Scored]),
        rank: impl Fn(Position) -> Option<Score> + Copy + Sync,
        accept: impl Fn(Position) -> bool + Copy,
    ) -> Option<Option<Score>> {
        let (changes, admitted) = (&self.trial.scene.cluster.changes, self.mask);
        if lists.len() >= LISTS {
            lists.clear();
        }
        let mut is_new = false;
        let list = lists.entry((ask, self.demand.admission.clone())).or_insert_with(|| {
            is_new = true;
            List::default()
        });
        let changed = changes.since(std::mem::replace(&mut list.mark, changes.mark()));
        let is_compact = list.best.len() < 4 * List::length(scored);
        if let Some(changed) =
            changed.filter(|changed| !is_new && is_compact && changed.len() < scored.len())
        {
            let mut changed: Vec<_> = changed.filter(|&position| admitted.get(position)).collect();
            changed.dedup();
            let ranks = changed.into_iter().filter_map(rank);
            list.best.extend(
                ranks.filter(|&rank| list.bound.is_none_or(|bound| rank < bound)).map(Reverse),
            );
            let found = list.first(rank, accept);
            if found.is_some() || list.bound.is_none() {
                return Some(found);
            }
        }
        list.fill((self.trial.scene.cluster, admitted), scored, rank);
        let found = list.first(rank, accept);
        (found.is_some() || list.bound.is_none()).then_some(found)
    }
}
