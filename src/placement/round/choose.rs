//! What a batch that cannot start may do instead: name victims, or book. This only reads, and returns
//! the steps. A batch with a booking asks here as one without does, from its place in the line.

use smallvec::{SmallVec, smallvec};

use super::failures::Failures;
use crate::EvictionCause;
use crate::api::{Ground, Rank, Start};
use crate::id::TaskId;
use crate::placement::apply::Step;
use crate::placement::book::{self, Allowed, Learned};
use crate::placement::bookings::{
    Booking, BookingId, Kept, Moment, Precedence, Scene, has_its_quota, has_its_room, is_owed,
    is_possible,
};
use crate::placement::evict::{self, Harm, Proposal, VictimCache};
use crate::placement::model::{Assignment, Plan, RequestState};
use crate::placement::plan::{Context, Job, Way, fits};
use crate::time::Time;

pub type Steps = SmallVec<[Step; 3]>;

/// Whether nothing runs any more on what a booking keeps, parts of devices aside.
pub fn is_its_room_free(scene: Scene<'_>, booking: &Booking) -> bool {
    let is_free =
        |task: &Assignment| scene.cluster.free(task.position).contains(&task.allotment.resources);
    booking.kept.tasks.iter().all(is_free)
}

/// Whether a booking's batch can start now, where it is booked.
pub fn may_start_in_place(context: Context<'_>, booking: &Booking) -> bool {
    let (scene, tasks) = (context.scene, &booking.kept.tasks);
    // While its own victims run, it leaves the room that those of later bookings have given up.
    let precedence =
        match booking.kept.victims.iter().any(|&id| scene.model.tasks().get(id).is_some()) {
            true => Precedence::of_booking(scene, booking),
            false => Precedence::in_own_room(scene, booking),
        };
    let window = context.window(&booking.key, Moment::Now, precedence);
    booking.is_due(scene.now())
        && is_its_room_free(scene, booking)
        && is_possible(scene, scene.request(booking.request), &booking.key, tasks, &window, &[])
        && context
            .budgets()
            .of(&booking.role, &booking.key, &window)
            .allows_plan(tasks, scene.cluster)
}

/// Whether the request has a booking that is not imminent, besides the batch's own.
fn has_other_booking(scene: Scene<'_>, request: &RequestState, precedence: Precedence<'_>) -> bool {
    scene
        .bookings
        .waiting_for_room(request.id)
        .is_some_and(|other| Some(other.id) != precedence.own)
}

/// What a batch gets for its right to evict.
pub struct Clearance {
    pub kept: Kept,
    /// The victims to name now. There are none while any is protected, or if room is coming anyway.
    pub victims: Vec<(TaskId, EvictionCause)>,
    harm: Option<Harm>,
}

impl Clearance {
    /// When the last of its victims can be named, unless that is now.
    pub fn protected_until(&self) -> Option<Time> {
        match self.kept.start {
            Start::At(time) if !self.kept.victims.is_empty() => Some(time),
            _ => None,
        }
    }
}

/// Whether a booking evicts nobody because durations are about to make its room, and they still are.
fn is_about_to_start(context: Context<'_>, booking: &Booking) -> bool {
    let horizon = context.scene.now().after(context.scene.model.config().min_runtime);
    matches!(booking.kept.start, Start::At(time) if time <= horizon)
        && booking.kept.is_imminent()
        && has_its_room(context.scene, booking)
        && has_its_quota(context.budgets(), booking)
}

