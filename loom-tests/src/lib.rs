//! Loom models of the shipped code. Run `cargo test` in this directory.
//!
//! The models use fairshard itself, built with loom's primitives in its `sync` module.

#![cfg(test)]

#[cfg(not(fairshard_loom))]
compile_error!("run this from loom-tests/, or add `--cfg fairshard_loom` to RUSTFLAGS");

mod races;
mod shards;
mod shutdown;
mod stored;
mod view;

// The hand-over is private to fairshard, so its source is compiled here a second time.
#[path = "../../src/shards/mod.rs"]
#[allow(dead_code, unused_imports)]
mod shipped_shards;
#[path = "../../src/sync/mod.rs"]
mod sync;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fairshard::service::{Event, Options, Service, Stream};
use fairshard::{AgentSpec, Allocator, Config, Resources};

/// Runs `model` on every schedule with up to `preemptions` forced switches, or as many as
/// `LOOM_MAX_PREEMPTIONS` says. Each of `outcomes` must occur, so that the race is a real one.
fn explore<T: Ord + Debug + Send + 'static>(
    preemptions: usize,
    outcomes: impl IntoIterator<Item = T>,
    model: fn() -> T,
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    let seen = Arc::new(Mutex::new((0, BTreeSet::new())));
    let tally = seen.clone();
    builder.check(move || {
        // Loom's first thread has too small a stack for the allocator.
        let outcome = spawn(model).join().unwrap();
        let mut tally = tally.lock().unwrap();
        tally.0 += 1;
        tally.1.insert(outcome);
    });
    let (schedules, seen) = &*seen.lock().unwrap();
    println!("{schedules} schedules");
    assert_eq!(*seen, BTreeSet::from_iter(outcomes));
}

fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    sync::thread::Builder::new().spawn(work).unwrap()
}

fn cpus(count: u32) -> Resources {
    format!("cpus:{count}").parse().unwrap()
}

/// Agents `a0`, `a1` and so on, with four cpus each.
fn cluster(config: Config, agents: usize) -> Allocator {
    let mut allocator = Allocator::new(config);
    for number in 0..agents {
        allocator.add_agent(AgentSpec::new(format!("a{number}"), cpus(4))).unwrap();
    }
    allocator
}

/// Time stands still under loom, so rounds must follow changes at once.
fn start(allocator: Allocator, options: Options) -> Service {
    Service::start(allocator, options.coalesce(Duration::ZERO)).unwrap()
}

fn unread(stream: &mut Stream) -> Vec<Event> {
    std::iter::from_fn(|| stream.try_recv().ok()?).collect()
}
