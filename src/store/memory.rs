//! A disk in memory that can fail and lose power, for tests, the fuzzer and loom. It is in no
//! ordinary build.

#![allow(missing_docs, missing_debug_implementations)]

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use super::disk::{Appender, Disk};
use super::files::Files;
use super::{Error, Inspection, Store, repair};
use crate::{Allocator, Config};

#[cfg(fairshard_loom)]
type Mutex<T> = loom::sync::Mutex<T>;
#[cfg(not(fairshard_loom))]
type Mutex<T> = std::sync::Mutex<T>;

pub type Contents = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Each file's bytes, and those as of its last sync.
    files: Vec<(Vec<u8>, Vec<u8>)>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// How many steps have changed something, and the numbers of those that fail.
    steps: usize,
    failing: std::ops::Range<usize>,
}

impl State {
    fn step(&mut self) -> io::Result<()> {
        self.steps += 1;
        match self.failing.contains(&(self.steps - 1)) {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }
}

impl MemoryDisk {
    pub fn new(contents: Contents) -> Self {
        let names: BTreeMap<_, _> = contents.keys().cloned().zip(0..).collect();
        let files = contents.into_values().map(|bytes| (bytes.clone(), bytes)).collect();
        Self(Arc::new(Mutex::new(State {
            files,
            synced_names: names.clone(),
            names,
            ..State::default()
        })))
    }

    pub fn open(&self, config: Config) -> Result<(Store, Allocator), Error> {
        Store::open_on(Arc::new(self.clone()), config)
    }

    pub fn repair(&self) -> Result<Inspection, Error> {
        repair::repair_files(&Files::new(Arc::new(self.clone())))
    }

    /// Makes the steps with these numbers fail. An append that fails has written half.
    pub fn fail(&self, steps: std::ops::Range<usize>) {
        self.0.lock().unwrap().failing = steps;
    }

    pub fn steps(&self) -> usize {
        self.0.lock().unwrap().steps
    }

    /// What a crash now would leave, if it kept the unsynced bytes or names or lost them.
    pub fn after_crash(&self, keeps_bytes: bool, keeps_names: bool) -> Contents {
        let state = self.0.lock().unwrap();
        let file = |(name, &index): (&String, &usize)| {
            let (written, synced) = &state.files[index];
            (name.clone(), if keeps_bytes { written } else { synced }.clone())
        };
        if keeps_names { &state.names } else { &state.synced_names }.iter().map(file).collect()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> Option<T>) -> io::Result<T> {
        let mut state = self.0.lock().unwrap();
        state.step()?;
        change(&mut state).ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Disk for MemoryDisk {
    fn path(&self) -> &Path {
        Path::new("state")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().unwrap().names.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read>> {
        let state = self.0.lock().unwrap();
        let index = state.names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(Cursor::new(state.files[*index].0.clone())))
    }

    fn append(&self, name: &str, length: u64) -> io::Result<Box<dyn Appender>> {
        self.change(|State { files, names, .. }| {
            let index = *names.entry(name.into()).or_insert(files.len());
            files.resize(files.len().max(index + 1), Default::default());
            files[index].0.truncate(length as usize);
            Some(Box::new((self.clone(), index)) as _)
        })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|State { names, .. }| {
            names.remove(from).map(|index| _ = names.insert(to.into(), index))
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(|state| state.names.remove(name).map(drop))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.change(|state| Some(state.names.clone()).map(|names| state.synced_names = names))
    }

    fn check_in_place(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Appender for (MemoryDisk, usize) {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.0.lock().unwrap();
        let outcome = state.step();
        state.files[self.1]
            .0
            .extend(&bytes[..if outcome.is_ok() { bytes.len() } else { bytes.len() / 2 }]);
        outcome
    }

    fn overwrite_start(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.change(|state| {
            let start = state.files[self.1].0.get_mut(..bytes.len());
            start.map(|start| start.copy_from_slice(bytes))
        })
    }

    fn check_is_at(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn cut(&mut self, length: u64) -> io::Result<()> {
        self.0.change(|state| {
            state.files.get_mut(self.1).map(|file| file.0.truncate(length as usize))
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        self.0.change(|state| {
            state.files.get_mut(self.1).map(|(written, synced)| synced.clone_from(written))
        })
    }
}
