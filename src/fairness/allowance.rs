//! What quota leaves to one role: for offers by Mesos's rules, and for tasks.
//!
//! For tasks, idle guarantees are held back only from *firm* use: use that could not be reclaimed.
//! Everything is firm unless it is noted as preemptible or leaving.

use smallvec::SmallVec;

use super::quota::{Line, Quotas};
use super::{Note, Sign};
use crate::Quota;
use crate::resources::{Amount, Name, Resources, Role};

/// What one member may still be given of one metered name.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Allowance {
    /// The slack on its path.
    pub due: Amount,
    /// What the tightest limit on its path leaves, which is negative if that is overdrawn.
    pub room: Option<Amount>,
}

impl Allowance {
    pub fn within_limit(&self, amount: Amount) -> Amount {
        self.room.map_or(amount, |room| amount.min(room.max(0)))
    }

    /// Takes one more role of the path into account, and returns what its own limit leaves.
    #[inline(always)]
    fn climb(&mut self, line: &Line, grant: Grant) -> Option<Amount> {
        let room = |taken: Amount| line.limit.map(|limit| limit - taken);
        let room = match grant {
            Grant::Offer => {
                self.due += line.owed() - line.children_owed;
                room(line.consumed + line.owed() - self.due)
            }
            Grant::FirmTask => {
                self.due += line.firmly_owed() - line.children_firmly_owed;
                let owed_elsewhere = line.firmly_owed() - self.due;
                room(line.firm() + owed_elsewhere).filter(|_| owed_elsewhere > 0)
            }
            Grant::AnyTask => {
                room(line.consumed + line.booked + (line.claimed - line.leaving).max(0))
            }
            Grant::ClaimedTask => room(line.consumed),
        };
        self.room = room.into_iter().chain(self.room).min();
        room
    }
}

/// What an allowance is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grant {
    Offer,
    /// The further bounds on a task that could not be evicted, which must leave what is owed to others.
    FirmTask,
    /// The bounds on every task: the limits, less what is held, claimed or booked under them.
    AnyTask,
    /// A task that has passed the checks when it made its claim. Only limits can stop it.
    ClaimedTask,
}

/// The lines of a role and of its ancestors, looked up once for several names.
pub(crate) struct Path<'a>(SmallVec<[&'a [Line]; 8]>);

impl Path<'_> {
    #[inline]
    pub fn allowance(&self, index: usize, grant: Grant) -> Allowance {
        let mut allowance = Allowance::default();
        for line in self.0.iter().filter_map(|lines| lines.get(index)) {
            allowance.climb(line, grant);
        }
        allowance
    }
}

/// One limit on a role's path.
pub(crate) struct Limit<'a> {
    pub role: &'a Role,
    pub amount: Amount,
    /// What it leaves, which is negative if it is overdrawn.
    pub room: Amount,
}

impl Quotas {
    /// What may be offered in `role`, by metered name.
    pub fn allowances(&self, role: &Role) -> SmallVec<[Allowance; 4]> {
        let mut all = smallvec::smallvec![Allowance::default(); self.names.len()];
        for role in role.lineage() {
            for (allowance, line) in std::iter::zip(&mut all, self.lines(role)) {
                Allowance::climb(allowance, line, Grant::Offer);
            }
        }
        all
    }

    /// What `role` may be given of the metered name at `index`.
    pub fn allowance(&self, role: &Role, index: usize, grant: Grant) -> Allowance {
        self.path(role).allowance(index, grant)
    }

