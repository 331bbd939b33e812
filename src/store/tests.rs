//! Crashes, failed writes and damage, at every place where each can happen.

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

fn saved(allocator: &Allocator) -> Vec<u8> {
    let mut bytes = Vec::new();
    allocator.save(&mut bytes).unwrap();
    bytes
}

/// The state after each number of lines, with no store involved.
fn states() -> Vec<Vec<u8>> {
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

/// Where each record of a journal starts, and where the last ends.
fn record_bounds(journal: &[u8]) -> Vec<usize> {
    let starts = (1..journal.len()).filter(|&at| journal[at - 1..].starts_with(b"\n#"));
    starts.chain([journal.len()]).collect()
}

#[test]
fn whichever_step_fails_and_whatever_a_crash_then_drops_all_that_was_told_is_there() {
    let (states, whole) = (states(), MemoryDisk::new(Contents::new()));
    run(&whole, 400);
    assert!(whole.steps() > 70, "the journal was hardly folded");
    for step in 0..=whole.steps() {
        // One step fails, or all from there on, which is what a kill amounts to.
        for failing in [step..step + 1, step..usize::MAX] {
            let disk = MemoryDisk::new(Contents::new());
            disk.fail(failing.clone());
            let told = run(&disk, 400);
            for (keeps_bytes, keeps_names) in
                [(false, false), (false, true), (true, false), (true, true)]
            {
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
    let whole = MemoryDisk::new(Contents::new());
    run(&whole, 400);
    for step in 0..whole.steps() {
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
fn a_journal_cut_at_any_byte_gives_its_whole_records() {
    let (states, (contents, name)) = (states(), unfolded());
    let bounds = record_bounds(&contents[&name]);
    for length in 0..=contents[&name].len() {
        let mut cut = contents.clone();
        cut.get_mut(&name).unwrap().truncate(length);
        // The first change is in the snapshot, and a title is never torn.
        match bounds.iter().filter(|&&bound| bound <= length).count() {
            0 => assert!(matches!(reopen(cut), Err(Error::Damaged { offset: 0, .. }))),
            changes => {
                let (store, allocator) = reopen(cut).unwrap();
                assert!(saved(&allocator) == states[changes], "at {length}");
                assert_eq!(store.dropped_bytes() as usize, length - bounds[changes - 1]);
            }
        }
    }
}

#[test]
fn a_changed_byte_is_refused_with_its_place_unless_it_is_in_the_last_record() {
    let (contents, name) = unfolded();
    let bounds = record_bounds(&contents[&name]);
    for at in record::TITLE.len()..contents[&name].len() {
        let mut changed = contents.clone();
        changed.get_mut(&name).unwrap()[at] ^= 1 << (at % 8);
        let (disk, start) =
            (MemoryDisk::new(changed), *bounds.iter().rfind(|&&bound| bound <= at).unwrap());
        match disk.open(Config::default()) {
            Ok((store, _)) => assert_eq!(
                (store.sequence() as usize, start),
                (LOG.len() - 1, bounds[bounds.len() - 2])
            ),
            Err(Error::Damaged { file, offset, .. }) => {
                assert!(file.ends_with(&name) && offset == start as u64, "at {at}");
                assert_eq!(disk.steps(), 0, "something was overwritten");
            }
            Err(error) => panic!("{error}"),
        }
    }
}

#[test]
fn a_missing_or_newer_file_is_refused_by_name() {
    let (contents, journal) = unfolded();
    for name in contents.keys() {
        let mut without = contents.clone();
        without.remove(name);
        let message = reopen(without).unwrap_err().to_string();
        assert!(message.contains(name) && message.ends_with("it is missing"), "{message}");
    }
    let mut newer = contents;
    newer.insert(journal, b"# fairshard journal 2\n".into());
    assert!(matches!(reopen(newer), Err(Error::NewerFormat { .. })));
}

#[test]
fn folding_leaves_one_snapshot_and_one_journal_and_no_other_file_is_touched() {
    let disk = MemoryDisk::new(Contents::from([("notes.new".into(), b"mine".into())]));
    run(&disk, 1);
    let names = Vec::from_iter(disk.after_crash(true, true).into_keys());
    assert_eq!(
        names,
        ["journal-00000000000000000014", "notes.new", "snapshot-00000000000000000014"]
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
    contents.insert(name, (record::TITLE.to_owned() + &record::write(5, &swapped)).into());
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
