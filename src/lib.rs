//! Decides who gets which resources in a cluster, for people who build GPU, batch and CI schedulers.
//!
//! You tell an [`Allocator`] what the nodes have and what jobs want. It tells you which tasks to start,
//! on which devices, and which to stop. It runs nothing, reads no clock and does no I/O.
//!
//! ```
//! use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Refuse, Request};
//!
//! let mut allocator = Allocator::new(Config::default());
//! allocator.add_agent(AgentSpec::new("a1", "cpus:24;mem:24576;gpu:{u1,u2}".parse()?))?;
//! let team = allocator.add_framework(FrameworkSpec::new("vision").role("research/vision"))?;
//!
//! // Requests: the framework asks, and the allocator picks agents and devices.
//! allocator.request(team, Request::new("train", "cpus:4;gpu:1".parse()?).count(2).gang())?;
//! let tasks = allocator.place().placements;
//! assert_eq!(tasks[1].resources.to_string(), "cpus:4;gpu:{u2}");
//! allocator.finish(tasks[1].task)?;
//!
//! // Or offers, as in Apache Mesos: the allocator proposes, and the framework takes what it needs.
//! for offer in allocator.allocate().offers {
//!     allocator.accept(offer.id, &"cpus:2;mem:1024".parse()?, Refuse::default())?;
//! }
//! // Only you move its clock.
//! allocator.advance(std::time::Duration::from_secs(1))?;
//! # Ok::<(), fairshard::Error>(())
//! ```
//!
//! # Terms
//!
//! An *agent* is a machine with [`Resources`]. A *framework* is a scheduler, job or tenant that
//! uses them, in one or more *roles*. A [`Role`] is a team's path in a tree, and carries weight and
//! [`Quota`]. A *round* makes [placements](Allocator::place) or [offers](Allocator::allocate).
//!
//! # Determinism
//!
//! The same calls give the same results and ids on any number of [shards](Config::shards), and
//! random orderings are [seeded](Config::seed).
//!
//! # Features
//!
//! With default features off you get all that is at the top of this crate.
//!
//! | feature | adds |
//! |---|---|
//! | `log` | the `log` module: calls as commands and replies, and event logs |
//! | `snapshot` | saving and restoring an allocator |
//! | `store` | the `store` module: a state directory, in which an allocator survives a crash |
//! | `service` | the `service` module: an allocator on its own thread, with a view and metrics |
//! | `simulate` | the `simulate` module, which plays job traces to an allocator |
//! | `swarm` | the `swarm` module: Docker Swarm's generic resources and stacks |
//! | `cli` (default) | all of these, and the `fairshard` command |
//!
//! What these pages show stays supported. Items that are hidden from them serve the command, the
//! tests and the Python package, and may change in any release.

mod allocator;
mod api;
mod cluster;
mod error;
mod fairness;
mod id;
mod limits;
#[cfg(feature = "log")]
pub mod log;
mod offers;
mod placement;
mod prefetch;
mod recent;
mod resources;
#[cfg(feature = "service")]
pub mod service;
mod shards;
mod shared_table;
mod short_list;
#[cfg(feature = "simulate")]
pub mod simulate;
mod small_map;
#[cfg(feature = "snapshot")]
mod snapshot;
#[cfg(feature = "store")]
pub mod store;
#[cfg(feature = "swarm")]
pub mod swarm;
mod sync;
#[cfg(any(feature = "simulate", feature = "swarm"))]
mod text;
mod time;
#[cfg(any(feature = "simulate", feature = "swarm"))]
mod units;

pub use allocator::Allocator;
#[doc(hidden)]
pub use allocator::BookedRoom;
pub use api::{
    Adoption, Advice, AgentSpec, AgentStatus, Amendment, Answer, BrokenGang, Capability, Config,
    Counters, Disruption, Eviction, EvictionCause, Explanation, Forecast, Fraction, FrameworkSpec,
    FrameworkStatus, Holding, InverseAnswer, InverseOffer, Lost, Maintenance, Offer, OfferRound,
    Ordering, Part, PastEviction, Placement, PlacementRound, Queued, Quota, Reason, Refuse,
    Request, RequestStatus, ResourceSeconds, RoleOrdering, RoleStatus, RoleUsage, Status, Strategy,
    TaskStatus, Verdict, WaitCause,
};
pub use error::{Error, ErrorKind, ParseError, Result};
pub use id::{AgentId, FrameworkId, OfferId, TaskId};
pub use limits::Limits;
#[doc(hidden)]
pub use resources::lock_for_fork;
pub use resources::{
    AttributeValue, Attributes, Constraint, Constraints, DeviceGroups, Field, Operation,
    Quantities, Quantity, Reservation, Resource, Resources, Role, Shapes,
};
#[cfg(feature = "snapshot")]
pub use snapshot::SnapshotError;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use text::as_utf8;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(all(doctest, feature = "service"))]
#[doc = include_str!("../docs/production.md")]
struct Production;
