//! Finding agents for one batch. Rounds, bookings, evictions and explanations all ask here.
//!
//! [`plan`] only reads. What it supposes goes into a [`Trial`], so nothing is ever rolled back.
//!
//! | file | chooses |
//! |---|---|
//! | `finder` | an agent for one task, by one of the next four |
//! | `pack`, `spread`, `waste`, `balance` | by that strategy, or by `spread_over` |
//! | `resume` | the same as `finder` for the next task of a request, where that is plain to see |
//! | `ties` | among agents that are as good, by how much their domains are in use |
//! | `topology`, `gang_room`, `domains`, `sums` | the domains of a gang, from counts of how many tasks fit in each |
//! | `elsewhere` | room outside the domains that larger gangs have booked |
//! | `ceilings` | nothing, but refuses a batch for which no victims could make room |
//! | `ever` | nothing, but says whether a batch would start if nothing else ran |
//! | `lull` | nothing, but knows how long the clock alone cannot change what has been found |
//! | `parts` | the order in which the parts of a gang are placed |

mod balance;
mod ceilings;
mod context;
mod domains;
mod elsewhere;
mod ever;
mod finder;
mod gang_room;
mod lull;
mod pack;
mod parts;
mod resume;
mod spread;
mod sums;
mod ties;
mod topology;
mod trial;
mod waste;

use self::balance::Balance;
pub use self::context::{Caches, Context, First, Job, Way};
pub use self::domains::keep_likely;
pub use self::finder::Finder;
pub use self::lull::Lull;
use self::pack::PackCursor;
pub use self::parts::hardest_first;
use self::parts::plan_parts;
use self::resume::Resumption;
use self::spread::SpreadCursor;
use self::topology::{Beside, count_room_in_domains, plan_beside_its_gang, plan_in_domains};
pub use self::topology::{allowed_domains, domains_at, may_be_large_enough};
pub use self::trial::{Heed, Trial};
use self::waste::WasteCursor;
use super::bookings::{Budget, Spent};
use super::model::{Assignment, ClassKey, Plan};
use crate::cluster::{Bits, Position};
use crate::time::RunTime;

/// Why there is no plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rejection {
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
pub struct SearchCache {
    first_fit: Position,
    spread: SpreadCursor,
    pack: Option<PackCursor>,
    waste: WasteCursor,
    balance: Option<Box<Balance>>,
    beside: Option<Box<Beside>>,
    /// The agents that the index lets through, and that have turned out not to fit.
    misfits: Bits,
    /// How many of the tiers of agents that go first have no room left.
    full_tiers: usize,
    /// The same for the agents with no maintenance announced, and whether those have no room left.
    clear_of_maintenance: Option<Box<SearchCache>>,
    is_clear_full: bool,
    /// How the next search can [resume](Self::resume) the last, if it can.
    resumption: Option<Resumption>,
}

/// Chooses an agent for each task of the batch. It changes nothing but the trial and the cache.
#[inline(always)]
pub fn plan(
    trial: &mut Trial<'_>,
    job: &Job<'_>,
    cache: &mut SearchCache,
) -> Result<Plan, Rejection> {
    if job.budget.forbids() {
        return Err(Rejection::Quota);
    }
    if !is_decided_by_counting(job.key, job.budget)
        && let Some(caches) = trial.caches
    {
        caches.lull.rests_on_window(job.key.duration, trial.scene);
    }
    if job.key.duration == RunTime::UNKNOWN
        && trial.scene.cluster.next_maintenance_edge().is_some()
        && let Some(plan) = plan_clear_of_maintenance(trial, job, cache)
    {
        return Ok(plan);
    }
    if let Some(levels) = job.key.topology.filter(|_| job.key.joins_gang && job.key.tasks() == 1)
        && let Some(plan) =
            plan_beside_its_gang(trial, job, levels, cache.beside.get_or_insert_default())
    {
        return Ok(plan);
    }
    if (job.key.tasks() > 1 || job.key.topology.is_some()) && job.key.required_depth().is_none() {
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

/// A batch with no duration would run into any maintenance, so it first tries the agents that have none
/// announced.
#[inline(never)]
fn plan_clear_of_maintenance(
    trial: &mut Trial<'_>,
    job: &Job<'_>,
    cache: &mut SearchCache,
) -> Option<Plan> {
    if job.any_agent || trial.maintenance != Heed::IfItMeets || cache.is_clear_full {
        return None;
    }
    let mut careful = trial.clone();
    careful.maintenance = Heed::IfAnnounced;
    // What one of the two searches has passed over says nothing of the other.
    let own = cache.clear_of_maintenance.get_or_insert_default();
    let found = plan(&mut careful, job, own).inspect_err(|_| cache.is_clear_full = true).ok()?;
    careful.maintenance = trial.maintenance;
    *trial = careful;
    Some(found)
}

/// A plan in the making.
struct Planner {
    plan: Plan,
    spent: Spent,
    /// How many of the batch's tasks are not in it yet.
    left: u64,
}

impl Planner {
    #[inline]
    fn new(job: &Job<'_>) -> Self {
        Self { plan: Plan::new(), spent: Spent::new(), left: job.key.tasks() }
    }

    /// Adds so many `tasks` of the demand at `index`, each where the strategy says.
    #[inline]
    fn place(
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
                if job.budget.depends_on_agent {
                    job.budget.spend(&mut self.spent, &allotment, trial.scene.cluster.at(position));
                }
            }
            self.plan.push(Assignment { position, part, allotment });
        }
        Ok(())
    }
}

/// Whether there would be a [`plan`]. Where the choice of agents cannot matter, it makes none.
pub fn fits(trial: &Trial<'_>, job: &Job<'_>) -> Result<(), Rejection> {
    if job.budget.forbids() {
        return Err(Rejection::Quota);
    }
    // A plan in one domain begins with the same count.
    if is_decided_by_counting(job.key, job.budget) || job.key.required_depth().is_none() {
        count_room(trial, job)?;
    }
    match is_decided_by_counting(job.key, job.budget) {
        true => Ok(()),
        false => plan(&mut trial.clone(), job, &mut SearchCache::default()).map(drop),
    }
}

/// Whether the batch fits as soon as there is room for that many tasks.
pub fn is_decided_by_counting(key: &ClassKey, budget: &Budget) -> bool {
    key.demands.len() == 1 && !budget.depends_on_agent
}

/// Fails unless each demand by itself has room for all its tasks.
pub fn count_room(trial: &Trial<'_>, job: &Job<'_>) -> Result<(), Rejection> {
    if job.key.required_depth().is_some() {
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
