//! The worker threads, to which the coordinator lends work and from which it gets it back.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::sync::{Receiver, Sender, thread, unbounded};

/// The caller's thread is one of the shards: while it waits, it works.
pub(crate) struct WorkerPool<T> {
    work: fn(&mut T),
    lend: Option<Sender<T>>,
    queue: Receiver<T>,
    finished: Receiver<std::thread::Result<T>>,
    workers: Vec<thread::JoinHandle<()>>,
}

impl<T: Send + 'static> WorkerPool<T> {
    /// Answers do not depend on threads, so one that the system refuses is done without.
    pub fn start(workers: usize, work: fn(&mut T)) -> Self {
        let (lend, queue) = unbounded::<T>();
        let (finish, finished) = unbounded();
        let spawn = |number| {
            let (queue, finish) = (queue.clone(), finish.clone());
            let serve = move || {
                while let Ok(mut job) = queue.recv() {
                    let outcome = catch_unwind(AssertUnwindSafe(|| work(&mut job)));
                    if finish.send(outcome.map(|()| job)).is_err() {
                        break;
                    }
                }
            };
            let started = thread::Builder::new().name(format!("fairshard-{number}")).spawn(serve);
            started.inspect_err(|error| tracing::warn!(%error, "a worker did not start")).ok()
        };
        let workers = (1..=workers).map_while(spawn).collect();
        Self { work, lend: Some(lend), queue, finished, workers }
    }

    pub fn lend(&self, job: T) {
        let sent = self.lend.as_ref().is_some_and(|lend| lend.send(job).is_ok());
        assert!(sent, "the queue is open until the pool is dropped");
    }

    /// Takes back any one lent job, done. A worker's panic resumes here.
    pub fn reclaim(&self) -> T {
        let outcome = self.finished.try_recv().or_else(|_| match self.queue.try_recv() {
            Ok(mut job) => {
                (self.work)(&mut job);
                Ok(Ok(job))
            }
            Err(_) => self.finished.recv(),
        });
        outcome.expect("a worker has the job").unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<T> Drop for WorkerPool<T> {
    fn drop(&mut self) {
        self.lend = None;
        // A worker passes its panics on through `finished`, so joining has nothing to report.
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

#[cfg(all(test, not(fairshard_loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_panicking_worker_does_not_hang_the_caller() {
        let pool = WorkerPool::start(1, |started: &mut Sender<()>| {
            started.send(()).unwrap();
            panic!("broken job");
        });
        let (started, on_the_worker) = unbounded();
        pool.lend(started);
        on_the_worker.recv().unwrap();
        let panic = catch_unwind(AssertUnwindSafe(|| pool.reclaim())).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"broken job"));
    }
}
