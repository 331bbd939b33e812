//! When rounds run.

use fairshard::service::Rounds;
use fairshard::{Refuse, Request};

use super::*;

fn hourly() -> Config {
    Config::default().allocation_interval(HOUR)
}

/// The rounds so far, once the service has had its chance to run one that is due.
fn rounds_run(handle: &Handle) -> u64 {
    // The first call can still join the batch that goes before the round.
    handle.call(|_| ()).unwrap();
    handle.call(|allocator| allocator.counters().rounds / 2).unwrap()
}

#[test]
fn a_change_brings_a_round_long_before_the_interval() {
    let (_service, handle) = start(hourly(), Options::default());
    assert_eq!(next_offer(&mut join(&handle, "f")).resources, cpus(4));
}

#[test]
fn the_interval_brings_a_round_once_a_filter_has_expired() {
    let config = Config::default().allocation_interval(Duration::from_millis(5));
    let (_service, handle) = start(config, Options::default().coalesce(HOUR));
    let mut stream = join(&handle, "f");
    let first = next_offer(&mut stream);
    handle.decline(first.id, Duration::from_millis(20).into()).unwrap();
    assert_ne!(next_offer(&mut stream).id, first.id);
}

#[test]
fn changes_close_together_share_one_round() {
    let (_service, handle) = start(hourly(), Options::default().coalesce(HOUR / 4));
    let mut stream = join(&handle, "f");
    (0..50).for_each(|number| _ = handle.add_agent(agent(format!("a{number}"))).unwrap());
    assert_eq!(rounds_run(&handle), 0);
    skip(&handle, HOUR / 4);
    assert!(matches!(next(&mut stream), Event::Offers(offers) if offers.len() == 51));
    assert_eq!(rounds_run(&handle), 1);
}

#[test]
fn calls_that_change_nothing_bring_no_round() {
    let (_service, handle) = start(hourly(), Options::default().coalesce(Duration::ZERO));
    handle.add_agent(agent("a")).unwrap_err();
    assert_eq!(rounds_run(&handle), 0);
}

#[test]
fn no_round_runs_between_pause_and_resume() {
    let (_service, handle) = start(hourly(), Options::default().coalesce(Duration::ZERO));
    handle.pause().unwrap();
    let mut stream = join(&handle, "f");
    skip(&handle, 2 * HOUR);
    assert_eq!((rounds_run(&handle), handle.view().rounds), (0, Rounds::Paused));
    assert_eq!(handle.view().status.frameworks.len(), 1);
    handle.resume().unwrap();
    assert_eq!(next_offer(&mut stream).resources, cpus(4));
}

#[test]
fn rounds_wait_for_four_fifths_of_the_expected_agents_to_be_active() {
    let options = Options::default().coalesce(Duration::ZERO).expect_agents(6, HOUR);
    let (_service, handle) = start(Config::default(), options);
    let mut stream = join(&handle, "f");
    let a = handle.agent_id("a").unwrap();
    handle.call(move |allocator| allocator.deactivate_agent(a)).unwrap().unwrap();
    (0..4).for_each(|number| _ = handle.add_agent(agent(format!("a{number}"))).unwrap());
    handle.resume().unwrap();
    assert_eq!((rounds_run(&handle), handle.view().rounds), (0, Rounds::AwaitingAgents));

    handle.call(move |allocator| allocator.activate_agent(a)).unwrap().unwrap();
    assert!(matches!(next(&mut stream), Event::Offers(offers) if offers.len() == 5));
}

#[test]
fn the_wait_for_agents_times_out_whatever_the_interval() {
    let options = Options::default().coalesce(HOUR).expect_agents(100, HOUR / 4);
    let (_service, handle) = start(hourly(), options);
    let mut stream = join(&handle, "f");
    assert_eq!(rounds_run(&handle), 0);
    skip(&handle, HOUR / 4);
    assert_eq!(next_offer(&mut stream).resources, cpus(4));
}

#[test]
fn requests_are_placed_before_the_rest_is_offered() {
    let (_service, handle) = paused();
    let mut stream = join(&handle, "f");
    handle.request(stream.framework(), Request::new("web", cpus(3))).unwrap();
    handle.run_round().unwrap();
    assert_eq!(next_tasks(&mut stream)[0].resources, cpus(3));
    assert_eq!(next_offer(&mut stream).resources, cpus(1));
}

#[test]
fn offers_can_be_turned_off() {
    let (service, handle) = start(Config::default(), Options::default().offers(false));
    let mut stream = join(&handle, "f");
    handle.request(stream.framework(), Request::new("web", cpus(3)).count(2)).unwrap();
    handle.finish(next_tasks(&mut stream)[0].task).unwrap();
    assert_eq!(next_tasks(&mut stream)[0].name(), "web.2");
    assert_eq!(service.shutdown().unwrap().counters().offers_made, 0);
}

#[test]
fn extreme_settings_still_serve() {
    for wait in [Duration::ZERO, Duration::MAX] {
        let options = Options::default().queue_capacity(0).coalesce(wait).paused(true);
        let config = Config::default().allocation_interval(wait);
        let (_service, handle) = start(config, options.expect_agents(usize::MAX, wait));
        let mut stream = join(&handle, "f");
        handle.run_round().unwrap();
        let Ok(Some(Event::Offers(offers))) = stream.recv_timeout(wait) else { panic!("none") };
        handle.decline(offers[0].id, Refuse::MAX).unwrap();
    }
}

#[test]
fn time_alone_brings_a_round() {
    let options = Options::default().offers(false).coalesce(HOUR);
    let (_service, handle) = start(hourly(), options);
    let mut stream = join(&handle, "f");
    let brief = Request::new("brief", cpus(1)).duration(Duration::from_millis(20));
    handle.request(stream.framework(), brief).unwrap();
    handle.run_round().unwrap();
    let tasks = next_tasks(&mut stream);
    assert_eq!(crate::next(&mut stream), Event::Overdue(tasks));
}
