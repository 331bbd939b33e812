//! A state directory, in which an allocator survives a crash: a snapshot, and a journal of what
//! followed. `docs/production.md` has the formats.
//!
//! Make calls as usual, [`note`](Store::note) each change, and [`sync`](Store::sync) before you tell
//! anyone of it. The [service](crate::service::Options::store) and `fairshard replay --state` do that
//! for you. A directory that has lost a change is refused, until you [`repair`] it.
//!
//! ```
//! use fairshard::store::Store;
//! use fairshard::{AgentSpec, Config};
//!
//! # let directory = tempfile::tempdir()?;
//! let (mut store, mut allocator) = Store::open(&directory, Config::default())?;
//! allocator.add_agent(AgentSpec::new("n1", "gpu:{g0,g1}".parse()?))?;
//! assert_eq!(store.note(&mut allocator), 1);
//! store.sync()?;
//!
//! drop((store, allocator)); // Or the process is killed.
//! let (store, allocator) = Store::open(&directory, Config::default())?;
//! assert_eq!((store.sequence(), allocator.agent_count()), (1, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod directory;
mod disk;
mod error;
mod files;
mod fold;
mod journal;
#[cfg(any(test, fuzzing, fairshard_loom))]
#[doc(hidden)]
pub mod memory;
mod peek;
mod progress;
mod record;
mod recover;
mod repair;
#[cfg(all(test, not(fairshard_loom)))]
mod tests;
mod upgrade;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::directory::Directory;
use self::disk::Disk;
pub use self::error::Error;
use self::files::{Files, Name};
use self::fold::Fold;
use self::journal::Journal;
pub use self::peek::peek;
use self::progress::{Progress, ProgressFile};
use self::recover::{Recovered, Survey};
pub use self::repair::{Inspection, inspect, repair};
use crate::{Allocator, Config};

/// The format of the directories that this release writes. `upgrade` has the earlier ones.
const FORMAT: u32 = 2;

/// Below this size a journal is read in milliseconds, and is not worth a new snapshot.
const SMALL_JOURNAL: u64 = 1 << 20;

/// A byte of journal takes about twice as long to recover as a byte of snapshot. Folding at this
/// fraction of the snapshot leaves room for what is written while the fold runs.
const JOURNALS_PER_SNAPSHOT: u64 = 4;

/// An open state directory. No other process can open it until this is dropped, which waits for a
/// fold that is under way but does not [`sync`](Self::sync).
pub struct Store {
    files: Files,
    progress: ProgressFile,
    /// The journal that is being written. A new directory has none.
    journal: Option<Journal>,
    /// The size of the newest snapshot, and of the journals after it.
    snapshot_bytes: u64,
    journal_bytes: u64,
    torn: Option<TornRecord>,
    fold_after: Option<u64>,
    fold: Option<Fold>,

    sequence: u64,
    /// What has been noted and not synced: perhaps a whole state, and then the lines of the changes
    /// that followed.
    unsynced_state: Option<(u64, Vec<u8>)>,
    unsynced_lines: String,
    next_fold: Option<NextFold>,
    /// Tells the allocator that is being followed from any other.
    token: Arc<()>,
    failure: Option<Error>,
    is_closed: bool,
}

/// What opening has taken off the end of the journal.
struct TornRecord {
    bytes: u64,
    kept_in: PathBuf,
}

/// A fold that the next sync will start.
struct NextFold {
    /// The allocator as of change `sequence`.
    copy: Box<Allocator>,
    sequence: u64,
    /// How much of the unsynced lines leads up to that change, and so belongs in the old journal.
    line_bytes: usize,
}

impl Store {
    /// Opens a state directory, and returns the allocator as of the last change that was synced.
    ///
    /// A directory that is missing or empty gives a new allocator with `config`. If a stored one has
    /// other settings, it is [configured](Allocator::configure), and that change is synced. A directory
    /// that has lost a synced change fails with [`Error::Damaged`].
    pub fn open(directory: impl AsRef<Path>, config: Config) -> Result<(Self, Allocator), Error> {
        let disk = Arc::new(Directory::make_and_lock(directory.as_ref())?);
        let (mut store, mut allocator) = Self::open_on(disk, config.clone())?;
        if store.sequence > 0 {
            allocator.configure(config).map_err(Error::Settings)?;
            store.note(&mut allocator);
            store.sync()?;
        }
        Ok((store, allocator))
    }

    /// As [`open`](Self::open), where a stored allocator keeps its settings, and a new one has the
    /// defaults. It runs on so many [shards](Config::shards).
    pub fn open_with_stored_settings(
        directory: impl AsRef<Path>,
        shards: usize,
    ) -> Result<(Self, Allocator), Error> {
        let disk = Arc::new(Directory::make_and_lock(directory.as_ref())?);
        Self::open_on(disk, Config::default().shards(shards))
    }

