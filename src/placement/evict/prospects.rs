//! The most that victims could bring a batch on each agent, found without trying any.
//!
//! Most searches for victims in a busy cluster fail. One pass over the tasks that might be victims
//! rules out most batches, most domains for the others, and most agents in those, before any search is made.
//! It counts the tasks of the batch's main demand, by the name of which they need the most.

use std::cell::OnceCell;

use smallvec::SmallVec;

use super::holdings::{Freed, Holding, Holdings};
use super::rules::Losses;
use super::victims::Search;
use crate::cluster::{Bits, GroupId, Position, saturate, widen};
use crate::id::NodeId;
use crate::placement::bookings::Spent;
use crate::placement::plan::Finder;
use crate::resources::{Name, UNIT};

pub(super) struct Prospects {
    /// The index of the demand that is counted, and the name that it is counted by.
    index: usize,
    name: Name,
    need: u64,
    /// The agents on which some task may be a victim.
    hosts: Bits,
    /// Those on which victims or stopping tasks may make room for a task, in order.
    agents: Vec<Prospect>,
    roomy: Bits,
    /// What victims could free on those.
    sources: Vec<Source>,
    /// The rivals in order, which keeps those of one side together. Each has the most that it could lose.
    rivals: Vec<(NodeId, OnceCell<Losses>)>,
}

struct Prospect {
    position: Position,
    /// What it has of the name with no further victim.
    spare: u64,
    /// How many tasks fit now, and at most once victims have stopped.
    tasks_now: u64,
    tasks: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    position: Position,
    /// The index of the rival, unless the task frees more than that loses.
    rival: Option<u32>,
    amount: u64,
}

impl Prospects {
    pub fn of(search: &Search<'_>, holdings: &Holdings) -> Self {
        let (scene, job, index) = (search.judge.scene, search.job, search.job.key.main_demand());
        // A task that asks for nothing is counted in any name, which can only overrate an agent.
        let name = search.names_by_size(index).first().copied().unwrap_or(&scene.fairness.mem);
        let mut this = Self {
            index,
            name: name.clone(),
            need: saturate(job.key.demands[index].shape.need(name).unwrap_or(0)),
            hosts: Bits::with_room_for(scene.cluster.pages.len()),
            agents: Vec::new(),
            roomy: Bits::with_room_for(scene.cluster.pages.len()),
            sources: Vec::new(),
            rivals: search.rivals.all().iter().map(|&rival| (rival, OnceCell::new())).collect(),
        };
        let admits = |position| job.masks[index].get(position) && job.agents.get(position);
        let coming = search.coming[index].iter().filter(|&position| admits(position));
        let mut sources =
            Vec::from_iter(coming.map(|position| Source { position, rival: None, amount: 0 }));
        for (rival, &member) in (0..).zip(search.rivals.all()) {
            for holding in &*holdings.of(scene, member, name) {
                for &Freed { position, amount, is_held } in allowed(search, member, holding) {
                    if admits(position) {
                        sources.push(Source { position, rival: is_held.then_some(rival), amount });
                    } else if job.key.demands.len() == 1 {
                        continue;
                    }
                    this.hosts.insert(position);
                }
            }
        }
        sources.sort_unstable();
        let (now, spent) = (OnceCell::new(), Spent::new());
        for here in sources.chunk_by(|a, b| a.position == b.position) {
            let Some(mut prospect) = this.on_agent(search, here) else { continue };
            if search.free(prospect.position, name) >= this.need {
                let finder = Finder::new(now.get_or_init(|| search.now()), job, index, &spent);
                prospect.tasks_now = finder.map_or(0, |finder| finder.capacity(prospect.position));
            }
            this.roomy.insert(prospect.position);
            this.agents.push(prospect);
            this.sources.extend(here);
        }
        this
    }

    /// Whether each task needs a whole amount of the name, so that amounts say how many fit.
    fn is_counted(&self) -> bool {
        widen(self.need) >= UNIT
    }

