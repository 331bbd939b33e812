//! The bounded queue of calls, those that await room in it, and how it closes without losing one.

use std::sync::{Arc, PoisonError};
use std::time::Instant;

use super::Error;
use super::driver::Driver;
use super::signal::Signal;
use crate::sync::{self, ArcSwapOption, Mutex, Receiver, Sender};

pub(super) struct Call {
    /// When it was sent, unless it only wakes the service.
    pub sent: Option<Instant>,
    pub work: Box<dyn FnOnce(&mut Driver) + Send>,
}

impl Call {
    pub fn new(work: impl FnOnce(&mut Driver) + Send + 'static) -> Self {
        Self { sent: Some(sync::now()), work: Box::new(work) }
    }

    fn nothing() -> Self {
        Self { sent: None, work: Box::new(|_| {}) }
    }
}

/// A call that awaits room. Whoever takes it out decides its fate: the service makes it, and a future
/// that is dropped does not.
pub(super) type Waiter = Arc<Signal<Option<Call>>>;

/// There is one sender, which clients borrow for each call. Closing lets go of it, so the channel
/// disconnects only when the last borrower has sent. The service reads until then, and no call can
/// slip in behind it and wait for ever. A waiter is listed while the sender is borrowed too.
pub(super) struct Queue {
    sender: ArcSwapOption<Sender<Call>>,
    waiters: Mutex<Vec<Waiter>>,
}

impl Queue {
    pub fn new(capacity: usize) -> (Self, Receiver<Call>) {
        let (sender, receiver) = sync::bounded(capacity);
        (Self { sender: ArcSwapOption::from_pointee(sender), waiters: Mutex::default() }, receiver)
    }

    fn sender(&self) -> Result<Arc<Sender<Call>>, Error> {
        self.sender.load_full().ok_or(Error::Stopped)
    }

    pub fn send(&self, call: Call) -> Result<(), Error> {
        self.sender()?.send(call).map_err(|_| Error::Stopped)
    }

    pub fn try_send(&self, call: Call) -> Result<(), Error> {
        let sent = self.sender()?.try_send(call);
        sent.map_err(|error| if error.is_full() { Error::Full } else { Error::Stopped })
    }

    /// Ends when the service has the call. If it is dropped before, the call is not made.
    pub async fn send_async(&self, call: Call) -> Result<(), Error> {
        struct Withdraw(Waiter);

        impl Drop for Withdraw {
            fn drop(&mut self) {
                drop(self.0.inspect(|call, _| call.take()));
            }
        }

        let Some(waiter) = self.send_or_list(call)?.map(Withdraw) else { return Ok(()) };
        std::future::poll_fn(|cx| waiter.0.poll(cx, |call| call.is_none().then_some(Ok(())))).await
    }

    fn send_or_list(&self, call: Call) -> Result<Option<Waiter>, Error> {
        let sender = self.sender()?;
        let waiter = match sender.try_send(call) {
            Ok(()) => return Ok(None),
            Err(error) if error.is_full() => Arc::new(Signal::new(Some(error.into_inner()))),
            Err(_) => return Err(Error::Stopped),
        };
        self.waiters.lock().unwrap_or_else(PoisonError::into_inner).push(waiter.clone());
        // The service looks for waiters after it has received a call, and may have emptied the queue
        // meanwhile. If this finds no room either, another call is there to wake it.
        drop(sender.try_send(Call::nothing()));
        Ok(Some(waiter))
    }

    /// Makes the service look for waiters once more. After closing, it does so in any case.
    pub fn wake(&self) {
        drop(self.try_send(Call::nothing()));
    }

    pub fn take_waiters(&self) -> Vec<Waiter> {
        std::mem::take(&mut self.waiters.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn close(&self) {
        self.sender.store(None);
    }
}
