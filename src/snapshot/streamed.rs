//! Lists that are written one item at a time, so that saving needs little memory.

use std::cell::Cell;

use serde::{Serialize, Serializer};

/// A list whose items are made as they are written. It can be written once.
pub(super) struct Streamed<'a, T>(Cell<Option<Box<dyn Iterator<Item = T> + 'a>>>);

impl<'a, T> Streamed<'a, T> {
    pub fn new(items: impl IntoIterator<Item = T, IntoIter: 'a>) -> Self {
        Self(Cell::new(Some(Box::new(items.into_iter()))))
    }
}

impl<T: Serialize> Serialize for Streamed<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().expect("a body is written once"))
    }
}
