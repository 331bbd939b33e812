//! Plays a script: its calls, and the closed loops in which the calls follow from the rounds.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fairshard::log::Output;
use fairshard::{AgentId, Explanation, PlacementRound, TaskId, Verdict};
use serde_json::{Value, json};

use super::amounts::Amounts;
use super::books::Books;
use super::job::{Job, JobName, Role, Task};
use super::script::{Script, Step};
use super::twins::Engines;
use super::waiting::{self, Watch};
use super::{Breach, Findings, Options, Peak, Promise, Sight, evictions, rebuild, safety};

/// The unit of the times in scripts.
const TICK: Duration = Duration::from_secs(10);

/// Far more turns than any loop needs to make progress, if it ever will.
const PATIENCE: u64 = 80;

/// A round, with all that can be known around it.
pub struct Round<'a> {
    pub before: &'a Books,
    pub after: &'a Books,
    pub outcome: &'a PlacementRound,
    pub explanations: &'a BTreeMap<JobName, Explanation>,
    /// The agents that had a booking or a victim, before the round or after it.
    pub may_be_kept: BTreeSet<AgentId>,
    /// Whether `next_deadline` asks for no further round at this instant.
    pub is_last: bool,
    /// Whether the brake has ever been applied.
    pub has_brakes: bool,
}

impl Round<'_> {
    pub fn starters(&self) -> BTreeSet<JobName> {
        self.outcome.placements.iter().map(|task| JobName::new(&task.request)).collect()
    }

    pub fn evictors(&self) -> BTreeSet<JobName> {
        self.outcome.evictions.iter().map(|victim| JobName::new(&victim.for_request)).collect()
    }

    /// What a batch of the request can have needed during the round.
    pub fn needs(&self, job: &Job) -> impl Iterator<Item = Amounts> {
        [self.before, self.after].map(|books| books.jobs[&job.name].needs()).into_iter().flatten()
    }

    /// Whether `role` can have covered a batch of the request at some point in the round.
    pub fn may_cover(&self, role: Role, job: &Job) -> bool {
        let least = self.before.usage(role) - self.after.leaving(role);
        self.needs(job).any(|need| self.after.covers(role, need, least + need))
    }

    pub fn about(&self, name: &JobName) -> String {
        let explanation = self.explanations.get(name).map(Explanation::to_string);
        format!("{}: {}", name.0, explanation.unwrap_or("it has started".into()))
    }
}

/// Plays the script up to its end, or to the first breach.
pub fn play(script: &Script, options: Options) -> Findings {
    let mut run = Run {
        engines: Engines::new(script, options),
        books: Books::default(),
        watch: Watch::default(),
        findings: Findings { only: options.only, ..Findings::default() },
    };
    let steps = AssertUnwindSafe(|| script.steps.iter().for_each(|step| run.step(step)));
    if let Err(panic) = catch_unwind(steps) {
        let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
        let detail = text.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default();
        run.findings.breach.get_or_insert(Breach {
            promise: Promise::Safety,
            rule: "nothing panics",
            detail,
        });
    }
    if let Some(log) = run.engines.padded_log() {
        run.findings.log = log;
    }
    run.findings
}

struct Run {
    engines: Engines,
    books: Books,
    watch: Watch,
    findings: Findings,
}

impl Run {
    fn is_over(&self) -> bool {
        self.findings.breach.is_some()
    }

    fn step(&mut self, step: &Step) {
        if self.is_over() {
            return;
        }
        match step {
            Step::Call(line) => {
                // The books have one shape for a gang, so one that runs keeps it.
                let job = line["request"]
                    .as_str()
                    .and_then(|name| self.books.jobs.get(&JobName::new(name)));
                let has_begun = job.is_some_and(|job| job.spec.gang && job.began.is_some());
                let is_reshaped = !(line["resources"].is_null() && line["constraints"].is_null());
                if !(line["op"] == "amend" && has_begun && is_reshaped) {
                    self.call(line.clone());
                }
                if line["op"] == "advance" {
                    self.watch.forget_times();
                }
            }
            Step::Round => _ = self.round(),
            Step::Rest => _ = self.rest(),
            Step::Offers => self.offer(),
            Step::End { first, stride } => {
                let tasks = self.books.tasks.keys().skip(first % self.books.tasks.len().max(1));
                self.finish(tasks.step_by(*stride).copied().collect());
            }
            Step::StopVictims { stride } => {
                self.finish(self.books.victims.iter().step_by(*stride).copied().collect());
            }
            Step::Stop { which } => self.call_for(json!({"op": "stopping"}), *which, false),
            Step::Requeue { which } => self.call_for(json!({"op": "requeue"}), *which, true),
            Step::Rebuild => rebuild::judge(self.engines.live(), &mut self.findings),
            Step::Spare { which, ticks } => self.call_for(
                json!({"op": "spare", "seconds": TICK.as_secs() * ticks}),
                *which,
                true,
            ),
            Step::Pass { ticks } => self.pass(self.books.now + TICK * *ticks),
            Step::Settle { is_renamed } => self.settle(*is_renamed),
            Step::Flood(rivals) => self.flood(rivals),
        }
    }

