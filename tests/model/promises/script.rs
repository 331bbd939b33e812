//! What happens to a cluster, as steps that a run plays.

use serde_json::Value;

use super::twins::{Engine, NoOp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Size {
    /// A few agents, where rules meet most often.
    Tiny,
    /// A few agents with dozens of tasks each.
    Deep,
    /// About so many agents.
    Wide(u64),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// A line of an event log. If it is refused, the script goes on.
    Call(Value),
    Round,
    /// Rounds, until `next_deadline` asks for no more.
    Rest,
    Offers,
    /// Tasks end, whatever their durations say.
    End {
        first: usize,
        stride: usize,
    },
    StopVictims {
        stride: usize,
    },
    /// A task begins to stop for a reason of its own.
    Stop {
        which: usize,
    },
    /// A victim, or any task if there is none, ends and is wanted again.
    Requeue {
        which: usize,
    },
    /// A new allocator is given what this one prints.
    Rebuild,
    /// A victim, or any task if there is none, cannot be stopped for a while.
    Spare {
        which: usize,
        ticks: u64,
    },
    /// Time passes, with true durations.
    Pass {
        ticks: u32,
    },
    /// Victims are asked for again, under new names or their old ones, until there are none.
    Settle {
        is_renamed: bool,
    },
    /// These requests keep coming, until all that waited before them have started.
    Flood(Vec<Value>),
}

impl Step {
    pub fn remove_field(&mut self, key: &str) {
        if let Self::Call(Value::Object(fields)) = self {
            fields.remove(key);
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Script {
    pub origin: String,
    /// The first is `configure`.
    pub steps: Vec<Step>,
    pub shards: usize,
    pub twins: Vec<Engine>,
    pub no_ops: Vec<NoOp>,
    pub restores_after_rounds: bool,
}
