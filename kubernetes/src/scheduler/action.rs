//! What the scheduler wants done, and how it hears that something could not be.

use std::fmt;

use crate::objects::{Condition, NodeName, ObjectName, Uid};

/// One pod, and no later one of the same name.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub name: ObjectName,
    pub uid: Uid,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Binding {
    pub pod: Target,
    pub node: NodeName,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// Bind the pods of one job, all of them if that can be done.
    Bind(Vec<Binding>),
    /// Evict pods of one job, all of them if that can be done.
    Evict { pods: Vec<Target>, why: String },
    /// Say why a pod waits, unless it has changed since it had this `condition`.
    Tell { pod: Target, message: String, condition: Condition },
    /// Say what is wrong with the policy.
    RejectPolicy(String),
}

/// Only failures are reported. Success shows in the pods themselves.
#[derive(Debug, Clone, PartialEq)]
pub enum Failure {
    /// These pods are certain not to have been bound.
    Unbound { pods: Vec<Target>, why: String },
    /// These pods were not evicted, though `some_went` of those that were to go with them.
    Spared { pods: Vec<Target>, some_went: bool },
}

/// A line for each pod.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bind(bindings) => bindings
                .iter()
                .try_for_each(|it| writeln!(f, "bind {} to {}", it.pod.name, it.node)),
            Self::Evict { pods, why } => {
                pods.iter().try_for_each(|pod| writeln!(f, "evict {} {why}", pod.name))
            }
            Self::Tell { pod, message, .. } => writeln!(f, "tell {}: {message}", pod.name),
            Self::RejectPolicy(fault) => writeln!(f, "reject the policy: {fault}"),
        }
    }
}
