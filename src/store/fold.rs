//! Folding journals into a new snapshot, on a thread of its own.
//!
//! The thread is given a copy of the allocator, so calls wait only while that is made. It writes the
//! snapshot piece by piece, so a fold needs little memory besides the copy.

use std::io;
use std::sync::Arc;

use super::Error;
use super::files::{Files, Name};
use crate::Allocator;
use crate::sync::thread;

pub(super) struct Fold {
    /// The changes that the new snapshot holds.
    sequence: u64,
    thread: thread::JoinHandle<Result<u64, Error>>,
    /// The thread holds the other copy until it ends, however it does.
    running: Arc<()>,
    files: Files,
}

impl Fold {
    /// Starts to save `copy`, which is as of change `sequence`, and then to remove the older files.
    pub fn start(files: Files, copy: Box<Allocator>, sequence: u64) -> Result<Self, Error> {
        let (running, own) = (Arc::new(()), files.clone());
        let held = running.clone();
        let fold = move || {
            let _held = held;
            // This drops the copy before the fold is seen to be over, so there are never two.
            let snapshot = own.put_with(Name::Snapshot(sequence), move |file| {
                let header = copy.save_with_blank_header(&mut *file)?;
                file.appender.overwrite_start(&header)
            })?;
            own.remove_all_but(|number| number >= sequence)?;
            Ok(snapshot.bytes)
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
            // This removes only what the thread has left unfinished.
            drop(self.files.remove_all_but(|_| true));
            Err(Error::io("write", path, io::Error::other("a panic in fairshard")))
        })
    }
}
