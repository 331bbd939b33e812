//! A collection of resources, and its arithmetic.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::quantity::{Amount, too_large};
use super::value::{Type, Value};
use super::{Name, Quantity, Resource};
use crate::Limits;
use crate::error::{Error, ErrorKind, Result, check_limit};

/// Scalars, ranges and sets in canonical order. A clone shares its storage.
///
/// It parses from text or from Mesos's JSON array, and prints as text where text can say it.
///
/// ```
/// use fairshard::Resources;
///
/// let agent: Resources = "mem:4096; cpus:8; cpus(ads):2; gpu:{u1,u2}".parse()?;
/// let task: Resources = "cpus:1.5;gpu:{u1}".parse()?;
/// assert_eq!(agent.checked_sub(&task)?.to_string(), "cpus:6.5;cpus(ads):2;gpu:{u2};mem:4096");
/// assert_eq!(agent.quantity("cpus"), 10.into());
/// # Ok::<(), fairshard::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Resources(Option<Arc<[Resource]>>);

/// A list in which resources are put together. Those of a usual agent fit without allocating.
pub(crate) type Scratch = SmallVec<[Resource; 8]>;

impl Resources {
    /// Adds `items` up. Fails if one name has two types, or past a [limit](Limits).
    pub fn new(items: impl IntoIterator<Item = Resource>) -> Result<Self> {
        let items: Scratch = items.into_iter().collect();
        check_limit("resources", items.len(), Limits::ITEMS)?;
        let sum = Self::sum(items);
        sum.check().map(|()| sum)
    }

    /// Fails unless the value would be accepted as input.
    pub(crate) fn check(&self) -> Result<()> {
        check_limit("resources", self.items().len(), Limits::ITEMS)?;
        for resource in self {
            check_limit("ranges", resource.value.spans().count(), Limits::ITEMS)?;
            check_limit("set members", resource.value.members().count(), Limits::ITEMS)?;
        }
        for run in self.items().chunk_by(|a, b| a.kind.name == b.kind.name) {
            let (name, first) = (run[0].name(), run[0].value.type_of());
            if let Some(other) = run.iter().map(|r| r.value.type_of()).find(|&t| t != first) {
                return Err(Error::invalid(format_args!("{name} is both {first} and {other}")));
            }
            let amount: Amount = run.iter().map(Resource::amount).sum();
            if first == Type::Scalar && amount > Quantity::MAX_SCALAR.amount() {
                return Err(too_large(format_args!("the sum of {name}")));
            }
        }
        Ok(())
    }

