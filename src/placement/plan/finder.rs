//! Choosing an agent for one task.

use std::cell::RefCell;

use super::{First, Heed, Job, SearchCache, Trial};
use crate::Strategy;
use crate::cluster::{
    Allotment, AmountIndex, Bits, FreeIndex, Intersection, Position, saturate, step,
};
use crate::placement::bookings::{Moment, Scene, Spent};
use crate::placement::model::{Demand, RequestState, ReservedTo};
use crate::resources::Name;
use crate::short_list::ShortList;

/// The agents that are both preferred and first go first, then the preferred, and then the first.
const TIERS: usize = 3;

pub(super) type Choice = (Position, Allotment);

/// One name that the task asks for, with the index of it.
#[derive(Clone, Copy)]
pub(super) struct IndexedNeed<'a> {
    pub index: &'a AmountIndex,
    pub amount: u64,
    pub step: usize,
}

/// One search for one task.
pub struct Finder<'a> {
    pub(super) trial: &'a Trial<'a>,
    pub(super) job: &'a Job<'a>,
    pub(super) demand: &'a Demand,
    /// The agents that the demand admits.
    pub(super) mask: &'a Bits,
    /// The index of the demand.
    pub(super) index: usize,
    spent: &'a Spent,
    /// This is empty if the trial has no index.
    pub(super) needs: ShortList<IndexedNeed<'a>, 4>,
    /// The agents that may have room.
    pub(super) agents: Intersection<'a>,
    /// The agents among those that have turned out not to fit.
    misfits: RefCell<Vec<Position>>,
}

impl<'a> Finder<'a> {
    /// A search for a task of the demand at `index`. It is `None` if no agent can have room.
    #[inline(always)]
    pub fn new(
        trial: &'a Trial<'a>,
        job: &'a Job<'a>,
        index: usize,
        spent: &'a Spent,
    ) -> Option<Self> {
        let mut finder = Self::blank(trial, job, index, spent);
        finder.narrow().map(|()| finder)
    }

    /// Makes one search with a finder that never moves, since it is large.
    #[inline(always)]
    pub(super) fn choose_once(
        trial: &'a Trial<'a>,
        job: &'a Job<'a>,
        (index, spent): (usize, &'a Spent),
        cache: &mut SearchCache,
    ) -> Option<Choice> {
        let mut finder = Self::blank(trial, job, index, spent);
        finder.narrow()?;
        if trial.maintenance == Heed::IfAnnounced {
            finder.agents.exclude(&trial.scene.cluster.masks.closing);
        }
        finder.choose(cache)
    }

    #[inline(always)]
    fn blank(trial: &'a Trial<'a>, job: &'a Job<'a>, index: usize, spent: &'a Spent) -> Self {
        let (demand, mask, agents) =
            (&job.key.demands[index], job.masks[index], Intersection::new(job.agents));
        Self {
            trial,
            job,
            demand,
            mask,
            index,
            spent,
            needs: ShortList::Empty,
            agents,
            misfits: RefCell::default(),
        }
    }

    /// Leaves out the agents that masks and the index rule out.
    #[inline(always)]
    fn narrow(&mut self) -> Option<()> {
        let Self { trial, job, .. } = *self;
        self.agents.require(self.mask);
        if let Some(free) = trial.index() {
            self.narrow_by(free)?;
        }
        // This is mostly the sparsest of all.
        if let Some(only_on) = job.only_on {
            self.agents.require(only_on);
        }
        Some(())
    }

    #[inline(always)]
    fn narrow_by(&mut self, free: &'a FreeIndex) -> Option<()> {
        let Self { trial, job, demand, .. } = *self;
        // Devices run out first, and a search begins with the last of the sets.
        let mut of_device = None;
        for (name, need) in &demand.shape.needs {
            let (index, amount) = (free.amounts(name)?, saturate(*need));
            let row = index.row(step(amount))?;
            if let Some(row) = if index.is_device { of_device.replace(row) } else { Some(row) } {
                self.agents.require(row);
            }
            self.needs.push(IndexedNeed { index, amount, step: step(amount) });
        }
        if let Some(row) = of_device {
            self.agents.require(row);
        }
        if trial.booked_out.has_words() && self.index == job.key.main_demand() {
            self.agents.exclude(&trial.booked_out);
        }
        for holders in demand.shape.exact().filter_map(|wanted| free.holders(wanted)) {
            self.agents.require(holders);
        }
        // Where quota leaves too little for one task, only an agent with reservations can do.
        for cap in job.budget.caps.iter().filter(|_| job.budget.has_reservations) {
            if demand.shape.need(&cap.name).is_some_and(|need| !cap.allows(need)) {
                self.agents.exclude(&free.amounts(&cap.name)?.plain);
            }
        }
        if job.budget.depends_on_agent && !job.budget.has_reservations {
            self.exclude_models_out_of_quota();
        }
        Some(())
    }

    #[inline(never)]
    fn exclude_models_out_of_quota(&mut self) {
        let Self { trial, job, demand, .. } = *self;
        let is_out = |(name, further): (&Name, &Name)| {
            let cap = job.budget.caps.iter().find(|cap| cap.name == *further);
            cap.zip(demand.shape.need(name)).is_some_and(|(cap, need)| !cap.allows(need))
        };
        for (_, models, agents) in trial.scene.cluster.masks.models.iter() {
            if models.names().any(is_out) {
                self.agents.exclude(agents);
            }
        }
    }

    /// The agents that may have room.
    pub fn agents(&self) -> &Intersection<'a> {
        &self.agents
    }

