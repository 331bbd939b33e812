//! All that decides whose tasks one search may evict, for a batch that is not owed and passes no booking.
//!
//! Victims by share do not depend on who asks, only on the share that its side comes to. So one team's search speaks
//! for every sibling that would end at least as high.

use smallvec::SmallVec;

use super::shares::Shares;
use crate::fairness::{Fairness, Tree};
use crate::id::NodeId;
use crate::placement::model::Grade;

/// A node on a batch's path at which it might evict by share.
#[derive(Clone, Copy)]
pub(super) struct Side {
    /// The node's parent, whose other children are its rivals.
    pub branch: NodeId,
    /// The node is the batch's own member, so it takes only tasks of the batch's grade.
    pub is_member: bool,
    /// The node's shares once the batch runs.
    pub shares: Shares,
}

impl Side {
    pub fn new(node: NodeId, shares: Shares, tree: &Tree) -> Self {
        Self { branch: tree.parent(node), is_member: tree.is_member(node), shares }
    }
}

/// From the batch's member up.
pub(super) type Sides = SmallVec<[Side; 3]>;

#[derive(Clone)]
pub(super) enum Claim {
    /// Against the lower grades in the `branch` of a role's members.
    Priority {
        branch: NodeId,
        grade: Grade,
    },
    Share {
        grade: Grade,
        sides: Sides,
    },
}

impl Claim {
    /// There is none without a side.
    pub fn by_share(grade: Grade, sides: Sides) -> Option<Self> {
        (!sides.is_empty()).then_some(Self::Share { grade, sides })
    }

    /// The branches in which it is made, the lowest first. A claim that is no worse is made in all of them too.
    pub fn branches(&self) -> impl Iterator<Item = NodeId> {
        let (own, sides) = match self {
            Self::Priority { branch, .. } => (Some(*branch), &[][..]),
            Self::Share { sides, .. } => (None, &sides[..]),
        };
        own.into_iter().chain(sides.iter().map(|side| side.branch))
    }

    /// Whether it may give any victim on the side of a `member`.
    pub fn may_reach(&self, member: NodeId, fairness: &Fairness) -> bool {
        let tree = &fairness.tree;
        let reaches = |side: &Side| {
            let rival = tree.path(member).find(|&node| tree.parent(node) == side.branch);
            rival.is_some_and(|rival| side.shares.may_take_from(fairness.outlook().share(rival)))
        };
        match self {
            Self::Priority { branch, .. } => tree.parent(member) == *branch,
            Self::Share { sides, .. } => sides.iter().any(reaches),
        }
    }

    /// Whether it gives no victim that the `other` does not. The other's own side gives it none, since a side loses
    /// only to one that ends lower.
    #[inline]
    pub fn is_no_better_than(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Priority { branch, grade }, Self::Priority { branch: of, grade: theirs }) => {
                branch == of && grade <= theirs
            }
            (Self::Share { grade, sides }, Self::Share { grade: their_grade, sides: theirs }) => {
                sides.iter().all(|ours| {
                    theirs.iter().any(|theirs| {
                        (ours.branch, ours.is_member) == (theirs.branch, theirs.is_member)
                            && ours.shares.reach(&theirs.shares)
                            && (!ours.is_member || grade == their_grade)
                    })
                })
            }
            _ => false,
        }
    }
}
