//! The service's thread: calls, the clock, rounds and publishing, one after another.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use dashmap::DashMap;

use super::delivery::Delivery;
use super::latency::Timings;
use super::queue::{Call, Queue};
use super::recorder::Recorder;
use super::reply::Reply;
use super::schedule::Schedule;
use super::watch::{Watch, revision};
use super::{End, Error, Event, Options, Rounds, Shared, View};
use crate::allocator::Change;
use crate::sync::{self, ArcSwapOption, Receiver};
use crate::{Allocator, OfferRound};

/// Moving the clock looks for overdue offers and adds a line to a recording, so calls closer together
/// than this see the same time.
const CLOCK_STEP: Duration = Duration::from_millis(1);

pub(super) struct Driver {
    pub allocator: Allocator,
    pub shared: Arc<Shared>,
    pub delivery: Delivery,
    pub recorder: Recorder,
    schedule: Schedule,
    options: Options,
    watch: Watch,
    /// The moment that the allocator's clock shows.
    clock: Instant,
    round_latency: Timings,
    queue_latency: Timings,
    panics: u64,
}

impl Driver {
    pub fn new(mut allocator: Allocator, mut options: Options) -> (Self, Receiver<Call>) {
        let (queue, calls) = Queue::new(options.queue_capacity);
        let view = ArcSwapOption::from_pointee(View::default());
        let shared = Shared { queue, view, agents: DashMap::new(), frameworks: DashMap::new() };
        let recorder = options.log.take().map(|log| Recorder::start(&mut allocator, log));
        let mut driver = Self {
            shared: Arc::new(shared),
            delivery: Delivery::default(),
            recorder: recorder.unwrap_or_default(),
            schedule: Schedule::new(&options, &allocator),
            watch: Watch::start(&mut allocator),
            clock: sync::now(),
            round_latency: Timings::default(),
            queue_latency: Timings::default(),
            panics: 0,
            allocator,
            options,
        };
        driver.follow_changes();
        driver.publish(driver.schedule.rounds());
        (driver, calls)
    }

