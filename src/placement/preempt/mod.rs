//! Preemption: naming victims for a batch that does not fit.
//!
//! | file | job |
//! |---|---|
//! | `evictable` | keeps each member's evictable tasks, the least harmful to evict first |
//! | `rivals` | refuses a batch early, or lists the members that might lose a task to it |
//! | `rules` | says whether one task or gang may be evicted for the batch, and why |
//! | `clearing` | chooses the victims that make room for one more task on one agent |
//! | `agents` | finds the agent where that does the least harm |
//! | `guests` | evicts the tasks that were lent the agents of a hold |
//! | `domains` | tries the likeliest domains, for a gang that must lie in one |
//! | `victims` | repeats that for the whole batch, and spares whoever is not needed after all |
//!
//! All but the first only read. They judge the cluster as it will be once earlier victims have
//! stopped and earlier claims have started.

mod agents;
mod clearing;
mod domains;
mod evictable;
mod guests;
mod rivals;
mod rules;
mod victims;

use rustc_hash::FxHashMap;

use self::agents::AgentQueue;
pub(super) use self::evictable::Evictable;
pub(super) use self::rivals::RivalTable;
use self::rules::Mode;
pub(super) use self::rules::Protection;
use self::victims::Found;
use super::budget::Budget;
use super::claims::{Claim, PlannedTask};
use super::classes::ClassId;
use super::queue::{Entry, QueueKind};
use super::round::Round;
use crate::cluster::Position;
use crate::id::{NodeId, RequestId, TaskId};
use crate::time::RunTime;
use crate::{Eviction, EvictionCause};

/// Which durations a failed search for victims also speaks for.
#[derive(Clone, Copy)]
enum Failure {
    /// No agent was left out because of the duration.
    All,
    /// A longer batch would have to leave out those agents and more. One without a duration would
    /// not, since it pays no heed to maintenance.
    From(RunTime),
}

impl Failure {
    fn covers(self, duration: RunTime) -> bool {
        match self {
            Self::All => true,
            Self::From(failed) => {
                failed == duration || (failed..RunTime::UNKNOWN).contains(&duration)
            }
        }
    }
}

/// What the searches for victims have learned in one round.
#[derive(Default)]
pub(super) struct VictimCache {
    rivals: Option<RivalTable>,
    /// The agents whose room or victims a claim has changed, in order. It begins with all that have
    /// a claim or a victim on them.
    changed: Option<Vec<Position>>,
    /// For each class: how much of `changed` has been read, and where it showed room.
    future_room: FxHashMap<ClassId, (usize, Vec<Position>)>,
    /// The searches that have succeeded, to go on with for the next batch of the same kind.
    queues: FxHashMap<(QueueKind, NodeId, i32, Mode), AgentQueue>,
    /// The classes and priorities for which nothing was found, by the node whose members have the
    /// same rights.
    failed: FxHashMap<(ClassId, NodeId, i32), Failure>,
}

impl Round<'_, '_> {
    /// Whether some request of the member might get a claim. This is the cheapest refusal.
    #[inline]
    pub fn may_evict(&mut self, member: NodeId) -> bool {
        let state = self.placer.state(self.world);
        state.may_anyone_evict() && self.victims.rivals(state).may_evict(state, member)
    }

    /// Names victims for the request's next batch and claims their room, if the rules allow it.
    pub fn try_to_claim(&mut self, entry: Entry, budget: &Budget) -> bool {
        let (state, id) = (self.placer.state(self.world), entry.request);
        let request = &self.placer.requests[id];
        let Some(found) = state.find_victims(
            request,
            entry.class,
            budget,
            (&mut self.victims, Some(&self.caches)),
        ) else {
            return false;
        };
        self.claim(id, entry.class, found);
        true
    }

    fn claim(&mut self, id: RequestId, class: ClassId, found: Found) {
        let cluster = &*self.world.cluster;
        let hosts =
            found.victims.iter().map(|victim| cluster[self.placer.tasks[victim.0].agent].position);
        self.victims.note_claim(hosts.chain(found.plan.iter().map(|task| task.position)));
        let tasks = found.plan.into_iter().map(|task| PlannedTask::of(task, cluster)).collect();
        self.evict_for((id, class), tasks, &found.victims);
    }

    /// Names the victims, and claims their room for `tasks` in place of any booking.
    pub fn evict_for(
        &mut self,
        (id, class): (RequestId, ClassId),
        tasks: Vec<PlannedTask>,
        victims: &[(TaskId, EvictionCause)],
    ) {
        self.placer.end_booking(id, self.world);
        self.placer.record_decision(self.world, |state| state.claiming(id, &tasks, victims));
        let request = &self.placer.requests[id];
        for &(task, cause) in victims {
            let task = self.placer.placement(task, self.world.fairness);
            let (for_framework, for_request) = (request.framework, request.name.clone());
            self.outcome.evictions.push(Eviction { task, cause, for_framework, for_request });
        }
        let claim = Claim {
            request: id,
            member: request.progress().member,
            preemptible: self.placer.classes.key(class).preemptible,
            tasks,
            victims: victims.iter().map(|victim| victim.0).collect(),
        };
        self.placer.tasks_preempted += claim.victims.len() as u64;
        self.placer.add_claim(claim, self.world);
    }
}

impl VictimCache {
    fn note_claim(&mut self, agents: impl Iterator<Item = Position>) {
        self.changed.get_or_insert_default().extend(agents);
        self.failed.clear();
        if let Some(rivals) = &mut self.rivals {
            rivals.is_stale = true;
        }
    }
}
