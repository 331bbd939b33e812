//! How much of an agent's idle devices the mix is likely to leave unused.
//!
//! The device is the one that the mix asks for most. The waste is the sum of three terms:
//!
//! 1. what is likely to stay unused of each device once later fractions have filled it;
//! 2. 0.3 of the idle amount that the agent's free cpus or memory cannot feed at the mix's ratio;
//! 3. 0.2 of the idle amount that a task drawn from the mix could not use there, which is the
//!    measure of FGD (Weng et al., USENIX ATC 2023).
//!
//! All arithmetic is on integers, so every platform ranks agents alike.

use smallvec::SmallVec;

use crate::cluster::{Admission, Agent, Room, saturate};
use crate::placement::model::{KINDS, Mix, TaskKind};
use crate::resources::Name;

/// Waste, in thousandths of a device times ten times [`ALL`].
pub(super) type Waste = i64;

/// The weights of the mix's kinds add up to about this.
const ALL: i64 = 1 << 16;

/// If the fractions that fit a hole weigh less than this, it stays as it is with the rest of the weight.
const STAYS: i64 = ALL / 100;

/// A whole device.
pub(super) const WHOLE: u16 = 1000;

/// No agent counts as having more idle devices than this, which keeps the sums from overflowing.
pub(super) const MOST_DEVICES: u64 = 1 << 20;

/// A set of the mix's kinds.
type Kinds = u128;

/// What decides an agent's waste.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Idle {
    pub cpus: u64,
    pub mem: u64,
    pub whole: u64,
    /// What is unused of each shared device, in rising order.
    pub holes: SmallVec<[u16; 8]>,
    /// The kinds whose constraints and tolerations the agent meets.
    pub admitted: Kinds,
}

impl Idle {
    pub fn devices(&self) -> i64 {
        self.whole as i64 * i64::from(WHOLE)
            + self.holes.iter().map(|&hole| i64::from(hole)).sum::<i64>()
    }
}

/// The kinds that ask for at most so much of one name.
#[derive(Clone)]
struct AtMost(Vec<u64>, Vec<Kinds>);

impl AtMost {
    fn new(mix: &[(TaskKind, u32)], amount: impl Fn(&TaskKind) -> Option<u64>) -> Self {
        let mut amounts: Vec<_> = mix.iter().filter_map(|entry| amount(&entry.0)).collect();
        amounts.sort_unstable();
        amounts.dedup();
        let kinds = |most: &u64| {
            kinds_where(mix, |kind| amount(kind).is_some_and(|amount| amount <= *most))
        };
        let sets = std::iter::once(0).chain(amounts.iter().map(kinds)).collect();
        Self(amounts, sets)
    }

    #[inline]
    fn kinds(&self, free: u64) -> Kinds {
        self.1[self.0.partition_point(|&amount| amount <= free)]
    }
}

fn kinds_where(mix: &[(TaskKind, u32)], test: impl Fn(&TaskKind) -> bool) -> Kinds {
    mix.iter().enumerate().map(|(bit, entry)| Kinds::from(test(&entry.0)) << bit).sum()
}

/// Tables that make the waste of an agent a few look-ups.
#[derive(Clone)]
pub(super) struct Measure {
    pub names: [Name; 3],
    admissions: Vec<(Admission, Kinds)>,
    by_cpus: AtMost,
    by_mem: AtMost,
    by_devices: AtMost,
    /// For each size of hole: the kinds that fit it, and what is likely to stay unused of it.
    by_hole: Vec<(Kinds, Waste)>,
    /// The weight of each set of kinds, eight kinds at a time.
    weights: Box<[[u32; 256]; KINDS / 8]>,
    /// The thousandths of a device that a thousandth of a cpu, and of memory, feeds, times 2^32.
    feeds: [u128; 2],
}