    #[inline]
    pub fn path(&self, role: &Role) -> Path<'_> {
        let mut path = SmallVec::new();
        role.lineage().for_each(|role| path.push(self.lines(role)));
        Path(path)
    }

    /// Each limit on a role's path, of the metered name at `index`.
    pub fn limits_on<'a>(
        &'a self,
        role: &'a Role,
        index: usize,
        grant: Grant,
    ) -> impl Iterator<Item = Limit<'a>> {
        let mut allowance = Allowance::default();
        role.lineage().filter_map(move |role| {
            let line = self.lines(role).get(index)?;
            Some(Limit { role, room: allowance.climb(line, grant)?, amount: line.limit? })
        })
    }

    /// The most that the guarantees of others leave to firm tasks of `role` when nothing else runs. It is
    /// `None` if they set no bound, or if reservations, which count toward guarantees, may loosen it.
    pub fn firm_room_when_idle(&self, role: &Role, index: usize) -> Option<Amount> {
        let (mut own, mut room) = (0, None::<Amount>);
        for line in role.lineage().filter_map(|role| self.lines(role).get(index)) {
            own += line.promised() - line.children_guarantee;
            if let Some(limit) = line.limit.filter(|_| line.promised() > own) {
                room = room.into_iter().chain([limit - (line.promised() - own)]).min();
            }
        }
        let others = self.promised_in_all(index) - own;
        let in_cluster = (others > 0).then(|| own.max(self.plain_total(index) - others));
        room.into_iter().chain(in_cluster).min().filter(|_| !self.is_any_reserved(self.name(index)))
    }

    /// What is owed in all, counting firm use alone.
    pub fn firmly_owed(&self, index: usize) -> Amount {
        self.names[index].firmly_owed
    }

    /// The plain total less its firm use.
    pub fn not_firmly_held(&self, index: usize) -> Amount {
        self.unheld(index) - self.names[index].firm_change
    }

    /// Whether victims beneath a limit on the path of `role` have yet to stop.
    pub fn awaits_victims(&self, role: &Role) -> bool {
        let mut lines = role.lineage().flat_map(|role| self.lines(role));
        lines.any(|line| line.limit.is_some() && line.leaving > 0)
    }

    /// Whether `role` is due some of the metered name at `index`, or may be once the victims beneath a
    /// guarantee on its path have stopped.
    pub fn may_be_due(&self, role: &Role, index: usize) -> bool {
        let path = self.path(role);
        let mut lines = path.0.iter().filter_map(|lines| lines.get(index));
        path.allowance(index, Grant::Offer).due > 0
            || lines.any(|line| line.leaving > 0 && line.promised() > 0)
    }

    pub fn is_guaranteed(&self, role: &Role, index: usize) -> bool {
        self.lines(role).get(index).is_some_and(|line| line.promised() > 0)
    }

    /// Whether a preemptible task counts as firm in the metered name at `index`. It does if a role
    /// on its path could cover it by other names, since the task could then not be reclaimed.
    pub fn is_firm_though_preemptible(&self, role: &Role, task: &Resources, index: usize) -> bool {
        role.lineage().any(|role| {
            let is_guaranteed = |name: &Name| {
                self.index_of(name).is_some_and(|other| self.is_guaranteed(role, other))
            };
            !self.is_guaranteed(role, index) && task.iter().any(|r| is_guaranteed(&r.kind.name))
        })
    }

    /// How much of the metered name at `index` a task with this note takes out of firm use.
    pub fn lent(&self, role: &Role, task: &Resources, note: Note, index: usize) -> Amount {
        let is_lent = note == Note::Leaving || !self.is_firm_though_preemptible(role, task, index);
        if is_lent { super::plain_amount(task, &self.names[index].name) } else { 0 }
    }

    pub fn note(&mut self, role: &Role, task: &Resources, note: Note, sign: Sign) {
        for resource in task {
            let Some(index) = self.meters(resource) else { continue };
            let amount = resource.amount() * sign as Amount;
            let is_lent = || !self.is_firm_though_preemptible(role, task, index);
            let (firm, claimed, leaving) = match note {
                Note::Preemptible if is_lent() => (-amount, 0, 0),
                Note::Preemptible => continue,
                Note::Booked => {
                    self.amend(role, index, |_, line| line.booked += amount);
                    continue;
                }
                Note::Leaving => (-amount, 0, amount),
                Note::Claimed { preemptible: true } if is_lent() => (0, amount, 0),
                Note::Claimed { .. } => (amount, amount, 0),
            };
            self.names[index].firm_change += firm;
            self.amend(role, index, |_, line| {
                line.firm_change += firm;
                line.claimed += claimed;
                line.leaving += leaving;
            });
        }
    }

    /// Whose notes count differently once `role` has `quota`, so that they must be taken away
    /// before it is set and added again afterwards.
    pub fn reach_of<'a>(&self, role: &'a Role, quota: &Quota) -> Reach<'a> {
        let names = |quota: &Quota| -> Vec<Name> {
            quota.guarantees.amounts().filter(|entry| entry.1 > 0).map(|e| e.0.clone()).collect()
        };
        let mut mentioned = quota.guarantees.amounts().chain(quota.limits.amounts());
        if mentioned.any(|(name, _)| self.index_of(name).is_none()) {
            return Reach::Cluster;
        }
        let (old, new) = (self.get(role).map(names).unwrap_or_default(), names(quota));
        let loses_a_name = old.iter().any(|name| !new.contains(name));
        let is_changed = |above: &&Role| {
            let gains = |name| self.index_of(name).is_none_or(|at| !self.is_guaranteed(above, at));
            self.get(above).is_none() || loses_a_name || new.iter().any(gains)
        };
        role.lineage().filter(is_changed).last().map_or(Reach::Nobody, Reach::Beneath)
    }
}

/// The part of the role tree that a change concerns.
#[derive(Clone, Copy)]
pub(crate) enum Reach<'a> {
    Nobody,
    Beneath(&'a Role),
    Cluster,
}
