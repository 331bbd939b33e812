//! Values and their arithmetic and grammars. Nothing here depends on the allocator.

mod attribute_json;
mod attributes;
mod bundle;
mod cache;
mod constraint;
mod constraint_json;
mod groups;
mod intern;
mod json;
mod kind;
mod members;
mod name;
mod number;
mod operation;
mod pattern;
mod pieces;
mod quantities;
mod quantity;
mod ranges;
mod re2;
mod resource;
mod role;
mod taints;
mod text;
mod value;

pub use attributes::{AttributeValue, Attributes};
pub use bundle::Resources;
pub use constraint::{Constraint, Constraints, Field};
pub use groups::DeviceGroups;
pub use kind::Reservation;
pub use operation::Operation;
pub use quantities::{Quantities, Shapes};
pub use quantity::Quantity;
pub use resource::Resource;
pub use role::Role;

pub(crate) use bundle::Scratch;
pub(crate) use cache::ResourceCache;
pub(crate) use constraint::{Facts, Scalars};
pub(crate) use name::Name;
pub(crate) use operation::check_volume_ids;
pub(crate) use pattern::check_pattern_bytes;
#[cfg(feature = "log")]
pub(crate) use pattern::compiling_within_limit;
pub(crate) use pieces::Pieces;
pub(crate) use quantity::{Amount, THOUSANDTH, UNIT, wide};
pub(crate) use taints::Taints;
pub(crate) use value::{Type, Value};

/// Takes the locks that all allocators in a process share, until the result is dropped.
///
/// A process that forks without `exec` holds this across the fork and drops it on both sides.
/// Otherwise the child may wait for ever on a lock that another thread had. Make no call meanwhile.
#[must_use = "dropping it lets the locks go"]
pub fn lock_for_fork() -> impl Sized {
    (
        name::NAMES.hold(),
        role::ROLES.hold(),
        kind::KINDS.hold(),
        constraint::GROUPS.hold(),
        pattern::PATTERNS.hold(),
    )
}
