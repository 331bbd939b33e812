//! The earliest time at which a batch will have room, around the bookings that bind it.
//!
//! The search sweeps through the moments at which some agent's capacity changes, and stops as soon
//! as one domain has enough. It books the agents that were ready last, and leaves those that are idle
//! now to others.
//!
//! For a gang of several parts it follows the main demand alone, since the others mostly fit when that does. Only
//! if they do not, it follows all [`parts`].

mod agenda;
mod parts;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use self::agenda::{Agenda, Event};
pub(super) use self::parts::Hopes;
use super::Detail;
use crate::cluster::{Bits, ChangeMark, EVERYTHING, GroupId, Groups, Intersection, Position};
use crate::placement::bookings::{
    Ask, Moment, Openings, Outlines, Precedence, Spent, Timetable, Viewer,
};
use crate::placement::model::{Assignment, Plan, RequestState};
use crate::placement::plan::{Context, Finder, Job, SearchCache, Trial, plan};
use crate::resources::{Resources, Type};
use crate::time::Time;

/// The parts of a gang may each have room and not fit together. It is tried so many times.
const TRIES: usize = 64;

/// What a sweep comes to.
enum Swept {
    Found(Time, Plan),
    /// The main demand has room at this time, and the others may have none.
    MainOnly(Time),
    Nothing,
}

impl Swept {
    fn found(self) -> Option<(Time, Plan)> {
        if let Self::Found(time, plan) = self { Some((time, plan)) } else { None }
    }
}

/// The searches for one batch.
pub(super) struct Search<'a> {
    context: Context<'a>,
    precedence: Precedence<'a>,
    viewer: Viewer<'a>,
    batch: Batch<'a>,
    outlines: &'a mut Outlines,
    /// That of the main demand.
    timetable: Option<&'a Timetable>,
    /// The tree and the depth, if the batch must lie in one domain.
    domains: Option<(Arc<Groups>, usize)>,
    /// How many plans have failed where each part had room.
    tries: usize,
    /// What the last run has shown: the main demand has no room before this time.
    pub no_room_before: Time,
}

/// What decides when some task of a batch can first start on an agent.
struct Batch<'a> {
    job: Job<'a>,
    asks: SmallVec<[Ask; 1]>,
    /// The indexes of the demands that a sweep follows.
    followed: Range<usize>,
    /// No earlier start is of interest.
    from: Time,
}

/// What one domain has room for at the moment that a sweep has reached.
#[derive(Default)]
struct Tally {
    /// By demand: in all, and on the agents whose capacity has risen at `risen_at`.
    tasks: SmallVec<[u64; 1]>,
    risen: SmallVec<[u64; 1]>,
    risen_at: Time,
    /// The agents in the order that their capacity has risen.
    agents: Vec<Position>,
}

/// Outlines alone show that most domains have too little, at a tenth of the cost. So a domain's exact tally
/// only catches up while its rough one has enough.
#[derive(Default)]
struct Domain {
    rough: Tally,
    exact: Tally,
    uncounted: Vec<Event>,
}

type Capacities = FxHashMap<Position, SmallVec<[u64; 1]>>;

impl<'a> Search<'a> {
    pub fn new(
        context: Context<'a>,
        request: &'a RequestState,
        precedence: Precedence<'a>,
        (outlines, openings): (&'a mut Outlines, &'a mut Openings),
    ) -> Self {
        let (scene, agents) = (context.scene, &context.scene.cluster.masks.open);
        outlines.follow_names(scene);
        outlines.catch_up(scene);
        let job = Job { agents, any_agent: true, ..context.unbounded_job(request) };
        let asks = job.key.demands.iter().map(|demand| outlines.ask(&demand.shape)).collect();
        let domains = job.key.required_depth().map(|depth| (scene.domains(), depth));
        let main = job.key.main_demand();
        Self {
            timetable: openings.for_task(&job.key.demands[main].shape, outlines, scene),
            context,
            precedence,
            viewer: Viewer::new(scene, precedence),
            batch: Batch { followed: main..main + 1, job, asks, from: scene.now() },
            outlines,
            domains,
            tries: 0,
            no_room_before: scene.now(),
        }
    }

