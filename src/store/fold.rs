//! Folding journals into a new snapshot, on a thread of its own.
//!
//! The thread never sees the live allocator, so it holds up no call. It recovers an allocator of its
//! own from files that are no longer written, saves that, and removes those files.

use std::io;
use std::sync::Arc;

use super::files::{Files, Name};
use super::{Error, recover};
use crate::sync::thread;

pub(super) struct Fold {
    /// The changes that the new snapshot holds.
    pub sequence: u64,
    thread: thread::JoinHandle<Result<u64, Error>>,
    /// The thread holds the other copy until it ends, however it does.
    running: Arc<()>,
    files: Files,
}

impl Fold {
    /// Starts to make the snapshot at `sequence` from that at `folded`.
    pub fn start(files: Files, folded: u64, sequence: u64) -> Result<Self, Error> {
        let (running, own) = (Arc::new(()), files.clone());
        let held = running.clone();
        let fold = move || {
            let (_held, mut state) = (held, Vec::new());
            recover::up_to(&own, folded, sequence)?
                .save(&mut state)
                .expect("a vector takes every write");
            own.put(Name::Snapshot(sequence), &state)?;
            own.remove_all_but(|name| name.sequence() >= sequence)?;
            Ok(state.len() as u64)
        };
        match thread::Builder::new().name("fairshard-fold".into()).spawn(fold) {
            Ok(thread) => Ok(Self { sequence, thread, running, files }),
            Err(error) => {
                Err(Error::io("start a thread for", files.path(Name::Snapshot(sequence)), error))
            }
        }
    }

    pub fn is_over(&self) -> bool {
        Arc::strong_count(&self.running) == 1
    }

    /// Waits for the new snapshot, and returns its size.
    pub fn finish(self) -> Result<u64, Error> {
        let path = self.files.path(Name::Snapshot(self.sequence));
        self.thread.join().unwrap_or_else(|_| {
            Err(Error::io("write", path, io::Error::other("a panic in fairshard")))
        })
    }
}
