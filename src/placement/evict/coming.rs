//! The agents where tasks that are stopping may leave room for a batch.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::api::Tier;
use crate::cluster::{Bits, ChangeMark, Position, saturate};
use crate::placement::bookings::{Moment, Precedence, Window};
use crate::placement::plan::Context;
use crate::resources::{Amount, Name};

/// By name and tier: what the agents with stopping tasks will have that no booking up to that tier keeps, as of
/// a mark in the cluster's changes.
#[derive(Default)]
pub(super) struct ComingRoom(FxHashMap<(Name, Tier), (ChangeMark, Spare)>);

type Spare = BTreeMap<Position, u64>;

impl ComingRoom {
    /// Those that may come to have what one task `needs` of a name. It errs toward yes.
    pub fn agents(
        &mut self,
        context: Context<'_>,
        precedence: Precedence<'_>,
        needs: Option<(&Name, Amount)>,
    ) -> Bits {
        let (scene, changes) = (context.scene, &context.scene.cluster.changes);
        let all = || scene.model.tasks().agents_with_stops().map(|id| scene.cluster[id].position);
        let Some((name, need)) = needs.filter(|_| scene.model.tasks().is_any_stopping()) else {
            return all().collect();
        };
        let has_stops =
            |&at: &Position| scene.model.tasks().has_stopping_on(scene.cluster.id_at(at));
        let behind = precedence.behind_its_tier();
        let key = (name.clone(), behind.rank.tier);
        let known = self
            .0
            .remove(&key)
            .and_then(|(mark, spare)| Some((Vec::from_iter(changes.since(mark)?), spare)));
        let (mut changed, mut spare) = known.unwrap_or_else(|| (all().collect(), BTreeMap::new()));
        changed.sort_unstable();
        changed.dedup();
        let at_first = Window { start: Moment::AfterVictims, end: scene.now(), precedence: behind };
        let trial = context.trial(at_first);
        for position in changed {
            match has_stops(&position).then(|| trial.room(position).measure(name).0) {
                Some(amount @ 1..) => spare.insert(position, saturate(amount)),
                _ => spare.remove(&position),
            };
        }
        let need = saturate(need);
        let mut agents: Bits =
            spare.iter().rev().filter(|(_, spare)| **spare >= need).map(|(&at, _)| at).collect();
        let passed =
            precedence.unbound_up_to(behind.rank, scene).flat_map(|booking| &booking.kept.tasks);
        agents.extend(passed.map(|task| task.position).filter(has_stops));
        self.0.insert(key, (changes.mark(), spare));
        agents
    }
}
