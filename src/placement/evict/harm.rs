//! What is evicted as one, and how much harm that does.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use crate::EvictionCause;
use crate::id::{GangId, NodeId, TaskId};
use crate::placement::bookings::Scene;
use crate::placement::model::{Grade, TaskShape, VictimRank};
use crate::resources::{Amount, Name, Resource, Resources};
use crate::time::Time;

/// The greatest fraction of the cluster that some amounts come to, in a form that can be sorted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(u64);

impl Size {
    pub fn of<'n>(scene: Scene<'_>, amounts: impl Iterator<Item = (&'n Name, Amount)>) -> Self {
        // The bits of a double that is not negative sort as it does.
        Self(scene.fairness.share_of(amounts).to_bits())
    }

    /// The same for what is `held`, whose names are in order and so need no table.
    #[inline]
    pub fn of_held(scene: Scene<'_>, held: &Resources) -> Self {
        let mut size = Self(0);
        for run in held.items().chunk_by(|a, b| a.kind.name == b.kind.name) {
            let amount = run.iter().map(Resource::amount).sum();
            size = size.max(Self::of_one(scene, &run[0].kind.name, amount));
        }
        size
    }

    #[inline]
    pub fn of_one(scene: Scene<'_>, name: &Name, amount: Amount) -> Self {
        Self(scene.fairness.share_of_one(name, amount).to_bits())
    }

    /// A number that goes up by one whenever the size doubles.
    pub fn scale(self) -> u64 {
        self.0 >> (f64::MANTISSA_DIGITS - 1)
    }
}

/// What a task needs, with the largest part of the cluster first.
pub(super) fn needs_by_size<'a>(
    scene: Scene<'_>,
    shape: &'a TaskShape,
) -> SmallVec<[(&'a Name, Amount); 4]> {
    let sized = shape
        .needs
        .iter()
        .map(|(name, need)| (Reverse(Size::of_one(scene, name, *need)), (name, *need)));
    let mut sized: SmallVec<[_; 4]> = sized.collect();
    sized.sort_by_key(|(size, _)| *size);
    sized.into_iter().map(|(_, need)| need).collect()
}

/// How much harm some victims come to, least first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Harm {
    /// When the last of their protections ends, if any has not.
    pub protected_until: Option<Time>,
    /// The highest among them.
    pub grade: Grade,
    pub size: Size,
    /// How many domains of its preferred level the batch then spans, or adds to those that it does.
    pub domains: usize,
    pub tasks: usize,
    /// The newest victim of that grade.
    pub age: Reverse<(Time, TaskId)>,
}

/// Victims in the order that they are judged, each with its cause.
pub(super) type Victims = Vec<(Victim, EvictionCause)>;

impl Harm {
    pub(super) fn of(scene: Scene<'_>, victims: &Victims, domains: usize) -> Option<Self> {
        let all = || victims.iter().map(|(victim, _)| victim.harm);
        let (Reverse(grade), age) = all().map(|harm| (Reverse(harm.grade), harm.age)).min()?;
        Some(Self {
            protected_until: all().map(|harm| harm.protected_until).max()?,
            grade,
            size: Size::of(scene, victims.iter().flat_map(|(victim, _)| victim.amounts())),
            domains,
            tasks: all().map(|harm| harm.tasks).sum(),
            age,
        })
    }

    /// Evicting a unit of this rank and size does no less harm than this.
    pub fn at_least(
        VictimRank { protected_until, grade, age, .. }: VictimRank,
        size: Size,
    ) -> Self {
        Self { protected_until, grade, size, domains: 0, tasks: 1, age }
    }
}

/// What is evicted as one: a task, or a whole gang.
#[derive(Clone)]
pub(super) struct Victim {
    pub member: NodeId,
    /// The harm that evicting it alone does.
    pub harm: Harm,
    /// The gang, if all of it goes.
    pub gang: Option<GangId>,
    /// The gang that this task is an extra of.
    pub extra_of: Option<GangId>,
    /// Its tasks on the agent that is being cleared.
    pub here: SmallVec<[TaskId; 1]>,
    /// What it holds, apart from the extras of a whole gang, and what those hold.
    pub held: Resources,
    pub extras_held: Resources,
}

impl Victim {
    /// What must go if a preemptible task goes, apart from what `is_gone`.
    pub fn with(scene: Scene<'_>, id: TaskId, is_gone: impl Fn(TaskId) -> bool) -> Self {
        let (tasks, task) = (scene.model.tasks(), scene.task(id));
        let mut victim = Self {
            member: task.member,
            harm: Harm::at_least(tasks.victim_rank(id), Size(0)),
            gang: task.whole_gang(),
            extra_of: task.gang().filter(|_| task.is_extra),
            here: smallvec![id],
            held: tasks.held_by_unit(id).into_owned(),
            extras_held: Resources::default(),
        };
        if let Some(gang) = victim.gang.map(|gang| tasks.gang(gang)) {
            victim.harm.tasks = gang.core_len();
            for extra in gang.extras().filter(|&extra| !is_gone(extra)) {
                victim.extras_held.add(&tasks[extra].allotment.amounts());
                victim.harm.tasks += 1;
                // An extra that has started in this round cannot be named before the next.
                let until = tasks.victim_rank(extra).protected_until;
                victim.harm.protected_until = victim.harm.protected_until.max(until);
            }
        }
        victim.harm.size = Size::of(scene, victim.amounts());
        victim
    }

    pub fn amounts(&self) -> impl Iterator<Item = (&Name, Amount)> + Clone {
        let items = self.held.items().iter().chain(self.extras_held.items());
        items.map(|item| (&item.kind.name, item.amount()))
    }

    /// All its tasks that are not stopping.
    pub fn tasks<'a>(&self, scene: Scene<'a>) -> impl Iterator<Item = TaskId> + use<'a> {
        let of_gang =
            self.gang.into_iter().flat_map(move |id| scene.model.tasks().gang(id).tasks());
        of_gang.chain(self.gang.is_none().then(|| self.here[0]))
    }
}
