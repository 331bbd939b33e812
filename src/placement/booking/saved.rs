//! What snapshots store of bookings, and putting it back.

use serde::{Deserialize, Serialize};

use super::{Booking, Kept};
use crate::error::{Result, expect};
use crate::id::{AgentId, RequestId};
use crate::placement::claims::PlannedTask;
use crate::placement::saved::SavedPlace;
use crate::placement::{Placer, World};
use crate::time::Time;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::placement) enum SavedKept {
    Nothing,
    Timed { start: Time, tasks: Vec<SavedPlace> },
    Hold { since: Time, agents: Vec<(AgentId, u64)> },
}

impl SavedKept {
    pub fn of(booking: &Booking) -> Self {
        match &booking.kept {
            Kept::Nothing => Self::Nothing,
            Kept::Timed { start, tasks, .. } => {
                Self::Timed { start: *start, tasks: tasks.iter().map(SavedPlace::of).collect() }
            }
            Kept::Hold { since, agents } => Self::Hold { since: *since, agents: agents.clone() },
        }
    }
}

impl Placer {
    /// Puts a booking last in the line.
    pub(in crate::placement) fn restore_booking(
        &mut self,
        id: RequestId,
        saved: SavedKept,
        world: &mut World<'_>,
    ) -> Result<()> {
        let has_place = self.config.hold_after.is_some()
            && self.bookings.line.len() < self.config.most_bookings();
        expect(self.is_queued(id) && has_place && self.bookings.of(id).is_none(), "a booking")?;
        let kept = match saved {
            SavedKept::Nothing => Kept::Nothing,
            SavedKept::Timed { start, tasks } => {
                let tasks = tasks.iter().map(SavedPlace::task).collect::<Result<Vec<_>>>()?;
                self.checked_time(id, start, tasks, world)?
            }
            SavedKept::Hold { since, mut agents } => {
                agents.retain(|agent| world.cluster.table().get(agent.0).is_some());
                Kept::checked_hold(since, agents, world.cluster.now())?
            }
        };
        let rank = self.add_booking(id, None, world);
        self.keep_for(rank, kept, world);
        Ok(())
    }

    pub(in crate::placement) fn checked_time(
        &self,
        id: RequestId,
        start: Time,
        tasks: Vec<PlannedTask>,
        world: &mut World<'_>,
    ) -> Result<Kept> {
        expect(start.0 < 1 << 62 && self.bookings.has_seen_durations, "a booking's time")?;
        self.check_batch(id, &tasks, world)?;
        Ok(Kept::Timed { start, end: start + self.requests[id].progress().duration, tasks })
    }

    pub(in crate::placement) fn restore_cooldown(&mut self, until: Time) {
        self.bookings.cooldowns.insert(until);
    }
}

impl Kept {
    pub fn checked_hold(since: Time, agents: Vec<(AgentId, u64)>, now: Time) -> Result<Self> {
        expect(since <= now && agents.is_sorted_by(|a, b| a.0 < b.0), "a hold")?;
        Ok(Self::Hold { since, agents })
    }
}