    /// The resources in canonical order: by name, then by role.
    pub fn iter(&self) -> std::slice::Iter<'_, Resource> {
        self.items().iter()
    }

    /// Whether there is nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// How much there is of `name`, reserved or not. Ports and set members count one each.
    pub fn quantity(&self, name: &str) -> Quantity {
        Quantity::saturating(self.iter().filter(|r| r.name() == name).map(Resource::amount).sum())
    }

    /// Whether all of `other` is here, with the same reservations.
    pub fn contains(&self, other: &Self) -> bool {
        self.is_same(other)
            || pairs(self, other).all(|pair| match pair {
                (Some(ours), Some(theirs)) => ours.can_give(theirs),
                (_, theirs) => theirs.is_none(),
            })
    }

    /// Those resources that `keep` accepts.
    #[must_use]
    pub fn filter(&self, mut keep: impl FnMut(&Resource) -> bool) -> Self {
        let mut kept = SmallVec::<[_; 8]>::new();
        self.iter().filter(|resource| keep(resource)).for_each(|resource| kept.push(resource));
        if kept.len() == self.items().len() {
            return self.clone();
        }
        Self::counted(kept.len(), kept.iter().copied().cloned())
    }

    /// The sum. Fails as [`new`](Self::new) does.
    pub fn checked_add(&self, other: &Self) -> Result<Self> {
        Self::new(self.iter().chain(other).cloned())
    }

    /// What is left without `other`. Fails, naming what is missing, unless all of it is here.
    pub fn checked_sub(&self, other: &Self) -> Result<Self> {
        self.require(other)?;
        Ok(self.minus(other))
    }

    pub(crate) fn require(&self, other: &Self) -> Result<()> {
        if self.contains(other) {
            return Ok(());
        }
        let missing: Vec<_> = pairs(self, other)
            .filter_map(|(ours, theirs)| theirs.filter(|t| !ours.is_some_and(|o| o.can_give(t))))
            .collect();
        let is_missing = |r: &Resource| missing.iter().any(|m| m.kind.name == r.kind.name);
        let (wanted, here) = (other.filter(is_missing), self.filter(is_missing));
        let message = match here.is_empty() {
            true => format!("{wanted} is named, but there is none"),
            false => format!("{wanted} is named, but there is only {here}"),
        };
        Err(Error::new(ErrorKind::Insufficient, message))
    }

    pub(crate) fn items(&self) -> &[Resource] {
        self.0.as_deref().unwrap_or_default()
    }

    /// Whether the two share their storage, which implies that they are equal.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self.items(), other.items())
    }

    pub(crate) fn amount(&self, name: &Name) -> Amount {
        self.iter().filter(|r| r.kind.name == *name).map(Resource::amount).sum()
    }

    fn from_sorted(mut items: Scratch) -> Self {
        items.retain(|item| !item.value.is_empty());
        Self::counted(items.len(), items.into_iter())
    }

    /// Collects exactly `count` items. An iterator of known length lets `Arc` allocate only once.
    fn counted(count: usize, mut items: impl Iterator<Item = Resource>) -> Self {
        Self((count > 0).then(|| (0..count).map(|_| items.next().expect("counted")).collect()))
    }

    /// Adds up resources without checking limits or types, so they must come from checked values.
    pub(crate) fn sum(mut items: Scratch) -> Self {
        items.sort_by(Resource::order);
        let adds_up = |a: &Resource, b: &Resource| a.order(b).is_eq() && a.kind.adds_up();
        if items.windows(2).any(|pair| adds_up(&pair[0], &pair[1])) {
            let add = |run: &[Resource]| {
                run[0].with_value(Value::sum(&run[0].value, run[1..].iter().map(|r| &r.value)))
            };
            items = items.chunk_by(adds_up).map(add).collect();
        }
        Self::from_sorted(items)
    }

    pub(crate) fn plus(&self, other: &Self) -> Self {
        if self.is_empty() || other.is_empty() {
            return Self(self.0.clone().or_else(|| other.0.clone()));
        }
        let mut items = Scratch::new();
        for pair in pairs(self, other) {
            match pair {
                (Some(a), Some(b)) if a.kind.adds_up() => {
                    let mut sum = a.clone();
                    sum.value.add(&b.value);
                    items.push(sum);
                }
                (a, b) => a.into_iter().chain(b).for_each(|item| items.push(item.clone())),
            }
        }
        Self::from_sorted(items)
    }

    /// Amounts stop at zero, and a resource that does not add up goes only if it is named whole.
    pub(crate) fn minus(&self, other: &Self) -> Self {
        if other.is_empty() {
            return self.clone();
        }
        let left = pairs(self, other).filter_map(|pair| match pair {
            (Some(a), Some(b)) => Some(a.with_value(a.value.minus(&b.value))),
            (a, _) => a.cloned(),
        });
        Self::from_sorted(left.collect())
    }

    pub(crate) fn add(&mut self, other: &Self) {
        if self.items().len() < other.items().len() {
            // Adding in place needs every kind to be there already, which is likelier for the longer list.
            let mut sum = other.clone();
            *self = if sum.adjust(self, Value::add) { sum } else { self.plus(other) };
        } else if !self.adjust(other, Value::add) {
            *self = self.plus(other);
        }
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        if self.is_same(other) {
            self.0 = None;
            return;
        }
        match self.adjust(other, Value::subtract) {
            true => self.drop_empty(),
            false => *self = self.minus(other),
        }
    }

    /// Cuts each resource down to the amount that `amount` gives for its index, keeping the lowest
    /// ports and members. `None` keeps a resource whole.
    pub(crate) fn lowest(&self, amount: impl Fn(usize) -> Option<Amount>) -> Self {
        let all = || self.iter().enumerate().map(|(index, item)| (item, amount(index)));
        if all().all(|(item, amount)| amount.is_none_or(|amount| amount >= item.amount())) {
            return self.clone();
        }
        let kept = || all().filter(|entry| entry.1 != Some(0));
        let part = |(item, amount): (&Resource, Option<Amount>)| {
            item.with_value(amount.map_or_else(|| item.value.clone(), |a| item.value.lowest(a)))
        };
        Self::counted(kept().count(), kept().map(part))
    }

    /// The same, with the value that `new` gives for some indexes. None may be empty.
    #[inline]
    pub(crate) fn with_values(&self, mut new: impl FnMut(usize) -> Option<Value>) -> Self {
        let changed = |(index, item): (usize, &Resource)| {
            item.with_value(new(index).unwrap_or_else(|| item.value.clone()))
        };
        Self((!self.is_empty()).then(|| self.iter().enumerate().map(changed).collect()))
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        crate::prefetch::counts(self.items());
        crate::prefetch::line(self.items().as_ptr());
        crate::prefetch::end(self.items());
    }

    /// What a task asks for, with each part of a device to a millionth, as it was written.
    #[doc(hidden)]
    #[must_use]
    pub fn with_exact_parts(&self) -> Self {
        self.with_scalars(|item, quantity| {
            let is_part = item.kind.name.is_device() && quantity.rounded() < Quantity::from(1);
            if is_part { quantity.as_written() } else { quantity.rounded() }
        })
    }

    /// The same with each scalar to a thousandth.
    pub(crate) fn rounded(&self) -> Self {
        self.with_scalars(|_, quantity| quantity.rounded())
    }

    fn with_scalars(&self, change: impl Fn(&Resource, Quantity) -> Quantity) -> Self {
        let changed = |item: &Resource| match item.value {
            Value::Scalar(old) => Some(change(item, old)).filter(|new| *new != old),
            _ => None,
        };
        let mut new = self.clone();
        if self.iter().any(|item| changed(item).is_some()) {
            new.set_scalars(changed);
        }
        new
    }

    /// Replaces the value of each resource for which `quantity` returns a new one.
    pub(crate) fn set_scalars(&mut self, quantity: impl Fn(&Resource) -> Option<Quantity>) {
        for item in self.0.iter_mut().flat_map(Arc::make_mut) {
            if let Some(quantity) = quantity(item) {
                item.value = Value::Scalar(quantity);
            }
        }
        self.drop_empty();
    }

    fn drop_empty(&mut self) {
        if self.iter().any(|item| item.value.is_empty()) {
            *self = self.filter(|item| !item.value.is_empty());
        }
    }

    /// Combines each value of `other` into the resource of the same kind, in place. If one has no
    /// such resource, it changes nothing and returns false.
    fn adjust(&mut self, other: &Self, combine: impl Fn(&mut Value, &Value)) -> bool {
        let Some(items) = self.0.as_mut().filter(|_| !other.is_empty()) else { return false };
        let mut places = SmallVec::<[usize; 8]>::new();
        let mut ours = items.iter().enumerate();
        for theirs in other {
            match ours.find(|(_, item)| item.kind == theirs.kind) {
                Some((place, item))
                    if item.kind.adds_up() && item.value.type_of() == theirs.value.type_of() =>
                {
                    places.push(place);
                }
                _ => return false,
            }
        }
        let items = Arc::make_mut(items);
        for (place, theirs) in places.iter().copied().zip(other) {
            combine(&mut items[place].value, &theirs.value);
        }
        true
    }

    /// Its text form, if it has one. A large round prints little else, so it is written without the
    /// slower `fmt`.
    pub(super) fn to_text(&self) -> Option<String> {
        let mut text = String::with_capacity(256);
        for resource in self {
            if !text.is_empty() {
                text.push(';');
            }
            resource.has_text_form().then(|| resource.write_text(&mut text))?;
        }
        Some(text)
    }
}

/// Walks two collections in step, pairing the resources that are equal in the canonical order.
fn pairs<'a>(
    a: &'a Resources,
    b: &'a Resources,
) -> impl Iterator<Item = (Option<&'a Resource>, Option<&'a Resource>)> {
    let (mut a, mut b) = (a.items(), b.items());
    std::iter::from_fn(move || {
        let order = match (a.first(), b.first()) {
            (Some(x), Some(y)) => x.order(y),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (None, None) => return None,
        };
        let left = if order.is_le() { a.split_off_first() } else { None };
        let right = if order.is_ge() { b.split_off_first() } else { None };
        Some((left, right))
    })
}

impl From<Resource> for Resources {
    fn from(resource: Resource) -> Self {
        Self::from_sorted(smallvec::smallvec![resource])
    }
}

impl<'a> IntoIterator for &'a Resources {
    type Item = &'a Resource;
    type IntoIter = std::slice::Iter<'a, Resource>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_text() {
            Some(text) => f.write_str(&text),
            None => f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?),
        }
    }
}

impl fmt::Debug for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{self}`")
    }
}
