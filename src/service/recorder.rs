//! Moves the allocator's recorded lines to a writer.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Error;
use crate::Allocator;

#[derive(Default)]
pub(super) enum Recorder {
    #[default]
    Off,
    On(Box<dyn Write + Send>),
    Failed(Error),
}

impl Recorder {
    pub fn start(allocator: &mut Allocator, log: Box<dyn Write + Send>) -> Self {
        allocator.start_recording();
        Self::On(log)
    }

    /// Starts a log that follows a snapshot, and so holds nothing from before it.
    pub fn restart(&mut self, allocator: &mut Allocator, log: Box<dyn Write + Send>) {
        // A failure has been traced, and must not keep the next log from starting.
        drop(self.stop(allocator));
        *self = Self::start(allocator, log);
        allocator.take_recording();
    }

    /// Writes and flushes the lines since the last time.
    pub fn drain(&mut self, allocator: &mut Allocator) {
        let Self::On(log) = self else { return };
        let lines = allocator.take_recording();
        if lines.is_empty() {
            return;
        }
        let write = || log.write_all(lines.as_bytes()).and_then(|()| log.flush());
        match catch_unwind(AssertUnwindSafe(write)) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.fail(allocator, error.into()),
            Err(panic) => self.fail(allocator, Error::from_panic(panic)),
        }
    }

    /// The log so far does not lead to the allocator that is there now.
    pub fn lose_track(&mut self, allocator: &mut Allocator) {
        if matches!(self, Self::On(_)) {
            self.fail(allocator, io::Error::other("a closure replaced the allocator").into());
        }
    }

    /// Ends the recording, and says whether it is whole.
    pub fn stop(&mut self, allocator: &mut Allocator) -> Result<(), Error> {
        self.drain(allocator);
        match std::mem::take(self) {
            Self::Off => {}
            Self::On(_) => allocator.stop_recording(),
            Self::Failed(error) => return Err(error),
        }
        Ok(())
    }

    /// A log with a gap would replay wrongly, so nothing is written after a failure.
    fn fail(&mut self, allocator: &mut Allocator, error: Error) {
        tracing::error!(%error, "the recording has ended");
        allocator.stop_recording();
        *self = Self::Failed(error);
    }
}
