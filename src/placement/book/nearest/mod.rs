//! The room that is nearest to being free, for a booking that has no time.
//!
//! A booking takes the [slots] that lack the least. So it keeps all the free room that it can use, and then waits for the likeliest.

mod slots;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use rustc_hash::FxHashMap;

use self::slots::{Slots, Survey, fraction_of};
use super::Detail;
use crate::cluster::{Allotment, Bits, ChangeMark, Group, Position, Room};
use crate::placement::bookings::{Booking, Moment, Precedence, Spent, Window};
use crate::placement::model::{Assignment, Demand, Plan, RequestState, TaskShape, greatest_need};
use crate::placement::plan::{Context, Job, SearchCache, Trial, domains_at, plan};
use crate::resources::{Amount, Name, Resource, Resources, THOUSANDTH, Type, UNIT};
use crate::time::RunTime;

/// What a domain's nearest slots lack in all, how many of them are new, and its first agent.
type Cost = (u64, u64, Position);

/// What the last search has shown of the agents that have not changed since.
#[derive(Default)]
pub struct Bounds {
    /// None has a slot nearer than this, but for those that the booking has.
    slots: Option<Slots>,
    /// No domain of them costs less than this.
    domain: Option<Cost>,
}

struct Search<'a> {
    context: Context<'a>,
    job: Job<'a>,
    precedence: Precedence<'a>,
    /// The cluster as it is, without the booking's guests, and once it has drained.
    present: Trial<'a>,
    drained: Trial<'a>,
    /// What the booking has of each agent, by part.
    own: FxHashMap<(Position, usize), Vec<&'a Allotment>>,
    /// By demand, some agents where other bookings leave nothing of a name that it needs.
    booked_out: &'a [Bits],
}

/// The nearest room for the request's next batch, if that is nearer than what it has `held`.
pub fn nearest<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    precedence: Precedence<'a>,
    held: Option<&'a Booking>,
    as_of: ChangeMark,
    bounds: &mut Bounds,
) -> Option<Plan> {
    let (scene, job) = (context.scene, Job { any_agent: true, ..context.unbounded_job(request) });
    // Nobody knows when the batch will run, so any booking that is still to start may be in its way.
    let present =
        context.trial(Window::new(Moment::Now, RunTime::UNKNOWN, precedence, scene.now()));
    let drained = context.trial(context.window(job.key, Moment::Eventually, precedence));
    let booked_out = |demand: &Demand| {
        let needs = demand.shape.amounts().filter(|need| need.1 >= THOUSANDTH);
        let any = greatest_need(needs, scene.cluster).map(|(name, _)| (name, THOUSANDTH));
        context.booked_out(any.into_iter(), present.window())
    };
    let booked_out = &Vec::from_iter(job.key.demands.iter().map(booked_out));
    let mut search = Search {
        context,
        job,
        precedence,
        present,
        drained,
        own: FxHashMap::default(),
        booked_out,
    };
    let own_tasks = held.map_or(&[][..], |booking| &booking.kept.tasks);
    for task in own_tasks {
        search.own.entry((task.position, task.part)).or_default().push(&task.allotment);
    }
    for &guest in held.iter().flat_map(|booking| &booking.guests) {
        if scene.model.tasks().get(guest).is_some() {
            search.present.suppose_gone(guest);
        }
    }
    let changed =
        (bounds.slots.is_some() || bounds.domain.is_some()).then(|| search.changed_since(as_of));
    let changed = &changed.flatten().unwrap_or_else(|| {
        *bounds = Bounds::default();
        Bits::default()
    });
    if bounds.slots.is_some_and(|farthest| !search.may_choose_otherwise(farthest, changed)) {
        return None;
    }
    let known = std::mem::take(bounds).domain.filter(|_| search.job.key.owner.is_none());
    let chosen = match search.job.key.required_depth() {
        Some(depth) => {
            bounds.domain = search.choose_domain(depth, known, changed);
            let groups = scene.domains();
            bounds.domain.and_then(|(.., first)| {
                search.choose(Some(&groups.get(groups.ancestor(first, depth)).agents.to_bits()))
            })
        }
        None => search.choose(None),
    };
    let (plan, last) = chosen.or_else(|| {
        // The parts may fit only if they share agents in some other way.
        let (mut drained, job) = (search.drained.clone(), &search.job);
        let found = (job.key.demands.len() > 1)
            .then(|| plan(&mut drained, job, &mut SearchCache::default()));
        let is_harmless = |plan: &Plan| plan.iter().all(|task| !search.is_fixed(task.position));
        Some((found?.ok().filter(is_harmless)?, None))
    })?;
    if held.is_none() || search.lack_of(&plan) < search.lack_of(own_tasks) {
        return Some(plan);
    }
    let is_own = |task: &Assignment| search.own.contains_key(&(task.position, task.part));
    let is_simple = search.job.key.demands.len() == 1 && search.job.key.owner.is_none();
    bounds.slots = last.filter(|_| is_simple && plan.iter().all(is_own));
    None
}

