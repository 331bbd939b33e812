//! Sorting a job's pods into parts, within which they can take each other's places.

use std::collections::BTreeMap;
use std::ops::Index;

use crate::objects::{Ask, NodeFilter, Rules};

/// One of a job's parts. It stays the same for as long as the job has a pod.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartId(usize);

impl PartId {
    /// What the allocator calls it.
    pub fn name(self) -> String {
        self.0.to_string()
    }

    pub fn named(name: &str) -> Option<Self> {
        name.parse().ok().map(Self)
    }
}

/// What the pods of a part have in common.
#[derive(PartialEq)]
pub struct Shape {
    pub ask: Ask,
    /// The pods of other schedulers have none that matter here.
    pub rules: Option<Rules>,
    pub volumes: Vec<NodeFilter>,
}

#[derive(Default)]
pub struct Parts(Vec<Shape>);

impl Parts {
    /// The part with this shape, which is made if there is none.
    pub fn with_shape(&mut self, shape: Shape) -> PartId {
        PartId(self.0.iter().position(|known| *known == shape).unwrap_or_else(|| {
            self.0.push(shape);
            self.0.len() - 1
        }))
    }
}

impl Index<PartId> for Parts {
    type Output = Shape;

    fn index(&self, part: PartId) -> &Shape {
        &self.0[part.0]
    }
}

/// How many pods of each part make up a gang's minimum.
#[derive(Default)]
pub struct Minimums(BTreeMap<PartId, u64>);

impl Minimums {
    pub fn count(&mut self, part: PartId) {
        *self.0.entry(part).or_default() += 1;
    }

    pub fn of(&self, part: PartId) -> u64 {
        self.0.get(&part).copied().unwrap_or(0)
    }
}
