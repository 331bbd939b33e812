//! What streams carry, and what happens when nobody reads them.

use fairshard::service::End;
use fairshard::{Maintenance, Quota, Refuse, Request};

use super::*;

/// What a new framework is offered, which is all that is not stranded.
fn left_for_another(handle: &Handle) -> Resources {
    let mut heir = join(handle, "heir");
    handle.run_round().unwrap();
    next_offer(&mut heir).resources
}

#[test]
fn an_unread_stream_loses_its_offers_and_tasks_and_hears_of_the_tasks_later() {
    let (_service, handle) = paused();
    let mut stream = join(&handle, "f");
    let id = stream.framework();
    handle.request(id, Request::new("web", cpus(1)).count(2).gang()).unwrap();
    handle.run_round().unwrap();
    let tasks = handle.call(move |allocator| allocator.tasks(id)).unwrap().unwrap();
    skip(&handle, 2 * HOUR);

    assert_eq!(left_for_another(&handle), cpus(4));
    assert_eq!(stream.recv(), Err(End::Stalled));
    assert_eq!(handle.view().stalled_streams, 1);
    let mut stream = handle.subscribe(id).unwrap();
    assert_eq!(next(&mut stream), Event::Lost(tasks));
    handle.run_round().unwrap();
    assert_eq!(next_offer(&mut stream).resources, cpus(4));
}

#[test]
fn a_framework_that_reads_an_offer_and_hangs_loses_it() {
    let (_service, handle) = paused();
    let mut stream = join(&handle, "f");
    handle.run_round().unwrap();
    next_offer(&mut stream);
    handle.run_round().unwrap();
    skip(&handle, 2 * HOUR);
    assert_eq!(left_for_another(&handle), cpus(4));
    assert_eq!(stream.recv(), Err(End::Stalled));
}

#[test]
fn a_framework_that_waits_on_its_stream_may_hold_an_offer_until_it_cancels() {
    let (_service, handle) = paused();
    let mut stream = join(&handle, "f");
    handle.run_round().unwrap();
    next_offer(&mut stream);
    let mut waiting = Box::pin(stream.recv_async());
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(waiting.as_mut().poll(&mut context).is_pending());
    let stalls_after_a_while = || {
        handle.run_round().unwrap();
        skip(&handle, 2 * HOUR);
        handle.run_round().unwrap();
        handle.view().stalled_streams
    };
    assert_eq!(stalls_after_a_while(), 0);
    drop(waiting);
    assert_eq!(stalls_after_a_while(), 1);
}

#[test]
fn a_stream_with_nothing_to_read_may_be_left_alone() {
    let (_service, handle) = paused();
    let mut stream = join(&handle, "f");
    skip(&handle, 2 * HOUR);
    handle.run_round().unwrap();
    handle.run_round().unwrap();
    assert_eq!(next_offer(&mut stream).resources, cpus(4));
}

#[test]
fn a_dropped_stream_keeps_only_the_tasks_that_it_had_read() {
    let (_service, handle) = paused();
    let mut stream = join(&handle, "f");
    for name in ["read", "unread"] {
        let id = stream.framework();
        handle.call(move |a| a.decline_all_of(id, Refuse::NONE)).unwrap().unwrap();
        handle.request(id, Request::new(name, cpus(1))).unwrap();
        handle.run_round().unwrap();
    }
    assert_eq!(next_tasks(&mut stream)[0].name(), "read.1");
    drop(stream);
    assert_eq!(left_for_another(&handle), cpus(3));
}

#[test]
fn dropping_a_stream_brings_a_round_for_the_others() {
    let (_service, handle) = start(Config::default().allocation_interval(HOUR), Options::default());
    let mut first = join(&handle, "f");
    next_offer(&mut first);
    let mut second = join(&handle, "g");
    handle.run_round().unwrap();
    drop(first);
    assert_eq!(next_offer(&mut second).resources, cpus(4));
}

#[test]
fn a_framework_from_before_the_start_holds_no_offer_and_keeps_its_demand_until_it_subscribes() {
    let mut allocator = Allocator::default();
    allocator.add_agent(agent("a")).unwrap();
    let id = allocator.add_framework(FrameworkSpec::new("f")).unwrap();
    assert_eq!(allocator.allocate().offers.len(), 1);
    allocator.request(id, Request::new("web", cpus(1))).unwrap();
    let service = Service::start(allocator, Options::default().paused(true)).unwrap();
    let handle = service.handle();

    assert_eq!(left_for_another(&handle), cpus(4));
    let mut stream = handle.subscribe(handle.framework_id("f").unwrap()).unwrap();
    handle.run_round().unwrap();
    assert_eq!(next_tasks(&mut stream)[0].name(), "web.1");
}

