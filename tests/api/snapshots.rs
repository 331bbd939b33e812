use fairshard::log::Replay;
use fairshard::{Allocator, Config, SnapshotError};

use crate::{data, read, run, snapshot};

fn version_1() -> Vec<u8> {
    std::fs::read(data("state-v1.snapshot")).unwrap()
}

/// The fixture stands for what users have stored. It is never regenerated.
#[test]
fn a_version_1_file_opens_whole() {
    let mut live = Replay::new(Config::default());
    run(&mut live, read("state.jsonl").lines());
    let mut restored = Replay::from(Allocator::restore(&version_1()[..], 3).unwrap());
    restored.allocator().check_invariants().unwrap();
    let saved_again = Allocator::restore(&snapshot(&restored)[..], 1).unwrap();
    for allocator in [restored.allocator(), &saved_again] {
        assert_eq!(allocator.status(), live.allocator().status());
        for (id, _) in allocator.frameworks() {
            let all = |a: &Allocator| (a.tasks(id), a.offers(id), a.holdings(id), a.requests(id));
            assert_eq!(all(allocator), all(live.allocator()));
        }
    }
    let next = read("state-next.jsonl");
    assert_eq!(run(&mut restored, next.lines()), run(&mut live, next.lines()));
}

#[test]
fn a_cut_changed_or_newer_file_is_refused_with_the_reason() {
    let whole = version_1();
    let restore = |bytes: &[u8]| Allocator::restore(bytes, 1).unwrap_err();
    let changed = |at: usize| restore(&[&whole[..at], &[whole[at] ^ 8], &whole[at + 1..]].concat());
    for length in [0, 5, 10, 23, 24, whole.len() - 1] {
        assert!(matches!(restore(&whole[..length]), SnapshotError::Truncated), "{length}");
    }
    assert!(matches!(changed(0), SnapshotError::Foreign));
    assert!(matches!(changed(8), SnapshotError::Newer(9)));
    assert!(matches!(changed(whole.len() / 2), SnapshotError::Corrupt(_)));
    assert!(matches!(restore(&[&whole[..], b"\n"].concat()), SnapshotError::Corrupt(_)));
}

#[test]
fn a_recording_replays_to_the_same_state() {
    let mut allocator = Allocator::default();
    allocator.start_recording();
    let log = read("state.jsonl");
    let mut live = Replay::from(allocator);
    let printed = run(&mut live, log.lines());
    let saved = snapshot(&live);
    let mut again = Replay::new(Config::default());
    assert_eq!(run(&mut again, live.into_allocator().take_recording().lines()), printed);
    assert!(snapshot(&again) == saved);
}

#[test]
fn a_request_of_age_zero_is_refused() {
    let mut replay = Replay::new(Config::default());
    let request = r#"{"op":"request","framework":"f","request":"j","resources":"cpus:1"}"#;
    run(&mut replay, [r#"{"op":"add_framework","framework":"f"}"#, request]);
    let file = snapshot(&replay);
    let body = String::from_utf8(file[24..].to_vec()).unwrap();
    let changed = body.replace(r#""waiting":[0,1,0]"#, r#""waiting":[0,0,0]"#);
    assert_ne!(changed, body);
    let checksum = crc32fast::hash(changed.as_bytes()).to_le_bytes();
    let file = [&file[..20], &checksum, changed.as_bytes()].concat();
    let error = Allocator::restore(&file[..], 1).unwrap_err();
    assert!(error.to_string().contains("a waiting request"), "{error}");
}

#[cfg(unix)]
#[test]
fn saving_onto_a_pipe_or_a_socket_never_replaces_it() {
    use std::os::unix::fs::FileTypeExt;

    let folder = tempfile::tempdir().unwrap();
    let [pipe, link, socket] = ["pipe", "link", "socket"].map(|name| folder.path().join(name));
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    std::os::unix::fs::symlink(&pipe, &link).unwrap();
    for path in [&pipe, &link] {
        let source = pipe.clone();
        let reader = std::thread::spawn(|| std::fs::read(source).unwrap());
        Allocator::default().save_to_file(path).unwrap();
        assert!(pipe.metadata().unwrap().file_type().is_fifo() && link.is_symlink());
        Allocator::restore(&reader.join().unwrap()[..], 1).unwrap();
    }
    let _listener = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    assert!(Allocator::default().save_to_file(&socket).is_err());
    assert!(socket.metadata().unwrap().file_type().is_socket());
}

#[cfg(unix)]
#[test]
fn saving_onto_a_symbolic_link_writes_its_target() {
    let folder = tempfile::tempdir().unwrap();
    let (link, target) = (folder.path().join("link"), folder.path().join("target"));
    std::os::unix::fs::symlink("target", &link).unwrap();
    for _ in 0..2 {
        Allocator::default().save_to_file(&link).unwrap();
        assert!(link.is_symlink());
        Allocator::restore(&std::fs::read(&target).unwrap()[..], 1).unwrap();
    }
}
