//! Settings change on a busy cluster, and outlive the process.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use fairshard::log::Replay;
use fairshard::store::Store;
use fairshard::{Allocator, Config};
use serde_json::{Value, json};

use crate::run;

/// Leaves a gang, borrowers, a victim, bookings and history.
const BUSY: &str = r#"{"op":"configure","preemption":true,"topology":["rack"],"hold_after":0,"usage_half_life":600}
{"op":"add_agent","agent":"a1","resources":"cpus:8;gpu:4","attributes":"block:x;rack:a"}
{"op":"add_agent","agent":"a2","resources":"cpus:8;gpu:4","attributes":"block:x;rack:a"}
{"op":"add_agent","agent":"b1","resources":"cpus:8;gpu:4","attributes":"block:x;rack:b"}
{"op":"add_framework","framework":"vision","roles":["vision"],"requests_only":true}
{"op":"add_framework","framework":"speech","roles":["speech"],"requests_only":true}
{"op":"set_quota","role":"speech","guarantees":"gpu:1"}
{"op":"request","framework":"vision","request":"train","resources":"gpu:4","count":2,"topology":{"required":"rack"},"duration":900}
{"op":"request","framework":"vision","request":"sweep","resources":"gpu:1","count":6,"preemptible":true}
{"op":"place"}
{"op":"advance","seconds":300}
{"op":"request","framework":"speech","request":"test","resources":"gpu:1"}
{"op":"request","framework":"speech","request":"large","resources":"gpu:4","count":2,"topology":{"required":"rack"}}
{"op":"place"}
{"op":"advance","seconds":60}"#;

/// Sends the lines to a process, and kills it once it has answered them.
fn run_and_kill(folder: &Path, log: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fairshard"));
    command.args(["replay", "-", "--replies", "--state"]).arg(folder);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    writeln!(child.stdin.as_mut().unwrap(), "{log}").unwrap();
    let replies = BufReader::new(child.stdout.as_mut().unwrap()).lines().take(log.lines().count());
    let replies = Vec::from_iter(replies.map(Result::unwrap));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(replies.iter().all(|reply| !reply.contains("\"error\"")), "{replies:?}");
}

/// The tasks, the requests with their ages, and each role's history.
fn work_of(allocator: &Allocator) -> (Vec<String>, Vec<Value>) {
    let queries = [
        r#"{"op":"tasks"}"#,
        r#"{"op":"requests","framework":"vision"}"#,
        r#"{"op":"requests","framework":"speech"}"#,
    ];
    let roles = allocator.status().roles.into_iter();
    let history = roles.map(|role| json!(role)["average_usage"].take()).collect();
    (run(&mut allocator.clone().into(), queries), history)
}

#[test]
fn each_setting_changes_in_mid_run_and_is_there_after_a_kill() {
    let mut before = Replay::new(Config::default());
    run(&mut before, BUSY.lines());
    let (work, before) = (work_of(before.allocator()), before.allocator());
    assert!(before.victims().len() == 1 && work.1.iter().any(Value::is_string), "{work:?}");
    let settings = json!({
        "allocation_interval": 5,
        "bookings": 4,
        "bookings_by_size": true,
        "evict_for": ["guarantee"],
        "fairness_exclude": ["cpus"],
        "filter_gpu_resources": false,
        "guarantee_after": 300,
        "hold_after": 3600,
        "hold_limit": 900,
        "min_allocatable": "cpus:1",
        "min_runtime": 1800,
        "offer_timeout": 30,
        "ordering": "fifo",
        "preemption": false,
        "quota_by": {"gpu": "rack"},
        "region": "north",
        "role_ordering": "random",
        "seed": 7,
        "share_after": 120,
        "shuffle_agents": true,
        "topology": ["block", "rack"],
        "usage_half_life": 6000,
    });
    for (name, value) in settings.as_object().unwrap() {
        let folder = tempfile::tempdir().unwrap();
        run_and_kill(
            folder.path(),
            &format!("{BUSY}\n{}", json!({"op": "configure", name: value})),
        );
        let (_, mut after) = Store::open_with_stored_settings(&folder, 1).unwrap();
        let mut expected = json!(before.config());
        expected[name] = value.clone();
        assert_eq!(json!(after.config()), expected, "{name}");
        assert_eq!(work_of(&after), work, "{name}");
        _ = after.place();
        after.check_invariants().unwrap();
    }
}

#[test]
fn opening_a_directory_applies_its_config_as_a_change() {
    let folder = tempfile::tempdir().unwrap();
    run_and_kill(folder.path(), BUSY);
    let (config, work) = {
        let (_, stored) = Store::open_with_stored_settings(&folder, 1).unwrap();
        (stored.config().clone(), work_of(&stored))
    };
    let Err(error) = Store::open(&folder, Config::default()) else { panic!("a level is lost") };
    assert!(error.to_string().contains("\"rack\" is not a level"), "{error}");
    drop(Store::open(&folder, config.clone().bookings(8)).unwrap());
    let (_, reopened) = Store::open_with_stored_settings(&folder, 1).unwrap();
    assert_eq!((reopened.config(), work_of(&reopened)), (&config.bookings(8), work));
}
