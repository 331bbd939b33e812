//! What one task asks for, and what it would take of an agent's room.
//!
//! This is the only place that decides whether a task fits in some resources.

use smallvec::SmallVec;

use crate::cluster::{Allotment, Cluster, Room, is_for_tasks, saturate};
use crate::error::{Error, Result, check_limit};
use crate::resources::{
    Amount, Name, Quantity, Resource, Resources, Role, Scratch, Type, UNIT, Value,
};
use crate::{Fraction, Limits};

/// Amounts by name, each name once.
pub type Needs = SmallVec<[(Name, Amount); 3]>;

/// Whose reservations a task may use, besides what is unreserved: those of a role and its ancestors.
pub type ReservedTo<'a> = Option<&'a Role>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TaskShape {
    /// What is asked of scalars, which is to a thousandth. `needs` has a part of a device exactly.
    resources: Resources,
    all_of: Vec<Name>,
    is_scalars: bool,
    is_open_ended: bool,
    /// The index of the first need that is for a part of a device.
    pub part_of_device: Option<usize>,
    /// The least of each name that an agent must have free.
    pub needs: Needs,
}

#[inline]
pub fn amount_of(needs: &[(Name, Amount)], name: &Name) -> Option<Amount> {
    needs.iter().find(|need| need.0 == *name).map(|need| need.1)
}

/// The need that comes to the greatest part of an agent, and so rules out the most by itself.
pub fn greatest_need<'n>(
    needs: impl Iterator<Item = (&'n Name, Amount)>,
    cluster: &Cluster,
) -> Option<(&'n Name, Amount)> {
    needs.max_by_key(|&(name, need)| {
        (saturate(need) as f64 / saturate(cluster.largest(name)).max(1) as f64).to_bits()
    })
}

fn is_usable(item: &Resource, role: ReservedTo<'_>) -> bool {
    is_for_tasks(item) && item.role().is_none_or(|owner| role.is_some_and(|r| r.is_within(owner)))
}

/// What a task can take of `name`: what is reserved nearest to its role first, and unreserved last.
fn sources<'a>(room: &'a Room, name: &Name, role: ReservedTo<'_>) -> SmallVec<[&'a Resource; 4]> {
    let named = room.free.iter().filter(|item| item.kind.name == *name && is_usable(item, role));
    let mut sources: SmallVec<[_; 4]> = named.collect();
    sources.sort_by_key(|r| std::cmp::Reverse(r.role().map_or(0, |owner| owner.as_str().len())));
    sources
}

/// Moves on through what is `free` past the name that is `wanted`. Returns its item, if there is only one and that is
/// of the very same kind.
#[inline]
fn next_if_plain<'a>(free: &mut &'a [Resource], wanted: &Resource) -> Option<&'a Resource> {
    let is_named = |item: &Resource| item.kind.name == wanted.kind.name;
    let (item, rest) = free[free.iter().position(is_named)?..].split_first()?;
    *free = rest;
    (item.kind == wanted.kind && !rest.first().is_some_and(is_named)).then_some(item)
}

/// How much of `name` is free for a task, apart from shared devices.
fn unshared(name: &Name, room: &Room, role: ReservedTo<'_>) -> Amount {
    let named = room.free.iter().filter(|item| item.kind.name == *name && is_usable(item, role));
    named.map(Resource::amount).sum()
}

fn holes<'a>(
    name: &Name,
    room: &'a Room,
    role: ReservedTo<'_>,
) -> impl Iterator<Item = (&'a Resource, Amount)> {
    room.holes(name).filter(move |hole| is_usable(hole.0, role))
}

/// How much of `name` one task can take of `room` at most.
pub fn usable(name: &Name, room: &Room, role: ReservedTo<'_>) -> Amount {
    unshared(name, room, role) + holes(name, room, role).map(|hole| hole.1).max().unwrap_or(0)
}

/// The fullest device that has `amount` unused and, if that is given, just so many thousandths `unused`.
fn device_for(
    name: &Name,
    amount: Quantity,
    room: &Room,
    role: ReservedTo<'_>,
    unused: Option<u64>,
) -> Option<Fraction> {
    let fitting = holes(name, room, role).filter(|hole| {
        hole.1 >= amount.amount() && unused.is_none_or(|unused| saturate(hole.1) == unused)
    });
    let shared = fitting.min_by_key(|hole| (hole.1, &hole.0.value)).map(|hole| hole.0.clone());
    let whole = || {
        let set =
            sources(room, name, role).into_iter().find(|item| item.value.type_of() == Type::Set)?;
        Some(set.with_value(room.pick(set, UNIT)))
    };
    Some(Fraction { device: shared.or_else(whole)?, amount })
}

/// How many times `room` can meet an ask of `need`, which is under 1.
fn fractions_in(name: &Name, need: Amount, room: &Room, role: ReservedTo<'_>) -> Amount {
    let sources = sources(room, name, role);
    let amount = |of: Type| -> Amount {
        sources.iter().filter(|item| item.value.type_of() == of).map(|item| item.amount()).sum()
    };
    let in_holes: Amount = holes(name, room, role).map(|hole| hole.1 / need).sum();
    amount(Type::Scalar) / Quantity::saturating(need).rounded().amount()
        + amount(Type::Set) / UNIT * (UNIT / need)
        + in_holes
}

