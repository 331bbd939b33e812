//! An allocator on its own thread, for a control plane that calls it from many.
//!
//! The thread owns the [`Allocator`]. It takes calls from a bounded queue, one at a time, moves the
//! clock with real time, and runs rounds on an interval and soon after changes. Each framework reads
//! what the rounds give it from its own [`Stream`], and any thread reads the latest [`View`]. No
//! async runtime is needed, and any will do.
//!
//! ```
//! use fairshard::service::{Event, Options, Service};
//! use fairshard::{AgentSpec, Allocator, FrameworkSpec, Request};
//!
//! let service = Service::start(Allocator::default(), Options::default())?;
//! let handle = service.handle();
//! handle.add_agent(AgentSpec::new("a1", "cpus:8;gpu:{g0,g1}".parse()?))?;
//!
//! let mut stream = handle.add_framework(FrameworkSpec::new("vision").requests_only())?;
//! handle.request(stream.framework(), Request::new("train", "cpus:2;gpu:1".parse()?))?;
//! if let Event::Placements(tasks) = stream.recv()? {
//!     handle.finish(tasks[0].task)?;
//! }
//! // Any other call is a closure.
//! handle.call(|allocator| allocator.set_weight("analytics", 2.0))??;
//!
//! let allocator = service.shutdown()?;
//! assert_eq!(allocator.counters().tasks_placed, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod clock;
mod delivery;
mod driver;
mod error;
mod event;
mod follow;
mod handle;
mod latency;
mod open_metrics;
mod options;
mod queue;
mod recorder;
mod release;
mod reply;
mod schedule;
mod signal;
mod stream;
mod unanswered;
mod view;
mod watch;

use std::fmt;
use std::sync::Arc;

use dashmap::DashMap;
pub use error::Error;
pub use event::{End, Event};
pub use handle::Handle;
pub use latency::Latency;
pub use options::Options;
pub use reply::Pending;
pub use stream::{SharedStream, Stream};
pub use view::{Rounds, View};

use self::driver::Driver;
use self::queue::Queue;
use crate::sync::{ArcSwapOption, thread};
use crate::{AgentId, Allocator, FrameworkId};

/// What the service's thread and its clients have in common. Only that thread writes the view and
/// the names.
struct Shared {
    queue: Queue,
    view: ArcSwapOption<View>,
    agents: DashMap<Arc<str>, AgentId>,
    frameworks: DashMap<Arc<str>, FrameworkId>,
}

/// Owns the thread. Dropping it is a [`shutdown`](Self::shutdown) that discards the allocator.
#[must_use = "the service stops when it is dropped"]
pub struct Service {
    handle: Handle,
    thread: Option<thread::JoinHandle<Result<Allocator, Error>>>,
}

impl Service {
    /// Moves `allocator`, new or restored, to a new thread. Its clock goes on from where it stands.
    ///
    /// Fails with [`Error::Io`] if the system refuses the thread, and with [`Error::Store`] if a new
    /// state directory cannot be written. It refuses an allocator that would replace what the
    /// directory holds; to do that on purpose, [`note`](crate::store::Store::note) it first.
    pub fn start(allocator: Allocator, options: Options) -> Result<Self, Error> {
        let (driver, calls) = Driver::new(allocator, options)?;
        let shared = driver.shared.clone();
        let builder = thread::Builder::new().name("fairshard-service".into());
        let thread = builder.spawn(move || driver.run(calls))?;
        Ok(Self { handle: Handle::new(shared, thread.thread().id()), thread: Some(thread) })
    }

    /// A new handle, for any thread.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Stops the service and returns the allocator.
    ///
    /// Calls that are queued, or wait for room in the queue, are made and answered first. Later ones
    /// fail with [`Error::Stopped`]. Offers that no stream has read are taken back, and so are
    /// placements unless there is a [store](Options::store).
    ///
    /// Fails with [`Error::Panicked`] if a bug in fairshard had already stopped the service, and
    /// with [`Error::Store`] if a failed write had.
    pub fn shutdown(mut self) -> Result<Allocator, Error> {
        self.stop()
    }

    fn stop(&mut self) -> Result<Allocator, Error> {
        let thread = self.thread.take().ok_or(Error::Stopped)?;
        self.handle.shared.queue.close();
        error::check_not_on(self.handle.thread)?;
        thread.join().unwrap_or_else(|panic| Err(Error::from_panic(panic)))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        drop(self.stop());
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").finish_non_exhaustive()
    }
}
