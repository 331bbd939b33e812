//! Passing over the requests that can neither fit nor evict, without giving each a turn.
//!
//! In a full cluster with preemption, most of a deep backlog is like that in every round. Finding it
//! out only reads. So after a long run of refusals the shards look at the next members side by side,
//! and what they find holds until someone is given room.

use rustc_hash::FxHashMap;

use super::Round;
use crate::id::NodeId;
use crate::placement::State;
use crate::placement::preempt::RivalTable;
use crate::placement::priorities::Priorities;
use crate::placement::queue::{Entry, Place};

/// The shards look at so many requests for each that has been refused since the last change. That
/// bounds the work that the next change makes useless.
const LOOK_AHEAD: usize = 8;

/// The members that a shard takes at once.
const MEMBERS_PER_ITEM: usize = 8;

/// The first requests of a queue that would do nothing with a turn.
#[derive(Clone, Copy, Default)]
struct Refused {
    last: Option<Place>,
    /// How many of them had to be looked at.
    looked_at: usize,
}

/// What has been refused since the last change, and what the shards have found ahead.
#[derive(Default)]
pub(super) struct Refusals {
    /// The pass, the count of placements, and the versions of the claims and the bookings.
    as_of: [u64; 4],
    looked_at: usize,
    ahead: FxHashMap<NodeId, Refused>,
}

/// All that a shard reads to refuse requests.
struct Check<'a> {
    state: State<'a>,
    rivals: &'a RivalTable,
    priorities: &'a Priorities,
}

impl Round<'_, '_> {
    /// Ends the turns of the member's next requests, as far as they are sure to do nothing.
    pub(super) fn pass_over_refused(&mut self, member: NodeId) {
        let can_only_fit_or_evict =
            !self.may_anyone_book() && self.caches.get_mut().gaps.is_empty();
        let Some(rivals) = self.victims.fresh_rivals().filter(|_| can_only_fit_or_evict) else {
            return;
        };
        let (state, refusals) = (self.placer.state(self.world), &mut self.refusals);
        let (check, placer) = (Check { state, rivals, priorities: &self.priorities }, state.placer);
        let placed = self.outcome.placements.len() as u64;
        let now = [placer.passes, placed, placer.claims.version, placer.bookings.version];
        if refusals.as_of != now {
            *refusals = Refusals { as_of: now, ..Refusals::default() };
        }
        if !refusals.ahead.contains_key(&member) {
            refusals.look_ahead(&check);
        }
        // The entry stays, as a mark that the member need not be looked at ahead of its turn again.
        let known = refusals.ahead.get_mut(&member).map(std::mem::take);
        let refused =
            known.filter(|known| known.last.is_some()).unwrap_or_else(|| check.refused(member));
        refusals.looked_at += refused.looked_at;
        if let Some(last) = refused.last {
            self.placer.queues[member].pass_over_up_to(last, self.placer.passes);
        }
    }
}

impl Refusals {
    fn look_ahead(&mut self, check: &Check<'_>) {
        let State { placer, cluster, fairness } = check.state;
        let (tree, mut left) = (&fairness.tree, LOOK_AHEAD * self.looked_at);
        // A refusal costs about a quarter of what an offer does, and listing the members must pay too.
        let shards = cluster.shards.count_for(tree.len(), left / 4);
        if shards == 1 || left < tree.len() {
            return;
        }
        let branches = tree.waiting_branches().into_iter().rev();
        let members = branches.flat_map(|(branch, _)| tree.waiting_members(branch));
        let is_within_reach = |member: &NodeId| {
            let before = left;
            left = left.saturating_sub(placer.queues[*member].len());
            before > 0
        };
        let new = members.filter(|member| !self.ahead.contains_key(member));
        let mut found: Vec<_> =
            new.take_while(is_within_reach).map(|member| (member, Refused::default())).collect();
        cluster.shards.share(
            &mut vec![(); shards],
            found.chunks_mut(MEMBERS_PER_ITEM),
            |(), members| {
                for (member, refused) in members {
                    if check.rivals.may_evict(check.state, *member) {
                        *refused = check.refused(*member);
                    }
                }
            },
        );
        self.ahead.extend(found);
    }
}

impl Check<'_> {
    /// A request is refused if its class has no room, and no cause gives it a rival.
    fn refused(&self, member: NodeId) -> Refused {
        let (state, State { placer, fairness, .. }) = (self.state, self.state);
        let (queue, tree, outlook) = (&placer.queues[member], &fairness.tree, fairness.outlook());
        let (role, served) = (tree.role(member), self.priorities.served_in(tree.parent(member)));
        let is_out_by_share = self.rivals.share_test(state, member);
        let may_be_owed =
            role.lineage().any(|role| outlook.guarantees(role).any(|g| g.consumed < g.amount));
        let are_all_out = !may_be_owed && is_out_by_share(&queue.least);
        // Priorities only fall along a queue, so the first request speaks for the rest.
        let first = queue.upcoming(placer.passes).next().map(|entry| entry.place.priority.0);
        if first.is_none_or(|priority| self.rivals.has_lower_priority(state, member, priority)) {
            return Refused::default();
        }
        let is_refused = |entry: &Entry| {
            let (priority, key) = (entry.place.priority.0, || placer.classes.key(entry.class));
            placer.classes.is_blocked(entry.class)
                && priority >= served
                && placer.claims.tasks_of(entry.request) == 0
                && (are_all_out
                    || is_out_by_share(&key().totals)
                        && !(may_be_owed
                            && role.lineage().any(|role| state.would_cover(role, key()))))
        };
        let refused = queue.upcoming(placer.passes).take_while(is_refused);
        refused.fold(Refused::default(), |so_far, entry| Refused {
            last: Some(entry.place),
            looked_at: so_far.looked_at + 1,
        })
    }
}
