//! What a state directory costs: `cargo bench --bench store`. It writes under `TMPDIR`, which must be
//! on a real disk for the figures to mean anything.

use std::path::Path;
use std::time::{Duration, Instant};

use fairshard::log::Command;
use fairshard::service::{Handle, Options, Service};
use fairshard::store::Store;
use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Request, Resources};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CALLERS: usize = 64;

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

fn add_agents(allocator: &mut Allocator, count: usize) {
    let resources: Resources = "cpus:100;mem:409600".parse().unwrap();
    for number in 0..count {
        allocator.add_agent(AgentSpec::new(format!("node-{number}"), resources.clone())).unwrap();
    }
}

fn job(count: usize) -> Request {
    Request::new("job", "cpus:1;mem:4096".parse().unwrap()).count(count as u64)
}

/// Each caller asks for tasks and finishes those that it gets, one blocking call at a time.
fn calls_a_second(options: Options, agents: usize, calls_each: usize) -> f64 {
    let mut allocator = Allocator::default();
    add_agents(&mut allocator, agents);
    let service = Service::start(allocator, options).unwrap();
    let call = |number: usize, handle: Handle| {
        let spec = FrameworkSpec::new(format!("team-{number}")).requests_only();
        let (mut stream, mut running) = (handle.add_framework(spec).unwrap(), Vec::new());
        for _ in 0..calls_each {
            if let Some(fairshard::service::Event::Placements(tasks)) = stream.try_recv().unwrap() {
                running.extend(tasks);
            }
            match running.pop() {
                Some(task) => handle.finish(task.task).unwrap(),
                None => handle.request(stream.framework(), job(8)).unwrap(),
            }
        }
    };
    let ((), time) = timed(|| {
        std::thread::scope(|scope| {
            for (number, handle) in std::iter::repeat_n(service.handle(), CALLERS).enumerate() {
                scope.spawn(move || call(number, handle));
            }
        });
    });
    (CALLERS * calls_each) as f64 / time.as_secs_f64()
}

fn compare_rates(agents: usize, calls_each: usize) {
    for _ in 0..3 {
        let folder = tempfile::tempdir().unwrap();
        let (store, _) = Store::open(&folder, Config::default()).unwrap();
        let plain = calls_a_second(Options::default(), agents, calls_each);
        let durable = calls_a_second(Options::default().store(store), agents, calls_each);
        println!(
            "{CALLERS} callers: {plain:.0} calls a second, and {durable:.0} with a store: {:.2}",
            durable / plain
        );
    }
}

/// One caller changes weights, a thousand to a closure or to a call of `execute_all`.
fn batched_rates(batches: usize) {
    const BATCH: usize = 1000;
    let folder = tempfile::tempdir().unwrap();
    let (store, allocator) = Store::open(&folder, Config::default()).unwrap();
    let service = Service::start(allocator, Options::default().store(store)).unwrap();
    let (handle, weight) = (service.handle(), |number: usize| 1.0 + (number % 7) as f64);
    let ((), in_closures) = timed(|| {
        for _ in 0..batches {
            let set = move |a: &mut Allocator| {
                (0..BATCH).try_for_each(|n| a.set_weight("team", weight(n)))
            };
            handle.call(set).unwrap().unwrap();
        }
    });
    let line = |n| format!(r#"{{"op":"set_weight","role":"team","weight":{}}}"#, weight(n));
    let batch = Vec::from_iter((0..BATCH).map(|n| Command::parse(&line(n)).unwrap().unwrap()));
    let all = vec![batch; batches];
    let ((), as_commands) =
        timed(|| all.into_iter().for_each(|batch| _ = handle.execute_all(batch).unwrap()));
    let [in_closures, as_commands] =
        [in_closures, as_commands].map(|time| (batches * BATCH) as f64 / time.as_secs_f64());
    println!(
        "batched changes a second: {in_closures:.0} in closures, {as_commands:.0} as commands"
    );
}

fn is_folding(folder: &Path) -> bool {
    let names = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("journal-")).count() > 1
}

/// Replaces tasks of a full cluster, a sync for each twenty, until the journal has been folded.
fn fold_and_recover(agents: usize) {
    let [folder, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (mut store, mut allocator) = Store::open(&folder, Config::default()).unwrap();
    add_agents(&mut allocator, agents);
    for number in 0..agents / 10 {
        let team = allocator.add_framework(FrameworkSpec::new(format!("team-{number}"))).unwrap();
        allocator.request(team, job(1 << 30)).unwrap();
    }
    let mut running = std::collections::VecDeque::from(allocator.place().placements);
    store.note(&mut allocator);
    store.sync().unwrap();
    let file = copy.path().join("saved");
    let ((), save) = timed(|| allocator.save_to_file(&file).unwrap());

    let mut step = || {
        let ((), time) = timed(|| {
            running.drain(..20).for_each(|task| allocator.finish(task.task).unwrap());
            running.extend(allocator.place().placements);
            store.note(&mut allocator);
            store.sync().unwrap();
        });
        time
    };
    // The change that starts the fold is the one that waits for the allocator to be copied.
    let mut first = Duration::ZERO;
    while !is_folding(folder.path()) {
        first = step();
    }
    // A kill just before the fold ends leaves the most to recover. Links keep all those files.
    let (mut slowest, start) = (Duration::ZERO, Instant::now());
    for entry in folder.path().read_dir().unwrap().map(Result::unwrap) {
        let target = copy.path().join(entry.file_name());
        match entry.file_name() == "progress" {
            // It is rewritten in place, and could come to name a later journal.
            true => drop(std::fs::copy(entry.path(), target)),
            false => drop(std::fs::hard_link(entry.path(), target)),
        }
    }
    while is_folding(folder.path()) {
        slowest = slowest.max(step());
    }
    let fold = start.elapsed();
    drop(store);

    let (restored, restore) = timed(|| Allocator::restore(std::fs::File::open(&file).unwrap(), 1));
    let tasks = restored.unwrap().counters().tasks_placed;
    let (recovered, recovery) = timed(|| Store::open(&copy, Config::default()).unwrap());
    let replaced = recovered.1.counters().tasks_placed - tasks;
    println!("{tasks} tasks: a save takes {save:.2?}, and a fold {fold:.2?} on its own thread");
    println!(
        "  the change that starts it: {first:.1?}, or {:.3} of a save. The slowest meanwhile: {slowest:.1?}",
        first.div_duration_f64(save)
    );
    println!(
        "  a restore: {restore:.2?}. Recovery, with {replaced} tasks replaced since: {recovery:.2?}, or {:.2} restores",
        recovery.div_duration_f64(restore)
    );
}

fn main() {
    // `cargo test --benches` runs this too, unoptimised and without the flag.
    let scale = if std::env::args().any(|argument| argument == "--bench") { 100 } else { 1 };
    compare_rates(100 * scale, 50 * scale);
    batched_rates(10 * scale);
    fold_and_recover(100 * scale);
}
