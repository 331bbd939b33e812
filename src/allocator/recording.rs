//! Recording calls: as lines of an event log or a journal, and as changes for a layer above to follow.

use std::sync::Arc;

use super::Allocator;
use crate::api::{ConfigChange, Event};
use crate::time::Time;
use crate::{AgentId, Disruption, FrameworkId, Limits, Lost, OfferId, RequestStatus};

/// What a call has added or taken away. Whoever lets others make calls can follow these.
#[cfg_attr(not(feature = "service"), expect(dead_code, reason = "nothing follows changes then"))]
pub(crate) enum Change {
    AgentAdded(AgentId, Arc<str>),
    AgentRemoved(AgentId, Arc<str>, Lost),
    AgentResized(Disruption),
    FrameworkAdded(FrameworkId, Arc<str>),
    FrameworkRemoved(FrameworkId, Arc<str>),
    /// The framework has answered an offer, or has revived.
    TakesOffers(FrameworkId),
    /// An answer has come for an offer that is no longer open.
    LateAnswer(OfferId),
    RequestsWithdrawn(FrameworkId, Vec<RequestStatus>),
}

#[derive(Default)]
pub(crate) struct Recorder {
    /// Moves on whenever anything but the clock changes, outside placement rounds.
    pub revision: u64,
    lines: Option<String>,
    /// While a state directory follows the calls: the lines that it has not taken, and a token that
    /// is shared with it. It is dropped at a call that has no line, so that a snapshot is stored.
    pub journal: Option<(String, Arc<()>)>,
    /// The number that the state directory has given to the latest change.
    pub sequence: Option<u64>,
    /// While someone follows changes: those not yet taken, and a token that is shared with them.
    pub changes: Option<(Vec<Change>, Arc<()>)>,
}

/// A copy would otherwise write calls that its original never had.
impl Clone for Recorder {
    fn clone(&self) -> Self {
        Self { revision: self.revision, ..Self::default() }
    }
}

/// Escaping at most doubles a line's text, since it is JSON already.
const PIECE_BYTES: usize = Limits::LINE_BYTES / 4;

impl Recorder {
    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.lines.is_some() || self.journal.is_some()
    }

    #[inline(never)]
    pub(super) fn write(&mut self, event: &Event) {
        let line = event.to_line();
        self.journal.take_if(|_| !event.is_readable());
        self.write_to_log(&line);
        match &mut self.journal {
            // A large round's line is not copied.
            Some((journal, _)) if journal.is_empty() => *journal = line,
            Some((journal, _)) => journal.push_str(&line),
            None => {}
        }
    }

    fn write_to_log(&mut self, mut line: &str) {
        let Some(lines) = &mut self.lines else { return };
        if line.len() <= Limits::LINE_BYTES {
            return lines.push_str(line);
        }
        while !line.is_empty() {
            let (text, rest) = line.split_at(line.floor_char_boundary(PIECE_BYTES));
            lines.push_str(&Event::Piece { text: text.into(), last: rest.is_empty() }.to_line());
            line = rest;
        }
    }

    #[inline]
    pub(crate) fn report(&mut self, change: impl FnOnce() -> Change) {
        if let Some((changes, _)) = &mut self.changes {
            changes.push(change());
        }
    }
}

impl Allocator {
    /// Starts to record each successful call as a line of an event log.
    ///
    /// Begun on a new allocator, the log replays alone. Begun later, it replays on top of a snapshot
    /// that was saved at that moment. A round's line carries what the round decided, so the log leads
    /// to the same state under a release whose choices differ.
    pub fn start_recording(&mut self) {
        if self.recorder.lines.is_none() {
            self.recorder.lines = Some(String::new());
            if self.is_new() {
                self.recorder
                    .write_to_log(&Event::Configure(ConfigChange::to(&self.config)).to_line());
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

    /// Makes calls that whoever follows changes must not take for a client's.
    #[cfg(feature = "service")]
    pub(crate) fn unreported<T>(&mut self, calls: impl FnOnce(&mut Self) -> T) -> T {
        let changes = self.recorder.changes.take();
        let result = calls(self);
        self.recorder.changes = changes;
        result
    }

    fn is_new(&self) -> bool {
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
        if self.recorder.is_on() {
            let event = event(self);
            self.recorder.write(&event);
        }
    }

    pub(super) fn name_of(&self, id: FrameworkId) -> String {
        self.fairness.frameworks[id].name.to_string()
    }
}
