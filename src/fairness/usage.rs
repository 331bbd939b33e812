//! Sums of vectors, and the shares that they come to.

use super::Sign;
use crate::cluster::{Dimensions, HEAD_DIMENSIONS, Measure, ResourceVector};
use crate::resources::{Amount, Resource, Resources, THOUSANDTH};

/// Thousandths by dimension.
#[derive(Debug, Clone, Default)]
#[repr(C)]
pub(crate) struct Usage {
    /// The scalars of the first dimensions.
    head: [i64; HEAD_DIMENSIONS],
    /// By dimension, from 0, and then by [`Measure`]: all that is in neither array. Usually empty.
    tail: Box<[[i64; 3]]>,
    /// The members of sets in the first dimensions, such as named GPUs.
    members: [i64; HEAD_DIMENSIONS],
}

impl Usage {
    /// What some `resources` come to, times a `sign`.
    #[inline(always)]
    pub fn of<'a>(
        resources: impl IntoIterator<Item = &'a Resource>,
        sign: Sign,
        dimensions: &Dimensions,
    ) -> Self {
        let mut usage = Self::default();
        dimensions.measure(
            resources,
            #[inline(always)]
            |dimension, measure, amount| usage.count(dimension, measure, amount * sign as i64),
        );
        usage
    }

    /// The same without shared volumes, which count once however many hold them.
    pub fn of_exclusive(resources: &Resources, sign: Sign, dimensions: &Dimensions) -> Self {
        Self::of(resources.iter().filter(|resource| !resource.is_shared()), sign, dimensions)
    }

    #[inline(always)]
    pub fn charge(&mut self, vector: &ResourceVector, sign: Sign) {
        self.head = std::array::from_fn(|dimension| {
            self.head[dimension] + vector.head[dimension] * sign as i64
        });
        if let Some(tail) = &vector.tail {
            self.charge_tail(tail, sign);
        }
    }

    #[inline(never)]
    fn charge_tail(&mut self, tail: &[(u32, Measure, i64)], sign: Sign) {
        for &(dimension, measure, amount) in tail {
            self.count(dimension as usize, measure, amount * sign as i64);
        }
    }

    #[inline(always)]
    fn count(&mut self, dimension: usize, measure: Measure, amount: i64) {
        match measure {
            Measure::Scalars if dimension < HEAD_DIMENSIONS => self.head[dimension] += amount,
            Measure::Members if dimension < HEAD_DIMENSIONS => self.members[dimension] += amount,
            _ => self.tail_of(dimension + 1)[dimension][measure as usize] += amount,
        }
    }

    /// The tail, which it makes at least so many `dimensions` long.
    #[inline(never)]
    fn tail_of(&mut self, dimensions: usize) -> &mut [[i64; 3]] {
        if self.tail.len() < dimensions {
            let longer = self.tail.iter().copied().chain(std::iter::repeat([0; 3]));
            self.tail = longer.take(dimensions).collect();
        }
        &mut self.tail
    }

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.head = std::array::from_fn(|at| self.head[at] + other.head[at]);
        self.members = std::array::from_fn(|at| self.members[at] + other.members[at]);
        if !other.tail.is_empty() {
            let places = self.tail_of(other.tail.len()).as_flattened_mut().iter_mut();
            places.zip(other.tail.as_flattened()).for_each(|(ours, theirs)| *ours += theirs);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        let mut negated = other.clone();
        let Self { head, tail, members } = &mut negated;
        let amounts = head.iter_mut().chain(members).chain(tail.as_flattened_mut());
        amounts.for_each(|amount| *amount = -*amount);
        self.add(&negated);
    }

    #[inline]
    pub fn suppose_thousandths(&mut self, dimension: usize, amount: i64) {
        self.count(dimension, Measure::Scalars, amount);
    }

    /// Its scalars and its members in thousandths, and any number of millionths.
    #[inline]
    fn measures(&self, dimension: usize) -> [i64; 3] {
        let [scalars, members, rest] = self.tail.get(dimension).copied().unwrap_or_default();
        match dimension < HEAD_DIMENSIONS {
            true => [self.head[dimension], self.members[dimension], rest],
            false => [scalars, members, rest],
        }
    }

    /// The same, with fewer than 1000 millionths.
    #[inline]
    fn dimension(&self, dimension: usize) -> [i64; 3] {
        match self.measures(dimension) {
            whole @ [_, _, 0] => whole,
            [scalars, members, rest] => {
                [scalars + rest.div_euclid(1000), members, rest.rem_euclid(1000)]
            }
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
        let [scalars, members, rest] = self.measures(dimension);
        Amount::from(scalars + members) * THOUSANDTH + Amount::from(rest)
    }

    /// Adds its first dimensions to some `sums` of thousandths and of millionths, or takes them away.
    #[inline(always)]
    pub(super) fn add_head_to(&self, sums: &mut [[i64; 2]; HEAD_DIMENSIONS], sign: Sign) {
        for (at, sum) in sums.iter_mut().enumerate() {
            sum[0] += (self.head[at] + self.members[at]) * sign as i64;
        }
        for (sum, [_, _, rest]) in sums.iter_mut().zip(&self.tail) {
            sum[1] += rest * sign as i64;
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
        let head = match self.counts_members {
            true => std::array::from_fn(|at| (usage.head[at] + usage.members[at]) as u64),
            false => usage.head.map(|amount| amount as u64),
        };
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
