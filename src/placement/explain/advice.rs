//! Trying changes to a waiting request, for those that would let it start or evict now.

use std::sync::Arc;
use std::time::Duration;

use super::asking::in_each_way;
use crate::placement::evict::VictimCache;
use crate::placement::model::{RequestState, Spec, Waiting};
use crate::placement::plan::Context;
use crate::time::Time;
use crate::{Advice, Amendment, Request};

/// A shorter duration is of no use to anyone.
const SHORTEST: Duration = Duration::from_secs(60);

/// So many of a request's constraints are dropped on trial.
const CONSTRAINTS: usize = 8;

struct Adviser<'a> {
    context: Context<'a>,
    victims: &'a VictimCache,
    request: &'a RequestState,
    fields: Request,
}

/// There is no advice for a batch that joins a running gang, whose tasks would have to change too.
pub fn advise(context: Context<'_>, victims: &VictimCache, request: &RequestState) -> Vec<Advice> {
    if request.gang_to_join().is_some() {
        return Vec::new();
    }
    let adviser = Adviser { context, victims, request, fields: request.progress().remainder() };
    let mildest =
        [adviser.preemptible(), adviser.count(), adviser.duration()].into_iter().flatten();
    mildest.chain(adviser.constraints()).chain(adviser.required()).collect()
}

/// What `attempt` gives for the greatest number below `end` that it takes, if it takes all below that.
fn greatest<T>(mut end: u64, attempt: impl Fn(u64) -> Option<T>) -> Option<T> {
    let (mut good, mut best) = (0, (end > 0).then(|| attempt(0))??);
    while good + 1 < end {
        let middle = good.midpoint(end);
        match attempt(middle) {
            Some(found) => (good, best) = (middle, found),
            None => end = middle,
        }
    }
    Some(best)
}

impl Adviser<'_> {
    fn attempt(&self, change: Amendment, changed: Request) -> Option<Advice> {
        let (scene, old) = (self.context.scene, self.request);
        let spec = Arc::new(Spec::new(changed, scene.model.config()).ok()?);
        let waiting = Waiting {
            traits: spec.traits(),
            wanted: spec.counts(),
            spec,
            ..old.progress().clone()
        };
        let (name, sent, tasks) = (old.name.clone(), None, Default::default());
        let request = RequestState { name, waiting: Some(waiting), sent, tasks, ..*old };
        let key = scene.model.class_key(&request, scene.cluster, scene.fairness);
        in_each_way((self.context, self.victims), &request, &key, |ways| {
            let starts = ways.iter().any(|way| way.can_start());
            // A batch that is owed some model may book that, and then evicts on no other.
            let is_owed = ways.iter().any(|way| way.is_owed());
            let open = ways.iter().filter(|way| way.is_owed() == is_owed);
            // Nor does it evict if, on any of those models, it would wait for room instead.
            let evicts = || open.filter_map(|way| way.victims_now()).min() > Some(0);
            (starts || evicts()).then_some(Advice { change, evicts: !starts })
        })
    }

    fn preemptible(&self) -> Option<Advice> {
        let may_help = self.context.scene.model.config().preemption && !self.fields.preemptible;
        may_help.then(|| self.attempt(Amendment::Preemptible, self.fields.clone().preemptible()))?
    }

    /// Only a gang of one shape and no minimum starts sooner for a lower count.
    fn count(&self) -> Option<Advice> {
        let is_rigid =
            self.fields.gang && self.fields.parts.is_empty() && self.fields.min_count.is_none();
        let attempt = |less: u64| {
            self.attempt(Amendment::Count { to: less + 1 }, self.fields.clone().count(less + 1))
        };
        is_rigid.then(|| greatest(self.fields.count - 1, attempt))?
    }

    /// The longest that will do ends just as some booking or some maintenance begins.
    fn duration(&self) -> Option<Advice> {
        let (scene, now) = (self.context.scene, self.context.scene.now());
        let booked = scene.bookings.by_time().map(|booking| booking.starts(now).time(now));
        let serviced =
            scene.cluster.masks.closing.iter().filter_map(|at| scene.cluster.maintenance_at(at));
        let ends = booked.chain(serviced.map(|span| span.start)).filter(|&end| end < Time::END);
        let mut durations =
            Vec::from_iter(ends.map(|end| end.elapsed().saturating_sub(now.elapsed())));
        durations.retain(|&to| to >= SHORTEST && self.fields.duration.is_none_or(|own| to < own));
        durations.sort_unstable();
        durations.dedup();
        greatest(durations.len() as u64, |at| {
            let to = durations[at as usize];
            self.attempt(Amendment::Duration { to }, self.fields.clone().duration(to))
        })
    }

    fn constraints(&self) -> impl Iterator<Item = Advice> {
        self.fields.constraints.loosened().into_iter().take(CONSTRAINTS).filter_map(
            |(dropped, others)| {
                let change = Amendment::Constraint { constraint: dropped.map(ToString::to_string) };
                self.attempt(change, self.fields.clone().constraints(others))
            },
        )
    }

    fn required(&self) -> Option<Advice> {
        let mut changed = self.fields.clone();
        let level = changed.topology.required.take()?;
        self.attempt(Amendment::Required { level }, changed)
    }
}
