//! The settings of an allocator.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::error::{check_length, check_limit};
use crate::resources::Name;
use crate::time::{Time, optional_seconds, seconds};
use crate::{Error, EvictionCause, Limits, Shapes};

/// The shortest time that the clock can tell.
const TICK: Duration = Duration::from_micros(1);

/// How an [`Allocator`](crate::Allocator) behaves. The defaults are Mesos's, and any setting can be
/// [changed while it runs](crate::Allocator::configure).
///
/// Its serde form is the event log's `configure`. That leaves out [`shards`](Self::shards) and
/// [`parallel_threshold`](Self::parallel_threshold), which change no answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Config {
    #[serde(skip)]
    pub(crate) shards: usize,
    #[serde(skip)]
    pub(crate) parallel_threshold: usize,
    #[serde(with = "seconds")]
    pub(crate) allocation_interval: Duration,
    pub(crate) min_allocatable: Shapes,
    pub(crate) fairness_exclude: BTreeSet<String>,
    pub(crate) filter_gpu_resources: bool,
    pub(crate) region: Option<String>,
    pub(crate) role_ordering: RoleOrdering,
    pub(crate) ordering: Ordering,
    pub(crate) seed: u64,
    pub(crate) shuffle_agents: bool,
    #[serde(with = "optional_seconds")]
    pub(crate) offer_timeout: Option<Duration>,
    #[serde(with = "optional_seconds")]
    pub(crate) hold_after: Option<Duration>,
    pub(crate) preemption: bool,
    #[serde(with = "seconds", skip_serializing_if = "Duration::is_zero")]
    pub(crate) min_runtime: Duration,
    #[serde(skip_serializing_if = "has_every_cause")]
    pub(crate) evict_for: BTreeSet<EvictionCause>,
    #[serde(with = "seconds", skip_serializing_if = "Duration::is_zero")]
    pub(crate) share_after: Duration,
    #[serde(with = "seconds", skip_serializing_if = "Duration::is_zero")]
    pub(crate) guarantee_after: Duration,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) topology: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) bookings: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) bookings_by_size: bool,
    #[serde(with = "optional_seconds", skip_serializing_if = "Option::is_none")]
    pub(crate) hold_limit: Option<Duration>,
    #[serde(with = "optional_seconds", skip_serializing_if = "Option::is_none")]
    pub(crate) usage_half_life: Option<Duration>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) quota_by: BTreeMap<String, String>,
}

/// One of the sizes of [`Config::bookings_by_size`], counted from the smallest.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct BookingSize(pub usize);

impl BookingSize {
    pub const COUNT: usize = 5;
}

fn has_every_cause(causes: &BTreeSet<EvictionCause>) -> bool {
    causes.len() == EvictionCause::ALL.len()
}

impl Default for Config {
    fn default() -> Self {
        Self {
            shards: 1,
            parallel_threshold: 2048,
            allocation_interval: Duration::from_secs(1),
            min_allocatable: "cpus:0.01|mem:32".parse().expect("the default shapes are valid"),
            fairness_exclude: BTreeSet::new(),
            filter_gpu_resources: true,
            region: None,
            role_ordering: RoleOrdering::Drf,
            ordering: Ordering::Drf,
            seed: 0,
            shuffle_agents: false,
            offer_timeout: None,
            hold_after: None,
            preemption: false,
            min_runtime: Duration::ZERO,
            evict_for: EvictionCause::ALL.into(),
            share_after: Duration::ZERO,
            guarantee_after: Duration::ZERO,
            topology: Vec::new(),
            bookings: None,
            bookings_by_size: false,
            hold_limit: None,
            usage_half_life: None,
            quota_by: BTreeMap::new(),
        }
    }
}

