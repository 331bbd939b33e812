//! Whole amounts of the few names that contested clusters have.

use std::fmt;
use std::ops::{Add, Index, Mul, Range, Sub};

/// An index into [`SPELLINGS`].
pub type Name = usize;

pub const SPELLINGS: [&str; 3] = ["cpus", "mem", "gpus"];
pub const NAMES: Range<Name> = 0..SPELLINGS.len();

/// An amount is negative where more is promised than there is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amounts(pub [i64; 3]);

impl Amounts {
    /// The names of which there is some.
    pub fn names(self) -> impl Iterator<Item = Name> + Clone {
        NAMES.filter(move |&name| self[name] > 0)
    }

    pub fn at_least_zero(self) -> Self {
        Self(self.0.map(|amount| amount.max(0)))
    }

    /// How many tasks of `shape` fit in these amounts.
    pub fn capacity(self, shape: Self) -> usize {
        let counts = shape.names().map(|name| self[name].max(0) / shape[name]);
        counts.min().expect("a task asks for something") as usize
    }
}

impl Index<Name> for Amounts {
    type Output = i64;

    fn index(&self, name: Name) -> &i64 {
        &self.0[name]
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, Self([a, b, c]): Self) -> Self {
        Self([self.0[0] + a, self.0[1] + b, self.0[2] + c])
    }
}

impl Sub for Amounts {
    type Output = Self;

    fn sub(self, Self([a, b, c]): Self) -> Self {
        self + Self([-a, -b, -c])
    }
}

impl Mul<usize> for Amounts {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self(self.0.map(|amount| amount * times as i64))
    }
}

impl std::iter::Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.names().map(|name| format!("{}:{}", SPELLINGS[name], self[name]));
        f.write_str(&Vec::from_iter(entries).join(";"))
    }
}
