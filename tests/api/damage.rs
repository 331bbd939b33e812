//! Real state directories that are damaged or disturbed, and `fairshard repair`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use fairshard::store::{self, Error, Store};
use fairshard::{AgentSpec, Allocator, Config};

use crate::command::fairshard;

const JOURNAL: &str = "journal-00000000000000000001";

struct Writer(Store, Allocator);

impl Writer {
    /// Opens a directory, and stores an agent with each name as a change of its own.
    fn with_agents(folder: &Path, names: &[&str]) -> Self {
        let (store, allocator) = Store::open(folder, Config::default()).unwrap();
        let mut this = Self(store, allocator);
        names.iter().for_each(|name| this.add(name).unwrap());
        this
    }

    fn add(&mut self, name: &str) -> Result<(), Error> {
        let Self(store, allocator) = self;
        allocator.add_agent(AgentSpec::new(name, "cpus:1".parse().unwrap())).unwrap();
        store.note(allocator);
        store.sync()
    }
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn the_command_says_what_is_lost_and_goes_on_only_when_told_to() {
    let folder = tempfile::tempdir().unwrap();
    let (path, journal) = (folder.path().to_str().unwrap(), folder.path().join(JOURNAL));
    drop(Writer::with_agents(folder.path(), &["a", "b", "c", "d"]));
    let sound = |change| (0, format!("{path} is sound, up to change {change}\n"), String::new());
    let before = contents(folder.path());
    assert_eq!(fairshard(&["repair", path, "--apply"], b""), sound(4));
    assert!(contents(folder.path()) == before);

    fs::write(&journal, fs::read_to_string(&journal).unwrap().replace("\"c\"", "\"x\"")).unwrap();
    let before = contents(folder.path());
    let (status, _, err) = fairshard(&["replay", "-", "--state", path], b"");
    assert!(status == 1 && err.contains(JOURNAL) && err.contains("fairshard repair"), "{err}");
    let (status, out, _) = fairshard(&["repair", path], b"");
    assert!(status == 1 && out.contains("last good change: 2\nlost: changes 3 to 4\n"), "{out}");
    assert!(contents(folder.path()) == before);

    let (status, out, _) = fairshard(&["repair", path, "--apply"], b"");
    let aside = out.lines().find_map(|line| line.strip_prefix("set aside: ")).unwrap();
    assert!(status == 0 && fs::read_to_string(aside).unwrap().contains("\"d\""), "{out}");
    let Writer(store, allocator) = Writer::with_agents(folder.path(), &["e"]);
    assert_eq!(Vec::from_iter(allocator.agents().map(|(_, name)| name)), ["a", "b", "e"]);
    assert!(matches!(store::repair(&folder), Err(Error::Locked { .. })));
    drop(store);
    assert_eq!(fairshard(&["repair", path], b""), sound(3));
}

#[test]
fn a_directory_that_is_not_there_is_not_made_by_a_repair() {
    let folder = tempfile::tempdir().unwrap();
    let missing = folder.path().join("slip");
    assert!(matches!(store::repair(&missing), Err(Error::Io { .. })) && !missing.exists());
}

#[cfg(unix)]
#[test]
fn removing_the_lock_lets_nobody_else_in() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::with_agents(folder.path(), &["a"]);
    fs::remove_file(folder.path().join("lock")).unwrap();
    assert!(matches!(Store::open(&folder, Config::default()), Err(Error::Locked { .. })));
    writer.add("b").unwrap();
    drop(writer);
    assert_eq!(store::inspect(&folder).unwrap().last_good, 2);
}

#[cfg(unix)]
#[test]
fn a_directory_that_is_replaced_while_open_takes_no_change_and_the_new_one_is_left_alone() {
    let copy: fn(&Path, &Path) = |from, to| _ = fs::copy(from, to).unwrap();
    let link: fn(&Path, &Path) = |from, to| fs::hard_link(from, to).unwrap();
    for (duplicate, is_whole_state) in [(copy, false), (copy, true), (link, true), (link, false)] {
        let scratch = tempfile::tempdir().unwrap();
        let [folder, moved] = ["state", "moved"].map(|name| scratch.path().join(name));
        let mut writer = Writer::with_agents(&folder, &["a", "b"]);
        fs::rename(&folder, &moved).and_then(|()| fs::create_dir(&folder)).unwrap();
        for file in contents(&moved).keys() {
            duplicate(file, &folder.join(file.file_name().unwrap()));
        }
        if is_whole_state {
            writer.1 = writer.1.clone();
        }
        let error = writer.add("c").unwrap_err().to_string();
        assert!(error.ends_with("the directory was removed or replaced while it was open"));
        drop(writer);
        assert!(contents(&folder).len() == 4 && store::inspect(&folder).unwrap().damage.is_none());
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_is_replaced_while_open_fails_the_next_change_and_closing() {
    for name in [JOURNAL, "progress"] {
        for is_closing in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let mut writer = Writer::with_agents(folder.path(), &["a", "b"]);
            let [file, copy] = [name, "copy"].map(|name| folder.path().join(name));
            fs::copy(&file, &copy).and_then(|_| fs::rename(&copy, &file)).unwrap();
            let outcome = if is_closing { writer.0.close() } else { writer.add("c") };
            let error = outcome.unwrap_err().to_string();
            assert!(error.contains(name) && error.contains("removed or replaced"), "{error}");
        }
    }
}
