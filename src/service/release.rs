//! Answering calls, once what they did is stored.
//!
//! Results, events, names and views are all ways of telling. Each comes after a
//! [`release`](Driver::release) that has succeeded, with no change to the allocator in between.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::driver::Driver;
use super::reply::Reply;
use super::watch::revision;
use super::{End, Error};
use crate::store;

/// The answer to a call. It is given the store's failure, if there has been one.
pub(super) type WaitingAnswer = Box<dyn FnOnce(Option<store::Error>) + Send>;

impl Driver {
    /// Runs a client's closure. The names and the streams are up to date before it hears back.
    pub fn answer<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Self) -> T,
        mut reply: Reply<T>,
    ) {
        if let Some(failure) = &self.failure {
            return reply.send(Err(failure.clone().into()));
        }
        let before = revision(&self.allocator);
        let result = catch_unwind(AssertUnwindSafe(|| work(self))).map_err(Error::from_panic);
        if let Err(error) = &result {
            tracing::error!(%error, "a call panicked");
            self.panics += 1;
            // A panic between the allocator's calls harms nothing. One inside them might have.
            self.allocator.check_invariants().expect("a panic left the allocator whole");
            self.run_soon();
        }
        if revision(&self.allocator) != before {
            self.run_soon();
        }
        let send = move |failure: Option<store::Error>| {
            reply.send(failure.map_or(result, |error| Err(error.into())))
        };
        if self.note_change().is_none() {
            self.release();
            return run_guarded(|| send(None));
        }
        self.held.push(Box::new(send));
        // The next call must not meet the streams of an allocator that is gone.
        if !self.watch.is_of(&self.allocator) {
            self.release();
        }
    }

    /// Takes the calls since the last time as one change, and returns its number if there is a store.
    pub fn note_change(&mut self) -> Option<u64> {
        Some(self.store.as_mut()?.note(&mut self.allocator))
    }

    /// Stores and records all changes, and then tells of them. Returns whether they are stored.
    pub fn release(&mut self) -> bool {
        if self.failure.is_none() {
            self.note_change();
            match self.store.as_mut().map_or(Ok(()), store::Store::sync) {
                Ok(()) => {
                    self.follow_changes();
                    self.recorder.drain(&mut self.allocator);
                }
                Err(error) => {
                    tracing::error!(%error, "the service has stopped, since it cannot store its changes");
                    self.publish_stop();
                    self.delivery.clear(End::Stopped);
                    self.failure = Some(error);
                }
            }
        }
        self.held.drain(..).for_each(|send| run_guarded(|| send(self.failure.clone())));
        self.failure.is_none()
    }
}

/// If nobody waits for a result it is dropped as it is sent, which runs the client's code too.
fn run_guarded(send: impl FnOnce()) {
    drop(catch_unwind(AssertUnwindSafe(send)));
}
