//! Reads a snapshot or a state directory, and tells when it has changed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fairshard::{Allocator, store};

/// It differs once its file has been written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    path: PathBuf,
    bytes: u64,
    modified: Option<SystemTime>,
}

pub fn read(path: &Path) -> Result<Allocator, String> {
    if path.is_dir() {
        return store::peek(path).map_err(|error| error.to_string());
    }
    let restored =
        File::open(path).map_err(Into::into).and_then(|file| Allocator::restore(file, 1));
    restored.map_err(|error| format!("{}: {error}", path.display()))
}

/// A stamp for the file, or for each that is in the directory.
pub fn stamp(path: &Path) -> Vec<Stamp> {
    let paths = match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => vec![path.to_owned()],
    };
    let of_file = |path: PathBuf| {
        let metadata = path.metadata().ok()?;
        Some(Stamp { path, bytes: metadata.len(), modified: metadata.modified().ok() })
    };
    let mut stamps: Vec<_> = paths.into_iter().filter_map(of_file).collect();
    stamps.sort_unstable();
    stamps
}
