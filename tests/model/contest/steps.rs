//! The rules for each step of a round, and for its end. An error names the rule that is broken.

use fairshard::EvictionCause;

use super::amounts::Amounts;
use super::cluster::{AgentNo, Claim, Cluster, Job, JobNo, When};
use super::rights::{Branch, Victim};
use super::roles::Role;
use super::victims::{mixes_causes, tasks_of};

pub type Checked<T = ()> = Result<T, String>;

pub fn require(condition: bool, otherwise: &str) -> Checked {
    if condition { Ok(()) } else { Err(otherwise.into()) }
}

impl Cluster {
    /// Checks a batch that starts without a claim.
    pub fn check_start(&self, number: JobNo, seats: &[AgentNo]) -> Checked {
        let job = &self.jobs[number];
        require(self.wants_more(number), "it starts more than it waits for")?;
        self.check_seats(job, seats)?;
        require(self.is_within_limits(job, When::Now), "it passes a limit")?;
        require(self.is_within_limits(job, When::Later), "it passes a limit with the claims")?;
        require(!self.is_held_back(job), "it takes for good what idle guarantees need")
    }

    fn check_seats(&self, job: &Job, seats: &[AgentNo]) -> Checked {
        require(seats.iter().all(|&agent| self.is_usable(agent)), "its agent is not usable")?;
        let has_room = self.seatings(job, When::Now).iter().any(|seating| seating == seats);
        require(has_room, "its room is in use, or is kept for a claim")
    }

    /// Checks a claimed batch that starts, on its own seats or on any others.
    pub fn check_redemption(&self, claim: &Claim, seats: &[AgentNo]) -> Checked {
        let job = &self.jobs[claim.job];
        require(self.is_within_limits(job, When::Now), "its claim passes a limit")?;
        match claim.seats == seats && self.is_vacated(claim) {
            true => Ok(()),
            false => self.check_seats(job, seats),
        }
    }

    /// Whether the claim could not start even if all victims stopped.
    pub fn may_lapse(&self, claim: &Claim) -> bool {
        let job = &self.jobs[claim.job];
        let is_overfull =
            |&agent: &AgentNo| job.shape.names().any(|n| self.free(agent, When::Later)[n] < 0);
        let mut limits = self.quotas.limits_on(job.role);
        claim.seats.iter().any(is_overfull)
            || limits.any(|(role, name, limit)| self.usage(role, When::Later)[name] > limit)
    }

    /// Checks the victims of one claim, and returns the cluster in which they are leaving.
    pub fn check_victims(&self, number: JobNo, named: &[(Victim, EvictionCause)]) -> Checked<Self> {
        let job = &self.jobs[number];
        let (victims, causes): (Vec<_>, Vec<_>) = named.iter().cloned().unzip();
        require(self.wants_more(number), "it claims more than it waits for")?;
        require(!self.fits(job, When::Now), "it fits without victims")?;
        let after = self.evicting(tasks_of(&victims));
        require(after.has_room(job, When::Later), "its victims do not make room")?;
        require(after.quota_allows(job, When::Later), "quota stops it even after its victims")?;
        for spared in &victims {
            let others = tasks_of(victims.iter().filter(|victim| *victim != spared));
            if self.evicting(others).fits(job, When::Later) {
                return Err(format!("{spared:?} is needless"));
            }
        }
        require(!mixes_causes(&causes), "it mixes victims by priority and by share")?;
        require(self.allows_in_some_order(job, named, self), "it has no right to its victims")?;
        self.check_harm(job, &victims).map(|()| after)
    }

    fn check_harm(&self, job: &Job, victims: &[Victim]) -> Checked {
        // Where quota calls for victims too, they are chosen after the agent, so none is the least.
        let needs_only_room =
            self.is_within_limits(job, When::Later) && !self.may_be_held_back(job);
        let Some(harm) = self.harm(victims).filter(|_| needs_only_room) else { return Ok(()) };
        if job.is_gang() {
            let lower_would_do = self.fits_in_every_order(job, harm.highest_priority - 1)
                && !self.evictable().iter().any(|victim| self.may_be_overlooked(job, victim));
            return require(!lower_would_do, "victims of a lower priority would do");
        }
        match self.least_harm_in_turn(job).filter(|least| *least < harm) {
            Some(least) => Err(format!("it does {harm:?}, and could do {least:?}")),
            None => Ok(()),
        }
    }

