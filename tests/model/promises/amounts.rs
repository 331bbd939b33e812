//! Amounts of the three resources that scripts use, in thousandths.

use std::array::from_fn;
use std::iter::Sum;
use std::ops::{Add, Index, Mul, Sub};

use fairshard::{Placement, Resources};
use serde::Deserialize;

const WHOLE: i64 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Name {
    Cpus,
    Mem,
    Gpu,
}

/// An amount of each name. In a quota, zero stands for none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Resources")]
pub struct Amounts([i64; 3]);

impl Amounts {
    /// The names of which there is some.
    pub fn names(self) -> impl Iterator<Item = Name> + Clone {
        [Name::Cpus, Name::Mem, Name::Gpu].into_iter().filter(move |&name| self[name] > 0)
    }

    /// These amounts, with those of `other` where there are none.
    pub fn or(self, other: Self) -> Self {
        Self(from_fn(|at| if self.0[at] > 0 { self.0[at] } else { other.0[at] }))
    }
}

impl From<Resources> for Amounts {
    fn from(resources: Resources) -> Self {
        Room::from(resources).amounts()
    }
}

impl Index<Name> for Amounts {
    type Output = i64;

    fn index(&self, name: Name) -> &i64 {
        &self.0[name as usize]
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, Self([cpus, mem, gpu]): Self) -> Self {
        Self([self.0[0] + cpus, self.0[1] + mem, self.0[2] + gpu])
    }
}

impl Sub for Amounts {
    type Output = Self;

    fn sub(self, Self([cpus, mem, gpu]): Self) -> Self {
        Self([self.0[0] - cpus, self.0[1] - mem, self.0[2] - gpu])
    }
}

impl Mul<u64> for Amounts {
    type Output = Self;

    fn mul(self, count: u64) -> Self {
        Self(self.0.map(|amount| amount * count as i64))
    }
}

impl Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

/// Resources on one agent: scalars, and the GPUs `g0` to `g7`. What is free on an agent that has
/// shrunk may be negative.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(from = "Resources")]
pub struct Room {
    scalars: Amounts,
    devices: [i64; 8],
}

fn device(member: &str) -> usize {
    member[1..].parse().expect("devices are named g0 to g7")
}

impl From<Resources> for Room {
    fn from(resources: Resources) -> Self {
        let mut room = Self::default();
        for resource in resources.iter() {
            for member in resource.members() {
                room.devices[device(member)] = WHOLE;
            }
            if resource.members().next().is_none() {
                let at = ["cpus", "mem", "gpu"].iter().position(|name| *name == resource.name());
                room.scalars.0[at.unwrap()] += resource.quantity().thousandths() as i64;
            }
        }
        room
    }
}

impl Room {
    pub fn taken_by(task: &Placement) -> Self {
        let mut room = Self::from(task.resources.clone());
        for fraction in task.fractions() {
            room.devices[device(fraction.member())] += fraction.amount().thousandths() as i64;
        }
        room
    }

    pub fn amounts(&self) -> Amounts {
        self.scalars + Amounts([0, 0, self.devices.iter().sum()])
    }

    /// The amounts, without what is owed by an agent that has shrunk.
    pub fn available(&self) -> Amounts {
        let scalars = Amounts(self.scalars.0.map(|amount| amount.max(0)));
        Self { scalars, devices: self.devices.map(|amount| amount.max(0)) }.amounts()
    }

    pub fn contains(&self, part: &Self) -> bool {
        part.scalars.names().all(|name| part.scalars[name] <= self.scalars[name])
            && part.devices.iter().zip(self.devices).all(|(&part, own)| part == 0 || part <= own)
    }

    /// How many tasks that each ask for so much it could take.
    pub fn capacity(&self, ask: Amounts) -> u64 {
        let on_devices = |ask: i64| match ask < WHOLE {
            true => self.devices.iter().map(|left| left.max(&0) / ask).sum(),
            false => self.devices.iter().filter(|&&left| left == WHOLE).sum::<i64>() / ask,
        };
        let times = |name| {
            self.scalars[name].max(0) / ask[name]
                + if name == Name::Gpu { on_devices(ask[name]) } else { 0 }
        };
        ask.names().map(times).min().expect("every task asks for something") as u64
    }
}

impl Add for Room {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let devices = from_fn(|at| self.devices[at] + other.devices[at]);
        Self { scalars: self.scalars + other.scalars, devices }
    }
}

impl Sub for Room {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let devices = from_fn(|at| self.devices[at] - other.devices[at]);
        Self { scalars: self.scalars - other.scalars, devices }
    }
}
