//! The one owner of kept room.
//!
//! A [`Booking`] keeps room for one batch: resources on named agents, and the same amounts of quota.
//! Bookings stand in one line, and each binds the batches behind it. One with a time also binds those
//! ahead that move by choice. `docs/time.md` has the rules.
//!
//! The cluster always shows what is really free. A batch sees less through its [`Window`], which says
//! when it would run and, by its [`Precedence`], which bookings bind it:
//!
//! | file | says, for a window |
//! |---|---|
//! | `room`, `known_rooms` | exactly what room an agent has |
//! | `outline` | an upper bound on that in a few numbers, so that most agents need no exact look |
//! | `openings` | from when each agent will have enough of one name, so that most need no outline |
//! | `leftovers` | which of the booked agents may have room at all, as a bitset |
//! | `budget`, `corrections`, `victim_corrections` | what quota allows at one moment |
//! | `quota`, `future` | what it allows throughout |
//! | `branch`, `timeline`, `event_order` | what will happen to quota in its own part of the role tree, and in the others |
//! | `check` | whether a plan is possible, and so whether a booking still holds |

mod booking;
mod branch;
mod budget;
mod check;
mod corrections;
mod event_order;
mod future;
mod known_rooms;
mod leftovers;
mod openings;
mod outline;
mod precedence;
mod quota;
mod room;
mod timeline;
mod victim_corrections;
mod window;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::booking::{Booking, BookingId, Kept, Wait};
pub use self::budget::{Budget, Spent};
pub use self::check::{has_its_quota, has_its_room, is_possible, more_allowed};
pub use self::corrections::Corrections;
pub use self::known_rooms::{Evicted, KnownRooms};
pub use self::leftovers::Leftovers;
pub use self::openings::{Openings, Timetable};
pub use self::outline::{Ask, Outlines, Viewer};
pub use self::precedence::{Precedence, is_never_owed, is_owed, may_be_owed};
pub use self::quota::Budgets;
pub use self::room::RoomOverTime;
pub use self::victim_corrections::VictimCorrections;
pub use self::window::{Doubts, Moment, Window};
use super::model::{Assignment, ClassKey, Grade, Model, RequestState, Task, World};
use crate::api::{BookingSize, Ground, Rank, Start, Tier};
use crate::cluster::{Bits, Cluster, Groups, Position};
use crate::error::{Result, ensure};
use crate::fairness::{Fairness, Note, Sign};
use crate::id::{NodeId, RequestId, TaskId};
use crate::time::Time;
use crate::{Resources, Role, prefetch};

/// All of the state, to read.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub model: &'a Model,
    pub bookings: &'a Bookings,
    pub cluster: &'a Cluster,
    pub fairness: &'a Fairness,
}

impl<'a> Scene<'a> {
    #[inline]
    pub fn now(self) -> Time {
        self.cluster.now()
    }

