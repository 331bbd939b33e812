//! What is promised to a request that waits: idle room, its victims' room, its time, its guarantee.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairshard::EvictionCause::{Guarantee, Priority, Share};
use fairshard::{AgentId, Allocator, TaskId, Verdict};
use serde_json::Value;

use super::books::Books;
use super::evictions::ends_soon;
use super::job::{Job, JobName, Role, Task};
use super::loops::Round;
use super::{Findings, Promise};

/// A request that has named victims, and has started nothing since.
struct Evictor {
    /// Where its victims ran.
    agents: BTreeSet<AgentId>,
    /// The requests that may stand ahead of it.
    ahead: BTreeSet<JobName>,
}

/// The promises that are open. One is dropped as soon as an exception to it could apply.
#[derive(Default)]
pub struct Watch {
    evictors: BTreeMap<JobName, Evictor>,
    /// The earliest time that each request's next batch has been told.
    times: BTreeMap<JobName, Duration>,
    /// Since when each owed request could have had room by evicting borrowers, young or not.
    owed_since: BTreeMap<JobName, Duration>,
    /// Each has waited at least since this time.
    seen_since: BTreeMap<JobName, Duration>,
}

impl Watch {
    /// Follows a call, before it is entered in the books.
    pub fn follow_call(&mut self, line: &Value, books: &Books) {
        match line["op"].as_str().unwrap() {
            "request" | "withdraw" | "add_agent" | "set_weight" | "set_ordering" => return,
            "advance" => {
                if books.settings.hold_limit.is_some() || books.has_maintenance() {
                    self.evictors.clear();
                }
                return;
            }
            "amend" if line["duration"].is_null() && line["preemptible"].is_null() => {
                self.evictors.retain(|name, _| line["request"] != *name.0)
            }
            // One task whose room is elsewhere cannot be hit, except through quota.
            _ if line["agent"].is_string() && line["requeue"] != true => {
                self.evictors.retain(|name, evictor| {
                    let is_hit = |id| books.agents.get(id).is_none_or(|a| line["agent"] == *a.name);
                    books.quotas.is_empty()
                        && !books.jobs[name].spec.gang
                        && !evictor.agents.iter().any(is_hit)
                })
            }
            _ => self.evictors.clear(),
        }
        self.forget_times();
    }

    /// No time is promised past a fault, such as a round or a victim that comes late.
    pub fn forget_times(&mut self) {
        self.times.clear();
        self.owed_since.clear();
    }

    /// A repair whose gang has lost one more task is another batch, to which nothing was promised.
    pub fn forget(&mut self, name: &JobName) {
        self.evictors.remove(name);
        self.times.remove(name);
        self.owed_since.remove(name);
        self.seen_since.remove(name);
    }

    pub fn judge(&mut self, round: &Round<'_>, findings: &mut Findings) {
        let passers: BTreeSet<_> = round
            .before
            .waiting()
            .filter(|job| may_pass(job, round))
            .map(|job| job.name.clone())
            .collect();
        self.judge_evictors(round, &passers, findings);
        self.judge_times(round, &passers, findings);
        self.judge_guarantees(round, &passers, findings);
        for job in round.before.waiting().filter(|job| job.is_repair) {
            judge_repair(job, round, findings);
        }
        if round.is_last && round.after.victims.is_empty() {
            for job in round.after.waiting() {
                judge_idle_room(job, round, findings);
                judge_priority(job, round, findings);
            }
        }
    }

