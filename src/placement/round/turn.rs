//! One member's turn: its requests are tried in order, until one starts, names victims or books.
//!
//! A batch first tries to start behind the whole line, where it delays nobody. If it cannot, it tries
//! everything else from the place that it would have in the line.

use std::cell::OnceCell;

use super::choose::Chooser;
use super::failures::last_in_line;
use super::options::{Footing, Options};
use super::pass::Walk;
use crate::Limits;
use crate::cluster::{Bits, Position};
use crate::fairness::Pass;
use crate::id::NodeId;
use crate::placement::apply::Step;
use crate::placement::bookings::{Budget, Precedence, Scene, Window, is_owed, is_possible};
use crate::placement::evict::VictimCache;
use crate::placement::model::{Assignment, ClassKey, Entry, Grade, Plan};
use crate::placement::plan::{Rejection, Way, fits, is_decided_by_counting, plan};
use crate::resources::Amount;

/// From this many placements on, it pays to count how many more are wanted.
const LARGE_ROUND: usize = 2048;

/// Room for so many placements is only a few megabytes, which stay untouched if fewer fit.
const FIRST_RESERVE: usize = 1 << 17;

/// What a member's turn comes to.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    /// A batch has started. If that is on one agent, this is the agent.
    Started(Option<Position>),
    /// The line has changed. That may have changed the shares or the queues of other members too.
    LineChanged,
    /// Its next request must wait for those of a higher priority in its role.
    Deferred,
    Nothing,
}

/// Whose turn it is. Most turns start a batch, and never need its footing.
struct Holder {
    member: NodeId,
    footing: OnceCell<Option<Footing>>,
    is_out_of_quota: OnceCell<bool>,
}

impl Holder {
    fn new(member: NodeId) -> Self {
        Self { member, footing: OnceCell::new(), is_out_of_quota: OnceCell::new() }
    }
}

