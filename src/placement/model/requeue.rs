//! Wanting tasks again, and the repair of a gang that has lost some of its minimum.
//!
//! | the requeued task | waits again |
//! |---|---|
//! | was in no gang, or its gang keeps its minimum | as one more task of its request |
//! | leaves a gang short that runs on | with the others that the gang lacks, as a *repair* |
//! | leaves a gang whose other tasks are stopping | in no queue, until the last has ended |
//! | was the last of its gang | with the whole gang |

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::requests::{Repair, Sent, Waiting};
use super::spec::PartSpec;
use super::tasks::{Standing, Task};
use super::{Model, Spec, World};
use crate::error::{Error, Quoted, Result};
use crate::fairness::Fairness;
use crate::id::{GangId, RequestId, TaskId};
use crate::{Part, Request};

impl Model {
    /// The queued requests that repair a gang, by priority and then by age.
    pub fn repairs(&self) -> impl Iterator<Item = RequestId> {
        self.repairs.iter().map(|(_, id)| *id)
    }

    /// Notes that a repair has been listed as one that cannot be made.
    pub fn list_as_broken(&mut self, id: RequestId) {
        let waiting = self.requests[id].waiting.iter_mut();
        waiting.flat_map(|waiting| &mut waiting.repair).for_each(|repair| repair.is_listed = true);
    }

    /// Fails unless a task's request can want it again.
    pub fn check_requeue(&self, id: TaskId, fairness: &Fairness) -> Result<()> {
        let (task, request) = (&self.tasks[id], &self.requests[self.tasks[id].request]);
        if request.waiting.is_none() && !fairness.members[task.member].is_subscribed {
            let (name, role) =
                (&fairness.framework_of(task.member).name, fairness.tree.role(task.member));
            let message =
                format_args!("framework {} does not subscribe to role {role}", Quoted(name));
            return Err(Error::invalid(message));
        }
        match request.spec().is_none_or(|spec| spec.part_named(&task.part).is_some()) {
            true => Ok(()),
            false => {
                Err(Error::invalid("its request has been sent again, without this task's part"))
            }
        }
    }

    /// Wants a task again that has passed [`check_requeue`](Self::check_requeue), and must be finished
    /// next. Nothing is added if a fresh gang of its request waits already.
    pub fn want_again(&mut self, id: TaskId, world: &mut World<'_>) {
        let (task, request) = (&self.tasks[id], self.tasks[id].request);
        if self.requests[request].spec().is_none() {
            let (age, since) = (self.requests.latest_age + 1, task.started);
            let spec = Spec::new(self.describe(task, world.fairness), &self.config);
            let Ok(spec) = spec else { return };
            self.requests[request].sent = Some(Sent { spec: Arc::new(spec), age, since });
        }
        if let Some(waiting) = self.waiting_with(id, world.fairness) {
            if let Some(Repair { gang, .. }) = waiting.repair {
                self.tasks.gangs[gang].withdrawn = None;
            }
            self.set_waiting(request, Some(waiting), world);
        }
    }

    /// What a task's request would wait for if it wanted the task again.
    fn waiting_with(&self, id: TaskId, fairness: &Fairness) -> Option<Waiting> {
        let (task, request) = (&self.tasks[id], &self.requests[self.tasks[id].request]);
        let spec = request.spec()?;
        let part = spec.part_named(&task.part)?;
        let mut waiting = match &request.waiting {
            Some(waiting) => {
                let is_its_gang = task.gang().is_some() && task.gang() == request.gang_to_join();
                (!spec.request.gang || is_its_gang).then(|| waiting.clone())?
            }
            None => {
                let mut wanted = smallvec![0; spec.parts.len()];
                let withdrawn =
                    task.gang().and_then(|gang| self.tasks.gang(gang).withdrawn.as_ref());
                wanted
                    .iter_mut()
                    .zip(withdrawn.into_iter().flatten())
                    .for_each(|(n, old)| *n = *old);
                let waiting = request.sent.as_ref()?.again(task.member, wanted, fairness)?;
                Waiting {
                    is_remainder: waiting.traits.is_elastic && task.gang().is_some(),
                    ..waiting
                }
            }
        };
        waiting.wanted[part] += 1;
        let Some(id_of_gang) = task.gang().filter(|_| spec.request.gang) else {
            return Some(waiting);
        };
        let gang = self.tasks.gang(id_of_gang);
        let own = usize::from(task.standing != Standing::Leaving);
        let is_short = gang.part(&task.part).is_some_and(|part| {
            ((part.core.len() + part.extras.len() - own) as u64) < part.minimum
        });
        if is_short || gang.tasks().all(|other| other == id) {
            waiting.repair.get_or_insert(Repair { gang: id_of_gang, is_listed: false });
        }
        let may_join = waiting.traits.is_elastic && request.open_gang == task.gang();
        (waiting.repair.is_some() || may_join).then_some(waiting)
    }