    fn call(&mut self, line: Value) {
        if !self.is_over() && self.engines.call(&line, &mut self.findings).is_ok() {
            self.watch.follow_call(&line, &self.books);
            self.books.enter(&line, self.engines.live());
        }
    }

    /// Makes a call about one task: a victim if it `is_for_victims` and there is one.
    fn call_for(&mut self, mut line: Value, which: usize, is_for_victims: bool) {
        let mut tasks = Vec::from_iter(self.books.victims.iter().filter(|_| is_for_victims));
        if tasks.is_empty() {
            tasks.extend(self.books.tasks.keys());
        }
        if let Some(task) = tasks.get(which % tasks.len().max(1)).map(|id| &self.books.tasks[id]) {
            (line["framework"], line["task"]) =
                (task.spec.line["framework"].clone(), (*task.name).into());
            self.call(line);
        }
    }

    fn advance(&mut self, by: Duration) {
        self.call(json!({"op": "advance", "seconds": by.as_secs_f64()}));
    }

    fn finish(&mut self, tasks: Vec<TaskId>) {
        let agents: BTreeSet<_> = tasks.iter().map(|id| self.books.tasks[id].agent).collect();
        self.findings.reach(Peak::AgentsGainingRoom, agents.len());
        for id in tasks {
            if self.is_over() {
                return;
            }
            let task = &self.books.tasks[&id];
            let line = json!({"op": "finish", "framework": task.spec.line["framework"], "task": *task.name});
            self.engines.call(&line, &mut self.findings).expect("a task that runs can finish");
            let (name, was_repair) = (task.job.clone(), self.books.jobs[&task.job].is_repair);
            self.books.end(id, false);
            if was_repair {
                self.watch.forget(&name);
            }
        }
    }

    /// Runs a round and judges it.
    fn round(&mut self) -> PlacementRound {
        if self.is_over() {
            return PlacementRound::default();
        }
        let (before, findings) = (self.books.clone(), &mut self.findings);
        let mut may_be_kept = BTreeSet::from_iter(self.engines.live().booked_agents());
        self.engines.before_round(findings);
        let outcome = match self.engines.call(&json!({"op": "place"}), findings) {
            Ok(Some(Output::Placements(outcome))) => outcome,
            _ => PlacementRound::default(),
        };
        safety::enter_round(&outcome, &mut self.books, findings);
        safety::judge_state(self.engines.live(), &self.books, findings);
        if findings.breach.is_some() {
            return outcome;
        }
        let (outlook, after) = (self.engines.after_round(findings), &self.books);
        may_be_kept.extend(outlook.booked);
        may_be_kept.extend(after.victims.iter().map(|id| after.tasks[id].agent));
        let is_last = outlook.next_deadline.is_none_or(|deadline| deadline > after.now);
        if is_last && findings.judges(Promise::NothingIsLeftUndone) {
            waiting::judge_deadline(self.engines.live(), after, findings);
        }
        let has_brakes = self.engines.live().counters().brakes_applied > 0;
        let explanations = &outlook.explanations;
        let round = Round {
            before: &before,
            after,
            outcome: &outcome,
            explanations,
            may_be_kept,
            is_last,
            has_brakes,
        };
        evictions::judge(&round, findings);
        self.watch.judge(&round, findings);

        findings.reach(Peak::Agents, after.agents.len());
        if let Some(victim) = outcome.evictions.first() {
            let beside = after.tasks_where(|t| t.agent == victim.task.agent && t.spec.preemptible);
            findings.reach(Peak::PreemptibleTasksOnAnAgent, beside.len());
        }
        let served = after.waiting().filter(|job| evictions::waits_for_victims(job, &round));
        for name in Vec::from_iter(served.map(|job| job.name.clone())) {
            self.books.job(&name).has_had_victims = true;
        }
        outcome
    }

