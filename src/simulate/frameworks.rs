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

    /// What the framework of a job is.
    pub fn spec(&self, id: JobId) -> FrameworkSpec {
        if self.ordering == Ordering::Fifo {
            return FrameworkSpec::new("the queue");
        }
        let user = self.trace.user_of(self.trace.job(id));
        // No role holds a space, so no two users get one name.
        let name = format!("{} {}", user.role, user.name);
        FrameworkSpec::new(name.trim_end()).role(&user.role)
    }

    /// The framework of a job that arrives.
    pub fn join(&mut self, allocator: &mut Allocator, id: JobId) -> crate::Result<FrameworkId> {
        let job = self.trace.job(id);
        let known = self.queue.or(self.users[job.user.0].map(|framework| framework.id));
        let id = known.map_or_else(|| allocator.add_framework(self.spec(id)), Ok)?;
        if self.ordering == Ordering::Fifo {
            return Ok(*self.queue.insert(id));
        }
        let framework = self.users[job.user.0].get_or_insert(UserFramework { id, jobs: 0 });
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
