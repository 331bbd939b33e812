//! A small overlay on the cluster, in which a planner takes room and supposes tasks gone.

use std::borrow::Cow;
use std::cell::RefMut;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Caches, Job};
use crate::cluster::{Allotment, Bits, ChangeMark, FreeIndex, Position, Room};
use crate::id::TaskId;
use crate::placement::bookings::{
    Evicted, KnownRooms, Moment, RoomOverTime, Scene, Window, more_allowed,
};
use crate::placement::model::{Demand, TaskShape};
use crate::time::Time;

#[derive(Clone)]
struct Changed {
    room: RoomOverTime,
    /// How many tasks of each part the trial has put there.
    tasks: SmallVec<[u64; 2]>,
}

/// When an agent's maintenance keeps a batch off it.
#[derive(Clone, Copy, PartialEq)]
pub enum Heed {
    Never,
    IfItMeets,
    IfAnnounced,
}

/// The cluster as a batch sees it through its window, with what has been supposed since.
#[derive(Clone)]
pub struct Trial<'a> {
    pub(super) scene: Scene<'a>,
    pub(super) window: Window<'a>,
    /// These are at hand for a batch that starts now, during a round. The cluster's index is then up
    /// to date, and shows no less room than the trial has. Without them, each agent is looked at.
    pub(super) caches: Option<&'a Caches>,
    /// The same during a round whenever the batch starts, for what does not rest on the index.
    pub(super) of_round: Option<&'a Caches>,
    pub maintenance: Heed,
    /// Agents on which the index shows room for the job's main demand that bookings keep.
    pub(super) booked_out: Bits,
    changed: FxHashMap<Position, Changed>,
    /// The agents in `changed`.
    touched: Bits,
    taken: usize,
}

impl<'a> Trial<'a> {
    #[inline]
    pub(super) fn new(scene: Scene<'a>, window: Window<'a>, caches: Option<&'a Caches>) -> Self {
        let (changed, touched, booked_out) = Default::default();
        let of_round = caches;
        let caches = caches.filter(|_| window.start == Moment::Now);
        Self {
            scene,
            window,
            caches,
            of_round,
            maintenance: Heed::IfItMeets,
            booked_out,
            changed,
            touched,
            taken: 0,
        }
    }

