//! Parts of named devices.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Quantity, Resource, Resources};

/// A part of one device, such as half of the GPU `a`. It is accounting, and isolates nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fraction {
    /// A set with one member.
    pub(crate) device: Resource,
    pub(crate) amount: Quantity,
}

impl Fraction {
    /// The name of the set, such as `gpu`.
    pub fn name(&self) -> &str {
        self.device.name()
    }

    /// The member of the set, such as `a`.
    pub fn member(&self) -> &str {
        self.device.members().next().unwrap_or_default()
    }

    /// How much of the device it is, which is less than 1, to a millionth.
    pub fn amount(&self) -> Quantity {
        self.amount
    }
}

/// One task's fractions. Most tasks have none, so the list is one pointer wide.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Fractions(Option<Arc<Vec<Fraction>>>);

/// Fractions as the event log spells them: amounts by name and then by member.
pub(crate) type NamedFractions = BTreeMap<String, BTreeMap<String, Quantity>>;

impl From<Vec<Fraction>> for Fractions {
    fn from(fractions: Vec<Fraction>) -> Self {
        Self((!fractions.is_empty()).then(|| Arc::new(fractions)))
    }
}

impl Fractions {
    /// Each fraction's device and amount, as they are stored.
    pub fn by_device(&self) -> Vec<(Resources, Quantity)> {
        self.iter().map(|fraction| (fraction.device.clone().into(), fraction.amount)).collect()
    }

    pub fn named(&self) -> NamedFractions {
        let mut named = NamedFractions::new();
        for fraction in self.iter() {
            named
                .entry(fraction.name().into())
                .or_default()
                .insert(fraction.member().into(), fraction.amount);
        }
        named
    }
}

impl std::ops::Deref for Fractions {
    type Target = [Fraction];

    #[inline]
    fn deref(&self) -> &[Fraction] {
        self.0.as_ref().map_or(&[], |fractions| fractions)
    }
}
