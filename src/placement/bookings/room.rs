//! Exactly what room an agent has throughout a window, as tasks end and booked batches start.

use std::borrow::Cow;

use smallvec::{SmallVec, smallvec};

use super::{Doubts, Moment, Precedence, Scene, Window};
use crate::cluster::{Allotment, Position, Room};
use crate::placement::model::Task;

/// An agent's room at the start of a window, and at each later moment in it at which the room falls.
#[derive(Clone)]
pub struct RoomOverTime {
    rooms: SmallVec<[(Moment, Room); 1]>,
    doubts: Doubts,
}

/// The room at one moment, for a batch with this precedence.
fn room_at(
    scene: Scene<'_>,
    position: Position,
    moment: Moment,
    precedence: &Precedence<'_>,
) -> Room {
    let mut room = match moment {
        Moment::Eventually => scene.cluster.whole_room(position),
        _ => scene.cluster.room(position),
    };
    let may_have_ended = match moment {
        Moment::Now | Moment::Eventually | Moment::Never => false,
        Moment::AfterVictims => scene.has_stopping_on(position),
        Moment::At(_) => true,
    };
    if may_have_ended {
        let has_ended = |task: &&Task| precedence.doubts.end_of(task) <= moment;
        for task in scene.tasks_on(position).map(|(_, task)| task).filter(has_ended) {
            room.give_back(&task.allotment);
        }
    }
    if moment == Moment::Eventually && precedence.doubts.concern(position, scene) {
        let stays = |(_, task): &(_, &Task)| precedence.doubts.end_of(task) == Moment::Never;
        scene.tasks_on(position).filter(stays).for_each(|(_, task)| room.take(&task.allotment));
    }
    let booked = scene.bookings.on(position).filter(|(booking, _)| {
        booking.runs_at(moment, scene.now()) && precedence.is_bound_by(booking)
    });
    room.take_all(&SmallVec::<[_; 4]>::from_iter(booked.map(|(_, task)| &task.allotment)));
    room
}

impl RoomOverTime {
    pub fn new(scene: Scene<'_>, position: Position, window: &Window<'_>) -> Self {
        scene.prefetch_agent(position);
        let window = &Window { precedence: window.precedence.on(position, scene), ..*window };
        let at = |moment| (moment, room_at(scene, position, moment, &window.precedence));
        let (mut rooms, now): (SmallVec<[_; 1]>, _) = (smallvec![at(window.start)], scene.now());
        for booking in scene.bookings.timed_on(position).filter(|b| window.runs_into(b, now)) {
            if rooms.iter().all(|known| known.0 != booking.binds_from(now)) {
                rooms.push(at(booking.binds_from(now)));
            }
        }
        Self { rooms, doubts: window.precedence.doubts }
    }

    /// What is free at every moment.
    #[inline]
    pub fn least(&self) -> Cow<'_, Room> {
        let mut least = Cow::Borrowed(&self.rooms[0].1);
        self.rooms[1..].iter().for_each(|(_, later)| least.to_mut().narrow_to(later));
        least
    }

    pub fn into_least(mut self) -> Room {
        let (_, mut least) = self.rooms.remove(0);
        self.rooms.iter().for_each(|(_, later)| least.narrow_to(later));
        least
    }

    /// Each moment with its room, the earliest first.
    pub fn in_order(&self) -> impl Iterator<Item = &(Moment, Room)> {
        let mut rooms = SmallVec::<[_; 4]>::from_iter(&self.rooms);
        rooms.sort_unstable_by_key(|room| room.0);
        rooms.into_iter()
    }

    /// Supposes that a task runs throughout.
    pub fn take(&mut self, allotment: &Allotment) {
        self.rooms.iter_mut().for_each(|(_, room)| room.take(allotment));
    }

    /// Whether some tasks could all run throughout.
    pub fn holds<'t>(mut self, mut tasks: impl Iterator<Item = &'t Allotment>) -> bool {
        // Nothing reads the room after the last task, so each is taken out only when the next comes.
        let mut last = None;
        tasks.all(|task| {
            last.replace(task).into_iter().for_each(|last| self.take(last));
            self.least().contains(task)
        })
    }

    /// The rooms at the moments at which a running task is expected to be there still.
    fn while_running(&mut self, task: &Task) -> impl Iterator<Item = &mut Room> {
        let end = self.doubts.end_of(task);
        self.rooms.iter_mut().filter(move |(moment, _)| *moment < end).map(|(_, room)| room)
    }

    /// Supposes that a running task has stopped.
    pub fn suppose_gone(&mut self, task: &Task) {
        self.while_running(task).for_each(|room| room.give_back(&task.allotment));
    }

    /// The inverse of [`suppose_gone`](Self::suppose_gone).
    pub fn suppose_back(&mut self, task: &Task) {
        self.while_running(task).for_each(|room| room.take(&task.allotment));
    }
}
