//! Outlines: how much of each of a few names an agent will have free, from one moment to the next.
//!
//! An outline never shows less than there will be, and on a plain agent it is exact. Outlines are
//! kept between rounds, and one is redone when its agent has changed.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Moment, Precedence, Scene, Window};
use crate::cluster::{Allotment, Bits, ChangeMark, Position, is_for_tasks};
use crate::id::TaskId;
use crate::placement::model::TaskShape;
use crate::resources::{Amount, Name, Resource, Resources, Type, UNIT};
use crate::time::{RunTime, Time};

/// So many names are outlined. Asks for others are checked agent by agent.
const NAMES: usize = 5;

/// Millionths of each outlined name.
type Amounts = [i64; NAMES];

/// Larger amounts count as this, so that sums cannot overflow. It is more than any task can ask for.
const MOST: i64 = 1 << 61;

fn capped(amount: Amount) -> i64 {
    amount.min(MOST.into()) as i64
}

#[inline]
fn covers(have: &Amounts, need: &Amounts) -> bool {
    (0..NAMES).fold(true, |all, name| all & (have[name] >= need[name]))
}

fn lesser(a: &Amounts, b: &Amounts) -> Amounts {
    std::array::from_fn(|name| a[name].min(b[name]))
}

/// What some `items` come to of each of the `names`, times a `sign`.
#[inline(always)]
fn outlined<'r>(
    items: impl Iterator<Item = (&'r Resource, Amount)>,
    names: &[Name],
    sign: i64,
) -> Amounts {
    let mut amounts = [0i64; NAMES];
    for (item, amount) in items {
        if let Some(at) = names.iter().position(|name| *name == item.kind.name)
            && is_for_tasks(item)
        {
            amounts[at] = amounts[at].saturating_add(sign * capped(amount));
        }
    }
    amounts
}

/// How many whole devices two allotments have in common, for each of the `names` by its index where they have any.
fn devices_in_both(
    ours: &Allotment,
    theirs: &Allotment,
    names: &[Name],
) -> impl Iterator<Item = (usize, Amount)> {
    let mut sums = [0; NAMES];
    for item in ours.resources.iter().filter(|item| item.value.type_of() == Type::Set) {
        let is_alike =
            |other: &&Resource| other.kind == item.kind && other.value.type_of() == Type::Set;
        if let Some(other) = theirs.resources.iter().find(is_alike)
            && let Some(at) = names.iter().position(|name| *name == item.kind.name)
        {
            sums[at] += item.amount() - item.value.minus(&other.value).amount();
        }
    }
    sums.into_iter().enumerate().filter(|sum| sum.1 > 0)
}

/// What one task asks for, in the terms of outlines.
#[derive(Clone, Copy)]
pub struct Ask {
    amounts: Amounts,
    /// Outlines have all that it asks for, and it names no particular device or port.
    is_counted: bool,
    /// A bit for each name of which it asks for no whole number.
    uneven: u8,
}

#[derive(Clone, Default)]
pub struct Outline {
    /// What is free from each time on. The first is what is free now, where victims and overdue tasks run.
    steps: Vec<(Time, Amounts)>,
    /// A bit for each of the agent's booked tasks that it allows for. `None` means out of date.
    booked: Option<u128>,
    /// The devices of running tasks that those name.
    awaited: Vec<Awaited>,
    /// Whether the amounts are exact, and a bit for each name that comes in whole pieces.
    is_plain: bool,
    in_pieces: u8,
}

/// So much of what a task holds of an outlined name is booked from some time on.
#[derive(Clone)]
struct Awaited {
    task: TaskId,
    name: usize,
    from: Time,
    amount: Amount,
}

/// What an agent has of one name for a batch that may evict.
pub struct OfName<'a> {
    /// The least that it has throughout with no victim. It is negative if bookings wait for more than is free.
    pub least: Amount,
    awaited: &'a [Awaited],
    name: usize,
    end: Time,
}

impl OfName<'_> {
    /// At least so much of what a task would free goes to a booking.
    #[inline]
    pub fn booked_of(&self, task: TaskId) -> Amount {
        let is_met =
            |one: &&Awaited| (one.task, one.name) == (task, self.name) && one.from < self.end;
        self.awaited.iter().filter(is_met).map(|one| one.amount).max().unwrap_or(0)
    }
}

impl Outline {
    /// The steps from the one that holds at `time`.
    #[inline]
    fn from(&self, time: Time) -> &[(Time, Amounts)] {
        let passed = self.steps[1..].iter().take_while(|step| step.0 <= time).count();
        &self.steps[passed..]
    }

