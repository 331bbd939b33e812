//! The `least_waste` strategy: the agent and the device where a task adds the least waste.
//!
//! The model's mix learns which tasks the cluster tends to get, and [`measure`] says how much of an agent's
//! devices those would leave unused. Ties go to the agent with the least left idle, then to the
//! domains most in use, and then to the earliest. Where the mix asks for no device there is nothing to waste, and it acts as `pack`.
//!
//! Few agents are scored for a task, since [`cells`] keeps those together that are nearly alike.

mod cells;
mod measure;

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use self::cells::{Cells, best_of};
use self::measure::{Idle, MOST_DEVICES, Measure, WHOLE, Waste};
use super::finder::{Choice, Finder};
use super::pack::PackCursor;
use super::ties::Domains;
use crate::cluster::{ChangeMark, Cluster, Intersection, Position, saturate};
use crate::placement::bookings::Scene;
use crate::placement::model::Mix;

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

/// From so many agents on that a gang has taken, ranking all agents once is quicker than scoring those again
/// for each task.
const FEW_TOUCHED: usize = 32;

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
    cells: Cells,
    /// What they are as of: the cluster's changes, and its version.
    mark: ChangeMark,
    version: u64,
}

impl Scores {
    fn new(cluster: &Cluster, measure: Arc<Measure>) -> Self {
        let (agents, mut cells) = (Scored::all(cluster, &measure), Cells::default());
        agents.iter().enumerate().for_each(|(position, scored)| cells.enter(position, scored));
        Self { measure, agents, cells, mark: cluster.changes.mark(), version: cluster.version() }
    }

    /// Returns `None` if the change log does not reach back far enough.
    fn catch_up(mut self, cluster: &Cluster) -> Option<Self> {
        let are_agents_changed =
            std::mem::replace(&mut self.version, cluster.version()) != cluster.version();
        self.agents.resize(cluster.pages.len(), Scored::default());
        for position in
            cluster.changes.since(std::mem::replace(&mut self.mark, cluster.changes.mark()))?
        {
            let (scored, measure) = (&mut self.agents[position], &self.measure);
            let admitted = match are_agents_changed {
                true => cluster
                    .table()
                    .get(cluster.id_at(position))
                    .map_or(0, |agent| measure.admitted(agent)),
                false => scored.idle.admitted,
            };
            let idle = measure.idle(&cluster.room(position), admitted);
            if idle != scored.idle || are_agents_changed {
                *scored = Scored::new(idle, measure);
                self.cells.enter(position, scored);
            }
        }
        Some(self)
    }
}

/// All of this follows from the mix and the cluster.
#[derive(Clone, Default)]
pub(super) struct WasteCache {
    /// The measure, as of a renewal of the mix.
    measure: Option<(u64, Option<Arc<Measure>>)>,
    scores: Option<Scores>,
}

impl WasteCache {
    fn measure(&mut self, mix: &Mix) -> Option<Arc<Measure>> {
        if self.measure.take_if(|known| known.0 != mix.renewed_at).is_some() {
            self.scores = None;
        }
        self.measure
            .get_or_insert_with(|| (mix.renewed_at, Measure::of(mix).map(Arc::new)))
            .1
            .clone()
    }

    fn refreshed(&mut self, scene: Scene<'_>, measure: &Arc<Measure>) -> &mut Scores {
        let known = self.scores.take().and_then(|scores| scores.catch_up(scene.cluster));
        self.scores.insert(known.unwrap_or_else(|| Scores::new(scene.cluster, measure.clone())))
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
        let mut cache = trial.of_round.map_or(&own, |caches| &caches.waste).borrow_mut();
        let Some(measure) = cache.measure(scene.model.mix()) else {
            return self.pack(agents, cursor);
        };
        let scores = trial.caches.map(|_| cache.refreshed(scene, &measure));
        let (scored, mut cells) =
            scores.map(|Scores { agents, cells, .. }| (&agents[..], cells)).unzip();
        let measure = &*measure;
        let ask = measure
            .names
            .each_ref()
            .map(|name| saturate(self.demand.shape.need(name).unwrap_or(0)));
        let score_afresh = |position| {
            let afresh = || measure.admitted(scene.cluster.at(position));
            let admitted =
                scored.map_or_else(afresh, |scored: &[Scored]| scored[position].idle.admitted);
            Scored::new(measure.idle(&trial.room(position), admitted), measure)
        };
        let fits = |position| agents.contains(position) && self.fits(position);
        let rank_afresh = |position| score_afresh(position).rank(position, ask, measure);
        let rank = |at: Position| match scored.filter(|_| !trial.touched().get(at)) {
            Some(scored) => scored[at].rank(at, ask, measure),
            None => rank_afresh(at),
        };
        let untouched = agents.without(trial.touched());
        ranked.take_if(|ranked| ranked.valid_at != trial.mark());
        let best = match &mut cells {
            _ if ranked.is_some() || trial.changed_agents() > FEW_TOUCHED => {
                let ranked = ranked.get_or_insert_with(|| {
                    let mut all = Vec::new();
                    agents.for_each(|position| all.extend(rank(position).map(Reverse)));
                    Box::new(Ranked { agents: all.into(), chosen: None, valid_at: trial.mark() })
                });
                ranked.first(rank, fits)
            }
            None => best_of(agents.to_bits().iter(), rank, fits),
            Some(cells) => {
                let in_cells = cells.best((ask, measure), &untouched.to_bits(), rank, fits);
                in_cells.into_iter().chain(best_of(trial.touched().iter(), rank, fits)).min()
            }
        };
        // Only the choice among idle agents can break a domain that is whole.
        let (busy, (waste, idle, first)) = (&scene.model.tasks().used_agents().busy, best?);
        let domains = Domains::of(trial, self.job)
            .filter(|_| !busy.get(first) && !trial.touched().get(first));
        let is_tied = |at| rank(at) == Some((waste, idle, at)) && fits(at);
        let by_domains = |domains: Domains<'_>| {
            let likely = cells.and_then(|cells| cells.tied(ask, (waste, idle, first)));
            let mut agents = untouched.without(busy);
            likely.iter().for_each(|likely| agents.require(likely));
            domains.most_in_use(&agents, is_tied)
        };
        let chosen = domains.and_then(by_domains).unwrap_or(first);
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
}
