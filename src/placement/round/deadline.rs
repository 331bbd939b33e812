//! When the clock alone will next make a difference.

use crate::api::Start;
use crate::placement::bookings::{Booking, Precedence, Scene, Wait};
use crate::time::Time;

/// When maintenance next begins or ends, or more can next be evicted.
pub fn next_change(scene: Scene<'_>) -> Option<Time> {
    let times = [
        scene.model.tasks().next_maturity(),
        scene.model.next_right_to_evict(scene.now()),
        scene.cluster.next_maintenance_edge(),
    ];
    times.into_iter().flatten().filter(|&time| time > scene.now()).min()
}

/// When anything is next due to happen. That is now while a booking waits for tasks that may end at any moment.
pub fn next_event(scene: Scene<'_>) -> Time {
    let (now, Scene { model, bookings, .. }) = (scene.now(), scene);
    let times = [
        next_change(scene),
        model.next_bookable_after(now),
        model.tasks().next_end().map(|end| end.0),
        bookings.first_time_from(Time::default()),
        bookings.waiting_for(Wait::Victims, Precedence::FIRST).next().map(|_| now),
    ];
    times.into_iter().flatten().min().unwrap_or(Time::NEVER)
}

/// The next time at which the clock alone may change what a round starts or evicts.
pub fn next_deadline(scene: Scene<'_>) -> Option<Time> {
    let may_book = scene.model.next_bookable_after(scene.now());
    let of_bookings = scene.bookings.iter().filter_map(|booking| deadline_of(scene, booking));
    let next = next_change(scene).into_iter().chain(may_book).chain(of_bookings).min();
    next.filter(|&time| time <= Time::END && !scene.model.classes().is_empty())
}

fn deadline_of(scene: Scene<'_>, booking: &Booking) -> Option<Time> {
    let (now, tasks) = (scene.now(), scene.model.tasks());
    let is_unnamed = |&id| tasks.get(id).is_some_and(|task| task.standing.is_preemptible());
    let lapses = match booking.kept.start {
        Start::At(time) if booking.kept.victims.iter().any(is_unnamed) => {
            return Some(time.max(now));
        }
        Start::At(time) if time > now => {
            // The end of a task brings a round, but the task that it waited for may have ended early.
            let is_due = (!tasks.does_any_end(time, time)).then_some(time);
            return is_due.into_iter().chain(loses_its_room(scene, booking)).min();
        }
        Start::Unknown { since } => scene.model.config().hold_limit.map(|limit| since.after(limit)),
        _ => None,
    };
    // The batch would start at any moment, and may come to run into an agent's maintenance.
    let windows =
        booking.kept.tasks.iter().filter_map(|task| scene.cluster.maintenance_at(task.position));
    let too_late = windows
        .filter_map(|span| Some(Time(booking.key.duration.latest_start_for(span.start)?.0 + 1)));
    too_late.chain(lapses).chain(loses_its_room(scene, booking)).filter(|&time| time > now).min()
}

/// A booking keeps quota alone while its batch has room now. This is when the batch would next come to
/// run into another booking, or into maintenance.
fn loses_its_room(scene: Scene<'_>, booking: &Booking) -> Option<Time> {
    let (now, duration) = (scene.now(), booking.key.duration);
    if !(booking.kept.is_quota_only() && booking.kept.has_time()) {
        return None;
    }
    let with_room = scene.bookings.by_time().filter(|other| !other.kept.is_quota_only());
    let too_late = |time| duration.latest_start_for(time).map(|start| Time(start.0 + 1));
    let mut for_bookings = with_room.filter_map(|other| too_late(other.starts(now).time(now)));
    let last_moment = Time((now + duration).0.saturating_sub(1));
    let for_maintenance = scene.cluster.maintenance_edge_after(last_moment).and_then(too_late);
    for_bookings.find(|&time| time > now).into_iter().chain(for_maintenance).min()
}