    fn judge_evictors(
        &mut self,
        round: &Round<'_>,
        passers: &BTreeSet<JobName>,
        findings: &mut Findings,
    ) {
        let (books, started, evictors) = (round.after, round.starters(), round.evictors());
        self.evictors.retain(|name, Evictor { ahead, .. }| {
            ahead.extend(passers.iter().cloned());
            ahead.remove(name);
            let has_taken_over = |other: &JobName| {
                let may_be_booked = books.jobs[other].wanted > 0 && books.books_without_victims();
                started.contains(other) || evictors.contains(other) || may_be_booked
            };
            let is_excused = books.jobs[name].wanted == 0 || ahead.iter().any(has_taken_over);
            // Any victim that is slow may be in the way.
            let is_due = round.is_last && round.before.victims.is_empty();
            if started.contains(name) || (is_due && !is_excused) {
                let rule = "a request starts once its victims have stopped";
                findings.require(
                    Promise::VictimsStopForSomebody,
                    rule,
                    started.contains(name),
                    || round.about(name),
                );
            }
            let is_overtaken = ahead.iter().any(|other| started.contains(other));
            !started.contains(name) && !is_due && !is_overtaken && books.jobs[name].wanted > 0
        });
        // One that stands ahead may overtake in the very round that names the victims.
        let is_overtaken = |name| passers.intersection(&started).any(|other| other != name);
        for name in evictors.iter().filter(|&name| !is_overtaken(name)) {
            let may_be_booked = |job: &&Job| {
                books.books_without_victims()
                    || !round.before.victims.is_empty()
                    || evictors.contains(&job.name)
            };
            let ahead = books.waiting().filter(may_be_booked).map(|job| &job.name).chain(passers);
            let own = round.outcome.evictions.iter().filter(|e| *e.for_request == *name.0);
            let agents = own.map(|eviction| eviction.task.agent).collect();
            self.evictors
                .entry(name.clone())
                .or_insert(Evictor { agents, ahead: ahead.cloned().collect() });
        }
    }

    fn judge_times(
        &mut self,
        round: &Round<'_>,
        passers: &BTreeSet<JobName>,
        findings: &mut Findings,
    ) {
        let (books, started) = (round.after, round.starters());
        // A task that outlasts its duration may delay anybody.
        if books.tasks.values().any(|task| task.end().is_some_and(|end| end <= books.now)) {
            return self.times.clear();
        }
        self.times.retain(|name, time| {
            if passers.iter().any(|other| other != name) || round.before.jobs[name].wanted == 0 {
                return false;
            }
            let has_started = started.contains(name);
            let is_due = round.is_last
                && books.victims.is_empty()
                && *time <= books.now
                && books.jobs[name].wanted > 0;
            if has_started || is_due {
                let is_kept = has_started && books.now <= *time;
                let detail =
                    || format!("told {time:?}, and at {:?} {}", books.now, round.about(name));
                findings.require(
                    Promise::TimeIsKept,
                    "a request starts by the time it was told",
                    is_kept,
                    detail,
                );
            }
            !has_started
        });
        // A time may rest on victims not yet named: the request's own, or those of a booking ahead.
        let may_be_victim = |task: &Task| {
            let loser = &books.jobs[&task.job];
            let may_evict = |job: &Job| {
                job.framework != loser.framework
                    || job.spec.priority + i32::from(task.spec.is_elastic()) > loser.spec.priority
            };
            books.is_evictable(&task.spec) && books.waiting().any(may_evict)
        };
        if books.tasks_where(may_be_victim).iter().any(|id| !books.victims.contains(id)) {
            return;
        }
        for job in books.waiting() {
            if let Some(time) = round.explanations[&job.name].starts_at {
                let earliest = self.times.entry(job.name.clone()).or_insert(time);
                *earliest = time.min(*earliest);
            }
        }
    }

