//! Each agent offers as many *slots* as it could take tasks once it has drained. A slot *lacks* the
//! greatest fraction of any name that is not free for it yet.

use smallvec::SmallVec;

use super::{Detail, Search};
use crate::cluster::{AmountIndex, Bits, Position, saturate, widen};
use crate::placement::bookings::Spent;
use crate::placement::model::{Demand, ReservedTo};
use crate::placement::plan::{Finder, Job};
use crate::resources::{Amount, THOUSANDTH, UNIT};

/// What a slot lacks if none of some name is free.
const ALL: u64 = 1 << 20;

/// Slots of one agent that are alike. The least are the nearest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slots {
    pub lack: u64,
    /// The booking does not have them yet.
    pub are_new: bool,
    pub position: Position,
    pub count: u64,
}

#[inline]
pub(super) fn fraction_of(missing: Amount, need: Amount) -> u64 {
    match missing {
        _ if missing <= 0 || need <= 0 => 0,
        _ if missing >= need => ALL,
        // Dividing in 128 bits takes many times as long.
        _ if need < 1 << 43 => (missing as u64 * ALL).div_ceil(need as u64),
        _ => ((missing * Amount::from(ALL) + need - 1) / need) as u64,
    }
}

/// The slots for one demand. Rough ones are read from the index, and are no fewer and no farther than the exact.
pub(super) struct Survey<'s> {
    search: &'s Search<'s>,
    pub drained: Finder<'s>,
    demand: &'s Demand,
    role: ReservedTo<'s>,
    needs: SmallVec<[(Option<&'s AmountIndex>, Amount); 4]>,
    /// The agents where the booking has something, or the index shows too little.
    unusual: Bits,
    /// Those where all that it shows of some name is booked.
    booked_out: &'s Bits,
}

impl<'s> Survey<'s> {
    pub fn new(
        search: &'s Search<'s>,
        job: &'s Job<'s>,
        index: usize,
        spent: &'s Spent,
    ) -> Option<Self> {
        let (demand, free) = (&job.key.demands[index], search.context.scene.cluster.index());
        let mut unusual = search.present.touched().clone();
        unusual.extend(search.own.keys().map(|own| own.0));
        Some(Self {
            search,
            drained: Finder::new(&search.drained, job, index, spent)?,
            demand,
            role: job.key.reserved_to.as_ref(),
            needs: demand
                .shape
                .needs
                .iter()
                .map(|(name, need)| (free.amounts(name), *need))
                .collect(),
            unusual,
            booked_out: &search.booked_out[index],
        })
    }

    #[inline]
    fn indexed(&self, position: Position) -> impl Iterator<Item = (Amount, Amount)> + Clone {
        let is_shown = !self.booked_out.get(position);
        let free = move |index: Option<&AmountIndex>| {
            widen(index.filter(|_| is_shown).map_or(0, |index| index.amount(position)))
        };
        self.needs.iter().map(move |&(index, need)| (free(index), need))
    }

    /// The agents that may have slots, in two sets. The far ones have nothing free of some name, and nothing of the
    /// booking's.
    pub fn near_and_far(&self) -> (Bits, Bits) {
        let mut far = self.drained.agents().to_bits();
        let mut near = far.clone();
        for (index, _) in self.needs.iter().filter(|need| need.1 >= THOUSANDTH) {
            match index {
                Some(index) => index.keep_with_any(&mut near),
                None => near.clear(),
            }
        }
        near.remove_all(self.booked_out);
        near.extend(self.unusual.iter().filter(|&position| far.get(position)));
        far.remove_all(&near);
        (near, far)
    }

    /// No slots of the agent come before these.
    #[inline]
    pub fn bound_on(&self, position: Position) -> Slots {
        let are_new = !self.unusual.get(position);
        let lacks =
            self.indexed(position).filter(|(free, need)| are_new && free + THOUSANDTH <= *need);
        let lack = lacks.map(|(free, need)| fraction_of(need - free, need)).max().unwrap_or(0);
        Slots { lack, are_new, position, count: 0 }
    }

    /// Calls `visit` with the agent's slots, the nearest first.
    #[inline]
    pub fn slots_on(&self, position: Position, detail: Detail, visit: impl FnMut(Slots)) {
        if detail == Detail::Exact || self.unusual.get(position) {
            return self.exact_slots_on(position, visit);
        }
        let ready =
            self.indexed(position).fold(self.demand.tasks, |ready, (free, need)| match need {
                _ if free + THOUSANDTH <= need || ready == 0 => 0,
                // The index shows only the largest hole in a device.
                ..UNIT => ready,
                _ => ready.min((saturate(free) + 1) / saturate(need)),
            });
        list(position, [ready, self.demand.tasks, 0], self.indexed(position), visit);
    }

    fn exact_slots_on(&self, position: Position, visit: impl FnMut(Slots)) {
        let (search, shape) = (self.search, &self.demand.shape);
        let own = search.own.get(&(position, self.demand.part)).map_or(0, |own| own.len() as u64);
        let most = if search.is_fixed(position) { own } else { self.demand.tasks };
        let count = self.drained.capacity(position).min(most);
        if count > 0 {
            let room = search.present.room(position);
            let free = shape
                .needs
                .iter()
                .map(|(name, need)| (widen(saturate(room.measure(name).0)), *need));
            list(position, [shape.capacity(&room, self.role).min(count), count, own], free, visit);
        }
    }
}

/// Lists an agent's `count` slots, of which some are `ready` and the first are the booking's `own`. The
/// `amounts` are what is free of each name, and what a task needs.
#[inline]
fn list(
    position: Position,
    [ready, count, own]: [u64; 3],
    amounts: impl Iterator<Item = (Amount, Amount)>,
    mut visit: impl FnMut(Slots),
) {
    let lacks =
        amounts.map(|(free, need)| fraction_of(Amount::from(ready + 1) * need - free, need));
    let next = if ready < count { lacks.max().unwrap_or(0).max(1) } else { ALL };
    let far = if next == ALL { ready } else { ready + 1 };
    for (lack, slots) in [(0, 0..ready), (next, ready..far), (ALL, far..count)] {
        for (are_new, start, end) in
            [(false, slots.start, slots.end.min(own)), (true, slots.start.max(own), slots.end)]
        {
            if start < end {
                visit(Slots { lack, are_new, position, count: end - start });
            }
        }
    }
}
