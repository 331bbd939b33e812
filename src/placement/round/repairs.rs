//! Repairs go before all else in a round, since the rest of each one's gang idles meanwhile.

use super::Round;
use super::choose::{self, Steps, steps_to_evict, steps_to_keep, steps_to_start};
use super::failures::Failures;
use crate::placement::apply::Step;
use crate::placement::book::{self, Learned};
use crate::placement::bookings::Precedence;
use crate::placement::evict::{self, VictimCache};
use crate::placement::model::RequestState;
use crate::placement::plan::Context;

/// Gives each repair that has no booking a start, victims or a booking, or else lists it as broken.
pub fn run(round: &mut Round<'_>, failures: &mut Failures) {
    for id in Vec::from_iter(round.scene().model.repairs()) {
        round.catch_up(failures);
        let Some(request) = round.scene().model.requests().queued(id) else { continue };
        if round.has_capacity_for(round.scene().key_of(request).tasks()) {
            steps_for(round.context(), request, failures)
                .into_iter()
                .for_each(|step| round.apply(step));
        }
    }
}

fn steps_for<'a>(
    context: Context<'a>,
    request: &'a RequestState,
    failures: &mut Failures,
) -> Steps {
    let (scene, mut steps) = (context.scene, Steps::new());
    let booking = scene.bookings.of(request.id).next();
    if booking.is_none() {
        let precedence = Precedence::of_request(scene, request, scene.key_of(request));
        if let Some(plan) = context.plan_now(request, precedence) {
            return steps_to_start(scene, request, precedence, plan);
        }
        let cache = &mut VictimCache::default();
        if evict::may_anyone_evict(scene)
            && let Some(found) = choose::eviction(context, request, precedence, cache)
        {
            return steps_to_evict(scene, request, precedence, found, cache);
        }
    }
    let is_listed = request.progress().repair.is_some_and(|repair| repair.is_listed);
    if booking.is_some_and(|booking| booking.kept.is_imminent()) {
        return steps;
    }
    if !choose::may_be_repaired(context, request) {
        steps.extend(booking.map(|booking| Step::Release(booking.id)));
        steps.extend((!is_listed).then_some(Step::ListBroken(request.id)));
    } else if booking.is_none() {
        let precedence = Precedence::of_request(scene, request, scene.key_of(request));
        let kept = choose::allowed(context, request, precedence, failures).and_then(|allowed| {
            book::propose(context, request, precedence, allowed, None, &mut Learned::default())
        });
        steps.extend(
            kept.into_iter().flat_map(|kept| steps_to_keep(scene, request, precedence, kept)),
        );
    }
    steps
}
