//! Shares storage between equal resources. A fleet has few types of machine, and many of each.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::Resources;

const SLOTS: usize = 256;

/// A cache of recent values, indexed by their hash. A collision replaces the older value, which
/// only means that the next value equal to it keeps its own storage.
#[derive(Clone, Default)]
pub(crate) struct ResourceCache(Vec<Resources>);

impl ResourceCache {
    /// Returns a value equal to `resources`, which shares the storage of a recent one if it can.
    pub fn share(&mut self, resources: &Resources) -> Resources {
        self.0.resize_with(SLOTS, Resources::default);
        let slot = &mut self.0[FxBuildHasher.hash_one(resources) as usize % SLOTS];
        if slot != resources {
            slot.clone_from(resources);
        }
        slot.clone()
    }
}
