//! Keeps the far end of a long queue from the allocator, whose rounds visit every waiting request.
//!
//! Like jobs of one framework start in order, and a round can start no more of them than the cluster
//! holds. So long as the allocator knows of more than that, the rest change no round. They would
//! change holds, which go by how long a request has waited, and `size_based_fair`, which weighs all
//! that is pending, so under those nothing is kept back.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::Policy;
use super::trace::{Job, JobId, JobKind, Trace, UserId};
use crate::Ordering;

/// A class is topped up by at least so many jobs at once, because that reorders its user's requests.
const LEAST_BATCH: usize = 8;

pub struct Backlog<'a> {
    trace: &'a Trace,
    is_in_use: bool,
    /// Each job is a framework of its own, and keeps its place in line whenever it is asked for.
    is_one_queue: bool,
    classes: HashMap<ClassKey<'a>, Class>,
    /// For each user, the waiting jobs that the allocator knows of.
    asked: Vec<BTreeSet<JobId>>,
}

type ClassKey<'a> = (Option<UserId>, JobKind<'a>);

/// Waiting jobs that the allocator could not tell apart but by their order.
struct Class {
    /// More than can run at once.
    least_asked: usize,
    asked: usize,
    kept_back: VecDeque<JobId>,
}

/// The calls that bring jobs to the allocator in their right place in line.
#[derive(Default)]
pub struct Refill {
    /// Later jobs, which must go behind the new ones.
    pub withdraw: BTreeSet<JobId>,
    /// Those and the new ones.
    pub request: BTreeSet<JobId>,
}

impl Class {
    fn most_asked(&self) -> usize {
        self.least_asked.saturating_mul(2).saturating_add(LEAST_BATCH)
    }
}

impl<'a> Backlog<'a> {
    pub fn new(trace: &'a Trace, policy: &Policy) -> Self {
        Self {
            trace,
            is_in_use: policy.hold_after.is_none() && policy.ordering != Ordering::SizeBasedFair,
            is_one_queue: policy.ordering == Ordering::Fifo,
            classes: HashMap::new(),
            asked: vec![BTreeSet::new(); trace.users.len()],
        }
    }

    fn key(&self, job: &'a Job) -> ClassKey<'a> {
        (Some(job.user).filter(|_| !self.is_one_queue), job.kind())
    }

    /// Takes a job that arrives, and returns whether to ask the allocator for it now.
    pub fn admit(&mut self, id: JobId) -> bool {
        if !self.is_in_use {
            return true;
        }
        let (trace, job) = (self.trace, self.trace.job(id));
        let class = self.classes.entry(self.key(job)).or_insert_with(|| {
            let fits = trace.capacities.iter().map(|c| c.total / job.size(&c.name));
            let fits = fits.filter(|fits| fits.is_finite()).reduce(f64::min).unwrap_or(0.0);
            let least_asked = (fits.ceil() as usize).saturating_add(1);
            Class { least_asked, asked: 0, kept_back: VecDeque::new() }
        });
        if class.asked >= class.most_asked() || !class.kept_back.is_empty() {
            class.kept_back.push_back(id);
            return false;
        }
        class.asked += 1;
        self.asked[job.user.0].insert(id);
        true
    }

    /// Follows a round that started these jobs.
    pub fn refill_after(&mut self, started: &[JobId]) -> Refill {
        let mut refill = Refill::default();
        for &id in started {
            let job = self.trace.job(id);
            let key = self.key(job);
            if !self.asked[job.user.0].remove(&id) {
                continue;
            }
            let class = self.classes.get_mut(&key).expect("a job that was admitted has a class");
            class.asked -= 1;
            if class.asked < class.least_asked {
                let count = class.kept_back.len().min(class.most_asked() - class.asked);
                refill.request.extend(class.kept_back.drain(..count));
                class.asked += count;
            }
            if class.asked == 0 {
                self.classes.remove(&key);
            }
        }
        let mut users = BTreeSet::new();
        for &id in &refill.request {
            let user = self.trace.job(id).user;
            if !self.is_one_queue && users.insert(user) {
                refill.withdraw.extend(self.asked[user.0].range(id..));
            }
            self.asked[user.0].insert(id);
        }
        refill.request.extend(&refill.withdraw);
        refill
    }

    /// Gives up all the jobs that are kept back.
    pub fn drain(&mut self) -> BTreeSet<JobId> {
        self.classes.drain().flat_map(|(_, class)| class.kept_back).collect()
    }
}