    /// An owed request does not wait for tasks whose side is guaranteed nothing that they hold,
    /// once they have run for `min_runtime`. Nor do tasks that start meanwhile put it off.
    fn judge_guarantees(
        &mut self,
        round: &Round<'_>,
        passers: &BTreeSet<JobName>,
        findings: &mut Findings,
    ) {
        let (books, started) = (round.after, round.starters());
        let (earlier, protection) =
            (std::mem::take(&mut self.owed_since), books.longest_protection());
        self.seen_since.retain(|name, _| books.jobs.get(name).is_some_and(|job| job.wanted > 0));
        for job in books.waiting() {
            self.seen_since.entry(job.name.clone()).or_insert(books.now);
        }
        if !round.is_last || !books.victims.is_empty() {
            return;
        }
        let may_evict = |job: &&Job| {
            books.may_evict(job, Guarantee)
                && self.seen_since[&job.name] + books.settings.guarantee_after <= books.now
        };
        for job in books.waiting().filter(|job| job.is_plain()).filter(may_evict) {
            let (need, usage) = (job.needs()[0], |role| books.usage(role));
            let is_alone = passers.iter().all(|other| *other == job.name);
            let top = job.role.lineage().last().unwrap();
            let has_kin =
                books.waiting().any(|other| other.name != job.name && other.role.is_within(top));
            if !books.covers(job.role, need, usage(job.role) + need)
                || books.may_be_held_back(&Job { wanted: job.batch(), ..job.clone() })
                || (!is_alone && !books.is_within_limits(job.role, need, usage))
                || (has_kin && (!is_alone || !books.is_within_limits(job.role, need, usage)))
                || is_excused_from_evicting(job, round)
            {
                continue;
            }
            let is_borrowed = |task: &Task| {
                let is_guaranteed =
                    |role| task.spec.asked().names().any(|n| books.guarantee(role)[n] > 0);
                books.is_evictable(&task.spec)
                    && !task.role.is_within(job.role)
                    && !task.role.side(job.role).any(is_guaranteed)
                    && books.protection_end(task) <= books.now + protection
            };
            let fits_without = |is_gone: &dyn Fn(&Task) -> bool| {
                let is_open = |agent: &_| is_alone || !round.may_be_kept.contains(agent);
                would_fit_without(job, &books.tasks_where(is_gone), books, is_open)
            };
            let mut require = |rule, holds| {
                findings
                    .require(Promise::GuaranteeComesBack, rule, holds, || round.about(&job.name));
            };
            let is_ripe = |task: &Task| books.protection_end(task) <= books.now;
            require(
                "an owed request evicts borrowers",
                !fits_without(&|t| is_borrowed(t) && is_ripe(t)),
            );
            if is_alone && !books.has_maintenance() && fits_without(&is_borrowed) {
                let since = earlier.get(&job.name).filter(|_| !started.contains(&job.name));
                let since = since.copied().unwrap_or(books.now);
                require(
                    "an owed request waits no longer than min_runtime",
                    books.now < since + protection,
                );
                self.owed_since.insert(job.name.clone(), since);
            }
        }
    }
}

/// Whether the next batch of a plain request would have room, and be within its limits.
fn would_fit_without(
    job: &Job,
    gone: &[TaskId],
    books: &Books,
    is_open: impl Fn(&AgentId) -> bool,
) -> bool {
    let usage = |role| {
        let beneath = gone.iter().map(|id| &books.tasks[id]).filter(|t| t.role.is_within(role));
        books.usage(role) - beneath.map(|task| task.takes.amounts()).sum()
    };
    books.capacity(job, &books.rooms(gone, is_open)) >= job.batch()
        && books.is_within_limits(job.role, job.needs()[0], usage)
}

/// Whether a request is told that it starts within `min_runtime` anyway, or a brake may be in its way.
fn is_excused_from_evicting(job: &Job, round: &Round<'_>) -> bool {
    let (books, starts_at) = (round.after, round.explanations[&job.name].starts_at);
    round.has_brakes
        || (starts_at.is_some_and(|time| time <= books.now + books.settings.min_runtime)
            && books.tasks.values().any(|task| ends_soon(task, books)))
}

/// A request that waits alone evicts the lower priorities of its role, for room and for a limit.
fn judge_priority(job: &Job, round: &Round<'_>, findings: &mut Findings) {
    let books = round.after;
    let has_guarantees =
        Role::ALL.iter().any(|role| books.guarantee(Role(role)).names().count() > 0);
    if job.is_plain()
        && books.may_evict(job, Priority)
        && books.waiting().count() == 1
        && !has_guarantees
        && !is_excused_from_evicting(job, round)
    {
        let lower = books.tasks_where(|task| {
            task.role == job.role
                && books.jobs[&task.job].spec.priority < job.spec.priority
                && books.is_evictable(&task.spec)
                && books.protection_end(task) <= books.now
        });
        let (rule, fits) =
            ("a higher priority evicts", would_fit_without(job, &lower, books, |_| true));
        findings.require(Promise::PriorityGetsItsVictims, rule, !fits, || round.about(&job.name));
    }
}