impl Walk<'_, '_> {
    /// There is none if nobody may book or evict.
    #[inline]
    fn footing<'h>(&self, holder: &'h Holder) -> Option<&'h Footing> {
        let scene = self.round.scene();
        let work_out =
            || Footing::new(scene, holder.member, self.round.victims, self.may_anyone_book);
        holder.footing.get_or_init(|| scene.model.allows_bookings().then(work_out)).as_ref()
    }

    /// The options of any of the member's requests.
    fn options(&self, holder: &Holder) -> Options {
        self.footing(holder).map(|footing| footing.options).unwrap_or_default()
    }

    #[inline]
    fn options_of(&self, holder: &Holder, entry: Entry) -> Options {
        self.footing(holder)
            .map(|footing| footing.options_of(entry, None, self.round.context()))
            .unwrap_or_default()
    }

    /// Whether a request has any options, as far as the failed searches for victims show.
    #[inline(never)]
    fn has_options(&self, holder: &Holder, entry: Entry) -> bool {
        let (Some(footing), context) = (self.footing(holder), self.round.context()) else {
            return false;
        };
        let has_any = |misses| footing.options_of(entry, misses, context).are_any();
        // Which of several alike requests get a turn must not depend on what is remembered, so none is skipped.
        let queue = &context.scene.model.queues()[holder.member];
        let heeds_misses = footing.options.evict
            && self.failures.lacks_room_for_main_demand(entry.class)
            && queue.has_none_like(entry);
        let has_options = has_any(heeds_misses.then_some(self.round.victims));
        assert!(
            !cfg!(fuzzing) || has_options == has_any(None) || !self.could_evict(entry),
            "a failed search has spoken for one that succeeds"
        );
        has_options
    }

    /// Whether a search that remembers nothing finds victims, or room that is coming. Only the fuzzer asks.
    fn could_evict(&self, entry: Entry) -> bool {
        let context = self.round.context();
        let request = context.scene.request(entry.request);
        Chooser::new(context, request, &context.ways(request))
            .evict(&VictimCache::default())
            .is_some()
    }

    /// The member's next request that takes part in the pass.
    #[inline(always)]
    fn next_request(&mut self, holder: &Holder) -> Result<Entry, Turn> {
        let member = holder.member;
        loop {
            let scene = self.round.scene();
            let (queue, cursor) = (&scene.model.queues()[member], &mut self.order.cursors[member]);
            cursor.enter(self.order.passes, self.round.steps, queue);
            let entry = match cursor.current() {
                Some(entry) => entry,
                None => self.find_request(holder).ok_or(Turn::Nothing)?,
            };
            let tree = &mut self.round.writer.parts().2.fairness.tree;
            if self.priorities.defer_if_below(member, entry.place.grade.0, tree) {
                return Err(Turn::Deferred);
            }
            let scene = self.round.scene();
            let key = || scene.model.classes().key(entry.class);
            if self.pass == Pass::Everyone
                || key().ways.iter().chain([key()]).any(|way| goes_first(scene, member, way))
            {
                return Ok(entry);
            }
            if !is_owed_anything(scene, member) {
                return Err(Turn::Nothing);
            }
            self.order.cursors[member].pass_over(entry);
        }
    }

    /// Moves the member's cursor past the requests that are sure to do nothing.
    #[inline(never)]
    fn find_request(&mut self, holder: &Holder) -> Option<Entry> {
        let (scene, member) = (self.round.scene(), holder.member);
        // A request that is put off may come to have room, so it is put off whatever is known of it.
        let served = match scene.model.allows_bookings() {
            true => self.priorities.served_in(scene.fairness.tree.parent(member)),
            false => Grade::LOWEST,
        };
        let can_only_start =
            |this: &Self| !(this.options(holder).are_any() || served > Grade::LOWEST);
        if self.order.refused_at[self.pass as usize].get(&member) == Some(&self.round.steps)
            || (self.failures.are_all_blocked() && can_only_start(self))
        {
            return None;
        }
        let mut cursor = std::mem::take(&mut self.order.cursors[member]);
        let may_start = holder.is_out_of_quota.get() != Some(&true);
        // Most of a long queue is passed over here, so this is worked out once.
        let mut only_starts = (!scene.model.allows_bookings()).then_some(true);
        let found = cursor.advance(&scene.model.queues()[member], |entry| {
            (may_start && !self.failures.is_blocked(entry.class))
                || (!*only_starts.get_or_insert_with(|| can_only_start(self))
                    && (entry.place.grade.0 < served || self.has_options(holder, entry)))
        });
        self.order.cursors[member] = cursor;
        found
    }

    /// What quota leaves to a request behind the whole line, apart from its own booking.
    #[inline(always)]
    fn budget_of(&self, member: NodeId, entry: Entry) -> Budget {
        let context = self.round.context();
        if !context.scene.fairness.quotas.are_set() {
            return Budget::default();
        }
        let (scene, key) = (context.scene, context.scene.model.classes().key(entry.class));
        let own = scene.bookings.waiting_for_room(entry.request).map(|booking| booking.id);
        let window = last_in_line(context, key);
        let window = Window { precedence: window.precedence.with_own(own), ..window };
        context.budgets().of(scene.fairness.tree.role(member), key, &window)
    }

    /// Whether quota lets none of the member's requests start behind the whole line, or book quota. It has just
    /// forbidden that of an `entry`.
    fn is_out_of_quota(&self, holder: &Holder, entry: Entry) -> bool {
        let (context, member) = (self.round.context(), holder.member);
        let (scene, role) = (context.scene, context.scene.fairness.tree.role(member));
        let (key, least) =
            (scene.model.classes().key(entry.class), scene.model.queues()[member].least());
        *holder.is_out_of_quota.get_or_init(|| {
            !may_book_quota(scene, member) && context.budgets().forbids_all(role, key, least)
        })
    }

    /// What the member's turn would come to, if it is plain that it would do nothing. The classes
    /// `with_room` are known to have some, and it adds to them.
    pub(super) fn would_not_act(&mut self, member: NodeId, with_room: &mut Bits) -> Option<Turn> {
        let holder = &Holder::new(member);
        let options = self.options(holder);
        if options.are_any() {
            return None;
        }
        loop {
            let entry = match self.next_request(holder) {
                Ok(entry) => entry,
                Err(turn) => return Some(turn),
            };
            let context = self.round.context();
            if with_room.get(entry.class.index()) || self.failures.has_room(entry.class, context) {
                with_room.insert(entry.class.index());
                let budget = self.budget_of(member, entry);
                if budget.forbids() && self.is_out_of_quota(holder, entry) {
                    return Some(Turn::Nothing);
                }
                // The request itself is a wait for memory, and mostly needs no look.
                let key = context.scene.model.classes().key(entry.class);
                let would_fit = || {
                    let request = context.scene.request(entry.request);
                    let job = context.job(entry.class, Some(request), &budget);
                    fits(&context.trial(last_in_line(context, key)), &job).is_ok()
                };
                let may_act = match budget.forbids() {
                    true => may_book_quota(context.scene, member),
                    false => {
                        context.scene.model.config().hold_after.is_some()
                            || is_decided_by_counting(key, &budget)
                            || would_fit()
                    }
                };
                if may_act {
                    return None;
                }
            }
            self.order.cursors[member].pass_over(entry);
        }
    }

    #[inline]
    pub(super) fn take_turn(&mut self, member: NodeId) -> Turn {
        match self.resume(member) {
            Some((entry, task)) => self.start_last_in_line(entry, Plan::from_buf([task])),
            None => self.try_requests(member),
        }
    }

    /// One more task of the request that started one at the member's last turn, if that needs no full search.
    #[inline]
    fn resume(&mut self, member: NodeId) -> Option<(Entry, Assignment)> {
        let scene = self.round.scene();
        let cursor = &mut self.order.cursors[member];
        let (entry, search) = cursor.resumable(
            self.order.passes,
            &scene.model.queues()[member],
            scene.bookings.version(),
        )?;
        Some((entry, self.round.has_capacity_for(1).then(|| search.resume(scene, entry))??))
    }

    #[inline(never)]
    fn try_requests(&mut self, member: NodeId) -> Turn {
        let holder = &Holder::new(member);
        loop {
            let entry = match self.next_request(holder) {
                Ok(entry) => entry,
                Err(turn) => return turn,
            };
            if !self.failures.is_blocked(entry.class) && self.may_start(entry) {
                let is_by_ways =
                    !self.round.scene().model.classes().key(entry.class).ways.is_empty();
                if is_by_ways && let Some(plan) = self.plan_where_owed(entry) {
                    return self.start_last_in_line(entry, plan);
                }
                if self.may_have_room(entry) {
                    let (scene, budget) = (self.round.scene(), self.budget_of(member, entry));
                    let may_take_any_model = !is_by_ways
                        || self.pass == Pass::Everyone
                        || goes_first(scene, member, scene.model.classes().key(entry.class));
                    if !budget.forbids() {
                        if may_take_any_model
                            && let Some(plan) = self.plan_last_in_line(member, entry, &budget)
                        {
                            return self.start_last_in_line(entry, plan);
                        }
                    } else if self.is_out_of_quota(holder, entry) && !self.options(holder).are_any()
                    {
                        return Turn::Nothing;
                    }
                }
            }
            if self.round.scene().model.allows_bookings()
                && let Some(turn) = self.join_line(member, entry, self.options_of(holder, entry))
            {
                return turn;
            }
            self.order.cursors[member].pass_over(entry);
        }
    }

    /// The line starts a batch that is booked. At its turn, it can only be let in as a guest.
    #[inline]
    fn may_start(&self, entry: Entry) -> bool {
        let (scene, bookings) = (self.round.scene(), self.round.scene().bookings);
        let key = scene.model.classes().key(entry.class);
        self.round.has_capacity_for(key.tasks())
            && (bookings.is_empty()
                || match bookings.waiting_for_room(entry.request) {
                    Some(_) => key.preemptible && !bookings.lending_agents().is_empty(),
                    None => scene.has_unbooked_tasks(scene.request(entry.request)),
                })
    }

    /// Whether the batch is worth planning behind the whole line. Quota costs more to work out, so this comes first.
    #[inline]
    fn may_have_room(&mut self, entry: Entry) -> bool {
        let context = self.round.context();
        let key = context.scene.model.classes().key(entry.class);
        match key.demands.len() {
            // Room that has ended a failure is mostly gone again by now, and counting is quicker than choosing.
            1 if self.failures.has_ever_failed(entry.class) => {
                self.failures.has_room(entry.class, context)
            }
            1 => !(self.failures.has_any() && self.failures.rules_out(entry.class, context)),
            // Parts that fit no empty cluster together would be searched for in every round.
            _ => {
                self.failures.has_room(entry.class, context)
                    && self.failures.could_ever_fit(context.scene.request(entry.request), context)
            }
        }
    }

    /// A batch that could get several models takes first those that its role is guaranteed.
    #[inline(never)]
    fn plan_where_owed(&self, entry: Entry) -> Option<Plan> {
        let context = self.round.context();
        let (scene, request) = (context.scene, context.scene.request(entry.request));
        let (role, outlook) = (scene.role_of(request), scene.fairness.quotas.outlook());
        let is_guaranteed = |way: &&Way<'_>| {
            let mut guarantees = role.lineage().flat_map(|role| outlook.guarantees(role));
            guarantees.any(|g| {
                way.key.total(g.name).is_some() && scene.key_of(request).total(g.name).is_none()
            }) && goes_first(scene, request.progress().member, way.key)
        };
        let own = scene.bookings.waiting_for_room(entry.request).map(|booking| booking.id);
        let precedence = last_in_line(context, scene.key_of(request)).precedence.with_own(own);
        let ways = context.ways(request);
        ways.iter()
            .filter(is_guaranteed)
            .find_map(|way| context.in_way(way).plan_now(request, precedence))
    }

    #[inline]
    fn plan_last_in_line(&mut self, member: NodeId, entry: Entry, budget: &Budget) -> Option<Plan> {
        let context = self.round.context();
        let (scene, request) = (context.scene, context.scene.request(entry.request));
        let mut job = context.job(entry.class, Some(request), budget);
        let (cursor, only_on) =
            (&mut self.order.cursors[member], self.failures.only_on(entry.class));
        (job.only_on, job.first) = (only_on.as_ref(), context.first_for(job.key));
        let mut cache = cursor.take_cache(scene.bookings.version());
        let window = last_in_line(context, job.key);
        match plan(&mut context.trial_for(job.key, window), &job, &mut cache) {
            Ok(plan) => {
                if let Some(other) = context.elsewhere(&job, window, &plan) {
                    return Some(other);
                }
                cache.note_plan(scene, entry.class, &job);
                cursor.keep_cache(cache);
                return Some(plan);
            }
            Err(Rejection::NoRoom { .. } | Rejection::NoDomain { .. })
                if is_decided_by_counting(job.key, budget)
                    && scene.bookings.count_of(entry.request) == 0 =>
            {
                self.failures.note_failure(entry.class, job.key)
            }
            // The next request of the class may fit, by its own strategy or without these bookings.
            Err(_) if self.failures.has_room(entry.class, context) => {
                cursor.promote_follower(entry, &scene.model.queues()[member])
            }
            Err(_) => {}
        }
        None
    }

    #[inline(always)]
    fn start_last_in_line(&mut self, entry: Entry, plan: Plan) -> Turn {
        let (only, scene) = ((plan.len() == 1).then(|| plan[0].position), self.round.scene());
        let (version, mut is_guest) = (scene.bookings.version(), false);
        if !scene.bookings.is_empty() {
            let (request, key) =
                (scene.request(entry.request), scene.model.classes().key(entry.class));
            let own = scene.bookings.waiting_for_room(entry.request).map(|booking| booking.id);
            is_guest = key.preemptible
                && plan.iter().any(|task| scene.bookings.lending_agents().get(task.position))
                && {
                    let precedence = Precedence::of_request(scene, request, key).with_own(own);
                    let window = Window { precedence, ..last_in_line(self.round.context(), key) };
                    !is_possible(scene, request, key, &plan, &window, &[])
                };
            if let Some(own) = own {
                self.round.apply(Step::Release(own));
            }
        }
        self.reserve_placements();
        self.round.apply(Step::Start { request: entry.request, plan, is_guest });
        self.failures.follow(self.round.scene().model.classes());
        match self.round.scene().bookings.version() == version {
            true => Turn::Started(only),
            false => Turn::LineChanged,
        }
    }

    /// Doubling would copy a large round's lists once over, into pages that must be zeroed first.
    #[inline]
    fn reserve_placements(&mut self) {
        let (placements, queues) =
            (&self.round.outcome.round.placements, self.round.scene().model.queues());
        let placed = placements.len();
        // The count visits every member, so the round must have paid for that.
        if placed == placements.capacity() && placed >= LARGE_ROUND.max(queues.len() / 8) {
            let wanted: Amount = queues.iter().map(|queue| queue.wanted()).sum();
            let most = (8 * placed).max(FIRST_RESERVE).min(Limits::PLACEMENTS - placed);
            self.round.writer.reserve(wanted.min(most as Amount) as usize, self.round.outcome);
        }
    }
}

/// Whether the batch takes part in the pass for guarantees. With preemption, one that would only start
/// to be evicted does not.
pub(super) fn goes_first(scene: Scene<'_>, member: NodeId, key: &ClassKey) -> bool {
    let (quotas, role) = (&scene.fairness.quotas, scene.fairness.tree.role(member));
    let mut asked = key.totals.iter().filter_map(|(name, _)| quotas.index_of(name));
    asked.any(|index| quotas.may_be_due(role, index))
        && (!scene.model.config().preemption || is_owed(&quotas.outlook_of_owed(), role, key))
}

/// Whether some guarantee on a member's path has room that it may use.
fn is_owed_anything(scene: Scene<'_>, member: NodeId) -> bool {
    let (quotas, role) = (&scene.fairness.quotas, scene.fairness.tree.role(member));
    (0..quotas.names().count()).any(|index| quotas.may_be_due(role, index))
}

/// Whether the member's role may have one more booking for its quota.
fn may_book_quota(scene: Scene<'_>, member: NodeId) -> bool {
    scene.model.config().hold_after.is_some()
        && scene.bookings.for_quota(scene.fairness.tree.role(member)).next().is_none()
}
