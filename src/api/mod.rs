//! The plain values that go into the allocator and come out of it.

mod adoption;
mod advice;
mod config;
mod config_change;
mod constraint_cost;
mod decision;
mod event;
mod explanation;
mod fraction;
mod gang;
mod operating;
mod outcome;
mod request;
mod request_event;
mod request_fields;
mod spec;
mod status;

pub use adoption::Adoption;
pub use advice::{Advice, Amendment};
pub(crate) use config::BookingSize;
pub use config::{Config, Ordering, RoleOrdering};
pub use explanation::{Explanation, Reason, Verdict};
pub use fraction::Fraction;
pub use gang::Part;
pub use operating::{PastEviction, Queued, ResourceSeconds, RoleUsage, WaitCause};
pub use outcome::{
    BrokenGang, Disruption, Eviction, EvictionCause, Forecast, Holding, InverseAnswer,
    InverseOffer, Lost, Offer, OfferRound, Placement, PlacementRound,
};
pub use request::Strategy;
pub use spec::{AgentSpec, Answer, Capability, FrameworkSpec, Maintenance, Quota, Refuse};
pub use status::{
    AgentStatus, Counters, FrameworkStatus, RequestStatus, RoleStatus, Status, TaskStatus,
};

pub(crate) use adoption::{AdoptEvent, Beneficiary, NamedFor};
pub(crate) use config_change::ConfigChange;
pub(crate) use constraint_cost::ConstraintCost;
#[cfg(feature = "snapshot")]
pub(crate) use decision::is_default;
pub(crate) use decision::{
    DecidedTask, DecidedVictim, Decision, Ground, Rank, RequestName, Start, Tier,
};
pub(crate) use event::{Event, Used};
pub(crate) use fraction::{Fractions, NamedFractions};
pub(crate) use gang::Topology;
pub(crate) use request_event::TasksEvent;
pub use request_fields::Request;
pub(crate) use request_fields::{Reach, RequestEvent};
