//! What is expected to happen to quota in each branch, for the batches of a look down the line to share.
//!
//! A batch needs only sums of the other branches, and sees those as [anyone](Precedence::of_anyone) in its place
//! does. So they are worked out once, and a step or a move along the line costs the branches that it touches.

use std::cell::{RefCell, RefMut};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::branch::{Branch, Counted, Event, SavedBranch, Sums};
use super::event_order::{BranchId, EventOrder, Listed};
use super::{Booking, Moment, Precedence, Scene, Wait};
use crate::api::Start;
use crate::cluster::Bits;
use crate::fairness::Sign;
use crate::id::{NodeId, TaskId};
use crate::resources::Role;
use crate::time::Time;

/// So many ends of tasks are listed at first. Tests have few tasks, and must outrun the list too.
const FIRST_ENDS: usize = if cfg!(debug_assertions) { 1 } else { 32 };

/// One for each kind of place.
#[derive(Default)]
pub struct Timelines(RefCell<Vec<Timeline>>);

impl Timelines {
    /// Follows a step, which changes the tasks or bookings of some `members`.
    #[inline]
    pub fn follow<I: Iterator<Item = NodeId>>(&mut self, members: impl Fn() -> I) {
        self.0.get_mut().iter_mut().for_each(|timeline| timeline.changed.extend(members()));
    }

    /// Follows a step that has `started` some tasks.
    #[inline]
    pub fn follow_starts<I: Iterator<Item = TaskId>>(&mut self, started: impl Fn() -> I) {
        self.0.get_mut().iter_mut().for_each(|timeline| timeline.started.extend(started()));
    }

    pub(super) fn of(&self, precedence: Precedence<'_>, scene: Scene<'_>) -> RefMut<'_, Timeline> {
        let place = precedence.of_anyone();
        // Newcomers stand at the end of a tier, and would keep dragging a timeline away from the bookings.
        let is_near = |other: Precedence<'_>| {
            other.is_like(&place)
                && (other.rank.place == u64::MAX) == (place.rank.place == u64::MAX)
        };
        RefMut::map(self.0.borrow_mut(), |all| {
            let timeline = match all.iter().position(|timeline| is_near(timeline.place)) {
                Some(at) => &mut all[at],
                None => all.push_mut(Timeline::new(place, scene)),
            };
            timeline.catch_up(scene);
            timeline.move_to(place, scene);
            assert!(!cfg!(fuzzing) || timeline.is_as_if_new(scene), "a timeline has missed a step");
            timeline
        })
    }
}

/// A branch as it is now.
#[derive(Default)]
pub(super) struct Present {
    pub saved: SavedBranch,
    pub sums: Sums,
    /// When the last of its bookings is to start.
    pub last_start: Option<Time>,
}

/// What happens in one branch at one time.
pub(super) struct Entry {
    pub time: Time,
    pub events: SmallVec<[Event; 1]>,
    /// These two are known once the branch has been [summed](Timeline::sum_others).
    pub counted: Counted,
    pub change: Sums,
}

impl Entry {
    /// No batch counts other kinds of event in it than these.
    pub fn kinds(&self) -> Counted {
        let is_start = |event: &Event| matches!(event, Event::BookingStarts(_));
        Counted { start: self.events.iter().any(is_start), end: !self.events.iter().all(is_start) }
    }
}

pub(super) struct Timeline {
    pub place: Precedence<'static>,
    by_role: FxHashMap<Role, BranchId>,
    by_member: FxHashMap<NodeId, BranchId>,
    /// The highest role of each branch.
    tops: Vec<Role>,
    branches: Vec<Present>,
    /// Of all branches, now.
    pub sums: Sums,
    /// All that happens before the `horizon`: by branch, and in one order.
    pub entries: Vec<Vec<Entry>>,
    pub order: EventOrder,
    pub horizon: Time,
    /// How many entries steps have had it list again, and how many blocks a batch has needed at most meanwhile.
    upkeep: usize,
    pub most_needed: usize,
    unsummed: Bits,
    /// The members that steps have changed since it caught up, and the tasks that they have started.
    changed: Vec<NodeId>,
    started: Vec<TaskId>,
}

impl Timeline {
    fn new(place: Precedence<'static>, scene: Scene<'_>) -> Self {
        let mut this = Self {
            place,
            by_role: FxHashMap::default(),
            by_member: FxHashMap::default(),
            tops: Vec::new(),
            branches: Vec::new(),
            sums: Sums::zero(scene),
            entries: Vec::new(),
            order: EventOrder::default(),
            horizon: scene.now(),
            upkeep: 0,
            most_needed: 0,
            unsummed: Bits::default(),
            changed: Vec::new(),
            started: Vec::new(),
        };
        let awaited = scene.bookings.by_time().chain(scene.bookings.with_room_and_no_time());
        this.look_at_present(awaited, place.unbound(scene), scene);
        this
    }

    #[inline]
    pub fn entry(&self, listed: Listed) -> &Entry {
        &self.entries[listed.branch.0][listed.index]
    }

