//! The loop: jobs arrive, rounds run, tasks end, and things go wrong.

use std::collections::BTreeSet;
use std::time::Duration;

use fairshard::log::Replay;
use fairshard::{
    Adoption, Allocator, Config, FrameworkSpec, Maintenance, Ordering, Placement, Quota,
};

use crate::job::Job;
use crate::node::Node;

/// Jobs arrive for so many seconds. The loop then goes on for twice as long again.
const ARRIVALS: u64 = 15;

#[derive(Debug, Clone, Copy, Default)]
pub struct Theme {
    pub ordering: Ordering,
    pub bookings: u32,
    /// Every job has a duration.
    pub all_timed: bool,
    pub elastic: bool,
    pub history: bool,
    /// There are priorities, quota and preemption.
    pub contested: bool,
    /// Tasks end early or late, agents come and go, and requests are withdrawn.
    pub mishaps: bool,
}

#[derive(Clone)]
pub struct Task {
    pub placement: Placement,
    pub job: usize,
    pub part: usize,
    pub started: u64,
    /// When it will really end.
    pub stops: u64,
    pub is_victim: bool,
    pub is_overdue: bool,
}

pub struct World {
    pub theme: Theme,
    pub allocator: Allocator,
    pub dice: fastrand::Rng,
    /// It repeats the recording, and so decides nothing itself.
    follower: Replay,
    pub log: String,
    pub now: u64,
    pub nodes: Vec<Node>,
    pub jobs: Vec<Job>,
    pub tasks: Vec<Task>,
    /// What has happened, so that a test can tell that it was not idle.
    pub seen: BTreeSet<&'static str>,
    seed: u64,
    names: usize,
}

/// A failure prints the event log that leads to it.
impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "seed {} of {:?}\n{}{}",
                self.seed,
                self.theme,
                self.log,
                self.allocator.take_recording()
            );
        }
    }
}

impl World {
    pub fn new(theme: Theme, seed: u64) -> Self {
        // The restored twin has one shard, so it also shows that threads change no answer.
        let mut config = Config::default()
            .shards(1 + seed as usize % 3)
            .parallel_threshold(1)
            .topology(["rack"])
            .ordering(theme.ordering)
            .preemption(theme.contested);
        if theme.bookings > 0 {
            config = config.bookings(theme.bookings).hold_after(Duration::from_secs(seed % 3));
            config = if seed % 4 == 1 { config.hold_limit(Duration::from_secs(5)) } else { config };
        }
        config =
            if theme.history { config.usage_half_life(Duration::from_secs(7)) } else { config };
        let (mut allocator, (nodes, jobs, tasks, seen)) =
            (Allocator::new(config), Default::default());
        allocator.start_recording();
        if theme.contested {
            let quota = Quota::default().guarantees("gpu:3".parse().unwrap());
            allocator.set_quota("r0", quota).unwrap();
            allocator.set_quota("r1", Quota::default().limits("gpu:6".parse().unwrap())).unwrap();
        }
        let dice = fastrand::Rng::with_seed(seed);
        let (follower, log) = (Replay::new(Config::default()), String::new());
        let mut world = Self {
            theme,
            allocator,
            dice,
            follower,
            log,
            now: 0,
            nodes,
            jobs,
            tasks,
            seen,
            seed,
            names: 0,
        };
        (0..world.dice.u8(3..=7)).for_each(|_| world.add_node());
        world
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("n{}", self.names)
    }

    fn add_node(&mut self) {
        let (mut node, name) = (Node::random(&mut self.dice), self.new_name());
        node.id = self.allocator.add_agent(node.spec(name)).unwrap();
        if self.dice.u8(..4) == 0 {
            let (start, length) = (self.now + self.dice.u64(..25), self.dice.u64(1..6));
            node.maintenance = start..start + length;
            let window =
                Maintenance::new(Duration::from_secs(start), Some(Duration::from_secs(length)));
            self.allocator.set_maintenance(node.id, Some(window)).unwrap();
        }
        self.nodes.push(node);
    }

    /// Under `fifo` each job is a framework of one role, so that no later job is ahead of it.
    fn add_job(&mut self) {
        let (name, team) = (self.new_name(), self.dice.u8(..3));
        let (owner, role) = match self.theme.ordering {
            Ordering::Fifo => (name.clone(), "r".into()),
            _ => (format!("f{team}"), format!("r{team}")),
        };
        let known = self.allocator.framework_id(&owner);
        let framework = known.unwrap_or_else(|| {
            self.allocator.add_framework(FrameworkSpec::new(owner).role(role)).unwrap()
        });
        let job = Job::random(framework, name, self.theme, &mut self.dice);
        self.allocator.request(framework, job.request(&mut self.dice)).unwrap();
        self.jobs.push(job);
    }

