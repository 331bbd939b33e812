//! A framework's end of its stream.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::driver::Driver;
use super::queue::Call;
use super::signal::Signal;
use crate::{
    AgentId, BrokenGang, Eviction, FrameworkId, InverseOffer, Offer, Placement, RequestStatus,
};

/// What the service tells a framework. No list is empty.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// One round's offers, to answer.
    Offers(Vec<Offer>),
    /// Offers that have timed out or gone with their agent, and can no longer be answered.
    Rescinded(Vec<Offer>),
    /// One round's requests to leave agents before their maintenance.
    InverseOffers(Vec<InverseOffer>),
    /// One round's tasks, to start. A gang is never split between events.
    Placements(Vec<Placement>),
    /// Tasks to stop and then finish.
    Preemptions(Vec<Placement>),
    /// Tasks that went with their agent, or were taken back unread. They are finished, and are not
    /// asked for again.
    Lost(Vec<Placement>),
    /// An agent is gone, and with it the resources that the framework had accepted there.
    AgentRemoved(AgentId),
    /// Tasks to stop and then finish, each with why and for whom. This and the next three are sent
    /// only with [`Options::details`](super::Options::details).
    Evictions(Vec<Eviction>),
    /// Tasks that hold something which their agent no longer has. They stay charged until finished.
    Disrupted(Vec<Placement>),
    /// Gangs that an agent's removal or shrinking has left with too few tasks.
    BrokenGangs(Vec<BrokenGang>),
    /// Requests that were withdrawn because the framework has left their role.
    Withdrawn(Vec<RequestStatus>),
    /// Tasks that have outlasted their [duration](crate::Request::duration). They stay charged until
    /// finished.
    Overdue(Vec<Placement>),
}

/// Why a [`Stream`] has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum End {
    /// It went unread for the [`read_timeout`](super::Options::read_timeout).
    #[error("the stream went unread for too long; subscribe again")]
    Stalled,
    /// The framework has subscribed again.
    #[error("the framework has a newer stream")]
    Replaced,
    /// The framework has been removed.
    #[error("the framework has been removed")]
    Removed,
    /// The service has stopped.
    #[error("the service has stopped")]
    Stopped,
}

/// Unlike a channel, it lets the service see how long an event has waited, and take it back.
#[derive(Default)]
pub(super) struct Mailbox {
    /// Each with the time of its delivery, on the allocator's clock.
    pub events: VecDeque<(Duration, Event)>,
    pub end: Option<End>,
    /// The reader has looked since the service last did.
    pub was_read: bool,
    pub is_abandoned: bool,
}

impl Mailbox {
    fn read(&mut self) -> Option<Result<Event, End>> {
        self.was_read = true;
        self.events.pop_front().map(|(_, event)| Ok(event)).or(self.end.map(Err))
    }
}

/// One framework's offers and placements, in order.
///
/// If it is dropped or [goes unread](super::Options::read_timeout), the service deactivates the
/// framework, declines all its offers and finishes the tasks that it has not read. Tasks that it has
/// read, and resources that it has accepted, stay its own. It comes back with
/// [`subscribe`](super::Handle::subscribe).
#[must_use = "a framework whose stream is dropped is deactivated"]
pub struct Stream {
    pub(super) framework: FrameworkId,
    pub(super) mailbox: Arc<Signal<Mailbox>>,
    pub(super) shared: Arc<Shared>,
}

impl Stream {
    /// Whose it is.
    pub fn framework(&self) -> FrameworkId {
        self.framework
    }

    /// Blocks until there is an event.
    pub fn recv(&mut self) -> Result<Event, End> {
        self.mailbox.wait(Mailbox::read)
    }

    /// Blocks until there is an event, or for `timeout`.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Event>, End> {
        self.mailbox.wait_for(timeout, Mailbox::read).transpose()
    }

    /// The next event, if there is one already.
    pub fn try_recv(&mut self) -> Result<Option<Event>, End> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Waits for an event, on any runtime. Cancelling it loses none.
    pub async fn recv_async(&mut self) -> Result<Event, End> {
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

impl Drop for Stream {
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

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("framework", &self.framework).finish_non_exhaustive()
    }
}
