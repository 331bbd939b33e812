//! Finding the victims for a whole batch, and its plan once they are gone.

use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Proposal;
use super::agents::{AgentQueue, SAMPLE};
use super::harm::{Harm, Size, Victim, Victims, needs_by_size};
use super::prospects::{LazyProspects, Prospects};
use super::rivals::Rivals;
use super::rules::Judge;
use crate::EvictionCause;
use crate::cluster::{Bits, FreeIndex, GroupId, Intersection, Position, saturate};
use crate::fairness::Sign;
use crate::id::{GangId, TaskId};
use crate::placement::bookings::{Booking, Moment, Spent, VictimCorrections, Window, is_possible};
use crate::placement::model::Plan;
use crate::placement::model::ReservedTo;
use crate::placement::plan::{
    Context, Finder, Job, SearchCache, Trial, fits, hardest_first, is_decided_by_counting, plan,
};
use crate::resources::{Amount, Name};

/// One search for the victims of one batch.
pub(super) struct Search<'a> {
    pub context: Context<'a>,
    pub judge: Judge<'a>,
    /// Its budget is unbounded, since quota changes with each victim.
    pub job: &'a Job<'a>,
    pub rivals: &'a Rivals<'a>,
    /// By demand, the agents where stopping tasks may leave room.
    pub coming: &'a [Bits],
    pub prospects: Option<&'a LazyProspects<'a>>,
    /// Whether quota may hinder the batch.
    pub heeds_quota: bool,
    /// The searches in all domains share [this](Self::scale_for_limits).
    pub scale_for_limits: OnceCell<Option<u64>>,
    /// As [`tasks_with_room_now`](Self::tasks_with_room_now).
    pub room_now: OnceCell<u64>,
    /// The cluster with the victims gone, and as many of the batch's tasks on it as fit.
    pub trial: Trial<'a>,
    pub gone: FxHashSet<TaskId>,
    pub corrections: VictimCorrections,
    /// Whether the rules allow each of some gangs as the next victim.
    pub judged: RefCell<FxHashMap<GangId, bool>>,
    /// The victims so far, each with all its tasks in `here`.
    victims: Victims,
    /// The agents where some task of the batch may go.
    pub useful: Bits,
    /// The domains of its preferred level that the batch's gang lies in so far.
    domains: FxHashSet<GroupId>,
}

impl<'a> Search<'a> {
    pub fn new(
        context: Context<'a>,
        job: &'a Job<'a>,
        rivals: &'a Rivals<'a>,
        coming: &'a [Bits],
    ) -> Self {
        Self::with_judge(context, job, rivals, rivals.judge.clone(), coming)
    }

    fn with_judge(
        context: Context<'a>,
        job: &'a Job<'a>,
        rivals: &'a Rivals<'a>,
        judge: Judge<'a>,
        coming: &'a [Bits],
    ) -> Self {
        let (trial, (gone, victims, useful, domains)) =
            (context.trial(judge.window), Default::default());
        let mut search = Self {
            context,
            judge,
            job,
            rivals,
            coming,
            prospects: None,
            heeds_quota: true,
            scale_for_limits: OnceCell::new(),
            room_now: OnceCell::new(),
            trial,
            gone,
            corrections: VictimCorrections::default(),
            judged: RefCell::default(),
            victims,
            useful,
            domains,
        };
        let anchor = job.request.and_then(|request| context.scene.anchor(request, job.key));
        search.domains.extend(anchor.and_then(|anchor| search.domain_of(anchor)));
        search
    }

