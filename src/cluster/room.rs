//! What tasks can take of one agent, and what one task has taken.

use std::borrow::Cow;
use std::sync::Arc;

use super::Models;
use crate::api::Fractions;
use crate::resources::{
    Amount, Name, Quantity, Resource, Resources, Scratch, THOUSANDTH, UNIT, Value,
};
use crate::{DeviceGroups, Fraction};

/// Tasks do not get revocable resources, volumes, or disks that come only whole.
#[inline]
pub(crate) fn is_for_tasks(item: &Resource) -> bool {
    !item.is_revocable() && !item.is_indivisible()
}

/// What one task runs on.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Allotment {
    pub resources: Resources,
    pub fractions: Fractions,
    /// Those of its agent, once the task runs.
    pub models: Models,
}

impl From<Resources> for Allotment {
    #[inline]
    fn from(resources: Resources) -> Self {
        Self { resources, ..Self::default() }
    }
}

impl Allotment {
    #[inline(always)]
    fn with_fractions(&self, as_resource: fn(&Fraction) -> Resource) -> Cow<'_, Resources> {
        match self.fractions.is_empty() {
            true => Cow::Borrowed(&self.resources),
            false => Cow::Owned(self.sum_with_fractions(as_resource)),
        }
    }

    #[inline(never)]
    fn sum_with_fractions(&self, as_resource: fn(&Fraction) -> Resource) -> Resources {
        let mut items = Scratch::new();
        self.resources.iter().for_each(|item| items.push(item.clone()));
        self.fractions.iter().for_each(|part| items.push(as_resource(part)));
        Resources::sum(items)
    }

    pub fn new(resources: Resources, fractions: Vec<Fraction>) -> Self {
        Self { fractions: fractions.into(), ..resources.into() }
    }

    /// The same, counted under the `models` of an agent too.
    pub fn on(&self, models: &Models) -> Self {
        Self { models: models.clone(), ..self.clone() }
    }

    /// What counts toward shares and quota.
    #[inline]
    pub fn charged(&self) -> Cow<'_, Resources> {
        self.models.count_in(self.held())
    }

    /// What it has, with each fraction as a scalar.
    #[inline]
    pub fn held(&self) -> Cow<'_, Resources> {
        self.with_fractions(|fraction| fraction.device.with_value(Value::Scalar(fraction.amount)))
    }

    /// Whether the two plainly count the same, whichever devices they have.
    #[inline]
    pub fn is_charged_like(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|all| all.resources.iter().map(|item| (&item.kind, item.amount())));
        self.fractions.is_empty()
            && other.fractions.is_empty()
            && self.models == other.models
            && ours.eq(theirs)
    }

    /// What is not free for others, in whole or in part, while the task runs.
    pub fn occupied(&self) -> Cow<'_, Resources> {
        self.with_fractions(|fraction| fraction.device.clone())
    }

    /// The same as a list, which is quicker than their sum. A device may come besides others of its kind.
    pub fn occupied_items(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().chain(self.fractions.iter().map(|part| &part.device))
    }

    /// What it [has](Self::held) as a list, likewise.
    pub fn held_items(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        let parts = self.fractions.iter().map(|part| (&part.device, part.amount.amount()));
        self.resources.iter().map(|item| (item, item.amount())).chain(parts)
    }

    /// How much of `name` its end may free. That is a whole device for a part of one.
    pub fn freed(&self, name: &Name) -> Amount {
        let shared = self.fractions.iter().filter(|part| part.device.kind.name == *name);
        self.resources.amount(name) + UNIT * shared.count() as Amount
    }

    /// The plain amounts that a task would ask for to get as much.
    pub fn as_asked(&self) -> Resources {
        let held = self.held();
        let amounts =
            held.iter().filter_map(|item| Resource::scalar(item.name(), item.quantity()).ok());
        Resources::sum(amounts.collect())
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

/// The devices of one agent that tasks share, each with how much of it they use. Such a device is
/// not among the free resources, so it is neither offered nor given whole. A clone shares its storage.
#[derive(Debug, Clone, Default)]
pub(crate) struct SharedDevices(Option<Arc<Vec<Fraction>>>);

impl PartialEq for SharedDevices {
    fn eq(&self, other: &Self) -> bool {
        self.all() == other.all()
    }
}

impl SharedDevices {
    pub fn is_empty(&self) -> bool {
        self.all().is_empty()
    }

    #[inline]
    fn all(&self) -> &[Fraction] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    fn all_mut(&mut self) -> &mut Vec<Fraction> {
        Arc::make_mut(self.0.get_or_insert_default())
    }

    fn find(&self, device: &Resource) -> Result<usize, usize> {
        self.all().binary_search_by(|used| {
            (&used.device.kind, &used.device.value).cmp(&(&device.kind, &device.value))
        })
    }

    /// Enters an allotment's fractions. Returns what leaves the free resources with it.
    pub fn take<'a>(&mut self, allotment: &'a Allotment) -> Cow<'a, Resources> {
        let mut whole = Cow::Borrowed(&allotment.resources);
        for fraction in allotment.fractions.iter() {
            match self.find(&fraction.device) {
                Ok(at) => {
                    let used = &mut self.all_mut()[at].amount;
                    *used = used.plus(fraction.amount);
                }
                Err(at) => {
                    self.all_mut().insert(at, fraction.clone());
                    whole.to_mut().add(&fraction.device.clone().into());
                }
            }
        }
        whole
    }

    /// The inverse of [`take`](Self::take).
    pub fn give_back<'a>(&mut self, allotment: &'a Allotment) -> Cow<'a, Resources> {
        let mut whole = Cow::Borrowed(&allotment.resources);
        for fraction in allotment.fractions.iter() {
            let at = self.find(&fraction.device).expect("the fraction was taken");
            let all = self.all_mut();
            all[at].amount = all[at].amount.minus(fraction.amount);
            if all[at].amount == Quantity::ZERO {
                whole.to_mut().add(&all.remove(at).device.into());
            }
        }
        whole
    }
}

