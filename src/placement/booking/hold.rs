//! Choosing the agents of a hold: the fewest that will do, the nearest to having room first.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Booking, Kept};
use crate::cluster::{Bits, ChangeMark, EVERYTHING, GroupId, Position, Room};
use crate::id::{AgentId, Id, TaskId};
use crate::placement::budget::{Budget, Spent};
use crate::placement::classes::ClassId;
use crate::placement::plan::{Job, SearchCache, fits, plan};
use crate::placement::requests::RequestState;
use crate::placement::search::Finder;
use crate::placement::shape::usable;
use crate::placement::tasks::Standing;
use crate::placement::trial::{Basis, Trial};
use crate::placement::{Placer, State};
use crate::resources::{Amount, Name, wide};
use crate::time::RunTime;

/// An agent that could take tasks of a demand once it has drained. The least is the nearest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    /// The bits of the greatest fraction that it lacks of any name, for the tasks that it would take.
    lack: u64,
    position: Position,
    tasks: u64,
}

/// The farthest agent of a hold for one shape, and the version of the cluster that it was chosen in.
pub(super) type WorstChosen = (Candidate, u64);

/// The candidates for each demand of a class, in order. Holds of one class that follow each other in
/// a round share them, since each has only fewer agents to choose from than the last.
#[derive(Default)]
pub(in crate::placement) struct HoldCandidates {
    /// The serial number of the class with the duration, and how far the cluster had changed.
    valid_for: ((u64, Option<RunTime>), ChangeMark),
    by_demand: Vec<Vec<Candidate>>,
}

/// Works out the candidates for one demand.
struct Rater<'a> {
    finder: Finder<'a>,
    /// Most agents share their total with the one before.
    last: (Room, u64),
}

impl<'a> Rater<'a> {
    fn new(trial: &'a Trial<'a>, job: &'a Job<'a>, index: usize, spent: &'a Spent) -> Option<Self> {
        let finder = Finder::new(trial, job, index, spent)?;
        Some(Self {
            last: (Room::default(), finder.demand.shape.capacity(&Room::default(), None)),
            finder,
        })
    }

    /// How many of the tasks the agent could take if only those ran there.
    fn tasks_on(&mut self, position: Position) -> u64 {
        let (finder, total) = (&self.finder, &self.finder.trial.state.cluster.at(position).total);
        if !total.is_same(&self.last.0.free) {
            self.last.0 = total.clone().into();
            self.last.1 = finder.demand.shape.capacity(&self.last.0, finder.role());
        }
        self.last.1.min(finder.allowed_on(position)).min(finder.demand.tasks)
    }

    fn candidate(&mut self, position: Position) -> Option<Candidate> {
        let tasks = Some(self.tasks_on(position)).filter(|&tasks| tasks > 0)?;
        let (shape, role, trial) =
            (&self.finder.demand.shape, self.finder.role(), self.finder.trial);
        let (cluster, mut room) = (trial.state.cluster, None);
        let is_indexed =
            trial.caches.is_some() && shape.scalars().is_some() && !trial.touched.get(position);
        let lack = |(name, need): &(Name, Amount)| {
            let need = need * Amount::from(tasks);
            let missing = match cluster
                .index()
                .amounts(name)
                .filter(|index| is_indexed && index.plain.get(position))
            {
                Some(index) => (need - Amount::from(index.amount(position))).max(0),
                None => {
                    let room = room.get_or_insert_with(|| trial.room(position));
                    (need - usable(name, room, role)).max(shape.missing(name, room, role))
                }
            };
            // Amounts nearly always fit in 64 bits, which convert far faster.
            let float = |amount: Amount| {
                i64::try_from(amount).map_or_else(|_| wide(amount), |amount| amount as f64)
            };
            (float(missing) / float(need)).to_bits()
        };
        Some(Candidate { lack: shape.needs.iter().map(lack).max().unwrap_or(0), position, tasks })
    }
}

/// How many agents a choice holds, what the farthest of them lacks, and what they lack in all.
fn cost(chosen: &[Candidate]) -> (usize, u64, u64) {
    let lacks = || chosen.iter().map(|candidate| candidate.lack);
    (chosen.len(), lacks().max().unwrap_or(0), lacks().map(f64::from_bits).sum::<f64>().to_bits())
}

