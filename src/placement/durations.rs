//! When tasks are to end, and when the clock alone will next make a difference.

use super::tasks::Standing;
use super::{Placer, State};
use crate::Placement;
use crate::fairness::Fairness;
use crate::id::TaskId;
use crate::time::Time;

impl Placer {
    /// The tasks that have outlasted their durations since this was last asked.
    pub(super) fn take_overdue(&mut self, now: Time, fairness: &Fairness) -> Vec<Placement> {
        let mut overdue = Vec::new();
        while let Some(&(_, id)) = self.ends.first().filter(|first| first.0 < now) {
            self.ends.pop_first();
            overdue.push(self.placement(id, fairness));
        }
        overdue
    }

    /// The task that is to end first, of those that have not been listed as overdue.
    pub fn next_end(&self) -> Option<(Time, TaskId)> {
        self.ends.first().copied()
    }

    pub fn overdue(&self, now: Time) -> Vec<TaskId> {
        self.tasks.table.iter().filter(|(_, task)| task.ends < now).map(|(id, _)| id).collect()
    }

    /// The victims and the overdue tasks, which may end at any moment.
    pub fn ending_tasks(&self, now: Time) -> Vec<TaskId> {
        let ending = self
            .tasks
            .table
            .iter()
            .filter(|(_, task)| task.ends <= now || task.standing == Standing::Leaving);
        ending.map(|(id, _)| id).collect()
    }
}

impl State<'_> {
    /// When maintenance next begins or ends, or a task can next be evicted.
    pub fn next_change(self) -> Option<Time> {
        let maturity = self.placer.next_maturity().map(|next| next.0);
        let times = maturity.into_iter().chain(self.cluster.next_maintenance_edge());
        times.filter(|&time| time > self.cluster.now()).min()
    }

    /// The next time at which the clock alone may change what a round starts or evicts.
    pub fn next_deadline(self) -> Option<Time> {
        let State { placer, cluster, .. } = self;
        let of_bookings = placer.bookings.next_deadline(cluster.now(), &placer.config);
        self.next_change()
            .into_iter()
            .chain(of_bookings)
            .min()
            .filter(|&time| time <= Time::END && !placer.classes.is_empty())
    }
}
