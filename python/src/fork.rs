//! Keeping a forked child from waiting on what only its parent's other threads could finish.

use std::any::Any;
use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::prelude::*;

thread_local! {
    static LOCKS: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

static FORKS: AtomicU64 = AtomicU64::new(0);

/// How many forks lie between the first process and this one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Generation(u64);

impl Generation {
    pub fn current() -> Self {
        Self(FORKS.load(Ordering::Relaxed))
    }
}

#[pyfunction]
pub fn before_fork(py: Python<'_>) {
    py.detach(|| LOCKS.set(Some(Box::new(fairshard::lock_for_fork()))));
}

#[pyfunction]
pub fn after_fork(is_child: bool) {
    FORKS.fetch_add(is_child.into(), Ordering::Relaxed);
    LOCKS.take();
}