    fn trial_at(&self, start: Time) -> Trial<'a> {
        self.context.trial(self.context.window(
            self.batch.job.key,
            Moment::At(start),
            self.precedence,
        ))
    }

    /// No more tasks of each demand than this could start on the agent at `start`.
    fn rough_capacities(&mut self, position: Position, start: Time) -> SmallVec<[u64; 1]> {
        let (job, end) = (&self.batch.job, start + self.batch.job.key.duration);
        let outline = self.outlines.of(position, &self.viewer);
        let capacity = |(index, ask): (usize, &Ask)| match self.batch.followed.contains(&index)
            && job.masks[index].get(position)
        {
            true => outline.capacity(ask, start, end).0.min(job.key.demands[index].tasks),
            false => 0,
        };
        self.batch.asks.iter().enumerate().map(capacity).collect()
    }

    /// How many tasks of some `demands` could start on the agent at `start`. The others count none.
    fn capacities(
        &mut self,
        position: Position,
        start: Time,
        demands: Range<usize>,
    ) -> SmallVec<[u64; 1]> {
        let (trial, spent, job) = (self.trial_at(start), Spent::new(), &self.batch.job);
        let outline = self.outlines.of(position, &self.viewer);
        // An outline counts on the end of every task that has a duration.
        let is_trusted = !self.precedence.doubts.concern(position, self.context.scene);
        let capacity = |(index, ask): (usize, &Ask)| {
            let is_counted = demands.contains(&index) && job.masks[index].get(position);
            let finder = is_counted.then(|| Finder::new(&trial, job, index, &spent)).flatten();
            let tasks =
                finder.map_or(0, |finder| match outline.capacity(ask, start, trial.window().end) {
                    (0, _) => 0,
                    (tasks, true) if is_trusted => tasks.min(finder.allowed_on(position)),
                    _ => finder.capacity(position),
                });
            tasks.min(job.key.demands[index].tasks)
        };
        self.batch.asks.iter().enumerate().map(capacity).collect()
    }

    /// The earliest start within `times`. If it is known that there was none `as_of` some change, only the
    /// agents that have gained room since can have made one possible.
    pub fn run(
        &mut self,
        times: Range<Time>,
        as_of: Option<ChangeMark>,
        hopes: &mut Hopes,
    ) -> Option<(Time, Plan)> {
        (self.batch.from, self.tries) = (times.start, 0);
        let Job { request, key, .. } = self.batch.job;
        let anchor = request.and_then(|request| self.context.scene.anchor(request, key));
        let anchor = anchor.filter(|_| self.domains.is_some()).map(|anchor| vec![anchor]);
        let gained = as_of.filter(|_| self.domains.is_some() && anchor.is_none());
        let gained = gained.and_then(|mark| self.gained_since(mark, times.end).map(Vec::from_iter));
        let agenda = self.agenda_around(anchor.as_deref().or(gained.as_deref()), times.end);
        let swept = self.go_through(agenda, Detail::Exact);
        self.no_room_before = match swept {
            Swept::Found(time, _) | Swept::MainOnly(time) => time,
            Swept::Nothing => times.end,
        };
        if self.no_room_before < times.end || self.tries > 0 {
            self.context.rests_on_clock();
        }
        let Swept::MainOnly(_) = swept else { return swept.found() };
        let main = std::mem::replace(&mut self.batch.followed, 0..key.demands.len());
        self.tries = 0;
        let found = match self.domains {
            Some(_) if anchor.is_none() => self.run_by_domain(times.end, hopes),
            _ => {
                let agenda = self.agenda_around(anchor.as_deref(), times.end);
                self.go_through(agenda, Detail::Exact).found()
            }
        };
        self.batch.followed = main;
        found
    }

    fn go_through(&mut self, mut agenda: Agenda, detail: Detail) -> Swept {
        let mut tallies = FxHashMap::<GroupId, Domain>::default();
        let (mut rough, mut capacities) = (Capacities::default(), Capacities::default());
        let (demands, followed) = (&self.batch.job.key.demands, self.batch.followed.clone());
        let is_enough =
            |tasks: &[u64]| followed.clone().all(|at| tasks.get(at) >= Some(&demands[at].tasks));
        // Once a domain has enough, the agents that are ready at the same moment still count.
        let (mut last, mut ready) = (None::<Event>, Vec::<GroupId>::new());
        loop {
            let next = self.next_on(&mut agenda);
            if let Some(Event { time, .. }) = last
                && let Some(&domain) = ready.first()
                && (next.is_none_or(|next| next.time > time)
                    || is_enough(&tallies[&domain].exact.risen))
            {
                match self.plan_on(&tallies[&domain].exact.agents, domain, &capacities, time) {
                    Some(plan) => return Swept::Found(time, plan),
                    None if followed.len() < demands.len() => return Swept::MainOnly(time),
                    None => {}
                }
                ready.remove(0);
                self.tries += 1;
                continue;
            }
            let Some(event) = next.filter(|_| self.tries < TRIES) else { return Swept::Nothing };
            last = Some(event);
            self.pass(event, &mut agenda);
            let domain = self
                .domains
                .as_ref()
                .map_or(EVERYTHING, |(groups, depth)| groups.ancestor(event.position, *depth));
            let tally = tallies.entry(domain).or_default();
            tally.rough.follow(
                event,
                &mut rough,
                &self.rough_capacities(event.position, event.time),
            );
            tally.uncounted.push(event);
            if !(is_enough(&tally.rough.tasks) || ready.contains(&domain)) {
                continue;
            }
            if detail == Detail::Rough {
                return Swept::Found(event.time, Plan::new());
            }
            let mut has_risen = false;
            for event in tally.uncounted.drain(..) {
                has_risen = tally.exact.follow(
                    event,
                    &mut capacities,
                    &self.capacities(event.position, event.time, self.batch.followed.clone()),
                );
            }
            if has_risen && is_enough(&tally.exact.tasks) && !ready.contains(&domain) {
                ready.push(domain);
            }
        }
    }

    /// Plans the batch on as few of the `agents`, the last first, as have room for it. The demands that the sweep
    /// has not followed may go on to the rest of the `domain`.
    fn plan_on(
        &mut self,
        agents: &[Position],
        domain: GroupId,
        capacities: &Capacities,
        start: Time,
    ) -> Option<Plan> {
        let demands = &self.batch.job.key.demands;
        let (mut chosen, mut trial) = (Bits::default(), self.trial_at(start));
        for (index, demand) in demands.iter().enumerate() {
            // Each task of the other parts may use up one agent. So as many agents, the roomiest, are left
            // out of the count of room.
            let others = (self.batch.job.key.tasks() - demand.tasks) as usize;
            let (mut room, mut roomiest, mut seen) = (0, BinaryHeap::new(), Bits::default());
            let (is_followed, mut rest) = (self.batch.followed.contains(&index), Bits::default());
            if !is_followed {
                rest = Intersection::new(self.batch.job.agents)
                    .with(self.batch.job.masks[index])
                    .to_bits();
                self.domains
                    .iter()
                    .for_each(|(groups, _)| rest.retain_all(&groups.get(domain).agents.to_bits()));
            }
            for position in agents.iter().rev().copied().chain(rest.iter()) {
                let tasks = match is_followed {
                    true => capacities[&position][index],
                    false => self.capacities(position, start, index..index + 1)[index],
                };
                if tasks > 0 && !seen.get(position) {
                    seen.insert(position);
                    trial.load(position);
                    roomiest.push(Reverse(tasks));
                    if roomiest.len() > others {
                        room += roomiest.pop().map_or(0, |least| least.0);
                    }
                }
                if room >= demand.tasks {
                    break;
                }
            }
            chosen.insert_all(&seen);
        }
        let job = Job { only_on: Some(&chosen), ..self.batch.job.clone() };
        let mut plan = plan(&mut trial.clone(), &job, &mut SearchCache::default()).ok()?;
        plan.sort_by_key(|task| task.position);
        plan.chunk_by_mut(|a, b| a.position == b.position)
            .for_each(|tasks| self.spare_idle_devices(tasks, &trial));
        plan.sort_by_key(|task| task.part);
        Some(plan)
    }

    /// Gives one agent's tasks, where there is a choice, the devices that are busy now.
    fn spare_idle_devices(&self, tasks: &mut [Assignment], trial: &Trial<'_>) {
        let (position, key) = (tasks[0].position, self.batch.job.key);
        let idle = self
            .context
            .scene
            .cluster
            .free(position)
            .filter(|item| item.value.type_of() == Type::Set);
        // Linked devices matter more to the task than idle ones do to others.
        if idle.is_empty() || !self.context.scene.cluster.at(position).groups.is_empty() {
            return;
        }
        let mut room = trial.room(position).into_owned();
        let mut left = room.clone();
        tasks.iter().for_each(|task| left.take(&task.allotment));
        let spared = |item: &crate::Resource| {
            item.with_value(item.value.lowest(left.free.amount(&item.kind.name)))
        };
        let idle = idle.minus(&idle.minus(&room.free));
        room.free.subtract(&Resources::sum(idle.iter().map(spared).collect()));
        let retaken = tasks.iter().map(|task| {
            let demand = key.demands.iter().find(|demand| demand.part == task.part)?;
            let allotment = demand
                .shape
                .take(&room, key.reserved_to.as_ref())
                .filter(|_| !demand.shape.is_open_ended());
            allotment.inspect(|allotment| room.take(allotment))
        });
        for (allotment, task) in
            retaken.collect::<Option<Vec<_>>>().into_iter().flatten().zip(tasks)
        {
            task.allotment = allotment;
        }
    }
}

impl Tally {
    /// Follows an agent's capacities to `new` ones. Returns whether any has risen.
    fn follow(&mut self, event: Event, capacities: &mut Capacities, new: &[u64]) -> bool {
        let old = capacities.entry(event.position).or_insert_with(|| smallvec![0; new.len()]);
        if self.tasks.is_empty() || self.risen_at != event.time {
            (self.risen, self.risen_at) = (smallvec![0; new.len()], event.time);
            self.tasks.resize(new.len(), 0);
        }
        let has_risen = event.is_rise && old.iter().zip(new).any(|(old, new)| new > old);
        for (index, (old, &new)) in old.iter_mut().zip(new).enumerate() {
            let new = if event.is_rise { new } else { new.min(*old) };
            self.tasks[index] = self.tasks[index] - std::mem::replace(old, new) + new;
            self.risen[index] += if has_risen { new } else { 0 };
        }
        self.agents.extend(has_risen.then_some(event.position));
        has_risen
    }
}
