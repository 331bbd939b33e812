//! The files of a state directory: their names, and writing them so that a crash leaves no half.

use std::fmt::{self, Display};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use super::Error;
use super::disk::{Appender, Disk};

/// A large file is synced in steps of this size. One large sync would hold up the journal's own on
/// many file systems.
const STEP_BYTES: usize = 4 << 20;

/// A file is written under its name with this ending, and then renamed.
const UNFINISHED: &str = ".new";

/// Starts the name of a file that is kept for the operator. The store never removes such a file.
const ASIDE: &str = "aside-";

/// Every sequence number is below this, so that counting on from one cannot overflow.
pub(super) const SEQUENCE_END: u64 = 1 << 62;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Name {
    /// The state after so many changes.
    Snapshot(u64),
    /// What followed so many changes.
    Journal(u64),
    /// How far the directory has got.
    Progress,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let number = text.split_once('-').and_then(|(_, number)| number.parse().ok());
        let numbered = number.filter(|&number| number < SEQUENCE_END).into_iter();
        numbered
            .flat_map(|number| [Self::Snapshot(number), Self::Journal(number)])
            .chain([Self::Progress])
            .find(|name| name.to_string() == text)
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot(sequence) => write!(f, "snapshot-{sequence:020}"),
            Self::Journal(sequence) => write!(f, "journal-{sequence:020}"),
            Self::Progress => f.write_str("progress"),
        }
    }
}

/// The store's own files in a directory. Snapshots and journals are given by their numbers, in order.
#[derive(Default)]
pub(super) struct Listing {
    pub snapshots: Vec<u64>,
    pub journals: Vec<u64>,
    pub has_progress: bool,
    pub unfinished: Vec<Name>,
}

#[derive(Clone)]
pub(super) struct Files(Arc<dyn Disk>);

