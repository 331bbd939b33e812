//! What tasks can take of one agent, and what one task has taken.

use std::borrow::Cow;

use crate::resources::{Amount, Name, Quantity, Resource, Resources, Value};

/// Tasks do not get revocable resources, volumes, or disks that come only whole.
#[inline]
pub(crate) fn is_for_tasks(item: &Resource) -> bool {
    !item.is_revocable() && !item.is_indivisible()
}

/// What one task runs on.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Allotment {
    pub resources: Resources,
}

impl From<Resources> for Allotment {
    fn from(resources: Resources) -> Self {
        Self { resources }
    }
}

impl Allotment {
    /// What counts toward shares and quota.
    #[inline]
    pub fn charged(&self) -> Cow<'_, Resources> {
        Cow::Borrowed(&self.resources)
    }

    /// What is not free for others, in whole or in part, while the task runs.
    pub fn occupied(&self) -> Cow<'_, Resources> {
        Cow::Borrowed(&self.resources)
    }

    /// What counts toward shares and quota as scalars, so that it adds up across agents.
    pub fn amounts(&self) -> Resources {
        let charged = self.charged();
        if charged.iter().all(|item| matches!(item.value, Value::Scalar(_))) {
            return charged.into_owned();
        }
        let count = |item: &Resource| item.with_value(Value::Scalar(item.quantity()));
        Resources::sum(charged.iter().map(count).collect())
    }
}

/// What is free on an agent, as a value that plans can change without touching the agent.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Room {
    pub free: Resources,
    /// What the agent holds beyond its total. Resources that come back make up for this first.
    pub excess: Resources,
}

impl From<Resources> for Room {
    fn from(free: Resources) -> Self {
        Self { free, ..Self::default() }
    }
}

impl Room {
    /// How much of `name` there is for tasks of any role, and whether that is one unreserved
    /// scalar or nothing, so that the amount says all about it.
    #[inline]
    pub fn measure(&self, name: &Name) -> (Amount, bool) {
        let items = self.free.iter().filter(|item| item.kind.name == *name && is_for_tasks(item));
        items.fold((0, true), |(amount, is_plain), item| {
            (amount + item.amount(), is_plain && item.is_plain_scalar())
        })
    }

    pub fn contains(&self, allotment: &Allotment) -> bool {
        self.free.contains(&allotment.resources)
    }

    /// Takes an allotment out. What is not free is added to the excess.
    pub fn take(&mut self, allotment: &Allotment) {
        if !self.free.contains(&allotment.resources) {
            self.excess.add(&allotment.resources.minus(&self.free));
        }
        self.free.subtract(&allotment.resources);
    }

    /// The inverse of [`take`](Self::take).
    pub fn give_back(&mut self, allotment: &Allotment) {
        self.free.add(&allotment.resources.minus(&self.excess));
        if !self.excess.is_empty() {
            self.excess.subtract(&allotment.resources);
        }
    }

    /// Hides resources that are kept for someone else.
    pub fn withhold(&mut self, kept: &Resources) {
        self.free = self.free.minus(kept);
    }
}

/// An amount as the index stores it. A larger one is more than any task can ask for.
pub(crate) fn saturate(amount: Amount) -> u64 {
    Quantity::saturating(amount).thousandths()
}