    pub fn window(&self) -> &Window<'a> {
        &self.window
    }

    #[inline]
    pub fn index(&self) -> Option<&'a FreeIndex> {
        self.caches.map(|_| self.scene.cluster.index())
    }

    /// The agents on which something has been supposed.
    #[inline]
    pub fn touched(&self) -> &Bits {
        &self.touched
    }

    #[inline]
    pub fn is_unchanged(&self) -> bool {
        self.changed.is_empty()
    }

    #[inline]
    pub(super) fn changed_agents(&self) -> usize {
        self.changed.len()
    }

    /// Whether the index may show more room on the agent than the trial has.
    #[inline]
    pub fn differs_on(&self, position: Position) -> bool {
        self.touched.get(position) || self.scene.bookings.agents().get(position)
    }

    /// The same, with a look at whether any of its bookings binds the batch.
    #[inline]
    pub(super) fn is_touched_or_bound_on(&self, position: Position) -> bool {
        self.differs_on(position)
            && (self.touched.get(position)
                || self.window.precedence.is_bound_on(position, self.scene))
    }

    /// Whether the bookings on the agent plainly leave too little for a task. This is much quicker
    /// than working out its [room](Self::room).
    #[inline]
    pub(super) fn is_booked_out(&self, position: Position, shape: &TaskShape) -> bool {
        let caches = self.caches.filter(|_| self.scene.bookings.agents().get(position));
        caches.is_some_and(|c| !c.outlines().may_fit(shape, position, &self.window, self.scene))
    }

    #[inline]
    pub fn meets_maintenance(&self, position: Position) -> bool {
        let cluster = self.scene.cluster;
        match self.maintenance {
            Heed::Never => false,
            Heed::IfAnnounced if cluster.masks.closing.get(position) => true,
            _ => self.window.meets_maintenance(position, cluster),
        }
    }

    /// How many more tasks of a job's `demand` its `max_per_agent` and maintenance allow on the agent.
    #[inline]
    pub fn allowed_on(&self, position: Position, job: &Job<'_>, demand: &Demand) -> u64 {
        match (job.key.max_per_agent, demand.max_per_agent) {
            _ if self.meets_maintenance(position) => 0,
            (None, None) => u64::MAX,
            _ => {
                let [in_all, in_part] =
                    more_allowed(self.scene, job.request, job.key, demand, position, &self.window);
                let in_all = in_all.saturating_sub(self.placed_on(position, None));
                in_all.min(in_part.saturating_sub(self.placed_on(position, Some(demand.part))))
            }
        }
    }

    /// The usable agents on which a batch that starts now [meets maintenance](Self::meets_maintenance).
    pub(super) fn closing(&self) -> Cow<'a, Bits> {
        match self.maintenance {
            Heed::IfAnnounced => Cow::Borrowed(&self.scene.cluster.masks.closing),
            Heed::IfItMeets if self.window.end != Time::NEVER => {
                let cluster = self.scene.cluster;
                let mut agents = cluster.closing_before(self.window.end).peekable();
                let end = agents.peek().map_or(0, |_| cluster.pages.len());
                Cow::Owned(Bits::below(end, agents))
            }
            _ => Cow::Owned(Bits::default()),
        }
    }

    #[inline]
    pub fn room(&self, position: Position) -> Cow<'_, Room> {
        match self.changed.get(&position) {
            Some(changed) => changed.room.least(),
            None if self.window.start == Moment::Now && !self.differs_on(position) => {
                Cow::Owned(self.scene.cluster.room(position))
            }
            None => Cow::Owned(match self.known_rooms(position) {
                Some(mut rooms) => {
                    rooms.of(position, &self.window, Evicted::None, self.scene).least.clone()
                }
                None => self.unchanged_room(position).into_least(),
            }),
        }
    }

    /// The rooms that the round knows, if the agent's is worth keeping there.
    #[inline]
    fn known_rooms(&self, position: Position) -> Option<RefMut<'a, KnownRooms>> {
        self.of_round
            .filter(|_| KnownRooms::is_worth_keeping(position, &self.window, self.scene))
            .map(Caches::rooms)
    }

    fn unchanged_room(&self, position: Position) -> RoomOverTime {
        match self.known_rooms(position) {
            Some(mut rooms) => {
                rooms.of(position, &self.window, Evicted::None, self.scene).over_time.clone()
            }
            None => RoomOverTime::new(self.scene, position, &self.window),
        }
    }

    pub fn room_over_time(&self, position: Position) -> RoomOverTime {
        self.changed
            .get(&position)
            .map_or_else(|| self.unchanged_room(position), |changed| changed.room.clone())
    }

    /// Works out an agent's room once, for a trial that will read it often.
    pub fn load(&mut self, position: Position) {
        self.change(position);
    }

    fn change(&mut self, position: Position) -> &mut Changed {
        if !self.touched.get(position) {
            self.touched.insert(position);
            self.changed.insert(
                position,
                Changed { room: self.unchanged_room(position), tasks: SmallVec::new() },
            );
        }
        self.changed.get_mut(&position).expect("the agent is touched")
    }

    /// Supposes that one more task of `part` runs on the agent.
    pub fn place(&mut self, position: Position, part: usize, allotment: &Allotment) {
        let changed = self.change(position);
        changed.room.take(allotment);
        changed.tasks.resize(changed.tasks.len().max(part + 1), 0);
        changed.tasks[part] += 1;
        self.taken += 1;
    }

    /// Supposes that some room on the agent is taken by others.
    pub fn take(&mut self, position: Position, allotment: &Allotment) {
        self.change(position).room.take(allotment);
    }

    /// Supposes that a running task has stopped.
    pub fn suppose_gone(&mut self, id: TaskId) {
        // The index would hide the room that this frees.
        self.caches = None;
        let task = self.scene.task(id);
        self.change(self.scene.position_of(id)).room.suppose_gone(task);
    }

    /// The inverse of [`suppose_gone`](Self::suppose_gone).
    pub fn suppose_back(&mut self, id: TaskId) {
        let task = self.scene.task(id);
        self.change(self.scene.position_of(id)).room.suppose_back(task);
    }

    /// How many tasks the trial has put on an agent, of one part or of all.
    #[inline]
    pub fn placed_on(&self, position: Position, part: Option<usize>) -> u64 {
        self.changed.get(&position).map_or(0, |changed| match part {
            Some(part) => changed.tasks.get(part).copied().unwrap_or(0),
            None => changed.tasks.iter().sum(),
        })
    }

    /// Moves on with each task that anyone is given, in the trial or in the cluster.
    #[inline]
    pub(super) fn mark(&self) -> ChangeMark {
        self.scene.cluster.changes.mark().after(self.taken)
    }
}
