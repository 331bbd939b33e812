//! Operations that change what resources are, and not how much there is.

use serde::{Deserialize, Serialize};

use super::bundle::Scratch;
use super::{Resource, Resources};
use crate::error::{Error, Quoted, Result};

/// A change to an agent's reservations or volumes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", content = "resources", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Operation {
    /// Pushes one dynamic reservation. Names the result.
    Reserve(Resources),
    /// Pops one dynamic reservation. Names what it undoes.
    Unreserve(Resources),
    /// Makes volumes of reserved disk. Names the result.
    CreateVolume(Resources),
    /// Turns volumes back into reserved disk. Names what it undoes.
    DestroyVolume(Resources),
}

impl Operation {
    pub(crate) fn resources(&self) -> &Resources {
        let (Self::Reserve(resources)
        | Self::Unreserve(resources)
        | Self::CreateVolume(resources)
        | Self::DestroyVolume(resources)) = self;
        resources
    }

    /// Returns the resources that the operation consumes, and those that it produces from them.
    pub(crate) fn conversion(&self) -> Result<(Resources, Resources)> {
        let undone = |named: &Resources, undo: fn(&Resource) -> Result<Resource>| {
            named.iter().map(undo).collect::<Result<Scratch>>().map(Resources::sum)
        };
        Ok(match self {
            Self::Reserve(named) => (undone(named, unreserved)?, named.clone()),
            Self::Unreserve(named) => (named.clone(), undone(named, unreserved)?),
            Self::CreateVolume(named) => (undone(named, bare_disk)?, named.clone()),
            Self::DestroyVolume(named) => (named.clone(), undone(named, bare_disk)?),
        })
    }
}

fn unreserved(resource: &Resource) -> Result<Resource> {
    let fault = match resource.reservations().last() {
        _ if resource.volume_id().is_some() => "is a volume, whose reservation cannot change",
        _ if resource.is_revocable() => "is revocable, and cannot be reserved",
        Some(top) if top.is_dynamic() => {
            return resource.changed(|identity| drop(identity.reservations.pop()));
        }
        _ => "has no dynamic reservation",
    };
    Err(Error::invalid(format_args!("{resource:?} {fault}")))
}

fn bare_disk(resource: &Resource) -> Result<Resource> {
    if resource.volume_id().is_none() {
        return Err(Error::invalid(format_args!("{resource:?} is not a volume")));
    }
    resource.changed(|identity| (identity.volume, identity.shared) = (None, false))
}

/// Fails if two volumes of one role in an agent's `total` have the same id.
pub(crate) fn check_volume_ids(total: &Resources) -> Result<()> {
    let mut ids: Vec<_> = total.iter().filter_map(|r| Some((r.volume_id()?, r.role()?))).collect();
    ids.sort_unstable();
    match ids.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(&[(id, role), _]) => {
            Err(Error::invalid(format_args!("role {role} already has a volume {}", Quoted(id))))
        }
        _ => Ok(()),
    }
}
