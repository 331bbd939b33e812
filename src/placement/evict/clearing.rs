//! Choosing the victims that make room for one more task on one agent.

use std::cmp::Reverse;

use super::rules::Victim;
use super::victims::Search;
use crate::EvictionCause;
use crate::cluster::Position;
use crate::fairness::Sign;
use crate::id::TaskId;
use crate::placement::bookings::RoomOverTime;
use crate::placement::model::Demand;
use crate::placement::model::{Task, VictimRank};
use crate::resources::{Amount, Name};
use crate::time::Time;

/// How much harm some victims come to, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Harm {
    /// When the last of their protections ends, if any has not.
    pub protected_until: Option<Time>,
    /// The highest priority among them.
    pub priority: i32,
    /// How many tasks are not the extras of a gang.
    pub essential: usize,
    pub tasks: usize,
    /// The newest victim of that priority.
    pub age: Reverse<(Time, TaskId)>,
}

/// Victims in the order that they are judged, each with its cause.
pub(super) type Victims = Vec<(Victim, EvictionCause)>;

impl Harm {
    pub fn of(victims: &Victims) -> Option<Self> {
        let all = || victims.iter().map(|(victim, _)| victim);
        let (Reverse(priority), age) = all().map(|v| (Reverse(v.priority), v.age)).min()?;
        let (essential, tasks) = (all().map(|v| v.essential).sum(), all().map(|v| v.tasks).sum());
        let protected_until = all().map(|v| v.protected_until).max()?;
        Some(Self { protected_until, priority, essential, tasks, age })
    }
}

