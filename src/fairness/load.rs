//! Shares that are only supposed. A search for victims works out thousands, so none allocates unless the
//! cluster has more than `HEAD_DIMENSIONS` names of resources.

use super::usage::larger;
use super::{Fairness, Sign, Usage};
use crate::cluster::HEAD_DIMENSIONS;
use crate::id::NodeId;
use crate::resources::{Amount, Name, THOUSANDTH, wide};

/// Exact amounts by dimension.
#[derive(Clone, Default)]
pub(crate) struct Load {
    head: [Amount; HEAD_DIMENSIONS],
    /// The further dimensions, which few clusters have.
    tail: Vec<Amount>,
}

/// The few roundings in a share come to far less than this part of it.
const ROUNDING: f64 = 1e-12;

impl Load {
    /// What some usages come to, each with its sign.
    #[inline(always)]
    pub(super) fn of<const N: usize>(usages: [(&Usage, Sign); N]) -> Self {
        let mut sums = [[0; 2]; HEAD_DIMENSIONS];
        for (usage, sign) in usages {
            usage.add_head_to(&mut sums, sign);
        }
        let exact = |[thousandths, rest]: [i64; 2]| {
            Amount::from(thousandths) * THOUSANDTH + Amount::from(rest)
        };
        let mut load = Self { head: sums.map(exact), tail: Vec::new() };
        for (usage, sign) in usages {
            for dimension in HEAD_DIMENSIONS..usage.dimensions() {
                *load.in_tail(dimension) += usage.amount(dimension) * sign as Amount;
            }
        }
        load
    }

    #[inline]
    pub(super) fn at(&mut self, dimension: usize) -> &mut Amount {
        if dimension < HEAD_DIMENSIONS {
            &mut self.head[dimension]
        } else {
            self.in_tail(dimension)
        }
    }

    #[cold]
    fn in_tail(&mut self, dimension: usize) -> &mut Amount {
        let at = dimension - HEAD_DIMENSIONS;
        self.tail.resize(self.tail.len().max(at + 1), 0);
        &mut self.tail[at]
    }

    #[inline]
    pub(super) fn add(&mut self, other: &Self) {
        self.head = std::array::from_fn(|at| self.head[at] + other.head[at]);
        for (dimension, amount) in (HEAD_DIMENSIONS..).zip(&other.tail) {
            *self.in_tail(dimension) += amount;
        }
    }

    pub(super) fn is(mut self, usage: &Usage) -> bool {
        self.add(&Self::of([(usage, Sign::Minus)]));
        self.head.iter().chain(&self.tail).all(|&amount| amount == 0)
    }

    /// Becomes the mean of itself and some `averages`, which are in thousandths.
    #[inline]
    fn blend(&mut self, averages: impl Iterator<Item = f64>) {
        for (at, average) in averages.enumerate() {
            *self.at(at) += Amount::from((average + 0.5) as i64) * THOUSANDTH;
        }
        self.head = self.head.map(|sum| sum >> 1);
        self.tail.iter_mut().for_each(|sum| *sum >>= 1);
    }
}

/// The `total` is in thousandths.
#[inline]
fn fraction(amount: Amount, total: f64) -> f64 {
    i64::try_from(amount).map_or_else(|_| wide(amount), |amount| amount as f64)
        / (total * THOUSANDTH as f64)
}

impl Fairness {
    /// Adds `amounts` to a load, or takes them away.
    #[inline]
    pub fn suppose<'n>(
        &self,
        load: &mut Load,
        amounts: impl Iterator<Item = (&'n Name, Amount)>,
        sign: Sign,
    ) {
        for (name, amount) in amounts {
            if let Some(dimension) = self.dimensions.get(name) {
                *load.at(dimension) += amount * sign as Amount;
            }
        }
    }

    fn greatest_fraction(&self, load: &Load) -> f64 {
        let (totals, mut most) = (self.tree.divisors[1].all(), 0.0);
        for (&amount, &total) in load.head.iter().zip(&totals[..HEAD_DIMENSIONS]) {
            most = larger(fraction(amount, total), most);
        }
        for (&amount, &total) in load.tail.iter().zip(&totals[HEAD_DIMENSIONS..]) {
            most = larger(fraction(amount, total), most);
        }
        most
    }

    /// The weighted share of `node`, if it had this load.
    #[inline]
    pub fn share_with(&self, node: NodeId, load: &Load) -> f64 {
        self.greatest_fraction(load) / self.tree.nodes[node].weight
    }

    /// How much of `name` a node with this load could lose, and keep a weighted `share`. It errs toward more, and is
    /// `None` if its other names alone give it that share.
    pub fn beyond_share(
        &self,
        node: NodeId,
        mut load: Load,
        name: &Name,
        share: f64,
    ) -> Option<Amount> {
        let dimension = self.dimensions.get(name)?;
        let (held, total) =
            (std::mem::take(load.at(dimension)), self.tree.divisors[1].all().get(dimension)?);
        let kept =
            share * self.tree.nodes[node].weight * total * THOUSANDTH as f64 * (1.0 - ROUNDING);
        (self.share_with(node, &load) < share).then(|| held.saturating_sub(kept as Amount).max(0))
    }

    /// The weighted share of `node` with this load, blended with its past, if history is kept.
    pub fn share_with_history(&self, node: NodeId, mut load: Load) -> Option<f64> {
        load.blend(self.tree.averages(node)?);
        Some(self.share_with(node, &load))
    }

    /// The fraction of the cluster that an `amount` of one name comes to.
    #[inline]
    pub fn share_of_one(&self, name: &Name, amount: Amount) -> f64 {
        let total = self.dimensions.get(name).and_then(|at| self.tree.divisors[1].all().get(at));
        total.map_or(0.0, |&total| larger(fraction(amount, total), 0.0))
    }

    /// The greatest fraction of the cluster that `amounts` come to of any name.
    #[inline]
    pub fn share_of<'n>(&self, amounts: impl Iterator<Item = (&'n Name, Amount)>) -> f64 {
        let mut load = Load::default();
        self.suppose(&mut load, amounts, Sign::Plus);
        self.greatest_fraction(&load)
    }
}