    #[inline]
    fn during(&self, start: Time, end: Time) -> impl Iterator<Item = &Amounts> {
        self.from(start).iter().take_while(move |step| step.0 < end).map(|step| &step.1)
    }

    /// The moments at which the amounts change.
    pub fn changes(&self) -> impl Iterator<Item = Time> {
        self.steps.iter().map(|step| step.0)
    }

    /// The first of the `times` at which a task may start and run for its `duration`.
    #[inline]
    pub fn earliest(&self, ask: &Ask, times: Range<Time>, duration: RunTime) -> Option<Time> {
        let mut start = None;
        for (time, amounts) in self.from(times.start) {
            let is_enough = covers(amounts, &ask.amounts);
            match start {
                None if *time >= times.end => break,
                Some(start) if self.booked == Some(0) || start + duration <= *time => break,
                Some(_) if is_enough => {}
                _ => start = is_enough.then_some(times.start.max(*time)),
            }
        }
        start.filter(|&start| start < times.end)
    }

    /// How many tasks fit at most from `start` until `end`, and whether that is exact.
    pub fn capacity(&self, ask: &Ask, start: Time, end: Time) -> (u64, bool) {
        let least = self.during(start, end).fold([MOST; NAMES], |least, step| lesser(&least, step));
        let times = least
            .iter()
            .zip(ask.amounts)
            .filter(|(_, need)| *need > 0)
            .map(|(have, need)| (have / need).max(0) as u64);
        (
            times.min().unwrap_or(u64::MAX),
            self.is_plain && ask.is_counted && ask.uneven & self.in_pieces == 0,
        )
    }
}

/// The outlines of one agent. A booking that looks for other room and the batches behind it take turns, so each has
/// its own.
#[derive(Default)]
struct OfAgent {
    /// Around all its bookings, and around those that bound the last batch which passed any.
    all: Outline,
    some: Option<Box<Outline>>,
}

#[derive(Default)]
pub struct Outlines {
    names: SmallVec<[Name; NAMES]>,
    agents: Vec<OfAgent>,
    /// The last that was made for a name which is not outlined.
    of_other_name: Outline,
    read: ChangeMark,
}

impl Outlines {
    /// Takes up the names that are newly asked for, while there is room.
    pub fn follow_names(&mut self, scene: Scene<'_>) {
        let is_asked = |name: &&Name| scene.model.classes().smallest_ask(name).is_some();
        for name in scene.cluster.resource_names().filter(is_asked) {
            if self.names.len() < NAMES && !self.names.contains(name) {
                self.names.push(name.clone());
                self.agents.clear();
            }
        }
    }

    /// Marks the outlines of the agents that have changed as out of date.
    pub fn catch_up(&mut self, scene: Scene<'_>) {
        let changes = &scene.cluster.changes;
        self.agents.resize_with(scene.cluster.pages.len(), OfAgent::default);
        let Some(changed) = changes.since(std::mem::replace(&mut self.read, changes.mark())) else {
            return self.agents.iter_mut().for_each(OfAgent::forget);
        };
        for position in changed {
            self.agents[position].forget();
        }
    }

    pub fn ask(&self, shape: &TaskShape) -> Ask {
        let ask = self.ask_for(shape.amounts());
        Ask { is_counted: ask.is_counted && shape.scalars().is_some(), ..ask }
    }

