//! Reading a directory as far as it is sound, and judging whether that is all. Nothing here writes.

use std::fmt::Display;
use std::io::Read;

use super::files::{Files, Listing, Name, SEQUENCE_END};
use super::progress::Progress;
use super::record::{self, Found};
use super::{Error, FORMAT, upgrade};
use crate::api::Event;
use crate::log::{Caller, parse_recorded};
use crate::{Allocator, SnapshotError};

/// What a directory holds.
pub(super) struct Survey {
    pub listing: Listing,
    /// What the file `progress` says, if it is there and sound.
    pub progress: Option<Progress>,
    /// The state as of the last good change, unless there is no sound snapshot.
    pub found: Option<Recovered>,
    /// The first fault. With one, the allocator in `found` may hold part of a further record.
    pub damage: Option<Error>,
}

pub(super) struct Recovered {
    /// It is boxed, since each move of it would otherwise take much of a small stack.
    pub allocator: Box<Allocator>,
    /// The changes that the snapshot holds, and those that the allocator does.
    pub folded: u64,
    pub sequence: u64,
    /// The last journal that was read, and its bytes up to the last good change and after it. Not even
    /// a title is whole if the journal is missing or does not start with one.
    pub last_journal: u64,
    pub whole_bytes: u64,
    pub rest_bytes: u64,
    pub snapshot_bytes: u64,
    pub journal_bytes: u64,
}

impl Survey {
    /// Fails only if a file cannot be read or has a newer format, so that nothing can be said.
    pub fn of(files: &Files, shards: usize) -> Result<Self, Error> {
        let mut this = Self { listing: files.list()?, progress: None, found: None, damage: None };
        let required = if this.listing.has_progress {
            this.progress = this.unless_damaged(Progress::read(files))?;
            this.progress
        } else {
            this.unless_damaged(upgrade::implied_progress(files, &this.listing))?
        };
        let required = required.unwrap_or_default();
        let journals = journals_in_use(files, &this.listing, required)?;

        // An older snapshot is still there if a fold was cut short, and may stand in for a damaged one.
        for folded in this.listing.snapshots.clone().into_iter().rev() {
            let restored = Recovered::from_snapshot(files, folded, shards);
            if let Some(mut found) = this.unless_damaged(restored)? {
                let later = &journals[journals.partition_point(|&after| after < folded)..];
                let applied = found.apply_journals(files, later);
                this.unless_damaged(applied.and_then(|()| found.check_reaches(files, required)))?;
                return Ok(Self { found: Some(found), ..this });
            }
        }
        let first = journals.first().copied().unwrap_or(required.journal);
        if !journals.is_empty() || required != Progress::default() {
            this.damage.get_or_insert(files.missing(Name::Snapshot(first)));
        }
        Ok(this)
    }

