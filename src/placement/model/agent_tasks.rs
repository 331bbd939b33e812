//! The tasks on one agent, and how many of them each request has.

use rustc_hash::FxHashMap;

use crate::id::{RequestId, TaskId};
use crate::prefetch;

/// Up to this many tasks, counting them again is quicker than a visit to a table.
const FEW: usize = 48;

#[derive(Clone, Default)]
pub struct AgentTasks {
    tasks: Vec<(TaskId, RequestId)>,
    /// The counts are kept from when there are more than [`FEW`] tasks until there are half that.
    counts: Option<Box<FxHashMap<RequestId, u64>>>,
    /// How many of them are not permanent, and how many of those are [lasting](super::Task::is_lasting).
    pub(super) passing: u32,
    pub(super) lasting: u32,
}

impl AgentTasks {
    #[inline]
    pub fn len(&self) -> usize {
        self.tasks.len()
    }

    pub fn get(&self, index: usize) -> Option<TaskId> {
        self.tasks.get(index).map(|entry| entry.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = TaskId> {
        self.tasks.iter().map(|entry| entry.0)
    }

    #[inline]
    pub fn prefetch(&self) {
        let ends = self.tasks.as_ptr_range();
        prefetch::line(ends.start);
        prefetch::line(self.tasks.as_ptr().wrapping_add(self.len() / 2));
        prefetch::line(ends.end);
    }

    #[inline]
    pub fn count(&self, request: RequestId) -> u64 {
        match &self.counts {
            Some(counts) => counts.get(&request).copied().unwrap_or(0),
            None => self.tasks.iter().filter(|entry| entry.1 == request).count() as u64,
        }
    }

    #[inline]
    pub fn push(&mut self, task: TaskId, request: RequestId) {
        self.tasks.reserve(if self.tasks.is_empty() { 12 } else { 1 });
        self.tasks.push((task, request));
        if let Some(counts) = &mut self.counts {
            *counts.entry(request).or_default() += 1;
        } else if self.tasks.len() > FEW {
            let counts = self.counts.insert(Box::default());
            self.tasks.iter().for_each(|entry| *counts.entry(entry.1).or_default() += 1);
        }
    }

    /// Removes the task at `index`. The last one takes its place.
    pub fn swap_remove(&mut self, index: usize) {
        let (_, request) = self.tasks.swap_remove(index);
        self.counts.take_if(|_| self.tasks.len() <= FEW / 2);
        if let Some(counts) = &mut self.counts
            && let Some(count @ 2..) = counts.remove(&request)
        {
            counts.insert(request, count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fairness::Seed;

    #[test]
    fn counts_hold_as_an_agent_fills_and_empties() {
        let (mut tasks, mut requests) = (AgentTasks::default(), Vec::new());
        for step in 0..2000 {
            let roll = Seed::new(step, 0).value() as usize;
            if step / 200 % 2 == 0 {
                requests.push(RequestId::from(roll as u64 % 40));
                tasks.push(step.into(), requests[requests.len() - 1]);
            } else {
                tasks.swap_remove(roll % requests.len());
                requests.swap_remove(roll % requests.len());
            }
            for request in (0..40).map(RequestId::from) {
                let expected = requests.iter().filter(|&&other| other == request).count();
                assert_eq!(tasks.count(request), expected as u64);
            }
        }
    }
}
