//! Going down the line of bookings. Each is checked, starts if it can, and otherwise moves to whatever
//! is better: an earlier time, nearer room, or victims.

use std::collections::BTreeMap;

use smallvec::smallvec;

use super::choose::{self, Chooser, Steps, steps_to_evict, steps_to_keep, steps_to_start};
use super::failures::Failures;
use super::reviews::Reviews;
use super::{MOST_REPEATS, Round, ranks, seniors};
use crate::api::{Ground, Start, Tier};
use crate::placement::apply::Step;
use crate::placement::book::{self, Learned};
use crate::placement::bookings::{
    Booking, BookingId, Kept, Moment, Precedence, Scene, has_its_quota, has_its_room,
};
use crate::placement::evict::{self, VictimCache};
use crate::placement::model::Plan;
use crate::placement::plan::Context;
use crate::time::Time;

/// Whose turn must come before a booking starts, since they could take its room from their place.
#[derive(Clone, Copy)]
pub struct Yield {
    pub to_owed: bool,
    pub to_priority: bool,
}

impl Yield {
    pub const TO_NOBODY: Self = Self { to_owed: false, to_priority: false };
}

/// Goes down the line until nothing changes. A round in a hurry does so once, and then returns only to the bookings
/// that have put off their start. Returns `false` if some booking has more to do.
pub fn review(
    round: &mut Round<'_>,
    reviews: &mut Reviews,
    failures: &mut Failures,
    yields: Yield,
) -> bool {
    round.corrections.put_off.clear();
    let is_settled = go_down(round, reviews, failures, yields);
    let scene = round.writer.scene();
    if scene.fairness.quotas.are_set() {
        let put_off = reviews.yielded.iter().filter_map(|&id| scene.bookings.get(id));
        round.corrections.put_off.extend(put_off.flat_map(|one| one.role.lineage()).cloned());
    }
    is_settled
}

fn go_down(
    round: &mut Round<'_>,
    reviews: &mut Reviews,
    failures: &mut Failures,
    yields: Yield,
) -> bool {
    reviews.weed(round.scene());
    for _ in 0..MOST_REPEATS {
        if round.scene().bookings.is_empty() {
            // An empty line is in order, so a round in a hurry leaves the bookings that it makes to the next.
            reviews.ordered_at = Some(round.steps);
            return true;
        }
        let before = round.steps;
        assert!(
            !cfg!(fuzzing) || round.corrections.are_current(round.scene()),
            "a step has changed the corrections"
        );
        let yielded = std::mem::take(&mut reviews.yielded);
        let is_partial = round.is_in_a_hurry && reviews.ordered_at.is_some();
        if !is_partial && reviews.ordered_at.replace(before) != Some(before) {
            ranks::put_in_order(round);
        }
        let bookings = match is_partial {
            true => in_order(round.scene(), yielded),
            false => whole_line(round.scene()),
        };
        tend_each(round, bookings, reviews, failures, yields);
        let mut has_yielded = !reviews.yielded.is_empty();
        trim(round);
        // The higher priorities first have their turn to take over the places.
        for id in outranked(round.context(), failures) {
            match yields.to_priority {
                true => has_yielded = true,
                false => round.apply(Step::Release(id)),
            }
        }
        if round.steps == before || round.is_in_a_hurry {
            return round.steps == before && !(has_yielded || is_partial);
        }
    }
    false
}

/// All bookings. Within a tier those that wait for victims come first, so that one whose room is ready starts before
/// another names victims on its agent. One that a higher priority may take over keeps its place.
fn whole_line(scene: Scene<'_>) -> Vec<BookingId> {
    let entry = |booking: &Booking| {
        let goes_first = booking.kept.start == Start::AfterVictims
            && scene.bookings.last_above(&booking.role, booking.grade).is_none();
        ((booking.rank.tier, !goes_first), booking.id)
    };
    let mut line = Vec::from_iter(scene.bookings.iter().map(entry));
    line.sort_by_key(|entry| entry.0);
    line.into_iter().map(|entry| entry.1).collect()
}