    /// The prospect of the agent that has these `sources`, if it has any.
    fn on_agent(&self, search: &Search<'_>, sources: &[Source]) -> Option<Prospect> {
        let (position, demand) = (sources[0].position, &search.job.key.demands[self.index]);
        let freed = sources.iter().fold(0u64, |sum, source| sum.saturating_add(source.amount));
        let free = search.free(position, &self.name);
        let is_coming = search.coming[self.index].get(position);
        if !is_coming
            && !search.judge.scene.model.tasks().is_any_stopping()
            && free.saturating_add(freed) < self.need
        {
            return None;
        }
        let (spare, at_most) = without_victims(search, position, &self.name, free);
        let most = |freed: u64| freed.saturating_add_signed(spare).min(at_most);
        if most(freed) < self.need || search.trial.meets_maintenance(position) {
            return None;
        }
        let tasks = match self.is_counted() {
            true => {
                most(self.within_losses(search, sources.iter().map(|s| (s.rival, s.amount))))
                    / self.need
            }
            false => u64::MAX,
        };
        let caps = [search.job.key.max_per_agent, demand.max_per_agent].into_iter().flatten();
        let tasks = caps.fold(tasks.min(demand.tasks), u64::min);
        (tasks > 0).then_some(Prospect {
            position,
            spare: spare.max(0) as u64,
            tasks_now: 0,
            tasks,
        })
    }

    /// The sum of some `amounts` in the order of their rivals, with no rival or side losing more than it may.
    fn within_losses(
        &self,
        search: &Search<'_>,
        amounts: impl Iterator<Item = (Option<u32>, u64)>,
    ) -> u64 {
        let (mut sum, mut of_rival, mut of_side) = (0u64, (None, 0), (None, 0));
        for (rival, mut amount) in amounts {
            if let Some((member, losses)) = rival.map(|rival| &self.rivals[rival as usize]) {
                let most_lost =
                    || search.judge.most_lost(*member, search.rivals.of(*member), &self.name);
                let Losses { own, side, of_side: most_of_side } = *losses.get_or_init(most_lost);
                if of_rival.0 != rival {
                    of_rival = (rival, own);
                }
                if of_side.0 != Some(side) {
                    of_side = (Some(side), most_of_side);
                }
                amount = amount.min(of_rival.1).min(of_side.1);
                of_rival.1 -= amount;
                of_side.1 -= amount;
            }
            sum = sum.saturating_add(amount);
        }
        sum
    }

    /// How many more tasks than now fit at most, in each domain where any may.
    pub fn by_domain(
        &self,
        search: &Search<'_>,
        domain_of: impl Fn(Position) -> GroupId,
    ) -> Vec<(GroupId, u64)> {
        let mut agents =
            Vec::from_iter(self.agents.iter().map(|agent| (domain_of(agent.position), agent)));
        agents.sort_by_key(|agent| agent.0);
        let gain = |agents: &[(GroupId, &Prospect)]| {
            let sum = |of: fn(&Prospect) -> u64| {
                agents.iter().fold(0u64, |sum, agent| sum.saturating_add(of(agent.1)))
            };
            let mut tasks = sum(|agent| agent.tasks);
            if self.is_counted() && agents.len() > 1 && search.job.key.tasks() > 1 {
                let sources = agents.iter().flat_map(|agent| self.sources_on(agent.1.position));
                let mut amounts: SmallVec<[_; 32]> =
                    sources.map(|source| (source.rival, source.amount)).collect();
                amounts.sort_unstable_by_key(|amount| amount.0);
                let freed = self.within_losses(search, amounts.into_iter());
                tasks = tasks.min(freed.saturating_add(sum(|agent| agent.spare)) / self.need);
            }
            (agents[0].0, tasks.saturating_sub(sum(|agent| agent.tasks_now.min(agent.tasks))))
        };
        agents.chunk_by(|a, b| a.0 == b.0).map(gain).collect()
    }

