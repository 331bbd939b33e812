//! The library and the command, as their users see them.

mod cases;
mod command;
mod conformance;
mod damage;
mod grammar;
mod layers;
mod limits;
mod manual;
mod many_agents;
mod patterns;
mod rayon;
mod reconfiguring;
mod recordings;
mod refusals;
mod release;
mod replies;
mod settings;
mod snapshots;
mod stored;
mod values;

use std::path::PathBuf;

use fairshard::log::Replay;

fn data(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(data(name)).unwrap()
}

/// Runs lines that must succeed, and returns what they print.
fn run<'a>(replay: &mut Replay, lines: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let step = |line| {
        let output = replay.apply(line).unwrap_or_else(|error| panic!("{line}: {error}"));
        output.map(|output| replay.render(&output))
    };
    lines.into_iter().filter_map(step).collect()
}

fn snapshot(replay: &Replay) -> Vec<u8> {
    let mut bytes = Vec::new();
    replay.allocator().save(&mut bytes).unwrap();
    bytes
}
