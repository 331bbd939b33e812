//! Who may evict whom, and that no victim is needless.
//!
//! A round does not say at which of its steps a victim was named. So a request's side is taken at
//! the least that it can have used during the round, and a victim's side at the most.

use fairshard::{Eviction, EvictionCause, Reason, TaskId};

use super::amounts::Amounts;
use super::job::{Job, JobName, Role, Task};
use super::loops::Round;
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
        require(
            "a victim has run for min_runtime",
            task.started + books.settings.min_runtime <= books.now,
        );
        require("a victim is for a request that waits", job.wanted > 0);
        let left = loser.tasks.len() as u64;
        require("a gang goes whole", !task.spec.gang || left == 0 || left >= task.spec.minimum());
        require("the cause applies", applies(eviction.cause, job, task, round));
    }
    for name in round.evictors() {
        let job = &books.jobs[&name];
        let own: Vec<_> = evictions.iter().filter(|e| *e.for_request == *name.0).collect();
        let has = |cause| own.iter().any(|eviction| eviction.cause == cause);
        let is_mixed = has(EvictionCause::Priority) && has(EvictionCause::Share);
        let rule = "a batch does not mix priority and share";
        let holds = !is_mixed || job.wanted > job.batch();
        findings.require(Promise::OnlyTheTableEvicts, rule, holds, || name.0.to_string());
        judge_need(job, &own, round, findings);
    }
}

fn applies(cause: EvictionCause, job: &Job, task: &Task, round: &Round<'_>) -> bool {
    let (books, loser) = (round.after, &round.after.jobs[&task.job]);
    let covers = |role| {
        let usage = most_usage(round, |job| job.role.is_within(role));
        let names = [task.takes.amounts(), task.spec.asked()];
        names.iter().all(|&held| books.covers(role, held, usage))
    };
    let is_borrowed = || job.role != task.role && !task.role.side(job.role).any(covers);
    match cause {
        EvictionCause::Guarantee => {
            is_borrowed() && job.role.side(task.role).any(|role| round.may_cover(role, job))
        }
        EvictionCause::Priority => job.role == task.role && job.spec.priority > loser.spec.priority,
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
            books.settings.hold_after.is_some()
                && books
                    .tasks
                    .values()
                    .filter(is_peer)
                    .any(|peer| peer.round > Some(job.sent_after))
        }
    }
}

/// Whether victims stop for a request, which may have taken them over from another.
fn waits_for_victims(job: &Job, round: &Round<'_>) -> bool {
    let mut reasons = round.explanations.get(&job.name).into_iter().flat_map(|e| &e.reasons);
    reasons.any(|reason| matches!(reason, Reason::Victims { .. }))
}

/// The most that some requests can have counted as using, with those started that victims stop for.
fn most_usage(round: &Round<'_>, is_counted: impl Fn(&Job) -> bool) -> Amounts {
    let books = round.after;
    let staying = books.tasks.iter().filter(|(id, _)| !round.before.victims.contains(id));
    let running = staying.filter(|(_, task)| is_counted(&books.jobs[&task.job]));
    let has_victims = |job: &Job| {
        books.jobs[&job.name].has_named_victims
            || !round.before.victims.is_empty()
            || waits_for_victims(job, round)
    };
    let coming = round.before.waiting().filter(|job| is_counted(job) && has_victims(job));
    running
        .map(|(_, task)| task.takes.amounts())
        .chain(coming.map(|job| job.spec.asked() * job.wanted))
        .sum()
}

/// Whether the request's side can end with a share no greater than the victim's.
fn is_fair(job: &Job, task: &Task, round: &Round<'_>) -> bool {
    let (books, loser) = (round.after, &round.after.jobs[&task.job]);
    let total: Amounts = books.agents.values().map(|agent| agent.total.amounts()).sum();
    let share = |usage: Amounts, branch: Option<Role>| {
        let fractions = total.names().map(|name| usage[name] as f64 / total[name] as f64);
        fractions.fold(0.0, f64::max) / branch.and_then(|r| books.weights.get(&r)).unwrap_or(&1.0)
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
    round.needs(job).any(|need| share(least + need, ours) <= share(most, theirs) + 1e-9)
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
