//! Entering requests and tasks as they were saved. Floors above read the saved form.

use std::sync::Arc;

use super::gangs::Gang;
use super::{Mix, Model, Standing, Task, Waiting, World};
use crate::Counters;
use crate::error::{Result, expect, expect_count};
use crate::fairness::{Fairness, Sign};
use crate::id::{FrameworkId, GangId, RequestId, TaskId};
use crate::time::Time;

impl Model {
    pub fn restore_ended_requests(&mut self, id: FrameworkId, ended: Vec<(Arc<str>, u64)>) {
        self.requests.names.entry(id).or_default().ended = ended.into();
    }

    pub fn restore_request(
        &mut self,
        id: FrameworkId,
        name: &str,
        numbered: u64,
    ) -> Result<RequestId> {
        self.requests.check_room_for(id, name)?;
        expect(self.requests.named(id, name).is_none(), "a request")?;
        let request = self.requests.open(id, name);
        self.requests[request].numbered = expect_count(numbered)?;
        Ok(request)
    }

    /// Enters a task as firm. The table of tasks has so many `slots`.
    pub fn restore_task(
        &mut self,
        id: TaskId,
        task: Task,
        slots: usize,
        world: &mut World<'_>,
    ) -> Result<()> {
        self.tasks.table.aim_at(id, slots)?;
        let (owner, position) =
            (&self.requests[task.request], world.cluster.agent(task.agent)?.position);
        let is_its_own = world.fairness.members[task.member].framework == owner.framework;
        let is_new = owner.tasks.numbered(task.number).next().is_none();
        let is_numbered = is_new && (1..=owner.numbered).contains(&task.number);
        let ends_in_time =
            task.ends == Time::NEVER || (task.started.0 + 1..1 << 62).contains(&task.ends.0);
        expect(is_its_own && is_numbered && ends_in_time, "a task")?;
        let charged = task.allotment.charged();
        world.fairness.add_names_of_holding(&charged)?;
        world.fairness.charge(task.member, task.agent, &charged, Sign::Plus);
        world.cluster.take_from_ledger(position, &task.allotment);
        self.enter(task, position, None);
        Ok(())
    }

    /// Makes a gang with no tasks yet. Further tasks of its request join one that `is_open`.
    pub fn restore_gang(
        &mut self,
        request: RequestId,
        minimum: u64,
        is_open: bool,
    ) -> Result<GangId> {
        expect(expect_count(minimum)? > 0, "a gang")?;
        let gang = self.tasks.gangs.insert(Gang::new(request, minimum));
        if is_open {
            self.requests[request].open_gang = Some(gang);
        }
        Ok(gang)
    }

    pub fn restore_gang_task(
        &mut self,
        id: TaskId,
        gang: GangId,
        is_extra: bool,
        preemptible: bool,
    ) -> Result<()> {
        let likeness = |id: TaskId| {
            let task = &self.tasks[id];
            (task.request, task.member, task.priority)
        };
        let peer = self.tasks.gang(gang).tasks().next();
        expect(
            peer.is_none_or(|peer| {
                likeness(peer) == likeness(id)
                    && self.tasks[peer].standing.is_preemptible() == preemptible
            }),
            "a gang",
        )?;
        self.tasks.join_gang(id, gang, is_extra);
        Ok(())
    }

    pub fn restore_standing(&mut self, id: TaskId, standing: Standing, fairness: &mut Fairness) {
        self.tasks.set_standing(id, standing, fairness);
    }

    pub fn restore_overdue(&mut self, id: TaskId, now: Time) -> Result<()> {
        expect(self.tasks[id].ends < now, "an overdue task")?;
        self.tasks.list_as_overdue(id);
        Ok(())
    }

    /// Follows the last task. The newest that there has been had this `serial` number.
    pub fn restore_totals(&mut self, serial: u64, counters: Counters, mix: Mix) -> Result<()> {
        self.tasks.table.resume(serial);
        (self.tasks_placed, self.tasks_preempted) =
            (counters.tasks_placed, counters.tasks_preempted);
        self.mix = mix.restored()?;
        Ok(())
    }

    pub fn restore_waiting(&mut self, id: RequestId, waiting: Waiting, world: &mut World<'_>) {
        self.set_waiting(id, Some(waiting), world);
    }
}
