//! Writing a journal.

use super::disk::Appender;
use super::files::{Files, Name};
use super::{Error, record};

/// A record up to this size is put together in memory, which saves a system call. A larger one would
/// cost too much memory.
const ONE_WRITE_BYTES: usize = 1 << 16;

/// The journal that is being written.
pub(super) struct Journal {
    files: Files,
    file: Box<dyn Appender>,
    /// The change that it follows.
    pub after: u64,
    synced_bytes: u64,
}

impl Journal {
    pub fn start(files: &Files, after: u64) -> Result<Self, Error> {
        let file = files.put(Name::Journal(after), record::TITLE.as_bytes())?;
        Ok(Self { files: files.clone(), file, after, synced_bytes: record::TITLE.len() as u64 })
    }

    /// Opens a journal after its whole records.
    pub fn resume(files: &Files, after: u64, whole_bytes: u64) -> Result<Self, Error> {
        let file = files.resume(Name::Journal(after), whole_bytes)?;
        Ok(Self { files: files.clone(), file, after, synced_bytes: whole_bytes })
    }

    /// Writes and syncs one record, with the changes up to `sequence`. Returns its size.
    pub fn append(&mut self, sequence: u64, lines: &str) -> Result<u64, Error> {
        let heading = record::heading(sequence, lines);
        let bytes = (heading.len() + lines.len()) as u64;
        let file = &mut self.file;
        let written = match lines.len() <= ONE_WRITE_BYTES {
            true => file.append((heading + lines).as_bytes()),
            false => file.append(heading.as_bytes()).and_then(|()| file.append(lines.as_bytes())),
        };
        if let Err(error) = written.and_then(|()| file.sync()) {
            // After a failed sync the record may still read back from memory, and never reach the disk.
            drop(file.cut(self.synced_bytes));
            return Err(self.failure(error));
        }
        self.synced_bytes += bytes;
        // Writing to a file that has been removed succeeds, so only its name can tell.
        self.check_in_place().map(|()| bytes)
    }

    pub fn check_in_place(&self) -> Result<(), Error> {
        let checked = self.files.check_in_place(Name::Journal(self.after), &*self.file);
        checked.map_err(|error| self.failure(error))
    }

    fn failure(&self, error: std::io::Error) -> Error {
        Error::io("write", self.files.path(Name::Journal(self.after)), error)
    }
}
