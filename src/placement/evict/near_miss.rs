//! The few agents on which a search that has failed came nearest. The member's further batches mostly have no
//! better right, so victims could gain them room only there. Often no agent comes near enough.
//!
//! This is for batches that are not owed and pass no booking. It rests on one name alone, so it holds whatever
//! else they need, whichever agents they admit and however long they run.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::harm::needs_by_size;
use super::misses::{FailedSearch, Misses};
use super::rivals::Rivals;
use super::rules::Judge;
use super::shares::Shares;
use super::victims::Search;
use super::{Rights, VictimCache};
use crate::cluster::{Position, saturate, widen};
use crate::id::NodeId;
use crate::placement::bookings::{Budget, Moment, Precedence, Window};
use crate::placement::model::{ClassKey, Entry};
use crate::placement::plan::{Context, Job};
use crate::resources::{Amount, Name};

/// With more agents than this, a look at each would cost about what a search does. The fuzzer's clusters are small,
/// and must outgrow it too.
const MOST_AGENTS: usize = if cfg!(fuzzing) { 3 } else { 64 };

/// An agent with possible victims. Its amounts are thousandths of one name.
#[derive(Clone, Copy)]
pub(super) struct Host {
    pub position: Position,
    /// The most that the victims could free.
    pub freed: u64,
    /// The most that a task could then have, however briefly.
    pub most: u64,
}

/// The agents on which victims could make room of `least` or more for a task.
#[derive(Default)]
pub(super) struct Hosts {
    pub agents: Vec<Host>,
    pub least: u64,
}

/// The nodes on a batch's path at which it might evict by share, each with its shares once the batch runs.
pub(super) type Sides = SmallVec<[(NodeId, Shares); 4]>;

/// All that decides whose tasks a batch may evict.
struct Claim {
    rights: Rights,
    sides: Sides,
}

impl Claim {
    fn is_no_better_than(&self, other: &Self, member: NodeId) -> bool {
        let (ours, theirs) = (self.rights, other.rights);
        let is_no_better_at = |(side, shares): &(NodeId, Shares)| {
            // In its role, a lower grade may take by share what a higher one takes by priority, and with other victims.
            (*side != member || ours.grade == theirs.grade)
                && other.sides.iter().any(|theirs| theirs.0 == *side && shares.reach(&theirs.1))
        };
        ours.grade <= theirs.grade
            && (theirs.by_priority || !ours.by_priority)
            && self.sides.iter().all(is_no_better_at)
    }
}

/// What one failed search shows of its member's other batches. It holds until the next step.
pub(super) struct NearMiss {
    claim: Claim,
    name: Name,
    /// Those that could give the most come first.
    hosts: Hosts,
    /// A batch that has no rival does not take room that is coming.
    has_rivals: bool,
}

impl NearMiss {
    /// What the `failures` of all searches for a batch show together. It has made none if it has no rival.
    pub fn of(by_share: &Rivals<'_>, failures: Vec<FailedSearch>) -> Option<Self> {
        let Judge { scene, key, rights, .. } = by_share.judge;
        let (name, _) = *needs_by_size(scene, &key.demands[key.main_demand()].shape).first()?;
        let (has_rivals, mut hosts) = (!failures.is_empty(), Hosts::default());
        for failure in failures {
            let Hosts { agents, least } = failure.hosts?;
            hosts.agents.splice(..0, agents);
            hosts.least = hosts.least.max(least);
        }
        if hosts.agents.len() > MOST_AGENTS {
            let (_, first_left_out, _) =
                hosts.agents.select_nth_unstable_by_key(MOST_AGENTS, |host| Reverse(host.most));
            hosts.least = hosts.least.max(first_left_out.most.checked_add(1)?);
            hosts.agents.truncate(MOST_AGENTS);
        }
        hosts.agents.shrink_to(MOST_AGENTS);
        hosts.agents.sort_unstable_by_key(|host| Reverse(host.most));
        let claim = Claim { rights, sides: by_share.sides() };
        Some(Self { claim, name: name.clone(), hosts, has_rivals })
    }
}

/// The only agents where victims could make room for one batch, as a near miss shows.
struct Shortlist<'a> {
    miss: &'a NearMiss,
    /// What a task of its main demand needs of the miss's name.
    need: Amount,
    hosts: &'a [Host],
}