impl Config {
    /// The settings that `docs/sharing-gpus.md` recommends for teams that share GPUs. In the event log it is
    /// `"preset":"shared_gpus"`. What is stored is the settings, so a later release may tune them.
    pub fn shared_gpus() -> Self {
        Self::default()
            .preemption(true)
            .evict_for([EvictionCause::Guarantee, EvictionCause::Priority, EvictionCause::Booking])
            .min_runtime(Duration::from_hours(2))
            .guarantee_after(Duration::from_hours(1))
            .hold_after(Duration::from_hours(1))
            .bookings(2)
            .bookings_by_size(true)
    }

    /// These settings, with those of `other` that change no answer.
    pub(crate) fn on_threads_of(self, other: &Self) -> Self {
        Self { shards: other.shards, parallel_threshold: other.parallel_threshold, ..self }
    }

    /// These settings with their times as they are stored: in microseconds, within the clock's range.
    pub(crate) fn into_stored(mut self) -> Self {
        let optional = [
            &mut self.offer_timeout,
            &mut self.hold_after,
            &mut self.hold_limit,
            &mut self.usage_half_life,
        ];
        let others = [
            &mut self.allocation_interval,
            &mut self.min_runtime,
            &mut self.share_after,
            &mut self.guarantee_after,
        ];
        for time in optional.into_iter().flatten().chain(others) {
            *time = Time::default().after(*time).elapsed();
        }
        self
    }

    /// How many threads share bulk work, the caller's included, so that 1 (the default) starts
    /// none. Zero counts as 1. It changes no answer.
    ///
    /// A call never runs a job of your own rayon pool on its thread. From inside such a pool, each
    /// shared step starts threads of its own.
    pub fn shards(self, shards: usize) -> Self {
        Self { shards: shards.clamp(1, Limits::SHARDS), ..self }
    }

    /// How many agents a step of a call must visit before threads share it. Below the default of
    /// 2,048, waking them costs about what it saves. It changes no answer.
    pub fn parallel_threshold(self, agents: usize) -> Self {
        Self { parallel_threshold: agents, ..self }
    }

    /// How often you mean to run a round (default one second). No filter is shorter.
    pub fn allocation_interval(self, interval: Duration) -> Self {
        Self { allocation_interval: interval, ..self }
    }

    /// The least that is worth offering (default `cpus:0.01|mem:32`).
    pub fn min_allocatable(self, shapes: Shapes) -> Self {
        Self { min_allocatable: shapes, ..self }
    }

