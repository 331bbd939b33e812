//! The mix of tasks that the cluster tends to get, learned from its requests in bounded memory.

#![expect(
    clippy::mutable_key_type,
    reason = "a pattern is compiled on first use, and hashed by its text"
)]

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::spec::PartSpec;
use crate::cluster::{Admission, saturate};
use crate::fairness::Fairness;
use crate::resources::{Constraints, Name, Taints};

/// So many kinds of task are counted. A new kind takes the place of the rarest.
const COUNTED: usize = 512;

/// So many of the commonest kinds make up the mix, since one bit stands for each.
pub const KINDS: usize = u128::BITS as usize;

/// The counts are halved whenever they add up to this, so the past fades.
const MEMORY: u32 = 1 << 15;

/// One large request counts as no more than so many tasks, so that it does not swamp the rest.
const TASKS_PER_REQUEST: u64 = 16;

/// Scores stay valid until the mix is renewed, which is after at most so many more tasks. A large
/// cluster has more scores to redo, and waits for four tasks an agent.
const RENEW_AFTER: u64 = 4096;

/// Tasks that are about alike. Amounts are in thousandths.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskKind {
    pub cpus: u64,
    pub mem: u64,
    /// The name and the amount of one device that they ask for: a set before a scalar, and then a GPU.
    pub device: Option<(String, u64)>,
    constraints: [Constraints; 2],
    tolerates: Taints,
}

impl TaskKind {
    fn of(part: &PartSpec, fairness: &Fairness) -> Self {
        let need = |name| {
            part.shape
                .needs
                .iter()
                .find(|need| need.0.as_str() == name)
                .map_or(0, |need| saturate(need.1))
        };
        // Four leading bits are enough to tell what a task can use.
        let rounded = |amount: u64| {
            amount & u64::MAX << amount.checked_ilog2().unwrap_or(0).saturating_sub(3)
        };
        let is_device = |name: &Name| name.is_device() && name.as_str() != "ports";
        let devices = part.shape.needs.iter().filter(|need| is_device(&need.0));
        let device = devices.min_by_key(|(name, _)| {
            (!fairness.has_members_of(name), !name.as_str().starts_with("gpu"))
        });
        Self {
            cpus: rounded(need("cpus")),
            mem: rounded(need("mem")),
            device: device.map(|(name, need)| (name.to_string(), saturate(*need))),
            constraints: part.admission.constraints.clone(),
            tolerates: part.admission.tolerates.clone(),
        }
    }

    pub fn admission(&self) -> Admission {
        Admission::for_request(self.constraints.clone(), self.tolerates.clone())
    }
}

/// Snapshots store this as it is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mix {
    counts: Vec<(TaskKind, u32)>,
    /// The commonest kinds as of the last renewal. Only these decide anything.
    pub current: Vec<(TaskKind, u32)>,
    /// How many tasks have been counted in all, and how many had been at the last renewal.
    seen: u64,
    pub renewed_at: u64,
    #[serde(skip)]
    index: HashMap<TaskKind, usize>,
    #[serde(skip)]
    total: u32,
}

impl Mix {
    /// Counts the tasks of a new request, in a cluster of so many `agents`.
    pub(super) fn learn(&mut self, part: &PartSpec, agents: usize, fairness: &Fairness) {
        let (kind, tasks) = (TaskKind::of(part, fairness), part.count.min(TASKS_PER_REQUEST));
        let at = self.index.get(&kind).copied().unwrap_or_else(|| self.make_room_for(kind));
        self.counts[at].1 += tasks as u32;
        (self.total, self.seen) = (self.total + tasks as u32, self.seen + tasks);
        if self.total >= MEMORY {
            self.counts.iter_mut().for_each(|entry| entry.1 /= 2);
            self.counts.retain(|entry| entry.1 > 0);
            self.reindex();
        }
        if self.seen - self.renewed_at > self.renewed_at.min(RENEW_AFTER.max(4 * agents as u64)) {
            self.current.clone_from(&self.counts);
            self.current.sort_by_key(|entry| std::cmp::Reverse(entry.1));
            self.current.truncate(KINDS);
            self.renewed_at = self.seen;
        }
    }

    fn make_room_for(&mut self, kind: TaskKind) -> usize {
        let is_full = self.counts.len() >= COUNTED;
        let rarest = (0..self.counts.len()).filter(|_| is_full).min_by_key(|&at| self.counts[at].1);
        let at = rarest.unwrap_or(self.counts.len());
        self.index.insert(kind.clone(), at);
        match self.counts.get_mut(at) {
            Some(entry) => {
                let (old, count) = std::mem::replace(entry, (kind, 0));
                self.index.remove(&old);
                self.total -= count;
            }
            None => self.counts.push((kind, 0)),
        }
        at
    }

    fn reindex(&mut self) {
        self.index = self.counts.iter().map(|entry| entry.0.clone()).zip(0..).collect();
        self.total = self.counts.iter().map(|entry| entry.1).sum();
    }

    /// Checks a mix from a snapshot, and makes it ready for use.
    #[cfg(feature = "snapshot")]
    pub fn restored(mut self) -> crate::Result<Self> {
        let is_sane = |(kind, count): &(TaskKind, u32)| {
            *count <= MEMORY
                && kind
                    .device
                    .as_ref()
                    .is_none_or(|device| device.1 > 0 && Name::new(&device.0).is_ok())
        };
        let is_bounded = self.counts.len() <= COUNTED && self.current.len() <= KINDS;
        let is_sane = self.counts.iter().chain(&self.current).all(is_sane);
        crate::error::expect(
            is_bounded && is_sane && self.renewed_at <= crate::error::expect_count(self.seen)?,
            "the mix of tasks",
        )?;
        self.reindex();
        crate::error::expect(self.index.len() == self.counts.len(), "a kind of task").map(|()| self)
    }
}
