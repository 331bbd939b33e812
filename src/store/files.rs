//! The files of a state directory: their names, and writing them so that a crash leaves no half.

use std::fmt;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use super::disk::{Appender, Disk};
use super::{Error, record};

/// A large file is synced in steps of this size. One large sync would hold up the journal's own on
/// many file systems.
const STEP_BYTES: usize = 4 << 20;

/// A file is written under its name with this ending, and then renamed.
const UNFINISHED: &str = ".new";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    /// The state after so many changes.
    Snapshot(u64),
    /// What followed so many changes.
    Journal(u64),
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let sequence =
            text.split_once('-')?.1.parse().ok().filter(|&sequence| sequence < 1 << 62)?;
        [Self::Snapshot(sequence), Self::Journal(sequence)]
            .into_iter()
            .find(|name| name.to_string() == text)
    }

    pub fn sequence(self) -> u64 {
        let (Self::Snapshot(sequence) | Self::Journal(sequence)) = self;
        sequence
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot(sequence) => write!(f, "snapshot-{sequence:020}"),
            Self::Journal(sequence) => write!(f, "journal-{sequence:020}"),
        }
    }
}

#[derive(Clone)]
pub(super) struct Files(Arc<dyn Disk>);

impl Files {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    pub fn path(&self, name: Name) -> PathBuf {
        self.0.path().join(name.to_string())
    }

    fn list(&self) -> Result<Vec<String>, Error> {
        self.0.list().map_err(|error| Error::io("list", self.0.path(), error))
    }

    /// The snapshots and then the journals, each in order. Other files are not the store's.
    pub fn names(&self) -> Result<Vec<Name>, Error> {
        let mut names: Vec<_> = self.list()?.iter().filter_map(|name| Name::parse(name)).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub fn open(&self, name: Name) -> Result<Box<dyn Read>, Error> {
        self.0.read(&name.to_string()).map_err(|error| Error::io("read", self.path(name), error))
    }

    /// Writes a file that is afterwards either whole or missing, whatever happens.
    pub fn put(&self, name: Name, bytes: &[u8]) -> Result<Box<dyn Appender>, Error> {
        let put = || -> io::Result<_> {
            let unfinished = format!("{name}{UNFINISHED}");
            let mut file = self.0.append(&unfinished, 0)?;
            bytes
                .chunks(STEP_BYTES)
                .try_for_each(|step| file.append(step).and_then(|()| file.sync()))?;
            self.0.rename(&unfinished, &name.to_string())?;
            self.0.sync_names().map(|()| file)
        };
        put().map_err(|error| Error::io("write", self.path(name), error))
    }

    pub fn start_journal(&self, after: u64) -> Result<Journal, Error> {
        let name = Name::Journal(after);
        Ok(Journal {
            file: self.put(name, record::TITLE.as_bytes())?,
            path: self.path(name),
            synced_bytes: record::TITLE.len() as u64,
        })
    }

    /// Opens a journal after its whole records. A process that was killed may have left those, or the
    /// names of files, unsynced.
    pub fn resume_journal(&self, after: u64, whole_bytes: u64) -> Result<Journal, Error> {
        let (name, path) = (Name::Journal(after), self.path(Name::Journal(after)));
        let resume = || -> io::Result<_> {
            let mut file = self.0.append(&name.to_string(), whole_bytes)?;
            file.sync().and_then(|()| self.0.sync_names()).map(|()| file)
        };
        Ok(Journal {
            file: resume().map_err(|error| Error::io("write", &path, error))?,
            path,
            synced_bytes: whole_bytes,
        })
    }

    /// Removes the store's other files, finished or not.
    pub fn remove_all_but(&self, is_kept: impl Fn(Name) -> bool) -> Result<(), Error> {
        let is_unwanted = |file: &String| match file.strip_suffix(UNFINISHED) {
            Some(unfinished) => Name::parse(unfinished).is_some(),
            None => Name::parse(file).is_some_and(|name| !is_kept(name)),
        };
        for file in self.list()?.into_iter().filter(is_unwanted) {
            self.0
                .remove(&file)
                .map_err(|error| Error::io("remove", self.0.path().join(&file), error))?;
        }
        self.0.sync_names().map_err(|error| Error::io("sync", self.0.path(), error))
    }
}

/// The journal that is being written.
pub(super) struct Journal {
    file: Box<dyn Appender>,
    path: PathBuf,
    synced_bytes: u64,
}

impl Journal {
    /// Writes and syncs one record, with the changes up to `sequence`. Returns its size.
    pub fn append(&mut self, sequence: u64, lines: &str) -> Result<u64, Error> {
        let record = record::write(sequence, lines);
        if let Err(error) = self.file.append(record.as_bytes()).and_then(|()| self.file.sync()) {
            // After a failed sync the record may still read back from memory, and never reach the disk.
            drop(self.file.cut(self.synced_bytes));
            return Err(Error::io("write", &self.path, error));
        }
        self.synced_bytes += record.len() as u64;
        Ok(record.len() as u64)
    }
}
