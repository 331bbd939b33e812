//! One allocator, with its state directory if it has one, for any number of Python threads.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, TryLockError};

use fairshard::log::{Command, Output, Replay};
use fairshard::store::Store;
use fairshard::{Allocator, Config};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::{Error, invalid, refused, unstored};
use crate::fork::Generation;
use crate::placements::Placements;

struct State {
    replay: Replay,
    store: Option<Store>,
}

#[pyclass(frozen, module = "fairshard._native")]
pub struct Session {
    /// The state is gone once the session is closed.
    state: Mutex<Option<State>>,
    /// The process that made it, and so the only one that has its threads and its directory.
    home: Generation,
}

impl State {
    fn note_change(&mut self) {
        if let Some(store) = &mut self.store {
            store.note(self.replay.allocator_mut());
        }
    }
}

impl Session {
    fn of(allocator: Allocator, store: Option<Store>) -> Self {
        let state = State { replay: Replay::from(allocator).may_save(true), store };
        Self { state: Mutex::new(Some(state)), home: Generation::current() }
    }

    fn lock(&self) -> PyResult<MutexGuard<'_, Option<State>>> {
        let broken = || Error::new_err("an earlier call has panicked, which is a bug in fairshard");
        if self.home == Generation::current() {
            return self.state.lock().map_err(|_| broken());
        }
        self.state.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::new_err("another thread was using this allocator when the process forked")
            }
            TryLockError::Poisoned(_) => broken(),
        })
    }

    /// Runs `work`, and returns once all that it has seen or done is stored.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut State) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        self.run(py, true, work)
    }

    fn run<T: Send>(
        &self,
        py: Python<'_>,
        is_synced: bool,
        work: impl FnOnce(&mut State) -> PyResult<T> + Send,
    ) -> PyResult<T> {
        let (outcome, is_stored) = py.detach(|| {
            let mut state = self.lock()?;
            let state = state.as_mut().ok_or_else(|| Error::new_err("the allocator is closed"))?;
            if state.store.is_some() && self.home != Generation::current() {
                return Err(unstored("a state directory belongs to the process that opened it"));
            }
            // With nothing to write, this only reports an earlier failure.
            state
                .store
                .iter_mut()
                .filter(|store| store.unsynced_bytes() == 0)
                .try_for_each(Store::sync)
                .map_err(unstored)?;
            PyResult::Ok((work(state), state.store.is_some()))
        })?;
        if is_stored && is_synced {
            // The lock was let go, so that other threads' calls can share this sync.
            py.detach(|| match self.lock()?.as_mut().and_then(|state| state.store.as_mut()) {
                Some(store) => store.sync().map_err(unstored),
                None => Err(unstored("the allocator was closed during the call")),
            })?;
        }
        outcome
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python<'_>, shards: usize, state: Option<PathBuf>) -> PyResult<Self> {
        py.detach(|| match state {
            Some(path) => Store::open_with_stored_settings(path, shards)
                .map(|(store, allocator)| Self::of(allocator, Some(store)))
                .map_err(unstored),
            None => Ok(Self::of(Allocator::new(Config::default().shards(shards)), None)),
        })
    }

    #[staticmethod]
    fn restore(py: Python<'_>, snapshot: &[u8], shards: usize) -> PyResult<Self> {
        py.detach(|| {
            Allocator::restore(snapshot, shards).map(|allocator| Self::of(allocator, None))
        })
        .map_err(invalid)
    }

    /// Whether it was made in an ancestor of this process. Such a session is only good to copy.
    fn is_inherited(&self) -> bool {
        self.home != Generation::current()
    }

    fn execute(&self, py: Python<'_>, line: &str, is_batched: bool) -> PyResult<String> {
        let command = Command::parse(line).map_err(refused)?;
        let command = command.ok_or_else(|| invalid("the command is empty"))?;
        // The caller acts on a round at once, so a crash must not take it back.
        let is_synced = !is_batched || matches!(command.op(), "place" | "allocate");
        self.run(py, is_synced, |state| {
            let is_change = !command.is_query();
            // A file must not hold changes that the directory then refuses.
            state
                .store
                .iter_mut()
                .filter(|_| command.op() == "save")
                .try_for_each(Store::sync)
                .map_err(unstored)?;
            let mut reply = state.replay.reply(command).map_err(refused)?;
            if is_change {
                state.note_change();
            }
            reply.sequence = state.store.as_ref().map(Store::sequence);
            Ok(reply.to_string())
        })
    }

    /// Runs a round. Returns its number, its placements as `class_` makes them, and the rest of it as
    /// JSON if there is more.
    #[pyo3(signature = (class_, /))]
    fn place<'py>(
        &self,
        class_: &Bound<'py, PyAny>,
    ) -> PyResult<(u64, Bound<'py, PyList>, Option<String>)> {
        let (number, placements, rest) = self.with(class_.py(), |state| {
            let mut round = state.replay.allocator_mut().place();
            state.note_change();
            let placements =
                Placements::new(std::mem::take(&mut round.placements), state.replay.allocator());
            let others = round.evictions.len() + round.overdue.len() + round.broken_gangs.len();
            let (number, has_more) = (round.number, others > 0);
            Ok((
                number,
                placements,
                has_more.then(|| state.replay.render(&Output::Placements(round))),
            ))
        })?;
        Ok((number, placements.into_list(class_)?, rest))
    }

    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |_| Ok(()))
    }

    fn sequence(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        self.with(py, |state| Ok(state.store.as_ref().map(Store::sequence)))
    }

    fn dropped_bytes(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, |state| Ok(state.store.as_ref().map_or(0, Store::dropped_bytes)))
    }

    fn snapshot(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.with(py, |state| {
            let mut bytes = Vec::new();
            state.replay.allocator().save(&mut bytes).map(|()| bytes).map_err(unstored)
        })
    }

    fn copy(&self, py: Python<'_>) -> PyResult<Self> {
        self.with(py, |state| Ok(Self::of(state.replay.allocator().clone(), None)))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if self.is_inherited() {
            return Ok(());
        }
        py.detach(|| {
            self.lock()?
                .take()
                .and_then(|state| state.store)
                .map_or(Ok(()), |store| store.close().map_err(unstored))
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let is_inherited = self.is_inherited();
        let state = self.state.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner()).take();
        if is_inherited {
            // Dropping it would wait for threads that this process lacks, and unlock the directory.
            std::mem::forget(state);
        } else if state.as_ref().is_some_and(|state| state.store.is_some()) {
            Python::try_attach(|py| py.detach(|| drop(state)));
        }
    }
}
