//! What booked agents, and those with stopping tasks, will have left once the victims have stopped and the
//! batches that wait for them have started, and how that falls as later bookings start.
//!
//! The cluster's index shows room on many agents that is spoken for: on thousands after a wave of evictions, and
//! on dozens whenever bookings drain them. This index shows the rest.

use super::{Evicted, KnownRooms, Moment, Precedence, Scene, Window};
use crate::api::Tier;
use crate::cluster::{AmountIndex, Bits, ChangeMark, Intersection, Position, saturate, step};
use crate::placement::model::greatest_need;
use crate::resources::{Amount, Name};
use crate::time::Time;

#[derive(Default)]
pub struct Leftovers(Vec<Left>);

/// What the bookings up to one tier leave of one name.
struct Left {
    tier: Tier,
    amounts: AmountIndex,
    falls: Vec<Fall>,
    /// The agents on which some task is stopping.
    stopping: Bits,
    read: ChangeMark,
}

/// A task that still runs on the agent after some `time` can have no more than an `amount`.
struct Fall {
    position: Position,
    time: Time,
    amount: u64,
}

impl Left {
    fn new(name: &Name, behind: Precedence<'_>, rooms: &mut KnownRooms, scene: Scene<'_>) -> Self {
        let mut this = Self {
            tier: behind.rank.tier,
            // It has no rows until some amount is asked for.
            amounts: AmountIndex::new(name, step(u64::MAX)),
            falls: Vec::new(),
            stopping: Bits::default(),
            read: scene.cluster.changes.mark(),
        };
        let mut agents = scene.bookings.agents().clone();
        agents.extend(scene.model.tasks().agents_with_stops().map(|id| scene.cluster[id].position));
        agents.iter().for_each(|position| this.measure(position, behind, rooms, scene));
        this
    }

    fn catch_up(&mut self, behind: Precedence<'_>, rooms: &mut KnownRooms, scene: Scene<'_>) {
        let changes = &scene.cluster.changes;
        if self.read == changes.mark() {
            return;
        }
        let Some(changed) = changes.since(std::mem::replace(&mut self.read, changes.mark())) else {
            *self = Self::new(&self.amounts.name.clone(), behind, rooms, scene);
            return;
        };
        let mut changed = Vec::from_iter(changed);
        changed.sort_unstable();
        changed.dedup();
        if changed.iter().any(|&position| self.amounts.amount(position) > 0) {
            self.falls.retain(|fall| changed.binary_search(&fall.position).is_err());
        }
        changed.into_iter().for_each(|position| self.measure(position, behind, rooms, scene));
    }

    fn measure(
        &mut self,
        position: Position,
        precedence: Precedence<'_>,
        rooms: &mut KnownRooms,
        scene: Scene<'_>,
    ) {
        let (is_stopping, name) = (scene.has_stopping_on(position), &self.amounts.name);
        let window = Window { start: Moment::AfterVictims, end: Time::NEVER, precedence };
        let mut at_first = 0;
        let has_any_free = || scene.cluster.room(position).measure(name).0 > 0;
        if is_stopping || (scene.bookings.agents().get(position) && has_any_free()) {
            let known = rooms.of(position, &window, Evicted::None, scene);
            let mut amounts = known
                .over_time
                .in_order()
                .map(|(moment, room)| (moment.time(scene.now()), saturate(room.measure(name).0)));
            at_first = amounts.next().map_or(0, |first| first.1);
            let mut least = at_first;
            for (time, amount) in amounts {
                if amount < least {
                    least = amount;
                    self.falls.push(Fall { position, time, amount });
                }
            }
        }
        self.amounts.set(position, at_first);
        self.stopping.set(position, is_stopping);
    }
}

impl Leftovers {
    /// What is left of a `name` for those `behind` a tier, with a row for a `need`.
    fn of(
        &mut self,
        (name, need): (&Name, u64),
        behind: Precedence<'_>,
        rooms: &mut KnownRooms,
        scene: Scene<'_>,
    ) -> &Left {
        let is_it = |left: &Left| left.amounts.name == *name && left.tier == behind.rank.tier;
        let left = match self.0.iter().position(is_it) {
            Some(at) => &mut self.0[at],
            None => self.0.push_mut(Left::new(name, behind, rooms, scene)),
        };
        left.catch_up(behind, rooms, scene);
        left.amounts.cover(need);
        left
    }

    /// Two sets: the booked agents and those with stopping tasks that may have room for a task, and all agents
    /// with stopping tasks. It is `None` if the task asks for nothing.
    fn with_room<'n>(
        &mut self,
        needs: impl Iterator<Item = (&'n Name, Amount)>,
        window: &Window<'_>,
        rooms: &mut KnownRooms,
        scene: Scene<'_>,
    ) -> Option<(Bits, &Bits)> {
        let ((name, need), behind) =
            (greatest_need(needs, scene.cluster)?, window.precedence.behind_its_tier());
        let need = saturate(need).max(1);
        let left = self.of((name, need), behind, rooms, scene);
        let mut agents = left.amounts.row(step(need)).cloned().unwrap_or_default();
        for fall in left.falls.iter().filter(|fall| fall.time < window.end && fall.amount < need) {
            agents.remove(fall.position);
        }
        window.precedence.add_agents_passed(&mut agents, behind.rank.tier, scene);
        Some((agents, &left.stopping))
    }

    /// The agents where stopping tasks may leave room for a task. It errs toward yes.
    pub fn coming<'n>(
        &mut self,
        needs: impl Iterator<Item = (&'n Name, Amount)>,
        window: &Window<'_>,
        rooms: &mut KnownRooms,
        scene: Scene<'_>,
    ) -> Bits {
        let tasks = scene.model.tasks();
        let known = tasks.is_any_stopping().then(|| self.with_room(needs, window, rooms, scene));
        let Some((mut agents, stopping)) = known.flatten() else {
            return tasks.agents_with_stops().map(|id| scene.cluster[id].position).collect();
        };
        agents.retain_all(stopping);
        agents
    }

    /// The agents with stopping tasks that will have a `need` left behind the whole line, however briefly. It is
    /// `None` if they are more than the `most` that are wanted.
    pub fn coming_for_a_moment(
        &mut self,
        (name, need): (&Name, Amount),
        most: usize,
        rooms: &mut KnownRooms,
        scene: Scene<'_>,
    ) -> Option<Vec<Position>> {
        let (need, mut agents) = (saturate(need).max(1), Vec::new());
        if !scene.model.tasks().is_any_stopping() {
            return Some(agents);
        }
        let left = self.of((name, need), Precedence::BEHIND_ALL, rooms, scene);
        let Some(row) = left.amounts.row(step(need)) else { return Some(agents) };
        let surplus = Intersection::new(row).with(&left.stopping).find_map(0, |position| {
            agents.extend((left.amounts.amount(position) >= need).then_some(position));
            (agents.len() > most).then_some(())
        });
        surplus.is_none().then_some(agents)
    }

    /// Some of the booked agents that have no room for a task that starts now.
    pub fn booked_out<'n>(
        &mut self,
        needs: impl Iterator<Item = (&'n Name, Amount)>,
        window: &Window<'_>,
        rooms: &mut KnownRooms,
        scene: Scene<'_>,
    ) -> Bits {
        let Some((mut agents, _)) = self.with_room(needs, window, rooms, scene) else {
            return Bits::default();
        };
        agents.complement_in(scene.bookings.agents());
        agents
    }
}
