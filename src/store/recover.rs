//! Building an allocator from a snapshot and the journals after it. Nothing here writes.

use std::fmt::Display;
use std::io::{self, Read};

use super::Error;
use super::files::{Files, Name};
use super::record::{self, Found};
use crate::api::Event;
use crate::log::{Caller, parse_recorded};
use crate::{Allocator, SnapshotError};

pub(super) struct Recovered {
    pub allocator: Allocator,
    /// The changes that the snapshot holds, and those that the allocator does.
    pub folded: u64,
    pub sequence: u64,
    /// The last journal, and how much of it comes before any torn record.
    pub last_journal: u64,
    pub whole_bytes: u64,
    pub torn_bytes: u64,
    pub snapshot_bytes: u64,
    pub journal_bytes: u64,
}

/// All that the directory holds, unless it is new.
pub(super) fn newest(files: &Files, shards: usize) -> Result<Option<Recovered>, Error> {
    let names = files.names()?;
    let folded =
        names.iter().rfind(|name| matches!(name, Name::Snapshot(_))).map(|name| name.sequence());
    let mut journals = journals_from(&names, folded.unwrap_or(0));
    // A journal is made just before its snapshot, so a crash may have left an empty one that follows
    // nothing.
    if let Some(&last) = journals.last().filter(|&&last| Some(last) != folded)
        && read(files, Name::Journal(last))? == record::TITLE.as_bytes()
        && (folded.is_some() || journals.len() == 1)
    {
        journals.pop();
    }
    match (folded, journals.first()) {
        (Some(folded), _) => recover(files, folded, &journals, shards).map(Some),
        (None, Some(&first)) => Err(damage(files, Name::Snapshot(first), 0, "it is missing")),
        (None, None) => Ok(None),
    }
}

/// The allocator after change number `sequence`, at which a journal ends.
pub(super) fn up_to(files: &Files, folded: u64, sequence: u64) -> Result<Allocator, Error> {
    let mut journals = journals_from(&files.names()?, folded);
    journals.retain(|&after| after < sequence);
    let found = recover(files, folded, &journals, 1)?;
    match found.sequence == sequence {
        true => Ok(found.allocator),
        false => Err(damage(
            files,
            Name::Journal(found.last_journal),
            found.whole_bytes,
            "a record is lost",
        )),
    }
}

fn journals_from(names: &[Name], first: u64) -> Vec<u64> {
    names.iter().filter(|&&name| name >= Name::Journal(first)).map(|name| name.sequence()).collect()
}

fn damage(files: &Files, name: Name, offset: u64, cause: impl Display) -> Error {
    Error::Damaged { file: files.path(name), offset, cause: cause.to_string() }
}

fn read(files: &Files, name: Name) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    files
        .open(name)?
        .read_to_end(&mut bytes)
        .map_err(|error| Error::io("read", files.path(name), error))?;
    Ok(bytes)
}

fn recover(
    files: &Files,
    folded: u64,
    journals: &[u64],
    shards: usize,
) -> Result<Recovered, Error> {
    if journals.first() != Some(&folded) {
        return Err(damage(files, Name::Journal(folded), 0, "it is missing"));
    }
    let name = Name::Snapshot(folded);
    let mut snapshot = files.open(name)?.take(u64::MAX);
    let allocator = Allocator::restore(&mut snapshot, shards).map_err(|error| match error {
        SnapshotError::Io(error) => Error::io("read", files.path(name), error),
        SnapshotError::Newer(_) => Error::NewerFormat { file: files.path(name) },
        other => damage(files, name, 0, other),
    })?;
    let mut found = Recovered {
        allocator,
        folded,
        sequence: folded,
        last_journal: folded,
        whole_bytes: 0,
        torn_bytes: 0,
        snapshot_bytes: u64::MAX - snapshot.limit(),
        journal_bytes: 0,
    };
    for &after in journals {
        if after != found.sequence {
            let cause = format_args!(
                "it ends with change {}, and the next journal follows change {after}",
                found.sequence
            );
            return Err(damage(files, Name::Journal(found.last_journal), found.whole_bytes, cause));
        }
        found.apply_journal(files, after)?;
    }
    Ok(found)
}

impl Recovered {
    fn apply_journal(&mut self, files: &Files, after: u64) -> Result<(), Error> {
        let (name, bytes) = (Name::Journal(after), read(files, Name::Journal(after))?);
        if !bytes.starts_with(record::TITLE.as_bytes()) {
            return Err(match version_of(&bytes) {
                Some(2..) => Error::NewerFormat { file: files.path(name) },
                _ => damage(files, name, 0, "it does not start as a journal does"),
            });
        }
        let mut offset = record::TITLE.len();
        while offset < bytes.len() {
            let here = |cause: &dyn Display| damage(files, name, offset as u64, cause);
            match record::read(&bytes[offset..]) {
                Found::Record { sequence, lines, bytes }
                    if (self.sequence + 1..1 << 62).contains(&sequence) =>
                {
                    lines
                        .lines()
                        .try_for_each(|line| self.apply_line(line))
                        .map_err(|error| here(&error))?;
                    (self.sequence, offset) = (sequence, offset + bytes);
                }
                Found::Record { .. } => return Err(here(&"the record is out of order")),
                Found::Damage(cause) => return Err(here(&cause)),
                Found::Torn => {
                    tracing::warn!(file = ?files.path(name), offset, "a torn last record is dropped");
                    break;
                }
            }
        }
        (self.last_journal, self.whole_bytes) = (after, offset as u64);
        self.journal_bytes += offset as u64;
        self.torn_bytes += (bytes.len() - offset) as u64;
        Ok(())
    }

    fn apply_line(&mut self, line: &str) -> crate::Result<()> {
        match parse_recorded(line)? {
            Event::Allocate { decisions: None }
            | Event::Place { decisions: None }
            | Event::Configure(_) => Err(crate::Error::invalid("no journal has such a line")),
            event => Caller { allocator: &mut self.allocator }.call(event).map(drop),
        }
    }
}

fn version_of(journal: &[u8]) -> Option<u32> {
    let title = io::BufRead::lines(journal).next()?.ok()?;
    title
        .strip_prefix(record::TITLE.trim_end_matches(|c: char| c.is_ascii_digit() || c == '\n'))?
        .parse()
        .ok()
}