    /// Runs rounds for as long as `next_deadline` asks for one now, and returns them.
    fn rest(&mut self) -> Vec<PlacementRound> {
        let mut rounds = vec![self.round()];
        while !self.is_over()
            && self.engines.live().next_deadline().is_some_and(|at| at <= self.books.now)
        {
            let is_idle = |r: &&PlacementRound| r.placements.is_empty() && r.evictions.is_empty();
            if !self.is_patient(rounds.iter().rev().take_while(is_idle).count() < 5) {
                break;
            }
            rounds.push(self.round());
        }
        rounds
    }

    /// A loop that follows `next_deadline` gives up once too many of its rounds have done nothing.
    fn is_patient(&mut self, goes_on: bool) -> bool {
        let rule = "next_deadline does not ask for idle rounds without end";
        self.findings.require(Promise::NothingIsLeftUndone, rule, goes_on, String::new);
        goes_on
    }

    /// A round of offers, which are all declined.
    fn offer(&mut self) {
        if let Ok(Some(Output::Offers(round))) =
            self.engines.call(&json!({"op": "allocate"}), &mut self.findings)
        {
            let booked = self.engines.live().booked_agents();
            let is_apart = round.offers.iter().all(|offer| !booked.contains(&offer.agent));
            self.findings.require(
                Promise::Safety,
                "a booked agent is not offered",
                is_apart,
                String::new,
            );
        }
        self.engines
            .call(&json!({"op": "decline_all", "refuse_seconds": 0}), &mut self.findings)
            .unwrap();
    }

    /// Time passes with no fault: tasks end at their durations, victims stop at once, and there is
    /// a round whenever one of those happens or `next_deadline` asks for it.
    fn pass(&mut self, until: Duration) {
        let mut idle_turns = 0;
        while !self.is_over() && self.is_patient(idle_turns < PATIENCE) {
            let now = self.books.now;
            self.finish(self.books.victims.iter().copied().collect());
            self.finish(self.books.tasks_where(|task| task.end().is_some_and(|end| end <= now)));
            let is_idle = self.rest().iter().all(|round| round.placements.is_empty());
            idle_turns = if is_idle { idle_turns + 1 } else { 0 };
            if self.books.victims.is_empty() {
                if now >= until {
                    return;
                }
                let ends = self.books.tasks.values().filter_map(Task::end);
                let next = ends.chain(self.engines.live().next_deadline()).filter(|at| *at > now);
                self.advance(next.fold(until, Duration::min) - now);
            }
        }
    }

    /// Demand is fixed: victims stop and are asked for again, until no round names any.
    fn settle(&mut self, is_renamed: bool) {
        self.watch.forget_times();
        let mut causes = Vec::new();
        for turn in 0..PATIENCE {
            let mut lost = BTreeMap::<JobName, u64>::new();
            for id in &self.books.victims {
                *lost.entry(self.books.tasks[id].job.clone()).or_default() += 1;
            }
            self.finish(self.books.victims.iter().copied().collect());
            lost.into_iter().for_each(|(name, count)| self.ask_again(&name, count, is_renamed));
            self.advance(self.books.longest_protection());
            self.watch.forget_times();
            let rounds = self.rest();
            if self.books.victims.is_empty()
                && rounds.iter().all(|round| round.placements.is_empty())
            {
                if turn > 1 {
                    self.findings.see(Sight::Judged(Promise::ItSettles));
                }
                return;
            }
            if turn > PATIENCE / 2 {
                causes.extend(
                    rounds.iter().flat_map(|round| &round.evictions).map(|victim| victim.cause),
                );
            }
        }
        causes.dedup();
        let detail = || format!("{:?}", &causes[..causes.len().min(4)]);
        self.findings.require(
            Promise::ItSettles,
            "evictions stop while demand is fixed",
            false,
            detail,
        );
    }