    /// A request for tasks like this one, which was adopted and whose own request is not known.
    fn describe(&self, task: &Task, fairness: &Fairness) -> Request {
        let gang = task.gang().map(|gang| self.tasks.gang(gang));
        let name = &*self.requests[task.request].name;
        let mut request = Request::new(name, task.allotment.as_asked())
            .role(fairness.tree.role(task.member))
            .priority(task.priority);
        (request.preemptible, request.duration) = (task.is_preemptible, task.duration());
        let minimum = |task: &Task| Some(gang?.part(&task.part)?.minimum);
        let tasks = gang.into_iter().flat_map(|gang| {
            let of_parts =
                gang.parts.iter().filter_map(|part| part.core.first().or(part.extras.first()));
            of_parts.chain(&gang.stopping).map(|&id| &self.tasks[id])
        });
        for task in tasks.chain([task]).filter(|_| task.part.is_some()) {
            let name = task.part.as_ref().map(|name| name.as_str());
            if let Some(name) =
                name.filter(|&name| request.parts.iter().all(|part| part.name != name))
            {
                let part = Part::new(name, task.allotment.as_asked());
                request.parts.push(Part { min_count: minimum(task), ..part });
            }
        }
        match request.parts.is_empty() {
            true => request.min_count = minimum(task),
            false => request.resources = Default::default(),
        }
        request.gang = gang.is_some() || !request.parts.is_empty();
        request.topology = gang.map(|gang| gang.topology.clone()).unwrap_or_default();
        request
    }

    /// By part of a request, how many of the `wanted` tasks a gang lacks of its minimum.
    pub(super) fn lacking(&self, gang: GangId, spec: &Spec, wanted: &[u64]) -> SmallVec<[u64; 1]> {
        let missing = |part: &PartSpec| {
            let known = self.tasks.gang(gang).part(&part.name);
            known.map_or(part.minimum(), |known| known.missing())
        };
        spec.parts.iter().zip(wanted).map(|(part, &wanted)| missing(part).min(wanted)).collect()
    }

    /// Follows any change of a gang that its request may be repairing.
    pub(super) fn follow_repair(&mut self, id: GangId, world: &mut World<'_>) {
        let (gang, request) = (self.tasks.gang(id), &self.requests[self.tasks.gang(id).request]);
        let waiting = request.waiting.as_ref().filter(|w| w.repair.is_some_and(|r| r.gang == id));
        let Some(mut waiting) = waiting.cloned() else { return };
        if gang.is_over() {
            for (wanted, part) in waiting.wanted.iter_mut().zip(&waiting.spec.parts) {
                *wanted = gang.part(&part.name).map_or(0, |part| part.minimum).max(*wanted);
            }
            (waiting.repair, waiting.is_remainder) = (None, false);
            // A gang that starts over has waited since it first began to.
            waiting.since = waiting.place.since;
        } else if gang.runs()
            && self.lacking(id, &waiting.spec, &waiting.wanted).iter().all(|&n| n == 0)
        {
            if !(waiting.traits.is_elastic && request.open_gang == Some(id)) {
                return self.withdraw(request.id, world);
            }
            (waiting.repair, waiting.is_remainder) = (None, true);
        }
        self.set_waiting(request.id, Some(waiting), world);
    }

    /// Whether a task's gang is the one that its request repairs.
    pub fn awaits_repair(&self, id: TaskId) -> bool {
        let waiting = self.requests[self.tasks[id].request].waiting.as_ref();
        waiting
            .and_then(|waiting| waiting.repair)
            .is_some_and(|r| Some(r.gang) == self.tasks[id].gang())
    }

    /// Makes `spec` what a request that does not wait is requeued as.
    pub fn describe_as(&mut self, id: RequestId, spec: Spec, world: &World<'_>) {
        let (age, now) = (self.requests.latest_age + 1, world.cluster.now());
        let (age, since) = self.requests[id].sent.as_ref().map_or((age, now), |s| (s.age, s.since));
        let since = spec.since.unwrap_or(since);
        self.requests.latest_age = self.requests.latest_age.max(age);
        self.requests[id].sent = Some(Sent { spec: Arc::new(spec), age, since });
    }
}
