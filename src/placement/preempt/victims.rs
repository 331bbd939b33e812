//! Finding the victims for a whole batch, and its plan once they are gone.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::agents::{AgentQueue, Walk};
use super::clearing::{Harm, Victims};
use super::rules::{Judge, Mode, Relation, Victim};
use super::{Failure, VictimCache};
use crate::EvictionCause;
use crate::cluster::{Bits, FreeIndex, Position};
use crate::fairness::{Note, Sign, plain_amount};
use crate::id::{NodeId, TaskId};
use crate::placement::State;
use crate::placement::budget::{Budget, Spent};
use crate::placement::classes::ClassId;
use crate::placement::parts::hardest_first;
use crate::placement::plan::{Job, Plan, SearchCache, fits, is_decided_by_counting, plan};
use crate::placement::requests::RequestState;
use crate::placement::search::Finder;
use crate::placement::shape::ReservedTo;
use crate::placement::trial::{Basis, Caches, Trial};
use crate::resources::{Amount, Name, Role};

/// Victims, and where the batch will go once they have stopped.
pub(in crate::placement) struct Found {
    pub victims: Vec<(TaskId, EvictionCause)>,
    pub plan: Plan,
    pub(super) harm: Option<Harm>,
}

/// One search for the victims of one batch.
pub(super) struct Search<'a> {
    pub judge: Judge<'a>,
    pub job: &'a Job<'a>,
    pub rivals: &'a FxHashMap<NodeId, Relation>,
    /// The cluster's index, if it is up to date.
    pub index: Option<&'a FreeIndex>,
    pub caches: Option<&'a RefCell<Caches>>,
    /// The cluster with the victims gone, and as many of the batch's tasks on it as fit.
    pub trial: Trial<'a>,
    pub gone: FxHashSet<TaskId>,
    /// The victims so far, each with all its tasks in `here`.
    victims: Victims,
    /// The agents where some task of the batch may go.
    useful: Bits,
}

impl<'a> State<'a> {
    /// `budget` is the batch's budget as things are now. Outside a round there are no `caches`.
    pub(in crate::placement) fn find_victims(
        self,
        request: &'a RequestState,
        class: ClassId,
        budget: &Budget,
        (cache, caches): (&mut VictimCache, Option<&RefCell<Caches>>),
    ) -> Option<Found> {
        let (key, waiting) = (self.placer.classes.key(class), request.progress());
        let (member, priority) = (waiting.member, waiting.place.priority.0);
        let judge = |mode| Judge::new(self, (member, key, priority), mode);
        // Only a guarantee of other names can make a victim's use firm, and so worth taking here.
        let is_held_back =
            !budget.has_reservations && budget.caps.iter().any(|cap| cap.held_back(cap.need) > 0);
        if is_held_back && self.fairness.quotas.names().count() == 1 {
            return None;
        }
        let is_booked = self.placer.bookings.of(request.id).is_some();
        let has_failed = |cache: &VictimCache, node| {
            !is_booked
                && cache
                    .failed
                    .get(&(class, node, priority))
                    .is_some_and(|failure| failure.covers(waiting.duration))
        };
        if has_failed(cache, member) {
            return None;
        }
        let table = cache.rivals(self);
        let modes = [Mode::Priority, Mode::Share].into_iter();
        let modes = modes.filter(|&mode| {
            mode == Mode::Share || table.has_lower_priority(self, member, priority)
        });
        let mut tries: Vec<_> = modes.map(|mode| (mode, table.rivals_of(&judge(mode)))).collect();
        tries.retain(|(_, rivals)| !rivals.is_empty());
        if tries.is_empty() {
            cache.rivals.take_if(|table| table.is_stale);
            let mut roles = self.fairness.tree.role(member).lineage();
            if self.placer.claims.is_settled() || !roles.any(|role| self.would_cover(role, key)) {
                return None;
            }
            tries.push((Mode::Share, FxHashMap::default()));
        }
        // The members of one role have the same rights against all who are outside it.
        let branch = self.fairness.tree.parent(member);
        let is_inside = |rival: &NodeId| self.fairness.tree.parent(*rival) == branch;
        let has_own_rights =
            tries.iter().any(|(mode, rivals)| *mode == Mode::Share && rivals.keys().any(is_inside));
        let peers = if has_own_rights { member } else { branch };
        if key.is_too_large(self.cluster) || has_failed(cache, peers) {
            return None;
        }

        let is_owed =
            self.fairness.tree.role(member).lineage().any(|role| self.would_cover(role, key));
        let agents = self.agents_to_clear(request, is_owed);
        let job = self.job(class, Some(request), budget, &agents);
        let found = tries.iter().filter_map(|(mode, rivals)| {
            let mut search = Search::new(judge(*mode), &job, rivals, caches);
            let found = match key.required_depth().is_some() {
                true => search.run_in_domains(class, cache),
                false => search.run(class, cache),
            };
            Some((*mode, found?))
        });
        let (chosen, best) = found.min_by_key(|(_, found)| found.harm).unzip();
        // The queue of a search that has lost supposes victims gone that will stay.
        for (mode, _) in tries.iter().filter(|(mode, _)| Some(*mode) != chosen) {
            cache.queues.remove(&((class, waiting.duration), member, priority, *mode));
        }
        if best.is_none() && key.owner.is_none() && !is_booked {
            let is_whole = self.agents_for(request).difference(&agents).next().is_none();
            let failure = if is_whole { Failure::All } else { Failure::From(waiting.duration) };
            cache.failed.extend([peers, member].map(|node| ((class, node, priority), failure)));
        }
        best
    }
}

