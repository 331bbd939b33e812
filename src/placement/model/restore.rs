//! Entering requests and tasks as they were saved. Floors above read the saved form.

use std::sync::Arc;

use super::gangs::Gang;
use super::{Brakes, Count, Mix, Model, Sent, Standing, Stop, Task, Waiting, World};
use crate::Counters;
use crate::cluster::Cluster;
use crate::error::{Result, expect, expect_count};
use crate::fairness::Sign;
use crate::id::{AgentId, FrameworkId, GangId, RequestId, TaskId};
use crate::time::Time;

pub struct Restoring<'a>(pub &'a mut Model);

impl Restoring<'_> {
    pub fn ended_requests(&mut self, id: FrameworkId, ended: Vec<(Arc<str>, u64)>) {
        self.0.requests.names.entry(id).or_default().ended = ended.into();
    }

    pub fn request(&mut self, id: FrameworkId, name: &str, numbered: u64) -> Result<RequestId> {
        self.0.requests.check_room_for(id, name)?;
        expect(self.0.requests.named(id, name).is_none(), "a request")?;
        let request = self.0.requests.open(id, name);
        self.0.requests[request].numbered = expect_count(numbered)?;
        Ok(request)
    }

    /// Enters a task, into its gang if it has one. The table of tasks has so many `slots`.
    pub fn task(
        &mut self,
        id: TaskId,
        task: Task,
        stop: Option<Stop>,
        spared_until: Time,
        slots: usize,
        world: &mut World<'_>,
    ) -> Result<()> {
        self.0.tasks.table.aim_at(id, slots)?;
        let (owner, position) =
            (&self.0.requests[task.request], world.cluster.agent(task.agent)?.position);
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
        let standing = self.0.standing_of(task.is_preemptible);
        let is_alike = |gang: &Gang| {
            let mut peers =
                gang.tasks().take(1).map(|peer| &self.0.tasks[peer]).filter(|_| stop.is_none());
            gang.request == task.request
                && gang.part(&task.part).is_some()
                && peers.all(|p| {
                    (p.member, p.priority, p.standing) == (task.member, task.priority, standing)
                })
        };
        expect(task.gang().is_none_or(|gang| is_alike(self.0.tasks.gang(gang))), "a gang")?;
        let standing = if stop.is_some() { Standing::Leaving } else { standing };
        self.0.tasks.stops.extend(stop.map(|stop| (id, stop)));
        self.0
            .tasks
            .evictable
            .spared
            .extend((spared_until > Time(0)).then_some((id, spared_until)));
        self.0.enter(Task { standing, ..task }, position, world.fairness);
        Ok(())
    }

    /// Enters a gang with no tasks yet. Further tasks of its request join one that `is_open`.
    pub fn gang(&mut self, gang: Gang, is_open: bool) -> GangId {
        let request = &mut self.0.requests[gang.request];
        let gang = self.0.tasks.gangs.insert(gang);
        request.open_gang = is_open.then_some(gang).or(request.open_gang);
        gang
    }

    pub fn sent(&mut self, id: RequestId, sent: Sent) {
        self.0.requests.latest_age = self.0.requests.latest_age.max(sent.age);
        self.0.requests[id].sent = Some(sent);
    }

    pub fn brakes(
        &mut self,
        counts: &[(AgentId, Count)],
        times_applied: u64,
        cluster: &Cluster,
    ) -> Result<()> {
        Brakes::restored(counts, times_applied, cluster).map(|brakes| self.0.brakes = brakes)
    }

    pub fn overdue(&mut self, id: TaskId, now: Time) -> Result<()> {
        expect(self.0.tasks[id].ends < now, "an overdue task")?;
        self.0.tasks.list_as_overdue(id);
        Ok(())
    }

    /// Follows the last task. The newest that there has been had this `serial` number.
    pub fn totals(&mut self, serial: u64, counters: Counters, mix: Mix) -> Result<()> {
        self.0.tasks.table.resume(serial);
        (self.0.tasks_placed, self.0.tasks_preempted) =
            (counters.tasks_placed, counters.tasks_preempted);
        self.0.mix = mix.restored()?;
        Ok(())
    }

    pub fn waiting(&mut self, id: RequestId, waiting: Waiting, world: &mut World<'_>) {
        self.0.set_waiting(id, Some(waiting), world);
    }
}
