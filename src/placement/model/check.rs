//! Checks the model's indexes against its tables of requests and tasks.

use std::collections::{BTreeMap, BTreeSet};

use super::Model;
use super::gangs::Gang;
use super::tasks::Standing;
use crate::cluster::Cluster;
use crate::error::{Result, ensure};
use crate::fairness::{Fairness, Sign, View};
use crate::resources::Amount;
use crate::time::Time;

pub fn check(model: &Model, cluster: &Cluster, fairness: &Fairness) -> Result<()> {
    check_tasks(model, cluster)?;
    check_requests(model, cluster, fairness)
}

fn check_tasks(model: &Model, cluster: &Cluster) -> Result<()> {
    let tasks = &model.tasks;
    let (mut by_agent, mut by_member) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
    let (mut leaving, mut gangs, mut ends) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for (id, task) in tasks.table.iter() {
        let position = cluster[task.agent].position;
        ensure(tasks.on(position).get(task.index as usize) == Some(id), "a task's place")?;
        let mut numbered = model.requests[task.request].tasks.numbered(task.number);
        ensure(numbered.any(|other| other == id), "numbers")?;
        *by_agent.entry((task.request, position)).or_default() += 1;
        *by_member.entry(task.member).or_default() += 1;
        ends.extend((task.ends != Time::NEVER).then_some((task.ends, id)));
        if task.standing == Standing::Leaving {
            Sign::Plus.count(&mut leaving, task.agent);
        }
        ensure((task.standing == Standing::Leaving) == tasks.stops.contains_key(&id), "stops")?;
        if let Some(gang) = task.gang() {
            gangs.entry(gang).or_insert_with(|| emptied(tasks.gang(gang))).count(
                id,
                task,
                Sign::Plus,
            );
        }
    }
    ensure(tasks.is_index_right() && leaving == tasks.leaving, "preemptible tasks")?;
    let is_marked = |id| tasks.has_stopping_on(id) == leaving.contains_key(&id);
    ensure(cluster.positions().map(|at| cluster.id_at(at)).all(is_marked), "agents with stops")?;
    ensure(tasks.gangs.iter().all(|(id, gang)| gangs.get(&id) == Some(gang)), "gangs")?;
    ends.sort_unstable();
    let mut listed: Vec<_> = tasks.ends().collect();
    listed.sort_unstable();
    ensure(ends == listed, "the ends of tasks")?;
    ensure(by_member.iter().all(|(&m, &n)| tasks.count_of(m) == n), "tasks by member")?;
    let is_counted = |(&(id, at), &n): (&(_, _), &u64)| tasks.on(at).count(id) == n;
    ensure(by_agent.iter().all(is_counted), "tasks by request and agent")?;
    let listed: usize = cluster.positions().map(|at| tasks.on(at).len()).sum();
    ensure(listed == tasks.table.len(), "tasks by agent")?;
    ensure(cluster.positions().all(|at| tasks.is_use_right(at)), "agents in use")?;
    ensure(cluster.positions().all(|at| tasks.loads_agree(at)), "agents by load")
}

fn emptied(gang: &Gang) -> Gang {
    let mut gang = Gang { stopping: Default::default(), held: Default::default(), ..gang.clone() };
    gang.parts.iter_mut().for_each(|part| (part.core, part.extras) = Default::default());
    gang
}

fn check_requests(model: &Model, cluster: &Cluster, fairness: &Fairness) -> Result<()> {
    let mut by_member = BTreeMap::<_, (usize, Amount)>::new();
    let mut bookable = model.bookable_from.each_ref().map(|_| BTreeSet::new());
    for (id, request) in model.requests.table.iter() {
        let running = request.tasks.iter().filter(|&task| model.tasks.get(task).is_some()).count();
        ensure(model.requests.named(request.framework, &request.name) == Some(id), "names")?;
        ensure(running as u64 == request.running, "running tasks")?;
        ensure(request.waiting.is_some() || running > 0, "a request waits or runs")?;
        let Some(waiting) = &request.waiting else { continue };
        let is_queued = model.is_queued(waiting, fairness);
        ensure(waiting.wanted() > 0 && waiting.class.is_some() == is_queued, "waiting requests")?;
        let (queued, wanted) = by_member.entry(waiting.member).or_default();
        *queued += usize::from(is_queued);
        *wanted += Amount::from(waiting.wanted());
        let Some(entry) = request.entry() else { continue };
        ensure(model.queues[waiting.member].has(entry), "queues")?;
        let key = model.class_key(request, cluster, fairness);
        // Classes follow the agents only as a round begins.
        ensure(model.classes.key(entry.class).has_tasks_of(&key), "classes")?;
        ensure(
            model.cluster_version.is_some()
                || model.classes.key(entry.class).demands == key.demands,
            "demands",
        )?;
        if let Some(time) = model.bookable_at(request) {
            bookable[model.config.booking_size(key.tasks()).0].insert((
                time,
                waiting.place.age,
                id,
            ));
        }
    }
    ensure(bookable == model.bookable_from, "when requests may book")?;
    for &member in fairness.frameworks.iter().flat_map(|(_, f)| f.members.values()) {
        let (queue, expected) = (&model.queues[member], by_member.get(&member));
        ensure((queue.len(), queue.wanted) == expected.copied().unwrap_or_default(), "demand")?;
        let is_listed = fairness.tree.is_wanted(member, View::Placement);
        ensure(is_listed != queue.is_empty(), "who is placed")?;
    }
    Ok(())
}
