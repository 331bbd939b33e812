//! A job between its arrival and its end: the tasks that it holds, and the work that it has saved.

use std::time::Duration;

use super::cluster::NodeId;
use super::idle::Size;
use super::policy::JobSettings;
use super::schedule::{Stretch, Work};
use super::trace::JobId;
use crate::{FrameworkId, TaskId};

pub struct LiveJob {
    pub id: JobId,
    pub framework: FrameworkId,
    pub tasks: Vec<HeldTask>,
    /// Whether a round has told it to stop.
    pub is_victim: bool,
    pub state: JobState,
    /// What it needs in all, and in how many tasks.
    size: Size,
    width: usize,
    /// The run time that is in no checkpoint yet.
    remaining: Duration,
    checkpoint: Option<Duration>,
    restart: Duration,
    has_started: bool,
}

pub struct HeldTask {
    pub id: TaskId,
    pub node: NodeId,
    pub started: Duration,
}

#[derive(Clone, Copy)]
pub enum JobState {
    Waiting,
    /// It has all its tasks, and works from `works_from`, when it has loaded its checkpoint.
    Running {
        since: Duration,
        works_from: Duration,
        end: Duration,
    },
    /// It has lost some tasks, and the others idle until the allocator repairs the gang.
    Broken {
        since: Duration,
    },
}

impl LiveJob {
    pub fn new(
        id: JobId,
        framework: FrameworkId,
        size: Size,
        width: usize,
        duration: Duration,
        settings: &JobSettings,
    ) -> Self {
        Self {
            id,
            framework,
            tasks: Vec::new(),
            is_victim: false,
            state: JobState::Waiting,
            size,
            width,
            remaining: duration,
            checkpoint: settings.checkpoint.filter(|every| !every.is_zero()),
            restart: settings.restart.unwrap_or_default(),
            has_started: false,
        }
    }

    pub fn held(&self) -> Size {
        self.size.part(self.tasks.len(), self.width)
    }

    pub fn lacking(&self) -> Size {
        self.size - self.held()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, JobState::Running { .. })
    }

    /// How long it would run from its next start.
    pub fn time_needed(&self) -> Duration {
        self.time_to_restart() + self.remaining
    }

    fn time_to_restart(&self) -> Duration {
        if self.has_started { self.restart } else { Duration::ZERO }
    }

    /// Starts it with the tasks that it has, and returns when it will end.
    pub fn start(&mut self, now: Duration) -> Duration {
        let (works_from, end) = (now + self.time_to_restart(), now + self.time_needed());
        self.state = JobState::Running { since: now, works_from, end };
        self.has_started = true;
        end
    }

    /// Ends its state, and says what came of the time that it spent in that. It then waits.
    pub fn pause(&mut self, now: Duration) -> impl Iterator<Item = Stretch> + use<> {
        let (since, works_from, kept) = match std::mem::replace(&mut self.state, JobState::Waiting)
        {
            JobState::Waiting => (now, now, Duration::ZERO),
            JobState::Broken { since } => (since, now, Duration::ZERO),
            JobState::Running { since, works_from, .. } => {
                let works_from = works_from.min(now);
                (since, works_from, self.kept_of(now - works_from))
            }
        };
        self.remaining -= kept;
        let (job, part) = (self.id, self.tasks.len() as f64 / self.width as f64);
        let spans = [
            (since..works_from, Work::Lost),
            (works_from..works_from + kept, Work::Kept),
            (works_from + kept..now, Work::Lost),
        ];
        let spans = spans.into_iter().filter(|(span, _)| !span.is_empty());
        spans.map(move |(span, work)| Stretch { job, span, part, work })
    }

    /// How much of so much work outlasts a stop.
    fn kept_of(&self, work: Duration) -> Duration {
        match self.checkpoint {
            _ if work >= self.remaining => self.remaining,
            Some(every) => {
                work - Duration::from_micros((work.as_micros() % every.as_micros()) as u64)
            }
            None => Duration::ZERO,
        }
    }
}
