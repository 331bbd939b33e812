//! The folders of `src` depend on each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each layer may name only those in earlier rows.
const LAYERS: [&[&str]; 10] = [
    &["resources", "shards"],
    &["api"],
    &["cluster"],
    &["fairness"],
    &["offers", "placement"],
    &["allocator"],
    &["snapshot", "swarm"],
    &["log"],
    &["store"],
    &["service"],
];

/// These are built on the layers, and nothing names them.
const OUTERMOST: [&str; 2] = ["simulate", "cli"];

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The code of a file, without its comments.
fn code_of(file: &Path) -> String {
    let text = std::fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

#[test]
fn no_layer_names_one_beside_or_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let known = || LAYERS.iter().copied().flatten().chain(&OUTERMOST);
    for folder in root.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|p| p.is_dir())
    {
        assert!(
            known().chain(&["sync"]).any(|name| folder.ends_with(name)),
            "{folder:?} has no layer"
        );
    }
    for (row, names) in LAYERS.iter().enumerate() {
        for name in *names {
            let not_below = LAYERS[row..].iter().copied().flatten().chain(&OUTERMOST);
            let barred = Vec::from_iter(not_below.filter(|other| *other != name));
            for file in sources(&root.join(name)) {
                let code = code_of(&file);
                let mut words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
                let names_facade = words.any(|word| word == "Allocator");
                assert!(
                    !names_facade || !barred.contains(&&"allocator"),
                    "{file:?} names Allocator"
                );
                for other in &barred {
                    let forms = ["crate::", "crate::{", "super::super::"]
                        .map(|from| format!("{from}{other}::"));
                    assert!(
                        !forms.iter().any(|form| code.contains(form)),
                        "{file:?} names {other}"
                    );
                }
            }
        }
    }
}

/// The floors of `src/placement`, in the same way.
const FLOORS: [&[&str]; 7] = [
    &["model"],
    &["bookings"],
    &["plan"],
    &["book", "evict"],
    &["apply"],
    &["round"],
    &["explain", "saved"],
];

fn placement() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/placement")
}

#[test]
fn no_floor_of_placement_names_one_beside_or_above_it() {
    for entry in placement().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = entry.file_name().unwrap().to_str().unwrap();
        if name == "mod.rs" {
            continue;
        }
        let row = FLOORS.iter().position(|row| row.contains(&name));
        let not_below = FLOORS[row.unwrap_or_else(|| panic!("{name} has no floor"))..].concat();
        for file in sources(&entry) {
            let (code, inside) = (code_of(&file), file.strip_prefix(&entry).unwrap());
            let depth = inside.iter().count() + usize::from(!inside.ends_with("mod.rs"));
            for from in ["placement::".to_owned(), "super::".repeat(depth)] {
                for rest in code.split(&from).skip(1) {
                    // A name that is no floor would come through `placement`'s own exports.
                    let named = rest.split([':', ';']).next().unwrap();
                    let is_below = FLOORS.concat().contains(&named) && !not_below.contains(&named);
                    assert!(is_below || named == name, "{file:?} names {named}");
                }
            }
        }
    }
}

#[test]
fn no_type_of_placement_has_methods_in_more_than_five_files() {
    let mut files = BTreeMap::<_, BTreeSet<_>>::new();
    for file in sources(&placement()) {
        let floor = file.strip_prefix(placement()).unwrap().iter().next().unwrap().to_owned();
        for line in code_of(&file).lines().filter(|line| line.starts_with("impl")) {
            let (_, header) = line.split_once(' ').unwrap();
            let name = header.rsplit(" for ").next().unwrap().split(['<', ' ']).next().unwrap();
            files.entry((floor.clone(), name.to_owned())).or_default().insert(file.clone());
        }
    }
    assert!(files.contains_key(&("model".into(), "Model".into())));
    for (name, files) in files {
        assert!(files.len() <= 5, "{name:?} has methods in {files:?}");
    }
}
