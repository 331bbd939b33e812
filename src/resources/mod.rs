//! Values and their arithmetic and grammars. Nothing here depends on the allocator.

mod attribute_json;
mod attributes;
mod bundle;
mod cache;
mod constraint;
mod constraint_json;
mod intern;
mod json;
mod kind;
mod name;
mod number;
mod operation;
mod pattern;
#[cfg(feature = "snapshot")]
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
#[cfg(feature = "snapshot")]
pub(crate) use pieces::Pieces;
pub(crate) use quantity::{Amount, UNIT, wide};
pub(crate) use taints::Taints;
pub(crate) use value::{Type, Value, join};
