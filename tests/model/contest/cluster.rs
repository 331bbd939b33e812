//! What is true of a contested cluster, as plain data from which each figure is added up anew.

use super::amounts::Amounts;
use super::quota::Quotas;
use super::roles::Role;

/// Agents, frameworks and jobs are numbered by their places in the lists of a [`Cluster`].
pub type AgentNo = usize;
pub type FrameworkNo = usize;
pub type JobNo = usize;
/// Tasks are numbered in the order of starting.
pub type TaskNo = usize;

#[derive(Debug, Clone, Copy)]
pub struct Agent {
    /// It is zero once the agent is removed.
    pub total: Amounts,
    pub is_active: bool,
    pub is_listed: bool,
    pub maintenance_until: u64,
}

/// A request, which outlives its tasks. A gang is asked for again only when none of it runs.
#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub framework: FrameworkNo,
    pub role: Role,
    pub shape: Amounts,
    /// How many tasks start together, which is more than one for a gang.
    pub batch: usize,
    pub is_preemptible: bool,
    pub priority: i32,
    pub only_on: Option<AgentNo>,
    /// How many tasks are still wanted, claimed or not.
    pub waiting: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Task {
    pub number: TaskNo,
    pub job: JobNo,
    pub agent: AgentNo,
    pub started: u64,
    /// It has been named as a victim, and has not stopped yet.
    pub is_leaving: bool,
}

/// Room that is kept for one batch. No call reports the claims, so they are inferred.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub job: JobNo,
    /// The agent of each task, sorted.
    pub seats: Vec<AgentNo>,
    /// The victims that were named for it, stopped or not.
    pub victims: Vec<TaskNo>,
}

/// The moment at which usage is counted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    Now,
    /// All victims have stopped, and all claims have started.
    Later,
}

#[derive(Debug, Clone, Default)]
pub struct Cluster {
    pub now: u64,
    pub min_runtime: u64,
    pub agents: Vec<Agent>,
    pub quotas: Quotas,
    pub has_double_weight: [bool; Role::COUNT],
    /// The other roles order their frameworks by `drf`.
    pub is_fifo: [bool; Role::COUNT],
    /// The role of each framework.
    pub frameworks: Vec<Role>,
    pub jobs: Vec<Job>,
    pub tasks: Vec<Task>,
    pub tasks_started: usize,
    /// During a round, the number of the first task that it places.
    pub first_of_round: Option<TaskNo>,
    /// These are sorted.
    pub claims: Vec<Claim>,
}

impl Job {
    pub fn is_gang(&self) -> bool {
        self.batch > 1
    }

    /// What a batch holds in all.
    pub fn need(&self) -> Amounts {
        self.shape * self.batch
    }
}

impl Cluster {
    pub fn is_usable(&self, agent: AgentNo) -> bool {
        let agent = &self.agents[agent];
        agent.is_active && agent.is_listed && agent.maintenance_until <= self.now
    }

    /// The cluster with nothing on it, and every agent usable.
    pub fn emptied(&self) -> Self {
        let usable = |agent: &Agent| Agent {
            is_active: true,
            is_listed: true,
            maintenance_until: 0,
            ..*agent
        };
        let agents = self.agents.iter().map(usable).collect();
        Self { agents, tasks: Vec::new(), claims: Vec::new(), ..self.clone() }
    }

    pub fn total(&self) -> Amounts {
        self.agents.iter().map(|agent| agent.total).sum()
    }

    /// The sum of what `count` gives for each task, from its job and its agent.
    pub fn sum(&self, when: When, count: impl Fn(&Job, AgentNo) -> Option<Amounts>) -> Amounts {
        let mut sum = Amounts::default();
        let mut add = |job: JobNo, agent| {
            if let Some(amounts) = count(&self.jobs[job], agent) {
                sum = sum + amounts;
            }
        };
        let is_later = matches!(when, When::Later);
        for task in &self.tasks {
            if !(is_later && task.is_leaving) {
                add(task.job, task.agent);
            }
        }
        for claim in self.claims.iter().filter(|_| is_later) {
            claim.seats.iter().for_each(|&agent| add(claim.job, agent));
        }
        sum
    }

    /// What is held in and beneath `role`.
    pub fn usage(&self, role: Role, when: When) -> Amounts {
        self.sum(when, |job, _| job.role.is_within(role).then_some(job.shape))
    }

    pub fn task(&self, number: TaskNo) -> Option<&Task> {
        self.tasks.iter().find(|task| task.number == number)
    }

    pub fn has_victims(&self) -> bool {
        self.tasks.iter().any(|task| task.is_leaving)
    }

    pub fn waiting(&self) -> impl Iterator<Item = JobNo> {
        (0..self.jobs.len()).filter(|&job| self.jobs[job].waiting > 0)
    }

    /// Whether the job waits for a batch that has no claim yet.
    pub fn wants_more(&self, job: JobNo) -> bool {
        let claimed = self.claims.iter().filter(|claim| claim.job == job).count();
        self.jobs[job].waiting > claimed * self.jobs[job].batch
    }

    pub fn start(&mut self, job: JobNo, seats: &[AgentNo]) {
        self.jobs[job].waiting -= seats.len();
        for &agent in seats {
            let number = self.tasks_started;
            self.tasks.push(Task { number, job, agent, started: self.now, is_leaving: false });
            self.tasks_started += 1;
        }
    }

    /// The same cluster with these tasks named as victims.
    pub fn evicting(&self, victims: impl IntoIterator<Item = TaskNo>) -> Self {
        let mut after = self.clone();
        for number in victims {
            let task = after.tasks.iter_mut().find(|task| task.number == number);
            task.expect("a victim is running").is_leaving = true;
        }
        after
    }
}
