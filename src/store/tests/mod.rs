//! Crashes and failed writes, at every place where each can happen.

mod damage;

use serde_json::Value;

use super::memory::{Contents, MemoryDisk};
use super::{Error, Store, record};
use crate::log::Replay;
use crate::{Allocator, Config, Resource, Resources};

const LOG: [&str; 14] = [
    r#"{"op":"configure","preemption":true}"#,
    r#"{"op":"add_agent","agent":"a","resources":"cpus:4;gpu:{g0,g1}"}"#,
    r#"{"op":"add_framework","framework":"f","roles":["r"]}"#,
    r#"{"op":"request","framework":"f","request":"low","resources":"gpu:1","count":2,"preemptible":true}"#,
    r#"{"op":"place"}"#,
    r#"{"op":"advance","seconds":1}"#,
    r#"{"op":"request","framework":"f","request":"high","resources":"gpu:0.5","priority":1}"#,
    r#"{"op":"place"}"#,
    r#"{"op":"finish","framework":"f","task":"low.2"}"#,
    r#"{"op":"place"}"#,
    r#"{"op":"allocate"}"#,
    r#"{"op":"accept","framework":"f","agent":"a","resources":"cpus:1"}"#,
    r#"{"op":"add_agent","agent":"b","resources":"cpus:4"}"#,
    r#"{"op":"remove_agent","agent":"a"}"#,
];

/// A snapshot's body, without the ages of requests. Only their order counts, and a restored allocator
/// numbers on from the youngest request that still waits.
fn saved(allocator: &Allocator) -> Value {
    let mut bytes = Vec::new();
    allocator.save(&mut bytes).unwrap();
    let mut body: Value = serde_json::from_slice(&bytes[24..]).unwrap();
    for request in body["requests"].as_array_mut().unwrap() {
        request.pointer_mut("/waiting/1").map(Value::take);
    }
    body
}

/// The state after each number of lines, with no store involved.
fn states() -> Vec<Value> {
    let mut replay = Replay::new(Config::default());
    let mut states = vec![saved(replay.allocator())];
    for line in LOG {
        replay.apply(line).unwrap();
        states.push(saved(replay.allocator()));
    }
    states
}

/// Runs the rest of the log until a sync fails. Returns how many lines are known to be stored.
fn run(disk: &MemoryDisk, fold_after: u64) -> usize {
    let Ok((store, allocator)) = disk.open(Config::default()) else { return 0 };
    let (mut store, mut replay) = (store.fold_after(fold_after), Replay::from(allocator));
    for (done, line) in LOG.iter().enumerate().skip(store.sequence() as usize) {
        replay.apply(line).unwrap();
        assert_eq!(store.note(replay.allocator_mut()), done as u64 + 1);
        if store.sync().is_err() {
            assert!(store.sync().is_err(), "a store that has failed goes on");
            return done;
        }
        // Waiting makes the steps of the two threads come in one order.
        while store.fold.as_ref().is_some_and(|fold| !fold.is_over()) {
            std::thread::yield_now();
        }
    }
    LOG.len()
}

/// How many steps the whole log takes, with a fold after every 400 bytes.
fn steps_of_a_run() -> usize {
    let [often, never] = [400, u64::MAX].map(|fold_after| {
        let disk = MemoryDisk::new(Contents::new());
        run(&disk, fold_after);
        disk.steps()
    });
    assert!(often > never + 40, "the journal was hardly folded");
    often
}

fn reopen(contents: Contents) -> Result<(Store, Allocator), Error> {
    MemoryDisk::new(contents).open(Config::default())
}

/// A directory with the whole log in one journal, and that journal's name.
fn unfolded() -> (Contents, String) {
    let disk = MemoryDisk::new(Contents::new());
    assert_eq!(run(&disk, u64::MAX), LOG.len());
    let contents = disk.after_crash(false, false);
    let name = contents.keys().find(|name| name.starts_with("journal")).unwrap().clone();
    (contents, name)
}

/// Whether a crash keeps unsynced bytes, and whether it keeps unsynced names.
const CRASHES: [(bool, bool); 4] = [(false, false), (false, true), (true, false), (true, true)];

