//! Bookings, which keep room for requests that have waited long, so that they are not starved.
//!
//! A request gets a booking at its turn if it does not fit, has waited `hold_after` since it was
//! sent or last had a task placed, could fit on the agents if they were empty, and is within its
//! limits. Bookings stand in a line. Each is planned around those ahead of it, and is tried before
//! anyone's turn. Placing its batch ends it.
//!
//! | file | job |
//! |---|---|
//! | `grant` | decides who gets a booking, where in the line, and when it is lost |
//! | `renew` | goes down the line in each round, and starts or moves each booking |
//! | `earliest` | finds the time and the agents of a *timed* booking |
//! | `hold` | chooses the agents of a *hold*, for when durations tell no time |
//! | `calendar` | says exactly what room an agent has from one time to another |
//! | `outline` | bounds that room with a few numbers, so that most agents need no exact look |
//! | `gaps` | finds the restricted agents on which others may start meanwhile |

mod calendar;
mod earliest;
mod gaps;
mod grant;
mod hold;
mod outline;
mod renew;
#[cfg(feature = "snapshot")]
pub(super) mod saved;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use self::calendar::Calendar;
pub(super) use self::calendar::Window;
use self::earliest::Shortlist;
pub(super) use self::gaps::Gaps;
pub(super) use self::hold::HoldCandidates;
pub(super) use self::outline::Outlines;
use super::claims::PlannedTask;
use super::requests::Waiting;
use super::{Placer, World};
use crate::Config;
use crate::api::Decision;
use crate::cluster::{Bits, ChangeMark, Cluster, Position, ResourceVector};
use crate::fairness::{Fairness, Note, Sign};
use crate::id::{AgentId, NodeId, RequestId};
use crate::resources::Resources;
use crate::time::Time;

/// A booking's place in the line. The least is the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(u64);

impl Rank {
    const LAST: Self = Self(u64::MAX);
}

/// What a booking keeps.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Kept {
    /// It has yet to be planned.
    #[default]
    Nothing,
    /// These resources, from `start` until `end`.
    Timed { start: Time, end: Time, tasks: Vec<PlannedTask> },
    /// Whole agents, in the order of adding. Each comes with the serial number of the newest task as
    /// of when it was taken, which tells the tasks that were placed on it afterwards.
    Hold { since: Time, agents: Vec<(AgentId, u64)> },
}

/// What a booking counts as, toward limits and in the order.
#[derive(Clone)]
struct Charge {
    member: NodeId,
    resources: Resources,
    vector: ResourceVector,
}

#[derive(Clone)]
pub(super) struct Booking {
    pub request: RequestId,
    pub kept: Kept,
    charge: Option<Charge>,
    /// What the last search has learned, of times and of holds. Neither changes any answer.
    shortlist: Option<Shortlist>,
    farthest: Option<hold::WorstChosen>,
}

#[derive(Clone, Default)]
pub(super) struct Bookings {
    line: BTreeMap<Rank, Booking>,
    ranks: FxHashMap<RequestId, Rank>,
    pub calendar: Calendar,
    /// The agents of all holds.
    pub held: Bits,
    /// The held agents that take no more guests, since only guests keep their hold from being met.
    pub unlent: Bits,
    /// An agent is in two holds for a moment, when the one ahead takes it from the other.
    holders: FxHashMap<AgentId, smallvec::SmallVec<[Rank; 1]>>,
    /// Moves on whenever room is kept or let go.
    pub version: u64,
    /// The agents that have changed since the line was last renewed, as far as the cluster's log has
    /// been read. `None` means that any may have.
    changed: Option<Vec<Position>>,
    read: ChangeMark,
    /// Whether any request or task has had a duration.
    pub has_seen_durations: bool,

    /// How many queued requests have waited since each moment. This and the next are kept only with
    /// `hold_after`.
    waiting_since: BTreeMap<Time, usize>,
    /// The requests that no round has yet seen to have waited long enough.
    newcomers: BTreeSet<(Time, RequestId)>,
    /// When requests whose holds have lapsed may book again.
    cooldowns: BTreeSet<Time>,
}

impl Bookings {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    #[inline]
    pub fn rank_of(&self, id: RequestId) -> Option<Rank> {
        self.ranks.get(&id).copied()
    }