    /// A search like this one for a `job`, with no victim yet.
    pub fn anew<'s>(&'s self, job: &'s Job<'s>) -> Search<'s> {
        Search {
            heeds_quota: self.heeds_quota,
            ..Search::with_judge(self.context, job, self.rivals, self.judge.clone(), self.coming)
        }
    }

    /// The depth of the level that the batch prefers, if that is narrower than the one it requires.
    pub fn preferred_depth(&self) -> Option<usize> {
        let levels = self.job.key.topology?;
        (levels.preferred > levels.required).then_some(levels.preferred)
    }

    fn domain_of(&self, position: Position) -> Option<GroupId> {
        self.preferred_depth().map(|depth| self.judge.scene.domains().ancestor(position, depth))
    }

    /// How many more domains of its preferred level the batch would span with a task on the agent.
    pub fn new_domains(&self, position: Position) -> usize {
        self.domain_of(position).is_some_and(|domain| !self.domains.contains(&domain)).into()
    }

    /// The names that the demand at `index` asks for, with the largest part of the cluster first.
    pub fn names_by_size(&self, index: usize) -> SmallVec<[&'a Name; 4]> {
        needs_by_size(self.judge.scene, &self.job.key.demands[index].shape)
            .into_iter()
            .map(|need| need.0)
            .collect()
    }

    /// Whether the cluster is so small that every agent is looked at.
    pub fn is_exhaustive(&self) -> bool {
        self.judge.scene.cluster.table().len() <= SAMPLE
    }

    /// Whether victims are worth taking without a look for others: they come to no more than the tasks
    /// that take their place `need`, and no others could go sooner or have a lower grade.
    pub fn is_good_enough<'n>(
        &self,
        harm: Harm,
        need: impl Iterator<Item = (&'n Name, Amount)>,
    ) -> bool {
        !(self.is_exhaustive() || self.rivals.may_have_lower_priority(harm.grade))
            && harm.size <= Size::of(self.judge.scene, need)
            && self.rivals.has_none_milder(harm.protected_until, harm.grade)
    }

    /// Whether victims may make room on the agent for a task of the demand at `index`. It errs toward yes.
    pub fn may_help(&self, position: Position, index: usize) -> bool {
        self.known_prospects().is_none_or(|prospects| prospects.may_help(position, index))
    }

    /// The same for victims that are not protected.
    pub fn may_help_at_once(&self, position: Position, index: usize) -> bool {
        self.trial.touched().get(position)
            || self
                .known_prospects()
                .is_none_or(|prospects| prospects.may_help_at_once(position, index))
    }

    /// As [`LazyProspects::note_failure`].
    pub fn note_failure(&self, looks: usize) {
        self.prospects.into_iter().for_each(|prospects| prospects.note_failure(looks));
    }

    pub fn known_prospects(&self) -> Option<&'a Prospects> {
        self.prospects?.get()
    }

    /// Notes that the search has made a greedy choice, which may come out otherwise with less room.
    pub fn rests_on_window(&self) {
        self.context.rests_on_window(self.job.key.duration);
    }

    /// A trial on the cluster as it is.
    pub fn now(&self) -> Trial<'a> {
        self.context.trial_for(self.job.key, Window { start: Moment::Now, ..self.judge.window })
    }

    /// The cluster's index, if it is up to date.
    pub fn index(&self) -> Option<&'a FreeIndex> {
        self.context.caches.map(|_| self.context.scene.cluster.index())
    }

    /// How much of `name` one task could take of what is free on each agent now.
    #[inline]
    pub fn free_of(&self, name: &Name) -> impl Fn(Position) -> u64 {
        let (amounts, cluster) =
            (self.index().and_then(|index| index.amounts(name)), self.judge.scene.cluster);
        move |position| match amounts {
            Some(amounts) => amounts.amount(position),
            None => saturate(cluster.room(position).measure(name).0),
        }
    }

    pub fn free(&self, position: Position, name: &Name) -> u64 {
        self.free_of(name)(position)
    }

    pub fn reserved_to(&self) -> ReservedTo<'a> {
        self.job.key.reserved_to.as_ref()
    }

    /// Whether one more task of the demand at `index` may go to the agent, if there is room.
    pub fn admits(&self, position: Position, index: usize) -> bool {
        let job = self.job;
        [job.agents, job.masks[index]]
            .into_iter()
            .chain(job.only_on)
            .all(|agents| agents.get(position))
            && self.trial.allowed_on(position, job, &job.key.demands[index]) > 0
    }

    /// Makes a search of its own on the agents of `job`, for a batch that `is_limited` by quota too or not.
    pub fn run_within(
        &self,
        job: &Job<'_>,
        prospects: &LazyProspects<'_>,
        is_limited: bool,
    ) -> Option<Proposal> {
        let search = || Search { prospects: Some(prospects), ..self.anew(job) };
        // The victims for room may use up what the rules allow of those that a limit needs gone.
        search().run_in_order().or_else(|| {
            let mut search = is_limited.then(search)?;
            search.get_within_limits(self.scale_for_limits()?);
            search.run_in_order()
        })
    }

    /// Adds the victims that make room, and then those that quota needs gone.
    fn run_in_order(mut self) -> Option<Proposal> {
        let is_simple = self.job.key.demands.len() == 1;
        let order = if is_simple { vec![0] } else { hardest_first(&self.now(), self.job) };
        for index in order {
            self.make_room(index)?;
        }
        self.get_within_limits(0);
        self.get_past_guarantees();
        self.spare_and_plan()
    }

    /// Makes room on a booking's agents by evicting only its guests.
    pub fn run_on(&mut self, booking: &Booking) -> Option<Proposal> {
        let scene = self.judge.scene;
        self.useful = booking.kept.tasks.iter().map(|task| task.position).collect();
        for &guest in booking.guests.iter().rev() {
            let is_there =
                scene.model.tasks().get(guest).is_some_and(|task| task.standing.is_preemptible());
            if is_there && !self.gone.contains(&guest) {
                let victim = Victim::with(scene, guest, |task| self.gone.contains(&task));
                // A task that joins a gang must not cost those that had the room before the booking.
                let was_there_first = |task: TaskId| {
                    task < guest
                        && self.useful.get(scene.position_of(task))
                        && !booking.guests.contains(&task)
                };
                if self.judge.may_evict_guest(&victim) && !victim.tasks(scene).any(was_there_first)
                {
                    self.evict(victim, EvictionCause::Booking, &mut Vec::new());
                }
            }
        }
        // A new plan for several parts may miss the layout that is booked.
        let guests = (booking.key.demands.len() > 1).then(|| self.victims.clone());
        let found = self.spare_and_plan().or_else(|| self.spare_as_booked(booking, guests?));
        found.filter(|found| !found.victims.is_empty())
    }

    /// Spares each of the `victims` without which the booking's own tasks fit, the most harmful first.
    fn spare_as_booked(&self, booking: &Booking, mut victims: Victims) -> Option<Proposal> {
        let (scene, plan, window) =
            (self.judge.scene, booking.kept.tasks.clone(), self.judge.window);
        let mut gone =
            Vec::from_iter(victims.iter().flat_map(|(victim, _)| victim.here.iter().copied()));
        if !is_possible(scene, scene.request(booking.request), &booking.key, &plan, &window, &gone)
        {
            return None;
        }
        let mut trial = self.context.trial(window);
        gone.drain(..).for_each(|id| trial.suppose_gone(id));
        let has_room = |trial: &Trial<'_>, position| {
            let own = scene.bookings.on(position).filter(|(other, _)| other.id == booking.id);
            trial.room_over_time(position).holds(own.map(|(_, task)| &task.allotment))
        };
        victims.sort_by_key(|(victim, _)| Reverse(victim.harm));
        let mut gangs = FxHashSet::from_iter(victims.iter().filter_map(|(victim, _)| victim.gang));
        victims.retain(|(victim, _)| {
            victim.here.iter().for_each(|&id| trial.suppose_back(id));
            let is_needed = victim.extra_of.is_some_and(|gang| gangs.contains(&gang))
                || !victim.here.iter().all(|&id| has_room(&trial, scene.position_of(id)));
            match is_needed {
                true => victim.here.iter().for_each(|&id| trial.suppose_gone(id)),
                false => victim.gang.iter().for_each(|gang| _ = gangs.remove(gang)),
            }
            is_needed
        });
        victims.reverse();
        Some(self.proposal(&victims, plan))
    }

    fn proposal(&self, victims: &Victims, plan: Plan) -> Proposal {
        let tasks =
            victims.iter().flat_map(|(victim, cause)| victim.here.iter().map(|&id| (id, *cause)));
        let domains = FxHashSet::from_iter(plan.iter().filter_map(|t| self.domain_of(t.position)));
        Proposal {
            victims: tasks.collect(),
            plan,
            harm: Harm::of(self.judge.scene, victims, domains.len()),
        }
    }

    /// Evicts until all tasks of the demand at `index` have room.
    fn make_room(&mut self, index: usize) -> Option<()> {
        let (mut left, mut changed) = (self.job.key.demands[index].tasks, Vec::new());
        for position in self.agents_with_room(index) {
            self.fill(position, index, &mut left, &mut changed);
        }
        let mut queue = None;
        while left > 0 {
            let queue = match &mut queue {
                Some(queue) => queue,
                None => queue.insert(AgentQueue::new(self, index, left)?),
            };
            changed.sort_unstable();
            changed.dedup();
            changed.drain(..).for_each(|position| queue.look_again(position, self));
            let (position, victims) = queue.pop(self, left)?;
            let mut hosts = vec![position];
            victims.into_iter().for_each(|(victim, cause)| self.evict(victim, cause, &mut hosts));
            hosts.into_iter().for_each(|host| self.fill(host, index, &mut left, &mut changed));
        }
        Some(())
    }

    /// The agents where tasks that are stopping leave room for a task of the demand at `index`.
    pub fn agents_with_room_coming(&self, index: usize) -> impl Iterator<Item = Position> {
        let (job, mut from) = (self.job, 0);
        let has_room = move |&at: &Position| {
            job.key.demands[index].shape.capacity(&self.trial.room(at), self.reserved_to()) > 0
                && self.admits(at, index)
        };
        let mut coming = Intersection::new(job.masks[index]).with(&self.coming[index]);
        job.only_on.into_iter().for_each(|domain| coming.require(domain));
        std::iter::from_fn(move || {
            coming.find_map(from, |at| Some(at).filter(has_room)).inspect(|at| from = at + 1)
        })
    }

    /// Enough of the agents that have room for a task of the demand at `index` with no new victim.
    fn agents_with_room(&self, index: usize) -> Vec<Position> {
        let (spent, job, wanted) = (Spent::new(), self.job, 2 * self.job.key.tasks() as usize);
        let mut agents: Vec<_> = self.trial.touched().iter().collect();
        agents.extend(self.agents_with_room_coming(index).take(wanted));
        let now = self.now();
        if let Some(finder) = Finder::new(&now, job, index, &spent) {
            let most = agents.len() + wanted;
            finder.agents().find_map(0, |position| {
                agents.extend((finder.capacity(position) > 0).then_some(position));
                (agents.len() >= most).then_some(())
            });
        }
        agents
    }

    /// Puts as many of the `left` tasks on the agent as fit. It adds to `changed` the agents where
    /// making room may now do another harm.
    fn fill(
        &mut self,
        position: Position,
        index: usize,
        left: &mut u64,
        changed: &mut Vec<Position>,
    ) {
        let demand = &self.job.key.demands[index];
        changed.push(position);
        while self.admits(position, index)
            && let Some(allotment) =
                demand.shape.take(&self.trial.room(position), self.reserved_to())
        {
            self.rests_on_window();
            self.useful.insert(position);
            if *left == 0 {
                break;
            }
            self.trial.place(position, demand.part, &allotment);
            *left -= 1;
            if let Some(domain) = self.domain_of(position).filter(|&new| self.domains.insert(new)) {
                changed.extend(self.judge.scene.domains().get(domain).agents.iter());
            }
        }
    }

    /// Supposes a victim gone, and adds the agents of its tasks to `hosts`.
    pub fn evict(&mut self, mut victim: Victim, cause: EvictionCause, hosts: &mut Vec<Position>) {
        let scene = self.judge.scene;
        victim.here = victim.tasks(scene).filter(|task| !self.gone.contains(task)).collect();
        self.suppose(&victim, Sign::Minus);
        self.judged.get_mut().clear();
        for &id in &victim.here {
            self.trial.suppose_gone(id);
            self.gone.insert(id);
            hosts.push(scene.position_of(id));
        }
        self.victims.push((victim, cause));
    }

    /// Supposes for the rules and for quota that a victim has stopped, or with `Plus` that it runs again.
    fn suppose(&mut self, victim: &Victim, sign: Sign) {
        self.judge.suppose(victim, sign);
        self.corrections.suppose(victim.here.iter().copied(), sign, self.judge.scene);
    }

    /// Spares each victim without which the batch still fits, the most harmful first, and plans it.
    fn spare_and_plan(&mut self) -> Option<Proposal> {
        let scene = self.judge.scene;
        let (mut trial, mut useful) =
            (self.context.trial(self.judge.window), std::mem::take(&mut self.useful));
        self.victims
            .iter()
            .flat_map(|(victim, _)| &victim.here)
            .for_each(|&id| trial.suppose_gone(id));
        if let Some(domain) = self.job.only_on {
            useful.retain_all(domain);
        }
        let job = Job { only_on: Some(&useful), ..self.job.clone() };
        // By demand, each on its own. That refuses most attempts before any plan is made.
        let capacity = |trial: &Trial<'_>, agents: &[Position]| -> SmallVec<[u64; 2]> {
            let spent = Spent::new();
            let of_demand = |index| {
                let Some(finder) = Finder::new(trial, &job, index, &spent) else { return 0 };
                let usable = agents.iter().copied().filter(|&at| finder.agents().contains(at));
                usable.map(|at| finder.capacity(at).min(job.key.tasks())).sum()
            };
            (0..job.key.demands.len()).map(of_demand).collect()
        };
        let mut room = capacity(&trial, &Vec::from_iter(useful.iter()));
        self.victims.sort_by_key(|(victim, _)| victim.harm);
        let (mut spared_gangs, named) = (FxHashSet::default(), self.victims.len());
        for entry in std::mem::take(&mut self.victims).into_iter().rev() {
            let goes_with_its_gang = |gang| {
                let mut core = scene.model.tasks().gang(gang).core();
                !spared_gangs.contains(&gang)
                    && core.next().is_some_and(|id| self.gone.contains(&id))
            };
            if entry.0.extra_of.is_some_and(goes_with_its_gang) {
                self.victims.push(entry);
                continue;
            }
            let (tasks, before) = (&entry.0.here, room.clone());
            let mut hosts: SmallVec<[_; 8]> =
                tasks.iter().map(|&id| scene.position_of(id)).collect();
            hosts.sort_unstable();
            hosts.dedup();
            room.iter_mut().zip(capacity(&trial, &hosts)).for_each(|(room, old)| *room -= old);
            tasks.iter().for_each(|&id| trial.suppose_back(id));
            room.iter_mut().zip(capacity(&trial, &hosts)).for_each(|(room, new)| *room += new);
            self.suppose(&entry.0, Sign::Plus);
            let is_enough =
                room.iter().zip(&job.key.demands).all(|(room, demand)| *room >= demand.tasks);
            let still_fits = is_enough && {
                let budget = self.budget();
                let job = Job { budget: &budget, ..job.clone() };
                !budget.forbids()
                    && (is_decided_by_counting(job.key, &budget) || fits(&trial, &job).is_ok())
            };
            if still_fits {
                spared_gangs.extend(entry.0.gang);
            } else {
                tasks.iter().for_each(|&id| trial.suppose_gone(id));
                self.suppose(&entry.0, Sign::Minus);
                self.victims.push(entry);
                room = before;
            }
        }
        self.victims.reverse();
        if self.victims.len() < named {
            let mut untouched = self.judge.clone();
            self.victims.iter().for_each(|(victim, _)| untouched.suppose(victim, Sign::Plus));
            if untouched.protected_again(&self.victims).is_some() {
                return None;
            }
        }
        let budget = self.budget();
        let plan =
            plan(&mut trial, &Job { budget: &budget, ..job.clone() }, &mut SearchCache::default())
                .ok()?;
        Some(self.proposal(&self.victims, plan))
    }
}
