//! All that is particular to directories of an earlier format.
//!
//! Format 1 has no file `progress`. Its snapshots and records are those of format 2, and only the
//! title of its journals differs. So a journal of format 2 shows that there must be such a file, and
//! keeps out a release that would not write to it.

use super::files::{Files, Listing, Name};
use super::journal::Journal;
use super::progress::{Progress, ProgressFile};
use super::{Error, FORMAT, record};

/// How far a directory without the file `progress` must have got, as its other files show.
pub(super) fn implied_progress(files: &Files, listing: &Listing) -> Result<Progress, Error> {
    for &after in &listing.journals {
        if format_of(files, after)? == Some(FORMAT) {
            return Err(files.missing(Name::Progress));
        }
    }
    // A journal without a snapshot is a loss, unless the very first snapshot was being written.
    let first = listing.journals.first().copied();
    let is_unborn = first == Some(1) && listing.unfinished.contains(&Name::Snapshot(1));
    Ok(Progress { sequence: 0, journal: first.filter(|_| !is_unborn).unwrap_or(0) })
}

/// Begins a journal of this format after change `sequence`, unless `journal` is one already.
pub(super) fn to_current_format(
    files: &Files,
    journal: Journal,
    progress: &mut ProgressFile,
    sequence: u64,
) -> Result<Journal, Error> {
    if format_of(files, journal.after)? == Some(FORMAT) {
        return Ok(journal);
    }
    // If the old journal is empty, the new one takes its name.
    drop(journal);
    let journal = Journal::start(files, sequence)?;
    progress.begin_journal(sequence).map(|()| journal)
}

fn format_of(files: &Files, after: u64) -> Result<Option<u32>, Error> {
    let start = files.read(Name::Journal(after), record::TITLE.len() as u64)?;
    Ok(record::format_of(&start))
}
