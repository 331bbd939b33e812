//! Putting the line of bookings in order.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Round;
use crate::Role;
use crate::api::{Rank, Tier};
use crate::fairness::Sign;
use crate::placement::apply::Step;
use crate::placement::bookings::{Booking, BookingId, Scene, Wait, is_never_owed, is_owed};
use crate::placement::model::Grade;

/// A booking that gets another rank.
struct Move {
    booking: BookingId,
    from: Rank,
    to: Rank,
}

impl Move {
    fn of(booking: &Booking, to: Rank) -> Option<Self> {
        (to != booking.rank).then_some(Self { booking: booking.id, from: booking.rank, to })
    }
}

/// The places that the bookings of some roles should have, in order. Within each role, the higher grades and
/// then the older get the earlier ones.
fn places<'a>(
    scene: Scene<'a>,
    bookings: impl Iterator<Item = &'a Booking>,
) -> Vec<(u64, &'a Booking)> {
    let mut all = Vec::new();
    for role in FxHashSet::from_iter(bookings.map(|booking| &booking.role)) {
        let mut of_role = Vec::from_iter(scene.bookings.in_role(role));
        let mut places = Vec::from_iter(of_role.iter().map(|booking| booking.rank.place));
        places.sort_unstable();
        of_role.sort_unstable_by_key(|booking| (Reverse(booking.grade), booking.id));
        all.extend(places.into_iter().zip(of_role));
    }
    all.sort_unstable_by_key(|&(place, booking)| (place, booking.id));
    all
}

/// Gives the roles of some `bookings` their [`places`], and leaves each booking in its tier.
pub fn put_roles_in_order(round: &mut Round<'_>, bookings: &[BookingId]) {
    let scene = round.scene();
    let places =
        places(scene, bookings.iter().filter_map(|&id| scene.bookings.get(id))).into_iter();
    let moves =
        places.filter_map(|(place, booking)| Move::of(booking, Rank { place, ..booking.rank }));
    make(round, &Vec::from_iter(moves));
}

/// Gives all bookings their [`places`]. Those that repair a gang or are owed then go to the front, unless a
/// higher grade in their role stays behind, or that would take away an [assured time](Booking::has_assured_time).
pub fn put_in_order(round: &mut Round<'_>) {
    let Scene { model, bookings, fairness, .. } = round.scene();
    let has_owed = bookings.iter().next().is_some_and(|first| first.rank.tier < Tier::Other);
    if !(model.has_priorities()
        || fairness.quotas.has_guarantees()
        || has_owed
        || model.repairs().next().is_some())
    {
        return;
    }
    let mut outlook = fairness.quotas.outlook();
    for booking in bookings.iter().filter(|booking| booking.kept.is_imminent()) {
        outlook.suppose_note(&booking.role, &booking.charge, booking.note, Sign::Minus);
    }
    // For each role, the highest grade so far in each tier, and whether that is never owed.
    let (mut highest, mut moves) =
        (FxHashMap::<&Role, Vec<(Tier, Grade, bool)>>::default(), Vec::new());
    let mut is_behind_assured = false;
    for (place, booking) in places(round.scene(), bookings.iter()) {
        let (is_assured, was_owed) =
            (booking.has_assured_time(model), booking.rank.tier == Tier::Owed);
        let goes_first = (is_assured && was_owed)
            || ((was_owed || !is_behind_assured) && is_owed(&outlook, &booking.role, &booking.key));
        let own_tier = match booking.key.is_repair {
            true => Tier::Repair,
            false if goes_first => Tier::Owed,
            false => Tier::Other,
        };
        let of_role = highest.entry(&booking.role).or_default();
        let holds_it_back = |&&(_, grade, is_never_owed): &&(Tier, Grade, bool)| {
            grade > booking.grade && !(is_never_owed && was_owed && booking.kept.is_imminent())
        };
        let tier =
            of_role.iter().filter(holds_it_back).map(|above| above.0).fold(own_tier, Tier::max);
        let kind = (tier, is_never_owed(round.scene(), &booking.role, &booking.key));
        if of_role.iter().all(|above| (above.0, above.2) != kind) {
            of_role.push((kind.0, booking.grade, kind.1));
        }
        is_behind_assured |= is_assured && tier == Tier::Other;
        // A batch that is not owed, and waits for durations to end, keeps no later one from being owed.
        if booking.kept.wait() == Wait::Victims
            || (booking.kept.is_imminent() && tier < Tier::Other)
        {
            outlook.suppose_note(&booking.role, &booking.charge, booking.note, Sign::Plus);
        }
        moves.extend(Move::of(booking, Rank { tier, place }));
    }
    make(round, &moves);
}

fn make(round: &mut Round<'_>, moves: &[Move]) {
    // No two bookings may share a place, so those that change places first step out to the end.
    for &Move { booking, from, .. } in moves.iter().filter(|one| one.from.place != one.to.place) {
        let rank = Rank { place: round.scene().bookings.next_number(), ..from };
        round.apply(Step::Reorder { booking, rank });
    }
    for &Move { booking, to, .. } in moves {
        round.apply(Step::Reorder { booking, rank: to });
    }
}
