//! What is remembered of each booking from one look down the line to the next.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::api::Rank;
use crate::cluster::{ChangeMark, LastChanges};
use crate::placement::book::Learned;
use crate::placement::bookings::{Booking, BookingId, Scene};
use crate::placement::model::{ClassKey, Grade};

/// What was known of a booking when it last passed its check.
struct Reviewed {
    /// It holds only for this rank, grade and class, and for the agents that have not changed
    /// since the mark.
    rank: Rank,
    grade: Grade,
    key: Arc<ClassKey>,
    mark: ChangeMark,
    /// It had its room as of this mark, which is a later one if it has moved since.
    checked_at: ChangeMark,
    learned: Learned,
}

impl Reviewed {
    fn applies_to(&self, booking: &Booking, scene: Scene<'_>) -> bool {
        (self.rank, self.grade) == (booking.rank, booking.grade)
            && Arc::ptr_eq(&self.key, &booking.key)
            && scene.cluster.changes.since(self.mark).is_some()
    }
}

#[derive(Default)]
pub struct Reviews {
    known: FxHashMap<BookingId, Reviewed>,
    last_changes: LastChanges,
    /// How many steps the round had taken when it last put the line in order.
    pub ordered_at: Option<u64>,
    /// For each booking that has had nothing to do in this round: how many steps the round had taken.
    pub idle_at: FxHashMap<BookingId, u64>,
    /// The same for each that has looked for victims in vain. That is costly and rarely changes within a
    /// round, so it looks again only when the round has nothing else to do.
    pub searched_at: FxHashMap<BookingId, u64>,
    /// Those that have put off their start since the last look down the line began.
    pub yielded: Vec<BookingId>,
    /// Those that have put off their start in this round, and have moved to where it will be.
    pub moved_to_start: FxHashSet<BookingId>,
}

impl Reviews {
    /// Forgets the bookings that have gone.
    pub fn weed(&mut self, scene: Scene<'_>) {
        self.known.retain(|&id, _| scene.bookings.get(id).is_some());
    }

    pub fn begin_round(&mut self) {
        self.ordered_at = None;
        self.idle_at.clear();
        self.yielded.clear();
        self.searched_at.clear();
        self.moved_to_start.clear();
    }

    /// Lets the bookings look for victims again that last did before the round had taken so many `steps`.
    /// Returns whether there are any.
    pub fn search_again(&mut self, steps: u64) -> bool {
        let stale = self.searched_at.extract_if(|_, searched_at| *searched_at != steps);
        stale.map(|(booking, _)| self.idle_at.remove(&booking)).count() > 0
    }

    pub fn remember(&mut self, booking: &Booking, mark: ChangeMark, learned: Learned) {
        let (rank, grade, key) = (booking.rank, booking.grade, booking.key.clone());
        self.known
            .insert(booking.id, Reviewed { rank, grade, key, mark, checked_at: mark, learned });
    }

    /// Notes that a booking has just moved to room that has passed its check.
    pub fn follow_move(&mut self, booking: BookingId, mark: ChangeMark) {
        if let Some(known) = self.known.get_mut(&booking) {
            known.checked_at = mark;
        }
    }

    /// Whether a booking's agents are known to have the room that they had at its last check.
    pub fn has_same_room(&mut self, booking: &Booking, scene: Scene<'_>) -> bool {
        let known = self.known.get(&booking.id).filter(|known| known.applies_to(booking, scene));
        let Some(&Reviewed { checked_at: mark, .. }) = known else { return false };
        self.last_changes.catch_up(&scene.cluster.changes);
        let tasks = &booking.kept.tasks;
        tasks.iter().all(|task| !self.last_changes.has_changed(task.position, mark))
            && tasks.len() as u64 == booking.key.tasks()
            && booking.key.owner.is_none()
            && (booking.kept.has_time() || scene.cluster.masks.closing.is_empty())
    }

    /// What has been learned for a booking, as far as that is still of use.
    pub fn take(&mut self, booking: &Booking, scene: Scene<'_>) -> Learned {
        let known = self.known.remove(&booking.id).filter(|known| known.applies_to(booking, scene));
        known.map(|known| known.learned.true_at(known.mark)).unwrap_or_default()
    }
}
