//! The shares that an eviction by `share` compares.

use crate::fairness::{Outlook, Sign};
use crate::id::NodeId;
use crate::resources::{Amount, Name};

pub(crate) fn knob(at: usize) -> f64 {
    static K: std::sync::OnceLock<Vec<f64>> = std::sync::OnceLock::new();
    K.get_or_init(|| {
        std::env::var("K")
            .unwrap_or("0.75,1,1,1".into())
            .split(',')
            .map(|k| k.parse().unwrap())
            .collect()
    })[at]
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
        let (present, with_history) = outlook.shares(node, amounts, sign);
        Self { present, with_history }
    }

    /// The most that a batch's side may come to, if the side that it evicts from is left with these.
    pub fn ceiling(self) -> Self {
        match self.with_history {
            Some(with_history) => {
                Self { present: self.present * knob(0), with_history: Some(with_history * knob(1)) }
            }
            None => self,
        }
    }

    pub fn are_within(self, ceiling: Self) -> bool {
        self.present <= ceiling.present && self.with_history <= ceiling.with_history
    }
}
