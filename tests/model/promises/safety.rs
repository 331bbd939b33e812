//! What no placement may ever do. A round's tasks are judged as they are entered in the books.

use std::collections::{BTreeMap, BTreeSet};

use fairshard::{Allocator, Placement, PlacementRound};

use super::amounts::{Amounts, Room};
use super::books::Books;
use super::job::{JobName, Role, Task};
use super::{Findings, Promise};

pub fn enter_round(round: &PlacementRound, books: &mut Books, findings: &mut Findings) {
    books.rounds += 1;
    let mut firm = FirmUse::of(books);
    let names: BTreeSet<_> = round.placements.iter().map(|t| JobName::new(&t.request)).collect();
    let fresh: BTreeSet<_> = names.iter().filter(|name| books.jobs[name].began.is_none()).collect();
    let repairs: Vec<_> = names.iter().filter(|name| books.jobs[name].is_repair).collect();
    for gang in &round.broken_gangs {
        let job = books.job(&JobName::new(&gang.request));
        let is_due = job.is_repair && !std::mem::replace(&mut job.is_listed, true);
        let rule = "a gang is listed as broken once, while it awaits a repair";
        findings.require(Promise::Safety, rule, is_due, || gang.request.to_string());
    }
    for task in &round.placements {
        judge_task(task, books, findings);
        books.start(task, books.now, Some(books.rounds));
        firm.add(&books.tasks[&task.task], books);
        firm.judge(&books.tasks[&task.task], books, findings);
    }
    for job in names.iter().map(|name| &books.jobs[name]).filter(|job| job.spec.gang) {
        let mut require =
            |rule, holds| findings.require(Promise::Safety, rule, holds, || job.name.0.to_string());
        let tasks = job.tasks.iter().map(|id| &books.tasks[id]);
        let count = |part| tasks.clone().filter(|task| task.part == part).count() as u64;
        let is_whole = job.spec.parts.iter().enumerate().all(|(at, p)| count(at) >= p.minimum());
        require("a gang starts whole", is_whole || !fresh.contains(&job.name));
        require("a repair starts whole", !(repairs.contains(&&job.name) && job.is_repair));
        let domains: BTreeSet<_> = tasks.map(|task| books.domain(task.agent, &job.spec)).collect();
        require("a gang lies in one domain", domains.len() == 1 || job.is_relabelled);
    }
    for victim in &round.evictions {
        let id = victim.task.task;
        let is_new = books.tasks.contains_key(&id) && !books.victims.contains(&id);
        findings.require(Promise::Safety, "a victim runs, and is named once", is_new, || {
            victim.task.name()
        });
        books.evict(id);
        books.job(&JobName::new(&victim.for_request)).has_had_victims = true;
    }
}

fn judge_task(task: &Placement, books: &Books, findings: &mut Findings) {
    let mut require = |rule, holds| findings.require(Promise::Safety, rule, holds, || task.name());
    let (job, agent) = (&books.jobs[&JobName::new(&task.request)], &books.agents[&task.agent]);
    let (takes, parts) = (Room::taken_by(task), &job.spec.parts);
    let part = parts.iter().position(|part| part.part.as_deref() == task.part()).unwrap();
    require("a task is wanted", job.wanted > 0 && !books.inactive.contains(&job.framework));
    require("a task gets what it asks for", takes.amounts() == parts[part].resources);
    require("a task's agent admits it", books.admits(agent, &job.spec));
    require("a task takes only what is free", agent.free.contains(&takes));
    let usage = |role| books.usage(role);
    require("no limit is passed", books.is_within_limits(job.role, takes.amounts(), usage));
    if let Some(most) = parts[part].max_per_agent {
        let peers = job.tasks.iter().map(|id| &books.tasks[id]);
        let beside = peers.filter(|peer| peer.agent == task.agent && peer.part == part).count();
        require("max_per_agent is kept", (beside as u64) < most);
    }
}

