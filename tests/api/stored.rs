//! Snapshots and state directories that commit f1cb401 wrote, with claims, holds and bookings in them.
//!
//! Each folder of `tests/data/stored` has what `replay log.jsonl --state directory --save snapshot`
//! left. `format-3` is what commit a72bd98 made of the log in `claims`. The files stand for what users have stored, so they are never regenerated.

use std::path::Path;
use std::time::Duration;

use fairshard::store::Store;
use fairshard::{Allocator, EvictionCause, Placement};

use crate::data;

/// Copies the files of a state directory under `tests/data`, since opening it writes.
pub fn copy_directory(name: &str, to: &Path) {
    for file in data(name).read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

/// Checks the state as it comes from the snapshot, from the journal, from the directory once this
/// release has had it open, and from this release's own snapshot.
fn in_every_form(name: &str, check: impl Fn(&mut Allocator)) {
    let restore = |bytes: &[u8]| Allocator::restore(bytes, 1).unwrap();
    let restored = restore(&std::fs::read(data(&format!("stored/{name}/snapshot"))).unwrap());
    let folder = tempfile::tempdir().unwrap();
    copy_directory(&format!("stored/{name}/directory"), folder.path());
    let [recovered, reopened] =
        [(); 2].map(|()| Store::open_with_stored_settings(&folder, 1).unwrap().1);
    let mut saved = Vec::new();
    restored.save(&mut saved).unwrap();
    for (form, mut allocator) in [
        ("snapshot", restored),
        ("directory", recovered),
        ("directory, opened again", reopened),
        ("snapshot, saved again", restore(&saved)),
    ] {
        println!("{name}: the {form}");
        allocator.check_invariants().unwrap();
        check(&mut allocator);
        allocator.check_invariants().unwrap();
    }
}

fn tasks(allocator: &Allocator) -> Vec<Placement> {
    allocator.frameworks().flat_map(|(id, _)| allocator.tasks(id).unwrap()).collect()
}

/// Each task's name and devices, in order.
fn described(tasks: &[Placement]) -> Vec<String> {
    let describe = |task: &Placement| {
        format!("{} {}", task.name(), task.resources.filter(|resource| resource.name() == "gpu"))
    };
    let mut lines = Vec::from_iter(tasks.iter().map(describe));
    lines.sort();
    lines
}

fn names(tasks: &[Placement]) -> Vec<String> {
    let mut names = Vec::from_iter(tasks.iter().map(Placement::name));
    names.sort();
    names
}

/// Each waiting request's name, and how many tasks it still wants.
fn waiting(allocator: &Allocator) -> Vec<String> {
    let requests = allocator.frameworks().flat_map(|(id, _)| allocator.requests(id).unwrap());
    let mut lines = Vec::from_iter(requests.map(|one| format!("{} {}", one.name, one.wanted)));
    lines.sort();
    lines
}

fn booked(allocator: &Allocator) -> Vec<&str> {
    allocator.booked_agents().into_iter().map(|id| allocator.agent_name(id).unwrap()).collect()
}

fn finish(allocator: &mut Allocator, names: &[&str]) {
    for name in names {
        let task = tasks(allocator).into_iter().find(|task| task.name() == *name).unwrap();
        allocator.finish(task.task).unwrap();
    }
}

fn assert_nothing_happens(allocator: &mut Allocator) {
    let round = allocator.place();
    assert_eq!((round.placements, round.evictions), (vec![], vec![]));
}

#[test]
fn claims_keep_their_victims_and_get_their_room() {
    check_victims_get_their_room("claims");
}

#[test]
fn a_snapshot_of_format_3_opens() {
    check_victims_get_their_room("format-3");
}

fn check_victims_get_their_room(name: &str) {
    in_every_form(name, |allocator| {
        let running = ["1 gpu:{a0}", "2 gpu:{a1}", "3 gpu:{b0}", "4 gpu:{b1}", "5 gpu:{c0}"];
        assert_eq!(described(&tasks(allocator)), running.map(|task| format!("sweep.{task}")));
        assert_eq!(names(&allocator.victims()), ["sweep.4", "sweep.5"]);
        assert_eq!(waiting(allocator), ["serve 1", "sweep 2", "train 2"]);

        // The GPU that `sweep.6` has left is kept for the gang, though both other requests would fit.
        assert_nothing_happens(allocator);
        finish(allocator, &["sweep.4"]);
        let placed = allocator.place().placements;
        assert_eq!(names(&placed), ["serve.1"]);
        assert_eq!(allocator.agent_name(placed[0].agent), Some("b"));
        assert_eq!(placed[0].fractions().len(), 1);
        finish(allocator, &["sweep.5"]);
        let placed = allocator.place().placements;
        assert_eq!(described(&placed), ["train.1 gpu:{c0}", "train.2 gpu:{c1}"]);
        assert_eq!((allocator.victims(), allocator.counters().tasks_preempted), (vec![], 3));
    });
}

#[test]
fn a_strict_hold_becomes_a_booking_that_takes_guests() {
    in_every_form("strict-hold", |allocator| {
        let running = ["old.1 gpu:{a0}", "old.2 gpu:{b0}", "small.1 gpu:{c0}"];
        assert_eq!(described(&tasks(allocator)), running);
        assert_eq!(waiting(allocator), ["small 2", "train 2"]);
        assert_eq!(booked(allocator), ["a", "b"]);

        finish(allocator, &["old.1"]);
        assert_eq!(names(&allocator.place().placements), ["small.2", "small.3"]);
        finish(allocator, &["old.2"]);
        assert_eq!(allocator.place().evictions.len(), 2);
        finish(allocator, &["small.2", "small.3"]);
        assert_eq!(names(&allocator.place().placements), ["train.1", "train.2"]);
    });
}

#[test]
fn a_hold_keeps_its_limit_and_evicts_its_guests_when_they_alone_are_in_the_way() {
    in_every_form("hold-with-guests", |allocator| {
        let running = ["guest.1 gpu:{a1}", "guest.2 gpu:{b1}", "old.1 gpu:{a0}", "old.2 gpu:{b0}"];
        assert_eq!(described(&tasks(allocator)), running);
        assert_eq!(waiting(allocator), ["train 2"]);
        assert_eq!(booked(allocator), ["a", "b"]);
        assert_nothing_happens(allocator);
        // The hold began at 60 seconds, with a limit of 600.
        assert_eq!(allocator.next_deadline(), Some(Duration::from_secs(660)));

        finish(allocator, &["old.1", "old.2"]);
        let causes = Vec::from_iter(allocator.place().evictions.iter().map(|one| one.cause));
        assert_eq!(causes, [EvictionCause::Booking; 2]);
        assert_eq!(names(&allocator.victims()), ["guest.1", "guest.2"]);
        finish(allocator, &["guest.1", "guest.2"]);
        assert_eq!(names(&allocator.place().placements), ["train.1", "train.2"]);
    });
}

#[test]
fn timed_bookings_start_at_their_times() {
    in_every_form("timed-bookings", |allocator| {
        assert_eq!(described(&tasks(allocator)), ["old.1 gpu:{a0,a1}", "short.1 gpu:{b0}"]);
        assert_eq!(waiting(allocator), ["first 2", "long 1", "second 4"]);
        assert_eq!(booked(allocator), ["a", "b"]);
        let team = allocator.framework_id("team").unwrap();
        for (request, seconds) in [("first", 100), ("second", 150)] {
            let starts_at = allocator.explain_request(team, request).unwrap().starts_at;
            assert_eq!(starts_at, Some(Duration::from_secs(seconds)));
        }

        // One GPU is free, but `long` would still have it when the first gang is due.
        assert_nothing_happens(allocator);
        let second = ["second.1", "second.2", "second.3", "second.4"];
        let steps: [(u64, &[&str], &[&str]); 4] = [
            (40, &["short.1"], &[]),
            (100, &["old.1"], &["first.1", "first.2"]),
            (150, &["first.1", "first.2"], &second),
            (200, &second, &["long.1"]),
        ];
        for (seconds, ending, starting) in steps {
            allocator.advance(Duration::from_secs(seconds) - allocator.now()).unwrap();
            finish(allocator, ending);
            assert_eq!(names(&allocator.place().placements), starting, "at {seconds} seconds");
        }
    });
}
