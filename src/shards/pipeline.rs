//! Three stages over a list of items, overlapped so that the coordinator need only do the second.
//!
//! One lock guards where each item stands. No stage runs under it.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::PoisonError;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Shards;
use crate::sync::{Condvar, Mutex, spin_until};

/// Only so many items for each shard are under way, so that an item is still in cache at its commit.
const ITEMS_PER_SHARD: usize = 3;

impl Shards {
    /// Takes each item through three stages, on so many `shards`:
    ///
    /// 1. `prepare`, on any shards side by side;
    /// 2. `pick`, in the coordinator, in the order of the items;
    /// 3. `commit`, on one shard at a time, in the same order.
    pub fn pipeline<T: Send, P: Send>(
        &self,
        shards: usize,
        items: impl ExactSizeIterator<Item = T> + Send,
        prepare: impl Fn(T) -> P + Sync,
        mut pick: impl FnMut(&mut P),
        mut commit: impl FnMut(P) + Send,
    ) {
        if shards == 1 {
            return items.map(prepare).for_each(|mut item| {
                pick(&mut item);
                commit(item);
            });
        }
        let progress = Progress {
            left: items.len(),
            unstarted: items,
            unpicked: VecDeque::new(),
            picks_begun: 0,
            uncommitted: VecDeque::new(),
            commit: Some(commit),
            room: ITEMS_PER_SHARD * shards,
            sleepers: 0,
        };
        let (progress, changed, changes) = (Mutex::new(progress), Condvar::new(), 0.into());
        let pipeline = Pipeline { progress, changed, changes };
        let help = || pipeline.take_part(&prepare, None);
        self.run_beside(shards, help, || pipeline.take_part(&prepare, Some(&mut pick)));
    }
}

struct Pipeline<I, P, C> {
    progress: Mutex<Progress<I, P, C>>,
    changed: Condvar,
    /// Tells a spinning shard when to look again. The lock orders memory, so this need not.
    changes: AtomicUsize,
}

struct Progress<I, P, C> {
    /// How many items are not committed yet. A panic sets it to zero, which ends the run.
    left: usize,
    unstarted: I,
    /// The started items from number `picks_begun` on. One is `None` while it is being prepared.
    unpicked: VecDeque<Option<P>>,
    picks_begun: usize,
    uncommitted: VecDeque<P>,
    /// The shard that commits takes this out meanwhile.
    commit: Option<C>,
    /// How many more items may be started before one is committed.
    room: usize,
    sleepers: usize,
}

/// One stage of one item.
enum Step<T, P, C> {
    Prepare { number: usize, item: T },
    Pick(P),
    Commit(P, C),
}

/// What a finished [`Step`] hands back.
enum Done<P, C> {
    Prepared { number: usize, item: P },
    Picked(P),
    Committed(C),
    Panicked,
}

impl<I: Iterator, P, C> Progress<I, P, C> {
    /// The picks are the longest chain, so all else gives way to keeping the coordinator fed.
    fn next_step(&mut self, is_coordinator: bool) -> Option<Step<I::Item, P, C>> {
        if is_coordinator && let Some(item) = self.unpicked.pop_front_if(|item| item.is_some()) {
            self.picks_begun += 1;
            return item.map(Step::Pick);
        }
        match is_coordinator || self.unpicked.len() < 2 {
            true => self.next_to_prepare().or_else(|| self.next_to_commit()),
            false => self.next_to_commit().or_else(|| self.next_to_prepare()),
        }
    }

    fn next_to_prepare(&mut self) -> Option<Step<I::Item, P, C>> {
        let (room, item) = (self.room.checked_sub(1)?, self.unstarted.next()?);
        let number = self.picks_begun + self.unpicked.len();
        self.room = room;
        self.unpicked.push_back(None);
        Some(Step::Prepare { number, item })
    }

    fn next_to_commit(&mut self) -> Option<Step<I::Item, P, C>> {
        let commit = self.commit.take_if(|_| !self.uncommitted.is_empty())?;
        Some(Step::Commit(self.uncommitted.pop_front()?, commit))
    }

    fn note(&mut self, done: Done<P, C>) {
        match done {
            Done::Prepared { number, item } => {
                self.unpicked[number - self.picks_begun] = Some(item)
            }
            Done::Picked(item) => self.uncommitted.push_back(item),
            Done::Committed(commit) => {
                (self.commit, self.room) = (Some(commit), self.room + 1);
                self.left = self.left.saturating_sub(1);
            }
            Done::Panicked => self.left = 0,
        }
    }
}

impl<I: Iterator, P, C: FnMut(P)> Pipeline<I, P, C> {
    /// Does steps until the run is over. Only the coordinator has `pick`.
    fn take_part(&self, prepare: impl Fn(I::Item) -> P, mut pick: Option<&mut dyn FnMut(&mut P)>) {
        let mut done = None;
        while let Some(step) = self.exchange(done, pick.is_some()) {
            let run = || match step {
                Step::Prepare { number, item } => Done::Prepared { number, item: prepare(item) },
                Step::Pick(mut item) => {
                    pick.as_mut().expect("only the coordinator picks")(&mut item);
                    Done::Picked(item)
                }
                Step::Commit(item, mut commit) => {
                    commit(item);
                    Done::Committed(commit)
                }
            };
            done = Some(catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
                // The others would wait for this step for ever.
                self.exchange(Some(Done::Panicked), false);
                resume_unwind(panic)
            }));
        }
    }

    /// Hands back what is `done`, and waits for the next step, or for the end of the run.
    fn exchange(
        &self,
        done: Option<Done<P, C>>,
        is_coordinator: bool,
    ) -> Option<Step<I::Item, P, C>> {
        let lock = || self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let mut progress = lock();
        if let Some(done) = done {
            progress.note(done);
            self.changes.fetch_add(1, Relaxed);
            if progress.sleepers > 0 {
                self.changed.notify_all();
            }
        }
        while progress.left > 0 {
            if let Some(step) = progress.next_step(is_coordinator) {
                return Some(step);
            }
            let seen = self.changes.load(Relaxed);
            let has_changed = || self.changes.load(Relaxed) != seen;
            drop(progress);
            let is_woken = spin_until(has_changed);
            progress = lock();
            if !is_woken && !has_changed() {
                progress.sleepers += 1;
                progress = self.changed.wait(progress).unwrap_or_else(PoisonError::into_inner);
                progress.sleepers -= 1;
            }
        }
        None
    }
}
