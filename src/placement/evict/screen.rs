//! Refusing the many requests of one member that have no rival, without a look at any rival.

use std::cell::OnceCell;

use smallvec::SmallVec;

use super::VictimCache;
use super::standings::Standings;
use crate::EvictionCause;
use crate::fairness::{Load, Sign};
use crate::id::NodeId;
use crate::placement::bookings::{Scene, may_be_owed};
use crate::placement::model::{Entry, Grade};
use crate::placement::plan::Context;
use crate::resources::{Amount, Name};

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

impl Screen {
    pub(super) fn new(scene: Scene<'_>, standings: &Standings, member: NodeId) -> Self {
        let (tree, outlook) = (&scene.fairness.tree, scene.fairness.outlook());
        let contested = |side| {
            standings.ceiling_beside(scene, side).map(|ceiling| (side, outlook.load(side), ceiling))
        };
        let sides: SmallVec<_> = tree.path(member).filter_map(contested).collect();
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
                let (fairness, mut load) = (scene.fairness, load.clone());
                fairness.suppose(
                    &mut load,
                    needs.iter().map(|(name, need)| (name, *need)),
                    Sign::Plus,
                );
                fairness.share_with(*side, &load) <= *ceiling
            })
    }

    /// Whether any of the member's requests might evict, or be owed the room of earlier victims.
    pub fn passes_any(&self, scene: Scene<'_>) -> bool {
        self.has_rival_by_share(&[], scene)
            || self.may_be_owed
            || scene.model.queues()[self.member].highest_grade() > self.lowest_grade
    }

    /// The same for one of its queued requests. Pass `misses` only if that is known to have no room.
    #[inline]
    pub fn passes(&self, entry: Entry, misses: Option<&VictimCache>, context: Context<'_>) -> bool {
        let scene = context.scene;
        let (fairness, key) = (scene.fairness, || scene.model.classes().key(entry.class));
        let may_any_share =
            || self.has_rival_by_share(scene.model.queues()[self.member].least(), scene);
        let may_share = *self.may_share.get_or_init(may_any_share)
            && self.has_rival_by_share(&key().totals, scene);
        let has_missed = || {
            misses.is_some_and(|known| known.adds_no_room((self.member, entry), may_share, context))
        };
        (self.may_be_owed
            && may_be_owed(
                &fairness.quotas.outlook_of_owed(),
                fairness.tree.role(self.member),
                key(),
            ))
            || ((may_share || entry.place.grade.0 > self.lowest_grade) && !has_missed())
    }
}
