//! Notes: what placement tells quota and the order of resources, beyond that they are held.

use smallvec::SmallVec;

use super::quota::{Line, Quotas};
use super::{Fairness, Sign, Usage};
use crate::id::NodeId;
use crate::resources::{Amount, Resources, Role};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Note {
    /// They are held by a task that can be evicted.
    Preemptible,
    /// They are held by a task that is stopping.
    Leaving { preemptible: bool },
    /// They are booked for a batch that waits only for tasks that are about to end. Shares and
    /// guarantees count them as held, but not for an owed batch if that `yields_to_owed`. If it also
    /// `waits_for_ends` instead of victims, it keeps no other batch from being owed.
    Imminent { preemptible: bool, yields_to_owed: bool, waits_for_ends: bool },
    /// They are booked for any other batch. The order counts them if they are `in_order`.
    Booked { preemptible: bool, in_order: bool },
    /// They are booked on no agent: under the limits, and perhaps `beside_guarantees`.
    QuotaOnly { beside_guarantees: bool },
}

/// What is supposed to become of the tasks that are stopping.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stops {
    /// They end, and the batches that are booked start.
    Done,
    /// They run on, and no booked batch starts.
    Spared,
}

/// The notes on what is held beneath a node, added up.
#[derive(Clone, Default)]
#[repr(C)]
pub(super) struct Noted {
    // Those that are read together lie together.
    pub booked: Usage,
    pub claimed: Usage,
    pub leaving: Usage,
    /// The part of `claimed` which yields to the owed.
    pub yielding: Usage,
}

/// A change in the figures of one name, for a role and each of its ancestors.
#[derive(Clone, Copy, Default)]
pub(super) struct Shift {
    pub consumed: Amount,
    pub firm_change: Amount,
    pub kept: Amount,
    lent: Amount,
    claimed: Amount,
    yielding: Amount,
    awaiting: Amount,
    leaving: Amount,
    booked: Amount,
}

impl Shift {
    /// A task holds `amount` more, of which it has borrowed `lent`.
    pub fn of_task(amount: Amount, lent: Amount) -> Self {
        Self { consumed: amount, firm_change: -lent, ..Self::default() }
    }

    pub fn apply_to(&self, line: &mut Line) {
        line.consumed += self.consumed;
        line.firm_change += self.firm_change;
        line.kept += self.kept;
        line.lent += self.lent;
        line.claimed += self.claimed;
        line.yielding += self.yielding;
        line.awaiting += self.awaiting;
        line.leaving += self.leaving;
        line.booked += self.booked;
    }
}

impl Quotas {
    /// Whether a preemptible task counts as firm in the metered name at `index`. It does if it
    /// could not be reclaimed: nothing is, or a role on its path could cover it by other names.
    pub(super) fn is_firm_though_preemptible(
        &self,
        role: &Role,
        task: &Resources,
        index: usize,
    ) -> bool {
        !self.lends
            || self.could_protect(role, index, || {
                task.iter().filter_map(|r| self.index_of(&r.kind.name))
            })
    }

    /// Whether a role on the path of `role` is guaranteed one of some `other` metered names, and not that at `index`.
    pub fn could_protect<I: Iterator<Item = usize>>(
        &self,
        role: &Role,
        index: usize,
        other: impl Fn() -> I,
    ) -> bool {
        role.lineage().any(|role| {
            !self.is_guaranteed(role, index) && other().any(|name| self.is_guaranteed(role, name))
        })
    }

    /// Whether an eviction could lower the firm use of the metered name at `index`.
    pub fn is_any_firm_preemptible(&self, index: usize) -> bool {
        self.names[index].firm_preemptible > 0
    }

    /// How much of the metered name at `index` a task with this note takes out of firm use.
    pub fn lent(
        &self,
        role: &Role,
        task: &Resources,
        note: Note,
        index: usize,
        stops: Stops,
    ) -> Amount {
        let amount = super::plain_amount(task, &self.names[index].name);
        let shift = self.shift_of(role, task, note, index, amount);
        match stops {
            Stops::Done => -shift.firm_change,
            Stops::Spared => shift.lent,
        }
    }

    /// Whether some stopping task would be firm if it were spared.
    #[inline]
    pub fn is_any_firm_leaving(&self) -> bool {
        self.names.iter().any(|metered| metered.firm_leaving > 0)
    }

    /// What a note on `amount` of the metered name at `index`, which is part of `task`, changes.
    pub(super) fn shift_of(
        &self,
        role: &Role,
        task: &Resources,
        note: Note,
        index: usize,
        amount: Amount,
    ) -> Shift {
        let firm = |preemptible: bool| {
            let is_firm = !preemptible || self.is_firm_though_preemptible(role, task, index);
            if is_firm { amount } else { 0 }
        };
        let none = Shift::default();
        match note {
            Note::Preemptible => {
                let lent = amount - firm(true);
                Shift { firm_change: -lent, lent, ..none }
            }
            Note::Leaving { preemptible } => Shift {
                firm_change: -amount,
                lent: amount - firm(preemptible),
                leaving: amount,
                ..none
            },
            Note::Imminent { preemptible, yields_to_owed, waits_for_ends } => {
                let yielding = if yields_to_owed { amount } else { 0 };
                let awaiting = if waits_for_ends { yielding } else { 0 };
                Shift {
                    firm_change: firm(preemptible),
                    claimed: amount,
                    yielding,
                    awaiting,
                    ..none
                }
            }
            Note::Booked { preemptible, .. } => {
                Shift { firm_change: firm(preemptible), booked: amount, ..none }
            }
            Note::QuotaOnly { beside_guarantees } => {
                Shift { kept: if beside_guarantees { amount } else { 0 }, booked: amount, ..none }
            }
        }
    }

    pub fn note(&mut self, role: &Role, task: &Resources, note: Note, sign: Sign) {
        for resource in task {
            let Some(index) = self.meters(resource) else { continue };
            let amount = resource.amount() * sign as Amount;
            let shift = self.shift_of(role, task, note, index, amount);
            self.names[index].firm_change += shift.firm_change;
            self.names[index].kept += shift.kept;
            self.names[index].lent += shift.lent;
            match note {
                Note::Leaving { .. } => self.names[index].firm_leaving += amount - shift.lent,
                Note::Preemptible => self.names[index].firm_preemptible += amount - shift.lent,
                _ => {}
            }
            self.amend(role, index, |_, line| shift.apply_to(line));
        }
    }
}

impl Fairness {
    /// Adds a note on resources of `member`, or takes it away.
    pub fn note(&mut self, member: NodeId, resources: &Resources, note: Note, sign: Sign) {
        self.quotas.note(self.tree.role(member), resources, note, sign);
        let sum: fn(&mut Noted) -> &mut Usage = match note {
            Note::Leaving { .. } => |noted| &mut noted.leaving,
            Note::Imminent { .. } => |noted| &mut noted.claimed,
            Note::Booked { in_order: true, .. } => |noted| &mut noted.booked,
            _ => return,
        };
        let change = Usage::of(resources, sign, &self.dimensions);
        self.tree.has_notes = true;
        for node in self.tree.path(member).collect::<SmallVec<[_; 8]>>() {
            let noted = self.tree.labels[node].noted.get_or_insert_default();
            sum(noted).add(&change);
            if matches!(note, Note::Imminent { yields_to_owed: true, .. }) {
                noted.yielding.add(&change);
            }
            self.tree.touch(node);
        }
    }
}
