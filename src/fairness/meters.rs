//! Resource-seconds: how much each role has held, and for how long.
//!
//! A meter runs at a constant rate between changes. So it is written to only when the clock moves on
//! after the role's usage has changed.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Fairness, Usage};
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

/// A role's meter outlives its place in the tree.
#[derive(Clone, Default)]
pub(crate) struct Meters(FxHashMap<Role, Meter>);

/// What each role has accrued of each name, without the zeros.
pub(crate) type Readings = BTreeMap<Role, BTreeMap<String, Accrued>>;

impl Meters {
    pub fn read(&self, now: Time) -> Readings {
        let readings = self.0.iter().map(|(role, meter)| {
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
        let line = self.0.entry(role).or_default().line(name);
        line.accrued = line.accrued.saturating_add(accrued);
    }

    /// A role takes its past along. The roles that it leaves keep theirs.
    pub(super) fn follow_move(&mut self, from: &Role, to: &Role, now: Time) {
        for (role, meter) in Vec::from_iter(self.0.extract_if(|role, _| role.is_within(from))) {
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
            (&mut self.meters.0, &*self.dimensions, Usage::default());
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
    }
}
