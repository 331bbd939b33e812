//! The most that victims could bring a batch on each agent, found without trying any.
//!
//! Most searches for victims in a busy cluster fail. One pass over the tasks that might be victims
//! rules out most batches, most domains for the others, and most agents in those, before any search is made.
//! It counts the tasks of the batch's main demand, by the name of which they need the most.

use std::cell::{Cell, OnceCell};

use smallvec::SmallVec;

use super::holdings::Holdings;
use super::near_miss::{Host, Hosts};
use super::sources::{Losses, Source, Sources};
use super::victims::Search;
use crate::cluster::{Bits, GroupId, Intersection, Position, saturate, widen};
use crate::placement::bookings::{Outlines, Spent};
use crate::placement::plan::{Caches, Finder};
use crate::resources::{Amount, Name, THOUSANDTH, UNIT};

/// After so many looks at agents in vain, prospects are likely to save more than they cost.
const IN_VAIN: usize = 96;
/// Every borrower is a rival of a batch that is owed, so its prospects cost far more, and it seldom fails.
const IN_VAIN_IF_OWED: usize = 1024;
/// A look costs about as much as the prospects of so many units.
const UNITS_IN_A_LOOK: usize = 6;
/// An agent that is cleared on trial counts as so many looks.
pub(super) const LOOKS_IN_A_TRIAL: usize = 8;

/// The prospects of a search, for the searches within it. They cost a visit to each unit of its rivals.
pub(super) struct LazyProspects<'a> {
    known: &'a OnceCell<Prospects>,
    work_out: &'a dyn Fn() -> Prospects,
    /// How many more looks may be in vain before they are worked out.
    patience: Cell<usize>,
}

impl<'a> LazyProspects<'a> {
    pub fn new(
        known: &'a OnceCell<Prospects>,
        work_out: &'a dyn Fn() -> Prospects,
        search: &Search<'_>,
    ) -> Self {
        let patience = match search.rivals.is_owed() {
            true => IN_VAIN_IF_OWED.max(search.judge.scene.model.tasks().units() / UNITS_IN_A_LOOK),
            false => IN_VAIN,
        };
        Self { known, work_out, patience: Cell::new(patience) }
    }

    pub fn get(&self) -> Option<&Prospects> {
        self.known.get()
    }

    pub fn force(&self) -> &Prospects {
        self.known.get_or_init(self.work_out)
    }

    /// Notes so many `looks` at agents that could not be cleared, or only later than it had seemed.
    pub fn note_failure(&self, looks: usize) {
        if self.runs_out_after(looks) {
            self.force();
        }
    }

    /// Notes that a domain could not be cleared. Returns whether they are now worth working out.
    pub fn is_due_after_a_domain(&self) -> bool {
        self.runs_out_after(IN_VAIN)
    }

    fn runs_out_after(&self, failures: usize) -> bool {
        self.patience.update(|left| left.saturating_sub(failures));
        self.patience.get() == 0
    }
}

pub(super) struct Prospects {
    /// The index of the demand that is counted, and what one of its tasks needs.
    index: usize,
    need: u64,
    /// The agents on which some task may be a victim.
    pub hosts: Bits,
    /// Those on which victims or stopping tasks may make room for a task, in order.
    agents: Vec<Prospect>,
    roomy: Bits,
    /// What victims could bring a task of any duration, whatever else it needs or admits.
    pub near: Hosts,
    /// Those of the roomy where that may take no protected victim.
    ready: Bits,
    /// What victims could free on the roomy agents, in their order.
    sources: Vec<Source>,
    /// The rivals in order. Where that parts those of one side, each run of them may lose all that the side may.
    rivals: Vec<Losses>,
}

struct Prospect {
    position: Position,
    /// What it has of the name with no further victim.
    spare: u64,
    /// How many tasks fit now, and at most once victims have stopped.
    tasks_now: u64,
    tasks: u64,
    /// The index of the first rival with a source on it.
    first_rival: Option<u32>,
    /// Whether a task may fit without a protected victim.
    is_ready: bool,
}