/// The fewest of the `candidates` that take so many `tasks`.
///
/// The largest agents show how few will do. A nearer agent takes the place of the smallest of those
/// as long as the rest still suffice.
fn fewest<'a>(
    candidates: impl Iterator<Item = &'a Candidate> + Clone,
    tasks: u64,
) -> Option<Vec<Candidate>> {
    let mut sizes: Vec<_> = candidates.clone().map(|candidate| candidate.tasks).collect();
    sizes.sort_unstable();
    let (mut largest, mut room) = (BTreeMap::<u64, usize>::new(), 0);
    while let Some(size) = sizes.pop().filter(|_| room < tasks) {
        *largest.entry(size).or_default() += 1;
        room += size;
    }
    let (mut spare, mut chosen) = (room.checked_sub(tasks)?, Vec::new());
    for candidate in candidates {
        let Some(&smallest) = largest.keys().next() else { break };
        let replaced = candidate.tasks.max(smallest);
        if let (Some(left), Some(count)) =
            (spare.checked_sub(replaced - candidate.tasks), largest.get_mut(&replaced))
        {
            (spare, *count) = (left, *count - 1);
            largest.retain(|_, count| *count > 0);
            chosen.push(*candidate);
        }
    }
    Some(chosen)
}

impl Placer {
    /// Whether preemptible tasks may run on held agents.
    #[inline]
    pub(in crate::placement) fn lends_held_agents(&self) -> bool {
        self.config.preemption && self.uses_time()
    }
}

impl<'a> State<'a> {
    /// What [`could_ever_fit`](Self::could_ever_fit) depends on, besides the class.
    pub(super) fn agents_version(self) -> (u64, bool) {
        (self.cluster.version(), self.placer.bookings.has_seen_durations)
    }

    /// Whether the batch would fit on the usable agents if only its request's tasks ran there. Once
    /// there are durations, those tasks may end too, and so may maintenance.
    pub(super) fn could_ever_fit(self, request: &RequestState, class: ClassId) -> bool {
        let (key, budget, spent) =
            (self.placer.classes.key(class), Budget::default(), Spent::new());
        let (masks, has_times) = (&self.cluster.masks, self.placer.bookings.has_seen_durations);
        let job = self.job(
            class,
            Some(request),
            &budget,
            if has_times { &masks.open } else { &masks.usable },
        );
        match self.placer.classes.get(class).could_fit {
            Some((version, could))
                if version == self.agents_version() && (has_times || key.owner.is_none()) =>
            {
                could
            }
            _ if key.is_too_large(self.cluster) => false,
            _ if has_times || key.demands.len() > 1 || key.topology.is_some() => {
                [true, false].into_iter().any(|any_agent| {
                    fits(&Trial::new(self, Basis::Empty), &Job { any_agent, ..job.clone() }).is_ok()
                })
            }
            _ => {
                let (trial, mut room) = (Trial::new(self, Basis::Now), 0);
                Rater::new(&trial, &job, 0, &spent).is_some_and(|mut rater| {
                    let is_enough = |position| {
                        room += rater.tasks_on(position);
                        (room >= key.tasks()).then_some(())
                    };
                    crate::cluster::Intersection::new(job.agents)
                        .with(job.masks[0])
                        .find_map(0, is_enough)
                        .is_some()
                })
            }
        }
    }

    /// The preemptible tasks that were placed on a hold's agents after it had taken them.
    pub(in crate::placement) fn guests(self, booking: &Booking) -> impl Iterator<Item = TaskId> {
        let held = booking.held().iter().filter(move |_| self.placer.lends_held_agents());
        held.flat_map(move |&(agent, newest)| {
            let tasks = self.placer.tasks.on(self.cluster[agent].position).iter();
            tasks.filter(move |&id| {
                id.serial() > newest && self.placer.tasks[id].standing != Standing::Firm
            })
        })
    }

