//! Nobody is told of a change before it is synced.

use fairshard::service::{Error, Event, Options};
use fairshard::store::memory::{Contents, MemoryDisk};
use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Request};

use crate::{cluster, cpus, explore, spawn, start};

fn stored_on(disk: &MemoryDisk) -> Options {
    Options::default().offers(false).store(disk.open(Config::default()).unwrap().0)
}

/// What would be left if the power failed now.
fn survivor(disk: &MemoryDisk) -> Allocator {
    MemoryDisk::new(disk.after_crash(false, false)).open(Config::default()).unwrap().1
}

#[test]
fn a_result_a_name_and_a_view_each_come_after_their_sync() {
    explore(2, [0, 1, 2], || {
        let disk = MemoryDisk::new(Contents::new());
        let service = start(cluster(Config::default(), 0), stored_on(&disk).paused(true));
        let handle = service.handle();
        let pending = handle.try_call(|a| a.add_agent(AgentSpec::new("x", cpus(1)))).unwrap();
        let seen = handle.view().status.agents + usize::from(handle.agent_id("x").is_some());
        assert!(seen == 0 || survivor(&disk).agent_id("x").is_some());
        let id = pending.wait().unwrap().unwrap();
        assert_eq!(survivor(&disk).agent_id("x"), Some(id));
        seen
    });
}

#[test]
fn a_placement_is_read_only_after_its_sync() {
    explore(2, [true, false], || {
        let disk = MemoryDisk::new(Contents::new());
        let service = start(cluster(Config::default(), 1), stored_on(&disk));
        let mut stream = service.handle().add_framework(FrameworkSpec::new("f")).unwrap();
        let id = stream.framework();
        service.handle().try_call(move |a| a.request(id, Request::new("web", cpus(1)))).unwrap();
        let early = stream.try_recv().unwrap();
        let event = early.clone().unwrap_or_else(|| stream.recv().unwrap());
        assert_eq!(event, Event::Placements(survivor(&disk).tasks(id).unwrap()));
        early.is_some()
    });
}

#[test]
fn of_two_callers_only_those_whose_sync_worked_hear_of_success() {
    explore(2, [(true, false), (false, true), (true, true)], || {
        let disk = MemoryDisk::new(Contents::new());
        let service = start(cluster(Config::default(), 0), stored_on(&disk).paused(true));
        // One record is written, synced and noted in `progress`. It may be for one call or for both.
        disk.fail(disk.steps() + 3..usize::MAX);
        let other = service.handle();
        let racing = spawn(move || other.add_agent(AgentSpec::new("y", cpus(1))));
        let results =
            [service.handle().add_agent(AgentSpec::new("x", cpus(1))), racing.join().unwrap()];
        for (result, name) in results.iter().zip(["x", "y"]) {
            assert!(matches!(result, Ok(_) | Err(Error::Store(_))));
            assert_eq!(result.as_ref().ok().copied(), survivor(&disk).agent_id(name));
        }
        (results[0].is_ok(), results[1].is_ok())
    });
}
