//! Looking at a damaged directory, and going on from its last good change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Error;
use super::directory::Directory;
use super::files::{Files, Name};
use super::journal::Journal;
use super::progress::{Progress, ProgressFile};
use super::recover::Survey;

/// What [`inspect`] or [`repair`] has found in a state directory.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Inspection {
    /// The [`Error::Damaged`] with which it is refused, or none if it opens.
    pub damage: Option<Error>,
    /// The last change that can be recovered, with all before it. It is 0 if no snapshot is sound.
    pub last_good: u64,
    /// The last change that it had stored, unless the file that says so is lost too.
    pub reached: Option<u64>,
    /// The files in which a repair has kept what it took out of use.
    pub set_aside: Vec<PathBuf>,
}

impl Inspection {
    fn of(survey: &Survey) -> Self {
        let last_good = survey.found.as_ref().map_or(0, |found| found.sequence);
        let reached = match survey.damage {
            Some(_) => survey.progress.map(|progress| progress.sequence.max(last_good)),
            None => Some(last_good),
        };
        Self { damage: survey.damage.clone(), last_good, reached, set_aside: Vec::new() }
    }
}

/// Says whether a state directory opens, and if not, how much of it is good. It changes no state.
///
/// It takes as long as opening does. It fails if the directory is missing, is in use, cannot be read
/// or has a newer format.
pub fn inspect(directory: impl AsRef<Path>) -> Result<Inspection, Error> {
    let files = Files::new(Arc::new(Directory::lock(directory.as_ref())?));
    Ok(Inspection::of(&Survey::of(&files, 1)?))
}

/// Makes a damaged directory open again, as of its [last good change](Inspection::last_good), and
/// returns what it found before. A directory that is not damaged is left as it is.
///
/// **Later changes are given up, though callers were told of them,** so compare the allocator with
/// your nodes before you run a round. Their bytes are kept in files whose names start with `aside-`.
/// It fails as [`inspect`] does, or if it cannot write. A repair that was cut short can be run again.
///
/// ```
/// use fairshard::store::{self, Store};
/// use fairshard::{AgentSpec, Config};
///
/// # let directory = tempfile::tempdir()?;
/// let (mut store, mut allocator) = Store::open(&directory, Config::default())?;
/// for name in ["n1", "n2"] {
///     allocator.add_agent(AgentSpec::new(name, "cpus:4".parse()?))?;
///     store.note(&mut allocator);
///     store.sync()?;
/// }
/// store.close()?;
/// std::fs::remove_file(directory.path().join("journal-00000000000000000001"))?;
/// assert!(Store::open(&directory, Config::default()).is_err());
///
/// let found = store::repair(&directory)?;
/// assert_eq!((found.last_good, found.reached), (1, Some(2)));
/// assert_eq!(Store::open(&directory, Config::default())?.1.agent_count(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn repair(directory: impl AsRef<Path>) -> Result<Inspection, Error> {
    repair_files(&Files::new(Arc::new(Directory::lock(directory.as_ref())?)))
}

pub(super) fn repair_files(files: &Files) -> Result<Inspection, Error> {
    let survey = Survey::of(files, 1)?;
    let mut inspection = Inspection::of(&survey);
    let Survey { listing, found, damage: Some(_), .. } = survey else { return Ok(inspection) };
    let set_aside = &mut inspection.set_aside;

    for &after in listing.journals.iter().rev() {
        if found.as_ref().is_none_or(|found| after > found.last_journal) {
            set_aside.push(files.move_aside(Name::Journal(after))?);
        }
    }
    for &folded in &listing.snapshots {
        if found.as_ref().is_none_or(|found| folded > found.folded) {
            set_aside.push(files.move_aside(Name::Snapshot(folded))?);
        }
    }
    let mut progress = Progress::default();
    if let Some(found) = found {
        progress = Progress { sequence: found.sequence, journal: found.last_journal };
        if found.rest_bytes > 0 {
            set_aside.push(files.copy_aside(Name::Journal(found.last_journal), found.whole_bytes)?);
        }
        match found.whole_bytes {
            0 => Journal::start(files, found.last_journal)?,
            whole_bytes => Journal::resume(files, found.last_journal, whole_bytes)?,
        };
    }
    // The old `progress` has kept the directory refused through all the steps before this one.
    if listing.has_progress {
        set_aside.push(files.copy_aside(Name::Progress, 0)?);
    }
    ProgressFile::create(files, progress)?;
    Ok(inspection)
}
