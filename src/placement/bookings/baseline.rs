//! Quota as a batch sees it at present: without the bookings that do not bind it, and those that start later.
//!
//! Neighbours in the line see nearly the same. So a look down the line carries one baseline along, and each
//! batch costs what sets it apart from the last.

use std::sync::Arc;

use super::budget::Concern;
use super::{Booking, BookingId, Budgets, Precedence, Scene};
use crate::api::Start;
use crate::cluster::ChangeMark;
use crate::fairness::{QuotaOutlook, Sign, Suppositions};
use crate::time::Time;

/// What has been worked out since the last step.
#[derive(Default)]
pub(super) struct Baselines {
    as_of: (u64, ChangeMark),
    /// Each is for [anyone](Precedence::of_anyone) in some place.
    known: Vec<(Precedence<'static>, Vec<Arc<Suppositions>>)>,
    ends: Option<Arc<[(Time, BookingId)]>>,
}

impl Baselines {
    fn follow(&mut self, scene: Scene<'_>) -> &mut Self {
        let as_of = (scene.bookings.version(), scene.cluster.changes.mark());
        if self.as_of != as_of {
            *self = Self { as_of, ..Self::default() };
        }
        self
    }
}

pub(super) fn count<'a>(outlook: &mut QuotaOutlook<'a>, booking: &'a Booking, sign: Sign) {
    outlook.suppose_note(&booking.role, &booking.charge, booking.note, sign);
}

/// Whether a booking keeps room with no time, and would use a guarantee. While it counts as running, that
/// guarantee does not look idle.
fn may_use_a_guarantee(booking: &Booking, scene: Scene<'_>) -> bool {
    let outlook = scene.fairness.quotas.outlook();
    !(booking.kept.has_time() || booking.kept.is_quota_only())
        && booking.role.lineage().any(|role| outlook.guarantees(role).next().is_some())
}

/// The outlooks of a batch behind the whole line.
fn behind_all<'a>(scene: Scene<'a>, concern: Concern<'_>) -> Vec<QuotaOutlook<'a>> {
    let is_of_concern = |booking: &&Booking| concern.includes(&booking.role);
    let mut outlooks = vec![scene.fairness.quotas.outlook()];
    scene
        .bookings
        .by_time()
        .filter(is_of_concern)
        .for_each(|b| count(&mut outlooks[0], b, Sign::Minus));
    let untimed = scene.bookings.with_room_and_no_time().filter(is_of_concern);
    for booking in untimed.filter(|booking| may_use_a_guarantee(booking, scene)) {
        if outlooks.len() == 1 {
            outlooks.push(outlooks[0].clone());
        }
        count(&mut outlooks[1], booking, Sign::Minus);
    }
    outlooks
}

/// Turns the outlooks `from` one place into those of another. Only the `bookings` may bind the two differently.
fn shift<'a>(
    outlooks: &mut [QuotaOutlook<'a>],
    (from, to): (Precedence<'_>, Precedence<'_>),
    bookings: impl Iterator<Item = &'a Booking>,
    scene: Scene<'_>,
) {
    for booking in bookings.filter(|booking| !matches!(booking.kept.start, Start::At(_))) {
        let sign = match (from.is_bound_by(booking), to.is_bound_by(booking)) {
            (true, false) => Sign::Minus,
            (false, true) => Sign::Plus,
            _ => continue,
        };
        let counted = if may_use_a_guarantee(booking, scene) { 1 } else { outlooks.len() };
        outlooks[..counted].iter_mut().for_each(|outlook| count(outlook, booking, sign));
    }
}

/// A batch's outlook. If some bookings [may start at any moment](may_use_a_guarantee), a second leaves those out.
pub(super) fn outlooks<'a>(
    Budgets { scene, corrections }: Budgets<'a>,
    concern: Concern<'_>,
    precedence: Precedence<'_>,
) -> Vec<QuotaOutlook<'a>> {
    let afresh = |precedence: Precedence<'_>| {
        let mut outlooks = behind_all(scene, concern);
        let unbound = precedence.unbound(scene).filter(|booking| concern.includes(&booking.role));
        shift(&mut outlooks, (Precedence::BEHIND_ALL, precedence), unbound, scene);
        outlooks
    };
    if !matches!(concern, Concern::Everybody) {
        return afresh(precedence);
    }
    let (quotas, anyone) = (&scene.fairness.quotas, precedence.of_anyone());
    let mut baselines = corrections.baselines.borrow_mut();
    let known = &mut baselines.follow(scene).known;
    // Newcomers stand at the end of a tier, and would keep dragging the baseline away from the bookings.
    let is_near = |other: &Precedence<'_>| {
        other.is_like(&anyone) && (other.rank.place == u64::MAX) == (anyone.rank.place == u64::MAX)
    };
    let (place, shared) = match known.iter().position(|known| is_near(&known.0)) {
        Some(at) => &mut known[at],
        None => known.push_mut((
            anyone,
            afresh(anyone).into_iter().map(|o| o.into_suppositions()).collect(),
        )),
    };
    let from_shared = |shared: &[Arc<Suppositions>]| {
        Vec::from_iter(shared.iter().map(|base| quotas.outlook_from(base)))
    };
    if place.rank != anyone.rank {
        let mut moved = from_shared(&std::mem::take(shared));
        shift(&mut moved, (*place, anyone), place.between(anyone, scene), scene);
        (*place, *shared) = (anyone, moved.into_iter().map(|o| o.into_suppositions()).collect());
    }
    let mut outlooks = from_shared(shared);
    shift(&mut outlooks, (anyone, precedence), precedence.exceptions(scene), scene);
    outlooks
}

/// When each booked batch is expected to have ended, the earliest first.
pub(super) fn ends(
    Budgets { scene, corrections }: Budgets<'_>,
) -> impl Iterator<Item = (Time, &Booking)> {
    let mut baselines = corrections.baselines.borrow_mut();
    let ends = baselines.follow(scene).ends.get_or_insert_with(|| {
        let ends = scene.bookings.iter().map(|booking| (booking.end(scene.now()), booking.id));
        let mut ends = Vec::from_iter(ends.filter(|end| end.0 != Time::NEVER));
        ends.sort_unstable();
        ends.into()
    });
    let ends = ends.clone();
    (0..ends.len()).filter_map(move |at| Some((ends[at].0, scene.bookings.get(ends[at].1)?)))
}
