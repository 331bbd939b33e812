//! Naming victims for a batch that does not fit. This only reads, and proposes.
//!
//! | file | job |
//! |---|---|
//! | `rivals` | refuses a batch early, or lists the members that might lose a task to it |
//! | `harm` | says what is evicted as one, and how much harm that does |
//! | `rules`, `cover` | says whether one task or gang may be evicted for the batch, and why |
//! | `clearing` | chooses the victims that make room for one more task on one agent |
//! | `agents`, `walk` | finds the agent where that does the least harm |
//! | `domains`, `prospects` | tries the likeliest domains, for a gang that must lie in one or would like to |
//! | `victims` | repeats that for the whole batch, and spares whoever is not needed after all |
//!
//! All of them judge the cluster as it will be once earlier victims have stopped, and the batches
//! that they stop for have started. A task that is still protected is chosen only where no other
//! will do, and the proposal then has to wait until that ends.

mod agents;
mod clearing;
mod cover;
mod domains;
mod harm;
mod prospects;
mod rivals;
mod rules;
mod victims;
mod walk;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::harm::Harm;
use self::rivals::RivalTable;
use self::rules::Protection::{MinRuntime, Spared};
use self::rules::{Judge, Mode, Rivals};
pub use self::rules::{Protection, Rights};
use self::victims::Search;
use super::bookings::{Booking, Moment, Precedence, Scene, is_owed};
use super::model::{ClassId, Plan, RequestState, Standing};
use super::plan::Context;
use crate::EvictionCause;
use crate::api::{Rank, Start};
use crate::cluster::Position;
use crate::id::{NodeId, TaskId};
use crate::resources::{Amount, Name};
use crate::time::Time;

/// Victims, and where the batch will go once they have stopped. There are no victims if tasks that
/// are already stopping will make the room.
pub struct Proposal {
    pub victims: Vec<(TaskId, EvictionCause)>,
    pub plan: Plan,
    pub harm: Option<Harm>,
}

impl Proposal {
    /// When the last of the victims can be named, unless that is now.
    pub fn protected_until(&self) -> Option<Time> {
        self.harm?.protected_until
    }
}

/// Batches of one rank are bound by the same bookings. They need so much of their largest name.
type RoomKey = (Rank, Option<(Name, Amount)>);

/// What the searches for victims have learned in one pass of a round.
#[derive(Default)]
pub struct VictimCache {
    rivals: Option<RivalTable>,
    /// The agents whose room or victims a proposal has changed, in order. It begins with all that
    /// have a victim on them.
    changed: Option<Vec<Position>>,
    /// How much of `changed` has been read, and where it showed enough of that name.
    coming_room: FxHashMap<RoomKey, (usize, Vec<Position>)>,
    /// The classes and rights for which nothing was found, by the node whose members are alike.
    failed: FxHashSet<(ClassId, NodeId, Rights)>,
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
}

#[inline]
pub fn may_anyone_evict(scene: Scene<'_>) -> bool {
    let tasks = scene.model.tasks();
    !tasks.candidates().is_empty() || (tasks.is_any_stopping() && scene.model.config().preemption)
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
    let (scene, tree, class) =
        (context.scene, &context.scene.fairness.tree, context.class_of(request));
    let (key, member) = (context.key_of(request), request.progress().member);
    let rights = Rights::of(scene, request, key);
    // Bookings of its own, or one that it passes in its role, make a batch unlike others of its class.
    let class =
        class.filter(|_| precedence.own.is_none() && precedence.first_outranked(scene).is_none());
    let has_failed = |cache: &VictimCache, node| {
        class.is_some_and(|class| cache.failed.contains(&(class, node, rights)))
    };
    if has_failed(cache, member) || key.is_too_large(scene.cluster) {
        return None;
    }
    let job = context.unbounded_job(request);
    if context.is_above_a_ceiling(&job) {
        return None;
    }
    let judge =
        Judge::new(scene, request, key, context.window(key, Moment::AfterVictims, precedence));
    let table = cache.rivals(scene);
    let by_priority = rights.by_priority && table.has_lower_grade(scene, member, rights.grade);
    let modes = by_priority.then_some(Mode::Priority).into_iter().chain([Mode::Share]);
    let mut tries: Vec<_> = modes.map(|mode| (mode, table.rivals_of(&judge, mode))).collect();
    tries.retain(|(_, rivals)| !rivals.is_empty());
    if tries.is_empty() {
        cache.rivals.take_if(|table| table.is_stale);
        let own = precedence.booking(scene);
        let may_take_coming_room = precedence.first_outranked(scene).is_some()
            || own.is_some_and(|own| own.starts(scene.now()) == Moment::AfterVictims)
            || is_owed(&judge.outlook.quota, judge.role(), key);
        if !(may_take_coming_room && scene.model.tasks().is_any_stopping()) {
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
    let may_make_room = context.may_victims_make_room(&job);
    let shared = class.map(|_| precedence.rank);
    let found = tries.iter().filter(|_| may_make_room).filter_map(|(mode, rivals)| {
        Search::new(context, judge.in_mode(*mode), &job, rivals).run(shared, cache)
    });
    let best = found.min_by_key(|found| found.harm);
    if let Some(class) =
        class.filter(|_| best.is_none() && scene.bookings.count_of(request.id) == 0)
    {
        cache.failed.extend([peers, member].map(|node| (class, node, rights)));
    }
    best
}

/// The guests that a booking needs gone, if they alone are in its way.
pub fn propose_guests<'a>(
    context: Context<'a>,
    booking: &'a Booking,
    precedence: Precedence<'a>,
) -> Option<Proposal> {
    booking.guests.first().filter(|_| booking.evicts_guests)?;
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

/// Whether a booking still has its victims: those that were named are stopping, and the rules still
/// give it those whose protection it waits out. Once that has ended, it has had its chance to name them.
pub fn may_still_evict(context: Context<'_>, booking: &Booking) -> bool {
    let (scene, tasks) = (context.scene, context.scene.model.tasks());
    let runs_on =
        |id: &TaskId| tasks.get(*id).is_some_and(|task| task.standing != Standing::Leaving);
    let mut awaited = booking.kept.victims.iter().copied().filter(runs_on).peekable();
    if awaited.peek().is_none() {
        return true;
    }
    let Start::At(time) = booking.kept.start else { return false };
    let precedence = Precedence::of_booking(scene, booking);
    let window = context.window(&booking.key, Moment::AfterVictims, precedence);
    let judge = Judge::new(scene, scene.request(booking.request), &booking.key, window);
    let mut is_any_protected = false;
    let is_allowed = |id| {
        let until = tasks.victim_rank(id).protected_until;
        is_any_protected |= until.is_some();
        let is_guest = booking.evicts_guests && booking.guests.contains(&id);
        tasks[id].standing.is_preemptible()
            && until.is_none_or(|until| until <= time.max(scene.now()))
            && (is_guest || matches!(judge.protection(id), None | Some(MinRuntime | Spared)))
    };
    awaited.all(is_allowed) && is_any_protected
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
