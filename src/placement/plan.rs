//! Finding agents for one batch. Rounds, claims, bookings and explanations all ask here.

use smallvec::SmallVec;

use super::State;
use super::balance::Balance;
use super::budget::{Budget, Spent};
use super::classes::{ClassId, ClassKey};
use super::pack::PackCursor;
use super::parts::plan_parts;
use super::requests::RequestState;
use super::search::Finder;
use super::spread::SpreadCursor;
use super::topology::{count_room_in_domains, plan_in_domains};
use super::trial::Trial;
use crate::cluster::{Allotment, Bits, Position};
use crate::short_list::ShortList;

/// One batch to plan.
#[derive(Clone)]
pub(super) struct Job<'a> {
    pub key: &'a ClassKey,
    /// The agents that pass each of the key's [admissions](ClassKey::admissions).
    pub masks: ShortList<&'a Bits, 2>,
    /// Without a request, the job stands for its whole class, and any agent that fits will do.
    pub request: Option<&'a RequestState>,
    pub budget: &'a Budget,
    /// The agents that the batch may use.
    pub agents: &'a Bits,
    /// If it is known that no others have room, the agents that are worth looking at.
    pub only_on: Option<&'a Bits>,
    /// The agents to use first, after those that the request prefers.
    pub first: Option<&'a Bits>,
    /// Whichever agents fit will do, whatever the request's strategy and preferences.
    pub any_agent: bool,
}

impl<'a> State<'a> {
    /// A job for a class, or for one of its requests.
    #[inline]
    pub(super) fn job(
        self,
        class: ClassId,
        request: Option<&'a RequestState>,
        budget: &'a Budget,
        agents: &'a Bits,
    ) -> Job<'a> {
        let (key, slots) = (self.placer.classes.key(class), &self.placer.classes.get(class).masks);
        let mask = |slot| self.cluster.masks.for_requests.get(slot).1;
        let masks = match slots[..] {
            [only] => ShortList::Inline(1, [mask(only); 2]),
            _ => slots.iter().map(|&slot| mask(slot)).collect(),
        };
        let request = request.or_else(|| key.owner.map(|owner| &self.placer.requests[owner]));
        Job { key, masks, request, budget, agents, only_on: None, first: None, any_agent: false }
    }
}

/// Where one task goes, and what it gets there.
#[derive(Clone)]
pub(super) struct Assignment {
    pub position: Position,
    /// The index of its part in the request.
    pub part: usize,
    pub allotment: Allotment,
}

/// A batch's tasks, in the order that they are numbered.
pub(super) type Plan = SmallVec<[Assignment; 1]>;

/// Why there is no plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rejection {
    /// Quota forbids the batch, or may be what has stopped it.
    Quota,
    /// There is `room` for only so many tasks of the demand at this index.
    NoRoom { demand: usize, room: u64 },
    /// The same for the best domain of the level that the gang requires.
    NoDomain { demand: usize, room: u64 },
}

impl Rejection {
    /// Why no agent was found for a task of the `demand`, after there had been `room` for some.
    fn of(job: &Job<'_>, demand: usize, room: u64) -> Self {
        if job.budget.depends_on_agent { Self::Quota } else { Self::NoRoom { demand, room } }
    }
}

/// How far the searches for one request have come. Agents only fill up during a pass, so what was
/// passed over need not be looked at again. The cache is spoiled by a plan that fails.
#[derive(Clone, Default)]
pub(super) struct SearchCache {
    pub first_fit: Position,
    pub spread: SpreadCursor,
    pub pack: Option<PackCursor>,
    pub balance: Option<Box<Balance>>,
    /// The agents that the index lets through, and that have turned out not to fit.
    pub misfits: Bits,
    /// How many of the tiers of agents that go first have no room left.
    pub full_tiers: usize,
}

/// Chooses an agent for each task of the batch. It changes nothing but the trial and the cache.
#[inline(always)]
pub(super) fn plan(
    trial: &mut Trial<'_>,
    job: &Job<'_>,
    cache: &mut SearchCache,
) -> Result<Plan, Rejection> {
    if job.budget.forbids() {
        return Err(Rejection::Quota);
    }
    if job.key.tasks() > 1 || job.key.topology.is_some() {
        count_room(trial, job)?;
    }
    match (job.key.topology, &job.key.demands[..]) {
        (Some(levels), _) => plan_in_domains(trial, job, levels),
        (None, [only]) if only.tasks == 1 => {
            match Finder::choose_once(trial, job, (0, &Spent::new()), cache) {
                Some((position, allotment)) => {
                    Ok(Plan::from_buf([Assignment { position, part: only.part, allotment }]))
                }
                None => Err(Rejection::of(job, 0, 0)),
            }
        }
        (None, [only]) => {
            let mut planner = Planner::new(job);
            planner.place(trial, job, (0, only.tasks), cache).map(|()| planner.plan)
        }
        (None, demands) => plan_parts(trial, job, |planner, trial, index| {
            planner.place(trial, job, (index, demands[index].tasks), &mut SearchCache::default())
        }),
    }
}

/// A plan in the making.
pub(super) struct Planner {
    pub plan: Plan,
    spent: Spent,
    /// How many of the batch's tasks are not in it yet.
    left: u64,
}

impl Planner {
    #[inline]
    pub fn new(job: &Job<'_>) -> Self {
        Self { plan: Plan::new(), spent: Spent::new(), left: job.key.tasks() }
    }

    /// Adds so many `tasks` of the demand at `index`, each where the strategy says.
    #[inline]
    pub fn place(
        &mut self,
        trial: &mut Trial<'_>,
        job: &Job<'_>,
        (index, tasks): (usize, u64),
        cache: &mut SearchCache,
    ) -> Result<(), Rejection> {
        let part = job.key.demands[index].part;
        for room in 0..tasks {
            let found = Finder::choose_once(trial, job, (index, &self.spent), cache);
            let Some((position, allotment)) = found else {
                return Err(Rejection::of(job, index, room));
            };
            self.left -= 1;
            // Nothing reads the trial after the last task.
            if self.left > 0 {
                trial.place(position, part, &allotment);
                job.budget.spend(&mut self.spent, &allotment);
            }
            self.plan.push(Assignment { position, part, allotment });
        }
        Ok(())
    }
}

/// Whether there would be a [`plan`]. Where the choice of agents cannot matter, it makes none.
pub(super) fn fits(trial: &Trial<'_>, job: &Job<'_>) -> Result<(), Rejection> {
    if job.budget.forbids() {
        return Err(Rejection::Quota);
    }
    count_room(trial, job)?;
    match is_decided_by_counting(job) {
        true => Ok(()),
        false => plan(&mut trial.branch(), job, &mut SearchCache::default()).map(drop),
    }
}

/// Whether the batch fits as soon as there is room for that many tasks.
pub(super) fn is_decided_by_counting(job: &Job<'_>) -> bool {
    job.key.demands.len() == 1 && !job.budget.depends_on_agent
}

/// Fails unless each demand by itself has room for all its tasks.
pub(super) fn count_room(trial: &Trial<'_>, job: &Job<'_>) -> Result<(), Rejection> {
    if job.key.topology.is_some() {
        return count_room_in_domains(trial, job);
    }
    for (index, demand) in job.key.demands.iter().enumerate() {
        let spent = Spent::new();
        let room =
            Finder::new(trial, job, index, &spent).map_or(0, |f| f.count_up_to(demand.tasks));
        if room < demand.tasks {
            return Err(Rejection::NoRoom { demand: index, room });
        }
    }
    Ok(())
}
