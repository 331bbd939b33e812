//! The clients' side of the service.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::driver::Driver;
use super::error::{Error, check_not_on};
use super::queue::Call;
use super::reply::{self, Pending};
use super::signal::Signal;
use super::stream::Mailbox;
use super::{Shared, SharedStream, Stream, View};
use crate::log::{Caller, Command, Reply};
use crate::sync::thread::ThreadId;
use crate::{
    Adoption, AgentId, AgentSpec, Allocator, FrameworkId, FrameworkSpec, Lost, OfferId, Refuse,
    Request, Resources, TaskId,
};

/// Calls a [`Service`](super::Service) from any thread. It is cheap to clone.
///
/// [`try_call`](Self::try_call), [`view`](Self::view) and the look-ups by name never wait for the
/// service, and [`call_async`](Self::call_async) and [`send`](Self::send) are awaited. Every other
/// method blocks, first for room in the queue and then for its result. One thread's or task's calls
/// are made in the order it sent them.
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
    pub(super) thread: ThreadId,
}

impl Handle {
    pub(super) fn new(shared: Arc<Shared>, thread: ThreadId) -> Self {
        Self { shared, thread }
    }

    /// Runs `work` on the service's thread, with no other call or round in between its steps. All
    /// clients wait while it runs, so keep it short. Its changes share one sync, so a batch of them
    /// costs far less than as many calls.
    ///
    /// It may do anything. The names and the streams follow the agents and frameworks that it adds
    /// and removes. What a round that it runs itself gives out goes to no stream. If it panics, this
    /// call fails with [`Error::Panicked`] and the service goes on.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Allocator) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.drive(|driver| work(&mut driver.allocator))
    }

    /// As [`call`](Self::call), but never blocks. If the queue has no room it fails with
    /// [`Error::Full`], and drops `work` without running it.
    pub fn try_call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Allocator) -> T + Send + 'static,
    ) -> Result<Pending<T>, Error> {
        let (call, pending) = self.prepare(|driver| work(&mut driver.allocator));
        self.shared.queue.try_send(call).map(|()| pending)
    }

    /// As [`call`](Self::call), on any async runtime.
    pub async fn call_async<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Allocator) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.send(work).await?.await
    }

    /// Awaits room in the queue, and returns the call's result to await apart. If it is cancelled
    /// while it has no room, the call is not made.
    pub async fn send<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Allocator) -> T + Send + 'static,
    ) -> Result<Pending<T>, Error> {
        let (call, pending) = self.prepare(|driver| work(&mut driver.allocator));
        self.shared.queue.send_async(call).await.map(|()| pending)
    }

    /// Makes a call that has come as data, and answers with its sequence number if there is a
    /// [store](super::Options::store). Rounds and `save` are refused.
    pub fn execute(&self, command: Command) -> Result<Reply, Error> {
        self.drive(|driver| {
            let mut reply = Caller { allocator: &mut driver.allocator }.execute(command)?;
            reply.sequence = driver.note_change();
            Ok(reply)
        })?
    }

    /// [Executes](Self::execute) the commands in order, with no other call or round in between. They
    /// share one sync, and a crash keeps or loses them together. One that fails changes nothing, and
    /// those after it are still made.
    pub fn execute_all(&self, commands: Vec<Command>) -> Result<Vec<crate::Result<Reply>>, Error> {
        self.drive(|driver| {
            let mut caller = Caller { allocator: &mut driver.allocator };
            let mut replies = Vec::from_iter(commands.into_iter().map(|one| caller.execute(one)));
            let sequence = driver.note_change();
            replies.iter_mut().flatten().for_each(|reply| reply.sequence = sequence);
            replies
        })
    }

    /// The latest published state, with no lock and no wait, even during a round or after shutdown.
    ///
    /// It is renewed after each round and [soon after](super::Options::coalesce) each change, so it
    /// may not yet show a call that has just returned.
    pub fn view(&self) -> Arc<View> {
        self.shared.view.load_full().expect("a view is only ever replaced")
    }

    /// The id of the agent with this name, as of the last call that has returned.
    pub fn agent_id(&self, name: &str) -> Option<AgentId> {
        self.shared.agents.get(name).map(|entry| *entry)
    }

    /// The id of the framework with this name, as of the last call that has returned.
    pub fn framework_id(&self, name: &str) -> Option<FrameworkId> {
        self.shared.frameworks.get(name).map(|entry| *entry)
    }

    /// Calls [`Allocator::add_agent`].
    pub fn add_agent(&self, spec: AgentSpec) -> Result<AgentId, Error> {
        Ok(self.call(|allocator| allocator.add_agent(spec))??)
    }

    /// Calls [`Allocator::remove_agent`]. Each framework also hears of its losses on its stream.
    pub fn remove_agent(&self, id: AgentId) -> Result<Lost, Error> {
        Ok(self.call(move |allocator| allocator.remove_agent(id))??)
    }

    /// Calls [`Allocator::add_framework`], and opens the framework's stream.
    pub fn add_framework(&self, spec: FrameworkSpec) -> Result<Stream, Error> {
        self.drive(|driver| {
            let framework = driver.allocator.add_framework(spec)?;
            driver.update_readers_clock();
            let mailbox = driver.delivery.open(framework);
            Ok(Stream { framework, events: driver.stream_of(mailbox) })
        })?
    }

    /// Opens a stream for a framework that is already there, and activates it. Without a stream, a
    /// framework is deactivated before the service's next round.
    ///
    /// Any older stream ends, and the framework's offers and filters are dropped. The new stream
    /// starts with the losses, victims and other notices that no stream has read.
    pub fn subscribe(&self, framework: FrameworkId) -> Result<Stream, Error> {
        self.drive(move |driver| {
            driver.prepare_to_subscribe();
            let mailbox = driver.delivery.subscribe(&mut driver.allocator, framework)?;
            Ok(Stream { framework, events: driver.stream_of(mailbox) })
        })?
    }

    /// Opens one stream for all the frameworks that have none of their own: those that are there,
    /// which it [subscribes](Self::subscribe), and those that [calls](Self::call) add later. Any
    /// older shared stream ends.
    pub fn subscribe_all(&self) -> Result<SharedStream, Error> {
        self.drive(|driver| {
            driver.prepare_to_subscribe();
            let mailbox = driver.delivery.subscribe_all(&mut driver.allocator);
            driver.stream_of(mailbox)
        })
    }

    /// Calls [`Allocator::remove_framework`], which ends the framework's stream.
    pub fn remove_framework(&self, id: FrameworkId) -> Result<Lost, Error> {
        Ok(self.call(move |allocator| allocator.remove_framework(id))??)
    }

    /// Calls [`Allocator::accept`].
    pub fn accept(
        &self,
        offer: OfferId,
        resources: Resources,
        refuse: Refuse,
    ) -> Result<(), Error> {
        Ok(self.call(move |allocator| allocator.accept(offer, &resources, refuse))??)
    }

    /// Calls [`Allocator::decline`].
    pub fn decline(&self, offer: OfferId, refuse: Refuse) -> Result<(), Error> {
        Ok(self.call(move |allocator| allocator.decline(offer, refuse))??)
    }

    /// Calls [`Allocator::request`].
    pub fn request(&self, framework: FrameworkId, request: Request) -> Result<(), Error> {
        Ok(self.call(move |allocator| allocator.request(framework, request))??)
    }

    /// Calls [`Allocator::amend`]. `change` runs on the service's thread, so keep it short.
    pub fn amend(
        &self,
        framework: FrameworkId,
        request: &str,
        change: impl FnOnce(Request) -> Request + Send + 'static,
    ) -> Result<(), Error> {
        let request = request.to_owned();
        Ok(self.call(move |allocator| allocator.amend(framework, &request, change))??)
    }

    /// Calls [`Allocator::adopt`]. The task already runs, so no stream gets it as a placement.
    pub fn adopt(&self, framework: FrameworkId, task: Adoption) -> Result<TaskId, Error> {
        Ok(self.call(move |allocator| allocator.adopt(framework, task))??)
    }

    /// Calls [`Allocator::finish`].
    pub fn finish(&self, task: TaskId) -> Result<(), Error> {
        Ok(self.call(move |allocator| allocator.finish(task))??)
    }

    /// Calls [`Allocator::requeue`].
    pub fn requeue(&self, task: TaskId) -> Result<(), Error> {
        Ok(self.call(move |allocator| allocator.requeue(task))??)
    }

    /// Calls [`Allocator::stopping`].
    pub fn stopping(&self, task: TaskId) -> Result<(), Error> {
        Ok(self.call(move |allocator| allocator.stopping(task))??)
    }

    /// Calls [`Allocator::spare`].
    pub fn spare(&self, task: TaskId, time: Duration) -> Result<(), Error> {
        Ok(self.call(move |allocator| allocator.spare(task, time))??)
    }

    /// Stops rounds until [`resume`](Self::resume). Calls, the clock and the view go on.
    pub fn pause(&self) -> Result<(), Error> {
        self.drive(|driver| driver.set_paused(true))
    }

    /// Ends a pause. It does not end a wait for [expected agents](super::Options::expect_agents).
    pub fn resume(&self) -> Result<(), Error> {
        self.drive(|driver| driver.set_paused(false))
    }

    /// Runs a round now, even if rounds are paused or held. When it returns, the streams and the
    /// view have the outcome.
    pub fn run_round(&self) -> Result<(), Error> {
        check_not_on(self.thread)?;
        // Not through `drive`: a round is no change that calls for another.
        let (mut reply, pending) = reply::pair(self.thread);
        self.shared.queue.send(Call::new(move |driver| {
            driver.tick(true);
            reply.send(driver.failure.clone().map_or(Ok(()), |error| Err(error.into())));
        }))?;
        pending.wait()
    }

    /// Takes a snapshot and, from that same moment, [records](super::Options::record) to `log`, so
    /// that the log replays on top of the bytes that are returned. Any earlier recording ends there.
    ///
    /// For a snapshot alone, [`call`](Self::call) [`Allocator::save`].
    pub fn snapshot_and_record(
        &self,
        log: impl std::io::Write + Send + 'static,
    ) -> Result<Vec<u8>, Error> {
        self.drive(|driver| {
            let mut snapshot = Vec::new();
            driver.release();
            driver.allocator.save(&mut snapshot)?;
            driver.recorder.restart(&mut driver.allocator, Box::new(log));
            driver.run_soon();
            Ok(snapshot)
        })?
    }

    /// Ends the recording, if there is one, and drops its writer. Fails with the error that cut it
    /// short, if one did.
    pub fn stop_recording(&self) -> Result<(), Error> {
        self.drive(|driver| {
            driver.run_soon();
            driver.release();
            driver.recorder.stop(&mut driver.allocator)
        })?
    }

    fn drive<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> Result<T, Error> {
        check_not_on(self.thread)?;
        let (call, pending) = self.prepare(work);
        self.shared.queue.send(call)?;
        pending.wait()
    }

    fn prepare<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> T + Send + 'static,
    ) -> (Call, Pending<T>) {
        let (reply, pending) = reply::pair(self.thread);
        (Call::new(|driver| driver.answer(work, reply)), pending)
    }
}

impl Driver {
    /// The streams must first have followed the calls that came earlier in the batch.
    fn prepare_to_subscribe(&mut self) {
        if self.watch.has_changes(&self.allocator) {
            self.release();
        }
        self.update_readers_clock();
    }

    fn stream_of(&self, mailbox: Arc<Signal<Mailbox>>) -> SharedStream {
        SharedStream { mailbox, shared: self.shared.clone() }
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
