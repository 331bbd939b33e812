//! Snapshot files: a header that says what the body is and whether it is whole, and the body.

mod body;
mod restore;
mod streamed;

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::Allocator;

const MAGIC: &[u8; 8] = b"FAIRSHRD";
const VERSION: u32 = 4;
/// The magic, the version, the body's length and the body's CRC-32, all little-endian.
const HEADER_BYTES: usize = 8 + 4 + 8 + 4;

/// A body is written in pieces of this size.
const BUFFER_BYTES: usize = 1 << 16;

/// Why a snapshot was not restored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    /// Reading failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It does not start as a snapshot does.
    #[error("this is not a fairshard snapshot")]
    Foreign,
    /// A later release wrote it, in this version of the format.
    #[error("the snapshot has format version {0}, which is newer than this release's {VERSION}")]
    Newer(u32),
    /// Its end is missing.
    #[error("the snapshot is cut short")]
    Truncated,
    /// It was changed after it was written.
    #[error("the snapshot is corrupt: {0}")]
    Corrupt(String),
}

impl Allocator {
    /// Writes the whole state. Every later release can [restore](Self::restore) it.
    pub fn save(&self, mut writer: impl Write) -> io::Result<()> {
        let mut bytes = Vec::new();
        let header = self.save_with_blank_header(&mut bytes)?;
        bytes[..HEADER_BYTES].copy_from_slice(&header);
        writer.write_all(&bytes)?;
        writer.flush()
    }

    /// [Saves](Self::save) to a file atomically: whatever happens, the path holds either the old
    /// file or the new one, whole. If the path is a symbolic link, its target is written. A pipe or
    /// a device is never replaced: the snapshot is written into it, and a pipe waits for its reader.
    pub fn save_to_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return self.save(File::options().write(true).open(path)?);
        }
        let mut file = AtomicWriteFile::open(target_of(path)?)?;
        let header = self.save_with_blank_header(&mut file)?;
        file.rewind()?;
        file.write_all(&header)?;
        file.commit()
    }

    /// Writes a snapshot without holding it in memory. The header depends on the body, so its place is
    /// left blank, and the caller must put the returned bytes there.
    pub(crate) fn save_with_blank_header(&self, mut writer: impl Write) -> io::Result<Vec<u8>> {
        writer.write_all(&[0; HEADER_BYTES])?;
        let mut summed = Summed { writer, length: 0, checksum: crc32fast::Hasher::new() };
        let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, &mut summed);
        body::write(self, &mut buffered)?;
        buffered.into_inner()?;
        let (length, checksum) = (summed.length, summed.checksum.finalize());
        Ok([MAGIC, &VERSION.to_le_bytes()[..], &length.to_le_bytes(), &checksum.to_le_bytes()]
            .concat())
    }

    /// Reads a snapshot to its end, and goes on from there on so many [shards](crate::Config::shards).
    /// Ids stay valid, and all later results are as they would have been.
    pub fn restore(mut reader: impl Read, shards: usize) -> Result<Self, SnapshotError> {
        let mut read = |bytes: u64| {
            let mut buffer = Vec::new();
            reader.by_ref().take(bytes).read_to_end(&mut buffer).map(|_| buffer)
        };
        let header = read(HEADER_BYTES as u64)?;
        if !header.iter().zip(MAGIC).all(|(found, expected)| found == expected) {
            return Err(SnapshotError::Foreign);
        }
        let field = |at: usize, bytes: usize| {
            let field = header.get(at..at + bytes).ok_or(SnapshotError::Truncated)?;
            Ok::<_, SnapshotError>(
                field.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)),
            )
        };
        let corrupt = |cause: &dyn std::fmt::Display| SnapshotError::Corrupt(cause.to_string());
        match field(8, 4)? as u32 {
            // Each version has only added fields, so one reader takes them all.
            1..=VERSION => {}
            0 => return Err(corrupt(&"there is no format version 0")),
            newer => return Err(SnapshotError::Newer(newer)),
        }
        let (length, checksum) = (field(12, 8)?, field(20, 4)?);
        let body = read(length.saturating_add(1))?;
        if (body.len() as u64) < length {
            return Err(SnapshotError::Truncated);
        }
        if body.len() as u64 > length || u64::from(crc32fast::hash(&body)) != checksum {
            return Err(corrupt(&"its length or checksum does not match"));
        }
        let parsed = serde_json::from_slice(&body).map_err(|error| corrupt(&error))?;
        drop(body);
        restore::restore(parsed, shards).map_err(|error| corrupt(&error))
    }
}

/// Passes bytes on, and keeps their length and checksum.
struct Summed<W> {
    writer: W,
    length: u64,
    checksum: crc32fast::Hasher,
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.writer.write(bytes)?;
        self.length += written as u64;
        self.checksum.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }
}

/// Follows symbolic links, to a file that need not exist yet.
fn target_of(path: &Path) -> io::Result<PathBuf> {
    // Linux follows no more than this many.
    const LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path = path.parent().unwrap_or(&path).join(target);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}