    fn ask_for<'n>(&self, needs: impl Iterator<Item = (&'n Name, Amount)>) -> Ask {
        // Bookings may overdraw a name, which is nothing to a task that does not ask for it.
        let mut ask = Ask { amounts: [i64::MIN; NAMES], is_counted: true, uneven: 0 };
        for (name, need) in needs {
            match self.names.iter().position(|other| other == name) {
                Some(at) => {
                    ask.amounts[at] = capped(need);
                    ask.uneven |= u8::from(need % UNIT != 0) << at;
                }
                None => ask.is_counted = false,
            }
        }
        ask
    }

    /// Whether a task might fit on the agent throughout `window`. It errs toward yes.
    pub fn may_fit(
        &mut self,
        shape: &TaskShape,
        position: Position,
        window: &Window<'_>,
        scene: Scene<'_>,
    ) -> bool {
        let ask = self.ask_for(shape.amounts());
        let mut steps = self
            .seen_from(position, &window.precedence, scene)
            .during(window.start.time(scene.now()), window.end);
        steps.all(|amounts| covers(amounts, &ask.amounts))
    }

    /// What the agent has of a `name` throughout `window`. That is the same whichever names are outlined, so it
    /// may steer a search.
    pub fn of_name(
        &mut self,
        name: &Name,
        position: Position,
        window: &Window<'_>,
        scene: Scene<'_>,
    ) -> OfName<'_> {
        let (name, outline) = match self.names.iter().position(|other| other == name) {
            Some(at) => (at, self.seen_from(position, &window.precedence, scene)),
            None => {
                let precedence = window.precedence.on(position, scene);
                self.of_other_name.redo(std::slice::from_ref(name), position, &precedence, scene);
                (0, &self.of_other_name)
            }
        };
        let steps = outline.during(window.start.time(scene.now()), window.end);
        let least = steps.map(|amounts| amounts[name]).fold(MOST, i64::min);
        OfName { least: least.into(), awaited: &outline.awaited, name, end: window.end }
    }

    pub fn has(&self, name: &Name) -> bool {
        self.names.contains(name)
    }

    /// The times from now on during which the agent has an `amount` of an outlined name, behind the whole line.
    pub fn spans_with(
        &mut self,
        name: &Name,
        amount: Amount,
        position: Position,
        scene: Scene<'_>,
    ) -> impl Iterator<Item = Range<Time>> + use<'_> {
        let ask = self.ask_for([(name, amount)].into_iter());
        let mut steps =
            self.seen_from(position, &Precedence::BEHIND_ALL, scene).from(scene.now()).iter();
        std::iter::from_fn(move || {
            let start = steps.find(|step| covers(&step.1, &ask.amounts))?.0;
            let end = steps.find(|step| !covers(&step.1, &ask.amounts));
            Some(start..end.map_or(Time::NEVER, |step| step.0))
        })
    }

    #[inline]
    fn seen_from(
        &mut self,
        position: Position,
        precedence: &Precedence<'_>,
        scene: Scene<'_>,
    ) -> &Outline {
        if self.read != scene.cluster.changes.mark() || self.agents.len() <= position {
            self.catch_up(scene);
        }
        self.agents[position].up_to_date(&self.names, position, precedence, scene)
    }

    /// No more tasks with these `needs` than this fit on the agent throughout `window`.
    pub fn most_tasks<'n>(
        &mut self,
        needs: impl Iterator<Item = (&'n Name, Amount)>,
        position: Position,
        window: &Window<'_>,
        scene: Scene<'_>,
    ) -> u64 {
        let (ask, start) = (self.ask_for(needs), window.start.time(scene.now()));
        self.seen_from(position, &window.precedence, scene).capacity(&ask, start, window.end).0
    }

    /// An agent's outline around the bookings that bind a batch.
    #[inline]
    pub fn of(&mut self, position: Position, viewer: &Viewer<'_>) -> &Outline {
        self.agents[position].seen_by(&self.names, position, viewer)
    }
}

/// A batch that looks at many outlines.
pub struct Viewer<'a> {
    scene: Scene<'a>,
    precedence: Precedence<'a>,
    /// The agents on which some booking does not bind it.
    pub passed: Bits,
}

impl<'a> Viewer<'a> {
    pub fn new(scene: Scene<'a>, precedence: Precedence<'a>) -> Self {
        Self { scene, precedence, passed: precedence.agents_passed(scene) }
    }
}

impl OfAgent {
    fn forget(&mut self) {
        self.all.booked = None;
        self.some = None;
    }

    #[inline]
    fn seen_by(&mut self, names: &[Name], position: Position, viewer: &Viewer<'_>) -> &Outline {
        if self.all.booked.is_some() && !viewer.passed.get(position) {
            return &self.all;
        }
        self.up_to_date(names, position, &viewer.precedence, viewer.scene)
    }

    fn up_to_date(
        &mut self,
        names: &[Name],
        position: Position,
        precedence: &Precedence<'_>,
        scene: Scene<'_>,
    ) -> &Outline {
        let precedence = &precedence.on(position, scene);
        if self.all.booked.is_some() && precedence.is_behind_all() {
            return &self.all;
        }
        let (booked, listed) =
            (precedence.binding_on(position, scene), scene.bookings.listed_on(position).len());
        let outline = match booked.is_some_and(|booked| booked.trailing_ones() as usize == listed) {
            true => &mut self.all,
            false => self.some.get_or_insert_default(),
        };
        if booked.is_none() || outline.booked != booked {
            outline.booked = booked;
            outline.redo(names, position, precedence, scene);
        }
        outline
    }
}

