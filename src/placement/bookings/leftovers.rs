//! What booked agents, and those with stopping tasks, will have left once the victims have stopped and the
//! batches that wait for them have started.
//!
//! After a wave of evictions the cluster's index shows room on thousands of agents, and nearly all of it is
//! spoken for. This index shows the rest.

use rustc_hash::FxHashMap;

use super::{Moment, Precedence, RoomOverTime, Scene, Window};
use crate::api::Tier;
use crate::cluster::{AmountIndex, Bits, ChangeMark, Position, saturate, step};
use crate::placement::model::greatest_need;
use crate::resources::{Amount, Name};

#[derive(Default)]
pub struct Leftovers(FxHashMap<(Name, Tier), Left>);

/// What the bookings up to one tier leave of one name.
struct Left {
    amounts: AmountIndex,
    /// The agents on which some task is stopping.
    stopping: Bits,
    read: ChangeMark,
}

impl Left {
    fn new(name: &Name, behind: Precedence<'_>, scene: Scene<'_>) -> Self {
        let mut this = Self {
            amounts: AmountIndex::new(name, 1),
            stopping: Bits::default(),
            read: scene.cluster.changes.mark(),
        };
        let mut agents = scene.bookings.agents().clone();
        agents.extend(scene.model.tasks().agents_with_stops().map(|id| scene.cluster[id].position));
        agents.iter().for_each(|position| this.measure(position, behind, scene));
        this
    }

    fn catch_up(&mut self, behind: Precedence<'_>, scene: Scene<'_>) {
        let changes = &scene.cluster.changes;
        let Some(changed) = changes.since(std::mem::replace(&mut self.read, changes.mark())) else {
            *self = Self::new(&self.amounts.name.clone(), behind, scene);
            return;
        };
        let mut changed = Vec::from_iter(changed);
        changed.sort_unstable();
        changed.dedup();
        changed.into_iter().for_each(|position| self.measure(position, behind, scene));
    }

    fn measure(&mut self, position: Position, precedence: Precedence<'_>, scene: Scene<'_>) {
        let is_stopping = scene.model.tasks().has_stopping_on(scene.cluster.id_at(position));
        let at_first = Window { start: Moment::AfterVictims, end: scene.now(), precedence };
        let amount = (is_stopping || scene.bookings.agents().get(position)).then(|| {
            RoomOverTime::new(scene, position, &at_first).least().measure(&self.amounts.name).0
        });
        self.amounts.set(position, saturate(amount.unwrap_or(0)));
        self.stopping.set(position, is_stopping);
    }
}

impl Leftovers {
    /// Two sets: the booked agents and those with stopping tasks that may have room for a task, and all agents
    /// with stopping tasks. It is `None` if the task asks for nothing.
    fn with_room<'n>(
        &mut self,
        needs: impl Iterator<Item = (&'n Name, Amount)>,
        precedence: Precedence<'_>,
        scene: Scene<'_>,
    ) -> Option<(Bits, &Bits)> {
        let ((name, need), behind) =
            (greatest_need(needs, scene.cluster)?, precedence.behind_its_tier());
        let left = self.0.entry((name.clone(), behind.rank.tier));
        let left = left.or_insert_with(|| Left::new(name, behind, scene));
        left.catch_up(behind, scene);
        let mut agents = left.amounts.row(step(saturate(need).max(1))).cloned().unwrap_or_default();
        precedence.add_agents_passed(&mut agents, behind.rank.tier, scene);
        Some((agents, &left.stopping))
    }

    /// The agents where stopping tasks may leave room for a task. It errs toward yes.
    pub fn coming<'n>(
        &mut self,
        needs: impl Iterator<Item = (&'n Name, Amount)>,
        precedence: Precedence<'_>,
        scene: Scene<'_>,
    ) -> Bits {
        let tasks = scene.model.tasks();
        let known = tasks.is_any_stopping().then(|| self.with_room(needs, precedence, scene));
        let Some((mut agents, stopping)) = known.flatten() else {
            return tasks.agents_with_stops().map(|id| scene.cluster[id].position).collect();
        };
        agents.retain_all(stopping);
        agents
    }

    /// Some of the booked agents that have no room for a task that starts now.
    pub fn booked_out<'n>(
        &mut self,
        needs: impl Iterator<Item = (&'n Name, Amount)>,
        precedence: Precedence<'_>,
        scene: Scene<'_>,
    ) -> Bits {
        let Some((with_room, _)) = self.with_room(needs, precedence, scene) else {
            return Bits::default();
        };
        let mut agents = scene.bookings.agents().clone();
        agents.remove_all(&with_room);
        agents
    }
}
