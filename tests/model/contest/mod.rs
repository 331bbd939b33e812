//! Preemption on small, contested clusters, checked by brute force in a closed loop: victims stop
//! late, and are asked for again.
//!
//! | what always holds | where it is checked |
//! |---|---|
//! | Only the table's causes evict | `rights` |
//! | A guarantee comes back | `check_nobody_can_act` and `check_goes_first` in `steps`, by `victims` |
//! | No victim is needless | `check_victims` in `steps` |
//! | The least harm is done | `check_harm` in `steps`, by `victims` |
//! | Nothing starts only to be evicted | `whole_victims` in `round`, `check_goes_first` and `check_seats` |
//! | Idle guarantees are held back only from firm tasks | `is_held_back` in `quota`, in both directions |
//! | A slow victim delays only its claim | `check_claims_wait` and `check_nobody_can_act` in `steps` |
//! | It settles | [`Contest::settle`] |
//! | Only usable agents are room | `admits` in `room`, and `is_held_back` |
//! | Explanations agree with rounds | `explanations` |
//!
//! A new kind of job needs its fields in `cluster`, a way to draw it in `events` and its spelling in
//! `engine`. Then `room` says where it fits, `rights` what is evicted as one, and `victims` how much
//! harm that does. A new kind of step, such as a booking, goes in `steps` and `round`.
//!
//! A fuzz target can take in this folder and `choices.rs` with `#[path]`. They need the features
//! `log` and `snapshot`.

mod amounts;
mod cluster;
mod engine;
mod events;
mod explanations;
mod quota;
mod rights;
mod roles;
mod room;
mod round;
mod steps;
mod victims;

use fairshard::EvictionCause;

use crate::choices::Choices;
use cluster::{Claim, Cluster, JobNo};
use engine::Engine;
use events::Style;
use round::{Possibilities, Report};

/// How many rounds have changes before them.
const BUSY_ROUNDS: usize = 16;

/// Far more rounds than any cluster that is drawn needs to settle.
const ROUNDS_TO_SETTLE: usize = 150;

/// How much has happened, so that a test can tell that its runs were not empty.
#[derive(Debug, Default)]
pub struct Tally {
    pub checked_rounds: usize,
    /// In these the possible claims were too many to follow.
    pub unchecked_rounds: usize,
    pub causes: Vec<EvictionCause>,
}

struct Contest {
    engine: Engine,
    /// Its own list of claims stays empty.
    cluster: Cluster,
    /// It is `None` while the claims are not followed.
    claims: Option<Possibilities>,
    style: Style,
}

fn no_claims() -> Option<Possibilities> {
    Some([Vec::new()].into())
}

/// Runs one cluster, checks each round, and panics with the event log if a rule is broken.
pub fn check_rounds(choices: Choices<'_>, tally: &mut Tally) {
    run_rounds(choices, tally, true);
}

/// As [`check_rounds`]. A few clusters are known never to settle, so a fuzzer must not insist on it.
pub fn run_rounds(mut choices: Choices<'_>, tally: &mut Tally, must_settle: bool) {
    let (origin, c) = (choices.origin(), &mut choices);
    let mut contest = Contest::new(&origin, c, None);
    let slowness = c.of(&[1, 2, 4]);
    for _ in 0..BUSY_ROUNDS {
        if c.is_spent() {
            break;
        }
        for _ in 0..c.of(&[0, 1, 2, 3]) {
            contest.change_something(c);
        }
        if let Some(job) = c.maybe(3, |c| c.any(contest.cluster.waiting())).flatten() {
            contest.check_alone(job, tally);
        }
        contest.check_round(tally);
        contest.stop_victims(c, slowness);
        contest.advance(c.between(0, 1));
    }
    if !contest.settle(c, |contest| contest.check_round(tally)) && must_settle {
        contest.engine.fail("preemption does not settle");
    }
}

/// Checks only that preemption stops. That is quick enough for many clusters, and allows holds.
pub fn check_settling(mut choices: Choices<'_>, tally: &mut Tally) {
    let (origin, c) = (choices.origin(), &mut choices);
    let hold_after = c.maybe(4, |c| c.between(0, 3));
    let mut contest = Contest::new(&origin, c, hold_after);
    for _ in 0..6 {
        contest.change_something(c);
        contest.add_job(c);
        contest.add_job(c);
        let has_settled = contest.settle(c, |contest| {
            let report = contest.engine.place(&contest.cluster);
            contest.enter(&report, tally);
            report
        });
        if !has_settled {
            contest.engine.fail("preemption does not settle");
        }
    }
}

