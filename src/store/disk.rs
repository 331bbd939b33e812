//! The few things that a store asks of a file system, so that tests can make each of them fail.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::Error;

/// One directory. Nothing is safe from a crash until it has been synced, names included.
pub(super) trait Disk: Send + Sync {
    fn path(&self) -> &Path;
    fn list(&self) -> io::Result<Vec<String>>;
    fn read(&self, name: &str) -> io::Result<Box<dyn Read>>;
    /// Opens a file to write at its end, after making it or cutting it to `length`.
    fn append(&self, name: &str, length: u64) -> io::Result<Box<dyn Appender>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_names(&self) -> io::Result<()>;
}

pub(super) trait Appender: Send + Sync {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
    fn cut(&mut self, length: u64) -> io::Result<()>;
}

/// A real directory, locked for as long as this lives.
pub(super) struct Directory {
    path: PathBuf,
    lock: File,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Self, Error> {
        let failure = |error| Error::io("open", path, error);
        // The process may change its working directory later.
        let absolute = std::path::absolute(path).map_err(failure)?;
        let missing = absolute.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(&absolute).map_err(failure)?;
        absolute.ancestors().skip(1).take(missing).try_for_each(sync_folder).map_err(failure)?;
        let lock = File::options()
            .create(true)
            .append(true)
            .open(absolute.join("lock"))
            .map_err(failure)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: absolute, lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked { directory: absolute }),
            Err(TryLockError::Error(error)) => Err(Error::io("lock", path, error)),
        }
    }
}

/// Closing the file is not enough while a forked child still has a copy of it.
impl Drop for Directory {
    fn drop(&mut self) {
        drop(self.lock.unlock());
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
        let mut file =
            File::options().create(true).write(true).truncate(false).open(self.path.join(name))?;
        file.set_len(length)?;
        io::Seek::seek(&mut file, io::SeekFrom::End(0))?;
        Ok(Box::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        sync_folder(&self.path)
    }
}

impl Appender for File {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }

    fn cut(&mut self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }
}