/// What is free on an agent, as a value that plans can change without touching the agent.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Room {
    pub free: Resources,
    pub shared: SharedDevices,
    /// What the agent holds beyond its total. Resources that come back make up for this first.
    pub excess: Resources,
    pub groups: DeviceGroups,
}

impl From<Resources> for Room {
    #[inline]
    fn from(free: Resources) -> Self {
        Self { free, ..Self::default() }
    }
}

fn has_device(resources: &Resources, device: &Resource) -> bool {
    resources.iter().any(|item| item.kind == device.kind && item.value.contains(&device.value))
}

impl Room {
    /// What a task gets that takes at most `amount` of a free `item`.
    #[inline]
    pub fn pick(&self, item: &Resource, amount: Amount) -> Value {
        let linked = item.value.as_set().filter(|_| !self.groups.is_empty()).and_then(|free| {
            let count = usize::try_from(amount / UNIT).unwrap_or(usize::MAX);
            let picked =
                self.groups.pick(&item.kind.name, &Vec::from_iter(free.iter().cloned()), count);
            Some(Value::Set(free.part(picked?)))
        });
        linked.unwrap_or_else(|| item.value.lowest(amount))
    }

    /// Each shared device of this name that the agent still has, with how much of it is unused.
    pub fn holes(&self, name: &Name) -> impl Iterator<Item = (&Resource, Amount)> {
        let named = self.shared.all().iter().filter(move |used| used.device.kind.name == *name);
        let present = named.filter(|used| !has_device(&self.excess, &used.device));
        present.map(|used| (&used.device, (UNIT - used.amount.amount()).max(0)))
    }

    /// How much of `name` one task of any role could take at most: all that is free, and the largest
    /// hole in a shared device. Also whether that is one unreserved scalar or nothing, so that the
    /// amount says all about it.
    #[inline]
    pub fn measure(&self, name: &Name) -> (Amount, bool) {
        let items = self.free.iter().filter(|item| item.kind.name == *name && is_for_tasks(item));
        let hole = self.holes(name).map(|hole| hole.1).max();
        items.fold((hole.unwrap_or(0), hole.is_none()), |(amount, is_plain), item| {
            (amount + item.amount(), is_plain && item.is_plain_scalar())
        })
    }

    /// Whether all that is free of `name` is unreserved devices, which can then be counted by its amount.
    pub fn has_only_devices(&self, name: &Name) -> bool {
        let mut items = self.free.iter().filter(|item| item.kind.name == *name);
        items.all(|item| matches!(item.value, Value::Set(_)) && item.kind.is_plain())
    }