    pub fn of(&self, id: RequestId) -> Option<&Booking> {
        Some(&self.line[&self.rank_of(id)?])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Booking> {
        self.line.values()
    }

    /// The requests that room on an agent is kept for.
    pub fn requests_on(&self, id: AgentId, cluster: &Cluster) -> impl Iterator<Item = RequestId> {
        let booked = self.calendar.on(cluster[id].position).iter().map(|entry| entry.rank);
        self.holders
            .get(&id)
            .into_iter()
            .flatten()
            .copied()
            .chain(booked)
            .map(|rank| self.line[&rank].request)
    }

    /// Follows a request's entering or leaving its queue.
    pub fn count_waiting(&mut self, id: RequestId, waiting: &Waiting, sign: Sign, config: &Config) {
        if config.hold_after.is_none() {
            return;
        }
        let count =
            self.waiting_since.remove(&waiting.since).unwrap_or(0).strict_add_signed(sign as isize);
        self.waiting_since.extend((count > 0).then_some((waiting.since, count)));
        match sign {
            Sign::Plus if waiting.is_newcomer => self.newcomers.insert((waiting.since, id)),
            _ => self.newcomers.remove(&(waiting.since, id)),
        };
    }

    /// Whether a booking is to be had, and some request has waited long enough for it.
    #[inline]
    pub fn is_open(&self, now: Time, config: &Config) -> bool {
        let Some(wait) = config.hold_after else { return false };
        self.line.len() < config.most_bookings()
            && self.waiting_since.keys().next().is_some_and(|since| since.after(wait) <= now)
    }

    /// When a request will next have waited long enough, or a hold or a cooldown will lapse.
    pub fn next_deadline(&self, now: Time, config: &Config) -> Option<Time> {
        let wait = Time::default().after(config.hold_after?);
        let first_unripe = Time((now.0 + 1).saturating_sub(wait.0));
        let ripens =
            self.waiting_since.range(first_unripe..).next().map(|entry| Time(entry.0.0 + wait.0));
        let lapses = self.iter().filter_map(|booking| booking.lapses_at(config));
        let cooled = self.cooldowns.range(Time(now.0 + 1)..).next().copied();
        lapses.filter(|&time| time > now).chain(ripens).chain(cooled).min()
    }

    /// The agents of the holds that are ahead of `rank`.
    fn held_ahead_of(&self, rank: Rank, cluster: &Cluster) -> Bits {
        if self.line.last_key_value().is_none_or(|last| *last.0 < rank) {
            return self.held.clone();
        }
        let ahead = self.line.range(..rank).flat_map(|(_, booking)| booking.held());
        ahead.map(|&(id, _)| cluster[id].position).collect()
    }

    /// Enters what the booking at `rank` keeps into the indexes by agent, or takes it out.
    fn index(&mut self, rank: Rank, sign: Sign, cluster: &mut Cluster) {
        self.version += 1;
        let booking = &self.line[&rank];
        if let Kept::Timed { start, end, tasks } = &booking.kept {
            for task in tasks {
                let position = cluster[task.agent].position;
                match sign {
                    Sign::Plus => {
                        self.calendar.insert(position, rank, *start..*end, &task.allotment)
                    }
                    Sign::Minus => self.calendar.remove(position, rank),
                }
                cluster.changes.push(position);
            }
        }
        for &(id, _) in booking.held() {
            let (holders, position) = (self.holders.entry(id).or_default(), cluster[id].position);
            holders.retain(|other| *other != rank);
            holders.extend((sign == Sign::Plus).then_some(rank));
            self.held.set(position, !holders.is_empty());
            if holders.is_empty() {
                self.holders.remove(&id);
            }
            cluster.changes.push(position);
        }
    }

    fn read_changes(&mut self, cluster: &Cluster) {
        let unread =
            cluster.changes.since(std::mem::replace(&mut self.read, cluster.changes.mark()));
        self.changed = self.changed.take().zip(unread).map(|(mut changed, unread)| {
            if unread.len() > 0 {
                changed.extend(unread);
                // The stable sort finds the run that is in order already.
                changed.sort();
                changed.dedup();
            }
            changed
        });
    }

    fn at(&mut self, rank: Rank) -> &mut Booking {
        self.line.get_mut(&rank).expect("the rank is a booking's")
    }

    fn keep(&mut self, rank: Rank, kept: Kept, cluster: &mut Cluster) {
        self.index(rank, Sign::Minus, cluster);
        self.at(rank).kept = kept;
        self.index(rank, Sign::Plus, cluster);
    }

    /// Puts a booking that keeps nothing yet just ahead of `behind`, or else last.
    fn insert(&mut self, request: RequestId, behind: Option<Rank>) -> Rank {
        let last = || Rank(self.line.last_key_value().map_or(0, |last| last.0.0 + 1));
        let rank = behind.unwrap_or_else(last);
        let moved = |other: &mut Rank| other.0 += u64::from(*other >= rank);
        for (Rank(old), booking) in self.line.split_off(&rank) {
            self.ranks.insert(booking.request, Rank(old + 1));
            self.line.insert(Rank(old + 1), booking);
        }
        if behind.is_some() {
            self.holders.values_mut().flatten().chain(self.calendar.ranks_mut()).for_each(moved);
        }
        self.ranks.insert(request, rank);
        self.line.insert(
            rank,
            Booking { request, kept: Kept::Nothing, charge: None, shortlist: None, farthest: None },
        );
        rank
    }

    /// Makes the timed bookings on an agent that has changed be planned afresh.
    pub fn clear_times_on(&mut self, id: AgentId, cluster: &mut Cluster) {
        while let Some(entry) = self.calendar.on(cluster[id].position).first() {
            self.keep(entry.rank, Kept::Nothing, cluster);
        }
    }

    /// Takes an agent that is about to go out of the holds.
    pub fn remove_agent(&mut self, id: AgentId, cluster: &Cluster) {
        self.held.remove(cluster[id].position);
        self.unlent.remove(cluster[id].position);
        for rank in self.holders.remove(&id).unwrap_or_default() {
            if let Kept::Hold { agents, .. } = &mut self.at(rank).kept {
                agents.retain(|agent| agent.0 != id);
            }
        }
    }

    /// Follows a change of the agents' positions.
    pub fn compact(&mut self, cluster: &mut Cluster) {
        (self.calendar, self.held, self.unlent, self.holders) = Default::default();
        for rank in self.line.keys().copied().collect::<Vec<_>>() {
            self.index(rank, Sign::Plus, cluster);
        }
    }

    /// What quota has been told of the bookings.
    pub fn notes(&self) -> impl Iterator<Item = (NodeId, Resources, Note)> {
        let charges = self.iter().filter_map(|booking| booking.charge.as_ref());
        charges.map(|charge| (charge.member, charge.resources.clone(), Note::Booked))
    }
}

impl Booking {
    pub fn start(&self) -> Option<Time> {
        match self.kept {
            Kept::Timed { start, .. } => Some(start),
            _ => None,
        }
    }

