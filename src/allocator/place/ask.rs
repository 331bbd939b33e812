//! What one task asks for, and what it takes of an agent's free resources.

use smallvec::SmallVec;

use crate::cluster::FreeIndex;
use crate::error::{Error, Result, check_limit};
use crate::resources::{Amount, Name, Resource, Resources, Role, Scratch, Type, UNIT, Value};
use crate::{Limits, Request};

pub(in crate::allocator) struct Ask {
    resources: Resources,
    all_of: Vec<Name>,
    is_scalars: bool,
    /// The least of each name that an agent must have free.
    pub needs: SmallVec<[(Name, Amount); 3]>,
}

/// What `role` can take of `name`: what is reserved nearest to it first, and unreserved last.
fn sources<'a>(free: &'a Resources, name: &Name, role: &Role) -> SmallVec<[&'a Resource; 4]> {
    let usable =
        |r: &&Resource| r.kind.name == *name && FreeIndex::serves(r) && r.kind.is_usable_by(role);
    let mut sources: SmallVec<[_; 4]> = free.iter().filter(usable).collect();
    sources.sort_by_key(|r| std::cmp::Reverse(r.role().map_or(0, |owner| owner.as_str().len())));
    sources
}

impl Ask {
    pub fn new(request: &Request) -> Result<Self> {
        let resources = request.resources.clone();
        if let Some(odd) = resources.iter().find(|r| !r.kind.is_plain() || r.kind.has_disk_fields())
        {
            return Err(Error::invalid(format_args!(
                "{odd:?} is not a plain amount; a task takes its role's reservations by itself"
            )));
        }
        let names = resources.iter().len() + request.all_of.len();
        check_limit("resource names", names, Limits::RESOURCE_NAMES)?;
        let all_of: Vec<_> =
            request.all_of.iter().map(|name| Name::new(name)).collect::<Result<_>>()?;
        let counted =
            resources.iter().map(|resource| (resource.kind.name.clone(), resource.amount()));
        let mut needs: SmallVec<[_; 3]> =
            counted.chain(all_of.iter().map(|n| (n.clone(), UNIT))).collect();
        needs.sort();
        let is_scalars = all_of.is_empty() && resources.iter().all(Resource::is_plain_scalar);
        match needs.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(Error::invalid(format_args!("{} is asked for twice", pair[0].0))),
            None => Ok(Self { resources, all_of, is_scalars, needs }),
        }
    }

    pub fn need(&self, name: &Name) -> Option<Amount> {
        self.needs.iter().find(|need| need.0 == *name).map(|need| need.1)
    }

    /// What is asked for, if that is only scalars.
    #[inline]
    pub fn scalars(&self) -> Option<&Resources> {
        self.is_scalars.then_some(&self.resources)
    }

    /// What one task of `role` would take of `free`, if it fits.
    #[inline]
    pub fn take(&self, free: &Resources, role: &Role) -> Option<Resources> {
        // Nearly always each name is one unreserved scalar, and the task shares the ask's storage.
        let is_plainly_met = |wanted: &Resource| {
            let mut named = free.iter().filter(|item| item.kind.name == wanted.kind.name);
            let only = named.next().filter(|_| named.next().is_none());
            only.is_some_and(|item| item.kind == wanted.kind && item.value.contains(&wanted.value))
        };
        if self.all_of.is_empty() && self.resources.iter().all(is_plainly_met) {
            return Some(self.resources.clone());
        }
        let mut taken = Scratch::new();
        let is_met =
            self.needs.iter().all(|(name, _)| self.take_name(name, free, role, &mut taken) == 0);
        is_met.then(|| Resources::sum(taken))
    }

    /// Takes what it can toward the ask for `name`, and returns how much is still missing.
    fn take_name(&self, name: &Name, free: &Resources, role: &Role, taken: &mut Scratch) -> Amount {
        let sources = sources(free, name, role);
        let Some(wanted) = self.resources.iter().find(|wanted| wanted.kind.name == *name) else {
            let before = taken.len();
            taken.extend(sources.into_iter().filter(|s| s.value.type_of() == Type::Set).cloned());
            return if taken.len() > before { 0 } else { UNIT };
        };
        let mut missing = wanted.value.clone();
        for source in sources {
            let part = match &missing {
                Value::Scalar(left) => source.value.lowest(left.amount()),
                _ if source.value.type_of() != missing.type_of() => continue,
                _ => missing.minus(&missing.minus(&source.value)),
            };
            missing = missing.minus(&part);
            taken.push(source.with_value(part));
        }
        missing.amount()
    }

    /// How much of `name` one task of `role` lacks in `free`.
    pub fn missing(&self, name: &Name, free: &Resources, role: &Role) -> Amount {
        self.take_name(name, free, role, &mut Scratch::new())
    }

    pub fn usable(name: &Name, free: &Resources, role: &Role) -> Amount {
        sources(free, name, role).into_iter().map(Resource::amount).sum()
    }

    /// How many tasks of `role` fit in `free`, one after another.
    pub fn capacity(&self, free: &Resources, role: &Role) -> u64 {
        let times = |(name, need): &(Name, Amount)| {
            let is_count = |r: &Resource| r.kind.name == *name && r.value.type_of() == Type::Scalar;
            match self.missing(name, free, role) {
                0 if self.resources.iter().any(is_count) => {
                    u64::try_from(Self::usable(name, free, role) / need).unwrap_or(u64::MAX)
                }
                0 => 1,
                _ => 0,
            }
        };
        self.needs.iter().map(times).min().unwrap_or(u64::MAX)
    }
}