impl Contest {
    fn new(origin: &str, choices: &mut Choices<'_>, hold_after: Option<u64>) -> Self {
        let (engine, style) = (Engine::new(origin), Style::draw(choices));
        let mut contest = Self { engine, cluster: Cluster::default(), claims: no_claims(), style };
        contest.set_up(choices, hold_after);
        contest
    }

    fn drop_claims(&mut self, is_dropped: impl Fn(&Claim) -> bool) {
        let rest = |claims: Vec<Claim>| claims.into_iter().filter(|c| !is_dropped(c)).collect();
        self.claims = self.claims.take().map(|all| all.into_iter().map(rest).collect());
    }

    fn check_round(&mut self, tally: &mut Tally) -> Report {
        self.check_explanations();
        let report = self.engine.place(&self.cluster);
        let checked = self.claims.as_ref().map(|claims| report.check(&self.cluster, claims));
        self.claims =
            checked.and_then(|claims| claims.unwrap_or_else(|why| self.engine.fail(&why)));
        match self.claims {
            Some(_) => tally.checked_rounds += 1,
            None => tally.unchecked_rounds += 1,
        }
        self.enter(&report, tally);
        if !self.cluster.has_victims() && self.claims.is_none() {
            self.claims = no_claims();
        }
        self.engine.check_invariants();
        report
    }

    fn enter(&mut self, report: &Report, tally: &mut Tally) {
        for &(job, agent) in &report.placements {
            self.cluster.start(job, &[agent]);
        }
        self.cluster = self.cluster.evicting(report.evictions.iter().map(|e| e.task));
        tally.causes.extend(report.evictions.iter().map(|eviction| eviction.cause));
    }

    /// Keeps the possible claims under which all explanations are true. There must be some.
    fn check_explanations(&mut self) {
        let Some(all) = &mut self.claims else { return };
        for job in self.cluster.waiting() {
            let explanation = self.engine.explain(job, &self.cluster.jobs[job]);
            let mut faults = Vec::new();
            all.retain(|claims| {
                let cluster = Cluster { claims: claims.clone(), ..self.cluster.clone() };
                let checked = explanations::check_against_cluster(&explanation, &cluster, job);
                checked.map_err(|why| faults.push(why)).is_ok()
            });
            if all.is_empty() {
                self.engine.fail(&format!("j{job}: {explanation}: {faults:?}"));
            }
        }
    }

    /// Runs a round for one job on a copy, where it is first in the order because it is alone.
    fn check_alone(&self, job: JobNo, tally: &mut Tally) {
        let (cluster, claims) = (self.cluster.clone(), self.claims.clone());
        let mut copy = Self { engine: self.engine.restored(), cluster, claims, style: self.style };
        for other in self.cluster.waiting().filter(|&other| other != job) {
            copy.withdraw(other);
        }
        let explanation = copy.engine.explain(job, &copy.cluster.jobs[job]);
        let had_claims = copy.claims != no_claims();
        let report = copy.check_round(tally);
        if let Err(why) = explanations::check_against_round(&explanation, &report, had_claims) {
            copy.engine.fail(&format!("j{job}: {explanation}: {why}"));
        }
    }

    /// Whether, with demand fixed and victims asked for again, there comes a round that has nothing to do.
    fn settle(
        &mut self,
        choices: &mut Choices<'_>,
        mut round: impl FnMut(&mut Self) -> Report,
    ) -> bool {
        let slowness = choices.of(&[1, 1, 3]);
        for _ in 0..ROUNDS_TO_SETTLE {
            let is_idle = round(self).is_empty() && !self.cluster.has_victims();
            let Cluster { now, min_runtime, tasks, .. } = &self.cluster;
            if is_idle && tasks.iter().all(|task| task.started + min_runtime <= *now) {
                return true;
            }
            self.stop_victims(choices, slowness);
            self.advance(1);
        }
        false
    }
}