impl Search<'_> {
    /// The agents that have gained room since `mark`, and the booking's own that have changed at all. A loss
    /// elsewhere brings no slot nearer.
    fn changed_since(&self, mark: ChangeMark) -> Option<Bits> {
        let (changes, own) = (
            &self.context.scene.cluster.changes,
            Bits::from_iter(self.own.keys().map(|own| own.0)),
        );
        Some(
            changes
                .since(mark)?
                .filter(|&position| own.get(position))
                .chain(changes.gains_since(mark)?)
                .collect(),
        )
    }

    /// Whether a booking behind this one has a time on the agent. That was planned around what this
    /// one has there, so it can only let go.
    fn is_fixed(&self, position: Position) -> bool {
        let mut booked = self.context.scene.bookings.on(position);
        booked.any(|(other, _)| {
            self.precedence.is_bound_by(other)
                && other.rank > self.precedence.rank
                && other.kept.has_time()
        })
    }

    /// The nearest slots for all tasks of the demand at `index`, in order.
    fn least(&self, job: &Job<'_>, index: usize) -> Option<Vec<Slots>> {
        let (spent, mut left) = (Spent::new(), job.key.demands[index].tasks);
        let survey = Survey::new(self, job, index, &spent)?;
        let (near, far) = survey.near_and_far();
        let rough = |position| Reverse((survey.bound_on(position), Detail::Rough));
        // The far ones differ only in their order, so each is queued once the last has had its turn.
        let mut later = far.iter();
        let (mut queue, mut chosen) =
            (BinaryHeap::from_iter(near.iter().chain(later.next()).map(rough)), Vec::new());
        while left > 0 {
            match queue.pop()?.0 {
                (Slots { position, .. }, Detail::Rough) => {
                    queue.extend(far.get(position).then(|| later.next()).flatten().map(rough));
                    survey.slots_on(position, Detail::Exact, |slots| {
                        queue.push(Reverse((slots, Detail::Exact)))
                    })
                }
                (slots, Detail::Exact) => {
                    chosen.push(Slots { count: slots.count.min(left), ..slots });
                    left -= slots.count.min(left);
                }
            }
        }
        Some(chosen)
    }

    fn may_choose_otherwise(&self, farthest: Slots, changed: &Bits) -> bool {
        let part = self.job.key.demands[0].part;
        let mut is_nearer = changed.iter().any(|position| self.own.contains_key(&(position, part)))
            // A change anywhere in another domain may make that the nearest.
            || (self.job.key.required_depth().is_some() && !changed.is_empty());
        let job = Job { only_on: Some(changed), ..self.job.clone() };
        let spent = Spent::new();
        if let Some(survey) = Survey::new(self, &job, 0, &spent) {
            survey.drained.agents().for_each(|position| {
                if !is_nearer && survey.bound_on(position) < farthest {
                    survey.slots_on(position, Detail::Exact, |slots| is_nearer |= slots < farthest);
                }
            });
        }
        is_nearer
    }

    /// The least cost of a domain. If the last is `known`, only that domain and those of the `changed`
    /// agents need a look, unless all of them now cost more.
    fn choose_domain(&self, depth: usize, known: Option<Cost>, changed: &Bits) -> Option<Cost> {
        let (scene, groups) = (self.context.scene, self.context.scene.domains());
        let of_few = known.and_then(|known| {
            let mut agents = Bits::default();
            for domain in changed.iter().chain([known.2]).map(|at| groups.ancestor(at, depth)) {
                groups.get(domain).agents.add_to(&mut agents);
            }
            self.cheapest_domain(&Job { only_on: Some(&agents), ..self.job.clone() }, depth)
                .filter(|&cost| cost <= known)
        });
        let anchor = self.job.request.and_then(|request| scene.anchor(request, self.job.key));
        let around =
            anchor.map(|anchor| groups.get(groups.ancestor(anchor, depth)).agents.to_bits());
        of_few.or_else(|| {
            self.cheapest_domain(&Job { only_on: around.as_ref(), ..self.job.clone() }, depth)
        })
    }

    /// Bounds each domain by its demand with the most tasks, and looks closely only at those that may be best.
    fn cheapest_domain(&self, job: &Job<'_>, depth: usize) -> Option<Cost> {
        let (groups, demands) = (self.context.scene.domains(), &job.key.demands);
        let main = job.key.main_demand();
        let own = self.own.iter().filter(|((_, part), _)| *part != demands[main].part);
        let fewest_new = (job.key.tasks() - demands[main].tasks)
            .saturating_sub(own.map(|(_, own)| own.len() as u64).sum());
        let bounds = self.least_costs(job, main, depth).into_iter();
        let (mut bounds, mut best) = (BinaryHeap::from_iter(bounds.map(Reverse)), None);
        while let Some(Reverse((lack, new, first))) = bounds.pop()
            && best.is_none_or(|best| (lack, new + fewest_new, first) < best)
        {
            let mut agents = groups.get(groups.ancestor(first, depth)).agents.to_bits();
            job.only_on.into_iter().for_each(|only_on| agents.retain_all(only_on));
            let job = Job { only_on: Some(&agents), ..job.clone() };
            let mut in_turn = (0..demands.len()).map(|index| (main + index) % demands.len());
            let cost = in_turn.try_fold((0, 0, first), |sum, index| {
                let add = |sum: Cost, slots: &Slots| {
                    (
                        sum.0 + slots.lack * slots.count,
                        sum.1 + u64::from(slots.are_new) * slots.count,
                        first,
                    )
                };
                Some(self.least(&job, index)?.iter().fold(sum, add))
                    .filter(|&sum| best.is_none_or(|best| sum < best))
            });
            best = cost.or(best);
        }
        best
    }

    /// The least that the demand at `index` may cost in each domain that may have enough slots for it.
    fn least_costs(&self, job: &Job<'_>, index: usize, depth: usize) -> Vec<Cost> {
        let (groups, spent, mut all) = (self.context.scene.domains(), Spent::new(), Vec::new());
        let Some(survey) = Survey::new(self, job, index, &spent) else { return Vec::new() };
        let (near, far) = survey.near_and_far();
        let cost = |group: &Group| {
            all.clear();
            // One far agent has rough slots for all tasks.
            for position in group.agents.among(&near).chain(group.agents.among(&far).take(1)) {
                survey.slots_on(position, Detail::Rough, |slots| all.push(slots));
            }
            all.sort_unstable();
            let (mut lack, mut new, mut left) = (0, 0, job.key.demands[index].tasks);
            for slots in &all {
                let count = slots.count.min(left);
                lack += slots.lack * count;
                new += u64::from(slots.are_new) * count;
                left -= count;
            }
            (left == 0).then(|| (lack, new, group.first()))
        };
        let domains = domains_at(depth, job, &groups).into_iter();
        domains.map(|domain| groups.get(domain)).filter_map(cost).collect()
    }

    /// The plan, and the farthest slots in it.
    fn choose(&self, domain: Option<&Bits>) -> Option<(Plan, Option<Slots>)> {
        let job = Job { only_on: domain, ..self.job.clone() };
        let (present, drained, own) =
            (self.present.clone(), self.drained.clone(), self.own.clone());
        let mut search = Search { job: job.clone(), present, drained, own, ..*self };
        let (mut plan, mut farthest, role) = (Plan::new(), None, job.key.reserved_to.as_ref());
        for (index, demand) in job.key.demands.iter().enumerate() {
            let mut counts = BTreeMap::<Position, usize>::new();
            for slots in search.least(&job, index)? {
                *counts.entry(slots.position).or_default() += slots.count as usize;
                farthest = Some(slots);
            }
            for (position, nth) in
                counts.into_iter().flat_map(|(at, count)| (0..count).map(move |nth| (at, nth)))
            {
                let allotment = if self.is_fixed(position) {
                    self.own[&(position, demand.part)][nth].clone()
                } else {
                    let drained = search.drained.room(position);
                    let likely =
                        likely_part(&demand.shape, &drained, &search.present.room(position));
                    demand
                        .shape
                        .take(&likely, role)
                        .or_else(|| demand.shape.take(&drained, role))?
                };
                search.present.place(position, demand.part, &allotment);
                search.drained.place(position, demand.part, &allotment);
                plan.push(Assignment { position, part: demand.part, allotment });
            }
        }
        plan.sort_by_key(|task| task.part);
        Some((plan, farthest))
    }

    /// What the tasks lack in all, of the very devices and ports that they name.
    fn lack_of(&self, tasks: &[Assignment]) -> u64 {
        let mut present = self.present.clone();
        let lack = |task: &Assignment| {
            let (room, whole) =
                (present.room(task.position).into_owned(), &task.allotment.resources);
            present.place(task.position, task.part, &task.allotment);
            let missing = whole.minus(&room.free);
            let of_whole = missing
                .iter()
                .map(|item| fraction_of(item.amount(), whole.amount(&item.kind.name)));
            let of_fractions = task.allotment.fractions.iter().map(|fraction| {
                let need = fraction.amount.amount();
                fraction_of(need - room.unused_of(&fraction.device), need)
            });
            of_whole.chain(of_fractions).max().unwrap_or(0)
        };
        tasks.iter().map(lack).sum()
    }
}

/// The `drained` room, with only those devices and ports for one task that are nearest to being
/// free in the `present` one.
fn likely_part(shape: &TaskShape, drained: &Room, present: &Room) -> Room {
    let likeliest = |name: &Name, need: Amount, item: &Resource| {
        let all = Resources::from(item.clone());
        let busy = all.minus(&present.free);
        let idle = all.minus(&busy);
        let holes =
            present.holes(name).filter(|hole| need < UNIT && busy.contains(&hole.0.clone().into()));
        match holes.max_by_key(|hole| hole.1) {
            Some((device, _)) if idle.is_empty() => device.clone().into(),
            _ => {
                let missing = (need.max(UNIT) - idle.amount(name)).max(0);
                idle.plus(&Resources::sum(
                    busy.iter().map(|r| r.with_value(r.value.lowest(missing))).collect(),
                ))
            }
        }
    };
    let mut likely = drained.clone();
    for item in drained.free.iter().filter(|item| item.value.type_of() != Type::Scalar) {
        if let Some(need) = shape.need(&item.kind.name).filter(|_| !shape.is_open_ended()) {
            likely.free.subtract(&item.clone().into());
            likely.free.add(&likeliest(&item.kind.name, need, item));
        }
    }
    likely
}
