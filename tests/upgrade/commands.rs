//! The commands of that manual, as a shell runs them in a checkout.
#![cfg(unix)]

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{data, frozen};

/// A directory with a copy of the examples' data.
struct Checkout(TempDir);

impl Checkout {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join("examples/data");
        std::fs::create_dir_all(&copy).unwrap();
        for file in data("").read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), copy.join(file.file_name())).unwrap();
        }
        std::fs::copy(frozen("policy.jsonl"), copy.join("policy.jsonl")).unwrap();
        Self(folder)
    }

    /// What `script` prints. It must end with `status`.
    fn run(&self, script: &str, status: i32) -> String {
        let binaries = Path::new(env!("CARGO_BIN_EXE_fairshard")).parent().unwrap();
        let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("PATH", path).current_dir(&self.0);
        let output = shell.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{script}: {errors}");
        String::from_utf8(output.stdout).unwrap()
    }
}

/// Whether `new` says all that `old` does. It may have gained fields.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().all(|(key, old)| keeps(&new[key], old))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn another_language_gets_the_replies_that_were_shown() {
    let lines = |text: &str| text.lines().map(|line| line.parse::<Value>().unwrap()).collect();
    let printed = Checkout::new().run(include_str!("replies.sh"), 0);
    assert!(keeps(&lines(&printed), &lines(include_str!("replies.txt"))), "{printed}");
}

#[test]
fn a_stack_is_planned_as_was_shown() {
    let plan =
        "TRANSCRIBERS=4 fairshard plan examples/data/stack.yml --nodes examples/data/nodes.json";
    assert_eq!(Checkout::new().run(plan, 3), include_str!("plan.txt"));
    let json: Value = Checkout::new().run(&format!("{plan} --json"), 3).parse().unwrap();
    assert_eq!(json["placements"][8]["env"]["DOCKER_RESOURCE_SSD"], "2");
    assert_eq!(json["pending"][0]["service"], "transcribe");
}

#[test]
fn logs_replay_and_values_parse() {
    let checkout = Checkout::new();
    for (script, shows) in [
        ("fairshard replay examples/data/gpus.jsonl", r#""task":"train.2""#),
        ("fairshard replay examples/data/gpus.jsonl --shards 2", r#""cause":"guarantee""#),
        ("fairshard replay examples/data/gpus.jsonl --summary", r#""preemptions":4"#),
        ("fairshard replay examples/data/cluster.jsonl --recompute --save saved", r#""offers":[{"#),
        (
            r#"fairshard replay /dev/null --restore saved --state DIR
               echo '{"op":"agents"}' | fairshard replay - --replies --state DIR"#,
            r#""agent":"g1""#,
        ),
        ("echo '{}' | fairshard replay - --keep-going", r#"{"line":1,"error":"#),
        ("fairshard parse resources 'cpus:24;cpus(ads):2;ports:[31000-32000];gpu:{u1,u2}'", "u2"),
        ("fairshard parse attributes 'rack:r1;cuda:12.10'", "r1"),
    ] {
        let printed = checkout.run(script, 0);
        assert!(printed.contains(shows), "{script}: {printed}");
    }
    assert_eq!(checkout.run("fairshard parse resources 'cpus:4;mem:8GB'", 1), "");
}

#[test]
fn traces_are_simulated_and_reported() {
    let checkout = Checkout::new();
    let simulate = "cd examples/data; fairshard simulate jobs.csv --nodes nodes.csv";
    for (options, shows) in [
        ("--policy weights.jsonl --ordering drf,fifo,fair", "fifo"),
        ("--policy reserve.jsonl --policy lend.jsonl", "lend.jsonl"),
        ("--policy policy.jsonl", "evictions"),
    ] {
        let report = "--report report.html; grep -q '<svg' report.html; rm report.html";
        let printed = checkout.run(&format!("{simulate} {options} {report}"), 0);
        assert!(printed.contains("mean wait") && printed.contains(shows), "{printed}");
    }
    let export = r"printf 'queued,took,size,cpu\n31/01/2026 09:00,5,1,x\n' > export.csv
        printf 'count,mem_gb\n1,8\n' > machines.csv
        fairshard simulate export.csv --nodes machines.csv --date-format '%d/%m/%Y %H:%M' \
            --column queued=submit --column took=duration_minutes --column size=mem_gb --column cpu=ignore";
    assert!(checkout.run(export, 0).contains("mean wait"));
}

/// `tests/bench.rs` runs the scenarios. At its full size this would take minutes in a debug build.
#[test]
fn the_benchmark_runs() {
    let script =
        "fairshard bench --agents 20 --frameworks 5 --report b.html; grep -q '<svg' b.html";
    assert!(Checkout::new().run(script, 0).contains("decline-offers"));
}
