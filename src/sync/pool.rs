//! Threads that help the caller with work that it lends them.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Waking a thread takes about 50 µs in a virtual machine, and a page's work about as long. So a
/// shard that waits for another looks for this long before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// Returns `true` once `is_done` does, or `false` if that takes long enough to be worth a sleep.
pub(crate) fn spin_until(is_done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > SPIN {
            return false;
        }
        // On a machine with fewer cores than shards, this lets the awaited one run.
        std::thread::yield_now();
    }
    true
}

/// Keeps a thread of the pool looking for work for a while, since one step mostly follows another.
fn stay_awake() {
    thread_local!(static IS_LOOKING: Cell<bool> = const { Cell::new(false) });
    // The work that it finds runs within this call, and may ask for it again.
    if !IS_LOOKING.replace(true) {
        while spin_until(|| rayon_core::yield_now() == Some(rayon_core::Yield::Executed)) {}
        IS_LOOKING.set(false);
    }
}

pub(crate) struct ThreadPool {
    threads: Option<rayon_core::ThreadPool>,
    process: u32,
}

impl ThreadPool {
    /// Answers do not depend on threads, so if the system refuses them the pool has none.
    pub fn start(threads: usize) -> Self {
        let builder = rayon_core::ThreadPoolBuilder::new().num_threads(threads);
        let started = builder.thread_name(|index| format!("fairshard-{}", index + 1)).build();
        let threads = started.inspect_err(|error| tracing::warn!(%error, "no shard started")).ok();
        Self { threads, process: std::process::id() }
    }

    /// A forked child has none of its parent's threads.
    fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Runs `help` up to `helpers` times beside `lead`, which must be able to finish alone. It
    /// returns when all have ended, and a panic in any of them resumes here.
    pub fn run_beside(&self, helpers: usize, help: impl Fn() + Sync, lead: impl FnOnce()) {
        // While a thread of any rayon pool waits for a scope, it runs that pool's other jobs. Those
        // are the embedder's, and may want a lock that is held around this very call.
        if rayon_core::current_thread_index().is_some() {
            return run_beside_new_threads(helpers, help, lead);
        }
        let Some(threads) = self.threads.as_ref().filter(|_| !self.is_inherited()) else {
            return lead();
        };
        // The count only saves a sleep. It is the scope that waits, and that orders memory.
        let ended = AtomicUsize::new(0);
        threads.in_place_scope(|scope| {
            for _ in 0..helpers {
                scope.spawn(|_| {
                    help();
                    rayon_core::spawn(stay_awake);
                    ended.fetch_add(1, Relaxed);
                });
            }
            lead();
            spin_until(|| ended.load(Relaxed) == helpers);
        });
    }
}

/// As [`ThreadPool::run_beside`], at the cost of starting threads. The caller only ever blocks.
fn run_beside_new_threads(helpers: usize, help: impl Fn() + Sync, lead: impl FnOnce()) {
    std::thread::scope(|scope| {
        let start = |number| {
            let builder = std::thread::Builder::new().name(format!("fairshard-{number}"));
            builder.spawn_scoped(scope, &help).ok()
        };
        let started = Vec::from_iter((1..=helpers).map_while(start));
        lead();
        for helper in started {
            helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    });
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        if self.is_inherited() {
            // Stopping the threads takes locks, which the fork may have copied while they were held.
            std::mem::forget(self.threads.take());
        }
    }
}
