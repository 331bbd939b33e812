//! Which tasks must go when an agent has less than they hold.

use std::cmp::Reverse;

use super::Model;
use super::tasks::{Standing, Task};
use crate::cluster::{Cluster, Position, Room};
use crate::fairness::Fairness;
use crate::id::TaskId;
use crate::resources::{Resources, Type};

/// The tasks that hold a device or a port that is gone, and the least harmful others without which
/// the agent holds no more of any scalar than it has.
pub fn tasks_over_total(
    model: &Model,
    position: Position,
    cluster: &Cluster,
    fairness: &Fairness,
) -> Vec<TaskId> {
    let mut room = cluster.room(position);
    let gone = room.excess.filter(|item| item.value.type_of() != Type::Scalar);
    let on_agent = model.tasks.on(position).iter();
    let (mut hit, mut others): (Vec<_>, Vec<_>) =
        on_agent.partition(|&id| holds_some_of(&model.tasks[id], &gone));
    hit.iter().for_each(|&id| room.give_back(&model.tasks[id].allotment));

    let importance = |id: &TaskId| {
        let task = &model.tasks[*id];
        (
            task.standing != Standing::Leaving,
            task.is_permanent,
            task.grade(),
            task.whole_gang().is_some(),
        )
    };
    let size = |id: &TaskId| {
        let held = model.tasks[*id].allotment.charged();
        fairness.share_of(held.iter().map(|item| (&item.kind.name, item.amount()))).to_bits()
    };
    others.sort_by_cached_key(|id| (importance(id), size(id), Reverse(*id)));
    let smallest_first = enough_of(model, &others, room.clone());
    others.sort_by_cached_key(|id| (importance(id), Reverse((size(id), *id))));
    let choices = [smallest_first, enough_of(model, &others, room)].into_iter();
    hit.extend(
        choices
            .min_by_key(|all| (all.iter().map(importance).max(), all.len()))
            .into_iter()
            .flatten(),
    );
    hit
}

/// Takes each of the `tasks` that helps until the room has no excess, and spares those that it can.
fn enough_of(model: &Model, tasks: &[TaskId], mut room: Room) -> Vec<TaskId> {
    let mut taken = Vec::new();
    for &id in tasks {
        if holds_some_of(&model.tasks[id], &room.excess) {
            room.give_back(&model.tasks[id].allotment);
            taken.push(id);
        }
    }
    for at in (0..taken.len()).rev() {
        let mut with_it = room.clone();
        with_it.take(&model.tasks[taken[at]].allotment);
        if with_it.excess == room.excess {
            room = with_it;
            taken.remove(at);
        }
    }
    taken
}

fn holds_some_of(task: &Task, resources: &Resources) -> bool {
    let held = task.allotment.occupied();
    held.minus(resources) != *held
}