    /// Whether a hold's agents are as they were, and are still among the job's.
    fn is_intact(self, job: &Job<'_>, booking: &Booking, changed: &[Position]) -> bool {
        booking.held().iter().all(|held| job.agents.get(self.cluster[held.0].position))
            && !changed.iter().any(|&position| booking.holds(self.cluster.id_at(position)))
    }

    /// Whether a hold would be met if all its guests were gone, however young they are.
    pub(super) fn has_only_guests_in_the_way(self, job: &Job<'_>, booking: &Booking) -> bool {
        let mut trial = Trial::new(self, Basis::AfterVictims);
        for guest in self.guests(booking).map(|id| &self.placer.tasks[id]) {
            if guest.standing != Standing::Leaving {
                trial.give_back(self.cluster[guest.agent].position, &guest.allotment);
            }
        }
        !trial.is_unchanged() && fits(&trial, job).is_ok()
    }

    /// Whether a hold might choose otherwise because of the `changed` agents.
    pub(super) fn may_prefer(
        self,
        trial: &Trial<'_>,
        job: &Job<'_>,
        booking: &Booking,
        changed: &[Position],
    ) -> bool {
        let Some((farthest, _)) =
            booking.farthest.filter(|known| known.1 == self.cluster.version())
        else {
            return true;
        };
        let (spent, is_in_one_domain) = (Spent::new(), job.key.required_depth().is_some());
        let is_better = |other: Candidate| match self.placer.uses_time() {
            true => other.lack < farthest.lack || (is_in_one_domain && other.lack == farthest.lack),
            false => other < farthest,
        };
        !self.is_intact(job, booking, changed)
            || (0..job.key.demands.len())
                .filter_map(|index| Rater::new(trial, job, index, &spent))
                .any(|mut rater| {
                    changed.iter().any(|&at| {
                        rater.finder.agents.contains(at)
                            && rater.candidate(at).is_some_and(is_better)
                    })
                })
    }

    /// If a hold must lie in one domain and its own agents are as they were: the agents of that domain
    /// and of those that have `changed`. No other domain can have become better.
    pub(super) fn domains_to_compare(
        self,
        job: &Job<'_>,
        booking: &Booking,
        changed: &[Position],
    ) -> Option<Bits> {
        let (depth, own) =
            (job.key.required_depth()?, self.cluster[booking.held().first()?.0].position);
        let is_intact = self.is_intact(job, booking, changed);
        booking.farthest.filter(|known| is_intact && known.1 == self.cluster.version())?;
        let groups = self.domains();
        let domains: FxHashSet<_> = changed
            .iter()
            .chain([&own])
            .map(|&position| groups.ancestor(position, depth))
            .collect();
        Some(domains.into_iter().flat_map(|domain| groups.get(domain).positions()).collect())
    }

