//! The frameworks that jobs are submitted as.

use std::collections::BTreeSet;

use super::trace::{JobId, Trace, UserId};
use crate::{Allocator, FrameworkId, FrameworkSpec, Ordering};

/// The `random` ordering draws among idle users too, so past this many they are removed. Under the
/// other orderings an idle user costs nothing, and keeps the history that breaks ties.
const MOST_IDLE_USERS: usize = 512;

pub struct Frameworks<'a> {
    trace: &'a Trace,
    ordering: Ordering,
    /// One for each user of the trace.
    users: Vec<Option<UserFramework>>,
    idle: BTreeSet<UserId>,
    /// Under `fifo` all jobs are requests of this one.
    queue: Option<FrameworkId>,
}

#[derive(Clone, Copy)]
struct UserFramework {
    id: FrameworkId,
    /// Its jobs that wait or run.
    jobs: usize,
}

impl<'a> Frameworks<'a> {
    pub fn new(trace: &'a Trace, ordering: Ordering) -> Self {
        let users = vec![None; trace.users.len()];
        Self { trace, ordering, users, idle: BTreeSet::new(), queue: None }
    }

    /// The framework of a job that arrives.
    pub fn join(&mut self, allocator: &mut Allocator, id: JobId) -> crate::Result<FrameworkId> {
        if self.ordering == Ordering::Fifo {
            let add = || allocator.add_framework(FrameworkSpec::new("the queue"));
            return Ok(*self.queue.insert(self.queue.map_or_else(add, Ok)?));
        }
        let job = self.trace.job(id);
        let framework = match &mut self.users[job.user.0] {
            Some(framework) => framework,
            absent => {
                let user = self.trace.user_of(job);
                // No role holds a space, so no two users get one name.
                let name = format!("{} {}", user.role, user.name);
                let spec = FrameworkSpec::new(name.trim_end()).role(&user.role);
                absent.insert(UserFramework { id: allocator.add_framework(spec)?, jobs: 0 })
            }
        };
        framework.jobs += 1;
        self.idle.remove(&job.user);
        Ok(framework.id)
    }

    /// Follows the end of a job.
    pub fn leave(&mut self, allocator: &mut Allocator, id: JobId) -> crate::Result<()> {
        let user = self.trace.job(id).user;
        let Some(shared) = &mut self.users[user.0] else { return Ok(()) };
        shared.jobs -= 1;
        if shared.jobs == 0 && self.ordering == Ordering::Random {
            self.idle.insert(user);
        }
        if self.idle.len() > MOST_IDLE_USERS {
            let idle = std::mem::take(&mut self.idle).into_iter();
            for framework in idle.filter_map(|user| self.users[user.0].take()) {
                allocator.remove_framework(framework.id)?;
            }
        }
        Ok(())
    }
}