/// The victims that would give the next batch of a request its room, now or once their protection
/// ends, `before` some time. If durations make room within `min_runtime`, or by the end of that protection, the batch books
/// that room instead and has no victims.
pub fn eviction<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    precedence: Precedence<'a>,
    before: Time,
    cache: &VictimCache,
) -> Option<Clearance> {
    let (scene, own) = (context.scene, precedence.booking(context.scene));
    if let Some(own) = own.filter(|own| is_about_to_start(context, own)) {
        return Some(Clearance { kept: own.kept.clone(), victims: Vec::new(), harm: None });
    }
    // A request that comes to ask for other tasks loses the room that is booked, and the guests in it.
    let host = own.filter(|own| context.key_of(request).has_tasks_of(&own.key));
    let of_guests = host.and_then(|own| evict::propose_guests(context, own, precedence));
    let is_at_once = of_guests.as_ref().is_some_and(|found| found.protected_until().is_none());
    let propose = |from| evict::propose(context, request, precedence, from..before, cache);
    let by_rules = (!is_at_once).then(|| propose(scene.now())).flatten();
    let found = of_guests.into_iter().chain(by_rules).min_by_key(Proposal::protected_until)?;
    context.rests_on_clock();
    let protected_until = found.protected_until();
    clearance(context, request, precedence, found).or_else(|| {
        // A batch that waits out a protection ends later than the search has supposed, and may run into more.
        let (until, duration) = (protected_until?, context.key_of(request).duration);
        let next = scene.next_obstacle(scene.now() + duration)?;
        if next >= until + duration || has_other_booking(scene, request, precedence) {
            return None;
        }
        clearance(context, request, precedence, propose(until)?)
    })
}

/// What a batch gets for the victims that a search has `found`, unless it could not start when they have stopped.
fn clearance<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    precedence: Precedence<'a>,
    found: Proposal,
) -> Option<Clearance> {
    let scene = context.scene;
    let until = found.protected_until();
    let horizon = until.unwrap_or(scene.now().after(scene.model.config().min_runtime));
    let soon =
        (!found.victims.is_empty()).then(|| book::soon(context, request, precedence, horizon));
    if let Some(kept) = soon.flatten() {
        return Some(Clearance { kept, victims: Vec::new(), harm: None });
    }

    // The search supposes that the batch starts at once, and looks at quota only then.
    let kept = Kept {
        ground: Ground::Eviction,
        start: until.map_or(Start::AfterVictims, Start::At),
        tasks: found.plan,
        victims: found.victims.iter().map(|victim| victim.0).collect(),
    };
    let (role, key) = (scene.role_of(request), context.key_of(request));
    let window = context.window(
        key,
        Moment::of(kept.start, scene.now()),
        precedence.doubting_overdue(scene.now()),
    );
    let is_sound = (until.is_none()
        || (!has_other_booking(scene, request, precedence)
            && is_possible(scene, request, key, &kept.tasks, &window, &kept.victims)))
        && context
            .budgets()
            .without(role, key, &window, &kept.victims)
            .allows_plan(&kept.tasks, scene.cluster);
    let victims = if until.is_none() { found.victims } else { Vec::new() };
    is_sound.then_some(Clearance { kept, victims, harm: found.harm })
}

/// The [`eviction`] for a batch that is booked on another model than that of the `context`, with the place from
/// which it evicts. It gives up no room that is imminent, and no guarantee.
pub fn eviction_on_other_model<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    booking: &'a Booking,
    cache: &VictimCache,
) -> Option<(Precedence<'a>, Clearance)> {
    let (scene, outlook) = (context.scene, context.scene.fairness.quotas.outlook_of_owed());
    let [is_owed_here, is_owed_there] =
        [context.key_of(request), &booking.key].map(|key| is_owed(&outlook, &booking.role, key));
    let precedence = match (is_owed_here, is_owed_there) {
        _ if booking.kept.is_imminent() => return None,
        (false, true) => return None,
        (true, false) => Precedence::of_booking(scene, booking),
        _ => Precedence::to_improve(scene, booking),
    };
    let found = eviction(context, request, precedence, Time::NEVER, cache)?;
    let gains_a_guarantee =
        is_owed_here && !is_owed_there && booking.kept.ground != Ground::Eviction;
    (gains_a_guarantee || !found.victims.is_empty()).then_some((precedence, found))
}

/// The steps that book the room of a clearance, and name its victims.
pub fn steps_to_evict(
    context: Context<'_>,
    request: &RequestState,
    precedence: Precedence<'_>,
    Clearance { kept, victims, .. }: Clearance,
) -> Steps {
    let mut steps = steps_to_keep(context, request, precedence, kept);
    steps.extend((!victims.is_empty()).then_some(Step::Evict { request: request.id, victims }));
    steps
}

/// A batch with no booking that passes a lower priority of its role swaps places with it.
fn swap(scene: Scene<'_>, precedence: Precedence<'_>) -> Option<Step> {
    let passed = precedence.first_outranked(scene).filter(|_| precedence.own.is_none())?;
    let rank = Rank {
        tier: passed.rank.tier.max(precedence.rank.tier),
        place: scene.bookings.next_number(),
    };
    Some(Step::Reorder { booking: passed.id, rank })
}

