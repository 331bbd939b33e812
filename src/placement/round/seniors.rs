//! Places for bookings go to the lowest shares, and those could take them all for ever. So once all places
//! are held by requests that came later, the one that has waited longest books without one.

use super::Round;
use super::choose::{self, Chooser, Steps};
use super::failures::Failures;
use crate::api::BookingSize;
use crate::placement::book::Learned;
use crate::placement::plan::Context;

pub fn run(round: &mut Round<'_>, failures: &mut Failures) {
    for size in Vec::from_iter(round.scene().model.sizes_that_have_waited(round.scene().now())) {
        round.catch_up(failures);
        steps_for(round.context(), size, failures)
            .into_iter()
            .flatten()
            .for_each(|step| round.apply(step));
    }
}

fn steps_for(context: Context<'_>, size: BookingSize, failures: &mut Failures) -> Option<Steps> {
    let (scene, bookings) = (context.scene, context.scene.bookings);
    let places = Some(bookings.for_room(size))
        .filter(|places| places.len() >= scene.model.config().most_bookings())?;
    let holders = places.iter().filter_map(|&rank| bookings.at(rank));
    let earliest = holders
        .filter_map(|holder| scene.model.bookable_at(scene.request(holder.request)))
        .min()?;
    let mut could_start = |request: &&_| {
        failures.could_ever_fit(request, context) && context.could_ever_allow(request)
    };
    let senior =
        scene.model.bookable_before(size, earliest.min(scene.now())).find(&mut could_start)?;
    // It counts as its role's one booking beyond the places, which goes to a higher priority first.
    let role =
        Some(scene.role_of(senior)).filter(|role| bookings.for_quota(role).next().is_none())?;
    let higher = scene
        .model
        .above(role, senior.progress().grade())
        .filter(|higher| choose::has_waited(scene, higher));
    let request = higher
        .filter(|higher| scene.has_unbooked_tasks(higher))
        .find(could_start)
        .unwrap_or(senior);
    let ways = (scene.may_book_another(senior) && scene.may_book_another(request))
        .then(|| context.ways(request))?;
    Chooser { context, request, own: None, ways: &ways, is_senior: true }
        .book(failures, &mut Learned::default())
}
