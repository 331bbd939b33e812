//! Settings that are fixed when a service starts.

use std::fmt;
use std::io::Write;
use std::time::Duration;

use crate::Limits;
use crate::store::Store;

/// How a [`Service`](super::Service) behaves. The interval of its rounds is the allocator's
/// [`allocation_interval`](crate::Config::allocation_interval), and at least a millisecond.
#[must_use]
pub struct Options {
    pub(super) queue_capacity: usize,
    pub(super) coalesce: Duration,
    pub(super) read_timeout: Duration,
    pub(super) offers: bool,
    pub(super) paused: bool,
    pub(super) expected_agents: Option<(usize, Duration)>,
    pub(super) log: Option<Box<dyn Write + Send>>,
    pub(super) store: Option<Store>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            queue_capacity: 1024,
            coalesce: Duration::from_millis(10),
            read_timeout: Duration::from_secs(10),
            offers: true,
            paused: false,
            expected_agents: None,
            log: None,
            store: None,
        }
    }
}

impl Options {
    /// How many calls may wait (default 1,024), from 1 to [`Limits::QUEUED_CALLS`].
    pub fn queue_capacity(self, calls: usize) -> Self {
        Self { queue_capacity: calls.clamp(1, Limits::QUEUED_CALLS), ..self }
    }

    /// How long after a change a round runs and the view is renewed (default 10 ms). All changes in
    /// that time share the round.
    pub fn coalesce(self, wait: Duration) -> Self {
        Self { coalesce: wait, ..self }
    }

    /// How long a [`Stream`](super::Stream) may go unread while something waits in it, or while its
    /// framework holds offers (default ten seconds, on the allocator's clock). Of a time in which the
    /// service itself is held up, as by a long call, at most a tenth of this counts.
    pub fn read_timeout(self, timeout: Duration) -> Self {
        Self { read_timeout: timeout, ..self }
    }

    /// Whether an offer round follows each placement round (default true). It gives nothing
    /// to a framework that [only makes requests](crate::FrameworkSpec::requests_only).
    pub fn offers(self, offers: bool) -> Self {
        Self { offers, ..self }
    }

    /// Whether to start as if [paused](super::Handle::pause) (default false).
    pub fn paused(self, paused: bool) -> Self {
        Self { paused, ..self }
    }

    /// Holds rounds until 80% of `agents` are there and active, or until `timeout` has passed.
    ///
    /// Use it after a restart: shares and quota worked out on the first few agents would give the
    /// wrong frameworks resources that cannot be taken back.
    pub fn expect_agents(self, agents: usize, timeout: Duration) -> Self {
        Self { expected_agents: Some((agents, timeout)), ..self }
    }

    /// Writes every call, round and move of the clock to `log`, as an event log. It replays alone if
    /// the allocator is new or has been [recording](crate::Allocator::start_recording) since it was.
    ///
    /// The service's thread writes and flushes a call's line before it answers, so a slow writer slows
    /// it. If a write fails, the recording ends and the service goes on.
    pub fn record(self, log: impl Write + Send + 'static) -> Self {
        Self { log: Some(Box::new(log)), ..self }
    }

    /// Keeps the allocator in a state directory. No result, event, name or view then reaches anyone
    /// before it is synced, and the calls that arrive together share a sync. A placement that goes
    /// unread is not taken back: it stays in the state, and comes on the framework's next stream.
    ///
    /// ```
    /// # use fairshard::service::{Options, Service};
    /// # use fairshard::{Config, store::Store};
    /// # let directory = tempfile::tempdir()?;
    /// let (store, allocator) = Store::open(&directory, Config::default())?;
    /// let service = Service::start(allocator, Options::default().store(store))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn store(self, store: Store) -> Self {
        Self { store: Some(store), ..self }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("queue_capacity", &self.queue_capacity)
            .field("coalesce", &self.coalesce)
            .field("read_timeout", &self.read_timeout)
            .field("offers", &self.offers)
            .field("paused", &self.paused)
            .field("expected_agents", &self.expected_agents)
            .field("store", &self.store)
            .finish_non_exhaustive()
    }
}
