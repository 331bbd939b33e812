//! Refusing the many requests of one member that have no rival, without a look at any rival.

use smallvec::SmallVec;

use super::standings::Standings;
use crate::fairness::{Sign, Usage};
use crate::id::NodeId;
use crate::placement::bookings::{Scene, may_be_owed};
use crate::placement::model::{ClassKey, Grade};
use crate::resources::{Amount, Name};

/// It errs toward yes, for a batch that stands behind the whole line.
pub struct Screen<'a> {
    scene: Scene<'a>,
    member: NodeId,
    /// Each node on the member's path that has a rival beside it: its usage, and the highest ceiling.
    sides: SmallVec<[(NodeId, Usage, f64); 4]>,
    lowest_grade: Grade,
    may_be_owed: bool,
    /// Whether the least that any of its requests needs would leave it a rival by share.
    may_share: bool,
}

impl<'a> Screen<'a> {
    pub(super) fn new(scene: Scene<'a>, standings: &Standings, member: NodeId) -> Self {
        let (tree, outlook) = (&scene.fairness.tree, scene.fairness.outlook());
        let contested = |side| {
            standings
                .ceiling_beside(scene, side)
                .map(|ceiling| (side, outlook.usage(side), ceiling))
        };
        let sides: SmallVec<_> = tree.path(member).filter_map(contested).collect();
        let has_room_to_take = !sides.is_empty() || scene.model.tasks().is_any_stopping();
        let mut screen = Self {
            scene,
            member,
            sides,
            lowest_grade: standings.lowest_grade_beside(scene, member).unwrap_or(Grade::HIGHEST),
            may_be_owed: has_room_to_take
                && tree.role(member).lineage().any(|role| outlook.quota.has_room(role)),
            may_share: false,
        };
        screen.may_share = scene.model.config().evicts_for(crate::EvictionCause::Share)
            && screen.has_rival_by_share(scene.model.queues()[member].least());
        screen
    }

    fn has_rival_by_share(&self, needs: &[(Name, Amount)]) -> bool {
        self.sides.iter().any(|(side, usage, ceiling)| {
            let needs = needs.iter().map(|(name, need)| (name, *need));
            self.scene.fairness.share_with(*side, usage.clone(), needs, Sign::Plus) <= *ceiling
        })
    }

    /// Whether any of the member's requests might evict, or be owed the room of earlier victims.
    pub fn passes_any(&self) -> bool {
        self.may_share
            || self.may_be_owed
            || self.scene.model.queues()[self.member].highest_grade() > self.lowest_grade
    }

    /// The same for one of its queued requests.
    #[inline]
    pub fn passes(&self, grade: Grade, key: &ClassKey) -> bool {
        let fairness = self.scene.fairness;
        grade > self.lowest_grade
            || (self.may_share && self.has_rival_by_share(&key.totals))
            || (self.may_be_owed
                && may_be_owed(&fairness.quotas.outlook(), fairness.tree.role(self.member), key))
    }
}
