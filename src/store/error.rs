//! Why a state directory cannot be opened or written.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

/// Why a state directory cannot be opened or written.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another process, or another [`Store`](super::Store), has it open.
    #[error("the state directory {} is in use by another allocator", directory.display())]
    #[non_exhaustive]
    Locked {
        /// The directory.
        directory: PathBuf,
    },
    /// A file is missing, or was changed after it was written. Nothing has been overwritten, and
    /// [`inspect`](super::inspect) says how much is good.
    #[error("{} is damaged at byte {offset}: {cause}", file.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        file: PathBuf,
        /// Where the record that is at fault starts.
        offset: u64,
        /// What is wrong with it.
        cause: String,
    },
    /// A later release wrote this file, in a format that this one does not know.
    #[error("{} has a format that is newer than this release's", file.display())]
    #[non_exhaustive]
    NewerFormat {
        /// The file.
        file: PathBuf,
    },
    /// The settings given cannot be applied to what is stored. Nothing has changed.
    #[error("cannot apply the settings: {0}")]
    Settings(crate::Error),
    /// Reading, writing or syncing has failed, or what was being written has been removed or replaced.
    #[error("cannot {action} {}: {cause}", file.display())]
    #[non_exhaustive]
    Io {
        /// What was tried, in words that may change.
        action: &'static str,
        /// The file, or the directory.
        file: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
}

impl Error {
    pub(super) fn io(action: &'static str, file: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { action, file: file.into(), cause: Arc::new(cause) }
    }
}