    #[inline]
    pub fn task(self, id: TaskId) -> &'a Task {
        &self.model.tasks()[id]
    }

    /// The first start of a booking, or edge of maintenance, that a batch which ends at `end` does not run into.
    pub fn next_obstacle(self, end: Time) -> Option<Time> {
        if end == Time::NEVER {
            return None;
        }
        let maintenance = self.cluster.maintenance_edge_after(Time(end.0 - 1));
        self.bookings.first_time_from(end).into_iter().chain(maintenance).min()
    }

    pub fn tasks_on(self, position: Position) -> impl Iterator<Item = (TaskId, &'a Task)> {
        self.model.tasks().prefetch_on(position);
        self.model.tasks().on(position).iter().map(move |id| (id, self.task(id)))
    }

    /// Prefetches all that an agent's room over time is worked out from. Each chain of pointers is begun before
    /// the first is waited for.
    #[inline]
    pub fn prefetch_agent(self, position: Position) {
        let booked = self.bookings.listed_on(position);
        prefetch::line(booked.as_ptr());
        self.model.tasks().on(position).prefetch();
        self.cluster.prefetch_free(position);
        booked.iter().for_each(|task| prefetch::all(&*self.bookings.all[&task.booking]));
    }

    #[inline]
    pub fn has_stopping_on(self, position: Position) -> bool {
        self.model.tasks().has_stopping_on(self.cluster.id_at(position))
    }

    #[inline]
    pub fn position_of(self, task: TaskId) -> Position {
        self.cluster.position_of(self.task(task).agent)
    }

    #[inline]
    pub fn request(self, id: RequestId) -> &'a RequestState {
        &self.model.requests()[id]
    }

    /// The role of a waiting request.
    #[inline]
    pub fn role_of(self, request: &RequestState) -> &'a Role {
        self.fairness.tree.role(request.progress().member)
    }

    /// The class of a queued request.
    #[inline]
    pub fn key_of(self, request: &RequestState) -> &'a ClassKey {
        self.model.classes().key(request.class())
    }

    /// Whether the batch could get several models, and some quota tells those apart.
    #[inline]
    pub fn is_by_model(self, key: &ClassKey) -> bool {
        key.open_totals().any(|(name, _)| self.fairness.quotas.index_of(name).is_some())
    }

    pub fn domains(self) -> Arc<Groups> {
        self.cluster.groups(self.model.levels())
    }

    /// An agent of the running gang that the request's next batch joins, if it joins one.
    pub fn anchor(self, request: &RequestState, key: &ClassKey) -> Option<Position> {
        let gang = self.model.tasks().gang(request.gang_to_join().filter(|_| key.joins_gang)?);
        Some(self.position_of(gang.tasks().next()?))
    }

    /// Whether a queued request wants tasks for which nothing is booked.
    pub fn has_unbooked_tasks(self, request: &RequestState) -> bool {
        let booked = self.bookings.count_of(request.id) as u64 * self.key_of(request).tasks();
        booked < request.progress().wanted()
    }

    /// Whether a queued request has a batch that could be booked and is not.
    pub fn has_batch_to_book(self, request: &RequestState) -> bool {
        let booked = self.bookings.count_of(request.id) as u64;
        booked < request.progress().bookable_batches(self.key_of(request))
    }

    /// A request books one batch after another while each is imminent, and then one more.
    pub fn may_book_another(self, request: &RequestState) -> bool {
        self.has_batch_to_book(request) && self.bookings.waiting_for_room(request.id).is_none()
    }

    /// All that `fairness` has been told of preemptible tasks, victims and bookings.
    pub fn notes(self) -> impl Iterator<Item = (NodeId, Resources, Note)> {
        let tasks = self.model.tasks();
        let has_notes = self.model.config().preemption || tasks.is_any_stopping();
        let tasks = tasks.table().iter().take_while(move |_| has_notes);
        let of_tasks = tasks.filter_map(|(_, task)| {
            task.note().map(|note| (task.member, task.allotment.charged().into_owned(), note))
        });
        of_tasks.chain(
            self.bookings
                .iter()
                .map(|booking| (booking.member, booking.charge.clone(), booking.note)),
        )
    }
}

/// The bookings of one request.
#[derive(Clone, Default)]
struct OfRequest {
    all: BTreeSet<BookingId>,
    /// Those that are not [imminent](Kept::is_imminent). A round makes at most one.
    waiting_for_room: BTreeSet<BookingId>,
}

/// A booked task, as its booking and its index there.
#[derive(Clone)]
struct BookedTask {
    booking: BookingId,
    index: u32,
    // The rest is copied from the booking, and mostly spares a visit to it.
    rank: Rank,
    role: Role,
    start: Start,
    takes_guests: bool,
}

#[derive(Clone, Default)]
pub struct Bookings {
    all: FxHashMap<BookingId, Box<Booking>>,
    line: BTreeMap<Rank, BookingId>,
    by_wait: [BTreeMap<Rank, BookingId>; Wait::ALL.len()],
    /// The highest number that has been given out, as an id or as a place.
    last_number: u64,
    version: u64,

    /// It reaches to the last agent that has had a booking.
    by_agent: Vec<Vec<BookedTask>>,
    agents: Bits,
    agent_count: usize,
    lending_agents: Bits,
    /// The agents with a booking of the last tier.
    yielding_agents: Bits,
    by_request: FxHashMap<RequestId, OfRequest>,
    by_role: FxHashMap<Role, BTreeSet<(Reverse<Grade>, Rank)>>,
    for_room: [BTreeSet<Rank>; BookingSize::COUNT],
    for_quota: FxHashMap<Role, BTreeSet<Rank>>,
    for_guarantees: BTreeSet<BookingId>,
    by_time: BTreeSet<(Time, BookingId)>,
    untimed: BTreeSet<BookingId>,
    in_domains: BTreeSet<(Reverse<u64>, BookingId)>,
}

/// Puts a value into the set of a role, or takes it out. The set is dropped once it is empty.
fn list_under<T: Ord>(sets: &mut FxHashMap<Role, BTreeSet<T>>, role: &Role, value: T, sign: Sign) {
    sign.list(sets.entry(role.clone()).or_default(), value);
    if sets[role].is_empty() {
        sets.remove(role);
    }
}