    pub fn run(&mut self) {
        let mut forecast = Vec::new();
        while self.now < 3 * ARRIVALS {
            while let Some(at) = self.tasks.iter().position(|task| task.stops <= self.now) {
                self.allocator.finish(self.tasks[at].placement.task).unwrap();
                self.forget_task(at);
            }
            if self.now < ARRIVALS {
                (0..self.dice.u8(..3)).for_each(|_| self.add_job());
            } else if self.now == ARRIVALS && self.theme.all_timed && !self.theme.mishaps {
                forecast = self.allocator.forecast();
            }
            if self.theme.mishaps && self.dice.u8(..4) == 0 {
                self.mishap();
            }
            let mut restored = self.restored();
            self.catch_up_follower();
            let mut recovered = self.follower.allocator().clone();
            let verdicts = self.verdicts();
            let round = self.allocator.place();
            assert_eq!(restored.place(), round, "a restored allocator gives another round");
            assert_eq!(recovered.place(), round, "repeated decisions lead to another round");
            assert_eq!(restored.status(), self.allocator.status());
            assert_eq!(restored.booked_agents(), self.allocator.booked_agents());
            self.allocator.check_invariants().unwrap();
            self.check_forecast(&mut forecast, &round);
            self.follow(&round, verdicts);
            self.now += 1;
            self.allocator.advance(Duration::from_secs(1)).unwrap();
        }
    }

    pub fn catch_up_follower(&mut self) {
        let recorded = self.allocator.take_recording();
        self.log += &recorded;
        for line in recorded.lines() {
            self.follower.apply(line).unwrap_or_else(|error| panic!("{line}: {error}"));
            assert_eq!(self.follower.take_difference(), None);
        }
        self.follower.allocator().check_invariants().unwrap();
        assert!(
            saved(self.follower.allocator()) == saved(&self.allocator),
            "the log replays otherwise"
        );
    }

    fn restored(&self) -> Allocator {
        Allocator::restore(&saved(&self.allocator)[..], 1).unwrap()
    }

    /// The tasks that wait to join an elastic gang go with the last of its tasks.
    pub fn follow_gang_end(&mut self, job: usize) {
        if self.jobs[job].min_count.is_some() && self.running(job).next().is_none() {
            self.jobs[job].parts[0].wanted = 0;
        }
    }

    fn forget_task(&mut self, at: usize) {
        let task = self.tasks.remove(at);
        self.follow_gang_end(task.job);
    }

    /// A job's tasks that are not victims.
    pub fn running(&self, job: usize) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(move |task| task.job == job && !task.is_victim)
    }

    fn mishap(&mut self) {
        let at = self.dice.usize(..self.nodes.len());
        let id = self.nodes[at].id;
        match self.dice.u8(..6) {
            0 if self.nodes.len() > 2 => {
                self.allocator.remove_agent(self.nodes.remove(at).id).unwrap();
                while let Some(at) = self.tasks.iter().position(|task| task.placement.agent == id) {
                    self.forget_task(at);
                }
            }
            1 => self.add_node(),
            2 => {
                self.nodes[at].is_active ^= true;
                let change = if self.nodes[at].is_active {
                    Allocator::activate_agent
                } else {
                    Allocator::deactivate_agent
                };
                change(&mut self.allocator, id).unwrap();
            }
            3 => {
                self.nodes[at].is_tainted ^= true;
                self.allocator
                    .set_agent_taints(id, self.nodes[at].is_tainted.then_some("pool"))
                    .unwrap();
            }
            4 if !self.jobs.is_empty() => {
                let job = self.dice.usize(..self.jobs.len());
                let job = &mut self.jobs[job];
                self.allocator.withdraw(job.framework, &job.name).unwrap();
                job.parts.iter_mut().for_each(|part| part.wanted = 0);
            }
            _ => self.adopt_again(),
        }
    }

    /// Ends a task that is in no gang, and adopts it as it was.
    fn adopt_again(&mut self) {
        let is_single = |task: &&mut Task| !self.jobs[task.job].is_gang && !task.is_victim;
        let Some(task) = self.tasks.iter_mut().find(is_single) else { return };
        let (old, job) = (task.placement.clone(), &self.jobs[task.job]);
        let mut adoption = Adoption::new(old.name(), old.agent, old.resources.clone())
            .priority(job.priority)
            .started(Duration::from_secs(task.started));
        adoption = old
            .fractions()
            .iter()
            .fold(adoption, |task, part| task.fraction(part.name(), part.member(), part.amount()));
        adoption =
            job.duration.map(Duration::from_secs).into_iter().fold(adoption, Adoption::duration);
        adoption = if job.is_preemptible { adoption.preemptible() } else { adoption };
        self.allocator.finish(old.task).unwrap();
        (task.placement.task, task.is_overdue) =
            (self.allocator.adopt(old.framework, adoption).unwrap(), false);
        self.seen.insert("an adoption");
    }
}

fn saved(allocator: &Allocator) -> Vec<u8> {
    let mut bytes = Vec::new();
    allocator.save(&mut bytes).unwrap();
    bytes
}