    /// Only a new allocator gets more of `config` than its shards.
    fn open_on(disk: Arc<dyn Disk>, config: Config) -> Result<(Self, Allocator), Error> {
        let files = Files::new(disk);
        let survey = Survey::of(&files, config.shards)?;
        survey.damage.map_or(Ok(()), Err)?;
        let open_progress = match survey.progress {
            Some(_) => ProgressFile::resume,
            None => ProgressFile::create,
        };
        let Some(found) = survey.found else {
            let progress = open_progress(&files, Progress::default())?;
            files.remove_all_but(|_| false)?;
            let mut allocator = Allocator::new(config);
            allocator.recorder.sequence = Some(0);
            return Ok((Self::new(files, progress), allocator));
        };
        // The names that a killed process left are synced before any file that they replace goes.
        files.sync_names()?;
        files.remove_all_but(|number| (found.folded..=found.last_journal).contains(&number))?;
        let torn = TornRecord::keep(&files, &found)?;
        let Recovered { mut allocator, sequence, last_journal, .. } = found;
        let journal = Journal::resume(&files, last_journal, found.whole_bytes)?;
        let mut progress = open_progress(&files, Progress { sequence, journal: last_journal })?;
        let journal = upgrade::to_current_format(&files, journal, &mut progress, sequence)?;

        let mut store = Self::new(files, progress);
        (store.journal, store.sequence, store.torn) = (Some(journal), sequence, torn);
        (store.snapshot_bytes, store.journal_bytes) = (found.snapshot_bytes, found.journal_bytes);
        store.follow(&mut allocator);
        Ok((store, *allocator))
    }

    fn new(files: Files, progress: ProgressFile) -> Self {
        Self {
            files,
            progress,
            journal: None,
            snapshot_bytes: 0,
            journal_bytes: 0,
            torn: None,
            fold_after: None,
            fold: None,
            sequence: 0,
            unsynced_state: None,
            unsynced_lines: String::new(),
            next_fold: None,
            token: Arc::new(()),
            failure: None,
            is_closed: false,
        }
    }

    /// Folds the journal into a new snapshot once it has so many bytes. The default is a quarter of
    /// the snapshot, and at least a mebibyte.
    #[doc(hidden)]
    #[must_use]
    pub fn fold_after(mut self, bytes: u64) -> Self {
        self.fold_after = Some(bytes);
        self
    }

    /// The number of the latest change. Changes are numbered from 1, so a new directory has 0.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Takes all calls since the last time as one change, which a crash keeps or loses whole, and
    /// returns the [`sequence`](Self::sequence). It writes nothing.
    ///
    /// If this is not the allocator that it was last given, the change is that allocator's whole
    /// state. That takes as long as a [save](Allocator::save). When the journal has grown enough to be
    /// folded, this takes as long as a clone of the allocator.
    pub fn note(&mut self, allocator: &mut Allocator) -> u64 {
        let journal = allocator.recorder.journal.as_mut();
        match journal.filter(|(_, token)| Arc::ptr_eq(token, &self.token)) {
            Some((lines, _)) if lines.is_empty() => return self.sequence,
            Some((lines, _)) if self.unsynced_lines.is_empty() => {
                std::mem::swap(&mut self.unsynced_lines, lines)
            }
            Some((lines, _)) => self.unsynced_lines.push_str(&std::mem::take(lines)),
            None => {
                let mut state = Vec::new();
                allocator.save(&mut state).expect("a vector takes every write");
                self.unsynced_state = Some((self.sequence + 1, state));
                self.unsynced_lines.clear();
                self.next_fold = None;
                self.follow(allocator);
            }
        }
        self.sequence += 1;
        allocator.recorder.sequence = Some(self.sequence);
        if self.is_fold_due() {
            self.next_fold = Some(NextFold {
                copy: Box::new(allocator.clone()),
                sequence: self.sequence,
                line_bytes: self.unsynced_lines.len(),
            });
        }
        self.sequence
    }

    fn is_fold_due(&self) -> bool {
        let usual = SMALL_JOURNAL.max(self.snapshot_bytes / JOURNALS_PER_SNAPSHOT);
        self.journal_bytes + self.unsynced_lines.len() as u64 >= self.fold_after.unwrap_or(usual)
            && self.fold.as_ref().is_none_or(Fold::is_over)
            && self.next_fold.is_none()
            && self.unsynced_state.is_none()
            && self.failure.is_none()
    }

    fn follow(&mut self, allocator: &mut Allocator) {
        self.token = Arc::new(());
        allocator.recorder.journal = Some((String::new(), self.token.clone()));
        allocator.recorder.sequence = Some(self.sequence);
    }