#[test]
fn whichever_step_fails_and_whatever_a_crash_then_drops_all_that_was_told_is_there() {
    let states = states();
    for step in 0..=steps_of_a_run() {
        // One step fails, or all from there on, which is what a kill amounts to.
        for failing in [step..step + 1, step..usize::MAX] {
            let disk = MemoryDisk::new(Contents::new());
            disk.fail(failing.clone());
            let told = run(&disk, 400);
            for (keeps_bytes, keeps_names) in CRASHES {
                let after = MemoryDisk::new(disk.after_crash(keeps_bytes, keeps_names));
                let (store, allocator) = after.open(Config::default()).unwrap();
                let found = store.sequence() as usize;
                assert!((told..=told + 1).contains(&found), "{failing:?}: {found} of {told}");
                assert!(saved(&allocator) == states[found], "{failing:?}");
                drop(store);
                assert_eq!(run(&after, 400), LOG.len());
                assert!(
                    saved(&reopen(after.after_crash(false, false)).unwrap().1) == states[LOG.len()]
                );
            }
        }
    }
}

#[test]
fn what_a_killed_process_left_unsynced_is_synced_before_it_is_shown() {
    for step in 0..steps_of_a_run() {
        let disk = MemoryDisk::new(Contents::new());
        disk.fail(step..usize::MAX);
        run(&disk, 400);
        disk.fail(0..0);
        let shown = disk.open(Config::default()).unwrap().0.sequence();
        assert_eq!(
            reopen(disk.after_crash(false, false)).unwrap().0.sequence(),
            shown,
            "step {step}"
        );
    }
}

#[test]
fn a_failed_write_leaves_no_unfinished_file() {
    for step in 0..steps_of_a_run() {
        let disk = MemoryDisk::new(Contents::new());
        disk.fail(step..step + 1);
        run(&disk, 400);
        let names = Vec::from_iter(disk.after_crash(true, true).into_keys());
        assert!(names.iter().all(|name| !name.ends_with(".new")), "step {step}: {names:?}");
    }
}

#[test]
fn changes_that_are_synced_together_with_the_start_of_a_fold_all_outlast_it() {
    let states = states();
    let run = |disk: &MemoryDisk| {
        let Ok((store, allocator)) = disk.open(Config::default()) else { return 0 };
        let (mut store, mut replay) = (store.fold_after(200), Replay::from(allocator));
        // The copy for the fold is made partway through the second batch.
        for (done, batch) in [(0, &LOG[..1]), (1, &LOG[1..])] {
            for line in batch {
                replay.apply(line).unwrap();
                store.note(replay.allocator_mut());
            }
            if store.sync().is_err() {
                return done;
            }
        }
        LOG.len()
    };
    let whole = MemoryDisk::new(Contents::new());
    run(&whole);
    assert!(whole.after_crash(false, false).contains_key("snapshot-00000000000000000004"));
    for step in 0..=whole.steps() {
        let disk = MemoryDisk::new(Contents::new());
        disk.fail(step..usize::MAX);
        let told = run(&disk);
        for (keeps_bytes, keeps_names) in CRASHES {
            let (store, allocator) = reopen(disk.after_crash(keeps_bytes, keeps_names)).unwrap();
            let found = store.sequence() as usize;
            assert!(found >= told && saved(&allocator) == states[found], "step {step}");
        }
    }
}

/// The same directory, as a release that writes format 1 would have left it.
fn in_format_1(mut contents: Contents) -> Contents {
    contents.remove("progress");
    for (_, journal) in contents.iter_mut().filter(|(name, _)| name.starts_with("journal")) {
        journal[..record::TITLE.len()].copy_from_slice(b"# fairshard journal 1\n");
    }
    contents
}

