//! The identity of a resource: all that must agree for two to add up.

use super::intern::{Interned, Table};
use super::{Name, Role};
use crate::Limits;
use crate::error::{Error, Result, check_label, check_length, check_limit};

pub(super) static KINDS: Table<Identity> = Table::new();

pub(crate) type Kind = Interned<Identity>;

/// The order of the fields is the canonical order of resources.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Identity {
    pub name: Name,
    pub reservations: Vec<Reservation>,
    pub source: Option<Source>,
    pub volume: Option<Box<str>>,
    pub revocable: bool,
    pub shared: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Source {
    pub medium: Medium,
    pub root: Box<str>,
    pub id: Box<str>,
    pub profile: Box<str>,
    pub vendor: Box<str>,
    pub metadata: Labels,
}

/// Keys with their values, sorted.
pub(super) type Labels = Vec<(Box<str>, Box<str>)>;

fn check_labels(labels: &Labels) -> Result<()> {
    check_limit("labels", labels.len(), Limits::ITEMS)?;
    let mut texts = labels.iter().flat_map(|(key, value)| [key, value]);
    texts.try_for_each(|text| check_length("label", text))
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum Medium {
    Block,
    Mount,
    Path,
    Raw,
}

/// One entry on a resource's stack of reservations.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reservation {
    role: Role,
    dynamic: bool,
    principal: Box<str>,
    labels: Labels,
}

impl Reservation {
    /// A static reservation, as `cpus(role):1` makes. No operation undoes it.
    pub fn fixed(role: Role) -> Self {
        Self { role, dynamic: false, principal: "".into(), labels: Vec::new() }
    }

    /// A dynamic reservation, as [`Operation::Reserve`](crate::Operation::Reserve) makes.
    pub fn dynamic(role: Role) -> Self {
        Self { dynamic: true, ..Self::fixed(role) }
    }

    /// Says who made the reservation.
    #[must_use]
    pub fn with_principal(self, principal: &str) -> Self {
        Self { principal: principal.into(), ..self }
    }

    /// Adds labels. Their order does not matter.
    #[must_use]
    pub fn with_labels<'a>(mut self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        self.labels.extend(labels.into_iter().map(|(key, value)| (key.into(), value.into())));
        self.labels.sort_unstable();
        self
    }

    /// The role that the reservation is for.
    pub fn role(&self) -> &Role {
        &self.role
    }

    /// Whether an operation can undo it.
    pub fn is_dynamic(&self) -> bool {
        self.dynamic
    }

    /// Who made it.
    pub fn principal(&self) -> Option<&str> {
        Some(&*self.principal).filter(|principal| !principal.is_empty())
    }

    /// Its labels, sorted.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().map(|(key, value)| (&**key, &**value))
    }

    fn check(&self, below: Option<&Self>) -> Result<()> {
        let role = &self.role;
        check_length("principal", &self.principal)?;
        check_labels(&self.labels)?;
        match below.map(Self::role) {
            _ if role.as_str() == "*" => Err(Error::invalid("nothing can be reserved to \"*\"")),
            Some(_) if !self.dynamic => {
                Err(Error::invalid("only the first reservation may be static"))
            }
            Some(below) if role == below || !role.is_within(below) => {
                Err(Error::invalid(format_args!(
                    "a reservation to {below} can only be refined to a role beneath it, not to {role}"
                )))
            }
            _ => Ok(()),
        }
    }
}

impl Identity {
    pub fn plain(name: Name) -> Self {
        let reservations = Vec::new();
        Self { name, reservations, source: None, volume: None, revocable: false, shared: false }
    }

    pub fn intern(self) -> Result<Kind> {
        self.check().map_err(|error| error.within(&self.name))?;
        Ok(KINDS.intern(self))
    }

    fn check(&self) -> Result<()> {
        check_limit("reservations", self.reservations.len(), Limits::DEPTH)?;
        let mut below = None;
        for reservation in &self.reservations {
            reservation.check(below.replace(reservation))?;
        }
        if let Some(source) = &self.source {
            check_length("disk root", &source.root)?;
            check_length("disk id", &source.id)?;
            check_length("disk profile", &source.profile)?;
            check_length("disk vendor", &source.vendor)?;
            check_labels(&source.metadata)?;
        }
        if let Some(volume) = &self.volume {
            check_label("volume id", volume)?;
        }
        let fault = if self.has_disk_fields() && self.name.as_str() != "disk" {
            "only \"disk\" can have a source or be a volume"
        } else if self.volume.is_some() && (self.reservations.is_empty() || self.revocable) {
            "a volume is made from reserved disk that is not revocable"
        } else if self.shared && self.volume.is_none() {
            "only a volume can be shared"
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }

    pub fn has_disk_fields(&self) -> bool {
        self.source.is_some() || self.volume.is_some()
    }

    pub fn role(&self) -> Option<&Role> {
        self.reservations.last().map(Reservation::role)
    }

    pub fn is_usable_by(&self, role: &Role) -> bool {
        self.role().is_none_or(|owner| role.is_within(owner))
    }

    /// Whether it is unreserved and not revocable. Quota hands out and holds back only these.
    pub fn is_plain(&self) -> bool {
        self.reservations.is_empty() && !self.revocable
    }

    /// Whether a resource of this kind is taken whole or not at all.
    pub fn is_indivisible(&self) -> bool {
        // Without an id, RAW is a pool of storage from which any amount can be cut.
        let is_raw_device = |s: &Source| s.medium == Medium::Raw && !s.id.is_empty();
        !self.adds_up() || self.source.as_ref().is_some_and(is_raw_device)
    }

    /// Whether two resources of this kind merge into one. A RAW disk with an id does, although it
    /// is indivisible: a snapshot of release 0.1 may hold parts of one, which must not be free twice.
    pub fn adds_up(&self) -> bool {
        let is_exclusive = |s: &Source| matches!(s.medium, Medium::Mount | Medium::Block);
        self.volume.is_none() && !self.source.as_ref().is_some_and(is_exclusive)
    }
}