    /// How much of one device is unused.
    pub fn unused_of(&self, device: &Resource) -> Amount {
        let hole = || self.holes(&device.kind.name).find(|hole| hole.0 == device);
        if has_device(&self.free, device) { UNIT } else { hole().map_or(0, |hole| hole.1) }
    }

    pub fn contains(&self, allotment: &Allotment) -> bool {
        let fits =
            |Fraction { device, amount }: &Fraction| self.unused_of(device) >= amount.amount();
        self.free.contains(&allotment.resources) && allotment.fractions.iter().all(fits)
    }

    /// Takes an allotment out. What is not free is added to the excess.
    pub fn take(&mut self, allotment: &Allotment) {
        let whole = self.shared.take(allotment);
        if !self.free.contains(&whole) {
            self.excess.add(&whole.minus(&self.free));
        }
        self.free.subtract(&whole);
    }

    /// Takes out allotments that may overlap. A room can owe a device only once, so a part of one that another
    /// takes whole is left out. It would otherwise come back with the task that holds the device now.
    pub fn take_all(&mut self, allotments: &[&Allotment]) {
        let is_left = |part: &&Fraction| {
            !allotments.iter().any(|other| has_device(&other.resources, &part.device))
        };
        for allotment in allotments {
            match allotment.fractions.iter().all(|part| is_left(&part)) {
                true => self.take(allotment),
                false => {
                    let parts = allotment.fractions.iter().filter(is_left).cloned();
                    self.take(&Allotment::new(allotment.resources.clone(), parts.collect()));
                }
            }
        }
    }

    /// The inverse of [`take`](Self::take).
    pub fn give_back(&mut self, allotment: &Allotment) {
        let whole = self.shared.give_back(allotment);
        if self.excess.is_empty() {
            return self.free.add(&whole);
        }
        self.free.add(&whole.minus(&self.excess));
        self.excess.subtract(&whole);
    }

    /// The excess as quota counts it. Of a shared device that is gone, tasks hold only their parts.
    pub fn held_beyond_total(&self) -> Resources {
        let gone = self.shared.all().iter().filter(|used| has_device(&self.excess, &used.device));
        let parts = Allotment::new(Resources::default(), gone.cloned().collect());
        self.excess.minus(&parts.occupied()).plus(&parts.held())
    }

    /// Whether no device is shared, and the agent holds no more than it has.
    pub fn is_ordinary(&self) -> bool {
        self.shared.is_empty() && self.excess.is_empty()
    }

    /// Keeps only what `other` has too.
    pub fn narrow_to(&mut self, other: &Self) {
        let used_in = |room: &Self, device: &Resource| match room.shared.find(device) {
            _ if has_device(&room.excess, device) => None,
            Ok(at) => Some(room.shared.all()[at].amount),
            Err(_) => has_device(&room.free, device).then_some(Quantity::ZERO),
        };
        let mut shared = SharedDevices::default();
        for Fraction { device, .. } in self.shared.all().iter().chain(other.shared.all()) {
            if let (Err(at), Some((ours, theirs))) =
                (shared.find(device), used_in(self, device).zip(used_in(other, device)))
            {
                shared
                    .all_mut()
                    .insert(at, Fraction { device: device.clone(), amount: ours.max(theirs) });
            }
        }
        self.shared = shared;
        if !other.free.contains(&self.free) {
            self.free.subtract(&self.free.minus(&other.free));
        }
    }
}

/// An amount that the index has stored.
#[inline]
pub(crate) fn widen(thousandths: u64) -> Amount {
    Amount::from(thousandths) * THOUSANDTH
}

/// An amount as the index stores it: in thousandths, rounded down. A larger one is more than any task can ask for.
#[inline]
pub(crate) fn saturate(amount: Amount) -> u64 {
    Quantity::saturating(amount).thousandths()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_device_that_is_taken_whole_and_in_part_has_no_hole_once_it_is_free() {
        let device: Resources = "gpu:{g0}".parse().unwrap();
        let quarter =
            Fraction { device: device.items()[0].clone(), amount: Quantity::from_thousandths(250) };
        let (whole, part) =
            (Allotment::from(device), Allotment::new(Resources::default(), vec![quarter]));
        for booked in [[&whole, &part], [&part, &whole]] {
            let mut room = Room::default();
            room.take_all(&booked);
            room.give_back(&whole);
            assert_eq!(room, Room::default());
        }
    }
}
