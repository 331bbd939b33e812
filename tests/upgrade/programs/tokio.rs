//! The service used from tokio, with a state directory: `cargo run --example tokio [DIR]`.
//!
//! Two teams each want both GPUs to train, and half of one to evaluate. Give it a directory and kill it halfway: the
//! next run finds the tasks that were running, and goes on from there.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use fairshard::service::{Event, Handle, Options, Service};
use fairshard::store::Store;
use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Placement, Request};
use tokio::task::{JoinSet, spawn_blocking};

type Failure = Box<dyn Error + Send + Sync>;

fn set_up(allocator: &mut Allocator) -> fairshard::Result<()> {
    allocator.add_agent(AgentSpec::new("n1", "cpus:16;gpu:{g0,g1}".parse()?))?;
    for team in ["vision", "speech"] {
        let team = allocator.add_framework(FrameworkSpec::new(team).requests_only())?;
        allocator.request(team, Request::new("train", "cpus:4;gpu:1".parse()?).count(2).gang())?;
        allocator.request(team, Request::new("evaluate", "cpus:2;gpu:0.5".parse()?))?;
    }
    Ok(())
}

/// Stands in for running a task.
async fn run(handle: Handle, task: Placement) -> Result<(), Failure> {
    println!("{} runs on {}", task.name(), task.resources);
    tokio::time::sleep(Duration::from_millis(300)).await;
    Ok(handle.call_async(move |allocator| allocator.finish(task.task)).await??)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let scratch = tempfile::tempdir()?;
    // The example reads a directory from its arguments, which here are the test runner's.
    let folder = PathBuf::from(scratch.path());
    let (store, mut allocator) = Store::open(folder, Config::default())?;
    if store.sequence() == 0 {
        set_up(&mut allocator)?;
    }
    // A stream does not repeat what an earlier process was told.
    let recovered: Vec<_> =
        allocator.frameworks().flat_map(|(id, _)| allocator.tasks(id)).flatten().collect();
    let mut waiting: u64 =
        allocator.status().frameworks.iter().map(|team| team.waiting_tasks).sum();

    let service = Service::start(allocator, Options::default().store(store))?;
    let (handle, subscriber) = (service.handle(), service.handle());
    // Calls that only have a blocking form are rare, and go to tokio's blocking pool.
    let mut events = spawn_blocking(move || subscriber.subscribe_all()).await??;
    let mut running =
        JoinSet::from_iter(recovered.into_iter().map(|task| run(handle.clone(), task)));
    while waiting > 0 {
        if let (_, Event::Placements(tasks)) = events.recv_async().await? {
            waiting -= tasks.len() as u64;
            running.extend(tasks.into_iter().map(|task| run(handle.clone(), task)));
        }
    }
    running.join_all().await.into_iter().collect::<Result<(), _>>()?;

    let allocator = spawn_blocking(|| service.shutdown()).await??;
    println!("{} tasks have run", allocator.counters().tasks_placed);
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
