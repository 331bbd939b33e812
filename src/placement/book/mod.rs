//! What a booking should keep for a batch that names no victim. This only reads, and proposes.
//!
//! | the batch | its booking keeps | found in |
//! |---|---|---|
//! | has room, and only quota stops it | quota alone | this file |
//! | will have room and quota at a time that durations tell | that room, from the earliest such time | `earliest` |
//! | any other | the room that is nearest to being free, from now on | `nearest` |
//! | has waited longest, and the bookings ahead leave it no room at all | its place in the line | this file |

mod earliest;
mod nearest;

use self::earliest::{Hopes, Search};
use self::nearest::{Bounds, nearest};
use super::bookings::{Booking, Budget, Kept, Moment, Precedence, Window};
use super::model::{Plan, RequestState};
use super::plan::{Caches, Context, Job, fits};
use crate::api::{Ground, Start};
use crate::cluster::ChangeMark;
use crate::time::Time;

/// What the searches for one booking have learned. It saves work, and changes no answer.
#[derive(Default)]
pub struct Learned {
    /// The last change that it allows for.
    as_of: ChangeMark,
    hopes: Hopes,
    /// The batch's main demand had no room before this time.
    no_room_before: Time,
    bounds: Bounds,
}

impl Learned {
    pub fn true_at(self, as_of: ChangeMark) -> Self {
        Self { as_of, ..self }
    }
}

/// Whether a search counts what fits, or only the most that might.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Detail {
    Rough,
    Exact,
}

/// The grounds on which a request may have a booking.
#[derive(Clone, Copy)]
pub struct Allowed {
    /// The ground on which it may keep room, if it may.
    pub room: Option<Ground>,
    pub quota: bool,
    /// It may keep its [place alone](Kept::is_place_only).
    pub place: bool,
}

/// What a booking should keep for the next batch of a request that has waited and cannot start.
/// `standing` is the booking that it has, if that is still possible. It moves only for a gain.
pub fn propose<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    precedence: Precedence<'a>,
    allowed: Allowed,
    standing: Option<&'a Booking>,
    learned: &mut Learned,
) -> Option<Kept> {
    let (scene, budgets, mut known) = (context.scene, context.budgets(), std::mem::take(learned));
    let (role, key, now) = (scene.role_of(request), context.key_of(request), scene.now());
    context.rests_on_window(key.duration);
    let window = context.window(key, Moment::Now, precedence);
    let budget = budgets.of(role, key, &window);
    let own = precedence.booking(scene);
    let unknown = match own.map(|own| own.kept.start) {
        Some(unknown @ Start::Unknown { .. }) => unknown,
        _ => Start::Unknown { since: now },
    };
    let quota_alone = || {
        let kept_guarantees = own.is_some_and(|own| own.kept.ground == Ground::Guarantees);
        let is_limit = budget.is_over_limit() && !kept_guarantees;
        let ground = if is_limit { Ground::Limit } else { Ground::Guarantees };
        let start = budgets.earliest(role, key, precedence, now, Time::NEVER).map(Start::At);
        let start = start.or_else(|| budgets.could_ever_allow(role, key).then_some(unknown))?;
        Some(Kept { ground, start, tasks: Plan::new(), victims: Vec::new() })
    };
    // One that has come to need room lets go of it only for room that nobody has booked. Otherwise it and a
    // booking behind it could undo each other's moves for ever.
    let window = match own.filter(|own| own.kept.ground == Ground::QuotaAndRoom) {
        Some(own) => Window { precedence: Precedence::BEHIND_ALL.with_own(Some(own.id)), ..window },
        None => window,
    };
    let fits_within = |budget: &Budget| {
        let job = Job { budget, ..context.unbounded_job(request) };
        fits(&context.trial(window), &job).is_ok()
    };
    let may_be_stopped = budget.forbids() || budget.depends_on_agent;
    if may_be_stopped && fits_within(Budget::UNBOUNDED) && !fits_within(&budget) {
        return allowed.quota.then(quota_alone)?;
    }
    // Room would idle while nobody knows when quota will let the batch start.
    let keeps_quota = standing.is_some_and(|booking| booking.kept.is_quota_only());
    if keeps_quota && budget.forbids() {
        let kept = quota_alone().filter(|kept| !kept.has_time());
        if kept.is_some() {
            return kept;
        }
    }
    let ground = allowed.room?;
    let for_room = |start, tasks| Kept { ground, start, tasks, victims: Vec::new() };
    let timed = earliest(context, request, precedence, Time::NEVER, &mut known);
    (learned.hopes, learned.no_room_before) = (known.hopes, known.no_room_before);
    if let Some((time, tasks)) = timed {
        return Some(for_room(Start::At(time), tasks));
    }
    if !budgets.could_ever_allow(role, key) {
        return None;
    }
    let held = standing.filter(|_| !keeps_quota);
    learned.bounds = known.bounds;
    match nearest(context, request, precedence, held, known.as_of, &mut learned.bounds) {
        Some(tasks) => Some(for_room(unknown, tasks)),
        // Quota would let it start now, but it can book no room. With a time it would hold up bookings ahead.
        None if keeps_quota => quota_alone().map(|kept| match kept.start == Start::At(now) {
            true => Kept { start: unknown, ..kept },
            false => kept,
        }),
        None if allowed.place && ground == Ground::Room => {
            let (first, bounds) = (Precedence::AHEAD_OF_ALL, &mut Bounds::default());
            let room = nearest(context, request, first, None, known.as_of, bounds);
            room.map(|_| for_room(unknown, Plan::new()))
        }
        None => held.map(|booking| booking.kept.clone()),
    }
}

