//! A state directory, in which an allocator survives a crash: a snapshot, and a journal of what
//! followed. `docs/production.md` has the formats.
//!
//! Make calls as usual, [`note`](Store::note) each change, and [`sync`](Store::sync) before you tell
//! anyone of it. The [service](crate::service::Options::store) and `fairshard replay --state` do that
//! for you.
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

mod disk;
mod error;
mod files;
mod fold;
#[cfg(any(test, fuzzing, fairshard_loom))]
#[doc(hidden)]
pub mod memory;
mod record;
mod recover;
#[cfg(all(test, not(fairshard_loom)))]
mod tests;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use self::disk::{Directory, Disk};
pub use self::error::Error;
use self::files::{Files, Journal, Name};
use self::fold::Fold;
use crate::{Allocator, Config};

/// Below this size a journal is read in milliseconds, and is not worth a new snapshot.
const SMALL_JOURNAL: u64 = 1 << 20;

/// A byte of journal takes about twice as long to recover as a byte of snapshot. Folding at this
/// fraction of the snapshot leaves room for what is written while the fold runs.
const JOURNALS_PER_SNAPSHOT: u64 = 8;

/// An open state directory. No other process can open it until this is dropped, which waits for a
/// fold that is under way but does not [`sync`](Self::sync).
pub struct Store {
    files: Files,
    /// The journal that is being written. A new directory has none.
    journal: Option<Journal>,
    /// The changes that the newest snapshot holds, its size, and the size of the journals after it.
    folded: u64,
    snapshot_bytes: u64,
    journal_bytes: u64,
    /// The size of the torn record that opening has dropped.
    dropped_bytes: u64,
    fold_after: Option<u64>,
    fold: Option<Fold>,

    sequence: u64,
    /// What has been noted and not synced: perhaps a whole state, and then the lines of the changes
    /// that followed.
    unsynced_state: Option<(u64, Vec<u8>)>,
    unsynced_lines: String,
    /// Tells the allocator that is being followed from any other.
    token: Arc<()>,
    failure: Option<Error>,
}

impl Store {
    /// Opens a state directory, and returns the allocator as of the last change that was synced.
    ///
    /// A directory that is missing or empty gives a new allocator with `config`. Otherwise the stored
    /// settings stand, and only the [shards](Config::shards) are taken from `config`.
    pub fn open(directory: impl AsRef<Path>, config: Config) -> Result<(Self, Allocator), Error> {
        Self::open_on(Arc::new(Directory::lock(directory.as_ref())?), config)
    }

    fn open_on(disk: Arc<dyn Disk>, config: Config) -> Result<(Self, Allocator), Error> {
        let files = Files::new(disk);
        let mut store = Self {
            files: files.clone(),
            journal: None,
            folded: 0,
            snapshot_bytes: 0,
            journal_bytes: 0,
            dropped_bytes: 0,
            fold_after: None,
            fold: None,
            sequence: 0,
            unsynced_state: None,
            unsynced_lines: String::new(),
            token: Arc::new(()),
            failure: None,
        };
        let Some(found) = recover::newest(&files, config.shards)? else {
            files.remove_all_but(|_| false)?;
            let mut allocator = Allocator::new(config);
            allocator.recorder.sequence = Some(0);
            return Ok((store, allocator));
        };
        let mut allocator = found.allocator;
        if config.on_threads_of(allocator.config()) != *allocator.config() {
            tracing::warn!(
                "the state directory has other settings than those given, and keeps its own"
            );
        }
        store.journal = Some(files.resume_journal(found.last_journal, found.whole_bytes)?);
        files.remove_all_but(|name| {
            (found.folded..=found.last_journal).contains(&name.sequence())
        })?;
        (store.folded, store.sequence, store.dropped_bytes) =
            (found.folded, found.sequence, found.torn_bytes);
        (store.snapshot_bytes, store.journal_bytes) = (found.snapshot_bytes, found.journal_bytes);
        store.follow(&mut allocator);
        Ok((store, allocator))
    }

    /// Folds the journal into a new snapshot once it has so many bytes. The default is an eighth of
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
    /// state. That takes as long as a [save](Allocator::save).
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
                self.follow(allocator);
            }
        }
        self.sequence += 1;
        allocator.recorder.sequence = Some(self.sequence);
        self.sequence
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

    /// How many bytes opening has dropped from the end of the journal, as a torn record. That is
    /// normal after a crash. After a clean stop it means damage, and that changes are lost.
    pub fn dropped_bytes(&self) -> u64 {
        self.dropped_bytes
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
        self.unsynced_state = None;
        self.unsynced_lines = String::new();
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Syncs, waits for a fold that is under way, and says whether all has gone well.
    pub fn close(mut self) -> Result<(), Error> {
        self.sync()?;
        self.finish_fold()
    }

    fn write(&mut self) -> Result<(), Error> {
        // A fold reads the files that a whole state replaces.
        if self.unsynced_state.is_some() || self.fold.as_ref().is_some_and(Fold::is_over) {
            self.finish_fold()?;
        }
        if let Some((sequence, state)) = self.unsynced_state.take() {
            // The journal comes first, so that a snapshot without one is a sign of damage.
            self.journal = Some(self.files.start_journal(sequence)?);
            self.files.put(Name::Snapshot(sequence), &state)?;
            self.files.remove_all_but(|name| name.sequence() == sequence)?;
            (self.folded, self.snapshot_bytes, self.journal_bytes) =
                (sequence, state.len() as u64, 0);
        }
        let Some(journal) = self.journal.as_mut().filter(|_| !self.unsynced_lines.is_empty())
        else {
            return Ok(());
        };
        self.journal_bytes += journal.append(self.sequence, &self.unsynced_lines)?;
        let usual = SMALL_JOURNAL.max(self.snapshot_bytes / JOURNALS_PER_SNAPSHOT);
        if self.fold.is_none() && self.journal_bytes >= self.fold_after.unwrap_or(usual) {
            (self.journal, self.journal_bytes) =
                (Some(self.files.start_journal(self.sequence)?), 0);
            self.fold = Some(Fold::start(self.files.clone(), self.folded, self.sequence)?);
        }
        Ok(())
    }

    fn finish_fold(&mut self) -> Result<(), Error> {
        if let Some(fold) = self.fold.take() {
            (self.folded, self.snapshot_bytes) = (fold.sequence, fold.finish()?);
        }
        Ok(())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Err(error) = self.finish_fold() {
            tracing::error!(%error, "the journal was not folded");
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("sequence", &self.sequence).finish_non_exhaustive()
    }
}
