//! Resources in a form that can always be read back.

use serde::{Deserialize, Serialize};

use super::members::Members;
use super::{Resource, Resources, Value};
use crate::Limits;

/// Resources that the allocator has added up or cut, in pieces that are each within the limits on
/// input. Ports can fragment past those.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pieces(Vec<Resources>);

impl Pieces {
    pub fn of(resources: &Resources) -> Self {
        if resources.check().is_ok() {
            return Self(vec![resources.clone()]);
        }
        let pieces = |resource: &Resource| -> Vec<Resources> {
            let spans: Vec<_> = resource.value.spans().collect();
            let ranges = spans.chunks(Limits::ITEMS).map(|c| Value::Ranges(c.into()));
            let members = Vec::from_iter(resource.value.members().cloned());
            let sets =
                members.chunks(Limits::ITEMS).map(|c| Value::Set(Members::from_sorted(c.into())));
            let scalar = Some(resource.value.clone()).filter(|v| matches!(v, Value::Scalar(_)));
            let values = ranges.chain(sets).chain(scalar);
            values.map(|value| resource.with_value(value).into()).collect()
        };
        Self(resources.iter().flat_map(pieces).collect())
    }

    #[cfg(feature = "snapshot")]
    pub fn sum(&self) -> Resources {
        match &self.0[..] {
            [whole] => whole.clone(),
            pieces => Resources::sum(pieces.iter().flatten().cloned().collect()),
        }
    }
}
