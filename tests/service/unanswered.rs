//! Under default options, offers that nobody answers hold up no request.

use fairshard::log::Command;
use fairshard::{Refuse, Request};

use super::*;

const PAST_PATIENCE: Duration = Duration::from_secs(2);

/// The next placements, as a scheduler reads them that knows nothing of offers.
fn placements(stream: &mut Stream) -> Vec<Placement> {
    loop {
        if let Event::Placements(tasks) = next(stream) {
            return tasks;
        }
    }
}

/// A framework that has been offered the whole cluster.
fn offered(handle: &Handle, name: &str) -> (Stream, Offer) {
    let mut stream = join(handle, name);
    handle.run_round().unwrap();
    let offer = next_offer(&mut stream);
    (stream, offer)
}

fn ask(handle: &Handle, name: &str, count: u32) -> Stream {
    let stream = handle.add_framework(FrameworkSpec::new(name).requests_only()).unwrap();
    handle.request(stream.framework(), Request::new("job", cpus(count))).unwrap();
    stream
}

fn round_after(handle: &Handle, time: Duration) {
    skip(handle, time);
    handle.run_round().unwrap();
}

#[test]
fn a_framework_that_sits_on_its_offers_gets_its_request_in_the_next_round() {
    let (_service, handle) = paused();
    let (mut stream, offer) = offered(&handle, "f");
    handle.request(stream.framework(), Request::new("job", cpus(3))).unwrap();
    handle.run_round().unwrap();
    assert_eq!(next(&mut stream), Event::Rescinded(vec![offer]));
    assert_eq!(next_tasks(&mut stream).len(), 1);
    round_after(&handle, PAST_PATIENCE);
    assert_eq!(stream.try_recv(), Ok(None), "the cpu that is left is not offered to it");
}

#[test]
fn an_idle_team_does_not_hold_up_another_however_rare_the_rounds() {
    let (_service, handle) = start(Config::default().allocation_interval(HOUR), Options::default());
    let _idle = offered(&handle, "idle");
    let mut busy = join(&handle, "busy");
    for number in 1..=3 {
        handle.request(busy.framework(), Request::new("job", cpus(4))).unwrap();
        let task = placements(&mut busy).remove(0);
        assert_eq!(task.number, number);
        handle.finish(task.task).unwrap();
    }
}

#[test]
fn what_a_requester_ignores_goes_to_a_framework_that_takes_offers() {
    let (_service, handle) = paused();
    let mut requester = join(&handle, "requester");
    handle.request(requester.framework(), Request::new("job", cpus(1))).unwrap();
    handle.run_round().unwrap();
    assert_eq!(placements(&mut requester).len(), 1);
    let mut taker = join(&handle, "taker");
    round_after(&handle, PAST_PATIENCE);
    assert_eq!(next_offer(&mut taker).resources, cpus(3));

    round_after(&handle, 2 * HOUR);
    assert!(handle.view().status.frameworks[0].active, "unread offers do not disconnect it");
}

#[test]
fn with_no_requests_a_first_offer_stands() {
    let (_service, handle) = paused();
    let (_stream, offer) = offered(&handle, "f");
    round_after(&handle, PAST_PATIENCE);
    handle.accept(offer.id, cpus(1), Refuse::NONE).unwrap();
}

#[test]
fn a_framework_that_has_answered_or_revived_keeps_its_offers_while_requests_wait() {
    for revives in [false, true] {
        let (_service, handle) = paused();
        let (mut stream, mut offer) = offered(&handle, "f");
        let id = stream.framework();
        if revives {
            handle.call(move |allocator| allocator.revive(id)).unwrap().unwrap();
        } else {
            handle.decline(offer.id, Refuse::NONE).unwrap();
            handle.run_round().unwrap();
            offer = next_offer(&mut stream);
        }
        handle.request(id, Request::new("job", cpus(1))).unwrap();
        round_after(&handle, PAST_PATIENCE);
        handle.accept(offer.id, cpus(1), Refuse::NONE).unwrap();
    }
}

#[test]
fn a_late_answer_or_a_new_stream_brings_offers_back() {
    for way in ["id", "name", "stream"] {
        let (_service, handle) = paused();
        let (mut stream, offer) = offered(&handle, "f");
        let _hopeless = ask(&handle, "g", 100);
        round_after(&handle, PAST_PATIENCE);
        assert_eq!(next(&mut stream), Event::Rescinded(vec![offer.clone()]));
        let decline = Command::parse(r#"{"op":"decline","framework":"f","agent":"a"}"#);
        match way {
            "id" => drop(handle.decline(offer.id, Refuse::NONE).unwrap_err()),
            "name" => drop(handle.execute(decline.unwrap().unwrap()).unwrap_err()),
            _ => stream = handle.subscribe(offer.framework).unwrap(),
        }
        handle.run_round().unwrap();
        assert_eq!(next_offer(&mut stream).resources, cpus(4), "{way}");
    }
}

#[test]
fn what_the_service_declines_for_a_lost_stream_is_no_answer() {
    let (_service, handle) = paused();
    let id = offered(&handle, "f").0.framework();
    let mut stream = handle.subscribe(id).unwrap();
    handle.run_round().unwrap();
    handle.request(id, Request::new("job", cpus(4))).unwrap();
    handle.run_round().unwrap();
    assert_eq!(placements(&mut stream).len(), 1);
}

#[test]
fn a_recording_repeats_it_and_shutdown_ends_the_suppression() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let options = Options::default().paused(true).record(log.reopen().unwrap());
    let service = Service::start(Allocator::default(), options).unwrap();
    let handle = service.handle();
    handle.add_agent(agent("a")).unwrap();
    let (mut stream, _) = offered(&handle, "f");
    handle.request(stream.framework(), Request::new("job", cpus(3))).unwrap();
    handle.run_round().unwrap();
    assert_eq!(placements(&mut stream).len(), 1);
    let mut allocator = service.shutdown().unwrap();

    let mut replay = fairshard::log::Replay::new(Config::default());
    for line in std::fs::read_to_string(log.path()).unwrap().lines() {
        replay.apply(line).unwrap();
        assert_eq!(replay.take_difference(), None);
    }
    assert_eq!(replay.allocator().status(), allocator.status());
    assert_eq!(allocator.allocate().offers[0].resources, cpus(1));
}
