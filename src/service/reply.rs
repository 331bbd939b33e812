//! The way back for one call's result.
//!
//! The `oneshot` crate would not do: its receiver is not `Sync`, and cannot block once it has been
//! polled. A [`Pending`] is `Sync`, and may be waited for after it has been polled.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::error::{Error, check_not_on};
use super::signal::Signal;
use crate::sync::thread::ThreadId;

type Slot<T> = Arc<Signal<Option<Result<T, Error>>>>;

/// The result of a queued call, to [`wait`](Self::wait) for or to `.await` on any runtime.
///
/// The call is made even if this is dropped.
pub struct Pending<T> {
    slot: Slot<T>,
    service: ThreadId,
}

/// The service's end. Dropped unanswered, it fails the call.
pub(super) struct Reply<T>(Option<Slot<T>>);

pub(super) fn pair<T>(service: ThreadId) -> (Reply<T>, Pending<T>) {
    let slot = Arc::new(Signal::new(None));
    (Reply(Some(slot.clone())), Pending { slot, service })
}

impl<T> Reply<T> {
    pub fn send(&mut self, result: Result<T, Error>) {
        if let Some(slot) = self.0.take() {
            slot.update(|slot| *slot = Some(result));
        }
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        self.send(Err(Error::Stopped));
    }
}

impl<T> Pending<T> {
    /// Blocks until the call has been made.
    pub fn wait(self) -> Result<T, Error> {
        check_not_on(self.service)?;
        self.slot.wait(Option::take)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.slot.poll(cx, Option::take)
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