/// Those of some `bookings` that stand, as they do in the line.
fn in_order(scene: Scene<'_>, bookings: impl IntoIterator<Item = BookingId>) -> Vec<BookingId> {
    let ranked = bookings.into_iter().filter_map(|id| Some((scene.bookings.get(id)?.rank, id)));
    BTreeMap::from_iter(ranked).into_values().collect()
}

/// Takes the next steps for some bookings in turn.
fn tend_each(
    round: &mut Round<'_>,
    bookings: Vec<BookingId>,
    reviews: &mut Reviews,
    failures: &mut Failures,
    yields: Yield,
) {
    for id in bookings {
        // A booking that has moved up to the present starts before those behind it are looked at.
        for is_again in [false, true] {
            let Some(booking) = round.scene().bookings.get(id) else { break };
            if reviews.idle_at.get(&id) == Some(&round.steps)
                || (is_again && !booking.is_due(round.scene().now()))
            {
                break;
            }
            let mut review = Review {
                reviews,
                failures,
                victims: round.victims,
                yields,
                steps: round.steps,
                has_yielded: false,
                has_checked_its_move: false,
            };
            let steps =
                review.tend(round.context().in_way(&round.context().booked_way(booking)), booking);
            let Review { has_yielded, has_checked_its_move, .. } = review;
            if has_yielded {
                reviews.yielded.push(id);
            } else if steps.is_empty() {
                reviews.idle_at.insert(id, round.steps);
            }
            let starts =
                |step: &Step| if let Step::Start { plan, .. } = step { plan.len() } else { 0 };
            if steps.is_empty()
                || !round.has_capacity_for(steps.iter().map(starts).sum::<usize>() as u64)
            {
                break;
            }
            steps.into_iter().for_each(|step| round.apply(step));
            if has_checked_its_move {
                reviews.follow_move(id, round.scene().cluster.changes.mark());
            }
        }
    }
}

/// Plans afresh those of the bookings that a batch has `passed` which have lost their room, so that nobody is
/// evicted for room that they only seem to keep.
pub fn mend(
    round: &mut Round<'_>,
    passed: Vec<BookingId>,
    reviews: &mut Reviews,
    failures: &mut Failures,
) {
    let (scene, mut broken) = (round.scene(), in_order(round.scene(), passed));
    broken
        .retain(|&id| scene.bookings.get(id).is_some_and(|booking| !has_its_room(scene, booking)));
    if broken.is_empty() {
        return;
    }
    // One that a higher priority has passed must not find its new room behind its juniors.
    ranks::put_roles_in_order(round, &broken);
    let broken = in_order(round.scene(), broken);
    tend_each(round, broken, reviews, failures, Yield { to_owed: true, to_priority: true });
}

/// Plans afresh the bookings that no longer hold, and looks for no gain for the others. Without this, a round that
/// stops early would tell times that it has already given away.
pub fn correct_times(round: &mut Round<'_>, reviews: &mut Reviews, failures: &mut Failures) {
    if round.scene().bookings.last_time().is_none() {
        return;
    }
    ranks::put_in_order(round);
    for id in Vec::from_iter(round.scene().bookings.iter().map(|booking| booking.id)) {
        let context = round.context();
        let is_broken = context.scene.bookings.get(id).is_some_and(|booking| {
            let has_same_room = reviews.has_same_room(booking, context.scene);
            !holds(context.in_way(&context.booked_way(booking)), booking, has_same_room)
        });
        if is_broken {
            tend_each(round, vec![id], reviews, failures, Yield::TO_NOBODY);
        }
    }
    trim(round);
}

/// Ends the last bookings, where there are more than may be.
pub fn trim(round: &mut Round<'_>) {
    while let Some(surplus) =
        seniors::surplus(round.scene()).or_else(|| round.scene().bookings.surplus_for_quota())
    {
        round.apply(Step::Release(surplus));
    }
}

