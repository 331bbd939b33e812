//! Writing down what a round decides, while it is being recorded.

use super::booking::Kept;
use super::claims::PlannedTask;
use super::plan::Plan;
use super::{Placer, State, World};
use crate::EvictionCause;
use crate::api::{DecidedTask, DecidedVictim, Decision, RequestName};
use crate::cluster::Allotment;
use crate::id::{AgentId, RequestId, TaskId};
use crate::resources::Pieces;

impl Placer {
    /// The decision, if the round is being recorded.
    #[inline]
    pub(super) fn decision_to_record(
        &self,
        world: &World<'_>,
        decision: impl FnOnce(State<'_>) -> Decision,
    ) -> Option<Decision> {
        self.decisions.is_some().then(|| decision(self.state(world)))
    }

    #[inline]
    pub(super) fn record_decision(
        &mut self,
        world: &World<'_>,
        decision: impl FnOnce(State<'_>) -> Decision,
    ) {
        if let Some(decision) = self.decision_to_record(world, decision) {
            self.push_decision(decision);
        }
    }

    #[inline(never)]
    pub(super) fn push_decision(&mut self, decision: Decision) {
        let Some(decisions) = &mut self.decisions else { return };
        // A booking that was only tried leaves no trace.
        match (decisions.last(), &decision) {
            (Some(Decision::Book { request: tried, .. }), Decision::Unbook { request })
                if tried == request =>
            {
                decisions.pop();
            }
            _ => decisions.push(decision),
        }
    }
}

impl State<'_> {
    pub(super) fn name_of(self, id: RequestId) -> RequestName {
        let request = &self.placer.requests[id];
        RequestName(self.fairness.frameworks[request.framework].name.clone(), request.name.clone())
    }

    #[inline(never)]
    pub(super) fn starting(self, id: RequestId, plan: &Plan) -> Decision {
        let tasks = plan.iter().map(|task| {
            self.decided(self.cluster.id_at(task.position), task.part, &task.allotment)
        });
        Decision::Start { request: self.name_of(id), tasks: tasks.collect() }
    }

    pub(super) fn claiming(
        self,
        id: RequestId,
        tasks: &[PlannedTask],
        victims: &[(TaskId, EvictionCause)],
    ) -> Decision {
        let victims = victims.iter().map(|&(victim, cause)| {
            let task = &self.placer.tasks[victim];
            DecidedVictim { request: self.name_of(task.request), number: task.number, cause }
        });
        Decision::Claim {
            request: self.name_of(id),
            tasks: self.all_decided(tasks),
            victims: victims.collect(),
        }
    }

    pub(super) fn keeping(self, id: RequestId, kept: &Kept) -> Decision {
        let request = self.name_of(id);
        match kept {
            Kept::Timed { start, tasks, .. } => {
                Decision::BookTime { request, start: *start, tasks: self.all_decided(tasks) }
            }
            Kept::Hold { since, agents } => {
                let agents =
                    agents.iter().map(|&(id, newest)| (self.cluster[id].name.clone(), newest));
                Decision::Hold { request, since: *since, agents: agents.collect() }
            }
            Kept::Nothing => unreachable!("a round ends a booking that can keep nothing"),
        }
    }

    fn all_decided(self, tasks: &[PlannedTask]) -> Vec<DecidedTask> {
        tasks.iter().map(|task| self.decided(task.agent, task.part, &task.allotment)).collect()
    }

    fn decided(self, agent: AgentId, part: usize, allotment: &Allotment) -> DecidedTask {
        DecidedTask {
            agent: self.cluster[agent].name.clone(),
            resources: Pieces::of(&allotment.resources),
            part,
            fractions: allotment.fractions.by_device(),
        }
    }
}