    /// Notes damage, and passes any other failure on.
    fn unless_damaged<T>(&mut self, outcome: Result<T, Error>) -> Result<Option<T>, Error> {
        match outcome {
            Err(damage @ Error::Damaged { .. }) => {
                self.damage.get_or_insert(damage);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

/// A journal is made just before it comes into use, so a crash may have left an empty one that follows
/// nothing. These are the others.
fn journals_in_use(
    files: &Files,
    listing: &Listing,
    required: Progress,
) -> Result<Vec<u64>, Error> {
    let mut journals = listing.journals.clone();
    if let Some(&last) = journals.last()
        && last > required.journal
        && !listing.snapshots.contains(&last)
    {
        let start = files.read(Name::Journal(last), record::TITLE.len() as u64 + 1)?;
        let is_known = matches!(record::format_of(&start), Some(1..=FORMAT));
        journals.pop_if(|_| is_known && start.len() == record::TITLE.len());
    }
    Ok(journals)
}

impl Recovered {
    fn from_snapshot(files: &Files, folded: u64, shards: usize) -> Result<Self, Error> {
        let name = Name::Snapshot(folded);
        let mut snapshot = files.open(name)?.take(u64::MAX);
        let allocator = Allocator::restore(&mut snapshot, shards).map_err(|error| match error {
            SnapshotError::Io(error) => Error::io("read", files.path(name), error),
            SnapshotError::Newer(_) => Error::NewerFormat { file: files.path(name) },
            other => files.damage(name, 0, other),
        })?;
        Ok(Self {
            allocator: Box::new(allocator),
            folded,
            sequence: folded,
            last_journal: folded,
            whole_bytes: 0,
            rest_bytes: 0,
            snapshot_bytes: u64::MAX - snapshot.limit(),
            journal_bytes: 0,
        })
    }

    /// Damage just after the last good change.
    fn damage(&self, files: &Files, cause: impl Display) -> Error {
        files.damage(Name::Journal(self.last_journal), self.whole_bytes, cause)
    }

    fn apply_journals(&mut self, files: &Files, journals: &[u64]) -> Result<(), Error> {
        if journals.first() != Some(&self.folded) {
            return Err(files.missing(Name::Journal(self.folded)));
        }
        for &after in journals {
            if after != self.sequence {
                let last = self.sequence;
                let cause = format_args!(
                    "it ends with change {last}, and the next journal follows change {after}"
                );
                return Err(self.damage(files, cause));
            }
            if self.rest_bytes > 0 {
                return Err(self.damage(files, "it has bytes after its last record"));
            }
            self.apply_journal(files, after)?;
        }
        Ok(())
    }

    fn check_reaches(&self, files: &Files, required: Progress) -> Result<(), Error> {
        let (found, stored) = (self.sequence, required.sequence);
        if self.last_journal < required.journal && found >= required.journal {
            return Err(files.missing(Name::Journal(required.journal)));
        }
        if found >= stored {
            return Ok(());
        }
        let fault = match self.rest_bytes {
            0 => "the journal ends",
            _ => "a record is cut short or changed",
        };
        let cause = format_args!("{fault} after change {found}, but change {stored} was stored");
        Err(self.damage(files, cause))
    }

    /// Applies a journal's records, up to its end or to a torn last one.
    fn apply_journal(&mut self, files: &Files, after: u64) -> Result<(), Error> {
        let bytes = files.read(Name::Journal(after), u64::MAX)?;
        (self.last_journal, self.whole_bytes, self.rest_bytes) = (after, 0, bytes.len() as u64);
        match record::format_of(&bytes) {
            Some(1..=FORMAT) => self.pass(record::TITLE.len()),
            Some(1..) => return Err(Error::NewerFormat { file: files.path(Name::Journal(after)) }),
            _ => return Err(self.damage(files, "it does not start as a journal does")),
        }
        while self.rest_bytes > 0 {
            match record::read(&bytes[self.whole_bytes as usize..]) {
                Found::Record { sequence, lines, bytes }
                    if (self.sequence + 1..SEQUENCE_END).contains(&sequence) =>
                {
                    let applied = lines.lines().try_for_each(|line| self.apply_line(line));
                    applied.map_err(|error| self.damage(files, error))?;
                    self.sequence = sequence;
                    self.pass(bytes);
                }
                Found::Record { .. } => {
                    return Err(self.damage(files, "the record is out of order"));
                }
                Found::Damage(cause) => return Err(self.damage(files, cause)),
                Found::Torn => break,
            }
        }
        Ok(())
    }

    /// Counts the journal's next bytes as good.
    fn pass(&mut self, bytes: usize) {
        self.whole_bytes += bytes as u64;
        self.journal_bytes += bytes as u64;
        self.rest_bytes -= bytes as u64;
    }

    fn apply_line(&mut self, line: &str) -> crate::Result<()> {
        match parse_recorded(line)? {
            Event::Allocate { decisions: None } | Event::Place { decisions: None } => {
                Err(crate::Error::invalid("no journal has such a line"))
            }
            event => Caller { allocator: &mut self.allocator }.call(event).map(drop),
        }
    }
}
