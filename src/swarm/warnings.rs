//! What a plan has to say about a stack besides where its tasks go.

use std::collections::HashSet;
use std::fmt::Display;

/// Holds each message once, since an anchor may bring the same line up many times.
#[derive(Default)]
pub(super) struct Warnings {
    pub all: Vec<String>,
    /// The warnings that say that `docker stack deploy` would not deploy what is planned.
    pub refusals: Vec<String>,
    seen: HashSet<String>,
}

impl Warnings {
    pub fn warn(&mut self, place: &str, message: impl Display) {
        self.add(format!("{place}: {message}"));
    }

    /// Notes something that `docker stack deploy` stops at.
    pub fn refuse(&mut self, place: &str, why: impl Display) {
        self.differ(place, format_args!("refuses this: {why}"));
    }

    /// Notes something that `docker stack deploy` does not read as the plan does.
    pub fn differ(&mut self, place: &str, what_it_does: impl Display) {
        let message = format!("{place}: `docker stack deploy` {what_it_does}");
        if self.add(message.clone()) {
            self.refusals.push(message);
        }
    }

    fn add(&mut self, message: String) -> bool {
        let is_new = self.seen.insert(message.clone());
        self.all.extend(is_new.then_some(message));
        is_new
    }
}
