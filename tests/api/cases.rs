//! Event logs that have their right values written in them.
//!
//! A line `#? PATH LIST` is about the latest thing that was printed above it. The path is a JSON
//! pointer in which `*` stands for every item of an array, and the list is all that it leads to:
//!
//! ```text
//! {"op":"place"}
//! #? /placements/*/agent ["n0","n1"]
//! #? /preemptions/*/task []
//! ```

use std::path::{Path, PathBuf};

use fairshard::log::{Output, Replay};
use fairshard::{Allocator, Config};
use serde_json::Value;

use crate::{data, snapshot};

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    assert!(!paths.is_empty(), "{} is empty", folder.display());
    paths.sort();
    paths
}

fn cases() -> impl Iterator<Item = PathBuf> {
    entries(&data("cases")).into_iter().flat_map(|topic| entries(&topic))
}

fn select<'a>(value: &'a Value, path: &str) -> Vec<&'a Value> {
    let Some((to_array, rest)) = path.split_once("/*") else {
        return Vec::from_iter(value.pointer(path));
    };
    let items = value.pointer(to_array).and_then(Value::as_array).into_iter().flatten();
    items.flat_map(|item| select(item, rest)).collect()
}

/// `before_line` may replace the replay with one that should behave the same.
fn check(case: &Path, before_line: impl Fn(&mut Replay)) {
    let (mut replay, mut printed, mut checks) = (Replay::new(Config::default()), Value::Null, 0);
    for (number, line) in (1..).zip(std::fs::read_to_string(case).unwrap().lines()) {
        let place = format!("{}:{number}", case.display());
        if let Some(expectation) = line.strip_prefix("#? ") {
            let (path, list) = expectation.split_once(' ').expect(&place);
            let expected: Vec<Value> = serde_json::from_str(list).expect(&place);
            assert!(!printed.is_null(), "{place}: nothing has been printed");
            assert_eq!(select(&printed, path), Vec::from_iter(&expected), "{place}: {printed}");
            checks += 1;
            continue;
        }
        before_line(&mut replay);
        match replay.apply(line).unwrap_or_else(|error| panic!("{place}: {error}")) {
            None | Some(Output::Warning(_)) => {}
            Some(output) => printed = serde_json::from_str(&replay.render(&output)).unwrap(),
        }
        replay.allocator().check_invariants().expect(&place);
    }
    assert!(checks > 0, "{} checks nothing", case.display());
}

#[test]
fn each_case_prints_its_right_values() {
    for case in cases() {
        check(&case, |_| {});
    }
}

#[test]
fn restoring_before_each_line_changes_no_case() {
    for case in cases() {
        check(&case, |replay| {
            *replay = Allocator::restore(&snapshot(replay)[..], 1).unwrap().into();
        });
    }
}