impl Measure {
    /// `None` if the mix asks for no device.
    pub fn of(mix: &Mix) -> Option<Self> {
        let mix = &mix.current[..];
        let total: i64 = mix.iter().map(|entry| i64::from(entry.1)).sum();
        let weight: Vec<i64> =
            mix.iter().map(|entry| i64::from(entry.1) * ALL / total.max(1)).collect();
        let sum = |amount: &dyn Fn(&TaskKind) -> u64| -> u128 {
            mix.iter()
                .zip(&weight)
                .map(|(entry, &weight)| u128::from(amount(&entry.0)) * weight as u128)
                .sum()
        };
        let names = mix.iter().filter_map(|entry| Some(&entry.0.device.as_ref()?.0));
        let asks_for = |kind: &TaskKind, name| {
            kind.device.as_ref().filter(|device| device.0 == name).map(|device| device.1)
        };
        let device = names.max_by_key(|name| {
            (sum(&|kind| asks_for(kind, name.as_str()).map_or(0, |_| 1)), *name)
        })?;
        let devices = |kind: &TaskKind| asks_for(kind, device.as_str());

        let (by_devices, mut by_hole) = (AtMost::new(mix, devices), Vec::<(Kinds, Waste)>::new());
        let mut fractions = std::collections::BTreeMap::<usize, i64>::new();
        for (entry, weight) in mix.iter().zip(&weight) {
            if let Some(amount) = devices(&entry.0) {
                *fractions.entry(amount.min(WHOLE.into()) as usize).or_default() += weight;
            }
        }
        for hole in 0..=usize::from(WHOLE) {
            let stays =
                (STAYS - fractions.range(..=hole).map(|fraction| fraction.1).sum::<i64>()).max(0);
            let (mut unused, mut weights) = (stays * hole as i64 * ALL, stays);
            for (&fraction, &weight) in fractions.range(..=hole) {
                (unused, weights) =
                    (unused + weight * by_hole[hole - fraction].1, weights + weight);
            }
            by_hole.push((by_devices.kinds(hole as u64), unused / weights));
        }
        let mut admissions = Vec::<(Admission, Kinds)>::new();
        for (bit, admission) in mix.iter().map(|entry| entry.0.admission()).enumerate() {
            match admissions.iter_mut().find(|known| known.0 == admission) {
                Some(known) => known.1 |= 1 << bit,
                None => admissions.push((admission, 1 << bit)),
            }
        }
        let eight = |weights: &[i64]| {
            std::array::from_fn(|set| {
                weights.iter().enumerate().map(|(bit, &w)| (set >> bit & 1) as u32 * w as u32).sum()
            })
        };
        let asked = sum(&|kind| devices(kind).unwrap_or(0)).min(1 << 80) << 32;
        debug_assert!(mix.len() <= KINDS);
        Some(Self {
            names: ["cpus", "mem", device].map(Name::known),
            admissions,
            by_cpus: AtMost::new(mix, |kind| Some(kind.cpus)),
            by_mem: AtMost::new(mix, |kind| Some(kind.mem)),
            by_devices,
            by_hole,
            weights: Box::new(std::array::from_fn(|at| {
                eight(weight.chunks(8).nth(at).unwrap_or_default())
            })),
            feeds: [sum(&|kind| kind.cpus), sum(&|kind| kind.mem)]
                .map(|host| asked.checked_div(host).unwrap_or(0).min(1 << 63)),
        })
    }

    pub fn admitted(&self, agent: &Agent) -> Kinds {
        self.admissions.iter().filter(|entry| entry.0.admits(agent)).map(|entry| entry.1).sum()
    }

    /// A scalar is one pool, so what it has beyond whole units counts as one hole.
    pub fn idle(&self, room: &Room, admitted: Kinds) -> Idle {
        let [cpus, mem, free] = self.names.each_ref().map(|name| saturate(room.free.amount(name)));
        let mut holes: SmallVec<[_; 8]> =
            room.holes(&self.names[2]).map(|hole| saturate(hole.1) as u16).collect();
        holes.push((free % u64::from(WHOLE)) as u16);
        holes.retain(|hole| *hole > 0);
        holes.sort_unstable();
        Idle { cpus, mem, whole: (free / u64::from(WHOLE)).min(MOST_DEVICES), holes, admitted }
    }

    #[inline]
    fn weight(&self, kinds: Kinds) -> i64 {
        let bytes = kinds.to_le_bytes();
        self.weights
            .iter()
            .zip(bytes)
            .map(|(table, byte)| table[usize::from(byte)])
            .sum::<u32>()
            .into()
    }

    /// The kinds that the agent admits and has the cpus and memory for, and how many thousandths of
    /// a device those can feed.
    #[inline]
    pub fn host(&self, cpus: u64, mem: u64, admitted: Kinds) -> (Kinds, i64) {
        let fed = |free: u64, feeds: u128| {
            if feeds == 0 {
                i64::MAX
            } else {
                ((u128::from(free) * feeds) >> 32).min(1 << 62) as i64
            }
        };
        let kinds = admitted & self.by_cpus.kinds(cpus) & self.by_mem.kinds(mem);
        (kinds, fed(cpus, self.feeds[0]).min(fed(mem, self.feeds[1])))
    }

    /// One hole's part in the waste, apart from the second term.
    #[inline]
    pub fn of_hole(&self, hole: u16, kinds: Kinds) -> Waste {
        let (fitting, unused) = self.by_hole[usize::from(hole)];
        10 * unused + 2 * i64::from(hole) * (ALL - self.weight(kinds & fitting))
    }

    /// The same for so many whole devices.
    #[inline]
    pub fn of_whole(&self, whole: u64, kinds: Kinds) -> Waste {
        if whole == 0 {
            return 0;
        }
        let amount = whole * u64::from(WHOLE);
        let usable = self.weight(kinds & self.by_devices.kinds(amount));
        10 * whole as i64 * self.by_hole[usize::from(WHOLE)].1 + 2 * amount as i64 * (ALL - usable)
    }

    /// The second term, for so many idle thousandths of which the host can feed `fed`.
    #[inline]
    pub fn unfed(&self, idle: i64, fed: i64) -> Waste {
        3 * ALL * idle.saturating_sub(fed).max(0)
    }

    pub fn waste(&self, idle: &Idle) -> Waste {
        let (kinds, fed) = self.host(idle.cpus, idle.mem, idle.admitted);
        let holes: Waste = idle.holes.iter().map(|&hole| self.of_hole(hole, kinds)).sum();
        holes + self.of_whole(idle.whole, kinds) + self.unfed(idle.devices(), fed)
    }
}