    fn sources_on(&self, position: Position) -> impl Iterator<Item = &Source> {
        let first = self.sources.partition_point(|source| source.position < position);
        self.sources[first..].iter().take_while(move |source| source.position == position)
    }

    /// How many fit at most on those of some `agents` that have a possible victim.
    pub fn most_by_victims_in(&self, agents: &Bits) -> u64 {
        let hosts = agents.iter().filter(|&at| self.roomy.get(at) && self.hosts.get(at));
        let tasks =
            |at| self.agents[self.agents.partition_point(|agent| agent.position < at)].tasks;
        hosts.map(tasks).sum()
    }

    /// Whether victims may make room on the agent for a task of the demand at `index`.
    pub fn may_help(&self, position: Position, index: usize) -> bool {
        self.hosts.get(position) && (index != self.index || self.roomy.get(position))
    }
}

/// Upper bounds on what the batch could have of `name` on an agent that has so much `free`: with no further
/// victim, which is negative if bookings wait for more than there is, and with any victims.
fn without_victims(search: &Search<'_>, position: Position, name: &Name, free: u64) -> (i64, u64) {
    let (scene, window) = (search.judge.scene, &search.judge.window);
    let (is_booked, signed) =
        (scene.bookings.agents().get(position), |amount: u64| amount.min(i64::MAX as u64) as i64);
    if !(is_booked || scene.model.tasks().has_stopping_on(scene.cluster.id_at(position))) {
        return (signed(free), u64::MAX);
    }
    let outlined =
        search.context.caches.and_then(|c| c.outlines().least_of(name, position, window, scene));
    let spare = match outlined {
        Some(least) if least < 0 => -signed(saturate(-least)),
        Some(least) => signed(saturate(least)),
        None => {
            let stopping =
                scene.model.stopping_on(position).map(|id| scene.task(id).allotment.freed(name));
            signed(free.saturating_add(saturate(stopping.sum())))
        }
    };
    // The bookings may run one after another, so only the largest is sure to be in the way.
    let met = scene.bookings.on(position).filter(|(other, _)| window.meets(other, scene.now()));
    let largest = met.map(|(_, task)| task.allotment.resources.amount(name)).max();
    let left =
        |largest| saturate(Ord::max(scene.cluster.at(position).total.amount(name) - largest, 0));
    (spare, largest.map_or(u64::MAX, left))
}

/// The tasks of those of a member's units that may be victims.
fn allowed<'h>(
    search: &Search<'_>,
    member: NodeId,
    holding: &'h Holding,
) -> impl Iterator<Item = &'h Freed> {
    let (rival, Holding { names, listed_by, units, tasks }) =
        ((member, search.rivals.of(member)), holding);
    // The rules that refuse a unit refuse the larger ones of its grade too. So each grade has a greatest
    // amount that is known to be allowed, and a least that is known not to be.
    let mut bounds = SmallVec::<[_; 8]>::new();
    let in_time = units.iter().take_while(|alike| search.judge.is_in_time(|| alike.rank));
    let allowed = in_time.filter(move |alike| {
        let (grade, amount) = (alike.rank.grade, alike.rank.amount);
        let at =
            bounds.binary_search_by_key(&grade, |bound: &(_, _, _)| bound.0).unwrap_or_else(|at| {
                bounds.insert(at, (grade, None, u64::MAX));
                at
            });
        let (_, allowed, refused) = &mut bounds[at];
        if Some(amount) > *allowed && amount < *refused {
            match search.judge.may_take(rival, grade, names, (&names[*listed_by], widen(amount))) {
                true => *allowed = Some(amount),
                false => *refused = amount,
            }
        }
        Some(amount) <= *allowed
    });
    allowed.flat_map(|alike| &tasks[alike.tasks.clone()])
}
