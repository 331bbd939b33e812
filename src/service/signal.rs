//! A value that the service changes and one reader waits on, by blocking or as a future.
//!
//! The `event-listener` crate would not do: under loom it panics on a wait with a timeout, and it
//! runs the runtime's waker while it holds its own lock.

use std::ops::DerefMut;
use std::sync::PoisonError;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::sync::{self, Condvar, Mutex};

/// The lock is held only to move a value in or out, so a reader cannot hold the service up.
pub(super) struct Signal<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    value: T,
    /// Saves a system call when nobody sleeps.
    is_blocked: bool,
    waker: Option<Waker>,
}

impl<T> Signal<T> {
    pub fn new(value: T) -> Self {
        let state = Mutex::new(State { value, is_blocked: false, waker: None });
        Self { state, changed: Condvar::new() }
    }

    /// Makes a change, and wakes the reader.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut state = self.lock();
        let outcome = change(&mut state.value);
        let (is_blocked, waker) = (std::mem::take(&mut state.is_blocked), state.waker.take());
        drop(state);
        if is_blocked {
            self.changed.notify_one();
        }
        waker.into_iter().for_each(Waker::wake);
        outcome
    }

    /// Wakes nobody. `look` is also told whether the reader is waiting.
    pub fn inspect<R>(&self, look: impl FnOnce(&mut T, bool) -> R) -> R {
        let mut state = self.lock();
        let is_waiting = state.is_blocked || state.waker.is_some();
        look(&mut state.value, is_waiting)
    }

    /// Blocks until `take` finds something.
    pub fn wait<R>(&self, mut take: impl FnMut(&mut T) -> Option<R>) -> R {
        loop {
            if let Some(found) = self.wait_for(Duration::from_secs(3600), &mut take) {
                return found;
            }
        }
    }

    pub fn wait_for<R>(
        &self,
        timeout: Duration,
        mut take: impl FnMut(&mut T) -> Option<R>,
    ) -> Option<R> {
        let start = sync::now();
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            let found = take(&mut state.value);
            let left = timeout.saturating_sub(sync::now() - start);
            state.is_blocked = found.is_none() && !left.is_zero();
            if !state.is_blocked {
                return found;
            }
            let woken = self.changed.wait_timeout(state, left);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn poll<R>(&self, cx: &Context<'_>, take: impl FnOnce(&mut T) -> Option<R>) -> Poll<R> {
        // A waker's clone and drop are the runtime's code, so they run outside the lock.
        let mut waker = Some(cx.waker().clone());
        let mut state = self.lock();
        let found = take(&mut state.value);
        if found.is_none() {
            std::mem::swap(&mut state.waker, &mut waker);
        }
        drop(state);
        found.map_or(Poll::Pending, Poll::Ready)
    }

    /// Notes that a future has stopped waiting.
    pub fn forget_waker(&self) {
        let waker = self.lock().waker.take();
        drop(waker);
    }

    fn lock(&self) -> impl DerefMut<Target = State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