/// An earlier time for a booking that has one, at which it delays no other.
pub fn move_up(context: Context<'_>, booking: &Booking, learned: &mut Learned) -> Option<Kept> {
    let (request, now) = (context.scene.request(booking.request), context.scene.now());
    let (precedence, limit) =
        (Precedence::of_booking(context.scene, booking).keeping_times(), booking.starts(now));
    learned.bounds = Bounds::default();
    let (time, tasks) = earliest(context, request, precedence, limit.time(now), learned)?;
    Some(Kept { ground: booking.kept.ground, start: Start::At(time), tasks, victims: Vec::new() })
}

/// The room that durations promise by the `horizon`, for a batch that could evict instead.
pub fn soon<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    precedence: Precedence<'a>,
    horizon: Time,
) -> Option<Kept> {
    let (scene, now) = (context.scene, context.scene.now());
    if !scene.model.tasks().does_any_end(now, horizon) {
        return None;
    }
    let (precedence, limit) = (precedence.doubting_overdue(scene.now()), Time(horizon.0 + 1));
    let (time, tasks) = earliest(context, request, precedence, limit, &mut Learned::default())?;
    Some(Kept { ground: Ground::Eviction, start: Start::At(time), tasks, victims: Vec::new() })
}

/// The earliest time before `limit` at which the batch will have both room and quota.
fn earliest<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    precedence: Precedence<'a>,
    limit: Time,
    learned: &mut Learned,
) -> Option<(Time, Plan)> {
    let (scene, budgets) = (context.scene, context.budgets());
    let (role, key, now) = (scene.role_of(request), context.key_of(request), scene.now());
    let own = Caches::default();
    let caches = context.caches.unwrap_or(&own);
    let (mut outlines, mut openings) = (caches.outlines(), caches.openings());
    let mut search = Search::new(context, request, precedence, (&mut outlines, &mut openings));
    search.follow_hopes(&mut learned.hopes, learned.as_of);
    // The end of any of its tasks may change where the next can go.
    let had_no_room = std::mem::take(&mut learned.no_room_before) >= limit && key.owner.is_none();
    let as_of = had_no_room.then_some(learned.as_of);
    let gained = as_of.and_then(|mark| search.gained_since(mark, limit));
    if gained.is_some_and(|mut gained| gained.next().is_none()) {
        learned.no_room_before = limit;
        return None;
    }
    budgets.earliest(role, key, precedence, now, limit)?;
    let found = search.run(now..limit, as_of, &mut learned.hopes);
    learned.no_room_before = search.no_room_before;
    let (mut time, mut tasks) = found?;
    loop {
        let allowed = budgets.earliest(role, key, precedence, time, limit)?;
        if allowed == time {
            let window = context.window(key, Moment::At(time), precedence);
            return budgets
                .of(role, key, &window)
                .allows_plan(&tasks, scene.cluster)
                .then_some((time, tasks));
        }
        (time, tasks) = search.run(allowed..limit, None, &mut Hopes::default())?;
    }
}
