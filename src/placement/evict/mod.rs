//! Naming victims for a batch that does not fit. This only reads, and proposes.
//!
//! | file | job |
//! |---|---|
//! | `rivals` | refuses a batch early, or lists the members that might lose a task to it |
//! | `rules` | says whether one task or gang may be evicted for the batch, and why |
//! | `clearing` | chooses the victims that make room for one more task on one agent |
//! | `agents` | finds the agent where that does the least harm |
//! | `domains` | tries the likeliest domains, for a gang that must lie in one |
//! | `victims` | repeats that for the whole batch, and spares whoever is not needed after all |
//!
//! All of them judge the cluster as it will be once earlier victims have stopped, and the batches
//! that they stop for have started. A task that is still protected is chosen only where no other
//! will do, and the proposal then has to wait until that ends.

mod agents;
mod clearing;
mod domains;
mod rivals;
mod rules;
mod victims;

use rustc_hash::{FxHashMap, FxHashSet};

use self::agents::AgentQueue;
use self::clearing::Harm;
use self::rivals::RivalTable;
pub use self::rules::Protection;
use self::rules::{Judge, Mode, Rivals};
use self::victims::Search;
use super::bookings::{Booking, Moment, Precedence, Scene, is_owed};
use super::model::{ClassId, Plan, RequestState, Standing};
use super::plan::Context;
use crate::EvictionCause;
use crate::api::{Rank, Start};
use crate::cluster::Position;
use crate::id::{NodeId, TaskId};
use crate::time::Time;

/// Victims, and where the batch will go once they have stopped. There are no victims if tasks that
/// are already stopping will make the room.
pub struct Proposal {
    pub victims: Vec<(TaskId, EvictionCause)>,
    pub plan: Plan,
    harm: Option<Harm>,
}

impl Proposal {
    /// When the last of the victims can be named, unless that is now.
    pub fn protected_until(&self) -> Option<Time> {
        self.harm?.protected_until
    }
}

/// Batches with the same key are bound by the same bookings, and have the same room.
type RoomKey = (ClassId, Rank);

/// What the searches for victims have learned in one pass of a round.
#[derive(Default)]
pub struct VictimCache {
    rivals: Option<RivalTable>,
    /// The agents whose room or victims a proposal has changed, in order. It begins with all that
    /// have a victim on them.
    changed: Option<Vec<Position>>,
    /// How much of `changed` has been read, and where it showed room.
    coming_room: FxHashMap<RoomKey, (usize, Vec<Position>)>,
    /// The searches that have succeeded, to go on with for the next batch of the same kind.
    queues: FxHashMap<(RoomKey, NodeId, i32, Mode), AgentQueue>,
    /// The classes and priorities for which nothing was found, by the node whose members have the
    /// same rights.
    failed: FxHashSet<(ClassId, NodeId, i32)>,
}

impl VictimCache {
    /// Whether some request of the member might evict. This is the cheapest refusal.
    #[inline]
    pub fn may_evict(&mut self, scene: Scene<'_>, member: NodeId) -> bool {
        may_anyone_evict(scene) && self.rivals(scene).may_evict(scene, member)
    }

    /// Follows a proposal that was taken. `changed` are the agents of its victims and its plan.
    pub fn follow_change(&mut self, changed: impl Iterator<Item = Position>) {
        if let Some(known) = &mut self.changed {
            known.extend(changed);
        }
        if !self.failed.is_empty() {
            self.failed = FxHashSet::default();
        }
        if let Some(rivals) = &mut self.rivals {
            rivals.is_stale = true;
        }
    }

    /// Follows a proposal that was not taken. The searches have supposed its victims gone.
    pub fn follow_refusal(&mut self) {
        self.queues.clear();
    }
}

#[inline]
pub fn may_anyone_evict(scene: Scene<'_>) -> bool {
    !scene.model.tasks().candidates().is_empty() || scene.model.tasks().has_victims()
}

/// Whether the next round might evict a task that this one has started, and so could not name.
/// If there is such a task, the order must be up to date.
pub fn may_name_newcomers(scene: Scene<'_>) -> bool {
    let (tree, mut cache) = (&scene.fairness.tree, VictimCache::default());
    let waiting = |(branch, _)| tree.waiting_members(branch);
    scene.model.tasks().next_maturity().is_some_and(|time| time <= scene.now())
        && tree.waiting_branches().into_iter().flat_map(waiting).any(|m| cache.may_evict(scene, m))
}

