//! `fairshard show`, and reading a state directory that is in use.
#![cfg(feature = "cli")]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};

use fairshard::store::{self, Store};
use fairshard::{AgentSpec, Allocator, Config};
use serde_json::{Value, json};
use tempfile::TempDir;

const EXAMPLE: &str = include_str!("../examples/data/shared.jsonl");

/// A folder with the outcome of a log, as the snapshot `saved` and the directory `state`.
struct Stored(TempDir);

impl Stored {
    fn of(log: &str) -> Self {
        let this = Self(TempDir::new().unwrap());
        std::fs::write(this.path("log"), log).unwrap();
        this.text("replay log --save saved --state state");
        this
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fairshard"));
        command.current_dir(&self.0).args(args.split(' '));
        command
    }

    fn text(&self, args: &str) -> String {
        let Output { status, stdout, stderr } = self.command(args).output().unwrap();
        assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn json(&self, args: &str) -> Value {
        self.text(&format!("show {args} --json")).parse().unwrap()
    }

    fn page(&self) -> String {
        self.text("show saved --report page.html");
        std::fs::read_to_string(self.path("page.html")).unwrap()
    }

    #[track_caller]
    fn refuses(&self, args: &str, cause: &str) {
        let Output { status, stdout, stderr } = self.command(args).output().unwrap();
        let message = String::from_utf8_lossy(&stderr);
        assert!(
            status.code() == Some(1) && stdout.is_empty() && message.contains(cause),
            "{message}"
        );
    }
}

fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

fn add_agent(store: &mut Store, allocator: &mut Allocator, name: &str) {
    allocator.add_agent(AgentSpec::new(name, "gpu:8".parse().unwrap())).unwrap();
    store.note(allocator);
    store.sync().unwrap();
}

#[test]
fn the_manual_shows_what_the_example_prints() {
    let printed = Stored::of(EXAMPLE).text("show saved");
    let manual = include_str!("../docs/show.md");
    assert!(printed.lines().all(|line| manual.contains(line)), "{printed}");
}

#[test]
fn the_json_has_the_teams_the_queue_the_room_and_the_bookings() {
    let shown = Stored::of(EXAMPLE).json("saved");
    let vision = &shown["teams"][1];
    assert_eq!([&vision["role"], &vision["waiting"]], [&json!("vision"), &json!(8)]);
    assert_eq!([&vision["used"]["gpu"], &vision["borrowed"]["gpu"]], [16.5, 4.5]);
    let queue = shown["queue"].as_array().unwrap().iter().map(|queued| &queued["request"]);
    assert_eq!(Vec::from_iter(queue), ["pretrain", "ablate"]);
    let all = json!({
        "path": [], "agents": 4, "free_agents": 0, "most_free_on_one": 3.5,
        "total": 32, "used": 20.5, "booked": 0, "down": 8, "free": 3.5,
    });
    assert_eq!(shown["domains"][0], all);
    let booking = &shown["bookings"][0];
    assert_eq!(booking["agents"], json!(["a1", "a2"]));
    assert_eq!([&booking["starts_at"], &booking["ends_at"]], [7200.0, 21600.0]);
}

#[test]
fn idle_room_is_booked_or_free_and_offers_are_use() {
    let shown = Stored::of(
        r#"{"op":"configure","hold_after":0}
        {"op":"add_agent","agent":"a","resources":"cpus:4"}
        {"op":"add_framework","framework":"f","roles":["r"]}
        {"op":"allocate"}
        {"op":"add_agent","agent":"b","resources":"cpus:8"}
        {"op":"adopt","framework":"f","task":"old.1","agent":"b","resources":"cpus:3"}
        {"op":"request","framework":"f","request":"big","resources":"cpus:8"}
        {"op":"place"}"#,
    )
    .json("saved");
    let room = ["used", "booked", "free"].map(|part| &shown["domains"][0][part]);
    assert_eq!((&shown["resource"], room), (&json!("cpus"), [&json!(7), &json!(5), &json!(0)]));
    assert_eq!(shown["bookings"][0]["starts_at"], Value::Null);
}

#[test]
fn a_limit_cuts_the_tables_and_says_so() {
    let stored = Stored::of(EXAMPLE);
    let text = stored.text("show saved --limit 1");
    assert!(
        text.contains("the first 1 of 2 requests") && text.contains("the 1 of 2 with the most\n")
    );
    let shown = stored.json("saved --limit 1 --by hostname --resource cpus");
    assert_eq!(
        (shown["queue"].as_array().unwrap().len(), &shown["waiting_requests"]),
        (1, &json!(2))
    );
    assert_eq!(
        [&shown["domains"][4]["path"], &shown["domains"][4]["total"]],
        [&json!(["b2"]), &json!(64)]
    );
}

#[test]
fn a_directory_that_is_open_reads_like_its_snapshot_and_is_not_changed() {
    let stored = Stored::of(EXAMPLE);
    let (store, _) = Store::open_with_stored_settings(stored.path("state"), 1).unwrap();
    let before = contents(&stored.path("state"));
    let mut shown = stored.json("state");
    assert_eq!(shown["sequence"].take(), store.sequence());
    assert_eq!(shown, stored.json("saved"));
    assert_eq!(contents(&stored.path("state")), before);
}

#[test]
fn a_reader_sees_every_synced_change_while_the_writer_folds() {
    let (directory, synced) = (TempDir::new().unwrap(), AtomicU64::new(0));
    let (store, mut allocator) = Store::open(&directory, Config::default()).unwrap();
    let mut store = store.fold_after(200);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for count in 1..=150 {
                add_agent(&mut store, &mut allocator, &format!("n{count}"));
                synced.store(count, Ordering::SeqCst);
            }
        });
        while !writer.is_finished() {
            let least = synced.load(Ordering::SeqCst);
            let status = store::peek(&directory).unwrap().status();
            assert!(
                status.sequence == Some(status.agents as u64) && status.sequence >= Some(least)
            );
        }
    });
    assert_eq!(store::peek(&directory).unwrap().agent_count(), 150);
}

