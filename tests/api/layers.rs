//! The folders of `src` depend on each other in one direction only.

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
