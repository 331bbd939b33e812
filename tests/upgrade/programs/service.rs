//! The fragments in `docs/service.md`, each after the few lines that it assumes.

use std::fs::File;

use fairshard::log::Replay;
use fairshard::service::{Event, Options, Service};
use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Request};

use crate::Outcome;

#[test]
fn a_first_request() -> Outcome {
    let config = Config::default();

    let service = Service::start(Allocator::new(config), Options::default())?;
    let handle = service.handle(); // clone it for each thread
    handle.add_agent(AgentSpec::new("a1", "cpus:8;mem:8192".parse()?))?;

    let mut stream = handle.add_framework(FrameworkSpec::new("vision").requests_only())?;
    handle.request(stream.framework(), Request::new("train", "cpus:2;mem:1024".parse()?))?;
    if let Event::Placements(tasks) = stream.recv()? {
        handle.finish(tasks[0].task)?;
    }
    handle.call(|allocator| allocator.set_weight("analytics", 2.0))??;
    let allocator = service.shutdown()?;

    assert_eq!((allocator.counters().tasks_placed, allocator.status().frameworks[0].tasks), (1, 0));
    Ok(())
}

#[test]
fn changing_a_request() -> Outcome {
    let service = Service::start(Allocator::default(), Options::default())?;
    let handle = service.handle();
    let team = handle.add_framework(FrameworkSpec::new("vision"))?.framework();
    handle.request(team, Request::new("train", "cpus:2".parse()?))?;

    handle.amend(team, "train", |request| request.priority(10))?;

    assert_eq!(service.shutdown()?.requests(team)?[0].priority, 10);
    Ok(())
}

#[test]
fn snapshots_and_recording() -> Outcome {
    let folder = tempfile::tempdir()?;
    let [state, calls, later] =
        ["state.snap", "calls.jsonl", "later.jsonl"].map(|name| folder.path().join(name));
    let service = Service::start(Allocator::default(), Options::default())?;
    let handle = service.handle();

    handle.call(|allocator| allocator.save_to_file(state))??; // calls wait meanwhile

    let options = Options::default().record(File::create(calls)?); // from the start
    let snapshot: Vec<u8> = handle.snapshot_and_record(File::create(&later)?)?;

    Service::start(Allocator::default(), options)?.shutdown()?;
    handle.add_agent(AgentSpec::new("a1", "cpus:8".parse()?))?;
    service.shutdown()?;
    let mut replay = Replay::from(Allocator::restore(&snapshot[..], 1)?);
    for line in std::fs::read_to_string(later)?.lines() {
        replay.apply(line)?;
    }
    assert_eq!(replay.allocator().agent_count(), 1);
    Ok(())
}
