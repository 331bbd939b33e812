//! What agents that are out of use, or hold more than they have, change in quota's figures.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::timeline::Timelines;
use super::{Moment, Scene};
use crate::cluster::{ChangeMark, Position, Room};
use crate::fairness::{Stops, plain_amount};
use crate::id::TaskId;
use crate::placement::model::Task;
use crate::resources::{Amount, Role};
use crate::time::Time;

/// By metered name.
pub(super) type Amounts = SmallVec<[Amount; 3]>;

/// How much of the metered name at `index` a task holds that does not count as firm use.
pub(super) fn lent_to(scene: Scene<'_>, task: &Task, index: usize, stops: Stops) -> Amount {
    let (quotas, role) = (&scene.fairness.quotas, scene.fairness.tree.role(task.member));
    task.note().map_or(0, |note| quotas.lent(role, &task.allotment.charged(), note, index, stops))
}

/// By metered name, what must be added to the plain total less its firm use, to get what firm tasks
/// could have on usable agents.
#[derive(Default)]
pub struct Corrections {
    pub(super) amounts: Amounts,
    if_spared: OnceCell<Amounts>,
    at_worst: OnceCell<Amounts>,
    /// Corrections last for a round at most. Meanwhile they keep what is worked out of the future.
    outages: OnceCell<Outages>,
    later: RefCell<Later>,
    pub timelines: Timelines,
    /// The roles, with those above them, in which a booked batch could start and lets others have their turn first.
    /// Under their limits nobody counts on a victim's stopping, or that batch might come to wait for it.
    pub put_off: FxHashSet<Role>,
}

/// The amounts from some moments on, each with the times that it holds for.
#[derive(Default)]
struct Later {
    known: BTreeMap<Moment, (Amounts, Range<Time>)>,
    read: ChangeMark,
    /// Moves on whenever they may have changed.
    version: u64,
}

/// When each agent is out of use that is or will be.
struct Outages(Vec<(Range<Time>, Position)>);

/// Whether an agent is out of use, or will be.
pub(super) fn has_outage(position: Position, Scene { cluster, .. }: Scene<'_>) -> bool {
    cluster.masks.closing.get(position) || !cluster.masks.usable.get(position)
}

/// When an agent is out of use.
pub(super) fn outage_of(
    position: Position,
    Scene { cluster, .. }: Scene<'_>,
) -> Option<Range<Time>> {
    match cluster.masks.open.get(position) {
        true => cluster.maintenance_at(position),
        false => Some(Time::default()..Time::NEVER),
    }
}

impl Outages {
    fn of(scene @ Scene { cluster, .. }: Scene<'_>) -> Self {
        let unusable = cluster.unusable().map(|id| cluster[id].position);
        let closing = cluster.masks.closing.iter().filter(|&at| cluster.masks.usable.get(at));
        let outage = |position| Some((outage_of(position, scene)?, position));
        Self(unusable.chain(closing).filter_map(outage).collect())
    }

    fn at(&self, time: Time) -> impl Iterator<Item = Position> {
        self.0.iter().filter(move |outage| outage.0.contains(&time)).map(|outage| outage.1)
    }

    /// When an outage next begins or ends after `time`, or a task does on an agent that is then out of use.
    fn next_change(&self, time: Time, scene: Scene<'_>) -> Time {
        let edges = self.0.iter().flat_map(|(span, _)| [span.start, span.end]);
        let ends = self.at(time).flat_map(|at| scene.tasks_on(at)).map(|(_, task)| task.ends);
        edges.chain(ends).filter(|&edge| edge > time).min().unwrap_or(Time::NEVER)
    }
}

impl Corrections {
    pub fn are_any(&self) -> bool {
        self.amounts.iter().any(|&amount| amount != 0)
    }

    /// No moment has lower ones than these, in which every agent that is or will be out of use is, and is idle.
    pub(super) fn at_worst(&self, Scene { cluster, fairness, .. }: Scene<'_>) -> &[Amount] {
        self.at_worst.get_or_init(|| {
            let mut amounts: Amounts = smallvec![0; self.amounts.len()];
            let closing = cluster.masks.closing.iter().filter(|&at| cluster.masks.usable.get(at));
            for agent in
                cluster.unusable().map(|id| &cluster[id]).chain(closing.map(|at| cluster.at(at)))
            {
                let total = agent.counted_total();
                amounts
                    .iter_mut()
                    .zip(fairness.quotas.names())
                    .for_each(|(sum, name)| *sum -= plain_amount(&total, name));
            }
            amounts
        })
    }

