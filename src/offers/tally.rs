//! What one shard has taken back during a bulk answer, summed by member.
//!
//! Only sums are kept, so tallies add up to the same whichever shard took which page.

use super::Closed;
use crate::Resources;
use crate::cluster::{Bits, Returned};
use crate::fairness::{Sign, Usage};
use crate::id::{AgentId, NodeId};
use crate::time::Time;

/// What one member has given back.
#[derive(Clone, Default)]
pub(super) struct Returns {
    /// The change in its usage.
    pub usage: Usage,
    pub closed: Closed,
    pub filters: u32,
}

/// An offer of which quota, or an irregular agent, must know more than the amounts.
#[derive(Clone)]
pub(super) struct Itemised {
    pub member: NodeId,
    pub agent: AgentId,
    pub resources: Resources,
}

/// Each shard writes to its own, so tallies share no pair of cache lines.
#[derive(Clone, Default)]
#[repr(align(128))]
pub(super) struct Tally {
    by_member: Vec<Returns>,
    /// The nodes whose entries are not empty.
    members: Bits,
    pub itemised: Vec<Itemised>,
}

impl Tally {
    #[inline(always)]
    fn entry(&mut self, member: NodeId) -> &mut Returns {
        let entry = member.entry_in(&mut self.by_member);
        if entry.closed.offers == 0 {
            self.members.insert(member.index());
        }
        entry
    }

    #[inline(always)]
    pub fn count(&mut self, returned: Returned<'_>, now: Time) {
        let (member, entry) = (returned.member, self.entry(returned.member));
        entry.usage.charge(returned.vector, Sign::Minus);
        entry.closed.add(Closed::one(returned.made, now));
        entry.filters += u32::from(returned.filtered);
        if let Some((agent, resources)) = returned.itemised {
            self.itemised.push(Itemised { member, agent, resources });
        }
    }

    /// Moves all of `other` here.
    pub fn absorb(&mut self, other: &mut Self) {
        self.itemised.append(&mut other.itemised);
        other.drain(|member, theirs| {
            let ours = self.entry(member);
            ours.usage.add(&theirs.usage);
            ours.closed.add(theirs.closed);
            ours.filters += theirs.filters;
        });
    }

    /// Takes out each member's sums, in the order of the nodes.
    pub fn drain(&mut self, mut take: impl FnMut(NodeId, Returns)) {
        for index in self.members.iter() {
            take(NodeId(index as u32), std::mem::take(&mut self.by_member[index]));
        }
        self.members.clear();
    }
}
