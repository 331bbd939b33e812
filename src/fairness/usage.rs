//! Sums of vectors, and the shares that they come to.

use super::Sign;
use crate::cluster::{HEAD_DIMENSIONS, ResourceVector, Tail};
use crate::resources::{Amount, THOUSANDTH};

/// Thousandths by dimension.
#[derive(Debug, Clone, Default)]
#[repr(C)]
pub(crate) struct Usage {
    head: [i64; HEAD_DIMENSIONS],
    /// By dimension, from 0, and then by [`Tail`]: all that is not in `head`. Usually empty.
    tail: Vec<[i64; 3]>,
}

impl Usage {
    #[inline(always)]
    pub fn charge(&mut self, vector: &ResourceVector, sign: Sign) {
        self.head = std::array::from_fn(|dimension| {
            self.head[dimension] + vector.head[dimension] * sign as i64
        });
        if let Some(tail) = &vector.tail {
            tail.iter().for_each(|&(dimension, kind, amount)| {
                self.add_tail(dimension as usize, kind, amount * sign as i64)
            });
        }
    }

    #[inline(never)]
    fn add_tail(&mut self, dimension: usize, kind: Tail, amount: i64) {
        self.tail.resize(self.tail.len().max(dimension + 1), [0; 3]);
        self.tail[dimension][kind as usize] += amount;
    }

    pub fn add(&mut self, other: &Self) {
        self.head = std::array::from_fn(|dimension| self.head[dimension] + other.head[dimension]);
        if other.tail.len() > self.tail.len() {
            self.tail.resize(other.tail.len(), [0; 3]);
        }
        let places = self.tail.as_flattened_mut().iter_mut();
        places.zip(other.tail.as_flattened()).for_each(|(ours, theirs)| *ours += theirs);
    }

    pub fn subtract(&mut self, other: &Self) {
        let mut negated = other.clone();
        let amounts = negated.head.iter_mut().chain(negated.tail.as_flattened_mut());
        amounts.for_each(|amount| *amount = -*amount);
        self.add(&negated);
    }

    #[inline]
    pub fn suppose_thousandths(&mut self, dimension: usize, amount: i64) {
        match self.head.get_mut(dimension) {
            Some(scalars) => *scalars += amount,
            None => self.add_tail(dimension, Tail::Scalars, amount),
        }
    }

    /// Its scalars and its members in thousandths, and the millionths below 1000 that are left.
    #[inline]
    fn dimension(&self, dimension: usize) -> [i64; 3] {
        let [scalars, members, rest] = self.tail.get(dimension).copied().unwrap_or_default();
        let scalars = self.head.get(dimension).copied().unwrap_or(scalars);
        match rest {
            0 => [scalars, members, 0],
            _ => [scalars + rest.div_euclid(1000), members, rest.rem_euclid(1000)],
        }
    }

    pub fn members(&self, dimension: usize) -> i64 {
        self.dimension(dimension)[1]
    }

    /// Scalars and set members together, in whole thousandths.
    #[inline]
    pub fn both(&self, dimension: usize) -> i64 {
        let [scalars, members, _] = self.dimension(dimension);
        scalars + members
    }

    /// The same, exactly.
    #[inline]
    pub fn amount(&self, dimension: usize) -> Amount {
        let [scalars, members, rest] = self.tail.get(dimension).copied().unwrap_or_default();
        Amount::from(self.head.get(dimension).unwrap_or(&scalars) + members) * THOUSANDTH
            + Amount::from(rest)
    }

    /// Adds its first dimensions to some `sums` of thousandths and of millionths, or takes them away.
    #[inline(always)]
    pub(super) fn add_head_to(&self, sums: &mut [[i64; 2]; HEAD_DIMENSIONS], sign: Sign) {
        for (sum, scalars) in sums.iter_mut().zip(self.head) {
            sum[0] += scalars * sign as i64;
        }
        for (sum, [_, members, rest]) in sums.iter_mut().zip(&self.tail) {
            *sum = [sum[0] + members * sign as i64, sum[1] + rest * sign as i64];
        }
    }