    fn later(&self, scene: Scene<'_>) -> RefMut<'_, Later> {
        let (changes, mut later) = (&scene.cluster.changes, self.later.borrow_mut());
        let is_out = |position| has_outage(position, scene);
        let changed = changes.since(std::mem::replace(&mut later.read, changes.mark()));
        if !later.known.is_empty() && changed.is_none_or(|mut changed| changed.any(is_out)) {
            later.known.clear();
            later.version += 1;
        }
        later
    }

    /// All that [`at`](Self::at) has said holds for as long as this stays the same.
    pub(super) fn version(&self, scene: Scene<'_>) -> u64 {
        self.later(scene).version
    }

    /// The amounts at any `moment`, and a span of times for which they hold, which may be empty. What tasks hold
    /// beyond an agent's total does not come free when they end, so that counts only at present.
    pub(super) fn at(&self, scene: Scene<'_>, moment: Moment) -> (Amounts, Range<Time>) {
        if moment <= Moment::AfterVictims {
            return (self.amounts.clone(), Range::default());
        }
        let (known, time) = (&mut self.later(scene).known, moment.time(scene.now()));
        let is_timed = matches!(moment, Moment::At(_));
        if let Some((&from, found)) = known.range(..=moment).next_back()
            && (from == moment || (is_timed && found.1.contains(&time)))
        {
            return found.clone();
        }
        let outages = self.outages.get_or_init(|| Outages::of(scene));
        let mut amounts: Amounts = smallvec![0; self.amounts.len()];
        for position in outages.at(time) {
            leave_out(&mut amounts, position, moment, Stops::Done, scene);
        }
        let until = if is_timed { outages.next_change(time, scene) } else { time };
        known.entry(moment).or_insert((amounts, time..until)).clone()
    }

    /// Those of the present.
    pub fn now(scene: Scene<'_>) -> Self {
        Self { amounts: amounts_now(scene, Stops::Done), ..Self::default() }
    }

    /// Works them out afresh, and keeps their timelines and the starts that are put off.
    #[cold]
    pub fn renew(&mut self, scene: Scene<'_>) {
        let old = std::mem::replace(self, Self::now(scene));
        self.later.get_mut().version = old.later.into_inner().version + 1;
        (self.timelines, self.put_off) = (old.timelines, old.put_off);
    }

    /// Whether they change if a task is told to stop.
    pub fn rest_on(task: TaskId, scene: Scene<'_>) -> bool {
        let position = scene.position_of(task);
        !scene.cluster.masks.usable.get(position) || scene.cluster.is_overdrawn(position)
    }

    /// Whether they are what they would be if they were worked out afresh. Only the fuzzer asks.
    pub fn are_current(&self, scene: Scene<'_>) -> bool {
        self.amounts == amounts_now(scene, Stops::Done)
            && self.if_spared.get().is_none_or(|known| *known == amounts_now(scene, Stops::Spared))
    }

    /// The amounts of the present, if every stopping task were spared.
    pub(super) fn if_spared(&self, scene: Scene<'_>) -> &[Amount] {
        self.if_spared.get_or_init(|| amounts_now(scene, Stops::Spared))
    }
}

/// This visits the agents that are overcommitted or unusable.
fn amounts_now(scene: Scene<'_>, stops: Stops) -> Amounts {
    let (cluster, quotas) = (scene.cluster, &scene.fairness.quotas);
    let mut amounts = Amounts::from_vec(quotas.excess(cluster));
    if !quotas.has_guarantees() {
        return amounts;
    }
    let overdrawn = cluster.overdrawn().map(|id| cluster[id].position);
    for position in overdrawn.filter(|&position| cluster.masks.usable.get(position)) {
        for (index, amount) in amounts.iter_mut().enumerate() {
            *amount -= borrowed_excess(position, index, stops, |_| false, scene);
        }
    }
    for id in cluster.unusable() {
        leave_out(&mut amounts, cluster[id].position, Moment::Now, stops, scene);
    }
    amounts
}

/// How much of an agent's excess in the metered name at `index` is made up by borrowers, and by any task that
/// `is_gone`. Firm tasks could have had none of that.
pub(super) fn borrowed_excess(
    position: Position,
    index: usize,
    stops: Stops,
    is_gone: impl Fn(TaskId) -> bool,
    scene: Scene<'_>,
) -> Amount {
    let (models, name) = (&scene.cluster.at(position).models, scene.fairness.quotas.name(index));
    let excess =
        |room: &Room| plain_amount(&models.count_in(Cow::Owned(room.held_beyond_total())), name);
    let mut room = scene.cluster.room(position);
    let before = excess(&room);
    for (id, task) in scene.tasks_on(position) {
        if is_gone(id) || lent_to(scene, task, index, stops) > 0 {
            room.give_back(&task.allotment);
        }
    }
    before - excess(&room)
}

/// Takes out of the `amounts` what an agent would have for firm tasks at `moment`.
fn leave_out(
    amounts: &mut [Amount],
    position: Position,
    moment: Moment,
    stops: Stops,
    scene: Scene<'_>,
) {
    let (cluster, quotas) = (scene.cluster, &scene.fairness.quotas);
    let room = cluster.room(position);
    for (index, name) in quotas.names().enumerate() {
        let mut further = cluster.at(position).models.names();
        let own = further.find(|names| names.1 == name).map_or(name, |names| names.0);
        let holes = room.holes(own).filter(|(device, _)| device.kind.is_plain());
        amounts[index] -= plain_amount(&room.free, own) + holes.map(|hole| hole.1).sum::<Amount>();
        for (_, task) in scene.tasks_on(position) {
            amounts[index] -= match Moment::end_of(task) <= moment {
                true => plain_amount(&task.allotment.charged(), name),
                false => lent_to(scene, task, index, stops),
            };
        }
    }
}
