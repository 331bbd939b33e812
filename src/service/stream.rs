//! A reader's end of its stream.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::driver::Driver;
use super::queue::Call;
use super::signal::Signal;
use super::{End, Event, Shared};
use crate::FrameworkId;

/// An event that has been delivered and not read.
pub(super) struct Unread {
    pub framework: FrameworkId,
    pub event: Event,
    /// When it was delivered, on the clock by which readers are judged.
    pub since: Duration,
}

/// Unlike a channel, it lets the service see how long an event has waited, and take it back.
#[derive(Default)]
pub(super) struct Mailbox {
    pub events: VecDeque<Unread>,
    pub end: Option<End>,
    /// The reader has looked since the service last did.
    pub was_read: bool,
    pub is_abandoned: bool,
}

impl Mailbox {
    fn read(&mut self) -> Option<Result<(FrameworkId, Event), End>> {
        self.was_read = true;
        let next = self.events.pop_front();
        next.map(|unread| Ok((unread.framework, unread.event))).or(self.end.map(Err))
    }
}

/// The events of many frameworks, in order, each with whose it is. It comes from
/// [`subscribe_all`](super::Handle::subscribe_all).
///
/// If it is dropped or goes unread, each of its frameworks is treated as if its own [`Stream`] had.
#[must_use = "the frameworks of a stream that is dropped are deactivated"]
pub struct SharedStream {
    pub(super) mailbox: Arc<Signal<Mailbox>>,
    pub(super) shared: Arc<Shared>,
}

impl SharedStream {
    /// Blocks until there is an event.
    pub fn recv(&mut self) -> Result<(FrameworkId, Event), End> {
        self.mailbox.wait(Mailbox::read)
    }

    /// Blocks until there is an event, or for `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<(FrameworkId, Event)>, End> {
        self.mailbox.wait_for(timeout, Mailbox::read).transpose()
    }

    /// The next event, if there is one already.
    pub fn try_recv(&mut self) -> Result<Option<(FrameworkId, Event)>, End> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits for an event, on any runtime. Cancelling it loses none.
    pub async fn recv_async(&mut self) -> Result<(FrameworkId, Event), End> {
        struct Waiting<'a>(&'a Signal<Mailbox>);

        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.forget_waker();
            }
        }

        let waiting = Waiting(&self.mailbox);
        std::future::poll_fn(|cx| waiting.0.poll(cx, Mailbox::read)).await
    }
}

impl Drop for SharedStream {
    fn drop(&mut self) {
        let is_open = self.mailbox.inspect(|mailbox, _| {
            mailbox.is_abandoned = true;
            mailbox.end.is_none()
        });
        if is_open {
            // If the queue is full, the service finds out before its next round all the same.
            drop(self.shared.queue.try_send(Call::new(Driver::run_soon)));
        }
    }
}

impl fmt::Debug for SharedStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedStream").finish_non_exhaustive()
    }
}

/// One framework's offers and placements, in order.
///
/// If it is dropped or [goes unread](super::Options::read_timeout), the service deactivates the
/// framework, declines all its offers and finishes the tasks that it has not read, unless there is a
/// [store](super::Options::store). Other tasks, and resources that it has accepted, stay its own. It
/// comes back with [`subscribe`](super::Handle::subscribe).
#[must_use = "a framework whose stream is dropped is deactivated"]
pub struct Stream {
    pub(super) framework: FrameworkId,
    pub(super) events: SharedStream,
}

impl Stream {
    /// Whose it is.
    pub fn framework(&self) -> FrameworkId {
        self.framework
    }

    /// Blocks until there is an event.
    pub fn recv(&mut self) -> Result<Event, End> {
        Ok(self.events.recv()?.1)
    }

    /// Blocks until there is an event, or for `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Event>, End> {
        Ok(self.events.recv_timeout(timeout)?.map(|(_, event)| event))
    }

    /// The next event, if there is one already.
    pub fn try_recv(&mut self) -> Result<Option<Event>, End> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits for an event, on any runtime. Cancelling it loses none.
    pub async fn recv_async(&mut self) -> Result<Event, End> {
        Ok(self.events.recv_async().await?.1)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("framework", &self.framework).finish_non_exhaustive()
    }
}