    #[cfg(feature = "service")]
    pub(crate) fn would_be_replaced_by(&self, allocator: &Allocator) -> bool {
        let is_followed = |(_, token): &(_, _)| Arc::ptr_eq(token, &self.token);
        self.sequence > 0 && !allocator.recorder.journal.as_ref().is_some_and(is_followed)
    }

    /// How many bytes opening has taken off the end of the journal, as a [torn
    /// record](Self::torn_record).
    pub fn dropped_bytes(&self) -> u64 {
        self.torn.as_ref().map_or(0, |torn| torn.bytes)
    }

    /// The file in which opening has kept a torn last record, if it found one. That is normal after a
    /// crash. The record's sync never ended, so nobody was told of its changes.
    pub fn torn_record(&self) -> Option<&Path> {
        self.torn.as_ref().map(|torn| &*torn.kept_in)
    }

    /// Stops an allocator from keeping lines for a store that will take no more.
    #[cfg(feature = "service")]
    pub(crate) fn stop_following(allocator: &mut Allocator) {
        (allocator.recorder.journal, allocator.recorder.sequence) = (None, None);
    }

    /// The size of what has been noted and not synced.
    #[doc(hidden)]
    pub fn unsynced_bytes(&self) -> usize {
        self.unsynced_lines.len() + self.unsynced_state.as_ref().map_or(0, |(_, state)| state.len())
    }

    /// Writes the changes that have been noted, and waits until the disk has them.
    ///
    /// Once this has failed it always fails, since the allocator is then ahead of the disk. Tell
    /// nobody of those changes, which may or may not be there when the directory is opened again.
    pub fn sync(&mut self) -> Result<(), Error> {
        if self.failure.is_none() {
            self.failure = self.write().err();
        }
        (self.unsynced_state, self.next_fold) = (None, None);
        self.unsynced_lines = String::new();
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Syncs, waits for a fold that is under way, and says whether all has gone well.
    pub fn close(mut self) -> Result<(), Error> {
        self.sync()?;
        self.stop()
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.is_closed = true;
        let (folded, synced) = (self.finish_fold(), self.progress.sync());
        folded.and(synced)?;
        self.journal.as_ref().map_or(Ok(()), Journal::check_in_place)
    }

    fn write(&mut self) -> Result<(), Error> {
        // A fold removes unfinished files, so no other may be made beside it.
        if self.unsynced_state.is_some() || self.fold.as_ref().is_some_and(Fold::is_over) {
            self.finish_fold()?;
        }
        if let Some((sequence, state)) = self.unsynced_state.take() {
            // The journal comes first, so that a snapshot without one is a sign of damage.
            self.journal = Some(Journal::start(&self.files, sequence)?);
            self.files.put(Name::Snapshot(sequence), &state)?;
            self.progress.begin_journal(sequence)?;
            self.files.remove_all_but(|number| number == sequence)?;
            (self.snapshot_bytes, self.journal_bytes) = (state.len() as u64, 0);
        }
        let lines = std::mem::take(&mut self.unsynced_lines);
        let Some(NextFold { copy, sequence, line_bytes }) = self.next_fold.take() else {
            return self.append(self.sequence, &lines);
        };
        let (before, after) = lines.split_at(line_bytes);
        self.append(sequence, before)?;
        (self.journal, self.journal_bytes) = (Some(Journal::start(&self.files, sequence)?), 0);
        self.progress.begin_journal(sequence)?;
        self.append(self.sequence, after)?;
        self.fold = Some(Fold::start(self.files.clone(), copy, sequence)?);
        Ok(())
    }

    /// Stores the lines of the changes up to `sequence`, if there are any.
    fn append(&mut self, sequence: u64, lines: &str) -> Result<(), Error> {
        let Some(journal) = self.journal.as_mut().filter(|_| !lines.is_empty()) else {
            return Ok(());
        };
        self.journal_bytes += journal.append(sequence, lines)?;
        self.progress.reach(sequence)
    }

    fn finish_fold(&mut self) -> Result<(), Error> {
        if let Some(fold) = self.fold.take() {
            self.snapshot_bytes = fold.finish()?;
        }
        Ok(())
    }
}

impl TornRecord {
    /// Copies what follows the last whole record aside, before the journal is cut there.
    fn keep(files: &Files, found: &Recovered) -> Result<Option<Self>, Error> {
        if found.rest_bytes == 0 {
            return Ok(None);
        }
        let kept_in = files.copy_aside(Name::Journal(found.last_journal), found.whole_bytes)?;
        tracing::warn!(?kept_in, bytes = found.rest_bytes, "a torn last record is set aside");
        Ok(Some(Self { bytes: found.rest_bytes, kept_in }))
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if !self.is_closed
            && let Err(error) = self.stop()
        {
            tracing::error!(%error, "the state directory was not closed cleanly");
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("sequence", &self.sequence).finish_non_exhaustive()
    }
}