    pub fn run(mut self, calls: Receiver<Call>) -> Result<Allocator, Error> {
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.serve(&calls))) else {
            return Ok(self.allocator);
        };
        // The allocator cannot be trusted any more, but nobody may be left waiting.
        let error = Error::from_panic(panic);
        tracing::error!(%error, "the service has stopped");
        self.shared.queue.close();
        let last = self.shared.view.load_full().map(Arc::unwrap_or_clone).unwrap_or_default();
        self.shared.view.store(Some(Arc::new(View { rounds: Rounds::Stopped, ..last })));
        self.delivery.clear(End::Stopped);
        while calls.recv().is_ok() {}
        Err(error)
    }

    fn serve(&mut self, calls: &Receiver<Call>) {
        loop {
            match calls.recv_timeout(self.schedule.due().saturating_sub(self.now())) {
                Ok(first) => {
                    // Calls that wait now go before a round. Later ones cannot put it off.
                    let waiting = std::iter::from_fn(|| calls.try_recv().ok()).take(calls.len());
                    std::iter::once(first).chain(waiting).for_each(|call| self.take(call));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if self.now() >= self.schedule.due() {
                self.tick(false);
            }
            self.recorder.drain(&mut self.allocator);
        }
        self.delivery.stop(&mut self.allocator);
        self.recorder.drain(&mut self.allocator);
        self.publish(Rounds::Stopped);
        // A failure has been traced, and shows in the last view.
        drop(self.recorder.stop(&mut self.allocator));
        Watch::stop(&mut self.allocator);
    }

    fn take(&mut self, call: Call) {
        let now = sync::now();
        self.queue_latency.record(now - call.sent);
        if now - self.clock >= CLOCK_STEP {
            self.move_clock(now);
        }
        (call.work)(self);
    }

    /// Runs a client's closure. The names and the streams are up to date before it hears back.
    pub fn answer<T>(&mut self, work: impl FnOnce(&mut Self) -> T, mut reply: Reply<T>) {
        let before = revision(&self.allocator);
        let result = catch_unwind(AssertUnwindSafe(|| work(self))).map_err(Error::from_panic);
        if let Err(error) = &result {
            tracing::error!(%error, "a call panicked");
            self.panics += 1;
            // A panic between the allocator's calls harms nothing. One inside them might have.
            self.allocator.check_invariants().expect("a panic left the allocator whole");
            self.run_soon();
        }
        self.follow_changes();
        if revision(&self.allocator) != before {
            self.run_soon();
        }
        // If nobody waits for the result it is dropped here, which runs the client's code too.
        drop(catch_unwind(AssertUnwindSafe(|| reply.send(result))));
    }

    pub fn run_soon(&mut self) {
        self.schedule.run_soon(self.allocator.now());
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.schedule.is_paused = is_paused;
        self.run_soon();
        self.publish(self.schedule.rounds());
    }

    /// What is done on the interval and after changes. Only the round itself can be held back.
    pub fn tick(&mut self, force_round: bool) {
        self.move_clock(sync::now());
        let start = self.now();
        self.delivery.sweep(&mut self.allocator, self.options.read_timeout);
        self.schedule.review_wait(&self.allocator);
        if force_round || self.schedule.rounds() == Rounds::Running {
            self.round();
        }
        self.publish(self.schedule.rounds());
        self.schedule.follow_round(&self.allocator, start, self.now());
    }

    /// Requests go first, since an offer round gives away all that is free.
    fn round(&mut self) {
        let start = sync::now();
        self.delivery.exclude_absent(&mut self.allocator);
        let placed = self.allocator.place();
        let offered =
            if self.options.offers { self.allocator.allocate() } else { OfferRound::default() };
        let (now, delivery) = (self.now(), &mut self.delivery);
        delivery.deliver(now, offered.rescinded, |offer| offer.framework, Event::Rescinded);
        delivery.deliver(now, placed.placements, |task| task.framework, Event::Placements);
        delivery.deliver(now, placed.overdue, |task| task.framework, Event::Overdue);
        match self.options.details {
            true => delivery.deliver(now, placed.evictions, |e| e.task.framework, Event::Evictions),
            false => delivery.deliver(now, placed.preemptions, |t| t.framework, Event::Preemptions),
        }
        delivery.deliver(now, offered.offers, |offer| offer.framework, Event::Offers);
        delivery.deliver(
            now,
            offered.inverse_offers,
            |offer| offer.framework,
            Event::InverseOffers,
        );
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

    /// Brings the names and the streams in line with what has been added and removed.
    pub fn follow_changes(&mut self) {
        let Some(changes) = self.watch.take_changes(&mut self.allocator) else {
            return self.start_over();
        };
        let (now, delivery, shared) = (self.allocator.now(), &mut self.delivery, &self.shared);
        for change in changes {
            match change {
                Change::AgentAdded(id, name) => _ = shared.agents.insert(name, id),
                Change::AgentRemoved(id, name, mut lost) => {
                    shared.agents.remove(&name);
                    // No round will report an offer that has timed out on an agent that is gone.
                    lost.offers.append(&mut lost.rescinded);
                    delivery.deliver(now, lost.offers, |offer| offer.framework, Event::Rescinded);
                    delivery.deliver(now, lost.tasks, |task| task.framework, Event::Lost);
                    for user in BTreeSet::from_iter(lost.holdings.iter().map(|held| held.framework))
                    {
                        delivery.send(now, user, Event::AgentRemoved(id));
                    }
                    if self.options.details {
                        delivery.deliver(
                            now,
                            lost.broken_gangs,
                            |g| g.framework,
                            Event::BrokenGangs,
                        );
                    }
                }
                Change::AgentResized(hit) if self.options.details => {
                    delivery.deliver(now, hit.tasks, |task| task.framework, Event::Disrupted);
                    delivery.deliver(
                        now,
                        hit.broken_gangs,
                        |gang| gang.framework,
                        Event::BrokenGangs,
                    );
                }
                Change::RequestsWithdrawn(id, requests) if self.options.details => {
                    delivery.deliver(now, requests, |_| id, Event::Withdrawn);
                }
                Change::AgentResized(_) | Change::RequestsWithdrawn(..) => {}
                Change::FrameworkAdded(id, name) => {
                    shared.frameworks.insert(name, id);
                    delivery.add(id);
                }
                Change::FrameworkRemoved(id, name) => {
                    shared.frameworks.remove(&name);
                    delivery.remove(id);
                }
            }
        }
    }

    /// Follows a closure that put another allocator in place of ours.
    fn start_over(&mut self) {
        self.shared.agents.clear();
        self.shared.frameworks.clear();
        self.delivery.clear(End::Removed);
        self.recorder.lose_track(&mut self.allocator);
        self.watch = Watch::start(&mut self.allocator);
        self.options.paused = self.schedule.is_paused;
        self.schedule = Schedule::new(&self.options, &self.allocator);
        self.run_soon();
        self.follow_changes();
    }

    /// What the allocator's clock would show if it were moved now.
    fn now(&self) -> Duration {
        self.allocator.now() + (sync::now() - self.clock)
    }

    fn move_clock(&mut self, now: Instant) {
        // Whole microseconds, so that the allocator's rounding cannot add up to a drift.
        let step = Duration::from_micros((now - self.clock).as_micros() as u64);
        if step.is_zero() {
            return;
        }
        match self.allocator.advance(step) {
            Ok(()) => self.clock += step,
            // Time is kept by `now` alone from here on, so rounds stay on their interval.
            Err(error) => tracing::debug!(%error, "the allocator's clock has stopped"),
        }
    }
}