impl Files {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self(disk)
    }

    pub fn path(&self, name: impl Display) -> PathBuf {
        self.0.path().join(name.to_string())
    }

    pub fn damage(&self, name: Name, offset: u64, cause: impl Display) -> Error {
        Error::Damaged { file: self.path(name), offset, cause: cause.to_string() }
    }

    pub fn missing(&self, name: Name) -> Error {
        self.damage(name, 0, "it is missing")
    }

    fn all_names(&self) -> Result<Vec<String>, Error> {
        self.0.list().map_err(|error| Error::io("list", self.0.path(), error))
    }

    pub fn list(&self) -> Result<Listing, Error> {
        let mut listing = Listing::default();
        for text in self.all_names()? {
            listing.unfinished.extend(text.strip_suffix(UNFINISHED).and_then(Name::parse));
            match Name::parse(&text) {
                Some(Name::Snapshot(number)) => listing.snapshots.push(number),
                Some(Name::Journal(number)) => listing.journals.push(number),
                Some(Name::Progress) => listing.has_progress = true,
                None => {}
            }
        }
        listing.snapshots.sort_unstable();
        listing.journals.sort_unstable();
        Ok(listing)
    }

    pub fn open(&self, name: Name) -> Result<Box<dyn Read>, Error> {
        self.0.read(&name.to_string()).map_err(|error| Error::io("read", self.path(name), error))
    }

    /// A file's bytes, but no more than `most`.
    pub fn read(&self, name: Name, most: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        let outcome = self.open(name)?.take(most).read_to_end(&mut bytes);
        outcome.map(|_| bytes).map_err(|error| Error::io("read", self.path(name), error))
    }

    /// Opens a file after its first `length` bytes, and drops the rest. A process that was killed may
    /// have left those bytes, or the names of files, unsynced.
    pub fn resume(&self, name: Name, length: u64) -> Result<Box<dyn Appender>, Error> {
        let resume = || {
            let mut file = self.0.append(&name.to_string(), length)?;
            file.sync().and_then(|()| self.0.sync_names()).map(|()| file)
        };
        resume().map_err(|error| Error::io("write", self.path(name), error))
    }

    /// Writes a file that is afterwards either whole or missing, whatever happens.
    pub fn put(&self, name: impl Display, bytes: &[u8]) -> Result<Box<dyn Appender>, Error> {
        self.put_with(name, |file| file.write_all(bytes)).map(|file| file.appender)
    }

    /// Like [`put`](Self::put), with the contents that `write` gives it.
    pub fn put_with(
        &self,
        name: impl Display,
        write: impl FnOnce(&mut NewFile) -> io::Result<()>,
    ) -> Result<NewFile, Error> {
        let unfinished = format!("{name}{UNFINISHED}");
        let put = || {
            let mut file = NewFile { appender: self.0.append(&unfinished, 0)?, bytes: 0 };
            write(&mut file)?;
            file.appender.sync()?;
            self.0.rename(&unfinished, &name.to_string())?;
            self.0.sync_names().map(|()| file)
        };
        put().map_err(|error| {
            // The disk may well be full, and half a file would keep it so.
            drop(self.0.remove(&unfinished));
            Error::io("write", self.path(&name), error)
        })
    }

    /// Removes unfinished files, and the snapshots and journals whose numbers are not to be kept.
    pub fn remove_all_but(&self, is_kept: impl Fn(u64) -> bool) -> Result<(), Error> {
        let Listing { snapshots, journals, unfinished, .. } = self.list()?;
        let snapshots = snapshots.into_iter().filter(|&at| !is_kept(at)).map(Name::Snapshot);
        let journals = journals.into_iter().filter(|&at| !is_kept(at)).map(Name::Journal);
        let unfinished = unfinished.iter().map(|name| format!("{name}{UNFINISHED}"));
        for file in unfinished.chain(snapshots.chain(journals).map(|name| name.to_string())) {
            self.0.remove(&file).map_err(|error| Error::io("remove", self.path(&file), error))?;
        }
        self.sync_names()
    }

    pub fn sync_names(&self) -> Result<(), Error> {
        self.0.sync_names().map_err(|error| Error::io("sync", self.0.path(), error))
    }

    /// Fails unless whoever opens the directory next would find `file` under `name`.
    pub fn check_in_place(&self, name: Name, file: &dyn Appender) -> io::Result<()> {
        self.0.check_in_place().and_then(|()| file.check_is_at(&self.path(name)))
    }

    /// A name that no file has yet, under which to keep all or part of the file `name`.
    fn name_aside(&self, name: Name) -> Result<String, Error> {
        let taken = self.all_names()?;
        let mut names = (1_u64..).map(|number| format!("{ASIDE}{number}-{name}"));
        Ok(names.find(|name| !taken.contains(name)).expect("the numbers outlast the files"))
    }

    /// Takes a file out of use, and returns where it is kept.
    pub fn move_aside(&self, name: Name) -> Result<PathBuf, Error> {
        let aside = self.name_aside(name)?;
        let moved = self.0.rename(&name.to_string(), &aside);
        moved.map_err(|error| Error::io("set aside", self.path(name), error))?;
        self.sync_names().map(|()| self.path(aside))
    }

    /// Keeps a copy of a file from `offset` on, and returns where.
    pub fn copy_aside(&self, name: Name, offset: u64) -> Result<PathBuf, Error> {
        let (aside, mut source) = (self.name_aside(name)?, self.open(name)?);
        self.put_with(&aside, |file| {
            io::copy(&mut source.by_ref().take(offset), &mut io::sink())?;
            io::copy(&mut source, file).map(drop)
        })?;
        Ok(self.path(aside))
    }
}

/// A file that is being [put](Files::put_with).
pub(super) struct NewFile {
    pub appender: Box<dyn Appender>,
    pub bytes: u64,
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let rest_of_step = STEP_BYTES - (self.bytes % STEP_BYTES as u64) as usize;
        let length = bytes.len().min(rest_of_step);
        self.appender.append(&bytes[..length])?;
        self.bytes += length as u64;
        if length == rest_of_step {
            self.appender.sync()?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
