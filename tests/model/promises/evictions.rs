//! Who may evict whom, and that no victim is needless.
//!
//! A round does not say at which of its steps a victim was named. So a request's side is taken at
//! the least that it can have used during the round, and a victim's side at the most.

use fairshard::{Eviction, EvictionCause, Reason, TaskId};

use super::amounts::Amounts;
use super::books::Books;
use super::job::{Job, JobName, Role, Task};
use super::loops::Round;
use super::waiting::may_pass;
use super::{CAUSES, Findings, Promise, Sight};

pub fn judge(round: &Round<'_>, findings: &mut Findings) {
    let (books, evictions) = (round.after, &round.outcome.evictions);
    for eviction in evictions {
        let task = &books.tasks[&eviction.task.task];
        let (job, loser) =
            (&round.before.jobs[&JobName::new(&eviction.for_request)], &books.jobs[&task.job]);
        let detail = || format!("{} for {} by {:?}", task.name, job.name.0, eviction.cause);
        findings.see(Sight::Eviction(CAUSES.iter().position(|c| *c == eviction.cause).unwrap()));
        let (rule, is_older) =
            ("a victim was placed before its round", task.round != Some(books.rounds));
        findings.require(Promise::NothingStartsToBeEvicted, rule, is_older, detail);

        let mut require =
            |rule, holds| findings.require(Promise::OnlyTheTableEvicts, rule, holds, detail);
        require("a victim is preemptible", books.is_evictable(&task.spec));
        require("a victim's protection has ended", books.protection_end(task) <= books.now);
        require("the request may evict for this cause", books.may_evict(job, eviction.cause));
        let has_waited = job.unserved_since + books.settings.share_after <= books.now;
        require(
            "a share is for a request that has waited",
            has_waited || eviction.cause != EvictionCause::Share,
        );
        require("a victim is for a request that waits", job.wanted > 0);
        let left =
            |part| loser.tasks.iter().filter(|id| books.tasks[id].part == part).count() as u64;
        let is_extra = left(task.part) >= task.spec.parts[task.part].minimum();
        require("a gang goes whole", !task.spec.gang || loser.tasks.is_empty() || is_extra);
        require("the cause applies", applies(eviction.cause, job, task, round));
    }
    for name in round.evictors() {
        let job = &books.jobs[&name];
        let own: Vec<_> = evictions.iter().filter(|e| *e.for_request == *name.0).collect();
        let has = |cause| own.iter().any(|eviction| eviction.cause == cause);
        let is_mixed = has(EvictionCause::Priority) && has(EvictionCause::Share);
        let rule = "a batch does not mix priority and share";
        // A batch is planned a second time if another takes its place, and its victims, in the round.
        let may_be_passed =
            round.before.waiting().any(|other| other.name != name && may_pass(other, round));
        let may_take_over = may_pass(job, round) && round.before.waiting().count() > 1;
        let holds = !is_mixed || job.wanted > job.batch() || may_be_passed || may_take_over;
        findings.require(Promise::OnlyTheTableEvicts, rule, holds, || name.0.to_string());
        judge_need(job, &own, round, findings);
        judge_coming_room(job, round, findings);
        judge_harm(job, &own, round, findings);
    }
}

fn applies(cause: EvictionCause, job: &Job, task: &Task, round: &Round<'_>) -> bool {
    let (books, loser) = (round.after, &round.after.jobs[&task.job]);
    let covers = |role| {
        // A guarantee covers a role's lesser work last.
        let is_lesser = |other: &&Task| {
            (other.role, other.spec.preemptible) == (task.role, true)
                && books.jobs[&other.job].spec.priority < loser.spec.priority
        };
        let staying = books.tasks.iter().filter(|(id, _)| !round.before.victims.contains(id));
        let lesser = staying.map(|(_, other)| other).filter(is_lesser).map(|t| t.takes.amounts());
        let usage = most_usage(round, |job| job.role.is_within(role)) - lesser.sum();
        let names = [task.takes.amounts(), task.spec.asked()];
        names.iter().all(|&held| books.covers(role, held, usage))
    };
    let is_borrowed = || job.role != task.role && !task.role.side(job.role).any(covers);
    match cause {
        EvictionCause::Guarantee => {
            is_borrowed() && job.role.side(task.role).any(|role| round.may_cover(role, job))
        }
        EvictionCause::Priority => {
            let may_be_extra = task.spec.is_elastic() && job.name != loser.name;
            job.role == task.role
                && job.spec.priority + i32::from(may_be_extra) > loser.spec.priority
        }
        EvictionCause::Share if job.role == task.role => {
            *books.is_drf.get(&job.role).unwrap_or(&books.settings.is_drf)
                && job.framework != loser.framework
                && job.spec.priority >= loser.spec.priority
                && is_fair(job, task, round)
        }
        EvictionCause::Share => is_borrowed() && is_fair(job, task, round),
        _ => {
            // One guest takes its whole gang with it.
            let is_peer =
                |peer: &&Task| peer.name == task.name || (task.spec.gang && peer.job == task.job);
            // A repair books at once, whatever the settings.
            (books.settings.hold_after.is_some() || job.is_repair)
                && books
                    .tasks
                    .values()
                    .filter(is_peer)
                    .any(|peer| peer.round > Some(job.sent_after))
        }
    }
}

