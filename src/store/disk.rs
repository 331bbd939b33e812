//! The few things that a store asks of a file system, so that tests can make each of them fail.

use std::io::{self, Read};
use std::path::Path;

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
    /// Fails unless the path still leads to the directory that was opened.
    fn check_in_place(&self) -> io::Result<()>;
}

pub(super) trait Appender: Send + Sync {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Replaces the first bytes, after which nothing may be appended. They lie within one sector,
    /// so a crash leaves either the old ones or the new.
    fn overwrite_start(&mut self, bytes: &[u8]) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
    fn cut(&mut self, length: u64) -> io::Result<()>;
    /// Fails unless `path` still leads to this file.
    fn check_is_at(&self, path: &Path) -> io::Result<()>;
}
