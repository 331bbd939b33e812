//! The service, through its public API. Tests move the allocator's clock instead of sleeping.

mod awaiting;
mod calls;
mod kills;
mod load;
mod metrics;
mod notices;
mod recording;
mod rounds;
mod shared_stream;
mod stored;
mod streams;
mod tasks;
mod unanswered;

use std::time::Duration;

use fairshard::service::{Event, Handle, Options, Service, Stream};
use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Offer, Placement, Resources};

/// Longer than any test runs, so only [`skip`] gets there.
const HOUR: Duration = Duration::from_secs(3600);

fn cpus(count: u32) -> Resources {
    format!("cpus:{count}").parse().unwrap()
}

fn agent(name: impl Into<String>) -> AgentSpec {
    AgentSpec::new(name, cpus(4))
}

/// A service with one agent, `a`.
fn start(config: Config, options: Options) -> (Service, Handle) {
    let mut allocator = Allocator::new(config);
    allocator.add_agent(agent("a")).unwrap();
    let service = Service::start(allocator, options.read_timeout(HOUR)).unwrap();
    let handle = service.handle();
    (service, handle)
}

/// As [`start`], with only the rounds that the test asks for.
fn paused() -> (Service, Handle) {
    start(Config::default(), Options::default().paused(true))
}

/// No offers, and only the rounds that the test asks for.
fn requests_only() -> Options {
    Options::default().offers(false).paused(true)
}

fn join(handle: &Handle, name: &str) -> Stream {
    handle.add_framework(FrameworkSpec::new(name)).unwrap()
}

fn skip(handle: &Handle, time: Duration) {
    handle.call(move |allocator| allocator.advance(time)).unwrap().unwrap();
}

/// The next event. The wait only turns a hang into a failure.
fn next(stream: &mut Stream) -> Event {
    stream.recv_timeout(Duration::from_secs(60)).unwrap().expect("an event")
}

fn next_offer(stream: &mut Stream) -> Offer {
    match next(stream) {
        Event::Offers(mut offers) if offers.len() == 1 => offers.remove(0),
        other => panic!("{other:?} is not one offer"),
    }
}

fn next_tasks(stream: &mut Stream) -> Vec<Placement> {
    match next(stream) {
        Event::Placements(tasks) => tasks,
        other => panic!("{other:?} is not placements"),
    }
}

#[test]
fn eight_threads_lose_no_call_and_balance_the_books() {
    // A queue shorter than the threads are many makes them wait for room, too.
    let (_, view) = load::run(8, 2500, Options::default().queue_capacity(4));
    let counters = view.status.counters;
    assert!(counters.offers_accepted > 0 && counters.tasks_placed > 0, "{counters:?}");
}
