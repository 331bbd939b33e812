//! Damage to every byte and every file, and the repair of each.

use std::sync::Arc;

use super::*;
use crate::store::files::Files;
use crate::store::progress::{Progress, ProgressFile};

/// A directory with the whole log in one journal, as a kill just after the last answer leaves it.
fn killed() -> Contents {
    let disk = MemoryDisk::new(Contents::new());
    let (mut store, allocator) = disk.open(Config::default()).unwrap();
    let mut replay = Replay::from(allocator);
    for line in LOG {
        replay.apply(line).unwrap();
        store.note(replay.allocator_mut());
        store.sync().unwrap();
    }
    disk.after_crash(true, true)
}

/// A directory whose last record was being written when the process died, so nobody was told of it.
fn with_last_record_untold() -> (Contents, String) {
    let (contents, name) = unfolded();
    let disk = MemoryDisk::new(contents);
    let told = Progress { sequence: LOG.len() as u64 - 1, journal: 1 };
    ProgressFile::create(&Files::new(Arc::new(disk.clone())), told).unwrap();
    (disk.after_crash(true, true), name)
}

/// Where each record of a journal starts, and where the last ends.
fn record_bounds(journal: &[u8]) -> Vec<usize> {
    let starts = (1..journal.len()).filter(|&at| journal[at - 1..].starts_with(b"\n#"));
    starts.chain([journal.len()]).collect()
}

