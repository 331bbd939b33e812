//! Why a call on the service failed.

use std::any::Any;

use crate::sync::thread::{self, ThreadId};

/// Why a call on the service failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The allocator refused the call, which has changed nothing.
    #[error(transparent)]
    Refused(#[from] crate::Error),
    /// The queue has no room, so [`try_call`](super::Handle::try_call) did not make the call.
    #[error("the service's queue is full")]
    Full,
    /// The service has stopped.
    #[error("the service has stopped")]
    Stopped,
    /// The closure panicked, with this message. What it had done until then stands.
    #[error("a panic on the service's thread: {0}")]
    Panicked(String),
    /// A closure on the service's thread tried to wait for that same thread.
    #[error("the service's thread cannot wait for itself; use the closure's own allocator")]
    Reentrant,
    /// A thread could not be started, or a recording or a snapshot could not be written.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The state directory could not be written, so the service makes no more calls. This one may or
    /// may not be there after a restart.
    #[error("the service has stopped, since it cannot store its changes: {0}")]
    Store(#[from] crate::store::Error),
}

impl Error {
    pub(super) fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        Self::Panicked(text.unwrap_or("no message").into())
    }
}

/// Goes before every wait for the service's thread.
pub(super) fn check_not_on(service: ThreadId) -> Result<(), Error> {
    if thread::current().id() == service { Err(Error::Reentrant) } else { Ok(()) }
}