impl Prospects {
    pub fn of(search: &Search<'_>, holdings: &Holdings) -> Self {
        let (scene, job, index) = (search.judge.scene, search.job, search.job.key.main_demand());
        // A task that asks for nothing is counted in any name, which can only overrate an agent.
        let name = search.names_by_size(index).first().copied().unwrap_or(&scene.fairness.mem);
        let need = saturate(job.key.demands[index].shape.need(name).unwrap_or(0));
        let Sources { mut sources, hosts, rivals, is_whole } =
            Sources::of(search, holdings, name, need);
        let near = Hosts { agents: Vec::new(), least: if is_whole { 0 } else { need } };
        let (agents, roomy, ready) = Default::default();
        let mut this =
            Self { index, need, hosts, agents, roomy, near, ready, sources: Vec::new(), rivals };
        let mut changing = Vec::from_iter(sources.iter().map(Source::position));
        changing.dedup();
        Intersection::new(job.agents)
            .with(job.masks[index])
            .with(&search.coming[index])
            .for_each(|at| changing.push(at));
        changing.sort();
        changing.dedup();
        this.near.agents.reserve(changing.len());
        let (now, spent, mut rest) = (OnceCell::new(), Spent::new(), &mut sources[..]);
        for position in changing {
            let count = rest.iter().take_while(|source| source.freed.position == position).count();
            let here = rest.split_off_mut(..count).unwrap_or_default();
            let Some(mut prospect) = this.on_agent(search, name, position, here) else { continue };
            if search.free(position, name) >= need {
                let finder = Finder::new(now.get_or_init(|| search.now()), job, index, &spent);
                prospect.tasks_now = finder.map_or(0, |finder| finder.capacity(position));
            }
            this.agents.push(prospect);
        }
        // The last come first, so that each set grows only once.
        for prospect in this.agents.iter().rev() {
            this.roomy.insert(prospect.position);
            this.ready.extend(prospect.is_ready.then_some(prospect.position));
        }
        sources.retain(|source| this.roomy.get(source.freed.position));
        Self { sources, ..this }
    }

    /// Whether a task that needs whole devices would have them with all the `sources` gone. Amounts do not show that
    /// where devices are shared, since the unused parts of two make no whole one.
    fn frees_devices(
        &self,
        search: &Search<'_>,
        name: &Name,
        at: Position,
        sources: &[Source],
    ) -> bool {
        let scene = search.judge.scene;
        if widen(self.need) < UNIT || !scene.cluster.shares_devices_on(at) {
            return true;
        }
        // An extra is a source by itself, and again with its gang.
        let mut tasks = SmallVec::<[_; 16]>::from_iter(sources.iter().map(|one| one.freed.task));
        tasks.sort_unstable();
        tasks.dedup();
        tasks.iter().for_each(|&task| scene.model.tasks().table().prefetch(task));
        let mut room = search.trial.room_over_time(at);
        tasks.into_iter().for_each(|task| room.suppose_gone(scene.task(task)));
        saturate(room.least().free.amount(name)) >= self.need
    }

    /// The prospect of an agent with these `sources`, if it has any. It takes what is booked out of them.
    fn on_agent(
        &mut self,
        search: &Search<'_>,
        name: &Name,
        position: Position,
        sources: &mut [Source],
    ) -> Option<Prospect> {
        let all = sources.iter().fold(0u64, |sum, source| sum.saturating_add(source.most()));
        let (has_sources, freed) = (!sources.is_empty(), self.within_losses(sources.iter()));
        let host = |most| has_sources.then_some(Host { position, freed, most });
        let (scene, with_all) =
            (search.judge.scene, all.saturating_add(search.free(position, name)));
        if with_all < self.need && !scene.has_stopping_on(position) {
            self.near.agents.extend(host(with_all));
            return None;
        }
        let (key, spare) = (search.job.key, without_victims(search, name, position, sources));
        let with = |freed: u64| freed.saturating_add_signed(spare);
        let most = with(self.within_losses(sources.iter()));
        let has_enough = most >= self.need && self.frees_devices(search, name, position, sources);
        self.near.agents.extend(host(match scene.bookings.has_timed_on(position) {
            true if scene.has_stopping_on(position) => u64::MAX,
            true => with_all,
            false if has_enough => most,
            false => most.min(self.need.saturating_sub(1)),
        }));
        if !has_enough
            || !search.job.masks[self.index].get(position)
            || search.trial.meets_maintenance(position)
        {
            return None;
        }
        let demand = &key.demands[self.index];
        let around_bookings = search.context.most_around_bookings(
            position,
            (search.job, self.index),
            &search.judge.window,
        );
        let caps = [self.tasks_in(most), around_bookings, key.max_per_agent, demand.max_per_agent];
        let tasks = Some(caps.into_iter().flatten().fold(demand.tasks, u64::min))
            .filter(|&tasks| tasks > 0)?;
        let unprotected = sources.iter().filter(|source| !source.is_protected);
        let is_ready = with(self.within_losses(unprotected)) >= self.need;
        let first_rival = sources.first().map(|source| source.rival);
        Some(Prospect {
            position,
            spare: spare.max(0) as u64,
            tasks_now: 0,
            tasks,
            first_rival,
            is_ready,
        })
    }

    /// How many tasks an amount is enough for. The index shows only the largest hole in a device, so that
    /// is not known for a part of one.
    fn tasks_in(&self, amount: u64) -> Option<u64> {
        (widen(self.need) >= UNIT).then(|| amount / self.need)
    }

