//! The threads that share bulk work. Each is a *shard*, and so is the caller's, the *coordinator*.
//!
//! Work is lent for the length of one call, as borrows, so the compiler checks who may touch what.
//! Which shard does which item is left to chance, and callers must let no answer depend on it.

mod pipeline;

use std::panic::AssertUnwindSafe;
use std::sync::{OnceLock, PoisonError};

use crate::sync::{Mutex, ThreadPool};

pub(crate) struct Shards {
    count: usize,
    threshold: usize,
    /// The threads start when there is first enough to do. They keep no state between calls.
    pool: AssertUnwindSafe<OnceLock<ThreadPool>>,
}

/// A copy starts its own threads when it needs them.
impl Clone for Shards {
    fn clone(&self) -> Self {
        Self::new(self.count, self.threshold)
    }
}

impl Shards {
    pub fn new(count: usize, threshold: usize) -> Self {
        Self { count, threshold, pool: AssertUnwindSafe(OnceLock::new()) }
    }

    /// How many shards should share `items` that together cost about a visit to so many `agents`.
    #[inline]
    pub fn count_for(&self, items: usize, agents: usize) -> usize {
        if agents < self.threshold { 1 } else { self.count.min(items).max(1) }
    }

    fn run_beside(&self, shards: usize, help: impl Fn() + Sync, lead: impl FnOnce()) {
        let pool = self.pool.get_or_init(|| ThreadPool::start(self.count - 1));
        pool.run_beside(shards - 1, help, lead);
    }

    /// Does `work` on each item, on as many shards as there are `states`. Each shard has one state to
    /// itself, and takes the next item when it is free.
    pub fn share<S: Send, T>(
        &self,
        states: &mut [S],
        items: impl Iterator<Item = T> + Send,
        work: impl Fn(&mut S, T) + Sync,
    ) {
        if let [only] = states {
            return items.for_each(|item| work(only, item));
        }
        let shards = states.len();
        let (states, items) = (Mutex::new(states.iter_mut()), Mutex::new(items));
        let take_part = || {
            let state = next(&states).expect("there is a state for each shard");
            while let Some(item) = next(&items) {
                work(state, item);
            }
        };
        self.run_beside(shards, take_part, take_part);
    }
}

fn next<I: Iterator>(items: &Mutex<I>) -> Option<I::Item> {
    items.lock().unwrap_or_else(PoisonError::into_inner).next()
}

#[cfg(all(test, not(fairshard_loom)))]
mod tests {
    use std::panic::catch_unwind;
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use super::*;

    #[test]
    fn a_panic_on_another_shard_resumes_in_the_caller() {
        let (caller, both_began) = (std::thread::current().id(), Barrier::new(2));
        let prepare = |_| {
            both_began.wait();
            assert!(std::thread::current().id() == caller, "broken page");
        };
        let run = || Shards::new(2, 0).pipeline(2, 0..2, prepare, |()| {}, |()| {});
        assert_eq!(catch_unwind(run).unwrap_err().downcast_ref(), Some(&"broken page"));
    }

    #[test]
    fn a_caller_in_a_rayon_pool_runs_no_other_job_while_it_waits() {
        let pool = rayon_core::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        for (helper_panics, lead_panics) in [(false, false), (true, false), (false, true)] {
            let (has_other_run, both_began) = (AtomicBool::new(false), Barrier::new(2));
            let help = || {
                both_began.wait();
                std::thread::sleep(std::time::Duration::from_millis(20));
                assert!(!helper_panics, "broken");
            };
            let lead = || {
                both_began.wait();
                assert!(!lead_panics, "broken");
            };
            pool.scope(|scope| {
                scope.spawn(|_| has_other_run.store(true, Relaxed));
                let panic = catch_unwind(|| Shards::new(2, 0).run_beside(2, help, lead)).err();
                let expected = (helper_panics || lead_panics).then_some(&"broken");
                assert_eq!(panic.as_ref().and_then(|panic| panic.downcast_ref()), expected);
                assert!(!has_other_run.load(Relaxed));
            });
        }
    }

    #[test]
    fn a_slow_pick_puts_the_other_shards_to_sleep_and_wakes_them() {
        let (mut sum, mut committed) = (0, Vec::new());
        let pick = |item: &mut u32| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            sum += *item;
            *item = sum;
        };
        Shards::new(3, 0).pipeline(3, 1..21, |n| 2 * n - 1, pick, |item| committed.push(item));
        assert!(committed.into_iter().eq((1..21).map(|n| n * n)));
    }
}