    fn held(&self) -> &[(AgentId, u64)] {
        match &self.kept {
            Kept::Hold { agents, .. } => agents,
            _ => &[],
        }
    }

    fn holds(&self, id: AgentId) -> bool {
        self.held().binary_search_by_key(&id, |held| held.0).is_ok()
    }

    fn lapses_at(&self, config: &Config) -> Option<Time> {
        match self.kept {
            Kept::Hold { since, .. } => Some(since.after(config.hold_limit?)),
            _ => None,
        }
    }

    fn count(&self, sign: Sign, fairness: &mut Fairness) {
        if let Some(Charge { member, resources, vector }) = &self.charge {
            fairness.book(*member, (resources, vector), sign);
        }
    }
}

impl Placer {
    /// Whether anything about time is in use. Until then there is one hold, which no newcomer passes,
    /// which counts toward no limit, and which lends its agents to nobody.
    #[inline]
    pub(super) fn uses_time(&self) -> bool {
        let Config { bookings, hold_limit, usage_half_life, .. } = &self.config;
        self.bookings.has_seen_durations
            || bookings.is_some()
            || hold_limit.or(*usage_half_life).is_some()
    }

    /// Gives a request a booking that keeps nothing yet, just ahead of `behind` or else last.
    pub(super) fn add_booking(
        &mut self,
        id: RequestId,
        behind: Option<Rank>,
        world: &mut World<'_>,
    ) -> Rank {
        self.record_decision(world, |state| Decision::Book {
            request: state.name_of(id),
            ahead_of: behind.map(|rank| state.name_of(state.placer.bookings.line[&rank].request)),
        });
        let rank = self.bookings.insert(id, behind);
        self.charge_booking(rank, world.fairness);
        rank
    }

    /// Makes a booking keep what a round has chosen for it.
    pub(super) fn keep_for(&mut self, rank: Rank, kept: Kept, world: &mut World<'_>) {
        let booking = &self.bookings.line[&rank];
        if booking.kept != kept {
            let id = booking.request;
            self.record_decision(world, |state| state.keeping(id, &kept));
        }
        self.bookings.keep(rank, kept, world.cluster);
    }

    /// Follows a round that was repeated from its decisions, and so has searched for nothing.
    #[cfg(feature = "log")]
    pub(super) fn forget_searches(&mut self, fairness: &mut Fairness) {
        self.bookings.changed = None;
        for rank in self.bookings.line.keys().copied().collect::<Vec<_>>() {
            self.charge_booking(rank, fairness);
        }
    }

    /// Ends the request's booking, if it has one.
    #[inline]
    pub(super) fn end_booking(&mut self, id: RequestId, world: &mut World<'_>) {
        if !self.bookings.is_empty()
            && let Some(rank) = self.bookings.rank_of(id)
        {
            self.record_decision(world, |state| Decision::Unbook { request: state.name_of(id) });
            self.bookings.index(rank, Sign::Minus, world.cluster);
            self.bookings.at(rank).count(Sign::Minus, world.fairness);
            self.bookings.line.remove(&rank);
            self.bookings.ranks.remove(&id);
        }
    }

    /// Follows a change in what a request asks for. Its booking keeps its place in the line.
    pub(super) fn replan_booking(&mut self, id: RequestId, world: &mut World<'_>) {
        let Some(rank) = self.bookings.rank_of(id) else { return };
        if self.bookings.at(rank).start().is_some() {
            self.bookings.keep(rank, Kept::Nothing, world.cluster);
        }
        let booking = self.bookings.at(rank);
        booking.count(Sign::Minus, world.fairness);
        (booking.charge, booking.shortlist, booking.farthest) = (None, None, None);
        self.charge_booking(rank, world.fairness);
    }
}