    pub fn branch_of(&mut self, role: &Role, scene: Scene<'_>) -> BranchId {
        let top = scene.fairness.quotas.branch_of(role);
        *self.by_role.entry(top.clone()).or_insert_with(|| {
            self.tops.push(top.clone());
            self.branches.push(Present::default());
            self.entries.push(Vec::new());
            BranchId(self.branches.len() - 1)
        })
    }

    #[inline]
    pub fn branch_of_member(&mut self, member: NodeId, scene: Scene<'_>) -> BranchId {
        self.by_member.get(&member).copied().unwrap_or_else(|| {
            let branch = self.branch_of(scene.fairness.tree.role(member), scene);
            self.by_member.insert(member, branch);
            branch
        })
    }

    pub fn present(&self, branch: BranchId) -> &Present {
        &self.branches[branch.0]
    }

    fn set_present(&mut self, id: BranchId, branch: Branch<'_>) {
        let present = &mut self.branches[id.0];
        self.sums.count(&std::mem::replace(&mut present.sums, branch.sums()), Sign::Minus);
        self.sums.count(&present.sums, Sign::Plus);
        present.saved = branch.save();
    }

    /// The bookings in some `branches`.
    fn bookings_in<'s>(&mut self, branches: &Bits, scene: Scene<'s>) -> Vec<&'s Booking> {
        let (tree, mut found) = (&scene.fairness.tree, Vec::new());
        for index in branches.iter() {
            let top = tree.node_of(&self.tops[index]);
            let mut members = top.map(|top| tree.members_beneath(top)).unwrap_or_default();
            members.dedup_by_key(|member| tree.parent(*member));
            members.retain(|&member| self.branch_of_member(member, scene).0 == index);
            found.extend(
                members.into_iter().flat_map(|member| scene.bookings.in_role(tree.role(member))),
            );
        }
        found
    }

    /// Works out the present of some branches, which must be as in quota's own figures. It is given their bookings
    /// that are `awaited`, and those that are `unbound`. Others may be among them, and change nothing.
    fn look_at_present<'s>(
        &mut self,
        awaited: impl Iterator<Item = &'s Booking>,
        unbound: impl Iterator<Item = &'s Booking>,
        scene: Scene<'s>,
    ) {
        let (place, mut open) = (self.place, FxHashMap::default());
        for (booking, is_awaited) in awaited.map(|b| (b, true)).chain(unbound.map(|b| (b, false))) {
            let id = self.branch_of_member(booking.member, scene);
            let present = &mut self.branches[id.0];
            let branch = open.entry(id).or_insert_with(|| Branch::open(&present.saved, scene));
            if let Start::At(time) = booking.kept.start {
                present.last_start = present.last_start.max(Some(time));
            }
            match is_awaited {
                true => branch.await_start(booking),
                false => branch.change_places(booking, Precedence::BEHIND_ALL, place),
            }
        }
        open.into_iter().for_each(|(id, branch)| self.set_present(id, branch));
    }

    /// The end of a task as an event.
    fn end_of(&mut self, id: TaskId, scene: Scene<'_>) -> (BranchId, Time, Event) {
        let task = scene.task(id);
        (self.branch_of_member(task.member, scene), task.ends.max(scene.now()), Event::TaskEnds(id))
    }

    /// Makes the entries of some branches that have none, from the ends of their tasks and their `bookings`. It
    /// returns those for the order.
    fn list<'s>(
        &mut self,
        mut events: Vec<(BranchId, Time, Event)>,
        bookings: impl Iterator<Item = &'s Booking>,
        scene: Scene<'_>,
    ) -> Vec<Listed> {
        let (now, horizon, mut new) = (scene.now(), self.horizon, Vec::new());
        if horizon == now {
            return new;
        }
        for booking in bookings {
            let branch = self.branch_of_member(booking.member, scene);
            if let Start::At(time) = booking.kept.start {
                events.push((branch, time.max(now), Event::BookingStarts(booking.id)));
            }
            events.push((branch, booking.end(now), Event::BookingEnds(booking.id)));
        }
        events.retain(|event| event.1 < horizon);
        // The ends of tasks come in the order of time, which a stable sort makes use of.
        events.sort_by_key(|&(branch, time, event)| (time, branch, event));
        for together in events.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let ((branch, time, _), counted) = (together[0], Counted::default());
            let (entries, events) =
                (&mut self.entries[branch.0], together.iter().map(|event| event.2).collect());
            new.push(Listed { time, branch, index: entries.len() });
            entries.push(Entry { time, events, counted, change: Sums::default() });
            self.unsummed.insert(branch.0);
        }
        new
    }

    /// One batch that has looked far ahead must not make every later step costly. So once steps have cost what listing
    /// all again would, this drops what no batch has come near since.
    fn drop_unneeded(&mut self) {
        if self.upkeep > self.order.len() {
            let needed = 4 * (std::mem::take(&mut self.most_needed) + 1);
            let dropped = |listed: Listed| _ = self.entries[listed.branch.0].pop();
            self.horizon = self.order.truncate(needed, dropped).unwrap_or(self.horizon);
            self.upkeep = 0;
        }
    }

    fn catch_up(&mut self, scene: Scene<'_>) {
        if self.changed.is_empty() {
            return;
        }
        self.drop_unneeded();
        let (members, started) =
            (std::mem::take(&mut self.changed), std::mem::take(&mut self.started));
        let changed = members.into_iter().map(|member| self.branch_of_member(member, scene).0);
        let changed = Bits::from_iter(changed);
        let mut ends = Vec::from_iter(started.into_iter().map(|id| self.end_of(id, scene)));
        for branch in changed.iter().map(BranchId) {
            self.sums.count(&std::mem::take(&mut self.branches[branch.0]).sums, Sign::Minus);
            for (index, Entry { time, events, .. }) in self.entries[branch.0].drain(..).enumerate()
            {
                self.order.remove(Listed { time, branch, index });
                let of_tasks = events.into_iter().filter(|one| matches!(one, Event::TaskEnds(_)));
                ends.extend(of_tasks.map(|event| (branch, time, event)));
            }
        }
        let bookings = self.bookings_in(&changed, scene);
        let bookings = || bookings.iter().copied();
        self.look_at_present(bookings(), bookings(), scene);
        for listed in self.list(ends, bookings(), scene) {
            self.order.insert(listed);
            self.upkeep += 1;
        }
    }

    fn move_to(&mut self, to: Precedence<'static>, scene: Scene<'_>) {
        let (from, mut open) = (std::mem::replace(&mut self.place, to), FxHashMap::default());
        let between = (from.rank != to.rank).then(|| from.between(to, scene)).into_iter().flatten();
        for booking in between.filter(|b| from.is_bound_by(b) != to.is_bound_by(b)) {
            let id = self.branch_of_member(booking.member, scene);
            self.unsummed.insert(id.0);
            if !matches!(booking.kept.start, Start::At(_)) {
                let saved = &mut self.branches[id.0].saved;
                let branch =
                    open.entry(id).or_insert_with(|| Branch::open(&std::mem::take(saved), scene));
                branch.change_places(booking, from, to);
            }
        }
        open.into_iter().for_each(|(id, branch)| self.set_present(id, branch));
    }

    /// Whether it has the same present and the same events as one that has followed no step and no move.
    fn is_as_if_new(&self, scene: Scene<'_>) -> bool {
        let mut new = Self::new(self.place, scene);
        new.list_until(self.horizon, scene);
        let events = |timeline: &Self| {
            let of_entry = |listed: Listed| (listed.time, timeline.entry(listed).events.clone());
            let mut all = Vec::from_iter(timeline.order.iter().map(of_entry));
            all.sort_unstable();
            all
        };
        new.sums.0 == self.sums.0 && events(&new) == events(self)
    }

    /// Lists about four times as much. The entries that there were keep their places in their branches.
    pub fn look_further(&mut self, scene: Scene<'_>) {
        let ends = || scene.model.tasks().ends().map(|end| end.0);
        let listed = ends().take_while(|&end| end < self.horizon).count();
        let last = ends().nth(4 * listed + FIRST_ENDS).map(|end| end.max(self.horizon));
        self.list_until(last.map_or(Time::NEVER, |last| Time(last.0 + 1)), scene);
    }

    fn list_until(&mut self, horizon: Time, scene: Scene<'_>) {
        self.horizon = horizon;
        self.entries.iter_mut().for_each(Vec::clear);
        let soon = scene.model.tasks().ends().take_while(|end| end.0 < horizon);
        let ends = Vec::from_iter(soon.map(|end| self.end_of(end.1, scene)));
        let timed = scene
            .bookings
            .by_time()
            .take_while(|booking| booking.starts(scene.now()) < Moment::At(horizon));
        let imminent = scene.bookings.waiting_for(Wait::Victims, Precedence::FIRST);
        self.order = EventOrder::of(self.list(ends, timed.chain(imminent), scene));
    }

    /// Works out what each entry changes, apart from those of a batch's `own` branch.
    pub fn sum_others(&mut self, own: BranchId, scene: Scene<'_>) {
        if self.unsummed.iter().all(|index| index == own.0) {
            return;
        }
        let mut wanted = std::mem::take(&mut self.unsummed);
        self.unsummed.set(own.0, wanted.get(own.0));
        wanted.remove(own.0);
        for index in wanted.iter() {
            let mut branch = Branch::open(&self.branches[index].saved, scene);
            let mut before = branch.sums();
            for entry in &mut self.entries[index] {
                let counted = branch.advance(&entry.events, self.place, &[]);
                let mut change = branch.sums();
                change.count(&before, Sign::Minus);
                before.count(&change, Sign::Plus);
                if (counted, &change) != (entry.counted, &entry.change) {
                    self.order.note_change(entry.time);
                }
                (entry.counted, entry.change) = (counted, change);
            }
        }
    }
}