/// A lone repair that had room before a round starts in it, whatever other roles wait for or have booked.
fn judge_repair(job: &Job, round: &Round<'_>, findings: &mut Findings) {
    let books = round.before;
    let is_lone = books.waiting().all(|other| other.is_repair == (other.name == job.name));
    let is_outranked = books
        .waiting()
        .any(|other| other.role == job.role && other.spec.priority > job.spec.priority);
    if is_lone && !is_outranked && job.is_plain() && books.quotas.is_empty() {
        let had_room = books.capacity(job, &books.rooms(&[], |_| true)) >= job.batch();
        let holds = !had_room || round.starters().contains(&job.name);
        findings.require(Promise::RepairsGoFirst, "a repair goes first", holds, || {
            round.about(&job.name)
        });
    }
}

/// Whether a request may come to stand ahead of a booking: it may be owed, or may take the place
/// of a lower priority in its role.
pub fn may_pass(job: &Job, round: &Round<'_>) -> bool {
    let outranks = |other: &Job| {
        other.role == job.role
            && other.spec.priority
                < job.spec.priority + i32::from(other.spec.is_elastic() && other.name != job.name)
    };
    job.is_repair
        || job.role.lineage().any(|role| round.may_cover(role, job))
        || round.before.waiting().any(outranks)
}

/// No round acts before `next_deadline`: neither at this instant, nor shortly before it.
pub fn judge_deadline(allocator: &Allocator, books: &Books, findings: &mut Findings) {
    let wait =
        allocator.next_deadline().map_or(Duration::from_secs(1000), |at| at - allocator.now());
    // A task is overdue a microsecond after its end, and counts as about to go from the end itself.
    let shortly_before = wait.saturating_sub(Duration::from_micros(2));
    // A task that is slow to stop, or overdue, delays bookings more and more as the clock moves. That
    // has no deadline: its end brings a round.
    let is_late = books.tasks.values().any(|task| task.end().is_some_and(|end| end < books.now));
    let later = if is_late || !books.victims.is_empty() { Duration::ZERO } else { shortly_before };
    for (rule, wait) in [
        ("if another round would act, next_deadline is now", Duration::ZERO),
        ("the clock alone gives a round nothing to do before next_deadline", later),
    ] {
        let mut copy = allocator.clone();
        copy.advance(wait).unwrap();
        let round = copy.place();
        // History fades all the time, so the moment at which it allows or forbids a share has no
        // deadline. That shows as a victim, or as a change in what bookings wait to evict.
        let may_have_faded =
            books.settings.has_history && books.settings.evicts_for(Share) && !wait.is_zero();
        let is_by_history = may_have_faded
            && (round.evictions.iter().any(|victim| victim.cause == Share)
                || (!allocator.booked_agents().is_empty()
                    && books.tasks.values().any(|task| books.protection_end(task) > books.now)));
        let tasks =
            round.placements.iter().chain(round.evictions.iter().map(|victim| &victim.task));
        let names: Vec<_> = tasks.map(|task| task.name()).collect();
        let detail = || format!("after {wait:?} it starts or evicts {names:?}");
        findings.require(
            Promise::NothingIsLeftUndone,
            rule,
            names.is_empty() || is_by_history,
            detail,
        );
    }
}

/// When rounds have come to rest, nothing that waits could have started.
fn judge_idle_room(job: &Job, round: &Round<'_>, findings: &mut Findings) {
    let (books, need) = (round.after, job.needs()[0]);
    let mut require = |rule, holds| {
        findings.require(Promise::NothingIsLeftUndone, rule, holds, || round.about(&job.name))
    };
    require(
        "no request that waits is said to fit",
        round.explanations[&job.name].verdict != Verdict::Fits,
    );
    // Bookings keep quota too, and do not say how much.
    let is_guaranteed = |role: &_| need.names().any(|name| books.guarantee(*role)[name] > 0);
    let has_quota = books.has_limit(job.role) || books.quotas.keys().any(is_guaranteed);
    if job.is_plain()
        && !(has_quota && books.books_without_victims() && books.waiting().count() > 1)
        && !books.may_be_held_back(&Job { wanted: job.batch(), ..job.clone() })
        && books.is_within_limits(job.role, need, |role| books.usage(role))
    {
        let rooms = books.rooms(&[], |agent| !round.may_be_kept.contains(agent));
        require(
            "no request waits beside room that nobody keeps",
            books.capacity(job, &rooms) < job.batch(),
        );
    }
}
