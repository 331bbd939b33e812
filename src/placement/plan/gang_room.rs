//! Which domains have room for each part of a gang by itself, and how much they have to spare.
//!
//! The largest part is the likeliest to fail, and is [counted](super::domains) everywhere. The others mostly have
//! plenty, so they are counted only in the domains that it leaves, and only as far as that makes a difference.

use std::cell::Cell;
use std::cmp::Reverse;

use smallvec::SmallVec;

use super::domains::{DomainCounts, keep_likely};
use super::{Finder, Job, Rejection, Trial, allowed_domains};
use crate::cluster::{EVERYTHING, GroupId, Groups, Position, ones};
use crate::placement::bookings::{Budget, Spent};
use crate::placement::model::Demand;

/// A domain with just the room that a demand needs has this much `spare`, and one with twice that has twice as much.
const SCALE: u64 = 1024;

pub(super) struct GangRoom {
    /// The indexes of the demands, the largest first.
    order: SmallVec<[usize; 4]>,
    /// Those of the largest demand.
    pub counts: DomainCounts,
    /// The domains of the required level that have room for it.
    pub domains: Vec<GroupId>,
}

/// The least is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DomainRank {
    /// How many extras would find no room.
    left_out: u64,
    /// The least room that any demand has, for what it needs.
    spare: u64,
    first: Position,
    domain: GroupId,
}

/// How many tasks of a demand the batch chooses its domains for. A new elastic gang counts its extras.
pub(super) fn wanted(job: &Job<'_>, demand: &Demand) -> u64 {
    let request = job.request.filter(|_| !job.key.joins_gang && !job.any_agent);
    request.map_or(demand.tasks, |request| request.progress().wanted[demand.part])
}

/// The agents of a domain on which the index shows that a finder may have room.
#[inline]
fn likely_in(
    finder: &Finder<'_>,
    domain: GroupId,
    groups: &Groups,
) -> impl Iterator<Item = Position> {
    let words = groups.get(domain).agents.words().iter();
    words.flat_map(|&(at, word)| ones(at, word & finder.agents().word(at)))
}

/// How many tasks a finder has room for in a domain. It stops counting at `enough`.
fn count_in(finder: Option<&Finder<'_>>, domain: GroupId, enough: u64, groups: &Groups) -> u64 {
    let (Some(finder), mut room) = (finder, 0u64) else { return 0 };
    for position in likely_in(finder, domain, groups) {
        room = room.saturating_add(finder.capacity(position));
        if room >= enough {
            break;
        }
    }
    room
}

/// Why a demand has no domain, if there is room for so many of its tasks in `all`, and at `most` in one.
fn rejection(job: &Job<'_>, demand: usize, all: u64, most: u64) -> Rejection {
    match all < job.key.demands[demand].tasks {
        true => Rejection::NoRoom { demand, room: all },
        false => Rejection::NoDomain { demand, room: most },
    }
}

impl GangRoom {
    /// Fails unless some domain of the required level has room for each demand. The figures in a rejection are
    /// exact in a trial with no caches.
    pub fn of(trial: &Trial<'_>, job: &Job<'_>, groups: &Groups) -> Result<Self, Rejection> {
        let (demands, mut domains) = (&job.key.demands, allowed_domains(trial.scene, job, groups));
        let mut order: SmallVec<[_; 4]> = (0..demands.len()).collect();
        order.sort_by_key(|&index| Reverse(demands[index].bulk()));
        let (largest, most) = (order[0], Cell::new(0));
        let has_room = |_, count: u64| {
            most.update(|most| if count < demands[largest].tasks { count.max(most) } else { most });
            count >= demands[largest].tasks
        };
        let counts = keep_likely(&mut domains, trial, (job, largest), groups, has_room);
        if domains.is_empty() {
            return Err(rejection(job, largest, counts.of(EVERYTHING), most.get()));
        }
        let this = Self { order, counts, domains };
        this.check_others(trial, job, groups).map(|()| this)
    }

    /// Fails unless one of the domains also has room for each of the other demands.
    fn check_others(
        &self,
        trial: &Trial<'_>,
        job: &Job<'_>,
        groups: &Groups,
    ) -> Result<(), Rejection> {
        let (job, spent) = (&Job { budget: Budget::UNBOUNDED, ..job.clone() }, Spent::new());
        let others = Vec::from_iter(
            self.order[1..].iter().map(|&index| (index, Finder::new(trial, job, index, &spent))),
        );
        // The furthest that any domain has come through the others, and the most room for the next.
        let mut nearest = (0, 0);
        for &domain in &self.domains {
            let lacking = others.iter().enumerate().find_map(|(at, (index, finder))| {
                let tasks = job.key.demands[*index].tasks;
                Some((at, count_in(finder.as_ref(), domain, tasks, groups)))
                    .filter(|room| room.1 < tasks)
            });
            let Some(lacking) = lacking else { return Ok(()) };
            nearest = nearest.max(lacking);
        }
        let (index, finder) = &others[nearest.0];
        let all = count_in(finder.as_ref(), EVERYTHING, job.key.demands[*index].tasks, groups);
        Err(rejection(job, *index, all, nearest.1))
    }

    /// Those of some `domains` that have room for each demand: first where the fewest extras are left out, and
    /// then the tightest.
    pub fn rank(
        &self,
        domains: &[GroupId],
        trial: &Trial<'_>,
        job: &Job<'_>,
        groups: &Groups,
    ) -> Vec<GroupId> {
        let (job, spent) = (&Job { budget: Budget::UNBOUNDED, ..job.clone() }, Spent::new());
        let unranked = |&domain| DomainRank {
            left_out: 0,
            spare: u64::MAX,
            first: groups.get(domain).first(),
            domain,
        };
        let mut ranks = Vec::from_iter(domains.iter().map(unranked));
        for &index in &self.order {
            let (demand, finder) =
                (&job.key.demands[index], Finder::new(trial, job, index, &spent));
            let wanted = wanted(job, demand);
            ranks.retain_mut(|rank| {
                let enough = rank.spare.saturating_mul(demand.tasks).div_ceil(SCALE).max(wanted);
                let room = match index == self.order[0] {
                    true => self.counts.of(rank.domain),
                    false => count_in(finder.as_ref(), rank.domain, enough, groups),
                };
                rank.left_out += wanted.saturating_sub(room);
                rank.spare = rank.spare.min(room.saturating_mul(SCALE) / demand.tasks);
                room >= demand.tasks
            });
        }
        ranks.sort_unstable();
        ranks.into_iter().map(|rank| rank.domain).collect()
    }
}
