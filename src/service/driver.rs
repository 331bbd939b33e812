//! The service's thread: calls, the clock, rounds and publishing, one after another.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use dashmap::DashMap;

use super::clock::Clock;
use super::delivery::Delivery;
use super::latency::Timings;
use super::queue::{Call, Queue};
use super::recorder::Recorder;
use super::release::WaitingAnswer;
use super::schedule::Schedule;
use super::watch::Watch;
use super::{End, Error, Event, Options, Rounds, Shared, View};
use crate::store::{self, Store};
use crate::sync::{self, ArcSwapOption, Receiver};
use crate::{Allocator, OfferRound};

pub(super) struct Driver {
    pub allocator: Allocator,
    pub shared: Arc<Shared>,
    pub delivery: Delivery,
    pub recorder: Recorder,
    pub store: Option<Store>,
    /// The answers that wait for the next sync.
    pub held: Vec<WaitingAnswer>,
    /// Why the store takes no more. Every call is then answered with this, and no round runs.
    pub failure: Option<store::Error>,
    pub schedule: Schedule,
    pub options: Options,
    pub watch: Watch,
    pub clock: Clock,
    round_latency: Timings,
    queue_latency: Timings,
    pub panics: u64,
}

impl Driver {
    pub fn new(
        mut allocator: Allocator,
        mut options: Options,
    ) -> Result<(Self, Receiver<Call>), Error> {
        if options.store.as_ref().is_some_and(|store| store.would_be_replaced_by(&allocator)) {
            let message = "this is not the allocator that the state directory was opened with, and would replace it";
            return Err(crate::Error::invalid(message).into());
        }
        let (queue, calls) = Queue::new(options.queue_capacity);
        let view = ArcSwapOption::from_pointee(View::default());
        let shared = Shared { queue, view, agents: DashMap::new(), frameworks: DashMap::new() };
        let recorder = options.log.take().map(|log| Recorder::start(&mut allocator, log));
        let mut driver = Self {
            shared: Arc::new(shared),
            delivery: Delivery::default(),
            recorder: recorder.unwrap_or_default(),
            store: options.store.take(),
            held: Vec::new(),
            failure: None,
            schedule: Schedule::new(&options, &allocator),
            watch: Watch::start(&mut allocator),
            clock: Clock::new(options.read_timeout),
            round_latency: Timings::default(),
            queue_latency: Timings::default(),
            panics: 0,
            allocator,
            options,
        };
        driver.delivery.keeps_placements = driver.store.is_some();
        driver.note_change();
        driver.store.as_mut().map_or(Ok(()), Store::sync)?;
        driver.follow_changes();
        driver.publish(driver.schedule.rounds());
        Ok((driver, calls))
    }