/// Whether victims stop for a request, which may have taken them over from another.
pub fn waits_for_victims(job: &Job, round: &Round<'_>) -> bool {
    let mut reasons = round.explanations.get(&job.name).into_iter().flat_map(|e| &e.reasons);
    reasons.any(|reason| matches!(reason, Reason::Victims { .. } | Reason::RoomIsComing { .. }))
}

/// Whether a task's duration will be over within `min_runtime`. One that is overdue promises nothing.
pub fn ends_soon(task: &Task, books: &Books) -> bool {
    task.end()
        .is_some_and(|end| (books.now..=books.now + books.settings.min_runtime).contains(&end))
}

/// The most that some requests can have counted as using, with those started that victims stop for.
fn most_usage(round: &Round<'_>, is_counted: impl Fn(&Job) -> bool) -> Amounts {
    let books = round.after;
    let staying = books.tasks.iter().filter(|(id, _)| !round.before.victims.contains(id));
    let running = staying.filter(|(_, task)| is_counted(&books.jobs[&task.job]));
    let has_victims = |job: &Job| {
        books.jobs[&job.name].has_had_victims
            || !round.before.victims.is_empty()
            || waits_for_victims(job, round)
            || books.tasks.values().any(|task| ends_soon(task, books))
    };
    let coming = round.before.waiting().filter(|job| is_counted(job) && has_victims(job));
    running
        .map(|(_, task)| task.takes.amounts())
        .chain(coming.map(|job| job.spec.asked() * job.wanted))
        .sum()
}

/// Whether the request's side can end with a share no greater than the victim's, and a twentieth below a department's.
fn is_fair(job: &Job, task: &Task, round: &Round<'_>) -> bool {
    let (books, loser) = (round.after, &round.after.jobs[&task.job]);
    let share = |usage: Amounts, branch: Option<Role>| {
        books.share(usage) / branch.and_then(|r| books.weights.get(&r)).unwrap_or(&1.0)
    };
    let (ours, theirs) = (job.role.side(task.role).last(), task.role.side(job.role).last());
    let is_on = |branch: Option<Role>, own: &Job, other: &Job| match branch {
        Some(role) => other.role.is_within(role),
        None if job.role == task.role => other.framework == own.framework,
        None => other.role == own.role,
    };
    let staying = round.before.tasks.iter().filter(|(id, _)| !books.victims.contains(id));
    let staying = staying.filter(|(_, task)| is_on(ours, job, &books.jobs[&task.job]));
    let least: Amounts = staying.map(|(_, task)| task.takes.amounts()).sum();
    let most = most_usage(round, |other| is_on(theirs, loser, other)) - task.takes.amounts();
    let is_department = books.jobs.values().any(|other| {
        other.role != task.role && theirs.is_some_and(|side| other.role.is_within(side))
    });
    let bar = if is_department {
        0.95 * share(most + task.takes.amounts(), theirs)
    } else {
        f64::INFINITY
    };
    round.needs(job).any(|need| share(least + need, ours) <= share(most, theirs).min(bar) + 1e-9)
}