    /// The hold that a booking would take among the job's agents. `trial` must have no index.
    pub(super) fn choose_hold(
        self,
        mut trial: Trial<'_>,
        (job, class): (&Job<'_>, ClassId),
        booking: &Booking,
        ranked: &mut HoldCandidates,
    ) -> Option<(Kept, Option<WorstChosen>)> {
        for guest in self.guests(booking).map(|id| &self.placer.tasks[id]) {
            let position = self.cluster[guest.agent].position;
            // What is withheld is left out, since a shared device could not be given back otherwise.
            if !trial.touched.get(position) {
                trial.suppose_room(position, self.cluster.whole_room(position));
            }
            trial.give_back(position, &guest.allotment);
        }
        let rank = |index| {
            let (spent, mut candidates) = (Spent::new(), Vec::new());
            if let Some(mut rater) = Rater::new(&trial, job, index, &spent) {
                rater
                    .finder
                    .agents
                    .clone()
                    .for_each(|position| candidates.extend(rater.candidate(position)));
            }
            candidates.sort_unstable();
            candidates
        };
        // Serial numbers start at 1, so that no class finds candidates that are not to be shared.
        let is_shared = trial.is_unchanged() && job.only_on.is_none();
        let serial = if is_shared { self.placer.classes.brief(class).serial } else { 0 };
        let valid_for = (
            (serial, job.request.map(|request| request.progress().duration)),
            self.cluster.changes.mark(),
        );
        if !is_shared || ranked.valid_for != valid_for {
            *ranked = HoldCandidates {
                valid_for,
                by_demand: (0..job.key.demands.len()).map(rank).collect(),
            };
        }
        let mut chosen = self.choose_in_one_domain(job, &ranked.by_demand);
        // A move for no gain would only make each hold behind this one move too.
        if self.placer.uses_time() && !booking.held().is_empty() {
            let own: Bits =
                booking.held().iter().map(|held| self.cluster[held.0].position).collect();
            let own_of = |all: &Vec<Candidate>| {
                all.iter().filter(|c| own.get(c.position)).copied().collect()
            };
            let current = self.choose_in_one_domain(
                job,
                &ranked.by_demand.iter().map(own_of).collect::<Vec<_>>(),
            );
            chosen = current.into_iter().chain(chosen).min_by_key(|chosen| cost(chosen));
        }
        let farthest =
            chosen.iter().flatten().max().map(|&farthest| (farthest, self.cluster.version()));
        let positions: Bits = match chosen {
            Some(chosen) => chosen.iter().map(|candidate| candidate.position).collect(),
            None if job.key.demands.len() == 1 => return None,
            // The parts must share agents.
            None => {
                let (mut empty, job) =
                    (Trial::new(self, Basis::Empty), Job { any_agent: true, ..job.clone() });
                plan(&mut empty, &job, &mut SearchCache::default())
                    .ok()?
                    .iter()
                    .map(|task| task.position)
                    .collect()
            }
        };
        let taken = |id: AgentId| {
            let before = booking.held().binary_search_by_key(&id, |held| held.0).ok();
            before.map_or((id, self.placer.tasks.table.serial()), |at| booking.held()[at])
        };
        let since =
            if let Kept::Hold { since, .. } = booking.kept { since } else { self.cluster.now() };
        Some((
            Kept::Hold {
                since,
                agents: positions.iter().map(|at| taken(self.cluster.id_at(at))).collect(),
            },
            farthest,
        ))
    }

    /// Each part gets agents of its own. Of the domains, the one that needs the fewest is taken, and
    /// then the one whose farthest agent is the nearest.
    fn choose_in_one_domain(
        self,
        job: &Job<'_>,
        candidates: &[Vec<Candidate>],
    ) -> Option<Vec<Candidate>> {
        let choose = |candidates: &[Vec<Candidate>]| {
            let (mut order, mut chosen, mut taken): (Vec<_>, _, _) =
                ((0..candidates.len()).collect(), Vec::new(), Bits::default());
            order.sort_by_key(|&index| candidates[index].len());
            for index in order {
                let left = candidates[index]
                    .iter()
                    .filter(|c| job.agents.get(c.position) && !taken.get(c.position));
                chosen.extend(fewest(left, job.key.demands[index].tasks)?);
                taken.extend(chosen.iter().map(|candidate| candidate.position));
            }
            Some(chosen)
        };
        let Some(depth) = job.key.required_depth() else {
            return choose(candidates);
        };
        let (groups, mut by_domain) =
            (self.domains(), FxHashMap::<GroupId, Vec<Vec<Candidate>>>::default());
        let only = self.anchor(job).map_or(EVERYTHING, |anchor| groups.ancestor(anchor, depth));
        for (index, candidate) in
            (0..).zip(candidates).flat_map(|(index, all)| all.iter().map(move |c| (index, c)))
        {
            let domain = groups.ancestor(candidate.position, depth);
            if only == EVERYTHING || only == domain {
                by_domain.entry(domain).or_insert_with(|| vec![Vec::new(); candidates.len()])
                    [index]
                    .push(*candidate);
            }
        }
        let choices = by_domain.values().filter_map(|candidates| choose(candidates));
        choices.min_by_key(|chosen| (cost(chosen), chosen.iter().max().copied()))
    }
}

impl HoldCandidates {
    /// Lets the candidates outlast changes that have only kept room, from `before` on.
    pub(super) fn follow_booking(&mut self, before: ChangeMark, after: ChangeMark) {
        if self.valid_for.1 == before {
            self.valid_for.1 = after;
        }
    }
}
