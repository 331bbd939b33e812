//! Checks placement's indexes against its tables of requests and tasks.

use std::collections::BTreeMap;

use super::State;
use super::budget::Budget;
use super::plan::count_room;
use super::preempt::Evictable;
use super::queue::Entry;
use super::tasks::Standing;
use super::trial::{Basis, Trial};
use crate::error::{Result, ensure};
use crate::fairness::View;
use crate::resources::{Amount, Resources};

impl State<'_> {
    pub fn check(self) -> Result<()> {
        self.check_tasks()?;
        self.check_requests()?;
        self.check_kept_room()
    }

    fn check_tasks(self) -> Result<()> {
        let State { placer, cluster, .. } = self;
        let (mut by_agent, mut by_member) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
        let mut evictable = Evictable::default();
        for (id, task) in placer.tasks.table.iter() {
            let position = cluster[task.agent].position;
            ensure(
                placer.tasks.on(position).get(task.index as usize) == Some(id),
                "a task's place",
            )?;
            ensure(
                placer.requests[task.request].tasks.numbered(task.number).any(|t| t == id),
                "numbers",
            )?;
            let is_listed = placer.claims.victims_on(task.agent).any(|victim| victim == id);
            ensure(is_listed == (task.standing == Standing::Leaving), "victims by agent")?;
            let gang = task.gang().map(|gang| &placer.gangs[gang]);
            let in_gang = gang.map(|gang| if task.is_extra { &gang.extras } else { &gang.core });
            ensure(in_gang.is_none_or(|tasks| tasks.contains(&id)), "a task's gang")?;
            *by_agent.entry((task.request, position)).or_default() += 1;
            *by_member.entry(task.member).or_default() += 1;
            evictable.count(id, task, true);
        }
        ensure(evictable == placer.evictable, "evictable tasks")?;
        ensure(by_member.iter().all(|(&m, &n)| placer.tasks.count_of(m) == n), "tasks by member")?;
        let is_counted = |(&(id, at), &n): (&(_, _), &u64)| placer.tasks.on(at).count(id) == n;
        ensure(by_agent.iter().all(is_counted), "tasks by request and agent")?;
        let listed: usize = cluster.positions().map(|at| placer.tasks.on(at).len()).sum();
        ensure(listed == placer.tasks.table.len(), "tasks by agent")?;
        ensure(cluster.positions().all(|at| placer.tasks.loads_agree(at)), "agents by load")?;
        for (id, gang) in placer.gangs.iter() {
            let tasks = || gang.tasks().map(|task| &placer.tasks[task]);
            let evictable = || tasks().filter(|task| task.standing == Standing::Evictable);
            let core = evictable().filter(|task| !task.is_extra);
            let held =
                core.fold(Resources::default(), |sum, task| sum.plus(&task.allotment.amounts()));
            ensure(gang.len() > 0 && tasks().all(|task| task.gang == id), "a gang's tasks")?;
            ensure((gang.evictable, &gang.held) == (evictable().count(), &held), "a gang's sums")?;
        }
        Ok(())
    }

    fn check_requests(self) -> Result<()> {
        let State { placer, cluster, fairness } = self;
        let mut by_member = BTreeMap::<_, (usize, Amount)>::new();
        let mut agents = cluster.masks.usable.clone();
        agents.retain_all(&placer.unrestricted);
        agents
            .remove_all(&cluster.positions().filter(|&at| cluster.pages.has_changed(at)).collect());
        for (id, request) in placer.requests.table.iter() {
            let running = request.tasks.iter().filter(|&task| placer.is_running(task)).count();
            ensure(placer.requests.named(request.framework, &request.name) == Some(id), "names")?;
            ensure(running as u64 == request.running, "running tasks")?;
            ensure(request.waiting.is_some() || running > 0, "a request waits or runs")?;
            let Some(waiting) = &request.waiting else { continue };
            let is_active = fairness.frameworks[request.framework].active;
            ensure(
                waiting.wanted() > 0 && waiting.class.is_some() == is_active,
                "waiting requests",
            )?;
            let (queued, wanted) = by_member.entry(waiting.member).or_default();
            (*queued, *wanted) =
                (*queued + usize::from(is_active), *wanted + Amount::from(waiting.wanted()));
            let Some(class) = waiting.class else { continue };
            let entry =
                Entry { place: waiting.place, request: id, class, duration: waiting.duration };
            ensure(placer.queues[waiting.member].reaches(entry), "queues")?;
            ensure(
                placer.classes.key(class).demands == placer.class_key(id, fairness).demands,
                "classes",
            )?;
            let budget = Budget::default();
            let job = self.job(class, None, &budget, &agents);
            let has_room = || count_room(&Trial::new(self, Basis::Now), &job).is_ok();
            ensure(
                !placer.classes.is_blocked(class) || !has_room(),
                "a blocked class has no room",
            )?;
        }
        for (_, framework) in fairness.frameworks.iter() {
            for &member in framework.members.values() {
                let (queue, expected) = (&placer.queues[member], by_member.get(&member));
                ensure(
                    (queue.len(), queue.wanted) == expected.copied().unwrap_or_default(),
                    "demand",
                )?;
                let is_listed = fairness.tree.is_wanted(member, View::Placement);
                ensure(is_listed != queue.is_empty(), "who is placed")?;
            }
        }
        Ok(())
    }

    fn check_kept_room(self) -> Result<()> {
        let State { placer, cluster, .. } = self;
        let wanted = |id| Some(placer.requests.table.get(id)?.waiting.as_ref()?.wanted());
        ensure(
            placer.bookings.iter().all(|booking| wanted(booking.request).is_some()),
            "a booked request waits",
        )?;
        let is_its_end =
            |&(end, id): &_| placer.tasks.table.get(id).is_some_and(|task| task.ends == end);
        ensure(placer.ends.iter().all(is_its_end), "the ends of tasks")?;
        for claim in placer.claims.all.values() {
            let claimed = placer.claims.tasks_of(claim.request);
            ensure(wanted(claim.request).is_some_and(|wanted| claimed <= wanted), "claims")?;
        }
        for (id, agent) in cluster.agents() {
            let mut room = cluster.whole_room(agent.position);
            room.withhold(&placer.withheld_on(id, None));
            ensure(room == cluster.room(agent.position), "room that is withheld")?;
        }
        Ok(())
    }
}