    /// What some `sources` in the order of their rivals come to, with no rival or side losing more than it may.
    fn within_losses<'s>(&self, sources: impl Iterator<Item = &'s Source>) -> u64 {
        let (mut sum, mut left) = (0u64, None::<(u32, Losses)>);
        for source in sources {
            let mut losses = self.rivals[source.rival as usize];
            match left {
                Some((rival, left)) if rival == source.rival => losses = left,
                Some((_, left)) if left.side == losses.side => losses.of_side = left.of_side,
                _ => {}
            }
            let amount = source.freed.amount.min(losses.own).min(losses.of_side);
            let (own, of_side) = (losses.own - amount, losses.of_side - amount);
            left = Some((source.rival, Losses { own, of_side, ..losses }));
            sum = sum.saturating_add(amount);
        }
        sum
    }

    /// How many more tasks than now fit at most, in each domain where any may.
    pub fn by_domain(&self, domain_of: impl Fn(Position) -> GroupId) -> Vec<(GroupId, u64)> {
        let mut rest = &self.sources[..];
        let mut agents = Vec::from_iter(self.agents.iter().map(|agent| {
            let count =
                rest.iter().take_while(|source| source.freed.position == agent.position).count();
            (domain_of(agent.position), agent, rest.split_off(..count).unwrap_or_default())
        }));
        agents.sort_by_key(|agent| agent.0);
        let is_capped = self.rivals.iter().any(|losses| losses.own.min(losses.of_side) < u64::MAX);
        let gain = |agents: &[(GroupId, &Prospect, &[Source])]| {
            let sum = |of: fn(&Prospect) -> u64| {
                agents.iter().fold(0u64, |sum, agent| sum.saturating_add(of(agent.1)))
            };
            let within_losses = || {
                let mut sources: SmallVec<[_; 32]> =
                    agents.iter().flat_map(|agent| agent.2).collect();
                sources.sort_unstable_by_key(|source| source.rival);
                self.tasks_in(
                    self.within_losses(sources.into_iter())
                        .saturating_add(sum(|agent| agent.spare)),
                )
            };
            let most = (is_capped && agents.len() > 1).then(within_losses).flatten();
            let tasks = sum(|agent| agent.tasks).min(most.unwrap_or(u64::MAX));
            (agents[0].0, tasks.saturating_sub(sum(|agent| agent.tasks_now.min(agent.tasks))))
        };
        agents.chunk_by(|a, b| a.0 == b.0).map(gain).collect()
    }

    /// Whether neither victims nor stopping tasks can make room for a task of the demand that is counted.
    pub fn are_none(&self) -> bool {
        self.agents.is_empty()
    }

    /// The agents on which victims may make room for a task of the demand that is counted, and one of the first so
    /// many `rivals` has some.
    pub fn promising(&self, rivals: usize) -> impl Iterator<Item = Position> {
        let is_among = move |agent: &&Prospect| {
            agent.first_rival.is_some_and(|first| (first as usize) < rivals)
        };
        self.agents.iter().filter(is_among).map(|agent| agent.position)
    }

    /// How many fit at most on the agents that have a possible victim, in a `domain` or anywhere.
    pub fn most_by_victims(&self, domain: Option<&Bits>) -> u64 {
        let tasks = |agent: &Prospect| agent.first_rival.map_or(0, |_| agent.tasks);
        let Some(domain) = domain else { return self.agents.iter().map(tasks).sum() };
        let find = |at| &self.agents[self.agents.partition_point(|agent| agent.position < at)];
        domain.iter().filter(|&at| self.roomy.get(at)).map(find).map(tasks).sum()
    }

    /// Whether victims may make room on the agent for a task of the demand at `index`.
    pub fn may_help(&self, position: Position, index: usize) -> bool {
        self.hosts.get(position) && (index != self.index || self.roomy.get(position))
    }

    /// The same for victims that are not protected.
    pub fn may_help_at_once(&self, position: Position, index: usize) -> bool {
        index != self.index || self.ready.get(position)
    }
}

/// The most that the batch could have of `name` on the agent of some `sources` with no further victim. It is
/// negative if bookings wait for more than there is.
fn without_victims(
    search: &Search<'_>,
    name: &Name,
    position: Position,
    sources: &mut [Source],
) -> i64 {
    let (scene, window) = (search.judge.scene, &search.judge.window);
    let signed = |amount: Amount| {
        (amount + THOUSANDTH - 1).div_euclid(THOUSANDTH).min(i64::MAX.into()) as i64
    };
    let is_plain = !scene.bookings.agents().get(position)
        && !sources.iter().any(|source| source.freed.is_part)
        && !scene.has_stopping_on(position);
    if is_plain {
        return signed(widen(search.free(position, name)));
    }
    let (mut kept, mut own) = (search.context.caches.map(Caches::outlines), Outlines::default());
    let outline = kept.as_deref_mut().unwrap_or(&mut own).of_name(name, position, window, scene);
    for Source { freed, .. } in sources {
        freed.amount = freed.amount.saturating_sub(saturate(outline.booked_of(freed.task)));
    }
    signed(outline.least)
}