/// The least harmful victims that make room for the next batch of a queued request.
pub fn propose<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    precedence: Precedence<'a>,
    cache: &mut VictimCache,
) -> Option<Proposal> {
    let (scene, tree, class) = (context.scene, &context.scene.fairness.tree, request.class());
    let (key, member, priority) =
        (scene.key_of(request), request.progress().member, request.progress().priority());
    // Bookings of its own, or one that it passes in its role, make a batch unlike others of its class.
    let is_like_others = precedence.own.is_none() && precedence.first_outranked(scene).is_none();
    let has_failed = |cache: &VictimCache, node| {
        is_like_others && cache.failed.contains(&(class, node, priority))
    };
    if has_failed(cache, member) || key.is_too_large(scene.cluster) {
        return None;
    }
    let judge =
        Judge::new(scene, request, key, context.window(key, Moment::AfterVictims, precedence));
    let table = cache.rivals(scene);
    let by_priority = table.has_lower_priority(scene, member, priority).then_some(Mode::Priority);
    let modes = by_priority.into_iter().chain([Mode::Share]);
    let mut tries: Vec<_> = modes.map(|mode| (mode, table.rivals_of(&judge, mode))).collect();
    tries.retain(|(_, rivals)| !rivals.is_empty());
    if tries.is_empty() {
        cache.rivals.take_if(|table| table.is_stale);
        let own = precedence.booking(scene);
        let may_take_coming_room = precedence.first_outranked(scene).is_some()
            || own.is_some_and(|own| own.starts(scene.now()) == Moment::AfterVictims)
            || is_owed(&judge.outlook.quota, judge.role(), key);
        if !(may_take_coming_room && scene.model.tasks().has_victims()) {
            return None;
        }
        tries.push((Mode::Share, Rivals::default()));
    }
    // The members of one role have the same rights against all who are outside it.
    let is_inside = |rival: &NodeId| tree.parent(*rival) == tree.parent(member);
    let has_own_rights =
        tries.iter().any(|(mode, rivals)| *mode == Mode::Share && rivals.keys().any(is_inside));
    let peers = if has_own_rights { member } else { tree.parent(member) };
    if has_failed(cache, peers) {
        return None;
    }
    let shared = is_like_others.then_some((class, precedence.rank));
    let found = tries.iter().filter_map(|(mode, rivals)| {
        let job = context.unbounded_job(request);
        let mut search = Search::new(context, judge.in_mode(*mode), &job, rivals);
        let found = match key.required_depth() {
            Some(depth) => search.run_in_domains(depth, cache),
            None => search.run(shared, cache),
        };
        Some((*mode, found?))
    });
    let (chosen, best) = found.min_by_key(|(_, found)| found.harm).unzip();
    // A search that was not chosen has supposed victims gone that will keep running.
    for (mode, _) in tries.iter().filter(|(mode, _)| Some(*mode) != chosen) {
        cache.queues.remove(&((class, precedence.rank), member, priority, *mode));
    }
    if best.is_none() && is_like_others && scene.bookings.count_of(request.id) == 0 {
        cache.failed.extend([peers, member].map(|node| (class, node, priority)));
    }
    best
}

/// The guests that a booking needs gone, if they alone are in its way.
pub fn propose_guests<'a>(
    context: Context<'a>,
    booking: &'a Booking,
    precedence: Precedence<'a>,
) -> Option<Proposal> {
    booking.guests.first()?;
    let (scene, rivals) = (context.scene, Rivals::default());
    let (request, window) = (
        scene.request(booking.request),
        context.window(&booking.key, Moment::AfterVictims, precedence),
    );
    let (judge, job) =
        (Judge::new(scene, request, &booking.key, window), context.unbounded_job(request));
    let agents = booking.kept.tasks.iter().map(|task| task.position).collect();
    Search::new(context, judge, &job, &rivals).run_on(&booking.guests, agents)
}

/// Whether the rules still give a booking the victims whose protection it waits out. Once that has
/// ended, the booking has had its chance to name them.
pub fn may_still_evict(context: Context<'_>, booking: &Booking) -> bool {
    let (scene, tasks) = (context.scene, context.scene.model.tasks());
    let is_awaited =
        |id: &&TaskId| tasks.get(**id).is_some_and(|task| task.standing.is_preemptible());
    let awaited = || booking.kept.victims.iter().filter(is_awaited);
    let request = scene.request(booking.request);
    booking.kept.start == Start::AfterVictims || awaited().next().is_none() || {
        let window =
            context.window(&booking.key, Moment::AfterVictims, Precedence::of_booking(booking));
        let judge = Judge::new(scene, request, &booking.key, window);
        let is_allowed = |id: &TaskId| {
            booking.guests.contains(id)
                || judge.protection(*id).is_none_or(|why| why == Protection::MinRuntime)
        };
        (!booking.is_due(scene.now()) || awaited().any(|&id| tasks[id].standing == Standing::Young))
            && awaited().all(is_allowed)
    }
}

/// What keeps the next batch of a waiting request from evicting each of the `tasks`, were it the only
/// victim.
pub fn protections<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    key: &'a super::model::ClassKey,
    precedence: Precedence<'a>,
    tasks: impl Iterator<Item = TaskId>,
) -> impl Iterator<Item = Protection> {
    let window = context.window(key, Moment::AfterVictims, precedence);
    let judge = Judge::new(context.scene, request, key, window);
    tasks.filter_map(move |id| judge.protection(id))
}
