//! Searches for the sequences of lawful steps that give what a round has reported.
//!
//! A round reports placements and victims in two lists. It does not say how the lists interleave,
//! where one claim's victims end, or which room is claimed, and a claim may have no victims at all.
//! So every possibility is tried. The round is wrong if none of them keeps the rules.

use std::collections::BTreeSet;

use fairshard::EvictionCause;

use super::cluster::{AgentNo, Claim, Cluster, JobNo, TaskNo, When};
use super::rights::Victim;
use super::steps::{Checked, require};
use super::victims::tasks_of;

/// A search that visits more states than this is given up.
const MOST_STATES: usize = 400;

/// Each list of claims that the allocator may have.
pub type Possibilities = BTreeSet<Vec<Claim>>;

#[derive(Debug, Default)]
pub struct Report {
    pub placements: Vec<(JobNo, AgentNo)>,
    pub evictions: Vec<Eviction>,
}

#[derive(Debug, Clone, Copy)]
pub struct Eviction {
    pub task: TaskNo,
    pub cause: EvictionCause,
    /// The job that gets the room.
    pub job: JobNo,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    NothingDone,
    /// Earlier claims are starting or lapsing.
    Claims,
    Turns,
}

/// How much of each list in the report has been accounted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Progress {
    placed: usize,
    named: usize,
    phase: Phase,
}

struct Search<'a> {
    report: &'a Report,
    seen: BTreeSet<(Progress, Vec<Claim>)>,
    ends: Possibilities,
    /// The broken rules, each with how many entries of the report came before it.
    faults: BTreeSet<(usize, String)>,
}

impl Report {
    pub fn is_empty(&self) -> bool {
        self.placements.is_empty() && self.evictions.is_empty()
    }

    /// The claims that there may be after the round, or `None` if there are too many to follow.
    pub fn check(
        &self,
        before: &Cluster,
        claims: &Possibilities,
    ) -> Checked<Option<Possibilities>> {
        let (seen, ends, faults) = Default::default();
        let mut search = Search { report: self, seen, ends, faults };
        for claims in claims {
            let mut cluster = Cluster { claims: claims.clone(), ..before.clone() };
            cluster.first_of_round = Some(before.tasks_started);
            cluster.claims.retain(|claim| claim.seats.iter().all(|&at| before.is_usable(at)));
            search.visit(cluster, Progress { placed: 0, named: 0, phase: Phase::NothingDone });
        }
        if search.seen.len() > MOST_STATES {
            return Ok(None);
        }
        if search.ends.is_empty() {
            // The attempts that got furthest are the likeliest to name the real fault.
            let faults =
                search.faults.into_iter().rev().map(|(done, why)| format!("{done}: {why}"));
            return Err(Vec::from_iter(faults.take(8)).join("\n"));
        }
        Ok(Some(search.ends))
    }
}

