//! Following the calls that clients' closures make for themselves.

use std::sync::Arc;

use crate::Allocator;
use crate::allocator::Change;

/// Tells the allocator that is being watched from any other that a closure puts in its place.
pub(super) struct Watch(Arc<()>);

impl Watch {
    /// Starts to follow changes, beginning with the agents and frameworks that are there.
    pub fn start(allocator: &mut Allocator) -> Self {
        let agents = allocator.agents().map(|(id, name)| Change::AgentAdded(id, name.into()));
        let frameworks =
            allocator.frameworks().map(|(id, name)| Change::FrameworkAdded(id, name.into()));
        let token = Arc::new(());
        allocator.recorder.changes = Some((agents.chain(frameworks).collect(), token.clone()));
        Self(token)
    }

    pub fn stop(allocator: &mut Allocator) {
        allocator.recorder.changes = None;
    }

    pub fn is_of(&self, allocator: &Allocator) -> bool {
        allocator.recorder.changes.as_ref().is_some_and(|(_, token)| Arc::ptr_eq(token, &self.0))
    }

    pub fn has_changes(&self, allocator: &Allocator) -> bool {
        allocator.recorder.changes.as_ref().is_some_and(|(changes, _)| !changes.is_empty())
    }

    /// The changes since the last call, or `None` if this is not the allocator that is watched.
    pub fn take_changes(&self, allocator: &mut Allocator) -> Option<Vec<Change>> {
        let is_watched = self.is_of(allocator);
        let (changes, _) = allocator.recorder.changes.as_mut().filter(|_| is_watched)?;
        Some(std::mem::take(changes))
    }
}

/// Moves with every call that changes something, and with the clock.
pub(super) fn revision(allocator: &Allocator) -> (u64, std::time::Duration) {
    (allocator.recorder.revision, allocator.now())
}