impl<'a> Search<'a> {
    pub fn new(
        judge: Judge<'a>,
        job: &'a Job<'a>,
        rivals: &'a FxHashMap<NodeId, Relation>,
        caches: Option<&'a RefCell<Caches>>,
    ) -> Self {
        let (state, (gone, victims, useful)) = (judge.state, Default::default());
        let (index, trial) =
            (caches.map(|_| state.cluster.index()), Trial::new(state, Basis::AfterVictims));
        Self { judge, job, rivals, index, caches, trial, gone, victims, useful }
    }

    /// A trial on the cluster as it is.
    pub fn now(&self) -> Trial<'a> {
        let state = self.judge.state;
        self.caches
            .map_or_else(|| Trial::new(state, Basis::Now), |caches| Trial::indexed(state, caches))
    }

    pub fn reserved_to(&self) -> ReservedTo<'a> {
        self.job.key.reserved_to.as_ref()
    }

    /// Whether one more task of the demand at `index` may go to the agent, if there is room.
    pub fn admits(&self, position: Position, index: usize) -> bool {
        let spent = Spent::new();
        let finder = Finder::new(&self.trial, self.job, index, &spent);
        finder.is_some_and(|finder| {
            finder.agents.contains(position) && finder.allowed_on(position) > 0
        })
    }

    pub fn run(&mut self, class: ClassId, cache: &mut VictimCache) -> Option<Found> {
        let (bookings, request) = (&self.judge.state.placer.bookings, self.job.request?);
        let is_simple = self.job.key.demands.len() == 1
            && self.job.only_on.is_none()
            && bookings.of(request.id).is_none();
        let key = (
            (class, request.progress().duration),
            self.judge.member,
            self.judge.priority,
            self.judge.mode,
        );
        if !self.may_get_within_limits() {
            return None;
        }
        let mut queue = is_simple.then(|| cache.queues.remove(&key)).flatten();
        let order = if is_simple { vec![0] } else { hardest_first(&self.now(), self.job) };
        for index in order {
            let mut fresh = queue.take().unwrap_or_else(|| AgentQueue::new(self, index));
            self.make_room(class, index, &mut fresh, cache)?;
            queue = Some(fresh).filter(|_| is_simple);
        }
        self.get_within_limits();
        let found = self.spare_and_plan()?;
        // A spared victim is no longer where the queue supposes it.
        cache.queues.extend(
            queue.filter(|_| found.victims.len() == self.gone.len()).map(|queue| (key, queue)),
        );
        Some(found)
    }

    /// Makes room on the `agents` by evicting only the `guests`, whatever the rules say.
    pub fn run_on(&mut self, guests: &[TaskId], agents: &Bits) -> Option<Found> {
        for &guest in guests {
            let is_gone = |task| self.gone.contains(&task);
            if let Some(victim) =
                Victim::with(self.judge.state, guest, is_gone).filter(|_| !is_gone(guest))
            {
                self.evict(victim, EvictionCause::Booking, &mut Vec::new());
            }
        }
        self.useful.clone_from(agents);
        self.spare_and_plan()
    }

    /// Evicts until all tasks of the demand at `index` have room.
    fn make_room(
        &mut self,
        class: ClassId,
        index: usize,
        queue: &mut AgentQueue,
        cache: &mut VictimCache,
    ) -> Option<()> {
        let mut left = self.job.key.demands[index].tasks;
        for position in self.agents_with_room(class, index, cache) {
            self.fill(position, index, &mut left);
        }
        let changed = cache.changed.as_deref().unwrap_or_default();
        let mut unread: Vec<_> = self.trial.touched.iter().collect();
        while left > 0 {
            unread.extend(&changed[std::mem::replace(&mut queue.read, changed.len())..]);
            unread.sort_unstable();
            unread.dedup();
            unread.drain(..).for_each(|position| queue.look_at(position, self, index));
            let (position, victims) = queue.pop(self, index)?;
            unread.push(position);
            victims.into_iter().for_each(|(victim, cause)| self.evict(victim, cause, &mut unread));
            unread.iter().for_each(|&position| self.fill(position, index, &mut left));
        }
        Some(())
    }

    /// Enough of the agents that have room for a task of the demand at `index` with no new victim.
    fn agents_with_room(
        &self,
        class: ClassId,
        index: usize,
        cache: &mut VictimCache,
    ) -> Vec<Position> {
        let (state, spent, unbounded) = (self.judge.state, Spent::new(), Budget::default());
        let job = Job { budget: &unbounded, ..self.job.clone() };
        let unsettled =
            || state.placer.claims.unsettled().map(|id| state.cluster[id].position).collect();
        let changed = cache.changed.get_or_insert_with(unsettled);
        let mut of_one_demand = Default::default();
        let (read, known) = match job.key.demands.len() {
            1 => cache.future_room.entry(class).or_default(),
            _ => &mut of_one_demand,
        };
        let shape = &job.key.demands[index].shape;
        let has_room =
            |at: &Position| shape.capacity(&self.trial.room(*at), self.reserved_to()) > 0;
        known.extend(
            changed[std::mem::replace(read, changed.len())..].iter().copied().filter(has_room),
        );
        while known.pop_if(|last| !has_room(last)).is_some() {}
        let wanted = 2 * job.key.tasks() as usize;
        let later =
            known.iter().rev().copied().filter(|at| self.admits(*at, index) && has_room(at));
        let mut agents: Vec<_> = self.trial.touched.iter().collect();
        let mut distinct = FxHashSet::default();
        agents.extend(later.filter(|&at| distinct.insert(at)).take(wanted));

        let is_unrestricted = || job.agents.difference(&state.placer.unrestricted).next().is_none();
        let has_none =
            self.index.is_some() && state.placer.classes.is_blocked(class) && is_unrestricted();
        let now = self.now();
        if let Some(finder) =
            Finder::new(&now, &job, index, &spent).filter(|_| !has_none || wanted > 2)
        {
            let most = agents.len() + wanted;
            finder.agents.find_map(0, |position| {
                agents.extend((finder.capacity(position) > 0).then_some(position));
                (agents.len() >= most).then_some(())
            });
        }
        agents
    }

    /// Puts as many of the `left` tasks on the agent as fit.
    fn fill(&mut self, position: Position, index: usize, left: &mut u64) {
        let demand = &self.job.key.demands[index];
        while self.admits(position, index)
            && let Some(allotment) =
                demand.shape.take(&self.trial.room(position), self.reserved_to())
        {
            self.useful.insert(position);
            if *left == 0 {
                break;
            }
            self.trial.place(position, demand.part, &allotment);
            *left -= 1;
        }
    }

    /// Supposes a victim gone, and adds the agents of its tasks to `hosts`.
    fn evict(&mut self, mut victim: Victim, cause: EvictionCause, hosts: &mut Vec<Position>) {
        let State { placer, cluster, .. } = self.judge.state;
        if let Some(gang) = victim.gang {
            victim.here =
                placer.gangs[gang].tasks().filter(|task| !self.gone.contains(task)).collect();
        }
        self.judge.suppose(&victim, Sign::Minus);
        for &id in &victim.here {
            let position = cluster[placer.tasks[id].agent].position;
            self.trial.give_back(position, &placer.tasks[id].allotment);
            self.gone.insert(id);
            hosts.push(position);
        }
        self.victims.push((victim, cause));
    }

    /// The limits that the batch would pass: whose each is, the index of its name, and by how much.
    fn passed_limits(&self) -> impl Iterator<Item = (&'a Role, usize, Amount)> {
        self.judge.outlook.limits(self.judge.role()).filter_map(|(role, index, room)| {
            let cap = self.job.budget.caps.iter().find(|cap| cap.index == index)?;
            (cap.need > room).then_some((role, index, cap.need - room))
        })
    }

    /// Whether each limit that the batch would pass has a rival beneath it, and is large enough.
    fn may_get_within_limits(&self) -> bool {
        let fairness = self.judge.state.fairness;
        self.job.budget.has_reservations
            || self.passed_limits().all(|(role, index, _)| {
                let limit = fairness
                    .quotas
                    .get(role)
                    .and_then(|q| q.limits.get(fairness.quotas.name(index).as_str()));
                let need = self
                    .job
                    .budget
                    .caps
                    .iter()
                    .find(|cap| cap.index == index)
                    .map_or(0, |cap| cap.need);
                limit.is_some_and(|limit| need <= limit.amount())
                    && self.rivals.keys().any(|&rival| fairness.tree.role(rival).is_within(role))
            })
    }

    /// Evicts tasks anywhere beneath each limit that the batch would pass, as far as the rules allow.
    fn get_within_limits(&mut self) {
        let state = self.judge.state;
        for (role, index, _) in self.passed_limits().collect::<Vec<_>>() {
            let is_beneath = |rival: &NodeId| state.fairness.tree.role(*rival).is_within(role);
            let mut walk = Walk::over(self, self.rivals.keys().copied().filter(is_beneath));
            while self.passed_limits().any(|passed| (passed.0, passed.1) == (role, index))
                && let Some(rank) = walk.next(self)
            {
                let victim = Victim::with(state, rank.task(), |task| self.gone.contains(&task));
                let name = state.fairness.quotas.name(index);
                if let Some(victim) = victim.filter(|victim| plain_amount(&victim.held, name) > 0)
                    && let Ok(cause) = self.judge.cause(&victim, self.rivals[&victim.member])
                {
                    let mut hosts = Vec::new();
                    self.evict(victim, cause, &mut hosts);
                    self.useful.extend(hosts);
                }
            }
        }
    }

    /// The batch's budget once the victims so far have stopped.
    fn budget(&self) -> Budget {
        let Judge { state, key, ref outlook, .. } = self.judge;
        let (fairness, role) = (state.fairness, self.judge.role());
        let need = |name: &Name| key.totals.iter().find(|need| need.0 == *name).map(|need| need.1);
        let covers = |role: &Role| outlook.covers(role, need);
        // Victims beneath a guarantee may bring the batch within it, so that it could not be evicted.
        let is_newly_covered = key.preemptible
            && role.lineage().any(|role| covers(role) && !state.would_cover(role, key));
        let mut budget = match is_newly_covered {
            true => state.budget_under_quota(role, key, &state.corrections(), covers),
            false => self.job.budget.clone(),
        };
        for cap in &mut budget.caps {
            let limits = self.judge.outlook.limits(self.judge.role());
            cap.limit = limits.filter(|limit| limit.1 == cap.index).map(|limit| limit.2).min();
            if let Some(unpromised) =
                cap.unpromised.as_mut().filter(|spare| cap.need > cap.due + **spare)
            {
                // A victim that held the name firmly, and outside any guarantee of it, frees that much.
                for (victim, _) in &self.victims {
                    let (role, held) = (fairness.tree.role(victim.member), &victim.held);
                    if !role.lineage().any(|role| fairness.quotas.is_guaranteed(role, cap.index)) {
                        let lent = fairness.quotas.lent(role, held, Note::Preemptible, cap.index);
                        *unpromised += plain_amount(held, &cap.name) - lent;
                    }
                }
            }
        }
        budget
    }

    /// Spares each victim without which the batch still fits, the most harmful first, and plans it.
    fn spare_and_plan(&mut self) -> Option<Found> {
        let State { placer, cluster, .. } = self.judge.state;
        let held = |victim: &Victim| {
            let tasks = victim.here.iter().map(|&id| &placer.tasks[id]);
            tasks.map(|task| (cluster[task.agent].position, &task.allotment)).collect::<Vec<_>>()
        };
        let (mut trial, mut useful) =
            (Trial::new(self.judge.state, Basis::AfterVictims), std::mem::take(&mut self.useful));
        for (position, allotment) in self.victims.iter().flat_map(|(victim, _)| held(victim)) {
            trial.give_back(position, allotment);
        }
        self.job.only_on.into_iter().for_each(|domain| useful.retain_all(domain));
        let job = Job { only_on: Some(&useful), ..self.job.clone() };
        let capacity = |trial: &Trial<'_>, agents: &Bits| -> u64 {
            let spent = Spent::new();
            let Some(finder) = Finder::new(trial, &job, 0, &spent) else { return 0 };
            let usable = agents.iter().filter(|&at| finder.agents.contains(at));
            usable.map(|at| finder.capacity(at).min(job.key.tasks())).sum()
        };
        let mut room = capacity(&trial, &useful);
        self.victims.sort_by_key(|(v, _)| (v.priority, v.essential, v.tasks, v.age));
        let (mut spared_gangs, named) = (FxHashSet::default(), self.victims.len());
        for at in (0..self.victims.len()).rev() {
            let goes_with_its_gang = |gang| {
                !spared_gangs.contains(&gang)
                    && self
                        .gone
                        .contains(placer.gangs[gang].core.first().unwrap_or(&TaskId::default()))
            };
            if self.victims[at].0.extra_of.is_some_and(goes_with_its_gang) {
                continue;
            }
            let entry = self.victims.remove(at);
            let (tasks, before) = (held(&entry.0), room);
            let hosts: Bits = tasks.iter().map(|task| task.0).collect();
            room -= capacity(&trial, &hosts);
            tasks.iter().for_each(|&(position, allotment)| trial.take_again(position, allotment));
            room += capacity(&trial, &hosts);
            self.judge.suppose(&entry.0, Sign::Plus);
            let still_fits = room >= job.key.demands[0].tasks && {
                let budget = self.budget();
                let job = Job { budget: &budget, ..job.clone() };
                !budget.forbids() && (is_decided_by_counting(&job) || fits(&trial, &job).is_ok())
            };
            if still_fits {
                spared_gangs.extend(entry.0.gang);
            } else {
                tasks
                    .iter()
                    .for_each(|&(position, allotment)| trial.give_back(position, allotment));
                self.judge.suppose(&entry.0, Sign::Minus);
                self.victims.insert(at, entry);
                room = before;
            }
        }
        if self.victims.len() < named {
            let judge = &self.judge;
            let mut untouched =
                Judge::new(judge.state, (judge.member, judge.key, judge.priority), judge.mode);
            if untouched.protected_again(&self.victims).is_some() {
                return None;
            }
        }
        let budget = self.budget();
        let plan =
            plan(&mut trial, &Job { budget: &budget, ..job.clone() }, &mut SearchCache::default())
                .ok()?;
        let tasks = self
            .victims
            .iter()
            .flat_map(|(victim, cause)| victim.here.iter().map(|&id| (id, *cause)));
        Some(Found { victims: tasks.collect(), plan, harm: Harm::of(&self.victims) })
    }
}
