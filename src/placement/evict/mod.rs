//! Naming victims for a batch that does not fit. This only reads, and proposes.
//!
//! | file | job |
//! |---|---|
//! | `standings` | keeps those who have preemptible tasks in the order in which they should lose them |
//! | `losable` | says what a team could lose by share, whoever asks |
//! | `screen`, `rivals` | refuses a batch early, or lists the members that might lose a task to it |
//! | `fruitless` | puts off the rivals that have had nothing of use |
//! | `misses` | refuses a batch that is no smaller than one which has just failed |
//! | `claim`, `near_miss`, `shortlist` | leave a few agents to a batch that has no better right than one which has failed |
//! | `harm` | says what is evicted as one, and how much harm that does |
//! | `rules`, `cover`, `shares` | says whether one task or gang may be evicted for the batch, and why |
//! | `bounds` | says the same of all that a rival has, erring toward yes |
//! | `clearing` | chooses the victims that make room for one more task on one agent |
//! | `agents`, `walk` | finds the agent where that does the least harm |
//! | `prospects`, `sources`, `holdings` | bounds what victims could bring on each agent, which refuses most batches |
//! | `domains` | tries the likeliest domains, for a gang that must lie in one or would like to |
//! | `quota` | adds those that a limit or a guarantee needs gone |
//! | `victims` | repeats that for the whole batch, and spares whoever is not needed after all |
//!
//! All of them judge the cluster as it will be once earlier victims have stopped, and the batches
//! that they stop for have started. A task that is still protected is chosen only where no other
//! will do, and the proposal then has to wait until that ends.

mod agents;
mod bounds;
mod claim;
mod clearing;
mod cover;
mod domains;
mod fruitless;
mod harm;
mod holdings;
mod losable;
mod misses;
mod near_miss;
mod prospects;
mod quota;
mod rivals;
mod rules;
mod screen;
mod shares;
mod shortlist;
mod sources;
mod standings;
mod victims;
mod walk;

use std::cell::{Ref, RefCell};
use std::ops::Range;

use rustc_hash::FxHashSet;

use self::cover::KnownWork;
use self::fruitless::Fruitless;
pub use self::harm::Harm;
use self::holdings::Holdings;
use self::misses::{Miss, Misses};
use self::near_miss::{Hosts, NearMiss, NearMisses};
use self::rivals::Rivals;
use self::rules::Protection::{MinRuntime, Spared};
use self::rules::{Judge, Mode};
pub use self::rules::{Protection, Rights};
pub use self::screen::Screen;
use self::standings::Standings;
use self::victims::Search;
use super::bookings::{Booking, Moment, Precedence, Scene, Window, is_owed};
use super::model::{Plan, RequestState, Standing};
use super::plan::Context;
use crate::api::{Start, Tier};
use crate::id::{NodeId, TaskId};
use crate::time::Time;
use crate::{EvictionCause, Ordering};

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

/// What the searches for victims have learned. It must [follow](Self::follow) each step of a round.
#[derive(Default)]
pub struct VictimCache {
    /// It serves questions about the next round, which may name whatever the last one has started.
    is_between_rounds: bool,
    standings: RefCell<Option<Standings>>,
    /// The members that the standings have yet to follow.
    changed: RefCell<Vec<NodeId>>,
    holdings: Holdings,
    lesser_work: KnownWork,
    fruitless: Fruitless,
    misses: RefCell<Misses>,
    near_misses: RefCell<NearMisses>,
}

impl VictimCache {
    pub fn between_rounds() -> Self {
        Self { is_between_rounds: true, ..Self::default() }
    }

    /// Forgets all but the holdings, whose versions show when they are out of date.
    pub fn end_round(&mut self) {
        self.holdings.weed();
        *self = Self { holdings: std::mem::take(&mut self.holdings), ..Self::default() };
    }

    /// Whether anything has been learned in this round.
    #[inline]
    pub fn is_in_use(&mut self) -> bool {
        self.standings.get_mut().is_some()
    }