#[test]
fn subscribing_again_ends_the_old_stream_and_drops_the_filters() {
    let (_service, handle) = paused();
    let mut old = join(&handle, "f");
    handle.run_round().unwrap();
    handle.decline(next_offer(&mut old).id, Refuse::MAX).unwrap();
    let mut new = handle.subscribe(old.framework()).unwrap();
    assert_eq!(old.recv(), Err(End::Replaced));
    drop(old);
    handle.run_round().unwrap();
    assert_eq!(next_offer(&mut new).resources, cpus(4));
}

#[test]
fn a_removed_agent_is_reported_to_those_that_had_something_on_it() {
    let (_service, handle) = paused();
    let mut stream = join(&handle, "f");
    handle.request(stream.framework(), Request::new("web", cpus(1))).unwrap();
    handle.run_round().unwrap();
    let tasks = next_tasks(&mut stream);
    handle.accept(next_offer(&mut stream).id, cpus(1), Refuse::NONE).unwrap();
    handle.run_round().unwrap();
    let offer = next_offer(&mut stream);
    let mut bystander = join(&handle, "g");

    handle.remove_agent(offer.agent).unwrap();
    assert_eq!(next(&mut stream), Event::Rescinded(vec![offer.clone()]));
    assert_eq!(next(&mut stream), Event::Lost(tasks));
    assert_eq!(next(&mut stream), Event::AgentRemoved(offer.agent));
    assert_eq!(bystander.try_recv(), Ok(None));
}

#[test]
fn an_offer_that_times_out_is_reported_even_if_its_agent_goes_first() {
    let config = Config::default().offer_timeout(HOUR / 4);
    let (_service, handle) = start(config, Options::default().paused(true));
    let mut stream = join(&handle, "f");
    handle.run_round().unwrap();
    let first = next_offer(&mut stream);
    skip(&handle, HOUR / 4);
    handle.run_round().unwrap();
    assert_eq!(next(&mut stream), Event::Rescinded(vec![first]));

    let second = next_offer(&mut stream);
    skip(&handle, HOUR / 4);
    handle.remove_agent(second.agent).unwrap();
    assert_eq!(next(&mut stream), Event::Rescinded(vec![second]));
}

#[test]
fn evictions_and_inverse_offers_wait_for_the_next_stream() {
    let (_service, handle) =
        start(Config::default().preemption(true), Options::default().paused(true));
    let mut victim = join(&handle, "f");
    let id = victim.framework();
    handle.request(id, Request::new("batch", cpus(4)).preemptible()).unwrap();
    handle.run_round().unwrap();
    let tasks = next_tasks(&mut victim);

    let owed = handle.add_framework(FrameworkSpec::new("g").role("prod")).unwrap();
    let (agent, quota) = (tasks[0].agent, Quota::default().guarantees("cpus:4".parse().unwrap()));
    let press = move |allocator: &mut Allocator| {
        allocator.set_quota("prod", quota)?;
        allocator.set_maintenance(agent, Some(Maintenance::new(HOUR, None)))
    };
    handle.call(press).unwrap().unwrap();
    handle.request(owed.framework(), Request::new("web", cpus(4))).unwrap();
    handle.run_round().unwrap();
    drop(victim);
    handle.run_round().unwrap();

    let mut victim = handle.subscribe(id).unwrap();
    assert!(matches!(next(&mut victim), Event::Evictions(named) if named[0].task == tasks[0]));
    assert!(matches!(next(&mut victim), Event::InverseOffers(asks) if asks[0].agent == agent));
}

#[test]
fn shutdown_takes_back_what_is_unread_and_says_so() {
    let (service, handle) = paused();
    let mut stream = join(&handle, "f");
    handle.request(stream.framework(), Request::new("web", cpus(1))).unwrap();
    handle.run_round().unwrap();
    assert!(service.shutdown().unwrap().status().usage.is_empty());
    assert!(matches!(next(&mut stream), Event::Lost(tasks) if tasks[0].name() == "web.1"));
    assert_eq!(stream.recv(), Err(End::Stopped));
}

#[test]
fn a_stall_of_the_service_does_not_count_against_a_reader() {
    let timeout = Duration::from_millis(400);
    let service =
        Service::start(Allocator::default(), Options::default().paused(true).read_timeout(timeout))
            .unwrap();
    let handle = service.handle();
    handle.add_agent(agent("a")).unwrap();
    let mut stream = join(&handle, "f");
    handle.run_round().unwrap();
    // The round is queued at once, so that no time but the stall's can pass.
    handle.try_call(move |_| std::thread::sleep(2 * timeout)).unwrap();
    handle.run_round().unwrap();
    assert_eq!(next_offer(&mut stream).resources, cpus(4));
    handle.run_round().unwrap();
    skip(&handle, 2 * timeout);
    handle.run_round().unwrap();
    assert_eq!(stream.try_recv(), Err(End::Stalled));
}