    pub(super) fn role(&self) -> ReservedTo<'a> {
        self.job.key.reserved_to.as_ref()
    }

    /// Whether the index shows enough of each name on the agent.
    #[inline]
    pub(super) fn may_have_room(&self, position: Position) -> bool {
        self.needs.iter().all(|need| need.index.amount(position) >= need.amount)
    }

    /// Whether the index says all there is to know about the task on this agent.
    #[inline(always)]
    fn is_plain(&self, position: Position) -> bool {
        self.trial.index().is_some()
            && self.demand.shape.scalars().is_some()
            && !self.trial.differs_on(position)
            && self.needs.iter().all(|need| need.index.plain.get(position))
    }

    /// Whether the index says how many tasks fit on this agent, if not which devices they get.
    #[inline(always)]
    fn is_countable(&self, position: Position) -> bool {
        let is_counted = |need: &IndexedNeed<'_>| {
            need.index.plain.get(position)
                || (need.amount.is_multiple_of(1000) && need.index.devices.get(position))
        };
        self.trial.index().is_some()
            && self.demand.shape.scalars().is_some()
            && self.needs.iter().all(is_counted)
            && !self.trial.is_touched_or_bound_on(position)
    }

    /// Whether a task fits on the agent. This is quicker than finding what it would get.
    #[inline]
    pub(super) fn fits(&self, position: Position) -> bool {
        match !self.job.budget.depends_on_agent && self.is_countable(position) {
            true => self.may_have_room(position) && self.allowed_on(position) > 0,
            false => self.try_agent(position).is_some(),
        }
    }

    /// How many of the request's tasks run on the agent, or would with the trial's.
    #[inline(always)]
    pub(super) fn own_tasks(&self, position: Position) -> u64 {
        let running = self.job.request.filter(|request| request.running > 0);
        let running = running.filter(|_| self.trial.window.start != Moment::Eventually);
        let tasks = self.trial.scene.model.tasks().on(position);
        running.map_or(0, |request| tasks.count(request.id)) + self.trial.placed_on(position, None)
    }

    /// How many more of its tasks `max_per_agent` and maintenance allow on the agent.
    #[inline]
    pub fn allowed_on(&self, position: Position) -> u64 {
        self.trial.allowed_on(position, self.job, self.demand)
    }

    /// How many tasks fit on all agents, quota aside. It stops counting at `enough`.
    pub fn count_up_to(&self, enough: u64) -> u64 {
        let mut room = 0u64;
        self.agents.find_map(0, |position| {
            room = room.saturating_add(self.capacity(position));
            (room >= enough).then_some(())
        });
        room
    }

    /// How many tasks fit on the agent, quota aside.
    #[inline]
    pub fn capacity(&self, position: Position) -> u64 {
        let fitting = match self.may_have_room(position) {
            false => return 0,
            true if self.is_countable(position) => {
                let times = self.needs.iter().map(|need| need.index.amount(position) / need.amount);
                times.min().unwrap_or(u64::MAX)
            }
            true if self.trial.is_booked_out(position, &self.demand.shape) => return 0,
            true => self.demand.shape.capacity(&self.trial.room(position), self.role()),
        };
        fitting.min(self.allowed_on(position))
    }

    /// What the task would get on the agent, if it fits there.
    #[inline(always)]
    pub(super) fn try_agent(&self, position: Position) -> Option<Choice> {
        if !self.may_have_room(position) {
            return None;
        }
        let is_usual = !self.job.budget.depends_on_agent && self.is_plain(position);
        match self.demand.shape.scalars() {
            Some(scalars) if is_usual && self.allowed_on(position) > 0 => {
                Some((position, scalars.clone().into()))
            }
            _ => self.try_room(position),
        }
    }

    /// The same, where the index does not tell.
    #[inline(never)]
    fn try_room(&self, position: Position) -> Option<Choice> {
        let (budget, shape) = (self.job.budget, &self.demand.shape);
        let allotment = (self.allowed_on(position) > 0
            && !self.trial.is_booked_out(position, shape))
        .then(|| shape.take(&self.trial.room(position), self.role()))
        .flatten();
        let allotment = allotment.filter(|a| {
            !budget.depends_on_agent
                || budget.allows(self.spent, a, self.trial.scene.cluster.at(position))
        });
        if allotment.is_none() {
            self.misfits.borrow_mut().push(position);
        }
        Some((position, allotment?))
    }

    pub(super) fn strategy(&self) -> Strategy {
        self.job
            .request
            .filter(|_| !self.job.any_agent)
            .map_or(Strategy::FirstFit, |request| request.progress().traits.strategy)
    }

    /// The agent that the request's strategy takes, from the preferred ones while they have room.
    #[inline(always)]
    fn choose(&self, cache: &mut SearchCache) -> Option<Choice> {
        if (self.demand.preference.is_some() || self.job.first.is_some()) && !self.job.any_agent {
            let (demands, masks) = (&self.job.key.demands, &self.job.masks);
            let earlier = demands[..self.index].iter().filter(|d| d.preference.is_some()).count();
            let preferred = self.demand.preference.as_ref().map(|_| masks[demands.len() + earlier]);
            let preferred = preferred.map(|preferred| self.agents.with(preferred));
            let first_of = |agents: &Intersection<'a>| match self.job.first? {
                First::Among(some) => Some(agents.with(some)),
                First::Outside(some) => Some(agents.without(some)),
            };
            let tiers = [preferred.as_ref().and_then(first_of), preferred, first_of(&self.agents)];
            for (tier, agents) in tiers.iter().enumerate().skip(cache.full_tiers) {
                let Some(agents) = agents else { continue };
                if std::mem::replace(&mut cache.full_tiers, tier) != tier {
                    *cache = SearchCache { full_tiers: tier, ..SearchCache::default() };
                }
                if let Some(found) = self.choose_among(agents, cache) {
                    return Some(found);
                }
            }
        }
        // What was passed over in a tier says nothing of the other agents.
        if std::mem::replace(&mut cache.full_tiers, TIERS) != TIERS {
            *cache = SearchCache { full_tiers: TIERS, ..SearchCache::default() };
        }
        self.choose_among(&self.agents, cache)
    }

    #[inline]
    fn choose_among(&self, agents: &Intersection<'_>, cache: &mut SearchCache) -> Option<Choice> {
        let SearchCache { first_fit, spread, pack, waste, balance, misfits, .. } = cache;
        let is_balanced =
            |r: &&RequestState| !self.job.any_agent && r.progress().traits.is_balanced;
        let mut choose = |agents: &Intersection<'_>| match (
            self.job.request.filter(is_balanced),
            self.strategy(),
        ) {
            (Some(request), _) => self.balanced(agents, request, balance.get_or_insert_default()),
            (_, Strategy::Pack) => self.pack(agents, pack),
            (_, Strategy::LeastWaste) => self.least_waste(agents, pack, waste),
            (_, Strategy::Spread) => self.spread(agents, spread),
            (_, Strategy::FirstFit) => {
                let found = agents.find_map(*first_fit, |position| self.try_agent(position));
                found.inspect(|found| *first_fit = found.0)
            }
        };
        let found = match misfits.is_empty() {
            true => choose(agents),
            false => choose(&agents.without(misfits)),
        };
        while let Some(position) = self.misfits.borrow_mut().pop() {
            misfits.insert(position);
        }
        found
    }

    /// Where each task of the request runs, and each that the trial has placed.
    pub(super) fn hosts(&self) -> impl Iterator<Item = Position> {
        let Scene { model, cluster, .. } = self.trial.scene;
        let listed = self.job.request.into_iter().flat_map(|request| request.tasks.iter());
        let running = listed.filter_map(|task| model.tasks().get(task));
        let placed = |at| std::iter::repeat_n(at, self.trial.placed_on(at, None) as usize);
        running
            .map(|task| cluster[task.agent].position)
            .chain(self.trial.touched().iter().flat_map(placed))
    }
}
