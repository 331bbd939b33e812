//! One resource: an identity and a value.

use std::cmp::Ordering;
use std::fmt;
use std::ops::RangeInclusive;

use super::kind::{Identity, Kind, Reservation};
use super::name::is_word_char;
use super::quantity::{Amount, too_large};
use super::value::{Type, Value};
use super::{Name, Quantity, Role};
use crate::error::{Error, Result};

/// A scalar, some ranges or a set, with its name and reservations.
///
/// Most programs parse a whole [`Resources`](crate::Resources) instead of building these.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub(crate) kind: Kind,
    pub(crate) value: Value,
}

impl Resource {
    /// An unreserved scalar, such as `cpus:2`.
    pub fn scalar(name: &str, quantity: impl Into<Quantity>) -> Result<Self> {
        Self::new(Identity::plain(Name::new(name)?), Value::Scalar(quantity.into().rounded()))
    }

    /// Unreserved ranges, such as `ports:[80-80,8000-8999]`.
    pub fn ranges(
        name: &str,
        ranges: impl IntoIterator<Item = RangeInclusive<u64>>,
    ) -> Result<Self> {
        let spans = ranges.into_iter().map(RangeInclusive::into_inner).collect();
        Self::new(Identity::plain(Name::new(name)?), Value::ranges(spans)?)
    }

    /// An unreserved set, such as `gpu:{u1,u2}`. A member may hold any character.
    pub fn set(name: &str, members: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let members = members.into_iter().map(|member| member.as_ref().into()).collect();
        Self::new(Identity::plain(Name::new(name)?), Value::set(members)?)
    }

    /// Pushes a reservation, which must be for a role beneath the present one.
    pub fn reserved(&self, reservation: Reservation) -> Result<Self> {
        self.changed(|identity| identity.reservations.push(reservation))
    }

    /// Makes reserved disk a persistent volume.
    pub fn volume(&self, id: &str) -> Result<Self> {
        self.changed(|identity| identity.volume = Some(id.into()))
    }

    /// Makes a volume shared.
    pub fn shared(&self) -> Result<Self> {
        self.changed(|identity| identity.shared = true)
    }

    /// Makes the resource revocable.
    pub fn revocable(&self) -> Result<Self> {
        self.changed(|identity| identity.revocable = true)
    }

    /// The name, such as `cpus`.
    pub fn name(&self) -> &str {
        self.kind.name.as_str()
    }

    /// A scalar's value, or the number of ports or members. It saturates.
    pub fn quantity(&self) -> Quantity {
        Quantity::saturating(self.amount())
    }

    /// The ranges in order; none for a scalar or a set.
    pub fn spans(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.value.spans().map(|(low, high)| low..=high)
    }

    /// The members in order; none for a scalar or ranges.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.value.members().map(|member| &**member)
    }

    /// The role that it is reserved to.
    pub fn role(&self) -> Option<&Role> {
        self.kind.role()
    }

    /// The stack of reservations, from the bottom.
    pub fn reservations(&self) -> &[Reservation] {
        &self.kind.reservations
    }

    /// The id, if this is a persistent volume.
    pub fn volume_id(&self) -> Option<&str> {
        self.kind.volume.as_deref()
    }

    /// The root, if this is a PATH or MOUNT disk that has one.
    pub fn disk_root(&self) -> Option<&str> {
        self.kind.source.as_ref().map(|source| &*source.root).filter(|root| !root.is_empty())
    }

    /// Whether it is taken whole or not at all, as are a volume, a MOUNT or BLOCK disk, and a RAW
    /// disk with an id.
    pub fn is_indivisible(&self) -> bool {
        self.kind.is_indivisible()
    }

    /// Whether it is a shared volume.
    pub fn is_shared(&self) -> bool {
        self.kind.shared
    }

    /// Whether it is revocable.
    pub fn is_revocable(&self) -> bool {
        self.kind.revocable
    }

    pub(super) fn new(identity: Identity, value: Value) -> Result<Self> {
        if identity.has_disk_fields() && value.type_of() != Type::Scalar {
            return Err(Error::invalid("a disk with a source or a volume id must be a scalar"));
        }
        match value {
            Value::Scalar(quantity) if quantity > Quantity::MAX_SCALAR => {
                Err(too_large(format_args!("{}:{quantity}", identity.name)))
            }
            _ => Ok(Self { kind: identity.intern()?, value }),
        }
    }

    pub(super) fn changed(&self, change: impl FnOnce(&mut Identity)) -> Result<Self> {
        let mut identity = Identity::clone(&self.kind);
        change(&mut identity);
        Self::new(identity, self.value.clone())
    }

    pub(crate) fn renamed(&self, name: &Name) -> Result<Self> {
        self.changed(|identity| identity.name = name.clone())
    }

    pub(crate) fn with_value(&self, value: Value) -> Self {
        Self { kind: self.kind.clone(), value }
    }

    /// Whether `part`, which is of the same kind, can be taken from this resource.
    #[inline]
    pub(super) fn can_give(&self, part: &Self) -> bool {
        if self.is_indivisible() {
            self.value == part.value
        } else {
            self.value.contains(&part.value)
        }
    }

    pub(crate) fn amount(&self) -> Amount {
        self.value.amount()
    }

    /// Whether it is a scalar with no reservation, disk source or volume, and is not revocable.
    pub(crate) fn is_plain_scalar(&self) -> bool {
        self.value.type_of() == Type::Scalar && self.kind.is_plain() && !self.kind.has_disk_fields()
    }

    /// The canonical order. Two resources that are equal in it either add up or are identical.
    #[inline]
    pub(super) fn order(&self, other: &Self) -> Ordering {
        match self.kind.cmp(&other.kind) {
            Ordering::Equal if !self.kind.adds_up() => self.value.cmp(&other.value),
            Ordering::Equal => self.value.type_of().cmp(&other.value.type_of()),
            unequal => unequal,
        }
    }

    pub(super) fn has_text_form(&self) -> bool {
        let is_spelled = |reservation: &Reservation| {
            *reservation == Reservation::fixed(reservation.role().clone())
                && reservation.role().as_str().chars().all(is_word_char)
        };
        !self.kind.has_disk_fields()
            && !self.kind.revocable
            && self.reservations().iter().all(is_spelled)
            && self.members().all(|member| member.chars().all(is_word_char))
    }

    pub(super) fn write_text(&self, text: &mut String) {
        text.push_str(self.name());
        if let Some(role) = self.role() {
            text.extend(["(", role.as_str(), ")"]);
        }
        text.push(':');
        self.value.write_text(text);
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", super::Resources::from(self.clone()))
    }
}
