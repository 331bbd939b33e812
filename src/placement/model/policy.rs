//! Changes of policy: how long tasks are protected, other settings, and roles that move.

use std::sync::Arc;
use std::time::Duration;

use super::{Model, Spec, Waiting, World};
use crate::error::{Quoted, Result};
use crate::fairness::{Fairness, ROOT, Sign};
use crate::id::{NodeId, RequestId};
use crate::{Config, Role};

/// The requests whose levels lie at other depths under new settings, as they will be.
pub struct Respecified(Vec<(RequestId, Arc<Spec>)>);

pub fn set_min_runtime(model: &mut Model, role: Role, time: Option<Duration>, fairness: &Fairness) {
    let node = fairness.tree.node_of(&role);
    let old = match time {
        Some(time) => model.min_runtimes.insert(role, time),
        None => model.min_runtimes.remove(&role),
    };
    if old != time {
        model.follow_policy();
        let members = node.map(|node| fairness.tree.members_beneath(node)).unwrap_or_default();
        follow_min_runtimes(model, members, fairness);
    }
}

fn follow_min_runtimes(model: &mut Model, members: Vec<NodeId>, fairness: &Fairness) {
    let times = members.into_iter().map(|m| (m, model.min_runtime_in(fairness.tree.role(m))));
    let changed =
        times.filter(|&(member, time)| model.tasks.evictable.min_runtimes[member] != time);
    let (members, times): (Vec<_>, Vec<_>) = changed.unzip();
    model.tasks.rerank(&members, |index| {
        members.iter().zip(times).for_each(|(&member, time)| index.min_runtimes[member] = time)
    });
}

/// Fails if a waiting request names a level that `config` lacks. One that only runs forgets it.
pub fn respecify(model: &Model, config: &Config) -> Result<Respecified> {
    let (levels, mut specs) = (config.levels(), Vec::new());
    for (id, request) in model.requests.table.iter().filter(|_| levels != model.levels) {
        let Some(spec) = request.spec().filter(|spec| spec.topology.is_some()) else {
            continue;
        };
        let mut fields = spec.request.clone();
        if request.waiting.is_none() {
            fields.topology = fields.topology.within(&levels);
        }
        let spec = Spec::new(fields, config);
        let spec =
            spec.map_err(|error| error.within(format_args!("request {}", Quoted(&request.name))))?;
        specs.push((id, Arc::new(spec)));
    }
    Ok(Respecified(specs))
}

/// Takes on other settings, which the layers below have already.
pub fn configure(
    model: &mut Model,
    config: &Config,
    Respecified(specs): Respecified,
    world: &mut World<'_>,
) {
    let (was_preempting, had_levels) =
        (model.config.preemption, std::mem::replace(&mut model.levels, config.levels()));
    // Only these settings decide a request's class, or when it has waited long enough.
    let read = |config: &Config| {
        (
            config.preemption,
            config.evict_for.clone(),
            config.share_after,
            config.guarantee_after,
            config.hold_after,
            config.bookings,
            config.bookings_by_size,
        )
    };
    let is_reclassified = read(config) != read(&model.config) || had_levels != model.levels;
    with_requests_lifted(
        model,
        |_| is_reclassified,
        world,
        |model| {
            model.config = config.clone();
            specs.into_iter().for_each(|(id, spec)| model.requests[id].set_spec(spec));
        },
    );
    model.follow_policy();
    follow_min_runtimes(model, world.fairness.tree.members_beneath(ROOT), world.fairness);
    let tasks = model.tasks.table.iter().filter(|(_, task)| task.is_preemptible);
    for id in Vec::from_iter(tasks.filter(|_| was_preempting != config.preemption).map(|t| t.0)) {
        model.follow_standing(id, world);
    }
    for id in Vec::from_iter(model.tasks.gangs.iter().map(|(id, _)| id)) {
        let gang = &mut model.tasks.gangs[id];
        gang.topology = std::mem::take(&mut gang.topology).within(&model.levels);
    }
}

/// Follows the move of a role, which `fairness` has made already.
pub fn follow_move(model: &mut Model, from: &Role, to: &Role, world: &mut World<'_>) {
    let min_runtimes = std::mem::take(&mut model.min_runtimes).into_iter();
    model.min_runtimes = min_runtimes.map(|(role, time)| (role.moved(from, to), time)).collect();
    model.by_role = model.by_role.drain().map(|(role, all)| (role.moved(from, to), all)).collect();
    model.tasks.follow_move(from, to);
    let tree = &world.fairness.tree;
    let members = tree.node_of(to).map(|node| tree.members_beneath(node)).unwrap_or_default();
    let moved = rustc_hash::FxHashSet::from_iter(members.iter().copied());
    with_requests_lifted(
        model,
        |waiting| moved.contains(&waiting.member),
        world,
        |model| {
            for id in Vec::from_iter(model.requests.table.iter().map(|(id, _)| id)) {
                let spec = model.requests[id].spec();
                let role = spec.and_then(|spec| spec.request.role.as_ref()?.parse::<Role>().ok());
                if let Some((spec, role)) = spec.zip(role).filter(|(_, role)| role.is_within(from))
                {
                    let spec = spec.in_role(&role.moved(from, to));
                    model.requests[id].set_spec(spec);
                }
            }
        },
    );
    model.follow_policy();
    follow_min_runtimes(model, members, world.fairness);
}

/// Takes some waiting requests out of the queues, makes a change, and gives them their classes anew.
fn with_requests_lifted(
    model: &mut Model,
    is_lifted: impl Fn(&Waiting) -> bool,
    world: &mut World<'_>,
    change: impl FnOnce(&mut Model),
) {
    let lifted =
        model.requests.table.iter().filter(|(_, r)| r.waiting.as_ref().is_some_and(&is_lifted));
    let lifted = Vec::from_iter(lifted.map(|(id, _)| id));
    lifted.iter().for_each(|&id| model.count_request(id, Sign::Minus, world.fairness));
    change(model);
    lifted.iter().for_each(|&id| model.enter_request(id, model.requests[id].entry(), world));
}
