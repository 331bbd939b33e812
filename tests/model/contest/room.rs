//! Where a batch has room, quota aside. All that depends on the shape of a task is here.

use super::amounts::Amounts;
use super::cluster::{AgentNo, Claim, Cluster, Job, When};

impl Cluster {
    /// What no task holds on the agent.
    pub fn free(&self, agent: AgentNo, when: When) -> Amounts {
        self.agents[agent].total - self.sum(when, |job, at| (at == agent).then_some(job.shape))
    }

    /// What a claim needs on the agent beyond what its own victims still hold there.
    fn kept(&self, claim: &Claim, agent: AgentNo) -> Amounts {
        let seats = claim.seats.iter().filter(|&&seat| seat == agent).count();
        let victims = claim.victims.iter().filter_map(|&number| self.task(number));
        let freed = victims.filter(|task| task.agent == agent).map(|t| self.jobs[t.job].shape);
        (self.jobs[claim.job].shape * seats - freed.sum()).at_least_zero()
    }

    /// What a batch without a claim may take on the agent.
    pub fn room(&self, agent: AgentNo, when: When) -> Amounts {
        let kept = self.claims.iter().filter(|_| when == When::Now).map(|c| self.kept(c, agent));
        self.free(agent, when) - kept.sum()
    }

    pub fn admits(&self, job: &Job, agent: AgentNo) -> bool {
        self.is_usable(agent) && job.only_on.is_none_or(|only| only == agent)
    }

    fn capacity(&self, job: &Job, agent: AgentNo, when: When) -> usize {
        if self.admits(job, agent) { self.room(agent, when).capacity(job.shape) } else { 0 }
    }

    pub fn has_room(&self, job: &Job, when: When) -> bool {
        let capacities = (0..self.agents.len()).map(|agent| self.capacity(job, agent, when));
        capacities.sum::<usize>() >= job.batch
    }

    /// Every way to put the batch on agents, each sorted.
    pub fn seatings(&self, job: &Job, when: When) -> Vec<Vec<AgentNo>> {
        let mut seatings = vec![Vec::new()];
        for agent in 0..self.agents.len() {
            let capacity = self.capacity(job, agent, when);
            let extend = |seats: &Vec<AgentNo>| {
                let counts = 0..=capacity.min(job.batch - seats.len());
                Vec::from_iter(counts.map(|count| [seats.clone(), vec![agent; count]].concat()))
            };
            seatings = seatings.iter().flat_map(extend).collect();
        }
        seatings.retain(|seats| seats.len() == job.batch);
        seatings
    }

    /// Whether the claim's own seats are free, whatever other claims count on.
    pub fn is_vacated(&self, claim: &Claim) -> bool {
        claim.seats.chunk_by(|a, b| a == b).all(|seats| {
            self.free(seats[0], When::Now).capacity(self.jobs[claim.job].shape) >= seats.len()
        })
    }

    /// Whether the batch would have room if nothing ran and every agent were usable.
    pub fn could_ever_have_room(&self, job: &Job) -> bool {
        let agents = self.agents.iter().enumerate();
        let admitted = agents.filter(|(number, _)| job.only_on.is_none_or(|only| only == *number));
        admitted.map(|(_, agent)| agent.total.capacity(job.shape)).sum::<usize>() >= job.batch
    }
}
