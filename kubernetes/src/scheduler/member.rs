//! One pod of a job, with what the scheduler has done about it that the API server does not show yet.

use std::time::Duration;

use fairshard::TaskId;

use super::Target;
use super::parts::PartId;
use crate::objects::{NodeName, ObjectName, Phase, Pod, UnixTime};

/// The longest wait before a refused binding is tried again.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

pub struct Member {
    pub pod: Box<Pod>,
    /// The node that it is being bound to. It has its room there from the moment of the decision.
    pub assumed: Option<NodeName>,
    pub is_being_evicted: bool,
    pub refusal: Option<Refusal>,
    /// What the allocator charges for it.
    pub charge: Option<Charge>,
    pub part: PartId,
    /// Why it is not asked for.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Charge {
    Task(TaskId),
    /// The allocator has refused to adopt it, so its node takes no pod until it has gone.
    WholeNode,
}

/// The latest refusal to bind a pod.
pub struct Refusal {
    pub message: String,
    pub retry_at: UnixTime,
    backoff: Duration,
}

impl Member {
    pub fn new(pod: Box<Pod>) -> Self {
        let (assumed, is_being_evicted, refusal, charge, part, obstacle) = Default::default();
        Self { pod, assumed, is_being_evicted, refusal, charge, part, obstacle }
    }

    /// The node on which it holds room.
    pub fn node(&self) -> Option<&NodeName> {
        let node = self.pod.node.as_ref().or(self.assumed.as_ref());
        node.filter(|_| self.pod.phase != Phase::Succeeded)
    }

    pub fn task(&self) -> Option<TaskId> {
        match self.charge? {
            Charge::Task(task) => Some(task),
            Charge::WholeNode => None,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.pod.phase == Phase::Stopping || self.is_being_evicted
    }

    pub fn is_waiting(&self) -> bool {
        self.pod.phase == Phase::Active && self.node().is_none()
    }

    /// Whether a charge that was made for it also suits its next version.
    pub fn is_charged_as(&self, next: &Pod) -> bool {
        next.phase != Phase::Succeeded
            && next.node.as_ref().or(self.assumed.as_ref()) == self.node()
            && next.ask == self.pod.ask
            && next.duration == self.pod.duration
    }

    pub fn refuse(&mut self, message: String, now: UnixTime) {
        let backoff = self.refusal.as_ref().map_or(Duration::from_secs(1), |last| last.backoff * 2);
        let backoff = backoff.min(LONGEST_BACKOFF);
        self.refusal = Some(Refusal { message, retry_at: now + backoff, backoff });
        self.assumed = None;
    }

    pub fn target(&self, name: &ObjectName) -> Target {
        Target { name: name.clone(), uid: self.pod.uid.clone() }
    }
}
