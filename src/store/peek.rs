//! Reading a directory that another process may be writing, with no lock and no change.
//!
//! The files are copied into memory, and recovered from there. `progress` is copied first, so it never
//! asks for more than the journals hold. The others are all opened before any is read, so a fold that
//! then removes them does no harm. A copy may still catch the writer between two steps, so a fault
//! counts only if the next copy is the same.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Error;
use super::disk::{Appender, Disk};
use super::files::{Files, Name};
use super::recover::Survey;
use crate::Allocator;

/// A busy writer never gives the same copy twice, and does not spoil so many in a row.
const MOST_COPIES: usize = 10;

/// The allocator in a state directory, as of the last change that was written. Another process may
/// have the directory open: this takes no lock and writes nothing.
///
/// It takes as long as opening does, and fails if the directory holds no state or is damaged. The
/// last change may be one that its writer has yet to sync.
///
/// ```
/// use fairshard::store::{self, Store};
/// use fairshard::{AgentSpec, Config};
///
/// # let directory = tempfile::tempdir()?;
/// let (mut store, mut allocator) = Store::open(&directory, Config::default())?;
/// allocator.add_agent(AgentSpec::new("n1", "gpu:8".parse()?))?;
/// store.note(&mut allocator);
/// store.sync()?;
/// assert_eq!(store::peek(&directory)?.agent_count(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn peek(directory: impl AsRef<Path>) -> Result<Allocator, Error> {
    let (path, mut last, mut copies) = (directory.as_ref(), None, 0);
    loop {
        let copy = Copied::of(path).map(Arc::new);
        let outcome = copy.clone().and_then(recover);
        copies += 1;
        let copy = copy.ok();
        if outcome.is_ok() || copies == MOST_COPIES || copy.is_some() && copy == last {
            return outcome;
        }
        last = copy;
    }
}

fn recover(copy: Arc<Copied>) -> Result<Allocator, Error> {
    let survey = Survey::of(&Files::new(copy.clone()), 1)?;
    survey.damage.map_or(Ok(()), Err)?;
    let (mut allocator, sequence) = match survey.found {
        Some(found) => (*found.allocator, found.sequence),
        None if survey.listing.has_progress => (Allocator::default(), 0),
        None => {
            return Err(Error::io(
                "read",
                &copy.path,
                io::Error::other("it is not a state directory"),
            ));
        }
    };
    allocator.recorder.sequence = Some(sequence);
    Ok(allocator)
}

/// The store's files in a directory, by name.
#[derive(PartialEq)]
struct Copied {
    path: PathBuf,
    files: BTreeMap<String, Arc<[u8]>>,
}

impl Copied {
    fn of(path: &Path) -> Result<Self, Error> {
        let unreadable = |name: &str, error| Error::io("read", path.join(name), error);
        let (progress, mut files) = (Name::Progress.to_string(), BTreeMap::new());
        match fs::read(path.join(&progress)) {
            Ok(bytes) => _ = files.insert(progress, bytes.into()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(unreadable(&progress, error)),
        }
        let entries = path.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut opened = Vec::new();
        for entry in entries.map_err(|error| Error::io("list", path, error))? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if Name::parse(&name).is_some_and(|name| name != Name::Progress) {
                opened.push((
                    File::open(entry.path()).map_err(|error| unreadable(&name, error))?,
                    name,
                ));
            }
        }
        for (mut file, name) in opened {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map_err(|error| unreadable(&name, error))?;
            files.insert(name, bytes.into());
        }
        Ok(Self { path: path.into(), files })
    }
}

impl Disk for Copied {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.files.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(Cursor::new(self.files.get(name).ok_or(io::ErrorKind::NotFound)?.clone())))
    }

    fn append(&self, _: &str, _: u64) -> io::Result<Box<dyn Appender>> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn sync_names(&self) -> io::Result<()> {
        Ok(())
    }

    fn check_in_place(&self) -> io::Result<()> {
        Ok(())
    }
}
