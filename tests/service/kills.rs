//! Kills a process that runs the service, at random moments, and looks for all that it had told.
//!
//! `FAIRSHARD_KILLS=1000 cargo test --release --test service kills` kills it more often.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use fairshard::store::Store;
use fairshard::{Request, TaskId};

use super::*;

const NAME: &str = "kills::all_that_was_told_is_there_after_a_kill";

/// Names the state directory in the process that is to be killed.
const FOLDER: &str = "FAIRSHARD_KILLED_IN";

/// Keeps a small cluster full from three threads, and prints each thing that it is told. It says that
/// it is about to finish a task too, since the call may be stored and never answered.
fn serve_until_killed(folder: &Path) {
    let (store, mut allocator) = Store::open(folder, Config::default()).unwrap();
    if store.sequence() == 0 {
        allocator.add_framework(FrameworkSpec::new("f").requests_only()).unwrap();
        let gpus: Resources = "gpu:{g0,g1,g2,g3}".parse().unwrap();
        (0..50).for_each(|n| {
            _ = allocator.add_agent(AgentSpec::new(format!("a{n}"), gpus.clone())).unwrap()
        });
    }
    let (id, (placed, to_finish)) = (allocator.framework_id("f").unwrap(), mpsc::channel());
    allocator.tasks(id).unwrap().into_iter().for_each(|task| placed.send(task.task).unwrap());
    let first_weight = store.sequence();
    let options = Options::default().coalesce(Duration::ZERO).store(store.fold_after(2_000));
    let service = Service::start(allocator, options).unwrap();
    let (handle, mut stream) = (&service.handle(), service.handle().subscribe(id).unwrap());
    handle.request(id, Request::new("job", "gpu:1".parse().unwrap()).count(1 << 40)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for task in to_finish {
                println!("\nending {}", u64::from(task));
                handle.finish(task).unwrap();
                println!("\nended {}", u64::from(task));
            }
        });
        scope.spawn(move || {
            for count in first_weight.. {
                handle
                    .call(move |a| a.set_weight("counter", 1.0 + count as f64 / 64.0))
                    .unwrap()
                    .unwrap();
                println!("\ncounted {count}");
            }
        });
        while let Ok(Event::Placements(tasks)) = stream.recv() {
            for task in tasks {
                println!("\nplaced {} {}", u64::from(task.task), whereabouts(&task));
                placed.send(task.task).unwrap();
            }
        }
    });
}

fn whereabouts(task: &Placement) -> String {
    format!("{}:{:?}:{}", task.name(), task.agent, task.resources)
}

/// What the processes on one directory have been told.
#[derive(Default)]
struct Told {
    running: BTreeMap<TaskId, String>,
    ended: BTreeSet<TaskId>,
    count: Option<u64>,
}

impl Told {
    fn hear(&mut self, line: &str) {
        let task = |id: &str| TaskId::from(id.parse::<u64>().unwrap());
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["placed", id, whereabouts] => {
                assert!(self.running.insert(task(id), whereabouts.into()).is_none())
            }
            ["ending", id] => _ = self.running.remove(&task(id)),
            ["ended", id] => _ = self.ended.insert(task(id)),
            ["counted", count] => self.count = Some(count.parse().unwrap()),
            _ => {}
        }
    }

    fn check(&self, allocator: &Allocator) {
        allocator.check_invariants().unwrap();
        let tasks =
            allocator.framework_id("f").into_iter().flat_map(|id| allocator.tasks(id).unwrap());
        let found: BTreeMap<_, _> = tasks.map(|task| (task.task, whereabouts(&task))).collect();
        for (task, whereabouts) in &self.running {
            assert_eq!(found.get(task), Some(whereabouts), "a placement is lost");
        }
        assert!(found.keys().all(|task| !self.ended.contains(task)), "a task has come back");
        let weight =
            allocator.status().roles.into_iter().find(|role| role.role.as_str() == "counter");
        assert!(
            weight.map(|role| ((role.weight - 1.0) * 64.0) as u64) >= self.count,
            "a call is lost"
        );
    }
}

#[test]
fn all_that_was_told_is_there_after_a_kill() {
    if let Some(folder) = std::env::var_os(FOLDER) {
        return serve_until_killed(folder.as_ref());
    }
    let kills = std::env::var("FAIRSHARD_KILLS").map_or(10, |kills| kills.parse().unwrap());
    let mut dice = fastrand::Rng::with_seed(1);
    let (folder, mut told, mut in_folds) = (tempfile::tempdir().unwrap(), Told::default(), 0);
    for _ in 0..kills {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([NAME, "--exact", "--nocapture"]).env(FOLDER, folder.path());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        lines.by_ref().take(dice.usize(..2000)).for_each(|line| told.hear(&line));
        std::thread::sleep(Duration::from_micros(dice.u64(..3000)));
        assert!(child.try_wait().unwrap().is_none(), "it has ended by itself");
        child.kill().and_then(|()| child.wait()).unwrap();
        lines.for_each(|line| told.hear(&line));

        let names = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        let journals = names.filter(|name| name.to_string_lossy().starts_with("journal-"));
        in_folds += usize::from(journals.count() > 1);
        told.check(&Store::open(&folder, Config::default()).unwrap().1);
    }
    println!("{kills} kills, {in_folds} of them in a fold; {} tasks ended", told.ended.len());
    assert!(told.ended.len() > kills);
}
