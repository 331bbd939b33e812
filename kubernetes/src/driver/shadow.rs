//! Printing actions in place of carrying them out. Nothing here has a client to write with.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::io::Write;

use super::Output;
use crate::objects::ObjectName;
use crate::scheduler::{Action, Failure};

#[derive(Default)]
pub struct Shadow {
    /// The last message of each pod that waits, which the pod itself will never show.
    told: HashMap<ObjectName, String>,
    failures: VecDeque<Failure>,
}

impl Output for Shadow {
    fn start(&mut self, action: Action) {
        match &action {
            Action::Tell { pod, message, .. } => {
                if self.told.insert(pod.name.clone(), message.clone()).as_ref() == Some(message) {
                    return;
                }
            }
            Action::Bind(bindings) => {
                bindings.iter().for_each(|it| _ = self.told.remove(&it.pod.name))
            }
            // The victims run on, so their room must not count as coming.
            Action::Evict { pods, .. } => {
                self.failures.push_back(Failure::Spared { pods: pods.clone(), some_went: false });
            }
            Action::RejectPolicy(_) => {}
        }
        print(action);
    }

    async fn next_failure(&mut self) -> Failure {
        match self.failures.pop_front() {
            Some(failure) => failure,
            None => std::future::pending().await,
        }
    }
}

/// Unlike `print!`, this does not panic once the reader has gone.
pub fn print(text: impl Display) {
    _ = write!(std::io::stdout(), "{text}");
}
