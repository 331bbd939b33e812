use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::{data, read};

fn spawn(args: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fairshard"));
    command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The status, standard output and standard error.
pub fn fairshard(args: &[&str], input: &[u8]) -> (i32, String, String) {
    let mut child = spawn(args);
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

const SMALL: &str = r#"{"op":"add_agent","agent":"a","resources":"cpus:4"}
{"op":"add_framework","framework":"f"}
{"op":"allocate"}
"#;
const OFFER: &str =
    r#"{"round":1,"offers":[{"framework":"f","role":"*","agent":"a","resources":"cpus:4"}]}"#;

#[test]
fn standard_input_is_answered_before_it_ends() {
    let mut child = spawn(&["replay", "-"]);
    child.stdin.as_mut().unwrap().write_all(SMALL.as_bytes()).unwrap();
    let answer = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
    assert_eq!(answer.unwrap().unwrap(), OFFER);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_blank_first_line_gets_its_reply_at_once() {
    let mut child = spawn(&["replay", "-", "--replies"]);
    child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    let answer = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
    assert_eq!(answer.unwrap().unwrap(), r#"{"ok":true}"#);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_log_saved_on_windows_reads_like_a_clean_one() {
    let windows = format!("\u{feff}{}", SMALL.replace('\n', "\r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16] {
        assert_eq!(fairshard(&["replay", "-"], bytes).1.trim(), OFFER);
    }
}

#[test]
fn lines_that_end_in_cr_alone_do_not_vanish_into_a_comment() {
    let (status, _, err) =
        fairshard(&["replay", "-"], format!("# A log.\n{SMALL}").replace('\n', "\r").as_bytes());
    assert!(status == 1 && err.contains("CR alone"), "{err}");
}

#[test]
fn a_bad_line_ends_the_replay_unless_it_keeps_going() {
    let log = format!("# a comment\n{{\"op\":\"nope\"}}\n{SMALL}");
    let (status, out, err) = fairshard(&["replay", "-"], log.as_bytes());
    assert_eq!((status, &*out), (1, ""));
    assert!(err.contains("line 2: unknown op \"nope\""), "{err}");
    let (_, out, _) = fairshard(&["replay", "-", "--keep-going"], log.as_bytes());
    assert!(
        out.starts_with(r#"{"line":2,"error":"unknown op"#) && out.trim().ends_with(OFFER),
        "{out}"
    );
}

#[test]
fn a_summary_counts_offers_and_adds_up_each_op() {
    let (_, out, _) = fairshard(&["replay", "-", "--summary"], SMALL.as_bytes());
    let rows: Vec<Value> = out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (&rows[0]["offers"], &rows[1]["totals"]["allocate"]["count"]),
        (&1.into(), &1.into())
    );
}

#[test]
fn an_agent_that_can_never_be_offered_gets_a_warning() {
    let (status, _, err) = fairshard(&["replay", "-"], SMALL.replace("cpus", "cpu").as_bytes());
    assert_eq!(status, 0);
    assert!(
        err.contains("line 1") && err.contains("never be offered") && err.contains("`cpus`"),
        "{err}"
    );
}

#[test]
fn a_saved_replay_goes_on_where_it_stopped_and_a_failed_one_saves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (file, log) = (folder.path().join("state"), data("state.jsonl"));
    let (file, next) = (file.to_str().unwrap(), read("state-next.jsonl"));
    let (_, first, _) = fairshard(&["replay", log.to_str().unwrap(), "--save", file], b"");
    assert_eq!(fairshard(&["replay", "-", "--save", file], b"bad").0, 1);
    let (_, rest, _) =
        fairshard(&["replay", "-", "--restore", file, "--shards", "2"], next.as_bytes());
    assert_eq!(
        first + &rest,
        fairshard(&["replay", "-"], (read("state.jsonl") + &next).as_bytes()).1
    );
}

#[test]
fn every_workload_grants_the_same_however_it_is_run() {
    for workload in [
        "decline-offers",
        "resource-labels",
        "quota-roles",
        "mixed-fleet",
        "swarm-fill",
        "task-churn",
    ] {
        let grants = |extra: &[&str]| -> Vec<u64> {
            let args = [
                "bench",
                workload,
                "--agents",
                "100",
                "--frameworks",
                "20",
                "--rounds",
                "4",
                "--json",
            ];
            let report: Value =
                serde_json::from_str(&fairshard(&[&args, extra].concat(), b"").1).unwrap();
            report["rounds"]
                .as_array()
                .unwrap()
                .iter()
                .map(|r| r["grants"].as_u64().unwrap())
                .collect()
        };
        assert!(grants(&[])[0] >= 90, "{workload}");
        assert_eq!(
            grants(&["--answers", "single"]),
            grants(&["--answers", "list", "--shards", "3"])
        );
    }
}
