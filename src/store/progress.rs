//! The file `progress`, which says how far the directory has got. Snapshots and journals that do not
//! reach so far have lost something, however sound they look.
//!
//! It is rewritten after each sync of the journal, and before anyone is told, so it never runs ahead
//! of the disk. That write is not synced, since a second sync would halve the rate of calls. A kill
//! does not lose it. A power failure may, and the file then only asks for less than there is. It is
//! synced on opening, when a journal is begun, and on stopping.

use super::disk::Appender;
use super::files::{Files, Name, SEQUENCE_END};
use super::{Error, FORMAT};

const TITLE_START: &str = "# fairshard progress ";

/// No sound file is as long as this, which is also the smallest sector.
const MOST_BYTES: u64 = 512;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Progress {
    /// The latest change that is known to be synced.
    pub sequence: u64,
    /// The newest journal that is known to be in use, or 0 before the first.
    pub journal: u64,
}

impl Progress {
    /// Its fields have a fixed width, so that it can be rewritten in place.
    fn to_text(self) -> String {
        let Self { sequence, journal } = self;
        let fields =
            format!("{TITLE_START}{FORMAT}\nchange {sequence:020}\njournal {journal:020}\n");
        format!("{fields}crc {:08x}\n", crc32fast::hash(fields.as_bytes()))
    }

    pub fn read(files: &Files) -> Result<Self, Error> {
        let bytes = files.read(Name::Progress, MOST_BYTES)?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |start: &str| {
            let number = text.lines().find_map(|line| line.strip_prefix(start))?;
            number.parse().ok().filter(|&number: &u64| number < SEQUENCE_END)
        };
        if field(TITLE_START).is_some_and(|format| format > FORMAT.into()) {
            return Err(Error::NewerFormat { file: files.path(Name::Progress) });
        }
        let fields = field("change ").zip(field("journal "));
        let progress = fields.map(|(sequence, journal)| Self { sequence, journal });
        progress.filter(|progress| progress.to_text() == text).ok_or_else(|| {
            files.damage(Name::Progress, 0, "it is cut short, or its checksum does not match")
        })
    }
}

/// The file `progress`, open for writing.
pub(super) struct ProgressFile {
    files: Files,
    file: Box<dyn Appender>,
    progress: Progress,
}

impl ProgressFile {
    pub fn create(files: &Files, progress: Progress) -> Result<Self, Error> {
        let file = files.put(Name::Progress, progress.to_text().as_bytes())?;
        Ok(Self { files: files.clone(), file, progress })
    }

    /// Takes over a sound file, which needs no room on the disk.
    pub fn resume(files: &Files, progress: Progress) -> Result<Self, Error> {
        let file = files.resume(Name::Progress, progress.to_text().len() as u64)?;
        let mut this = Self { files: files.clone(), file, progress };
        this.sync().map(|()| this)
    }

    /// Says that the changes up to `sequence` are synced. This outlasts a kill.
    pub fn reach(&mut self, sequence: u64) -> Result<(), Error> {
        self.progress.sequence = sequence;
        self.write(|_| Ok(()))
    }

    /// Says that the journal after change `after` is in use. This outlasts a power failure.
    pub fn begin_journal(&mut self, after: u64) -> Result<(), Error> {
        self.progress = Progress { sequence: after, journal: after };
        self.sync()
    }

    /// Makes all that has been said outlast a power failure.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.write(|file| file.sync())
    }

    fn write(
        &mut self,
        then: impl FnOnce(&mut dyn Appender) -> std::io::Result<()>,
    ) -> Result<(), Error> {
        (self.file.overwrite_start(self.progress.to_text().as_bytes()))
            .and_then(|()| then(&mut *self.file))
            .and_then(|()| self.files.check_in_place(Name::Progress, &*self.file))
            .map_err(|error| Error::io("write", self.files.path(Name::Progress), error))
    }
}
