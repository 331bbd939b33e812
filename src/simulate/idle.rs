//! Finds out what idle GPUs were due to.
//!
//! At any moment, as many idle GPUs as the waiting jobs ask for are *wanted*, and the rest have no
//! demand. The wanted ones are divided among the causes that the allocator gives for those jobs.
//! An explanation visits every node, so a long run asks for them only at a sample of moments.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Sub, SubAssign};
use std::time::Duration;

use super::trace::JobId;
use crate::{Explanation, Quantity, Reason};

/// So many moments are all looked at. After those, one is looked at each time that the wanted idle
/// time has grown by one part in so many, so their number is logarithmic in the trace's length.
const SAMPLES: u32 = 200;

/// The most jobs that are explained at one moment.
const JOBS_IN_SAMPLE: usize = 16;

/// Why a job waits while there are idle GPUs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Limit,
    Guarantee,
    Booking,
    Fragmentation,
}

impl Obstacle {
    pub fn of(explanation: &Explanation) -> Self {
        let found = explanation.reasons.iter().filter_map(|reason| match reason {
            Reason::Limit { .. } => Some(Self::Limit),
            Reason::Guarantees { .. } => Some(Self::Guarantee),
            Reason::Held { .. } | Reason::Victims { .. } => Some(Self::Booking),
            _ => None,
        });
        found.min().unwrap_or(Self::Fragmentation)
    }
}

/// A number for each [`Obstacle`].
#[derive(Debug, Clone, Copy, Default)]
pub struct ByObstacle([f64; 4]);

impl ByObstacle {
    fn only(obstacle: Obstacle) -> Self {
        let mut parts = Self::default();
        parts.0[obstacle as usize] = 1.0;
        parts
    }

    pub fn get(&self, obstacle: Obstacle) -> f64 {
        self.0[obstacle as usize]
    }

    pub fn sum(&self) -> f64 {
        self.0.iter().sum()
    }
}

/// What the meter has counted so far, in seconds of one GPU.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reading {
    /// The idle time that waiting jobs wanted.
    pub wanted: ByObstacle,
    /// The time of nodes that were out of service.
    pub down: f64,
}

/// Amounts are in thousandths of the resource, so that adding and removing them leaves no error.
pub struct IdleMeter {
    total: u128,
    held: u128,
    down: u128,
    /// The waiting jobs that could ever run, and what each asks for.
    waiting: BTreeMap<JobId, u128>,
    demand: u128,
    /// Without holds or quota there is only one obstacle, and nothing to ask the allocator.
    needs_explanations: bool,
    /// The fractions that the wanted idle GPUs were divided in at the last sample.
    fractions: ByObstacle,
    samples: u32,
    next_sample_at: f64,
    reading: Reading,
}

impl IdleMeter {
    pub fn new(total: f64, needs_explanations: bool) -> Self {
        Self {
            total: (total * 1000.0).round() as u128,
            held: 0,
            down: 0,
            waiting: BTreeMap::new(),
            demand: 0,
            needs_explanations,
            fractions: ByObstacle::only(Obstacle::Fragmentation),
            samples: 0,
            next_sample_at: 0.0,
            reading: Reading::default(),
        }
    }

    pub fn job_waits(&mut self, id: JobId, size: Size) {
        if size.0 > 0 && self.waiting.insert(id, size.0).is_none() {
            self.demand += size.0;
        }
    }

    pub fn hold(&mut self, size: Size) {
        self.held += size.0;
    }

    /// Takes back all that it was told of a job, which `held` so much.
    pub fn forget(&mut self, id: JobId, held: Size) {
        self.demand -= self.waiting.remove(&id).unwrap_or(0);
        self.held -= held.0;
    }

    pub fn set_down(&mut self, size: Size) {
        self.down = size.0;
    }

    fn idle(&self) -> u128 {
        self.total.saturating_sub(self.held + self.down)
    }

    /// Counts a stretch of time in which nothing changes.
    pub fn advance(
        &mut self,
        by: Duration,
        obstacle_of: impl Fn(JobId) -> crate::Result<Obstacle>,
    ) -> crate::Result<()> {
        self.reading.down += self.down as f64 / 1000.0 * by.as_secs_f64();
        let wanted = self.idle().min(self.demand) as f64 / 1000.0 * by.as_secs_f64();
        let total = self.reading.wanted.sum() + wanted;
        let is_due = self.samples < SAMPLES || total >= self.next_sample_at;
        if self.needs_explanations && wanted > 0.0 && is_due {
            self.fractions = self.sample(obstacle_of)?;
            // The marks are fixed, so that they cannot fall in step with a trace that repeats.
            let growth = 1.0 + 1.0 / f64::from(SAMPLES);
            let mark = (libm::log(total) / libm::log(growth)).floor() + 1.0;
            self.next_sample_at = libm::pow(growth, mark);
            self.samples += 1;
        }
        for (seconds, fraction) in self.reading.wanted.0.iter_mut().zip(self.fractions.0) {
            *seconds += wanted * fraction;
        }
        Ok(())
    }

    pub fn reading(&self) -> Reading {
        self.reading
    }

    /// Gives the wanted GPUs first to the jobs that the policy keeps from them, since those would
    /// use them as they lie. What is left is fragmentation.
    fn sample(
        &self,
        obstacle_of: impl Fn(JobId) -> crate::Result<Obstacle>,
    ) -> crate::Result<ByObstacle> {
        let small: Vec<_> = self.waiting.iter().filter(|(_, size)| **size <= self.idle()).collect();
        let step = small.len().div_ceil(JOBS_IN_SAMPLE).max(1);
        let mut demands = ByObstacle::default();
        for stretch in small.chunks(step) {
            let (&id, &size) = stretch[self.samples as usize % stretch.len()];
            demands.0[obstacle_of(id)? as usize] += size as f64 * stretch.len() as f64;
        }
        let (wanted, mut left) = (self.idle().min(self.demand) as f64, 1.0_f64);
        let mut fractions = ByObstacle::default();
        for obstacle in [Obstacle::Booking, Obstacle::Guarantee, Obstacle::Limit] {
            fractions.0[obstacle as usize] = left.min(demands.get(obstacle) / wanted);
            left -= fractions.get(obstacle);
        }
        fractions.0[Obstacle::Fragmentation as usize] = left;
        Ok(fractions)
    }
}

/// An amount of the resource, in thousandths.
#[derive(Clone, Copy, Default)]
pub struct Size(u128);

impl Size {
    pub fn new(count: u64, each: Quantity) -> Self {
        Self(u128::from(count) * u128::from(each.thousandths()))
    }

    /// What `some` of `all` tasks have of it, if they are alike.
    pub fn part(self, some: usize, all: usize) -> Self {
        Self(self.0 * some as u128 / all as u128)
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl SubAssign for Size {
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}
