//! Stand-ins, made of loom's locks, for the primitives that loom cannot see into. Each promises no
//! more than the real one does.

// Which of them are used depends on the features.
#![allow(dead_code, unused_imports)]

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError};
pub(crate) use loom::sync::{Condvar, Mutex};

/// Time stands still, since a model must do the same each time it is given the same schedule.
pub(crate) fn now() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START
}

pub(crate) mod thread {
    pub(crate) use loom::thread::*;

    pub(crate) struct Builder;

    impl Builder {
        /// Loom's default stack is too small for a round.
        #[expect(clippy::new_ret_no_self)]
        pub fn new() -> loom::thread::Builder {
            loom::thread::Builder::new().stack_size(1 << 16)
        }
    }
}

/// Spinning only saves time, and would give a model endless schedules.
pub(crate) fn spin_until(_: impl Fn() -> bool) -> bool {
    false
}

pub(crate) struct ThreadPool;

impl ThreadPool {
    pub fn start(_: usize) -> Self {
        Self
    }

    #[allow(unsafe_code, reason = "loom has no scoped threads, and no release builds this file")]
    pub fn run_beside(&self, helpers: usize, help: impl Fn() + Sync, lead: impl FnOnce()) {
        let help: &(dyn Fn() + Sync) = &help;
        // SAFETY: all threads are joined below, and no panic is let through before that.
        let help: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(help) };
        let spawn = |_| thread::Builder::new().spawn(move || catch_unwind(AssertUnwindSafe(help)));
        let threads: Vec<_> = (0..helpers).map(spawn).collect();
        let led = catch_unwind(AssertUnwindSafe(lead));
        let joined = threads.into_iter().map(|thread| thread.unwrap().join().unwrap());
        joined.fold(led, Result::and).unwrap_or_else(|panic| resume_unwind(panic));
    }
}

pub(crate) struct ArcSwapOption<T>(Mutex<Option<Arc<T>>>);

impl<T> ArcSwapOption<T> {
    pub fn from_pointee(value: T) -> Self {
        Self(Mutex::new(Some(Arc::new(value))))
    }

    pub fn load_full(&self) -> Option<Arc<T>> {
        self.0.lock().unwrap().clone()
    }

    pub fn store(&self, value: Option<Arc<T>>) {
        let old = std::mem::replace(&mut *self.0.lock().unwrap(), value);
        drop(old);
    }
}

/// Messages outlive the last receiver, as they may in a bounded crossbeam channel.
struct Channel<T> {
    messages: Mutex<State<T>>,
    changed: Condvar,
    capacity: usize,
}

struct State<T> {
    queue: VecDeque<T>,
    is_disconnected: bool,
}

/// Shared by the clones of one end, so that the last of them disconnects.
struct End<T>(Arc<Channel<T>>);

pub(crate) struct Sender<T>(Arc<End<T>>);
pub(crate) struct Receiver<T>(Arc<End<T>>);

pub(crate) fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    bounded(usize::MAX)
}

pub(crate) fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let messages = Mutex::new(State { queue: VecDeque::new(), is_disconnected: false });
    let channel = Arc::new(Channel { messages, changed: Condvar::new(), capacity });
    (Sender(Arc::new(End(channel.clone()))), Receiver(Arc::new(End(channel))))
}

impl<T> Drop for End<T> {
    fn drop(&mut self) {
        self.0.messages.lock().unwrap().is_disconnected = true;
        self.0.changed.notify_all();
    }
}

impl<T> Sender<T> {
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        self.put(message, true).map_err(|error| SendError(error.into_inner()))
    }

    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.put(message, false)
    }

    fn put(&self, message: T, may_wait: bool) -> Result<(), TrySendError<T>> {
        let channel = &self.0.0;
        let mut state = channel.messages.lock().unwrap();
        while !state.is_disconnected {
            if state.queue.len() < channel.capacity {
                state.queue.push_back(message);
                channel.changed.notify_all();
                return Ok(());
            }
            if !may_wait {
                return Err(TrySendError::Full(message));
            }
            state = channel.changed.wait(state).unwrap();
        }
        Err(TrySendError::Disconnected(message))
    }
}

impl<T> Receiver<T> {
    pub fn len(&self) -> usize {
        self.0.0.messages.lock().unwrap().queue.len()
    }

    pub fn recv(&self) -> Result<T, RecvError> {
        self.take(true).map_err(|_| RecvError)
    }

    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.take(false)
    }

    /// As time stands still, only a timeout of zero runs out.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.take(!timeout.is_zero()).map_err(|error| match error {
            TryRecvError::Empty => RecvTimeoutError::Timeout,
            TryRecvError::Disconnected => RecvTimeoutError::Disconnected,
        })
    }

    fn take(&self, may_wait: bool) -> Result<T, TryRecvError> {
        let channel = &self.0.0;
        let mut state = channel.messages.lock().unwrap();
        loop {
            match state.queue.pop_front() {
                Some(message) => {
                    if state.queue.len() + 1 == channel.capacity {
                        channel.changed.notify_all();
                    }
                    return Ok(message);
                }
                None if state.is_disconnected => return Err(TryRecvError::Disconnected),
                None if !may_wait => return Err(TryRecvError::Empty),
                None => state = channel.changed.wait(state).unwrap(),
            }
        }
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
