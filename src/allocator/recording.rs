//! Recording calls: as lines of an event log, and as changes for a layer above to follow.

use std::sync::Arc;

use super::Allocator;
use crate::api::Event;
use crate::time::Time;
use crate::{AgentId, Disruption, FrameworkId, Lost, RequestStatus};

/// What a call has added or taken away. Whoever lets others make calls can follow these.
#[cfg_attr(not(feature = "service"), expect(dead_code, reason = "nothing follows changes then"))]
pub(crate) enum Change {
    AgentAdded(AgentId, Arc<str>),
    AgentRemoved(AgentId, Arc<str>, Lost),
    AgentResized(Disruption),
    FrameworkAdded(FrameworkId, Arc<str>),
    FrameworkRemoved(FrameworkId, Arc<str>),
    RequestsWithdrawn(FrameworkId, Vec<RequestStatus>),
}

#[derive(Default)]
pub(crate) struct Recorder {
    /// Moves on whenever anything but the clock changes, outside placement rounds.
    pub revision: u64,
    lines: Option<String>,
    /// While someone follows changes: those not yet taken, and a token that is shared with them.
    pub changes: Option<(Vec<Change>, Arc<()>)>,
}

/// A copy would otherwise write calls that its original never had.
impl Clone for Recorder {
    fn clone(&self) -> Self {
        Self { revision: self.revision, ..Self::default() }
    }
}

impl Recorder {
    pub(super) fn report(&mut self, change: impl FnOnce() -> Change) {
        if let Some((changes, _)) = &mut self.changes {
            changes.push(change());
        }
    }
}

impl Allocator {
    /// Starts to record each successful call as a line of an event log.
    ///
    /// Begun on a new allocator, the log replays alone. Begun later, it replays on top of a snapshot
    /// that was saved at that moment.
    pub fn start_recording(&mut self) {
        if self.recorder.lines.is_none() {
            self.recorder.lines = Some(String::new());
            if self.is_new() {
                self.write(|this| Event::Configure(this.config.clone()));
            }
        }
    }

    /// Stops recording, and drops the lines that were not taken.
    pub fn stop_recording(&mut self) {
        self.recorder.lines = None;
    }

    /// The lines recorded since the last call. They pile up in memory until they are taken.
    pub fn take_recording(&mut self) -> String {
        self.recorder.lines.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Starts afresh with other settings, and goes on recording if it was.
    #[cfg(feature = "log")]
    pub(crate) fn reconfigure(&mut self, config: crate::Config) {
        if std::mem::replace(self, Self::new(config)).recorder.lines.is_some() {
            self.start_recording();
        }
    }

    pub(crate) fn is_new(&self) -> bool {
        self.recorder.revision == 0 && self.rounds == 0 && self.cluster.now() == Time::default()
    }

    /// Notes a call that has passed its checks.
    #[inline]
    pub(super) fn record(&mut self, event: impl FnOnce(&Self) -> Event) {
        self.recorder.revision += 1;
        self.write(event);
    }

    #[inline]
    pub(super) fn write(&mut self, event: impl FnOnce(&Self) -> Event) {
        if let Some(mut lines) = self.recorder.lines.take() {
            event(self).write_line(&mut lines);
            self.recorder.lines = Some(lines);
        }
    }

    pub(super) fn name_of(&self, id: FrameworkId) -> String {
        self.fairness.frameworks[id].name.to_string()
    }
}
