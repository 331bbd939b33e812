//! Calls: pushing back, closures that misbehave, and shutdown.

use std::sync::mpsc;

use fairshard::ErrorKind;
use fairshard::service::{End, Error, Rounds};

use super::*;

/// Keeps the service's thread in a call until the result is dropped.
fn occupy(handle: &Handle) -> mpsc::Sender<()> {
    let ((started, has_started), (gate, opened)) = (mpsc::channel(), mpsc::channel());
    let hold = move |_: &mut Allocator| {
        started.send(()).unwrap();
        opened.recv().unwrap_err();
    };
    handle.try_call(hold).unwrap();
    has_started.recv().unwrap();
    gate
}

#[test]
fn a_full_queue_refuses_a_call_that_may_not_block_and_holds_one_that_may() {
    let (service, handle) = start(Config::default(), Options::default().queue_capacity(1));
    let gate = occupy(&handle);
    let queued = handle.try_call(|allocator| allocator.add_agent(agent("queued"))).unwrap();
    let refused = handle.try_call(|allocator| allocator.add_agent(agent("refused")));
    assert!(matches!(refused, Err(Error::Full)));
    let other = handle.clone();
    let held = std::thread::spawn(move || other.add_agent(agent("held")));

    drop(gate);
    queued.wait().unwrap().unwrap();
    held.join().unwrap().unwrap();
    let allocator = service.shutdown().unwrap();
    assert!(allocator.agents().map(|(_, name)| name).eq(["a", "queued", "held"]));
}

#[test]
fn the_view_and_the_names_are_read_while_the_service_is_busy() {
    let (_service, handle) = paused();
    let _gate = occupy(&handle);
    assert_eq!(handle.view().status.agents, 1);
    assert!(handle.agent_id("a").is_some());
}