impl Outline {
    #[inline(never)]
    fn redo(
        &mut self,
        names: &[Name],
        position: Position,
        precedence: &Precedence<'_>,
        scene: Scene<'_>,
    ) {
        let (cluster, now) = (scene.cluster, scene.now());
        crate::prefetch::line(self.steps.as_ptr());
        cluster.at(position).total.prefetch();
        scene.prefetch_agent(position);
        let amounts = |resources: &Resources, sign: i64| {
            outlined(resources.iter().map(|item| (item, item.amount())), names, sign)
        };
        let (room, total) = (cluster.room(position), &cluster.at(position).total);
        let mut free = amounts(&room.free, 1);
        for (free, name) in free.iter_mut().zip(names) {
            *free = free.saturating_add(room.holes(name).map(|hole| hole.1 as i64).sum());
        }
        self.steps.clear();
        self.steps.push((Time::default(), free));
        self.awaited.clear();
        let booked_tasks = scene.bookings.listed_on(position).len();
        self.steps.reserve_exact(scene.model.tasks().on(position).len() + 2 * booked_tasks);
        let step_at = |moment: Moment| moment.time(Time::default());
        let tasks = SmallVec::<[_; 16]>::from_iter(scene.tasks_on(position));
        for (_, task) in &tasks {
            if Moment::end_of(task) < Moment::Eventually {
                let freed = match task.allotment.fractions.is_empty() {
                    true => amounts(&task.allotment.resources, 1),
                    false => outlined(task.allotment.held_items(), names, 1),
                };
                self.steps.push((step_at(Moment::end_of(task)), freed));
            }
        }
        let booked = scene.bookings.on(position).filter(|(b, _)| precedence.is_bound_by(b));
        for (booking, task) in booked.clone() {
            let (start, end) = (step_at(booking.binds_from(now)), booking.end(now));
            for &(id, holder) in tasks.iter().filter(|(_, holder)| holder.standing.is_preemptible())
            {
                let shared = devices_in_both(&holder.allotment, &task.allotment, names);
                self.awaited.extend(shared.map(|(name, amount)| Awaited {
                    task: id,
                    name,
                    from: start,
                    amount,
                }));
            }
            let mut keep = |held: &Resources, from: Time| {
                if from < end && !held.is_empty() {
                    self.steps.push((from, amounts(held, -1)));
                    self.steps.extend((end != Time::NEVER).then(|| (end, amounts(held, 1))));
                }
            };
            if booking.kept.has_time() && booking.kept.victims.is_empty() {
                keep(&task.allotment.held(), start);
                continue;
            }
            // It may wait for busy devices. Each takes nothing from the free ones until its task has ended.
            let whole = &task.allotment.resources;
            let mut busy =
                whole.filter(|item| item.value.type_of() != Type::Scalar).minus(&room.free);
            // What it lacks of a reservation takes nothing from the rest of that name, nor the other way round.
            let is_one_pool = |item: &Resource| {
                total
                    .iter()
                    .all(|other| other.kind.name != item.kind.name || other.kind == item.kind)
            };
            keep(&whole.minus(&busy).filter(is_one_pool), start);
            for (_, holder) in &tasks {
                if !busy.is_empty() && Moment::end_of(holder) < Moment::Eventually {
                    let others = busy.minus(&holder.allotment.resources);
                    keep(&busy.minus(&others), start.max(step_at(Moment::end_of(holder))));
                    busy = others;
                }
            }
        }
        // The first step stays apart, since victims and overdue tasks end at the same time as it.
        self.steps[1..].sort_unstable_by_key(|step| step.0);
        let (mut sum, mut last) = (free, 0);
        for at in 1..self.steps.len() {
            let (time, change) = self.steps[at];
            sum = std::array::from_fn(|name| sum[name].saturating_add(change[name]));
            // Of several changes at one moment only the outcome counts.
            last += usize::from(last == 0 || self.steps[last].0 != time);
            self.steps[last] = (time, sum);
        }
        self.steps.truncate(last + 1);
        self.steps.shrink_to(2 * self.steps.len());

        let is_scalars = |held: &Allotment| {
            held.occupied_items().all(|item| item.value.type_of() == Type::Scalar)
        };
        self.is_plain = room.is_ordinary()
            && total.iter().all(|item| item.kind.is_plain() && is_for_tasks(item))
            && sum.iter().all(|&amount| amount < MOST / 2)
            && booked.clone().all(|(_, task)| is_scalars(&task.allotment));
        let is_in_pieces = |name: &Name| {
            total.iter().any(|item| item.kind.name == *name && item.value.type_of() != Type::Scalar)
        };
        self.in_pieces =
            names.iter().enumerate().map(|(at, name)| u8::from(is_in_pieces(name)) << at).sum();
    }
}