    #[inline]
    pub(super) fn dimensions(&self) -> usize {
        self.tail.len().max(HEAD_DIMENSIONS)
    }
}

impl PartialEq for Usage {
    fn eq(&self, other: &Self) -> bool {
        (0..self.dimensions().max(other.dimensions()))
            .all(|dimension| self.dimension(dimension) == other.dimension(dimension))
    }
}

/// By dimension, what usage is divided by. It is infinite where the dimension counts toward no share.
#[derive(Clone)]
pub(super) struct Divisors {
    counts_members: bool,
    head: [f64; HEAD_DIMENSIONS],
    all: Vec<f64>,
}

impl Divisors {
    pub fn new(counts_members: bool) -> Self {
        Self {
            counts_members,
            head: [f64::INFINITY; HEAD_DIMENSIONS],
            all: vec![f64::INFINITY; HEAD_DIMENSIONS],
        }
    }

    pub fn all(&self) -> &[f64] {
        &self.all
    }

    pub fn leave_out(&mut self, dimension: usize) {
        self.all
            .get_mut(dimension)
            .into_iter()
            .chain(self.head.get_mut(dimension))
            .for_each(|total| *total = f64::INFINITY);
    }

    fn amount(&self, usage: &Usage, dimension: usize) -> i64 {
        if self.counts_members { usage.both(dimension) } else { usage.dimension(dimension)[0] }
    }

    /// Follows a change of `total` by `vector`.
    pub fn follow(&mut self, total: &Usage, vector: &ResourceVector, excluded: &[usize]) {
        let others = vector.tail.iter().flat_map(|tail| tail.iter()).map(|entry| entry.0 as usize);
        self.set(total, (0..HEAD_DIMENSIONS).chain(others), excluded);
    }

    /// Works out those of some `dimensions` afresh.
    pub fn set(
        &mut self,
        total: &Usage,
        dimensions: impl Iterator<Item = usize>,
        excluded: &[usize],
    ) {
        self.all.resize(total.dimensions(), f64::INFINITY);
        for dimension in dimensions {
            let amount = self.amount(total, dimension);
            self.all[dimension] = if amount > 0 && !excluded.contains(&dimension) {
                amount as f64
            } else {
                f64::INFINITY
            };
        }
        self.head.copy_from_slice(&self.all[..HEAD_DIMENSIONS]);
    }

    /// The greatest fraction of the cluster that `usage` has of any dimension.
    #[inline(always)]
    pub fn share(&self, usage: &Usage) -> f64 {
        let head = usage.head.map(|amount| amount as u64);
        if !usage.tail.is_empty() || head.into_iter().fold(0, |all, one| all | one) >> 52 != 0 {
            return self.share_of_any(usage);
        }
        let [a, b, c, d] = std::array::from_fn(|at| small_to_double(head[at]) / self.head[at]);
        // The bits of a non-negative double sort as it does, and comparing them takes no branch.
        f64::from_bits(larger(a, c).to_bits().max(larger(b, d).to_bits()))
    }

    #[inline(never)]
    fn share_of_any(&self, usage: &Usage) -> f64 {
        let dimensions = self.all.iter().enumerate().take(usage.dimensions());
        dimensions
            .map(|(dimension, total)| {
                let rest = usage.dimension(dimension)[2] as f64 / 1000.0;
                (self.amount(usage, dimension) as f64 + rest) / total
            })
            .fold(0.0, larger)
    }
}

impl Default for Divisors {
    fn default() -> Self {
        Self::new(true)
    }
}

/// The same as `value as f64` below 2^52, but a baseline x86-64 can convert several at once.
#[inline(always)]
fn small_to_double(value: u64) -> f64 {
    const OFFSET: f64 = (1u64 << 52) as f64;
    f64::from_bits(OFFSET.to_bits() | value) - OFFSET
}

/// Unlike `f64::max`, this is one instruction, and no share is ever NaN.
#[inline]
pub(super) fn larger(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}
