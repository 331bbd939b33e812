//! The shares that an eviction by `share` compares.

use crate::fairness::{Fairness, Load, Outlook, Sign, Tree};
use crate::id::NodeId;
use crate::placement::plan::Lull;
use crate::resources::{Amount, Name};

/// With history, the order makes up later for a share that is too low now. So a batch evicts only until its
/// side has this part of what the other is left with. Shares swing by about as much whenever a large job
/// starts or ends, and following each swing would have the same teams evict each other back and forth.
const PART_WITH_HISTORY: f64 = 0.5;

/// A department loses a task only to a side that ends with at most this part of its share. Evening out two
/// departments unsettles their teams, whose evictions unsettle the departments again. If the least difference were
/// enough, a large cluster would lose most of its preemptible work round after round, and be no fairer for it.
const PART_OF_A_DEPARTMENT: f64 = 0.95;

/// The part of what a side is left with that the side which evicts from it may come to.
fn part(has_history: bool) -> f64 {
    if has_history { PART_WITH_HISTORY } else { 1.0 }
}

/// The most that a batch's side may come to, however little it takes from a `node`. No victim may be supposed gone.
pub(super) fn bar(node: NodeId, outlook: &Outlook<'_>, tree: &Tree) -> f64 {
    if tree.has_several_roles(node) {
        outlook.share(node) * PART_OF_A_DEPARTMENT
    } else {
        f64::INFINITY
    }
}

/// A branch's present share, and the one that orders placement if history is kept.
#[derive(Clone, Copy, Default)]
pub(super) struct Shares {
    pub present: f64,
    with_history: Option<f64>,
}

impl Shares {
    /// Those of `node`, if it held `amounts` more, or less.
    pub fn of<'n>(
        outlook: &Outlook<'_>,
        node: NodeId,
        amounts: impl Iterator<Item = (&'n Name, Amount)>,
        sign: Sign,
    ) -> Self {
        Self::of_if(outlook, node, amounts, sign, |_| true).unwrap_or_default()
    }

    /// The same, if the present share shows that they are `wanted`. History costs more to work out.
    #[inline]
    pub fn of_if<'n>(
        outlook: &Outlook<'_>,
        node: NodeId,
        amounts: impl Iterator<Item = (&'n Name, Amount)>,
        sign: Sign,
        wanted: impl FnOnce(f64) -> bool,
    ) -> Option<Self> {
        let (fairness, mut load) = (outlook.fairness, outlook.load(node));
        fairness.suppose(&mut load, amounts, sign);
        Self::with_load(fairness, node, load, wanted)
    }

    /// The same, if `node` had this `load`.
    #[inline]
    pub fn with_load(
        fairness: &Fairness,
        node: NodeId,
        load: Load,
        wanted: impl FnOnce(f64) -> bool,
    ) -> Option<Self> {
        let present = fairness.share_with(node, &load);
        wanted(present)
            .then(|| Self { present, with_history: fairness.share_with_history(node, load) })
    }

    /// The most that a batch's side may come to, if the side that it evicts from is left with these and has a [`bar`].
    pub fn ceiling(self, bar: f64) -> Self {
        Self {
            present: Self::ceiling_of(self.present, self.with_history.is_some()).min(bar),
            ..self
        }
    }

    /// No node that is left with a `present` share has a higher ceiling.
    pub fn ceiling_of(present: f64, has_history: bool) -> f64 {
        present * part(has_history)
    }

    /// Whether these are at least as high as some `others`.
    pub fn reach(&self, others: &Self) -> bool {
        self.present >= others.present && self.with_history >= others.with_history
    }

    /// The least present share that a side may be left with, by a batch whose side comes to these.
    pub fn least_left(self) -> f64 {
        self.present / part(self.with_history.is_some())
    }

    /// Whether a batch whose side comes to these could take anything from a side with a `present` share.
    pub fn may_take_from(self, present: f64) -> bool {
        self.present < present && self.least_left() <= present
    }

    pub fn are_within(self, ceiling: Self, lull: Option<&Lull>) -> bool {
        let is_within_now = self.present <= ceiling.present;
        if is_within_now
            && let (Some(own), Some(most), Some(lull)) =
                (self.with_history, ceiling.with_history, lull)
        {
            lull.rests_on_history(most - own);
        }
        is_within_now && self.with_history <= ceiling.with_history
    }
}