#[test]
fn format_1_is_upgraded_whichever_step_fails_and_then_notices_a_loss() {
    let (states, folded) = (states(), MemoryDisk::new(Contents::new()));
    run(&folded, 1);
    // One journal has records, and the other is empty.
    for old in [unfolded().0, folded.after_crash(false, false)].map(in_format_1) {
        let whole = MemoryDisk::new(old.clone());
        drop(whole.open(Config::default()).unwrap());
        for step in 0..=whole.steps() {
            let disk = MemoryDisk::new(old.clone());
            disk.fail(step..usize::MAX);
            drop(disk.open(Config::default()));
            for (keeps_bytes, keeps_names) in CRASHES {
                let after = MemoryDisk::new(disk.after_crash(keeps_bytes, keeps_names));
                assert!(saved(&after.open(Config::default()).unwrap().1) == states[LOG.len()]);
                let upgraded = after.after_crash(false, false);
                for name in upgraded.keys() {
                    let mut without = upgraded.clone();
                    without.remove(name);
                    assert!(matches!(reopen(without), Err(Error::Damaged { .. })), "{name}");
                }
            }
        }
    }
}

#[test]
fn format_1_without_a_snapshot_is_new_only_if_its_first_one_was_being_written() {
    let journal = |after: u64| (format!("journal-{after:020}"), b"# fairshard journal 1\n".into());
    for after in [1, 14] {
        assert!(matches!(reopen([journal(after)].into()), Err(Error::Damaged { .. })));
    }
    let unfinished = ("snapshot-00000000000000000001.new".into(), b"FAIR".into());
    assert_eq!(reopen([journal(1), unfinished].into()).unwrap().0.sequence(), 0);
}

#[test]
fn folding_leaves_one_snapshot_and_one_journal_and_no_other_file_is_touched() {
    let disk = MemoryDisk::new(Contents::from([("notes.new".into(), b"mine".into())]));
    run(&disk, 1);
    let names = Vec::from_iter(disk.after_crash(true, true).into_keys());
    assert_eq!(
        names,
        ["journal-00000000000000000014", "notes.new", "progress", "snapshot-00000000000000000014"]
    );
}

#[test]
fn recovery_does_what_a_round_decided_though_this_release_would_choose_otherwise() {
    let (mut contents, name) = unfolded();
    let journal = String::from_utf8(contents[&name].clone()).unwrap();
    let lines = journal.lines().filter(|line| !line.starts_with('#')).take(4);
    let lines: String = lines.map(|line| format!("{line}\n")).collect();
    let swapped =
        lines.replace("gpu:{g0}", "gpu:{x}").replace("gpu:{g1}", "gpu:{g0}").replace("{x}", "{g1}");
    let heading = record::heading(LOG.len() as u64, &swapped);
    contents.insert(name, [record::TITLE, &heading, &swapped].concat().into());
    let (_, allocator) = reopen(contents).unwrap();
    let tasks = allocator.tasks(allocator.framework_id("f").unwrap()).unwrap();
    assert_eq!(
        (tasks[0].name(), tasks[0].resources.to_string()),
        ("low.1".into(), "gpu:{g1}".into())
    );
    allocator.check_invariants().unwrap();
}

#[test]
fn another_allocator_is_stored_whole_and_so_is_a_call_whose_line_could_not_be_read() {
    let disk = MemoryDisk::new(unfolded().0);
    let (mut store, _) = disk.open(Config::default()).unwrap();
    let mut allocator = Allocator::default();
    let ports = Resources::from(Resource::ranges("ports", [0..=100_000]).unwrap());
    let agent = allocator
        .add_agent(crate::AgentSpec::new("c", ports.plus(&"cpus:1".parse().unwrap())))
        .unwrap();
    let framework = allocator.add_framework(crate::FrameworkSpec::new("g")).unwrap();
    assert_eq!(store.note(&mut allocator), 15);

    let every_fourth = |first: u64| {
        Resources::from(
            Resource::ranges("ports", (0..10_000).map(|n| first + 4 * n..=first + 4 * n)).unwrap(),
        )
    };
    let (offer, fragments) =
        (allocator.allocate().offers[0].id, every_fourth(0).plus(&every_fourth(2)));
    allocator.accept(offer, &fragments, crate::Refuse::NONE).unwrap();
    assert_eq!(store.note(&mut allocator), 16);
    store.sync().unwrap();
    let holdings = reopen(disk.after_crash(false, false)).unwrap().1.holdings(framework).unwrap();
    assert!(holdings[0].agent == agent && holdings[0].resources == fragments);
}