impl Bookings {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    /// Moves on whenever a booking comes, changes or goes.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    /// A number that is higher than every id and every place so far.
    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    pub fn get(&self, id: BookingId) -> Option<&Booking> {
        self.all.get(&id).map(Box::as_ref)
    }

    pub fn at(&self, rank: Rank) -> Option<&Booking> {
        self.get(*self.line.get(&rank)?)
    }

    pub fn last_rank(&self) -> Option<Rank> {
        self.line.keys().next_back().copied()
    }

    /// The whole line, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Booking> {
        self.line.values().map(|id| &*self.all[id])
    }

    /// The line from `rank` on.
    pub fn from(&self, rank: Rank) -> impl Iterator<Item = &Booking> {
        self.line.range(rank..).map(|(_, id)| &*self.all[id])
    }

    /// The bookings that `wait` alike, in order from `rank` on.
    pub fn waiting_for(&self, wait: Wait, rank: Rank) -> impl Iterator<Item = &Booking> {
        let later = (rank < Precedence::LAST).then(|| self.by_wait[wait as usize].range(rank..));
        later.into_iter().flatten().map(|(_, id)| &*self.all[id])
    }

    /// The bookings that start at a time, the earliest first.
    pub fn by_time(&self) -> impl Iterator<Item = &Booking> {
        self.by_time.iter().map(|(_, id)| &*self.all[id])
    }

    /// The earliest time at which one is to start, from `time` on.
    pub fn first_time_from(&self, time: Time) -> Option<Time> {
        self.by_time.range((time, BookingId(0))..).next().map(|first| first.0)
    }

    /// The latest time at which one is to start.
    pub fn last_time(&self) -> Option<Time> {
        self.by_time.last().map(|last| last.0)
    }

    pub fn with_room_and_no_time(&self) -> impl Iterator<Item = &Booking> {
        self.untimed.iter().map(|id| &*self.all[id])
    }

    /// The agents on which some booking keeps room.
    #[inline]
    pub fn agents(&self) -> &Bits {
        &self.agents
    }

    #[inline]
    pub fn count_agents(&self) -> usize {
        self.agent_count
    }

    /// The agents that take guests: each booking on them may evict those, and has no time to be delayed.
    pub fn lending_agents(&self) -> &Bits {
        &self.lending_agents
    }

    /// The booked tasks on an agent, in no particular order.
    #[inline]
    pub fn on(&self, position: Position) -> impl Iterator<Item = (&Booking, &Assignment)> + Clone {
        self.listed_on(position).iter().map(|task| {
            let booking = &*self.all[&task.booking];
            (booking, &booking.kept.tasks[task.index as usize])
        })
    }

    #[inline]
    pub fn has_timed_on(&self, position: Position) -> bool {
        self.listed_on(position).iter().any(|task| matches!(task.start, Start::At(_)))
    }

    /// The bookings on an agent that start at a time, once for each of their tasks there.
    #[inline]
    pub fn timed_on(&self, position: Position) -> impl Iterator<Item = &Booking> {
        self.listed_on(position)
            .iter()
            .filter(|task| matches!(task.start, Start::At(_)))
            .map(|task| &*self.all[&task.booking])
    }

    #[inline]
    fn listed_on(&self, position: Position) -> &[BookedTask] {
        if self.agents.get(position) { &self.by_agent[position] } else { &[] }
    }

    /// A request's bookings, oldest first.
    pub fn of(&self, request: RequestId) -> impl DoubleEndedIterator<Item = &Booking> {
        self.by_request.get(&request).into_iter().flat_map(|of| &of.all).map(|id| &*self.all[id])
    }

    #[inline]
    pub fn count_of(&self, request: RequestId) -> usize {
        self.by_request.get(&request).map_or(0, |of| of.all.len())
    }

    /// The request's booking that is not [imminent](Kept::is_imminent).
    pub fn waiting_for_room(&self, request: RequestId) -> Option<&Booking> {
        self.get(*self.by_request.get(&request)?.waiting_for_room.first()?)
    }

    /// The bookings of a role, the highest grade first.
    pub fn in_role(&self, role: &Role) -> impl Iterator<Item = &Booking> {
        self.by_role.get(role).into_iter().flatten().map(|(_, rank)| &*self.all[&self.line[rank]])
    }

    /// The bookings of `role` with a grade lower than this one, the nearest first.
    pub fn below(&self, role: &Role, grade: Grade) -> impl Iterator<Item = &Booking> {
        let any =
            self.by_role.get(role).filter(|all| all.last().is_some_and(|last| last.0.0 < grade));
        let lower = any.map(|all| all.range((Reverse(grade), Precedence::LAST)..));
        lower.into_iter().flatten().map(|(_, rank)| &*self.all[&self.line[rank]])
    }

    pub fn lowest_grade_in(&self, role: &Role) -> Option<Grade> {
        self.by_role.get(role)?.last().map(|(Reverse(grade), _)| *grade)
    }

    /// The last booking of `role` with a grade higher than this one.
    pub fn last_above(&self, role: &Role, grade: Grade) -> Option<&Booking> {
        let mut higher = self.by_role.get(role)?.range(..(Reverse(grade), Precedence::FIRST));
        self.at(higher.next_back()?.1)
    }

    /// The ranks of the bookings of one size that count toward the setting `bookings`.
    #[inline]
    pub fn for_room(&self, size: BookingSize) -> &BTreeSet<Rank> {
        &self.for_room[size.0]
    }

    /// The bookings with a time whose gangs must lie in one domain, the largest first.
    #[inline]
    pub fn in_domains(&self) -> impl Iterator<Item = &Booking> {
        self.in_domains.iter().map(|(_, id)| &*self.all[id])
    }

    /// The ranks of the bookings that `role` has been given for its quota.
    pub fn for_quota(&self, role: &Role) -> impl Iterator<Item = Rank> {
        self.for_quota.get(role).into_iter().flatten().copied()
    }

    /// The bookings that only others' guarantees hold up, repairs among them.
    fn for_guarantees(&self) -> impl Iterator<Item = &Booking> {
        self.for_guarantees.iter().map(|id| &*self.all[id])
    }

    /// A second booking that some role has for its quota.
    pub fn surplus_for_quota(&self) -> Option<BookingId> {
        self.for_quota
            .values()
            .filter_map(|ranks| ranks.iter().nth(1))
            .max()
            .map(|rank| self.line[rank])
    }

    /// Enters a booking whose id and rank are not in use.
    pub fn insert(&mut self, booking: Booking, world: &mut World<'_>) {
        self.last_number = self.last_number.max(booking.id.0).max(booking.rank.place);
        self.line.insert(booking.rank, booking.id);
        self.index(&booking, Sign::Plus, world);
        let (id, takes_guests) = (booking.id, booking.evicts_guests && !booking.kept.has_time());
        for (index, &Assignment { position, .. }) in (0..).zip(&booking.kept.tasks) {
            let may_lend = !self.agents.get(position) || self.lending_agents.get(position);
            self.lending_agents.set(position, may_lend && takes_guests);
            self.by_agent.resize_with(self.by_agent.len().max(position + 1), Vec::new);
            let listed = &mut self.by_agent[position];
            if listed.is_empty() {
                listed.reserve_exact(1);
                self.agent_count += 1;
            }
            listed.push(BookedTask {
                booking: id,
                index,
                rank: booking.rank,
                role: booking.role.clone(),
                start: booking.kept.start,
                takes_guests,
            });
            self.agents.insert(position);
            self.yielding_agents.extend((booking.rank.tier == Tier::Other).then_some(position));
            world.cluster.changes.push_loss(position);
        }
        self.all.insert(id, Box::new(booking));
    }

    pub fn remove(&mut self, id: BookingId, world: &mut World<'_>) -> Booking {
        let booking = *self.all.remove(&id).expect("the booking stands");
        self.line.remove(&booking.rank);
        self.index(&booking, Sign::Minus, world);
        for position in booking.kept.tasks.iter().map(|task| task.position) {
            let mut entries = std::mem::take(&mut self.by_agent[position]);
            if entries.is_empty() {
                continue;
            }
            entries.retain(|entry| entry.booking != id);
            self.agents.set(position, !entries.is_empty());
            self.yielding_agents
                .set(position, entries.iter().any(|entry| entry.rank.tier == Tier::Other));
            let may_lend = entries.iter().all(|entry| entry.takes_guests);
            self.lending_agents.set(position, may_lend && !entries.is_empty());
            match entries.is_empty() {
                true => self.agent_count -= 1,
                false => self.by_agent[position] = entries,
            }
            world.cluster.note_gain(position);
        }
        booking
    }

    fn index(&mut self, booking: &Booking, sign: Sign, world: &mut World<'_>) {
        let Booking { id, rank, ref role, ref kept, .. } = *booking;
        self.version += 1;
        match sign {
            Sign::Plus => self.by_wait[kept.wait() as usize].insert(rank, id),
            Sign::Minus => self.by_wait[kept.wait() as usize].remove(&rank),
        };
        world.fairness.note(booking.member, &booking.charge, booking.note, sign);
        let of_request = self.by_request.entry(booking.request).or_default();
        sign.list(&mut of_request.all, id);
        if !kept.is_imminent() {
            sign.list(&mut of_request.waiting_for_room, id);
        }
        if of_request.all.is_empty() {
            self.by_request.remove(&booking.request);
        }
        list_under(&mut self.by_role, role, (Reverse(booking.grade), rank), sign);
        match kept.ground {
            Ground::Eviction | Ground::Repair => {}
            Ground::Room => sign.list(&mut self.for_room[booking.size.0], rank),
            // A repair needs no place of its role's.
            _ if booking.key.is_repair => {}
            Ground::Limit | Ground::Guarantees | Ground::QuotaAndRoom => {
                list_under(&mut self.for_quota, role, rank, sign)
            }
        }
        if kept.ground == Ground::Guarantees {
            sign.list(&mut self.for_guarantees, id);
        }
        if matches!(kept.start, Start::At(_))
            && !kept.is_quota_only()
            && booking.key.required_depth().is_some()
        {
            sign.list(&mut self.in_domains, (Reverse(booking.key.tasks()), id));
        }
        match kept.start {
            Start::At(time) => sign.list(&mut self.by_time, (time, id)),
            Start::Unknown { .. } if !kept.is_quota_only() => sign.list(&mut self.untimed, id),
            _ => {}
        }
    }

    /// Makes a task that has just started on an agent a guest of the bookings there that have no time.
    pub fn add_guest(&mut self, task: TaskId, position: Position, model: &Model) {
        for listed in self.by_agent.get(position).into_iter().flatten() {
            let host = self.all.get_mut(&listed.booking).expect("the booking stands");
            if !host.kept.has_time() && host.guests.last() != Some(&task) {
                if host.guests.len().is_power_of_two() {
                    host.guests.retain(|&guest| model.tasks().get(guest).is_some());
                }
                host.guests.push(task);
            }
        }
    }

    /// Follows a move of the clock. The span of a booking that is due moves with it.
    pub fn follow_clock(&self, cluster: &mut Cluster) {
        let now = cluster.now();
        for booking in self.all.values().filter(|booking| booking.is_due(now)) {
            booking.kept.tasks.iter().for_each(|task| cluster.note_gain(task.position));
        }
    }

    /// Follows a compaction of the cluster, in which the agents came from the `old` positions.
    pub fn compact(&mut self, old: &[Position]) {
        let new = |position: Position| old.partition_point(|&other| other < position);
        for task in self.all.values_mut().flat_map(|booking| &mut booking.kept.tasks) {
            task.position = new(task.position);
        }
        let listed = old.iter().map_while(|&at| self.by_agent.get_mut(at).map(std::mem::take));
        self.by_agent = listed.collect();
        for agents in [&mut self.agents, &mut self.lending_agents, &mut self.yielding_agents] {
            *agents = agents.iter().map(new).collect();
        }
    }

    #[cfg(feature = "snapshot")]
    pub fn resume_numbers_after(&mut self, last_number: u64) {
        self.last_number = self.last_number.max(last_number);
    }
}

/// Checks the bookings against their requests, and the index by agent against the bookings.
pub fn check_indexes(scene: Scene<'_>) -> Result<()> {
    let (bookings, mut tasks) = (scene.bookings, 0);
    for booking in bookings.iter() {
        let request = scene.model.requests().queued(booking.request);
        let is_current = request.is_some_and(|request| {
            let (waiting, key) = (request.progress(), scene.key_of(request));
            (waiting.member, waiting.grade(), key)
                == (booking.member, booking.grade, &*booking.class)
                && bookings.count_of(request.id) as u64 <= waiting.bookable_batches(key)
        });
        ensure(is_current, "a booking is for a batch that waits")?;
        for task in &booking.kept.tasks {
            let mut listed = bookings.on(task.position);
            ensure(
                listed.any(|other| other.0.id == booking.id && other.1 == task),
                "bookings by agent",
            )?;
            tasks += 1;
        }
    }
    let listed =
        bookings.agents.iter().map(|position| bookings.on(position).count()).sum::<usize>();
    ensure(listed == tasks && bookings.line.len() == bookings.all.len(), "the line")
}
