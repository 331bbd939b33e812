//! The shares that an eviction by `share` compares.

use crate::fairness::{Outlook, Sign};
use crate::id::NodeId;
use crate::placement::plan::Lull;
use crate::resources::{Amount, Name};

/// With history, the order makes up later for a share that is too low now. So a batch evicts only until its
/// side has this part of what the other is left with. Shares swing by about as much whenever a large job
/// starts or ends, and following each swing would have the same teams evict each other back and forth.
const PART_WITH_HISTORY: f64 = 0.5;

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
        let (present, with_history) = outlook.shares(node, amounts, sign);
        Self { present, with_history }
    }

    /// The most that a batch's side may come to, if the side that it evicts from is left with these.
    pub fn ceiling(self) -> Self {
        Self { present: Self::ceiling_of(self.present, self.with_history.is_some()), ..self }
    }

    /// The same for a `present` share alone.
    pub fn ceiling_of(present: f64, has_history: bool) -> f64 {
        if has_history { present * PART_WITH_HISTORY } else { present }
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
