//! Replaying rounds that carry their decisions, and finding where this release would differ.

use std::time::Duration;

use super::call::{Caller, Outcome};
use crate::Allocator;
use crate::api::{Decision, Event};
use crate::error::Result;

/// A second allocator that takes the same calls, but decides each round for itself. It is made at
/// the first recorded round, and again after each round in which it has differed.
#[derive(Debug, Default)]
pub(super) struct Twin {
    /// The twin, and how far the replay's own allocator had come when they last took a call.
    copy: Option<(Allocator, Progress)>,
    pub difference: Option<String>,
}

/// The revision, the rounds and the clock, one of which moves with every change.
#[derive(Debug, PartialEq)]
struct Progress(u64, u64, Duration);

impl Progress {
    fn of(allocator: &Allocator) -> Self {
        Self(allocator.recorder.revision, allocator.rounds, allocator.now())
    }
}

impl Twin {
    /// Makes a call on `allocator`. If it fails, nothing has changed.
    pub fn call(&mut self, allocator: &mut Allocator, event: Event) -> Result<Outcome> {
        let copy = self.copy.take().filter(|(_, progress)| *progress == Progress::of(allocator));
        let mut copy = copy.map(|(copy, _)| copy);
        if let Event::Allocate { decisions: Some(recorded) }
        | Event::Place { decisions: Some(recorded) } = &event
        {
            let twin = copy.get_or_insert_with(|| allocator.clone());
            let own = match event {
                Event::Allocate { .. } => twin.run_offers(true).1,
                _ => twin.run_placements(true).1,
            };
            if let Some(difference) = describe(twin.rounds, recorded, &own.unwrap_or_default()) {
                // Decisions that this release would not make may not suit the state at all.
                *twin = allocator.clone();
                Caller { allocator: twin }
                    .call(event.clone())
                    .map_err(|error| error.within("the round's `decisions`"))?;
                self.difference = Some(difference);
            }
        } else if let Some(twin) = copy.as_mut().filter(|_| !event.is_query()) {
            // It fails only if the call below does.
            drop(Caller { allocator: twin }.call(event.clone()));
        }
        let outcome = Caller { allocator }.call(event);
        self.copy = copy.map(|copy| (copy, Progress::of(allocator)));
        outcome
    }
}

/// The first step at which the two lists differ, if they do.
fn describe(round: u64, recorded: &[Decision], own: &[Decision]) -> Option<String> {
    let at = (0..recorded.len().max(own.len())).find(|&at| recorded.get(at) != own.get(at))?;
    let [recorded, own] = [recorded, own].map(|decisions| match decisions.get(at) {
        Some(decision) => {
            let text = serde_json::to_string(decision).expect("decisions have string keys");
            text[..text.floor_char_boundary(300)].to_owned()
        }
        None => "nothing more".into(),
    });
    Some(format!(
        "round {round} is replayed as it was recorded, but at step {} this release would decide {own} in place of {recorded}",
        at + 1
    ))
}