    /// Checks that the claims that are left after a round's start have something to wait for.
    pub fn check_claims_wait(&self) -> Checked {
        for claim in &self.claims {
            let own_victims_stopped = !claim.victims.is_empty()
                && claim.victims.iter().all(|&victim| self.task(victim).is_none());
            let is_ready = own_victims_stopped
                && self.is_vacated(claim)
                && self.is_within_limits(&self.jobs[claim.job], When::Now);
            if is_ready || !self.has_victims() {
                return Err(format!("{claim:?} has nothing to wait for"));
            }
        }
        Ok(())
    }

    /// Whether the job's turn must come to a placement or a claim.
    fn must_act(&self, number: JobNo) -> bool {
        let job = &self.jobs[number];
        self.wants_more(number)
            && (self.fits(job, When::Now)
                || match self.fits(job, When::Later) {
                    true => self.is_owed(job),
                    false => self.is_sure_of_victims(job),
                })
    }

    /// Checks that nobody who must act is surely ahead of the job that a round serves first.
    pub fn check_goes_first(&self, number: JobNo) -> Checked {
        let is_ahead = |other| self.is_surely_ahead(&self.jobs[other], &self.jobs[number]);
        match self.waiting().find(|&other| is_ahead(other) && self.must_act(other)) {
            Some(other) => Err(format!("j{other} goes before it")),
            None => Ok(()),
        }
    }

    /// The whole order is checked in `trial`. This is the part that needs no H-DRF.
    fn is_surely_ahead(&self, job: &Job, other: &Job) -> bool {
        if job.role == other.role {
            // A guarantee that is promised further down, off the job's path, does not put it first.
            let is_owed = self.is_owed(job) && !self.has_promises_off_path(job.role);
            return job.priority > other.priority && (is_owed || !self.is_owed(other));
        }
        !self.is_owed(other) && (self.has_idle_guarantee(job) || self.has_lower_share(job, other))
    }

    fn has_promises_off_path(&self, role: Role) -> bool {
        let is_guaranteed = |role| self.quotas.guarantee(role) != Amounts::default();
        role.lineage().any(|above| {
            above.children().any(|child| !role.is_within(child) && is_guaranteed(child))
        })
    }

    /// Whether the job's own role covers it, with a guarantee that is not its children's.
    fn has_idle_guarantee(&self, job: &Job) -> bool {
        let is_guaranteed = |role| self.quotas.guarantee(role) != Amounts::default();
        self.would_cover(job.role, job)
            && !job.role.children().any(is_guaranteed)
            && self.usage(job.role, When::Now) == self.usage(job.role, When::Later)
    }

    /// H-DRF only lowers shares: by scaling children, and by leaving out names that have run out.
    fn has_lower_share(&self, job: &Job, other: &Job) -> bool {
        let (ours, theirs) = (Branch::of(job, other), Branch::of(other, job));
        let is_beneath = |role: &Role| *role != other.role && role.is_within(other.role);
        let is_leaf = theirs.role() == Some(other.role) && !self.frameworks.iter().any(is_beneath);
        is_leaf && self.has_room(other, When::Now) && {
            let (mut least, usage) = (Amounts::default(), theirs.usage(self, When::Later));
            other.shape.names().for_each(|name| least.0[name] = usage[name]);
            let claimed = self.claims.iter().map(|claim| self.jobs[claim.job].need()).sum();
            let most = ours.usage(self, When::Now) + claimed;
            ours.share_of(self, most) < theirs.share_of(self, least)
        }
    }

    /// Checks a round that does nothing at all.
    pub fn check_nobody_can_act(&self) -> Checked {
        let can_start = |claim: &&Claim| {
            let job = &self.jobs[claim.job];
            self.has_room(job, When::Now) && self.is_within_limits(job, When::Now)
        };
        if let Some(claim) = self.claims.iter().find(can_start) {
            return Err(format!("{claim:?} could start elsewhere"));
        }
        match self.waiting().find(|&job| self.must_act(job)) {
            Some(job) => Err(format!("j{job} could start or claim room, and is left waiting")),
            None => Ok(()),
        }
    }
}
