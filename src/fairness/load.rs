//! Shares that are only supposed. A search for victims works out thousands, so none allocates.

use smallvec::SmallVec;

use super::usage::larger;
use super::{Fairness, Sign, Usage};
use crate::cluster::HEAD_DIMENSIONS;
use crate::id::NodeId;
use crate::resources::{Amount, Name, THOUSANDTH, wide};

/// Exact amounts by dimension.
pub(crate) struct Load(SmallVec<[Amount; INLINE]>);

const INLINE: usize = 6;

/// The few roundings in a share come to far less than this part of it.
const ROUNDING: f64 = 1e-12;

impl Default for Load {
    #[inline]
    fn default() -> Self {
        Self(SmallVec::from_buf_and_len([0; INLINE], HEAD_DIMENSIONS))
    }
}

impl Clone for Load {
    #[inline]
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl Load {
    #[inline]
    pub(super) fn at(&mut self, dimension: usize) -> &mut Amount {
        if self.0.len() <= dimension {
            self.grow(dimension + 1);
        }
        &mut self.0[dimension]
    }

    #[cold]
    fn grow(&mut self, dimensions: usize) {
        self.0.resize(dimensions, 0);
    }

    #[inline(always)]
    pub(super) fn count(&mut self, usage: &Usage, sign: Sign) {
        self.at(usage.dimensions() - 1);
        usage.add_to(&mut self.0, sign);
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.at(other.0.len() - 1);
        self.0.iter_mut().zip(&other.0).for_each(|(sum, amount)| *sum += amount);
    }

    pub(super) fn is(mut self, usage: &Usage) -> bool {
        self.count(usage, Sign::Minus);
        self.0.iter().all(|&amount| amount == 0)
    }

    /// Becomes the mean of itself and some `averages`, which are in thousandths.
    fn blend(&mut self, averages: impl Iterator<Item = f64>) {
        for (at, average) in averages.enumerate() {
            *self.at(at) += Amount::from((average + 0.5) as i64) * THOUSANDTH;
        }
        self.0.iter_mut().for_each(|sum| *sum >>= 1);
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
        load.0
            .iter()
            .zip(self.tree.divisors[1].all())
            .map(|(&amount, &total)| fraction(amount, total))
            .fold(0.0, |most, other| larger(other, most))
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
