//! What a member's units would free of one name, agent by agent, as flat lists that many searches read.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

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

/// Units that the rules cannot tell apart: they hold the same names, and have one protection, grade and
/// amount.
pub(super) struct Alike {
    pub rank: VictimRank,
    /// Where their tasks are listed.
    pub tasks: Range<usize>,
}

/// The units that hold the same `names`, in the order of what they hold of the one at `listed_by`.
pub(super) struct Holding {
    pub names: Vec<Name>,
    pub listed_by: usize,
    pub units: Vec<Alike>,
    pub tasks: Vec<Freed>,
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

    /// Those of a member that has preemptible tasks.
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
    let tasks = scene.model.tasks();
    let freed = |id: TaskId| {
        let allotment = &tasks[id].allotment;
        let held = allotment.held_items().filter(|held| held.0.kind.name == *name);
        Freed {
            task: id,
            position: scene.position_of(id),
            amount: saturate(held.map(|held| held.1).sum::<Amount>() + THOUSANDTH - 1),
            is_part: !allotment.fractions.is_empty(),
        }
    };
    let kind = |rank: &VictimRank| (rank.protected_until, rank.grade, rank.amount);
    let holdings = tasks.candidates()[&member].lists().map(|(names, lists)| {
        let (listed_by, mut units) =
            (names.iter().position(|held| held == name).unwrap_or(0), Vec::<Alike>::new());
        let mut all = Vec::new();
        for rank in lists.get(listed_by).into_iter().flatten() {
            let alike = match units.last_mut() {
                Some(last) if kind(&last.rank) == kind(rank) => last,
                _ => units.push_mut(Alike { rank: *rank, tasks: all.len()..all.len() }),
            };
            match tasks[rank.task()].whole_gang() {
                Some(gang) => all.extend(tasks.gang(gang).tasks().map(freed)),
                None => all.push(freed(rank.task())),
            }
            alike.tasks.end = all.len();
        }
        Holding { names: names.to_vec(), listed_by, units, tasks: all }
    });
    holdings.collect()
}
