//! Calls that race with each other and with the rounds that follow them.

use std::time::Duration;

use fairshard::service::{Error, Event, Options, Service, Stream};
use fairshard::{Config, ErrorKind, FrameworkSpec, Offer, Refuse, Request};

use crate::{cluster, cpus, explore, spawn, start, unread};

/// A service with one agent, whose one framework has read an offer of it.
fn offered(config: Config) -> (Service, Stream, Offer) {
    let service = start(cluster(config, 1), Options::default());
    let mut stream = service.handle().add_framework(FrameworkSpec::new("f")).unwrap();
    let Ok(Event::Offers(mut offers)) = stream.recv() else { panic!("no offer") };
    (service, stream, offers.remove(0))
}

fn was_in_time(answer: Result<(), Error>) -> bool {
    match answer {
        Ok(()) => true,
        Err(Error::Refused(error)) if error.kind() == ErrorKind::NotFound => false,
        Err(error) => panic!("{error}"),
    }
}

fn times_rescinded(events: &[Event], offer: &Offer) -> usize {
    events.iter().filter(|event| **event == Event::Rescinded(vec![offer.clone()])).count()
}

#[test]
fn a_change_of_demand_during_a_round_gets_a_round_of_its_own() {
    // The first request is replaced before a round sees it, or after.
    explore(3, [vec![2], vec![1, 2]], || {
        let service = start(cluster(Config::default(), 1), Options::default().offers(false));
        let handle = service.handle();
        let mut stream = handle.add_framework(FrameworkSpec::new("f")).unwrap();
        let id = stream.framework();
        let asker = spawn(move || {
            for count in [1, 2] {
                let request = Request::new("web", cpus(1)).count(count);
                handle.try_call(move |allocator| allocator.request(id, request).unwrap()).unwrap();
            }
        });
        let mut batches = Vec::new();
        while batches.last() != Some(&2) {
            let Ok(Event::Placements(tasks)) = stream.recv() else { panic!("no placements") };
            batches.push(tasks.len());
        }
        asker.join().unwrap();
        let allocator = service.shutdown().unwrap();
        allocator.check_invariants().unwrap();
        assert_eq!(allocator.tasks(id).unwrap().len(), batches.iter().sum::<usize>());
        batches
    });
}

#[test]
fn an_offer_is_declined_or_times_out_but_never_both() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    explore(2, [true, false], || {
        let (service, mut stream, offer) = offered(Config::default().offer_timeout(TIMEOUT));
        let (handle, clock) = (service.handle(), service.handle());
        let timer = spawn(move || clock.try_call(|a| a.advance(TIMEOUT).unwrap()).unwrap());
        let is_declined = was_in_time(handle.decline(offer.id, Refuse::MAX));
        timer.join().unwrap();
        handle.run_round().unwrap();
        assert_eq!(times_rescinded(&unread(&mut stream), &offer), usize::from(!is_declined));

        let allocator = service.shutdown().unwrap();
        allocator.check_invariants().unwrap();
        let counters = allocator.counters();
        assert_eq!(counters.offers_declined + counters.offers_rescinded, 1);
        is_declined
    });
}

#[test]
fn a_removal_takes_either_the_offer_or_what_was_accepted_of_it() {
    explore(2, [true, false], || {
        let (service, mut stream, offer) = offered(Config::default());
        let (handle, operator) = (service.handle(), service.handle());
        let remover = spawn(move || {
            let lost = operator.remove_agent(offer.agent).unwrap();
            assert_eq!(operator.agent_id("a0"), None);
            lost
        });
        let is_accepted = was_in_time(handle.accept(offer.id, cpus(4), Refuse::NONE));
        assert_eq!(remover.join().unwrap().offers.is_empty(), is_accepted);
        let news = match is_accepted {
            true => Event::AgentRemoved(offer.agent),
            false => Event::Rescinded(vec![offer]),
        };
        assert_eq!(unread(&mut stream), [news]);

        let allocator = service.shutdown().unwrap();
        allocator.check_invariants().unwrap();
        assert!(allocator.status().usage.is_empty());
        is_accepted
    });
}

#[test]
fn a_stream_dropped_during_a_round_strands_nothing() {
    // The round gives the first framework a task and an offer, or finds its stream gone.
    explore(2, [0, 1], || {
        let mut allocator = cluster(Config::default(), 1);
        let [leaver, heir] =
            ["f", "g"].map(|name| allocator.add_framework(FrameworkSpec::new(name)).unwrap());
        allocator.request(leaver, Request::new("web", cpus(1))).unwrap();
        let service = start(allocator, Options::default().paused(true));
        let handle = service.handle();
        let doomed = handle.subscribe(leaver).unwrap();
        let dropper = spawn(move || drop(doomed));
        handle.run_round().unwrap();
        dropper.join().unwrap();

        let mut stream = handle.subscribe(heir).unwrap();
        handle.run_round().unwrap();
        let Ok(Some(Event::Offers(offers))) = stream.try_recv() else { panic!("no offer") };
        assert_eq!(offers[0].resources, cpus(4));
        service.shutdown().unwrap().counters().tasks_placed
    });
}

#[test]
fn calls_that_await_room_are_all_made() {
    explore(2, [true, false], || {
        let options = Options::default().queue_capacity(1).paused(true);
        let service = start(cluster(Config::default(), 0), options);
        let add = |name: &'static str| {
            let handle = service.handle();
            move || {
                let added = handle
                    .call_async(move |a| a.add_agent(fairshard::AgentSpec::new(name, cpus(1))));
                loom::future::block_on(added).unwrap().unwrap()
            }
        };
        drop(service.handle().try_call(|_| ()));
        let racing = spawn(add("y"));
        add("x")() < racing.join().unwrap()
    });
}