/// With any one of its victims spared, not all that the request wants would fit.
fn judge_need(job: &Job, own: &[&Eviction], round: &Round<'_>, findings: &mut Findings) {
    let books = round.after;
    let is_alone = round.before.waiting().count() == 1
        || (round.evictors().len() == 1
            && round.before.victims.is_empty()
            && books
                .waiting()
                .all(|other| other.name == job.name || !waits_for_victims(other, round))
            && !books.books_without_victims());
    if !job.is_plain() || books.may_be_held_back(job) || (!is_alone && books.has_limit(job.role)) {
        return;
    }
    let named: Vec<TaskId> = own.iter().map(|eviction| eviction.task.task).collect();
    // Batches name victims in turn, and a later one's may leave room for an earlier one. So of
    // several batches only the last victim is tried. Each try costs a pass over the cluster.
    let tries = if job.wanted > job.batch() { 1 } else { 12 };
    for spared in named.iter().rev().take(tries).map(|id| &books.tasks[id]) {
        // Spared, a gang under repair would also keep its booking, which has gone with it.
        if round.before.jobs[&spared.job].is_repair {
            continue;
        }
        let is_whole_gang = spared.spec.gang && books.jobs[&spared.job].tasks.is_empty();
        let stays =
            |task: &Task| task.name == spared.name || (is_whole_gang && task.job == spared.job);
        let gone: Vec<_> = named.iter().copied().filter(|id| !stays(&books.tasks[id])).collect();
        let usage = |role| {
            let gone =
                gone.iter().map(|id| &books.tasks[id]).filter(|task| task.role.is_within(role));
            books.usage(role) - gone.map(|task| task.takes.amounts()).sum()
        };
        let rooms = books.rooms(&gone, |agent| is_alone || !round.may_be_kept.contains(agent));
        let fits = books.capacity(job, &rooms) >= job.wanted.max(1)
            && books.is_within_limits(job.role, job.spec.asked() * job.wanted, usage);
        let detail = || format!("{} for {}", spared.name, job.name.0);
        findings.require(Promise::NoVictimIsNeedless, "no victim could be spared", !fits, detail);
    }
}

/// Whether counting tells all about a request, since nothing else waits and no quota can stop it.
pub fn is_unhindered(job: &Job, round: &Round<'_>) -> bool {
    job.is_plain()
        && round.before.waiting().count() == 1
        && !round.after.may_be_held_back(job)
        && !round.after.has_limit(job.role)
}

/// A request names no victim if stopping tasks and durations are about to make all its room.
fn judge_coming_room(job: &Job, round: &Round<'_>, findings: &mut Findings) {
    let books = round.after;
    if is_unhindered(job, round)
        && !books.has_maintenance()
        && !round.starters().contains(&job.name)
    {
        let mut gone = books.tasks_where(|task| ends_soon(task, books) && task.job != job.name);
        gone.retain(|id| !round.before.victims.contains(id));
        gone.extend(&round.before.victims);
        let is_coming = books.capacity(job, &books.rooms(&gone, |_| true)) >= job.wanted;
        let rule = "nobody is evicted for room that is about to come";
        findings.require(Promise::NoVictimIsNeedless, rule, !is_coming, || job.name.0.to_string());
    }
}

/// No lone task of a lower priority in the role would have made room with less harm.
fn judge_harm(job: &Job, own: &[&Eviction], round: &Round<'_>, findings: &mut Findings) {
    let (before, books) = (round.before, round.after);
    // On more agents the engine compares only a sample.
    let is_plain = is_unhindered(job, round) && books.quotas.is_empty() && books.agents.len() <= 12;
    let is_by_priority = own.iter().all(|eviction| eviction.cause == EvictionCause::Priority);
    if !(is_plain
        && is_by_priority
        && before.jobs[&job.name].wanted == 1
        && before.victims.is_empty())
        || job.spec.gang
        || round.has_brakes
    {
        return;
    }
    let priority = |task: &Task| books.jobs[&task.job].spec.priority;
    let named = || own.iter().map(|eviction| &books.tasks[&eviction.task.task]);
    let size = books.share(named().map(|task| task.takes.amounts()).sum());
    let (highest, has_extras) =
        (named().map(priority).max().unwrap(), named().any(|t| t.spec.is_elastic()));
    for (id, task) in &before.tasks {
        let is_less = priority(task) < highest
            || (priority(task) == highest
                && !has_extras
                && books.share(task.takes.amounts()) < size);
        let would_do = (task.role, task.spec.gang) == (job.role, false)
            && books.is_evictable(&task.spec)
            && books.protection_end(task) <= books.now
            && books.capacity(job, &books.rooms(&[*id], |_| true)) > 0;
        let detail = || format!("{} would do for {}", task.name, job.name.0);
        findings.require(
            Promise::TheLeastHarm,
            "no lesser victim would do",
            !(is_less && would_do),
            detail,
        );
    }
}
