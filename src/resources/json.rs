//! Mesos's JSON form of resources, for all that text cannot say.

use std::fmt;
use std::sync::Arc;

use serde::de::{self, DeserializeOwned, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::kind::{Identity, Labels, Medium, Reservation, Source};
use super::ranges::Span;
use super::text::{Token, parse_field};
use super::value::Value;
use super::{Name, Quantity, Resource, Resources, Role, number};
use crate::Limits;
use crate::error::{Error, ParseError, Result, check_limit};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a resource object")]
struct Wire {
    name: String,
    r#type: WireType,
    #[serde(skip_serializing_if = "Option::is_none")]
    scalar: Option<WireScalar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ranges: Option<WireRanges>,
    #[serde(skip_serializing_if = "Option::is_none")]
    set: Option<WireSet>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    reservations: Vec<WireReservation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    disk: Option<WireDisk>,
    #[serde(skip_serializing_if = "Option::is_none")]
    revocable: Option<Marker>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shared: Option<Marker>,
    // Mesos used `role` and `reservation` before it had a stack of `reservations`.
    #[serde(skip_serializing)]
    role: Option<Role>,
    #[serde(skip_serializing)]
    reservation: Option<WireReservation>,
    #[serde(skip_serializing, rename = "allocation_info")]
    _allocation_info: Option<IgnoredAny>,
    #[serde(skip_serializing, rename = "provider_id")]
    _provider_id: Option<IgnoredAny>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum WireType {
    Scalar,
    Ranges,
    Set,
}

#[derive(Serialize, Deserialize)]
struct Marker {}

#[derive(Serialize, Deserialize)]
struct WireScalar {
    #[serde(deserialize_with = "number::parse")]
    value: Quantity,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WireRanges {
    #[serde(default)]
    range: Vec<WireRange>,
}

#[derive(Serialize, Deserialize)]
struct WireRange {
    #[serde(deserialize_with = "number::whole")]
    begin: u64,
    #[serde(deserialize_with = "number::whole")]
    end: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WireSet {
    #[serde(default)]
    item: Vec<Arc<str>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WireReservation {
    r#type: Option<ReservationType>,
    role: Option<Role>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    principal: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<WireLabels>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum ReservationType {
    Static,
    Dynamic,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WireLabels {
    #[serde(default)]
    labels: Vec<WireLabel>,
}

#[derive(Serialize, Deserialize)]
struct WireLabel {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct WireDisk {
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<WireSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    persistence: Option<WirePersistence>,
    #[serde(skip_serializing, rename = "volume")]
    _volume: Option<IgnoredAny>,
}

#[derive(Serialize, Deserialize)]
struct WireSource {
    r#type: Medium,
    #[serde(skip_serializing_if = "Option::is_none")]
    mount: Option<WireRoot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<WireRoot>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    id: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vendor: Option<Box<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<WireLabels>,
}

#[derive(Serialize, Deserialize)]
struct WireRoot {
    #[serde(default)]
    root: Box<str>,
}

#[derive(Serialize, Deserialize)]
struct WirePersistence {
    id: Box<str>,
}

impl WireRanges {
    pub fn read(self) -> Result<Value> {
        Value::ranges(self.range.iter().map(|range| (range.begin, range.end)).collect())
    }

    pub fn write(spans: impl Iterator<Item = Span>) -> Self {
        Self { range: spans.map(|(begin, end)| WireRange { begin, end }).collect() }
    }
}

impl WireLabels {
    fn read(self) -> Labels {
        let mut labels: Labels =
            self.labels.into_iter().map(|l| (l.key.into(), l.value.into())).collect();
        labels.sort_unstable();
        labels
    }

    fn write<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>) -> Option<Self> {
        let labels: Vec<_> =
            labels.map(|(key, value)| WireLabel { key: key.into(), value: value.into() }).collect();
        (!labels.is_empty()).then_some(Self { labels })
    }
}

impl WireReservation {
    fn read(self) -> Result<Reservation> {
        let bare = match (self.r#type, self.role) {
            (Some(ReservationType::Static), Some(role)) => Reservation::fixed(role),
            (Some(ReservationType::Dynamic), Some(role)) => Reservation::dynamic(role),
            _ => {
                return Err(Error::invalid(
                    "a reservation needs a type and a role other than \"*\"",
                ));
            }
        };
        let labels = self.labels.map(|wire| wire.labels).unwrap_or_default();
        let labels = labels.iter().map(|label| (&*label.key, &*label.value));
        Ok(bare.with_principal(&self.principal).with_labels(labels))
    }

    fn write(reservation: &Reservation) -> Self {
        Self {
            r#type: Some(match reservation.is_dynamic() {
                true => ReservationType::Dynamic,
                false => ReservationType::Static,
            }),
            role: Some(reservation.role().clone()),
            principal: reservation.principal().unwrap_or_default().into(),
            labels: WireLabels::write(reservation.labels()),
        }
    }
}

impl WireSource {
    fn read(self) -> Result<Source> {
        let root = match (self.r#type, self.mount, self.path) {
            (_, None, None) => "".into(),
            (Medium::Mount, Some(wire), None) | (Medium::Path, None, Some(wire)) => wire.root,
            _ => return Err(Error::invalid("the disk source's root does not match its type")),
        };
        Ok(Source {
            medium: self.r#type,
            root,
            id: self.id,
            profile: self.profile.unwrap_or_default(),
            vendor: self.vendor.unwrap_or_default(),
            metadata: self.metadata.map(WireLabels::read).unwrap_or_default(),
        })
    }

    fn write(source: &Source) -> Self {
        let root =
            |medium| (source.medium == medium).then(|| WireRoot { root: source.root.clone() });
        let (mount, path) = (root(Medium::Mount), root(Medium::Path));
        let if_set = |text: &str| (!text.is_empty()).then(|| text.into());
        Self {
            r#type: source.medium,
            mount,
            path,
            id: source.id.clone(),
            profile: if_set(&source.profile),
            vendor: if_set(&source.vendor),
            metadata: WireLabels::write(
                source.metadata.iter().map(|(key, value)| (&**key, &**value)),
            ),
        }
    }
}

impl Wire {
    fn read(mut self) -> Result<Resource> {
        let name = Name::new(&self.name)?;
        let value = match (self.r#type, self.scalar, self.ranges, self.set) {
            (WireType::Scalar, Some(scalar), None, None) => Value::Scalar(scalar.value),
            (WireType::Ranges, None, Some(ranges), None) => ranges.read()?,
            (WireType::Set, None, None, Some(set)) => Value::set(set.item)?,
            _ => {
                let fault =
                    "needs the one of \"scalar\", \"ranges\" and \"set\" that its type names";
                return Err(Error::invalid(format_args!("{name} {fault}")));
            }
        };
        // Mesos's endpoints print both spellings, so `role` counts only without `reservations`.
        let role = self.role.filter(|role| role.as_str() != "*");
        if self.reservations.is_empty() && (role.is_some() || self.reservation.is_some()) {
            let r#type = Some(match self.reservation {
                Some(_) => ReservationType::Dynamic,
                None => ReservationType::Static,
            });
            let older = self.reservation.unwrap_or_default();
            self.reservations.push(WireReservation { r#type, role, ..older });
        }
        let disk = self.disk.unwrap_or_default();
        let reservations = self.reservations.into_iter().map(WireReservation::read);
        let identity = Identity {
            name,
            reservations: reservations.collect::<Result<_>>()?,
            source: disk.source.map(WireSource::read).transpose()?,
            volume: disk.persistence.map(|persistence| persistence.id),
            revocable: self.revocable.is_some(),
            shared: self.shared.is_some(),
        };
        Resource::new(identity, value)
    }

    fn write(resource: &Resource) -> Self {
        let (r#type, scalar, ranges, set) = match &resource.value {
            &Value::Scalar(value) => (WireType::Scalar, Some(WireScalar { value }), None, None),
            Value::Ranges(ranges) => {
                (WireType::Ranges, None, Some(WireRanges::write(ranges.iter())), None)
            }
            Value::Set(members) => (
                WireType::Set,
                None,
                None,
                Some(WireSet { item: members.iter().cloned().collect() }),
            ),
        };
        let kind = &resource.kind;
        Self {
            name: resource.name().into(),
            r#type,
            scalar,
            ranges,
            set,
            reservations: kind.reservations.iter().map(WireReservation::write).collect(),
            disk: kind.has_disk_fields().then(|| WireDisk {
                source: kind.source.as_ref().map(WireSource::write),
                persistence: kind.volume.clone().map(|id| WirePersistence { id }),
                _volume: None,
            }),
            revocable: kind.revocable.then_some(Marker {}),
            shared: kind.shared.then_some(Marker {}),
            role: None,
            reservation: None,
            _allocation_info: None,
            _provider_id: None,
        }
    }
}

/// Parses JSON that was given as text, and points at the byte where it went wrong.
pub(super) fn read<T: DeserializeOwned>(token: Token<'_>) -> Result<T, ParseError> {
    serde_json::from_str(token.text).or_else(|error| {
        let lines = token.text.split_inclusive('\n').take(error.line().saturating_sub(1));
        let end =
            token.text.ceil_char_boundary(lines.map(str::len).sum::<usize>() + error.column());
        token.slice(token.text.floor_char_boundary(end.saturating_sub(1))..end).fail(error)
    })
}

/// Resources are a string if the text grammar can express them, and otherwise Mesos's array.
impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.to_text() {
            Some(text) => serializer.serialize_str(&text),
            None => serializer.collect_seq(self.iter().map(Wire::write)),
        }
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherForm)
    }
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = Resources;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("resources, as text such as \"cpus:1;mem:512\" or as an array of objects")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Resources, E> {
        parse_field(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Resources, A::Error> {
        let mut items = Vec::new();
        while let Some(wire) = seq.next_element::<Wire>()? {
            items.push(wire.read().map_err(de::Error::custom)?);
            check_limit("resources", items.len(), Limits::ITEMS).map_err(de::Error::custom)?;
        }
        Resources::new(items).map_err(de::Error::custom)
    }
}
