//! The worked examples in `docs/`, which are the blocks fenced as `jsonl`.
//!
//! A block is an event log. It starts where its page's `# Setup` block ends, or where the block
//! before it ends if its first line is `# Continued`. A line `#> JSON` shows some of the fields of
//! the latest reply. No line may fail or cause a warning, since readers paste them.

use std::path::Path;

use fairshard::Allocator;
use fairshard::log::{Command, Replay};
use serde_json::Value;

/// An object may leave fields out, but an array shows all its items. An absent list is empty.
fn shows(shown: &Value, reply: &Value) -> bool {
    match (shown, reply) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, field)| shows(field, &reply[name]))
        }
        (Value::Array(shown), Value::Array(items)) => {
            shown.len() == items.len() && shown.iter().zip(items).all(|(a, b)| shows(a, b))
        }
        (Value::Array(shown), Value::Null) => shown.is_empty(),
        _ => shown == reply,
    }
}

fn run_block(page: &Path, block: &str, start: Allocator) -> Allocator {
    let (mut replay, mut reply) = (Replay::from(start), Value::Null);
    for line in block.lines() {
        let place = format!("{}: {line}", page.display());
        if let Some(shown) = line.strip_prefix("#> ") {
            let shown = serde_json::from_str(shown).expect(&place);
            assert!(shows(&shown, &reply), "{place}\nThe reply is {reply}");
        } else if let Some(command) = Command::parse(line).expect(&place) {
            let answer = replay.reply(command).expect(&place);
            assert_eq!(answer.warning, None, "{place}");
            reply = serde_json::from_str(&answer.to_string()).unwrap();
        }
    }
    replay.into_allocator()
}

#[test]
fn each_example_prints_what_it_shows() {
    let mut examples = 0;
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").read_dir().unwrap() {
        let page = entry.unwrap().path();
        if page.extension().is_none_or(|extension| extension != "md") {
            continue;
        }
        let (mut setup, mut latest) = (Allocator::default(), Allocator::default());
        for rest in std::fs::read_to_string(&page).unwrap().split("```jsonl\n").skip(1) {
            let block = rest.split_once("```").unwrap().0;
            let start = if block.starts_with("# Continued") { latest } else { setup.clone() };
            latest = run_block(&page, block, start);
            if block.starts_with("# Setup") {
                setup = latest.clone();
            }
            examples += usize::from(block.contains("\n#> "));
        }
    }
    assert!(examples > 0, "no example was found");
}
