//! A real directory: locking it, and noticing when its path has come to lead elsewhere.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::Error;
use super::disk::{Appender, Disk};

/// A directory, locked for as long as this lives.
pub(super) struct Directory {
    path: PathBuf,
    identity: Identity,
    _locks: Vec<Lock>,
}

impl Directory {
    /// Makes the directory if it is missing, and locks it.
    pub fn make_and_lock(path: &Path) -> Result<Self, Error> {
        let make = || {
            let absolute = std::path::absolute(path)?;
            let missing = absolute.ancestors().take_while(|folder| !folder.exists()).count();
            fs::create_dir_all(&absolute)?;
            absolute.ancestors().skip(1).take(missing).try_for_each(sync_folder)
        };
        make().map_err(|error| Error::io("open", path, error))?;
        Self::lock(path)
    }

    pub fn lock(given: &Path) -> Result<Self, Error> {
        let failure = |error| Error::io("open", given, error);
        // The process may change its working directory later.
        let path = std::path::absolute(given).map_err(failure)?;
        let identity = Identity::of(&path.metadata().map_err(failure)?);
        let lock = |file: File| match file.try_lock() {
            Ok(()) => Ok(Lock(file)),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { directory: path.clone() }),
            Err(TryLockError::Error(error)) => Err(Error::io("lock", given, error)),
        };
        // A lock on the directory itself outlasts the removal of any file. The file `lock` is for
        // systems that have no such lock, and it is the only one that format 1's writers take.
        let mut locks = Vec::new();
        if cfg!(unix) {
            locks.push(lock(File::open(path.join(".")).map_err(failure)?)?);
        }
        let file = File::options().create(true).append(true).open(path.join("lock"));
        locks.push(lock(file.map_err(failure)?)?);
        Ok(Self { path, identity, _locks: locks })
    }

    /// The path of a file that is about to be changed. Whatever has taken the directory's place is
    /// not locked, and must be left alone.
    fn path_to_change(&self, name: &str) -> io::Result<PathBuf> {
        self.check_in_place().map(|()| self.path.join(name))
    }
}

struct Lock(File);

/// Closing the file is not enough while a forked child still has a copy of it.
impl Drop for Lock {
    fn drop(&mut self) {
        drop(self.0.unlock());
    }
}

/// Tells a file or a directory that is open from any other that takes its name.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    device: u64,
    inode: u64,
}

impl Identity {
    #[cfg(unix)]
    fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { device: metadata.dev(), inode: metadata.ino() }
    }

    /// The standard library has these numbers only on Unix. Elsewhere only a removal is noticed.
    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self { device: 0, inode: 0 }
    }

    fn check_is_at(self, path: &Path, what: &str) -> io::Result<()> {
        match path.metadata() {
            Ok(metadata) if Self::of(&metadata) == self => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Err(io::Error::other(format!("{what} was removed or replaced while it was open"))),
        }
    }
}

/// Only Unix can sync a directory, and only there is it needed.
fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

impl Disk for Directory {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.path.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(File::open(self.path.join(name))?))
    }

    fn append(&self, name: &str, length: u64) -> io::Result<Box<dyn Appender>> {
        let path = self.path_to_change(name)?;
        let mut file = File::options().create(true).write(true).truncate(false).open(path)?;
        file.set_len(length)?;
        file.seek(io::SeekFrom::End(0))?;
        Ok(Box::new(OpenFile { identity: Identity::of(&file.metadata()?), file }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path_to_change(from)?, self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path_to_change(name)?)
    }

    fn sync_names(&self) -> io::Result<()> {
        sync_folder(&self.path)
    }

    fn check_in_place(&self) -> io::Result<()> {
        self.identity.check_is_at(&self.path, "the directory")
    }
}

struct OpenFile {
    file: File,
    identity: Identity,
}

impl Appender for OpenFile {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)
    }

    fn overwrite_start(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.rewind()?;
        self.file.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn cut(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    fn check_is_at(&self, path: &Path) -> io::Result<()> {
        self.identity.check_is_at(path, "the file")
    }
}