    /// Follows a step, which changes what these members hold or have booked. Only an eviction is sure to give them no
    /// more.
    pub fn follow(&mut self, members: impl Iterator<Item = NodeId>, is_eviction: bool) {
        for member in members {
            self.changed.get_mut().push(member);
            if !is_eviction {
                self.near_misses.get_mut().follow_growth(member);
            }
        }
        if !self.misses.get_mut().is_empty() {
            self.misses.take();
        }
    }

    fn standings(&self, scene: Scene<'_>) -> Ref<'_, Standings> {
        let mut changed = self.changed.take();
        changed
            .iter()
            .for_each(|&member| self.lesser_work.forget(scene.fairness.tree.parent(member)));
        if self.standings.borrow().is_none() {
            changed.extend(scene.model.tasks().candidates().keys());
            let in_round = (!self.is_between_rounds).then(|| scene.now());
            self.standings.replace(Some(Standings::new(in_round)));
        }
        if !changed.is_empty()
            && let Some(standings) = &mut *self.standings.borrow_mut()
        {
            standings.follow(scene, changed.into_iter());
        }
        Ref::map(self.standings.borrow(), |known| known.as_ref().expect("they were just made"))
    }

    /// The cheapest ground for refusing a member's requests. `None` means that nobody may evict.
    #[inline]
    pub fn screen(&self, scene: Scene<'_>, member: NodeId) -> Option<Screen> {
        may_anyone_evict(scene).then(|| Screen::new(scene, &self.standings(scene), member))
    }
}

#[inline]
pub fn may_anyone_evict(scene: Scene<'_>) -> bool {
    let tasks = scene.model.tasks();
    !tasks.candidates().is_empty() || (tasks.is_any_stopping() && scene.model.config().preemption)
}

/// Whether the round in progress has started a task that is protected only until it ends.
pub fn has_newcomers(scene: Scene<'_>) -> bool {
    scene.model.tasks().next_maturity().is_some_and(|time| time <= scene.now())
}

/// The least harmful victims that make room for the next batch of a queued request, if it starts within
/// some `times`. Its room must last as if it started at the first of those.
pub fn propose<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    precedence: Precedence<'a>,
    times: Range<Time>,
    cache: &VictimCache,
) -> Option<Proposal> {
    let (scene, tree) = (context.scene, &context.scene.fairness.tree);
    let (key, member, standings) =
        (context.key_of(request), request.progress().member, cache.standings(scene));
    let (rights, lowest_grade) =
        (Rights::of(scene, request, key), standings.lowest_grade_beside(scene, member));
    // The members of one role have the same rights, unless they may evict each other by share.
    let has_own_rights =
        rights.by_share && lowest_grade.is_some() && tree.ordering(member) == Ordering::Drf;
    let peers = if has_own_rights { member } else { tree.parent(member) };
    // A later start, bookings of its own, or one that it passes in its role, make a batch unlike others of its class.
    let is_typical = times.start == scene.now()
        && scene.bookings.count_of(request.id) == 0
        && precedence.first_outranked(scene).is_none();
    let (asker, class) = ((peers, rights), context.class_of(request).filter(|_| is_typical));
    if class.is_some_and(|class| cache.misses.borrow().rule_out(asker, class, context))
        || key.is_too_large(scene.cluster)
    {
        return None;
    }
    let job = context.unbounded_job(request);
    if context.is_above_a_ceiling(&job) {
        return None;
    }
    let window = Window::new(Moment::AfterVictims, key.duration, precedence, times.start);
    let judge = Judge::new(context, request, key, window)
        .knowing(&cache.lesser_work)
        .naming_before(times.end)
        .sparing_newcomers(!cache.is_between_rounds && has_newcomers(scene));
    let by_priority =
        rights.by_priority && lowest_grade.is_some_and(|lowest| lowest < rights.grade);
    let by_priority = by_priority.then(|| Rivals::new(judge.in_mode(Mode::Priority), &standings));
    let by_share = Rivals::new(judge, &standings).putting_off(&cache.fruitless);
    let all = || by_priority.iter().chain([&by_share]);
    let may_take_coming_room = || {
        precedence.first_outranked(scene).is_some()
            || precedence.booking(scene).is_some_and(|own| own.kept.start == Start::AfterVictims)
            || is_owed(&by_share.judge.outlook.quota, by_share.judge.role(), key)
    };
    let mut tries = Vec::from_iter(all().filter(|rivals| !rivals.is_empty()));
    if tries.is_empty() && scene.model.tasks().is_any_stopping() && may_take_coming_room() {
        tries.push(&by_share);
    }
    // Near misses speak only for batches that are not owed and pass no booking, since those see the same room.
    let is_plain = class.is_some() && precedence.rank.tier == Tier::Other && !by_share.is_owed();
    let coming =
        if tries.is_empty() { Default::default() } else { context.coming_room(key, &window) };
    let (mut best, mut failures) = (None::<Proposal>, Vec::new());
    for rivals in tries {
        let search = Search::new(context, &job, rivals, &coming);
        if !best.as_ref().is_some_and(|best| search.is_needless_beside(best)) {
            // After a success the rivals that were tried in vain are noted, so a second search takes no shortcut.
            let near = (is_plain && best.is_none()).then(|| cache.near(rivals)).flatten();
            match search.run(&cache.holdings, near.as_ref()) {
                Ok(found) => best = best.into_iter().chain([found]).min_by_key(|found| found.harm),
                Err(failure) => failures.push((rivals, failure)),
            }
        }
    }
    // A task that may use most agents shows what the rivals have for others. An explanation notes nothing, or its
    // answer would depend on which were asked for before it.
    let may_use_most =
        || key.tasks() == 1 && 2 * job.masks[0].count() > scene.cluster.table().len();
    if best.is_some() && !cache.is_between_rounds {
        by_share.note_fruitless(may_use_most);
    }
    if let Some(class) = class.filter(|_| best.is_none()) {
        let miss = failures.iter().map(|(_, failure)| failure.miss).min();
        cache.misses.borrow_mut().note(asker, class, miss.unwrap_or(Miss::NotFound));
        let searched = failures.into_iter().filter_map(|(rivals, one)| Some((rivals, one.hosts?)));
        let empty = all().filter(|rivals| rivals.is_empty());
        let hosts = searched.chain(empty.map(|rivals| (rivals, Hosts::default())));
        for miss in
            hosts.filter(|_| is_plain).filter_map(|(rivals, hosts)| NearMiss::of(rivals, hosts))
        {
            cache.near_misses.borrow_mut().note(&miss, scene);
        }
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
    let (scene, nobody) = (context.scene, Standings::default());
    let (request, window) = (
        scene.request(booking.request),
        context.window(&booking.key, Moment::AfterVictims, precedence),
    );
    let (judge, job) =
        (Judge::new(context, request, &booking.key, window), context.unbounded_job(request));
    let rivals = Rivals::new(judge, &nobody);
    let mut search = Search::new(context, &job, &rivals, &[]);
    search.rests_on_window();
    search.heed_quota();
    search.run_on(booking)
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
    let judge = Judge::new(context, scene.request(booking.request), &booking.key, window);
    // A guest that its gang cannot do without takes the whole gang with it, wherever that runs.
    let gang_of = |&guest: &TaskId| tasks.get(guest)?.whole_gang();
    let guest_gangs = FxHashSet::from_iter(booking.guests.iter().filter_map(gang_of));
    let goes_as_guest = |id| {
        booking.evicts_guests
            && (booking.guests.contains(&id)
                || tasks[id].gang().is_some_and(|gang| guest_gangs.contains(&gang)))
    };
    let mut is_any_protected = false;
    let is_allowed = |id| {
        let until = tasks.victim_rank(id).protected_until;
        is_any_protected |= until.is_some();
        tasks[id].standing.is_preemptible()
            && until.is_none_or(|until| until <= time.max(scene.now()))
            && (goes_as_guest(id)
                || matches!(judge.protection(id), None | Some(MinRuntime | Spared)))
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
    let judge = Judge::new(context, request, key, window);
    tasks.filter_map(move |id| judge.protection(id))
}