impl Search<'_> {
    fn visit(&mut self, cluster: Cluster, at: Progress) {
        if self.seen.len() > MOST_STATES || !self.seen.insert((at, cluster.claims.clone())) {
            return;
        }
        if at.phase != Phase::Turns {
            self.try_earlier_claims(&cluster, at);
            if self.passes(at, "the start", cluster.check_claims_wait()).is_none() {
                return;
            }
        }
        self.try_placement(&cluster, at);
        self.try_victims(&cluster, at);
        // A claim can do without victims only on what the victims of others leave over.
        for job in cluster.waiting().filter(|&job| cluster.has_victims() && cluster.wants_more(job))
        {
            if let Ok(after) = cluster.check_victims(job, &[]) {
                self.try_claim(&cluster, after, job, Vec::new(), at);
            }
        }
        if (at.placed, at.named) == (self.report.placements.len(), self.report.evictions.len())
            && (at.phase != Phase::NothingDone
                || self.passes(at, "the end", cluster.check_nobody_can_act()).is_some())
        {
            self.ends.insert(cluster.claims);
        }
    }

    fn passes<T>(&mut self, at: Progress, subject: &str, result: Checked<T>) -> Option<T> {
        let note = |why| self.faults.insert((at.placed + at.named, format!("{subject}: {why}")));
        result.map_err(note).ok()
    }

    /// The job of the next placement with the sorted agents of its batch, and the cluster after it.
    fn next_batch(
        &self,
        cluster: &Cluster,
        at: Progress,
    ) -> Option<(JobNo, Vec<AgentNo>, Cluster)> {
        let rest = &self.report.placements[at.placed..];
        let job = rest.first()?.0;
        let batch = rest.iter().take(cluster.jobs[job].batch).filter(|task| task.0 == job);
        let (mut seats, mut after) = (Vec::from_iter(batch.map(|task| task.1)), cluster.clone());
        after.start(job, &seats);
        seats.sort_unstable();
        Some((job, seats, after))
    }

    fn try_earlier_claims(&mut self, cluster: &Cluster, at: Progress) {
        let at = Progress { phase: Phase::Claims, ..at };
        for (index, claim) in cluster.claims.iter().enumerate() {
            let without_it = |mut after: Cluster| {
                after.claims.remove(index);
                after
            };
            if cluster.may_lapse(claim) {
                self.visit(without_it(cluster.clone()), at);
            }
            if let Some((job, seats, after)) = self.next_batch(cluster, at)
                && job == claim.job
                && self
                    .passes(at, &format!("j{job}"), cluster.check_redemption(claim, &seats))
                    .is_some()
            {
                self.visit(without_it(after), Progress { placed: at.placed + seats.len(), ..at });
            }
        }
    }

    /// Only the first turn is checked, since one who was passed over gets no second turn in a pass.
    fn has_turn(&mut self, cluster: &Cluster, job: JobNo, at: Progress) -> bool {
        at.phase == Phase::Turns
            || self.passes(at, &format!("j{job}"), cluster.check_goes_first(job)).is_some()
    }

    fn try_placement(&mut self, cluster: &Cluster, at: Progress) {
        if let Some((job, seats, after)) = self.next_batch(cluster, at)
            && self.passes(at, &format!("j{job}"), cluster.check_start(job, &seats)).is_some()
            && self.has_turn(cluster, job, at)
        {
            let placed = at.placed + seats.len();
            self.visit(after, Progress { placed, phase: Phase::Turns, ..at });
        }
    }

    /// Tries each number of the next evictions as the victims of one claim.
    fn try_victims(&mut self, cluster: &Cluster, at: Progress) {
        let rest = &self.report.evictions[at.named..];
        let Some(job) = rest.first().map(|eviction| eviction.job) else { return };
        for count in 1..=rest.iter().take_while(|eviction| eviction.job == job).count() {
            let checked = whole_victims(cluster, &rest[..count]).and_then(|named| {
                let after = cluster.check_victims(job, &named)?;
                Ok((after, tasks_of(named.iter().map(|(victim, _)| victim))))
            });
            let subject = format!("j{job} with {count} victims");
            if let Some((after, victims)) = self.passes(at, &subject, checked) {
                self.try_claim(cluster, after, job, victims, at);
            }
        }
    }

    fn try_claim(
        &mut self,
        before: &Cluster,
        after: Cluster,
        job: JobNo,
        victims: Vec<TaskNo>,
        at: Progress,
    ) {
        if !self.has_turn(before, job, at) {
            return;
        }
        let at = Progress { named: at.named + victims.len(), phase: Phase::Turns, ..at };
        for seats in after.seatings(&after.jobs[job], When::Later) {
            let mut claimed = after.clone();
            claimed.claims.push(Claim { job, seats, victims: victims.clone() });
            claimed.claims.sort();
            self.visit(claimed, at);
        }
    }
}

fn whole_victims(cluster: &Cluster, list: &[Eviction]) -> Checked<Vec<(Victim, EvictionCause)>> {
    let is_new = |eviction: &Eviction| Some(eviction.task) >= cluster.first_of_round;
    require(!list.iter().any(is_new), "a victim has only just started")?;
    let cause = |task| list.iter().find(|e| e.task == task).map(|eviction| eviction.cause);
    let mut named = Vec::new();
    for victim in cluster.evictable() {
        let first = cause(victim.tasks[0]);
        require(victim.tasks.iter().all(|&task| cause(task) == first), "a gang is split")?;
        named.extend(first.map(|cause| (victim, cause)));
    }
    let tasks: usize = named.iter().map(|(victim, _)| victim.tasks.len()).sum();
    require(tasks == list.len(), "a victim is not preemptible, too young or named twice")?;
    Ok(named)
}
