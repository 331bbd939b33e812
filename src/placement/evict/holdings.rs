//! What a member's units would free of one name, agent by agent, as flat lists that many searches read.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::cluster::{Position, saturate};
use crate::id::{NodeId, TaskId};
use crate::placement::bookings::Scene;
use crate::placement::model::VictimRank;
use crate::resources::{Amount, Name, THOUSANDTH};
use crate::small_map::SmallMap;

/// What one task holds, in thousandths that are rounded up.
#[derive(Clone, Copy)]
pub(super) struct Freed {
    pub task: TaskId,
    pub position: Position,
    pub amount: u64,
    /// It holds a part of a device.
    pub is_part: bool,
}

impl Freed {
    fn of(task: TaskId, name: &Name, scene: Scene<'_>) -> Self {
        let allotment = &scene.task(task).allotment;
        let held = allotment.held_items().filter(|held| held.0.kind.name == *name);
        Self {
            task,
            position: scene.position_of(task),
            amount: saturate(held.map(|held| held.1).sum::<Amount>() + THOUSANDTH - 1),
            is_part: !allotment.fractions.is_empty(),
        }
    }
}

/// Units that the rules cannot tell apart: they hold the same names, and have one protection, grade and
/// amount.
pub(super) struct Alike {
    pub rank: VictimRank,
    /// They are listed when first needed, since the rules refuse most units to most batches.
    tasks: OnceLock<SmallVec<[Freed; 1]>>,
}

impl Alike {
    /// Their tasks, with what those would free of `name`. They stand in `ranks`.
    pub fn tasks(&self, ranks: &BTreeSet<VictimRank>, name: &Name, scene: Scene<'_>) -> &[Freed] {
        self.tasks.get_or_init(|| {
            let (tasks, mut all) = (scene.model.tasks(), SmallVec::new());
            let freed = |id| Freed::of(id, name, scene);
            for rank in ranks.range(self.rank..).take_while(|rank| kind(rank) == kind(&self.rank)) {
                match tasks[rank.task()].whole_gang() {
                    Some(gang) => all.extend(tasks.gang(gang).tasks().map(freed)),
                    None => all.push(freed(rank.task())),
                }
            }
            all
        })
    }
}

fn kind(rank: &VictimRank) -> impl Eq + use<> {
    (rank.protected_until, rank.grade, rank.amount)
}

/// The units that hold the same names, in the order of what they hold of the one at `listed_by`.
pub(super) struct Holding {
    pub listed_by: usize,
    pub units: Vec<Alike>,
}

/// Those of so many members are kept. Any others are listed for each search.
const MOST_MEMBERS: usize = 1024;

type ByName = SmallMap<Name, Option<Arc<[Holding]>>>;

/// By member, as of a version of its units.
#[derive(Default)]
pub struct Holdings(RefCell<FxHashMap<NodeId, (u64, ByName)>>);

impl Holdings {
    /// Empties the cache if it is full, so that other members can get in.
    pub(super) fn weed(&mut self) {
        if self.0.get_mut().len() == MOST_MEMBERS {
            self.0.take();
        }
    }

    /// Those of a member that has preemptible tasks, in the order of its [lists](crate::placement::model::Candidates::lists).
    pub(super) fn of(&self, scene: Scene<'_>, member: NodeId, name: &Name) -> Arc<[Holding]> {
        let (mut known, version) =
            (self.0.borrow_mut(), scene.model.tasks().candidates()[&member].version());
        if known.len() == MOST_MEMBERS && !known.contains_key(&member) {
            return list(scene, member, name);
        }
        let known = known.entry(member).or_default();
        if known.0 != version {
            *known = (version, ByName::default());
        }
        known.1.entry(name).get_or_insert_with(|| list(scene, member, name)).clone()
    }
}

fn list(scene: Scene<'_>, member: NodeId, name: &Name) -> Arc<[Holding]> {
    let holdings = scene.model.tasks().candidates()[&member].lists().map(|(names, lists)| {
        let (listed_by, mut units) =
            (names.iter().position(|held| held == name).unwrap_or(0), Vec::<Alike>::new());
        for rank in lists.get(listed_by).into_iter().flatten() {
            if units.last().is_none_or(|last| kind(&last.rank) != kind(rank)) {
                units.push(Alike { rank: *rank, tasks: OnceLock::new() });
            }
        }
        Holding { listed_by, units }
    });
    holdings.collect()
}
