//! Resource-seconds: how much each role has held, and for how long.
//!
//! A meter runs at a constant rate between changes. So it is written to only when the clock moves on
//! after the role's usage has changed.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Fairness, Tree, Usage};
use crate::Limits;
use crate::cluster::Dimensions;
use crate::resources::{Amount, Name, Role};
use crate::time::Time;

/// Millionths of a resource times microseconds. The clock's range and the limit on totals keep it exact.
pub(crate) type Accrued = u128;

#[derive(Clone)]
struct Line {
    name: Name,
    rate: Amount,
    accrued: Accrued,
}

#[derive(Clone, Default)]
struct Meter {
    since: Time,
    lines: SmallVec<[Line; 4]>,
}

impl Meter {
    fn read(&self, now: Time) -> impl Iterator<Item = (&Name, Accrued)> {
        let elapsed = Accrued::from(now.0 - self.since.0);
        let read = move |line: &Line| line.accrued.saturating_add(line.rate as Accrued * elapsed);
        self.lines.iter().map(move |line| (&line.name, read(line)))
    }

    fn line(&mut self, name: &Name) -> &mut Line {
        let at = self.lines.iter().position(|line| line.name == *name).unwrap_or_else(|| {
            self.lines.push(Line { name: name.clone(), rate: 0, accrued: 0 });
            self.lines.len() - 1
        });
        &mut self.lines[at]
    }

    /// Notes that the role holds `usage` from `now` on.
    fn follow(&mut self, usage: &Usage, dimensions: &Dimensions, now: Time) {
        let elapsed = Accrued::from(now.0 - std::mem::replace(&mut self.since, now).0);
        for line in &mut self.lines {
            line.accrued =
                line.accrued.saturating_add(std::mem::take(&mut line.rate) as Accrued * elapsed);
        }
        for (dimension, name) in dimensions.iter().take_while(|entry| entry.0 < usage.dimensions())
        {
            if let rate @ 1.. = usage.amount(dimension) {
                self.line(name).rate = rate;
            }
        }
    }
}

/// A role's meter outlives its place in the tree, up to [`Limits::PAST_ROLES`].
#[derive(Clone, Default)]
pub(crate) struct Meters {
    by_role: FxHashMap<Role, Meter>,
    /// Looking for meters to forget visits them all, so that waits until there are more than this.
    count_above: usize,
}

/// What each role has accrued of each name, without the zeros.
pub(crate) type Readings = BTreeMap<Role, BTreeMap<String, Accrued>>;

impl Meters {
    pub fn read(&self, now: Time) -> Readings {
        let readings = self.by_role.iter().map(|(role, meter)| {
            let lines = meter.read(now).filter(|line| line.1 > 0);
            (
                role.clone(),
                BTreeMap::from_iter(lines.map(|(name, accrued)| (name.to_string(), accrued))),
            )
        });
        readings.filter(|(_, lines)| !lines.is_empty()).collect()
    }

    /// Adds to what a role has accrued.
    pub fn add(&mut self, role: Role, name: &Name, accrued: Accrued) {
        let line = self.by_role.entry(role).or_default().line(name);
        line.accrued = line.accrued.saturating_add(accrued);
    }

    /// The roles that have left the `tree`, each with the time at which its meter has stopped or will.
    pub fn past_roles<'a>(
        &'a self,
        tree: &'a Tree,
        now: Time,
    ) -> impl Iterator<Item = (&'a Role, Time)> {
        let past = self.by_role.iter().filter(move |(role, meter)| {
            tree.node_of(role).is_none() && meter.read(now).any(|line| line.1 > 0)
        });
        past.map(move |(role, meter)| {
            (role, if meter.lines.iter().any(|line| line.rate > 0) { now } else { meter.since })
        })
    }

    /// Sets the time at which a restored meter had stopped, which decides when it is forgotten.
    #[cfg(feature = "snapshot")]
    pub fn restore_stop(&mut self, role: &Role, time: Time) {
        if let Some(meter) = self.by_role.get_mut(role) {
            meter.since = time;
        }
    }

    fn forget_oldest(&mut self, tree: &Tree, now: Time) {
        if self.by_role.len() <= self.count_above.max(Limits::PAST_ROLES) {
            return;
        }
        let mut past =
            Vec::from_iter(self.past_roles(tree, now).map(|(role, time)| (time, role.clone())));
        if let Some(surplus @ 1..) = past.len().checked_sub(Limits::PAST_ROLES) {
            let (oldest, ..) = past.select_nth_unstable(surplus);
            oldest.iter().for_each(|(_, role)| _ = self.by_role.remove(role));
            self.by_role.shrink_to_fit();
        }
        self.count_above = self.by_role.len() + self.by_role.len() / 128;
    }

    /// A role takes its past along. The roles that it leaves keep theirs.
    pub(super) fn follow_move(&mut self, from: &Role, to: &Role, now: Time) {
        for (role, meter) in Vec::from_iter(self.by_role.extract_if(|role, _| role.is_within(from)))
        {
            for (name, accrued) in meter.read(now) {
                self.add(role.moved(from, to), name, accrued);
            }
        }
    }
}

impl Fairness {
    /// Moves the clock on from `before`, at a cost that follows the roles whose usage has changed.
    pub fn advance(&mut self, before: Time, now: Time) {
        if now == before {
            return;
        }
        let (meters, dimensions, nothing) =
            (&mut self.meters.by_role, &*self.dimensions, Usage::default());
        for role in self.tree.emptied.drain() {
            meters.entry(role).and_modify(|meter| meter.follow(&nothing, dimensions, before));
        }
        for &node in self.tree.unsettled.iter().filter(|&&node| self.tree.is_live_role(node)) {
            let (role, usage) = (self.tree.role(node), self.tree.usage(node));
            match meters.get_mut(role) {
                Some(meter) => meter.follow(usage, dimensions, before),
                None if *usage == nothing => {}
                None => meters.entry(role.clone()).or_default().follow(usage, dimensions, before),
            }
        }
        self.tree.advance_to(now);
        self.meters.forget_oldest(&self.tree, now);
    }
}