    /// Names that count toward no share.
    pub fn fairness_exclude(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { fairness_exclude: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// Whether agents with a scalar `gpus` are offered only to frameworks with
    /// [`Capability::Gpu`](crate::Capability::Gpu) (default true).
    pub fn filter_gpu_resources(self, filter: bool) -> Self {
        Self { filter_gpu_resources: filter, ..self }
    }

    /// The home region. Agents in any other are offered only to frameworks with
    /// [`Capability::RegionAware`](crate::Capability::RegionAware).
    pub fn region(self, region: impl Into<String>) -> Self {
        Self { region: Some(region.into()), ..self }
    }

    /// How sibling roles are ordered.
    pub fn role_ordering(self, role_ordering: RoleOrdering) -> Self {
        Self { role_ordering, ..self }
    }

    /// How frameworks are ordered in a role that has no
    /// [ordering of its own](crate::Allocator::set_ordering).
    pub fn ordering(self, ordering: Ordering) -> Self {
        Self { ordering, ..self }
    }

    /// The seed of random orderings and of the shuffle. A seed's draws are the same in every release.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether offer rounds visit agents in a drawn order instead of the order of adding.
    pub fn shuffle_agents(self, shuffle: bool) -> Self {
        Self { shuffle_agents: shuffle, ..self }
    }

    /// Takes back an offer once it has gone unanswered this long (default never).
    pub fn offer_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { offer_timeout: timeout.into(), ..self }
    }

    /// Lets a request that has waited this long [book](Self::bookings) room (default never).
    pub fn hold_after(self, wait: impl Into<Option<Duration>>) -> Self {
        Self { hold_after: wait.into(), ..self }
    }

    /// Whether placement rounds name victims among preemptible tasks, and lend those tasks idle
    /// guarantees (default false).
    pub fn preemption(self, preemption: bool) -> Self {
        Self { preemption, ..self }
    }

    /// How long a preemptible task runs before it can be a victim (default zero), in roles that have
    /// [no time of their own](crate::Allocator::set_min_runtime). Nobody is evicted for room that
    /// [durations](crate::Request::duration) will free within this time.
    pub fn min_runtime(self, time: Duration) -> Self {
        Self { min_runtime: time, ..self }
    }

    /// The causes for which [preemption](Self::preemption) may evict (default all four).
    ///
    /// Without [`Guarantee`](EvictionCause::Guarantee) no idle guarantee is lent, and without
    /// [`Booking`](EvictionCause::Booking) no task is let into booked room.
    pub fn evict_for(self, causes: impl IntoIterator<Item = EvictionCause>) -> Self {
        Self { evict_for: causes.into_iter().collect(), ..self }
    }

    /// How long a request waits before it may evict by [share](EvictionCause::Share) (default zero).
    pub fn share_after(self, wait: Duration) -> Self {
        Self { share_after: wait, ..self }
    }

    /// How long a request that is owed waits for room to come free by itself, before it evicts for its
    /// [guarantee](EvictionCause::Guarantee) (default zero). It goes first meanwhile. A repair does not wait.
    pub fn guarantee_after(self, wait: Duration) -> Self {
        Self { guarantee_after: wait, ..self }
    }

    /// The attributes that form a tree of the agents, widest first, such as `["block", "rack"]`.
    /// `hostname` is always the narrowest level. If a name is not valid, or comes twice, requests
    /// that name a level are refused.
    pub fn topology(self, levels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { topology: levels.into_iter().map(Into::into).collect(), ..self }
    }

    /// How many of the requests that have waited [`hold_after`](Self::hold_after) get a booking
    /// (default 1, and at most [`Limits::BOOKINGS`]).
    ///
    /// Where [durations](crate::Request::duration) tell when there will be room, a booking is for
    /// the earliest such time, and whatever does not delay it may start. Otherwise it keeps the
    /// room that is nearest to being free, until all of that is.
    pub fn bookings(self, bookings: u32) -> Self {
        Self { bookings: Some(bookings.min(Limits::BOOKINGS as u32)), ..self }
    }

    /// Whether batches of each size have [`bookings`](Self::bookings) of their own (default false), so that
    /// small jobs cannot take them all. The sizes are 1 to 3 tasks, 4 to 15, 16 to 63, 64 to 255, and more.
    pub fn bookings_by_size(self, by_size: bool) -> Self {
        Self { bookings_by_size: by_size, ..self }
    }

    /// Ends a booking that has had no time for this long (default never). Its request then gets no
    /// booking for as long again.
    pub fn hold_limit(self, limit: impl Into<Option<Duration>>) -> Self {
        Self { hold_limit: limit.into().map(|limit| limit.max(TICK)), ..self }
    }

    /// Orders roles and `drf` frameworks, for placement, by the mean of their usage now and their
    /// usage averaged over the past with this half-life (default off). An eviction by share must
    /// then be fair by that order too.
    pub fn usage_half_life(self, half_life: impl Into<Option<Duration>>) -> Self {
        Self { usage_half_life: half_life.into().map(|time| time.max(TICK)), ..self }
    }

    /// Counts each of these resources by the value of an attribute too. With `[("gpu", "model")]`, the
    /// `gpu` of an agent whose `model` is `h100` also counts as `gpu/h100`, which a [`Quota`](crate::Quota)
    /// may name. Requests still ask for `gpu`. Offers are not counted by model.
    pub fn quota_by(
        self,
        attributes: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let entries = attributes.into_iter().map(|(name, by)| (name.into(), by.into()));
        Self { quota_by: entries.collect(), ..self }
    }

    #[inline]
    pub(crate) fn evicts_for(&self, cause: EvictionCause) -> bool {
        self.preemption && self.evict_for.contains(&cause)
    }

    pub(crate) fn takes_back_guarantees(&self) -> bool {
        self.evicts_for(EvictionCause::Guarantee)
    }

    #[inline]
    pub(crate) fn most_bookings(&self) -> usize {
        self.bookings.unwrap_or(1) as usize
    }

    /// Which batches one of so many `tasks` competes with for `bookings`.
    #[inline]
    pub(crate) fn booking_size(&self, tasks: u64) -> BookingSize {
        let size = if self.bookings_by_size { tasks.max(1).ilog(4) as usize } else { 0 };
        BookingSize(size.min(BookingSize::COUNT - 1))
    }

    /// The levels of the topology, with `hostname` as the last.
    pub(crate) fn levels(&self) -> Vec<String> {
        let named = self.topology.iter().take(Limits::DEPTH).filter(|level| *level != "hostname");
        named.cloned().chain(["hostname".into()]).collect()
    }

    pub(crate) fn check_names(&self) -> Result<(), Error> {
        self.region.iter().try_for_each(|region| check_length("region", region))?;
        check_limit("names in quota_by", self.quota_by.len(), Limits::DEPTH)?;
        for name in self.quota_by.iter().flat_map(|(name, attribute)| [name, attribute]) {
            Name::new(name).map_err(|error| error.within("quota_by"))?;
        }
        let mut excluded = self.fairness_exclude.iter();
        excluded
            .try_for_each(|name| Name::new(name).map(drop))
            .map_err(|error| error.within("fairness_exclude"))
    }

    pub(crate) fn check_topology(&self) -> Result<(), Error> {
        check_limit("levels of the topology", self.topology.len(), Limits::DEPTH)?;
        for (at, level) in self.topology.iter().enumerate() {
            Name::new(level).map_err(|error| error.within("topology"))?;
            let fault = match &self.topology[..at] {
                above if above.contains(level) => "comes twice",
                [.., last] if last == "hostname" => {
                    "comes after hostname, which is the narrowest level"
                }
                _ => continue,
            };
            return Err(Error::invalid(format_args!("topology: {level} {fault}")));
        }
        Ok(())
    }

    /// Checks numbers that were read from a file, and that the builders would have clamped.
    pub(crate) fn check(&self) -> Result<(), Error> {
        check_limit("bookings", self.bookings.unwrap_or(0) as usize, Limits::BOOKINGS)?;
        let times = [("hold_limit", self.hold_limit), ("usage_half_life", self.usage_half_life)];
        match times.into_iter().find(|(_, time)| *time == Some(Duration::ZERO)) {
            Some((name, _)) => {
                Err(Error::invalid(format_args!("{name} is 0; leave it out instead")))
            }
            None => Ok(()),
        }
    }
}

/// How sibling roles are ordered.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RoleOrdering {
    /// Least weighted dominant share first.
    #[default]
    Drf,
    /// A seeded draw, in proportion to weight.
    Random,
}

/// How the frameworks in a role are ordered. It prints and parses as in the event log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ordering {
    /// Least dominant share first, then fewest grants, then by name.
    #[default]
    Drf,
    /// A seeded draw.
    Random,
    /// Highest priority first, then in order of adding.
    Fifo,
    /// Least `mem` used first, as YARN's `FairOrderingPolicy`.
    Fair,
    /// As `Fair`, with `mem` used divided by log2(1 + used + pending), so that a large job may
    /// hold more than a small one.
    SizeBasedFair,
}

impl FromStr for Ordering {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::deserialize(name.into_deserializer())
            .map_err(|error: serde::de::value::Error| Error::invalid(error).within("ordering"))
    }
}

impl fmt::Display for Ordering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
