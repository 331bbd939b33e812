//! Recording a live service, and snapshots of it.

use std::io::{self, Write};

use fairshard::log::Replay;
use fairshard::service::Error;
use fairshard::{Adoption, Refuse, Request, Status};
use tempfile::NamedTempFile;

use super::*;

fn replayed(mut replay: Replay, log: &NamedTempFile) -> Status {
    for line in std::fs::read_to_string(log).unwrap().lines() {
        replay.apply(line).unwrap_or_else(|error| panic!("{line}: {error}"));
    }
    replay.allocator().status()
}

/// Has the service itself decline, finish and deactivate, besides the clients' calls.
fn work(handle: &Handle, name: &str) {
    handle.add_agent(agent(name)).unwrap();
    let mut stream = join(handle, name);
    handle.run_round().unwrap();
    let Event::Offers(offers) = next(&mut stream) else { panic!("no offers") };
    handle.accept(offers[0].id, cpus(1), Refuse::NONE).unwrap();
    handle.request(stream.framework(), Request::new("web", cpus(1))).unwrap();
    handle.run_round().unwrap();
    skip(handle, 2 * HOUR);
    handle.run_round().unwrap();
}

fn paused_with(options: Options) -> (Service, Handle) {
    let options = options.paused(true).read_timeout(HOUR);
    let service = Service::start(Allocator::new(Config::default().seed(7)), options).unwrap();
    let handle = service.handle();
    (service, handle)
}

#[test]
fn a_log_from_the_start_replays_to_the_same_state() {
    let log = NamedTempFile::new().unwrap();
    let (service, handle) = paused_with(Options::default().record(log.reopen().unwrap()));
    work(&handle, "f");
    work(&handle, "g");
    assert!(handle.view().is_recording);
    let status = service.shutdown().unwrap().status();
    assert_eq!(status.counters.tasks_placed, 2);
    assert_eq!(replayed(Replay::new(Config::default()), &log), status);
}

#[test]
fn adoptions_and_amendments_are_in_the_log() {
    let log = NamedTempFile::new().unwrap();
    let (service, handle) = paused_with(requests_only().record(log.reopen().unwrap()));
    let (agent, mut stream) = (handle.add_agent(agent("a")).unwrap(), join(&handle, "f"));
    let id = stream.framework();
    handle.adopt(id, Adoption::new("web.1", agent, cpus(3))).unwrap();
    handle.request(id, Request::new("web", cpus(3))).unwrap();
    handle.amend(id, "web", |request| request.resources(cpus(1))).unwrap();
    handle.run_round().unwrap();
    assert_eq!(next_tasks(&mut stream)[0].name(), "web.2");
    let status = service.shutdown().unwrap().status();
    assert_eq!(replayed(Replay::new(Config::default()), &log), status);
}

#[test]
fn a_later_log_replays_on_top_of_its_snapshot_and_ends_the_earlier_one_there() {
    let [early, late] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    let (service, handle) = paused_with(Options::default().record(early.reopen().unwrap()));
    work(&handle, "f");
    let snapshot = handle.snapshot_and_record(late.reopen().unwrap()).unwrap();
    work(&handle, "g");
    let status = service.shutdown().unwrap().status();

    let restored = Allocator::restore(&snapshot[..], 2).unwrap();
    assert_eq!(replayed(Replay::new(Config::default()), &early), restored.status());
    assert_eq!(replayed(Replay::from(restored), &late), status);
}

#[test]
fn a_failed_write_ends_the_recording_and_not_the_service() {
    struct FullDisk;

    impl Write for FullDisk {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::StorageFull.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (_service, handle) = paused_with(Options::default().record(FullDisk));
    work(&handle, "f");
    assert!(!handle.view().is_recording);
    assert_eq!(handle.call(Allocator::take_recording).unwrap(), "");
    let Err(Error::Io(error)) = handle.stop_recording() else { panic!("no error") };
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}

#[test]
fn nothing_is_written_or_piles_up_after_the_recording_stops() {
    let log = NamedTempFile::new().unwrap();
    let (_service, handle) = paused_with(Options::default().record(log.reopen().unwrap()));
    handle.add_agent(agent("a")).unwrap();
    handle.stop_recording().unwrap();
    handle.add_agent(agent("b")).unwrap();
    assert_eq!(handle.call(Allocator::take_recording).unwrap(), "");
    assert_eq!(replayed(Replay::new(Config::default()), &log).agents, 1);
}