#[test]
fn a_refusal_comes_back_with_its_kind() {
    let (_service, handle) = paused();
    let Err(Error::Refused(error)) = handle.add_agent(agent("a")) else { panic!("added twice") };
    assert_eq!(error.kind(), ErrorKind::AlreadyExists);
    let Err(Error::Refused(error)) = handle.subscribe(7.into()) else { panic!("subscribed") };
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[test]
fn a_panic_fails_its_own_call_and_keeps_what_was_done() {
    let (service, handle) = paused();
    let outcome = handle.call(|allocator| {
        allocator.add_agent(agent("b")).unwrap();
        panic!("careless {}", allocator.agent_count());
    });
    assert!(matches!(outcome, Err(Error::Panicked(message)) if message == "careless 2"));
    assert!(handle.agent_id("b").is_some());
    handle.run_round().unwrap();
    assert_eq!(handle.view().panics, 1);
    service.shutdown().unwrap().check_invariants().unwrap();
}

#[test]
fn a_panic_outside_a_closure_stops_the_service_and_leaves_nobody_waiting() {
    struct Broken;

    impl std::task::Wake for Broken {
        fn wake(self: std::sync::Arc<Self>) {
            panic!("broken waker");
        }
    }

    let (service, handle) = paused();
    let (mut first, mut second) = (join(&handle, "f"), join(&handle, "g"));
    let waker = std::sync::Arc::new(Broken).into();
    let mut waiting = std::pin::pin!(first.recv_async());
    assert!(waiting.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());

    assert!(matches!(handle.run_round(), Err(Error::Stopped)));
    assert_eq!(second.recv(), Err(End::Stopped));
    assert!(matches!(handle.pause(), Err(Error::Stopped)));
    assert_eq!(handle.view().rounds, Rounds::Stopped);
    assert!(matches!(service.shutdown(), Err(Error::Panicked(text)) if text == "broken waker"));
}

#[test]
fn a_pending_call_is_sync_and_can_be_waited_for_after_it_was_polled() {
    fn shareable<T: Sync>(value: T) -> T {
        value
    }

    let (_service, handle) = paused();
    let (release, released) = mpsc::channel();
    let mut pending = shareable(handle.try_call(move |_| released.recv()).unwrap());
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(std::pin::Pin::new(&mut pending).poll(&mut context).is_pending());
    release.send(7).unwrap();
    assert_eq!(pending.wait().unwrap(), Ok(7));
}

#[test]
fn a_closure_that_waits_for_the_service_gets_an_error_and_no_deadlock() {
    let (service, handle) = paused();
    let inner = handle.clone();
    let attempts = move |_: &mut Allocator| {
        let waited = inner.try_call(|_| ()).unwrap().wait();
        [inner.pause(), inner.run_round(), waited, service.shutdown().map(drop)]
    };
    for outcome in handle.call(attempts).unwrap() {
        assert!(matches!(outcome, Err(Error::Reentrant)));
    }
}

#[test]
fn names_and_streams_follow_what_a_closure_adds_and_removes() {
    let (_service, handle) = paused();
    let mut stream = join(&handle, "f");
    handle.run_round().unwrap();
    let offer = next_offer(&mut stream);

    let (agent_id, framework) = (offer.agent, offer.framework);
    let swap_agent = move |allocator: &mut Allocator| {
        allocator.remove_agent(agent_id)?;
        allocator.add_agent(agent("a"))
    };
    let new = handle.call(swap_agent).unwrap().unwrap();
    assert_eq!(handle.agent_id("a"), Some(new));
    assert_eq!(next(&mut stream), Event::Rescinded(vec![offer]));

    let swap_framework = move |allocator: &mut Allocator| {
        allocator.remove_framework(framework)?;
        allocator.add_framework(FrameworkSpec::new("g"))
    };
    let new = handle.call(swap_framework).unwrap().unwrap();
    assert_eq!((handle.framework_id("f"), handle.framework_id("g")), (None, Some(new)));
    assert_eq!(stream.recv(), Err(End::Removed));
}

#[test]
fn a_closure_may_replace_the_allocator() {
    let (_service, handle) = paused();
    let mut stream = join(&handle, "f");
    let mut other = Allocator::default();
    let b = other.add_agent(agent("b")).unwrap();
    other.add_framework(FrameworkSpec::new("g")).unwrap();
    handle.call(|allocator| *allocator = other).unwrap();

    assert_eq!(stream.recv(), Err(End::Removed));
    assert_eq!((handle.agent_id("a"), handle.agent_id("b")), (None, Some(b)));
    let mut stream = handle.subscribe(handle.framework_id("g").unwrap()).unwrap();
    handle.run_round().unwrap();
    assert_eq!(next_offer(&mut stream).agent, b);
}

#[test]
fn shutdown_answers_queued_calls_and_fails_later_ones() {
    let (service, handle) = start(Config::default(), Options::default().queue_capacity(3));
    let gate = occupy(&handle);
    let add = |name| handle.try_call(move |allocator| allocator.add_agent(agent(name)));
    let queued = ["b", "c", "d"].map(|name| add(name).unwrap());
    let stopper = std::thread::spawn(|| service.shutdown());
    while matches!(add("late"), Err(Error::Full)) {
        std::thread::yield_now();
    }
    assert!(matches!(handle.add_agent(agent("late")), Err(Error::Stopped)));

    drop(gate);
    assert!(queued.into_iter().all(|pending| pending.wait().unwrap().is_ok()));
    assert_eq!(stopper.join().unwrap().unwrap().agent_count(), 4);
    assert_eq!((handle.view().rounds, handle.view().status.agents), (Rounds::Stopped, 4));
}

#[tokio::test]
async fn calls_and_streams_can_be_awaited() {
    let (_service, handle) = start(Config::default(), Options::default());
    let mut stream = join(&handle, "f");
    let Ok(Event::Offers(offers)) = stream.recv_async().await else { panic!("no offers") };
    let (id, framework) = (offers[0].id, stream.framework());
    let open = handle.try_call(move |allocator| allocator.offers(framework)).unwrap().await;
    assert_eq!(open.unwrap().unwrap()[0].id, id);
}