/// The steps that make the batch's booking, or a new one, keep something. There are none if it does.
pub fn steps_to_keep(
    context: Context<'_>,
    request: &RequestState,
    precedence: Precedence<'_>,
    kept: Kept,
) -> Steps {
    let (scene, way) = (context.scene, context.key_of(request).models.clone());
    if precedence.booking(scene).is_some_and(|own| own.kept == kept && own.key.models == way) {
        return Steps::new();
    }
    let number = scene.bookings.next_number();
    let rank = Rank { place: precedence.rank.place.min(number), ..precedence.rank };
    let keep = Step::Keep {
        booking: precedence.own.unwrap_or(BookingId(number)),
        request: request.id,
        rank,
        kept,
        way,
    };
    swap(scene, precedence).into_iter().chain([keep]).collect()
}

/// The steps that start a batch from its place in the line.
pub fn steps_to_start(
    scene: Scene<'_>,
    request: &RequestState,
    precedence: Precedence<'_>,
    plan: Plan,
) -> Steps {
    let mut steps: Steps = smallvec![];
    steps.extend(precedence.own.map(Step::Release).or_else(|| swap(scene, precedence)));
    steps.push(Step::Start { request: request.id, plan, is_guest: false });
    steps
}

/// A batch that is looked at from its place in the line, in each of some ways.
pub struct Chooser<'a> {
    request: &'a RequestState,
    /// Each way with the place that it has.
    ways: SmallVec<[(Context<'a>, Precedence<'a>); 1]>,
    /// It may have [one place more](super::seniors) than there are.
    is_senior: bool,
}

impl<'a> Chooser<'a> {
    /// For a batch that has no booking.
    pub fn new(context: Context<'a>, request: &'a RequestState, ways: &'a [Way<'a>]) -> Self {
        let placed = |way: &'a Way<'a>| {
            (context.in_way(way), Precedence::of_request(context.scene, request, way.key))
        };
        Self { request, ways: ways.iter().map(placed).collect(), is_senior: false }
    }

    /// For a batch whose booking has become impossible. The `context` is in the way that is booked.
    pub fn of_booking(context: Context<'a>, booking: &Booking, precedence: Precedence<'a>) -> Self {
        let request = context.scene.request(booking.request);
        Self { request, ways: smallvec![(context, precedence)], is_senior: false }
    }

    pub fn for_senior(self) -> Self {
        Self { is_senior: true, ..self }
    }

    fn each_way(&self) -> impl Iterator<Item = (Context<'a>, Precedence<'a>)> {
        self.ways.iter().copied()
    }

    /// Starts the batch, in a way whose place `is_worth_trying`.
    pub fn start(&self, is_worth_trying: impl Fn(Precedence<'_>) -> bool) -> Option<Steps> {
        self.each_way().filter(|way| is_worth_trying(way.1)).find_map(|(context, precedence)| {
            let plan = context.plan_now(self.request, precedence)?;
            Some(steps_to_start(context.scene, self.request, precedence, plan))
        })
    }

    /// Evicts in the way that stands first, and then does the least harm.
    pub fn evict(&self, cache: &VictimCache) -> Option<Steps> {
        let found = self.each_way().filter_map(|(context, precedence)| {
            Some((
                context,
                precedence,
                eviction(context, self.request, precedence, Time::NEVER, cache)?,
            ))
        });
        let (context, precedence, found) =
            found.min_by_key(|(_, precedence, found)| (precedence.rank.tier, found.harm))?;
        Some(steps_to_evict(context, self.request, precedence, found))
    }

    /// Books the way that stands first and then starts soonest. It keeps what it has `learned` of that.
    pub fn book(&self, failures: &mut Failures, learned: &mut Learned) -> Option<Steps> {
        let found = self.each_way().filter_map(|(context, precedence)| {
            let (allowed, mut learned) = (
                allowed(context, self.request, precedence, self.is_senior, failures)?,
                Learned::default(),
            );
            let kept =
                book::propose(context, self.request, precedence, allowed, None, &mut learned)?;
            Some((context, precedence, kept, learned))
        });
        let (context, precedence, kept, of_best) =
            found.min_by_key(|(context, precedence, kept, _)| {
                let is_on_any = !context.key_of(self.request).ways.is_empty();
                let start = Moment::of(kept.start, context.scene.now());
                (kept.is_place_only(), is_on_any, precedence.rank.tier, start)
            })?;
        *learned = of_best;
        Some(steps_to_keep(context, self.request, precedence, kept))
    }
}