#[test]
fn a_watch_shows_each_change_and_keeps_the_page_fresh() {
    let stored = Stored::of(EXAMPLE);
    let (mut store, mut allocator) =
        Store::open_with_stored_settings(stored.path("state"), 1).unwrap();
    let mut watch = stored.command("show state --json --watch=0.05 --report page.html");
    let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut agents =
        lines.map(|line| line.unwrap().parse::<Value>().unwrap()["domains"][0]["agents"].take());
    let first = agents.next();
    add_agent(&mut store, &mut allocator, "newcomer");
    let later = agents.find(|agents| agents != 4);
    watch.kill().unwrap();
    watch.wait().unwrap();
    assert_eq!([first, later], [Some(json!(4)), Some(json!(5))]);
    let page = std::fs::read_to_string(stored.path("page.html")).unwrap();
    assert!(page.contains("newcomer") && page.contains("http-equiv=\"refresh\""));
}

#[test]
fn the_map_marks_booked_room_and_room_that_is_down() {
    let page = Stored::of(EXAMPLE).page();
    let bar = |agent: &str| {
        page.split("<i ").find(|tag| tag.contains(&format!("title=\"{agent}\n"))).unwrap()
    };
    assert!(bar("a1").contains("--booked:100%") && !bar("b1").contains("--booked"));
    assert!(bar("b2").starts_with("class=\"down\"") && !bar("b1").contains("down"));
    assert!(page.contains("in 90.0 min, for 4.0 h"));
}

#[test]
fn names_stay_text() {
    let mut log = EXAMPLE.replace("rack:a", "rack:<u>").replace("vision", "<q>\\\"&");
    for name in ["a1", "pretrain", "sweep"] {
        log = log.replace(name, &format!("\\\"><script>{name}"));
    }
    let page = Stored::of(&log).page();
    assert!(!["<script", "<q>", "<u>"].iter().any(|tag| page.contains(tag)));
    assert!(page.contains("&#34;&#62;&#60;script&#62;a1"));
}

#[test]
fn an_empty_allocator_is_shown_as_such() {
    let stored = Stored::of("");
    assert!(stored.text("show state").contains("no agent has gpu"));
    assert!(stored.page().contains("Nothing is booked"));
}

#[test]
fn what_cannot_be_shown_is_refused_with_the_cause() {
    let stored = Stored::of(EXAMPLE);
    stored.refuses("show missing", "missing: ");
    stored.refuses("show log", "snapshot");
    stored.refuses("show .", "it is not a state directory");
    stored.refuses("show saved --resource tpu", "they have cpus, gpu");
    stored.refuses("show saved --by row", "no agent has the attribute \"row\"");
    stored.refuses("show saved --report ./saved", "the report would change");
    stored.refuses("show state --report state/page.html", "the report would change");
    std::fs::remove_file(stored.path("state/journal-00000000000000000001")).unwrap();
    stored.refuses("show state", "it is missing");
    assert!(!stored.path("missing").exists() && !stored.path("lock").exists());
}
