//! Resources reduced to the few integers that shares are made of.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::resources::{Name, Resource, Value};

/// A small number, its dimension, for each scalar and set name in the cluster.
#[derive(Debug, Clone, Default)]
pub(crate) struct Dimensions {
    by_name: FxHashMap<Name, usize>,
    names: Vec<Option<Name>>,
    /// The first of those again.
    head: [Option<Name>; HEAD_DIMENSIONS],
}

impl Dimensions {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    #[inline]
    pub fn get(&self, name: &Name) -> Option<usize> {
        // Names compare by pointer, so a look at the first few is quicker than a hash.
        let found = self.head.iter().position(|other| other.as_ref() == Some(name));
        found.or_else(|| self.by_name.get(name).copied())
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Name)> {
        self.names
            .iter()
            .enumerate()
            .filter_map(|(dimension, name)| Some((dimension, name.as_ref()?)))
    }

    pub fn insert(&mut self, name: Name) {
        let dimension = self.names.iter().position(Option::is_none).unwrap_or_else(|| {
            self.names.push(None);
            self.names.len() - 1
        });
        self.by_name.insert(name.clone(), dimension);
        self.names[dimension] = Some(name);
        self.copy_head();
    }

    pub fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        self.by_name.retain(|_, &mut dimension| {
            self.names[dimension].take_if(|_| !keep(dimension));
            keep(dimension)
        });
        self.copy_head();
    }

    fn copy_head(&mut self) {
        self.head = std::array::from_fn(|dimension| self.names.get(dimension)?.clone());
    }

    /// Tells `count` of each amount with its dimension. Ranges count toward no share, and are left out.
    #[inline(always)]
    pub fn measure<'a>(
        &self,
        resources: impl IntoIterator<Item = &'a Resource>,
        mut count: impl FnMut(usize, Measure, i64),
    ) {
        for resource in resources {
            let Some(dimension) = self.get(&resource.kind.name) else { continue };
            match &resource.value {
                Value::Ranges(_) => {}
                Value::Set(set) => count(dimension, Measure::Members, set.len() as i64 * 1000),
                Value::Scalar(quantity) => {
                    count(dimension, Measure::Scalars, quantity.thousandths() as i64);
                    if quantity.rest() > 0 {
                        count(dimension, Measure::Millionths, quantity.rest().into());
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub fn vector<'a>(&self, resources: impl IntoIterator<Item = &'a Resource>) -> ResourceVector {
        let (mut head, mut tail) = ([0; HEAD_DIMENSIONS], Vec::new());
        self.measure(resources, |dimension, measure, amount| match measure {
            Measure::Scalars if dimension < HEAD_DIMENSIONS => head[dimension] += amount,
            _ => tail.push((dimension as u32, measure, amount)),
        });
        ResourceVector { head, tail: (!tail.is_empty()).then(|| Arc::new(tail)) }
    }

    /// Leaves out shared volumes too, which count once however many hold them.
    pub fn exclusive_vector<'a>(
        &self,
        resources: impl IntoIterator<Item = &'a Resource>,
    ) -> ResourceVector {
        self.vector(resources.into_iter().filter(|resource| !resource.is_shared()))
    }
}

/// The scalars of the first dimensions, usually `cpus`, `mem`, `disk` and `gpus`, are a fixed vector.
pub(crate) const HEAD_DIMENSIONS: usize = 4;

/// What an amount counts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Measure {
    Scalars,
    Members,
    /// What parts of devices have beyond their thousandths.
    Millionths,
}

/// Amounts in thousandths.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ResourceVector {
    pub head: [i64; HEAD_DIMENSIONS],
    /// Any others, each with its dimension.
    pub tail: Option<Arc<Vec<(u32, Measure, i64)>>>,
}

impl ResourceVector {
    #[inline]
    pub fn append(&mut self, other: &Self) {
        self.head = std::array::from_fn(|dimension| self.head[dimension] + other.head[dimension]);
        match (&mut self.tail, &other.tail) {
            (Some(ours), Some(theirs)) => Arc::make_mut(ours).extend(theirs.iter()),
            (ours @ None, theirs) => ours.clone_from(theirs),
            (_, None) => {}
        }
    }
}
