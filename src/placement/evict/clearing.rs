//! Choosing the victims that make room for one more task on one agent.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::harm::{Harm, Size, Victim, Victims};
use super::victims::Search;
use crate::cluster::Position;
use crate::fairness::Sign;
use crate::id::TaskId;
use crate::placement::bookings::RoomOverTime;
use crate::placement::model::{Demand, Task};
use crate::resources::{Amount, Name};

impl Search<'_> {
    /// The tasks on an agent that are preemptible and belong to a rival.
    fn candidates_on(&self, position: Position) -> impl Iterator<Item = (TaskId, &Task)> {
        let tasks = self.judge.scene.model.tasks();
        self.judge.scene.tasks_on(position).filter(|(id, task)| {
            task.standing.is_preemptible()
                && self.rivals.relation(task.member).is_some()
                && self.judge.is_in_time(|| tasks.victim_rank(*id))
                && !self.gone.contains(id)
        })
    }

    /// No way of clearing the agent for the demand at `index` does less harm than this. It is `None`
    /// if there is no way.
    pub fn least_harm_on(&self, position: Position, index: usize) -> Option<Harm> {
        let (scene, shape) = (self.judge.scene, &self.job.key.demands[index].shape);
        scene.model.tasks().on(position).prefetch();
        if !self.context.may_be_cleared(position, (self.job, index), &self.judge.window) {
            return None;
        }
        let candidates: SmallVec<[_; 8]> = self.candidates_on(position).collect();
        candidates.first().filter(|_| self.admits(position, index))?;
        let (room, all) = (self.trial.room(position), scene.model.tasks());
        let (mut missing, mut fewest) = (SmallVec::<[_; 4]>::new(), 1);
        for (name, _) in &shape.needs {
            let lack = shape.missing(name, &room, self.reserved_to());
            if lack > 0 {
                let held = candidates.iter().map(|(_, task)| task.allotment.freed(name));
                let (sum, largest) =
                    held.fold((0, 1), |(sum, most), held| (sum + held, held.max(most)));
                fewest = fewest.max((sum >= lack).then(|| (lack + largest - 1) / largest)?);
                // A small part of a device may be all that keeps the whole of it from being free.
                missing.extend(room.holes(name).next().is_none().then_some((name, lack)));
            }
        }
        let of_unit = |(id, _)| {
            Harm::at_least(all.victim_rank(id), Size::of_held(scene, &all.held_by_unit(id)))
        };
        let units: SmallVec<[_; 8]> = candidates.into_iter().map(of_unit).collect();
        let mut least = units.iter().copied().reduce(|least, other| Harm {
            protected_until: least.protected_until.min(other.protected_until),
            grade: least.grade.min(other.grade),
            size: least.size.min(other.size),
            age: least.age.min(other.age),
            ..least
        })?;
        if least.protected_until.is_none() && !self.may_help_at_once(position, index) {
            let protections = units.iter().filter_map(|unit| unit.protected_until);
            least.protected_until = Some(protections.min()?);
        }
        let size = least.size.max(Size::of(scene, missing.into_iter()));
        Some(Harm { size, domains: self.new_domains(position), tasks: fewest as usize, ..least })
    }

    /// Whether some task on the agent may be the next victim. It errs toward yes, and judges only gangs,
    /// each once for all its agents.
    fn has_a_victim(&self, position: Position) -> bool {
        self.candidates_on(position).any(|(id, task)| {
            let is_allowed = || {
                let victim = Victim::with(self.judge.scene, id, |task| self.gone.contains(&task));
                self.judge.cause(&victim, self.rivals.of(victim.member)).is_ok()
            };
            task.whole_gang()
                .is_none_or(|gang| *self.judged.borrow_mut().entry(gang).or_insert_with(is_allowed))
        })
    }

    /// The least harmful victims that it finds for the demand at `index`. The search is left as it was.
    pub fn clear(&mut self, position: Position, index: usize) -> Option<(Harm, Victims)> {
        let (scene, demand) = (self.judge.scene, &self.job.key.demands[index]);
        let is_worth_it = self.has_a_victim(position) && self.admits(position, index);
        let room = is_worth_it.then(|| self.trial.room_over_time(position))?;
        if scene.bookings.has_timed_on(position) {
            self.rests_on_window();
        }
        let mut order = Vec::<Victim>::with_capacity(scene.model.tasks().on(position).len());
        for (id, task) in self.candidates_on(position) {
            let gang = task.whole_gang();
            match order.iter_mut().find(|victim| gang.is_some() && victim.gang == gang) {
                Some(victim) => victim.here.push(id),
                None => order.push(Victim::with(scene, id, |task| self.gone.contains(&task))),
            }
        }
        order.sort_unstable_by_key(|victim| victim.harm);
        let smallest_first = self.take_in_turn(&order, room.clone(), demand);

        let domains = self.new_domains(position);
        let with_harm = |all| Some((Harm::of(scene, &all, domains)?, all));
        if matches!(smallest_first.as_deref(), Some([(only, _)]) if only.harm == order[0].harm) {
            return smallest_first.and_then(with_harm);
        }
        // Less may do if those go first that free the most of what is missing for what they hold.
        let least = room.least();
        let missing =
            |(name, _): &(Name, _)| demand.shape.missing(name, &least, self.reserved_to());
        let missing: SmallVec<[Amount; 4]> = demand.shape.needs.iter().map(missing).collect();
        let rank = |victim: &Victim| {
            let lacking = || demand.shape.needs.iter().zip(&missing).filter(|(_, lack)| **lack > 0);
            let freed = |((name, _), &lack): (&(Name, _), &Amount)| {
                let here = victim.here.iter().map(|&id| scene.task(id).allotment.freed(name));
                let useful = here.sum::<Amount>().min(lack);
                (useful * 1024 / victim.held.amount(name).max(useful).max(1), useful * 1024 / lack)
            };
            let (of_held, of_missing) =
                lacking().map(freed).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
            (victim.harm.protected_until, victim.harm.grade, Reverse((of_held, of_missing)))
        };
        let apter = (!order.is_sorted_by_key(rank)).then(|| {
            let mut order = order.clone();
            order.sort_by_cached_key(rank);
            order
        });
        let aptest_first = apter.and_then(|order| self.take_in_turn(&order, room.clone(), demand));
        let in_turn = smallest_first.into_iter().chain(aptest_first).filter_map(with_harm);
        let in_turn = in_turn.min_by_key(|(harm, _)| *harm);

        // One larger victim may still come to less than several.
        let is_less = |victim: &&Victim| {
            in_turn.as_ref().is_none_or(|(best, _)| Harm { domains, ..victim.harm } < *best)
        };
        let frees_enough = |victim: &&Victim| {
            let freed =
                |name| victim.here.iter().map(move |&id| scene.task(id).allotment.freed(name));
            let mut lacks = demand.shape.needs.iter().zip(&missing);
            lacks.all(|((name, _), &lack)| lack == 0 || freed(name).sum::<Amount>() >= lack)
        };
        let alone = order.iter().take_while(is_less).filter(frees_enough).find_map(|victim| {
            self.take_in_turn(std::slice::from_ref(victim), room.clone(), demand)
        });
        alone.and_then(with_harm).or(in_turn)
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
        // The last victim is supposed gone only once the rules are asked about another.
        let (mut taken, mut supposed, mut has_room) = (Victims::new(), 0, fits(&room));
        for victim in order {
            if has_room {
                break;
            }
            let least = room.least();
            if !tasks_here(victim)
                .any(|task| demand.shape.is_helped_by(&task.allotment, &least, role))
            {
                continue;
            }
            taken[supposed..].iter().for_each(|(last, _)| self.judge.suppose(last, Sign::Minus));
            supposed = taken.len();
            // A whole gang takes with it those of its extras that were to go singly.
            let is_its_extra =
                |other: &Victim| victim.gang.is_some() && other.extra_of == victim.gang;
            let extras =
                || taken.iter().map(|(other, _)| other).filter(|other| is_its_extra(other));
            extras().for_each(|extra| self.judge.suppose(extra, Sign::Plus));
            let Ok(cause) = self.judge.cause(victim, self.rivals.of(victim.member)) else {
                extras().for_each(|extra| self.judge.suppose(extra, Sign::Minus));
                continue;
            };
            tasks_here(victim).for_each(|task| room.suppose_gone(task));
            let mut victim = victim.clone();
            victim.here.extend(extras().flat_map(|extra| extra.here.clone()));
            taken.retain(|(other, _)| !is_its_extra(other));
            (supposed, has_room) = (taken.len(), fits(&room));
            taken.push((victim, cause));
        }
        taken[..supposed].iter().for_each(|(victim, _)| self.judge.suppose(victim, Sign::Plus));
        if !has_room {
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
                let others =
                    order.iter().filter(|other| other.harm.age != protected.harm.age).cloned();
                self.take_in_turn(&others.collect::<Vec<_>>(), start, demand)
            }
            None => Some(taken),
        }
    }
}