/// The engine and the books agree on what waits, and the engine's own sums are right.
pub fn judge_state(allocator: &Allocator, books: &Books, findings: &mut Findings) {
    let result = allocator.check_invariants();
    findings
        .require(Promise::Safety, "the invariants hold", result.is_ok(), || format!("{result:?}"));
    let requests = books.roles.keys().flat_map(|id| allocator.requests(*id).unwrap());
    let theirs: BTreeMap<_, _> = requests.map(|r| (JobName::new(&r.name), r.wanted)).collect();
    let ours = books.jobs.values().filter(|job| job.wanted > 0);
    let ours: BTreeMap<_, _> = ours.map(|job| (job.name.clone(), job.wanted)).collect();
    let detail = || format!("{theirs:?} for {ours:?}");
    findings.require(Promise::Safety, "what was asked for still waits", theirs == ours, detail);
}

/// What a guarantee could not take back.
#[derive(Default)]
struct FirmUse {
    /// What the usable agents have, less what their tasks that cannot be evicted hold.
    reclaimable: Amounts,
    /// For each role, what those tasks hold in and beneath it, and all tasks on the other agents.
    by_role: BTreeMap<Role, Amounts>,
}

impl FirmUse {
    /// A task that is stopping counts as it would if it were spared.
    fn of(books: &Books) -> Self {
        let mut firm = Self::default();
        books.tasks.values().for_each(|task| firm.add(task, books));
        let evictable = books.tasks_where(|task| books.may_borrow(&task.spec));
        let rooms = books.rooms(&evictable, |agent| books.is_usable(&books.agents[agent], None));
        Self { reclaimable: rooms.values().map(Room::available).sum(), ..firm }
    }

    fn add(&mut self, task: &Task, books: &Books) {
        let is_usable = books.is_usable(&books.agents[&task.agent], None);
        if is_usable && books.may_borrow(&task.spec) {
            return;
        }
        if is_usable {
            self.reclaimable = self.reclaimable - task.takes.amounts();
        }
        for role in task.role.lineage() {
            self.by_role.insert(role, self.in_role(role) + task.takes.amounts());
        }
    }

    fn in_role(&self, role: Role) -> Amounts {
        self.by_role.get(&role).copied().unwrap_or_default()
    }

    /// A firm task that goes beyond its own guarantees leaves enough for those of the other trees.
    fn judge(&self, task: &Task, books: &Books, findings: &mut Findings) {
        let (held, path) = (task.takes.amounts(), task.role.lineage());
        let is_evictable = books.may_borrow(&task.spec);
        let is_covered = path.clone().any(|role| books.covers(role, held, books.usage(role)));
        if is_evictable && (task.spec.gang || !is_covered) {
            return;
        }
        // On agents that are out of use too, only firm tasks that stay use up their role's guarantee.
        let not_firm = |role| -> Amounts {
            let all = books
                .tasks
                .iter()
                .filter(|(id, task)| books.victims.contains(id) || books.may_borrow(&task.spec));
            let there = all
                .map(|(_, task)| task)
                .filter(|task| !books.is_usable(&books.agents[&task.agent], None));
            there.filter(|task| task.role.is_within(role)).map(|task| task.takes.amounts()).sum()
        };
        for name in held.names() {
            let is_its_due = |role| {
                let guarantee = books.guarantee(role)[name];
                guarantee > 0 && (self.in_role(role) - not_firm(role))[name] <= guarantee
            };
            let others = Role::ALL.map(Role).into_iter();
            let others =
                others.filter(|role| role.parent().is_none() && !task.role.is_within(*role));
            let idle: i64 =
                others.map(|r| (books.guarantee(r) - self.in_role(r))[name].max(0)).sum();
            if idle > 0 && !path.clone().any(is_its_due) {
                let left = self.reclaimable[name] - if is_evictable { held[name] } else { 0 };
                let rule = "a firm task leaves what others are guaranteed";
                let detail = || format!("{} leaves {left} of {idle} {name:?}", task.name);
                findings.require(Promise::IdleGuaranteesAreHeldBack, rule, left >= idle, detail);
            }
        }
    }
}