    pub fn run(mut self, calls: Receiver<Call>) -> Result<Allocator, Error> {
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.serve(&calls))) else {
            self.failure.map_or_else(|| self.store.map_or(Ok(()), Store::close), Err)?;
            Store::stop_following(&mut self.allocator);
            return Ok(self.allocator);
        };
        // The allocator cannot be trusted any more, but nobody may be left waiting.
        let error = Error::from_panic(panic);
        tracing::error!(%error, "the service has stopped");
        self.shared.queue.close();
        self.publish_stop();
        self.delivery.clear(End::Stopped);
        self.held.clear();
        while calls.recv().is_ok() {}
        self.shared.queue.take_waiters().iter().for_each(|waiter| _ = waiter.update(Option::take));
        Err(error)
    }

    fn serve(&mut self, calls: &Receiver<Call>) {
        loop {
            let wait = match self.failure {
                None => self.schedule.due().saturating_sub(self.now()),
                Some(_) => Duration::MAX,
            };
            match self.clock.rest(wait, |wait| calls.recv_timeout(wait)) {
                Ok(first) => self.take_batch(Some(first), calls),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if self.now() >= self.schedule.due() {
                self.tick(false);
            }
        }
        self.take_batch(None, calls);
        self.delivery.take_back_all(&mut self.allocator);
        if self.release() {
            self.delivery.stop();
            self.publish(Rounds::Stopped);
            // A failure has been traced, and shows in the last view.
            drop(self.recorder.stop(&mut self.allocator));
        }
        Watch::stop(&mut self.allocator);
    }

    /// Calls that wait now go before a round, and share a sync. Later ones cannot put either off.
    fn take_batch(&mut self, first: Option<Call>, calls: &Receiver<Call>) {
        let queued = || std::iter::from_fn(|| calls.try_recv().ok()).take(calls.len());
        first.into_iter().chain(queued()).for_each(|call| self.take(call));
        let waiters = self.shared.queue.take_waiters();
        if !waiters.is_empty() {
            // A waiter's earlier calls are in the queue by now, and go first.
            queued().for_each(|call| self.take(call));
            waiters
                .iter()
                .filter_map(|waiter| waiter.update(Option::take))
                .for_each(|call| self.take(call));
            // That may have taken the call with which a later waiter meant to wake the service.
            self.shared.queue.wake();
        }
        self.release();
    }

    fn take(&mut self, call: Call) {
        let now = sync::now();
        if let Some(sent) = call.sent {
            self.queue_latency.record(now - sent);
        }
        if self.clock.is_behind(now) && self.failure.is_none() {
            self.clock.move_to(now, &mut self.allocator);
        }
        (call.work)(self);
    }

    pub fn run_soon(&mut self) {
        self.schedule.run_soon(self.allocator.now());
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.schedule.is_paused = is_paused;
        self.run_soon();
        if self.release() {
            self.publish(self.schedule.rounds());
        }
    }

    /// What is done on the interval and after changes. Only the round itself can be held back.
    pub fn tick(&mut self, force_round: bool) {
        if !self.release() {
            return;
        }
        self.clock.move_to(sync::now(), &mut self.allocator);
        let start = self.now();
        self.update_readers_clock();
        self.delivery.sweep(&mut self.allocator, self.options.read_timeout);
        self.schedule.review_wait(&self.allocator);
        let mut review = None;
        if force_round || self.schedule.rounds() == Rounds::Running {
            self.round();
            review = self.delivery.unanswered.follow_round(&self.allocator, self.delivery.now);
        }
        if self.release() {
            self.publish(self.schedule.rounds());
        }
        self.schedule.follow_round(&self.allocator, start, self.now());
        if let Some(wait) = review {
            self.schedule.run_by(self.now() + wait);
        }
    }

    /// Requests go first, since an offer round gives away all that is free.
    fn round(&mut self) {
        let start = sync::now();
        self.delivery.exclude_absent(&mut self.allocator);
        let unanswered = self.delivery.unanswered.take_back(&mut self.allocator, self.delivery.now);
        let placed = self.allocator.place();
        let offered =
            if self.options.offers { self.allocator.allocate() } else { OfferRound::default() };
        if !self.release() {
            return;
        }
        self.update_readers_clock();
        let delivery = &mut self.delivery;
        delivery.deliver(unanswered, |offer| offer.framework, Event::Rescinded);
        delivery.deliver(offered.rescinded, |offer| offer.framework, Event::Rescinded);
        delivery.deliver(placed.placements, |task| task.framework, Event::Placements);
        delivery.deliver(placed.overdue, |task| task.framework, Event::Overdue);
        delivery.deliver(placed.evictions, |victim| victim.task.framework, Event::Evictions);
        delivery.deliver(placed.broken_gangs, |gang| gang.framework, Event::BrokenGangs);
        delivery.deliver(offered.offers, |offer| offer.framework, Event::Offers);
        delivery.deliver(offered.inverse_offers, |offer| offer.framework, Event::InverseOffers);
        self.round_latency.record(sync::now() - start);
    }

    fn publish(&self, rounds: Rounds) {
        self.shared.view.store(Some(Arc::new(View {
            status: self.allocator.status(),
            rounds,
            round_latency: self.round_latency.summary(),
            queue_latency: self.queue_latency.summary(),
            panics: self.panics,
            stalled_streams: self.delivery.stalled_streams,
            is_recording: matches!(self.recorder, Recorder::On(_)),
        })));
    }

    /// Says that the service has stopped, and nothing of the allocator that was not said before.
    pub fn publish_stop(&self) {
        let last = self.shared.view.load_full().map(Arc::unwrap_or_clone).unwrap_or_default();
        self.shared.view.store(Some(Arc::new(View { rounds: Rounds::Stopped, ..last })));
    }

    pub fn update_readers_clock(&mut self) {
        self.delivery.now = self.clock.for_readers(&self.allocator);
    }

    fn now(&self) -> Duration {
        self.clock.now(&self.allocator)
    }
}