impl<'a> Shortlist<'a> {
    /// The shortest that a member's `misses` give, if any speaks for it.
    #[inline]
    fn best(
        (member, misses): (NodeId, &'a Misses),
        key: &ClassKey,
        claim: impl FnOnce() -> Claim,
    ) -> Option<Self> {
        let of_miss = |miss: &'a NearMiss| {
            let Hosts { agents, least } = &miss.hosts;
            let need = key.demands[key.main_demand()].shape.need(&miss.name)?;
            let hosts = &agents[..agents.partition_point(|host| host.most >= saturate(need))];
            (saturate(need) >= *least).then_some(Self { miss, need, hosts })
        };
        let mut shortlists = misses.near_misses(member).iter().filter_map(of_miss).peekable();
        let claim = shortlists.peek().map(|_| claim())?;
        let shortlists =
            shortlists.filter(|shortlist| claim.is_no_better_than(&shortlist.miss.claim, member));
        shortlists.min_by_key(|shortlist| shortlist.hosts.len())
    }

    /// Whether a task of the main demand may have room on an agent, once victims have `freed` so much there.
    fn may_have_room(
        &self,
        (position, freed): (Position, u64),
        job: &Job<'_>,
        window: &Window<'_>,
        context: Context<'_>,
    ) -> bool {
        let (scene, index) = (context.scene, job.key.main_demand());
        let timed = context.caches.filter(|_| scene.bookings.has_timed_on(position));
        let lasts = || {
            timed.is_none_or(|caches| {
                let left =
                    caches.outlines().of_name(&self.miss.name, position, window, scene).least;
                left + widen(freed) >= self.need
            })
        };
        job.masks[index].get(position)
            && lasts()
            && context.may_be_cleared(position, (job, index), window)
    }

    /// Whether victims or stopping tasks may add room for a task of the main demand.
    fn may_add_room(&self, job: &Job<'_>, window: &Window<'_>, context: Context<'_>) -> bool {
        let has_room = |host| self.may_have_room(host, job, window, context);
        let is_any_coming = || {
            let agents = context.coming_for_a_moment((&self.miss.name, self.need), MOST_AGENTS);
            agents.is_none_or(|agents| agents.into_iter().any(|at| has_room((at, 0))))
        };
        self.hosts.iter().any(|host| has_room((host.position, host.freed)))
            || (self.miss.has_rivals && is_any_coming())
    }
}

impl VictimCache {
    /// The only agents where victims could make room for the main demand of a batch with these rivals `by_share`, if
    /// that is known.
    pub(super) fn near_agents(&self, by_share: &Rivals<'_>) -> Option<Vec<Position>> {
        let (Judge { key, rights, member, .. }, misses) = (&by_share.judge, self.misses.borrow());
        let sides = || if by_share.is_empty() { Sides::new() } else { by_share.sides() };
        let shortlist =
            Shortlist::best((*member, &misses), key, || Claim { rights: *rights, sides: sides() })?;
        Some(shortlist.hosts.iter().map(|host| host.position).collect())
    }

    /// Whether it is known that neither victims nor stopping tasks add any room for the main demand of a queued
    /// request, which has these `sides` if it may evict by share.
    #[inline]
    pub(super) fn adds_no_room(
        &self,
        (member, entry): (NodeId, Entry),
        sides: impl FnOnce() -> Sides,
        context: Context<'_>,
    ) -> bool {
        let (scene, misses) = (context.scene, self.misses.borrow());
        let key = scene.model.classes().key(entry.class);
        let claim = || {
            let rights = Rights::of(scene, scene.request(entry.request), key);
            Claim { rights, sides: if rights.by_share { sides() } else { Sides::new() } }
        };
        Shortlist::best((member, &misses), key, claim).is_some_and(|shortlist| {
            let job = context.job(entry.class, None, Budget::UNBOUNDED);
            let window = context.window(key, Moment::AfterVictims, Precedence::BEHIND_ALL);
            key.ways.is_empty() && !key.is_repair && !shortlist.may_add_room(&job, &window, context)
        })
    }
}

impl Search<'_> {
    /// Whether the main demand has no room for even one task, where victims could make some only on the `near` agents.
    pub fn fails_as_before(&mut self, near: &[Position]) -> bool {
        let index = self.job.key.main_demand();
        // The victims for one part may leave room for another.
        let is_one_part = self.job.key.demands.len() == 1;
        self.tasks_with_room_now() == 0
            && self.agents_with_room_coming(index).next().is_none()
            && near.iter().all(|&at| {
                is_one_part
                    && (self.least_harm_on(at, index).is_none() || self.clear(at, index).is_none())
            })
    }
}