impl TaskShape {
    pub fn new(resources: &Resources, all_of: &[String]) -> Result<Self> {
        let is_odd = |r: &&Resource| !r.kind.is_plain() || r.kind.has_disk_fields();
        if let Some(odd) = resources.iter().find(is_odd) {
            return Err(Error::invalid(format_args!(
                "{odd:?} is not a plain amount; a task takes its role's reservations by itself"
            )));
        }
        let names = resources.iter().len() + all_of.len();
        check_limit("resource names", names, Limits::RESOURCE_NAMES)?;
        let all_of: Vec<_> = all_of.iter().map(|name| Name::new(name)).collect::<Result<_>>()?;
        let counted = resources.iter().map(|item| (item.kind.name.clone(), item.amount()));
        let mut needs: Needs = counted.chain(all_of.iter().map(|n| (n.clone(), UNIT))).collect();
        needs.sort();
        let rounded = resources.rounded();
        let is_open_ended = !all_of.is_empty() || rounded != *resources;
        let is_scalars = !is_open_ended && resources.iter().all(Resource::is_plain_scalar);
        let part_of_device = needs.iter().position(|(name, need)| *need < UNIT && name.is_device());
        match needs.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(Error::invalid(format_args!("{} is asked for twice", pair[0].0))),
            None => Ok(Self {
                resources: rounded,
                all_of,
                is_scalars,
                is_open_ended,
                part_of_device,
                needs,
            }),
        }
    }

    pub fn need(&self, name: &Name) -> Option<Amount> {
        amount_of(&self.needs, name)
    }

    #[inline]
    pub fn amounts(&self) -> impl Iterator<Item = (&Name, Amount)> {
        self.needs.iter().map(|(name, need)| (name, *need))
    }

    /// What is asked for, if that is only scalars.
    #[inline]
    pub fn scalars(&self) -> Option<&Resources> {
        self.is_scalars.then_some(&self.resources)
    }

    /// The particular ports and devices that are asked for.
    pub fn exact(&self) -> impl Iterator<Item = &Resource> {
        let items = if self.is_scalars { &[] } else { self.resources.items() };
        items.iter().filter(|item| item.value.type_of() != Type::Scalar)
    }

    /// Whether a task may get other amounts than its [`needs`](Self::needs), depending on its agent.
    pub fn is_open_ended(&self) -> bool {
        self.is_open_ended
    }

    fn wanted(&self, name: &Name) -> Option<&Resource> {
        self.resources.iter().find(|wanted| wanted.kind.name == *name)
    }

    /// The ask for `name`, if a part of one device could meet it.
    fn fraction(&self, name: &Name) -> Option<Quantity> {
        match self.wanted(name)?.value {
            Value::Scalar(amount) if amount.amount() < UNIT => {
                self.need(name).map(Quantity::saturating)
            }
            _ => None,
        }
    }

    /// What one task would take of `room`, if it fits.
    #[inline]
    pub fn take(&self, room: &Room, role: ReservedTo<'_>) -> Option<Allotment> {
        self.take_from_hole(room, role, None)
    }

    /// As [`take`](Self::take). A fraction comes from a device that has so many thousandths `unused`.
    #[inline]
    pub fn take_from_hole(
        &self,
        room: &Room,
        role: ReservedTo<'_>,
        unused: Option<(&Name, u64)>,
    ) -> Option<Allotment> {
        if let Some(resources) = self.take_plainly(room) {
            return Some(resources.into());
        }
        let (mut taken, mut fractions) = (Scratch::new(), Vec::new());
        for (name, _) in &self.needs {
            let before = taken.len();
            if self.take_name(name, room, role, &mut taken) > 0 {
                taken.truncate(before);
                let unused = unused.filter(|unused| unused.0 == name).map(|unused| unused.1);
                fractions.push(device_for(name, self.fraction(name)?, room, role, unused)?);
            }
        }
        Some(Allotment::new(Resources::sum(taken), fractions))
    }

    /// Nearly always each name is one unreserved item that has enough. That takes one walk along both lists.
    #[inline]
    fn take_plainly(&self, room: &Room) -> Option<Resources> {
        let (mut free, mut devices) = (room.free.items(), SmallVec::<[(usize, _); 2]>::new());
        for (index, wanted) in self.resources.iter().enumerate() {
            let item = next_if_plain(&mut free, wanted)?;
            if !item.value.contains(&wanted.value) {
                let is_count = matches!(wanted.value, Value::Scalar(count) if count.is_whole());
                let has_enough =
                    item.value.type_of() == Type::Set && item.amount() >= wanted.amount();
                (self.is_scalars && is_count && has_enough).then_some(())?;
                devices.push((index, item));
            }
        }
        let pick = |index: usize| {
            let &(_, item) = devices.iter().find(|device| device.0 == index)?;
            Some(room.pick(item, self.resources.items()[index].amount()))
        };
        // The task shares the shape's storage, unless it gets some devices for a count of them.
        self.all_of.is_empty().then(|| match devices.is_empty() {
            true => self.resources.clone(),
            false => self.resources.with_values(pick),
        })
    }

    /// Takes what it can toward the ask for `name`, and returns how much is still missing.
    fn take_name(
        &self,
        name: &Name,
        room: &Room,
        role: ReservedTo<'_>,
        taken: &mut Scratch,
    ) -> Amount {
        let sources = sources(room, name, role);
        let Some(wanted) = self.wanted(name) else {
            let before = taken.len();
            taken.extend(sources.into_iter().filter(|s| s.value.type_of() == Type::Set).cloned());
            return if taken.len() > before { 0 } else { UNIT };
        };
        let mut missing = wanted.value.clone();
        for source in sources {
            let part = match &missing {
                Value::Scalar(left) => room.pick(source, left.amount()),
                _ if source.value.type_of() != missing.type_of() => continue,
                _ if source.value.contains(&missing) => {
                    taken.push(source.with_value(missing));
                    return 0;
                }
                _ => missing.minus(&missing.minus(&source.value)),
            };
            missing = missing.minus(&part);
            taken.push(source.with_value(part));
        }
        missing.amount()
    }

    /// Whether the part of a device that it asks for fits on one that is shared already.
    pub fn fits_in_hole(&self, room: &Room, role: ReservedTo<'_>) -> bool {
        let need = self.part_of_device.map(|at| &self.needs[at]);
        need.is_some_and(|(name, need)| holes(name, room, role).any(|hole| hole.1 >= *need))
    }

    /// How much of `name` one task lacks in `room`.
    pub fn missing(&self, name: &Name, room: &Room, role: ReservedTo<'_>) -> Amount {
        match self.wanted(name).map(|wanted| &wanted.value) {
            Some(Value::Scalar(need)) if need.amount() < UNIT => {
                let largest = holes(name, room, role).map(|hole| hole.1).max().unwrap_or(0);
                let items = sources(room, name, role)
                    .into_iter()
                    .filter(|item| item.value.type_of() != Type::Ranges);
                let of_items = need.amount() - items.map(Resource::amount).sum::<Amount>();
                return of_items.min(self.need(name).unwrap_or(0) - largest).max(0);
            }
            Some(Value::Scalar(need)) if need.amount() % UNIT == 0 => {
                let is_pool = |r: &Resource| r.kind.name != *name || r.kind.is_plain();
                if room.free.iter().all(is_pool) {
                    return (need.amount() - unshared(name, room, role)).max(0);
                }
            }
            _ => {}
        }
        self.take_name(name, room, role, &mut Scratch::new())
    }

    /// How many tasks fit in `room`, one after another.
    pub fn capacity(&self, room: &Room, role: ReservedTo<'_>) -> u64 {
        self.plain_capacity(room).unwrap_or_else(|| self.any_capacity(room, role))
    }

    /// The same walk as in [`take_plainly`](Self::take_plainly), which only counts.
    #[inline]
    fn plain_capacity(&self, room: &Room) -> Option<u64> {
        let (mut free, mut tasks) = (room.free.items(), u64::MAX);
        for wanted in self.scalars()? {
            let need = saturate(wanted.amount());
            let Some(item) = next_if_plain(&mut free, wanted) else {
                let is_absent = room.free.iter().all(|item| item.kind.name != wanted.kind.name);
                return (is_absent && need >= 1000).then_some(0);
            };
            let is_counted =
                need.is_multiple_of(1000) || (need > 1000 && item.value.type_of() == Type::Scalar);
            tasks = tasks.min(is_counted.then(|| saturate(item.amount()))? / need);
        }
        Some(tasks)
    }

    fn any_capacity(&self, room: &Room, role: ReservedTo<'_>) -> u64 {
        let times = |(name, need): &(Name, Amount)| {
            let is_count = self.wanted(name).is_some_and(|r| r.value.type_of() == Type::Scalar);
            let times = match self.missing(name, room, role) {
                0 if is_count && *need < UNIT => fractions_in(name, *need, room, role),
                0 if is_count => unshared(name, room, role) / need,
                0 => 1,
                _ => 0,
            };
            u64::try_from(times).unwrap_or(u64::MAX)
        };
        self.needs.iter().map(times).min().unwrap_or(u64::MAX)
    }

    /// Whether a task would come nearer to fitting in `room` if `freed` came back to it.
    pub fn is_helped_by(&self, freed: &Allotment, room: &Room, role: ReservedTo<'_>) -> bool {
        freed.occupied_items().filter(|item| is_usable(item, role)).any(|item| {
            let name = &item.kind.name;
            let is_wanted = match self.wanted(name).map(|wanted| &wanted.value) {
                None => self.all_of.contains(name),
                Some(Value::Scalar(_)) => true,
                Some(exact) => {
                    exact.type_of() != item.value.type_of() || exact.minus(&item.value) != *exact
                }
            };
            is_wanted && self.missing(name, room, role) > 0
        })
    }
}
