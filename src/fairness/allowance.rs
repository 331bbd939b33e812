//! What quota leaves to one role: for offers by Mesos's rules, and for tasks.
//!
//! For tasks, idle guarantees are held back only from *firm* use: use that could not be reclaimed.
//! Everything is firm unless it is noted as preemptible or leaving.

use smallvec::SmallVec;

use super::notes::Stops;
use super::quota::{Line, Quotas};
use crate::Quota;
use crate::resources::{Amount, Name, Role, THOUSANDTH};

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
            Grant::FirmTask(Stops::Done) => {
                self.due += line.firmly_owed() - line.children_firmly_owed;
                let owed_elsewhere = line.firmly_owed() - self.due;
                room(line.firm() + line.kept + owed_elsewhere).filter(|_| owed_elsewhere > 0)
            }
            Grant::FirmTask(Stops::Spared) => {
                self.due += line.owed_if_spared() - line.children_owed_if_spared;
                let owed_elsewhere = line.owed_if_spared() - self.due;
                room(line.consumed - line.lent + owed_elsewhere).filter(|_| owed_elsewhere > 0)
            }
            Grant::AnyTask => {
                room(line.consumed + line.booked + (line.claimed - line.leaving).max(0))
            }
            Grant::BesideClaims => room(line.consumed + line.booked + line.claimed),
            Grant::LaterTask => room(line.consumed + line.booked + line.claimed - line.leaving),
            Grant::FirstInLine => room(line.consumed),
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
    FirmTask(Stops),
    /// The limits on a task that starts now, less what is held or booked under them.
    AnyTask,
    /// The same, with no allowance for the tasks that are stopping.
    BesideClaims,
    /// The same for a task that starts once the victims have stopped.
    LaterTask,
    /// The same for a task that starts now, and that no booking binds.
    FirstInLine,
}

/// The lines of a role and of its ancestors, looked up once for several names.
pub(crate) struct Path<'a>(pub(super) SmallVec<[(&'a Role, &'a [Line]); 4]>);

impl<'a> Path<'a> {
    #[inline]
    pub fn allowance(&self, index: usize, grant: Grant) -> Allowance {
        let mut allowance = Allowance::default();
        for line in self.0.iter().filter_map(|(_, lines)| lines.get(index)) {
            allowance.climb(line, grant);
        }
        allowance
    }

    /// Each limit on the path, of the metered name at `index`.
    pub fn limits(self, index: usize, grant: Grant) -> impl Iterator<Item = Limit<'a>> {
        let mut allowance = Allowance::default();
        self.0.into_iter().filter_map(move |(role, lines)| {
            let line = lines.get(index)?;
            Some(Limit { role, room: allowance.climb(line, grant)?, amount: line.limit? })
        })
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
    pub fn path<'a>(&'a self, role: &'a Role) -> Path<'a> {
        Path(role.lineage().map(|role| (role, self.lines(role))).collect())
    }

    /// The most that the guarantees of others leave to firm tasks of `role` when nothing else runs,
    /// and `lost` of the total is out of use. It is `None` if they set no bound, or if reservations,
    /// which count toward guarantees, may loosen it.
    pub fn firm_room_when_idle(&self, role: &Role, index: usize, lost: Amount) -> Option<Amount> {
        let (mut own, mut room) = (0, None::<Amount>);
        for line in role.lineage().filter_map(|role| self.lines(role).get(index)) {
            own += line.promised() - line.children_guarantee;
            if let Some(limit) = line.limit.filter(|_| line.promised() > own) {
                room = room.into_iter().chain([limit - (line.promised() - own)]).min();
            }
        }
        let others = self.names[index].promised - own;
        let in_cluster = (others > 0).then(|| own.max(self.plain_total(index) - lost - others));
        room.into_iter().chain(in_cluster).min().filter(|_| !self.is_any_reserved(self.name(index)))
    }

    /// A role's guarantee in effect of the metered name at `index`, and what it consumes, if it has an account.
    pub fn guarantee_and_use(&self, role: &Role, index: usize) -> Option<(Amount, Amount)> {
        self.lines(role).get(index).map(|line| (line.promised(), line.consumed))
    }

    /// How much of a role's idle guarantee is in use by others. All idle guarantees lend in proportion.
    pub fn lent_by(&self, role: &Role, index: usize) -> Amount {
        let line = self.lines(role).get(index);
        let idle = line.map_or(0, |line| (line.promised() - line.consumed).max(0));
        // Nobody has borrowed what is promised beyond the cluster's total.
        let absent = (self.names[index].promised - self.plain_total(index)).max(0);
        let lent = (self.owed(index) - self.unheld(index).max(0) - absent).max(0);
        let part = lent as f64 / self.owed(index).max(idle).max(1) as f64;
        (idle as f64 * part / THOUSANDTH as f64).round() as Amount * THOUSANDTH
    }

    /// What would be firmly owed in all of the metered name at `index`, if every stopping task were spared.
    pub fn owed_if_spared(&self, index: usize) -> Amount {
        self.names[index].owed_if_spared
    }

    /// The plain total less its firm use, on the same supposition.
    pub fn untaken_if_spared(&self, index: usize) -> Amount {
        self.unheld(index) + self.names[index].lent
    }

    /// Whether some role is guaranteed the metered name at `index`.
    pub fn is_promised(&self, index: usize) -> bool {
        self.names[index].promised > 0
    }

    pub fn has_guarantees(&self) -> bool {
        self.names.iter().any(|metered| metered.promised > 0)
    }

    /// Whether `role` is due some of the metered name at `index`, or may be once the victims beneath a
    /// guarantee on its path have stopped.
    pub fn may_be_due(&self, role: &Role, index: usize) -> bool {
        let path = self.path(role);
        let mut lines = path.0.iter().filter_map(|(_, lines)| lines.get(index));
        path.allowance(index, Grant::Offer).due > 0
            || lines.any(|line| line.leaving > 0 && line.promised() > 0)
    }

    pub fn is_guaranteed(&self, role: &Role, index: usize) -> bool {
        self.lines(role).get(index).is_some_and(|line| line.promised() > 0)
    }

    /// The top of the branch that `role` is in. Quota in one branch depends on the others only through the
    /// cluster's [totals](super::Totals).
    ///
    /// That is the highest role on its path that has a quota, or else the role itself. Where guarantees are lent, a
    /// department whose teams are guaranteed GPUs and no cpus counts too, since it may protect the cpus that they borrow.
    pub fn branch_of<'a>(&self, role: &'a Role) -> &'a Role {
        let binds = |above: &&Role| {
            let lines = self.lines(above);
            let lacks =
                |(index, line): (usize, &Line)| self.is_promised(index) && line.promised() == 0;
            lines.iter().any(Line::has_terms)
                || (self.lends
                    && lines.iter().any(|line| line.promised() > 0)
                    && lines.iter().enumerate().any(lacks))
        };
        role.lineage().filter(binds).last().unwrap_or(role)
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
