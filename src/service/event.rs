//! What streams carry, and how they end.

use crate::{AgentId, BrokenGang, Eviction, InverseOffer, Offer, Placement, RequestStatus};

/// What the service tells a framework. No list is empty.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// One round's offers, to answer.
    Offers(Vec<Offer>),
    /// Offers that can no longer be answered. They have timed out, gone with their agent, or stood in
    /// the way of requests while the framework had never answered one.
    Rescinded(Vec<Offer>),
    /// One round's requests to leave agents before their maintenance.
    InverseOffers(Vec<InverseOffer>),
    /// One round's tasks, to start. A gang is never split between events.
    Placements(Vec<Placement>),
    /// Tasks that went with their agent, or were taken back unread. They are finished, and are
    /// asked for again only if their agent was [removed so](crate::Allocator::remove_agent_and_requeue).
    Lost(Vec<Placement>),
    /// An agent is gone, and with it the resources that the framework had accepted there.
    AgentRemoved(AgentId),
    /// Tasks to stop and then finish, each with why and for whom.
    Evictions(Vec<Eviction>),
    /// Tasks that hold something which their agent no longer has. They stay charged until finished.
    Disrupted(Vec<Placement>),
    /// Gangs that an agent's removal or shrinking has left with too few tasks, and those whose
    /// [repair](crate::Allocator::requeue) cannot be made.
    BrokenGangs(Vec<BrokenGang>),
    /// Requests that were withdrawn because the framework has left their role.
    Withdrawn(Vec<RequestStatus>),
    /// Tasks that have outlasted their [duration](crate::Request::duration). They stay charged until
    /// finished.
    Overdue(Vec<Placement>),
}

/// Why a [`Stream`](super::Stream) has ended.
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
