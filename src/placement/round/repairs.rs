//! Repairs go before all else in a round, since the rest of each one's gang idles meanwhile.

use super::Round;
use super::choose::{self, Chooser, Steps};
use super::failures::Failures;
use crate::placement::apply::Step;
use crate::placement::book::Learned;
use crate::placement::evict::{self, VictimCache};
use crate::placement::model::RequestState;
use crate::placement::plan::Context;

/// Gives each repair that has no booking a start, victims or a booking, or else lists it as broken.
pub fn run(round: &mut Round<'_>, failures: &mut Failures) {
    for id in Vec::from_iter(round.scene().model.repairs()) {
        round.catch_up(failures);
        let Some(request) = round.scene().model.requests().queued(id) else { continue };
        if round.has_capacity_for(round.scene().key_of(request).tasks()) {
            steps_for(round.context(), request, failures, round.victims)
                .into_iter()
                .for_each(|step| round.apply(step));
        }
    }
}

fn steps_for<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    failures: &mut Failures,
    victims: &VictimCache,
) -> Steps {
    let (scene, mut steps, ways) = (context.scene, Steps::new(), context.ways(request));
    let (booking, chooser) =
        (scene.bookings.of(request.id).next(), Chooser::new(context, request, &ways));
    let evict = || evict::may_anyone_evict(scene).then(|| chooser.evict(victims))?;
    if booking.is_none()
        && let Some(steps) = chooser.start(|_| true).or_else(evict)
    {
        return steps;
    }
    let is_listed = request.progress().repair.is_some_and(|repair| repair.is_listed);
    if booking.is_some_and(|booking| booking.kept.is_imminent()) {
        return steps;
    }
    if !choose::may_be_repaired(context, request) {
        steps.extend(booking.map(|booking| Step::Release(booking.id)));
        steps.extend((!is_listed).then_some(Step::ListBroken(request.id)));
    } else if booking.is_none() {
        steps.extend(chooser.book(failures, &mut Learned::default()).into_iter().flatten());
    }
    steps
}
