//! A service with a state directory.

use std::path::Path;

use fairshard::Request;
use fairshard::log::Command;
use fairshard::service::{End, Error, Rounds};
use fairshard::store::Store;

use super::*;

fn open(folder: &Path, fold_after: u64) -> (Service, Handle) {
    let (store, allocator) = Store::open(folder, Config::default()).unwrap();
    let service =
        Service::start(allocator, requests_only().store(store.fold_after(fold_after))).unwrap();
    let handle = service.handle();
    (service, handle)
}

#[test]
fn a_restart_finds_every_task_whether_or_not_it_was_read() {
    let folder = tempfile::tempdir().unwrap();
    let (service, handle) = open(folder.path(), u64::MAX);
    handle.add_agent(agent("a")).unwrap();
    let mut stream = join(&handle, "f");
    for name in ["read", "unread"] {
        handle.request(stream.framework(), Request::new(name, cpus(1))).unwrap();
        handle.run_round().unwrap();
    }
    let mut placed = next_tasks(&mut stream);
    stream = handle.subscribe(stream.framework()).unwrap();
    drop(service);
    placed.extend(next_tasks(&mut stream));

    let (store, _) = Store::open(&folder, Config::default()).unwrap();
    let other = Service::start(Allocator::default(), Options::default().store(store));
    assert!(matches!(other, Err(Error::Refused(_))));

    let (_service, handle) = open(folder.path(), u64::MAX);
    let id = handle.framework_id("f").unwrap();
    assert_eq!(handle.call(move |allocator| allocator.tasks(id)).unwrap().unwrap(), placed);
    let before = handle.view().status.sequence.unwrap();
    let finish =
        Command::parse(r#"{"op":"finish","framework":"f","task":"read.1"}"#).unwrap().unwrap();
    assert!(handle.execute(finish).unwrap().sequence.unwrap() > before);
}

#[test]
fn an_allocator_that_a_closure_puts_in_is_stored_whole() {
    let folder = tempfile::tempdir().unwrap();
    let (service, handle) = open(folder.path(), u64::MAX);
    handle.add_agent(agent("old")).unwrap();
    handle.try_call(|allocator| *allocator = Allocator::new(Config::default().seed(9))).unwrap();
    let mut stream = join(&handle, "f");
    assert_eq!(stream.try_recv(), Ok(None));
    drop(service);
    let (_, allocator) = Store::open_with_stored_settings(&folder, 1).unwrap();
    assert_eq!((allocator.agent_count(), allocator.frameworks().count()), (0, 1));
    assert_eq!(*allocator.config(), Config::default().seed(9));
}

#[cfg(unix)]
#[test]
fn a_failed_write_stops_the_service_and_nobody_hears_of_the_change() {
    let folder = tempfile::tempdir().unwrap();
    let (service, handle) = open(&folder.path().join("state"), u64::MAX);
    let mut stream = join(&handle, "f");
    // The journal stays open and can still be written, but nobody would ever read it.
    std::fs::remove_dir_all(folder.path().join("state")).unwrap();
    let error = handle.add_agent(agent("a")).unwrap_err();
    assert!(matches!(error, Error::Store(_)) && error.to_string().contains("journal-"), "{error}");
    assert_eq!((handle.agent_id("a"), stream.recv()), (None, Err(End::Stopped)));
    assert_eq!((handle.view().rounds, handle.view().status.agents), (Rounds::Stopped, 0));
    assert!(matches!(handle.call(|_| unreachable!()), Err::<(), _>(Error::Store(_))));
    assert!(matches!(handle.run_round(), Err(Error::Store(_))));
    assert!(matches!(service.shutdown(), Err(Error::Store(_))));
}
