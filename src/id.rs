//! Typed ids, and the tables that hand them out.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// An id is a serial number above a slot. The slot finds the value, and the serial number tells a
/// stale id from a live one and sorts ids by age.
pub(crate) trait Id: Copy + Eq + From<u64> + Into<u64> {
    fn compose(serial: u64, slot: usize) -> Self {
        Self::from(serial << SLOT_BITS | slot as u64)
    }

    fn slot(self) -> usize {
        (self.into() & ((1 << SLOT_BITS) - 1)) as usize
    }

    fn serial(self) -> u64 {
        self.into() >> SLOT_BITS
    }
}

/// Users and snapshots store ids, so this never changes. Every limit on a table must fit in it.
const SLOT_BITS: u32 = 25;

/// The slots that one table can have.
pub(crate) const SLOTS: usize = 1 << SLOT_BITS;

const _: () = assert!(crate::Limits::TASKS <= SLOTS && crate::Limits::REQUESTS <= SLOTS);

macro_rules! ids {
    ($($(#[$doc:meta])* $visibility:vis $name:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// Ids sort by age, survive a snapshot, and convert to and from `u64` for storage.
        /// They need all 64 bits, so keep them out of doubles. A stale id is an error, never someone
        /// else's, until 2<sup>39</sup> more of its kind have been made.
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        $visibility struct $name(u64);

        impl Id for $name {}

        impl From<u64> for $name {
            fn from(bits: u64) -> Self {
                Self(bits)
            }
        }

        impl From<$name> for u64 {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({})", stringify!($name), self.0)
            }
        }
    )*};
}

ids! {
    /// Names an agent.
    pub AgentId;
    /// Names a framework.
    pub FrameworkId;
    /// Names an offer.
    pub OfferId;
    /// Names a task that a placement round started.
    pub TaskId;
    /// Names a request.
    pub(crate) RequestId;
    /// Names a gang: tasks that started together and are evicted together.
    pub(crate) GangId;
}

/// Values by id. The lowest free slot is used first, so future ids follow from the live ones and
/// the serial number alone, which is all that a snapshot keeps.
#[derive(Clone)]
pub(crate) struct Slab<I, T> {
    slots: Vec<Option<(I, T)>>,
    free: BinaryHeap<Reverse<u32>>,
    serial: u64,
}

impl<I: Id, T> Slab<I, T> {
    pub fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// The serial number of the newest id.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn next_id(&self) -> I {
        I::compose(self.serial + 1, self.free.peek().map_or(self.slots.len(), |s| s.0 as usize))
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> I {
        let id = self.next_id();
        self.serial += 1;
        if self.free.pop().is_none() {
            self.slots.push(None);
        }
        // With nothing left that can fail or be dropped, the value is built in its slot.
        std::mem::forget(self.slots[id.slot()].replace((id, value)));
        id
    }

    pub fn reserve(&mut self, more: usize) {
        self.slots.reserve(more.saturating_sub(self.free.len()));
    }

    pub fn remove(&mut self, id: I) -> T {
        let entry = self.slots[id.slot()].take_if(|entry| entry.0 == id);
        let (_, value) = entry.expect("the id is live");
        self.free.push(Reverse(id.slot() as u32));
        value
    }

    #[inline]
    pub fn get(&self, id: I) -> Option<&T> {
        self.in_slot(id.slot()).filter(|(live, _)| *live == id).map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn prefetch(&self, id: I) {
        if let Some(slot) = self.slots.get(id.slot()) {
            crate::prefetch::all(slot);
        }
    }

    #[inline(always)]
    pub fn prefetch_end(&self) {
        crate::prefetch::ahead(&self.slots);
    }

    pub fn in_slot(&self, slot: usize) -> Option<(I, &T)> {
        self.slots.get(slot)?.as_ref().map(|(id, value)| (*id, value))
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.slots.iter().flatten().map(|(id, value)| (*id, value))
    }

    /// The free slots below the last that is in use.
    #[cfg(feature = "snapshot")]
    pub fn gaps(&self) -> Vec<usize> {
        let used = self.slots.iter().rposition(Option::is_some).unwrap_or(0);
        (0..used).filter(|&slot| self.slots[slot].is_none()).collect()
    }

    /// Makes `id` the next one, to restore a snapshot whose ids lie in the first `slots`.
    /// [`resume`](Self::resume) must follow.
    #[cfg(feature = "snapshot")]
    pub fn aim_at(&mut self, id: I, slots: usize) -> crate::Result<()> {
        if id.serial() <= self.serial || id.slot() >= slots || self.in_slot(id.slot()).is_some() {
            return Err(crate::Error::invalid(format_args!("id {} is out of place", id.into())));
        }
        self.slots.resize_with(self.slots.len().max(id.slot() + 1), || None);
        self.free = BinaryHeap::from([Reverse(id.slot() as u32)]);
        self.serial = id.serial() - 1;
        Ok(())
    }

    #[cfg(feature = "snapshot")]
    pub fn resume(&mut self, serial: u64) {
        let free = (0..self.slots.len()).filter(|&slot| self.slots[slot].is_none());
        self.free = free.map(|slot| Reverse(slot as u32)).collect();
        self.serial = self.serial.max(serial);
    }
}

impl<I, T> Default for Slab<I, T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: BinaryHeap::new(), serial: 0 }
    }
}

impl<I: Id, T> Index<I> for Slab<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        self.get(id).expect("the id is live")
    }
}

impl<I: Id, T> IndexMut<I> for Slab<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        let entry = self.slots[id.slot()].as_mut().filter(|entry| entry.0 == id);
        &mut entry.expect("the id is live").1
    }
}

/// A node of the role tree: a role, or a member, which is a framework in one role.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeId(pub u32);

impl NodeId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The node's entry in a table, which grows to have one.
    #[inline]
    pub fn entry_in<T: Default>(self, table: &mut Vec<T>) -> &mut T {
        if table.len() <= self.index() {
            table.resize_with(self.index() + 1, T::default);
        }
        &mut table[self]
    }
}

impl<T> Index<NodeId> for [T] {
    type Output = T;

    fn index(&self, node: NodeId) -> &T {
        &self[node.0 as usize]
    }
}

impl<T> Index<NodeId> for Vec<T> {
    type Output = T;

    fn index(&self, node: NodeId) -> &T {
        &self[node.0 as usize]
    }
}

impl<T> IndexMut<NodeId> for Vec<T> {
    fn index_mut(&mut self, node: NodeId) -> &mut T {
        &mut self[node.0 as usize]
    }
}
