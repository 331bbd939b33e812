//! One stream for many frameworks, and frameworks that only make requests.

use fairshard::service::{End, SharedStream};
use fairshard::{FrameworkId, Request};

use super::*;

/// Adds a framework that asks for one cpu.
fn add(handle: &Handle, name: &str) -> FrameworkId {
    let spec = FrameworkSpec::new(name).requests_only();
    let id = handle.call(|allocator| allocator.add_framework(spec)).unwrap().unwrap();
    handle.request(id, Request::new("web", cpus(1))).unwrap();
    id
}

fn unread(stream: &mut SharedStream) -> Vec<(FrameworkId, &'static str)> {
    let kind = |event| match event {
        Event::Placements(_) => "placed",
        Event::Lost(_) => "lost",
        other => panic!("{other:?}"),
    };
    std::iter::from_fn(|| stream.try_recv().ok()?).map(|(id, event)| (id, kind(event))).collect()
}

#[test]
fn it_serves_the_frameworks_with_no_stream_of_their_own_then_and_later() {
    let (_service, handle) = paused();
    let early = add(&handle, "early");
    handle.run_round().unwrap();
    let mut own = handle.subscribe(add(&handle, "own")).unwrap();
    let mut shared = handle.subscribe_all().unwrap();
    let late = add(&handle, "late");
    handle.run_round().unwrap();
    assert_eq!(unread(&mut shared), [(early, "placed"), (late, "placed")]);
    assert_eq!(next_tasks(&mut own).len(), 1);
}

#[test]
fn a_framework_that_leaves_it_takes_only_its_own_events_along() {
    let (_service, handle) = paused();
    let mut shared = handle.subscribe_all().unwrap();
    let [stays, moves, goes] = ["f", "g", "h"].map(|name| add(&handle, name));
    handle.run_round().unwrap();
    let mut own = handle.subscribe(moves).unwrap();
    handle.remove_framework(goes).unwrap();
    assert_eq!(unread(&mut shared), [(stays, "placed")]);
    assert!(matches!(next(&mut own), Event::Lost(_)));
}

#[test]
fn when_it_goes_unread_all_its_frameworks_are_disconnected_until_the_next() {
    let (_service, handle) = paused();
    let mut shared = handle.subscribe_all().unwrap();
    let ids = ["f", "g"].map(|name| add(&handle, name));
    handle.run_round().unwrap();
    skip(&handle, 2 * HOUR);
    handle.run_round().unwrap();
    assert_eq!(shared.recv(), Err(End::Stalled));
    assert!(handle.view().status.frameworks.iter().all(|f| !f.active && f.tasks == 0));
    assert_eq!(unread(&mut handle.subscribe_all().unwrap()), ids.map(|id| (id, "lost")));
}

#[test]
fn a_framework_that_only_makes_requests_is_offered_nothing_even_after_it_revives() {
    let (_service, handle) = paused();
    let mut stream = handle.add_framework(FrameworkSpec::new("f").requests_only()).unwrap();
    let id = stream.framework();
    handle.call(move |allocator| allocator.revive(id)).unwrap().unwrap();
    handle.run_round().unwrap();
    handle.request(id, Request::new("all", cpus(4))).unwrap();
    handle.run_round().unwrap();
    assert_eq!(next_tasks(&mut stream).len(), 1);
    assert_eq!(handle.view().status.counters.offers_made, 0);
}
