//! The further names that an agent's devices count under, such as `gpu/h100` for its `gpu`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::groups::value_of;
use super::{Admission, Bits, Cluster};
use crate::resources::{Facts, Name, Resource, Resources, Value};

/// For each name in `quota_by` that an agent has the attribute for: one of it under its further name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Models(Option<Arc<Vec<(Name, Resource)>>>);

impl Models {
    pub fn of(facts: &Facts, quota_by: &BTreeMap<String, String>) -> Self {
        let entry = |(name, attribute): (&String, &String)| {
            let further = Name::sanitised(&format!("{name}/{}", value_of(facts, attribute)?));
            Some((Name::new(name).ok()?, Resource::scalar(&further, 1).ok()?))
        };
        let entries = Vec::from_iter(quota_by.iter().filter_map(entry));
        Self((!entries.is_empty()).then(|| Arc::new(entries)))
    }

    /// Each name with its further name.
    pub fn names(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().flat_map(|all| all.iter()).map(|(name, one)| (name, &one.kind.name))
    }

    /// The `resources` with what they count as besides.
    #[inline(always)]
    pub fn count_in<'a>(&self, resources: Cow<'a, Resources>) -> Cow<'a, Resources> {
        if self.0.is_none() { resources } else { Cow::Owned(self.with_further(&resources)) }
    }

    #[inline(never)]
    fn with_further(&self, resources: &Resources) -> Resources {
        let entries = self.0.as_deref().map_or(&[][..], Vec::as_slice);
        let further = resources.iter().filter_map(|item| {
            let (_, one) = entries.iter().find(|(name, _)| *name == item.kind.name)?;
            let amount = Value::Scalar(item.quantity());
            match item.kind.is_plain() {
                true => Some(one.with_value(amount)),
                false => item.with_value(amount).renamed(&one.kind.name).ok(),
            }
        });
        Resources::sum(further.chain(resources.iter().cloned()).collect())
    }
}

impl Cluster {
    #[inline]
    pub fn has_quota_by_model(&self) -> bool {
        !self.quota_by.is_empty()
    }

    /// The models that an agent with these facts has.
    pub fn models_of(&self, facts: &Facts) -> Models {
        Models::of(facts, &self.quota_by)
    }

    /// The models that a task could get which asks for some `names`, in order. There are none if quota
    /// counts none of the names by model.
    pub fn models_for(&self, admission: &Admission, names: &[&Name]) -> Vec<Models> {
        let is_counted = |name: &&&Name| self.quota_by.contains_key(name.as_str());
        let counted = Vec::from_iter(names.iter().filter(is_counted));
        if counted.is_empty() {
            return Vec::new();
        }
        let mut agents = Bits::default();
        for (_, devices, having) in self.masks.devices.iter() {
            if counted.iter().all(|name| !name.is_device() || devices.contains(name)) {
                agents.insert_all(having);
            }
        }
        agents.retain_all(&self.admitted(admission));
        let found = self.masks.models.iter().filter(|(.., having)| having.intersects(&agents));
        let mut found = Vec::from_iter(found.map(|(_, models, _)| models.clone()));
        found.sort_by(|a, b| a.names().cmp(b.names()));
        found
    }
}