pub fn has_waited(scene: Scene<'_>, request: &RequestState) -> bool {
    scene.model.bookable_at(request).is_some_and(|time| time <= scene.now())
}

/// Whether a higher priority in the request's role has waited, and has batches that are yet to be
/// booked. Each of those would pass a booking of this request, so it would keep its time for nothing.
pub fn is_outranked(context: Context<'_>, request: &RequestState, failures: &mut Failures) -> bool {
    let (scene, role) = (context.scene, context.scene.role_of(request));
    scene.model.has_priorities()
        && scene.model.above(role, request.progress().grade()).any(|higher| {
            has_waited(scene, higher)
                && scene.has_unbooked_tasks(higher)
                && failures.could_ever_fit(higher, context)
                && context.could_ever_allow(higher)
        })
}

/// The grounds, other than eviction, on which the batch may have a booking.
pub fn allowed(
    context: Context<'_>,
    request: &RequestState,
    precedence: Precedence<'_>,
    is_senior: bool,
    failures: &mut Failures,
) -> Option<Allowed> {
    let (scene, bookings) = (context.scene, context.scene.bookings);
    let ground = precedence.booking(scene).map(|own| own.kept.ground);
    let (is_new, role) =
        (ground.is_none_or(|ground| ground == Ground::Eviction), scene.role_of(request));
    if is_new && (!has_waited(scene, request) || has_other_booking(scene, request, precedence)) {
        return None;
    }
    if scene.key_of(request).is_repair {
        let quota = scene.fairness.quotas.are_set();
        let allowed = Allowed { room: Some(Ground::Repair), quota, place: false };
        return may_be_repaired(context, request).then_some(allowed);
    }
    let config = scene.model.config();
    let places = bookings.for_room(config.booking_size(context.key_of(request).tasks()));
    let has_a_place = match places.len().checked_sub(config.most_bookings()) {
        Some(beyond) => {
            is_senior
                || (ground.is_none() && places.iter().nth_back(beyond) >= Some(&precedence.rank))
        }
        None => true,
    };
    let mut for_quota = bookings.for_quota(role).filter_map(|rank| bookings.at(rank));
    let allowed = Allowed {
        room: match ground {
            Some(Ground::Room) => ground,
            // Otherwise those that book later could take every place, and keep it waiting for ever.
            Some(Ground::Limit | Ground::Guarantees | Ground::QuotaAndRoom) => {
                Some(Ground::QuotaAndRoom)
            }
            _ => has_a_place.then_some(Ground::Room),
        },
        quota: scene.fairness.quotas.are_set()
            && !for_quota.any(|other| precedence.is_bound_by(other)),
        place: is_senior || precedence.booking(scene).is_some_and(|own| own.kept.is_place_only()),
    };
    let is_worth_it = (allowed.room.is_some() || allowed.quota)
        && failures.could_ever_fit(request, context)
        && context.could_ever_have_its_models(request)
        && !(is_new && is_outranked(context, request, failures));
    is_worth_it.then_some(allowed)
}

/// Whether a repair could be made if nothing ran but the gangs that wait for theirs. Those that have
/// been listed as broken are about to go.
pub fn may_be_repaired(context: Context<'_>, request: &RequestState) -> bool {
    let (scene, mut trial) = (context.scene, context.empty_trial());
    for id in scene.model.repairs() {
        let repair =
            scene.request(id).progress().repair.filter(|r| id == request.id || !r.is_listed);
        for task in repair.iter().flat_map(|repair| scene.model.tasks().gang(repair.gang).tasks()) {
            trial.take(scene.position_of(task), &scene.task(task).allotment);
        }
    }
    let agents = &scene.cluster.masks.open;
    fits(&trial, &Job { agents, any_agent: true, ..context.unbounded_job(request) }).is_ok()
        && context.could_ever_allow(request)
}