fn edited(contents: &Contents, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> Contents {
    let mut contents = contents.clone();
    edit(contents.get_mut(name).unwrap());
    contents
}

fn without(contents: &Contents, name: &str) -> Contents {
    let mut contents = contents.clone();
    contents.remove(name).unwrap();
    contents
}

/// The file and the byte that opening blames, having written nothing.
fn refusal(contents: Contents) -> (String, usize) {
    let disk = MemoryDisk::new(contents);
    let Err(Error::Damaged { file, offset, .. }) = disk.open(Config::default()) else {
        panic!("it is not refused as damaged");
    };
    assert_eq!(disk.steps(), 0, "something was overwritten");
    (file.file_name().unwrap().to_string_lossy().into(), offset as usize)
}

/// Fails unless each byte of `before` is in its own file still, or at the end of one that is set aside.
fn assert_all_is_kept(before: &Contents, after: &Contents) {
    for (name, bytes) in before {
        let same = bytes.iter().zip(after.get(name).into_iter().flatten());
        let rest = &bytes[same.take_while(|(old, new)| old == new).count()..];
        let mut aside = after.iter().filter(|(other, _)| other.starts_with("aside-"));
        let has_rest =
            |(other, kept): (&String, &Vec<u8>)| other.ends_with(name) && kept.ends_with(rest);
        assert!(rest.is_empty() || aside.any(has_rest), "a part of {name} is gone");
    }
}

/// Repairs a directory, and returns the state that it then has.
fn repaired(contents: &Contents, last_good: usize) -> Value {
    let disk = MemoryDisk::new(contents.clone());
    let found = disk.repair().unwrap();
    assert!(found.damage.is_some());
    assert_eq!(found.last_good as usize, last_good);
    let after = disk.after_crash(false, false);
    assert_all_is_kept(contents, &after);
    saved(&reopen(after).unwrap().1)
}

#[test]
fn a_journal_cut_at_any_byte_is_refused_and_a_repair_gives_its_whole_records() {
    let (states, (stopped, name)) = (states(), unfolded());
    assert!(killed() == stopped, "a kill leaves less to go by than a clean stop");
    let bounds = record_bounds(&stopped[&name]);
    for length in 0..stopped[&name].len() {
        let cut = edited(&stopped, &name, |journal| journal.truncate(length));
        let whole = bounds.iter().filter(|&&bound| bound <= length);
        assert_eq!(refusal(cut.clone()), (name.clone(), *whole.clone().max().unwrap_or(&0)));
        // The first change is in the snapshot.
        let changes = whole.count().max(1);
        assert!(repaired(&cut, changes) == states[changes], "at {length}");
    }
}

#[test]
fn a_changed_byte_of_a_journal_is_refused_with_its_place() {
    let (states, (contents, name)) = (states(), unfolded());
    let bounds = record_bounds(&contents[&name]);
    for at in record::TITLE.len()..contents[&name].len() {
        let changed = edited(&contents, &name, |journal| journal[at] ^= 1 << (at % 8));
        let changes = bounds.partition_point(|&bound| bound <= at);
        assert_eq!(refusal(changed.clone()), (name.clone(), bounds[changes - 1]));
        assert!(repaired(&changed, changes) == states[changes], "at {at}");
    }
}

#[test]
fn a_cut_or_changed_progress_file_is_refused_and_its_repair_loses_nothing() {
    let (states, contents) = (states(), unfolded().0);
    for at in 0..contents["progress"].len() {
        let changed = edited(&contents, "progress", |text| text[at] ^= 0x40);
        for damaged in [changed, edited(&contents, "progress", |text| text.truncate(at))] {
            assert_eq!(refusal(damaged.clone()), ("progress".into(), 0));
            assert!(repaired(&damaged, LOG.len()) == states[LOG.len()]);
        }
    }
}

#[test]
fn a_last_record_that_nobody_was_told_of_may_be_torn_anywhere_and_is_kept_aside() {
    let (states, (contents, name)) = (states(), with_last_record_untold());
    let bounds = record_bounds(&contents[&name]);
    let start = bounds[bounds.len() - 2];
    for at in start + 1..contents[&name].len() {
        let cut = edited(&contents, &name, |journal| journal.truncate(at));
        for torn in [cut, edited(&contents, &name, |journal| journal[at..].fill(0))] {
            let disk = MemoryDisk::new(torn.clone());
            let (store, allocator) = disk.open(Config::default()).unwrap();
            assert!(saved(&allocator) == states[LOG.len() - 1], "at {at}");
            let aside = store.torn_record().unwrap().file_name().unwrap().to_str().unwrap();
            assert_eq!(disk.after_crash(false, false)[aside], torn[&name][start..]);
            assert_eq!(store.dropped_bytes() as usize, torn[&name].len() - start);
        }
    }
}

/// Makes `work` fail from each of its steps on, and gives `check` all that a crash could then leave.
fn after_each_crash(contents: &Contents, work: impl Fn(&MemoryDisk), check: impl Fn(MemoryDisk)) {
    let whole = MemoryDisk::new(contents.clone());
    work(&whole);
    for step in 0..=whole.steps() {
        let disk = MemoryDisk::new(contents.clone());
        disk.fail(step..usize::MAX);
        work(&disk);
        for (keeps_bytes, keeps_names) in CRASHES {
            check(MemoryDisk::new(disk.after_crash(keeps_bytes, keeps_names)));
        }
    }
}

#[test]
fn a_torn_record_is_kept_whichever_step_of_opening_fails() {
    let (contents, name) = with_last_record_untold();
    let torn = edited(&contents, &name, |journal| journal.truncate(journal.len() - 5));
    let open = |disk: &MemoryDisk| drop(disk.open(Config::default()));
    after_each_crash(&torn, open, |disk| {
        assert_eq!(disk.open(Config::default()).unwrap().0.sequence() as usize, LOG.len() - 1);
        assert_all_is_kept(&torn, &disk.after_crash(false, false));
    });
}

#[test]
fn wherever_a_kill_comes_the_loss_of_a_file_is_refused_or_loses_nothing() {
    let mut harmless = 0;
    for step in 0..=steps_of_a_run() {
        let disk = MemoryDisk::new(Contents::new());
        disk.fail(step..usize::MAX);
        let (told, contents) = (run(&disk, 400), disk.after_crash(true, true));
        for name in contents.keys() {
            match reopen(without(&contents, name)) {
                Ok((store, _)) => {
                    assert!(store.sequence() as usize >= told, "{name} at step {step}");
                    harmless += 1;
                }
                Err(error) => assert!(matches!(error, Error::Damaged { .. }), "{error}"),
            }
        }
    }
    assert!(harmless > 0, "no kill came in a fold");
}

#[test]
fn a_missing_or_newer_file_is_refused_by_name() {
    let folded = MemoryDisk::new(Contents::new());
    run(&folded, 1);
    for contents in [unfolded().0, folded.after_crash(false, false)] {
        for name in contents.keys() {
            let message = reopen(without(&contents, name)).unwrap_err().to_string();
            assert!(message.contains(name) && message.ends_with("it is missing"), "{message}");
        }
        let only_progress = Contents::from([("progress".into(), contents["progress"].clone())]);
        assert!(refusal(only_progress).0.starts_with("snapshot-"));
    }
    let (contents, journal) = unfolded();
    for (name, title) in
        [(&*journal, "# fairshard journal 3\n"), ("progress", "# fairshard progress 3\n")]
    {
        let disk = MemoryDisk::new(edited(&contents, name, |bytes| *bytes = title.into()));
        assert!(matches!(disk.open(Config::default()), Err(Error::NewerFormat { .. })));
        assert!(matches!(disk.repair(), Err(Error::NewerFormat { .. })) && disk.steps() == 0);
    }
}

/// A directory with two snapshots and two journals, as a kill near the end of a fold leaves it.
fn in_a_fold() -> Contents {
    let folded = MemoryDisk::new(Contents::new());
    run(&folded, 1000);
    let (mut contents, name) = unfolded();
    let newer = folded.after_crash(false, false);
    let snapshot = newer.keys().find_map(|name| name.strip_prefix("snapshot-")).unwrap();
    let end = record_bounds(&contents[&name])[snapshot.parse::<usize>().unwrap() - 1];
    contents.get_mut(&name).unwrap().truncate(end);
    contents.extend(newer);
    contents
}

#[test]
fn a_repair_saves_all_that_it_can_whichever_step_fails() {
    let (states, contents) = (states(), in_a_fold());
    let names = Vec::from_iter(contents.keys().map(String::as_str));
    let [old_journal, new_journal, _, old_snapshot, new_snapshot] = names[..] else { panic!() };
    let folded: usize = new_snapshot["snapshot-".len()..].parse().unwrap();
    let spoilt = |contents: &Contents, name| edited(contents, name, |bytes| bytes[30] ^= 1);
    let older_only = spoilt(&contents, new_snapshot);
    for (damaged, last_good) in [
        (without(&contents, new_journal), folded),
        (edited(&contents, new_journal, |journal| journal[0] = 0), folded),
        (spoilt(&older_only, old_journal), 1),
        (spoilt(&older_only, old_snapshot), 0),
        (older_only, LOG.len()),
    ] {
        let repair = |disk: &MemoryDisk| drop(disk.repair());
        after_each_crash(&damaged, repair, |disk| {
            assert_eq!(disk.repair().unwrap().last_good as usize, last_good);
            assert_all_is_kept(&damaged, &disk.after_crash(false, false));
            assert!(saved(&disk.open(Config::default()).unwrap().1) == states[last_good]);
            assert_eq!(run(&disk, 400), LOG.len());
            assert!(saved(&disk.open(Config::default()).unwrap().1) == states[LOG.len()]);
        });
    }
}
