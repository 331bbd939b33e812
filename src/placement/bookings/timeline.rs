//! What is expected to happen to quota in each branch, for the batches of a look down the line to share.
//!
//! A batch needs only sums of the other branches, and sees those as [anyone](Precedence::of_anyone) in its place
//! does. So they are worked out once, and a step or a move along the line costs the branches that it touches.

use std::cell::{RefCell, RefMut};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::branch::{Branch, Counted, Event, SavedBranch, Sums};
use super::{Moment, Precedence, Scene, Wait};
use crate::api::Start;
use crate::cluster::Bits;
use crate::fairness::Sign;
use crate::id::NodeId;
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
            timeline
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BranchId(usize);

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
    pub branch: BranchId,
    pub events: SmallVec<[Event; 1]>,
    /// These two are known once the branch has been [summed](Timeline::sum_others).
    pub counted: Counted,
    pub change: Sums,
}

pub(super) struct Timeline {
    pub place: Precedence<'static>,
    by_role: FxHashMap<Role, BranchId>,
    by_member: FxHashMap<NodeId, BranchId>,
    branches: Vec<Present>,
    /// Of all branches, now.
    pub sums: Sums,
    /// All that happens before the `horizon`, in order.
    pub entries: Vec<Entry>,
    pub horizon: Time,
    /// The most entries that a batch has needed since the last step.
    pub most_needed: usize,
    unsummed: Bits,
    /// The members that steps have changed since it caught up.
    changed: Vec<NodeId>,
}

impl Timeline {
    fn new(place: Precedence<'static>, scene: Scene<'_>) -> Self {
        let (by_role, by_member, branches, entries, most_needed, unsummed, changed) =
            Default::default();
        let (sums, horizon) = (Sums::zero(scene), scene.now());
        let mut this = Self {
            place,
            by_role,
            by_member,
            branches,
            sums,
            entries,
            horizon,
            most_needed,
            unsummed,
            changed,
        };
        this.look_at_present(|_| true, scene);
        this
    }

    pub fn branch_of(&mut self, role: &Role, scene: Scene<'_>) -> BranchId {
        let top = scene.fairness.quotas.branch_of(role);
        *self.by_role.entry(top.clone()).or_insert_with(|| {
            self.branches.push(Present::default());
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

    /// Works out the present of the branches that are `wanted`, which must be as in quota's own figures.
    fn look_at_present(&mut self, wanted: impl Fn(BranchId) -> bool, scene: Scene<'_>) {
        let (place, mut open) = (self.place, FxHashMap::default());
        let awaited = scene.bookings.by_time().chain(scene.bookings.with_room_and_no_time());
        let unbound = place.unbound(scene).filter(|b| !matches!(b.kept.start, Start::At(_)));
        for (booking, is_awaited) in awaited.map(|b| (b, true)).chain(unbound.map(|b| (b, false))) {
            let id = self.branch_of_member(booking.member, scene);
            if !wanted(id) {
                continue;
            }
            let present = &mut self.branches[id.0];
            let branch = open.entry(id).or_insert_with(|| Branch::open(&present.saved, scene));
            if let Start::At(time) = booking.kept.start {
                present.last_start = Some(time);
            }
            match is_awaited {
                true => branch.await_start(booking),
                false => branch.change_places(booking, Precedence::BEHIND_ALL, place),
            }
        }
        open.into_iter().for_each(|(id, branch)| self.set_present(id, branch));
    }

    /// Adds the entries of the branches that are `wanted`, which must have none.
    fn list(&mut self, wanted: impl Fn(BranchId) -> bool, scene: Scene<'_>) {
        let (now, horizon, mut events) = (scene.now(), self.horizon, Vec::new());
        if horizon == now {
            return;
        }
        let mut add = |time: Time, member, event| {
            let branch = self.branch_of_member(member, scene);
            if time < horizon && wanted(branch) {
                events.push((time.max(now), branch, event));
            }
        };
        for (end, id) in scene.model.tasks().ends().take_while(|end| end.0 < horizon) {
            add(end, scene.task(id).member, Event::TaskEnds(id));
        }
        let timed = scene.bookings.by_time().take_while(|b| b.starts(now) < Moment::At(horizon));
        for booking in timed.chain(scene.bookings.waiting_for(Wait::Victims, Precedence::FIRST)) {
            if let Start::At(time) = booking.kept.start {
                add(time, booking.member, Event::BookingStarts(booking.id));
            }
            add(booking.end(now), booking.member, Event::BookingEnds(booking.id));
        }
        events.sort_unstable();
        for together in events.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let ((time, branch, _), counted) = (together[0], Counted::default());
            let events = together.iter().map(|event| event.2).collect();
            self.entries.push(Entry { time, branch, events, counted, change: Sums::default() });
            self.unsummed.insert(branch.0);
        }
        self.entries.sort_by_key(|entry| (entry.time, entry.branch));
    }

    fn catch_up(&mut self, scene: Scene<'_>) {
        if self.changed.is_empty() {
            return;
        }
        let members = std::mem::take(&mut self.changed).into_iter();
        let changed = Bits::from_iter(members.map(|member| self.branch_of_member(member, scene).0));
        for index in changed.iter() {
            self.sums.count(&std::mem::take(&mut self.branches[index]).sums, Sign::Minus);
        }
        // One batch that has looked far ahead must not make every later step costly.
        let needed = 4 * std::mem::take(&mut self.most_needed).max(FIRST_ENDS);
        self.horizon = self.entries.get(needed).map_or(self.horizon, |entry| entry.time);
        self.entries.retain(|entry| entry.time < self.horizon && !changed.get(entry.branch.0));
        self.look_at_present(|branch| changed.get(branch.0), scene);
        self.list(|branch| changed.get(branch.0), scene);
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

    /// Lists about twice as much. The entries that there were keep their places.
    pub fn look_further(&mut self, scene: Scene<'_>) {
        let ends = || scene.model.tasks().ends().map(|end| end.0);
        let listed = ends().take_while(|&end| end < self.horizon).count();
        let last = ends().nth(2 * listed + FIRST_ENDS).map(|end| end.max(self.horizon));
        self.horizon = last.map_or(Time::NEVER, |last| Time(last.0 + 1));
        self.entries.clear();
        self.list(|_| true, scene);
    }

    /// Works out what each entry changes, apart from those of a batch's `own` branch.
    pub fn sum_others(&mut self, own: BranchId, scene: Scene<'_>) {
        if self.unsummed.iter().all(|index| index == own.0) {
            return;
        }
        let (mut wanted, mut open) = (std::mem::take(&mut self.unsummed), FxHashMap::default());
        self.unsummed.set(own.0, wanted.get(own.0));
        wanted.remove(own.0);
        for entry in self.entries.iter_mut().filter(|entry| wanted.get(entry.branch.0)) {
            let saved = &self.branches[entry.branch.0].saved;
            let branch = open.entry(entry.branch).or_insert_with(|| Branch::open(saved, scene));
            let before = branch.sums();
            entry.counted = branch.advance(&entry.events, self.place, &[]);
            entry.change = branch.sums();
            entry.change.count(&before, Sign::Minus);
        }
    }
}
