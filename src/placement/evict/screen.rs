//! Refusing the many requests of one member that have no rival, without a look at any rival.

use std::cell::OnceCell;

use smallvec::SmallVec;

use super::VictimCache;
use super::claim::{Side, Sides};
use super::shares::Shares;
use super::standings::Standings;
use crate::fairness::{Load, Sign};
use crate::id::NodeId;
use crate::placement::bookings::{Scene, may_be_owed};
use crate::placement::model::{Entry, Grade};
use crate::placement::plan::Context;
use crate::resources::{Amount, Name};
use crate::{EvictionCause, Ordering};

/// It errs toward yes, for a batch that stands behind the whole line.
pub struct Screen {
    member: NodeId,
    /// Each node on the member's path that has a rival beside it: its load, and the highest ceiling.
    sides: SmallVec<[(NodeId, Load, f64); 3]>,
    lowest_grade: Grade,
    may_be_owed: bool,
    /// Whether the least that any of its requests needs would leave it a rival by share.
    may_share: OnceCell<bool>,
}

/// A `load` with some `needs` more.
#[inline]
fn with(load: &Load, needs: &[(Name, Amount)], scene: Scene<'_>) -> Load {
    let mut load = load.clone();
    scene.fairness.suppose(&mut load, needs.iter().map(|(name, need)| (name, *need)), Sign::Plus);
    load
}

impl Screen {
    pub(super) fn new(scene: Scene<'_>, standings: &Standings, member: NodeId) -> Self {
        let (tree, outlook) = (&scene.fairness.tree, scene.fairness.outlook());
        let mut sides = SmallVec::new();
        for side in tree.path(member) {
            if let Some(ceiling) = standings.ceiling_beside(scene, side) {
                sides.push((side, outlook.load(side), ceiling));
            }
        }
        let has_room_to_take = !sides.is_empty() || scene.model.tasks().is_any_stopping();
        let of_owed = scene.fairness.quotas.outlook_of_owed();
        Self {
            member,
            sides,
            lowest_grade: standings.lowest_grade_beside(scene, member).unwrap_or(Grade::HIGHEST),
            may_be_owed: has_room_to_take
                && tree.role(member).lineage().any(|role| of_owed.has_room(role)),
            may_share: OnceCell::new(),
        }
    }

    fn has_rival_by_share(&self, needs: &[(Name, Amount)], scene: Scene<'_>) -> bool {
        scene.model.config().evicts_for(EvictionCause::Share)
            && self.sides.iter().any(|(side, load, ceiling)| {
                scene.fairness.share_with(*side, &with(load, needs, scene)) <= *ceiling
            })
    }

    /// Where a batch with these `needs` might evict by share.
    fn sides_of(&self, needs: &[(Name, Amount)], scene: Scene<'_>) -> Sides {
        let (fairness, mut sides) = (scene.fairness, Sides::new());
        for (side, load, ceiling) in &self.sides {
            if *side != self.member || fairness.tree.ordering(*side) == Ordering::Drf {
                let (load, is_within) = (with(load, needs, scene), |present| present <= *ceiling);
                if let Some(shares) = Shares::with_load(fairness, *side, load, is_within) {
                    sides.push(Side::new(*side, shares, &fairness.tree));
                }
            }
        }
        sides
    }

    /// Whether any of the member's requests might evict, or be owed the room of earlier victims.
    pub fn passes_any(&self, scene: Scene<'_>) -> bool {
        self.has_rival_by_share(&[], scene)
            || self.may_be_owed
            || scene.model.queues()[self.member].highest_grade() > self.lowest_grade
    }

    /// The same for one of its queued requests. Pass `misses` only if its main demand is known to lack room.
    #[inline]
    pub fn passes(&self, entry: Entry, misses: Option<&VictimCache>, context: Context<'_>) -> bool {
        let scene = context.scene;
        let (fairness, key) = (scene.fairness, || scene.model.classes().key(entry.class));
        let may_any_share =
            || self.has_rival_by_share(scene.model.queues()[self.member].least(), scene);
        let may_share = *self.may_share.get_or_init(may_any_share)
            && self.has_rival_by_share(&key().totals, scene);
        let has_lower = entry.place.grade.0 > self.lowest_grade;
        let has_missed = || {
            let sides =
                || if may_share { self.sides_of(&key().totals, scene) } else { Sides::new() };
            misses.is_some_and(|known| {
                known.adds_no_room((self.member, entry), has_lower, sides, context)
            })
        };
        (self.may_be_owed
            && may_be_owed(
                &fairness.quotas.outlook_of_owed(),
                fairness.tree.role(self.member),
                key(),
            ))
            || ((may_share || has_lower) && !has_missed())
    }
}
