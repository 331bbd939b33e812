//! Prefetching for the turns to come.
//!
//! A turn follows chains of pointers from its member and from its agent. Each turn fetches one link
//! of each of the next few chains, so that a link has arrived before it is followed.

use crate::cluster::Position;
use crate::id::NodeId;
use crate::{Allocator, prefetch};

/// How many agents lie between the links, in a round that sweeps over them as `spread` does.
const LEAD: usize = 12;

impl Allocator {
    /// For the siblings that are next in line after `member` has had a turn.
    #[inline]
    pub(super) fn prefetch_members(&self, member: NodeId) {
        let [first, second, third, ..] = self.fairness.tree.waiting_beside(member) else { return };
        self.fairness.tree.prefetch(third.node());
        prefetch::all(&self.members.details[third.node()]);
        prefetch::line(&self.members.recipients[third.node()]);
        self.placer.requests.prefetch(self.members.details[second.node()].latest);
        if let Some(demand) = self.placer.requests.get(self.members.details[first.node()].latest) {
            demand.search.iter().for_each(|search| prefetch::all(&**search));
            prefetch::counts(&*demand.name);
            prefetch::counts(demand.spec.resources.items());
            prefetch::end(demand.spec.resources.items());
            prefetch::end(&demand.tasks);
        }
    }

    /// For the agents after `position`.
    #[inline]
    pub(super) fn prefetch_agents(&self, position: Position) {
        if let Some(ahead) = self.fleet.agents().get(position..=position + 2 * LEAD) {
            self.agents.prefetch(ahead[2 * LEAD]);
            self.agents.get(ahead[LEAD]).into_iter().for_each(|agent| agent.tasks.prefetch());
        }
    }
}