/// The bookings that higher priorities would keep passing.
fn outranked(context: Context<'_>, failures: &mut Failures) -> Vec<BookingId> {
    let for_waiting = context
        .scene
        .bookings
        .iter()
        .filter(|booking| booking.kept.ground != Ground::Eviction && !booking.key.is_repair);
    let outranked = for_waiting
        .filter(|b| choose::is_outranked(context, context.scene.request(b.request), failures));
    outranked.map(|booking| booking.id).collect()
}

/// The one check of a booking. Its agents need no look if they are known to have the same room.
fn holds(context: Context<'_>, booking: &Booking, has_same_room: bool) -> bool {
    assert!(
        !(cfg!(fuzzing) && has_same_room) || has_its_room(context.scene, booking),
        "a booking has lost its room on agents that have not changed"
    );
    (has_same_room || booking.kept.is_quota_only() || has_its_room(context.scene, booking))
        && has_its_quota(context.budgets(), booking)
        && evict::may_still_evict(context, booking)
}

/// Whether a booking would pass its next check if it kept something else, and had named its victims.
fn would_hold(context: Context<'_>, booking: &Booking, kept: &Kept) -> bool {
    let key = context.key_of(context.scene.request(booking.request)).clone();
    let moved = Booking { kept: kept.clone(), duration: key.duration, key, ..booking.clone() };
    match kept.start {
        Start::AfterVictims => {
            has_its_room(context.scene, &moved) && has_its_quota(context.budgets(), &moved)
        }
        _ => holds(context, &moved, false),
    }
}

/// An owed batch takes the room that it needs from those behind it, as a higher priority does.
fn takes_over(scene: Scene<'_>, place: Precedence<'_>) -> bool {
    place.rank.tier < Tier::Other || place.first_outranked(scene).is_some()
}

/// Whether some `steps` leave a booking that has lost its room with no more than its place in the line.
fn keeps_only_a_place(steps: &Steps) -> bool {
    steps.iter().all(|step| matches!(step, Step::Keep { kept, .. } if kept.is_place_only()))
}

/// Makes the `steps` that move a booking end it and make another. Within a role the older bookings get the earlier
/// places, so it would otherwise return to its own.
fn as_new_booking(mut steps: Steps, scene: Scene<'_>) -> Steps {
    if let Some(Step::Keep { booking, .. }) = steps.first_mut() {
        let old = std::mem::replace(booking, BookingId(scene.bookings.next_number()));
        steps.insert(0, Step::Release(old));
    }
    steps
}

/// A look at one booking.
struct Review<'a> {
    reviews: &'a mut Reviews,
    failures: &'a mut Failures,
    victims: &'a VictimCache,
    yields: Yield,
    /// How many steps the round has taken.
    steps: u64,
    /// Whether it has put off its start.
    has_yielded: bool,
    /// Whether its steps move it to room that is known to hold.
    has_checked_its_move: bool,
}