    /// Asks for the tasks that a request has lost, or for all of a gang that has gone.
    fn ask_again(&mut self, name: &JobName, count: u64, is_renamed: bool) {
        let job = &self.books.jobs[name];
        let mut line = job.spec.line.clone();
        if line["task"].is_string() || (job.spec.gang && (!job.tasks.is_empty() || job.wanted > 0))
        {
            return;
        }
        line["op"] = "request".into();
        if is_renamed {
            line["request"] = format!("again{}", self.books.jobs.len()).into();
        }
        if !job.spec.gang {
            line["count"] = (count + if is_renamed { 0 } else { job.wanted }).into();
        }
        self.call(line);
    }

    /// Every task ends within three ticks, while rivals that never stand ahead keep coming for the
    /// room. Each request that waited at first must start, unless it never could.
    fn flood(&mut self, rivals: &[Value]) {
        if self.books.settings.hold_after.is_none() || self.books.settings.hold_limit.is_some() {
            return;
        }
        for agent in self.books.agents.clone().into_values() {
            self.call(json!({"op": "activate_agent", "agent": *agent.name}));
            self.call(json!({"op": "set_maintenance", "agent": *agent.name}));
        }
        let wanted = |books: &Books, name: &JobName| books.jobs[name].wanted;
        let first: Vec<_> = self
            .books
            .waiting()
            .filter(|job| job.spec.priority >= 0)
            .map(|job| job.name.clone())
            .collect();
        let mut unserved: BTreeMap<_, _> =
            first.iter().map(|n| (n.clone(), wanted(&self.books, n))).collect();
        let (mut sent, mut idle_turns) = (vec![None; rivals.len()], 0);
        while !self.is_over() && !unserved.is_empty() {
            for (rival, name) in rivals.iter().zip(&mut sent) {
                if name.as_ref().is_none_or(|name| wanted(&self.books, name) == 0) {
                    *name = self.send_rival(rival.clone());
                }
            }
            let left = |books: &Books| first.iter().map(|name| wanted(books, name)).sum::<u64>();
            let left_before = left(&self.books);
            self.rest();
            idle_turns = if left(&self.books) < left_before { 0 } else { idle_turns + 1 };
            unserved.retain(|name, count| {
                let (job, rule) = (&self.books.jobs[name], "a request that could start does");
                if job.wanted < *count {
                    self.findings.see(Sight::Judged(Promise::NobodyStarves));
                    return false;
                }
                let explanation =
                    self.engines.live().explain_request(job.framework, &name.0).unwrap();
                let is_hopeless = explanation.verdict == Verdict::Never;
                let has_failed = if is_hopeless {
                    surely_could_start(job, &self.books)
                } else {
                    idle_turns > PATIENCE
                };
                if has_failed {
                    self.findings.require(Promise::NobodyStarves, rule, false, || {
                        format!("{}: {explanation}", name.0)
                    });
                }
                !is_hopeless && !has_failed
            });
            self.advance(TICK);
            self.watch.forget_times();
            // Lives differ, so that room comes free in small pieces.
            let life = |task: &Task| TICK * (1 + task.name.bytes().map(u32::from).sum::<u32>() % 3);
            let now = self.books.now;
            self.finish(self.books.victims.iter().copied().collect());
            self.finish(self.books.tasks_where(|t| {
                t.started + life(t) <= now || t.end().is_some_and(|end| end <= now)
            }));
        }
    }

    /// Sends a request of the lowest priority, unless it could be owed.
    fn send_rival(&mut self, mut line: Value) -> Option<JobName> {
        let framework = self.engines.live().framework_id(line["framework"].as_str()?)?;
        let asked: Amounts = serde_json::from_value(line["resources"].clone()).ok()?;
        let is_guaranteed = |role| asked.names().any(|name| self.books.guarantee(role)[name] > 0);
        if self.books.roles[&framework].lineage().any(is_guaranteed) {
            return None;
        }
        let name = JobName::new(&format!("rival{}", self.books.jobs.len()));
        (line["request"], line["priority"]) = ((*name.0).into(), (-1).into());
        self.call(line);
        self.books.jobs.contains_key(&name).then_some(name)
    }
}

/// Whether a request that has not begun would start on the empty cluster, by counting alone.
fn surely_could_start(job: &Job, books: &Books) -> bool {
    let rooms = books.agents.iter().map(|(id, agent)| (*id, agent.total)).collect();
    job.is_plain()
        && !books.tasks.values().any(|task| task.spec.permanent)
        && job.began.is_none()
        && !books.may_be_held_back(job)
        && books.is_within_limits(job.role, job.needs()[0], |_| Amounts::default())
        && books.capacity(job, &rooms) >= job.batch()
}
