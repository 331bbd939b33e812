//! Places for bookings go to the lowest shares, and those could take them all for ever. So once all places
//! are held by requests that came much later, the one that has waited longest gets one place more.
//!
//! A booking whose end nobody knows leaves none of its room to those behind it. Such bookings could follow each other
//! for ever too. So if they leave that request no room, it books its place in the line alone.

use std::cmp::Ordering::{Equal, Greater, Less};

use rustc_hash::FxHashSet;

use super::Round;
use super::choose::{Chooser, Steps};
use super::failures::Failures;
use crate::api::{BookingSize, Ground};
use crate::placement::book::Learned;
use crate::placement::bookings::{Booking, BookingId, Scene};
use crate::placement::model::RequestState;
use crate::placement::plan::Context;
use crate::time::Time;

/// Much later is by so many times `hold_after`. A further booking for a large gang drains a further domain,
/// so this must stay the exception.
const HEAD_START: u32 = 12;

pub fn run(round: &mut Round<'_>, failures: &mut Failures) {
    for size in Vec::from_iter(round.scene().model.sizes_that_have_waited(round.scene().now())) {
        round.catch_up(failures);
        steps_for(round.context(), size, failures)
            .into_iter()
            .flatten()
            .for_each(|step| round.apply(step));
    }
}

/// The bookings that have the places of a size, in order, each with when its request could first book.
fn holders(scene: Scene<'_>, size: BookingSize) -> impl Iterator<Item = (Option<Time>, &Booking)> {
    let holders =
        scene.bookings.for_room(size).iter().filter_map(move |&rank| scene.bookings.at(rank));
    holders.map(move |holder| (scene.model.bookable_at(scene.request(holder.request)), holder))
}

/// Whether one request could first book long before another.
fn is_long_before(scene: Scene<'_>, one: Option<Time>, other: Option<Time>) -> bool {
    let head_start = scene.model.config().hold_after.unwrap_or_default().saturating_mul(HEAD_START);
    one < other && one.map(|time| time.after(head_start)) <= other
}

/// The earliest that any request could book whose booking may keep others of a size from having one. There is none if
/// the one place more is taken.
fn first_in_the_way(scene: Scene<'_>, size: BookingSize) -> Option<Time> {
    let is_endless = |booking: &&Booking| {
        matches!(booking.kept.ground, Ground::Room | Ground::QuotaAndRoom)
            && booking.end(scene.now()) == Time::NEVER
    };
    let since = |booking: &Booking| scene.model.bookable_at(scene.request(booking.request));
    match scene.bookings.for_room(size).len().cmp(&scene.model.config().most_bookings()) {
        Less => scene.bookings.iter().filter(is_endless).filter_map(since).min(),
        Equal => holders(scene, size).filter_map(|holder| holder.0).min(),
        Greater => None,
    }
}

fn steps_for(context: Context<'_>, size: BookingSize, failures: &mut Failures) -> Option<Steps> {
    let scene = context.scene;
    let (earliest, mut tried) = (first_in_the_way(scene, size)?, FxHashSet::default());
    let is_far_ahead = |request: &&RequestState| {
        is_long_before(scene, scene.model.bookable_at(request), Some(earliest))
    };
    let older = scene.model.bookable_before(size, earliest.min(scene.now()));
    let older = older.take_while(is_far_ahead).filter(|request| scene.may_book_another(request));
    let mut unlike =
        older.filter(|r| tried.insert((r.class(), r.progress().member, r.progress().grade())));
    unlike.find_map(|request| {
        let ways = failures.could_ever_fit(request, context).then(|| context.ways(request))?;
        Chooser::new(context, request, &ways).for_senior().book(failures, &mut Learned::default())
    })
}

/// The last booking beyond the places of some size, unless its request came long before those of all the others.
pub fn surplus(scene: Scene<'_>) -> Option<BookingId> {
    let most = scene.model.config().most_bookings();
    let mut overfull = (0..BookingSize::COUNT)
        .map(BookingSize)
        .filter(|&size| scene.bookings.for_room(size).len() > most);
    overfull.find_map(|size| {
        let all = Vec::from_iter(holders(scene, size));
        let is_senior = |&&(since, booking): &&(_, &Booking)| {
            all.iter()
                .all(|other| is_long_before(scene, since, other.0) || other.1.id == booking.id)
        };
        all[most..].iter().rev().find(|holder| !is_senior(holder)).map(|holder| holder.1.id)
    })
}