impl Review<'_> {
    /// The next steps for a booking.
    fn tend<'a>(&mut self, context: Context<'a>, booking: &'a Booking) -> Steps {
        let scene = context.scene;
        let has_same_room = self.reviews.has_same_room(booking, scene);
        let mut learned = self.reviews.take(booking, scene);
        if !holds(context, booking, has_same_room) {
            return self.plan_afresh(context, booking);
        }
        let steps = self.improve(context, booking, &mut learned);
        if !booking.kept.is_quota_only() {
            self.reviews.remember(booking, scene.cluster.changes.mark(), learned);
        }
        steps
    }

    /// Starts a booking that holds, or moves it where that delays no other.
    fn improve<'a>(
        &mut self,
        context: Context<'a>,
        booking: &'a Booking,
        learned: &mut Learned,
    ) -> Steps {
        let (scene, now, key) = (context.scene, context.scene.now(), &booking.key);
        let (request, precedence) =
            (scene.request(booking.request), Precedence::of_booking(scene, booking));
        let (polite, mut known) = (Precedence::to_improve(scene, booking), std::mem::take(learned));
        // The search for a time finds the present too, but it can miss a way to fit where
        // several parts compete, or where what quota leaves depends on the agents.
        let may_fit_unseen = key.demands.len() > 1
            || context.corrections.are_any()
            || (scene.fairness.quotas.has_guarantees()
                && scene.cluster.unusable().next().is_some())
            || key.reserved_to.is_some()
            || scene.is_by_model(key)
            || key.demands[0].shape.is_open_ended();
        let in_place =
            || choose::may_start_in_place(context, booking).then(|| booking.kept.tasks.clone());
        let by_strategy = || context.plan_now(request, Precedence::to_start(scene, booking));
        let plan = match booking.kept.start {
            // It must let others go first, so a plan would be thrown away. It is planned when its turn comes.
            Start::AfterVictims
                if choose::is_its_room_free(scene, booking) && self.must_yield(scene, booking) =>
            {
                self.has_yielded = true;
                return Steps::new();
            }
            Start::AfterVictims => in_place().or_else(by_strategy),
            _ if booking.is_due(now) || booking.kept.is_quota_only() || may_fit_unseen => {
                by_strategy().or_else(in_place)
            }
            _ => None,
        };
        if let Some(plan) = plan {
            if !self.must_yield(scene, booking) {
                return self.start(scene, booking, plan);
            }
            self.has_yielded = true;
            let kept = Kept { tasks: plan, ..booking.kept.clone() };
            // While it waits, it keeps the room that it will take. Otherwise others might evict for want of
            // the room that it is about to leave.
            let moves = matches!(kept.start, Start::At(time) if time <= now)
                && kept.victims.is_empty()
                && !kept.is_quota_only()
                && self.reviews.moved_to_start.insert(booking.id)
                && would_hold(context, booking, &kept);
            return if moves {
                steps_to_keep(context, request, precedence, kept)
            } else {
                Steps::new()
            };
        }
        if let Some(steps) = self.change_models(context, booking) {
            return steps;
        }
        let moved = match booking.kept.start {
            Start::AfterVictims => return Steps::new(),
            Start::At(_) if booking.is_due(now) && !booking.kept.is_quota_only() => None,
            Start::At(_) if !booking.kept.is_quota_only() => {
                let moved = book::move_up(context, booking, &mut known);
                *learned = known;
                moved
            }
            _ => {
                let allowed = choose::allowed(context, request, polite, false, self.failures);
                let kept = allowed.and_then(|a| {
                    book::propose(context, request, polite, a, Some(booking), &mut known)
                });
                *learned = known;
                let Some(kept) = kept else { return smallvec![Step::Release(booking.id)] };
                let is_later =
                    !booking.is_due(now) && Moment::of(kept.start, now) > booking.starts(now);
                (kept != booking.kept && !(kept.is_quota_only() && is_later)).then_some(kept)
            }
        };
        // A move that failed its next check would be undone, and then made again.
        let would_hold = |kept: &Kept| would_hold(context, booking, kept);
        if let Some(kept) = moved.filter(would_hold) {
            self.has_checked_its_move = kept.ground == booking.kept.ground;
            return steps_to_keep(context, request, precedence, kept);
        }
        let passes_a_tier =
            scene.bookings.last_rank().is_some_and(|last| last.tier > booking.rank.tier);
        // Victims may have stopped since the last round, and their room is then free and no longer coming.
        let passes_victims =
            precedence.outranked(scene).any(|lower| lower.kept.start == Start::AfterVictims);
        if (passes_victims || (passes_a_tier && scene.model.config().takes_back_guarantees()))
            && let Some(plan) = context.plan_now(request, precedence)
        {
            return self.start(scene, booking, plan);
        }
        if !evict::may_anyone_evict(scene) || self.reviews.searched_at.contains_key(&booking.id) {
            return Steps::new();
        }
        let precedence = if takes_over(scene, precedence) { precedence } else { polite };
        let before = match booking.starts(now) {
            Moment::At(time) if !booking.kept.is_quota_only() => time,
            _ => Time::NEVER,
        };
        let found = choose::eviction(context, request, precedence, before, self.victims);
        let found = found.filter(|found| {
            found.protected_until().is_none_or(|until| until.max(now) < before)
                && would_hold(&found.kept)
        });
        let steps = found
            .map(|found| steps_to_evict(context, request, precedence, found))
            .unwrap_or_default();
        self.reviews.searched_at.extend(steps.is_empty().then_some((booking.id, self.steps)));
        steps
    }

    /// Finds other room for a booking that has become impossible. It ends if there is none.
    fn plan_afresh<'a>(&mut self, context: Context<'a>, booking: &'a Booking) -> Steps {
        let (scene, place) = (context.scene, Precedence::of_booking(context.scene, booking));
        let (request, release) =
            (scene.request(booking.request), smallvec![Step::Release(booking.id)]);
        if !self.failures.could_ever_fit(request, context) {
            return release;
        }
        if booking.kept.has_time()
            || takes_over(scene, place)
            || scene.bookings.last_time().is_none()
        {
            return self.plan_from(context, booking, place).unwrap_or(release);
        }
        // A booking with no time costs those behind it none of their times. If only their room will do, it books
        // anew at the end of the line, so that no later booking can take that room in turn.
        match self.plan_from(context, booking, place.keeping_times()) {
            Some(steps) if self.has_yielded || !keeps_only_a_place(&steps) => steps,
            in_place => match self.plan_from(context, booking, place.last()) {
                Some(steps) if !keeps_only_a_place(&steps) => as_new_booking(steps, scene),
                _ => in_place.unwrap_or(release),
            },
        }
    }

    /// Starts a booking's batch from some place in the line, or else evicts or books from there.
    fn plan_from<'a>(
        &mut self,
        context: Context<'a>,
        booking: &'a Booking,
        place: Precedence<'a>,
    ) -> Option<Steps> {
        let scene = context.scene;
        if let Some(plan) = context.plan_now(scene.request(booking.request), place) {
            return Some(self.start(scene, booking, plan));
        }
        let chooser = Chooser::of_booking(context, booking, place);
        evict::may_anyone_evict(scene)
            .then(|| chooser.evict(self.victims))
            .flatten()
            .or_else(|| chooser.book(self.failures, &mut Learned::default()))
    }

    /// A batch that is booked on one model may start on another, or evict there.
    fn change_models<'a>(&mut self, context: Context<'a>, booking: &'a Booking) -> Option<Steps> {
        booking.class.ways.first()?;
        let (scene, request) = (context.scene, context.scene.request(booking.request));
        let behind = Precedence::BEHIND_ALL.with_own(Some(booking.id));
        if let Some(plan) = (Context { way: None, ..context }).plan_now(request, behind) {
            return Some(self.start(scene, booking, plan));
        }
        let ways = evict::may_anyone_evict(scene).then(|| context.ways(request))?;
        ways.iter().filter(|way| way.key.models != booking.key.models).find_map(|way| {
            let context = context.in_way(way);
            let (precedence, found) =
                choose::eviction_on_other_model(context, request, booking, self.victims)?;
            Some(steps_to_evict(context, request, precedence, found))
        })
    }

    /// Whether a request that stands ahead of the booking has yet to have its turn.
    fn must_yield(&self, scene: Scene<'_>, booking: &Booking) -> bool {
        let mut higher = scene.model.above(&booking.role, booking.grade);
        (self.yields.to_owed && booking.rank.tier == Tier::Other)
            || (self.yields.to_priority && higher.any(|request| scene.has_unbooked_tasks(request)))
    }

    /// Starts a booked batch, unless it [must yield](Self::must_yield).
    fn start(&mut self, scene: Scene<'_>, booking: &Booking, plan: Plan) -> Steps {
        if self.must_yield(scene, booking) {
            self.has_yielded = true;
            return Steps::new();
        }
        steps_to_start(
            scene,
            scene.request(booking.request),
            Precedence::of_booking(scene, booking),
            plan,
        )
    }
}