impl Search<'_> {
    /// The tasks on an agent that are preemptible and belong to a rival.
    fn candidates_on(&self, position: Position) -> impl Iterator<Item = (TaskId, &Task)> {
        let tasks = self.judge.scene.model.tasks();
        tasks.on(position).iter().map(|id| (id, &tasks[id])).filter(|(id, task)| {
            task.standing.is_preemptible()
                && self.rivals.contains_key(&task.member)
                && !self.gone.contains(id)
        })
    }

    /// No way of clearing the agent does less harm than this. It is `None` if there is no way.
    pub fn least_harm_on(&self, position: Position, demand: &Demand) -> Option<Harm> {
        let all = self.judge.scene.model.tasks();
        let (mut harm, mut has_extras) = (None::<Harm>, false);
        for (id, task) in self.candidates_on(position) {
            let whole_gang = task.gang().filter(|_| !task.is_extra);
            let tasks = whole_gang.map_or(1, |gang| all.gang(gang).core.len());
            let VictimRank { protected_until, priority, age, .. } = all.victim_rank(id);
            let least =
                harm.get_or_insert(Harm { protected_until, priority, essential: 0, tasks, age });
            least.protected_until = least.protected_until.min(protected_until);
            least.priority = least.priority.min(priority);
            least.tasks = least.tasks.min(tasks);
            least.age = least.age.min(age);
            has_extras |= task.is_extra;
        }
        let (mut harm, room) = (harm?, self.trial.room(position));
        for (name, _) in &demand.shape.needs {
            let missing = demand.shape.missing(name, &room, self.reserved_to());
            if missing > 0 {
                let held = self
                    .candidates_on(position)
                    .map(|(_, task)| task.allotment.occupied().amount(name));
                let (sum, largest) =
                    held.fold((0, 1), |(sum, most), held| (sum + held, held.max(most)));
                let needed = (sum >= missing).then(|| (missing + largest - 1) / largest)?;
                harm.tasks = harm.tasks.max(needed as usize);
            }
        }
        Some(Harm { essential: if has_extras { 0 } else { harm.tasks }, ..harm })
    }

    /// The least harmful victims that it finds. The search is left as it was.
    pub fn clear(&mut self, position: Position, demand: &Demand) -> Option<Victims> {
        let (scene, room) = (self.judge.scene, self.trial.room_over_time(position));
        let mut order: Vec<Victim> = Vec::new();
        for (id, task) in self.candidates_on(position) {
            let gang = task.gang().filter(|_| !task.is_extra);
            match order.iter_mut().find(|victim| gang.is_some() && victim.gang == gang) {
                Some(victim) => {
                    victim.here.push(id);
                    victim.age = victim.age.min(Reverse((task.started, id)));
                }
                None => order.push(Victim::with(scene, id, |task| self.gone.contains(&task))),
            }
        }
        order.sort_unstable_by_key(Victim::harm);
        let newest_first = self.take_in_turn(&order, room.clone(), demand);

        // Fewer tasks may do if those that free the most of what is missing go first.
        let missing =
            |(name, _): &(Name, _)| demand.shape.missing(name, &room.least(), self.reserved_to());
        let missing: Vec<Amount> = demand.shape.needs.iter().map(missing).collect();
        let rank = |victim: &Victim| {
            let held = |name| {
                victim.here.iter().map(move |&id| scene.task(id).allotment.charged().amount(name))
            };
            let lacking =
                demand.shape.needs.iter().zip(&missing).filter(|(_, missing)| **missing > 0);
            let freed = lacking.map(|((name, _), &missing)| {
                held(name).sum::<Amount>().min(missing) * 1024 / missing
            });
            (
                victim.protected_until,
                victim.priority,
                victim.essential > 0,
                Reverse(freed.sum::<Amount>() / victim.tasks as Amount),
            )
        };
        if order.is_sorted_by_key(rank) {
            return newest_first;
        }
        order.sort_by_cached_key(rank);
        let largest_first = self.take_in_turn(&order, room, demand);
        newest_first.into_iter().chain(largest_first).min_by_key(Harm::of)
    }

    /// Takes each victim that helps and that the rules allow until the task fits, and then spares
    /// those that it can.
    fn take_in_turn(
        &mut self,
        order: &[Victim],
        start: RoomOverTime,
        demand: &Demand,
    ) -> Option<Victims> {
        let mut room = start.clone();
        let (tasks, role) = (self.judge.scene.model.tasks(), self.reserved_to());
        let fits = |room: &RoomOverTime| demand.shape.capacity(&room.least(), role) > 0;
        let tasks_here = |victim: &Victim| victim.here.clone().into_iter().map(|id| &tasks[id]);
        let mut taken = Victims::new();
        for victim in order {
            if fits(&room) {
                break;
            }
            if !tasks_here(victim)
                .any(|task| demand.shape.is_helped_by(&task.allotment, &room.least(), role))
            {
                continue;
            }
            // A whole gang takes with it those of its extras that were to go singly.
            let is_its_extra =
                |other: &Victim| victim.gang.is_some() && other.extra_of == victim.gang;
            let extras =
                || taken.iter().map(|(other, _)| other).filter(|other| is_its_extra(other));
            extras().for_each(|extra| self.judge.suppose(extra, Sign::Plus));
            let Ok(cause) = self.judge.cause(victim, self.rivals[&victim.member]) else {
                extras().for_each(|extra| self.judge.suppose(extra, Sign::Minus));
                continue;
            };
            self.judge.suppose(victim, Sign::Minus);
            tasks_here(victim).for_each(|task| room.suppose_gone(task));
            let mut victim = victim.clone();
            victim.here.extend(extras().flat_map(|extra| extra.here.clone()));
            taken.retain(|(other, _)| !is_its_extra(other));
            taken.push((victim, cause));
        }
        taken.iter().for_each(|(victim, _)| self.judge.suppose(victim, Sign::Plus));
        if !fits(&room) {
            return None;
        }
        // The last one was needed.
        let named = taken.len();
        for index in (0..taken.len().saturating_sub(1)).rev() {
            let mut without = room.clone();
            tasks_here(&taken[index].0).for_each(|task| without.suppose_back(task));
            if fits(&without) {
                room = without;
                taken.remove(index);
            }
        }
        match (taken.len() < named).then(|| self.judge.protected_again(&taken)).flatten() {
            Some(protected) => {
                let others = order.iter().filter(|other| other.age != protected.age).cloned();
                self.take_in_turn(&others.collect::<Vec<_>>(), start, demand)
            }
            None => Some(taken),
        }
    }
}
